"""Local worker pools: this process, or worker processes that may crash or hang."""

import contextlib
import logging
import tempfile
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from loky import ProcessPoolExecutor

from nnsurv_sim.core.errors import FitError
from nnsurv_sim.results.records import Records
from nnsurv_sim.runner.batch import Batch, read_progress_log, run_batch
from nnsurv_sim.runner.compile_events import announce_compilation
from nnsurv_sim.runner.processes import start_processes
from nnsurv_sim.runner.scheduler import CRASHED, OUT_OF_MEMORY, Job, Scheduler
from nnsurv_sim.runner.scoring import make_failure_row
from nnsurv_sim.runner.signals import raise_if_stop_requested
from nnsurv_sim.runner.warmup import WarmUp, run_warm_up

log = logging.getLogger(__name__)

_POLL_INTERVAL = 0.25  # seconds
_SLOW_FIT_SECONDS = 10.0  # until the first warning about a method
_WARNING_BACKOFF = 4  # each further warning needs a duration this many times longer


class BatchResult(NamedTuple):
    job: Job
    records: Records
    is_final: bool = True
    """False for partial results of a running batch, whose final result repeats them."""


class WorkerPool(Protocol):
    worker_count: int

    def compile_kernels(self, warm_ups: list[WarmUp]) -> None:
        """Call `run_warm_up` with each of `warm_ups`, so that no fit waits for the compiler."""

    def run_batches(self, scheduler: Scheduler) -> Iterator[BatchResult | None]:
        """Run all of the scheduler's batches. Yield each result, or None while waiting."""

    def get_partial_results(self) -> list[BatchResult]:
        """Return the completed fits of running batches, to store when the run is interrupted."""

    def close(self) -> None: ...


class InProcessPool:
    """For one core and built-in methods only, where a worker would just add start-up time."""

    worker_count = 1

    def compile_kernels(self, warm_ups: list[WarmUp]) -> None:
        pass

    def run_batches(self, scheduler: Scheduler) -> Iterator[BatchResult]:
        while batch := scheduler.take_batch():
            try:
                records = run_batch(batch)
            except MemoryError:
                scheduler.record_crash(batch, OUT_OF_MEMORY)
            else:
                yield BatchResult(scheduler.complete_batch(batch, records), records)

    def get_partial_results(self) -> list[BatchResult]:
        return []

    def close(self) -> None:
        pass


class _BusyWorker(NamedTuple):
    worker: ProcessPoolExecutor
    progress_path: Path


@dataclass
class _Task:
    job: Job
    batch: Batch
    start_time: float = field(default_factory=time.monotonic)
    reported_row_count: int = 0


