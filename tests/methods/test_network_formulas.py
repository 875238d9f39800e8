"""The networks match their formulas, reference implementations and R's fits."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose

from nnsurv_sim import make_method
from nnsurv_sim.core.data import Outcomes
from nnsurv_sim.kernels.empirical_bayes import INTERCEPT_PENALTY, take_ridge_step
from nnsurv_sim.kernels.mlp import compute_jacobian, compute_penalised_loss, propagate_forward
from nnsurv_sim.kernels.preprocessing import standardise_features
from nnsurv_sim.kernels.rbf import compute_whitening
from nnsurv_sim.methods.mlp.architecture import Architecture, WeightLayout
from nnsurv_sim.methods.rbf.tuning import GaussianBasis, compute_marginal_likelihood_gradient
from nnsurv_sim.methods.registry import METHODS
from tests.methods import naive

OBJECTIVE_SUFFIXES = ["fs", "laa", "bj"]


def compute_numerical_gradient(function, point, step=1e-5):
    offsets = step * np.eye(len(point))
    return np.array([function(point + offset) - function(point - offset) for offset in offsets]) / (
        2 * step
    )


def make_untrained_network(suffix, hidden, activation, dtype, **options):
    X, time, event = naive.make_nonlinear_sample(1, n=45)
    time = np.ceil(10 * time)
    method = make_method(f"mlp_{suffix}", **options)
    objective = METHODS[f"mlp_{suffix}"].objective_class(
        Outcomes(time=time, cause=event), method.options, dtype
    )
    counts = objective.output_count, len(objective.starting_biases)
    layout = WeightLayout(Architecture(4, (0, 2, 3), hidden, *counts, True, activation, 1.7))
    network = layout.make_perceptron(standardise_features(X, objective.order)[0], dtype)
    weights = np.random.default_rng(2).normal(0, 0.5, layout.size).astype(dtype)
    return objective, layout, network, weights, (time[objective.order], event[objective.order])


@pytest.mark.parametrize("suffix", OBJECTIVE_SUFFIXES)
@pytest.mark.parametrize(
    ("hidden", "activation"),
    [*product([(), (5,), (4, 3, 2)], naive.ACTIVATIONS), ((6,), "gaussian")],
)
def test_gradients_match_finite_differences_in_both_precisions(suffix, hidden, activation):
    objective, _, network, weights, _ = make_untrained_network(
        suffix, hidden, activation, np.float64
    )
    penalties, gradient = np.linspace(0, 1, len(weights)), np.empty_like(weights)
    expected = compute_numerical_gradient(
        lambda w: compute_penalised_loss(network, objective.data, penalties, w, gradient), weights
    )
    value = compute_penalised_loss(network, objective.data, penalties, weights, gradient)
    assert_allclose(gradient, expected, rtol=1e-6, atol=1e-6)

    objective, _, network, weights, _ = make_untrained_network(
        suffix, hidden, activation, np.float32
    )
    gradient = np.empty_like(weights)
    float32_value = compute_penalised_loss(
        network, objective.data, penalties.astype(np.float32), weights, gradient
    )
    assert_allclose(float32_value, value, rtol=1e-5)
    assert_allclose(gradient, expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("suffix", "options"), [("fs", {}), ("fs", {"ties": "breslow"}), ("laa", {})]
)
def test_losses_match_reference_implementations(suffix, options):
    objective, layout, network, weights, outcomes = make_untrained_network(
        suffix, (3,), "tanh", np.float64, **options
    )
    value = compute_penalised_loss(network, objective.data, 0 * weights, weights, 0 * weights)
    outputs = network.units[-objective.output_count :, :45].T
    if suffix == "fs":
        expected = naive.compute_partial_likelihood_loss(
            outputs[:, 0], *outcomes, efron=not options
        )
    else:
        logits = weights[layout.biases] + outputs @ objective.basis.T
        expected = naive.compute_interval_loss(logits, *outcomes, objective.cuts)
    assert_allclose(value, expected, rtol=1e-12)


@pytest.mark.parametrize(("hidden", "activation"), [((3, 2), "tanh"), ((4,), "gaussian")])
def test_jacobian_matches_finite_differences(hidden, activation):
    _, layout, network, weights, _ = make_untrained_network("laa", hidden, activation, np.float64)
    seeds = np.random.default_rng(3).normal(size=(2, network.units.shape[1]))

    def compute_weighted_outputs(w):
        propagate_forward(network, w)
        return (seeds * network.units[-2:]).sum(axis=0)

    expected = compute_numerical_gradient(compute_weighted_outputs, weights)[: layout.first_bias]
    propagate_forward(network, weights)
    compute_jacobian(network, weights, seeds, actual := np.empty_like(expected))
    assert_allclose(actual, expected, atol=1e-7)


def test_marginal_likelihood_gradient_matches_the_gaussian_closed_form():
    rng = np.random.default_rng(4)
    x, centers, weight = rng.normal(size=(2, 32)), rng.normal(size=(5, 2)), rng.uniform(0.5, 2, 32)
    response = x[0] ** 2 + rng.normal(size=32)

    def compute_log_marginal_likelihood(log_hyperparameters):
        def compute_kernel(a, b):
            return np.exp(-0.5 * (a[:, None] - b) ** 2 @ np.exp(log_hyperparameters[:2]))

        cross = compute_kernel(x.T, centers)
        signal = (
            np.exp(log_hyperparameters[2])
            * cross
            @ np.linalg.solve(compute_kernel(centers, centers), cross.T)
        )
        covariance = signal + 1 / INTERCEPT_PENALTY + np.diag(1 / weight)
        fit = response @ np.linalg.solve(covariance, response)
        return -0.5 * (fit + np.linalg.slogdet(covariance)[1])

    log_hyperparameters = np.log([0.7, 1.5, 2.0])
    basis = GaussianBasis(centers, np.exp(log_hyperparameters[:2]))
    values, (at_centers, whitener) = basis.evaluate(x), compute_whitening(*basis, 0.0)
    features = np.vstack([whitener @ values, np.ones(32)]).astype("f4")
    derivatives = -weight[None] * response, weight[None]
    posterior = take_ridge_step(features, np.full((1, 5), 2.0), np.zeros((1, 32)), *derivatives)
    float32_inputs = x.astype("f4"), values.astype("f4")
    actual = compute_marginal_likelihood_gradient(
        posterior, np.array([2.0]), basis, *float32_inputs, at_centers, whitener
    )
    assert_allclose(
        actual,
        compute_numerical_gradient(compute_log_marginal_likelihood, log_hyperparameters),
        atol=5e-3,
    )


@pytest.mark.parametrize("suffix", OBJECTIVE_SUFFIXES)
@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("mlp", {}),
        ("mlp", {"hidden": [4, 3], "activation": "logistic", "slope": 2, "skip": False}),
        ("mlp", {"hidden": [5], "activation": "relu", "penalty": 1}),
        ("mlp", {"hidden": []}),
        ("rbf", {}),
        ("rbf", {"centers": 7, "width": 1.5, "skip": False}),
        ("rbf", {"penalty": 0.5}),
    ],
)
def test_exposed_weights_give_the_predictions(suffix, family, options):
    X, time, event = naive.make_nonlinear_sample(5)
    X, new_X = (
        np.c_[x[:, :1], np.full(len(x), 4.0), x[:, 1:], np.exp(x[:, 0] + x[:, 2])]
        for x in (X, naive.make_nonlinear_sample(6, n=21)[0])
    )
    model = make_method(f"{family}_{suffix}", **options).fit(X, time, event, 1)
    outputs, objective = getattr(naive, f"compute_{family}_outputs")(model, new_X), model.objective
    assert list(model.inputs.columns) == [0, 2, 3, 4, 5]
    is_logged = ("log", 5) in [derived[:2] for derived in model.inputs.derived]
    assert is_logged == ("penalty" not in options and options != {"hidden": []})
    if suffix == "laa":
        logits = model.biases + outputs @ objective.basis.T
        curves = np.cumprod(1 / (1 + np.exp(logits)), axis=1)
        assert_allclose(model.predict_survival(new_X, objective.cuts[1:]), curves, atol=1e-8)
        grid = np.linspace(0, np.quantile(time, 0.9), 20_000)
        expected = -np.trapezoid(model.predict_survival(new_X, grid), grid)
    elif suffix == "bj":
        expected = -(np.log(time).mean() + np.log(time).std() * (outputs[:, 0] + model.biases))
    else:
        expected = outputs[:, 0]
    # The restricted mean takes one value of the curve per interval.
    assert_allclose(
        model.predict_risk(new_X), expected, atol=0.01 * grid[-1] if suffix == "laa" else 1e-6
    )


@pytest.mark.parametrize("ties", ["efron", "breslow"])
@pytest.mark.parametrize("optimizer", ["quasi_newton", "conjugate_gradient", "gradient_descent"])
def test_linear_faraggi_simon_matches_r_cox(reference, ties, optimizer):
    model = make_method("mlp_fs", hidden=[], penalty=0, ties=ties, optimizer=optimizer)
    model.fit(reference.X, reference.time, reference.event)
    r, baseline = reference.r["cox"][ties], reference.r["baseline_cumhaz"]
    assert model.converged
    assert_allclose(model.weights[0].skip[0] / model.inputs.sd, r["coef"], atol=1e-6)
    curves = np.exp(-np.outer(np.exp(reference.X @ r["coef"]), baseline[f"{ties}_fit"]))
    assert_allclose(model.predict_survival(reference.X, baseline["times"]), curves, atol=1e-6)


def test_linear_liestol_matches_r_logistic_hazard(reference):
    r = reference.r["discrete_hazard"]
    model = make_method("mlp_laa", hidden=[], penalty=0, proportional=True, cuts=r["cuts"])
    model.fit(reference.X, reference.time, reference.event)
    coef = model.weights[0].skip[0] / model.inputs.sd
    assert model.converged
    assert_allclose(coef, r["half"]["coef"], atol=1e-6)
    assert_allclose(model.biases - model.inputs.mean @ coef, r["half"]["alpha"], atol=1e-6)


def test_linear_buckley_james_matches_r(reference):
    r = reference.r["buckley_james"]
    model = make_method("mlp_bj", hidden=[], penalty=0)
    model.fit(reference.X, reference.time, reference.event)
    unit_predictions = -model.predict_risk(
        np.vstack([np.zeros(reference.X.shape[1]), np.eye(reference.X.shape[1])])
    )
    coef = np.r_[unit_predictions[0], unit_predictions[1:] - unit_predictions[0]]
    assert model.converged
    assert np.all(coef >= np.array(r["iterates_min"]) - 1e-6)
    assert np.all(coef <= np.array(r["iterates_max"]) + 1e-6)
    assert (model.diagnostics["cycle_length"] > 1) == (r["status"] == "cycle")


def test_free_outputs_are_a_logistic_regression_per_interval():
    X, time, event = naive.make_nonlinear_sample(7, n=300)
    model = make_method("mlp_laa", hidden=[], penalty=0, intervals=3).fit(X, time, event)
    cuts, design = model.objective.cuts, np.c_[np.ones(300), X]
    curves = model.predict_survival(X, cuts)
    for k in range(3):
        at_risk = np.where(event, time > cuts[k], time >= (cuts[k] + cuts[k + 1]) / 2)
        residual = (event & (time <= cuts[k + 1])) - (1 - curves[:, k + 1] / curves[:, k])
        assert_allclose(residual[at_risk] @ design[at_risk], 0, atol=1e-4)


@pytest.mark.parametrize("options", [{}, {"skip": False}, {"width": 0.6, "skip": False}])
def test_rbf_on_every_point_interpolates(options):
    X, time, _ = naive.make_nonlinear_sample(8, n=60)
    model = make_method("rbf_bj", centers="all", penalty=0, **options).fit(X, time, np.ones(60))
    assert len(model.centers) == 60
    assert_allclose(-model.predict_risk(X), np.log(time), atol=1e-7)


@pytest.mark.parametrize("centers", ["all", 9])
@pytest.mark.parametrize("width", [1.2, "auto"])
def test_penalised_rbf_solves_its_linear_system(centers, width):
    X, time, _ = naive.make_nonlinear_sample(9, n=60)
    model = make_method("rbf_bj", centers=centers, penalty=0.3, width=width, skip=False)
    model.fit(X, time, np.ones(60))
    phi = naive.compute_gaussians(model, naive.standardise_inputs(model, X))
    phi0 = naive.compute_gaussians(model, model.centers)
    d = (np.log(time) - np.log(time).mean()) / np.log(time).std() - model.biases
    assert_allclose((phi.T @ phi + 0.3 * phi0) @ model.weights[0], phi.T @ d, atol=1e-5)


@pytest.mark.parametrize("suffix", ["fs", "laa"])
def test_rbf_likelihoods_end_at_the_penalised_optimum(suffix):
    X, time, event = naive.make_nonlinear_sample(10, n=50)
    options = {"intervals": 3} if suffix == "laa" else {}
    model = make_method(f"rbf_{suffix}", centers=5, width=2, penalty=0.4, skip=False, **options)
    model.fit(X, time, event)
    phi = naive.compute_gaussians(model, naive.standardise_inputs(model, X))
    phi0 = naive.compute_gaussians(model, model.centers)

    def compute_penalised_objective(flat):
        w = flat.reshape(-1, 5)
        if suffix == "fs":
            loss = naive.compute_partial_likelihood_loss(phi @ w[0], time, event, efron=True)
        else:
            logits = model.biases + phi @ w.T @ model.objective.basis.T
            loss = naive.compute_interval_loss(logits, time, event, model.objective.cuts)
        return loss + 0.2 * np.trace(w @ phi0 @ w.T)

    assert_allclose(
        compute_numerical_gradient(compute_penalised_objective, model.weights.ravel()), 0, atol=1e-6
    )


def test_gradient_descent_takes_the_classical_steps():
    X, time, event = naive.make_nonlinear_sample(11, n=40)
    options = {"optimizer": "gradient_descent", "learning_rate": 0.3, "momentum": 0.6}
    model = make_method("mlp_fs", hidden=[], penalty=0, max_iterations=4, **options)
    x = naive.standardise_inputs(model.fit(X, time, event), X)
    w = move = np.zeros(4)
    for _ in range(4):
        gradient = compute_numerical_gradient(
            lambda w: naive.compute_partial_likelihood_loss(x @ w, time, event, True), w
        )
        move = 0.6 * move - 0.3 * gradient / 40
        w = w + move
    assert_allclose(model.weights[0].skip[0], w, atol=1e-8)
    assert not model.converged


def test_buckley_james_ends_at_least_squares_on_the_reference_targets():
    X, time, event = naive.make_nonlinear_sample(5, n=120)
    f = -make_method("mlp_bj", hidden=[], penalty=0).fit(X, time, event).predict_risk(X)
    targets, design = naive.impute_targets(f, np.log(time), event), np.c_[np.ones(120), X]
    assert_allclose(f, design @ np.linalg.lstsq(design, targets)[0], atol=0.01)


def test_least_squares_matches_the_reference_implementation():
    objective, layout, network, weights, _ = make_untrained_network("bj", (3,), "tanh", np.float64)
    objective.data.hessian_diagonal[0, :45] = case_weights = np.linspace(0.3, 1, 45)
    value = compute_penalised_loss(network, objective.data, 0 * weights, weights, 0 * weights)
    f = network.units[-1, :45] + weights[layout.biases]
    assert_allclose(value, naive.compute_squared_error(f, objective.data.target[:45], case_weights))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "log_square"),
        ({"penalty": 0.1}, "tanh"),
        ({"skip": False}, "tanh"),
        ({"hidden": [4, 4]}, "tanh"),
    ],
)
def test_the_even_activation_is_the_default_only_for_one_tuned_layer_with_a_skip(options, expected):
    assert make_method("mlp_fs", **options).options.activation == expected
