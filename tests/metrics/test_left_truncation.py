"""Metrics with entry times, against R, closed forms and the true model."""

import numpy as np
import pytest

from nnsurv_sim import metrics
from nnsurv_sim.core.data import Covariates, Outcomes, SurvivalData
from nnsurv_sim.core.prediction import Prediction
from nnsurv_sim.metrics.base import evaluate_metrics
from nnsurv_sim.metrics.bootstrap import compute_bootstrap_scores
from nnsurv_sim.metrics.evaluation_set import EvaluationSet
from nnsurv_sim.metrics.registry import METRICS

HORIZON, SHAPE = 0.5, 3


def draw_truncated_sample(patient_count, cause_count=1):
    """Return Weibull data given survival to entry, the true prediction, and the true 1 − F."""
    rng = np.random.default_rng(patient_count)
    x, entry = rng.normal(size=patient_count), rng.uniform(0, 1.5, patient_count)
    rate = 0.3 * np.exp(0.8 * x)
    time = (entry**SHAPE + rng.exponential(size=patient_count) / rate) ** (1 / SHAPE)
    end = entry + rng.exponential(1.5, patient_count)
    cause = np.int8(rng.integers(1, cause_count + 1, patient_count) * (time <= end))
    outcomes = Outcomes(
        time=np.minimum(time, end), cause=cause, n_causes=cause_count, entry_time=entry
    )
    data = SurvivalData(covariates=Covariates(values=x[:, None], names=("x",)), outcomes=outcomes)

    def predict_survival(times):
        return np.exp(-np.outer(rate, times**SHAPE))

    prediction = Prediction(
        lambda: x, predict_survival, lambda times, _: (1 - predict_survival(times)) / cause_count
    )
    risk = -np.expm1(-rate * ((entry + HORIZON) ** SHAPE - entry**SHAPE)) / cause_count
    return EvaluationSet(data, HORIZON), prediction, 1 - risk


def test_harrell_c_matches_r_with_ties_in_entry_time_and_risk():
    # i <- 0:199; entry <- (i * 7) %% 11; time <- entry + 1 + (i * i) %% 13
    # risk <- (i * 5) %% 9 - time %/% 3
    # concordance(Surv(entry, time, i %% 3 > 0) ~ risk, reverse = TRUE)$concordance
    i = np.arange(200)
    entry = i * 7 % 11
    time = entry + 1 + i * i % 13
    actual = metrics.harrell_c(time, i % 3 > 0, i * 5 % 9 - time // 3, entry=entry)
    assert actual == pytest.approx(0.696472154426, abs=1e-9)


@pytest.mark.parametrize("cause_count", [1, 2])
@pytest.mark.parametrize(("patient_count", "tolerance"), [(300, 1e-10), (5001, 1e-4)])
def test_conditional_risk_matches_its_closed_form(patient_count, tolerance, cause_count):
    test, prediction, expected = draw_truncated_sample(patient_count, cause_count)
    actual = test.condition_on_entry(prediction).predict_incidence_complement_at(HORIZON)
    assert actual == pytest.approx(expected, abs=tolerance)


def test_true_model_is_calibrated_and_has_the_expected_brier_score():
    test, prediction, complement = draw_truncated_sample(8000)
    names = ["observed_expected", "calibration_slope", "cox_calibration_slope", "ici", "brier"]
    actual, _ = evaluate_metrics([METRICS[name]() for name in names], test, prediction)
    assert [actual[name] for name in names[:3]] == pytest.approx([1, 1, 1], abs=0.06)
    assert actual["ici"] < 0.015
    assert actual["brier"] == pytest.approx(np.mean(complement * (1 - complement)), abs=0.006)


def test_functions_and_bootstrap_agree_with_a_study():
    test, prediction, complement = draw_truncated_sample(400)
    study_metrics = [METRICS[name]() for name in ("harrell_c", "uno_c", "auc", "brier")]
    expected, _ = evaluate_metrics(study_metrics, test, prediction)
    outcomes, entry = (test.data.time, test.data.event), test.recorded_outcomes.entry_time
    actual = {
        "harrell_c": metrics.harrell_c(*outcomes, prediction.risk, entry=entry),
        "uno_c": metrics.uno_c(*outcomes, -complement, HORIZON, entry=entry),
        "auc": metrics.auc(*outcomes, -complement, HORIZON, entry=entry)[0],
        "brier": metrics.brier_score(*outcomes, complement, HORIZON, entry=entry)[0],
    }
    assert actual == pytest.approx(expected)
    rng = np.random.default_rng(0)
    resamples = compute_bootstrap_scores(study_metrics, test, prediction, 30, rng)
    assert {k: v.mean() for k, v in resamples.items()} == pytest.approx(expected, abs=0.012)


@pytest.mark.parametrize("name", ["auc", "uno_c"])
def test_risk_scores_alone_cannot_rank_risks_from_entry(name):
    test, prediction, _ = draw_truncated_sample(100)
    _, reasons = evaluate_metrics([METRICS[name]()], test, Prediction(lambda: prediction.risk))
    assert "no survival curves" in reasons[name]
