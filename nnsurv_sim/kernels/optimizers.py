"""Gradient-based training of a perceptron: L-BFGS, conjugate gradient and gradient descent.

Each optimiser is one function that overwrites `direction`, which holds the previous direction on
entry. The first two share a Wolfe line search; gradient descent takes unit steps. `preconditioner`
estimates the inverse Hessian diagonal. All vectors are padded with zeros.
"""

from typing import Any, NamedTuple

import numpy as np

from nnsurv_sim.kernels.compiler import kernel
from nnsurv_sim.kernels.linalg import Array, allocating, allocation_free, dot
from nnsurv_sim.kernels.mlp import Perceptron, compute_penalised_loss
from nnsurv_sim.kernels.simd import broadcast, count_lanes, load, reduce_sum, store

OPTIMIZERS = ("quasi_newton", "conjugate_gradient", "gradient_descent")
QUASI_NEWTON, CONJUGATE_GRADIENT, GRADIENT_DESCENT = range(3)
MIN_INFORMATION = 1e-3
LBFGS_MEMORY = 16

ARMIJO_CONSTANT = 1e-4
# The fraction of the initial slope that may remain. Conjugacy needs a nearly exact line search.
STRONG_WOLFE_CONSTANT, WEAK_WOLFE_CONSTANT = 0.2, 0.9
MAX_CURVATURE_TRIALS = 6  # after this many trials, sufficient decrease alone is accepted
MAX_TRIALS = 30

ZERO: Any = np.int64(0)  # a literal would make numba compile each callee twice

Bracket = tuple[float, float, float]
"""The longest step known to be too short, its slope, and the shortest known to be too long."""


class LbfgsHistory(NamedTuple):
    """Ring buffers of the latest correction pairs, in Nocedal and Wright's notation."""

    weight_changes: Array  # s
    gradient_changes: Array  # y
    rho: Array  # 1 / s·y
    gamma: Array  # the scale of the initial inverse Hessian
    alpha: Array  # workspace of the two-loop recursion


@allocating
def train_perceptron(
    net: Perceptron,
    data: Any,
    penalties: Array,
    information: Array,
    weights: Array,
    optimizer: int,
    momentum: float,
    max_iterations: int,
    convergence_window: int,
    tolerance: float,
) -> tuple[float, int, bool]:
    """Minimise the penalised loss of the objective `data`. Updates `weights` in place.

    Converges when `convergence_window` iterations together change the loss by less than
    `tolerance`. `information` estimates the unpenalised Hessian diagonal. Returns the penalised
    loss, the iteration count and whether it converged; `net` and `data` are left evaluated at the
    final weights.
    """
    vectors = np.zeros((2 * LBFGS_MEMORY + 6, len(weights)), weights.dtype)
    gradient, previous_gradient, start = vectors[-1], vectors[-2], vectors[-3]
    direction, workspace, preconditioner = vectors[-4], vectors[-5], vectors[-6]
    scalars = np.zeros((3, LBFGS_MEMORY), weights.dtype)
    history = LbfgsHistory(
        vectors[:LBFGS_MEMORY], vectors[LBFGS_MEMORY:], scalars[0], scalars[1], scalars[2]
    )
    for k in range(len(weights)):  # including the penalty keeps steps stable under heavy decay
        preconditioner[k] = 1 / (max(information[k], MIN_INFORMATION) + penalties[k])
    recent_losses = np.zeros(convergence_window)
    slope = step = 0.0
    pair_count = iteration = ZERO
    loss = compute_penalised_loss(net, data, penalties, weights, gradient)
    while True:
        slot = iteration % convergence_window
        converged = iteration >= convergence_window and abs(recent_losses[slot] - loss) < tolerance
        if converged or iteration == max_iterations or not np.isfinite(loss):
            return loss, iteration, converged
        recent_losses[slot] = loss

        is_conjugate = optimizer == CONJUGATE_GRADIENT and iteration > 0
        if optimizer == QUASI_NEWTON:
            pair_count = set_lbfgs_direction(
                direction, preconditioner, gradient, previous_gradient, step, history, pair_count
            )
        elif is_conjugate:
            set_conjugate_direction(
                direction, preconditioner, gradient, previous_gradient, workspace
            )
        else:
            set_momentum_direction(direction, preconditioner, gradient, momentum, workspace)
        axpby(previous_gradient, 1.0, gradient, 0.0, gradient)

        if optimizer == GRADIENT_DESCENT:
            axpby(weights, 1.0, weights, 1.0, direction)
            loss = compute_penalised_loss(net, data, penalties, weights, gradient)
            iteration += 1
            continue

        previous_decrease, slope = step * slope, np.float64(dot(gradient, direction))
        if not slope < 0:  # not a descent direction: restart from the preconditioned gradient
            apply_preconditioner(direction, -1.0, preconditioner, gradient)
            slope, pair_count = np.float64(dot(gradient, direction)), ZERO
            if slope == 0:
                return loss, iteration, True
        step = previous_decrease / slope if is_conjugate else 1.0
        iteration += 1
        is_exact = optimizer == CONJUGATE_GRADIENT
        loss, step, succeeded = search_line(
            net, data, penalties, weights, gradient, direction, start, loss, slope, step, is_exact
        )
        if not succeeded:  # no step decreases the loss: converged only if the slope was negligible
            return loss, iteration, bool(-slope < 1e-3 * (abs(loss) + 1))


