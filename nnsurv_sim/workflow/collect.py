"""Build tables and reports from stored fits, without fitting."""

import logging
import os
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from nnsurv_sim.core.columns import find_column
from nnsurv_sim.core.errors import InputError
from nnsurv_sim.report.writer import DRAWING_MODULE, write_report
from nnsurv_sim.results.directory import (
    StudyDirectory,
    require_distinct_names,
    require_writable,
    stage_joined_files,
    write_joined_files,
    write_tables,
)
from nnsurv_sim.results.fits import Fits
from nnsurv_sim.results.plan import Plan
from nnsurv_sim.results.summary import make_tables
from nnsurv_sim.results.tables import Tables
from nnsurv_sim.runner.environment import count_allocated_cores
from nnsurv_sim.runner.processes import distribute_calls
from nnsurv_sim.workflow.status import list_study_errors, summarise_fit_failures

log = logging.getLogger(__name__)

StoredStudy = tuple[StudyDirectory, Plan]
_POLL_INTERVAL = 2  # seconds


@dataclass(frozen=True)
class CollectedResults:
    tables: list[Tables]
    is_successful: bool
    """Every study is complete, and no method failed on all replicates of a scenario."""


def collect_stored_results(
    studies: Sequence[StoredStudy],
    output_directory: Path | None,
    *,
    report: bool,
    wait: float,
    by: str | None,
) -> CollectedResults:
    """Validate all studies before writing any file, and then collect them.

    `wait` is the time in seconds to poll for missing fits, which a shared file system may list
    late.
    """
    require_distinct_names([plan.name for _, plan in studies])
    if output_directory is None and len(studies) > 1:
        output_directory = Path(os.path.normpath(studies[0][0].path / os.pardir))
    deadline = time.monotonic() + wait
    for directory, plan in studies:
        while not (fits := Fits.load(plan, directory.store, status_only=True)).is_complete:
            if time.monotonic() >= deadline:
                break
            time.sleep(_POLL_INTERVAL)
        if not fits.is_done.any():
            raise InputError(
                f"{directory.path}: no work is stored yet; {_explain_empty_store(directory)}"
            )
        directory.require_no_conflicts(report=report)
        _find_judging_column(plan, by)
    if output_directory and any(
        output_directory.resolve() == directory.path.resolve() for directory, _ in studies
    ):
        if len(studies) > 1:
            raise InputError(
                f"--out {output_directory} is one study's own directory; choose another"
            )
        output_directory = None
    for path in [
        *(directory.path for directory, _ in studies),
        *([output_directory] if output_directory else []),
    ]:
        require_writable(path)
    return collect_results(studies, output_directory, count_allocated_cores(), report=report, by=by)


def _explain_empty_store(directory: StudyDirectory) -> str:
    logs = sorted(directory.path.glob("slurm/*/shard-*.log"), key=lambda path: path.stat().st_mtime)
    if not logs:
        return "run the design first"
    last_line = logs[-1].read_text("utf-8", "replace").strip().rpartition("\n")[2][:300]
    return f"the tasks' logs should say why, such as {logs[-1]}, which ends: {last_line}"


def _find_judging_column(plan: Plan, by: str | None) -> str:
    try:
        return find_column(by or plan.judge_by, {m.column: m.name for m in plan.metrics})
    except InputError as error:
        raise InputError(f"--by: {plan.name}: {error}. It must name a stored metric") from None


def collect_results(
    studies: Sequence[StoredStudy],
    joined_directory: Path | None,
    cores: int,
    *,
    report: bool,
    by: str | None = None,
) -> CollectedResults:
    """Write every file to a staging directory, and replace the old ones once all are ready."""
    all_tables: list[Tables] = []
    is_successful = True
    cores = min(cores, len(studies) + bool(joined_directory)) if report else 1
    with ExitStack() as staging, distribute_calls(cores, DRAWING_MODULE) as submit_call:
        if joined_directory:  # entered first to commit last: a study's new plan would archive it
            staged_joined = staging.enter_context(stage_joined_files(joined_directory))
        for directory, plan in studies:
            fits = Fits.load(plan, directory.store)
            if fits.is_complete:
                directory.store.compact()
            errors = list_study_errors(fits)
            for message in (*summarise_fit_failures(fits), *errors):
                log.warning("%s", message)
            is_successful &= not errors
            all_tables.append(tables := make_tables(fits, _find_judging_column(plan, by)))
            staged = staging.enter_context(directory.stage_tables(plan))
            submit_call(partial(write_tables, tables, staged))
            if report:
                submit_call(partial(write_report, [tables], staged))
        if joined_directory:
            write_joined_files([plan for _, plan in studies], all_tables, staged_joined)
            if report:
                submit_call(partial(write_report, all_tables, staged_joined))
    paths = [*(directory.path for directory, _ in studies), *filter(None, [joined_directory])]
    log.info("Results are in %s.", ", ".join(map(str, paths)))
    return CollectedResults(all_tables, is_successful)
