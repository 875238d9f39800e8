"""Newton's method with step halving, for any objective whose outputs are linear in features."""

from typing import Any, NamedTuple

import numpy as np

from nnsurv_sim.kernels.linalg import (
    FULL_MATRIX,
    OVERWRITE,
    UNIT_STRIDE,
    Array,
    add_products,
    allocate_aligned,
    allocating,
    allocation_free,
    combine_rows,
    factorise_cholesky,
    scale_columns,
    solve_cholesky,
)
from nnsurv_sim.kernels.objectives import add_information, compute_loss

MAX_HALVINGS = 30
# A tolerance on the Newton decrement, which is the squared length of a step in standard errors.
FULL_PRECISION = 1e-13
# numpy scalars, so that numba does not compile `minimise_newton` again for each literal value.
ONE_OUTPUT: Any = np.int64(1)
MAX_ITERATIONS: Any = np.int64(50)


class NewtonFit(NamedTuple):
    factor: Array  # Cholesky factor of the penalised information; a zero row and column if aliased
    loss: float  # unpenalised, before the last step
    starting_loss: float
    starting_decrement: float  # the score statistic, if the initial weights were zero
    iterations: int
    converged: bool


@allocation_free
def is_step_acceptable(loss: float, previous_loss: float) -> bool:
    """Return whether `loss` is no higher than `previous_loss`, up to rounding. NaN is rejected."""
    return loss <= previous_loss + 1e-12 * (abs(previous_loss) + 1)


@allocating
def minimise_newton(
    data: Any,
    features: Array,
    output_count: int,
    penalties: Array,
    weights: Array,
    max_iterations: int,
    decrement_tolerance: float,
    step_tolerance: float,
) -> NewtonFit:
    """Minimise loss + ½ Σ penalties·weights² for the objective `data`. Updates `weights` in place.

    `features` is (features, padded patients), with values of order 1. `weights` holds each output's
    weights in turn, then the objective's biases. The last step is the first whose Newton decrement
    is below `decrement_tolerance`, or that moves every weight by less than `step_tolerance`.
    """
    (m, n), size = features.shape, len(weights)
    first_bias = output_count * m
    outputs, output_gradient = np.zeros((output_count, n)), np.zeros((output_count, n))
    workspace = allocate_aligned(m, features)
    scale_columns(workspace, features, output_gradient[0])  # zeros, so that padding stays finite
    step, gradient, information = np.zeros(size), np.zeros(size), np.zeros(size * size)
    factor = information.reshape(size, size)
    best_loss = loss = starting_loss = starting_decrement = np.inf
    iterations = halvings = starting_rank = 0
    converged = False
    while halvings < MAX_HALVINGS:
        combine_rows(outputs, weights, (m, UNIT_STRIDE), features, OVERWRITE)
        biases, bias_gradient = weights[first_bias:], gradient[first_bias:]
        penalised_loss = loss = compute_loss(data, outputs, biases, output_gradient, bias_gradient)
        for k in range(size):
            penalised_loss += 0.5 * penalties[k] * weights[k] * weights[k]
        if not is_step_acceptable(penalised_loss, best_loss):
            halvings += 1
            for k in range(size):
                step[k] /= 2
                weights[k] += step[k]
            continue
        best_loss, halvings = penalised_loss, 0

        for k in range(size * size):
            information[k] = 0.0
        add_information(data, features, workspace, information)
        for k in range(size):
            factor[k, k] += penalties[k]
            step[k] = penalties[k] * weights[k] + gradient[k]
        add_products(step, m, output_gradient, features, FULL_MATRIX)
        rank = factorise_cholesky(factor, 1e-14 * n)
        decrement = solve_cholesky(factor, step)
        if iterations == 0:
            starting_loss, starting_decrement, starting_rank = loss, decrement, rank
        if rank < starting_rank or iterations == max_iterations or not np.isfinite(decrement):
            break
        iterations += 1
        max_step = max_relative_step = 0.0
        for k in range(size):
            weights[k] -= step[k]
            max_step = max(max_step, abs(step[k]))
            max_relative_step = max(max_relative_step, abs(step[k]) / (1 + abs(weights[k])))
        if max_step < step_tolerance:
            converged = True
            break
        if decrement < decrement_tolerance:
            # Under separation the information, and so the decrement, vanishes but steps stay long.
            converged = max_relative_step < 1e3 * np.sqrt(decrement_tolerance)
            break
    return NewtonFit(factor, loss, starting_loss, starting_decrement, iterations, converged)
