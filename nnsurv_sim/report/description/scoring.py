"""Sentences on how the metrics allowed for censoring and left truncation."""

import re
from collections.abc import Iterator
from typing import Any

from nnsurv_sim.metrics.censoring import MIN_CENSORING_SURVIVAL
from nnsurv_sim.metrics.registry import METRICS
from nnsurv_sim.report.formatting import format_list
from nnsurv_sim.report.view import ResultsView

MAX_NAMED_COVARIATES, MAX_RESTRICTIONS = 4, 4
_WEIGHTING_CLAUSE = re.compile(r", with (IPCW|inverse probability of censoring weights \(IPCW\))")


def _count_scenarios(view: ResultsView, note: str) -> int:
    return sum(note in scenario.data_summary.notes for scenario in view.scenarios)


def _list_followable(view: ResultsView) -> list[dict[str, Any]]:
    return [x for s in view.scenarios for x in s.data_summary.notes.get("followable", ())]


def _has_weighted_metrics(view: ResultsView) -> bool:
    return any(
        metric.name in METRICS and METRICS[metric.name].uses_censoring_weights
        for metric in view.metrics.values()
    )


def adapt_definition(view: ResultsView, definition: str) -> str:
    """Drop the mention of censoring weights if some scenario was scored without them."""
    is_unweighted = _count_scenarios(view, "is_scored_on_true_times")
    return _WEIGHTING_CLAUSE.sub("", definition) if is_unweighted else definition


def describe_scoring(view: ResultsView) -> Iterator[str]:
    if _count_scenarios(view, "is_left_truncated"):
        yield (
            "Patients were at risk only after their entry. Harrell's C compared a case with those "
            "who had entered by then; other times count from each patient's entry, and risks are "
            "conditional on being event-free at it."
        )
    if count := _count_scenarios(view, "is_scored_on_true_times"):
        scope = (
            f"In {count:,} of {len(view.scenarios):,} scenarios"
            if count < len(view.scenarios)
            else "Here"
        )
        yield (
            f"{scope}, censoring depended on covariates or times were rounded, which biases "
            "censoring weights. Metrics that would use them were scored on the test patients' "
            "true event times instead; Harrell's C used the censored times."
        )
        if count < len(view.scenarios):
            yield "Elsewhere the weights came from the Kaplan–Meier estimate of censoring."
    elif _has_weighted_metrics(view) and not _list_followable(view):
        yield (
            "Inverse probability of censoring weights (IPCW) and observed risks were estimated "
            "nonparametrically in each test set, the weights by Kaplan–Meier's method."
        )
    if summaries := _list_followable(view):
        names = list(dict.fromkeys(name for x in summaries for name in x["covariates"]))
        yield (
            f"Censoring depended on {format_list(names[:MAX_NAMED_COVARIATES])}"
            f"{', among others' * (len(names) > MAX_NAMED_COVARIATES)}, so censoring weights were "
            "Kaplan–Meier estimates within the strata of a survival tree for censoring. Weighted "
            "metrics excluded the strata whose probability of remaining uncensored was below "
            f"{MIN_CENSORING_SURVIVAL:g}; Harrell's C used all patients."
        )
        yield from describe_restrictions(view)


def describe_restrictions(view: ResultsView) -> list[str]:
    """Say who is left at each time to which some patients cannot be followed."""
    sentences = (
        _describe_restriction(summary, scenario.describe_time(summary["time"]))
        for scenario in view.scenarios
        for summary in scenario.data_summary.notes.get("followable", ())
        if summary["is_restricted"]
    )
    return list(dict.fromkeys(sentences))[:MAX_RESTRICTIONS]


def _describe_restriction(summary: dict[str, Any], time: str) -> str:
    if not summary["proportion"]:
        return f"Almost no patient could be followed to {time}; choose an earlier time."
    text = (
        f"Metrics at {time} describe only the {min(summary['proportion'], 0.99):.0%} of "
        f"patients who could be followed that long, which depends on {summary['covariates'][0]}"
    )
    if means := summary.get("means"):
        text += f": the mean of {means[0]} is {means[1]:g} among them, and {means[2]:g} in the rest"
    return text + "."
