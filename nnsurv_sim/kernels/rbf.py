"""Gaussian radial basis functions: values, k-means centres, and the gradient for tuning widths.

methods/rbf/tuning.py assembles the gradient of the marginal likelihood from the moments here.
"""

import numpy as np

from nnsurv_sim.kernels.compiler import kernel
from nnsurv_sim.kernels.empirical_bayes import Posterior
from nnsurv_sim.kernels.linalg import (
    OVERWRITE,
    UNIT_STRIDE,
    Array,
    allocate_aligned,
    allocating,
    allocation_free,
    combine_rows,
    get_padded_length,
    invert_cholesky_factor,
)
from nnsurv_sim.kernels.simd import (
    broadcast,
    count_lanes,
    exp,
    load,
    reduce_sum,
    select_less,
    store,
)


@allocation_free
def _compute_squared_distances(
    out: Array, features: Array, centre: Array, inverse_squared_width: Array
) -> None:
    for i in range(0, len(out), count_lanes(out)):
        sums = broadcast(out, 0.0)
        for j in range(len(features)):
            difference = load(features, (j, i)) - centre[j]
            sums += difference * inverse_squared_width[j] * difference
        store(out, i, sums)


@allocation_free
def evaluate_gaussians(
    out: Array, features: Array, centres: Array, inverse_squared_width: Array
) -> None:
    """out[c, i] = exp(−½ Σ_j inverse_squared_width[j] (features[j, i] − centres[c, j])²)"""
    for c in range(len(centres)):
        _compute_squared_distances(out[c], features, centres[c], inverse_squared_width)
        for i in range(0, out.shape[1], count_lanes(out)):
            # The floor keeps products of these from turning subnormal, which is slow.
            distance = load(out, (c, i))
            store(out, (c, i), exp(select_less(distance, 200.0, distance, 200.0) * -0.5))


@allocating
def compute_whitening(
    centres: Array, inverse_squared_width: Array, jitter: float
) -> tuple[Array, Array]:
    """Return Φ₀, the Gaussians at the centres, and L⁻¹ for Φ₀ + `jitter` · I = L Lᵀ.

    With features L⁻¹Φᵀ and w = L⁻ᵀθ, the regulariser wᵀΦ₀w becomes θᵀθ. The jitter is needed
    because wide Gaussians make Φ₀ numerically singular.
    """
    m, p = centres.shape
    features = np.zeros((p, get_padded_length(m)))
    values = np.empty((m, get_padded_length(m)))
    matrix = np.empty((m, m))
    for c in range(m):
        for j in range(p):
            features[j, c] = centres[c, j]
    evaluate_gaussians(values, features, centres, inverse_squared_width)
    for c in range(m):
        for other in range(c + 1):
            matrix[c, other] = values[c, other]
        matrix[c, c] += jitter
    return values, invert_cholesky_factor(matrix)


@allocating
def fit_k_means(
    features: Array,
    patient_count: int,
    centre_count: int,
    inverse_squared_width: Array,
    uniform_draws: Array,
    iteration_count: int,
) -> Array:
    """Return up to `centre_count` centres as (centres, inputs): k-means++, then Lloyd's algorithm.

    `uniform_draws` has one value in [0, 1) per centre.
    """
    p, padded_count = features.shape
    centres, sums = np.zeros((centre_count, p)), np.zeros((centre_count, p + 1))
    distance = np.zeros(padded_count)
    min_distance = np.zeros(padded_count)
    assignment = np.zeros(padded_count)
    seed_index = int(uniform_draws[0] * patient_count)
    for iteration in range(iteration_count):
        for c in range(centre_count):
            if iteration == 0:
                if c > 0:
                    seed_index = _sample_index(min_distance[:patient_count], uniform_draws[c])
                if seed_index < 0:  # every patient coincides with a centre
                    centre_count = c
                    break
                for j in range(p):
                    centres[c, j] = features[j, seed_index]
            _compute_squared_distances(distance, features, centres[c], inverse_squared_width)
            for i in range(0, padded_count, count_lanes(features)):
                candidate = load(distance, i)
                current = load(min_distance, i) if c > 0 else broadcast(features, np.inf)
                # The margin keeps rounding from deciding between equally near centres.
                store(
                    assignment,
                    i,
                    select_less(candidate, current * (1 - 1e-9), c, load(assignment, i)),
                )
                store(min_distance, i, select_less(candidate, current, candidate, current))
        for i in range(patient_count):
            c = int(assignment[i])
            sums[c, p] += 1
            for j in range(p):
                sums[c, j] += features[j, i]
        for c in range(centre_count):
            for j in range(p):
                centres[c, j] = sums[c, j] / sums[c, p] if sums[c, p] else centres[c, j]
                sums[c, j] = 0
            sums[c, p] = 0
    return centres[:centre_count]


