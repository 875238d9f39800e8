"""A Slurm job array that runs the shards, and the job that collects them."""

import os
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from nnsurv_sim.core.errors import InputError

_LISTING_LAG = 60  # seconds for which a shared disk may hide another node's files
# Variables that locate the program, R and the kernel cache. Some sites export none to a job.
_EXPORTED_PATHS = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "R_LIBS", "R_LIBS_USER")
_EXPORTED_CACHES = ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME")


@dataclass(frozen=True)
class SlurmOptions:
    """The options of `submit` that go to Slurm or to its tasks."""

    shards: int
    cpus: int = 1
    time: str | None = None
    partition: str | None = None
    extra: tuple[str, ...] = ()
    """Further arguments for sbatch."""
    fit_timeout: float | None = None

    def __post_init__(self) -> None:
        if self.time is not None and not re.fullmatch(r"(\d+-)?\d+(:\d+){0,2}", self.time, re.A):
            raise InputError(f"--time {self.time!r}: write minutes, HH:MM:SS or DAYS-HH:MM:SS")
        if self.partition is not None and not re.fullmatch(r"[\w.,+-]+", self.partition):
            raise InputError(f"--partition {self.partition!r} is not a partition's name")
        self.parse_extra_options()

    def parse_extra_options(self) -> tuple[list[str], str]:
        """Return the sbatch options for both jobs, and the array's throttle, such as %5.

        --quiet is dropped, as sbatch would then print no job ID.
        """
        options, throttle, arguments = [], "", iter(self.extra)
        for argument in arguments:
            if array_match := re.fullmatch(r"(?:--arr(?:ay?)?(?:=|$)|-a)(.*)", argument):
                tasks = array_match[1] or next(arguments, "")
                if not (
                    throttle_match := re.fullmatch(rf"(?:1-{self.shards})?(%[1-9]\d*)?", tasks)
                ):
                    raise InputError(
                        f"--array {tasks}: the tasks are the shards, 1-{self.shards}; to run at "
                        f"most 5 at a time, write --array=1-{self.shards}%5"
                    )
                throttle = throttle_match[1] or ""
            elif not re.fullmatch(r"-Q+|--qui(et?)?", argument):
                options.append(argument)
        return options, throttle


@dataclass(frozen=True)
class QueuedJob:
    job_id: str
    cluster: str = ""


@dataclass(frozen=True)
class SlurmJob:
    script: str
    options: list[str]
    """Passed on the command line, where a site's SBATCH_* variables cannot override them."""

    def add_dependency(self, job: QueuedJob) -> "SlurmJob":
        # afterok would wait for ever once a task had failed.
        dependency_options = [
            f"--dependency=afterany:{job.job_id}",
            *[f"--clusters={job.cluster}"] * bool(job.cluster),
        ]
        return SlurmJob(self.script, [*self.options, *dependency_options])

    def __str__(self) -> str:
        return f"{shlex.join(['sbatch', *self.options])} <<'END'\n{self.script}END"

    def validate_options(self) -> None:
        """Have Slurm reject an invalid option or partition before anything is written."""
        _run_sbatch(["--test-only", *self.options], self.script)

    def submit(self) -> QueuedJob:
        """Submit the job and parse its ID, which a site's notices may surround."""
        output = _run_sbatch(["--parsable", *self.options], self.script)
        if not (matches := re.findall(r"^\s*(\d+)(?:;(\S+))?\s*$", output, re.MULTILINE)):
            raise ChildProcessError(
                "sbatch printed no job ID; check with squeue whether the job is queued"
            )
        return QueuedJob(*matches[-1])


def build_array_job(
    slurm_options: SlurmOptions, plan_paths: list[Path], shards: list[int]
) -> SlurmJob:
    """Build the job that runs `shards`. `plan_paths` are absolute paths of immutable plans."""
    # The shard count is a literal: Slurm's task count differs when only some are submitted.
    shell_arguments = f'--shard "$SLURM_ARRAY_TASK_ID/{slurm_options.shards}"'
    shell_arguments += (
        f" --fit-timeout {slurm_options.fit_timeout:g}" if slurm_options.fit_timeout else ""
    )
    tasks = format_ranges(shards) + slurm_options.parse_extra_options()[1]
    options = [f"--array={tasks}", f"--cpus-per-task={slurm_options.cpus}"]
    return _build_job(
        slurm_options, plan_paths, "run", shell_arguments, options, log_name="shard-%a.log"
    )


def build_collector_job(slurm_options: SlurmOptions, plan_paths: list[Path]) -> SlurmJob:
    return _build_job(
        slurm_options, plan_paths, "report", f"--wait {_LISTING_LAG}", [], log_name="report.log"
    )


def _build_job(
    slurm_options: SlurmOptions,
    plan_paths: list[Path],
    command: str,
    shell_arguments: str,
    options: list[str],
    log_name: str,
) -> SlurmJob:
    log_directory = str(plan_paths[0].parent)
    # Slurm expands % in a log's path, unless the path holds a backslash. Then tasks share a log.
    log_directory = (
        log_directory.replace("\\", "\\\\")
        if "\\" in log_directory
        else log_directory.replace("%", "%%")
    )
    optional_values = {
        "time": slurm_options.time,
        "partition": slurm_options.partition,
        "output": f"{log_directory}/{log_name}",
    }
    options = [
        f"--job-name=nnsurv-sim-{command}",
        *options,
        *(f"--{name}={value}" for name, value in optional_values.items() if value),
        *("--ntasks=1", "--requeue", "--open-mode=append"),
        *slurm_options.parse_extra_options()[0],
    ]
    # -P keeps a user's own lifelines.py, for example, from shadowing the library.
    arguments = [
        sys.executable,
        "-P",
        "-m",
        "nnsurv_sim",
        command,
        "--saved-plan",
        *map(str, plan_paths),
    ]
    exported = [name for name in (*_EXPORTED_PATHS, *_EXPORTED_CACHES) if os.environ.get(name)]
    exports = [f"export {name}={shlex.quote(os.environ[name])}" for name in exported]
    # exec lets the scheduler's signals reach the program instead of the shell.
    lines = ["#!/bin/sh", *exports, f"exec {shlex.join(arguments)} {shell_arguments}"]
    return SlurmJob("\n".join(lines) + "\n", options)


def _run_sbatch(options: list[str], script: str) -> str:
    # SBATCH_ARRAY_INX would make the collector an array, and SBATCH_WAIT would block.
    environment = {
        k: v for k, v in os.environ.items() if k not in ("SBATCH_ARRAY_INX", "SBATCH_WAIT")
    }
    try:
        process = subprocess.run(
            ["sbatch", *options], input=script, capture_output=True, text=True, env=environment
        )
    except FileNotFoundError:
        raise InputError(
            "sbatch is not on this machine: submit from a login node, or try --dry-run"
        ) from None
    if process.returncode:
        raise InputError(f"Slurm rejected the job: {' '.join(process.stderr.split())}")
    return process.stdout


def format_ranges(numbers: list[int]) -> str:
    """Format [1, 2, 3, 7] as "1-3,7"."""
    runs = [[n for _, n in run] for _, run in groupby(enumerate(numbers), lambda p: p[1] - p[0])]
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
