"""The bundled designs of published studies give the papers' figures, within Monte Carlo error."""

from dataclasses import replace
from pathlib import Path

import pytest

from nnsurv_sim import load_study, run_study

CONFIGS = Path(__file__).parents[2] / "configs"


def compute_means(name, scenario_index, method, directory):
    study = load_study(CONFIGS / f"{name}.yaml").override(replicates=4, methods=[method])
    study = replace(study, scenarios=(study.scenarios[scenario_index],))
    summary = run_study(study, out=directory, jobs=1, report=False).summary
    return summary.set_index("metric")["mean"]


def test_ignoring_entry_inflates_the_c_index_as_in_mcgough(tmp_path):
    means = compute_means("truncation_mcgough", 0, "cox", tmp_path)
    assert means["harrell_c"] == pytest.approx(0.677, abs=0.018)
    assert means["c_ignoring_entry"] - means["harrell_c"] == pytest.approx(0.05, abs=0.01)


def test_lasso_with_a_strong_signal_matches_dai_and_breheny(tmp_path):
    means = compute_means("lasso_dai_breheny", 1, "cox_lasso", tmp_path)
    assert means["harrell_c"] == pytest.approx(0.750, abs=0.022)
    assert means["kullback_leibler"] == pytest.approx(0.526, abs=0.04)
    assert means["true_positives"] > 4.5
