"""`size` on real fits."""

import numpy as np
import pandas as pd
import pytest
import yaml
from click.testing import CliRunner

from nnsurv_sim import load_study, run_study, size_study
from nnsurv_sim.cli import main
from nnsurv_sim.methods.linear.cox import Cox
from nnsurv_sim.runner.scheduler import Scheduler
from nnsurv_sim.sizing.assignment import assign_targets
from nnsurv_sim.workflow.size import parse_search_options

DATA = {
    "n_train": 100,
    "covariates": {"x": {"distribution": "normal", "count": 6}},
    "log_hazard": "0.5*x1 + 0.3*x2",
    "censoring": {"distribution": "exponential", "proportion": 0.3},
}
SLOPE_TARGET, COARSE_OPTIONS = (
    "calibration_slope >= 0.8",
    ["--precision", "20%", "--largest", "800"],
)


@pytest.fixture
def write_design(tmp_path, monkeypatch):
    def write(data=DATA, **keys):
        content = {"replicates": 3, "data": data, "methods": ["cox"]} | keys
        (path := tmp_path / "study.yaml").write_text(yaml.safe_dump(content))
        return path

    monkeypatch.chdir(tmp_path)
    return write


def invoke_cli(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return " ".join(result.output.split())


def find_sizes(path, targets, **options):
    defaults = {"jobs": 1, "precision": 0.2, "largest": 800, "report": False, "progress": False}
    return size_study(load_study(path), targets, **defaults | options).sample_size


def test_sizes_agree_with_a_grid_of_plain_runs(write_design):
    sizes = [60, 85, 120, 170, 240]
    path = write_design(replicates=300, vary={"n_train": sizes}, metrics=["risk_error"], seed=5)
    errors = run_study(load_study(path), jobs=1, report=False).replicates.groupby("n_train")
    for assurance in (None, 0.8):
        curve = errors["risk_error"].quantile(0.8) if assurance else errors["risk_error"].mean()
        line = np.polyfit(np.log(curve), np.log(sizes), 1)
        bound = round(curve[120], 4)
        table = find_sizes(path, f"risk_error <= {bound}", assurance=assurance, precision=0.05)
        (row,) = table.to_dict("records")
        assert row["verdict"] == "found"
        assert row["n"] == pytest.approx(np.exp(np.polyval(line, np.log(bound))), rel=0.08)
        assert row["events"] == pytest.approx(0.7 * row["n"], rel=0.03)


def test_the_command_writes_sizes_and_preserves_other_tables(write_design, tmp_path):
    path, directory = write_design(), tmp_path / "results" / "study"
    invoke_cli("run", path, "-j", 1, "--no-report")
    before = {file: file.read_bytes() for file in directory.glob("*.csv")}
    output = invoke_cli(
        "size",
        path,
        "--target",
        SLOPE_TARGET,
        "harrell_c > 0.52",
        "ipa > 0.9",
        *COARSE_OPTIONS,
        "-j",
        1,
    )
    table = pd.read_csv(directory / "sample_size.csv")
    assert list(table["verdict"]) == ["found", "already", "unreachable", "unreachable"]
    assert table["riley_n"][0] == pytest.approx(table["n"][0], rel=0.4)
    assert "cox cannot reach, on average, an index of prediction accuracy at time" in output
    assert "cox cannot reach" in (directory / "sample_size.txt").read_text("utf-8")
    assert (directory / "figures" / "sample_size.pdf").exists()
    assert {file: file.read_bytes() for file in before} == before
    sizes = (directory / "sample_size.csv").read_bytes()
    invoke_cli("run", path, "-j", 1, "--replicates", 4, "--no-report")
    assert (directory / "sample_size.csv").read_bytes() == sizes


def test_the_same_bytes_for_any_workers_and_after_an_interruption(
    write_design, tmp_path, monkeypatch
):
    def run_and_read_files(out, jobs):
        invoke_cli(
            "size",
            path,
            "--target",
            SLOPE_TARGET,
            *COARSE_OPTIONS,
            "--no-report",
            "--out",
            out,
            "-j",
            jobs,
        )
        return [file.read_bytes() for file in sorted((tmp_path / out).glob("*/sample_size*"))]

    def count_and_complete(scheduler, batch, records):
        if len(fits) > limit:
            raise KeyboardInterrupt
        fits.extend([batch] * len(records))
        return complete_batch(scheduler, batch, records)

    path, complete_batch, fits, limit = write_design(), Scheduler.complete_batch, [], np.inf
    in_parallel = run_and_read_files("two", 2)
    monkeypatch.setattr(Scheduler, "complete_batch", count_and_complete)
    assert run_and_read_files("one", 1) == in_parallel
    total_fits, fits, limit = len(fits), [], 100
    with pytest.raises(KeyboardInterrupt):
        find_sizes(path, SLOPE_TARGET, out="resumed")
    fits, limit = [], np.inf
    assert run_and_read_files("resumed", 1) == in_parallel
    assert 0 < len(fits) < total_fits
    fits = []
    assert run_and_read_files("resumed", 1) == in_parallel
    assert not fits  # not even the large sample for Riley's formula


def test_with_an_assurance_all_targets_need_no_fewer_patients_than_each(write_design):
    table = find_sizes(
        write_design(), [SLOPE_TARGET, "risk_error <= 0.05", "harrell_c > 0.6"], assurance="70%"
    )
    assert list(table["target"])[-1] == "all"
    assert table["n"].iloc[-1] == table["n"].max() > 50


def test_competing_risks_are_searched_but_have_no_formula(write_design):
    path = write_design(DATA | {"competing": {"death": {"log_hazard": "0.3*x3"}}})
    table = find_sizes(path, ["risk_error <= 0.3", "risk_error <= 0.01"], largest=100)
    assert list(table["verdict"]) == ["found", "unreachable", "unreachable"]
    assert table["limited_by"][0] == "events"  # the competing cause leaves 50 patients too few
    assert table["riley_n"].isna().all()
    assert "antolini_c" in invoke_cli("size", path, "--target", "antolini_c > 0.6", status=2)


def test_a_table_is_rejected_and_a_population_learned_from_it_is_sized(write_design, tmp_path):
    invoke_cli(
        "generate", write_design(DATA | {"n_train": 400}), "--replicate", 1, "-o", "pilot.csv"
    )
    table = {"file": "pilot.csv", "time": "time", "event": "event", "covariates": ["x1", "x2"]}
    assert "learn_from" in invoke_cli(
        "size", write_design(table), "--target", SLOPE_TARGET, status=2
    )
    assert not (tmp_path / "results").exists()
    learned, target = write_design({"learn_from": table}), "risk_error <= 0.04"
    output = invoke_cli(
        "size", learned, "--target", target, *COARSE_OPTIONS, "-j", 1, "--no-report"
    )
    assert "cox needs" in output
    assert "includes the sampling error of the pilot" in output
    (row,) = pd.read_csv(tmp_path / "results/study/sample_size.csv").itertuples()
    assert row.ci_low < row.mc_low <= row.n <= row.mc_high < row.ci_high


def test_the_default_target_its_performance_and_the_page(write_design, tmp_path):
    path = write_design(description="<script>alert(1)</script>")
    output = invoke_cli("size", path, *COARSE_OPTIONS, "-j", 1)
    (row,) = pd.read_csv(tmp_path / "results/study/sample_size.csv").itertuples()
    assert (row.target, row.limited_by) == ("ipa >= 0.9 * true_model",) * 2
    assert (row.mc_low, row.mc_high, row.checked_n) == (row.ci_low, row.ci_high, row.n)
    assert row.expected_ipa / row.attainable_ipa == pytest.approx(0.9, abs=0.025)
    assert row.slope_low < row.expected_slope < 1 < row.slope_high
    assert f"expect a Harrell's C of {row.expected_c:.3f}" in output
    page = (tmp_path / "results/study/sample_size.html").read_text("utf-8")
    assert f"cox needs {row.n} training patients" in page
    assert "data:image/png" in page
    assert "<script>" not in page


def test_only_a_method_that_shrinks_gets_the_default_beside_calibration_targets(write_design):
    ridge = {"method": "cox", "label": "ridge", "penalty": "auto"}
    study = load_study(write_design(methods=["cox", ridge, "cox_lasso", "rbf_fs"]))
    options = parse_search_options(None, 0.05, 50, 800)
    calibration = [SLOPE_TARGET, "calibration_slope <= 1.1"]
    assignment = assign_targets(study, calibration, None, options)
    assert list(assignment.added_targets) == ["ridge", "cox_lasso", "rbf_fs"]
    assert assignment.targets_by_label["ridge"][-1].text == "ipa >= 0.9 * true_model"
    assert not assign_targets(study, [SLOPE_TARGET, "ipa > 0.1"], None, options).added_targets


def test_separation_that_limits_the_size_is_named_with_its_covariate(write_design):
    covariates = {"x": "normal", "carrier": {"distribution": "bernoulli", "p": 0.02}}
    path = write_design(DATA | {"covariates": covariates, "log_hazard": "x"})
    output = invoke_cli(
        "size", path, "--target", "auc >= 0.6", *COARSE_OPTIONS, "-j", 1, "--no-report"
    )
    assert "Failed fits limit the size" in output
    assert "no finite estimate: carrier" in output


def test_failed_fits_give_exit_status_1_until_they_are_retried(write_design, monkeypatch):
    def fail(*_):
        raise OSError("licence server is down")

    arguments = ["size", write_design(), "--target", "auc > 0.5", "--largest", 60, "--no-report"]
    with monkeypatch.context() as patch:
        patch.setattr(Cox, "fit", fail)
        assert "licence server is down" in invoke_cli(*arguments, "-j", 1, status=1)
    assert "--retry-failed" in invoke_cli(*arguments, "-j", 1, status=1)
    assert "can already" in invoke_cli(*arguments, "-j", 1, "--retry-failed")


@pytest.mark.parametrize("competing", [{}, {"competing": {"death": {"log_hazard": "0*x"}}}])
def test_a_validation_size_agrees_with_the_binomial_variance(write_design, competing):
    data = {"covariates": {"x": "normal"}, "log_hazard": "0.001*x", "horizon": 0.5} | competing
    target = "ci_width(observed_expected) <= 0.4"
    path = write_design(data)
    invoke_cli("size", path, "--target", target, *COARSE_OPTIONS, "-j", 1, "--no-report")
    (row,) = pd.read_csv("results/study/sample_size.csv").itertuples()
    cause_count = 1 + len(competing)
    risk = (1 - np.exp(-0.5 * cause_count)) / cause_count
    assert row.method == "true_model"  # as the design has no n_train
    assert row.n == pytest.approx((2 * 1.96 / 0.4) ** 2 * (1 - risk) / risk, rel=0.12)
    assert "separate commands" in invoke_cli("size", path, "--target", target, "ipa > 0", status=2)


def test_left_truncation_is_sized_by_the_risk_since_entry(write_design):
    # Exponential times have no memory, so entry only selects patients. Few are lost here.
    data = DATA | {"censoring": {"distribution": "fixed", "scale": 1}, "horizon": 0.8}
    entry = {"entry": {"distribution": "uniform", "scale": 0.2}}
    with_entry, without = (
        find_sizes(write_design(each), "risk_error <= 0.06", largest=400).iloc[0]
        for each in (data | entry, data)
    )
    assert with_entry["n"] == pytest.approx(without["n"], rel=0.15)
    assert with_entry["expected_slope"] == pytest.approx(without["expected_slope"], abs=0.08)


GENERATOR = """
import pandas as pd

def generate_data(n_train, n_test, rng):
    x = rng.normal(size=n_train + n_test)
    table = pd.DataFrame({"time": rng.exponential(2.0**-x), "event": 1, "x": x})
    return table[:n_train], table[n_train:]
"""


def test_a_generator_without_a_true_model_is_sized_by_outcomes(write_design, tmp_path):
    (tmp_path / "generator.py").write_text(GENERATOR)
    path = write_design({"n_train": 50, "generator": {"source": "generator.py:generate_data"}})
    assert "the generator does not return" in invoke_cli("size", path, status=2)
    (row,) = find_sizes(path, "auc >= 0.6", largest=60).itertuples()
    assert row.verdict == "already"
    assert row.expected_c > 0.6
    assert np.isnan(row.attainable_c)


def test_event_driven_censoring_is_sized_only_with_a_proportion(write_design):
    path = write_design(DATA | {"censoring": {"distribution": "events", "events": 40}})
    assert "needs a `proportion`" in invoke_cli("size", path, "--target", SLOPE_TARGET, status=2)
    path = write_design(DATA | {"censoring": {"distribution": "events", "proportion": 0.6}})
    (row,) = find_sizes(path, "harrell_c > 0.52").itertuples()
    assert (row.n, row.events) == (50, 20)
