"""Left truncation: comparisons with R, with the definitions, and with the true model."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from nnsurv_sim import make_method
from nnsurv_sim.core.nonparametric import estimate_incidence, estimate_survival
from nnsurv_sim.kernels.linalg import pad_rows
from nnsurv_sim.kernels.objectives import compute_loss
from nnsurv_sim.methods.objectives.faraggi_simon import FaraggiSimon
from nnsurv_sim.methods.objectives.liestol import Liestol, LiestolOptions
from nnsurv_sim.methods.proportional_hazards import TiesOptions
from nnsurv_sim.validation import validate_outcomes


def fit_reference(data, name, **options):
    return make_method(name, **options).fit(data.X, data.time, data.event, entry=data.entry)


@pytest.mark.parametrize("ties", ["efron", "breslow"])
@pytest.mark.parametrize(("key", "strata"), [("plain", []), ("stratified", ["stage"])])
def test_cox_matches_r(truncated_reference, key, strata, ties):
    data, r = truncated_reference, truncated_reference.r["cox"][key][ties]
    model = fit_reference(data, "cox", strata=strata, ties=ties)
    assert_allclose([model.coef, model.se], [r["coef"], r["se"]], rtol=1e-6)
    assert_allclose([model.log_likelihood, model.tests["score"][0]], [r["loglik"], r["score"]])
    risk = model.predict_incidence(data.X[:3], data.r["times"])
    assert_allclose(risk.T.ravel(), r["risk"], atol=1e-8)
    limits = model.predict_risk_interval(data.X[:3], data.r["times"])
    assert_allclose(limits.swapaxes(1, 2).reshape(2, -1), [r["low"], r["high"]], atol=2e-3)


def test_ridge_matches_r(truncated_reference):
    ridge = truncated_reference.r["ridge"]
    model = fit_reference(truncated_reference, "cox", penalty=ridge["theta"])
    assert_allclose(model.coef, ridge["scaled"]["efron"]["coef"], rtol=1e-6)


def test_lasso_meets_its_optimality_conditions(truncated_reference):
    data, penalty = truncated_reference, 0.05
    X, entry, time = data.X.to_numpy(), data.entry.to_numpy(), data.time
    coef = fit_reference(data, "cox_lasso", penalty=penalty, ties="breslow").coef
    event_times = time[data.event, None]
    weights = ((entry < event_times) & (time >= event_times)) * np.exp(X @ coef)
    score = (X[data.event] - weights @ X / weights.sum(axis=1, keepdims=True)).sum(axis=0)
    score /= len(X) * X.std(axis=0)
    assert 0 < np.count_nonzero(coef) < 4
    assert_allclose(score[coef != 0], penalty * np.sign(coef[coef != 0]), atol=1e-7)
    assert (np.abs(score[coef == 0]) <= penalty).all()


@pytest.mark.parametrize(("key", "strata"), [("plain", []), ("stratified", ["stage"])])
def test_lifelines_cox_matches_r(truncated_reference, key, strata):
    data, r = truncated_reference, truncated_reference.r["cox"][key]["efron"]
    model = fit_reference(data, "lifelines", fitter="CoxPHFitter", options={"strata": strata})
    risk = model.predict_incidence(data.X[:3], data.r["times"])
    assert_allclose(risk.T.ravel(), r["risk"], atol=1e-3)


def test_nonparametric_curves_match_r(truncated_reference):
    data, r = truncated_reference, truncated_reference.r
    outcomes = validate_outcomes(data.time, data.cause, data.entry)
    survival = estimate_survival(outcomes.select_cause(1)).evaluate_at(r["times"])
    assert_allclose(survival, r["kaplan_meier"], rtol=1e-12)
    incidence = estimate_incidence(outcomes).evaluate_at(r["times"])
    assert_allclose(incidence, r["aalen_johansen"], rtol=1e-12)


@pytest.mark.parametrize("truncated_reference", ["truncated"], indirect=True)
def test_competing_risks_match_the_multistate_model_of_r(truncated_reference):
    data = truncated_reference
    model = make_method("cox").fit(data.X, data.time, data.cause, entry=data.entry)
    incidence = model.predict_incidence(data.X[:3], data.r["times"])
    assert_allclose(incidence.T.ravel(), data.r["multistate_incidence"], atol=1e-6)


def test_a_small_early_risk_set_keeps_its_precision():
    """The two late patients have e^60 times the hazard of the two early ones."""
    outcomes = validate_outcomes([1, 2, 4, 5], [1, 0, 1, 0], [0, 0, 3, 3])
    objective, empty = FaraggiSimon(outcomes, TiesOptions(), np.float64), np.zeros(0)
    outputs = pad_rows(np.array([0, 0, 60.0, 60.3])[objective.order][None])
    loss = compute_loss(objective.data, outputs, empty, np.empty_like(outputs), empty)
    assert loss == pytest.approx(np.log(2) + np.log1p(np.exp(0.3)))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_intervals_of_one_time_give_the_bernoulli_likelihood_of_the_years_at_risk(dtype):
    rng = np.random.default_rng(0)
    entry, years = rng.integers(3, size=200), np.arange(1, 5)
    time = entry + np.ceil(rng.exponential(3, 200))
    options = LiestolOptions(proportional=True, cuts=(1, 2, 3, 4))
    objective = Liestol(validate_outcomes(time, time > 0, entry), options, dtype)
    f, biases = 3 * rng.normal(size=200), rng.normal(size=4)
    outputs, bias_gradient = objective.pad_row(f)[None], np.empty(4, dtype)
    gradient = np.empty_like(outputs)
    loss = compute_loss(objective.data, outputs, biases.astype(dtype), gradient, bias_gradient)

    entry, time = entry[objective.order, None], time[objective.order, None]
    z, is_at_risk = f[:, None] + biases, (entry < years) & (time >= years)
    residuals = (expit(z) - (time == years)) * is_at_risk
    tolerance = 200 * np.finfo(dtype).eps
    assert_allclose(loss, (np.logaddexp(0, z) - (time == years) * z)[is_at_risk].sum(), tolerance)
    assert_allclose(gradient[0, :200], residuals.sum(axis=1), atol=tolerance)
    assert_allclose(bias_gradient, residuals.sum(axis=0), atol=10 * tolerance)
    variances = (expit(z) * expit(-z) * is_at_risk).sum(axis=1)
    assert_allclose(objective.get_hessian_diagonal()[0, :200], variances, atol=tolerance)


def simulate_age_scale(seed, n):
    """Gompertz mortality by age. Entry is from 50 to 70, later with x1; follow-up is up to 12."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 2))
    entry = 60 + 10 * np.tanh(0.7 * X[:, 0] + 0.5 * rng.normal(size=n))
    scale = 0.003 * np.exp(0.6 * X[:, 0] - 0.4 * X[:, 1])
    time = np.log(np.exp(0.08 * entry) + rng.exponential(size=n) / scale) / 0.08
    end = entry + rng.uniform(2, 12, n)
    risk = -np.expm1(-scale * (np.exp(0.08 * (entry + 5)) - np.exp(0.08 * entry)))
    return X, entry, np.minimum(time, end), time <= end, risk