@allocation_free
def _sample_index(weights: Array, uniform: float) -> int:
    """Return an index with probability proportional to its weight; −1 if all weights are zero."""
    remaining = 0.0
    for weight in weights:
        remaining += weight
    if remaining == 0:
        return -1
    remaining *= uniform
    for i in range(len(weights)):
        remaining -= weights[i]
        if remaining < 0:
            return i
    return len(weights) - 1


@kernel(vector_math=True)
def compute_weight_moments(
    posterior: Posterior, amplitudes: Array, m: int
) -> tuple[Array, Array, Array]:
    """Return, for the first `m` weights θ of each output:

    - −E[θ (all weights)ᵀ] and then θ, to multiply the rows of `posterior.weighted_design`;
    - the sum over outputs of E[θθᵀ]/amplitude − I;
    - the gradient by each log amplitude.
    """
    output_count, size = posterior.weights.shape
    moments, excess = np.zeros((output_count, m, size + 1)), np.zeros((m, m))
    amplitude_gradient = np.zeros(output_count)
    for r in range(output_count):
        weights = posterior.weights[r]
        for c in range(m):
            row = moments[r, c]
            for k in range(size):
                row[k] = -weights[c] * weights[k]
            for j in range(c, size):  # Σ = RᵀR, and R is lower triangular
                root = posterior.covariance_roots[r, j]
                multiplier = root[c]
                for k in range(size):
                    row[k] -= multiplier * root[k]
            row[size] = weights[c]
            for k in range(m):
                excess[c, k] -= row[k] / amplitudes[r]
            excess[c, c] -= 1
            amplitude_gradient[r] -= 0.5 * (row[c] / amplitudes[r] + 1)
    return moments, excess, amplitude_gradient


@allocating
def sum_moments_over_patients(
    moments: Array, weighted_design: Array, values: Array, features: Array, centres: Array
) -> Array:
    """Return, for each input j, Σ_c Σ_i (∂/∂φ_c(x_i)) φ_c(x_i) (x_ij − c_j)².

    That derivative is the sum over outputs of `moments` @ `weighted_design`, times the square root
    of the Hessian diagonal.
    """
    output_count, m, size = moments.shape
    value_gradient = allocate_aligned(output_count * m, features).reshape(
        output_count, m, features.shape[1]
    )
    for r in range(output_count):
        combine_rows(
            value_gradient[r],
            moments[r].reshape(-1),
            (size, UNIT_STRIDE),
            weighted_design[r],
            OVERWRITE,
        )
    moment_sums, weight = np.zeros(len(features)), np.empty(features.shape[1], features.dtype)
    for c in range(m):
        for i in range(0, len(weight), count_lanes(weight)):
            sums = broadcast(weight, 0.0)
            for r in range(output_count):  # the weighted intercept row is that square root
                sums += load(value_gradient, (r, c, i)) * load(weighted_design, (r, size - 2, i))
            store(weight, i, sums * load(values, (c, i)))
        for j in range(len(features)):
            sums = broadcast(weight, 0.0)
            for i in range(0, len(weight), count_lanes(weight)):
                difference = load(features, (j, i)) - centres[c, j]
                sums += difference * difference * load(weight, i)
            moment_sums[j] += reduce_sum(sums)
    return moment_sums


@allocating
def sum_moments_over_centres(value_gradient: Array, values: Array, centres: Array) -> Array:
    """Return the same sums over pairs of centres. `value_gradient` and `values` are symmetric."""
    moment_sums = np.zeros(centres.shape[1])
    for c in range(len(centres)):
        for other in range(c):
            weight = 2 * value_gradient[c, other] * values[c, other]
            for j in range(len(moment_sums)):
                difference = centres[c, j] - centres[other, j]
                moment_sums[j] += weight * difference * difference
    return moment_sums
