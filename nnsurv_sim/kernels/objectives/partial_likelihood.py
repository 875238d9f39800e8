"""Cox's partial likelihood, with exact risk sets under ties and strata.

    loss = Σ_events (log D_i − f_i)
    D_i = Σ_{j at risk} exp(f_j) − φ_i Σ_{j tied with i} exp(f_j)

φ is 0, 1/d, ..., (d−1)/d over d tied events by Efron's rule, and 0 by Breslow's. Patients are in
the order of `core.risk_sets`, so a sum over a risk set is a prefix sum, corrected only at ties.

tests/methods/naive.py has a reference implementation in numpy.
"""

from typing import NamedTuple

import numpy as np

from nnsurv_sim.kernels.compiler import kernel
from nnsurv_sim.kernels.linalg import (
    LOWER_TRIANGLE,
    Array,
    add_products,
    allocating,
    allocation_free,
    get_padded_length,
    scale_columns,
)
from nnsurv_sim.kernels.simd import (
    broadcast,
    count_lanes,
    exp,
    load,
    log,
    reduce_max,
    reduce_sum,
    scan_backward,
    scan_forward,
    select_less,
    store,
)


class PartialLikelihood(NamedTuple):
    event: Array
    stratum_ends: Array
    # One row per tied event except the last of its tie group, for which φ is 0:
    tied: Array  # its index, that of the group's last event, and that before the group
    tie_weights: Array  # 1 − φ and φ, the weights of the prefix sums at the last two
    hazard: Array  # exp(f − max f)
    inverse_denominator: Array  # 1/D at events, else 0
    hessian_diagonal: Array  # (1, patients): expected event counts, an upper bound


@allocating
def make_partial_likelihood(
    time: Array, event: Array, stratum_ends: Array, efron: bool
) -> PartialLikelihood:
    """Make the objective from the fields of `RiskSets`, with Efron's ties if `efron`."""
    n = len(time)
    arrays = np.zeros((4, get_padded_length(n)))
    tied, tie_weights = np.empty((n, 3), np.uint32), np.empty((n, 2))
    tied_count = first = 0
    for end in stratum_ends:
        start = first
        for i in range(first, end):
            arrays[0, i] = event[i]
            if not event[i]:
                start = i + 1
            elif i + 1 == end or time[i + 1] != time[i]:
                for k in range(start, i):
                    phi = (i - k) / (i + 1 - start) if efron else 0.0
                    tied[tied_count, 0], tied[tied_count, 1] = k, i
                    tied[tied_count, 2] = max(start - 1, first)
                    tie_weights[tied_count, 0] = 1 - phi
                    tie_weights[tied_count, 1] = phi if start > first else 0.0
                    tied_count += 1
                start = i + 1
        first = end
    return PartialLikelihood(
        arrays[0],
        stratum_ends,
        tied[:tied_count],
        tie_weights[:tied_count],
        arrays[1],
        arrays[2],
        arrays[3:],
    )


@allocation_free
def _accumulate_risk_sums(data: PartialLikelihood, values: Array, out: Array) -> None:
    """Write the prefix sums of exp(f) · `values` within each stratum."""
    first = 0
    for last in data.stratum_ends:
        carry, tail_start = broadcast(out, 0.0), last - (last - first) % count_lanes(out)
        for i in range(first, tail_start, count_lanes(out)):
            sums, carry = scan_forward(load(data.hazard, i) * load(values, i), carry)
            store(out, i, sums)
        running_sum = reduce_max(carry)
        for i in range(tail_start, last):
            running_sum += data.hazard[i] * values[i]
            out[i] = running_sum
        first = last


@allocation_free
def _apply_tie_correction(data: PartialLikelihood, sums: Array) -> None:
    """Turn prefix sums into sums over risk sets, weighted as in D."""
    for k in range(len(data.tied)):
        i, last, before = data.tied[k, 0], data.tied[k, 1], data.tied[k, 2]
        sums[i] = data.tie_weights[k, 0] * sums[last] + data.tie_weights[k, 1] * sums[before]


