"""Each screening step detects its effect, and rarely gives a false positive."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm, truncnorm

from nnsurv_sim import make_method
from nnsurv_sim.core.data import Outcomes
from nnsurv_sim.kernels.empirical_bayes import TermPrior, update_term_probabilities
from nnsurv_sim.kernels.score_tests import (
    RIDGE_FRACTION,
    compute_log_bayes_factor,
    score_product_terms,
    score_spline_terms,
)
from nnsurv_sim.kernels.splines import INPUT_CLIP
from nnsurv_sim.methods.objectives.buckley_james import BuckleyJames
from nnsurv_sim.methods.objectives.faraggi_simon import FaraggiSimon
from nnsurv_sim.methods.options import PenaltyOptions
from nnsurv_sim.methods.proportional_hazards import TiesOptions
from nnsurv_sim.methods.tuning.inputs import fit_inputs
from nnsurv_sim.methods.tuning.marginal_likelihood import update_linear_variances
from nnsurv_sim.methods.tuning.screening import (
    KNOTS,
    compute_relevance,
    evaluate_truncated_power_basis,
    find_thresholds,
    fit_linear_start,
    get_demmler_reinsch_basis,
    select_hidden_inputs,
)


def make_sample(log_hazard, seed=0, n=600, p=8):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    time, censoring_time = rng.exponential(np.exp(-log_hazard(*X.T))), rng.exponential(3, n)
    return X, np.minimum(time, censoring_time), time <= censoring_time


def fit_start(*arguments, **options):
    X, time, event = make_sample(*arguments, **options)
    objective = FaraggiSimon(Outcomes(time=time, cause=event), TiesOptions(), np.float64)
    return fit_linear_start(objective, fit_inputs(X, objective.order)[1])


def test_the_bayes_factor_is_a_ratio_of_normal_densities():
    estimate, information, variance = 0.4, 30.0, 0.07
    with_term, without_term = norm.logpdf(estimate, scale=np.sqrt(np.array([variance, 0]) + 1 / 30))
    assert_allclose(
        compute_log_bayes_factor(estimate * information, information, variance),
        with_term - without_term,
    )


def test_the_spline_components_are_orthonormal_for_a_normal_input():
    values = get_demmler_reinsch_basis() @ evaluate_truncated_power_basis(
        truncnorm.ppf((np.arange(4096) + 0.5) / 4096, -INPUT_CLIP, INPUT_CLIP)
    )
    assert_allclose(values @ values.T / 4096, np.eye(len(values)), atol=0.05)


def make_working_data():
    rng = np.random.default_rng(0)
    return rng.uniform(-2.5, 2.5, (5, 64)), rng.uniform(0.2, 1, 64), rng.normal(size=64)


def test_product_statistics_are_the_score_and_weighted_variance():
    features, weight, negative_gradient = make_working_data()
    actual = score_product_terms(features, weight, negative_gradient, weight.sum())
    centred = features - np.average(features, 1, weight)[:, None]
    for j, k in zip(*np.tril_indices(5, -1), strict=True):
        product = centred[j] * centred[k]
        information = weight @ (product - np.average(product, weights=weight)) ** 2
        assert_allclose(
            actual[j, k], [negative_gradient @ product, information], rtol=1e-4, atol=1e-4
        )


def test_each_spline_component_adds_its_increment_to_the_joint_score_statistic():
    features, weight, negative_gradient = make_working_data()
    score, information = (
        score_spline_terms(
            features, weight, negative_gradient, weight.sum(), KNOTS, get_demmler_reinsch_basis()
        )
        .nonlinear_statistics[0]
        .T
    )
    values = get_demmler_reinsch_basis() @ evaluate_truncated_power_basis(features[0])
    matrix = values * weight @ values.T + (1 + RIDGE_FRACTION * weight.sum()) * np.eye(len(values))
    sums = values @ negative_gradient
    joint = [sums[:k] @ np.linalg.solve(matrix[:k, :k], sums[:k]) for k in range(2, 9)]
    assert_allclose(score**2 / information, np.diff(joint), rtol=1e-8)


def test_the_matched_normal_prior_shrinks_like_the_spike_and_slab_mixture():
    estimates, sampling_variance, variance, probabilities = (
        np.array([0.05, 0.3, 0.9, 0]),
        0.02,
        0.1,
        np.zeros(4),
    )
    statistics = np.c_[estimates / sampling_variance, np.full(4, 1 / sampling_variance)][
        :, None
    ].copy()
    prior = TermPrior(1.0, 0.0, np.array([[variance]]), np.ones(1))
    matched = update_term_probabilities(statistics, np.ones(4), probabilities, prior)
    present = 0.25 * norm.pdf(estimates, scale=np.sqrt(variance + sampling_variance))
    present /= present + 0.75 * norm.pdf(estimates, scale=np.sqrt(sampling_variance))
    assert_allclose(probabilities, present)
    assert_allclose(
        matched / (matched + sampling_variance), present * variance / (variance + sampling_variance)
    )


def test_the_linear_start_keeps_strong_effects_and_shrinks_noise_covariates():
    arguments = {"log_hazard": lambda a, *_: 0.8 * a, "p": 20}
    start, unpenalised = fit_start(**arguments), make_method("cox").fit(*make_sample(**arguments))
    assert start.weights[0, 0] == pytest.approx(0.8, abs=0.12)
    assert np.sum(start.weights[0, 1:] ** 2) < 0.4 * np.sum(unpenalised.coef[1:] ** 2)


@pytest.mark.parametrize(
    ("log_hazard", "expected"),
    [
        (lambda a, b, *_: a + 0.4 * b**2, [1]),
        (lambda a, b, *_: a + 0.7 * np.cos(3 * b), [1]),
        (lambda a, b, c, *_: a + 0.5 * b * c, [1, 2]),
    ],
    ids=["quadratic", "oscillating", "product"],
)
def test_inputs_with_nonlinear_effects_are_relevant(log_hazard, expected):
    start = fit_start(log_hazard)
    assert np.flatnonzero(compute_relevance(start) > 0.9).tolist() == expected
    selected, variance_fractions = select_hidden_inputs(start, skip=True)
    assert sorted(selected[np.argsort(-variance_fractions)[: len(expected)]]) == expected


def test_a_threshold_is_found_at_its_position():
    ((column, position, position_sd),) = find_thresholds(
        fit_start(lambda a, b, *_: 0.5 * a + 1.2 * (b > 0.4)), 8
    )
    assert column == 1
    assert position == pytest.approx(0.4, abs=0.15)
    assert position_sd < 0.15


def test_smooth_effects_are_rarely_classified_as_thresholds():
    starts = (fit_start(lambda a, b, *_: 0.7 * a + 0.4 * b**2, seed) for seed in range(20))
    assert sum(len(find_thresholds(start, 8)) for start in starts) <= 0.1 * 20 * 8


def test_only_a_skewed_covariate_gets_a_logarithm():
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=300), rng.lognormal(size=300), rng.random(300) < 0.05]
    inputs, features = fit_inputs(X, np.arange(300))
    (log,) = inputs.make_log_inputs(X, features)
    assert log.column == 1
    assert np.corrcoef(log.evaluate(X), np.log(X[:, 1]))[0, 1] > 0.98


def test_shrinkage_is_uniform_for_dense_effects_and_selective_for_sparse_ones():
    def compute_shrinkage_factors(estimates, sampling_variance=0.01):
        variances = np.full((1, len(estimates)), sampling_variance)
        update_linear_variances(variances, estimates[None] / 2, np.full(variances.shape, 0.5))
        return variances[0] / (variances[0] + sampling_variance)

    dense = compute_shrinkage_factors(np.linspace(-0.3, 0.3, 20))
    sparse = compute_shrinkage_factors(np.r_[np.linspace(-0.15, 0.15, 18), 1, -1])
    assert np.ptp(dense) < 0.2
    assert sparse[:18].max() < 0.3
    assert sparse[18:].min() > 0.9


def test_early_outliers_of_log_time_are_not_classified_as_a_nonlinear_effect():
    rng = np.random.default_rng(3)
    X = rng.normal(size=(300, 4))
    log_time = 0.5 * X[:, 0] + rng.normal(size=300)
    log_time[np.argsort(-np.abs(X[:, 1]))[:2]] -= 9
    outcomes = Outcomes(time=np.exp(log_time), cause=np.ones(300, bool))
    objective = BuckleyJames(outcomes, PenaltyOptions(), np.float64)
    assert (
        compute_relevance(fit_linear_start(objective, fit_inputs(X, objective.order)[1]))[1] < 0.5
    )
