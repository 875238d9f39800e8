"""Weighted least squares, ½ Σ w_i (f_i + bias − d_i)², and Buckley and James's targets d.

tests/methods/naive.py has reference implementations in numpy.
"""

from typing import NamedTuple

import numpy as np

from nnsurv_sim.kernels.linalg import (
    LOWER_TRIANGLE,
    Array,
    add_products,
    allocating,
    allocation_free,
    dot,
    scale_columns,
)
from nnsurv_sim.kernels.simd import broadcast, count_lanes, load, reduce_sum, store


class Targets(NamedTuple):
    target: Array
    hessian_diagonal: Array  # (1, patients): the weights, which are 0 for padding


@allocation_free
def compute_loss(
    data: Targets, outputs: Array, biases: Array, gradient: Array, bias_gradient: Array
) -> float:
    loss_sums = gradient_sums = broadcast(outputs, 0.0)
    for i in range(0, outputs.shape[1], count_lanes(outputs)):
        error = load(outputs, (0, i)) + biases[0] - load(data.target, i)
        weighted_error = error * load(data.hessian_diagonal, (0, i))
        store(gradient, (0, i), weighted_error)
        gradient_sums += weighted_error
        loss_sums += weighted_error * error
    bias_gradient[0] = reduce_sum(gradient_sums)
    return 0.5 * reduce_sum(loss_sums)


@allocating
def add_information(data: Targets, features: Array, workspace: Array, out: Array) -> None:
    m, weight = len(features), data.hessian_diagonal[0]
    scale_columns(workspace, features, weight)
    add_products(out, m + 1, workspace, features, LOWER_TRIANGLE)
    for j in range(m):
        out[m * (m + 1) + j] += dot(features[j], weight)
    for i in range(len(weight)):
        out[m * (m + 1) + m] += weight[i]


@allocating
def compute_residual_moments(order: Array, residual: Array, event: Array) -> tuple[Array, Array]:
    """Return the conditional mean and variance of each row's uncensored residual.

    For an event they are its residual and 0. `order`, `residual` and `event` are the `RiskSets` of
    the residuals. In the Kaplan–Meier estimate, an event takes 1/(number at risk) of the remaining
    mass.
    """
    mean, variance = np.empty(len(order)), np.empty(len(order))
    first_moment = second_moment = 0.0  # of the distribution above this residual
    for k in range(len(order)):
        if event[k] or residual[k] == residual[0]:  # the largest counts as an event
            first_moment += (residual[k] - first_moment) / (k + 1)
            second_moment += (residual[k] * residual[k] - second_moment) / (k + 1)
            mean[order[k]], variance[order[k]] = residual[k], 0.0
        else:
            mean[order[k]] = first_moment
            variance[order[k]] = max(second_moment - first_moment * first_moment, 0.0)
    return mean, variance


@allocating
def update_weighted_targets(
    target: Array,
    weights: Array,
    prediction: Array,
    mean: Array,
    variance: Array,
    parameter_count: float,
    min_information: float,
) -> float:
    """Write `target` and `weights`, in which a patient has the information 1 − `variance`/σ².

    That fraction is at least `min_information`. Returns σ², corrected for a fit with
    `parameter_count` effective parameters.
    """
    n = len(mean)
    centre = error_variance = information_sum = 0.0
    for i in range(n):
        centre += mean[i] / n
    for i in range(n):
        error_variance += ((mean[i] - centre) ** 2 + variance[i]) / n
    error_variance = max(error_variance, 1e-6)
    for i in range(n):
        weights[0, i] = information = max(1 - variance[i] / error_variance, min_information)
        target[i] = prediction[i] + centre + (mean[i] - centre) / information
        information_sum += information
    error_variance *= information_sum / max(
        information_sum - parameter_count - 1, information_sum * min_information
    )
    for i in range(n):
        weights[0, i] /= error_variance
    return error_variance
