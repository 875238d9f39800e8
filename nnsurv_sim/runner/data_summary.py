"""The plan's summary of a scenario's data. It contains no patient-level values."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from nnsurv_sim.core.data import Outcomes
from nnsurv_sim.core.disclosure import MIN_PATIENT_COUNT, pool_steps
from nnsurv_sim.core.nonparametric import (
    estimate_censoring_survival,
    estimate_incidence,
    estimate_survival,
)
from nnsurv_sim.metrics.base import Metric
from nnsurv_sim.metrics.entry import measure_from_entry
from nnsurv_sim.metrics.evaluation_set import EvaluationSet, UndefinedMetricError
from nnsurv_sim.metrics.partial_dependence import make_partial_dependence_grid
from nnsurv_sim.results.plan import DataSummary
from nnsurv_sim.runner.redaction import Redactor
from nnsurv_sim.sources.base import Source

_MIN_GRID_STEPS, _LAST_TIME_QUANTILE = 100, 0.98


def summarise_data(source: Source, metrics: Sequence[Metric] = ()) -> DataSummary:
    notes = _summarise_scoring(source, metrics)
    redactor = Redactor(source)
    samples = {name: measure_from_entry(o) for name, o in source.get_preview_outcomes().items()}
    last_time = source.last_time if np.isfinite(source.last_time) else None
    if source.sampling == "independent" and "pilot" not in samples:
        curves = {name: compute_outcome_curves(outcomes) for name, outcomes in samples.items()}
    else:
        # A population that is learned from a pilot repeats the pilot's follow-up times.
        curves = {
            name: compute_disclosable_curves(outcomes, samples.get("pilot", outcomes))
            for name, outcomes in samples.items()
        }
        last_time = last_time and list(curves.values())[-1]["time"][-1]
    return DataSummary(
        n_train=source.n_train,
        n_test=source.n_test,
        n_available=source.n_available,
        horizon=source.horizon,
        time_unit=source.metadata.get("tables", [{}])[0].get("time_unit"),
        last_time=last_time,
        sampling=source.sampling,
        resampling=source.resampling,
        fold_count=source.fold_count,
        held_out_groups=dict(source.held_out_groups),
        subgroups=list(source.subgroups),
        notes=redactor.redact_metadata(source.metadata) | notes,
        messages=[*source.messages, *map(_describe_restriction, _select_restricted(notes))],
        kaplan_meier=curves.pop(""),
        other_curves=curves,
        effect_grid=make_partial_dependence_grid(
            redactor.covariates, source.reference_levels, redactor.min_row_count
        ),
    )


def _summarise_scoring(source: Source, metrics: Sequence[Metric]) -> dict[str, Any]:
    """Return the notes on how `metrics` allow for left truncation and dependent censoring."""
    replicate = source.generate_replicate(1)
    notes: dict[str, Any] = {}
    if replicate.test.outcomes.entry_time is not None:
        notes["is_left_truncated"] = True
    times = {
        column.time or source.horizon
        for metric in metrics
        for column in metric.list_columns()
        if metric.uses_censoring_weights
    }
    if times and replicate.test_truth and not replicate.test_truth.censoring_is_independent:
        notes["is_scored_on_true_times"] = True
    if model := source.censoring_model:
        summaries = list(filter(None, map(model.summarise_followable, sorted(times))))
        notes |= {"followable": summaries} if summaries else {}
        with suppress(UndefinedMetricError):  # no risk is defined at this horizon
            table = EvaluationSet(model.table, source.horizon, censoring=model)
            followable, _ = table.select_followable(source.horizon)
            risk = followable.estimate_observed_risk(source.horizon)
            if risk * len(followable) >= MIN_PATIENT_COUNT:
                notes["observed_risk"] = float(f"{risk:.3g}")
    return notes


def _select_restricted(notes: dict[str, Any]) -> list[dict[str, Any]]:
    return [summary for summary in notes.get("followable", ()) if summary["is_restricted"]]


def _describe_restriction(summary: dict[str, Any]) -> str:
    return (
        f"censoring depends on {summary['covariates'][0]}, so metrics at time "
        f"{summary['time']:.4g} describe the {summary['proportion']:.0%} of patients who can be "
        "followed that long"
    )


def compute_disclosable_curves(outcomes: Outcomes, real: Outcomes) -> dict[str, list[float]]:
    """Return curves whose steps pool several `real` patients, and end while several remain."""
    curves = compute_outcome_curves(outcomes, np.sort(real.time)[-MIN_PATIENT_COUNT:][0])
    grid = np.array(curves["time"])
    exits = {"survival": real.event, "censoring": real.censored}
    if real.n_causes > 1:
        exits["survival"] = ~real.censored
        exits |= {f"incidence_{k}": real.cause == k for k in range(1, real.n_causes + 1)}
    counts = {k: np.sort(real.time[rows]).searchsorted(grid, "right") for k, rows in exits.items()}
    counts["at_risk"] = np.sort(real.time).searchsorted(grid)
    return curves | {name: pool_steps(curves[name], count) for name, count in counts.items()}


def compute_outcome_curves(outcomes: Outcomes, until: float = np.inf) -> dict[str, list[float]]:
    """Return the Kaplan–Meier, censoring, at-risk and cumulative incidence curves.

    Their common time grid has round values, at which a figure can print the numbers at risk.
    """
    last_time = float(f"{min(np.quantile(outcomes.time, _LAST_TIME_QUANTILE), until):.2g}") or 1.0
    step = _round_down(last_time / _MIN_GRID_STEPS)
    times = [float(f"{k * step:.5g}") for k in range(round(last_time / step) + 1)]
    grid = np.array(times := [time for time in times if time <= until])
    curves = {
        "survival": estimate_survival(outcomes).evaluate_at(grid),
        "censoring": estimate_censoring_survival(outcomes).evaluate_at(grid),
        "at_risk": len(outcomes) - np.sort(outcomes.time).searchsorted(grid),
    }
    for cause in range(1, outcomes.n_causes + 1) if outcomes.n_causes > 1 else ():
        curves[f"incidence_{cause}"] = estimate_incidence(outcomes, cause).evaluate_at(grid)
    rounded = {name: values.round(4).tolist() for name, values in curves.items()}
    return {"time": times, **rounded}


def _round_down(value: float) -> float:
    """Round down to 1, 2 or 5 times a power of ten."""
    digits, power = f"{value:.3e}".split("e")
    return max(k for k in (1, 2, 5) if k <= float(digits)) * 10.0 ** int(power)
