"""A plug-in that never returns."""

import os
import shutil
import signal
import subprocess

import pytest

from nnsurv_sim.runner import workers
from tests.studies import is_running, needs_posix, read_all_files, wait_until


def test_a_hanging_fit_is_logged_after_earlier_fits_are_stored(harness, monkeypatch):
    design = harness.write_design(methods=["cox", harness.write_probe()])
    harness.write_file("hang_on", harness.sum_training_times(design, 3))
    stored_files, warn = [], workers.log.warning

    def warn_and_interrupt(*arguments):
        warn(*arguments)
        if {"probe", 3} <= set(arguments):  # on a busy machine, other fits can be slow too
            stored_files.extend(harness.list_work_files())
            signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch:
        patch.setattr(workers, "_SLOW_FIT_SECONDS", 2)
        patch.setattr(workers.log, "warning", warn_and_interrupt)
        stderr = harness.run_study(design, status=130).stderr
    assert "study: probe has been fitting replicate 3 for" in stderr
    assert stored_files
    assert (
        "5 of 24 fits are done"
        in harness.invoke_cli("status", harness.output_directory / "study", status=1).stdout
    )


def test_sigint_stores_the_completed_fits_of_a_running_batch(harness, monkeypatch):
    design = harness.write_design(methods=["cox", harness.write_probe()])
    harness.write_file("hang_on", harness.sum_training_times(design, 1))

    def interrupt_after_first_fit(*_):
        if harness.read_probe_log():
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(workers.ProcessPool, "_poll_batch", interrupt_after_first_fit)
    harness.run_study(design, status=130)
    assert (
        "1 of 24 fits are done"
        in harness.invoke_cli("status", harness.output_directory / "study", status=1).stdout
    )


def test_fit_timeout_fails_only_the_hanging_fit(harness):
    design = harness.write_design(methods=["cox", harness.write_probe()])
    expected = harness.run_uninterrupted(design)
    harness.write_file("hang_on", harness.sum_training_times(design, 3))
    assert (
        "probe failed in 1 of 12 fits: timed out"
        in harness.run_study(design, "--fit-timeout", 6).stderr
    )
    [failed] = harness.read_table("replicates").query("status == 'failed'").itertuples()
    assert (failed.method, failed.replicate, len(harness.read_probe_log())) == ("probe", 3, 12)
    wait_until(lambda: not any(is_running(pid) for pid, _ in harness.read_probe_log()), 20)

    (harness.directory / "hang_on").unlink()
    harness.run_study(design, "--retry-failed")
    assert harness.fit_count == 1
    assert harness.read_csv_files() == expected


HANGING_R_METHOD = """
fit <- function(x, time, event, options) {
  writeLines(format(Sys.getpid()), "r.pid")
  Sys.sleep(600)
}
predict_risk <- function(model, x) x$x1
"""


@pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not installed")
@pytest.mark.parametrize("stop", [subprocess.Popen.terminate, subprocess.Popen.kill])
def test_a_stopped_run_leaves_no_r_process_or_patient_data(harness, stop):
    harness.write_file("hangs.R", HANGING_R_METHOD)
    design = harness.write_design(methods=[{"method": "r", "label": "hangs", "source": "hangs.R"}])
    (temporary_directory := harness.directory / "tmp").mkdir()
    pid_file = harness.directory / "r.pid"
    with harness.start_run(
        design, "-j", 1, env=os.environ | {"TMPDIR": str(temporary_directory)}
    ) as run:
        try:
            pid = wait_until(lambda: pid_file.exists() and pid_file.read_text())
        finally:
            stop(run)
        run.communicate(timeout=60)
    wait_until(lambda: not is_running(pid), 20)
    assert not read_all_files(temporary_directory)


# Like an R method: when its subprocess is killed, the worker starts another for its next fit.
RESPAWNER = """
import subprocess, tempfile
from pathlib import Path
from subprocess import DEVNULL as NO_OUTPUT

class Respawner:
    def fit(self, X, time, event):
        for _ in range(2000):  # deleting these takes long enough for a respawn
            Path(tempfile.mkdtemp(), "patients").write_text("1")
        while True:
            Path(tempfile.mkdtemp(), "patients").write_text("1")
            child = subprocess.Popen(["sleep", "60"], stdout=NO_OUTPUT, stderr=NO_OUTPUT)
            with open("children", "a") as children:
                print(child.pid, file=children)
            child.wait()

    def predict_risk(self, X):
        return X[:, 0]
"""


@needs_posix
def test_cleanup_after_a_kill_misses_no_respawned_subprocess(harness):
    harness.write_file("again.py", RESPAWNER)
    method = {"method": "python", "label": "again", "source": "again.py:Respawner"}
    (temporary_directory := harness.directory / "tmp").mkdir()
    children, environment = (
        harness.directory / "children",
        os.environ | {"TMPDIR": str(temporary_directory)},
    )
    with harness.start_run(harness.write_design(methods=[method]), "-j", 1, env=environment) as run:
        try:
            wait_until(lambda: children.exists() and children.read_text())
        finally:
            run.kill()
        run.communicate(timeout=60)
    assert not read_all_files(temporary_directory)
    wait_until(lambda: not any(map(is_running, children.read_text().split())), 20)
