"""Empirical Bayes: the normal posterior of linear weights, and re-estimation of their priors.

`effective_df` is MacKay's γ: the fraction of a weight that the data, not the prior, determine.
"""

from typing import NamedTuple

import numpy as np

from nnsurv_sim.kernels.linalg import (
    LOWER_TRIANGLE,
    OVERWRITE,
    UNIT_STRIDE,
    Array,
    add_products,
    allocate_aligned,
    allocating,
    combine_rows,
    invert_cholesky_factor,
    scale_columns,
)
from nnsurv_sim.kernels.score_tests import INFORMATION, SCORE

FLOAT32_JITTER = 1e-5  # added to the diagonal, as the information is summed in float32
MAX_OUTPUT_STEP = 2.0  # the quadratic approximation fails far from where it was made
INTERCEPT_PENALTY = 1e-3  # on each output's intercept; small enough to leave it unconstrained


class Posterior(NamedTuple):
    """The normal posterior of each output's weights (first axis), with the intercept last."""

    weights: Array
    effective_df: Array  # γ
    covariance_roots: Array  # R, with Σ = RᵀR
    weighted_design: Array  # the features, then the working response, times √(Hessian diagonal)
    effective_parameter_count: float  # Σγ


@allocating
def compute_covariance_root(information: Array, variances: Array, effective_df: Array) -> Array:
    """Return R with RᵀR = Σ = (information + diag α)⁻¹. Writes γ = 1 − α diag Σ to `effective_df`.

    α is 1/`variances`, and `INTERCEPT_PENALTY` for any further weights. Reads the lower triangle of
    `information`.
    """
    m = len(effective_df)
    precision, penalties = np.empty((m, m)), np.empty(m)
    for j in range(m):
        penalties[j] = 1 / variances[j] if j < len(variances) else INTERCEPT_PENALTY
        for k in range(j):
            precision[j, k] = information[j, k]
        precision[j, j] = information[j, j] * (1 + FLOAT32_JITTER) + penalties[j]
        effective_df[j] = 1.0
    root = invert_cholesky_factor(precision)
    for j in range(m):
        for k in range(j + 1):
            effective_df[k] -= penalties[k] * root[j, k] * root[j, k]
    return root


@allocating
def take_ridge_step(
    features: Array, variances: Array, outputs: Array, gradient: Array, hessian_diagonal: Array
) -> Posterior:
    """Take one step of iteratively reweighted least squares under normal priors with `variances`.

    `features` is (m, padded patients) in float32, and ends with a row of ones. `gradient` and
    `hessian_diagonal` are the loss's derivatives by `outputs`, which are moved towards their
    posterior mean in place.
    """
    (m, n), output_count, parameter_count = features.shape, len(outputs), 0.0
    weights = np.zeros((output_count, m))
    effective_df = np.empty((output_count, m))
    roots = np.empty((output_count, m, m))
    weighted_design = allocate_aligned(output_count * (m + 1), features).reshape(
        output_count, m + 1, n
    )
    workspace = np.empty((1, n), np.float32)
    for r in range(output_count):
        root_weight, response = workspace[0], weighted_design[r, m]
        for i in range(n):
            root_weight[i] = np.sqrt(np.float32(max(hessian_diagonal[r, i], 1e-12)))
            response[i] = root_weight[i] * outputs[r, i] - gradient[r, i] / root_weight[i]
        scale_columns(weighted_design[r], features, root_weight)
        products = np.zeros((m + 1) * (m + 1), np.float32)
        add_products(products, m + 1, weighted_design[r], weighted_design[r], LOWER_TRIANGLE)
        root = compute_covariance_root(
            products.reshape(m + 1, m + 1), variances[r], effective_df[r]
        )

        for j in range(m):  # weights = RᵀR times the response's products
            projected = 0.0
            for k in range(m):
                roots[r, j, k] = root[j, k]
                projected += root[j, k] * products[m * (m + 1) + k]
            for k in range(j + 1):
                weights[r, k] += projected * root[j, k]
        float32_weights, fitted = products, workspace
        for j in range(m):
            float32_weights[j] = weights[r, j]
            parameter_count += effective_df[r, j]
        combine_rows(fitted, float32_weights, (m, UNIT_STRIDE), features, OVERWRITE)
        for i in range(n):
            outputs[r, i] += min(
                max(fitted[0, i] - outputs[r, i], -MAX_OUTPUT_STEP), MAX_OUTPUT_STEP
            )
    return Posterior(weights, effective_df, roots, weighted_design, parameter_count)