@pytest.mark.parametrize(
    ("name", "options", "max_error"),
    [
        ("cox_lasso", {}, 0.015),
        ("cox_splines", {}, 0.015),
        ("splines_laa", {}, 0.02),
        ("rbf_fs", {}, 0.015),
        ("rbf_laa", {}, 0.02),
        ("mlp_fs", {}, 0.015),
        ("forest", {"trees": 40, "leaf_size": 40, "feature_share": 1}, 0.03),
        ("boosting", {"leaves": 2, "rounds": 150}, 0.03),
    ],
)
def test_risk_after_entry_approaches_the_truth_with_age_as_the_time_scale(name, options, max_error):
    if library := {"forest": "sklearn", "boosting": "lightgbm"}.get(name):
        pytest.importorskip(library)
    X, entry, time, event, risk = simulate_age_scale(1, 4000)
    model = make_method(name, **options).fit(X, time, event, entry=entry)
    start, end = (model.predict_survival(X[:300], t[:300]).diagonal() for t in (entry, entry + 5))
    assert model.converged
    assert np.abs(1 - end / start - risk[:300]).mean() < max_error
    assert np.mean(1 - end / start) == pytest.approx(risk[:300].mean(), rel=0.05)


def test_an_event_in_a_risk_set_of_one_leaves_later_risks_defined():
    X, entry, time, event, _ = simulate_age_scale(2, 300)
    cause = event * (1 + np.arange(300) % 2)
    entry[:2], time[:2], cause[:2] = 0, 1, [1, 2]
    model = make_method("cox").fit(X, time, cause, entry=entry)
    assert (model.predict_survival(X[:2], [60]) > 0).all()
