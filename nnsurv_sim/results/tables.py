"""Result tables: their container, their leading scenario and factor columns, and CSV output."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, Protocol

import numpy as np
import pandas as pd

from nnsurv_sim.core.data import Ints
from nnsurv_sim.results.plan import Plan
from nnsurv_sim.results.statistics import Scores


class ScenarioLike(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def factors(self) -> dict[str, Any]: ...


def make_scenario_table(
    scenarios: Sequence[ScenarioLike], scenario_indices: Ints, columns: Mapping[str, Any]
) -> pd.DataFrame:
    """Return `columns`, preceded by each row's scenario name and factor levels."""
    leading = {"scenario": pd.Series([scenario.name for scenario in scenarios])}
    for name in scenarios[0].factors:
        is_taken = name in columns and name != "n_train"
        leading[f"vary.{name}" if is_taken else name] = pd.Series(
            [s.factors[name] for s in scenarios]
        )
    repeated = {name: values.to_numpy()[scenario_indices] for name, values in leading.items()}
    return pd.DataFrame(repeated | dict(columns), copy=False)


def make_table_from_rows(
    scenarios: Sequence[ScenarioLike],
    rows: Sequence[tuple[int, Sequence[Any]]],
    names: Sequence[str],
) -> pd.DataFrame:
    """Return a scenario table from `rows`: pairs of a scenario index and the values of `names`."""
    columns = pd.DataFrame([values for _, values in rows], columns=list(names))
    return make_scenario_table(
        scenarios, np.array([s for s, _ in rows], int), dict(columns.items())
    )


def make_grid_table(
    scenarios: Sequence[ScenarioLike],
    axes: dict[str, list[str]],
    columns: dict[str, Any],
    order: Sequence[str] = (),
) -> pd.DataFrame:
    """Return a row per scenario and combination of `axes`, with the columns in `order`.

    Each of `columns` must broadcast to the shape (scenario, *axes).
    """
    shape = (len(scenarios), *map(len, axes.values()))
    scenario, *axis_indices = np.indices(shape).reshape(len(shape), -1)
    flat = {
        name: np.array(levels, object)[index]
        for (name, levels), index in zip(axes.items(), axis_indices, strict=True)
    }
    flat |= {name: np.broadcast_to(values, shape).ravel() for name, values in columns.items()}
    return make_scenario_table(scenarios, scenario, {name: flat[name] for name in order or flat})


ALWAYS_WRITTEN = ("c_index", "summary", "comparisons", "replicates", "timings")
TABLE_NAMES = (
    *ALWAYS_WRITTEN,
    *("coefficients", "break_even", "effects", "importance", "calibration", "decision_curve"),
    "smooth_calibration",
    "diagnostics",
    "groups",
    "subgroups",
)
REPORT_NAMES = ("report.html", "c_index.md", "c_index.tex", "metrics.tex")


@dataclass(frozen=True, repr=False)
class Tables:
    """Rows follow the design's order of scenarios, methods and metrics.

    core/columns.py has each table's columns. A table that does not apply to the study is empty.
    """

    c_index: pd.DataFrame
    summary: pd.DataFrame
    comparisons: pd.DataFrame
    replicates: pd.DataFrame
    timings: pd.DataFrame
    coefficients: pd.DataFrame
    break_even: pd.DataFrame
    effects: pd.DataFrame
    importance: pd.DataFrame
    calibration: pd.DataFrame
    smooth_calibration: pd.DataFrame
    decision_curve: pd.DataFrame
    groups: pd.DataFrame
    subgroups: pd.DataFrame
    plan: Plan
    replicates_done: list[int]
    """By scenario: the number of replicates that every method has finished."""
    is_complete: bool
    scores: dict[str, Scores] = field(default_factory=dict)
    """By metric column: the per-fit values, from which the report computes further comparisons."""
    diagnostics: pd.DataFrame = field(default_factory=pd.DataFrame)

    @cached_property
    def manifest(self) -> dict[str, Any]:
        """The contents of manifest.json: the plan, flattened, with the replicates done."""
        scenarios = [
            {
                **scenario.model_dump(include={"name", "factors", "replicates"}),
                "replicates_done": count,
                "is_simulated": scenario.facts.is_simulated,
                "overlapping_splits": not scenario.facts.is_simulated,
                **scenario.facts.model_dump(),
            }
            for scenario, count in zip(self.plan.scenarios, self.replicates_done, strict=True)
        ]
        excluded = {"scenarios", "scoring", "shards", "archive", "target_mcse"}
        return self.plan.model_dump(exclude=excluded) | {
            "replicates": self.plan.max_replicates,
            "replicates_done": sum(self.replicates_done),
            "complete": self.is_complete,
            "scenarios": scenarios,
        }

    def __repr__(self) -> str:
        sizes = (
            f"{name} ({len(table):,})" for name in TABLE_NAMES if len(table := getattr(self, name))
        )
        return f"<Results of {self.plan.name}, with rows in: {', '.join(sizes)}>"


def write_csv(table: pd.DataFrame, path: Path | BinaryIO) -> None:
    """Write `table`, with text that a spreadsheet would evaluate as a formula escaped."""
    escaped = table.set_axis(range(table.shape[1]), axis=1)  # column names may be duplicated
    for name in escaped.select_dtypes(exclude=["number", "bool"]):
        replacements = {
            text: _escape_formula(text) for text in escaped[name].unique() if _is_formula(text)
        }
        if replacements:
            escaped[name] = escaped[name].map(
                lambda text, replacements=replacements: replacements.get(text, text)
            )
    # Python turns a float into the same text as numpy does, in half the time.
    escaped = escaped.astype(dict.fromkeys(escaped.select_dtypes("float64"), object))
    headings = [_escape_formula(name) if _is_formula(name) else name for name in table.columns]
    escaped.to_csv(path, header=headings, index=False, lineterminator="\n")


def _is_formula(value: object) -> bool:
    return isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))


def _escape_formula(formula: str) -> str:
    """Prepend an apostrophe, which makes a spreadsheet treat the cell as text."""
    return f"'{formula}"
