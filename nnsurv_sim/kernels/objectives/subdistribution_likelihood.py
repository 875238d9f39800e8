"""Fine and Gray's weighted partial likelihood for the subdistribution hazard, with Breslow's ties.

    loss = Σ_events (log D(t_i) − f_i)
    D(t) = Σ_{T_j ≥ t} exp(f_j) + G(t−) Σ_{competing, T_j < t} exp(f_j) / G(T_j−)

G is the censoring survival function. Patients are in the order of `core.risk_sets`, so the first
sum is a prefix sum and the second a suffix sum, and an evaluation takes linear time.
"""

from typing import NamedTuple

import numpy as np

from nnsurv_sim.kernels.linalg import Array, allocating, allocation_free
from nnsurv_sim.kernels.objectives.partial_likelihood import add_risk_set_covariances


class SubdistributionLikelihood(NamedTuple):
    # One value per patient, without padding:
    event: Array
    competing_weight: Array  # 1/G(T−) after a competing event, else 0
    hazard: Array  # exp(f − max f)
    # One value per event:
    last_member: Array  # the index of the last patient with T ≥ t
    censoring_survival: Array  # G(t−)
    denominator: Array  # D(t) exp(−max f)
    log_denominator: Array  # log D(t)
    hessian_diagonal: Array  # (1, padded patients): expected event counts, an upper bound


@allocation_free
def _sum_over_risk_sets(data: SubdistributionLikelihood, values: Array, out: Array) -> None:
    """Write, for each event, the sum of `values` (one per patient) with the weights of D."""
    running_sum, i = 0.0, 0
    for k in range(len(data.last_member)):
        while i <= data.last_member[k]:
            running_sum += values[i]
            i += 1
        out[k] = running_sum
    running_sum, i = 0.0, len(data.event) - 1
    for k in range(len(data.last_member) - 1, -1, -1):
        while i > data.last_member[k]:
            running_sum += values[i] * data.competing_weight[i]
            i -= 1
        out[k] += data.censoring_survival[k] * running_sum


@allocation_free
def compute_loss(
    data: SubdistributionLikelihood,
    outputs: Array,
    biases: Array,
    gradient: Array,
    bias_gradient: Array,
) -> float:
    f, expected = outputs[0], data.hessian_diagonal[0]
    patient_count, event_count = len(data.event), len(data.last_member)
    max_output = -np.inf
    for i in range(patient_count):
        max_output = max(max_output, f[i])
    for i in range(patient_count):
        data.hazard[i] = np.exp(f[i] - max_output)
    _sum_over_risk_sets(data, data.hazard, data.denominator)

    # Σ 1/D over the events up to each patient's time, then Σ G/D over the later events.
    loss, running_sum, k = 0.0, 0.0, event_count - 1
    for i in range(patient_count - 1, -1, -1):
        while k >= 0 and data.last_member[k] >= i:
            running_sum += 1 / data.denominator[k]
            k -= 1
        expected[i] = running_sum
    running_sum, k = 0.0, 0
    for i in range(patient_count):
        while k < event_count and data.last_member[k] < i:
            running_sum += data.censoring_survival[k] / data.denominator[k]
            k += 1
        expected[i] = data.hazard[i] * (expected[i] + data.competing_weight[i] * running_sum)
        gradient[0, i] = expected[i] - data.event[i]

    k = 0
    for i in range(patient_count):
        if data.event[i]:
            data.log_denominator[k] = np.log(data.denominator[k]) + max_output
            loss += data.log_denominator[k] - f[i]
            k += 1
    # A denominator that underflows to 0 would make the step look like an infinite improvement.
    return loss if loss > -np.inf else np.nan


@allocating
def add_information(
    data: SubdistributionLikelihood, features: Array, workspace: Array, out: Array
) -> None:
    weighted, event_count = np.empty(len(data.event)), len(data.last_member)
    for j in range(len(features)):
        for i in range(len(weighted)):
            weighted[i] = data.hazard[i] * features[j, i]
        means = workspace[j]
        _sum_over_risk_sets(data, weighted, means)
        for k in range(len(means)):
            means[k] = means[k] / data.denominator[k] if k < event_count else 0.0
    add_risk_set_covariances(out, features, data.hessian_diagonal[0], workspace)
