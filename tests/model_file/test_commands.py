"""`fit` and `predict`, from an export to risks."""

import html
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from click.testing import CliRunner
from lifelines import CoxPHFitter
from numpy.testing import assert_allclose

from nnsurv_sim import load_model, make_method, save_model
from nnsurv_sim.cli import main
from nnsurv_sim.runner.internal_validation import compute_bootstrap_interval
from tests.model_file.example_models import make_cohort

COVARIATES = ["age", "marker", "sex", "stage"]


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def invoke_cli(command, exit_code=0):
    result = CliRunner().invoke(main, command.split(), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.output


def make_export(**cohort_options):
    cohort = make_cohort(200, **cohort_options)
    return cohort.pop("X").assign(**cohort, patient_id=[f"={k}" for k in range(200)])


def fit_export(table, method="cox", refits=0, **settings):
    """Write the model file `model`, and return its page's text."""
    table.to_csv("export.csv", index=False)
    data = {"file": "export.csv", "time": "time", "event": "event", "covariates": COVARIATES}
    Path("study.yaml").write_text(yaml.safe_dump({"data": data | settings, "methods": [method]}))
    invoke_cli(f"fit study.yaml -o model --refits {refits}")
    return Path("model.html").read_text(encoding="utf-8")


def predict_risks(table, options="--times 0.4,1"):
    table.to_csv("new.csv", index=False)
    invoke_cli(f"predict model new.csv {options} -o risks.csv")
    return pd.read_csv("risks.csv", float_precision="round_trip")


def test_risks_agree_with_lifelines_and_mark_implausible_rows():
    page = fit_export(table := make_export(), refits=10)
    new = table[["patient_id", *COVARIATES[::-1]]][:4].copy()
    new.loc[2, "age"], new.loc[3, "marker"] = 700, np.nan
    risks = predict_risks(new)
    reference = CoxPHFitter().fit(table, "time", "event", formula=" + ".join(COVARIATES))
    expected = 1 - reference.predict_survival_function(table[:2]).asof(1.0)
    assert_allclose(risks.risk_1[:2], expected, atol=1e-4)
    assert ((risks.risk_1_ci_low < risks.risk_1) & (risks.risk_1 < risks.risk_1_ci_high))[:2].all()
    assert risks.outside_training_range.fillna("").tolist() == ["", "", "age", ""]
    assert (risks.missing_values[3], np.isnan(risks.risk_1[3])) == ("marker", True)
    assert risks.patient_id[0] == "'=0"
    assert f"{reference.hazard_ratios_['stage[T.III]']:.2f}" in page
    c_index = float(re.search(r"Harrell.*?<td[^>]*>([\d.]+)", page)[1])
    assert reference.concordance_index_ - 0.04 < c_index < reference.concordance_index_
    assert "refitted to 10 bootstrap samples" in page
    assert "beyond the model's follow-up" in invoke_cli("predict model new.csv --times 99", 2)
    assert "overwrite" in invoke_cli("predict model new.csv --times 1 -o new.csv", 2)


@pytest.mark.parametrize("method", ["cox", "fine_gray"])
def test_the_equation_on_the_page_gives_the_predicted_risks(method):
    table = make_export(missing=True, competing=method == "fine_gray")
    settings = {"event_value": 1, "competing_value": 2} if method == "fine_gray" else {}
    page = html.unescape(fit_export(table, method, missing="impute", **settings))
    assert "imputed 20 times" in page
    time, hazard = re.findall(
        r"<td[^>]*>([\d.]+)</td><td[^>]*>([\d.]+)</td><td[^>]*>[\d.]+%", page
    )[1]
    formula = re.search("LP = (.*)<br>", page)[1].replace("−", "-").replace("×", "*")
    log_hazard = pd.get_dummies(table.dropna(subset=COVARIATES), dtype=float).eval(formula)
    risks = predict_risks(table, f"--times {time}")[f"risk_{time}"]
    assert risks.notna().all()
    assert_allclose(
        risks[log_hazard.index], -np.expm1(-float(hazard) * np.exp(log_hazard)), atol=1e-4
    )


def test_risks_count_from_entry_with_competing_causes():
    table, settings = (
        make_export(entry=True, competing=True),
        {"event_value": 1, "competing_value": 2},
    )
    page = fit_export(table, "mlp_fs", 10, entry="entry", **settings)
    assert "Partial dependence" in page
    new, model = table[:2].assign(entry=[0.25, 99]), load_model("model")
    risks = predict_risks(new.drop(columns=["time", "event"]), "--times 1").risk_1
    [[start, end]] = model.predict_incidence(new[:1], [0.25, 1.25])
    assert_allclose(risks, [(end - start) / model.predict_survival(new[:1], [0.25]).item(), np.nan])


def test_risks_are_blank_beyond_the_follow_up_of_their_stratum():
    table = make_export()
    is_censored = (table.sex == 1) & (table.time > 0.5)
    table.loc[is_censored, ["time", "event"]] = 0.5, 0
    fit_export(table, {"method": "cox", "strata": ["sex"]})
    risks = predict_risks(table[:2].assign(sex=[0, 1]))
    assert risks["risk_0.4"].notna().all()
    assert risks.risk_1.isna().tolist() == risks.risk_1_ci_high.isna().tolist() == [False, True]


def test_risks_are_blank_before_the_earliest_training_entries():
    table = make_export(entry=True)
    fit_export(table.assign(time=table.time + 50, entry=table.entry + 50), entry="entry")
    risks = predict_risks(table[:4].assign(entry=[0, 49.5, 50, 50.3]), "--times 1")
    assert risks.risk_1.isna().tolist() == [True, True, False, False]


@pytest.mark.parametrize("group_count", [3, 7])
def test_bootstrap_intervals_cover_with_few_groups(group_count):
    rng, is_covered = np.random.default_rng(1), []
    for means in rng.normal(size=(1000, group_count)):
        resamples = rng.choice(means, (200, group_count)).mean(axis=1)
        low, high = compute_bootstrap_interval(means.mean(), resamples, group_count)
        is_covered.append(low < 0 < high)
    assert 0.93 < np.mean(is_covered) < 0.97


def test_the_page_conceals_small_groups_and_escapes_text():
    table = make_export().replace({"stage": {"III": "x<script>"}})
    table.loc[:2, "stage"] = "unusual"
    page = fit_export(table, {"method": "cox", "strata": ["sex"], "terms": ["rcs(age)", "stage"]})
    assert ("<script>" in page, "unusual" in page, "x&lt;script&gt;" in page) == (
        False,
        False,
        True,
    )
    assert "The knots of age" in page
    table.assign(sex=[0, 1, 0, 7] * 50).to_csv("new.csv", index=False)
    assert "row 5: a patient is in a stratum" in invoke_cli("predict model new.csv --times 1", 2)


def test_predict_uses_a_model_saved_in_python():
    directory = Path(__file__).parents[1] / "data"
    table = pd.read_csv(directory / "no_ties.csv")
    X = table.drop(columns=["time", "event"])
    save_model(model := make_method("cox").fit(X, table.time, table.event), "model")
    risks = predict_risks(X, f"--times {(time := table.time.median())}").filter(like="risk")
    expected = [model.predict_incidence(X, [time]), *model.predict_risk_interval(X, [time])]
    assert_allclose(risks, np.hstack(expected), 1e-12)


def test_a_separated_model_warns_and_gives_no_intervals():
    table = make_export()
    X = table[["age"]].assign(flag=(table.event == 0) & (table.age > 60)).astype(float)
    save_model(make_method("cox").fit(X, table.time, table.event), "model")
    X.to_csv("new.csv", index=False)
    output = invoke_cli("predict model new.csv --times 1")
    assert "did not converge" in output
    assert "ci_low" not in output
