"""Compute the fits that workloads request, in one worker pool, and store them as they arrive."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, Self

from tqdm import tqdm

from nnsurv_sim.core.errors import InputError
from nnsurv_sim.results.directory import StudyDirectory
from nnsurv_sim.results.records import Records
from nnsurv_sim.results.store import Store
from nnsurv_sim.runner.environment import count_allocated_cores
from nnsurv_sim.runner.fingerprint import find_changed_code
from nnsurv_sim.runner.scheduler import Job, Scheduler
from nnsurv_sim.runner.signals import raise_if_stop_requested
from nnsurv_sim.runner.warmup import list_warm_ups
from nnsurv_sim.runner.workers import InProcessPool, ProcessPool, WorkerPool

_MIN_FLUSH_INTERVAL, _MAX_FLUSH_INTERVAL = 0.3, 20.0  # seconds between writes


@dataclass(frozen=True)
class Resources:
    """Where and how fits run. No field changes a result, unless a fit exceeds `fit_timeout`."""

    cores: int | None = None
    dask: str | None = None
    fit_timeout: float | None = None
    progress: bool = True

    def __post_init__(self) -> None:
        if self.cores is not None and self.cores < 1:
            raise InputError(f"jobs must be at least 1, or None for every core, not {self.cores}")
        if self.fit_timeout is not None and not self.fit_timeout > 0:
            raise InputError(f"--fit-timeout must be above 0 seconds, not {self.fit_timeout}")
        if self.fit_timeout and self.dask:
            raise InputError(
                "--fit-timeout cannot end a fit on a Dask worker; leave one of them out"
            )

    @property
    def local_cores(self) -> int:
        return self.cores or count_allocated_cores()


class Workload(Protocol):
    """One study's work for `run` or `size`: rounds of fits, each chosen from the earlier ones."""

    directory: StudyDirectory

    def generate_rounds(self) -> Iterator[list[Job]]:
        """Yield each round's jobs (see `FitRepository`), and resume once they are stored."""

    def begin_round(self) -> None:
        """Called before the round's first fit, when all input is valid and files may be written."""


def compute_fits(workloads: Sequence[Workload], resources: Resources) -> list[str]:
    """Run the workloads' rounds in lockstep, so that all of them share the workers.

    Returns a message for each fit that was abandoned after crashing its worker. No further round
    starts after such a fit.
    """
    rounds = {workload: workload.generate_rounds() for workload in workloads}
    is_first_round = True
    with _Executor(resources) as executor:
        while not executor.crash_messages:
            next_jobs = {workload: next(generator, None) for workload, generator in rounds.items()}
            active = {workload: jobs for workload, jobs in next_jobs.items() if jobs is not None}
            if not active:
                break
            if jobs := [job for workload_jobs in active.values() for job in workload_jobs]:
                executor.start_workers(jobs)
            for workload in workloads if is_first_round else ():
                workload.directory.make_writable()
            for workload in active:
                workload.begin_round()
            executor.run_jobs(jobs)
            is_first_round = False
    for workload in workloads:
        workload.directory.store.merge_own_files()
    return executor.crash_messages


class _Executor:
    """A worker pool and a progress bar, shared by any number of rounds."""

    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self._pool: WorkerPool | None = None
        self._progress_bar: tqdm | None = None
        self._warm_up_keys: set[str] = set()
        self.crash_messages: list[str] = []
        """One for each abandoned fit or method."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._progress_bar is not None:
            self._progress_bar.close()
        if self._pool:
            self._pool.close()

    def start_workers(self, jobs: list[Job]) -> WorkerPool:
        """Create the pool on first use. Raises InputError for a Dask address that cannot be
        reached.
        """
        self._pool = self._pool or _create_worker_pool(jobs, self._resources)
        return self._pool

    def run_jobs(self, jobs: list[Job]) -> None:
        if not jobs:
            return
        pool = self.start_workers(jobs)
        scheduler = Scheduler(jobs, pool.worker_count)
        pool.compile_kernels(list_warm_ups(jobs, self._warm_up_keys))
        if (
            self._progress_bar is None
        ):  # disable=None draws on a terminal only, so log files stay clean
            disable_bar = None if self._resources.progress else True
            self._progress_bar = tqdm(
                total=0, unit=" fits", smoothing=0.02, leave=False, disable=disable_bar
            )
        self._progress_bar.total += scheduler.pending_count
        with contextlib.closing(_BufferedWriter()) as writer:
            try:
                for result in pool.run_batches(scheduler):
                    if result:
                        writer.add(result.job.store, result.records, flush_now=not result.is_final)
                        self._progress_bar.update(len(result.records) * result.is_final)
                    writer.flush_if_due()
                    raise_if_stop_requested()
            except KeyboardInterrupt:
                for result in pool.get_partial_results():
                    writer.add(result.job.store, result.records, flush_now=False)
                raise
        self.crash_messages += scheduler.crash_messages


def _create_worker_pool(jobs: list[Job], resources: Resources) -> WorkerPool:
    if resources.dask:
        try:
            from nnsurv_sim.runner.dask import DaskWorkerPool
        except ImportError as error:
            raise InputError(f"--dask needs nnsurv-sim's extra `dask`: {error}") from None
        return DaskWorkerPool(resources.dask)
    cores = min(resources.local_cores, sum(int(job.pending.sum()) for job in jobs))
    if cores > 1 or resources.fit_timeout or any(map(_runs_external_code, jobs)):
        return ProcessPool(cores, resources.fit_timeout)
    return InProcessPool()


def _runs_external_code(job: Job) -> bool:
    """External code may crash or hang, so it never runs in the process that writes the store."""
    scenario = job.scenario
    families = {method.spec.traits.family for method in scenario.methods}
    return "external" in families or any(metric.is_external for metric in scenario.scoring.metrics)


class _BufferedWriter:
    """Buffers batches into fewer files. A kill loses a small fraction of a run, under a minute."""

    def __init__(self) -> None:
        self._start_time = self._last_flush_time = time.monotonic()
        self._buffer: dict[Store, list[Records]] = defaultdict(list)

    @property
    def _flush_interval(self) -> float:
        return min(
            max((time.monotonic() - self._start_time) / 5, _MIN_FLUSH_INTERVAL), _MAX_FLUSH_INTERVAL
        )

    def add(self, store: Store, records: Records, *, flush_now: bool) -> None:
        self._buffer[store].append(records)
        if flush_now or records.seconds > self._flush_interval:
            self.flush()

    def flush_if_due(self) -> None:
        if self._buffer and time.monotonic() - self._last_flush_time > self._flush_interval:
            self.flush()

    def flush(self) -> None:
        if self._buffer and (changed := find_changed_code()):
            self._buffer.clear()
            raise OSError(
                f"{changed} has changed since this program started, so old and new numbers would "
                "mix; in Python, start a new session"
            )
        for store in list(self._buffer):
            store.add(self._buffer[store])
            del self._buffer[store]
        self._last_flush_time = time.monotonic()

    close = flush
