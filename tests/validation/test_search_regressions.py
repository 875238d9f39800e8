"""Shrunk designs on which the random search has found a fault."""

import pytest

from benchmarks.validation.search.designs import Design
from benchmarks.validation.search.runner import PROPERTIES
from benchmarks.validation.search.sequential import screen_design

CASES = [
    ("consistency", "ties=coarse", "cox"),
    ("consistency", "ties=coarse", "cox_lasso"),
    ("consistency", "ties=coarse competing=one", "rbf_laa"),
    ("consistency", "ties=coarse source=pilot", "learn_from"),
    ("consistency", "ties=fine hazard=log_normal", "rbf_bj"),
    ("consistency", "distribution=binary missing=mcar", "cox_saturated"),
    ("identity", "censoring=staggered_entry", "cox"),
    ("invariance", "distribution=skewed_log_effect transformation=sign", "cox_splines"),
    ("invariance", "category=unbalanced transformation=level_names", "cox_splines"),
]


@pytest.mark.parametrize(("property_name", "levels", "subject"), CASES)
def test_the_screen_finds_no_discrepancy(property_name, levels, subject):
    checked, design = PROPERTIES[property_name], Design.parse(f"seed=38969 {levels}")
    assert subject in checked.list_subjects(design)
    assert list(map(str, screen_design(checked, design, [subject]))) == []