EM_ITERATIONS = 8


class EffectPrior(NamedTuple):
    """Two priors for a set of weights of which few, or many, may matter.

    One is a scale mixture of normals. The other is a single normal, which is a ridge.
    """

    component_variances: Array  # ascending
    prior_count: float  # of each mixture component
    ridge_odds: float  # prior odds of the ridge against the mixture


@allocating
def refit_variances(
    variances: Array, weights: Array, effective_df: Array, first_column: int, prior: EffectPrior
) -> None:
    """Replace each output's `variances`, from `first_column` on, by empirical Bayes estimates.

    `weights` and `effective_df` were fitted under `variances`, and imply an unpenalised estimate
    and a noise variance for each weight. Both priors are fitted to those and averaged by marginal
    likelihood. Each new variance shrinks its weight as that average does.
    """
    for r in range(len(variances)):
        _refit_output_variances(
            variances[r, first_column:],
            weights[r, first_column:],
            effective_df[r, first_column:],
            prior,
        )


@allocating
def _refit_output_variances(
    variances: Array, weights: Array, effective_df: Array, prior: EffectPrior
) -> None:
    p = len(variances)
    squares, noise, ridge_variance = np.empty(p), np.empty(p), 0.0
    for j in range(p):
        df = min(max(effective_df[j], 1e-6), 1 - 1e-6)
        squares[j], noise[j] = (weights[j] / df) ** 2, variances[j] * (1 - df) / df
        ridge_variance += (squares[j] - noise[j]) / p
    ridge_variance = max(ridge_variance, prior.component_variances[0])
    shrinkage, log_bayes_factor = _fit_mixture(
        squares, noise, prior.component_variances, prior.prior_count
    )
    for j in range(p):
        log_bayes_factor -= _compute_log_density(squares[j], ridge_variance + noise[j])
    ridge_probability = prior.ridge_odds / (prior.ridge_odds + np.exp(min(log_bayes_factor, 50.0)))
    for j in range(p):
        shrinkage[j] += ridge_probability * (noise[j] / (ridge_variance + noise[j]) - shrinkage[j])
        variances[j] = noise[j] * (1 - shrinkage[j]) / shrinkage[j]


@allocating
def _compute_log_density(square: float, variance: float) -> float:
    return -0.5 * (square / variance + np.log(variance))


@allocating
def _fit_mixture(
    squares: Array, noise: Array, component_variances: Array, prior_count: float
) -> tuple[Array, float]:
    """Return the fraction by which each estimate is shrunk, and the log marginal likelihood.

    The mixing proportions are estimated by EM, with `prior_count` added to each component.
    """
    p, m = len(squares), len(component_variances)
    posterior, likelihood, log_marginal = np.empty((p, m)), np.empty((p, m)), 0.0
    for j in range(p):
        widest_log_density = _compute_log_density(squares[j], component_variances[m - 1] + noise[j])
        log_marginal += widest_log_density
        for k in range(m):  # relative to the widest, against underflow
            likelihood[j, k] = np.exp(
                _compute_log_density(squares[j], component_variances[k] + noise[j])
                - widest_log_density
            )
    proportions, marginal, shrinkage = np.empty(m), np.empty(p), np.zeros(p)
    for iteration in range(EM_ITERATIONS):
        for k in range(m):
            proportions[k] = prior_count
            for j in range(p if iteration else 0):
                proportions[k] += posterior[j, k]
        for j in range(p):
            marginal[j] = 0.0
            for k in range(m):
                marginal[j] += proportions[k] * likelihood[j, k]
            for k in range(m):
                posterior[j, k] = proportions[k] * likelihood[j, k] / marginal[j]
    for j in range(p):
        log_marginal += np.log(marginal[j] / (p + m * prior_count))
        for k in range(m):
            shrinkage[j] += posterior[j, k] * noise[j] / (component_variances[k] + noise[j])
    return shrinkage, log_marginal


MAX_PRIOR_PROBABILITY = 0.8  # the cap on a term's prior inclusion probability


class TermPrior(NamedTuple):
    """The spike-and-slab prior of one kind of spline term: curves, or products.

    Each hypothesis about a present term, such as weak or strong, gives its columns a normal prior.
    """

    expected_count: float  # the prior number of terms
    adaptation: float  # the weight of the number found so far, against `expected_count`
    variances: Array  # (hypotheses, columns), if a term is present
    hypothesis_probabilities: Array


