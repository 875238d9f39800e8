"""Stratified, grouped fold assignment for cross-validation within a training set."""

import numpy as np

from nnsurv_sim.core.data import Ints, SurvivalData
from nnsurv_sim.core.errors import FitError

NEVER_HELD_OUT = -1


def assign_folds(train: SurvivalData, fold_count: int, rng: np.random.Generator) -> Ints:
    """Return each row's zero-based fold index, stratified by event status.

    The rows of a group share a fold. The fold count is capped at the number of sampling units with
    an event, but is at least 2. If only one unit has an event, its index is NEVER_HELD_OUT.
    """
    unit = train.get_sampling_units()
    has_event = np.bincount(unit, train.event) > 0
    event_unit_count, censored_unit_count = int(has_event.sum()), int((~has_event).sum())
    if max(event_unit_count, censored_unit_count) < 2:
        raise FitError(
            "cross-validation needs at least 2 patients with an event or 2 without; "
            f"found {event_unit_count} and {censored_unit_count}"
        )
    shuffled = np.lexsort((rng.random(len(has_event)), has_event))
    fold = shuffled.argsort() % max(min(fold_count, event_unit_count), 2)
    if event_unit_count == 1:  # typical of a rare cause; every fit needs this event
        fold[has_event] = NEVER_HELD_OUT
    return fold[unit]
