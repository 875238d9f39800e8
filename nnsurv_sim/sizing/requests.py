"""Translate a sample-size search's requests into fit requests, and serve their values."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln, ndtri

from nnsurv_sim.core.columns import C_INDEX_METRIC
from nnsurv_sim.core.data import Floats
from nnsurv_sim.core.errors import FitError
from nnsurv_sim.design.scenarios import Scenario
from nnsurv_sim.metrics.base import Metric
from nnsurv_sim.metrics.registry import parse_metric
from nnsurv_sim.results.records import METRIC, RESAMPLES, Status
from nnsurv_sim.results.statistics import CONFIDENCE_LEVEL
from nnsurv_sim.runner.planning import Planner, ScenarioVariant
from nnsurv_sim.runner.requests import FitRepository, FitRequest
from nnsurv_sim.runner.scoring import R_SQUARED_COLUMN, TERM_COUNT_COLUMN, ScoringOptions
from nnsurv_sim.sizing.population import PopulationSummary, summarise_population
from nnsurv_sim.sizing.riley import RileyInputs, is_riley_applicable, plan_reference_samples
from nnsurv_sim.sizing.targets import format_width_name
from nnsurv_sim.sources.streams import Streams

PROFILE_METRICS = C_INDEX_METRIC, "ipa", "calibration_slope"
"""Scored on the replicates of a check, to describe the performance at the size found."""
PILOT_STREAM = -1
_MIN_PILOT_TEST_SIZE = 500
_RILEY_SCORING = ScoringOptions(metrics=(), with_r_squared=True)
_RILEY_TEST_SIZE = 100  # the test set is not used
_SUMMARY_SAMPLE_SIZE, _MAX_SUMMARY_CELLS = 5_000, 2_000_000


class ReplicateRequest(NamedTuple):
    """The first `replicates` samples of `size` patients from one random stream."""

    size: int
    replicates: int
    check: int = 0
    """0 for the search's stream, k for that of the k-th confirmation check, or PILOT_STREAM."""
    pilot_resample: int = 0
    """See `ScenarioVariant`."""

    @property
    def variant(self) -> tuple[int, int, int]:
        return self.size, self.check, self.pilot_resample


class TestSizeRule(NamedTuple):
    """The test set grows with the training set, or its noise would dominate at large sizes."""

    per_training_patient: int
    minimum: int
    maximum: int

    def compute_test_size(self, n_train: int) -> int:
        return min(max(self.per_training_patient * n_train, self.minimum), self.maximum)


