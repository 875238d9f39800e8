"""Clusters, constants drawn per replicate, and blocks."""

import re
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from nnsurv_sim import make_method
from nnsurv_sim.core.errors import InputError

CLUSTERED = """
n_train: 600
n_test: 600
covariates:
  x: normal
  u: {distribution: gamma, shape: 2, scale: 0.5, per: cluster, latent: true}
log_hazard: x + log(u)
"""


def compute_cluster_effects(data, truth):
    effects = pd.Series(truth.conditional.prediction.risk - data.covariates.values[:, 0])
    by_cluster = effects.round(9).groupby(data.group)
    assert (by_cluster.nunique() == 1).all()
    return np.exp(by_cluster.first())


def test_new_clusters_are_independent_and_integrated_out(make_source):
    source = make_source(CLUSTERED, clusters={"count": 300})
    replicate = source.generate_replicate(1)
    train = compute_cluster_effects(replicate.train, replicate.train_truth)
    test = compute_cluster_effects(replicate.test, replicate.test_truth)
    assert stats.kstest(train, stats.gamma(2, scale=0.5).cdf).pvalue > 0.001
    assert train.index.intersection(test.index).empty
    assert abs(np.corrcoef(train, test)[0, 1]) < 0.2
    expected = (1 + np.exp(replicate.test.covariates.values) / 2) ** -2
    actual = replicate.test_truth.prediction.predict_survival(np.ones(1))
    np.testing.assert_allclose(actual, expected, atol=5e-4)
    assert (source.build_table(1).cluster.value_counts() == 2).all()


def test_same_clusters_share_effects_that_the_truth_knows(make_source):
    source = make_source(CLUSTERED, clusters={"count": 12, "test": "same"})
    first, second = source.generate_replicate(1), source.generate_replicate(2)
    effects = compute_cluster_effects(first.train, first.train_truth)
    assert effects.equals(compute_cluster_effects(first.test, first.test_truth))
    assert not effects.equals(compute_cluster_effects(second.train, second.train_truth))
    assert first.test_truth.conditional is first.test_truth


@pytest.mark.parametrize("test_clusters", ["same", "new"])
def test_cluster_as_stratum_or_term_removes_attenuation(harness, test_clusters):
    data = {
        "n_train": 600,
        "clusters": {"count": 6, "test": test_clusters},
        "covariates": {
            "x": "normal",
            "u": {"distribution": "normal", "per": "cluster", "latent": True},
        },
        "log_hazard": "x + 1.5*u",
    }
    methods = [
        "cox",
        {"method": "cox", "label": "stratified", "strata": "cluster"},
        {"method": "cox", "label": "fixed", "terms": ["x", "cluster"]},
    ]
    keys = {"true_coefficients": {"x": 1}, "metrics": ["brier"], "replicates": 8}
    harness.run_study(harness.write_design(data=data, methods=methods, **keys))
    bias = harness.read_table("coefficients").set_index("method").bias
    assert bias["cox"] < -0.25
    assert bias[["stratified", "fixed"]].abs().max() < 0.07
    brier = harness.read_table("summary").query("metric == 'brier'").set_index("method")["mean"]
    gain = brier["cox"] - brier["stratified"]
    assert gain > 0.02 if test_clusters == "same" else abs(gain) < 0.02


def test_drawn_constants_are_shared_within_a_replicate(make_source):
    source = make_source("""
        n_train: 5
        n_test: 5
        constants:
          beta: {distribution: normal, sd: 0.2, count: 30}
          shift: {distribution: uniform}
          weights: [1, 1/2]
        covariates: {x: {distribution: normal, count: 30}}
        log_hazard: sum(beta*x) + mean(weights*x[2:3]^2) + shift
        test: {constants: {shift: 0}}
    """)
    draws = []
    for number in range(1, 11):
        replicate = source.generate_replicate(number)
        beta, x = replicate.train_truth.constants["beta"], replicate.test.covariates.values
        expected = x @ beta + (x[:, 1] ** 2 + x[:, 2] ** 2 / 2) / 2
        np.testing.assert_allclose(replicate.test_truth.prediction.risk, expected)
        draws += list(beta)
    assert stats.kstest(draws, stats.norm(0, 0.2).cdf).pvalue > 0.001


def test_censoring_proportion_is_the_mean_over_replicates(make_source):
    source = make_source("""
        n_train: 5
        constants: {rate: {distribution: exponential}}
        covariates: {x: normal}
        log_hazard: log(rate)
        censoring: {distribution: fixed, proportion: 0.25}
    """)
    assert source.metadata["censoring_scale"] == pytest.approx(3, rel=0.015)  # 1 / (1 + t)


def test_block_valued_parameters_and_expressions_declare_blocks(draw_sample):
    data, _ = draw_sample("""
        constants: {means: [10, 20]}
        covariates: {x: {distribution: normal, mean: means}, y: {expression: x - mean(x)}}
    """)
    assert data.covariates.names == ("x1", "x2", "y1", "y2")
    np.testing.assert_allclose(data.covariates.values.mean(axis=0), [10, 20, -5, 5], atol=0.03)


