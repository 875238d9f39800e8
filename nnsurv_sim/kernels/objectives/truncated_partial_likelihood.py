"""Cox's partial likelihood with left truncation: a patient is at risk on (entry, time].

The loss is that of `partial_likelihood`, in the same order of patients. A sum over a risk set is a
prefix sum less the patients who have not yet entered. That difference can be far smaller than its
terms, so sums are compensated, and in double precision whatever the outputs' precision.
"""

from typing import NamedTuple

import numpy as np

from nnsurv_sim.core.risk_sets import RiskSets
from nnsurv_sim.kernels.linalg import Array, allocating, allocation_free, get_padded_length
from nnsurv_sim.kernels.objectives.partial_likelihood import add_risk_set_covariances


class TruncatedPartialLikelihood(NamedTuple):
    # One value per patient, without padding:
    event: Array
    entry_index: Array  # as in RiskSets
    entry_order: Array  # sorts entry_index
    tie_fraction: Array  # φ at events
    hazard: Array  # exp(f − max f)
    denominator: Array  # D exp(−max f) at events
    tie_groups: Array  # per distinct event time and stratum: its first event's index, and its end
    suffix_sums: Array  # (patients + 1, 2): Σ 1/D from each index on, and its rounding error
    hessian_diagonal: Array  # (1, padded patients): expected event counts, an upper bound


def make_truncated_partial_likelihood(
    risk_sets: RiskSets, efron: bool, dtype: type = np.float64
) -> TruncatedPartialLikelihood:
    """Make the objective for outputs of type `dtype`, with Efron's ties if `efron`."""
    assert risk_sets.entry_index is not None
    n, ties = len(risk_sets.order), risk_sets.find_ties()
    tie_fraction = np.zeros(n)
    tie_fraction[risk_sets.event] = ties.fraction if efron else 0
    is_group_end = ties.fraction == 0
    return TruncatedPartialLikelihood(
        event=risk_sets.event,
        entry_index=risk_sets.entry_index,
        entry_order=risk_sets.entry_index.argsort(kind="stable"),
        tie_fraction=tie_fraction,
        hazard=np.empty(n),
        denominator=np.ones(n),
        tie_groups=np.column_stack([ties.first[is_group_end], ties.last[is_group_end] + 1]),
        suffix_sums=np.zeros((n + 1, 2)),
        hessian_diagonal=np.zeros((1, get_padded_length(n)), dtype),
    )


@allocation_free
def _add_compensated(total: float, error: float, value: float) -> tuple[float, float]:
    """Return `total` + `value`, and `error` plus that sum's rounding error (Knuth's TwoSum)."""
    new_total = total + value
    rounded_value = new_total - total
    return new_total, error + ((total - (new_total - rounded_value)) + (value - rounded_value))


@allocation_free
def _sum_over_risk_sets(data: TruncatedPartialLikelihood, values: Array, out: Array) -> None:
    """Write, at each event's index, the sum of `values` (one per patient) with the weights of D."""
    total = error = 0.0
    added_count = removed_count = 0
    for group in range(len(data.tie_groups)):
        start, end = data.tie_groups[group, 0], data.tie_groups[group, 1]
        for i in range(added_count, end):
            total, error = _add_compensated(total, error, values[i])
        added_count = end
        # The event at `start` is itself at risk, so this loop ends within the array.
        while data.entry_index[data.entry_order[removed_count]] <= start:
            total, error = _add_compensated(total, error, -values[data.entry_order[removed_count]])
            removed_count += 1
        tied_sum = 0.0
        for i in range(start, end):
            tied_sum += values[i]
        for i in range(start, end):
            out[i] = total + error - data.tie_fraction[i] * tied_sum


@allocation_free
def compute_loss(
    data: TruncatedPartialLikelihood,
    outputs: Array,
    biases: Array,
    gradient: Array,
    bias_gradient: Array,
) -> float:
    f, expected, sums, n = outputs[0], data.hessian_diagonal[0], data.suffix_sums, len(data.event)
    max_output = -np.inf
    for i in range(n):
        max_output = max(max_output, f[i])
    for i in range(n):
        data.hazard[i] = np.exp(f[i] - max_output)
    _sum_over_risk_sets(data, data.hazard, data.denominator)

    loss = total = error = 0.0
    for i in range(n - 1, -1, -1):
        if data.event[i]:
            loss += np.log(data.denominator[i]) - (f[i] - max_output)
            total, error = _add_compensated(total, error, 1 / data.denominator[i])
        sums[i, 0], sums[i, 1] = total, error
    for i in range(n):
        entry = data.entry_index[i]
        expected[i] = data.hazard[i] * (sums[i, 0] - sums[entry, 0] + (sums[i, 1] - sums[entry, 1]))
    # A tied event has the weight 1 − φ in each denominator of its group.
    for group in range(len(data.tie_groups)):
        start, end = data.tie_groups[group, 0], data.tie_groups[group, 1]
        correction = 0.0
        for i in range(start, end):
            correction -= data.tie_fraction[i] / data.denominator[i]
        for i in range(start, end):
            expected[i] += data.hazard[i] * correction
            correction += 1 / data.denominator[i]
    for i in range(len(f)):
        gradient[0, i] = expected[i] - data.event[i] if i < n else 0.0
    # A denominator that underflows to 0 would make the step look like an infinite improvement.
    return loss if loss > -np.inf else np.nan


@allocating
def add_information(
    data: TruncatedPartialLikelihood, features: Array, workspace: Array, out: Array
) -> None:
    n = len(data.event)
    weighted = np.empty(n)
    for j in range(len(features)):
        for i in range(n):
            weighted[i] = data.hazard[i] * features[j, i]
        means = workspace[j]
        _sum_over_risk_sets(data, weighted, means)
        for i in range(len(means)):
            means[i] = means[i] / data.denominator[i] if i < n and data.event[i] else 0.0
    add_risk_set_covariances(out, features, data.hessian_diagonal[0], workspace)
