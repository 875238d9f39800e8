"""Boosting with few events, and without the system library that LightGBM needs."""

import numpy as np
import pytest

from nnsurv_sim import InputError, load_study, make_method, run_study
from nnsurv_sim.methods.trees import base
from nnsurv_sim.metrics import harrell_c

pytest.importorskip("lightgbm")


def test_boosting_ranks_patients_from_eight_events():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 3))
    time = rng.exponential(np.exp(-1.5 * X[:, 0]))
    end = np.sort(time[:100])[7]
    model = make_method("boosting").fit(X[:100], np.minimum(time[:100], end), time[:100] <= end)
    assert harrell_c(time[100:], np.ones(500), model.predict_risk(X[100:])) > 0.6


def test_a_missing_system_library_is_one_error_before_any_fit(tmp_path, monkeypatch):
    def fail_to_import(name):
        raise OSError("Library not loaded: libomp.dylib")

    monkeypatch.setattr(base, "import_module", fail_to_import)
    path = tmp_path / "study.yaml"
    path.write_text(
        "data: {n_train: 50, covariates: {x: normal}, log_hazard: x}\nmethods: boosting"
    )
    with pytest.raises(InputError, match=r"line 2.*libomp.dylib.*brew install libomp"):
        run_study(load_study(path), tmp_path / "results")
    assert not (tmp_path / "results").exists()
