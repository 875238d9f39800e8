"""Build sample_size.csv and the table of learning curves from completed searches."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np
import pandas as pd

from nnsurv_sim.core.columns import LEARNING_CURVES, SAMPLE_SIZE
from nnsurv_sim.results.records import Status
from nnsurv_sim.results.statistics import CONFIDENCE_LEVEL, estimate_mean
from nnsurv_sim.results.tables import ScenarioLike, make_table_from_rows
from nnsurv_sim.sizing.method_search import MethodSearch
from nnsurv_sim.sizing.population import PopulationSummary
from nnsurv_sim.sizing.requests import PROFILE_METRICS, ReplicateRequest
from nnsurv_sim.sizing.riley import RileyInputs, compute_riley_size
from nnsurv_sim.sizing.search import SampleSizeSearch, SearchResult
from nnsurv_sim.sizing.targets import Target, TargetMetadata

ALL = "all"
_INTEGER_COLUMNS = ("n", "ci_low", "ci_high", "events", "riley_n", "mc_low", "mc_high", "checked_n")


class MethodNotes(TypedDict):
    """What the sentences need about one scenario and method, beyond its rows in the table."""

    added_target: str | None
    """The target that was added because the method shrinks and had calibration targets only."""
    lost_at: dict[str, int]
    """By target: a larger size that misses it."""
    failure_reason: str
    """The most frequent message of the unsuccessful fits near the size; empty if there is none."""
    riley_inputs: RileyInputs | None
    resample_count: int
    """The number of the pilot's resamples that were sized."""


class ScenarioNotes(TypedDict):
    horizon: float
    has_entry: bool
    population: PopulationSummary
    column_count: int
    n_train: int | None
    """For a validation sample, the size of the training set of the model to validate."""
    metadata: dict[str, Any]
    """The source's solved parameters, and its summary of a pilot."""
    methods: dict[str, MethodNotes]


class SizeManifest(TypedDict):
    name: str
    description: str
    seed: int
    factors: list[str]
    messages: list[str]
    is_validation: bool
    methods: list[str]
    targets: dict[str, TargetMetadata]
    scenarios: dict[str, ScenarioNotes]
    shrinkage: float
    assurance: float | None
    precision: float
    smallest: int
    largest: int


@dataclass(frozen=True, repr=False)
class SampleSizes:
    sample_size: pd.DataFrame
    learning_curves: pd.DataFrame
    """Each search's estimate at each size that it evaluated, on the scale of the bound."""
    manifest: SizeManifest

    def __repr__(self) -> str:
        columns = ["scenario", "method", "target", "n", "ci_low", "ci_high", "verdict"]
        return (
            "Sample sizes for "
            f"{self.manifest['name']}\n{self.sample_size[columns].to_string(index=False)}"
        )

    @property
    def is_successful(self) -> bool:
        return not (self.sample_size["verdict"] == "failed").any()


def build_size_table(
    scenarios: Sequence[ScenarioLike], groups: Sequence[Sequence[MethodSearch]], shrinkage: float
) -> pd.DataFrame:
    """Return a row per scenario, method and target. `groups` has each scenario's searches."""
    rows = [
        (index, [row.get(name, math.nan) for name in SAMPLE_SIZE])
        for index, scenario_groups in enumerate(groups)
        for group in scenario_groups
        for row in _generate_rows(group, shrinkage)
    ]
    return make_table_from_rows(scenarios, rows, SAMPLE_SIZE).astype(
        dict.fromkeys(_INTEGER_COLUMNS, "Int64")
    )


def _generate_rows(group: MethodSearch, shrinkage: float) -> Iterator[dict[str, Any]]:
    inputs = group.fits.get_riley_inputs(group.label)
    shared = {
        "method": group.label,
        "assurance": group.options.assurance or math.nan,
        "riley_n": compute_riley_size(inputs, shrinkage) if inputs else math.nan,
    }
    if len(group.targets) > 1:
        for target in group.targets:
            result, searches = group.target_results[target.text], _select_searches(group, target)
            columns = _build_result_columns(group, searches, result)
            yield shared | columns | {"target": target.text}
    text = ALL if len(group.targets) > 1 else group.targets[0].text
    columns = _build_result_columns(group, group.searches, group.result)
    yield shared | columns | _summarise_performance(group) | {"target": text}


def _select_searches(group: MethodSearch, target: Target) -> list[SampleSizeSearch]:
    return [search for search in group.searches if list(search.targets) == [target]]


