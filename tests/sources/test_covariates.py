import re

import numpy as np
import pytest
from scipy import stats

from nnsurv_sim.core.errors import InputError


@pytest.mark.parametrize(
    ("entry", "distribution"),
    [
        ("{distribution: normal, mean: 60, sd: 10}", stats.norm(60, 10)),
        ("{distribution: Uniform, low: -1, high: 3}", stats.uniform(-1, 4)),
        ("{distribution: lognormal, meanlog: 1, sdlog: 0.5}", stats.lognorm(0.5, scale=np.e)),
        ("{distribution: gamma, shape: 2, scale: 0.5}", stats.gamma(2, scale=0.5)),
        ("{distribution: beta, shape1: 2, shape2: 5}", stats.beta(2, 5)),
        ("{distribution: exponential, scale: 3}", stats.expon(scale=3)),
        ("{distribution: student_t, df: 3, location: 1, scale: 2}", stats.t(3, 1, 2)),
    ],
)
def test_continuous_distributions(draw_sample, entry, distribution):
    data, _ = draw_sample(f"covariates: {{x: {entry}}}")
    assert stats.kstest(data.covariates.values[:, 0], distribution.cdf).pvalue > 0.001


def test_poisson_mean_may_use_covariates(draw_sample):
    text = "covariates: {x: bernoulli, k: {distribution: poisson, mean: 3*x}}"
    x, k = draw_sample(text, n=5000)[0].covariates.values.T
    assert not k[x == 0].any()
    frequencies = np.bincount(k[x == 1].astype(int))[:8] / x.sum()
    np.testing.assert_allclose(frequencies, stats.poisson(3).pmf(range(8)), atol=0.025)


def test_categories_counts_and_latent_covariates(draw_sample):
    data, truth = draw_sample("""
        covariates:
          arm: {distribution: categorical, levels: [b, a, c], p: [50%, 1/3, 1/6]}
          z: {distribution: bernoulli, p: 0.1, count: 2}
          frailty: {distribution: normal, sd: 0.5, latent: true}
        log_hazard: 10*arm_b + frailty
    """)
    x = data.covariates
    assert x.names == ("arm_a", "arm_c", "z1", "z2")
    assert x.factors == {"arm": ("arm_a", "arm_c")}
    np.testing.assert_allclose(x.values.mean(axis=0), [1 / 3, 1 / 6, 0.1, 0.1], atol=0.01)
    frailty = truth.conditional.prediction.risk - 10 * (1 - x.values[:, 0] - x.values[:, 1])
    assert stats.kstest(frailty, stats.norm(0, 0.5).cdf).pvalue > 0.001


def test_dependent_and_derived_covariates(draw_sample):
    data, _ = draw_sample("""
        covariates:
          x: normal
          treated: {distribution: bernoulli, p: 1/(1 + exp(-x))}
          age: {expression: "min(max(60 + 10*x, 45), 90)"}
    """)
    x, treated, age = data.covariates.values.T
    np.testing.assert_array_equal(age, np.clip(60 + 10 * x, 45, 90))
    for stratum in (x < -1, abs(x) < 1, x > 1):
        assert treated[stratum].mean() == pytest.approx(
            stats.logistic.cdf(x[stratum]).mean(), abs=0.02
        )


def test_correlation_structure_preserves_conditional_probabilities(draw_sample):
    data, _ = draw_sample("""
        covariates: {x: normal, treated: {distribution: bernoulli, p: 0.2 + 0.2*(x > 0)}, z: normal}
        correlation: {structure: ar1, rho: 0.6}
    """)
    x, treated, z = data.covariates.values.T
    assert treated[x > 0].mean() == pytest.approx(0.4, abs=0.02)
    assert np.corrcoef(x, z)[0, 1] == pytest.approx(0.6, abs=0.02)


@pytest.mark.parametrize(
    ("correlation", "expected"),
    [
        ("{structure: AR1, rho: -0.6}", [-0.6, 0.36, -0.6]),
        ("{structure: exchangeable, rho: 0.4}", [0.4, 0.4, 0.4]),
        ("[[1, 0.5, 0], [0.5, 1, -0.3], [0, -0.3, 1]]", [0.5, 0, -0.3]),
        ("{structure: ar1, rho: 0.7, covariates: [u, z1]}", [0, 0.7, 0]),
        ("{matrix: [[1, 0.2], [0.2, 1]], covariates: z}", [0.2, 0, 0]),
    ],
)
def test_the_copula_has_the_stated_correlation(draw_sample, correlation, expected):
    covariates = "covariates: {z: {distribution: normal, count: 2}, u: uniform}"
    z1, z2, u = draw_sample(f"{covariates}\ncorrelation: {correlation}")[0].covariates.values.T
    actual = np.corrcoef([z1, z2, stats.norm.ppf(u)])[np.triu_indices(3, 1)]
    np.testing.assert_allclose(actual, expected, atol=0.025)


THREE_NORMALS = "covariates: {z: {distribution: normal, count: 3}}\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            THREE_NORMALS + "correlation: {structure: exchangeable, rho: -0.6}",
            "not positive definite",
        ),
        (
            "covariates: {x: normal, y: {distribution: normal, mean: x}}\n"
            "correlation: {structure: ar1, rho: 0.5}",
            "applies to no pair, because the parameters of y",
        ),
        (THREE_NORMALS + "correlation: [[1, 0], [0, 1]]", "3 rows of 3 numbers, for z1, z2, z3"),
        (
            THREE_NORMALS + "correlation: [[1, 0.1, 0], [0, 1, 0], [0, 0, 1]]",
            "two values for z1 and z2",
        ),
        (THREE_NORMALS + "correlation: [[2, 0, 0], [0, 1, 0], [0, 0, 1]]", "diagonal"),
        (THREE_NORMALS + "correlation: {structure: ar1}", "correlation.rho: this key is required"),
        (THREE_NORMALS + "log_hazard: z", "use its columns by name: z1, z2, z3"),
        (THREE_NORMALS + "constants: {z2: 1}", "z2 is declared twice"),
        ("covariates: {x: {distribution: bernoulli, p: 20}}", "x.p: should be a probability"),
        ("covariates: {x: normal, y: {distribution: normal, sd: x}}", "y.sd: 'x' gives -"),
        ("covariates: {y: {expression: x}, x: normal}", "x must be declared before"),
        ("covariates: {x: {distribution: uniform, low: 2}}", "high: should not be below low"),
        ("covariates: {x: {distribution: categorical, levels: [a, b], p: [0.5, 0.6]}}", "not 1.1"),
        ("covariates: {x: {distribution: normal, latent: true}}", "not latent"),
        ("covariates: {t: normal}", "reserved for the outcome"),
        ("covariates: {x: normal}\nlog_hazard: log(x)", "'log(x)' gives NaN where x = -"),
        # One patient in 300,000: a pilot sample would miss it, and a long run would not.
        ("covariates: {x: normal}\nlog_hazard: sqrt(x + 4.5)", "gives NaN where x = -4.75"),
    ],
)
def test_invalid_covariates_are_rejected(draw_sample, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        draw_sample(text, n=10)