@allocating
def compute_heredity_weights(
    main_weights: Array,
    curve_probability: Array,
    product_probability: Array,
    input_index: Array,
    allowed: Array,
) -> tuple[Array, Array]:
    """Return the relative prior weights of the curves, and those of the products (flattened).

    An input's weight is its entry of `main_weights`, plus up to 1 for the inclusion probabilities
    of its other terms. Product (j, k) multiplies the inputs `input_index[j]` and `input_index[k]`.
    """
    p, q = len(main_weights), len(input_index)
    product_totals, curve_weights, product_weights = np.zeros(p), np.empty(p), np.zeros((q, q))
    for j in range(q):
        for k in range(j):
            product_totals[input_index[j]] += product_probability[j, k]
            product_totals[input_index[k]] += product_probability[j, k]
    for i in range(p):
        curve_weights[i] = main_weights[i] + min(product_totals[i], 1.0)
    for j in range(q):
        for k in range(j):
            product_weights[j, k] = allowed[j, k]
            for i in (input_index[j], input_index[k]):
                product_weights[j, k] *= main_weights[i] + min(
                    product_totals[i] + curve_probability[i] - product_probability[j, k], 1.0
                )
    return curve_weights, product_weights.reshape(-1)


@allocating
def update_term_probabilities(
    statistics: Array, weights: Array, probability: Array, prior: TermPrior
) -> Array:
    """Update each term's inclusion `probability` in place, and return each column's prior variance.

    `statistics` is (terms, columns, 2): each column's score and information given the other terms.
    The expected number of terms lies between `prior.expected_count` and the number of other terms
    found, and is divided in proportion to `weights`. The returned normal prior shrinks a column as
    the posterior mixture of the hypotheses would.
    """
    term_count, column_count = statistics.shape[:2]
    matched_variances = np.zeros(term_count * column_count)
    posterior = np.empty(len(prior.hypothesis_probabilities))
    found_count = weight_sum = 0.0
    for t in range(term_count):
        found_count += probability[t]
        weight_sum += weights[t]
    for t in range(term_count):
        if weights[t] == 0:
            continue
        excess_count = found_count - probability[t] - prior.expected_count
        expected_count = prior.expected_count + prior.adaptation * excess_count
        prior_probability = min(expected_count * weights[t] / weight_sum, MAX_PRIOR_PROBABILITY)
        prior_odds, posterior_odds = prior_probability / (1 - prior_probability), 0.0
        for h in range(len(posterior)):
            factor = _compute_bayes_factor(statistics[t], prior.variances[h])
            posterior[h] = prior_odds * prior.hypothesis_probabilities[h] * factor
            posterior_odds += posterior[h]
        probability[t] = posterior_odds / (1 + posterior_odds)
        for c in range(column_count):
            numerator, denominator = 0.0, 1.0
            for h in range(len(posterior)):
                variance_ratio = 1 + prior.variances[h, c] * statistics[t, c, INFORMATION]
                numerator += posterior[h] * prior.variances[h, c] / variance_ratio
                denominator += posterior[h] / variance_ratio
            matched_variances[t * column_count + c] = numerator / denominator
    return matched_variances


@allocating
def _compute_bayes_factor(statistics: Array, variances: Array) -> float:
    exponent, determinant = 0.0, 1.0
    for c in range(len(variances)):
        variance_ratio = 1 + variances[c] * statistics[c, INFORMATION]
        exponent += (
            0.5 * statistics[c, SCORE] * statistics[c, SCORE] * variances[c] / variance_ratio
        )
        determinant *= variance_ratio
    # Compressed above 300, so that the hypotheses keep their order without overflow.
    exponent = exponent if exponent < 300 else 300 + 20 * np.log(exponent / 300)
    return np.exp(exponent) / np.sqrt(determinant)


@allocating
def recover_score_statistics(weights: Array, effective_df: Array, variances: Array) -> Array:
    """Return each column's (score, information), by removing its prior from its posterior."""
    statistics = np.empty((len(variances), 2))
    for c in range(len(variances)):
        df = min(max(effective_df[c], 1e-6), 1 - 1e-6)
        statistics[c, SCORE] = weights[c] / (variances[c] * (1 - df))
        statistics[c, INFORMATION] = df / (variances[c] * (1 - df))
    return statistics
