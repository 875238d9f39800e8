"""A harness that runs small real studies in a temporary directory, for runner and CLI tests."""

import io
import re
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest
import yaml
from click.testing import CliRunner

from nnsurv_sim.cli import main
from nnsurv_sim.runner.environment import SINGLE_THREAD_ENVIRONMENT
from nnsurv_sim.runner.scheduler import Scheduler

ROOT = Path(__file__).parents[1]
PROGRAM = [sys.executable, "-m", "nnsurv_sim"]
needs_posix = pytest.mark.skipif(
    sys.platform == "win32", reason="Windows has no fork, process groups or schedulers' signals"
)
DATA = {
    "n_train": 60,
    "n_test": 80,
    "covariates": {"x1": {"distribution": "bernoulli", "p": 0.5}, "x2": {"distribution": "normal"}},
    "log_hazard": "x1 + 0.5*x2",
    "baseline": {"distribution": "exponential", "scale": 1},
    "censoring": {"distribution": "exponential", "scale": 3},
}

# Controlled by files in its directory, so its options and therefore its fit key stay unchanged.
PROBE = """
import os, time
from pathlib import Path
import numpy as np

class Probe:
    def __init__(self, directory):
        self.directory = Path(directory)

    def fit(self, X, times, event, rng=None):
        with open(self.directory / "fits.log", "a") as log:
            print(os.getpid(), os.environ.get("OMP_NUM_THREADS"), file=log)
        print("chatter")
        if (self.directory / "pause").exists():
            time.sleep(float((self.directory / "pause").read_text() or 0))
        if (self.directory / "hang_on").exists():
            if abs(np.sum(times) - float((self.directory / "hang_on").read_text())) < 1e-9:
                (self.directory / "hanging").touch()
                time.sleep(600)
        self.weights = rng.normal(size=np.shape(X)[1])
        if (self.directory / "die_once").exists():
            (self.directory / "die_once").unlink()
            os._exit(9)
        if (self.directory / "die_on").exists():
            if abs(np.sum(times) - float((self.directory / "die_on").read_text())) < 1e-9:
                os._exit(9)
        return self

    def predict_risk(self, X):
        return np.asarray(X) @ self.weights
"""


class StudyHarness:
    def __init__(self, directory):
        self.directory = directory
        self.output_directory = directory / "results"
        self.fit_count = 0
        """Fits completed by the last command invoked in this process."""

    def write_design(self, name="study", data=None, **keys):
        path = self.directory / f"{name}.yaml"
        design = {"replicates": 12, "data": DATA | (data or {}), "methods": ["true_model", "cox"]}
        path.write_text(yaml.safe_dump(design | keys, sort_keys=False), "utf-8")
        return path

    def write_probe(self):
        """Write a plug-in that logs fits and can pause, hang or crash; return its entry."""
        (self.directory / "probe.py").write_text(PROBE)
        options = {"directory": str(self.directory)}
        return {
            "method": "python",
            "label": "probe",
            "source": "probe.py:Probe",
            "options": options,
        }

    def read_probe_log(self):
        """Return the process ID and thread limit of each of the probe's fits."""
        log = self.directory / "fits.log"
        return [line.split() for line in log.read_text().splitlines()] if log.exists() else []

    def sum_training_times(self, design, replicate):
        """Return the value that identifies a training set in the `die_on` and `hang_on` files."""
        text = self.invoke_cli("generate", design, "--replicate", replicate).stdout
        return pd.read_csv(io.StringIO(text))["time"].sum()

    def write_file(self, name, value=""):
        (self.directory / name).write_text(str(value), "utf-8")

    def invoke_cli(self, *arguments, status=0):
        self.fit_count = 0
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    def run_study(self, *arguments, out=None, status=0):
        default_arguments = ["--out", out or self.output_directory, "-j", 1, "--no-report"]
        return self.invoke_cli("run", *default_arguments, *arguments, status=status)

    def report_study(self, *arguments, status=0):
        return self.invoke_cli(
            "report",
            *(arguments or [self.output_directory / "study"]),
            "--no-report",
            status=status,
        )

    def start_run(self, *arguments, **options):
        """Start `run` as a subprocess in a new process group."""
        command = [*PROGRAM, "run", "--out", self.output_directory, "--no-report", *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
        return subprocess.Popen(list(map(str, command)), start_new_session=True, **pipes, **options)

    def read_table(self, name, study="study"):
        return pd.read_csv(
            self.output_directory / study / f"{name}.csv", float_precision="round_trip"
        )

    def read_csv_files(self, directory=None):
        files = (directory or self.output_directory / "study").glob("*.csv")
        contents = {path.name: path.read_bytes() for path in files if path.name != "timings.csv"}
        assert {"c_index.csv", "summary.csv", "comparisons.csv", "replicates.csv"} <= set(contents)
        return contents

    def run_uninterrupted(self, design):
        """Return the tables of a `-j 1` run in a new directory, then delete the probe's log."""
        out = self.directory / f"uninterrupted{len(list(self.directory.glob('uninterrupted*')))}"
        self.run_study(design, out=out)
        (self.directory / "fits.log").unlink(missing_ok=True)
        return self.read_csv_files(out / design.stem)

    def list_work_files(self):
        return sorted((self.output_directory / "study" / "work").glob("*.parquet"))


@pytest.fixture
def harness(tmp_path, monkeypatch):
    harness, complete_batch = StudyHarness(tmp_path), Scheduler.complete_batch

    def count_and_complete(scheduler, batch, records):
        harness.fit_count += len(records)
        return complete_batch(scheduler, batch, records)

    monkeypatch.setattr(Scheduler, "complete_batch", count_and_complete)
    monkeypatch.chdir(tmp_path)
    # The command sets these variables; monkeypatch restores them after the test.
    for name, value in SINGLE_THREAD_ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    return harness


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {timeout} s"
        time.sleep(0.05)
    return result


def is_running(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def extract_python_examples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.S)


def read_all_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}
