"""Risks stay calibrated when follow-up is recorded in whole steps."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, ndtr

from nnsurv_sim import make_method
from nnsurv_sim.core.nonparametric import estimate_incidence
from nnsurv_sim.validation import validate_outcomes

YEARS = np.array([1.0, 3])
LIBRARIES = {"forest": "sklearn", "boosting": "lightgbm", "sksurv": "sksurv"}


@pytest.mark.parametrize("competing_rate", [0, 0.25])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in ("cox", "cox_lasso", "fine_gray", "cox_splines", "rbf_fs")),
        *((name, {}) for name in ("splines_laa", "splines_bj")),
        ("forest", {"trees": 20, "leaf_size": 40, "feature_share": 1}),
        ("boosting", {"leaves": 2, "rounds": 40}),
        ("lifelines", {"fitter": "CoxPHFitter"}),
        ("sksurv", {"estimator": "CoxnetSurvivalAnalysis", "options": {"alphas": [0.001]}}),
    ],
)
def test_mean_risk_equals_the_observed_proportion(name, options, competing_rate):
    pytest.importorskip(LIBRARIES.get(name, "numpy"))
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 2))
    hazards = np.exp(X @ [[0.6, 0.5], [0, 0.4]]) * [0.25, competing_rate]
    time = rng.exponential(1 / hazards.sum(axis=1))
    cause = (time < 8) * (1 + (rng.random(1500) > hazards[:, 0] / hazards.sum(axis=1)))
    time = np.ceil(np.minimum(time, 8))
    risk = make_method(name, **options).fit(X, time, cause).predict_incidence(X, YEARS)
    observed = ((time[:, None] <= YEARS) & (cause[:, None] == 1)).mean(axis=0)
    assert_allclose(observed / risk.mean(axis=0), 1, atol=0.03)


def test_buckley_james_recovers_a_log_normal_model_from_quarters():
    rng = np.random.default_rng(0)
    x = rng.normal(size=8000)
    time = np.exp(1.3 - 0.6 * x + 0.8 * rng.normal(size=8000))
    model = make_method("splines_bj").fit(x, np.ceil(4 * np.minimum(time, 6)) / 4, time < 6)
    expected = ndtr((np.log(YEARS) - 1.3 + 0.6 * x[:, None]) / 0.8)
    risk = model.predict_incidence(x, YEARS)
    assert_allclose(risk.mean(axis=0), expected.mean(axis=0), rtol=0.06)
    assert np.abs(risk - expected).mean() < 0.01
    assert_allclose(model.predict_incidence(x, YEARS + 0.2), risk)


@pytest.mark.parametrize("final_time", [6, np.inf])
def test_buckley_james_recovers_a_log_logistic_model_from_whole_years(final_time):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.choice([-1, 1], 8000), rng.integers(2, size=8000)])
    location = 1.6 - X @ [0.8, 0.7]
    time = np.exp(location + 0.7 * rng.logistic(size=8000))
    model = make_method("splines_bj").fit(
        X, np.ceil(np.minimum(time, final_time)), time < final_time
    )
    risk = model.predict_incidence(X, YEARS)
    assert_allclose(risk.mean(axis=0), (time[:, None] <= YEARS).mean(axis=0), rtol=0.015)
    assert np.abs(risk - expit((np.log(YEARS) - location[:, None]) / 0.7)).mean() < 0.01


@pytest.mark.parametrize(("ties", "tolerance"), [("breslow", 1e-12), ("efron", 1e-3)])
def test_cox_without_an_effect_gives_aalen_johansen(competing_reference, ties, tolerance):
    data, constant = competing_reference, np.ones(len(competing_reference.time))
    model = make_method("cox", ties=ties).fit(constant, data.time, data.cause)
    expected = estimate_incidence(validate_outcomes(data.time, data.cause)).evaluate_at([2, 4, 6])
    assert_allclose(model.predict_incidence([1], [2, 4, 6])[0], expected, atol=tolerance)
