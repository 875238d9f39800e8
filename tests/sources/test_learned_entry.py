"""Populations that are learned from left-truncated pilots."""

import numpy as np
import pandas as pd
import pytest

from nnsurv_sim import make_method


@pytest.mark.parametrize("covariates", [["x"], ["x", "entry"]])
def test_population_keeps_the_pilots_entry_and_hazard(make_source, tmp_path, covariates):
    """The hazard is 0.5 exp(0.7 x). Ignoring entry would give less than half of that."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=6000)
    entry, event_time = rng.uniform(0, 3, 6000), rng.exponential(2 * np.exp(-0.7 * x))
    time = np.minimum(event_time, entry + rng.uniform(0, 4, 6000))
    pilot = pd.DataFrame({"entry": entry, "time": time, "event": time == event_time, "x": x})
    pilot = pilot[event_time > entry]
    pilot.to_csv(tmp_path / "pilot.csv")
    roles = {"time": "time", "event": "event", "entry": "entry", "covariates": covariates}
    source = make_source(
        "{n_train: 20000}", learn_from={"file": "pilot.csv", "truth": "cox"} | roles
    )
    train = source.generate_replicate(1).train
    entry, x = train.outcomes.entry_time, train.covariates.values[:, 0]

    assert train.covariates.names == tuple(covariates)
    assert entry.mean() == pytest.approx(pilot.entry.mean(), abs=0.03)
    assert np.corrcoef(entry, x)[0, 1] == pytest.approx(pilot.entry.corr(pilot.x), abs=0.04)
    assert train.event.mean() == pytest.approx(pilot.event.mean(), abs=0.03)
    exposure = (train.time - entry) @ np.exp(0.7 * x)
    assert train.event.sum() / exposure == pytest.approx(0.5, abs=0.04)
    cox = make_method("cox").fit(x, train.time, train.event, entry=entry)
    assert cox.coef[0] == pytest.approx(0.7, abs=0.08)
    assert source.horizon == pytest.approx((pilot.time - pilot.entry).quantile(0.9), rel=0.05)
    if "entry" in covariates:
        np.testing.assert_array_equal(train.covariates.values[:, 1], entry)
