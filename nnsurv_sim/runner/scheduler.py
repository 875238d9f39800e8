"""Split pending fits into batches, and reschedule the batch of a worker that crashed."""

from collections import Counter, deque
from dataclasses import dataclass, field

import numpy as np

from nnsurv_sim.core.data import Bools, Ints
from nnsurv_sim.results.records import Records
from nnsurv_sim.results.store import Store
from nnsurv_sim.runner.batch import Batch, ScenarioSpec

_MAX_BATCH_SIZE = 4000  # fits
CRASHED, OUT_OF_MEMORY = "the process exited, or was killed for its memory use", "out of memory"
# After this many a method is abandoned for that scenario, as each costs two worker restarts.
_MAX_CONSECUTIVE_CRASHES = 3


@dataclass(eq=False)
class Job:
    """One scenario's missing fits."""

    name: str
    scenario: ScenarioSpec
    store: Store
    pending: Bools
    """By fit index: True if neither completed nor running."""
    isolated_fits: set[int] = field(default_factory=set)
    """Fits of a batch whose worker crashed. Each is rerun in a batch of its own."""
    crash_counts: Counter[int] = field(default_factory=Counter)
    """By method index: the consecutive fits that were abandoned after crashes."""


class Scheduler:
    """Round-robin over jobs: the time estimate is stable, and a stopped run has part of each."""

    def __init__(self, jobs: list[Job], worker_count: int) -> None:
        self.worker_count = worker_count
        self.pending_count = sum(int(job.pending.sum()) for job in jobs)
        self.crash_messages: list[str] = []
        """One for each abandoned fit or method."""
        self._queue = deque(jobs)
        self._queued_jobs = set(jobs)
        self._running: dict[Batch, Job] = {}

    def take_batch(self) -> Batch | None:
        """Return the next batch, or None until a running batch returns unfinished fits."""
        while self._queue:
            job = self._queue[0]
            if len(fit_indices := self._select_fits(job)):
                self._queue.rotate(-1)
                self._set_pending(job, fit_indices, is_pending=False)
                # The budget grows with the workers, so that one process keeps up with their
                # results.
                batch = Batch(
                    job.scenario, fit_indices, time_budget=min(0.5 + self.worker_count / 20, 15)
                )
                self._running[batch] = job
                return batch
            self._queued_jobs.remove(self._queue.popleft())
        return None

    def get_job(self, batch: Batch) -> Job:
        return self._running[batch]

    def complete_batch(self, batch: Batch, records: Records) -> Job:
        job = self._running.pop(batch)
        self._set_pending(job, batch.fit_indices[len(records) :], is_pending=True)
        if int(batch.fit_indices[0]) in job.isolated_fits:
            job.isolated_fits.remove(int(batch.fit_indices[0]))
            del job.crash_counts[job.scenario.locate_fit(int(batch.fit_indices[0]))[1]]
        return job

    def record_crash(self, batch: Batch, cause: str) -> None:
        """Reschedule the batch's fits one by one, and abandon a fit that crashes again."""
        job = self._running.pop(batch)
        if int(batch.fit_indices[0]) not in job.isolated_fits:
            job.isolated_fits.update(batch.fit_indices.tolist())
            self._set_pending(job, batch.fit_indices, is_pending=True)
            return
        replicate, m = job.scenario.locate_fit(int(batch.fit_indices[0]))
        method_name = f"{job.name}: {job.scenario.methods[m].label}"
        self.crash_messages.append(
            f"{method_name} crashed its worker twice on replicate {replicate} ({cause})"
        )
        job.crash_counts[m] += 1
        if job.crash_counts[m] == _MAX_CONSECUTIVE_CRASHES:
            self.crash_messages.append(
                f"{method_name} was abandoned after {job.crash_counts[m]} crashes in a row"
            )

    def _select_fits(self, job: Job) -> Ints:
        method_count = len(job.scenario.methods)
        fit_indices = np.flatnonzero(job.pending)
        if abandoned := [
            m for m, count in job.crash_counts.items() if count >= _MAX_CONSECUTIVE_CRASHES
        ]:
            self._set_pending(
                job, fit_indices[np.isin(fit_indices % method_count, abandoned)], is_pending=False
            )
            fit_indices = np.flatnonzero(job.pending)
        # Batches shrink towards the end, so that all workers finish together.
        fit_indices = fit_indices[
            : min(self.pending_count // (2 * self.worker_count) + 1, _MAX_BATCH_SIZE)
        ]
        if (
            job.isolated_fits
            and (is_isolated := np.isin(fit_indices, list(job.isolated_fits))).any()
        ):
            return fit_indices[is_isolated][:1]
        return fit_indices

    def _set_pending(self, job: Job, fit_indices: Ints, *, is_pending: bool) -> None:
        job.pending[fit_indices] = is_pending
        self.pending_count += len(fit_indices) if is_pending else -len(fit_indices)
        if is_pending and job not in self._queued_jobs:
            self._queued_jobs.add(job)
            self._queue.append(job)
