"""Cox regression under the elastic net, by proximal Newton steps.

Each step replaces the loss by its quadratic approximation in the active weights, and minimises that
by coordinate descent. A weight becomes active once its absolute gradient exceeds the lasso penalty.
"""

from typing import Any

import numpy as np

from nnsurv_sim.kernels.linalg import (
    FULL_MATRIX,
    OVERWRITE,
    UNIT_STRIDE,
    Array,
    add_products,
    allocating,
    allocation_free,
    combine_rows,
)
from nnsurv_sim.kernels.newton import is_step_acceptable
from nnsurv_sim.kernels.objectives import add_information, compute_loss

MAX_STEPS, MAX_SWEEPS = 100, 1_000


@allocation_free
def _run_coordinate_descent(
    information: Array,
    gradient: Array,
    weights: Array,
    lasso: float,
    ridge: float,
    tolerance: float,
) -> None:
    """Minimise the quadratic plus the penalty, updating `weights` and `gradient` in place.

    `information` must hold both triangles.
    """
    for _ in range(MAX_SWEEPS):
        max_change = 0.0
        for j in range(len(weights)):
            row, unpenalised = information[j], information[j, j] * weights[j] - gradient[j]
            thresholded = np.sign(unpenalised) * max(abs(unpenalised) - lasso, 0.0)
            shrunk = thresholded / (row[j] + ridge + 1e-300)
            change = shrunk - weights[j]
            if change != 0:
                weights[j] = shrunk
                for k in range(len(weights)):
                    gradient[k] += change * row[k]
                max_change = max(max_change, row[j] * change * change)
        if max_change < tolerance:
            return


@allocating
def _compute_proximal_step(
    data: Any,
    features: Array,
    gradient: Array,
    weights: Array,
    step: Array,
    lasso: float,
    ridge: float,
    tolerance: float,
) -> float:
    """Write `step` from the latest loss, and return its squared length in standard errors."""
    (p, n), m = features.shape, 0
    active = np.empty(p, np.int64)
    for j in range(p):
        step[j] = 0.0
        if weights[j] != 0 or abs(gradient[j]) > lasso:
            active[m] = j
            m += 1
    active_features, information = np.empty((m, n)), np.zeros(m * m)
    active_gradient, active_weights = np.empty(m), np.empty(m)
    for a in range(m):
        active_gradient[a], active_weights[a] = gradient[active[a]], weights[active[a]]
        for i in range(n):
            active_features[a, i] = features[active[a], i]
    add_information(data, active_features, np.zeros((m, n)), information)
    for a in range(m):
        for b in range(a):
            information[b * m + a] = information[a * m + b]
    _run_coordinate_descent(
        information.reshape(m, m), active_gradient, active_weights, lasso, ridge, tolerance / 100
    )
    decrement = 0.0
    for a in range(m):
        step[active[a]] = active_weights[a] - weights[active[a]]
        decrement += step[active[a]] * (active_gradient[a] - gradient[active[a]])
    return decrement


@allocating
def fit_elastic_net(
    data: Any,
    features: Array,
    weights: Array,
    lasso: float,
    ridge: float,
    tolerance: float,
) -> bool:
    """Minimise loss + `lasso` Σ|w| + ½ `ridge` Σw², updating `weights` in place.

    Returns whether a step's squared length in standard errors fell below `tolerance`.
    """
    p, n = features.shape
    outputs, output_gradient, empty = np.zeros((1, n)), np.zeros((1, n)), np.zeros(0)
    step, best_loss = np.zeros(p), np.inf
    for _ in range(MAX_STEPS):
        combine_rows(outputs, weights, (p, UNIT_STRIDE), features, OVERWRITE)
        penalised_loss = compute_loss(data, outputs, empty, output_gradient, empty)
        for j in range(p):
            penalised_loss += lasso * abs(weights[j]) + 0.5 * ridge * weights[j] ** 2
        if not is_step_acceptable(penalised_loss, best_loss):
            for j in range(p):
                step[j] /= 2
                weights[j] -= step[j]
            continue
        best_loss, gradient = penalised_loss, np.zeros(p)
        add_products(gradient, p, output_gradient, features, FULL_MATRIX)
        decrement = _compute_proximal_step(
            data, features, gradient, weights, step, lasso, ridge, tolerance
        )
        for j in range(p):
            weights[j] += step[j]
        if decrement < tolerance:
            return True
    return False


@allocating
def compute_linear_loss(data: Any, features: Array, weights: Array) -> float:
    """Return the unpenalised loss of the outputs `weights` · `features`."""
    arrays, empty = np.zeros((2, features.shape[1])), np.zeros(0)
    combine_rows(arrays[:1], weights, (len(weights), UNIT_STRIDE), features, OVERWRITE)
    return compute_loss(data, arrays[:1], empty, arrays[1:], empty)
