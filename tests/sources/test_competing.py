"""Simulated causes against closed forms."""

import re

import numpy as np
import pytest
from scipy import integrate, stats

from nnsurv_sim.core.errors import InputError
from nnsurv_sim.core.nonparametric import estimate_incidence

TIMES = np.array([0.1, 0.5, 1.5])


def compute_exponential_incidence(t, x, cause):
    rates = [np.exp(x), 0.5 * np.exp(-x), 0.25]
    return rates[cause - 1] / sum(rates) * (1 - np.exp(-sum(rates) * t))


def integrate_mixed_incidence(t, x, cause):
    """A Weibull, a log-normal, and a Gompertz that is written with t."""
    distributions = [
        stats.weibull_min(0.7, scale=np.exp(-x / 0.7)),
        stats.lognorm(1, scale=np.exp(x)),
        stats.gompertz(np.exp(-1 + x)),
    ]
    selected = distributions.pop(cause - 1)
    return integrate.quad(
        lambda s: selected.pdf(s) * distributions[0].sf(s) * distributions[1].sf(s), 0, t
    )[0]


@pytest.mark.parametrize(
    ("design", "incidence"),
    [
        (
            "competing: {a: {log_hazard: log(0.5) - x}, b: {log_hazard: log(0.25)}}",
            compute_exponential_incidence,
        ),
        (
            "baseline: {distribution: weibull, shape: 0.7}\n"
            "competing: {a: {log_time: x}, b: {log_hazard: t - 1 + x}}",
            integrate_mixed_incidence,
        ),
    ],
)
def test_empirical_and_true_incidences_match_closed_forms(draw_sample, design, incidence):
    censoring = "censoring: {distribution: uniform, proportion: 0.2}"
    data, truth = draw_sample(f"log_hazard: x\n{design}\n{censoring}", n=40_000)
    assert data.outcomes.censored.mean() == pytest.approx(0.2, abs=0.007)
    for x in (0, 1):
        (rows,) = np.nonzero(data.covariates.values[:, 0] == x)
        prediction = truth.predict(data.covariates.select_rows(rows[:1]), rows[:1])
        total = prediction.predict_survival(TIMES)[0]
        for cause in (1, 2, 3):
            expected = [incidence(t, x, cause) for t in TIMES]
            empirical = estimate_incidence(data.outcomes.select_rows(rows), cause).evaluate_at(
                TIMES
            )
            np.testing.assert_allclose(empirical, expected, atol=0.012)
            np.testing.assert_allclose(
                prediction.predict_incidence(TIMES, cause)[0], expected, atol=2e-5
            )
            total += prediction.predict_incidence(TIMES, cause)[0]
        np.testing.assert_allclose(total, 1)


ONE_CAUSE = "{n_train: 500, covariates: {x: normal}, log_hazard: x}"


def test_censoring_is_solved_against_all_causes(make_source):
    censoring = {"distribution": "exponential", "proportion": 0.25}
    source = make_source(
        ONE_CAUSE, log_hazard=0, competing={"a": {"log_hazard": "log(2)"}}, censoring=censoring
    )
    assert 1 / (1 + 3 * source.metadata["censoring_scale"]) == pytest.approx(0.25, abs=0.002)
    assert {*source.build_table(1).event} == {0, 1, 2}


@pytest.mark.parametrize(
    ("cause", "message"),
    [
        ({"log_hazard": -100}, "competing.death: this cause occurs in none"),
        ({"log_hazard": "y"}, "competing.death.log_hazard: in 'y': unknown covariate"),
        ({"log_hazard": "log(x)"}, "competing.death.log_hazard: 'log(x)' gives NaN"),
        ({"baseline": "exponential"}, "competing.death.log_hazard: this key is required"),
    ],
)
def test_error_names_the_invalid_cause(make_source, cause, message):
    with pytest.raises(InputError, match=re.escape(message)):
        make_source(ONE_CAUSE, competing={"death": cause})
