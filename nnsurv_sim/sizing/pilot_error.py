"""The sampling error and the bias of a sample size that comes from a pilot.

A parametric bootstrap draws new pilots from the learned population, and learns a population from
each. A resample is sized roughly, from a few replicates at two sizes. They share their random
numbers with the learned population, so the difference between its learning curve and a resample's
has little Monte Carlo error.

The interval is the basic bootstrap's, in normal form, on the scale u = n^−1/2. There u is
proportional to the strength of the predictors, so its standard error hardly depends on it, and an
unreachable target is u = 0. The estimate is corrected by the resamples' median bias: a penalised
true model understates the effects, which makes the learned population need more patients.
"""

import math
from collections.abc import Generator, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import ndtri, stdtrit

from nnsurv_sim.core.data import Floats
from nnsurv_sim.results.statistics import CONFIDENCE_LEVEL, estimate_mean
from nnsurv_sim.sizing.requests import PILOT_STREAM, ReplicateRequest
from nnsurv_sim.sizing.search import (
    EVENTS,
    FAILED_FITS,
    PILOT,
    SampleSizeSearch,
    SearchOptions,
    SearchResult,
)

RESAMPLE_COUNT = 32
REPLICATES_PER_RESAMPLE, BASELINE_REPLICATES = 6, 48
CURVE_POWER = 0.75  # between two sizes, a margin is linear in n^−CURVE_POWER
MAX_SIZE_REDUCTION = 8  # bounds a resample's extrapolation towards small sizes
_UPPER_LEVEL = (1 + CONFIDENCE_LEVEL) / 2


def estimate_resampled_sizes(
    search: SampleSizeSearch, result: SearchResult, resamples: Sequence[int], checked_size: float
) -> Generator[list[ReplicateRequest], None, Floats]:
    """Return the rough size of each of `resamples`, for a `search` with one target.

    It is infinite where the target is unreachable. A target that already holds at the smallest
    size is evaluated around `checked_size`, the method's size for all targets.
    """
    options = search.options
    centre = {"already": checked_size, "unreachable": math.nan}.get(result.verdict, result.n)
    sizes = [
        search.round_to_grid(factor * (options.largest / 8 if math.isnan(centre) else centre))
        for factor in (0.5, 2)
    ]
    # Common random numbers cancel less of the noise in these than in a mean error.
    is_noisy = options.assurance or search.targets[0].metric.category == "calibration"
    multiplier = 4 if result.limited_by == FAILED_FITS else 2 if is_noisy else 1
    count = multiplier * REPLICATES_PER_RESAMPLE
    baseline_count = count if math.isnan(centre) else multiplier * BASELINE_REPLICATES
    baseline = [ReplicateRequest(size, baseline_count, PILOT_STREAM) for size in sizes]
    requests = [
        [ReplicateRequest(size, count, PILOT_STREAM, index) for size in sizes]
        for index in (0, *resamples)
    ]
    yield [*baseline, *(request for pair in requests for request in pair)]

    margins = np.array([[_estimate_margin(search, each) for each in pair] for pair in requests])
    if result.has_size and result.limited_by == search.targets[0].text:
        baseline_margins = _fit_curve_through(search, result.n, baseline)
    else:
        baseline_margins = np.array([_estimate_margin(search, each) for each in baseline])
    margins = margins[1:] + np.nan_to_num(baseline_margins - margins[0])
    rough_sizes = _find_crossings(sizes, margins, np.diff(baseline_margins)[0])
    if result.verdict == "already":
        return np.where(margins[:, 0] >= 0, options.smallest, rough_sizes)
    if result.has_size:
        rough_sizes = np.maximum(rough_sizes, result.n / MAX_SIZE_REDUCTION)
    if result.has_size and result.limited_by in (EVENTS, FAILED_FITS):
        rates = np.array([_estimate_rate(search, result, pair[0]) for pair in requests[1:]])
        baseline_rate = _estimate_rate(search, result, baseline[0])
        rough_sizes = np.maximum(rough_sizes, result.n * baseline_rate / rates)
    return rough_sizes


def _estimate_margin(search: SampleSizeSearch, request: ReplicateRequest) -> float:
    """Return the mean margin or, for an assurance, its quantile under a normal distribution."""
    [margins], _ = search.compute_margins(request)
    mean, sd, *_ = estimate_mean(margins)
    assurance = search.options.assurance
    return float(mean - ndtri(assurance) * sd if assurance else mean)