@allocation_free
def set_momentum_direction(
    direction: Array, preconditioner: Array, gradient: Array, momentum: float, workspace: Array
) -> None:
    """Gradient descent with momentum, where `preconditioner` is each weight's learning rate."""
    apply_preconditioner(workspace, 1.0, preconditioner, gradient)
    axpby(direction, momentum, direction, -1.0, workspace)


@allocation_free
def set_conjugate_direction(
    direction: Array,
    preconditioner: Array,
    gradient: Array,
    previous_gradient: Array,
    workspace: Array,
) -> None:
    """Preconditioned conjugate gradient, with Polak and Ribière's β truncated at 0."""
    apply_preconditioner(workspace, 1.0, preconditioner, previous_gradient)
    previous_norm, cross_product = dot(workspace, previous_gradient), dot(workspace, gradient)
    apply_preconditioner(workspace, 1.0, preconditioner, gradient)
    beta = max(np.float64(dot(workspace, gradient) - cross_product) / previous_norm, 0.0)
    axpby(direction, beta, direction, -1.0, workspace)


@allocation_free
def set_lbfgs_direction(
    direction: Array,
    preconditioner: Array,
    gradient: Array,
    previous_gradient: Array,
    step: float,
    history: LbfgsHistory,
    pair_count: int,
) -> int:
    """Limited-memory BFGS by the two-loop recursion. Returns the updated `pair_count`.

    First adds the last `step` to `history` if its curvature is positive. Overwrites
    `previous_gradient`.
    """
    s, y, change = history.weight_changes, history.gradient_changes, previous_gradient
    axpby(change, 1.0, gradient, -1.0, previous_gradient)
    curvature = step * dot(change, direction)
    if curvature > 0:
        k = pair_count % LBFGS_MEMORY
        axpby(s[k], step, direction, 0.0, direction)
        axpby(y[k], 1.0, change, 0.0, change)
        apply_preconditioner(change, 1.0, preconditioner, change)
        history.rho[k] = 1 / curvature
        history.gamma[k] = curvature / dot(change, y[k])
        pair_count += 1

    axpby(direction, -1.0, gradient, 0.0, gradient)
    oldest, newest = max(pair_count - LBFGS_MEMORY, 0), (pair_count - 1) % LBFGS_MEMORY
    product = dot(s[newest], direction)
    for pair in range(pair_count - 1, oldest - 1, -1):
        k, older = pair % LBFGS_MEMORY, (pair - 1) % LBFGS_MEMORY
        history.alpha[k] = alpha = history.rho[k] * product
        product = _add_and_dot(direction, -alpha, y[k], s[older])
    gamma = history.gamma[newest] if pair_count else 1.0
    apply_preconditioner(direction, gamma, preconditioner, direction)
    product = dot(y[oldest % LBFGS_MEMORY], direction)
    for pair in range(oldest, pair_count):
        k, newer = pair % LBFGS_MEMORY, (pair + 1) % LBFGS_MEMORY
        correction = history.alpha[k] - history.rho[k] * product
        product = _add_and_dot(direction, correction, s[k], y[newer])
    return pair_count


