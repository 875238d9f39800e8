"""Cross-validation, held-out groups and subgroups."""

import io

import numpy as np
import pandas as pd
import pytest
import yaml
from scipy import stats

from nnsurv_sim import load_study, make_method, run_study
from nnsurv_sim.metrics import harrell_c, observed_expected
from nnsurv_sim.report.findings.summary import list_findings
from nnsurv_sim.report.formatting import format_significant
from nnsurv_sim.report.view import ResultsView
from nnsurv_sim.results.meta_analysis import pool_estimates
from tests.studies import harness  # noqa: F401


@pytest.fixture
def cohort():
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"x": rng.normal(size=303), "sex": rng.choice(["f", "m"], 303)})
    table["centre"] = np.repeat(["Oslo", "Bern", "=Rome", "Pisa", "tiny"], [90, 80, 70, 60, 3])
    event_time, censoring_time = rng.exponential(np.exp(-table["x"])), rng.exponential(3, 303)
    return table.assign(
        time=np.minimum(event_time, censoring_time), event=event_time < censoring_time
    )


def write_design(harness, table, **keys):  # noqa: F811
    table.to_csv("cohort.csv", index=False)
    data = {
        "file": "cohort.csv",
        "time": "time",
        "event": "event",
        "covariates": ["x"],
        "horizon": 1,
    }
    design = {"replicates": 7, "methods": ["cox"], "metrics": ["observed_expected"]}
    harness.write_file("study.yaml", yaml.safe_dump(design | {"data": data | keys}))
    return "study.yaml"


def test_each_round_of_cross_validation_tests_every_row_once(harness, cohort):  # noqa: F811
    design = write_design(harness, cohort, resampling="cross_validation", folds=3)
    outputs = [
        harness.invoke_cli("generate", design, "--replicate", k, "--split", "test").stdout
        for k in range(1, 5)
    ]
    times = [pd.read_csv(io.StringIO(text))["time"] for text in outputs]
    np.testing.assert_allclose(np.sort(np.concatenate(times[:3])), np.sort(cohort["time"]))
    assert set(times[3]) != set(times[0])
    harness.run_study(design)
    assert len(harness.read_table("replicates")) == 9


def test_held_out_groups_and_subgroups_equal_direct_fits(harness, cohort):  # noqa: F811
    keys = {"resampling": "leave_one_group_out", "group": "centre", "subgroups": ["sex"]}
    harness.run_study(write_design(harness, cohort, **keys))
    groups = harness.read_table("groups").set_index(["metric", "group"])
    assert list(groups.loc["harrell_c"].index) == ["'=Rome", "Bern", "Oslo", "Pisa", "pooled"]
    women_c = []
    for centre, label in zip(
        ["=Rome", "Bern", "Oslo", "Pisa"], groups.loc["harrell_c"].index, strict=False
    ):
        train, test = cohort[cohort["centre"] != centre], cohort[cohort["centre"] == centre]
        model = make_method("cox").fit(train[["x"]], train["time"], train["event"])
        survival = model.predict_survival(test[["x"]], [1])
        [expected] = observed_expected(test["time"], test["event"], survival, times=[1])
        assert groups.loc[("observed_expected", label), "estimate"] == pytest.approx(expected)
        women = test[test["sex"] == "f"]
        women_c.append(harrell_c(women["time"], women["event"], women["x"]))
    pooled = groups.loc[("harrell_c", "pooled")]
    limits = pooled[["prediction_low", "ci_low", "estimate", "ci_high", "prediction_high"]]
    assert limits.is_monotonic_increasing
    subgroups = harness.read_table("subgroups").set_index(["metric", "level"])
    assert subgroups.loc[("harrell_c", "f"), "mean"] == pytest.approx(np.mean(women_c))
    assert "tiny" not in (harness.output_directory / "study" / "plan.json").read_text("utf-8")


def test_findings_give_pooled_estimates_and_count_omitted_groups(harness, cohort):  # noqa: F811
    cohort.loc[cohort["centre"] == "Pisa", "event"] = False
    design = write_design(harness, cohort, resampling="leave_one_group_out", group="centre")
    tables = run_study(load_study(design), harness.output_directory, 1, report=False)
    pooled = tables.groups.query("metric == 'observed_expected'").iloc[-1]
    findings = list_findings(ResultsView([tables]))
    [text] = [text for text in findings if "3 held-out groups, the observed" in text]
    assert f"was {format_significant(pooled['estimate'], 3)} (" in text
    assert f"new group is {format_significant(pooled['prediction_low'], 3)} to" in text
    assert "omits 1 group" in text


def test_pooling_agrees_with_metafor():
    """rma(y, v, test = "knha", control = list(threshold = 1e-12))"""
    y, v = np.array([0.3, 1.1, 0.8, 0.5, 1.4]), np.array([0.02, 0.05, 0.01, 0.08, 0.04])
    expected = [0.8158317, 0.2655135, 1.3661500]
    np.testing.assert_allclose(pool_estimates(y, v)[:3], expected, atol=1e-5)


def test_with_exact_estimates_the_prediction_interval_is_a_t_interval():
    y = np.array([0.3, 1.1, 0.8, 0.5, 1.4, 0.9])
    margin = stats.t.ppf(0.975, 4) * np.sqrt(y.var() * 6 / 4 * (1 + 1 / 6))
    limits = pool_estimates(y, np.full(6, 1e-10))[3:]
    np.testing.assert_allclose(limits, [y.mean() - margin, y.mean() + margin], atol=1e-4)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"resampling": "leave_one_group_out"}, "under `group`"),
        ({"resampling": "leave_one_group_out", "group": "sex"}, "needs 3 to 500"),
        ({"resampling": "cross_validation", "folds": 100}, "at most 60"),
        ({"resampling": "cross_validation", "test_fraction": 0.2}, "does not apply"),
        ({"folds": 5}, "resampling: cross_validation"),
        ({"subgroups": ["x"]}, "303 different values"),
        ({"subgroups": ["stage"]}, "subgroups"),
    ],
)
def test_invalid_settings_are_rejected(harness, cohort, keys, message):  # noqa: F811
    result = harness.run_study(write_design(harness, cohort, **keys), status=2)
    assert message in " ".join(result.output.split())
