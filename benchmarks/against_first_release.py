"""Speed against the project's first release, with each release in a separate process."""

import json
import tempfile

from benchmarks import first_release
from benchmarks.measuring import ROOT, SpeedComparison

SCRIPT = ROOT / "benchmarks" / "peers" / "either_release.py"
# By task: the target speed-up, and the tolerance on the difference between the releases' results.
TASKS = {"networks": (2, 0.005), "metrics": (5, 0.005), "generation": (3, 1e-3)}


def measure_ratios():
    first_root = first_release.extract_release()
    for task, (target, tolerance) in TASKS.items():
        first_results, current_results = (
            json.loads(
                first_release.run_python(root, SCRIPT, release, task, first_root / "configs").output
            )
            for release, root in (("first", first_root), ("current", ROOT))
        )
        for task_name, (seconds, value) in current_results.items():
            first_seconds, first_value = first_results[task_name]
            quality, is_close = (
                f"{value:.4f} / {first_value:.4f}",
                abs(value - first_value) < tolerance,
            )
            yield SpeedComparison(task_name, first_seconds, seconds, target, quality, is_close)


def measure_nine_designs():
    """Wall-clock time of each release's nine designs, on all cores, after compilation."""
    wall_times = []
    for root in (first_release.extract_release(), ROOT):
        designs = sorted((root / "configs").glob("design?.yaml"))
        with (
            tempfile.TemporaryDirectory() as warmup_directory,
            tempfile.TemporaryDirectory() as output_directory,
        ):
            run = "-m", "nnsurv_sim", "run", *designs
            first_release.run_python(
                root, *run, "--replicates", 2, "--out", warmup_directory, "--no-report"
            )
            wall_times.append(first_release.run_python(root, *run, "--out", output_directory).wall)
            study_directories = (f"{output_directory}/{design.stem}" for design in designs)
            wall_times.append(
                first_release.run_python(
                    root, "-m", "nnsurv_sim", "report", *study_directories
                ).wall
            )
    yield SpeedComparison("make all-designs", wall_times[0], wall_times[2], 1.9, "", True)
    yield SpeedComparison(
        "Reports of the nine designs", wall_times[1], wall_times[3], 2.2, "", True
    )
