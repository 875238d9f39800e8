"""Random-effects meta-analysis of a metric's estimates in k held-out groups, such as centres.

    y_i ~ Normal(μ, v_i + τ²)

τ² is estimated by restricted maximum likelihood (REML). The confidence interval of μ is Hartung and
Knapp's, on k − 1 degrees of freedom: the normal interval covers too little with few groups. This is
metafor's `rma(test = "knha")`.

The prediction interval for a new group is that of the posterior predictive distribution, under flat
priors on μ and τ. The usual μ ± t √(τ² + SE²) is far too narrow whenever τ² is underestimated.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, ndtr, stdtrit

from nnsurv_sim.core.data import Floats
from nnsurv_sim.metrics.registry import get_value_range
from nnsurv_sim.results.plan import PlannedMetric
from nnsurv_sim.results.statistics import CONFIDENCE_LEVEL

MIN_POOLED_GROUPS = 3


class Link(NamedTuple):
    """The scale on which a metric is about normal, with the inverse and the derivative."""

    transform: Callable[[Floats], Floats]
    invert: Callable[[Floats], Floats]
    differentiate: Callable[[Floats], Floats]


def get_link(metric: PlannedMetric) -> Link:
    """Return the logit for a proportion such as C, the log for a ratio, and else the identity."""
    value_range = get_value_range(metric.name)
    if value_range == (0, 1):
        return Link(logit, expit, lambda x: 1 / (x * (1 - x)))
    if value_range == (0, np.inf):
        return Link(np.log, np.exp, np.reciprocal)
    return Link(np.positive, np.positive, np.ones_like)


class PooledEstimate(NamedTuple):
    mean: float
    low: float
    high: float
    prediction_low: float
    prediction_high: float


def _fit_random_effects(y: Floats, v: Floats, taus: Floats) -> tuple[Floats, Floats, Floats]:
    """Return, for each τ, the estimate of μ, its variance and the restricted deviance."""
    weights = 1 / (v + taus[:, None] ** 2)
    variance = 1 / weights.sum(axis=1)
    mean = weights @ y * variance
    terms = weights * (y - mean[:, None]) ** 2 - np.log(weights)
    return mean, variance, terms.sum(axis=1) - np.log(variance)


def compute_prediction_limits(y: Floats, v: Floats) -> list[float]:
    from scipy.optimize import brentq

    taus = np.sqrt(y.var() + v.mean()) * np.geomspace(1e-3, 1e4, 300)
    mean, variance, deviance = _fit_random_effects(y, v, taus)
    posterior, sd = taus * np.exp((deviance.min() - deviance) / 2), np.sqrt(variance + taus**2)

    def compute_excess(limit: float, probability: float) -> float:
        return np.average(ndtr((limit - mean) / sd), weights=posterior) - probability

    bounds = y.min() - taus[-1], y.max() + taus[-1]
    tail = (1 - CONFIDENCE_LEVEL) / 2
    return [brentq(compute_excess, *bounds, args=(p,)) for p in (tail, 1 - tail)]


def estimate_heterogeneity(y: Floats, v: Floats) -> float:
    """Return the REML estimate of τ², from estimates `y` with sampling variances `v`."""
    from scipy.optimize import minimize_scalar

    def compute_deviance(tau: float) -> float:
        return _fit_random_effects(y, v, np.array([tau]))[2][0]

    if not (spread := np.ptp(y)):
        return 0.0
    grid = np.linspace(0, spread, 30)  # the deviance can have two minima
    best = int(_fit_random_effects(y, v, grid)[2].argmin())
    bounds = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
    return minimize_scalar(compute_deviance, bounds=bounds, options={"xatol": 1e-9 * spread}).x ** 2


def pool_estimates(y: Floats, v: Floats) -> PooledEstimate:
    """Return NaN for fewer than MIN_POOLED_GROUPS estimates."""
    if (count := len(y)) < MIN_POOLED_GROUPS:
        return PooledEstimate(*[np.nan] * 5)
    heterogeneity = estimate_heterogeneity(y, v)
    weights = 1 / (v + heterogeneity)
    mean = np.average(y, weights=weights)
    variance = np.average((y - mean) ** 2, weights=weights) / (count - 1)
    margin = stdtrit(count - 1, (1 + CONFIDENCE_LEVEL) / 2) * np.sqrt(variance)
    return PooledEstimate(mean, mean - margin, mean + margin, *compute_prediction_limits(y, v))
