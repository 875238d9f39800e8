"""Reduced runs of benchmarks/validation; `make validate` runs it in full."""

import pytest
from click.testing import CliRunner

from benchmarks.validation import curves, harder_data, real_data, simulated, true_model
from benchmarks.validation.__main__ import main
from benchmarks.validation.checks import Check, check_coverage

LAYOUTS = real_data.LAYOUTS | {
    name: harder_data.LAYOUTS[name] for name in ("grouped, splits", "competing, splits")
}


def list_failures(checks):
    results = list(checks)
    assert results
    return [str(check) for check in results if not check.passed]


@pytest.mark.parametrize(
    ("hazard", "censoring"),
    [
        ("Weibull, crossing", "exponential"),
        ("piecewise, with a cure", "by covariates"),
        ("log-normal times", "rounded"),
        ("competing risks", "uniform"),
    ],
)
def test_the_true_model_passes_every_metric(hazard, censoring, monkeypatch):
    monkeypatch.setattr(true_model, "PATIENTS", 100_000)
    hazards, censorings = (
        {hazard: true_model.HAZARDS[hazard]},
        {censoring: true_model.CENSORINGS[censoring]},
    )
    assert not list_failures(true_model.run_checks(hazards, censorings))


def test_brier_scores_are_close_to_cox_where_the_cox_model_is_true():
    methods = ["cox_splines", "splines_laa", "splines_bj", "mlp_laa", "mlp_bj", "rbf_fs", "rbf_laa"]
    assert not list_failures(curves.run_checks(3, methods))


def test_intervals_on_simulated_data_cover():
    assert not list_failures(simulated.check_means_and_differences(300))


@pytest.mark.parametrize("name", LAYOUTS)
def test_intervals_on_real_data_have_about_the_right_width(name, monkeypatch):
    """Forty cohorts cannot distinguish 92% from 95% coverage, but detect a twofold error."""
    monkeypatch.setattr(real_data, "TRUTH_REPLICATES", 100)
    layout = LAYOUTS[name]._replace(metrics=["harrell_c"], replicates=6)
    for check in real_data.run_checks(40, {name: layout}):
        assert check.value >= 0.85, str(check)
        assert 0.7 < check.width < 1.7, str(check)


def test_an_undefined_interval_does_not_cover():
    assert check_coverage("", ([0, 0.1], [-1, float("nan")], [1, 1]), 0).value == 0.5


@pytest.mark.parametrize(("value", "status"), [(0.5, 0), (2, 1), (float("nan"), 1)])
def test_a_failed_check_sets_the_exit_status(monkeypatch, value, status):
    monkeypatch.setattr(curves, "run_checks", lambda: [Check("a statistic", value, 0, 1)])
    result = CliRunner().invoke(main, ["curves"])
    assert (result.exit_code, "MISS" in result.output) == (status, bool(status))
