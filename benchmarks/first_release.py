"""The first release, extracted from the git history, as a baseline for benchmarks."""

import io
import subprocess
import sys
import tarfile
from functools import cache

from benchmarks.measuring import ROOT, measure_command

COMMIT = "91b830e"


@cache
def extract_release():
    """Return the release's directory, which also caches its compiled kernels between runs."""
    target = ROOT / "results" / "first_release"
    if not target.exists():
        command = ["git", "archive", COMMIT, "nnsurv_sim", "configs"]
        archive = subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(target, filter="data")
    return target


def run_python(root, *arguments, **environment):
    """Run Python with the package in `root`: the project's `ROOT` or `extract_release()`."""
    return measure_command(
        sys.executable, *arguments, cwd=root, PYTHONPATH=str(root), **environment
    )
