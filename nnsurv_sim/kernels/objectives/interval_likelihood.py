"""The Bernoulli likelihood of Liestøl, Andersen and Andersen over intervals of time.

    z_ik = bias_k + Σ_r basis_kr f_ir,    loss = Σ_i Σ_{k at risk} log(1 + exp(z_ik)) − y_ik z_ik

Patients are sorted by the descending number of intervals in which they are at risk.

tests/methods/naive.py has a reference implementation in numpy.
"""

from typing import NamedTuple

import numpy as np

from nnsurv_sim.kernels.linalg import (
    FULL_MATRIX,
    Array,
    add_products,
    allocating,
    allocation_free,
    dot,
    scale_columns,
)
from nnsurv_sim.kernels.simd import (
    broadcast,
    count_lanes,
    exp,
    load,
    log,
    reduce_sum,
    select_less,
    store,
)

# A product of one factor in (1, 2] per interval must fit in single precision.
MAX_INTERVALS = 100


class Intervals(NamedTuple):
    at_risk: Array  # the number of intervals that count for each patient; 0 for padding
    survived: Array  # the same, less the interval of the patient's event
    basis: Array  # (intervals, outputs)
    variance: Array  # (intervals, patients): h (1 − h) while at risk
    residual_sums: Array  # (intervals, PADDING) workspace


@allocation_free
def compute_loss(
    data: Intervals, outputs: Array, biases: Array, gradient: Array, bias_gradient: Array
) -> float:
    loss_sums = zero = broadcast(outputs, 0.0)
    for k in range(len(data.basis)):
        store(data.residual_sums, (k, 0), zero)
    for i in range(0, outputs.shape[1], count_lanes(outputs)):
        at_risk, survived = load(data.at_risk, i), load(data.survived, i)
        for r in range(len(outputs)):
            store(gradient, (r, i), zero)
        product = zero + 1.0  # one logarithm then serves all of a patient's intervals
        for k in range(int(data.at_risk[i])):
            z = zero + biases[k]
            for r in range(len(outputs)):
                z += load(outputs, (r, i)) * data.basis[k, r]
            sign = select_less(k, survived, 1.0, -1.0)
            # The log odds against the observed outcome, whose softplus is the patient's loss.
            adverse_logit = select_less(k, at_risk, z * sign, 0.0)
            exp_negative_abs = select_less(
                k, at_risk, exp(select_less(adverse_logit, 0.0, adverse_logit, -adverse_logit)), 0.0
            )
            product = product * (1.0 + exp_negative_abs)
            loss_sums += select_less(adverse_logit, 0.0, 0.0, adverse_logit)
            max_probability = 1.0 / (1.0 + exp_negative_abs)
            residual = (
                sign * max_probability * select_less(0.0, adverse_logit, 1.0, exp_negative_abs)
            )
            store(data.variance, (k, i), exp_negative_abs * max_probability * max_probability)
            store(data.residual_sums, (k, 0), load(data.residual_sums, (k, 0)) + residual)
            for r in range(len(outputs)):
                store(gradient, (r, i), load(gradient, (r, i)) + residual * data.basis[k, r])
        loss_sums += log(product)
    for k in range(len(data.basis)):
        bias_gradient[k] = reduce_sum(load(data.residual_sums, (k, 0)))
    return reduce_sum(loss_sums)


@allocation_free
def _sum_variances(data: Intervals, r: int, s: int, out: Array) -> None:
    """Write the second derivative of the loss by outputs `r` and `s`."""
    for i in range(0, len(out), count_lanes(out)):
        sums = broadcast(out, 0.0)
        for k in range(int(data.at_risk[i])):
            sums += load(data.variance, (k, i)) * (data.basis[k, r] * data.basis[k, s])
        store(out, i, sums)


@allocating
def add_information(data: Intervals, features: Array, workspace: Array, out: Array) -> None:
    (interval_count, output_count), (m, n) = data.basis.shape, features.shape
    first_bias = output_count * m
    size = first_bias + interval_count
    weight = np.empty(n)
    for r in range(output_count):
        for s in range(r + 1):
            _sum_variances(data, r, s, weight)
            scale_columns(workspace, features, weight)
            add_products(out[r * m * size + s * m :], size, workspace, features, r == s)
    for i in range(n):
        weight[i] = 1.0
    interval_sums = np.zeros(interval_count * m)
    add_products(interval_sums, m, data.variance, features, FULL_MATRIX)
    for k in range(interval_count):
        row = (first_bias + k) * size
        out[row + first_bias + k] += dot(data.variance[k], weight)
        for r in range(output_count):
            for j in range(m):
                out[row + r * m + j] += data.basis[k, r] * interval_sums[k * m + j]


@allocating
def compute_hessian_diagonal(data: Intervals) -> Array:
    """Return the second derivative by each output, at the latest `compute_loss`."""
    out = np.empty((data.basis.shape[1], data.variance.shape[1]), data.variance.dtype)
    for r in range(len(out)):
        _sum_variances(data, r, r, out[r])
    return out
