"""Methods on data with many more covariates than patients."""

import pickle

import numpy as np
import pytest

from nnsurv_sim import InputError, make_method
from nnsurv_sim.core.data import Outcomes
from nnsurv_sim.core.risk_sets import build_risk_sets
from nnsurv_sim.kernels.cox import fit_cox
from nnsurv_sim.methods.linear.dual_ridge import DualRidge
from nnsurv_sim.methods.objectives.faraggi_simon import FaraggiSimon
from nnsurv_sim.methods.proportional_hazards import TiesOptions
from nnsurv_sim.metrics import harrell_c
from tests.studies import harness  # noqa: F401


def draw_wide_sample(patient_count, seed, column_count=600):
    """One factor lies behind the columns from 2 on; column 0 has a line and column 1 a U-shape."""
    rng = np.random.default_rng(seed)
    factor, X = rng.normal(size=patient_count), rng.normal(size=(patient_count, column_count))
    X[:, 2:] += 0.4 * factor[:, None]
    log_hazard = 0.6 * factor + 0.8 * X[:, 0] + 0.6 * X[:, 1] ** 2
    event_time, censoring_time = rng.exponential(np.exp(-log_hazard)), rng.exponential(3, len(X))
    return X, np.minimum(event_time, censoring_time), event_time < censoring_time, log_hazard


@pytest.mark.parametrize("has_entry", [False, True])
def test_the_dual_fit_equals_the_fit_in_all_terms(has_entry):
    X, time, event, _ = draw_wide_sample(60, 1)
    X[:, 5], X[:, 6], time = 3.0, 100 * X[:, 6] + 7, np.ceil(10 * time)
    entry = time * np.random.default_rng(2).uniform(0, 0.5, 60) if has_entry else None
    model = make_method("cox", penalty=400).fit(X, time, event, entry=entry)
    outcomes = Outcomes(time=time, cause=event, entry_time=entry)
    expected = fit_cox(X, build_risk_sets(outcomes), 400.0)
    np.testing.assert_allclose(model.coef, expected.coef, atol=1e-9)
    np.testing.assert_allclose(model.se, expected.se, rtol=1e-6)
    with pytest.raises(InputError, match="600 terms, more than its patients"):
        model.predict_risk_interval(X, [1])


def test_leave_one_out_scores_approximate_refits():
    X, time, event, _ = draw_wide_sample(50, 3)
    objective = FaraggiSimon(Outcomes(time=time, cause=event), TiesOptions(), np.float64)
    ridge = DualRidge(X, objective)
    ridge.fit(1500.0)
    refitted = []
    for row in objective.order:
        others = np.arange(50) != row
        model = make_method("cox", penalty=1500).fit(X[others], time[others], event[others])
        refitted.append((X[row] - X.mean(axis=0)) @ model.coef)
    error = ridge.compute_leave_one_out_log_hazard()[:50] - refitted
    assert error.std() < 0.25 * (ridge.log_hazard[:50] - refitted).std()


@pytest.mark.parametrize("name", ["cox_splines", "mlp_laa", "rbf_bj", "boosting"])
def test_flexible_methods_find_dense_sparse_and_curved_effects(name):
    *train, _ = draw_wide_sample(300, 4)
    X, time, event, log_hazard = draw_wide_sample(2000, 5)
    model = pickle.loads(pickle.dumps(make_method(name).fit(*train)))
    assert model.diagnostics["columns_selected"] in (2, 3)
    # The best linear score lacks the U-shape, and trails the truth by 0.06.
    c_index = harrell_c(time, event, model.predict_risk(X))
    assert c_index > harrell_c(time, event, log_hazard) - 0.035


def test_a_forest_is_nearly_as_good_as_with_only_the_true_inputs():
    (train_X, *outcomes, _), (X, time, event, _) = (
        draw_wide_sample(300, 4),
        draw_wide_sample(2000, 5),
    )
    c_indices = []
    for encode in (np.asarray, lambda X: np.c_[X[:, :2], X[:, 2:].mean(axis=1)]):
        model = make_method("forest").fit(encode(train_X), *outcomes)
        c_indices.append(harrell_c(time, event, model.predict_risk(encode(X))))
    assert c_indices[0] > c_indices[1] - 0.035


def test_noise_is_rarely_selected_and_gives_flat_risks():
    rng, selected_counts, spreads = np.random.default_rng(6), [], []
    for _ in range(10):
        X, time = rng.normal(size=(200, 1000)), rng.exponential(size=100)
        model = make_method("cox_splines").fit(X[:100], time, np.ones(100, bool))
        selected_counts.append(model.diagnostics["columns_selected"])
        spreads.append(model.predict_risk(X[100:]).std())
    assert np.mean(selected_counts) < 0.5
    assert np.mean(spreads) < 0.2


def test_a_wide_study_with_strata_and_competing_risks(harness):  # noqa: F811
    data = {
        "n_train": 120,
        "covariates": {"x1": "bernoulli", "g": {"distribution": "normal", "count": 600}},
        "log_hazard": "x1 + 1.5*g1",
        "competing": {"death": {"log_hazard": "g2 - 1"}},
    }
    methods = [
        {"method": "cox", "penalty": "auto"},
        "cox_lasso",
        {"method": "cox_splines", "strata": ["x1"]},
    ]
    harness.run_study(harness.write_design(data=data, methods=methods, replicates=2, metrics="ipa"))
    fits = harness.read_table("replicates")
    assert set(fits["status"]) == {"ok"}
    assert (fits.query("method != 'cox'")["ipa"] > 0.1).all()
