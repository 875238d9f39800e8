"""Requests for fits: find those that the store lacks, and read the results.

`run` and `size` both describe their work as `FitRequest` objects, which `planning.Planner` builds
and `execution.compute_fits` serves.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from nnsurv_sim.core.data import Bools
from nnsurv_sim.results.fit_arrays import INDEX_COLUMNS, FitArrays, read_fit_arrays
from nnsurv_sim.results.records import Status
from nnsurv_sim.results.store import Store
from nnsurv_sim.runner.batch import ScenarioSpec
from nnsurv_sim.runner.scheduler import Job


@dataclass(frozen=True, eq=False)
class FitRequest:
    """The fits that a caller needs from one scenario."""

    name: str
    """The scenario's name in messages."""
    keys: tuple[str, ...]
    """Each method's key in the store."""
    mask: Bools
    """Shape (method_count, replicate_count): True for a requested fit."""
    build_scenario: Callable[[], ScenarioSpec]
    """Prepares the data, which can be slow. It is called only if a fit is missing."""


class MissingFits(NamedTuple):
    mask: Bools
    """Shape (request_count, method_count, max_replicates)."""
    jobs: list[Job]


class FitRepository:
    """One command's view of a store. It reads each file once, and caches the given `columns`.

    The requests in one call must have distinct keys and the same number of methods. With
    `retry_failed`, a stored failure counts as missing the first time that it is requested.
    """

    def __init__(
        self, store: Store, columns: Sequence[str] = (), *, retry_failed: bool = False
    ) -> None:
        self._store, self._retry_failed = store, retry_failed
        self._columns = [*INDEX_COLUMNS, *columns]
        self._tables: list[pa.Table] = []
        self._read_paths: set[Path] = set()
        self._requested_counts: dict[str, int] = {}
        """By key: the replicates covered by earlier calls of `find_missing`."""

    def load_fits(self, requests: Sequence[FitRequest]) -> FitArrays:
        """Return the stored fits, with axes (request, method, replicate)."""
        for table in self._store.read(self._columns, self._read_paths):
            # As plain strings, the keys would take most of the cache's memory.
            encoded_keys = table["key"].dictionary_encode()
            self._tables.append(table.drop_columns("key").append_column("key", encoded_keys))
        counts = np.array([request.mask.shape[1] for request in requests])
        return read_fit_arrays(self._tables, [request.keys for request in requests], counts)

    def find_missing(self, requests: Sequence[FitRequest]) -> MissingFits:
        """Return the requested fits that must be computed, and the jobs that compute them."""
        status = self.load_fits(requests).status
        missing, jobs = np.zeros(status.shape, bool), []
        for index, request in enumerate(requests):
            request_status = status[index, :, : request.mask.shape[1]]
            is_needed = request_status == Status.MISSING
            if self._retry_failed:
                is_needed |= (request_status == Status.FAILED) & self._mark_requested(request)
            is_needed &= request.mask
            missing[index, :, : is_needed.shape[1]] = is_needed
            if is_needed.any():
                scenario = request.build_scenario()
                jobs.append(Job(request.name, scenario, self._store, is_needed.T.flatten()))
        return MissingFits(missing, jobs)

    def _mark_requested(self, request: FitRequest) -> Bools:
        """Record `request`, and return the mask of its fits that no earlier request covered."""
        is_new = request.mask.copy()
        for key, row in zip(request.keys, is_new, strict=True):
            row[: self._requested_counts.get(key, 0)] = False
            if row.any():
                self._requested_counts[key] = int(np.flatnonzero(row)[-1]) + 1
        return is_new