class ProcessPool:
    """One executor per worker, so that a crash identifies its batch and affects no other."""

    def __init__(self, worker_count: int, fit_timeout: float | None) -> None:
        self.worker_count, self._fit_timeout = worker_count, fit_timeout or float("inf")
        self._temporary_directory = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self._task_count = 0
        self._idle = [self._start_worker() for _ in range(worker_count)]
        self._busy: dict[Future[Any], _BusyWorker] = {}
        self._tasks: dict[Future[Records], _Task] = {}
        self._warned_seconds: dict[str, float] = defaultdict(float)
        """By method label: the duration in its last slow-fit warning."""

    def compile_kernels(self, warm_ups: list[WarmUp]) -> None:
        """Divide the warm-ups between the workers, which share the kernel cache on disk.

        Adjacent warm-ups share the most kernels, so workers take them from opposite ends of the
        list.
        """
        queue = deque(warm_ups if self.worker_count > 1 else ())
        free_ends = deque(islice(cycle([queue.popleft, queue.pop]), self.worker_count))
        end_by_future = {}
        while queue or self._busy:
            while queue and free_ends:
                pop_next = free_ends.popleft()
                end_by_future[self._submit(run_warm_up, pop_next())] = pop_next
            done = wait(self._busy, _POLL_INTERVAL, FIRST_COMPLETED).done
            if any(
                read_progress_log(busy.progress_path).has_compiled for busy in self._busy.values()
            ):
                announce_compilation()
            for future in done:
                if error := future.exception():  # the real fits report it, if it affects them
                    log.debug("A warm-up failed.", exc_info=error)
                self._release_worker(future, replace=error is not None)
                free_ends.append(end_by_future[future])
            raise_if_stop_requested()

    def run_batches(self, scheduler: Scheduler) -> Iterator[BatchResult | None]:
        self._dispatch_batches(scheduler)
        while self._busy:
            done = wait(self._busy, _POLL_INTERVAL, FIRST_COMPLETED).done
            results = [
                self._collect_batch(future, scheduler)
                if future in done
                else self._poll_batch(future, scheduler)
                for future in list(self._busy)
            ]
            # Dispatch first, so that no worker idles while results are stored.
            self._dispatch_batches(scheduler)
            yield from results

    def get_partial_results(self) -> list[BatchResult]:
        return [
            BatchResult(task.job, Records.from_rows(rows, 0), is_final=False)
            for future, task in self._tasks.items()
            if (rows := read_progress_log(self._busy[future].progress_path).rows)
        ]

    def _collect_batch(self, future: Future[Records], scheduler: Scheduler) -> BatchResult | None:
        batch = self._tasks[future].batch
        try:
            records = future.result()
        except (BrokenProcessPool, MemoryError) as error:
            scheduler.record_crash(
                batch, CRASHED if isinstance(error, BrokenProcessPool) else OUT_OF_MEMORY
            )
            self._release_worker(future, replace=True)
            return None
        self._release_worker(future, replace=False)
        return BatchResult(scheduler.complete_batch(batch, records), records)

    def _poll_batch(self, future: Future[Records], scheduler: Scheduler) -> BatchResult | None:
        """Poll an overdue batch, and kill its worker if the current fit exceeds `fit_timeout`.

        Otherwise return its newly completed fits, or log a slow-fit warning.
        """
        task = self._tasks[future]
        if time.monotonic() - task.start_time < min(2 * task.batch.time_budget, self._fit_timeout):
            return None
        rows, seconds, has_compiled = read_progress_log(self._busy[future].progress_path)
        if has_compiled:
            announce_compilation()
        if len(rows) == len(task.batch.fit_indices):
            return None
        fit_index = int(task.batch.fit_indices[len(rows)])
        if seconds > self._fit_timeout:
            self._release_worker(future, replace=True)
            error = FitError(
                f"timed out: it took longer than --fit-timeout {self._fit_timeout:g} s"
            )
            records = Records.from_rows(
                [*rows, make_failure_row(error) | task.job.scenario.identify_fit(fit_index)],
                seconds,
            )
            return BatchResult(scheduler.complete_batch(task.batch, records), records)
        if new_rows := rows[task.reported_row_count :]:  # stored before a warning prompts a kill
            task.reported_row_count = len(rows)
            return BatchResult(task.job, Records.from_rows(new_rows, 0), is_final=False)
        self._warn_if_slow(task, fit_index, seconds)
        return None

    def _warn_if_slow(self, task: _Task, fit_index: int, seconds: float) -> None:
        replicate, m = task.job.scenario.locate_fit(fit_index)
        label = task.job.scenario.methods[m].label
        if seconds > max(_SLOW_FIT_SECONDS, _WARNING_BACKOFF * self._warned_seconds[label]):
            self._warned_seconds[label] = seconds
            message = "%s: %s has been fitting replicate %s for %.0f s; --fit-timeout sets a limit."
            log.warning(message, task.job.name, label, replicate, seconds)

    def _dispatch_batches(self, scheduler: Scheduler) -> None:
        while self._idle and (batch := scheduler.take_batch()):
            self._tasks[self._submit(run_batch, batch)] = _Task(scheduler.get_job(batch), batch)

    def _submit(self, function: Callable[[Any, Path], Any], work: Batch | WarmUp) -> Future[Any]:
        self._task_count += 1
        progress_path = Path(self._temporary_directory.name, str(self._task_count))
        try:
            future = self._idle[-1].submit(function, work, progress_path)
        except BrokenProcessPool:  # the worker exited while idle
            self._idle[-1] = self._start_worker()
            future = self._idle[-1].submit(function, work, progress_path)
        self._busy[future] = _BusyWorker(self._idle.pop(), progress_path)
        return future

    def _start_worker(self) -> ProcessPoolExecutor:
        return start_processes(1, run_warm_up.__module__, self._temporary_directory.name)

    def _release_worker(self, future: Future[Any], *, replace: bool) -> None:
        worker, progress_path = self._busy[future]
        if replace:
            worker.shutdown(kill_workers=True)
        self._idle.append(self._start_worker() if replace else worker)
        self._tasks.pop(future, None)
        del self._busy[future]
        with contextlib.suppress(OSError):  # `close` removes what is left
            progress_path.unlink()

    def close(self) -> None:
        for worker in [*self._idle, *(busy.worker for busy in self._busy.values())]:
            worker.shutdown(kill_workers=True)
        self._temporary_directory.cleanup()
