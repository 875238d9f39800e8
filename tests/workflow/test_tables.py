"""What the result files say, checked from the replicates or from the data themselves."""

import io
import json
import sys

import numpy as np
import pandas as pd
import pytest
from lifelines.utils import concordance_index

from nnsurv_sim import make_method

FAULTY_PLUGINS = """
import sys
import numpy as np

class Valid:
    def fit(self, X, time, event, rng=None):
        return self
    def predict_risk(self, X):
        return np.asarray(X)[:, 1]

class Raises(Valid):
    def fit(self, X, time, event, rng=None):
        raise KeyError("=SUM(A1)\\nsecond line")

class Exits(Valid):
    def fit(self, X, time, event, rng=None):
        sys.exit(3)

class Nan(Valid):
    def predict_risk(self, X):
        return np.full(len(X), np.nan)

class Short(Valid):
    def predict_risk(self, X):
        return np.zeros(3)

class Mutating(Valid):
    def fit(self, X, time, event, rng=None):
        np.asarray(X)[:] = 0
        time[:] = 1
        event[:] = False
        rng.normal(size=9)
        return self
    def predict_risk(self, X):
        np.asarray(X)[:] = 0
        return np.zeros(len(X))
"""


def test_a_row_can_be_reproduced_from_generate(harness):
    design = harness.write_design(vary={"n_train": [40, 60]})
    harness.run_study(design)
    row = (
        harness.read_table("replicates")
        .query("n_train == 60 and replicate == 5 and method == 'cox'")
        .iloc[0]
    )

    def generate_split(split):
        text = harness.invoke_cli(
            "generate", design, "--replicate", 5, "--scenario", row.scenario, "--split", split
        ).stdout
        return pd.read_csv(io.StringIO(text), float_precision="round_trip")

    train, test = generate_split("train"), generate_split("test")
    assert list(train) == ["time", "event", "x1", "x2"]
    model = make_method("cox").fit(train[["x1", "x2"]], train["time"], train["event"])
    for data, c in ((test, row.harrell_c), (train, row.harrell_c_train)):
        risk = model.predict_risk(data)
        assert c == pytest.approx(concordance_index(data["time"], -risk, data["event"]), abs=1e-12)
    assert model.diagnostics
    assert row[list(model.diagnostics)].to_dict() == model.diagnostics


def test_summaries_and_comparisons_follow_from_the_replicates(harness):
    metrics = ["harrell_c", {"metric": "brier", "times": [0.3, 0.6]}]
    methods = ["true_model", "cox", "cox_splines"]
    harness.run_study(
        harness.write_design(vary={"n_train": [40, 60]}, methods=methods, metrics=metrics)
    )
    rows = (
        harness.read_table("replicates").set_index(["n_train", "method", "replicate"]).sort_index()
    )
    summary, comparisons = harness.read_table("summary"), harness.read_table("comparisons")
    assert (len(summary), len(comparisons)) == (2 * 3 * 3, 2 * 6 * 3)
    for row in summary.itertuples():
        values = rows.loc[(row.n_train, row.method), row.metric]
        assert (row.mean, row.sd, row.mcse) == pytest.approx(
            (values.mean(), values.std(), values.sem())
        )
        assert row.n_ok + row.n_not_converged == 12
    assert summary["horizon"][:3].fillna(0).tolist() == [0, 0.3, 0.6]
    for row in comparisons.itertuples():
        values_of_method, values_of_reference = (
            rows.loc[(row.n_train, m), row.metric] for m in (row.method, row.reference)
        )
        gain = (values_of_method - values_of_reference) * (1 if row.metric == "harrell_c" else -1)
        assert row.difference == pytest.approx((values_of_method - values_of_reference).mean())
        assert row.win_share == pytest.approx((gain > 0).mean() + (gain == 0).mean() / 2)
    c_index = harness.read_table("c_index")
    assert list(c_index)[:6] == [
        "scenario",
        "n_train",
        "censoring",
        "replicates",
        "true_model",
        "true_model_mcse",
    ]
    assert (
        c_index["cox"].tolist()
        == summary.query("method == 'cox' and metric == 'harrell_c'")["mean"].tolist()
    )
    assert set(harness.read_table("break_even")["method"]) == {"cox", "cox_splines"}
    if sys.platform != "win32":  # there the clock ticks less often than these fits end
        assert (harness.read_table("timings")["seconds_per_fit"] > 0).all()


