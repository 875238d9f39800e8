"""Coefficients of the regressions in a study, and the number of events that they need."""

import numpy as np
import pandas as pd
import pytest

from nnsurv_sim import load_study, make_method, run_study
from nnsurv_sim.core.errors import InputError
from tests.studies import StudyHarness

NOISE = {"z": {"distribution": "normal", "count": 30}}


@pytest.fixture
def harness(tmp_path):
    return StudyHarness(tmp_path)


def test_lasso_and_fine_gray_have_coefficients(harness):
    design = harness.write_design(
        data={"n_train": 150, "log_hazard": "x1"},
        replicates=100,
        methods=["cox", "fine_gray", {"method": "cox_lasso", "penalty": 0.06}],
        true_coefficients={"x1": 1, "x2": 0},
    )
    tables = run_study(load_study(design), harness.output_directory, jobs=1, report=False)
    table = tables.coefficients.set_index(["method", "term"])
    cox, fine_gray, lasso = (table.loc[name] for name in ("cox", "fine_gray", "cox_lasso"))
    assert (table.n == 100).all()
    pd.testing.assert_series_equal(fine_gray.bias, cox.bias, atol=1e-6)  # there is one cause
    assert fine_gray.coverage.between(0.89, 0.99).all()
    assert (cox.selection_rate == 1).all()
    assert lasso.selection_rate["x1"] > 0.95
    assert 0.2 < lasso.selection_rate["x2"] < 0.6  # P(|Z| > 0.06 n / √events) is about 0.4
    assert lasso.bias["x1"] < -0.1
    assert lasso[["model_se", "coverage", "rejection_rate"]].isna().all(axis=None)


def test_more_unpenalised_terms_than_events_are_rejected_before_any_fit(harness):
    data = {"covariates": NOISE, "log_hazard": "z1"}
    design = harness.write_design(data=data, vary={"n_train": [100, 25]})
    result = harness.invoke_cli("run", design, "--out", harness.output_directory, status=2)
    assert "cox has 30 terms" in result.output
    assert "`penalty: auto` [scenario n_train=25]" in result.output
    assert not list(harness.directory.rglob("*.parquet"))


@pytest.mark.parametrize(("n_train", "penalty"), [(40, 0), (25, "auto")])
def test_event_counts_near_the_term_count_or_with_a_penalty_are_accepted(harness, n_train, penalty):
    data = {"covariates": NOISE, "log_hazard": "z1", "n_train": n_train}
    methods = [{"method": "cox", "penalty": penalty}]
    study = load_study(harness.write_design(data=data, methods=methods))
    source = study.prepare_source(study.scenarios[0])
    assert min(source.generate_replicate(k).train.event.sum() for k in range(1, 13)) < 30
    study.check_event_counts(study.scenarios[0], source)


@pytest.mark.parametrize("name", ["cox_interactions", "cox_splines"])
def test_a_model_rejects_more_unpenalised_terms_than_events(name):
    X, time = np.random.default_rng(0).normal(size=(50, 4)), np.arange(50)
    with pytest.raises(InputError, match=r"at most 9 events.*`penalty: auto`"):
        make_method(name, penalty=0).fit(X, time, time < 9)
