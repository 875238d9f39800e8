"""Pair counts for concordance indices, and sums of squared errors for Brier scores.

A pair is comparable if one patient has an event and the other is followed for longer, or is
censored at that same time. It is concordant if the first has the higher risk; a tie in risk counts
one half.
"""

import numpy as np
from numpy.typing import NDArray

from nnsurv_sim.core.data import Bools, Floats, Ints
from nnsurv_sim.kernels.compiler import kernel
from nnsurv_sim.kernels.simd import count_lanes, load, store

# Unsigned indices avoid numba's check for negative ones.
BITS_PER_LEVEL, BRANCHING = np.uint64(4), np.uint64(16)
RIGHT_SIBLING_MASK = np.triu(np.ones((BRANCHING, BRANCHING)), 1)
MAX_EVENTS_TO_SCAN = 128


@kernel(vector_math=False, allocates=False)
def _insert_position(tree: Floats, position: np.uint64) -> None:
    for level in range(len(tree)):
        child = position % BRANCHING
        for k in range(0, BRANCHING, count_lanes(tree)):
            siblings = level, np.int64(position - child) + k
            store(
                tree,
                siblings,
                load(tree, siblings) + load(RIGHT_SIBLING_MASK, (np.int64(child), k)),
            )
        position >>= BITS_PER_LEVEL


@kernel(vector_math=False, allocates=False)
def _count_below(tree: Floats, position: np.uint64) -> float:
    count = 0.0
    for level in range(len(tree)):
        count += tree[level, position]
        position >>= BITS_PER_LEVEL
    return count


@kernel(vector_math=False)
def _rank_follow_up(time: Floats, event: Bools, time_order: Ints) -> NDArray[np.uint64]:
    """Return how many patients are followed for longer than each.

    An event is comparable with exactly the patients of a lower position.
    """
    stop = n = len(time)
    position = np.empty(n, np.uint64)
    while stop > 0:
        start, censored = stop - 1, 1 - event[time_order[stop - 1]]
        while start > 0 and time[time_order[start - 1]] == time[time_order[start]]:
            start -= 1
            censored += 1 - event[time_order[start]]
        for k in range(start, stop):
            position[time_order[k]] = n - stop + censored * event[time_order[k]]
        stop = start
    return position


@kernel(vector_math=False)
def count_pairs(
    time: Floats, event: Bools, weight: Floats, risk: Floats, time_order: Ints, risk_order: Ints
) -> tuple[float, float]:
    """Return the concordant and the comparable pairs, weighted by the earlier patient.

    All arrays are (n,). `weight` is zero for censored patients, and both orders are ascending.
    Patients enter a tree over their follow-up positions, lowest risk first: O(n log n). A node
    counts the patients under its left siblings. With 16 siblings the tree is shallow, and a level
    takes two vector additions.
    """
    n, position = len(time), _rank_follow_up(time, event, time_order)
    levels = 1
    while np.int64(BRANCHING) ** levels < n:
        levels += 1
    tree = np.zeros((levels, n + np.int64(BRANCHING)))
    concordant = comparable = 0.0
    first = 0
    for k in range(n):
        i = np.uint64(risk_order[k])
        concordant += weight[i] * _count_below(tree, position[i])
        comparable += weight[i] * np.int64(position[i])
        if k + 1 < n and risk[i] == risk[np.uint64(risk_order[k + 1])]:
            continue
        if first == k:
            _insert_position(tree, position[i])
        else:  # pairs with equal risks count one half
            for j in risk_order[first : k + 1]:
                concordant -= weight[j] * _count_below(tree, position[j]) / 2
            for j in risk_order[first : k + 1]:
                _insert_position(tree, position[j])
            for j in risk_order[first : k + 1]:
                concordant += weight[j] * _count_below(tree, position[j]) / 2
        first = k + 1
    return concordant, comparable


