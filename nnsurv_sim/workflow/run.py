"""`run`: compute or resume studies, and build their tables."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from threadpoolctl import threadpool_limits

from nnsurv_sim.design.study import Study
from nnsurv_sim.results.directory import get_joined_files
from nnsurv_sim.results.tables import REPORT_NAMES, Tables
from nnsurv_sim.runner.execution import Resources, compute_fits
from nnsurv_sim.workflow.collect import CollectedResults, collect_results
from nnsurv_sim.workflow.pending import PendingWork, find_pending_work

log = logging.getLogger(__name__)


def run_study(
    study: Study,
    out: str | os.PathLike[str] = "results",
    jobs: int | None = None,
    *,
    dask: str | None = None,
    mcse: float | None = None,
    fit_timeout: float | None = None,
    report: bool = True,
    progress: bool = True,
) -> Tables:
    """Run or resume a study in `out/<name>/`, as `nnsurv-sim run` does, and return its tables.

    `jobs` defaults to every allocated core. Messages go to the logger `nnsurv_sim`.
    """
    resources = Resources(jobs, dask, fit_timeout, progress)
    with threadpool_limits(1):  # threads would change the last bits of sums
        return run_and_collect(
            find_pending_work([study], Path(out), mcse=mcse), Path(out), resources, report=report
        ).tables[0]


def run_and_collect(
    workloads: Sequence[PendingWork], output_directory: Path, resources: Resources, *, report: bool
) -> CollectedResults:
    joined_directory = output_directory if len(workloads) > 1 else None
    for workload in workloads:
        workload.directory.require_no_conflicts(report=report)
    if joined_directory:
        names = ["c_index.csv", "studies.json", *REPORT_NAMES * report]
        get_joined_files(joined_directory).require_no_conflicts(names)
    compute_pending_fits(workloads, resources)
    studies = [(workload.directory, workload.plan) for workload in workloads]
    return collect_results(studies, joined_directory, resources.local_cores, report=report)


def compute_pending_fits(workloads: Sequence[PendingWork], resources: Resources) -> bool:
    """Compute and store the missing fits. Return False if any was abandoned after crashes."""
    crash_messages = compute_fits(workloads, resources)
    for workload in workloads:
        workload.log_precision()
    for message in crash_messages:
        log.warning("%s.", message)
    return not crash_messages
