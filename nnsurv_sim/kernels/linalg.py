"""Matrix products and Cholesky factorisation.

The products take C arrays with one variable per row and one patient per column, padded to a
multiple of `PADDING` columns.
"""

from typing import Any

import numpy as np

from nnsurv_sim.kernels.compiler import kernel
from nnsurv_sim.kernels.simd import PADDING, broadcast, count_lanes, load, reduce_sum, store

# As numpy scalars, these do not make numba compile a kernel again for each literal value.
UNIT_STRIDE: Any = np.int64(1)
OVERWRITE: Any = np.False_
FULL_MATRIX: Any = np.False_
LOWER_TRIANGLE: Any = np.True_

Array = np.ndarray[Any, Any]
allocation_free = kernel(vector_math=False, allocates=False)
allocating = kernel(vector_math=False)


@allocating
def get_padded_length(count: int) -> int:
    """Round `count` up to a multiple of `PADDING`."""
    return (count + PADDING - 1) // PADDING * PADDING


def pad_rows(values: Array) -> Array:
    """Return a float64 copy of `values` (variables, patients), with each row padded with zeros."""
    padded = np.zeros((len(values), get_padded_length(values.shape[1])))
    padded[:, : values.shape[1]] = values
    return padded


@allocation_free
def combine_rows(
    out: Array, weights: Array, strides: tuple[int, int], rows: Array, accumulate: bool
) -> None:
    """out[u] = Σ_s w(u, s) rows[s], added to `out` if `accumulate`.

    w(u, s) is `weights[u * strides[0] + s * strides[1]]`, so either a matrix or its transpose.
    """
    out_stride, row_stride = strides
    unrolled_count = len(out) // 4 * 4
    zero = broadcast(out, 0.0)
    for i in range(0, out.shape[1], count_lanes(out)):
        for u in range(0, unrolled_count, 4):  # four sums at once share each load
            a = b = c = d = zero
            if accumulate:
                a, b = load(out, (u, i)), load(out, (u + 1, i))
                c, d = load(out, (u + 2, i)), load(out, (u + 3, i))
            for s in range(len(rows)):
                x, offset = load(rows, (s, i)), u * out_stride + s * row_stride
                a += x * weights[np.uintp(offset)]
                b += x * weights[np.uintp(offset + out_stride)]
                c += x * weights[np.uintp(offset + 2 * out_stride)]
                d += x * weights[np.uintp(offset + 3 * out_stride)]
            store(out, (u, i), a)
            store(out, (u + 1, i), b)
            store(out, (u + 2, i), c)
            store(out, (u + 3, i), d)
        for u in range(unrolled_count, len(out)):
            a = load(out, (u, i)) if accumulate else zero
            for s in range(len(rows)):
                a += load(rows, (s, i)) * weights[np.uintp(u * out_stride + s * row_stride)]
            store(out, (u, i), a)


@kernel(vector_math=False, inline=True, allocates=False)
def _add_totals(out: Array, first: int, stride: int, sums: tuple[Any, ...]) -> None:
    for k in range(len(sums)):
        out[np.uintp(first + k * stride)] += reduce_sum(sums[k])


@allocation_free
def add_products(out: Array, stride: int, left: Array, right: Array, lower_only: bool) -> None:
    """out[u * stride + s] += Σ_i left[u, i] right[s, i]; `lower_only` may skip where u < s."""
    zero, unrolled_count = broadcast(left, 0.0), len(left) // 4 * 4
    chunk_size = 64 * count_lanes(left)
    for start in range(0, left.shape[1], chunk_size):
        stop = min(start + chunk_size, left.shape[1])
        for u in range(0, unrolled_count, 4):  # eight sums at once hide the multiply-add latency
            count = u + 4 if lower_only else len(right)
            for s in range(0, count, 2):
                a = b = c = d = e = f = g = h = zero
                t = min(s + 1, count - 1)
                for i in range(start, stop, count_lanes(left)):
                    x, y = load(right, (s, i)), load(right, (t, i))
                    first, second = load(left, (u, i)), load(left, (u + 1, i))
                    third, fourth = load(left, (u + 2, i)), load(left, (u + 3, i))
                    a, b, c, d = a + x * first, b + x * second, c + x * third, d + x * fourth
                    e, f, g, h = e + y * first, f + y * second, g + y * third, h + y * fourth
                _add_totals(out, u * stride + s, stride, (a, b, c, d))
                if t > s:
                    _add_totals(out, u * stride + t, stride, (e, f, g, h))
        for u in range(unrolled_count, len(left)):
            for s in range(u + 1 if lower_only else len(right)):
                a = zero
                for i in range(start, stop, count_lanes(left)):
                    a += load(right, (s, i)) * load(left, (u, i))
                out[np.uintp(u * stride + s)] += reduce_sum(a)


