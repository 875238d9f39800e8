"""Splines and networks grow where the data show more structure, and only there."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nnsurv_sim import make_method
from nnsurv_sim.methods.splines.ramps import RampDictionary, evaluate_terms
from nnsurv_sim.methods.tuning.forward_selection import select_forward
from tests.methods import naive
from tests.methods.test_network_behaviour import NETWORKS, every_network
from tests.methods.test_screening import make_sample


def compute_three_way_effect(a, b, c, *_):
    return a * b * c


def compute_relative_error(model, log_hazard, covariate_count):
    """Return the variance of a test set's log hazards that the risk scores do not explain."""
    X = np.random.default_rng(99).normal(size=(2000, covariate_count)).clip(-2, 2)
    return 1 - np.corrcoef(model.predict_risk(X), log_hazard(*X.T))[0, 1] ** 2


def test_forward_selection_maximises_the_gaussian_marginal_likelihood_at_each_step():
    rng = np.random.default_rng(0)
    existing, candidates = np.split(rng.normal(size=(11, 60)) + rng.normal(size=60), [3])
    response = candidates[[1, 4, 6]].T @ [0.5, -0.9, 0.7] + rng.normal(size=60)
    covariance, variance, cost = np.eye(60) + 2 * existing.T @ existing, 0.5, 1.5

    def compute_log_density(indices):
        total = covariance + variance * candidates[indices].T @ candidates[indices]
        deviance = response @ np.linalg.solve(total, response) + np.linalg.slogdet(total)[1]
        return -deviance / 2 - cost * len(indices)

    expected, previous = [], None
    while expected != previous:
        extensions = ([*expected, k] for k in range(8) if k not in expected)
        previous, expected = expected, max([expected, *extensions], key=compute_log_density)
    arrays = [a.astype("f4") for a in (candidates, existing, np.linalg.solve(covariance, response))]
    actual = select_forward(*arrays[:2], np.full(3, 2.0), arrays[2], variance, 8, np.full(8, cost))
    assert actual == expected
    assert sorted(actual) == [1, 4, 6]


def test_binned_score_tests_are_exact_for_a_discrete_input():
    rng = np.random.default_rng(1)
    features = (rng.integers(4, size=(2, 1600)) - 1.5).astype("f4")
    root_weight, residual, parent = rng.uniform(0.5, 1.5, (3, 1600)).astype("f4")
    residual = (residual - 1) + features[1] * parent / 4
    dictionary = RampDictionary(features, np.arange(2), 1600, 4)
    actual = dictionary.score_products(parent[None], root_weight, residual)[1, :, 0]
    for index, statistic in enumerate(actual):
        ramp = evaluate_terms([(dictionary.list_ramps(1, index)[0],)], features)[0]
        design = np.c_[parent, parent * ramp].astype(float) * root_weight[:, None]
        full, reduced = (
            np.square(residual - x @ np.linalg.lstsq(x, residual)[0]).sum()
            for x in (design, design[:, :1])
        )
        assert statistic == pytest.approx(reduced - full, rel=0.01, abs=1e-3)


@every_network
def test_a_three_way_product_without_marginal_effects_is_learned(name):
    model = make_method(name).fit(*make_sample(compute_three_way_effect, 2, 1500, 4))
    assert model.converged
    assert compute_relative_error(model, compute_three_way_effect, 4) < 0.25


@pytest.mark.parametrize("name", ["cox_splines", "mlp_fs", "rbf_fs"])
def test_the_error_on_a_smooth_effect_of_three_covariates_keeps_falling(name):
    def compute_log_hazard(a, b, c):
        return np.sin(a + b - c) + 0.5 * np.sin(4 * a) + 0.5 * a * np.tanh(b * c)

    errors = [
        compute_relative_error(
            make_method(name).fit(*make_sample(compute_log_hazard, 3, n, 3)), compute_log_hazard, 3
        )
        for n in (600, 2400, 9600)
    ]
    assert errors[1] < 0.7 * errors[0]
    assert errors[2] < 0.7 * errors[1]


@pytest.mark.parametrize("name", ["cox_splines", "mlp_fs", "rbf_fs"])
def test_growth_adds_almost_no_error_on_linear_data(name, monkeypatch):
    def compute_log_hazard(a, b, *_):
        return 0.6 * a + 0.4 * b

    def compute_mean_error():
        models = (make_method(name).fit(*make_sample(compute_log_hazard, k)) for k in range(20))
        return np.mean([compute_relative_error(model, compute_log_hazard, 8) for model in models])

    error = compute_mean_error()
    for module in ("mlp.growth", "splines.model"):
        monkeypatch.setattr(f"nnsurv_sim.methods.{module}.MIN_GROWTH_EVENTS", np.inf)
    assert error < compute_mean_error() + 0.005


@pytest.mark.parametrize("name", NETWORKS)
def test_exposed_grown_weights_give_the_scores_also_after_pickling(name):
    X, time, event = make_sample(compute_three_way_effect, 2, 1500, 4)
    model = pickle.loads(pickle.dumps(make_method(name).fit(X, time, event)))
    assert model.diagnostics["grown_units"] > 0
    outputs = getattr(naive, f"compute_{name[:3]}_outputs")(model, X[:20])
    assert_allclose(model.predict_risk(X[:20]), model.objective.compute_risk(outputs), atol=1e-6)
    assert_array_equal(model.predict_risk(X[:1]), model.predict_risk(X[:20])[:1])


@pytest.mark.parametrize(
    ("name", "options"),
    [("mlp_fs", {"hidden": [4]}), ("rbf_fs", {"centers": 9}), ("rbf_fs", {"penalty": 1})],
)
def test_a_network_of_given_size_or_penalty_does_not_grow(name, options):
    model = make_method(name, **options).fit(*make_sample(compute_three_way_effect, 2, 800, 3))
    assert model.grown_layers == []


def test_no_ramp_starts_or_ends_at_a_patients_value():
    features = np.random.default_rng(4).normal(size=(1, 320)).astype("f4")
    dictionary = RampDictionary(features, np.arange(1), 320, 4)
    ramps = [dictionary.list_ramps(0, index)[0] for index in range(1, len(dictionary.levels))]
    assert not np.isin([(ramp.start, ramp.end) for ramp in ramps], features).any()


def test_grown_spline_terms_are_named():
    X, time, event = make_sample(compute_three_way_effect, 2, 1500, 4)
    model = make_method("cox_splines").fit(pd.DataFrame(X, columns=list("abcd")), time, event)
    assert "a*b*c" in model.terms
    assert len(model.column_names) == model.weights.shape[1]
