import re

import numpy as np
import pytest
from scipy import integrate, stats

from nnsurv_sim.core.errors import InputError

UNIT_EXPONENTIAL = "{n_train: 200, covariates: {x: bernoulli}, log_hazard: 0}"
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(60)


def integrate_censored_proportion(censoring_survival, sd, end=np.inf):
    """1 - P(T <= C) for a normal log hazard, where `censoring_survival(t, z)` is P(C >= t | z)."""
    rate = np.exp(sd * NODES)

    def compute_event_probability(u):  # u is the event time's own quantile
        time = -np.log1p(-u) / rate
        return WEIGHTS @ (censoring_survival(time, NODES) * (time <= end)) / WEIGHTS.sum()

    return 1 - np.mean([compute_event_probability(u) for u in (np.arange(4000) + 0.5) / 4000])


CENSORING_CASES = {
    "exponential": ({}, lambda t, z: np.exp(-t)),
    "uniform": ({}, lambda t, z: np.maximum(1 - t, 0)),
    "weibull": ({"shape": 2.5}, lambda t, z: np.exp(-(t**2.5))),
    "fixed": ({}, lambda t, z: t <= 1),
    "Exponential": ({"log_hazard": "-(z1 + z2 + z3)/sqrt(6)"}, lambda t, z: np.exp(-t / np.exp(z))),
}


@pytest.mark.parametrize("target", [0.05, 0.5, 0.9])
@pytest.mark.parametrize("kind", CENSORING_CASES)
def test_solved_scale_gives_target_proportion(make_source, kind, target):
    extra_keys, unit_curve = CENSORING_CASES[kind]
    metadata = make_source(
        """
        n_train: 10
        covariates: {unused: uniform, z: {distribution: normal, count: 3}}
        correlation: {structure: exchangeable, rho: 0.5}
        log_hazard: 0.5*(z1 + z2 + z3)
        """,
        censoring={"distribution": kind, "proportion": target, **extra_keys},
    ).metadata
    scale = metadata["censoring_scale"]
    achieved = integrate_censored_proportion(lambda t, z: unit_curve(t / scale, z), sd=0.5 * 6**0.5)
    assert achieved == pytest.approx(target, abs=0.002)


def test_the_target_is_met_with_fifty_covariates(make_source):
    scale = make_source(
        "{n_train: 10, covariates: {z: {distribution: normal, count: 50}}}",
        log_hazard=" + ".join(f"0.2*z{j + 1}" for j in range(50)),
        censoring={"distribution": "exponential", "proportion": 0.4},
    ).metadata["censoring_scale"]
    achieved = integrate_censored_proportion(lambda t, z: np.exp(-t / scale), sd=0.2 * 50**0.5)
    assert achieved == pytest.approx(0.4, abs=0.002)


def test_unit_exponential_times(make_source):
    source = make_source(
        UNIT_EXPONENTIAL, censoring={"distribution": "exponential", "proportion": 0.3}
    )
    assert source.metadata["censoring_scale"] == pytest.approx(7 / 3, rel=0.002)
    assert source.horizon == pytest.approx(0.7 * np.log(10), rel=0.01)
    proportions = {source.generate_replicate(r).train.event.mean() for r in range(1, 6)}
    assert len(proportions) > 1  # the target is not forced on each sample


def test_end_time_counts_towards_target_and_bounds_it(make_source):
    censoring = {"distribution": "exponential", "end_time": 1}
    rate = (
        1
        / make_source(UNIT_EXPONENTIAL, censoring=censoring | {"proportion": 0.5}).metadata[
            "censoring_scale"
        ]
    )
    events = integrate.quad(lambda t: np.exp(-t - rate * t), 0, 1)[0]
    assert 1 - events == pytest.approx(0.5, abs=0.002)
    with pytest.raises(InputError, match=r"reachable range is 0\.368 to 1"):
        make_source(UNIT_EXPONENTIAL, censoring=censoring | {"proportion": 0.3})


@pytest.mark.parametrize(
    ("censoring", "curve"),
    [
        ("{distribution: exponential, scale: 2}", lambda t, x: np.exp(-t / 2)),
        ("{distribution: weibull, shape: 2, scale: 3}", lambda t, x: np.exp(-((t / 3) ** 2))),
        ("{distribution: uniform, scale: 4, log_hazard: x}", lambda t, x: (1 - t / 4) ** np.exp(x)),
    ],
)
def test_censoring_times_follow_their_distribution(draw_sample, censoring, curve):
    data, truth = draw_sample(f"log_hazard: -50\ncensoring: {censoring}", n=5000)
    x = data.covariates.values
    assert not data.event.any()
    assert stats.kstest(curve(data.time, x[:, 0]), "uniform").pvalue > 0.001
    assert truth.censoring_is_independent == ("log_hazard" not in censoring)


@pytest.mark.parametrize("amount", [{"proportion": 0.7}, {"events": 60}])
def test_type_two_stops_at_a_number_of_events(make_source, amount):
    replicate = make_source(
        UNIT_EXPONENTIAL, censoring={"distribution": "events", **amount}
    ).generate_replicate(3)
    for data, events in ((replicate.train, 60), (replicate.test, 300)):
        assert data.event.sum() == events
        assert set(data.time[~data.event]) == {data.time[data.event].max()}


@pytest.mark.parametrize("kind", ["none", "fixed"])
def test_end_time_without_random_censoring(draw_sample, kind):
    data, truth = draw_sample(f"censoring: {{distribution: {kind}, end_time: 0.5}}", n=100)
    np.testing.assert_array_equal(data.time, np.minimum(truth.get_outcomes().time, 0.5))
    np.testing.assert_array_equal(data.event, truth.get_outcomes().time <= 0.5)


@pytest.mark.parametrize("kind", ["exponential", "uniform", "fixed", "events"])
def test_a_proportion_of_zero_censors_nobody(draw_sample, kind):
    assert draw_sample(f"censoring: {{distribution: {kind}, proportion: 0}}")[0].event.all()


def test_samples_without_events_are_not_redrawn(make_source):
    censoring = {"distribution": "exponential", "proportion": 0.95}
    source = make_source(UNIT_EXPONENTIAL, n_train=20, n_test=2, censoring=censoring)
    eventless_fraction = np.mean(
        [not source.generate_replicate(r).train.event.any() for r in range(1, 401)]
    )
    assert eventless_fraction == pytest.approx(0.95**20, abs=0.07)


CURE = "baseline: {distribution: gompertz, shape: -1}\n"


def test_cure_fraction_is_censored(draw_sample):
    data, _ = draw_sample(CURE + "censoring: {distribution: uniform, proportion: 0.5}", n=100_000)
    assert data.event.mean() == pytest.approx(0.5, abs=0.006)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("censoring: exponential", "needs proportion or scale"),
        ("censoring: {distribution: uniform, proportion: 0.2, scale: 1}", "not both"),
        ("censoring: {distribution: fixed, proportion: 0.2, log_hazard: x}", "key 'log_hazard'"),
        ("censoring: {distribution: events, events: 11}", "11 events among 10 patients"),
        (CURE + "censoring: {distribution: fixed, proportion: 0.2}", "range is 0.368 to 1"),
    ],
)
def test_invalid_censoring_is_rejected(draw_sample, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        draw_sample(text, n=10)
