"""Entry times are validated, and are never ignored without `ignore_entry`."""

import numpy as np
import pytest

from nnsurv_sim import make_method
from nnsurv_sim.core.errors import InputError
from nnsurv_sim.validation import validate_outcomes

X = np.array([[0.0], [2], [1], [3], [0.5], [1]])
TIME, EVENT = np.arange(1.0, 7), np.array([1, 1, 0, 1, 1, 0])
ENTRY = np.array([0, 0, 1.5, 0, 3, 2])


def test_a_method_without_support_rejects_entry():
    with pytest.raises(InputError, match=r"rbf_bj cannot use entry times.*ignore_entry: true"):
        make_method("rbf_bj").fit(X, TIME, EVENT, entry=ENTRY)


def test_ignore_entry_equals_a_fit_without_entry():
    actual = make_method("cox", ignore_entry=True).fit(X, TIME, EVENT, entry=ENTRY)
    np.testing.assert_array_equal(actual.coef, make_method("cox").fit(X, TIME, EVENT).coef)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (ENTRY[1:], "vectors of one length"),
        (ENTRY - 1, "3 negative values"),
        (np.r_[np.nan, ENTRY[1:]], "1 missing or infinite"),
        (np.r_[ENTRY[:-1], 6], "not in 1 rows; the first has index 5"),
    ],
)
def test_invalid_entry_is_rejected(entry, message):
    with pytest.raises(InputError, match=message):
        validate_outcomes(TIME, EVENT, entry)


def test_an_entry_within_rounding_error_of_a_time_is_tied_with_it():
    outcomes = validate_outcomes([0.1 + 0.2, 1], [1, 1], [0, 0.3])
    assert outcomes.entry_time[1] == outcomes.time[0]
