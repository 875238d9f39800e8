"""Phrases that describe paired comparisons."""

import numpy as np

from nnsurv_sim.core.data import Bools, Ints
from nnsurv_sim.report import formatting
from nnsurv_sim.report.view import ResultsView, format_level
from nnsurv_sim.results.statistics import Interval

MAX_NAMED = 3
MAX_LIST_LENGTH = 70
FAMILIES = {
    "network": "network",
    "regression": "regression",
    "trees": "tree ensemble",
    "external": "external method",
}


def format_method_label(view: ResultsView, m: int) -> str:
    """Return the label of method `m`, with † if any of its fits failed and ‡ if any did not
    converge.
    """
    if not view.is_fitted[m]:
        return "the true model"
    is_eligible = view.is_eligible[:, m]
    marks = "†" * bool(view.failed_counts[is_eligible, m].any()) + "‡" * bool(
        view.unconverged_counts[is_eligible, m].any()
    )
    return view.labels[m] + marks


def describe_difference(gain: Interval, other: str) -> str:
    """Return a predicate such as "was ahead of cox by ...". `other` may end in a closing comma."""
    estimate, limits = formatting.format_interval(gain)
    if gain.low > 0:
        return f"was ahead of {other} by {estimate} (95% CI {limits})"
    if gain.high < 0:
        estimate, limits = formatting.format_interval(
            Interval(-gain.estimate, -gain.high, -gain.low)
        )
        return f"was behind {other} by {estimate} (95% CI {limits})"
    detail = f"95% CI {limits}" if limits else "there is no confidence interval"
    other = other.removesuffix(",")
    estimate = estimate or "unknown"
    return f"did not differ significantly from {other} (difference {estimate}; {detail})"


def summarise_differences(view: ResultsView, gains: Interval) -> str:
    """Summarise one gain per scenario, as in "was ahead in 2 of 9 scenarios, by 0.01 to 0.02"."""
    compared, ahead, behind = ~np.isnan(gains.estimate), gains.low > 0, gains.high < 0
    unclear = compared & ~ahead & ~behind
    clauses = [
        f"was {word} in {describe_scenarios(view, selected, compared)}, "
        f"by {formatting.format_range(map(formatting.format_magnitude, gains.estimate[selected]))}"
        for word, selected in (("ahead", ahead), ("behind", behind))
        if selected.any()
    ]
    if unclear.any():
        largest = formatting.format_magnitude(np.abs(gains.estimate[unclear]).max())
        rest = f"the other {unclear.sum():,}" if unclear.sum() > 1 else "the other one"
        clauses.append(
            "did not differ significantly in "
            f"{rest if clauses else describe_scenarios(view, unclear, compared)}, "
            f"where the estimates differed by {'at most ' * int(unclear.sum() > 1)}{largest}"
        )
    return ". It ".join(clauses)


def describe_scenarios(view: ResultsView, selected: Bools, compared: Bools) -> str:
    """Return how many of the `compared` scenarios are `selected`, naming them if that is short."""
    fraction = formatting.format_fraction(selected.sum(), compared.sum(), "scenario")
    names = [view.scenarios[s].title for s in np.flatnonzero(selected)]
    descriptions = [("; " if any("," in name for name in names) else ", ").join(names)]
    for factor in () if view.is_joined else view.studies[0].plan.factors:
        levels = np.array([format_level(s.factors[factor]) for s in view.scenarios])
        if (np.isin(levels, levels[selected]) == selected).all():
            descriptions.append(
                f"those with {factor} {' or '.join(dict.fromkeys(levels[selected]))}"
            )
    listed = min(descriptions, key=len)
    return fraction if selected.all() or len(listed) > MAX_LIST_LENGTH else f"{fraction} ({listed})"


def describe_group_best(view: ResultsView, noun: str, group: Bools, best_indices: Ints) -> str:
    """Return the subject of a sentence about `best_indices`, each scenario's best of `group`."""
    if group.sum() == 1:
        return format_method_label(view, best_indices[0])
    if len(view.scenarios) == 1:
        return f"the best {noun}, {format_method_label(view, best_indices[0])},"
    return f"each scenario's best {noun}"


def format_sentence(text: str) -> str:
    """Capitalise `text`, unless it starts with a label, and end it with a full stop."""
    first_word = text.partition(" ")[0]
    return (formatting.capitalise_first(text) if first_word in ("the", "each") else text) + "."
