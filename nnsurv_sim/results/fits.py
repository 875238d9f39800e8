"""A plan's stored fits, as arrays with axes (scenario, method, replicate)."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnsurv_sim.core.data import Bools, Floats, Ints
from nnsurv_sim.results.fit_arrays import INDEX_COLUMNS, read_fit_arrays
from nnsurv_sim.results.plan import Plan, PlannedMetric
from nnsurv_sim.results.records import METRIC, RESAMPLES, Status
from nnsurv_sim.results.separation import is_partial_separation
from nnsurv_sim.results.statistics import Scores
from nnsurv_sim.results.store import Store


@dataclass(frozen=True)
class Fits:
    plan: Plan
    status: NDArray[np.int8]
    columns: dict[str, NDArray[Any]]
    vectors: dict[str, dict[tuple[int, int], dict[int, Floats]]] = field(default_factory=dict)
    """Sparse vector columns: by name, by (scenario, method), and by zero-based replicate."""

    @classmethod
    def load(cls, plan: Plan, store: Store, *, status_only: bool = False) -> "Fits":
        """Read the stored fits that `plan` requests."""
        keys = [[scenario.keys[label] for label in plan.labels] for scenario in plan.scenarios]
        tables = store.read(INDEX_COLUMNS if status_only else None)
        return cls(plan, *read_fit_arrays(tables, keys, plan.replicate_counts))

    def get_scores(self, metric: PlannedMetric) -> Scores:
        resamples, stored = None, self.vectors.get(RESAMPLES + metric.column, {})
        if stored:
            entries = [
                (s, m, r, values)
                for (s, m), by_replicate in stored.items()
                for r, values in by_replicate.items()
            ]
            shape = max(r for _, _, r, _ in entries) + 1, max(len(values) for *_, values in entries)
            resamples = np.full((*self.status.shape[:2], *shape), np.nan)
            for s, m, r, values in entries:
                resamples[s, m, r, : len(values)] = values
        summaries = [scenario.facts for scenario in self.plan.scenarios]
        return Scores(
            metric,
            self[METRIC + metric.column],
            resamples,
            self.status,
            summaries,
            self.plan.estimator_options,
            self._is_partly_separated,
        )

    @cached_property
    def _is_partly_separated(self) -> Bools | bool:
        if not self.plan.estimator_options.allow_partial_separation:
            return False
        mask = self.status == Status.NOT_CONVERGED
        if not mask.any() or "message" not in self.columns:
            return False
        for s, scenario in enumerate(self.plan.scenarios):
            messages, covariates = self.columns["message"][s][mask[s]], scenario.facts.effect_grid
            verdicts = {text: is_partial_separation(text, covariates) for text in set(messages)}
            mask[s][mask[s].copy()] = [verdicts[text] for text in messages]
        return mask

    def __getitem__(self, name: str) -> Floats:
        """Return the column `name`, with NaN for each fit that has no value in it."""
        return self.columns.get(name, np.broadcast_to(np.nan, self.status.shape))

    @property
    def is_done(self) -> Bools:
        return self.status != Status.MISSING

    @property
    def is_missing(self) -> Bools:
        return ~self.is_done & self.plan.get_requested_mask()

    @property
    def is_complete(self) -> bool:
        return not self.is_missing.any()

    def count_complete_replicates(self) -> Ints:
        """Return, by scenario, the number of replicates that every method has finished."""
        return self.is_done.all(axis=1).sum(axis=1)

    def find_missing_shards(self, shards: int) -> list[int]:
        return np.unique(self.plan.assign_shards(shards)[self.is_missing.any(axis=1)]).tolist()

    def find_always_failed(self) -> list[tuple[int, int]]:
        """Return the (scenario, method) indices at which every replicate failed."""
        failed = (self.status == Status.FAILED).sum(axis=2)
        return [
            (s, m) for s, m in np.argwhere(failed == self.plan.replicate_counts[:, None]).tolist()
        ]
