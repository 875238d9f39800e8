"""Censoring that depends on covariates, against the same patients' uncensored outcomes."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import yaml

from nnsurv_sim import load_study, metrics, run_study
from nnsurv_sim.core.data import Covariates, Outcomes, SurvivalData
from nnsurv_sim.core.prediction import Prediction
from nnsurv_sim.metrics.base import evaluate_metrics
from nnsurv_sim.metrics.censoring import CensoringModel
from nnsurv_sim.metrics.evaluation_set import EvaluationSet
from nnsurv_sim.metrics.registry import METRICS

HORIZON = 5.0
TOLERANCES = {
    **dict.fromkeys(["brier", "integrated_brier"], 0.004),
    **dict.fromkeys(["auc", "uno_c", "ipa", "ici", "net_benefit"], 0.012),
    "observed_expected": 0.025,
    "calibration_slope": 0.06,
}
CENSORING_TIMES = {
    "administrative": lambda year, x, draw: 15 - year,
    "administrative_and_dropout": lambda year, x, draw: np.minimum(
        15 - year, 12 * draw / np.exp(x)
    ),
    "proportional": lambda year, x, draw: 9 * draw / np.exp(0.6 * x + 0.1 * (7.5 - year)),
    "u_shaped": lambda year, x, draw: 20 * draw / (1 + 2 * x**2),
    "independent": lambda year, x, draw: 9 * draw,
}


def draw_registry(mechanism, patient_count, seed=0, cause_count=1):
    """Return the censored data, the uncensored outcomes and the true hazard of the event."""
    rng = np.random.default_rng(seed)
    year, x = rng.uniform(0, 15, patient_count), rng.normal(size=patient_count)
    rate = np.exp(0.7 * x - 0.12 * (year - 7.5)) / 10
    latent = rng.exponential(size=(cause_count, patient_count)) / rate
    true = Outcomes(
        time=latent.min(axis=0), cause=np.int8(latent.argmin(axis=0) + 1), n_causes=cause_count
    )
    end = CENSORING_TIMES[mechanism](year, x, rng.exponential(size=patient_count))
    outcomes = replace(true, time=np.minimum(true.time, end), cause=true.cause * (true.time <= end))
    covariates = Covariates(values=np.column_stack([year, x]), names=("year", "x"))
    return SurvivalData(covariates=covariates, outcomes=outcomes), true, rate


def run_design(directory, **design):
    (directory / "study.yaml").write_text(yaml.safe_dump(design, sort_keys=False))
    study = load_study(directory / "study.yaml")
    return run_study(study, directory / "results", 1, report=False, progress=False)


def score_true_model(test, rate):
    count = test.outcomes.n_causes
    prediction = Prediction(
        lambda: rate, incidence=lambda times, _: -np.expm1(-count * np.outer(rate, times)) / count
    )
    return evaluate_metrics([METRICS[name]() for name in TOLERANCES], test, prediction)[0]


@pytest.mark.parametrize(
    ("mechanism", "cause_count"),
    [
        ("administrative", 1),
        ("administrative_and_dropout", 2),
        ("proportional", 1),
        ("u_shaped", 1),
    ],
)
def test_metrics_equal_the_uncensored_values_of_the_followable_patients(mechanism, cause_count):
    data, true, rate = draw_registry(mechanism, 20_000, cause_count=cause_count)
    test = EvaluationSet(data, HORIZON, censoring=CensoringModel(data))
    _, rows = test.select_followable(HORIZON)
    uncensored = EvaluationSet(replace(data, outcomes=true).select_rows(rows), HORIZON)
    actual, expected = score_true_model(test, rate), score_true_model(uncensored, rate[rows])
    assert actual == {k: pytest.approx(v, abs=TOLERANCES[k]) for k, v in expected.items()}


def test_followable_patients_are_those_who_entered_early_enough():
    data, _, _ = draw_registry("administrative", 3000)
    model = CensoringModel(data)
    _, rows = EvaluationSet(data, HORIZON, censoring=model).select_followable(HORIZON)
    assert np.mean(rows == (data.covariates.values[:, 0] < 10)) > 0.98
    summary = model.summarise_followable(HORIZON)
    assert summary["covariates"] == ["year"]
    assert summary["means"] == ["year", pytest.approx(5, abs=0.2), pytest.approx(12.5, abs=0.2)]
    assert 2.5 < model.limit_horizon(10) < 15 / 4 + 0.2


def test_independent_censoring_keeps_kaplan_meier_weights():
    for seed in range(40):
        data, _, _ = draw_registry("independent", 500, seed)
        assert CensoringModel(data).stratify(HORIZON) is None


def test_weights_do_not_depend_on_units_signs_or_row_order():
    data, _, rate = draw_registry("administrative_and_dropout", 1500)
    time, event, values, survival = data.time, data.event, data.covariates.values, np.exp(-5 * rate)
    expected = metrics.brier_score(time, event, survival, 5, covariates=values)
    reordered = time[::-1], event[::-1], survival[::-1]
    actual = metrics.brier_score(*reordered, 5, covariates=values[::-1] * [-365, 0.1])
    assert actual == pytest.approx(expected, rel=1e-9)
    assert abs(expected - metrics.brier_score(time, event, survival, 5)) > 0.003


@pytest.mark.parametrize("has_test_file", [False, True])
def test_registry_study_prefers_and_tunes_to_the_true_model(tmp_path, has_test_file):
    for seed, name in enumerate(["train", "test"]):
        data, _, _ = draw_registry("administrative", 2000, seed)
        table = pd.DataFrame(data.covariates.values, columns=["year", "x"])
        table.assign(time=data.time, event=data.event * 1).to_csv(tmp_path / f"{name}.csv")
    settings = {"file": "train.csv", "time": "time", "event": "event", "covariates": ["year", "x"]}
    settings |= {"horizon": 6} | ({"test_file": "test.csv"} if has_test_file else {})
    tuned = {"method": "cox", "label": "tuned", "tune": {"terms": [["x"], ["x", "year"]]}}
    results = run_design(
        tmp_path,
        data=settings,
        replicates=3,
        methods=["cox", {"method": "cox", "label": "no_year", "terms": ["x"]}, tuned],
        metrics=["brier", "auc"],
        references=["cox"],
        judge_by="brier",
    )
    rows = results.comparisons.set_index(["method", "metric"])
    assert rows.loc[("no_year", "brier"), "difference"] > 0
    assert rows.loc[("no_year", "auc"), "difference"] < 0
    assert rows.loc[("tuned", "brier"), "difference"] == pytest.approx(0, abs=1e-14)
    [summary] = results.plan.scenarios[0].facts.notes["followable"]
    assert summary["proportion"] == pytest.approx(0.6, abs=0.04)


def test_population_learned_from_a_registry_keeps_its_censoring(tmp_path):
    data, _, _ = draw_registry("administrative", 1500)
    table = pd.DataFrame(data.covariates.values, columns=["year", "x"])
    table.assign(time=data.time, event=data.event * 1).to_csv(tmp_path / "pilot.csv")
    pilot = {"file": "pilot.csv", "time": "time", "event": "event", "covariates": ["year", "x"]}
    settings = {"learn_from": pilot | {"truth": "cox"}, "n_train": 200, "n_test": 5000}
    results = run_design(
        tmp_path, data=settings, replicates=1, methods=["true_model"], metrics=["observed_expected"]
    )
    summary = results.plan.scenarios[0].facts
    assert 2.5 < summary.horizon < 4
    assert results.replicates["observed_expected"].item() == pytest.approx(1, abs=0.05)
    for _, pilot_value, learned_value in summary.notes["beside_pilot"][1:4]:
        assert learned_value == pytest.approx(pilot_value, abs=0.025)
    study = load_study(tmp_path / "study.yaml")
    test = study.prepare_source(study.scenarios[0]).generate_replicate(1).test
    assert np.mean(test.time > 16 - test.covariates.values[:, 0]) < 0.02
