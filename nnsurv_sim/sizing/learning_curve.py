"""Estimate where a learning curve crosses its target, with a bootstrap confidence interval.

A margin is a metric's signed distance from its bound, positive where the target is met. At each
size
the replicates' margins are summarised by their mean or, for an assurance p, their (1 − p) quantile.
Near the crossing, these are fitted by the power law a − b·n^−c, by locally weighted least squares.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logit

from nnsurv_sim.core.data import Bools, Floats
from nnsurv_sim.results.statistics import CONFIDENCE_LEVEL

BOOTSTRAP_DRAWS, EPSILON = 400, 1e-12
POWERS = np.array([0.05, 0.25, 0.5, 0.75, 1.0, 1.3, 1.6, 2.0, 2.5, 3.0])
# Prior on c: errors mostly fall as n^−0.5 to n^−1. Each resample draws its own prior mean, so
# that the confidence interval reflects the uncertainty about c.
POWER_PRIOR_MEAN, POWER_PRIOR_SD = 0.75, 0.6
_POWER_PRIOR_DRAWS = np.r_[
    POWER_PRIOR_MEAN,
    np.random.default_rng(0).normal(POWER_PRIOR_MEAN, POWER_PRIOR_SD, BOOTSTRAP_DRAWS),
]
# The SD, in log size, of the Gaussian kernel that weights sizes by distance from the crossing.
KERNEL_BANDWIDTH = 0.6


class CurvePoint(NamedTuple):
    size: int
    replicates: int
    draws: Floats
    """The margin, followed by its bootstrap draws. −∞ if too many fits failed (unreliable)."""

    @property
    def limits(self) -> tuple[float, float]:
        low, high = _compute_percentile_limits(self.draws[1:])
        return float(low), float(high)

    @property
    def standard_error(self) -> float:
        return float(self.draws[1:].std()) if self.is_reliable else 0.0

    @property
    def is_reliable(self) -> bool:
        return bool(np.isfinite(self.draws[0]))

    @property
    def misses_in_all_draws(self) -> bool:
        return bool(self.draws.max() < 0)

    @property
    def meets_in_all_draws(self) -> bool:
        return bool(self.draws.min() > 0)


def estimate_margin(
    size: int, margins: Floats, assurance: float | None, control_sd: float = 0
) -> CurvePoint:
    """Estimate the mean margin or, with `assurance`, its quantile.

    `margins` is NaN for a fit without a value, which misses an assurance and is left out of a mean.
    `control_sd` is the SD of the control variate that was subtracted, whose sample mean still adds
    noise.
    """
    rng, count = np.random.default_rng([size, len(margins)]), len(margins)
    if assurance is None:
        defined = margins[~np.isnan(margins)]
        # Parametric bootstrap of a mean; Student's t allows for few replicates.
        noise = (
            rng.standard_t(len(defined) - 1, BOOTSTRAP_DRAWS)
            * defined.std(ddof=1)
            / np.sqrt(len(defined))
        )
        return CurvePoint(size, count, defined.mean() + np.r_[0, noise])
    # The order statistic of a resample is the sample's quantile at a beta-distributed level.
    defined = np.sort(margins[~np.isnan(margins)])
    # Only the rank of an undefined fit matters, so any clearly negative margin will do.
    ordered = np.r_[
        np.full(count - len(defined), min(defined[0], 0) - defined.std() - EPSILON), defined
    ]
    rank = (1 - assurance) * (count + 1)
    levels = np.r_[1 - assurance, rng.beta(rank, count + 1 - rank, BOOTSTRAP_DRAWS)]
    quantiles = np.interp(levels * (count + 1), np.arange(1, count + 1), ordered)
    return CurvePoint(
        size,
        count,
        quantiles + np.r_[0, rng.normal(0, control_sd / np.sqrt(count), BOOTSTRAP_DRAWS)],
    )


def estimate_reliability(size: int, is_failed: Bools, max_failure_rate: float) -> CurvePoint:
    """Estimate logit(`max_failure_rate`) − logit(failure rate), under the Jeffreys prior."""
    count, failure_count = len(is_failed), int(is_failed.sum())
    rng = np.random.default_rng([size, count])
    failure_rates = np.r_[
        (failure_count + 0.5) / (count + 1),
        rng.beta(failure_count + 0.5, count - failure_count + 0.5, BOOTSTRAP_DRAWS),
    ]
    return CurvePoint(size, count, logit(max_failure_rate) - logit(failure_rates))


def estimate_crossings(points: list[CurvePoint], centre_size: float) -> Floats:
    """Return the size at which the curve fitted around `centre_size` is 0, then its draws.

    The size is 0 if the curve is positive everywhere, and infinite if it never reaches 0.
    """
    sizes, counts = (np.array([point[k] for point in points], float) for k in (0, 1))
    draws = np.array([point.draws for point in points])
    kernel_weight = np.exp(-0.5 * (np.log(sizes / centre_size) / KERNEL_BANDWIDTH) ** 2) + EPSILON
    # Pool the variances, assuming they fall as 1/n, so that no weight rests on few replicates.
    precision = counts * sizes
    precision /= (
        np.average(draws[:, 1:].var(axis=1) * precision, weights=kernel_weight * counts) + 1e-300
    )
    weight = kernel_weight * precision
    normalised_weight = weight / weight.sum()

    x = -((sizes / centre_size) ** -POWERS[:, None])
    centre = x @ normalised_weight
    x = x - centre[:, None]
    level, slope = (
        normalised_weight @ draws,
        (x * normalised_weight) @ draws / (x**2 @ normalised_weight + 1e-300)[:, None],
    )
    squared_error = np.einsum(
        "s,csd->cd", weight, (draws - level - x[..., None] * slope[:, None]) ** 2
    )
    best = (squared_error + ((POWERS[:, None] - _POWER_PRIOR_DRAWS) / POWER_PRIOR_SD) ** 2).argmin(
        axis=0
    )
    slope = slope[best, np.arange(len(best))]
    with np.errstate(all="ignore"):
        power_at_crossing = level / slope - centre[best]  # (n / centre_size)^−c
        crossing = np.where(
            power_at_crossing > 0, centre_size * power_at_crossing ** (-1 / POWERS[best]), np.inf
        )
    return np.where(slope > 0, crossing, np.where(level >= 0, 0, np.inf))


def compute_confidence_interval(sizes: Floats) -> tuple[float, float, float]:
    """Return the estimate and its confidence limits, from the output of `estimate_crossings`."""
    low, high = _compute_percentile_limits(sizes[1:])
    return float(sizes[0]), float(min(low, sizes[0])), float(max(high, sizes[0]))


def _compute_percentile_limits(draws: Floats) -> Floats:
    return np.quantile(
        draws,
        [(1 - CONFIDENCE_LEVEL) / 2, (1 + CONFIDENCE_LEVEL) / 2],
        method="closest_observation",
    )
