"""Confidence intervals in an external validation on a user's tables."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from nnsurv_sim import load_study, make_method, run_study
from nnsurv_sim.metrics import harrell_c

DATA = Path(__file__).parents[1] / "data"
TRAIN, TEST = pd.read_csv(DATA / "heavy_ties.csv"), pd.read_csv(DATA / "no_ties.csv")
COVARIATES = ["age", "treated", "marker", "stage"]


@pytest.fixture
def run_external_validation(tmp_path):
    def run_external_validation(test, train=TRAIN, **keys):
        train.to_csv(tmp_path / "train.csv", index=False)
        test.to_csv(tmp_path / "test.csv", index=False)
        data = {"file": "train.csv", "test_file": "test.csv", "time": "time", "event": "event"}
        design = {"data": data | {"covariates": COVARIATES} | keys, "methods": ["cox"]}
        (tmp_path / "study.yaml").write_text(yaml.safe_dump(design))
        study = load_study(tmp_path / "study.yaml")
        return run_study(study, tmp_path, 1, report=False, progress=False).summary.iloc[0]

    return run_external_validation


def test_external_validation_scores_one_fit_to_the_whole_training_file(run_external_validation):
    model = make_method("cox").fit(TRAIN[COVARIATES], TRAIN["time"], TRAIN["event"])
    row = run_external_validation(TEST)
    assert row["mean"] == harrell_c(TEST["time"], TEST["event"], model.predict_risk(TEST))
    assert row["ci_low"] < row["mean"] < row["ci_high"]
    assert row["n_ok"] == 1


def test_standard_error_depends_on_the_group_count_and_not_the_row_count(run_external_validation):
    expected_se = run_external_validation(TEST)["se"]
    repeated = pd.concat([TEST.assign(patient=np.arange(len(TEST)))] * 4)
    train = TRAIN.assign(patient=1000 + np.arange(len(TRAIN)))
    assert run_external_validation(repeated, train, group="patient")["se"] == pytest.approx(
        expected_se, rel=0.2
    )
    assert run_external_validation(repeated, train, group="none")["se"] == pytest.approx(
        expected_se / 2, rel=0.2
    )
