import re

import numpy as np
import pytest
from scipy import integrate, stats

from nnsurv_sim.core.errors import InputError

TIMES = np.array([0, 0.01, 0.3, 1, 2.02, 2.5, 7])

# Each design, with its survival function of time and a binary covariate.
CLOSED_FORMS = {
    "log_hazard: x\nbaseline: {distribution: exponential, scale: 2}": lambda t, x: np.exp(
        -t / 2 * np.exp(x)
    ),
    "baseline: {distribution: weibull, shape: 0.75 + 1.25*x, scale: 2 - x}": lambda t, x: (
        stats.weibull_min.sf(t, 0.75 + 1.25 * x, scale=2 - x)
    ),
    "log_hazard: -x\nbaseline: {distribution: gompertz, shape: 0.5, scale: 4}": lambda t, x: (
        stats.gompertz.sf(t, np.exp(-x) / 2, scale=2)
    ),
    "baseline: {distribution: gompertz, shape: -x}": lambda t, x: np.exp(
        np.where(x, np.expm1(-t), -t)
    ),
    "log_hazard: x\nbaseline: {distribution: piecewise, cuts: [1, 2], hazards: [0.2, 0, 1]}": (
        lambda t, x: np.exp(-np.exp(x) * (0.2 * np.minimum(t, 1) + np.maximum(t - 2, 0)))
    ),
    "log_time: 1 - x\nerror: {distribution: normal, scale: 1.2}": lambda t, x: stats.lognorm.sf(
        t, 1.2, scale=np.exp(1 - x)
    ),
    "log_time: x\nerror: {distribution: logistic, scale: 0.5 + x}": lambda t, x: (
        1 / (1 + (t / np.exp(x)) ** (1 / (0.5 + x)))
    ),
    "log_time: x\nerror: gumbel": lambda t, x: stats.expon.sf(t, scale=np.exp(x)),
    "log_hazard: (x - 0.5)*t": lambda t, x: np.exp(-np.expm1((x - 0.5) * t) / (x - 0.5)),
    "log_hazard: -0.3*x*log(t)\nbaseline: {distribution: weibull, shape: 0.5}": lambda t, x: np.exp(
        -0.5 * t ** (0.5 - 0.3 * x) / (0.5 - 0.3 * x)
    ),
    "log_hazard: log(20)*x*(t > 2)*(t < 2.05) - 1": lambda t, x: np.exp(
        -(t + 19 * x * np.clip(t - 2, 0, 0.05)) / np.e
    ),
    "log_hazard: x*(t^2 > 2)": lambda t, x: np.exp(-t - np.expm1(x) * np.maximum(t - 2**0.5, 0)),
    "log_hazard: x*(t > 1)\nbaseline: {distribution: piecewise, cuts: 2, hazards: [0.5, 0]}": (
        lambda t, x: np.exp(-0.5 * (np.minimum(t, 1) + np.exp(x) * np.clip(t - 1, 0, 1)))
    ),
}


@pytest.mark.parametrize("design", CLOSED_FORMS)
def test_times_curves_and_risk_follow_the_closed_form(draw_sample, design):
    survival = CLOSED_FORMS[design]
    data, truth = draw_sample(f"{design}\ncensoring: {{distribution: fixed, scale: 3}}", n=4000)
    x = data.covariates.values[:, 0]
    np.testing.assert_allclose(
        truth.prediction.predict_survival(TIMES), survival(TIMES, x[:, None]), atol=1e-6
    )

    # Before censoring, a patient's survival at their own event time is uniform.
    finite = np.isfinite(truth.get_outcomes().time)
    cure_probability = survival(np.full(len(x), 600.0), x)
    assert np.mean(~finite) == pytest.approx(cure_probability.mean(), abs=0.025)
    uniform = (
        (survival(truth.get_outcomes().time[finite], x[finite])) - cure_probability[finite]
    ) / (1 - cure_probability[finite])
    assert stats.kstest(uniform, "uniform").pvalue > 0.001

    means = [
        integrate.quad(lambda t, g=g: survival(np.float64(t), g), 0, truth.horizon, limit=200)[0]
        for g in (0, 1)
    ]
    risk = truth.prediction.risk
    assert len(np.unique(risk)) == 2
    assert (risk[x == 1][0] > risk[x == 0][0]) == (means[1] < means[0])


def test_risk_is_the_linear_predictor_under_proportional_hazards(draw_sample):
    data, truth = draw_sample("covariates: {x: normal}\nlog_hazard: 2*x", n=50)
    np.testing.assert_array_equal(truth.prediction.risk, 2 * data.covariates.values[:, 0])


