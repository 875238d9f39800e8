"""Selection and shrinkage of a spline model's nonlinear terms and products.

Each pass updates every candidate's inclusion probability: from a score test if it is outside the
model, and from its posterior given the other terms if it is inside. Prior odds follow heredity:
they grow with the weights of the term's inputs, and with the number of such terms found so far.

Each nonlinear column is the product of two factors, and a factor is one spline component of one
input. In a column of a curve, the second factor is the constant component. The constants were
chosen on drawn designs.
"""

from typing import NamedTuple

import numpy as np

from nnsurv_sim.core.data import Floats, Ints
from nnsurv_sim.kernels.empirical_bayes import (
    Posterior,
    TermPrior,
    compute_heredity_weights,
    recover_score_statistics,
    update_term_probabilities,
)
from nnsurv_sim.kernels.score_tests import INFORMATION
from nnsurv_sim.kernels.splines import FIRST_NONLINEAR_INDEX, LINEAR_INDEX, multiply_spline_factors
from nnsurv_sim.methods.tuning.marginal_likelihood import (
    TERM_VARIANCE,
    compute_input_weights,
    make_features_with_intercept,
    update_linear_variances,
)
from nnsurv_sim.methods.tuning.screening import (
    CURVE_VARIANCES,
    KNOTS,
    LinearStart,
    ScoreTests,
    get_demmler_reinsch_basis,
)

# A curve is weak with probability 0.5. A weak curve has this fraction of TERM_VARIANCE.
WEAK_VARIANCE_RATIO = 0.22
# A curve is usually low-order: each higher component's variance decays by a further factor of
# LOW_ORDER_DECAY. With odds FULL_ORDER_ODDS there is no further decay.
LOW_ORDER_DECAY, FULL_ORDER_ODDS = 0.2, 0.4
# Prior expected numbers of curves and of products.
EXPECTED_CURVES, EXPECTED_PRODUCTS = 2.3, 1.2
# Weight of the number of terms found so far, against the prior expected number.
OBSERVED_COUNT_WEIGHT = 0.65
# A product's prior odds are multiplied by this for each of its nonlinear factors.
NONLINEAR_FACTOR_ODDS = 0.08
# Prior variance of a term's time trend, as a fraction of the term's variance.
TREND_VARIANCE_RATIO = 0.05
# Number of passes that select the terms and their variances.
SELECTION_PASSES = 5

# Bounds on cost. A column with fewer expected effective degrees of freedom is excluded.
MIN_EFFECTIVE_DF, MAX_SELECTED_COLUMNS = 0.02, 120
MAX_NONLINEAR_FACTORS = 8

COMPONENT_COUNT = len(KNOTS)
"""A factor's index is input_index * COMPONENT_COUNT + component_index."""
CONSTANT_COMPONENT = 0


class SplineFactors:
    """Each input's spline components, orthonormalised on the training set."""

    def __init__(self, score_tests: ScoreTests) -> None:
        self._coefficients = (
            np.sqrt(score_tests.weight_sum)
            * score_tests.curve_statistics.orthonormalisers
            @ get_demmler_reinsch_basis()
        )

    def compute_columns(self, features: Floats, pairs: Ints) -> Floats:
        """Return the product of each pair of factors, with shape (len(pairs), padded_count)."""
        return multiply_spline_factors(features, KNOTS, self._coefficients, pairs)


def format_term_name(pair: Ints, input_names: list[str]) -> str:
    """Return a column's term. s(x) is a curve, or a nonlinear factor within a product."""
    factors = [divmod(factor, COMPONENT_COUNT) for factor in pair.tolist()]
    return "*".join(
        f"s({input_names[j]})" if k >= FIRST_NONLINEAR_INDEX else input_names[j]
        for j, k in factors
        if k
    )


def _make_curve_prior() -> TermPrior:
    """Return the mixture prior of a curve: (weak or strong) × (low-order or full-order)."""
    low_order = CURVE_VARIANCES * LOW_ORDER_DECAY ** np.arange(len(CURVE_VARIANCES))
    variances = np.outer([WEAK_VARIANCE_RATIO, 1], [low_order, CURVE_VARIANCES]).reshape(4, -1)
    proportions = np.tile([1, FULL_ORDER_ODDS], 2)
    return TermPrior(
        EXPECTED_CURVES, OBSERVED_COUNT_WEIGHT, variances, proportions / proportions.sum()
    )


CURVE_PRIOR = _make_curve_prior()
PRODUCT_PRIOR = TermPrior(
    EXPECTED_PRODUCTS, OBSERVED_COUNT_WEIGHT, np.array([[TERM_VARIANCE]]), np.ones(1)
)


class Selection(NamedTuple):
    pairs: Ints
    """The two factor indices of each column."""
    columns: Floats
    variances: Floats
    """Prior variances, one row per output: those of `columns`, then those of the inputs."""
    posterior: Posterior