@allocation_free
def _compute_cumulative_hazard(data: PartialLikelihood, out: Array) -> None:
    """Write, for each patient, Σ (∂D_i / ∂exp(f)) / D_i over the events i."""
    first = 0
    for last in data.stratum_ends:
        running_sum, tail_start = 0.0, last - (last - first) % count_lanes(out)
        for i in range(last - 1, tail_start - 1, -1):
            running_sum += data.inverse_denominator[i]
            out[i] = running_sum
        carry = broadcast(out, running_sum)
        for i in range(tail_start - count_lanes(out), first - 1, -count_lanes(out)):
            sums, carry = scan_backward(load(data.inverse_denominator, i), carry)
            store(out, i, sums)
        first = last
    # Tied events share one value: the last one's, plus (1 − φ)/D of each of the others.
    k = 0
    while k < len(data.tied):
        start, end = np.intp(data.tied[k, 0]), np.intp(data.tied[k, 1])
        shared = out[end]
        for i in range(start, end):
            shared += data.tie_weights[k, 0] * data.inverse_denominator[i]
            k += 1
        for i in range(start, end + 1):
            out[i] = shared


@allocation_free
def compute_loss(
    data: PartialLikelihood, outputs: Array, biases: Array, gradient: Array, bias_gradient: Array
) -> float:
    f, expected, n = outputs[0], data.hessian_diagonal[0], data.stratum_ends[-1]
    for i in range(n, len(f)):
        f[i] = f[0]  # padding must not set the scale
    maxima = load(f, 0)
    for i in range(0, len(f), count_lanes(f)):
        maxima = select_less(maxima, load(f, i), load(f, i), maxima)
    max_output = reduce_max(maxima)
    for i in range(0, len(f), count_lanes(f)):
        store(data.hazard, i, exp(load(f, i) - max_output))
        store(data.inverse_denominator, i, broadcast(f, 1.0))

    _accumulate_risk_sums(data, data.inverse_denominator, data.inverse_denominator)
    _apply_tie_correction(data, data.inverse_denominator)
    loss_sums = broadcast(f, 0.0)
    for i in range(0, len(f), count_lanes(f)):
        event = load(data.event, i)
        denominator = select_less(0.5, event, load(data.inverse_denominator, i), 1.0)
        loss_sums += event * (log(denominator) - (load(f, i) - max_output))
        store(data.inverse_denominator, i, event / denominator)

    _compute_cumulative_hazard(data, expected)
    for i in range(0, len(f), count_lanes(f)):
        expected_count = load(expected, i) * load(data.hazard, i)
        store(expected, i, expected_count)
        store(gradient, (0, i), expected_count - load(data.event, i))
    return reduce_sum(loss_sums)


@allocating
def add_information(data: PartialLikelihood, features: Array, workspace: Array, out: Array) -> None:
    for j in range(len(features)):
        _accumulate_risk_sums(data, features[j], workspace[j])
        _apply_tie_correction(data, workspace[j])
    scale_columns(workspace, workspace, data.inverse_denominator)
    add_risk_set_covariances(out, features, data.hessian_diagonal[0], workspace)


@kernel(vector_math=False, expand=True)
def add_risk_set_covariances(out: Array, features: Array, expected: Array, means: Array) -> None:
    """Add Σ_patients `expected` z zᵀ − Σ_events z̄ z̄ᵀ to the lower triangle of `out`.

    `means` has a column z̄, the mean of the `features` z over the risk set, for each event, and
    zeros elsewhere. It is overwritten.
    """
    m = len(features)
    mean_products = np.zeros(m * m)
    add_products(mean_products, m, means, means, LOWER_TRIANGLE)
    scale_columns(means, features, expected)
    add_products(out, m, means, features, LOWER_TRIANGLE)
    for k in range(m * m):
        out[k] -= mean_products[k]
