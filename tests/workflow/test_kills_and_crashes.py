"""Signals, kills, worker crashes, full disks and concurrent runs."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from nnsurv_sim.methods.registry import METHODS
from nnsurv_sim.runner import workers
from tests.studies import is_running, needs_posix, wait_until


@needs_posix
def test_twenty_kills_during_fitting_lose_little_and_change_no_result(harness):
    design = harness.write_design(replicates=800)  # more fits than 20 killed runs have time for
    script = [sys.executable, Path(__file__).with_name("killed_runs.py")]
    process = subprocess.run(
        [*script, design, harness.output_directory, harness.directory / "log"],
        capture_output=True,
        text=True,
        check=True,
    )
    fitting_kills, rerun_kills, total_fits = map(int, process.stdout.split()[-3:])
    assert "Traceback" not in process.stderr
    assert fitting_kills == 20
    assert rerun_kills > 0
    assert 1600 < total_fits <= 1600 + 20 * 25  # the kills lost work, but little each
    harness.run_study(design)
    assert harness.fit_count == 0
    assert harness.read_csv_files() == harness.run_uninterrupted(design)


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2"])
def test_a_signal_keeps_the_completed_batches(harness, monkeypatch, name):
    if not (signal_number := getattr(signal, name, None)):
        pytest.skip(f"this system has no {name}")
    design, run_batch, batches = harness.write_design(), workers.run_batch, []

    def signal_in_third_batch(batch):
        if len(batches) == 2:
            signal.raise_signal(signal_number)
        batches.append(run_batch(batch))
        return batches[-1]

    with monkeypatch.context() as patch:
        patch.setattr(workers, "run_batch", signal_in_third_batch)
        assert "run the same command again" in harness.run_study(design, status=130).stderr
    harness.run_study(design)
    assert 0 < harness.fit_count == 24 - sum(map(len, batches))
    assert harness.read_csv_files() == harness.run_uninterrupted(design)


@pytest.mark.parametrize(
    ("stop", "status"),
    [
        pytest.param(lambda run: os.killpg(run.pid, signal.SIGINT), 130, marks=needs_posix),
        pytest.param(lambda run: os.killpg(run.pid, signal.SIGHUP), 130, marks=needs_posix),
        (subprocess.Popen.kill, 1 if sys.platform == "win32" else -9),
    ],
    ids=["Ctrl-C", "a scheduler's warning", "a kill"],
)
def test_no_worker_outlives_its_run(harness, stop, status):
    harness.write_file("pause", 600)  # a fit that would outlast the test
    with harness.start_run(harness.write_design(methods=[harness.write_probe()]), "-j", 2) as run:
        try:
            wait_until(lambda: len(harness.read_probe_log()) == 2)
            stop(run)
            _, stderr = run.communicate(timeout=60)
        finally:
            run.kill()
    assert run.returncode == status
    assert "Traceback" not in stderr
    wait_until(lambda: not any(is_running(pid) for pid, _ in harness.read_probe_log()), 20)


def test_crashed_workers_are_replaced_and_the_crashing_fit_is_reported(harness):
    design = harness.write_design(methods=["cox", harness.write_probe()])
    expected = harness.run_uninterrupted(design)
    harness.write_file("die_once")
    harness.write_file("die_on", harness.sum_training_times(design, 8))
    result = harness.run_study(design, status=1)
    assert result.stderr.count("crashed its worker twice") == 1
    assert "probe crashed its worker twice on replicate 8" in result.stderr
    assert len(harness.read_table("replicates")) == 23

    (harness.directory / "die_on").unlink()
    harness.run_study(design)
    assert harness.fit_count == 1
    assert harness.read_csv_files() == expected


def test_a_worker_that_exits_while_idle_is_replaced(harness, monkeypatch):
    start_processes, executors = workers.start_processes, []

    def start_with_first_broken(*arguments):
        executors.append(executor := start_processes(*arguments))
        if len(executors) == 1:
            executor.submit(os._exit, 9).exception()
        return executor

    monkeypatch.setattr(workers, "start_processes", start_with_first_broken)
    harness.run_study(harness.write_design(methods=[harness.write_probe()]))
    assert (len(executors), harness.fit_count) == (2, 12)


def test_a_method_that_runs_out_of_memory_is_left_missing_and_still_reported(harness, monkeypatch):
    def raise_memory_error(*arguments):
        raise MemoryError

    with monkeypatch.context() as patch:
        patch.setattr(METHODS["cox"], "fit", raise_memory_error)
        result = harness.invoke_cli("run", harness.write_design(), "-j", 1, status=1)
    assert "out of memory" in result.stderr
    assert set(harness.read_table("replicates")["method"]) == {"true_model"}
    assert (harness.output_directory / "study" / "report.html").exists()
    harness.run_study(harness.write_design())
    assert harness.fit_count == 12


def test_workers_follow_the_cpu_allocation_with_one_thread_each(harness):
    environment = os.environ | {"SLURM_CPUS_PER_TASK": "1", "OMP_NUM_THREADS": "8"}
    with harness.start_run(
        harness.write_design(methods=[harness.write_probe()]), env=environment
    ) as run:
        table, stderr = run.communicate()
    assert run.returncode == 0, stderr
    assert len({pid for pid, _ in harness.read_probe_log()}) == 1
    assert {threads for _, threads in harness.read_probe_log()} == {"1"}
    assert "chatter" not in table
    assert "%|" not in stderr  # no progress bar in a log


def test_concurrent_runs_share_one_directory(harness):
    design = harness.write_design(replicates=600)
    with (
        harness.start_run(design, "-j", 1) as first_run,
        harness.start_run(design, "-j", 1) as second_run,
    ):
        stderr = [first_run.communicate()[1], second_run.communicate()[1]]
    assert (first_run.returncode, second_run.returncode) == (0, 0), stderr
    expected = harness.run_uninterrupted(design)
    assert harness.read_csv_files() == expected
    harness.run_study(design)
    assert harness.fit_count == 0
    assert harness.read_csv_files() == expected


def test_an_unwritable_directory_is_rejected_before_any_fit(harness):
    harness.write_file("results", "a file is in the way")
    assert "cannot write here" in harness.run_study(harness.write_design(), status=2).stderr
    assert harness.fit_count == 0


def test_a_full_disk_is_reported_and_corrupts_nothing(harness, monkeypatch):
    harness.run_study(harness.write_design())
    before, files, fsync = harness.read_csv_files(), harness.list_work_files(), os.fsync

    def fsync_on_full_disk(descriptor):
        if harness.fit_count:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    design = harness.write_design(replicates=20)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync_on_full_disk)
        message = harness.run_study(design, status=1).stderr
    assert f"{files[0].parent}: No space left on device" in message
    assert (harness.read_csv_files(), sorted(files[0].parent.iterdir())) == (before, files)
    harness.run_study(design)
    assert harness.fit_count == 16
