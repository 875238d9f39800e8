"""Latency and memory of the command line. `measure_commands` yields (name, value, target)."""

import sys
import tempfile
import time
from unittest.mock import patch

from benchmarks.measuring import COMMAND, get_design_path, measure_command
from nnsurv_sim import load_study, run_study
from nnsurv_sim.core.clock import get_cpu_time
from nnsurv_sim.runner.scoring import Scorer


def run_design3(*options, **environment):
    """Run design 3 into an empty output directory."""
    with tempfile.TemporaryDirectory() as output_directory:
        return measure_command(
            *COMMAND,
            "run",
            get_design_path(3),
            "--out",
            output_directory,
            "--no-report",
            *options,
            **environment,
        )


def measure_overhead_fraction():
    """Run design 3 in-process; return the fraction of CPU time outside fitting and scoring."""
    durations, score_method = [], Scorer.score_method

    def score_and_time(*arguments):
        start = get_cpu_time()
        row = score_method(*arguments)
        durations.append(get_cpu_time() - start)
        return row

    with (
        tempfile.TemporaryDirectory() as output_directory,
        patch.object(Scorer, "score_method", score_and_time),
    ):
        run_study(load_study(get_design_path(3)), output_directory, jobs=1, report=False)
    return 1 - sum(durations) / time.process_time()


def measure_commands():
    yield (
        "--help, seconds",
        min(measure_command(*COMMAND, "--help").wall for _ in range(5)),
        "at most 0.3",
    )
    short_run = "--replicates", 2, "-j", 1
    warm = min(run_design3(*short_run).wall for _ in range(3))
    yield "Warm run of two replicates, seconds", warm, "at most 3"
    with tempfile.TemporaryDirectory() as empty_cache:
        cold = run_design3("--replicates", 2, "-j", 2, NUMBA_CACHE_DIR=empty_cache)
    yield "Compiling on the first run, seconds", cold.wall - warm, "at most 20"
    yield "Memory while compiling, MB", cold.megabytes, "no target"
    one_worker, two_workers = run_design3("-j", 1), run_design3("-j", 2)
    yield "Two workers against one", one_worker.wall / two_workers.wall, "at least 1.85"
    yield "Largest process, MB", max(one_worker.megabytes, two_workers.megabytes), "under 400"
    overhead = float(measure_command(sys.executable, "-m", __name__).output)
    yield "Time outside fitting and scoring, %", 100 * overhead, "under 10"


if __name__ == "__main__":
    print(measure_overhead_fraction())
