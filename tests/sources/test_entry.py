"""Left truncation in simulated data."""

import re

import numpy as np
import pytest
from scipy import stats

from nnsurv_sim.core.errors import InputError

DESIGN = """
n_train: 20000
covariates: {x: bernoulli}
log_hazard: 0
entry: {distribution: uniform, scale: 2}
"""


def test_observed_patients_are_those_event_free_at_entry(make_source):
    source = make_source(DESIGN, log_hazard="x")
    table = source.build_table(1)
    assert list(table) == ["time", "event", "entry", "x"]
    assert len(table) == 20_000
    observed = [-np.expm1(-2 * rate) / (2 * rate) for rate in (1, np.e)]
    assert table.x.mean() == pytest.approx(observed[1] / sum(observed), abs=0.01)
    assert source.metadata["population_truncation"] == pytest.approx(
        1 - np.mean(observed), abs=0.005
    )
    unexposed = table[table.x == 0]
    assert stats.kstest(unexposed.entry, stats.truncexpon(2).cdf).pvalue > 0.001
    assert stats.kstest(unexposed.time - unexposed.entry, stats.expon.cdf).pvalue > 0.001


def test_censoring_and_horizon_run_from_entry(make_source):
    source = make_source(DESIGN, censoring={"distribution": "exponential", "proportion": 0.25})
    assert source.metadata["censoring_scale"] == pytest.approx(3, rel=0.015)
    assert source.horizon == pytest.approx(np.log(10) * 0.75, rel=0.04)
    assert source.build_table(1).event.mean() == pytest.approx(0.75, abs=0.01)
    replicate = make_source(
        DESIGN, censoring={"distribution": "fixed", "end_time": 1}
    ).generate_replicate(1)
    outcomes = replicate.train.outcomes
    np.testing.assert_allclose((outcomes.time - outcomes.entry_time)[outcomes.censored], 1)
    np.testing.assert_array_equal(replicate.train_truth.get_outcomes(1).time, outcomes.time)


def test_type_two_censoring_is_exact(make_source):
    source = make_source(DESIGN, n_train=50, censoring={"distribution": "events", "events": 20})
    assert {source.build_table(k).event.sum() for k in range(1, 20)} == {20}


def test_entry_proportion_is_the_truncated_proportion(make_source):
    source = make_source(DESIGN, entry={"distribution": "exponential", "proportion": 0.6})
    assert source.metadata["entry_scale"] == pytest.approx(1.5, rel=0.015)


def test_entry_expression_and_rounded_times_keep_the_discrete_hazard(make_source):
    covariates = {"x": "bernoulli", "e": {"distribution": "lognormal", "latent": True}}
    source = make_source(
        DESIGN, covariates=covariates, entry={"expression": "e*x"}, round_times=0.5
    )
    table = source.build_table(1)
    assert (table.entry > 0).equals(table.x == 1)
    assert not (table.entry % 0.5).any()
    at_risk = table[(table.entry < 1) & (table.time >= 1)]
    assert (at_risk.time == 1).mean() == pytest.approx(-np.expm1(-0.5), abs=0.015)


def test_test_set_may_be_untruncated(make_source):
    replicate = make_source(DESIGN, n_train=10, test={"entry": None}).generate_replicate(1)
    assert replicate.test.outcomes.entry_time is None
    assert replicate.train.outcomes.entry_time is not None
    np.testing.assert_allclose(replicate.train_truth.prediction.predict_survival([1.0]), np.exp(-1))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"entry": {"distribution": "fixed", "scale": 30}}, "entry: only 0.00% of the patients"),
        ({"entry": {"distribution": "events", "events": 3}}, "entry.distribution: unknown"),
        ({"entry": {"expression": "x - 1"}}, "entry.expression: 'x - 1' gives -1"),
        ({"entry": {"distribution": "uniform", "proportion": 0}}, "entry.proportion: should be"),
        ({"covariates": {"entry": "normal"}}, "the name entry is reserved"),
    ],
)
def test_invalid_entry_is_rejected(make_source, keys, message):
    with pytest.raises(InputError, match=re.escape(message)):
        make_source(DESIGN, **keys)
