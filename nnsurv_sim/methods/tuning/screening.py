"""Screening for nonlinear effects: a shrunken linear fit, then score tests for the terms it omits.

The tests give Bayes factors for spline components, products and threshold effects. They determine
the threshold inputs, and each input's relevance to a hidden layer.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from math import exp, log

import numpy as np

from nnsurv_sim.core.data import Floats, Ints
from nnsurv_sim.kernels.linalg import multiply_matrices
from nnsurv_sim.kernels.score_tests import (
    MAX_LOG_BAYES_FACTOR,
    SplineScoreTests,
    average_product_bayes_factors,
    compute_log_bayes_factor,
    compute_nonlinearity_bayes_factors,
    compute_working_residuals,
    score_product_terms,
    score_spline_terms,
    score_thresholds,
)
from nnsurv_sim.kernels.simd import PADDING
from nnsurv_sim.kernels.splines import FIRST_NONLINEAR_INDEX, INPUT_CLIP, evaluate_truncated_powers
from nnsurv_sim.methods.objectives.base import Objective
from nnsurv_sim.methods.tuning.marginal_likelihood import (
    EXPECTED_NONLINEAR_INPUTS,
    HIGHER_ORDER_ODDS,
    HIGHER_ORDER_VARIANCE_RATIO,
    PRODUCT_ODDS,
    TERM_VARIANCE,
    THRESHOLD_ODDS,
    IrlsState,
    compute_input_weights,
    make_features_with_intercept,
    update_linear_variances,
)

LINEAR_START_STEPS = 3

KNOTS = np.array([-2.6, -1.5, -0.8, -0.25, 0.25, 0.8, 1.5, 2.6])
CURVE_VARIANCES = TERM_VARIANCE * HIGHER_ORDER_VARIANCE_RATIO ** np.arange(
    len(KNOTS) - FIRST_NONLINEAR_INDEX
)
"""Prior variance of each nonlinear spline component."""

THRESHOLD_VARIANCE = 1.0  # prior variance of the log hazard ratio across a threshold

MAX_SCORE_TEST_PATIENTS = 20_000

# With fewer events, growth rarely finds anything, and would double the time of a fit.
MIN_GROWTH_EVENTS = 200
MAX_GROWTH_INPUTS = 64

# Bounds on cost. An input below MIN_RELEVANCE has a negligible effect on the fit. A hidden layer
# gets at most one input per EVENTS_PER_INPUT events, within the two limits.
MIN_RELEVANCE = 0.1
MIN_INPUT_LIMIT, MAX_INPUT_LIMIT, EVENTS_PER_INPUT = 12, 32, 40


@dataclass
class LinearStart:
    """The linear fit from which tuning starts."""

    features: Floats
    """Standardised inputs, with shape (input_count, padded_count)."""
    irls: IrlsState
    weights: Floats
    """Shape (output_count, input_count)."""
    variances: Floats
    """Prior variances of `weights`."""

    @cached_property
    def score_tests(self) -> "ScoreTests":
        """Score tests at the linear fit. The first access must precede further `irls` steps."""
        return ScoreTests(self.features, self.irls)


def fit_linear_start(objective: Objective, features: Floats) -> LinearStart:
    """Step 1 of tuning: fit a linear model whose empirical Bayes prior shrinks noise covariates."""
    input_count, irls = len(features), IrlsState(objective)
    design = make_features_with_intercept(features)
    variances = np.full(
        (objective.output_count, input_count),
        min(TERM_VARIANCE, 1 / input_count),
    )
    for step in range(1, LINEAR_START_STEPS + 1):
        posterior = irls.take_step(design, variances)
        update_linear_variances(variances, posterior.weights, posterior.effective_df)
        if step == LINEAR_START_STEPS:
            irls.absorb_intercepts(posterior)
        irls.update_derivatives()
    return LinearStart(features, irls, posterior.weights[:, :input_count].copy(), variances)


def evaluate_truncated_power_basis(x: Floats) -> Floats:
    """Return the rows 1, x and one truncated cube per knot. `x` must be padded."""
    out = np.empty((len(KNOTS) + 2, len(x)))
    evaluate_truncated_powers(out, x, KNOTS)
    return out


@cache
def get_demmler_reinsch_basis() -> Floats:
    """Return the natural cubic spline components, as coefficients of the truncated power basis.

    The components are 1, x, and then nonlinear components of increasing roughness. They are the
    eigenfunctions of the roughness penalty ∫f''², orthonormal for a standard normal input (Demmler
    and Reinsch). Penalising a spline therefore amounts to giving each component a smaller prior
    variance than the previous one.
    """
    # A spline is linear beyond its knots if the cubes' coefficients c have Σc = Σc·knot = 0.
    natural_basis = np.zeros((len(KNOTS), len(KNOTS) + 2))
    natural_basis[:2, :2] = np.eye(2)
    natural_basis[2:, 2:] = np.linalg.svd(np.vander(KNOTS, 2).T)[2][2:]
    x = np.linspace(-INPUT_CLIP, INPUT_CLIP, 400)
    density = np.exp(-x * x / 2) / np.exp(-x * x / 2).sum()
    values = multiply_matrices(natural_basis, evaluate_truncated_power_basis(x))
    orthonormal = np.linalg.solve(np.linalg.cholesky(values * density @ values.T), natural_basis)
    second_derivatives = orthonormal[2:, 2:] @ np.maximum(x - KNOTS[:, None], 0)
    by_roughness = np.linalg.eigh(second_derivatives @ second_derivatives.T)[1].T @ orthonormal[2:]
    orthonormal[2:] = by_roughness * np.sign(by_roughness[:, 2:3])
    return orthonormal.astype(float)


class ScoreTests:
    """Score statistics of omitted terms, from the objective's derivatives by the shared output.

    Samples larger than MAX_SCORE_TEST_PATIENTS are subsampled systematically.
    """

    def __init__(self, features: Floats, irls: IrlsState) -> None:
        self.patient_count, self.features = irls.objective.patient_count, features
        gradient, hessian_diagonal = irls.gradient[0], irls.hessian_diagonal[0]
        if self.patient_count > MAX_SCORE_TEST_PATIENTS:
            stride = 1 + self.patient_count // MAX_SCORE_TEST_PATIENTS
            self.patient_count = self.patient_count // stride // PADDING * PADDING
            self.features, gradient, hessian_diagonal = (
                values[..., : self.patient_count * stride : stride].copy()
                for values in (features, gradient, hessian_diagonal)
            )
        gradient = irls.objective.get_score_test_gradient(gradient, hessian_diagonal)
        self.working_weights, self.negative_gradient, self.weight_sum = compute_working_residuals(
            gradient, hessian_diagonal
        )
        self.curve_statistics: SplineScoreTests = score_spline_terms(
            self.features,
            self.working_weights,
            self.negative_gradient,
            self.weight_sum,
            KNOTS,
            get_demmler_reinsch_basis(),
        )

    @cached_property
    def nonlinear_log_bayes_factors(self) -> Floats:
        """Log Bayes factors against a linear effect, with shape (2, input_count).

        Row 0 is for the first nonlinear component; row 1 includes the higher-order components.
        """
        return compute_nonlinearity_bayes_factors(
            self.curve_statistics.nonlinear_statistics, CURVE_VARIANCES
        )

    def test_products(self, columns: Floats) -> Floats:
        """Return (score, information) of `columns[j] * columns[k]`, for each k < j."""
        return score_product_terms(
            columns, self.working_weights, self.negative_gradient, self.weight_sum
        )


def compute_relevance(start: LinearStart) -> Floats:
    """Return each input's posterior probability of a nonlinear effect or an interaction."""
    tests, p = start.score_tests, len(start.features)
    weights = compute_input_weights(start.variances[0])
    weights /= weights.sum()
    first_order, higher_order = np.exp(
        np.minimum(tests.nonlinear_log_bayes_factors, MAX_LOG_BAYES_FACTOR)
    )
    products = average_product_bayes_factors(
        tests.test_products(tests.features), TERM_VARIANCE, weights
    )
    prior = weights * (p * EXPECTED_NONLINEAR_INPUTS / (p + EXPECTED_NONLINEAR_INPUTS))
    posterior = prior * (first_order + HIGHER_ORDER_ODDS * higher_order + PRODUCT_ODDS * products)
    return posterior / (1 + posterior) + 1e-9


