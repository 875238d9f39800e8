"""Metrics and their result tables, requested through a design file."""

import tracemalloc

import numpy as np
import pytest
import yaml

from nnsurv_sim import InputError, load_study, run_study
from nnsurv_sim.core import prediction
from nnsurv_sim.metrics.registry import METRICS

DATA = {
    "n_train": 200,
    "covariates": {"x1": "normal", "x2": {"distribution": "bernoulli", "p": 0.5}, "x3": "normal"},
    "log_hazard": "0.7*x1 + x2 + 0.5*x1*x3",
    "censoring": {"distribution": "fixed", "scale": 2},
    "horizon": 0.5,
}
PLUGIN_SOURCE = """
def mean_survival(survival, horizon):
    return survival([horizon]).mean()

def raise_error(risk):
    raise ValueError("plug-in failure")

def mutate_arguments(time, risk, X):
    time[:] = risk[:] = X[:] = 0
    return 1

def request_unknown_argument(everything):
    return 1
"""


@pytest.fixture
def run_design(tmp_path):
    def run_design(data=DATA, **overrides):
        design = {"replicates": 3, "data": data, "methods": ["true_model", "cox"]} | overrides
        (tmp_path / "plugin.py").write_text(PLUGIN_SOURCE)
        (tmp_path / "study.yaml").write_text(yaml.safe_dump(design, sort_keys=False))
        run_with_seed = load_study(tmp_path / "study.yaml")
        return run_study(run_with_seed, tmp_path / "results", 1, report=False, progress=False)

    return run_design


def make_plugin_entry(name):
    return {"metric": "python", "source": f"plugin.py:{name}", "better": "high"}


def get_means(tables, method="true_model"):
    return tables.summary[tables.summary["method"] == method].set_index("metric")["mean"]


def test_plugin_metric_that_raises_or_mutates_affects_no_other_metric(run_design):
    baseline = run_design(metrics=["brier"]).replicates
    fits = run_design(
        metrics=[
            make_plugin_entry("mutate_arguments"),
            make_plugin_entry("raise_error"),
            make_plugin_entry("mean_survival"),
            "brier",
        ]
    ).replicates
    assert fits[["harrell_c", "brier"]].equals(baseline[["harrell_c", "brier"]])
    assert fits["raise_error"].isna().all()
    assert (fits["status"] == "ok").all()
    assert fits["message"].str.contains("no raise_error: ValueError: plug-in failure").all()
    assert fits["mean_survival"].between(0.3, 0.6).all()


@pytest.mark.parametrize(
    ("metric", "cause"),
    [
        ({"metric": "auc", "times": [3]}, "follow-up ends at 2"),
        ({"metric": "net_benefit", "thresholds": [1.2]}, "thresholds"),
        ({"metric": "ipa", "times": [-1]}, "times"),
        (make_plugin_entry("request_unknown_argument"), "asks for 'everything'"),
        (make_plugin_entry("absent"), "absent"),
    ],
)
def test_inapplicable_metric_is_rejected_before_fitting(run_design, tmp_path, metric, cause):
    with pytest.raises(InputError, match=cause):
        run_design(metrics=[metric])
    assert not (tmp_path / "results").exists()


def test_brier_is_unbiased_under_strong_covariate_dependent_censoring(run_design):
    censoring = {"distribution": "exponential", "proportion": 0.6, "log_hazard": "2*x"}
    data = {"n_train": 100, "covariates": {"x": "normal"}, "log_hazard": "0.5*x"}
    tables = run_design(data | {"censoring": censoring}, metrics=["brier"], replicates=5)
    horizon, x = (
        tables.manifest["scenarios"][0]["horizon"],
        np.random.default_rng(0).normal(size=10**5),
    )
    survival = np.exp(-horizon * np.exp(0.5 * x))
    assert not tables.summary["n_blank"].any()
    assert get_means(tables)["brier"] == pytest.approx(np.mean(survival * (1 - survival)), abs=0.01)


