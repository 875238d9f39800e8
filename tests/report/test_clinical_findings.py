"""Findings on real data, and the description of how metrics were scored."""

import numpy as np
import pandas as pd
import pytest

from nnsurv_sim.report import description
from nnsurv_sim.report.findings.summary import list_findings
from nnsurv_sim.report.text_tables import format_main_caption
from nnsurv_sim.report.view import ResultsView
from tests.metrics.test_dependent_censoring import run_design
from tests.report.synthetic_results import make_synthetic_tables


def get_findings_text(tables):
    return " ".join(list_findings(ResultsView([tables])))


@pytest.mark.parametrize(
    ("gain", "noise", "expected"),
    [
        (0.001, 0.005, "is enough: no method is likely to gain more than 0.008 in C"),
        (0.001, 0.05, "though a gain of up to 0.072 in C cannot be ruled out"),
        (0.05, 0.005, "can be improved on. mlp_fs was ahead of cox by 0.050"),
        (-0.05, 0.005, "is enough: no other method had a better C"),
    ],
)
def test_verdict_on_plain_cox(gain, noise, expected):
    tables = make_synthetic_tables({"cox": 0.7, "mlp_fs": 0.7 + gain}, noise=noise, real=True)
    text = get_findings_text(tables)
    assert expected in text
    assert sum(map(text.count, ["ahead of", "behind", "did not differ"])) == 1
    assert "add observed_expected and calibration_slope" in text


def test_one_nominally_significant_scenario_of_six_is_no_finding():
    means = {"cox": 0.7, "mlp_fs": 0.7 + np.array([0, 0.0022, 0, 0, 0, 0])}
    tables = make_synthetic_tables(means, {"n_train": [100, 200, 300, 400, 500, 600]})
    assert "method" in set(tables.comparisons["better"])
    assert "was ahead" not in get_findings_text(tables)


def test_caption_explains_why_an_unreliable_method_is_not_bold():
    tables = make_synthetic_tables({"cox": 0.7, "mlp_fs": 0.7}, not_converged=np.s_[0, 1, :20])
    assert "never marked as best" in format_main_caption(ResultsView([tables]))


def test_cox_is_compared_despite_a_rare_category(tmp_path):
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, 400))
    time = rng.exponential(np.exp(-0.6 * x))
    time[-4:] = 1
    site, event = np.repeat(["a", "b", "rare"], [200, 196, 4]), time < 1
    z[::10] = np.nan
    columns = {"x": x, "z": z, "site": site, "time": np.minimum(time, 1), "event": event * 1}
    pd.DataFrame(columns).to_csv(tmp_path / "cohort.csv")
    data = {"file": "cohort.csv", "time": "time", "event": "event", "missing": "impute"}
    tables = run_design(
        tmp_path,
        data=data | {"covariates": ["x", "z", "site"], "horizon": 0.5},
        replicates=3,
        methods=["cox", {"method": "cox", "label": "z_only", "terms": ["z"]}],
        metrics=["observed_expected", "net_benefit"],
    )
    assert (tables.replicates.query("method == 'cox'")["status"] == "not_converged").all()
    assert tables.comparisons.query("metric == 'harrell_c'")["better"].item() == "reference"
    assert ResultsView([tables]).is_tied_with_best.tolist() == [[True, False]]
    text = get_findings_text(tables)
    assert "no finite coefficient for site (rare level)" in text
    assert f"{event.sum()} events in 400 patients" in text
    assert "showed no clear miscalibration: observed over expected" in text
    assert f"by time 0.5 was {np.mean(event & (time <= 0.5)):.0%}" in text
    assert (tables.importance.query("partner != ''")["importance"] == 0).all()
    curve = tables.smooth_calibration.query("method == 'cox'")
    assert len(curve) == 20
    assert curve["observed"].between(curve["ci_low"], curve["ci_high"]).all()


@pytest.mark.parametrize("log_hazard", ["x", None])
def test_description_says_when_true_event_times_were_scored(tmp_path, log_hazard):
    censoring = {"distribution": "exponential", "scale": 2}
    censoring |= {"log_hazard": log_hazard} if log_hazard else {}
    data = {"n_train": 50, "covariates": {"x": "normal"}, "log_hazard": "x", "censoring": censoring}
    view = ResultsView(
        [run_design(tmp_path, data=data, replicates=1, methods=["cox"], metrics=["brier"])]
    )
    is_dependent = bool(log_hazard)
    assert ("true event times" in description.describe_performance_measures(view)) == is_dependent
    assert ("IPCW" in description.describe_metrics(view)["Brier score"]) != is_dependent
