"""Subdistribution hazards, beta and gamma baselines, and the rarer censoring and missingness."""

import numpy as np
import pytest
from scipy import stats

from nnsurv_sim.core.errors import InputError

TIMES = np.array([0.1, 0.5, 2.0])


@pytest.mark.parametrize("log_hazard", ["0.75*x", "0.75*x + 0*min(t, 1)"])
def test_subdistribution_is_fine_and_grays_mixture(draw_sample, log_hazard):
    data, truth = draw_sample(
        f"""
        log_hazard: {log_hazard}
        baseline: {{distribution: weibull, shape: 0.75}}
        subdistribution: {{p: 0.3}}
        competing: {{other: {{log_hazard: 0.5*x}}}}
        """,
        n=8000,
    )
    x = data.covariates.values
    ratio = np.exp(0.75 * x)
    first = 1 - (1 + 0.3 * np.expm1(-(TIMES**0.75))) ** ratio
    second = 0.7**ratio * -np.expm1(-np.exp(0.5 * x) * TIMES)
    prediction = truth.predict(data.covariates.select_rows(slice(20)), np.arange(20))
    for cause, expected in ((1, first), (2, second)):
        observed = (data.time[:, None] <= TIMES) & (data.outcomes.cause[:, None] == cause)
        np.testing.assert_allclose(observed.mean(axis=0), expected.mean(axis=0), atol=0.015)
        np.testing.assert_allclose(
            prediction.predict_incidence(TIMES, cause), expected[:20], atol=1e-5
        )
    np.testing.assert_allclose(
        prediction.predict_survival(TIMES), (1 - first - second)[:20], atol=1e-5
    )


@pytest.mark.parametrize(
    ("baseline", "distribution"),
    [
        ("{distribution: beta, shape1: 1 + x, shape2: 2, scale: 3}", stats.beta(2, 2, scale=3)),
        ("{distribution: gamma, shape: 1 + x, scale: 0.5}", stats.gamma(2, scale=0.5)),
    ],
)
def test_beta_and_gamma_baselines(draw_sample, baseline, distribution):
    data, truth = draw_sample(f"baseline: {baseline}\nlog_hazard: log(2)", n=4000)
    is_exposed = data.covariates.values[:, 0] == 1
    assert stats.kstest(data.time[is_exposed], lambda t: 1 - distribution.sf(t) ** 2).pvalue > 0.001
    actual = truth.prediction.predict_survival(np.append(TIMES, 5))[is_exposed][0]
    np.testing.assert_allclose(actual, distribution.sf(np.append(TIMES, 5)) ** 2)


def test_censoring_at_the_event_keeps_the_times(make_source):
    text = "{n_train: 5000, covariates: {x: normal}, log_hazard: 0, horizon: median}"
    source = make_source(text, censoring={"distribution": "at_event", "probability": 0.3})
    table = source.build_table(1)
    assert table.time.equals(make_source(text).build_table(1).time)
    assert table.event.mean() == pytest.approx(0.7, abs=0.02)
    assert source.metadata["population_censoring"] == 0.3
    assert source.horizon == pytest.approx(np.log(2), rel=0.01)


def test_censoring_since_the_origin_also_truncates(make_source):
    source = make_source(
        """
        {n_train: 5000, covariates: {x: normal}, log_hazard: 0,
         censoring: {distribution: exponential, scale: 1, since: origin}}
    """,
        entry={"distribution": "exponential", "scale": 1},
    )
    table = source.build_table(1)
    assert source.metadata["population_truncation"] == pytest.approx(2 / 3, abs=0.01)
    assert source.metadata["population_censoring"] == pytest.approx(0.5, abs=0.02)
    assert stats.kstest(table.entry, stats.expon(scale=1 / 3).cdf).pvalue > 0.001
    assert stats.kstest(table.time - table.entry, stats.expon(scale=0.5).cdf).pvalue > 0.001


def test_missingness_is_solved_and_may_use_the_training_outcome(make_source):
    text = """
        n_train: 20000
        covariates: {x: normal}
        log_hazard: x
        censoring: {distribution: exponential, scale: 1}
        missing_values: {x: {proportion: 40%, log_odds: 1.5*event}}
    """
    table = make_source(text, test={"missing_values": None}).build_table(1)
    assert table.x.isna().mean() == pytest.approx(0.4, abs=0.012)
    log_odds = stats.logistic.ppf(table.x.isna().groupby(table.event).mean())
    assert log_odds[1] - log_odds[0] == pytest.approx(1.5, abs=0.1)
    with pytest.raises(InputError, match="would reveal the test patients' outcomes"):
        make_source(text)
