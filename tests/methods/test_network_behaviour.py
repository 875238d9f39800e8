"""Invariances and predictive behaviour of the six networks and the three spline models."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from nnsurv_sim import make_method
from nnsurv_sim.core.errors import FitError, InputError
from nnsurv_sim.methods.mlp import model as mlp_model
from nnsurv_sim.methods.mlp.architecture import WeightLayout
from nnsurv_sim.methods.objectives.liestol import Liestol
from nnsurv_sim.metrics import harrell_c
from tests.methods.naive import make_nonlinear_sample

NETWORKS = [
    f"{network}_{objective}" for network in ("mlp", "rbf") for objective in ("fs", "laa", "bj")
]
every_network = pytest.mark.parametrize(
    "name", [*NETWORKS, "cox_splines", "splines_laa", "splines_bj"]
)


def compute_held_out_c(name, sample, **options):
    X, time, event = sample
    half = len(X) // 2
    model = make_method(name, **options).fit(X[:half], time[:half], event[:half], 1)
    return harrell_c(time[half:], event[half:], model.predict_risk(X[half:]))


@every_network
@settings(max_examples=10)
@given(seed=st.integers(0, 10_000), scale=st.floats(1e-4, 1e4), time_scale=st.floats(1e-3, 1e3))
def test_predictions_are_invariant_to_units(name, seed, scale, time_scale):
    X, time, event = make_nonlinear_sample(seed, n=100)
    X[:, 1] = np.exp(X[:, 1])
    time *= np.exp(-2 * (X[:, 0] > 0.3))
    rescaled_X = (X + np.array([3, -50, 0, 1])) * np.array([scale, 1 / scale, 7, scale])
    original = make_method(name).fit(X, time, event, seed)
    rescaled = make_method(name).fit(rescaled_X, time_scale * time, event, seed)
    assert_array_equal(
        rescaled.predict_risk(rescaled_X).argsort(), original.predict_risk(X).argsort()
    )
    grid = np.quantile(time, [0.1, 0.5, 0.9]) * 1.0001
    assert_allclose(
        rescaled.predict_survival(rescaled_X, time_scale * grid),
        original.predict_survival(X, grid),
        atol=1e-5,
    )


@every_network
def test_predictions_are_invariant_to_signs(name):
    rng = np.random.default_rng(12)
    X = np.c_[rng.lognormal(size=(400, 3)), rng.normal(size=400), np.arange(400) % 2]
    log_hazard = np.log(X[:, :3]) @ [0.6, -0.5, 0.4] + 1.5 * (X[:, 3] > 0.4) + 0.5 * X[:, 4]
    outcomes = rng.exponential(np.exp(-log_hazard)), rng.random(400) < 0.8
    original, reversed_model = (make_method(name).fit(x, *outcomes) for x in (X, 1 - X))
    assert {"log", "threshold"} == {derived.kind for derived in reversed_model.inputs.derived}
    assert_allclose(
        reversed_model.predict_survival(1 - X, [0.3]),
        original.predict_survival(X, [0.3]),
        atol=1e-4,
    )


@every_network
def test_level_names_and_row_order_change_predictions_no_more_than_the_seed(name):
    rng = np.random.default_rng(13)
    level, x = rng.choice(4, 300, p=[0.1, 0.4, 0.3, 0.2]), rng.normal(size=300)
    time = rng.exponential(np.exp(-0.5 * x - 0.8 * (level == 0)))

    def predict_survival(level_names, rows, seed):
        table = pd.DataFrame({"x": x, "site": np.array(list(level_names))[level]})
        model = make_method(name).fit(table.iloc[rows], time[rows], time[rows] > 0, seed)
        return model.predict_survival(table, [0.5])

    original = [predict_survival("abcd", np.arange(300), seed) for seed in range(4)]
    recoded = [predict_survival("dcba", rng.permutation(300), seed) for seed in range(4, 8)]
    seed_noise = np.abs(np.diff(original, axis=0)).mean()
    assert np.abs(np.mean(recoded, 0) - np.mean(original, 0)).mean() < 1.5 * seed_noise + 1e-3


@every_network
@settings(max_examples=25)
@given(
    seed=st.integers(0, 10_000),
    n=st.integers(3, 120),
    censored_fraction=st.floats(0, 0.95),
    is_rounded=st.booleans(),
)
def test_curves_decrease_from_one_and_scores_are_finite(
    name, seed, n, censored_fraction, is_rounded
):
    X, time, event = make_nonlinear_sample(seed, n, censored_fraction)
    time = np.ceil(3 * time) if is_rounded else time
    model = make_method(name).fit(X, time, event, seed)
    new_X = np.vstack([X, 1e3 * X])
    curves = model.predict_survival(new_X, np.linspace(0, 2 * time.max(), 40))
    assert np.isfinite(model.predict_risk(new_X)).all()
    assert_array_equal(curves[:, 0], 1)
    assert np.all(np.diff(curves) <= 0)
    assert curves.min() >= 0


@every_network
def test_a_prediction_depends_only_on_its_row_and_the_training_set(name):
    X, time, event = make_nonlinear_sample(1)
    new_X = make_nonlinear_sample(2, n=37)[0]
    model = make_method(name).fit(X, time, event, 3)
    row_by_row = [model.predict_risk(row[None])[0] for row in new_X]
    assert_array_equal(model.predict_risk(new_X), row_by_row)

    refitted = make_method(name).fit(X, time, event, np.random.default_rng(3))
    X[:], time[:], event[:] = 0, 1, True  # the caller reuses its arrays
    refitted = pickle.loads(pickle.dumps(refitted))
    assert_array_equal(
        refitted.predict_survival(new_X, [0.5]), model.predict_survival(new_X, [0.5])
    )


@every_network
def test_risk_has_the_correct_direction_and_captures_nonlinear_effects(name):
    rng = np.random.default_rng(4)
    x = rng.normal(size=400)
    assert compute_held_out_c(name, (x, rng.exponential(np.exp(-2 * x)), np.ones(400))) > 0.8
    nonlinear = make_nonlinear_sample(5, n=1200)
    assert compute_held_out_c(name, nonlinear) > compute_held_out_c("cox", nonlinear) + 0.03


@every_network
def test_two_inputs_are_found_among_forty(name):
    rng = np.random.default_rng(6)
    X = rng.normal(size=(1000, 40))
    sample = X, rng.exponential(np.exp(-X[:, 7] * X[:, 30])), np.ones(1000)
    assert (
        compute_held_out_c(name, sample)
        > harrell_c(sample[1][500:], sample[2][500:], (X[:, 7] * X[:, 30])[500:]) - 0.02
    )


@pytest.mark.parametrize("optimizer", ["gradient_descent", "conjugate_gradient"])
@pytest.mark.parametrize("penalty", [0, "auto"])
def test_back_propagation_learns_xor_and_cox_does_not(optimizer, penalty):
    rng = np.random.default_rng(7)
    X = rng.integers(2, size=(800, 2))
    sample = X, rng.exponential(np.exp(-2.5 * (X[:, 0] ^ X[:, 1]))), np.ones(800)
    options = {"hidden": [4], "activation": "logistic", "skip": False, "penalty": penalty}
    assert compute_held_out_c("mlp_fs", sample, optimizer=optimizer, **options) > 0.68
    assert compute_held_out_c("cox", sample) < 0.6


@pytest.mark.parametrize("network", ["mlp", "rbf"])
def test_curves_cross_unless_proportional(network):
    rng = np.random.default_rng(8)
    arm = rng.integers(2, size=600)
    sample = arm, rng.weibull(0.7 + 2 * arm), np.ones(600)
    for proportional in (False, True):
        model = make_method(f"{network}_laa", proportional=proportional).fit(*sample)
        early, late = np.diff(model.predict_survival([0, 1], [0.4, 1.6]), axis=0)[0]
        assert (early * late < 0) != proportional


@pytest.mark.parametrize("name", ["mlp_fs", "rbf_fs"])
def test_tuning_uses_fewer_effective_parameters_for_linear_effects(name):
    parameter_counts = []
    for seed in range(5):
        X, time, event = make_nonlinear_sample(seed, n=600, censored_fraction=0)
        linear = np.random.default_rng(100 + seed).exponential(np.exp(-X[:, 0]))
        fits = (make_method(name).fit(X, t, event) for t in (linear, time))
        parameter_counts.append([fit.diagnostics["effective_parameters"] for fit in fits])
    linear_count, nonlinear = np.median(parameter_counts, axis=0)
    assert linear_count < 0.5 * nonlinear


@pytest.mark.parametrize("name", ["mlp_fs", "rbf_laa", "rbf_bj"])
def test_a_threshold_effect_and_a_skewed_covariate_become_derived_inputs(name):
    rng = np.random.default_rng(11)
    age, marker, noise = rng.normal(60, 10, 800), rng.lognormal(3, 1.2, 800), rng.normal(size=800)
    sample = (
        np.c_[age, marker, noise],
        rng.exponential(np.exp(-2.0 * (age > 65)) / marker**0.5),
        np.ones(800),
    )
    log, threshold, *_ = make_method(name).fit(*sample).inputs.derived
    assert log[:2] == ("log", 1)
    assert threshold[:2] == ("threshold", 0)
    assert abs(threshold.location - 65) < 0.5
    assert make_method(name, derive_inputs=False).fit(*sample).inputs.derived == []


def test_tied_times_give_strictly_increasing_cuts():
    time = np.array([2, 2, 2, 2, 2, 2, 2, 5, 5, 9])
    model = make_method("mlp_laa", intervals=5).fit(np.arange(10), time, np.ones(10))
    assert list(model.objective.cuts) == [0, 2, 5, 9]
    assert model.diagnostics["intervals"] == 3


@every_network
def test_degenerate_samples_give_finite_scores(name):
    x = np.array([1.0, 1, 1, 0, 0, 0])
    for X, time, event in [
        (x, np.arange(1, 7), np.ones(6)),  # separation
        (np.c_[x, np.full(6, 4), x], [0, 0, 1, 2, 2, 3], [1, 0, 1, 1, 0, 1]),
        (x, np.full(6, 2), np.ones(6)),
        (x, np.arange(1, 7), [0, 0, 0, 0, 0, 1]),
        (np.full(6, 4), np.arange(1, 7), np.ones(6)),
    ]:
        model = make_method(name).fit(X, time, event)
        assert np.isfinite(model.predict_risk(X)).all()
        assert np.isfinite(model.predict_survival(X, [0, 1, 9])).all()


@pytest.mark.parametrize("optimizer", ["quasi_newton", "conjugate_gradient"])
def test_training_escapes_a_saturated_start(monkeypatch, optimizer):
    """At a saturated output the information is near 0, so the first step is far too long.

    With few events the slope there is small, and secant steps alone would shrink it too slowly.
    """

    def make_saturated_layout(architecture):
        layout = WeightLayout(architecture)
        layout.information_per_event[:] = 0
        return layout

    class SaturatedLiestol(Liestol):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.starting_biases = np.array([20.0])

    monkeypatch.setattr(mlp_model, "get_layout", make_saturated_layout)
    monkeypatch.setattr(mlp_model.MlpLaa, "objective_class", SaturatedLiestol)
    arm = np.repeat([0, 1], 200)
    event = np.tile(np.arange(200), 2) < np.where(arm, 12, 4)
    model = make_method("mlp_laa", hidden=[], penalty=0, cuts=[1], optimizer=optimizer)
    model.fit(arm, np.where(event, 1, 2), event)
    assert model.converged
    assert_allclose(model.predict_incidence([0, 1], [1])[:, 0], [4 / 200, 12 / 200], rtol=1e-5)


def test_divergence_is_a_failure_with_its_cause():
    model = make_method("mlp_bj", optimizer="gradient_descent", learning_rate=500, penalty=0)
    with pytest.raises(FitError, match="learning_rate"):
        model.fit(*make_nonlinear_sample(10))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("mlp_fs", {"intervals": 3}, "intervals"),
        ("mlp_bj", {"ties": "efron"}, "ties"),
        ("mlp_fs", {"centers": 3}, "centers"),
        ("rbf_fs", {"hidden": [3]}, "hidden"),
        ("mlp_fs", {"momentum": 0.9}, "gradient_descent"),
        ("mlp_fs", {"slope": 2}, "logistic"),
        ("mlp_fs", {"hidden": [0]}, "hidden"),
        ("rbf_laa", {"intervals": 3, "cuts": [1, 2]}, "not both"),
        ("rbf_laa", {"cuts": [2, 1]}, "increasing"),
        ("mlp_laa", {"proportional": True, "time_degree": 2}, "proportional"),
    ],
)
def test_invalid_options_are_rejected(name, options, message):
    with pytest.raises(InputError, match=message):
        make_method(name, **options)