def _list_nearby_requests(
    searches: Sequence[SampleSizeSearch], result: SearchResult
) -> list[tuple[SampleSizeSearch, ReplicateRequest]]:
    """Return the searches' shared replicates within a factor of 2 of the size, or of the last."""
    pairs = [(search, request) for search in searches for request in search.list_requests()]
    largest = max((request.size for _, request in pairs), default=1)
    size = largest if math.isnan(result.checked_n) else result.checked_n
    pairs.sort(key=lambda pair: (pair[1].replicates, len(pair[0].labels)))
    merged = {pair[1].variant: pair for pair in pairs if 0.5 <= pair[1].size / size <= 2}
    return list(merged.values())


def _build_result_columns(
    group: MethodSearch, searches: Sequence[SampleSizeSearch], result: SearchResult
) -> dict[str, Any]:
    # A replicate counts by the worse status of the method and its reference.
    statuses = [
        status
        for search, request in _list_nearby_requests(searches, result)
        for status in np.max([x["status"] for x in search.get_values(request).values()], axis=0)
    ]
    check = {}
    if len({target.text for search in searches for target in search.targets}) == 1:
        values = _convert_to_metric_scale(searches[0].targets[0], *result.check)
        check = dict(zip(("check", "check_low", "check_high"), values, strict=True))
    return check | {
        "n": result.n,
        "ci_low": result.low,
        "ci_high": result.high,
        "events": np.round(result.n * group.fits.event_fraction),
        "verdict": result.verdict,
        "replicates": len(statuses),
        "n_not_converged": statuses.count(Status.NOT_CONVERGED),
        "n_failed": statuses.count(Status.FAILED),
        "mc_low": result.mc_limits[0] if result.has_size else math.nan,
        "mc_high": result.mc_limits[1] if result.has_size else math.nan,
        "limited_by": result.limited_by,
        "checked_n": result.checked_n,
    }


def _summarise_performance(group: MethodSearch) -> dict[str, float]:
    """Return the method's and the true model's performance on the replicates of the check."""
    if not (request := group.check_request) or not group.result.has_size:
        return {}
    row = {}
    for prefix, label in (("expected", group.label), ("attainable", group.truth_label)):
        if label:
            values = group.fits.get_values(label, request)
            for suffix, column in zip(("c", "ipa", "slope"), PROFILE_METRICS, strict=True):
                row[f"{prefix}_{suffix}"] = float(estimate_mean(values[column]).mean)
    slopes = group.fits.get_values(group.label, request)["calibration_slope"]
    if np.isfinite(slopes).any():
        tail = (1 - CONFIDENCE_LEVEL) / 2
        row["slope_low"], row["slope_high"] = np.nanquantile(
            slopes, [tail, 1 - tail], method="median_unbiased"
        )
    return row


def build_method_notes(group: MethodSearch, added_target: str | None) -> MethodNotes:
    reasons = Counter(
        reason
        for search in group.searches
        for _, request in _list_nearby_requests([search], group.result)
        for reason in search.list_failure_reasons(request)
    )
    label, message = max(reasons, key=reasons.__getitem__, default=(group.label, ""))
    return {
        "added_target": added_target,
        "lost_at": {k: r.lost_at for k, r in group.target_results.items() if r.lost_at},
        "failure_reason": message if label == group.label else f"{label}: {message}",
        "riley_inputs": group.fits.get_riley_inputs(group.label),
        "resample_count": group.resample_count,
    }


def _convert_to_metric_scale(target: Target, margin: float, *limits: float) -> list[float]:
    """Convert margins to values of the metric, or of its difference from the reference."""
    value, *bounds = (
        target.bound + target.sign * x if np.isfinite(x) else math.nan for x in (margin, *limits)
    )
    return [value, *sorted(bounds)]


def build_curve_table(
    scenarios: Sequence[ScenarioLike], groups: Sequence[Sequence[MethodSearch]]
) -> pd.DataFrame:
    rows = []
    for index, scenario_groups in enumerate(groups):
        for group in scenario_groups:
            for target in group.targets:
                searches = _select_searches(group, target)
                points = [point for search in searches for point in search.estimate_points()]
                for point in sorted(points, key=lambda point: point.size):
                    values = _convert_to_metric_scale(target, point.draws[0], *point.limits)
                    rows.append((index, (group.label, target.text, *point[:2], *values)))
    return make_table_from_rows(scenarios, rows, LEARNING_CURVES)
