"""Timers and data sets shared by the benchmarks."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import yaml

from benchmarks.drawn_designs import draw_design
from nnsurv_sim import load_study
from nnsurv_sim.metrics import harrell_c

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "nnsurv_sim"]


class SpeedComparison(NamedTuple):
    task: str
    peer_seconds: float
    project_seconds: float
    target: float
    quality: str
    is_accurate: bool


class ResourceUsage(NamedTuple):
    wall: float
    cpu: float
    megabytes: float
    """Peak resident memory of the largest process."""
    output: str


def get_design_path(number):
    return ROOT / "configs" / f"design{number}.yaml"


def generate_replicates(number, count):
    return _generate_first_replicates(load_study(get_design_path(number)), count)


def generate_drawn_replicates(number, count, draw_settings=draw_design, **design_options):
    with tempfile.TemporaryDirectory() as directory:
        settings = {"data": draw_settings(number, **design_options)[1], "methods": ["cox"]}
        (path := Path(directory, "drawn.yaml")).write_text(
            yaml.safe_dump(settings, sort_keys=False)
        )
        return _generate_first_replicates(load_study(path), count)


def _generate_first_replicates(study, count):
    source = study.prepare_source(study.scenarios[0])
    return [source.generate_replicate(r) for r in range(1, count + 1)]


def compute_mean_test_c(models, samples):
    return np.mean(
        [
            harrell_c(s.test.time, s.test.event, model.predict_risk(s.test.covariates.values))
            for s, model in zip(samples, models, strict=True)
        ]
    )


def time_per_call(function, arguments, rounds=5, min_seconds=0.3):
    """Return the CPU seconds per call in the fastest round, and the warm-up round's results."""
    results, times = [function(*each) for each in arguments], []
    for _ in range(rounds):
        start, call_count = time.process_time(), 0
        while time.process_time() - start < min_seconds:
            for each in arguments:
                function(*each)
            call_count += len(arguments)
        times.append((time.process_time() - start) / call_count)
    return min(times), results


def measure_command(*command, cwd=ROOT, **environment):
    """Run `command` to completion and return its resource usage and standard output."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)),
            stdout=output,
            stderr=errors,
            cwd=cwd,
            env=os.environ | environment,
        )
        _, status, usage = os.wait4(process.pid, 0)
        wall, process.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            raise RuntimeError(f"{command} failed:\n{errors.read()}")
        return ResourceUsage(
            wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, output.read()
        )
