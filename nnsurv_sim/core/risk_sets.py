"""Risk sets: which patients are under observation at each patient's time.

The partial likelihood, Breslow's baseline hazard, Fine and Gray's model, Kaplan–Meier,
Aalen–Johansen and the IPCW weights all take their sort order and tie rule from here.
"""

from itertools import pairwise
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from nnsurv_sim.core.data import Bools, Floats, Ints, Outcomes


class Ties(NamedTuple):
    """For each event, its tie group: the events of the same stratum and time."""

    first: Ints
    last: Ints
    """The indices of the group's first and last events. The risk set ends at `last`."""
    fraction: Floats
    """Efron's φ, the fraction of the group that has left the risk set: (d − 1)/d, ..., 1/d, 0."""


class RiskSets(NamedTuple):
    """Patients sorted by descending stratum, then by descending time.

    A patient's risk set is then the patients from the start of their stratum up to themselves or,
    at a tied time, up to the last tied patient. Ties are sorted as censorings, competing events,
    events of interest: a censored patient is at risk of a tied event, but not the reverse.
    With left truncation, a risk set excludes the patients whose `entry_index` has been reached.
    """

    order: Ints
    """Row indices into the outcomes. `time` and `event` are in this order."""
    time: Floats
    event: Bools
    """Whether the patient had the event of interest."""
    stratum_ends: Ints
    """For each stratum, the index after its last patient."""
    entry_index: Ints | None = None
    """For each patient, the first index whose time is at or before their entry, or else their
    stratum's end. None without left truncation."""

    def count_at_risk(self) -> Ints:
        """Return each patient's risk set size, with tied patients leaving one at a time."""
        if self.entry_index is not None:
            n = len(self.time)
            return np.arange(1, n + 1) - np.bincount(self.entry_index, minlength=n)[:n].cumsum()
        bounds = pairwise([0, *self.stratum_ends.tolist()])
        return np.concatenate([np.arange(1, end - start + 1) for start, end in bounds])

    def find_last_members(self) -> Ints:
        """Return, for each event, the index of the last patient in its risk set."""
        is_boundary = np.zeros(len(self.time) + 1, np.bool_)
        is_boundary[1:-1] = self.time[:-1] != self.time[1:]
        is_boundary[self.stratum_ends] = True
        (tie_group_ends,) = is_boundary.nonzero()
        return tie_group_ends[tie_group_ends.searchsorted(self.event.nonzero()[0], "right")] - 1

    def find_ties(self) -> Ties:
        (index,), last = self.event.nonzero(), self.find_last_members()
        first = index[last.searchsorted(last)]
        return Ties(first, last, (last - index) / (last - first + 1))


# Every method's fit and baseline need the risk sets of the same training outcomes.
_unstratified_cache: WeakKeyDictionary[Outcomes, RiskSets] = WeakKeyDictionary()


def build_risk_sets(outcomes: Outcomes, stratum: Ints | None = None) -> RiskSets:
    """Sort `outcomes` into risk sets. `stratum` numbers each row's stratum from 0.

    The result may be shared, so it must not be modified.
    """
    if stratum is not None:
        return _sort_outcomes(outcomes, stratum)
    if (risk_sets := _unstratified_cache.get(outcomes)) is None:
        risk_sets = _unstratified_cache[outcomes] = _sort_outcomes(outcomes, None)
    return risk_sets


def _sort_outcomes(outcomes: Outcomes, stratum: Ints | None) -> RiskSets:
    competing = outcomes.competing if outcomes.n_causes > 1 else None
    entry = outcomes.entry_time
    if stratum is None:
        risk_sets = sort_risk_sets(outcomes.time, outcomes.event, outcomes.time_order, competing)
        return risk_sets if entry is None else _add_entry_index(risk_sets, entry)
    times, time_rank = np.unique(outcomes.time, return_inverse=True)
    sort_key = (stratum * len(outcomes) + time_rank).astype(float)
    risk_sets = sort_risk_sets(sort_key, outcomes.event, sort_key.argsort(), competing)
    if entry is not None:
        entry_key = stratum * len(outcomes) + times.searchsorted(entry, "right") - 0.5
        risk_sets = _add_entry_index(risk_sets, entry_key)
    stratum_ends = np.bincount(stratum)[::-1].cumsum()
    return risk_sets._replace(time=outcomes.time[risk_sets.order], stratum_ends=stratum_ends)


def _add_entry_index(risk_sets: RiskSets, entry: Floats) -> RiskSets:
    return risk_sets._replace(entry_index=(-risk_sets.time).searchsorted(-entry[risk_sets.order]))


def sort_risk_sets(
    time: Floats, event: Bools, time_order: Ints, competing: Bools | None = None
) -> RiskSets:
    """As `build_risk_sets` for one stratum, from arrays. `time_order` sorts `time` ascending.

    Inner loops call this directly, as constructing `Outcomes` takes as long as the sorting.
    """
    order = time_order[::-1].copy()
    sorted_time = time[order]
    if np.count_nonzero(sorted_time[1:] == sorted_time[:-1]):
        others = order[~event[order]]
        if competing is not None:
            others = others[competing[others].argsort(kind="stable")]
        # The order of tied patients fixes the rounding of sums, and so a network's fit.
        rows = np.concatenate([others, time_order[event[time_order]]])
        order = rows[(-time[rows]).argsort(kind="stable")]
    return RiskSets(order, sorted_time, event[order], np.array([len(order)]))
