"""Properties of every built-in method, including the trees and the wrappers."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nnsurv_sim import InputError, make_method
from nnsurv_sim.methods.trees import base
from nnsurv_sim.metrics import harrell_c
from tests.methods.naive import make_nonlinear_sample
from tests.methods.test_network_behaviour import NETWORKS, compute_held_out_c
from tests.methods.test_regressions import SPLINES

TREES = ["forest", "boosting"]
every_method = pytest.mark.parametrize(
    "name", ["cox", "cox_lasso", "fine_gray", *SPLINES, *NETWORKS, *TREES]
)


@every_method
def test_a_pickle_predicts_identically_and_holds_no_censored_time(name):
    X, time, event = make_nonlinear_sample(0, n=200)
    model = make_method(name).fit(X, time, event)
    serialised = pickle.dumps(model)
    restored = pickle.loads(serialised)
    assert_array_equal(restored.predict_risk(X), model.predict_risk(X))
    assert_array_equal(restored.predict_survival(X, [0.5]), model.predict_survival(X, [0.5]))
    assert sum(value.tobytes() in serialised for value in time[~event]) <= 1  # the restriction time
    assert not any(row.tobytes() in serialised for row in X)


@every_method
def test_curves_drop_at_time_zero_and_are_constant_after_the_last_event(name):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(500, 2))
    time = np.floor(8 * rng.exponential(2 * np.exp(-0.5 * X[:, 0]))) / 8
    time, event = np.where(time < 1, time, 10), time < 1
    curves = make_method(name).fit(X, time, event).predict_survival(X, [0, 1, 9])
    assert_allclose(curves.mean(axis=0), [np.mean(time > t) for t in (0, 1, 9)], atol=0.03)


@every_method
def test_incidences_and_survival_add_up_to_one(name):
    rng = np.random.default_rng(2)
    X = rng.normal(size=(400, 2))
    times = rng.exponential(np.exp(-X * [0.8, 0.5]))
    time = times.min(axis=1)
    model = make_method(name).fit(X, np.minimum(time, 1), (time < 1) * (1 + times.argmin(axis=1)))
    hazards = np.exp(X * [0.8, 0.5])
    true_incidence = hazards[:, 0] / hazards.sum(axis=1) * -np.expm1(-0.5 * hazards.sum(axis=1))
    incidence = model.predict_incidence(X, [0.5])
    assert (
        np.abs(incidence[:, 0] - true_incidence).mean()
        < 0.6 * np.abs(true_incidence - true_incidence.mean()).mean()
    )
    if name != "fine_gray":
        remainder = model.predict_incidence(X, [0.5], cause=2) + model.predict_survival(X, [0.5])
        assert_allclose(incidence + remainder, 1, atol=1e-9)


@pytest.mark.parametrize("name", TREES)
def test_trees_are_tuned_capture_nonlinear_effects_and_are_invariant_to_units(name):
    X, time, event = sample = make_nonlinear_sample(3, n=800)
    assert compute_held_out_c(name, sample) > compute_held_out_c("cox", sample) + 0.005
    model = make_method(name).fit(X[:200], time[:200], event[:200], 1)
    rescaled = make_method(name).fit(X[:200] * 64, time[:200] * 8, event[:200], 1)
    assert_array_equal(rescaled.predict_risk(X * 64).argsort(), model.predict_risk(X).argsort())
    assert {"leaf_size", "rounds"} & model.diagnostics.keys()


def test_a_missing_extra_gives_installation_instructions(monkeypatch):
    monkeypatch.setattr(base, "find_spec", lambda _: None)
    with pytest.raises(InputError, match=r"extra `trees`.*pip install lightgbm"):
        make_method("boosting", leaves=2)


def test_tune_picks_the_better_candidate_and_refits_it_to_all_rows():
    X, time, event = make_nonlinear_sample(4, n=300)
    true_terms = ["x1", "x2^2", "x3*x4"]
    tuned = make_method(
        "cox", tune={"terms": [["x3"], true_terms], "penalty": [0, 1e6]}, tune_by="brier"
    )
    tuned.fit(X, time, event)
    assert tuned.diagnostics["penalty"] == 0
    untuned = make_method("cox", terms=true_terms).fit(X, time, event)
    assert_array_equal(tuned.predict_risk(X), untuned.predict_risk(X))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tune": {"penalti": [1]}}, "penalti"),
        ({"tune": {"penalty": [1, -1]}}, "penalty"),
        ({"tune": {"penalty": [1]}, "tune_by": "risk_error"}, "needs the truth"),
        ({"folds": 3}, "only with `tune`"),
    ],
)
def test_invalid_grids_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        make_method("cox", **options)


def test_each_missing_value_strategy_behaves_as_documented():
    rng = np.random.default_rng(5)
    x, is_missing = rng.normal(size=1500), rng.random(1500) < 0.3
    X = np.c_[x, x + 0.4 * rng.normal(size=1500)]
    time, event = rng.exponential(np.exp(-x - 1.5 * is_missing)), np.ones(1500)
    X[is_missing, 0] = np.nan
    fits = {
        strategy: make_method("cox", missing=strategy)
        for strategy in ("impute", "indicator", "drop")
    }
    risk = {strategy: model.fit(X, time, event).predict_risk(X) for strategy, model in fits.items()}
    assert np.corrcoef(risk["impute"][is_missing], x[is_missing])[0, 1] > 0.9
    c = {strategy: harrell_c(time, event, values) for strategy, values in risk.items()}
    assert c["indicator"] > c["impute"] + 0.02
    complete = make_method("cox").fit(X[~is_missing], time[~is_missing], event[~is_missing])
    assert_allclose(risk["drop"][~is_missing], complete.predict_risk(X[~is_missing]))
    assert_array_equal(
        fits["impute"].predict_risk(X[is_missing][:1]), risk["impute"][is_missing][:1]
    )


@every_method
def test_a_cause_with_one_event_is_still_fitted(name):
    X, time, event = make_nonlinear_sample(6, n=80)
    cause = np.where(np.arange(80) == time.argsort()[20], 2, event)
    incidence = make_method(name).fit(X, time, cause).predict_incidence(X, [np.median(time)])
    assert 0.3 < incidence.mean() < 0.6