def test_risk_is_minus_the_restricted_mean_otherwise(draw_sample):
    data, truth = draw_sample(
        """
        covariates: {x: bernoulli, z: normal}
        log_hazard: 2*z
        baseline: {distribution: weibull, shape: 0.75 + 1.25*x}
        horizon: 2
        """,
        n=40,
    )
    for (x, z), risk in zip(data.covariates.values, truth.prediction.risk, strict=True):
        distribution = stats.weibull_min(0.75 + 1.25 * x, scale=np.exp(-2 * z / (0.75 + 1.25 * x)))
        assert -risk == pytest.approx(integrate.quad(distribution.sf, 0, 2)[0], rel=1e-5)


@pytest.mark.parametrize("unit", [1e-4, 1, 36_500])
def test_numerical_inversion_gives_the_closed_forms_times_in_any_unit(draw_sample, unit):
    shared_keys = (
        f"covariates: {{x: normal}}\nbaseline: {{distribution: weibull, shape: 3, scale: {unit}}}"
    )
    numerical = draw_sample(f"log_hazard: 2*x + 0*t\n{shared_keys}", n=500)[0].time
    np.testing.assert_allclose(
        numerical, draw_sample(f"log_hazard: 2*x\n{shared_keys}", n=500)[0].time, 1e-6
    )


def test_periodic_effect_and_patient_discontinuities_match_quadrature(draw_sample):
    data, truth = draw_sample(
        """
        covariates: {x: normal, switch: {distribution: uniform, high: 3}}
        log_hazard: 0.5*x*sin(6*t) + 3*(t > switch)*(t < switch + 0.02)
        """,
        n=12,
    )
    for (x, switch), actual in zip(
        data.covariates.values, truth.prediction.predict_survival([3.5]), strict=True
    ):

        def compute_hazard(t, x=x, switch=switch):
            return np.exp(0.5 * x * np.sin(6 * t) + 3 * (switch < t < switch + 0.02))

        cumulative = integrate.quad(compute_hazard, 0, 3.5, points=[switch, switch + 0.02])[0]
        assert -np.log(actual[0]) == pytest.approx(cumulative, abs=1e-6)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("log_hazard: 1000*x", "overflows"),
        ("log_hazard: 1000*x + t", "overflows"),
        ("log_hazard: -x*log(t)", "overflows"),
        ("log_hazard: log(1 - t)*x", "gives NaN where t = "),
        ("log_hazard: sin(1e7*t)", "changes too quickly"),
        ("log_hazard: -x*t", "never have the event and nothing censors them"),
        ("baseline: {distribution: weibull, shape: x}", "baseline.shape: 'x' gives 0 where x = 0"),
        ("baseline: {distribution: weibull, shape: t}", "only the event's log_hazard may use t"),
        ("baseline: {distribution: piecewise, cuts: [1], hazards: [1]}", "one more than cuts"),
        ("log_time: x\nlog_hazard: x", "not both"),
    ],
)
def test_invalid_hazards_are_rejected(draw_sample, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        draw_sample(text, n=10)


@pytest.mark.parametrize(
    ("centre", "width"), [(1, 0.01), (0.37, 0.003), (2.2, 0.005), (0.3, 0.004), (2.63, 0.028)]
)
def test_narrow_hazard_peak_is_integrated(draw_sample, centre, width):
    data, truth = draw_sample(f"log_hazard: 3*exp(-((t - {centre})/{width})^2)", n=10_000)
    peak_hazard = width * integrate.quad(lambda u: np.expm1(3 * np.exp(-(u**2))), -9, 9)[0]
    expected = np.exp(-1.1 * centre - peak_hazard)
    prediction = truth.predict(data.covariates.select_rows(slice(1)), np.arange(1))
    assert prediction.predict_survival(np.array([1.1 * centre]))[0, 0] == pytest.approx(
        expected, rel=1e-4
    )
    assert np.mean(data.time > 1.1 * centre) == pytest.approx(expected, abs=0.015)


def test_seasonal_hazard_is_integrated_only_over_follow_up(draw_sample):
    data, truth = draw_sample(
        "log_hazard: 0.7*(sin(2*3.14159265*t) > 0)\n"
        "baseline: {distribution: exponential, scale: 1e3}\n"
        "censoring: {distribution: fixed, end_time: 5}",
        n=200,
    )
    assert data.time.max() == 5  # the events lie some 600 years on
    cumulative_hazard = -np.log(truth.prediction.predict_survival(np.array([5.0])))
    np.testing.assert_allclose(cumulative_hazard, 2.5e-3 * (1 + np.exp(0.7)), atol=1e-6)
