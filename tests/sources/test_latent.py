"""The truth given the observed covariates, against closed forms and simulated frequencies."""

import numpy as np
import pytest
from scipy import integrate, special, stats

TIMES = np.array([0.2, 1.0, 3.0])
GAMMA_FRAILTY = """
    covariates: {x: normal, u: {distribution: gamma, shape: 2, scale: 0.5, latent: true}}
    log_hazard: 0.5*x + log(u)
"""


def test_cure_status_is_summed_out_exactly(draw_sample):
    data, truth = draw_sample(
        """
        covariates: {x: normal, s: {distribution: bernoulli, p: expit(0.5 + x), latent: true}}
        log_hazard: x - 50*(1 - s)
        censoring: {distribution: uniform, scale: 20}
        """,
        n=50,
    )
    x = data.covariates.values
    p = special.expit(0.5 + x)
    expected = 1 - p + p * np.exp(-np.exp(x) * TIMES)
    np.testing.assert_allclose(truth.prediction.predict_survival(TIMES), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("keys", "compute_cumulative_hazard"),
    [
        ("", lambda t: t),
        ("round_times: 0.75", lambda t: np.floor(t / 0.75) * 0.75),
        ("log_hazard: 0.5*x + log(u) + 0.2*min(t, 50)", lambda t: np.expm1(0.2 * t) / 0.2),
    ],
)
def test_gamma_frailty_has_its_laplace_transform(draw_sample, keys, compute_cumulative_hazard):
    data, truth = draw_sample(f"{GAMMA_FRAILTY}    {keys}", n=30)
    hazard = np.exp(0.5 * data.covariates.values) * compute_cumulative_hazard(TIMES)
    actual = truth.prediction.predict_survival(TIMES)
    np.testing.assert_allclose(actual, (1 + hazard / 2) ** -2, atol=5e-4)
    assert stats.spearmanr(truth.prediction.risk, data.covariates.values[:, 0])[0] == pytest.approx(
        1
    )


def test_frailty_shared_by_competing_causes(draw_sample):
    data, truth = draw_sample(GAMMA_FRAILTY + "    competing: {b: {log_hazard: log(u)}}", n=30)
    ratio = np.exp(0.5 * data.covariates.values)
    expected = ratio / (ratio + 1) * (1 - (1 + (ratio + 1) * TIMES / 2) ** -2)
    np.testing.assert_allclose(truth.prediction.predict_incidence(TIMES), expected, atol=5e-4)


def test_correlated_continuous_covariate_shifts_the_latent_one(draw_sample):
    data, truth = draw_sample(
        """
        covariates:
          u: {distribution: normal, latent: true}
          x: {distribution: lognormal, sdlog: 2}
        correlation: {structure: exchangeable, rho: 0.6}
        log_time: u
        """,
        n=30,
    )
    mean = 0.6 * np.log(data.covariates.values) / 2
    expected = stats.norm.sf(np.log(TIMES), mean, np.sqrt(2 - 0.6**2))
    np.testing.assert_allclose(truth.prediction.predict_survival(TIMES), expected, atol=5e-4)


def test_correlated_binary_covariate_truncates_the_latent_one(draw_sample):
    data, truth = draw_sample(
        """
        covariates: {x: {distribution: bernoulli, p: 0.3}, u: {distribution: normal, latent: true}}
        correlation: {structure: exchangeable, rho: 0.6}
        log_hazard: u
        """,
        n=30,
    )

    def weigh_survival(u):
        probability = stats.norm.sf(stats.norm.isf(0.3), 0.6 * u, 0.8)
        return np.exp(-np.exp(u)) * stats.norm.pdf(u) * probability / 0.3

    is_one = data.covariates.values[:, 0] == 1
    actual = truth.prediction.predict_survival(np.ones(1))[is_one]
    np.testing.assert_allclose(actual, integrate.quad(weigh_survival, -8, 8)[0], atol=5e-4)
    assert len(np.unique(truth.prediction.risk)) == 2


def test_mixed_latent_covariates_match_simulated_frequencies(draw_sample):
    data, truth = draw_sample(
        """
        covariates:
          g: {distribution: categorical, levels: [a, b, c]}
          s: {distribution: bernoulli, latent: true}
          u: {distribution: uniform, latent: true}
          high: {expression: u > 0.6, latent: true}
        correlation: {structure: exchangeable, rho: 0.5}
        log_hazard: 2*s - 1.5*high
        """,
        n=60_000,
    )
    for level in ([0, 0], [1, 0], [0, 1]):
        rows = np.flatnonzero((data.covariates.values == level).all(axis=1))
        prediction = truth.predict(data.covariates.select_rows(rows[:1]), rows[:1])
        observed = (data.time[rows, None] > TIMES).mean(axis=0)
        np.testing.assert_allclose(prediction.predict_survival(TIMES)[0], observed, atol=0.012)


LATENT = {"distribution": "normal", "latent": True}


def test_use_latent_is_an_oracle_and_the_true_model_has_no_error(harness):
    design = harness.write_design(
        data={"covariates": {"x1": "normal", "x2": LATENT}, "log_hazard": "x1 + x2"},
        methods=["true_model", {"method": "true_model", "label": "oracle", "use_latent": True}],
        metrics=["risk_error"],
        replicates=3,
    )
    harness.run_study(design)
    means = harness.read_table("summary").set_index(["method", "metric"])["mean"]
    assert means["true_model", "risk_error"] == 0
    assert means["oracle", "risk_error"] > 0.05
    assert means["oracle", "harrell_c"] > means["true_model", "harrell_c"]


def test_risk_error_is_refused_if_an_observed_covariate_uses_a_latent_one(harness):
    data = {"covariates": {"x2": LATENT, "x1": {"distribution": "normal", "mean": "x2"}}}
    refused = harness.run_study(harness.write_design(data=data, metrics=["risk_error"]), status=2)
    assert "x1 is computed from the latent x2" in refused.output
    design = harness.write_design(data=data, metrics=["survival_error"], replicates=2)
    assert "oracle" in harness.run_study(design).output


@pytest.mark.parametrize(
    "keys",
    [
        {"entry": {"distribution": "exponential", "scale": 1, "log_hazard": "x2"}},
        {
            "entry": {"distribution": "uniform", "scale": 1},
            "censoring": {
                "distribution": "exponential",
                "scale": 2,
                "log_hazard": "x2",
                "since": "origin",
            },
        },
    ],
    ids=["entry", "censoring"],
)
def test_the_truth_is_an_oracle_if_truncation_depends_on_a_latent_covariate(make_source, keys):
    """The population's S(t | x) is miscalibrated among the patients who are observed."""
    text = "{n_train: 50, log_hazard: x1 + x2}"
    keys = keys | {"covariates": {"x1": "normal", "x2": LATENT}}
    assert (
        "truncation depends on the latent x2" in make_source(text, **keys).metadata["oracle_reason"]
    )
    metadata = make_source(text, **keys, test={"entry": None}).metadata
    assert "oracle_reason" not in metadata
    assert metadata["integrated_covariates"] == ["x2"]


def test_latent_covariate_outside_the_hazard_leaves_the_truth_exact(make_source):
    covariates = {"z": LATENT, "age": {"expression": "60 + 10*z"}}
    source = make_source("{n_train: 5, log_hazard: age/100}", covariates=covariates)
    assert "oracle_reason" not in source.metadata
    replicate = source.generate_replicate(1)
    expected = replicate.train.covariates.values[:, 0] / 100
    np.testing.assert_allclose(replicate.train_truth.prediction.risk, expected)
