"""The sample-size search: the smallest training size at which one method meets its targets.

1. Bracket: double the size, with few replicates at each, until the target clearly holds.
2. Refine: add replicates on both sides of the learning curve's crossing, until it is precise.
3. Confirm the result on independent replicates. If they disagree, include them and refine again.
4. Look ahead: a lead over a method, or a slope, can be lost at a larger size.

A search is a generator that yields the replicates that it needs next. Each step depends only on
those, so the result is the same for any number of workers and any stored work.
"""

import math
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nnsurv_sim.core.data import Bools, Floats
from nnsurv_sim.results.records import Status
from nnsurv_sim.results.statistics import MAX_FAILURE_FRACTION
from nnsurv_sim.sizing.learning_curve import (
    EPSILON,
    CurvePoint,
    compute_confidence_interval,
    estimate_crossings,
    estimate_margin,
    estimate_reliability,
)
from nnsurv_sim.sizing.requests import ReplicateRequest, ScenarioFits
from nnsurv_sim.sizing.targets import Target

STEPS_PER_DOUBLING = 4
INITIAL_REPLICATES, MIN_REPLICATES_NEAR_CROSSING, MAX_ENDPOINT_REPLICATES = 20, 180, 320
MIN_GROWTH, MAX_GROWTH = 1.3, 3  # by which one round multiplies the replicates
SAFETY_FACTOR = 1.15  # on the estimated replicate count, so that one more round is usually enough
RECENTRING_RATIO = (
    1.3  # if the estimate moves by a larger factor, recentre before adding replicates
)
MAX_ROUNDS, MAX_CHECKS = 14, 2
LOOKAHEAD_DOUBLINGS, MIN_LOOKAHEAD_DOUBLINGS, CHEAP_SIZE = 5, 3, 5_000
SIZE_MULTIPLIERS = 0.8, 1, 1.25  # a round's sizes, relative to the current estimate
CHECK_FRACTION, MIN_CHECK_REPLICATES, CHECK_TOLERANCE = 0.2, 100, 2.6  # the last in standard errors
MAX_TOTAL_PATIENTS = 8_000_000  # summed over the training sets near one crossing

LOSS_TOLERANCE = (
    2  # standard errors by which a check must miss a target that held at a smaller size
)

VERDICTS = ("already", "found", "unconfirmed", "unclear", "unreachable", "failed")  # best to worst
EVENTS, FAILED_FITS, PILOT = "events", "failed_fits", "pilot"
"""What can limit a size, other than a target."""

RequestGenerator = Generator[list[ReplicateRequest], None, None]


@dataclass(frozen=True)
class SearchOptions:
    assurance: float | None
    precision: float
    smallest: int
    largest: int
    max_replicates: int


@dataclass
class SearchResult:
    verdict: str = "unreachable"
    n: float = math.nan
    low: float = math.nan
    high: float = math.nan
    check: tuple[float, float, float] = (math.nan,) * 3
    """The margin on independent replicates at `n`, with its confidence limits."""
    lost_at: int | None = None
    """A larger size that misses a target which `n` meets."""
    limited_by: str = ""
    """A target's text, EVENTS, FAILED_FITS or PILOT. Empty if the verdict is `already`."""
    mc_limits: tuple[float, float] = (math.nan,) * 2
    """`low` and `high` without a pilot's sampling error."""
    checked_n: float = math.nan
    """`n` before the correction of a pilot's bias."""

    @property
    def has_size(self) -> bool:
        return self.verdict in ("already", "found", "unconfirmed")


