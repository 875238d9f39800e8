"""`submit`: queue a Slurm array for the missing shards, and then a job that collects them."""

import logging
import shlex
import time
import uuid
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nnsurv_sim.core.errors import InputError
from nnsurv_sim.design.study import Study
from nnsurv_sim.runner.slurm import (
    QueuedJob,
    SlurmOptions,
    build_array_job,
    build_collector_job,
    format_ranges,
)
from nnsurv_sim.runner.warmup import list_warm_ups, run_warm_up
from nnsurv_sim.workflow.pending import find_pending_work

log = logging.getLogger(__name__)


def submit_studies(
    studies: Sequence[Study], output_directory: Path, slurm_options: SlurmOptions, *, dry_run: bool
) -> str:
    """Return the text to print: the job IDs or, in a dry run, the job scripts."""
    output_directory = output_directory.absolute()
    workloads = find_pending_work(studies, output_directory, shard_count=slurm_options.shards)
    for workload in workloads:
        workload.directory.require_no_conflicts(report=True)
    unfinished = [
        workload.plan.assign_shards(slurm_options.shards)[workload.missing.any(axis=1)]
        for workload in workloads
    ]
    shards = np.unique(np.concatenate(unfinished)).tolist()
    # Each submission has its own directories, so no later one can change what its tasks read.
    submission_id = f"{time.strftime('%Y-%m-%d_%H%M%S')}-{uuid.uuid4().hex[:4]}"
    plan_paths = [
        workload.directory.get_submission_plan_path(submission_id) for workload in workloads
    ]
    array, collector = (
        build_array_job(slurm_options, plan_paths, shards),
        build_collector_job(slurm_options, plan_paths),
    )
    if dry_run:
        return (
            f"{array}\n\n{collector.add_dependency(QueuedJob('ARRAY_JOB'))}"
            if shards
            else str(collector)
        )

    (array if shards else collector).validate_options()
    for workload in workloads:
        workload.directory.make_writable()
    jobs = [job for workload in workloads for job in workload.jobs]
    for warm_up in list_warm_ups(jobs, set()):
        run_warm_up(warm_up)
    for workload, path in zip(workloads, plan_paths, strict=True):
        path.parent.mkdir(parents=True)
        workload.plan.save(path)
        workload.begin_round()
    lines, directories = [], shlex.join(str(workload.directory.path) for workload in workloads)
    if shards:
        queued = array.submit()
        lines.append(
            f"Job {queued.job_id} runs shards {format_ranges(shards)} of {slurm_options.shards}."
        )
        collector = collector.add_dependency(queued)
    try:
        lines.append(f"Job {collector.submit().job_id} makes the tables and the report.")
    except InputError as error:  # as under a limit on each user's jobs
        if not shards:
            raise
        raise ChildProcessError(
            f"{lines[0]} But the job that collects them is not queued. {error}. When the shards "
            f"are done, run: nnsurv-sim report {directories}"
        ) from None
    log.info(
        "Logs are in %s. You can log out; for progress: nnsurv-sim status %s",
        plan_paths[0].parent,
        directories,
    )
    return "\n".join(lines)