def test_the_true_slope_is_1_without_proportional_hazards(run_design):
    crossing = {
        "baseline": {"distribution": "weibull", "shape": "0.75 + 1.25*x2"},
        "n_test": 20_000,
    }
    tables = run_design(DATA | crossing, metrics=["calibration_slope"], methods=["true_model"])
    assert get_means(tables)["calibration_slope"] == pytest.approx(1, abs=0.03)


def test_true_partial_dependence_and_importance_match_closed_forms(run_design):
    tables = run_design(replicates=10)
    effects = tables.effects.query("method == 'true_model' and covariate == 'x2'")
    x1, x3 = np.random.default_rng(0).normal(size=(2, 10**5))
    risks = [1 - np.exp(-0.5 * np.exp(0.7 * x1 + x2 + 0.5 * x1 * x3)).mean() for x2 in (0, 1)]
    assert effects["mean"].tolist() == pytest.approx(risks, abs=0.01)
    assert ((effects["low"] < effects["mean"]) & (effects["mean"] < effects["high"])).all()
    grids = tables.effects.groupby("method")["value"].agg(list)
    assert grids["cox"] == grids["true_model"]

    importance = tables.importance.set_index(["method", "covariate", "partner"])["importance"]
    assert importance["true_model", "x2", ""] == pytest.approx(0.5, abs=0.05)
    assert importance["true_model", "x1", "x3"] == pytest.approx(0.5, abs=0.08)
    assert importance["true_model", "x1", "x2"] == importance["cox", "x1", "x3"] == 0


def test_calibration_and_decision_curves_of_the_true_model(run_design):
    metrics = ["ici", {"metric": "net_benefit", "thresholds": [0.4]}]
    tables = run_design(DATA | {"n_test": 10_000}, metrics=metrics, methods=["true_model"])
    groups, decisions = tables.calibration, tables.decision_curve.set_index("threshold")
    assert groups["group"].tolist() == list(range(1, 11))
    assert groups["observed"].tolist() == pytest.approx(groups["predicted"].tolist(), abs=0.03)
    assert decisions["net_benefit"][0.4] == pytest.approx(get_means(tables)["net_benefit_0.4"])
    assert (decisions["net_benefit"] > np.maximum(decisions["treat_all"], 0) - 0.002).all()


def test_whole_curves_are_scored_in_bounded_memory(run_design, monkeypatch):
    def run_with_seed(seed):
        metrics = [name for name in METRICS if name != "python"]
        return run_design(DATA | {"n_test": 20_000}, metrics=metrics, replicates=1, seed=seed)

    run_with_seed(1)  # compiles
    monkeypatch.setattr(prediction, "MAX_VALUES_IN_MEMORY", 100_000)
    tracemalloc.start()
    undefined_count = run_with_seed(2).summary["n_blank"].sum()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert undefined_count == 0
    assert peak < 8 * 20_000 * 100  # one table of the curves at a hundred times


def test_factor_with_reserved_column_name_is_rejected(run_design):
    with pytest.raises(InputError, match="verdict"):
        run_design(
            vary={"n_train": [50, 100], "verdict": {"a": {"n_test": 50}, "b": {"n_test": 60}}}
        )


@pytest.mark.parametrize("entry", [None, {"distribution": "uniform", "scale": 0.3}])
def test_additive_hazards_have_no_interaction_under_competing_risks(run_design, entry):
    data = DATA | {"log_hazard": "x1 + x2", "competing": {"other": {"log_hazard": "2*x3 - x1"}}}
    tables = run_design(data | {"entry": entry, "n_test": 200}, replicates=1)
    pairs = tables.importance.query("partner != ''")
    assert len(pairs) == 6
    assert (pairs["importance"] == 0).all()


def test_auc_with_entry_times_is_rejected_if_no_method_has_curves(run_design, tmp_path):
    (tmp_path / "scores.py").write_text(
        "class Scores:\n"
        "    def fit(self, X, time, event, entry): pass\n"
        "    def predict_risk(self, X): return X[:, 0]\n"
    )
    data = DATA | {"entry": {"distribution": "uniform", "scale": 0.3}}
    methods = [{"method": "python", "source": "scores.py:Scores"}]
    with pytest.raises(InputError, match="auc needs survival curves"):
        run_design(data, methods=methods, metrics=["auc"])