def test_a_correct_cox_model_has_its_nominal_coverage_and_size(harness):
    data = {"n_train": 300, "n_test": 10, "constants": {"b": 0}, "log_hazard": "0.7*x1 + b*x2"}
    harness.run_study(
        harness.write_design(data=data, replicates=2000, true_coefficients={"x1": 0.7, "x2": "b"})
    )
    table = harness.read_table("coefficients").set_index("term")
    assert table["method"].tolist() == ["cox", "cox"]
    mcse = np.sqrt(0.05 * 0.95 / 2000)
    assert table["coverage"].tolist() == pytest.approx([0.95, 0.95], abs=3 * mcse)
    assert table["rejection_rate"]["x2"] == pytest.approx(0.05, abs=3 * mcse)
    assert table["rejection_rate"]["x1"] > 0.99
    assert table["model_se"].tolist() == pytest.approx(table["empirical_se"].tolist(), rel=0.06)
    assert table["bias"]["x1"] == pytest.approx(
        harness.read_table("replicates")["coef_x1"].mean() - 0.7
    )


def test_training_sets_without_events_fail_and_are_not_redrawn(harness):
    data = {
        "n_train": 20,
        "n_test": 20,
        "censoring": {"distribution": "exponential", "proportion": 0.95},
    }
    design = harness.write_design(data=data, replicates=20)
    result = harness.run_study(design)
    cox = harness.read_table("replicates").query("method == 'cox'")
    samples = [
        harness.invoke_cli("generate", design, "--replicate", r).stdout for r in range(1, 21)
    ]
    events = np.array([pd.read_csv(io.StringIO(text))["event"].sum() for text in samples])
    assert (cox["status"] == "failed").tolist() == (events == 0).tolist()
    assert harness.read_table("c_index")["censoring"][0] == pytest.approx(1 - events.mean() / 20)
    assert f"cox failed in {sum(events == 0)} of 20 fits" in result.stderr

    undefined = cox[cox["harrell_c"].isna() & (cox["status"] != "failed")]
    assert undefined["message"].str.contains("comparable").all()
    counts = harness.read_table("summary").set_index("method").loc["cox"]
    assert (counts.n_failed, counts.n_blank) == (sum(events == 0), len(undefined))
    assert min(counts.n_failed, counts.n_blank) > 0
    assert counts.n_ok + counts.n_not_converged == cox["harrell_c"].count()


def test_a_plug_in_affects_only_its_own_row(harness):
    metrics = ["harrell_c", "integrated_brier"]
    harness.run_study(harness.write_design(methods=["cox"], metrics=metrics))
    alone = harness.read_table("replicates")
    harness.write_file("bad.py", FAULTY_PLUGINS)
    names = ["Mutating", "Raises", "Exits", "Nan", "Short", "Valid"]
    methods = [{"method": "python", "label": f"my{n}", "source": f"bad.py:{n}"} for n in names]
    harness.output_directory = harness.directory / "together"
    result = harness.run_study(
        harness.write_design(methods=[*methods, "cox"], metrics=metrics), status=1
    )
    assert "myRaises failed on every replicate" in result.stderr
    rows = harness.read_table("replicates")
    assert rows.query("method == 'cox'")[metrics].values.tolist() == alone[metrics].values.tolist()
    failed = rows[rows["status"] == "failed"]
    assert set(failed["method"]) == {"myRaises", "myExits", "myNan", "myShort"}
    assert failed["message"].notna().all()
    assert failed["harrell_c"].isna().all()
    valid_rows = rows.query("method == 'myValid'")
    assert valid_rows["harrell_c"].mean() > 0.55
    assert valid_rows["integrated_brier"].isna().all()
    assert valid_rows["message"].str.contains("no integrated_brier: .*curves").all()


def test_real_data_get_corrected_intervals_and_a_count_of_dropped_rows(harness):
    text = harness.invoke_cli(
        "generate", harness.write_design(data={"n_train": 103}), "--replicate", 1
    ).stdout
    patients = pd.read_csv(io.StringIO(text))
    patients.loc[:2, "x2"] = np.nan
    patients.to_csv(harness.directory / "cohort.csv", index=False)
    data = {
        "file": "cohort.csv",
        "time": "time",
        "event": "event",
        "covariates": ["x1", "x2"],
        "missing": "drop",
    }
    harness.write_file(
        "study.yaml",
        json.dumps({"replicates": 30, "data": data, "methods": ["cox", "cox_splines"]}),
    )
    result = harness.run_study(harness.directory / "study.yaml", "--quiet")
    assert "dropped 3 rows" in result.stderr
    assert "MCSE" not in result.stdout
    [scenario] = json.loads((harness.output_directory / "study" / "manifest.json").read_text())[
        "scenarios"
    ]
    assert scenario["notes"]["tables"][0]["rows_dropped"] == 3
    c = harness.read_table("replicates").pivot(
        index="replicate", columns="method", values="harrell_c"
    )
    row = harness.read_table("comparisons").iloc[0]
    # The splits share their patients, so the spread between them understates the error.
    assert row.ci_high - row.difference > 3 * 1.96 * (c["cox"] - c["cox_splines"]).sem()
