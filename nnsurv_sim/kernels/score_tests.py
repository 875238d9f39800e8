"""Score tests and Bayes factors for spline, product and threshold terms that a fit omits.

A term's statistics are its score and its information, at `SCORE` and `INFORMATION` on the last
axis.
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
    allocation_free,
    combine_rows,
    dot,
    invert_cholesky_factor,
    scale_columns,
)
from nnsurv_sim.kernels.simd import count_lanes, load, store
from nnsurv_sim.kernels.splines import FIRST_NONLINEAR_INDEX, INPUT_CLIP, evaluate_truncated_powers

SCORE, INFORMATION = range(2)
# Times the total weight: damps the components that a binary or coarse input cannot identify.
RIDGE_FRACTION = 1e-3
MAX_LOG_BAYES_FACTOR = 40.0  # against overflow


@allocation_free
def compute_log_bayes_factor(score: float, information: float, variance: float) -> float:
    """Return the log Bayes factor for adding a term whose coefficient has the prior N(0,
    `variance`).
    """
    variance_ratio = 1 + variance * information
    return 0.5 * (score * score * variance / variance_ratio - np.log(variance_ratio))


@allocating
def compute_working_residuals(
    gradient: Array, hessian_diagonal: Array
) -> tuple[Array, Array, float]:
    """Return the working weights, the residuals and the sum of the weights.

    The weights are `hessian_diagonal`, at least 1e-9. The residuals are the negative `gradient`,
    centred to sum to zero.
    """
    weight = np.empty(len(gradient))
    residual = np.empty(len(gradient))
    weight_sum = 0.0
    gradient_sum = 0.0
    for i in range(len(gradient)):
        weight[i] = max(hessian_diagonal[i], 1e-9)
        weight_sum += weight[i]
        gradient_sum += gradient[i]
    for i in range(len(gradient)):
        residual[i] = weight[i] * (gradient_sum / weight_sum) - gradient[i]
    return weight, residual, weight_sum


class SplineScoreTests(NamedTuple):
    """Results by input. Each spline component is tested given the components before it."""

    orthonormalisers: Array  # the matrix that makes the components orthonormal
    linear_statistics: Array
    nonlinear_statistics: Array  # of each nonlinear component


@allocating
def score_spline_terms(
    features: Array,
    weight: Array,
    residual: Array,
    weight_sum: float,
    knots: Array,
    components: Array,
) -> SplineScoreTests:
    """Test a spline of each row of `features`, given the results of `compute_working_residuals`.

    `components` has one row of truncated power coefficients for each of 1, x and the nonlinear
    components.
    """
    p, (count, size), ridge = len(features), components.shape, 1 + RIDGE_FRACTION * weight_sum
    powers = allocate_aligned(size, features)
    values = allocate_aligned(count, features)
    weighted = allocate_aligned(count, features)
    orthonormalisers, scores = np.empty((p, count, count)), np.empty(count)
    linear, statistics = np.empty((p, 2)), np.empty((p, count - FIRST_NONLINEAR_INDEX, 2))
    for j in range(p):
        evaluate_truncated_powers(powers, features[j], knots)
        combine_rows(values, components.reshape(-1), (size, UNIT_STRIDE), powers, OVERWRITE)
        scale_columns(weighted, values, weight)
        products = np.zeros(count * count)
        add_products(products, count, weighted, values, LOWER_TRIANGLE)
        for k in range(count):
            products[k * count + k] += ridge
            scores[k] = dot(values[k], residual)
        root = invert_cholesky_factor(products.reshape(count, count))
        for k in range(count):
            statistic = 0.0
            for earlier in range(count):
                orthonormalisers[j, k, earlier] = root[k, earlier]
                statistic += root[k, earlier] * scores[earlier]
            entry = (
                linear[j] if k < FIRST_NONLINEAR_INDEX else statistics[j, k - FIRST_NONLINEAR_INDEX]
            )
            entry[INFORMATION] = max(
                1 / (root[k, k] * root[k, k]) - ridge * (k >= FIRST_NONLINEAR_INDEX), 0.0
            )
            entry[SCORE] = statistic * np.sqrt(entry[INFORMATION])
    return SplineScoreTests(orthonormalisers, linear, statistics)


@allocating
def compute_nonlinearity_bayes_factors(statistics: Array, variances: Array) -> Array:
    """Return (2, inputs) log Bayes factors against a linear effect.

    Row 0 is for the first nonlinear component alone, and row 1 for all of them.
    """
    factors = np.zeros((2, len(statistics)))
    for j in range(len(statistics)):
        for k in range(len(variances)):
            score, information = statistics[j, k, SCORE], statistics[j, k, INFORMATION]
            factors[1, j] += compute_log_bayes_factor(score, information, variances[k])
            if k == 0:
                factors[0, j] = factors[1, j]
    return factors


@allocating
def score_product_terms(columns: Array, weight: Array, residual: Array, weight_sum: float) -> Array:
    """Return the statistics of the product of the centred rows j and k of `columns`, for k < j."""
    q, n = columns.shape
    workspace = np.empty((2 * q + 2, n), np.float32)  # faster, and precise enough for a test
    x, weighted, weight32, residual32 = workspace[:q], workspace[q:-2], workspace[-2], workspace[-1]
    for i in range(n):
        weight32[i], residual32[i] = weight[i], residual[i]
    for j in range(q):
        for i in range(n):
            x[j, i] = min(max(columns[j, i], -INPUT_CLIP), INPUT_CLIP)
        centre = dot(x[j], weight32) / weight_sum
        for i in range(0, n, count_lanes(x)):
            store(x, (j, i), load(x, (j, i)) - centre)

    sums = np.zeros((3, q * q), np.float32)
    scores, means, squares = sums[0], sums[1], sums[2]
    scale_columns(weighted, x, residual32)
    add_products(scores, q, weighted, x, LOWER_TRIANGLE)
    scale_columns(weighted, x, weight32)
    add_products(means, q, weighted, x, LOWER_TRIANGLE)
    for j in range(q):
        scale_columns(x[j : j + 1], x[j : j + 1], x[j])
    scale_columns(weighted, x, weight32)
    add_products(squares, q, weighted, x, LOWER_TRIANGLE)

    statistics = np.zeros((q, q, 2))
    for j in range(q):
        for k in range(j):
            index = j * q + k
            statistics[j, k, SCORE] = scores[index]
            statistics[j, k, INFORMATION] = max(
                squares[index] - means[index] * means[index] / weight_sum, 0.0
            )
    return statistics


@allocating
def average_product_bayes_factors(
    statistics: Array, variance: float, partner_weights: Array
) -> Array:
    """Return, for each input, the Bayes factors of its products averaged with `partner_weights`."""
    averages = np.zeros(len(partner_weights))
    for j in range(len(partner_weights)):
        for k in range(j):
            factor = compute_log_bayes_factor(
                statistics[j, k, SCORE], statistics[j, k, INFORMATION], variance
            )
            factor = np.exp(min(factor, MAX_LOG_BAYES_FACTOR))
            averages[j] += factor * partner_weights[k]
            averages[k] += factor * partner_weights[j]
    return averages


TRIM_FRACTION = 0.04  # of the patients at either end, among whom no threshold is sought
MAX_THRESHOLDS = 100
MODE_WINDOW = 10  # in candidates around the best one; another threshold may lie beyond


@allocating
def score_thresholds(
    features: Array,
    orders: Array,
    weight: Array,
    residual: Array,
    linear_effects: Array,
    variance: float,
) -> Array:
    """Test each input for a threshold effect at an unknown value. Returns (inputs, 3).

    The columns are the log Bayes factor against no effect, averaged over thresholds (−∞ if there is
    no candidate), and the posterior mean and SD of the threshold. `orders` sorts each input's
    patients. The fitted `linear_effects` are first added back to the residuals.
    """
    p, n = orders.shape
    results, candidates = np.zeros((p, 3)), np.empty((MAX_THRESHOLDS, 4))
    weight_sum = 0.0
    for i in range(n):
        weight_sum += weight[i]
    for j in range(p):
        x, order, centre = features[j], orders[j], 0.0
        for i in range(n):
            centre += weight[i] * x[i] / weight_sum
        # A candidate's columns: log Bayes factor, fraction of ranks covered, lower and upper value.
        count, best, weight_below, score, previous_rank = 0, 0, 0.0, 0.0, TRIM_FRACTION * n
        for rank in range(int((1 - TRIM_FRACTION) * n) - 1):
            i, next_value = order[rank], x[order[rank + 1]]
            weight_below += weight[i]
            score += residual[i] + weight[i] * linear_effects[j] * (x[i] - centre)
            # A binary input's linear effect already is a threshold effect.
            is_binary = x[i] == x[order[0]] and next_value == x[order[n - 1]]
            if next_value > x[i] and rank - previous_rank >= n / MAX_THRESHOLDS and not is_binary:
                candidates[count, 0] = compute_log_bayes_factor(
                    score, weight_below * (1 - weight_below / weight_sum), variance
                )
                candidates[count, 1] = (rank - previous_rank) / n
                candidates[count, 2], candidates[count, 3] = x[i], next_value
                best = count if candidates[count, 0] > candidates[best, 0] else best
                count, previous_rank = count + 1, rank
        total_mass = window_mass = mean = second_moment = 0.0
        for k in range(count):
            mass = candidates[k, 1] * np.exp(candidates[k, 0] - candidates[best, 0])
            total_mass += mass
            if abs(k - best) <= MODE_WINDOW:
                middle = (candidates[k, 2] + candidates[k, 3]) / 2
                spacing = candidates[k, 3] - candidates[k, 2]
                window_mass += mass
                mean += mass * middle
                second_moment += mass * (middle * middle + spacing * spacing / 12)
        results[j, 0] = candidates[best, 0] + np.log(total_mass) if count else -np.inf
        results[j, 1] = mean / window_mass
        results[j, 2] = np.sqrt(max(second_moment / window_mass - results[j, 1] ** 2, 1e-12))
    return results