def _fit_curve_through(
    search: SampleSizeSearch, crossing: float, baseline: list[ReplicateRequest]
) -> Floats:
    """Return the margins at the sizes of `baseline`, on a curve that is 0 at `crossing`."""
    nearby = [each for each in search.list_requests() if 0.4 < each.size / crossing < 2.5]
    sizes, counts = np.array([request[:2] for request in baseline + nearby], float).T
    margins = np.array([_estimate_margin(search, request) for request in baseline + nearby])
    x = 1 - (sizes / crossing) ** -CURVE_POWER
    weights = counts * sizes * np.isfinite(margins)
    slope = (weights * x) @ np.nan_to_num(margins) / (weights @ x**2 + 1e-300)
    return slope * x[: len(baseline)]


@np.errstate(all="ignore")
def _find_crossings(sizes: list[int], margins: Floats, min_rise: float) -> Floats:
    """Return where each curve is 0. `margins` has shape (curve_count, 2), at the two `sizes`.

    A curve that is extrapolated rises between them by at least `min_rise`, as one that is flat by
    chance would give an extreme size.
    """
    (small, large), (first, second) = np.array(sizes, float) ** -CURVE_POWER, margins.T
    first, second = (
        np.where(second < 0, np.fmin(first, second - min_rise), first),
        np.where((first > 0) & (second >= 0), np.fmax(second, first + min_rise), second),
    )
    root = small + (large - small) * first / (first - second)
    crossings = np.where(root > 0, root ** (-1 / CURVE_POWER), np.inf)
    return np.where(second > first, crossings, np.where(second >= 0, sizes[0], np.inf))


def _estimate_rate(
    search: SampleSizeSearch, result: SearchResult, request: ReplicateRequest
) -> float:
    """Return a rate that is inversely proportional to a size limited by events or failures.

    For failures it is −log of their probability, as if a fit failed for want of any rare event.
    """
    if result.limited_by == EVENTS:
        return float(np.nansum(search.get_values(request)[search.label]["events"]) + 0.5) / (
            request.replicates
        )
    failure_count = search.compute_margins(request)[1].sum()
    return -math.log((failure_count + 0.5) / (request.replicates + 1))


def add_pilot_error(result: SearchResult, sizes: Floats, options: SearchOptions) -> SearchResult:
    """Return `result` with its bias removed and its interval widened, from the resamples' `sizes`.

    The verdict becomes `unclear`, limited by the pilot, if they do not bound the size. It then has
    no lower limit either: such a pilot has mostly understated the effects, by an unknown amount.
    """
    unbounded = SearchResult("unclear", limited_by=PILOT, checked_n=result.checked_n)
    if len(sizes) < RESAMPLE_COUNT / 2:
        return unbounded
    u, u_min = sizes**-0.5, options.largest**-0.5
    if result.verdict == "already":
        if (high := sizes.max()) <= options.smallest:
            return result
        high = np.fmax(math.ceil(high), result.high) if high <= options.largest else None
        return replace(result, high=high) if high else unbounded

    def convert_to_size(value: float) -> int:
        return max(math.ceil(value**-2 - 1e-6), options.smallest)

    quantile = stdtrit(len(u) - 1, _UPPER_LEVEL)
    variance = u.var(ddof=1) * (1 + math.pi / 2 / len(u))  # the median has a variance of its own
    if not result.has_size:
        return result if u.max() <= u_min else unbounded
    u_learned = result.n**-0.5
    low = result.low if math.isfinite(result.low) else result.n
    variance += ((low**-0.5 - result.high**-0.5) / (2 * ndtri(_UPPER_LEVEL))) ** 2
    estimate, margin = 2 * u_learned - np.median(u), quantile * math.sqrt(variance)
    if estimate - margin <= u_min:
        return unbounded
    n = convert_to_size(estimate)
    low = convert_to_size(estimate + margin)
    mc_low, mc_high = (np.ceil(x * n / result.n - 1e-6) for x in (result.low, result.high))
    return replace(
        result,
        n=n,
        low=np.minimum(low, mc_low) if low > options.smallest else math.nan,
        high=max(convert_to_size(estimate - margin), mc_high),
        mc_limits=(mc_low, mc_high),
    )
