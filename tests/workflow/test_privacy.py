"""No output of a study on real patients holds one patient's value."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
import yaml

from nnsurv_sim import make_method
from nnsurv_sim.core.data import Outcomes
from nnsurv_sim.core.disclosure import conceal_horizon
from nnsurv_sim.estimators import SurvivalEstimator
from nnsurv_sim.runner.data_summary import compute_disclosable_curves
from nnsurv_sim.sources.learned.copula import compute_normal_score_correlations

PATIENT_COUNT = 151  # so that the 90th percentile is one patient's time
DOSE, MARKER, LAST_TIME, DIAGNOSIS = 417.25, 98765.5, 7777.125, "Erdheim-Chester"
TABLE = {
    "file": "patients.csv",
    "time": "time",
    "event": "died",
    "covariates": ["age", "stage", "dose", "marker"],
}
QUOTING_PLUGIN = """
import warnings
class Quoting:
    def fit(self, X, time, event):
        warnings.warn(f"{time.max()} {X.dose.max():.6e} {list(X)}")
        self.diagnostics = {name: 1 for name in X}
    def predict_risk(self, X):
        return X.age
"""


@pytest.fixture
def patients():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "time": rng.uniform(1, 2000, PATIENT_COUNT).round(3),
            "died": (rng.random(PATIENT_COUNT) < 0.6).astype(int),
            "age": rng.normal(60, 10, PATIENT_COUNT).round(1),
            "stage": rng.choice(["early", "late"], PATIENT_COUNT).astype(object),
            "dose": 0.0,
            "marker": np.r_[np.zeros(PATIENT_COUNT - 10), MARKER, np.arange(1, 10)],
        }
    )
    table.loc[3, ["time", "died"]] = LAST_TIME, 0
    table.loc[4, ["time", "died", "dose"]] = 900.5, 1, DOSE
    table.loc[5, ["time", "died", "stage"]] = 1000.5, 1, DIAGNOSIS
    table.loc[PATIENT_COUNT - 10, ["time", "died"]] = 800.5, 1
    return table


@pytest.mark.parametrize("kind", ["table", "pilot", "plasmode"])
def test_no_file_or_log_holds_a_planted_value(harness, patients, kind):
    patients.to_csv(harness.directory / "patients.csv", index=False)
    harness.write_file("quoting.py", QUOTING_PLUGIN)
    real_covariates = {"file": "patients.csv", "columns": TABLE["covariates"]}
    data = {
        "table": TABLE,
        "pilot": {"learn_from": TABLE | {"truth": "cox"}, "n_train": 300, "n_test": 100},
        "plasmode": {"covariates_from": real_covariates, "log_hazard": "age/50", "n_train": 300},
    }[kind]
    plugin = {"method": "python", "source": "quoting.py:Quoting", "dataframe": True}
    design = {"replicates": 4, "data": data, "methods": ["cox", plugin], "metrics": ["ici"]}
    harness.write_file("study.yaml", yaml.safe_dump(design))
    options = [] if kind == "table" else ["--no-report"]
    texts = {"log": harness.invoke_cli("run", "study.yaml", "-j", 1, *options).output}
    for path in harness.output_directory.rglob("*.*"):
        if path.suffix == ".parquet":
            texts[path.name] = pd.read_parquet(path).to_csv()
        elif path.suffix not in (".png", ".pdf"):
            texts[path.name] = re.sub(r"base64,[^\"]*", "", path.read_text("utf-8"))
    assert {"plan.json", "manifest.json", "effects.csv", "replicates.csv"} <= texts.keys()
    assert "(withheld)" in texts["replicates.csv"]
    planted = [DIAGNOSIS, DOSE, f"{DOSE:.6e}", MARKER, LAST_TIME, patients.time.quantile(0.9)]
    planted += ["Mean of dose"]
    assert [(name, x) for name, text in texts.items() for x in planted if str(x) in text] == []
    effects = harness.read_table("effects")
    assert {"age", "stage"} <= set(effects.covariate) <= {"age", "stage", "marker"}
    assert (effects.value[effects.covariate == "marker"].astype(float) < 10).all()


def test_every_step_of_a_real_curve_pools_five_patients():
    time = np.arange(1.0, 41)
    outcomes = Outcomes(time=time, cause=np.ones(40, bool))
    curves = compute_disclosable_curves(outcomes, outcomes)
    assert np.unique(curves["at_risk"]).tolist() == list(range(5, 41, 5))
    np.testing.assert_allclose(np.unique(curves["survival"]), np.arange(5, 41, 5) / 40)
    assert curves["time"][-1] == 36


def test_a_horizon_moves_only_if_it_would_describe_few_patients():
    time = np.arange(1.0, 101) ** 2
    assert conceal_horizon(8000.5, time) == 8000.5
    assert conceal_horizon(8100, time) == np.mean(np.arange(86, 91) ** 2)
    assert conceal_horizon(9900.5, time) == np.mean(np.arange(92, 97) ** 2)
    assert conceal_horizon(5, np.minimum(time, 5)) == 5


def test_a_correlation_over_pairwise_complete_rows_is_at_most_one():
    values = np.zeros((50, 2))
    values[0], values[30:, 1] = 1, np.nan
    assert 0.9 < compute_normal_score_correlations(values)[0, 1] <= 1


def test_pickled_models_hold_no_censored_time(patients, tmp_path):
    pytest.importorskip("sklearn")
    (tmp_path / "curves.py").write_text(
        "import numpy as np\nclass Curves:\n    def fit(self, X, time, event): pass\n"
        "    def predict_survival(self, X, times): return np.exp(-X * times / 1e5)"
    )
    X, time, event = patients[["age"]].to_numpy(), patients.time, patients.died == 1
    event &= time != time.quantile(0.9)
    y = np.rec.fromarrays([event, time])
    models = [
        SurvivalEstimator("cox").fit(X, y),
        make_method("python", source=f"{tmp_path}/curves.py:Curves").fit(X, time, event),
    ]
    for content in map(pickle.dumps, models):
        assert time[event].to_numpy()[0].tobytes() in content
        for value in time[~event].to_numpy():
            assert value.tobytes() not in content
            assert value.tobytes()[::-1] not in content  # a Python float is big-endian
