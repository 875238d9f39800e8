"""Weighted binary regression with the complementary log-log link, for calibration metrics."""

import math

import numpy as np

from nnsurv_sim.kernels.linalg import Array, allocating, get_padded_length
from nnsurv_sim.kernels.newton import MAX_ITERATIONS, ONE_OUTPUT, minimise_newton
from nnsurv_sim.kernels.objectives.cloglog_likelihood import CloglogLikelihood

STEP_TOLERANCE = math.sqrt(1e-7)  # convergence is quadratic, so the remaining error is near 1e-7


@allocating
def fit_cloglog(predictors: Array, case_weight: Array, control_weight: Array) -> Array:
    """Return the intercept, then a coefficient for each row of `predictors` (rows, patients).

    The first row is a prediction of η. `case_weight` and `control_weight` are each patient's weight
    in the two outcomes. The result is empty if a row is redundant or the fit does not converge.
    """
    m, n = len(predictors) + 1, len(case_weight)
    features, arrays = np.zeros((m, get_padded_length(n))), np.zeros((3, get_padded_length(n)))
    data = CloglogLikelihood(arrays[0], arrays[1], arrays[2:])
    for i in range(n):
        features[0, i] = 1.0
        data.case_weight[i], data.control_weight[i] = case_weight[i], control_weight[i]
    for k in range(1, m):
        for i in range(n):
            features[k, i] = predictors[k - 1, i]
    # Slope 1 (perfect calibration) is the nearest start, unless the predictions are extreme.
    for slope in (1.0, 0.0):
        weights, penalties = np.zeros(m), np.zeros(m)
        weights[1] = slope
        fit = minimise_newton(
            data, features, ONE_OUTPUT, penalties, weights, MAX_ITERATIONS, 0.0, STEP_TOLERANCE
        )
        is_valid = fit.converged
        for k in range(m):
            is_valid &= fit.factor[k, k] > 0
        if is_valid:
            return weights
    return np.zeros(0)
