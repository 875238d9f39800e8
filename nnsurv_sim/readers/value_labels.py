"""What the value labels of a partly labelled numeric column reveal about its values."""

import re
from collections.abc import Mapping

import numpy as np

from nnsurv_sim.core.data import Bools, Floats
from nnsurv_sim.readers.missing_codes import format_number

_MISSING_LABEL = re.compile(
    r"missing|unknown|refus|declin|do ?n.?t know|\bdk\b|\bn/?a\b|\bniu\b|no (answer|response|data)"
    r"|inapplicable|invalid|skip|prefer not|\bblank\b|not (in universe|applic|avail|answer|ask"
    r"|ascertain|assess|done|known|measur|record|report|stated|sure|test)",
    re.IGNORECASE,
)


def _mark_labelled(values: Floats, labels: Mapping[str, str]) -> Bools:
    return np.array([format_number(value) in labels for value in values.tolist()], bool)


def find_labelled_missing_codes(numbers: Floats, labels: Mapping[str, str]) -> list[float]:
    """Return the labelled values that stand for missing ones, judged by label or by distance.

    Distance finds such codes whatever the language of the labels.
    """
    values = np.unique(numbers)
    is_labelled = _mark_labelled(values, labels)
    others = values[~is_labelled]

    def is_missing_code(value: float) -> bool:
        if _MISSING_LABEL.search(labels[format_number(value)]):
            return True
        if len(others) < 2:
            return False
        max_distance = max(np.ptp(others) / 2, 2 * np.diff(others).max())
        is_far = max(others[0] - value, value - others[-1]) > max_distance
        return value < 0 <= others[0] or (is_far and value != 0)

    return list(filter(is_missing_code, values[is_labelled].tolist()))


def find_unlabelled_category(numbers: Floats, labels: Mapping[str, str]) -> float | None:
    """Return a value without a label, if the labelled values look like codes of categories.

    The labels of a measurement are anchors: zero, the ends of the scale, and points between two
    labelled ends that are not neighbours.
    """
    values = np.unique(numbers)
    is_labelled = _mark_labelled(values, labels)
    if len(values) < 3 or is_labelled.all() or not is_labelled.any():
        return None
    has_labelled_neighbours = (is_labelled[1:] & is_labelled[:-1]).any()
    has_interior_label = (is_labelled & (values != 0))[1:-1].any()
    has_labelled_ends = is_labelled[0] and is_labelled[-1]
    is_scale = not has_labelled_neighbours and (
        np.ptp(values) > 2 if has_labelled_ends else not has_interior_label
    )
    return None if is_scale else float(values[~is_labelled][0])
