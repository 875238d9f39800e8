from dataclasses import fields, is_dataclass, replace

import numpy as np
import pytest

from nnsurv_sim.core.data import Covariates, Outcomes, SurvivalData

ROW_COUNT = 4


@pytest.fixture
def data():
    return SurvivalData(
        covariates=Covariates(values=np.arange(8.0).reshape(ROW_COUNT, 2), names=("a", "b")),
        outcomes=Outcomes(
            time=np.array([4.0, 1, 3, 2]),
            cause=np.int8([1, 2, 0, 1]),
            n_causes=2,
            entry_time=np.array([2.0, 0, 1, 0.5]),
        ),
        group=np.array([7, 7, 8, 9]),
    )


def list_arrays(instance):
    values = [getattr(instance, field.name) for field in fields(instance)]
    assert all(value is not None for value in values), "set every field in the fixture"
    nested = [array for value in values if is_dataclass(value) for array in list_arrays(value)]
    return [value for value in values if isinstance(value, np.ndarray)] + nested


@pytest.mark.parametrize("rows", [np.array([3, 0, 0]), np.arange(ROW_COUNT) > 1, slice(1, 3)])
def test_select_rows_indexes_every_array_field(data, rows):
    selected = list_arrays(data.select_rows(rows))
    assert selected
    for actual, original in zip(selected, list_arrays(data), strict=True):
        np.testing.assert_array_equal(actual, original[rows])


def test_row_id_is_preserved_by_selection_and_replace(data):
    subset = data.select_rows(np.array([3, 1, 2])).select_rows(slice(2))
    assert replace(subset, outcomes=subset.outcomes.select_cause(2)).row_id.tolist() == [3, 1]


def test_replace_recomputes_derived_attributes(data):
    outcomes = data.outcomes.select_cause(2)
    assert (outcomes.time_order.tolist(), outcomes.event.tolist()) == ([1, 3, 2, 0], [0, 1, 0, 0])
    changed = replace(outcomes, time=np.arange(4.0), cause=~outcomes.event)
    assert (changed.time_order.tolist(), changed.event.tolist()) == ([0, 1, 2, 3], [1, 0, 1, 1])


def test_unequal_lengths_are_rejected(data):
    with pytest.raises(ValueError, match="equal lengths, not 4, 2 and 4"):
        replace(data, outcomes=data.outcomes.select_rows(slice(2)))
