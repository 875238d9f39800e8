"""Risk scores from survival curves: the negative restricted mean survival time (RMST)."""

from collections.abc import Callable

import numpy as np

from nnsurv_sim.core.data import Floats
from nnsurv_sim.core.disclosure import conceal_order_statistic

MAX_GRID_STEPS = 256


def compute_restriction_time(training_time: Floats) -> float:
    """Return the 90th percentile of follow-up. Beyond it, too few patients support the curves."""
    patient_count = len(training_time)
    percentile = float(
        np.interp(0.9 * (patient_count - 1), np.arange(patient_count), np.sort(training_time))
    )
    return conceal_order_statistic(percentile, training_time)  # fitted models keep it


def make_restriction_grid(training_time: Floats, step_times: Floats) -> Floats:
    """Return the integration grid: 0, the `step_times` below the restriction time, and that time.

    A grid of more than MAX_GRID_STEPS steps is subsampled evenly.
    """
    restriction_time = compute_restriction_time(training_time)
    edges = np.unique(np.r_[0.0, step_times[step_times < restriction_time], restriction_time])
    if len(edges) > MAX_GRID_STEPS + 1:
        edges = edges[np.linspace(0, len(edges) - 1, MAX_GRID_STEPS + 1).round().astype(int)]
    return edges


def compute_restricted_mean_risk(
    predict_survival: Callable[[Floats], Floats], edges: Floats
) -> Floats:
    """Return minus the area under the curves, by the midpoint rule on `edges`.

    `predict_survival(times)` returns shape (patient_count, time_count).
    """
    return -(predict_survival((edges[:-1] + edges[1:]) / 2) * np.diff(edges)).sum(axis=1)
