"""Interval hazards and step functions of time, from which fitted models make survival curves.

methods/objectives/liestol.py defines the model with one hazard per interval.
"""

from typing import Any

import numpy as np

from nnsurv_sim.kernels.linalg import Array, allocating
from nnsurv_sim.kernels.objectives import compute_loss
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


@allocating
def count_intervals_at_risk(
    time: Array, event: Array, time_order: Array, cuts: Array
) -> tuple[Array, Array, Array, Array]:
    """Assign each patient's follow-up to the intervals between `cuts`.

    Returns each patient's numbers of intervals at risk and survived, then each interval's numbers
    of events and of patients at risk. An event counts in its interval (low, high], and a censoring
    only from the midpoint on. `time_order` sorts `time`.
    """
    interval_count, interval = len(cuts) - 1, 0
    at_risk, survived = np.empty(len(time)), np.empty(len(time))
    event_counts, at_risk_counts = np.zeros(interval_count), np.zeros(interval_count)
    for i in time_order:
        while interval < interval_count and time[i] > cuts[interval + 1]:
            interval += 1
        had_event = interval < interval_count and event[i]
        # The margin lets a time exactly at the midpoint count in any units.
        is_halfway = interval < interval_count and time[i] >= (
            cuts[interval] + cuts[interval + 1]
        ) / 2 * (1 - 1e-12)
        at_risk_intervals = interval + (had_event or is_halfway)
        at_risk[i], survived[i] = at_risk_intervals, at_risk_intervals - had_event
        if had_event:
            event_counts[interval] += 1
        if at_risk_intervals:
            at_risk_counts[at_risk_intervals - 1] += 1
    for k in range(interval_count - 1, 0, -1):
        at_risk_counts[k - 1] += at_risk_counts[k]
    return at_risk, survived, event_counts, at_risk_counts


@allocating
def update_biases(data: Any, outputs: Array, biases: Array) -> None:
    """Take a damped Newton step in each of `biases`, in place. `data` is an interval likelihood."""
    bias_gradient = np.empty(len(biases), biases.dtype)
    compute_loss(data, outputs, biases, np.empty(outputs.shape, outputs.dtype), bias_gradient)
    for k in range(len(biases)):
        sums = broadcast(outputs, 0.0)
        for i in range(0, outputs.shape[1], count_lanes(outputs)):
            sums += load(data.variance, (k, i))
        biases[k] -= bias_gradient[k] / (reduce_sum(sums) + 1)


@allocating
def compute_interval_hazards(outputs: Array, basis: Array, biases: Array) -> Array:
    """Return θ_k = log(1 + exp z_k), where z_k = bias_k + Σ_r basis_kr outputs_r."""
    hazards = np.empty((len(basis), outputs.shape[1]))
    for k in range(len(basis)):
        for i in range(0, outputs.shape[1], count_lanes(outputs)):
            z = broadcast(outputs, biases[k])
            for r in range(len(outputs)):
                z += load(outputs, (r, i)) * basis[k, r]
            odds = exp(z)
            store(hazards, (k, i), select_less(odds, 1e-8, odds, log(1.0 + odds)))
    return hazards


@allocating
def integrate_survival(hazards: Array, durations: Array, fractions: Array) -> Array:
    """Return Σ_k durations_k exp(−θ_0 − ... − θ_{k−1} − fractions_k θ_k) for each patient.

    `hazards` holds θ as (intervals, padded patients). Its last row serves any further k.
    """
    integral = np.empty(hazards.shape[1])
    for i in range(0, len(integral), count_lanes(integral)):
        cumulative_hazard = sums = broadcast(integral, 0.0)
        for k in range(len(durations)):
            hazard = load(hazards, (min(k, len(hazards) - 1), i))
            sums += exp(-(cumulative_hazard + hazard * fractions[k])) * durations[k]
            cumulative_hazard += hazard
        store(integral, i, sums)
    return integral


