"""The cloglog and Fine–Gray objectives under the shared Newton iteration."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize

from nnsurv_sim import make_method
from nnsurv_sim.kernels.cloglog import fit_cloglog


@pytest.mark.parametrize("predictor_scale", [1, 30])  # at 30, the start at slope 1 is far off
def test_cloglog_fit_matches_a_general_optimiser(predictor_scale):
    rng = np.random.default_rng(0)
    x, weight = rng.normal(size=(2, 150)), rng.uniform(0.5, 2, 150)
    is_case = rng.random(150) < -np.expm1(-np.exp(0.7 * x[0] - 0.3 * x[1] - 0.5))

    def compute_loss(coef):
        hazard = np.exp(coef[0] + coef[1:] @ x)
        return weight @ np.where(is_case, -np.log(-np.expm1(-hazard)), hazard)

    coef = fit_cloglog(predictor_scale * x, weight * is_case, weight * ~is_case)
    expected = minimize(compute_loss, np.zeros(3)).x
    assert_allclose(coef * [1, predictor_scale, predictor_scale], expected, atol=1e-5)


def test_cloglog_fit_is_empty_under_separation_or_a_constant_predictor():
    x = np.linspace(-2, 2, 20)
    is_case = 1.0 * (x > 0)
    assert len(fit_cloglog(x[None], is_case, 1 - is_case)) == 0
    assert len(fit_cloglog(np.ones((1, 20)), is_case, 1 - is_case)) == 0


def test_fine_gray_without_competing_events_is_cox_with_breslow_ties():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(120, 3))
    data = X, np.ceil(4 * rng.exponential(np.exp(-X[:, 0]))), rng.random(120) < 0.7
    model, cox = make_method("fine_gray").fit(*data), make_method("cox", ties="breslow").fit(*data)
    assert model.converged
    assert_allclose(model.coef, cox.coef, rtol=1e-10)
    assert_allclose(model.log_likelihood, cox.log_likelihood, rtol=1e-12)
    # Under ties the two baselines differ, as `fine_gray` always corrects its own for them.
    untied = X, data[1] - rng.random(120), data[2]
    model, cox = make_method("fine_gray").fit(*untied), make_method("cox").fit(*untied)
    assert_allclose(model.predict_survival(X, [1, 4]), cox.predict_survival(X, [1, 4]), atol=1e-10)


def test_fine_gray_reports_separation_and_redundant_terms():
    X = np.c_[[1.0, 1, 1, 0, 0, 0], np.ones(6)]
    model = make_method("fine_gray").fit(X, np.arange(1.0, 7), np.ones(6))
    assert not model.converged
    assert "separation" in model.message
    assert model.message.endswith("dropped as redundant: x2")
    assert np.isfinite(model.predict_survival(X, [2, 5])).all()
