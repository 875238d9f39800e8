"""The smooth calibration curve, the Cox calibration slope and the default net benefit."""

import numpy as np
import pandas as pd
import pytest
from lifelines import CoxPHFitter

from nnsurv_sim.core.prediction import Prediction
from nnsurv_sim.metrics.base import evaluate_metrics
from nnsurv_sim.metrics.evaluation_set import EvaluationSet
from nnsurv_sim.metrics.registry import METRICS
from tests.metrics.test_dependent_censoring import HORIZON, draw_registry


def make_test_set(patient_count, seed=0):
    data, _, rate = draw_registry("independent", patient_count, seed)
    prediction = Prediction(lambda: np.log(rate), lambda times: np.exp(-np.outer(rate, times)))
    return EvaluationSet(data, HORIZON), prediction


def test_band_of_the_smooth_curve_covers_the_diagonal_for_the_true_model():
    curves = [METRICS["ici"]().compute_curves(*make_test_set(600, seed)) for seed in range(300)]
    _, deviation, variance = np.reshape(
        [c["smooth_calibration"] for c in curves], (300, 3, -1)
    ).swapaxes(0, 1)
    assert 0.92 < np.mean(np.abs(deviation) < 1.96 * np.sqrt(variance)) < 0.98


@pytest.mark.parametrize(("patient_count", "point_count"), [(24, 0), (49, 5), (199, 20), (200, 40)])
def test_no_point_of_the_smooth_curve_has_fewer_than_five_patients(patient_count, point_count):
    curves = METRICS["ici"]().compute_curves(*make_test_set(patient_count))
    assert len(set(curves.get("smooth_calibration", [])[:40])) == point_count


def test_cox_slope_is_the_coefficient_of_the_linear_predictor():
    test, prediction = make_test_set(300)
    table = pd.DataFrame({"lp": prediction.risk, "time": test.data.time, "event": test.data.event})
    expected = CoxPHFitter().fit(table, "time", "event").params_["lp"]
    actual, _ = evaluate_metrics([METRICS["cox_calibration_slope"]()], test, prediction)
    assert actual["cox_calibration_slope"] == pytest.approx(expected, abs=1e-4)


def test_default_threshold_of_net_benefit_is_the_observed_risk():
    test, prediction = make_test_set(300)
    explicit = METRICS["net_benefit"](thresholds=[test.estimate_observed_risk(HORIZON)])
    actual, expected = evaluate_metrics([METRICS["net_benefit"](), explicit], test, prediction)[
        0
    ].values()
    assert actual == expected > 0
