"""Predictions that depend on the cluster: in plug-ins, inner folds, test files and generators."""

import shutil

import numpy as np
import pandas as pd
import pytest

CLUSTERED = {
    "n_train": 300,
    "n_test": 200,
    "clusters": {"count": 6, "test": "same"},
    "covariates": {
        "x": "normal",
        "u": {"distribution": "normal", "per": "cluster", "latent": True},
    },
    "log_hazard": "1.5*u",
    "horizon": 0.5,
}
STRATIFIED = {"method": "cox", "label": "stratified", "strata": ["cluster"]}

# Both fit an exponential rate per cluster, and use the pooled rate in a new cluster.
PYTHON_RATES = """
import numpy as np
class Rates:
    def __init__(self, prior=0.5):
        self.prior = prior
    def fit(self, X, time, event, cluster):
        assert X.shape[1] == 1
        rates = (np.bincount(cluster, event) + self.prior) / np.bincount(cluster, time)
        self.rates = np.append(rates, event.sum() / time.sum())
    def predict_risk(self, X, cluster):
        assert X.shape[1] == 1
        return self.rates[cluster]
    def predict_survival(self, X, times, cluster):
        return np.exp(-np.outer(self.rates[cluster], times))
"""
R_RATES = """
fit <- function(x, time, event, options, cluster) {
  c((rowsum(event, cluster) + 0.5) / rowsum(time, cluster), sum(event) / sum(time))
}
predict_risk <- function(model, x, cluster) {
  stopifnot(identical(names(x), "x"))
  model[cluster]
}
predict_survival <- function(model, x, times, cluster) exp(-outer(model[cluster], times))
"""
GENERATOR = """
import numpy as np, pandas as pd
def generate_data(n_train, n_test, rng):
    def draw(n):
        x = rng.normal(size=n)
        time = rng.exponential(size=n) / np.exp(x)
        return pd.DataFrame({"x": x, "time": time, "event": 1, "cluster": np.arange(n) % 3})
    return draw(n_train), draw(n_test).drop(columns="cluster")
"""


@pytest.mark.parametrize("test_clusters", ["same", "new"])
def test_plugins_get_the_cluster_at_prediction_time(harness, test_clusters):
    harness.write_file("rates.py", PYTHON_RATES)
    harness.write_file("rates.R", R_RATES)
    python = {"method": "python", "source": "rates.py:Rates"}
    methods = [
        "true_model",
        python | {"label": "plain"},
        python | {"label": "tuned", "tune": {"options.prior": [0.5, 0.5001]}, "tune_by": "brier"},
    ]
    if shutil.which("Rscript"):
        methods.append({"method": "r", "label": "r", "source": "rates.R"})
    data = CLUSTERED | {"clusters": {"count": 6, "test": test_clusters}}
    data["missing_values"] = {"x": 0.2}
    design = harness.write_design(data=data, methods=methods, metrics=["brier"], replicates=2)
    harness.run_study(design)
    means = harness.read_table("replicates").groupby("method")[["harrell_c", "brier"]].mean()
    expected = means.harrell_c["true_model"] if test_clusters == "same" else 0.5
    assert means.harrell_c["plain"] == pytest.approx(expected, abs=0.02)
    assert (expected > 0.65) == (test_clusters == "same")
    for label in means.index.difference(["true_model", "plain"]):
        np.testing.assert_allclose(means.loc[label], means.loc["plain"], atol=1e-4)


def test_a_stratified_model_can_be_tuned_on_held_out_clusters(harness):
    tuned = STRATIFIED | {"label": "tuned", "tune": {"penalty": [0, 1e-9]}, "folds": 2}
    harness.run_study(
        harness.write_design(data=CLUSTERED, methods=[STRATIFIED, tuned], replicates=2)
    )
    c_index = harness.read_table("replicates").groupby("method").harrell_c.mean()
    assert c_index["tuned"] == pytest.approx(c_index["stratified"], abs=1e-3)


def test_the_groups_of_a_test_file_are_new_clusters(harness):
    rng = np.random.default_rng(1)
    for name, centres, effects in (
        ("train", "abcd", [-2, -1, 1, 2]),
        ("test", "efgh", [2, 1, -1, -2]),
    ):
        x, index = rng.normal(size=200), np.arange(200) % 4
        time = rng.exponential(size=200) / np.exp(x + np.array(effects)[index])
        table = {"x": x, "time": time, "event": 1, "centre": np.array(list(centres))[index]}
        pd.DataFrame(table).to_csv(f"{name}.csv", index=False)
    harness.write_file(
        "study.yaml",
        "data: {file: train.csv, test_file: test.csv, time: time, event: event, group: centre, "
        "covariates: [x]}\nmethods: [cox, {method: cox, label: stratified, strata: [cluster]}]",
    )
    harness.run_study("study.yaml")
    c_index = harness.read_table("replicates").groupby("method").harrell_c.mean()
    # In a new cluster, both models rank by x alone.
    assert c_index["stratified"] == pytest.approx(c_index["cox"], abs=1e-9)


def test_generated_test_patients_without_a_cluster_are_in_a_new_one(harness):
    harness.write_file("generator.py", GENERATOR)
    harness.write_file(
        "study.yaml",
        "replicates: 2\ndata: {n_train: 90, n_test: 90, generator: 'generator.py:generate_data'}\n"
        "methods: [cox, {method: cox, label: fixed, terms: [x, cluster]}]",
    )
    harness.run_study("study.yaml")
    c_index = harness.read_table("replicates").groupby("method").harrell_c.mean()
    assert c_index["fixed"] == pytest.approx(c_index["cox"], abs=1e-9)
