"""A worker pool on a Dask cluster. Its workers need no file system in common with the client."""

import contextlib
import logging
from collections.abc import Iterator
from functools import partial
from pathlib import PureWindowsPath

from distributed import Client, Future, KilledWorker, wait
from threadpoolctl import threadpool_limits

from nnsurv_sim.core.errors import InputError
from nnsurv_sim.results.plan import compute_digest
from nnsurv_sim.results.records import Records
from nnsurv_sim.runner.batch import Batch, ScenarioSpec, run_batch
from nnsurv_sim.runner.planning import fingerprint_scenario_code
from nnsurv_sim.runner.scheduler import CRASHED, OUT_OF_MEMORY, Scheduler
from nnsurv_sim.runner.warmup import WarmUp
from nnsurv_sim.runner.workers import BatchResult

log = logging.getLogger(__name__)

_POLL_INTERVAL = 1.0  # seconds
# An adaptive cluster starts workers only for queued tasks, so there are always more of those than
# the current workers need.
_SPARE_THREAD_COUNT = 16


class DaskWorkerPool:
    def __init__(self, address: str) -> None:
        try:
            self._client = Client(address)
        except (OSError, ValueError) as error:
            raise InputError(f"--dask {address}: cannot reach a scheduler: {error}") from None
        self._address = address
        self.worker_count = max(self._count_threads(), 1)

    def _count_threads(self) -> int:
        return sum(self._client.nthreads().values())

    def compile_kernels(self, warm_ups: list[WarmUp]) -> None:
        """Do nothing: each machine compiles on its first fit."""

    def run_batches(self, scheduler: Scheduler) -> Iterator[BatchResult | None]:
        running: dict[Future, Batch] = {}
        # Dask fails every task of a crashed worker, so a single fit is rerun alone before it
        # counts.
        retry_queue: list[Batch] = []
        isolated_batch, thread_count = None, self.worker_count
        while scheduler.pending_count or retry_queue or running:
            previous_count, thread_count = thread_count, self._count_threads()
            if previous_count and not thread_count:
                log.info("Waiting for workers to join %s.", self._address)
            scheduler.worker_count = thread_count + _SPARE_THREAD_COUNT
            if retry_queue and not running:
                isolated_batch = retry_queue.pop()
                running[self._submit(isolated_batch)] = isolated_batch
            while not (retry_queue or isolated_batch) and len(running) < 2 * scheduler.worker_count:
                if not (batch := scheduler.take_batch()):
                    break
                running[self._submit(batch)] = batch
            with contextlib.suppress(TimeoutError):
                wait(list(running), _POLL_INTERVAL, "FIRST_COMPLETED")
            for future in [future for future in running if future.done()]:
                batch, outcome = running.pop(future), _get_outcome(future)
                if isinstance(outcome, Records):
                    yield BatchResult(scheduler.complete_batch(batch, outcome), outcome)
                elif len(batch.fit_indices) == 1 and batch is not isolated_batch:
                    retry_queue.append(batch)
                else:
                    scheduler.record_crash(batch, outcome)
                isolated_batch = None
            yield None

    def get_partial_results(self) -> list[BatchResult]:
        return []

    def _submit(self, batch: Batch) -> Future:
        # Wrapped in a partial, as Dask would otherwise traverse the batch in search of futures.
        code_fingerprint = _fingerprint_code(batch.scenario)
        return self._client.submit(partial(_run_remotely, batch, code_fingerprint), pure=False)

    def close(self) -> None:
        self._client.close()


def _get_outcome(future: Future) -> Records | str:
    """Return the batch's records, or the cause of its worker's crash."""
    try:
        return future.result()
    except KilledWorker:
        return CRASHED
    except InputError:
        raise
    except Exception as error:
        raise ConnectionError(f"the Dask cluster could not run a batch: {error!r}") from None


def _fingerprint_code(scenario: ScenarioSpec) -> str:
    """A method's fingerprint has the version of the library behind it, such as lifelines."""
    methods = [method.spec.get_fingerprint() for method in scenario.methods]
    return compute_digest(fingerprint_scenario_code(scenario), methods)


_verified_keys: set[tuple[str, ...]] = set()
"""The keys of the scenarios whose plug-ins this worker has checked."""


def _verify_environment(scenario: ScenarioSpec, code_fingerprint: str) -> None:
    advice = "than this machine, so its numbers could differ; install the same on both"
    if code_fingerprint != _fingerprint_code(scenario):
        raise InputError(
            f"--dask: a worker has other versions of nnsurv-sim or its libraries {advice}"
        )
    for file in () if scenario.keys in _verified_keys else scenario.user_files:
        name = PureWindowsPath(file.file).name  # either slash
        try:
            differences = file.list_changed_dependencies()
        except InputError as error:
            raise InputError(f"--dask: a worker cannot load {name}: {error}") from None
        if differences:
            raise InputError(
                f"--dask: for {name}, a worker has other versions of {', '.join(differences)} "
                f"{advice}"
            )
    _verified_keys.add(scenario.keys)


def _run_remotely(batch: Batch, code_fingerprint: str) -> Records | str:
    _verify_environment(batch.scenario, code_fingerprint)
    threadpool_limits(1)
    try:
        return run_batch(batch)
    except MemoryError:
        return OUT_OF_MEMORY
