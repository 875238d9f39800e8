"""Standardisation of covariates, and merging of times that differ only by rounding error."""

import numpy as np

from nnsurv_sim.kernels.linalg import Array, allocating, get_padded_length
from nnsurv_sim.kernels.simd import broadcast, count_lanes, load, reduce_sum

# Patients per pass: few enough for the rows of a pass to stay in the CPU cache.
CHUNK_SIZE = 1024


@allocating
def standardise_features(X: Array, order: Array) -> tuple[Array, Array, Array]:
    """Return the columns of `X` as padded rows with mean 0 and SD 1, then the means and the SDs.

    Patients are taken in `order`. A column that is constant up to rounding gets SD 0 and a row of
    zeros.
    """
    n, p = X.shape
    features, means, sds = np.zeros((p, get_padded_length(n))), np.zeros(p), np.zeros(p)
    for start in range(0, n, CHUNK_SIZE):
        for j in range(p):
            origin = X[0, j]  # so that a constant column is exactly zero
            for i in range(np.uintp(start), np.uintp(min(start + CHUNK_SIZE, n))):
                features[j, i] = X[np.uintp(order[i]), j] - origin
    for j in range(p):
        sums = squares = broadcast(features, 0.0)
        for i in range(0, features.shape[1], count_lanes(features)):
            sums += load(features, (j, i))
        shift = reduce_sum(sums) / n
        for i in range(n):
            features[j, i] -= shift
        for i in range(0, features.shape[1], count_lanes(features)):
            squares += load(features, (j, i)) * load(features, (j, i))
        means[j] = X[0, j] + shift
        sd = np.sqrt(reduce_sum(squares) / max(n - 1, 1))
        sds[j] = sd if sd > 1e-14 * abs(means[j]) else 0.0
        inverse = 1 / sd if sds[j] > 0 else 0.0
        for i in range(n):
            features[j, i] *= inverse
    return features, means, sds


@allocating
def scale_features(X: Array, means: Array, sds: Array) -> Array:
    """Return the columns of `X` as padded rows, standardised by training `means` and `sds`."""
    n, p = X.shape
    features = np.zeros((p, get_padded_length(n)))
    for start in range(0, n, CHUNK_SIZE):
        for j in range(p):
            mean, inverse = means[j], 1 / sds[j]
            for i in range(np.uintp(start), np.uintp(min(start + CHUNK_SIZE, n))):
                features[j, i] = (X[i, j] - mean) * inverse
    return features


TIE_TOLERANCE = 1.5e-8  # relative; that of R's survival package
ZERO_TOLERANCE = 1e-13  # of the median time
ROUNDING_DIGITS = 7


@allocating
def merge_near_ties(time: Array, order: Array) -> Array:
    """Return a copy of `time` in which each run of near ties takes its smallest value.

    `order` sorts `time`. Near ties are times that differ only by rounding error, as differences of
    ages or dates do. If there are any, a time close to a short decimal is rounded to it, so that it
    equals that decimal typed as an evaluation time.
    """
    merged, absolute_tolerance = np.empty(len(time)), ZERO_TOLERANCE * time[order[len(order) // 2]]
    current, has_near_ties = -np.inf, False
    for i in order:
        if time[i] - current > TIE_TOLERANCE * time[i] + absolute_tolerance:
            current = time[i]
        has_near_ties |= current != time[i]
        merged[i] = current
    for i in range(len(time) if has_near_ties else 0):
        if merged[i] > absolute_tolerance:
            scale = 10.0 ** (ROUNDING_DIGITS - np.ceil(np.log10(merged[i])))
            rounded = np.rint(merged[i] * scale) / scale
            merged[i] = (
                rounded if abs(rounded - merged[i]) < TIE_TOLERANCE / 2 * rounded else merged[i]
            )
    return merged