def select_hidden_inputs(start: LinearStart, skip: bool) -> tuple[Ints, Floats]:
    """Return the sorted indices of the hidden layer's inputs, and their prior variance fractions.

    The fraction is relevance² / (1 + Σ relevance).
    """
    relevance, event_count = compute_relevance(start), start.irls.objective.event_count
    max_inputs = min(max(event_count // EVENTS_PER_INPUT, MIN_INPUT_LIMIT), MAX_INPUT_LIMIT)
    if not skip:  # linear effects must pass through the hidden layer too
        linear = start.variances[0] / start.variances[0].max()
        relevance, max_inputs = np.maximum(relevance, np.sqrt(linear)), len(relevance)
    ranked = (-relevance).argsort(kind="stable")[:max_inputs]
    selected = ranked[relevance[ranked] >= min(MIN_RELEVANCE, relevance[ranked[0]])]
    selected.sort()
    relevance = relevance[selected]
    return selected, relevance * relevance / (1 + relevance.sum())


def select_growth_inputs(start: LinearStart, max_count: int = MAX_GROWTH_INPUTS) -> Ints:
    """Return all inputs, or the `max_count` with the most evidence of an effect of any kind."""
    if len(start.features) <= max_count:
        return np.arange(len(start.features))
    priority = compute_relevance(start) + np.sqrt(start.variances[0] / start.variances[0].max())
    return np.sort((-priority).argsort(kind="stable")[:max_count])


def find_thresholds(start: LinearStart, candidate_count: int) -> list[tuple[int, float, float]]:
    """Return (input index, posterior mean, posterior SD) of the position of each threshold effect.

    For each of the first `candidate_count` inputs, a threshold at an unknown position is compared
    with no effect, a linear effect and both spline alternatives. It is returned if its posterior
    probability exceeds 0.5. Smooth terms need a large sample to approximate a threshold.
    """
    tests, linear_weights = start.score_tests, start.weights[0]
    orders = tests.features[:candidate_count, : tests.patient_count].argsort(axis=1)
    threshold_statistics = score_thresholds(
        tests.features,
        orders,
        tests.working_weights,
        tests.negative_gradient,
        linear_weights,
        THRESHOLD_VARIANCE,
    )
    linear_statistics = tests.curve_statistics.linear_statistics.tolist()
    nonlinear_factors = tests.nonlinear_log_bayes_factors.T.tolist()
    thresholds = []
    for j, (threshold, position, position_sd) in enumerate(threshold_statistics.tolist()):
        (score, information) = linear_statistics[j]
        (first_order, higher_order) = nonlinear_factors[j]
        score += linear_weights[j] * information  # the score without the fitted linear effect
        linear = compute_log_bayes_factor(score, information, TERM_VARIANCE)
        alternatives = (
            0,
            linear,
            linear + first_order,
            linear + higher_order + log(HIGHER_ORDER_ODDS),
        )
        maximum = max(alternatives)
        log_total = maximum + log(sum(exp(value - maximum) for value in alternatives))
        if threshold + log(THRESHOLD_ODDS) > log_total:
            thresholds.append((j, position, position_sd))
    return thresholds
