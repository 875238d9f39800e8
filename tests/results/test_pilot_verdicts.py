"""Verdicts in a learned population allow for the sampling error of its pilot."""

import numpy as np
import pandas as pd
import pytest
import yaml

from nnsurv_sim import load_study, run_study


@pytest.mark.parametrize(("curvature", "is_supported"), [(0.1, False), (0.8, True)])
def test_a_verdict_needs_an_effect_that_the_pilot_shows(tmp_path, curvature, is_supported):
    """The true model's square term makes `curved` better in the learned population either way."""
    rng = np.random.default_rng(3)
    x = rng.normal(size=300)
    time = rng.exponential(np.exp(-0.5 * x - curvature * x**2))
    pd.DataFrame({"time": time, "event": 1, "x": x}).to_csv(tmp_path / "pilot.csv", index=False)
    curved = {"method": "cox", "terms": ["x", "x^2"]}
    pilot = {"file": "pilot.csv", "time": "time", "event": "event", "covariates": ["x"]}
    design = {
        "data": {"learn_from": pilot | {"truth": curved}, "n_train": 1000, "horizon": 0.5},
        "methods": ["cox", curved | {"label": "curved"}],
        "metrics": ["brier", "risk_error"],
        "replicates": 20,
    }
    (path := tmp_path / "study.yaml").write_text(yaml.safe_dump(design))
    tables = run_study(load_study(path), tmp_path / "results", 1, report=False, progress=False)
    rows = tables.comparisons.query("method == 'curved' and metric != 'harrell_c'")
    assert len(rows) == 2
    assert (rows["difference"] < -3 * rows["mcse"]).all()
    assert set(rows["better"]) == {"method" if is_supported else "unclear"}