@allocating
def compute_breslow_steps(
    time: Array, event: Array, order: Array, hazards: Array, cuts: Array, not_entered: Array
) -> tuple[Array, Array]:
    """Return the step times, and the position k + A_k before the first step and after each.

    A_k is the fraction of interval k's hazard accrued, by Breslow's estimator with Efron's ties.
    `time` is ascending, and `order` gives each patient's column of `hazards`. `not_entered` holds,
    for each time, the summed hazard of the patients who enter at or after it. An interval without
    events takes its whole step at its end.
    """
    n, interval_count = len(time), len(hazards)
    times, positions = np.empty(n + interval_count), np.zeros(n + interval_count + 1)
    step_count = start = 0
    for k in range(interval_count):
        at_risk, first_step, is_last = 0.0, step_count, k == interval_count - 1
        for i in range(start, n):
            at_risk += hazards[k, order[i]]
        cumulative = interval_total = 0.0
        while start < n and (is_last or time[start] <= cuts[k + 1]):
            if time[start] > cuts[k + 1] and interval_total == 0:
                break
            current_time, entered_hazard = time[start], at_risk - not_entered[start]
            event_count, event_hazard, tied_hazard = 0, 0.0, 0.0
            while start < n and time[start] == current_time:
                event_count += event[start]
                event_hazard += event[start] * hazards[k, order[start]]
                tied_hazard += hazards[k, order[start]]
                start += 1
            for j in range(event_count):
                cumulative += 1 / (
                    max(entered_hazard, tied_hazard) - j / event_count * event_hazard
                )
            if event_count:
                interval_total = cumulative if current_time <= cuts[k + 1] else interval_total
                times[step_count], positions[step_count + 1] = current_time, cumulative
                step_count += 1
            at_risk -= tied_hazard
        if interval_total == 0:
            times[step_count], positions[step_count + 1], interval_total = cuts[k + 1], 1.0, 1.0
            step_count += 1
        for step in range(first_step, step_count):
            positions[step + 1] = k + positions[step + 1] / interval_total
    return times[:step_count], positions[: step_count + 1]


@allocating
def accumulate_log_sum_exp(logs: Array) -> Array:
    """Return log Σ_{j ≤ i} exp(logs_j), summed relative to the running maximum against overflow."""
    sums, max_log, scaled_sum = np.empty(len(logs)), -np.inf, 0.0
    for i in range(len(logs)):
        if logs[i] > max_log:
            scaled_sum, max_log = scaled_sum * np.exp(max_log - logs[i]) + 1, logs[i]
        elif logs[i] != -np.inf:
            scaled_sum += np.exp(logs[i] - max_log)
        sums[i] = max_log + np.log(scaled_sum)
    return sums


@allocating
def compute_log_risk_sums(time: Array, event: Array, log_hazard: Array, efron: bool) -> Array:
    """Return the partial likelihood's log D at each event, for one stratum of sorted risk sets."""
    log_sums, out = accumulate_log_sum_exp(log_hazard), np.empty(len(time))
    event_count = start = 0
    for i in range(len(time)):
        if not event[i]:
            start = i + 1
        elif i + 1 == len(time) or time[i + 1] != time[i]:
            tied_fraction = -np.expm1(log_sums[start - 1] - log_sums[i]) if start else 1.0
            for k in range(start, i + 1):
                phi = (i - k) / (i + 1 - start) if efron else 0.0
                out[event_count] = log_sums[i] + (np.log1p(-phi * tied_fraction) if phi else 0.0)
                event_count += 1
            start = i + 1
    return out[:event_count]


@allocating
def evaluate_shifted_steps(edges: Array, values: Array, points: Array, shifts: Array) -> Array:
    """Return out[t, i], a right-continuous step function at `points[t]` − `shifts[i]`.

    `values` has the value before the first of the ascending `edges`, then that from each edge on.
    """
    out, indices = np.empty((len(points), len(shifts))), np.empty(len(shifts), np.uintp)
    for t in range(len(points)):
        point, span = points[t], len(values)
        for i in range(len(shifts)):
            indices[i] = 0
        while span > 1:  # branch-free binary search, for all patients at once
            half = span >> 1
            before_middle = edges[half - 1 :]
            for i in range(len(shifts)):
                indices[i] += np.uintp(half * (before_middle[indices[i]] <= point - shifts[i]))
            span -= half
        for i in range(len(shifts)):
            out[t, i] = values[indices[i]]
    return out