@allocation_free
def scale_columns(out: Array, rows: Array, factors: Array) -> None:
    """out[s, i] = rows[s, i] factors[i]"""
    for s in range(len(rows)):
        for i in range(0, rows.shape[1], count_lanes(rows)):
            store(out, (s, i), load(rows, (s, i)) * load(factors, i))


@allocation_free
def dot(a: Array, b: Array) -> float:
    partial_sums = broadcast(a, 0.0)
    for i in range(0, len(a), count_lanes(a)):
        partial_sums += load(a, i) * load(b, i)
    return reduce_sum(partial_sums)


@allocating
def compute_linear_predictor(X: Array, coefficients: Array) -> Array:
    """Return X·b. Unlike with BLAS, equal rows give equal values, and so ties in the C-index."""
    result = np.zeros(len(X))
    for i in range(len(X)):
        total = 0.0
        for j in range(len(coefficients)):
            total += X[i, j] * coefficients[j]
        result[i] = total
    return result


def as_c_array(array: Array) -> Array:
    """Return a writable C-contiguous array, so that no kernel is recompiled for another layout."""
    return array if array.flags.carray else array.copy()


def multiply_matrices(weights: Array, rows: Array) -> Array:
    """Return `weights @ rows` in the precision of `rows`. Equal columns give equal results."""
    out = allocate_aligned(len(weights), rows)
    combine_rows(out, weights.astype(rows.dtype, "C").ravel(), (len(rows), 1), rows, False)
    return out


@allocating
def allocate_aligned(row_count: int, template: Array) -> Array:
    """Return uninitialised rows with the length and dtype of `template`'s.

    They start on a cache line, so that no vector load straddles two lines.
    """
    column_count = template.shape[1]
    buffer = np.empty(row_count * column_count + PADDING, template.dtype)
    start = -np.intp(buffer.ctypes.data) % 64 // buffer.itemsize
    return buffer[start : start + row_count * column_count].reshape(row_count, column_count)


@kernel(vector_math=True, inline=True, allocates=False)
def _dot_prefix(a: Array, b: Array, count: int) -> float:
    product = 0.0
    for k in range(count):
        product += a[k] * b[k]
    return product


@allocation_free
def factorise_cholesky(matrix: Array, min_pivot: float) -> int:
    """Overwrite the lower triangle of `matrix` with its Cholesky factor, and return the rank.

    A row is redundant, and its column of the factor is zero, if its pivot is at most `min_pivot`
    plus 1e-11 times its diagonal entry.
    """
    rank = 0
    for j in range(len(matrix)):
        pivot = matrix[j, j] - _dot_prefix(matrix[j], matrix[j], j)
        is_independent = pivot > 1e-11 * matrix[j, j] + min_pivot
        rank += is_independent
        matrix[j, j] = np.sqrt(pivot) if is_independent else 0.0
        inverse = 1 / matrix[j, j] if is_independent else 0.0
        for i in range(j + 1, len(matrix)):
            matrix[i, j] = (matrix[i, j] - _dot_prefix(matrix[i], matrix[j], j)) * inverse
    return rank


@allocation_free
def solve_cholesky(factor: Array, vector: Array) -> float:
    """Overwrite `vector` v with A⁻¹v (0 at redundant rows), given A's factor. Returns vᵀA⁻¹v."""
    quadratic_form = 0.0
    for j in range(len(vector)):
        remainder = vector[j] - _dot_prefix(factor[j], vector, j)
        vector[j] = remainder / factor[j, j] if factor[j, j] > 0 else 0.0
        quadratic_form += vector[j] * vector[j]
    for j in range(len(vector) - 1, -1, -1):
        value = vector[j] / factor[j, j] if factor[j, j] > 0 else 0.0
        vector[j] = value
        for k in range(j):
            vector[k] -= value * factor[j, k]
    return quadratic_form


@kernel(vector_math=True)
def invert_cholesky_factor(matrix: Array) -> Array:
    """Return L⁻¹ for `matrix` = L Lᵀ, with zeros in redundant rows. Overwrites `matrix`."""
    factorise_cholesky(matrix, 0.0)
    inverse = np.zeros(matrix.shape)
    for j in range(len(matrix)):
        if matrix[j, j] > 0:
            row = inverse[j]
            row[j] = 1 / matrix[j, j]
            for k in range(j):
                multiplier, earlier_row = matrix[j, k] * row[j], inverse[k]
                for i in range(k + 1):
                    row[i] -= multiplier * earlier_row[i]
    return inverse
