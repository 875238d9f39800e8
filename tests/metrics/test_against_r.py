"""Comparison with the values from R's survival, riskRegression and cmprsk in tests/data."""

import numpy as np
from numpy.testing import assert_allclose

from nnsurv_sim import metrics
from nnsurv_sim.core.nonparametric import estimate_incidence, estimate_survival
from nnsurv_sim.validation import validate_outcomes


def reshape_to_curves(values, data):
    return np.reshape(values, (-1, len(data.time))).T


def assert_scores_agree(data):
    r = data.r["scores"]
    risk, outcomes, times = reshape_to_curves(r["risk"], data), (data.time, data.cause), r["times"]
    actual = {
        "auc": metrics.auc(*outcomes, risk, times),
        "brier": metrics.brier_score(*outcomes, 1 - risk, times),
        "net_benefit": metrics.net_benefit(*outcomes, 1 - risk, times, r["threshold"])[:, 0],
    }
    for name in ("ipa", "observed_expected", "calibration_slope", "ici"):
        actual[name] = getattr(metrics, name)(*outcomes, 1 - risk, times)
    # Twelve patients are too few for a spline: R's glm has no finite estimate there.
    for name in actual.keys() - ({"ici"} if len(risk) < 20 else set()):
        assert_allclose(actual[name], r[name], rtol=0, atol=1e-6, err_msg=name)


def test_concordances(reference):
    time, event, r = reference.time, reference.event, reference.r
    risk = np.array(r["linear_predictor"])
    assert_allclose(metrics.harrell_c(time, event, risk), r["harrell"]["c"], rtol=1e-12)
    assert_allclose(metrics.uno_c(time, event, risk, r["uno"]["tau"]), r["uno"]["c"], rtol=1e-9)


def test_metrics_at_a_time(reference):
    assert_scores_agree(reference)


def test_metrics_at_a_time_under_competing_risks(competing_reference):
    assert_scores_agree(competing_reference)


def test_kaplan_meier(reference):
    r, curve = (
        reference.r["kaplan_meier"],
        estimate_survival(validate_outcomes(reference.time, reference.event)),
    )
    assert_allclose(curve.evaluate_at(r["times"]), r["survival"], rtol=1e-12)


def test_aalen_johansen(competing_reference):
    data = competing_reference
    curve = estimate_incidence(validate_outcomes(data.time, data.cause))
    assert_allclose(
        curve.evaluate_at(data.r["scores"]["times"]), data.r["aalen_johansen"], rtol=1e-12
    )