def test_blocks_in_terms_equal_the_listed_terms(make_source):
    table = make_source("""
        n_train: 200
        covariates: {x: {distribution: normal, count: 3}, w: bernoulli}
        log_hazard: sum(x)*w
    """).build_table(1)
    blocks = ["x*w", "rcs(x[2:3], 3)", "x[1]", "sum(x^2)"]
    listed = ["x1*w", "x2*w", "x3*w", "rcs(x2, 3)", "rcs(x3, 3)", "x1", "x1^2 + x2^2 + x3^2"]
    actual, expected = (
        make_method("cox", terms=terms).fit(table.iloc[:, 2:], table.time, table.event)
        for terms in (blocks, listed)
    )
    assert actual.terms == (*expected.terms[:-1], "sum(x^2)")
    np.testing.assert_allclose(actual.coef, expected.coef)


@pytest.mark.parametrize("count", [8, 300])
@pytest.mark.parametrize(
    ("correlation", "expected"),
    [
        ("{structure: ar1, rho: 0.6}", [0.6, 0.36, 0.216]),
        ("{structure: exchangeable, rho: 0.4}", [0.4, 0.4, 0.4]),
        ("{structure: block, size: 3, rho: 0.5}", [0.5, 0.5, 0]),
        ("{structure: block, size: 3, rho: 0.5, within: ar1}", [0.5, 0.25, 0]),
    ],
)
def test_correlation_structures(draw_sample, count, correlation, expected):
    text = (
        f"covariates: {{x: {{distribution: normal, count: {count}}}}}\ncorrelation: {correlation}"
    )
    x = draw_sample(text, n=4000)[0].covariates.values[:, 3:7]
    np.testing.assert_allclose(np.cov(x.T)[0], [1, *expected], atol=0.07)


def test_factor_correlation_has_the_stated_rank_and_share(draw_sample):
    text = """
        covariates: {x: {distribution: normal, count: 300}}
        correlation: {structure: factor, factors: 3, rho: 0.6}
    """
    covariance = np.cov(draw_sample(text, n=4000)[0].covariates.values.T)
    eigenvalues = np.linalg.eigvalsh(covariance)
    assert eigenvalues.mean() == pytest.approx(1, abs=0.03)
    assert eigenvalues[:-3].mean() == pytest.approx(0.4, abs=0.01)


def test_wide_data_need_no_square_matrix(make_source):
    text = """
        {n_train: 20, n_test: 20, covariates: {x: {distribution: normal, count: 6000}},
         correlation: {structure: exchangeable, rho: 0.3}, log_hazard: "sum(x[1:3])"}
    """
    tracemalloc.start()
    shape = make_source(text).generate_replicate(1).train.covariates.values.shape
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert shape == (20, 6000)
    assert peak_bytes < 8 * 6000**2 / 2


BLOCK = "covariates: {x: {distribution: normal, count: 3}, w: normal}\n"
PER_CLUSTER = "u: {distribution: normal, per: cluster"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BLOCK + "log_hazard: sum(w)", "sum() takes a block"),
        (BLOCK + "log_hazard: sum(x[2:4])", "x[2:4] is not a range within x[1:3]"),
        (BLOCK + "constants: {b: [1, 2]}\nlog_hazard: sum(b*x)", "blocks of 2 and 3 columns"),
        (
            BLOCK + "constants: {b: {distribution: normal, mean: w}}",
            "w must be declared before",
        ),
        (f"covariates: {{{PER_CLUSTER}}}}}", "u.per: needs `clusters`"),
        (
            f"clusters: {{count: 2}}\ncovariates: {{x: normal, {PER_CLUSTER}, mean: x}}}}",
            "use x, which varies within a cluster",
        ),
        (
            f"clusters: {{count: 2}}\ncovariates: {{x: normal, {PER_CLUSTER}}}}}\n"
            "correlation: [[1, 0.5], [0.5, 1]]",
            "cannot correlate u",
        ),
        ("clusters: {count: 11}", "clusters.count: cannot exceed n_train"),
    ],
)
def test_invalid_settings_are_rejected(draw_sample, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        draw_sample(text, n=10)


def test_drawn_true_coefficients_are_compared_within_each_replicate(harness):
    data = {
        "n_train": 400,
        "constants": {"beta": {"distribution": "normal", "count": 2}},
        "covariates": {"x": {"distribution": "normal", "count": 3}},
        "log_hazard": "sum(beta*x[1:2])",
    }
    keys = {"true_coefficients": {"x[1:2]": "beta", "x3": 0}, "methods": ["cox"], "replicates": 40}
    harness.run_study(harness.write_design(data=data, vary={"constants.beta.sd": [0.7]}, **keys))
    table = harness.read_table("coefficients")
    assert list(table.term) == ["x1", "x2", "x3"]
    assert table.coverage.min() > 0.8
    np.testing.assert_allclose(table.empirical_se, table.model_se, rtol=0.35)
