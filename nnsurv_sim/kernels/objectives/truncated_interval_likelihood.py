"""The model of `interval_likelihood` with left truncation, where follow-up starts inside intervals.

    θ_ik = log(1 + exp z_ik),    loss = Σ_i Σ_k a_ik θ_ik − Σ_events log(1 − exp(−s_i θ_ik))

a_ik is the fraction of interval k's hazard that patient i survived, and s_i the fraction that
accrues at the time of their event. Where each is 0 or 1, this is the Bernoulli likelihood.
"""

from typing import NamedTuple

import numpy as np

from nnsurv_sim.kernels.linalg import Array, allocation_free
from nnsurv_sim.kernels.objectives.interval_likelihood import add_information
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

__all__ = ["TruncatedIntervals", "add_information", "compute_loss"]

MIN_LOGIT = -100.0  # keeps an event's θ positive


class TruncatedIntervals(NamedTuple):
    at_risk: Array  # descending: the number of intervals up to each patient's last; 0 for padding
    exposure: Array  # (intervals, patients): a
    event_cells: Array  # (events, 2): each event's interval and patient
    event_exposure: Array  # s
    basis: Array  # (intervals, outputs)
    variance: Array  # (intervals, patients): the loss's second derivative by z
    residual_sums: Array  # (intervals, PADDING) workspace


@allocation_free
def compute_loss(
    data: TruncatedIntervals, outputs: Array, biases: Array, gradient: Array, bias_gradient: Array
) -> float:
    loss_sums = zero = broadcast(outputs, 0.0)
    for k in range(len(data.basis)):
        store(data.residual_sums, (k, 0), zero)
    for i in range(0, outputs.shape[1], count_lanes(outputs)):
        for r in range(len(outputs)):
            store(gradient, (r, i), zero)
        for k in range(int(data.at_risk[i])):
            z = zero + biases[k]
            for r in range(len(outputs)):
                z += load(outputs, (r, i)) * data.basis[k, r]
            exposure, min_odds = load(data.exposure, (k, i)), exp(select_less(z, 0.0, z, -z))
            rounded_sum = 1.0 + min_odds
            max_probability = 1.0 / rounded_sum
            # The second term restores what rounding took from log(1 + min_odds).
            softplus = log(rounded_sum) + (min_odds - (rounded_sum - 1.0)) * max_probability
            loss_sums += exposure * (softplus + select_less(z, 0.0, 0.0, z))
            residual = exposure * max_probability * select_less(z, 0.0, min_odds, 1.0)
            store(data.variance, (k, i), exposure * min_odds * max_probability * max_probability)
            store(data.residual_sums, (k, 0), load(data.residual_sums, (k, 0)) + residual)
            for r in range(len(outputs)):
                store(gradient, (r, i), load(gradient, (r, i)) + residual * data.basis[k, r])
    for k in range(len(data.basis)):
        bias_gradient[k] = reduce_sum(load(data.residual_sums, (k, 0)))
    return reduce_sum(loss_sums) + _add_event_terms(data, outputs, biases, gradient, bias_gradient)


@allocation_free
def _add_event_terms(
    data: TruncatedIntervals, outputs: Array, biases: Array, gradient: Array, bias_gradient: Array
) -> float:
    """Return the events' part of the loss, and add its derivatives."""
    loss = 0.0
    for event in range(len(data.event_cells)):
        k, i = data.event_cells[event, 0], data.event_cells[event, 1]
        z: float = np.float64(biases[k])
        for r in range(len(outputs)):
            z += outputs[r, i] * data.basis[k, r]
        loss += max(MIN_LOGIT - z, 0.0)  # the loss has slope −1 there
        z = max(z, MIN_LOGIT)
        theta = max(z, 0.0) + np.log1p(np.exp(-abs(z)))
        probability, exposure = np.exp(z - theta), data.event_exposure[event]
        risk = -np.expm1(-exposure * theta)
        loss -= np.log(risk)
        slope = exposure * probability / risk
        residual = -slope * (1 - risk)
        data.variance[k, i] += max(-residual * (slope - (1 - probability)), 0.0)
        bias_gradient[k] += residual
        for r in range(len(outputs)):
            gradient[r, i] += residual * data.basis[k, r]
    return loss
