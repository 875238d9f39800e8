"""Combine the clauses that describe each scenario into sentences about the whole study."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from nnsurv_sim.report.description.notation import Data, format_alternatives, format_value
from nnsurv_sim.report.formatting import capitalise_first
from nnsurv_sim.results.plan import Plan

MAX_VARIANTS, MAX_NUMBERS = 8, 12
_NUMBER = re.compile(r"(?<=[ (])(-?\d+(?:,\d{3})*(?:\.\d+)?(?:e-?\d+)?%?)(?![^ ,;)])")

Describer = Callable[[Data], str]
"""Returns one clause about a scenario, starting with a common word; or "" if it does not apply."""


def list_scenario_data(plan: Plan) -> list[Data]:
    """Return each scenario's data settings, with its `DataSummary` under "summary"."""
    return [
        plan.design["data"] | entry["data"] | {"summary": scenario.facts}
        for entry, scenario in zip(plan.design["scenarios"], plan.scenarios, strict=True)
    ]


def describe_scenarios(plan: Plan, describers: Iterable[Describer]) -> list[str]:
    """Return a sentence per describer, or one per variant where the scenarios differ."""
    data, levels = list_scenario_data(plan), [scenario.factors for scenario in plan.scenarios]
    return [
        f"{capitalise_first(clause)}."
        for describe in describers
        for clause in _merge_variants([describe(each) for each in data], levels)
        if clause
    ]


def _merge_variants(clauses: list[str], levels: list[dict[str, Any]]) -> list[str]:
    if len(distinct := list(dict.fromkeys(clauses))) == 1:
        return distinct
    factors = _find_deciding_factors(clauses, levels)
    is_numeric = not any(isinstance(each[name], str) for each in levels for name in factors)
    if is_numeric and (merged := _merge_numbers(distinct)):
        return [merged]
    conditions: dict[str, dict[tuple[str, ...], None]] = {}
    for clause, each in zip(clauses, levels, strict=True):
        if clause:
            conditions.setdefault(clause, {})[tuple(format_value(each[k]) for k in factors)] = None
    variants = [
        f"where {_format_condition(factors, list(combinations))}, {clause}"
        for clause, combinations in list(conditions.items())[:MAX_VARIANTS]
    ]
    omitted_count = len(conditions) - MAX_VARIANTS
    return variants + [f"the design file has the other variants ({omitted_count:,})"] * (
        omitted_count > 0
    )


def _find_deciding_factors(clauses: list[str], levels: list[dict[str, Any]]) -> list[str]:
    """Return a minimal list of factors whose levels determine a scenario's clause."""
    factors = list(levels[0])
    for name in levels[0]:
        others = [factor for factor in factors if factor != name]
        keys = [tuple(each[factor] for factor in others) for each in levels]
        if len(set(zip(keys, clauses, strict=True))) == len(set(keys)):
            factors = others
    return factors


def _merge_numbers(clauses: Sequence[str]) -> str:
    """Return one clause with all the values if `clauses` differ in a single number, else ""."""
    tokens = [_NUMBER.split(clause) for clause in clauses]  # odd indices are numbers
    if len({len(each) for each in tokens}) > 1:
        return ""
    columns = [list(dict.fromkeys(column)) for column in zip(*tokens, strict=True)]
    differing = [index for index, column in enumerate(columns) if len(column) > 1]
    if len(differing) > 1 or differing[0] % 2 == 0:
        return ""
    if len(values := columns[differing[0]]) > MAX_NUMBERS:
        values[MAX_NUMBERS - 2 : -1] = ["…"]
    return "".join(map(format_alternatives, columns)) + ", by scenario"


def _format_condition(factors: list[str], combinations: list[tuple[str, ...]]) -> str:
    values = [list(dict.fromkeys(column)) for column in zip(*combinations, strict=True)]
    if len(factors) == 1:
        return f"{factors[0]} was {format_alternatives(values[0])}"
    shown = [
        " and ".join(f"{name} was {level}" for name, level in zip(factors, each, strict=True))
        for each in combinations[:MAX_VARIANTS]
    ]
    return ", or ".join(shown) + ", among others" * (len(combinations) > MAX_VARIANTS)
