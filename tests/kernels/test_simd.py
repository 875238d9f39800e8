"""The SIMD functions and the small array kernels, against numpy."""

import re

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose

from nnsurv_sim.kernels import simd
from nnsurv_sim.kernels.hazards import accumulate_log_sum_exp, evaluate_shifted_steps
from nnsurv_sim.kernels.linalg import add_products, get_padded_length, multiply_matrices
from nnsurv_sim.kernels.rbf import fit_k_means
from nnsurv_sim.kernels.simd import count_lanes, load, store


@numba.njit
def compute_exp_log_tanh(x):
    out = np.empty((3, len(x)), x.dtype)
    for i in range(0, len(x), count_lanes(x)):
        store(out, (0, i), simd.exp(load(x, i)))
        store(out, (1, i), simd.log(load(out, (0, i))))
        store(out, (2, i), simd.tanh(load(x, i)))
    return out


@pytest.mark.parametrize(
    ("dtype", "limit", "tolerance", "tanh_tolerance"),
    [("f4", 59, 5e-7, 1e-5), ("f8", 599, 1e-15, 1e-15)],
)
def test_elementary_functions_match_numpy(dtype, limit, tolerance, tanh_tolerance):
    x = np.r_[np.linspace(-limit, limit, 1600), np.linspace(-7, 7, 1599), np.nan].astype(dtype)
    exp, log, tanh = compute_exp_log_tanh(x)
    assert_allclose(exp, np.exp(x.astype(float)), rtol=tolerance)
    assert_allclose(log, np.log(exp.astype(float)), rtol=tolerance, atol=tolerance)
    assert_allclose(tanh, np.tanh(x.astype(float)), rtol=0, atol=tanh_tolerance)


def test_simd_functions_compile_to_vector_instructions():
    compute_exp_log_tanh(x := np.ones(16, "f4"))
    assembly = compute_exp_log_tanh.inspect_asm((numba.typeof(x),))
    assert re.search(r"divps|fdiv\s+v\d+\.4s|fdiv\.4s", assembly)  # x86 or ARM
    assert not re.search(r"divss|\b_?(expf|logf|tanhf)\b", assembly)


@pytest.mark.parametrize(("left_rows", "right_rows", "n"), [(1, 1, 16), (7, 3, 48), (8, 9, 2064)])
def test_products_match_numpy(left_rows, right_rows, n):
    rng = np.random.default_rng(n)
    a, b, w = (
        rng.normal(size=shape)
        for shape in [(left_rows, n), (right_rows, n), (left_rows, right_rows)]
    )
    assert_allclose(multiply_matrices(w, b), w @ b, atol=1e-12)
    add_products(out := np.ones(left_rows * right_rows), right_rows, a, b, False)
    assert_allclose(out, 1 + (a @ b.T).ravel(), atol=1e-10)


def test_k_means_finds_clusters_and_stops_at_the_distinct_points():
    rng = np.random.default_rng(1)
    means = np.array([[-9.0, 0], [0, 9], [9, 0]])
    features = np.zeros((2, get_padded_length(90)))
    features[:, :90] = np.tile(means, (30, 1)).T
    assert len(fit_k_means(features, 90, 8, np.ones(2), rng.random(8), 3)) == 3
    features[:, :90] += rng.normal(0, 0.3, (2, 90))
    centres = fit_k_means(features, 90, 3, np.ones(2), rng.random(3), 3)
    assert_allclose(
        centres[centres[:, 0].argsort()], features.T[:90].reshape(30, 3, 2).mean(axis=0)
    )


def test_log_sum_exp_matches_numpy_beyond_the_range_of_floats():
    logs = np.r_[-np.inf, np.random.default_rng(2).normal(0, [[1], [900]], (2, 40)).ravel()]
    assert_allclose(accumulate_log_sum_exp(logs), np.logaddexp.accumulate(logs), rtol=1e-13)


@pytest.mark.parametrize("edge_count", [0, 1, 2, 7, 8, 33])
def test_shifted_steps_match_searchsorted_also_at_the_edges(edge_count):
    edges, values = np.arange(edge_count) // 2 * 1.0, np.linspace(1, 0, edge_count + 1)
    points, shifts = np.arange(-2.0, 20), np.array([0, 0.5, 3])
    expected = values[edges.searchsorted(points[:, None] - shifts, side="right")]
    assert np.array_equal(evaluate_shifted_steps(edges, values, points, shifts), expected)