class SampleSizeSearch:
    def __init__(
        self, fits: ScenarioFits, label: str, targets: Sequence[Target], options: SearchOptions
    ) -> None:
        """Several `targets` must hold jointly, in the same training sample."""
        self.fits, self.label, self.targets, self.options = fits, label, targets, options
        self.labels = list(
            dict.fromkeys([label, *(k for t in targets for k in t.auxiliary_labels)])
        )
        self.replicate_counts: dict[tuple[int, int], int] = {}
        """The replicates in use, by size and stream."""
        self.result = SearchResult()
        self.check_request: ReplicateRequest | None = None
        """The replicates of `result.check`."""
        self._is_limited_by_failures = False
        self._min_size = options.smallest
        """The learning curve is assumed to increase from this size."""
        # Enough replicates to have some on each side of the quantile.
        tail = min(options.assurance, 1 - options.assurance) if options.assurance else 1
        self._initial_replicates = max(INITIAL_REPLICATES, math.ceil(4 / tail - 1e-9))
        # With an assurance, failed fits count among those allowed to miss.
        self._max_failure_rate = max(MAX_FAILURE_FRACTION, (1 - (options.assurance or 1)) / 2)

    def get_values(self, request: ReplicateRequest) -> dict[str, dict[str, Floats]]:
        return {label: self.fits.get_values(label, request) for label in self.labels}

    def compute_margins(self, request: ReplicateRequest) -> tuple[Floats, Bools]:
        """Return margins (target, replicate), and a mask of failed or non-converged replicates."""
        values = self.get_values(request)
        margins = np.array([target.compute_margin(self.label, values) for target in self.targets])
        is_not_ok = np.any([each["status"] != Status.OK for each in values.values()], axis=0)
        return margins, np.isnan(margins).any(axis=0) | is_not_ok

    def list_failure_reasons(self, request: ReplicateRequest) -> list[tuple[str, str]]:
        """Return (label, message) for each fit that is not OK or lacks a target's value."""
        reasons = []
        for label, values in self.get_values(request).items():
            is_undefined = np.isnan([values[target.column] for target in self.targets]).any(axis=0)
            messages: Any = values["message"][is_undefined | (values["status"] != Status.OK)]
            reasons += [(label, text) for text in messages if isinstance(text, str) and text]
        return reasons

    def _estimate_point(self, request: ReplicateRequest, *, is_check: bool = False) -> CurvePoint:
        """Estimate the margin. A check tests the failure rate separately, so it tolerates more."""
        margins, is_failed = self.compute_margins(request)
        max_failure_rate = 0.5 if is_check else self._max_failure_rate
        if is_failed.mean() > max_failure_rate:
            return CurvePoint(request.size, request.replicates, np.full(2, -np.inf))
        values = self.get_values(request)
        test_noise = np.array(
            [t.estimate_test_noise(m, values) for t, m in zip(self.targets, margins, strict=True)]
        )
        margins -= test_noise
        if len(margins) > 1:
            spread = np.nanstd(margins, axis=1, keepdims=True) + EPSILON
            margins, test_noise = margins / spread, test_noise / spread
        margin = np.where(is_failed & bool(self.options.assurance), np.nan, margins.min(axis=0))
        return estimate_margin(
            request.size, margin, self.options.assurance, float(test_noise.std(axis=1).max())
        )

    def _estimate_reliability(self, request: ReplicateRequest) -> CurvePoint:
        return estimate_reliability(
            request.size, self.compute_margins(request)[1], self._max_failure_rate
        )

    def list_requests(self) -> list[ReplicateRequest]:
        return [
            ReplicateRequest(size, count, check)
            for (size, check), count in sorted(self.replicate_counts.items())
        ]

    def estimate_points(self) -> list[CurvePoint]:
        return [self._estimate_point(request) for request in self.list_requests()]

    def _request_replicates(self, *requests: ReplicateRequest) -> RequestGenerator:
        yield list(requests)
        self.replicate_counts |= {(size, check): count for size, count, check, _ in requests}

    def generate_requests(self) -> RequestGenerator:
        yield from self._find_crossing()
        has_fitted_reference = any(t.reference not in (None, "true_model") for t in self.targets)
        if self.result.verdict == "already" or (
            self.result.verdict == "found" and has_fitted_reference
        ):
            yield from self._check_larger_sizes()

    def _find_crossing(self) -> RequestGenerator:
        yield from self._bracket_crossing()
        for attempt in range(1, MAX_CHECKS + 1):
            if self.result.verdict == "found":
                yield from self._refine_crossing()
            if self.result.verdict != "found" or (yield from self._confirm_result(attempt)):
                break
        else:
            self.result.verdict = "unconfirmed"
        if self.result.verdict != "already":
            texts = " and ".join(target.text for target in self.targets)
            self.result.limited_by = FAILED_FITS if self._is_limited_by_failures else texts

    def _bracket_crossing(self) -> RequestGenerator:
        options, size = self.options, self._min_size
        while True:
            point = yield from self._evaluate_size(
                size, is_endpoint=size in (options.smallest, options.largest)
            )
            low, high = point.limits
            if size == options.smallest and low >= 0:
                self.result = SearchResult("already", size)
                return
            if size == options.largest and high < 0:
                margins, _ = self.compute_margins(ReplicateRequest(size, point.replicates))
                is_all_failed = np.isnan(margins).any(axis=0).all()
                self.result = SearchResult("failed" if is_all_failed else "unreachable")
                self._is_limited_by_failures = not point.is_reliable
                return
            if low > 0 or size == options.largest:
                missed = [p.size for p in self.estimate_points() if p.draws[0] < 0]
                self.result = SearchResult("found", math.sqrt(2) * max(missed) if missed else size)
                return
            size = min(2 * size, options.largest)

    def _evaluate_size(
        self, size: int, *, is_endpoint: bool
    ) -> Generator[list[ReplicateRequest], None, CurvePoint]:
        """Estimate the margin at `size`. An endpoint alone can decide the verdict, so it gets more
        replicates while its sign is uncertain, or it may hold only for want of observed failures.
        """
        count = self.replicate_counts.get((size, 0), self._initial_replicates)
        while True:
            yield from self._request_replicates(request := ReplicateRequest(size, count))
            low, high = (point := self._estimate_point(request)).limits
            slack = (high - low) / 4 if high > low else 0
            is_uncertain = low - slack < 0 < high + slack
            if size == self.options.smallest and low >= 0:
                is_uncertain |= self._estimate_reliability(request).limits[0] < 0
            if not (is_endpoint and is_uncertain and count < MAX_ENDPOINT_REPLICATES):
                return point
            count *= 4

    def _check_larger_sizes(self) -> RequestGenerator:
        """If the target is lost at a larger size, restart the search from that size."""
        first, first_check = self.result, self.check_request
        sizes = (
            first.n * 2**k
            for k in range(1, LOOKAHEAD_DOUBLINGS + 1)
            if k <= MIN_LOOKAHEAD_DOUBLINGS or first.n * 2**k <= CHEAP_SIZE
        )
        for size in sorted(set(map(self.round_to_grid, sizes))):
            if (yield from self._evaluate_size(size, is_endpoint=False)).misses_in_all_draws:
                self._min_size = size
                yield from self._find_crossing()
                if not self.result.has_size:
                    self.result, self.check_request = replace(first, lost_at=size), first_check
                    self._min_size = self.options.smallest
                return

    def round_to_grid(self, size: float) -> int:
        """Round to a fixed geometric grid of sizes, so that searches share their fits."""
        steps = round(STEPS_PER_DOUBLING * math.log2(size / self.options.smallest))
        return self._clip_size(round(self.options.smallest * 2 ** (steps / STEPS_PER_DOUBLING)))

    def _clip_size(self, size: float) -> int:
        return math.ceil(min(max(size, self._min_size), self.options.largest))

    def _refine_crossing(self) -> RequestGenerator:
        options, estimate = self.options, float(self._clip_size(self.result.n))
        count = float(self._initial_replicates)
        for _ in range(MAX_ROUNDS):
            counts = {
                n: max(count, self.replicate_counts.get((n, 0), 0))
                for n in self._list_grid_sizes(estimate)
            }
            yield from self._request_replicates(
                *(ReplicateRequest(n, math.ceil(c)) for n, c in counts.items())
            )
            previous_estimate = estimate
            estimate = self._clip_size(
                np.clip(
                    self._estimate_crossings(estimate)[0],
                    previous_estimate / 2,
                    2 * previous_estimate,
                )
            )
            draws = self._estimate_crossings(estimate)
            if abs(math.log(estimate / previous_estimate)) > math.log(RECENTRING_RATIO):
                continue
            _, low, high = compute_confidence_interval(draws)
            log_half_width = math.log(self._clip_size(high) / self._clip_size(low)) / 2
            used_replicates = sum(
                request.replicates
                for request in self.list_requests()
                if 0.5 < request.size / estimate < 2
            )
            max_replicates = min(options.max_replicates, MAX_TOTAL_PATIENTS / estimate)
            if used_replicates >= max_replicates or (
                log_half_width <= options.precision
                and used_replicates >= MIN_REPLICATES_NEAR_CROSSING
            ):
                break
            growth = np.clip(
                SAFETY_FACTOR * (log_half_width / options.precision) ** 2, MIN_GROWTH, MAX_GROWTH
            )
            current_counts = [
                self.replicate_counts.get((size, 0), 0) for size in self._list_grid_sizes(estimate)
            ]
            count = max(
                (
                    sum(current_counts)
                    + min(used_replicates * growth, max_replicates + 1)
                    - used_replicates
                )
                / len(current_counts),
                self._initial_replicates,
            )
        self.result = self._build_result(draws)

    def _list_grid_sizes(self, estimate: float) -> list[int]:
        return sorted({self.round_to_grid(estimate * factor) for factor in SIZE_MULTIPLIERS})

    def _estimate_crossings(self, estimate: float) -> Floats:
        """Return the size, and its draws, at which the target is met and few enough fits fail."""
        requests = [request for request in self.list_requests() if request.size >= self._min_size]
        points = [self._estimate_point(request) for request in requests]
        reliable = [point for point in points if point.is_reliable]
        self._is_limited_by_failures = not reliable
        if not reliable:
            return np.full(2, np.inf)
        draws = estimate_crossings(reliable, estimate)
        if self._is_unreliable_near(estimate):
            reliable_from = estimate_crossings(
                [self._estimate_reliability(each) for each in requests], estimate
            )
            self._is_limited_by_failures = bool(reliable_from[0] > draws[0])
            draws = np.maximum(draws, reliable_from)
        # However flat the fitted curve, a distant size with a certain sign bounds the crossing.
        missed = [p.size for p in points if p.misses_in_all_draws and p.size < estimate / 2]
        met = [p.size for p in points if p.meets_in_all_draws and p.size > estimate * 2]
        return np.clip(draws, max(missed, default=0), min(met, default=np.inf))

    def _is_unreliable_near(self, size: float) -> bool:
        return any(
            not p.is_reliable and size / 2 <= p.size <= size * 2 for p in self.estimate_points()
        )

    def _build_result(self, draws: Floats) -> SearchResult:
        options, (n, low, high) = self.options, compute_confidence_interval(draws)
        limits = [
            self._clip_size(x) if options.smallest < x <= options.largest else math.nan
            for x in (low, high)
        ]
        if n <= options.smallest:
            return SearchResult("already", options.smallest, math.nan, limits[1])
        if low > options.largest:
            return SearchResult("unreachable")
        if high > options.largest:
            return SearchResult("unclear", low=limits[0])
        return SearchResult("found", math.ceil(n), limits[0], limits[1])

    def _confirm_result(self, attempt: int) -> Generator[list[ReplicateRequest], None, bool]:
        count = max(
            round(CHECK_FRACTION * sum(self.replicate_counts.values())),
            MIN_CHECK_REPLICATES,
            self._initial_replicates,
        )
        request = ReplicateRequest(int(self.result.n), count, attempt)
        yield [request]
        point = self.record_check(request)
        # Widen the tolerance for the sampling error of the estimated size itself.
        tolerance = CHECK_TOLERANCE * math.sqrt(1 + 2 * CHECK_FRACTION)
        checked = [point, self._estimate_reliability(request)]
        # No criterion is significantly missed, and at least one is not significantly exceeded.
        agrees = all(p.draws[0] >= -tolerance * p.standard_error for p in checked) and any(
            p.draws[0] <= tolerance * p.standard_error
            for p in checked[: 1 + self._is_unreliable_near(request.size)]
        )
        if not agrees:
            self.replicate_counts[request.size, attempt] = count
        return agrees

    def record_check(self, request: ReplicateRequest) -> CurvePoint:
        """Set the result's check from the independent replicates of `request`."""
        point = self._estimate_point(request, is_check=True)
        self.check_request, self.result.check = request, (float(point.draws[0]), *point.limits)
        return point

    def is_missed_in(self, request: ReplicateRequest) -> bool:
        """Return whether the replicates of `request` significantly miss a target, or often fail."""
        points = self._estimate_point(request, is_check=True), self._estimate_reliability(request)
        return any(p.draws[0] < -LOSS_TOLERANCE * p.standard_error for p in points)
