"""Statistical disclosure control: no output may describe fewer than MIN_PATIENT_COUNT patients."""

import numpy as np

from nnsurv_sim.core.data import Floats, Ints

MIN_PATIENT_COUNT = 5


def conceal_order_statistic(quantile: float, values: Floats) -> float:
    """Return `quantile`, or the mean of the values up to it if it is a few patients' own value."""
    if not 0 < np.count_nonzero(values == quantile) < MIN_PATIENT_COUNT:
        return quantile
    count = max(np.count_nonzero(values <= quantile), MIN_PATIENT_COUNT)
    return float(np.sort(values)[:count][-MIN_PATIENT_COUNT:].mean())


def conceal_horizon(horizon: float, follow_up: Floats) -> float:
    """Move a quantile of real follow-up times to where enough patients are still at risk."""
    latest = float(np.sort(follow_up)[-MIN_PATIENT_COUNT:][0])
    return conceal_order_statistic(min(horizon, latest), follow_up)


def is_describable(values: Floats) -> bool:
    """Return whether enough patients differ from a column's mode for its mean to hide each one."""
    counts = np.unique(values[~np.isnan(values)], return_counts=True)[1]
    return bool(counts.sum() - counts.max(initial=0) >= MIN_PATIENT_COUNT)


def is_pair_describable(pair: Floats) -> bool:
    """With their means, the correlation of two binary columns gives every cell of their table."""
    complete = pair[~np.isnan(pair).any(axis=1)]
    counts = np.unique(complete, axis=0, return_counts=True)[1]
    has_small_cell = len(counts) <= 4 and (counts < MIN_PATIENT_COUNT).any()
    return all(map(is_describable, complete.T)) and not has_small_cell


def pool_steps(curve: list[float], cumulative_counts: Ints) -> list[float]:
    """Hold `curve` at its last value until enough patients have accumulated for another step.

    `cumulative_counts` is, at each point, the number of patients who have moved the curve so far.
    """
    pooled, last = curve.copy(), 0
    for index, count in enumerate(cumulative_counts):
        if count - cumulative_counts[last] >= MIN_PATIENT_COUNT:
            last = index
        pooled[index] = curve[last]
    return pooled


def compute_concealed_range(values: Floats) -> Floats:
    """Return each column's lower and upper limit, with shape (2, column_count), ignoring NaN.

    A limit is the mean of the MIN_PATIENT_COUNT most extreme values; 0 or 1 for an indicator.
    """
    is_missing, limits = np.isnan(values), []
    for sign in (1, -1):
        filled, count = np.where(is_missing, np.inf, sign * values), MIN_PATIENT_COUNT
        filled.partition(min(count, len(values)) - 1, axis=0)
        extremes = np.sort(filled[:count], axis=0)
        is_observed = np.isfinite(extremes)
        first = np.where(is_observed[0], extremes[0], 0)  # so that the mean of ties is exact
        excess = np.where(is_observed, extremes - first, 0).sum(axis=0)
        limits.append(sign * (first + excess / np.maximum(is_observed.sum(axis=0), 1)))
    is_indicator = (is_missing | (values == 0) | (values == 1)).all(axis=0)
    return np.where(is_indicator, [[0.0], [1.0]], limits)
