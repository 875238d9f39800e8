"""The constant search and the ablation in benchmarks/tuning."""

import click
import numpy as np
import pytest

from benchmarks.drawn_designs import FIRST_HELD_OUT
from benchmarks.tuning.evaluation import Evaluator, report_gain
from benchmarks.tuning.search import search_constants
from benchmarks.tuning.worker import override_assignments


def test_an_override_reaches_derived_values():
    namespace = {}
    exec(compile(override_assignments("A, B = 1, 2\nC = A + B", {"B": 9}), "", "exec"), namespace)
    assert (namespace["A"], namespace["C"]) == (1, 10)


def test_overriding_an_imported_name_is_an_error():
    with pytest.raises(ValueError, match="does not assign"):
        override_assignments("from math import pi\nTAU = 2 * pi", {"pi": 3})


def test_search_finds_a_known_optimum_and_keeps_irrelevant_constants():
    class QuadraticEvaluator:
        def score(self, values):
            loss = np.log(values["rate"] / 4) ** 2 + np.log(values["count"] / 3) ** 2
            return np.full((5, 1), 0.8 - 0.01 * loss)

    start = {"rate": 1.0, "count": 12, "irrelevant": 7.0}
    result = search_constants(QuadraticEvaluator(), start, factor=2, max_passes=5, min_z=2)
    assert result == {"rate": 4.0, "count": 3, "irrelevant": 7.0}


def test_a_failed_fit_counts_as_a_loss():
    gain, _ = report_gain("", np.array([[np.nan], [0.7]]), np.array([[0.7], [0.7]]))
    assert gain == pytest.approx(-0.1)


def test_held_out_designs_are_rejected():
    with pytest.raises(click.BadParameter, match="held out"):
        Evaluator(["cox"], range(FIRST_HELD_OUT - 1, FIRST_HELD_OUT + 1))
