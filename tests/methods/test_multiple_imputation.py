"""`missing: multiple`, against true coefficients and Rubin's rules."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from benchmarks.validation.missing_values import PATIENT, TRUE_COEFFICIENTS, fit_incomplete_sample
from nnsurv_sim import InputError, make_method


def test_coefficients_and_risks_are_consistent():
    model = fit_incomplete_sample(0, 8000, depends_on_outcome=True)
    assert_allclose(model.coef, TRUE_COEFFICIENTS, atol=0.05)
    assert_allclose(model.predict_survival(PATIENT, [0.5, 1]), np.exp([[-0.5, -1]]), atol=0.02)


def test_a_factor_is_imputed_under_competing_risks_and_left_truncation():
    rng, n = np.random.default_rng(1), 9000
    level = rng.integers(3, size=n)
    X = pd.DataFrame({"stage": np.array(list("abc"))[level], "z": rng.normal(level / 2)})
    times = rng.exponential(np.exp([-0.8 * level + 0.3 * X.z, 0.5 * level + 0.5, np.full(n, 1)]))
    time, cause, entry = times.min(axis=0), (times.argmin(axis=0) + 1) % 3, rng.random(n) / 4
    rows = time > entry
    complete = make_method("cox").fit(X[rows], time[rows], cause[rows], entry=entry[rows])
    X.loc[rng.random(n) < 0.2 + 0.3 * (cause == 1), "stage"] = None
    model = make_method("cox", missing="multiple")
    model.fit(X[rows], time[rows], cause[rows], entry=entry[rows])
    assert_allclose(model.coef, [0.8, 1.6, -0.3], atol=0.1)
    competing = model.by_cause[2]
    assert (np.abs(competing.coef - complete.by_cause[2].coef) < 2 * competing.se).all()


def test_variances_follow_rubins_rules():
    model = fit_incomplete_sample(2, 200, depends_on_outcome=False)
    estimates, errors = np.array([[fit.coef, fit.se] for fit in model._method._cox_fits]).swapaxes(
        0, 1
    )
    assert_allclose(model.coef, estimates.mean(axis=0))
    assert_allclose(model.se**2, (errors**2).mean(axis=0) + 1.05 * estimates.var(axis=0, ddof=1))
    assert np.isnan(model.predict_risk_interval([[1, np.nan]], [1])).all()


def test_too_many_columns_are_refused():
    with pytest.raises(InputError, match="at most 100 columns"):
        make_method("cox", missing="multiple").fit(np.eye(101), np.arange(101), np.ones(101))
