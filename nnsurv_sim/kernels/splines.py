"""Cubic splines of single inputs, in the truncated power basis."""

import numpy as np

from nnsurv_sim.kernels.linalg import (
    OVERWRITE,
    UNIT_STRIDE,
    Array,
    allocate_aligned,
    allocating,
    allocation_free,
    combine_rows,
    get_padded_length,
    scale_columns,
)
from nnsurv_sim.kernels.simd import broadcast, clip, count_lanes, load, select_less, store

INPUT_CLIP = 3.0  # in SDs; splines are flat beyond, so that an outlier is not fitted as a curve
# Indices among an input's spline components, which start with the constant.
LINEAR_INDEX = 1
FIRST_NONLINEAR_INDEX = 2
BIN_CHUNK = 128  # patients per pass, so that their moments stay in the CPU cache


@allocation_free
def evaluate_truncated_powers(out: Array, x: Array, knots: Array) -> None:
    """Write the rows 1, x and max(x − knot, 0)³ for each knot, with x clipped first."""
    for i in range(0, len(x), count_lanes(x)):
        clipped = clip(load(x, i), INPUT_CLIP)
        store(out, (0, i), broadcast(x, 1.0))
        store(out, (1, i), clipped)
        for k in range(len(knots)):
            excess = select_less(clipped, knots[k], 0.0, clipped - knots[k])
            store(out, (k + 2, i), excess * excess * excess)


@allocating
def multiply_spline_factors(
    features: Array, knots: Array, coefficients: Array, pairs: Array
) -> Array:
    """Return one row for each pair of factor indices in `pairs`: the product of the two factors.

    `coefficients` is (inputs, components, truncated powers). Factor f is component f % components
    of input f // components.
    """
    (component_count, power_count), n = coefficients.shape[1:], features.shape[1]
    out = allocate_aligned(len(pairs), features)
    powers = allocate_aligned(power_count, features)
    second_factor = np.empty((1, n))
    for side in range(2):
        evaluated_input = -1
        for c in range(len(pairs)):
            j, component = divmod(pairs[c, side], component_count)
            if side and component == 0:  # the constant
                continue
            if j != evaluated_input:
                evaluate_truncated_powers(powers, features[j], knots)
                evaluated_input = j
            used_powers = powers[:FIRST_NONLINEAR_INDEX] if component == LINEAR_INDEX else powers
            factor = second_factor if side else out[c : c + 1]
            combine_rows(
                factor,
                coefficients[j, component],
                (power_count, UNIT_STRIDE),
                used_powers,
                OVERWRITE,
            )
            if side:
                scale_columns(out[c : c + 1], out[c : c + 1], second_factor[0])
    return out


@allocating
def sum_moments_by_bin(
    bins: Array, bin_count: int, columns: Array, weight: Array, residual: Array
) -> Array:
    """Return Σ residual·z and Σ weight·z² over each bin's patients, for each row z of `columns`.

    `bins` is (inputs, patients). The result has a row per input and bin, which holds the first sum
    for all z, then the second, then padding.
    """
    (p, n), m = bins.shape, len(columns)
    width = get_padded_length(2 * m)
    sums = np.zeros((p * bin_count, width), np.float32)
    moments = np.zeros((BIN_CHUNK, width), np.float32)
    for start in range(0, n, BIN_CHUNK):
        count = min(BIN_CHUNK, n - start)
        for c in range(m):
            for i in range(count):
                z = columns[c, start + i]
                moments[i, c] = residual[start + i] * z
                moments[i, m + c] = weight[start + i] * z * z
        for j in range(p):
            for i in range(count):
                row = j * bin_count + bins[j, start + i]
                for k in range(0, width, count_lanes(sums)):
                    store(sums, (row, k), load(sums, (row, k)) + load(moments, (i, k)))
    return sums