@kernel(vector_math=False, expand=True)
def search_line(
    net: Perceptron,
    data: Any,
    penalties: Array,
    weights: Array,
    gradient: Array,
    direction: Array,
    start: Array,
    loss: float,
    slope: float,
    step: float,
    is_exact: bool,
) -> tuple[float, float, bool]:
    """Move `weights` along `direction` until Wolfe's conditions hold, and update `gradient`.

    `loss` and `slope` are those at the initial weights, which are saved in `start`; `step` is the
    first trial. Returns the new loss, the step and whether the search succeeded. If not, the
    initial weights are restored.
    """
    axpby(start, 1.0, weights, 0.0, weights)
    bracket = (0.0, slope, np.inf)
    for trial in range(MAX_TRIALS + 1):
        axpby(weights, 1.0, start, step, direction)
        trial_loss = compute_penalised_loss(net, data, penalties, weights, gradient)
        trial_slope = np.float64(dot(gradient, direction))
        decreased = trial_loss <= loss + ARMIJO_CONSTANT * step * slope and np.isfinite(trial_slope)
        if decreased and meets_curvature_condition(slope, trial_slope, trial, is_exact):
            return trial_loss, step, True
        step, bracket = choose_next_step(bracket, step, trial_slope, decreased)
    axpby(weights, 1.0, start, 0.0, direction)
    return compute_penalised_loss(net, data, penalties, weights, gradient), 0.0, False


@allocation_free
def meets_curvature_condition(slope: float, trial_slope: float, trial: int, is_exact: bool) -> bool:
    """Test the strong Wolfe condition or, unless `is_exact`, the weak one."""
    if trial >= MAX_CURVATURE_TRIALS or abs(trial_slope) <= -STRONG_WOLFE_CONSTANT * slope:
        return True
    return not is_exact and trial_slope >= WEAK_WOLFE_CONSTANT * slope


@allocation_free
def choose_next_step(
    bracket: Bracket, step: float, slope: float, decreased: bool
) -> tuple[float, Bracket]:
    """Narrow `bracket` by the rejected `step`, and estimate the zero of the slope by a secant."""
    low, low_slope, high = bracket
    if decreased and slope < 0:
        low, low_slope = step, slope
    else:
        high = step
    if high == np.inf:
        return 3 * step, (low, low_slope, high)
    fraction = low_slope / (low_slope - slope) if step == high and slope > 0 else 0.4
    # Where units saturate, a far too long step has a small slope, and the secant would barely move.
    fraction = min(max(fraction, 0.1), 0.9 if decreased else 0.5)
    return low + (high - low) * fraction, (low, low_slope, high)


@allocation_free
def axpby(out: Array, a: float, x: Array, b: float, y: Array) -> None:
    """out = a x + b y"""
    for k in range(0, len(out), count_lanes(out)):
        store(out, k, load(x, k) * a + load(y, k) * b)


@allocation_free
def apply_preconditioner(out: Array, factor: float, preconditioner: Array, x: Array) -> None:
    """out = factor · preconditioner · x, elementwise."""
    for k in range(0, len(out), count_lanes(out)):
        store(out, k, load(x, k) * load(preconditioner, k) * factor)


@kernel(vector_math=False, inline=True, allocates=False)
def _add_and_dot(out: Array, factor: float, x: Array, y: Array) -> float:
    """Add `factor` · x to `out` and return out·y, in one pass because the calls are sequential."""
    sums = broadcast(out, 0.0)
    for k in range(0, len(out), count_lanes(out)):
        updated = load(out, k) + load(x, k) * factor
        store(out, k, updated)
        sums += updated * load(y, k)
    return reduce_sum(sums)