@kernel(vector_math=False)
def count_competing_pairs(
    time: Floats, case_weight: Floats, competing_weight: Floats, rank: Ints, time_order: Ints
) -> tuple[float, float]:
    """As `count_pairs`, for pairs of a case and a patient with an earlier competing event.

    A pair's weight is the product of `case_weight` and `competing_weight`. `rank` numbers the
    distinct risks from 0. The earlier patients are summed in a Fenwick tree.
    """
    n = len(time)
    tree, rank_weights = np.zeros(n + 1), np.zeros(n)
    concordant = comparable = entered_weight = 0.0
    entered_count = 0
    for i in time_order:
        while time[time_order[entered_count]] < time[i]:
            j = time_order[entered_count]
            rank_weights[rank[j]] += competing_weight[j]
            entered_weight += competing_weight[j]
            node = rank[j] + 1
            while node <= n:
                tree[node] += competing_weight[j]
                node += node & -node
            entered_count += 1
        lower_weight, node = rank_weights[rank[i]] / 2, rank[i]
        while node > 0:
            lower_weight += tree[node]
            node -= node & -node
        concordant += case_weight[i] * lower_weight
        comparable += case_weight[i] * entered_weight
    return concordant, comparable


@kernel(vector_math=False)
def count_pairs_at_event_time(
    survival: Floats, order: Ints, events: Ints, first_later: Ints
) -> tuple[float, float]:
    """As `count_pairs`, unweighted, for the pairs whose earlier patient is in `events`.

    A pair is concordant if that patient has the lower `survival`. `order` sorts the n patients by
    time, and indices refer to it. The patient at i is comparable with all from `first_later[i]` on.
    `events` holds m indices, by ascending survival.
    """
    n, m = len(order), len(events)
    first = n
    for i in events:
        first = min(first, first_later[i])
    later = np.empty(n - first)
    for j in range(first, n):
        later[j - first] = survival[order[j]]
    half_count = comparable = 0
    common_start = first
    for i in events:
        common_start = max(common_start, first_later[i])
    # With few events, scan the later patients with vector instructions; otherwise bisect.
    scan_end = n if m <= MAX_EVENTS_TO_SCAN else common_start
    event_survival = np.empty(m)
    for k in range(m):
        event_survival[k] = value = survival[order[events[k]]]
        scanned = later[first_later[events[k]] - first : scan_end - first]
        for j in range(len(scanned)):
            half_count += int(value < scanned[j]) + int(value <= scanned[j])
        comparable += n - first_later[events[k]]
    for later_survival in later[scan_end - first :]:
        below = at_most = 0
        span = m
        while span > 1:
            half = span // 2
            below += half * (event_survival[below + half] < later_survival)
            at_most += half * (event_survival[at_most + half] <= later_survival)
            span -= half
        half_count += below + (event_survival[below] < later_survival)
        half_count += at_most + (event_survival[at_most] <= later_survival)
    return half_count / 2, float(comparable)


@kernel(vector_math=True)
def sum_brier_errors_by_time(
    time: Floats,
    event: Bools,
    incidence_complement: Floats,
    times: Floats,
    ipcw_weight: Floats,
    min_follow_up: Floats,
    event_free_weight: Floats,
) -> Floats:
    """Return the IPCW sum of squared errors of `incidence_complement` (k, n) at `times` (k,).

    `ipcw_weight` (n,) is zero for censored patients. A patient with no event of any cause by
    `times[k]` counts as event-free, with `event_free_weight[k]`, if followed to `min_follow_up[k]`.
    """
    sums = np.zeros(len(times))
    for k in range(len(times)):
        total = 0.0
        row = incidence_complement[k]
        evaluation_time = times[k]
        threshold = min_follow_up[k]
        free_weight = event_free_weight[k]
        for i in range(len(time)):
            has_exited = (ipcw_weight[i] > 0) & (time[i] <= evaluation_time)
            weight = ipcw_weight[i] if has_exited else free_weight * (time[i] >= threshold)
            error = row[i] - (0.0 if has_exited & event[i] else 1.0)
            total += weight * error * error
        sums[k] = total
    return sums


@kernel(vector_math=True, allocates=False)
def sum_brier_errors(incidence_complement: Floats, case: Floats, control: Floats) -> float:
    """Return the sum of squared errors at one time, given `case` and `control` weights."""
    total = 0.0
    for i in range(len(incidence_complement)):
        risk = 1 - incidence_complement[i]
        total += (
            case[i] * incidence_complement[i] * incidence_complement[i] + control[i] * risk * risk
        )
    return total


@kernel(vector_math=True, allocates=False)
def sum_squared_differences(a: Floats, b: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += (a[i] - b[i]) * (a[i] - b[i])
    return total