@dataclass(frozen=True)
class TrainingSizing:
    """A search over the size of the training set."""

    metrics: tuple[Metric, ...]
    test_size_rule: TestSizeRule
    has_truth: bool

    def build_variant(self, request: ReplicateRequest) -> ScenarioVariant:
        size, check, pilot_resample = request.variant
        metrics, n_test = self.metrics, self.test_size_rule.compute_test_size(size)
        if check == PILOT_STREAM:
            # Common random numbers cancel most of the test set's noise.
            n_test = max(n_test // 4, _MIN_PILOT_TEST_SIZE)
        elif check:
            columns = {column.name for metric in metrics for column in metric.list_columns()}
            metrics += tuple(parse_metric(name) for name in PROFILE_METRICS if name not in columns)
        scoring = ScoringOptions(metrics, in_population=self.has_truth)
        streams = {"n_train": size, "=check": check}
        return ScenarioVariant(size, n_test, scoring, streams, pilot_resample)

    def count_patients(self, size: int) -> int:
        return size + self.test_size_rule.compute_test_size(size)


@dataclass(frozen=True)
class ValidationSizing:
    """A search over the size of the test set, which is bootstrapped as a real one would be."""

    metrics: tuple[Metric, ...]
    n_train: int
    resample_count: int

    def build_variant(self, request: ReplicateRequest) -> ScenarioVariant:
        size, check, pilot_resample = request.variant
        scoring = ScoringOptions(self.metrics, resample_count=self.resample_count)
        streams = {"=n_test": size, "=check": check}
        return ScenarioVariant(self.n_train, size, scoring, streams, pilot_resample)

    def count_patients(self, size: int) -> int:
        return self.n_train + size


def list_stored_columns(metrics: Sequence[Metric]) -> list[str]:
    """Return the stored columns that `ScenarioFits` reads."""
    names = [column.name for metric in metrics for column in metric.list_columns()]
    return [
        *("message", "events", TERM_COUNT_COLUMN, R_SQUARED_COLUMN),
        *(METRIC + name for name in dict.fromkeys([*names, *PROFILE_METRICS])),
        *(RESAMPLES + name for name in names),
    ]


def estimate_interval_width(resamples: Floats) -> float:
    """Return the width of a normal bootstrap interval; NaN if a tenth of `resamples` are undefined.

    The SD is divided by c4, so that few resamples give an unbiased width.
    """
    defined = resamples[np.isfinite(resamples)]
    if (count := len(defined)) < 0.9 * len(resamples):
        return math.nan
    c4 = math.sqrt(2 / (count - 1)) * math.exp(gammaln(count / 2) - gammaln((count - 1) / 2))
    return float(2 * ndtri((1 + CONFIDENCE_LEVEL) / 2) * defined.std(ddof=1) / c4)


class ScenarioFits:
    """One scenario's fits, at the sizes that its searches request."""

    def __init__(
        self, planner: Planner, scenario: Scenario, sizing: TrainingSizing | ValidationSizing
    ) -> None:
        self._planner, self._scenario, self.sizing = planner, scenario, sizing
        self.source = planner.get_source(scenario)
        self.pilot_size: int | None = self.source.metadata.get("pilot_size")
        self._methods = {method.label: method for method in planner.study.methods}
        self._keys: dict[tuple[int, int, int], dict[str, str]] = {}
        """By `ReplicateRequest.variant` and label."""
        self._riley_keys: dict[str, str] = {}
        """By label."""
        self._values: dict[str, dict[str, Any]] = {}
        """By key and name. It holds requested fits only, so other stored work has no effect."""

    @cached_property
    def population(self) -> PopulationSummary:
        column_count = len(self.source.get_example_covariates().names)
        size = min(_SUMMARY_SAMPLE_SIZE, max(_MAX_SUMMARY_CELLS // column_count, 100))
        streams = Streams(self.source.streams.seed, {**self.source.streams.factors, "=summary": 1})
        return summarise_population(self.source.with_sizes(size, size, streams))

    @property
    def event_fraction(self) -> float:
        """The proportion of patients with the event of interest, in the sample that is sized."""
        is_validation = isinstance(self.sizing, ValidationSizing)
        population = self.population
        return population.test_event_fraction if is_validation else population.event_fraction

    def can_learn_resample(self, index: int) -> bool:
        """Return whether a population can be learned from the pilot's resample `index`."""
        try:
            self._planner.get_source(self._scenario, index)
        except FitError:
            return False
        return True

    def build_requests(self, requests: Iterable[tuple[str, ReplicateRequest]]) -> list[FitRequest]:
        """Merge (label, request) pairs by variant, in which all methods get the same data."""
        counts: dict[ReplicateRequest, dict[str, int]] = defaultdict(dict)
        for label, request in requests:
            by_label = counts[request._replace(replicates=0)]
            by_label[label] = max(request.replicates, by_label.get(label, 0))
        fit_requests = []
        for request, by_label in counts.items():
            fit_requests.append(self._build_request(self.sizing.build_variant(request), by_label))
            self._keys[request.variant] = dict(
                zip(self._methods, fit_requests[-1].keys, strict=True)
            )
        return fit_requests

    def build_riley_requests(self, labels: Iterable[str]) -> list[FitRequest]:
        """Request large-sample fits of each method that Riley's formula applies to."""
        counts_by_size: dict[int, dict[str, int]] = defaultdict(dict)
        for label in labels if isinstance(self.sizing, TrainingSizing) else ():
            if is_riley_applicable(method := self._methods[label], self.source):
                size, count = plan_reference_samples(method, self.source, self.event_fraction)
                counts_by_size[size][label] = count
        fit_requests = []
        for size, counts in counts_by_size.items():
            variant = ScenarioVariant(size, _RILEY_TEST_SIZE, _RILEY_SCORING)
            fit_requests.append(request := self._build_request(variant, counts))
            keys = dict(zip(self._methods, request.keys, strict=True))
            self._riley_keys |= {label: keys[label] for label in counts}
        return fit_requests

    def _build_request(self, variant: ScenarioVariant, counts: Mapping[str, int]) -> FitRequest:
        method_counts = np.array([counts.get(label, 0) for label in self._methods])
        mask = np.arange(method_counts.max()) < method_counts[:, None]
        return self._planner.build_variant_request(self._scenario, variant, mask)

    def load_values(self, repository: FitRepository, requests: list[FitRequest]) -> None:
        """Read the fits of `requests`, once they are stored."""
        status, columns, vectors = repository.load_fits(requests)
        arrays: dict[str, Any] = {name.removeprefix(METRIC): x for name, x in columns.items()}
        for name, resamples_by_method in vectors.items():
            widths = np.full(status.shape, np.nan)
            for (index, m), by_replicate in resamples_by_method.items():
                for replicate, resamples in by_replicate.items():
                    widths[index, m, replicate] = estimate_interval_width(resamples)
            arrays[format_width_name(name.removeprefix(RESAMPLES))] = widths
        arrays["status"] = status
        for index, request in enumerate(requests):
            for m, count in enumerate(request.mask.sum(axis=1)):
                if count > len(self._values.get(key := request.keys[m], {}).get("status", ())):
                    self._values[key] = {k: x[index, m, :count].copy() for k, x in arrays.items()}

    def get_values(self, label: str, request: ReplicateRequest) -> dict[str, Floats]:
        """Return `status`, `events`, metrics and widths by replicate; NaN for any other name."""
        loaded, count = self._values[self._keys[request.variant][label]], request.replicates
        return defaultdict(
            lambda: np.full(count, np.nan), {name: x[:count] for name, x in loaded.items()}
        )

    def get_riley_inputs(self, label: str) -> RileyInputs | None:
        """Return None if the formula does not apply, or its fits failed."""
        values = self._values.get(self._riley_keys.get(label, ""), {})
        if R_SQUARED_COLUMN not in values or not (is_ok := values["status"] == Status.OK).any():
            return None
        return RileyInputs(
            float(values[TERM_COUNT_COLUMN][is_ok].max()),
            float(f"{values[R_SQUARED_COLUMN][is_ok].mean():.3g}"),  # as the report prints it
            self.event_fraction,
        )
