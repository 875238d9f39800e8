import pandas as pd
import pytest

from nnsurv_sim import load_study, run_study

DESIGN = """
replicates: 6
data:
  n_train: 80
  n_test: 400
  covariates: {x: {distribution: normal}, arm: {distribution: categorical, levels: [a, b, c]}}
  log_hazard: x + 0.5*arm_b
  censoring: {distribution: exponential, proportion: 0.3}
metrics: [brier]
true_coefficients: {x: 1}
"""
MUTATING_PLUGIN = """
class Mutating:
    def fit(self, X, time, event):
        self.should_fail = event[0]
        X[:], time[:], event[:] = 0, 0, False

    def predict_risk(self, X):
        X *= -1
        return -X[:, 0]

    def predict_survival(self, X, times):
        if self.should_fail:
            raise ValueError("prediction error")
        return [[0.5] * len(times)] * len(X)
"""


@pytest.fixture
def run_methods(tmp_path):
    (tmp_path / "mutating.py").write_text(MUTATING_PLUGIN)

    def run_methods(name, methods):
        (tmp_path / f"{name}.yaml").write_text(f"{DESIGN}methods: [{methods}]")
        study = load_study(tmp_path / f"{name}.yaml")
        return run_study(study, out=tmp_path / "results", jobs=1, report=False)

    return run_methods


def test_lifelines_cox_gives_the_same_c_in_every_replicate(run_methods):
    tables = run_methods("both", "cox, {method: lifelines, fitter: CoxPHFitter}")
    c = tables.replicates.pivot(index="replicate", columns="method", values="harrell_c")
    assert list(c["lifelines"]) == pytest.approx(list(c["cox"]), abs=1e-4)
    built_in, external = tables.coefficients["bias"]
    assert external == pytest.approx(built_in, abs=1e-3)


def test_a_faulty_plugin_affects_only_its_own_rows(run_methods):
    replicates = run_methods(
        "with", "{method: python, source: 'mutating.py:Mutating'}, cox"
    ).replicates
    without_plugin = run_methods("without", "cox").replicates
    columns = ["status", "harrell_c", "harrell_c_train", "brier"]
    with_plugin = replicates.query("method == 'cox'").reset_index()
    pd.testing.assert_frame_equal(with_plugin[columns], without_plugin[columns], check_exact=True)
    plugin_rows = replicates.query("method == 'python'")
    assert (plugin_rows["harrell_c"] > 0.6).all()
    assert 0 < plugin_rows["brier"].isna().sum() < len(plugin_rows)
    assert (
        plugin_rows.loc[plugin_rows["brier"].isna(), "message"]
        .str.contains("prediction error")
        .all()
    )