def select_terms(
    start: LinearStart, factors: SplineFactors, source_columns: list[int]
) -> Selection:
    """Select the nonlinear columns and their prior variances. Advances `start.irls`.

    `source_columns` gives each input's covariate. Inputs from one covariate form no product.
    """
    candidates, irls = _CandidateColumns(start, factors, source_columns), start.irls
    linear_variances, score_tests = start.variances, start.score_tests
    output_ratios = np.array([[1.0]] + [[TREND_VARIANCE_RATIO]] * (len(linear_variances) - 1))
    for pass_index in range(SELECTION_PASSES):
        if pass_index:
            irls.update_derivatives()
            score_tests = ScoreTests(start.features, irls)
        pairs, term_variances = candidates.select_columns(score_tests, linear_variances[0])
        column_count, columns = len(pairs), factors.compute_columns(start.features, pairs)
        features = make_features_with_intercept(start.features, reserved_rows=column_count)
        features[:column_count] = columns
        variances = np.concatenate([output_ratios * term_variances, linear_variances], axis=1)
        posterior = irls.take_step(features, variances)
        candidates.record_statistics(
            recover_score_statistics(
                posterior.weights[0], posterior.effective_df[0], term_variances
            )
        )
        update_linear_variances(variances, posterior.weights, posterior.effective_df, column_count)
        linear_variances = variances[:, column_count:]
    return Selection(pairs, columns, variances, posterior)


class _CandidateColumns:
    """All candidate columns: those of each input's curve, then the products."""

    def __init__(
        self, start: LinearStart, factors: SplineFactors, source_columns: list[int]
    ) -> None:
        input_count, score_tests = len(source_columns), start.score_tests
        # A product's factors are the inputs, and the first nonlinear components of the inputs with
        # the strongest nonlinear or linear effects.
        priority = (
            score_tests.nonlinear_log_bayes_factors[0]
            + start.weights[0] ** 2 * score_tests.weight_sum / 2
        )
        nonlinear_inputs = sorted(
            (-priority).argsort(kind="stable")[:MAX_NONLINEAR_FACTORS].tolist()
        )
        self._factor_inputs = np.array([*range(input_count), *nonlinear_inputs])
        components = np.array(
            [LINEAR_INDEX] * input_count + [FIRST_NONLINEAR_INDEX] * len(nonlinear_inputs)
        )
        factor_indices = self._factor_inputs * COMPONENT_COUNT + components
        factor_count = len(components)
        single_factors = np.array(
            [(factor, CONSTANT_COMPONENT) for factor in factor_indices.tolist()]
        )
        self._factor_values = factors.compute_columns(score_tests.features, single_factors)
        source = np.array(source_columns)[self._factor_inputs]
        odds = NONLINEAR_FACTOR_ODDS ** (components - LINEAR_INDEX)
        self._product_odds = (source[:, None] != source) * odds[:, None] * odds

        curves = [
            (j * COMPONENT_COUNT + k, CONSTANT_COMPONENT)
            for j in range(input_count)
            for k in range(FIRST_NONLINEAR_INDEX, COMPONENT_COUNT)
        ]
        products = np.empty((factor_count, factor_count, 2), int)
        products[..., 0] = np.minimum(factor_indices[:, None], factor_indices)
        products[..., 1] = np.maximum(factor_indices[:, None], factor_indices)
        self._pairs = np.concatenate([curves, products.reshape(-1, 2)])
        self._first_product = len(curves)
        self._curve_probabilities = np.zeros(input_count)
        self._product_probabilities = np.zeros((factor_count, factor_count))
        """Posterior inclusion probabilities, as of the last pass."""
        self._selected, self._selected_statistics = np.zeros(0, int), np.zeros((0, 2))

    def select_columns(
        self, score_tests: ScoreTests, linear_variances: Floats
    ) -> tuple[Ints, Floats]:
        """Return the factor pairs of the next fit's columns, and their prior variances."""
        test_results = (
            score_tests.curve_statistics.nonlinear_statistics,
            score_tests.test_products(self._factor_values),
        )
        statistics = np.concatenate(test_results, axis=None).reshape(-1, 2)
        statistics[self._selected] = self._selected_statistics
        curve_statistics = statistics[: self._first_product].reshape(
            len(self._curve_probabilities), -1, 2
        )
        product_statistics = statistics[self._first_product :].reshape(-1, 1, 2)

        curve_weights, product_weights = compute_heredity_weights(
            compute_input_weights(linear_variances),
            self._curve_probabilities,
            self._product_probabilities,
            self._factor_inputs,
            self._product_odds,
        )
        curve_variances = update_term_probabilities(
            curve_statistics, curve_weights, self._curve_probabilities, CURVE_PRIOR
        )
        product_variances = update_term_probabilities(
            product_statistics, product_weights, self._product_probabilities.ravel(), PRODUCT_PRIOR
        )

        variances = np.concatenate([curve_variances, product_variances])
        effective_df = variances * statistics[:, INFORMATION]
        (self._selected,) = (effective_df > MIN_EFFECTIVE_DF).nonzero()
        if len(self._selected) > MAX_SELECTED_COLUMNS:
            self._selected = np.sort(
                np.argsort(-effective_df, kind="stable")[:MAX_SELECTED_COLUMNS]
            )
        return self._pairs[self._selected], variances[self._selected]

    def record_statistics(self, statistics: Floats) -> None:
        """Store (score, information) of the selected columns, from the fit that included them."""
        self._selected_statistics = statistics
