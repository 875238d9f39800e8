"""The tuned regressions: splines, ridge and lasso."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from nnsurv_sim import make_method
from nnsurv_sim.metrics import harrell_c
from tests.methods import naive
from tests.methods.test_screening import make_sample

SPLINES = ["cox_splines", "splines_laa", "splines_bj"]
TUNED = [(name, {}) for name in [*SPLINES, "cox_lasso"]] + [("cox", {"penalty": "auto"})]


def compute_c_index_loss(name, log_hazard, n, p, **options):
    model = make_method(name, **options).fit(*make_sample(log_hazard, 1, n, p))
    X, time, event = make_sample(log_hazard, 2, 3000, p)
    assert model.converged
    return harrell_c(time, event, log_hazard(*X.T)) - harrell_c(time, event, model.predict_risk(X))


@pytest.mark.parametrize("name", SPLINES)
def test_splines_select_the_true_terms(name):
    X, time, event = make_sample(lambda a, b, c, d, *_: 0.6 * a + 0.5 * b**2 + 0.6 * c * d, n=900)
    model = make_method(name).fit(pd.DataFrame(X, columns=list("abcdefgh")), time, event)
    assert {"a", "s(b)", "c*d"} <= set(model.terms)
    assert len(model.terms) <= 8
    assert model.diagnostics["terms"] == " + ".join(model.terms)


def test_splines_laa_finds_an_effect_that_changes_over_time():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"arm": rng.integers(2, size=800), "noise": rng.normal(size=800)})
    time = rng.weibull(np.where(X.arm, 2.5, 0.8))
    model = make_method("splines_laa").fit(X, time, np.ones(800))
    early, late = np.diff(model.predict_survival([[0, 0], [1, 0]], [0.4, 1.6]), axis=0)[0]
    assert "arm*t" in model.terms
    assert early > 0.15
    assert late < -0.1


@pytest.mark.parametrize(("name", "options"), TUNED)
def test_more_covariates_than_events(name, options):
    limit = 0.15 if options else 0.06  # a ridge cannot select
    assert compute_c_index_loss(name, lambda a, b, *_: 1.2 * a - b, 100, 100, **options) < limit


def test_tuned_ridge_improves_the_interaction_model():
    arguments = "cox_interactions", lambda a, b, *_: 0.7 * a + 0.5 * a * b, 200, 12
    assert (
        compute_c_index_loss(*arguments, penalty="auto") < compute_c_index_loss(*arguments) - 0.005
    )


def test_cox_splines_gives_each_stratum_its_baseline():
    X, time, event = make_sample(lambda a, b, *_: 0.5 * a**2 + 1.5 * (b > 0), p=2)
    table = pd.DataFrame({"a": X[:, 0], "site": X[:, 1] > 0})
    model = make_method("cox_splines", strata=["site"]).fit(table, time, event)
    curves = model.predict_survival([[0, 0], [0, 1]], [0.3])[:, 0]
    assert_allclose(curves, np.exp(-0.3 * np.exp([0, 1.5])), atol=0.07)


@pytest.mark.parametrize("mix", [1, 0.4, 0])
@pytest.mark.parametrize("ties", ["breslow", "efron"])
def test_elastic_net_meets_its_optimality_conditions(mix, ties):
    X, time, event = make_sample(lambda a, b, *_: 0.8 * a - 0.3 * b, n=120)
    time, penalty = np.ceil(8 * time), 0.06
    model = make_method("cox_lasso", penalty=penalty, mix=mix, ties=ties).fit(5 * X, time, event)
    z, beta = X / X.std(axis=0), model.coef * (5 * X).std(axis=0)

    def compute_smooth_loss(b):
        loss = naive.compute_partial_likelihood_loss(z @ b, time, event, ties == "efron") / len(z)
        return loss + penalty * (1 - mix) * b @ b / 2

    gradient = np.array(
        [compute_smooth_loss(beta + h) - compute_smooth_loss(beta - h) for h in 1e-5 * np.eye(8)]
    )
    gradient, is_active = gradient / 2e-5, beta != 0
    assert is_active.all() if mix == 0 else 0 < is_active.sum() < 8
    assert_allclose(gradient[is_active], -penalty * mix * np.sign(beta[is_active]), atol=1e-7)
    assert (np.abs(gradient[~is_active]) <= penalty * mix).all()


def test_spline_of_a_mostly_zero_covariate_is_nonlinear():
    rng = np.random.default_rng(0)
    packs = np.where(rng.random(800) < 0.7, 0, rng.uniform(1, 60, 800))
    data = pd.DataFrame({"packs": packs}), rng.exponential(np.exp(-np.sin(packs / 15))), packs >= 0
    linear, spline = (make_method("cox", terms=[t]).fit(*data) for t in ("packs", "rcs(packs, 4)"))
    assert len(spline.terms) == 3
    assert spline.log_likelihood > linear.log_likelihood + 20


def test_lasso_matches_glmnet(reference):
    """glmnet has only Breslow's rule for ties, which biases the coefficients towards 0."""
    for r in reference.r["lasso"]:
        model = make_method("cox_lasso", penalty=r["penalty"], mix=r["mix"], ties="breslow")
        model.fit(reference.X, reference.time, reference.event)
        assert_allclose(model.coef, r["coef"], atol=1e-5)
