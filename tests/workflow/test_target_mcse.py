"""`run --mcse`: each scenario's replicates follow from its fits alone."""

import signal

import pytest

from nnsurv_sim.runner import workers

TARGET = 0.005


@pytest.fixture
def design(harness):
    return harness.write_design(vary={"n_test": [20, 40, 900]}, replicates=600)


def test_each_scenario_gets_about_the_replicates_that_it_needs(harness, design):
    harness.run_study(design, "--mcse", TARGET)
    counts = harness.read_table("c_index")["replicates"].to_numpy()
    assert 600 > counts[0] > counts[1] > counts[2] == 50
    assert harness.fit_count == 2 * counts.sum()
    largest = harness.read_table("summary").groupby("n_test")["mcse"].max().to_numpy()
    assert (largest <= TARGET).all()
    assert (largest[:2] > 0.8 * TARGET).all()
    assert "complete;" in harness.invoke_cli("status", harness.output_directory / "study").stdout
    tables = harness.read_csv_files()
    harness.run_study(design, "--mcse", TARGET)
    assert (harness.fit_count, harness.read_csv_files()) == (0, tables)


def test_workers_interruptions_and_other_stored_work_change_no_byte(harness, design, monkeypatch):
    harness.run_study(design, "--mcse", TARGET, out=harness.directory / "plain")
    expected = harness.read_csv_files(harness.directory / "plain" / "study")
    run_batch = workers.run_batch

    def interrupt_after_150_fits(batch):
        if harness.fit_count > 150:
            signal.raise_signal(signal.SIGINT)
        return run_batch(batch)

    with monkeypatch.context() as patch:
        patch.setattr(workers, "run_batch", interrupt_after_150_fits)
        for _ in range(2):
            harness.run_study(design, "--mcse", TARGET, status=130)
    harness.run_study(design, "--mcse", TARGET, "-j", 2)
    assert harness.fit_count > 0
    assert harness.read_csv_files() == expected

    harness.run_study(design, "--replicates", 130)
    harness.run_study(design, "--mcse", TARGET)
    assert (harness.fit_count, harness.read_csv_files()) == (0, expected)


def test_design_replicates_are_the_maximum_and_a_missed_target_warns(harness):
    stderr = harness.run_study(
        harness.write_design(replicates=70), "--mcse", 1e-4, "--quiet"
    ).stderr
    assert harness.fit_count == 2 * 70
    assert "raise `replicates` to reach 0.0001" in stderr


def test_the_target_is_for_the_judging_metric(harness):
    keys = {"metrics": ["harrell_c", "brier"], "replicates": 500}
    harness.run_study(harness.write_design(judge_by="brier", **keys), "--mcse", 0.003)
    mcse = harness.read_table("summary").groupby("metric")["mcse"].max()
    assert mcse["brier"] <= 0.003 < mcse["harrell_c"]
