"""Findings on break-even training sizes."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from nnsurv_sim.report import formatting
from nnsurv_sim.report.findings.phrases import FAMILIES
from nnsurv_sim.report.view import ResultsView, format_setting
from nnsurv_sim.results.tables import Tables

MAX_SETTINGS_NAMED, MAX_REFERENCES = 3, 4

Row = dict[str, Any]

_AHEAD_AT_LAST = ("overtakes", "always")
_AHEAD_AT_FIRST = ("caught_up", "falls_behind")


def describe_break_even(view: ResultsView, study: Tables) -> Iterator[list[str]]:
    """Yield, for each reference, a list with a sentence per family of methods."""
    table, factors = study.break_even, study.plan.factors
    # Fewer than two sizes with reliable fits allow no verdict.
    if table.empty or (table := table.dropna(subset="smallest_n")).empty:
        return
    prefix = f"{study.plan.name}: break-even" if view.is_joined else "Break-even"
    family = table["method"].map(lambda label: view.methods[label].family)
    table = table.assign(family=family, method=table["method"].map(view.marked_labels))
    references = [label for label in view.references if label in set(table["reference"])]
    for reference in references[:MAX_REFERENCES]:
        group_rows = table[table["reference"] == reference]
        sizes = f"{group_rows['smallest_n'].min():,} to {group_rows['largest_n'].max():,}"
        yield [
            f"{prefix} against {view.marked_labels[reference]}, over {sizes} patients: "
            f"{_describe_family(rows.to_dict('records'), factors, noun)}."
            for family_name, noun in FAMILIES.items()
            if len(rows := group_rows[group_rows["family"] == family_name])
        ]


def _describe_family(rows: list[Row], factors: list[str], noun: str) -> str:
    settings: dict[str, list[Row]] = {}
    for row in rows:
        settings.setdefault(format_setting(row, factors), []).append(row)
    earliest = {
        setting: min(group_rows, key=_get_sort_key) for setting, group_rows in settings.items()
    }
    texts = {setting: _describe_setting(row, noun) for setting, row in earliest.items()}
    if len(earliest) > MAX_SETTINGS_NAMED:
        return "; ".join(_summarise_settings(list(earliest.values()), noun))
    if len(set(texts.values())) > 1:
        return "; ".join(f"with {setting}, {text}" for setting, text in texts.items())
    return next(iter(texts.values()))


def _get_sort_key(row: Row) -> tuple[float, ...]:
    """Order rows by how early the method overtakes. For one that ends ahead, NaN sizes sort first,
    as they lie below the range.
    """
    verdict_rank = (row["verdict"] not in _AHEAD_AT_LAST, row["verdict"] not in _AHEAD_AT_FIRST)
    return (*verdict_rank, *np.nan_to_num([row["break_even_n"], row["ci_high"]]))


def _describe_setting(row: Row, noun: str) -> str:
    if row["verdict"] in _AHEAD_AT_FIRST:
        return f"some {noun} was ahead only at smaller sizes"
    if row["verdict"] not in _AHEAD_AT_LAST:
        return f"no {noun} was clearly ahead at any size"
    if np.isnan(row["ci_high"]):
        return f"{row['method']} was ahead at every size"
    if row["verdict"] == "always":
        size = formatting.format_significant(row["ci_high"])
        return f"{row['method']} was clearly ahead from about {size}"
    return (
        f"{row['method']} was the first {noun} to overtake, at about "
        f"{formatting.format_significant(row['break_even_n'])} "
        f"(95% CI {formatting.format_break_even_limits(row)})"
    )


def _summarise_settings(rows: list[Row], noun: str) -> list[str]:
    def is_ahead_later(row: Row) -> bool:
        return row["verdict"] in _AHEAD_AT_LAST and row["ci_high"] > 0

    sizes = [formatting.format_significant(row["ci_high"]) for row in rows if is_ahead_later(row)]
    texts = Counter(
        f"some {noun} was clearly ahead from about {formatting.format_range(sizes)} patients"
        if is_ahead_later(row)
        else _describe_setting(row | {"method": f"some {noun}"}, noun)
        for row in rows
    )
    return [
        f"in {formatting.format_fraction(n, len(rows), 'setting')} {text}"
        for text, n in texts.items()
    ]
