"""Users' metrics of the model and the truth, passthrough, oracles and diagnostics, in studies."""

import shutil

import numpy as np
import pytest
import yaml
from numpy.testing import assert_allclose

from nnsurv_sim import InputError, load_study, make_method, run_study
from nnsurv_sim.report.view import ResultsView

CODE = """
import numpy as np

def effect_error(X, predict_survival, true_survival):
    treated, untreated = X.assign(x1=1), X.assign(x1=0)
    effects = [f(treated, [1]) - f(untreated, [1]) for f in (predict_survival, true_survival)]
    return np.abs(effects[0] - effects[1]).mean()

def truth_ratio(true_survival, constants):
    return true_survival([[1, 2]], [0.1])[0, 0] / np.exp(-0.1 * np.exp(1 + 2 * constants["b"]))

def coefficient(model):
    return model.coef[1]

class Constant:
    coef = [0, 42]
    def fit(self, X, time, event):
        self.diagnostics = {"events": event.sum()}
    def predict_risk(self, X):
        return np.zeros(len(X))

class Recorder:
    def fit(self, X, time, event):
        self.diagnostics = {"missing": np.isnan(X).sum(), "max_cause": event.max()}
    def predict_risk(self, X):
        return np.isnan(X[:, 0])
    def predict_incidence(self, X, times):
        return np.full((len(X), len(times)), 0.25)
"""


def make_metric(name, **keys):
    return {"metric": "python", "source": f"code.py:{name}", "better": "low", **keys}


def test_metrics_of_the_model_and_truth_with_an_oracle_and_a_constant_model(harness):
    harness.write_file("code.py", CODE)
    design = harness.write_design(
        data={"constants": {"b": 0.5}, "log_hazard": "x1 + b*x2", "n_train": 300},
        replicates=5,
        methods=[
            "true_model",
            {"method": "cox", "label": "oracle", "reference_only": True},
            {"method": "cox", "label": "partial", "terms": ["x2", "x1*x2"]},
            {"method": "python", "label": "constant", "source": "code.py:Constant"},
        ],
        metrics=[
            make_metric("effect_error", dataframe=True),
            *map(make_metric, ("truth_ratio", "coefficient")),
        ],
        true_coefficients={"x2": "b"},
    )
    result = harness.run_study(design)
    rows = dict(list(harness.read_table("replicates").groupby("method")))
    assert not rows["true_model"].effect_error.any()
    assert 0 < rows["oracle"].effect_error.mean() < rows["partial"].effect_error.mean() / 2
    assert_allclose(rows["oracle"].truth_ratio, 1)
    assert_allclose(rows["oracle"].coefficient, rows["oracle"].coef_x2)
    assert_allclose(rows["constant"].coefficient, 42)

    assert "constant was constant in 5 of 5 fits" in result.stderr
    assert rows["oracle"].harrell_c.mean() > rows["partial"].harrell_c.mean()
    assert "oracle" in set(harness.read_table("comparisons").reference)
    view = ResultsView([run_study(load_study(design), harness.output_directory, report=False)])
    assert view.labels[view.best_methods[0]] == "partial"

    events = rows["constant"].events
    [row] = harness.read_table("diagnostics").query("method == 'constant'").to_dict("records")
    assert_allclose([row["mean"], row["median"]], [events.mean(), events.median()])
    assert_allclose(row["mcse"], events.sem())


def test_a_metric_of_the_truth_is_rejected_on_real_data(harness):
    harness.write_file("code.py", CODE)
    harness.invoke_cli("generate", harness.write_design(), "--replicate", 1, "-o", "patients.csv")
    table = {"file": "patients.csv", "time": "time", "event": "event", "covariates": ["x1", "x2"]}
    design = {"data": table, "methods": ["cox"], "metrics": [make_metric("truth_ratio")]}
    harness.write_file("study.yaml", yaml.safe_dump(design))
    with pytest.raises(InputError, match="truth_ratio needs the true model"):
        load_study("study.yaml")


R_RECORDER = """
fit <- function(x, time, event, options) c(missing = sum(is.na(x)), max_cause = max(event))
diagnostics <- function(model) model
predict_risk <- function(model, x) is.na(x$x1)
predict_incidence <- function(model, x, times) matrix(0.25, nrow(x), length(times))
"""


@pytest.mark.parametrize(("method", "source"), [("python", "code.py:Recorder"), ("r", "code.R")])
def test_passthrough_gives_missing_values_and_all_causes(harness, method, source):
    if method == "r" and not shutil.which("Rscript"):
        pytest.skip("R is not installed")
    harness.write_file("code.py", CODE)
    harness.write_file("code.R", R_RECORDER)
    X, time, cause = np.array([[np.nan], [1], [2], [np.nan]]), [1, 2, 3, 4], [1, 2, 0, 3]
    model = make_method(method, source=source, missing="passthrough", competing="passthrough")
    model.fit(X, time, cause)
    assert model.diagnostics == {"missing": 2, "max_cause": 3}
    assert model.predict_risk(X).tolist() == [1, 0, 0, 1]
    assert_allclose(model.predict_incidence(X, [1, 2]), 0.25)
    with pytest.raises(InputError, match="passthrough is for"):
        make_method("cox", missing="passthrough")
