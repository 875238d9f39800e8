"""The tables of the HTML report, as plain text for the template to escape."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from nnsurv_sim.report import formatting
from nnsurv_sim.report.figures.catalog import select_detailed_scenarios
from nnsurv_sim.report.figures.effects import select_top_terms
from nnsurv_sim.report.text_tables import (
    Cell,
    format_footnotes,
    format_main_caption,
    get_uncertainty_label,
    make_estimate_cell,
    make_mean_cells,
)
from nnsurv_sim.report.view import ResultsView, format_setting

MAX_ROWS, MAX_MAIN_TABLE_ROWS, MAX_TABLES = 200, 1000, 12
MAX_MESSAGES = 20
MAX_COLUMNS, MAX_CHARACTERS = 7, 85

_MEASURES = {
    "bias": "Bias",
    "empirical_se": "Empirical SE",
    "model_se": "Model SE",
    "coverage": "Coverage",
    "rejection_rate": "Rejection rate",
    "selection_rate": "Selection rate",
}


@dataclass(frozen=True)
class Table:
    section: str
    caption: str
    header: list[str]
    rows: list[list[Any]]
    """Each row has strings for its labels, and then a `Cell` per number."""
    is_collapsed: bool = False

    @property
    def is_wide(self) -> bool:
        """Whether errors and intervals must go beneath their estimates to fit the page."""
        texts = ([c.value + c.detail for c in row if isinstance(c, Cell)] for row in self.rows)
        widths = (max(map(len, column)) for column in zip(*texts, strict=True))
        return len(self.header) > MAX_COLUMNS or sum(widths) > MAX_CHARACTERS


def make_page_tables(view: ResultsView) -> Iterator[Table]:
    yield _make_main_table(view)
    yield from _make_difference_tables(view)
    yield from _make_break_even_tables(view)
    yield from _make_other_metric_tables(view)
    yield from _make_importance_tables(view)
    yield from _make_coefficient_tables(view)
    yield from _make_pilot_comparison_tables(view)
    yield _make_fit_status_table(view)
    yield from _make_message_tables(view)


def _make_main_table(view: ResultsView) -> Table:
    caption, values = format_main_caption(view), make_mean_cells(view, MAX_MAIN_TABLE_ROWS)
    if len(view.scenarios) == 1:
        references = view.references[:MAX_TABLES]
        columns = {formatting.capitalise_first(view.mean_prefix + view.measure): values[0]}
        columns |= {f"minus {r}": _make_difference_cells(view, r)[0] for r in references}
        if references:
            caption += (
                f" Paired {_describe_differences(view)} are bold "
                "where their 95% confidence interval excludes zero."
            )
        return _tabulate_by_method("c", caption, view, columns)
    sizes = zip(*map(view.get_scenario_column, ("n_train", "censoring")), strict=True)
    rows = [
        [
            str(s + 1),
            view.scenarios[s].short_title,
            _make_sample_size_cell(*size_and_censoring),
            *row,
        ]
        for s, (size_and_censoring, row) in enumerate(zip(sizes, values, strict=False))
    ]
    header = ["", view.scenario_heading, "Patients, censored", *view.labels]
    return Table(
        "c", caption + _format_truncation_note(len(rows), len(view.scenarios)), header, rows
    )


def _make_sample_size_cell(patients: float, censoring: float) -> Cell:
    return Cell(f"{patients:,.0f}", "" if np.isnan(censoring) else f"{censoring:.0%}")


def _describe_differences(view: ResultsView) -> str:
    best = view.metric.best
    return f"differences in {view.measure}" + (
        "" if isinstance(best, str) else f"'s distance from {best:g}"
    )


def _make_difference_cells(view: ResultsView, reference: str) -> list[list[Cell]]:
    differences = view.estimate_differences(reference).select(slice(MAX_ROWS))
    are_eligible = (view.is_eligible & view.is_eligible[:, [view.labels.index(reference)]])[
        :MAX_ROWS
    ]
    is_significant = are_eligible & ((differences.low > 0) | (differences.high < 0))
    failure_flags = [
        counts[:MAX_ROWS] + counts[:MAX_ROWS, [view.labels.index(reference)]] > 0
        for counts in (view.failed_counts, view.unconverged_counts)
    ]
    failure_flags = [flag & ~np.isnan(differences.estimate) for flag in failure_flags]
    return [
        [
            Cell(
                *formatting.format_interval(differences.select(s, m), "+"),
                *(bool(mark[s, m]) for mark in (is_significant, *failure_flags)),
            )
            for m in range(len(view.labels))
        ]
        for s in range(len(is_significant))
    ]


def _make_difference_tables(view: ResultsView) -> Iterator[Table]:
    for reference in view.references[:MAX_TABLES] if len(view.scenarios) > 1 else ():
        caption = (
            f"Paired {_describe_differences(view)} from {reference}, "
            "with 95% confidence intervals. "
            f"Bold: the interval excludes zero.{format_footnotes(view)}"
        )
        yield _tabulate_by_scenario(
            "differences", caption, view, _make_difference_cells(view, reference)
        )


def _make_other_metric_tables(view: ResultsView) -> Iterator[Table]:
    cells_by_metric, footnotes = {}, ""
    for other in map(view.for_metric, view.other_metrics[:MAX_TABLES]):
        cells_by_metric[other.metric.title] = make_mean_cells(other, MAX_ROWS)
        footnotes = max(footnotes, format_footnotes(other), key=len)
    note = (
        f"{'values' if view.is_one_fit else 'means'} ({get_uncertainty_label(view)}). "
        f"Bold: the best fitted method, or not significantly worse.{footnotes}"
    )
    note += " Paired differences are in comparisons.csv." * bool(view.references)
    if len(view.other_metrics) > MAX_TABLES:
        note += f" The metrics after the first {MAX_TABLES} are in summary.csv."
    if len(view.scenarios) > 1:
        for title, rows in cells_by_metric.items():
            yield _tabulate_by_scenario("metrics", f"{title}: {note}", view, rows)
    elif cells_by_metric:
        columns = {title: rows[0] for title, rows in cells_by_metric.items()}
        yield _tabulate_by_method("metrics", f"Other metrics: {note}", view, columns)


def _make_break_even_tables(view: ResultsView) -> Iterator[Table]:
    for study in view.studies:
        rows: dict[tuple[str, str], dict[str, Cell]] = {}
        for row in study.break_even.to_dict("records"):
            key = format_setting(row, study.plan.factors), row["method"]
            rows.setdefault(key, {})[row["reference"]] = _make_break_even_cell(row)
        if not rows:
            continue
        references = [r for r in view.references if r in set(study.break_even["reference"])]
        body = [
            [
                setting,
                view.marked_labels[method],
                *(cells.get(reference, Cell("")) for reference in references),
            ]
            for (setting, method), cells in list(rows.items())[:MAX_ROWS]
        ]
        caption = f"{study.plan.name}. " * view.is_joined + (
            "Training patients at which a method overtakes each reference, "
            "with 95% confidence intervals."
        )
        caption += format_footnotes(view)
        header = ["Setting" * bool(body[0][0]), "Method", *references]
        yield Table(
            "sizes",
            caption + _format_truncation_note(len(body), len(rows)),
            header,
            body,
            len(body) > 20,
        )


def _make_break_even_cell(row: dict[str, Any]) -> Cell:
    if row["verdict"] == "overtakes":
        return Cell(
            formatting.format_significant(row["break_even_n"]),
            formatting.format_break_even_limits(row),
        )
    if row["verdict"] == "always" and row["ci_high"] > 0:
        return Cell("always ahead", f"clearly from {formatting.format_significant(row['ci_high'])}")
    return Cell(formatting.VERDICT_LABELS.get(row["verdict"], "always ahead"))


def _make_importance_tables(view: ResultsView) -> Iterator[Table]:
    for scenario in select_detailed_scenarios(view):
        if (shown := select_top_terms(scenario)).empty:
            continue
        body = [[term, *(Cell(f"{x:.2f}") for x in row)] for term, *row in shown.itertuples()]
        caption = f"{scenario.title}. " * (len(view.scenarios) > 1)
        caption += "Permutation importance of covariates and of pairs."
        yield Table(
            "effects", caption, ["Covariate or pair", *shown.columns], body, is_collapsed=True
        )


def _make_pilot_comparison_tables(view: ResultsView) -> Iterator[Table]:
    learned = {
        str(notes.get("beside_pilot")): notes
        for notes in (s.data_summary.notes for s in view.scenarios)
    }
    for notes in [notes for notes in learned.values() if "beside_pilot" in notes][:MAX_TABLES]:
        rows = [
            [name, Cell(f"{pilot_value:g}"), Cell(f"{learned_value:g}")]
            for name, pilot_value, learned_value in notes["beside_pilot"]
        ]
        caption = f"The pilot, and the population that {notes['truth']} learned from it."
        yield Table("data", caption, ["", "Pilot", "Learned"], rows[:MAX_ROWS], len(rows) > 30)


def _make_coefficient_tables(view: ResultsView) -> Iterator[Table]:
    for study in view.studies:
        if study.coefficients.empty:
            continue
        rows = []
        for row in study.coefficients.head(MAX_ROWS).to_dict("records"):
            measures = [
                make_estimate_cell(
                    row[name], row[f"{name}_mcse"], formatting.choose_decimals(row[f"{name}_mcse"])
                )
                for name in _MEASURES
            ]
            truth = Cell(f"{row['true_value']:.4g}")
            rows.append([row["scenario"], row["method"], row["term"], truth, *measures])
        caption = (
            "Log hazard ratios against their true values (MCSE); "
            "95% Wald confidence intervals and tests."
        )
        header = ["Scenario", "Method", "Term", "True value", *_MEASURES.values()]
        yield Table(
            "coefficients",
            caption + _format_truncation_note(len(rows), len(study.coefficients)),
            header,
            rows,
        )


def _make_fit_status_table(view: ResultsView) -> Table:
    statuses = pd.concat(
        study.replicates.groupby(["method", "status"]).size() for study in view.studies
    )
    counts = statuses.groupby(level=[0, 1]).sum().to_dict()
    columns = {
        heading: [Cell(f"{counts.get((label, status), 0):,}") for label in view.labels]
        for heading, status in (
            ("Converged", "ok"),
            ("Not converged", "not_converged"),
            ("Failed", "failed"),
        )
    }
    times = [1000 * seconds[~np.isnan(seconds)] for seconds in view.seconds.T]
    columns["Milliseconds per fit"] = [
        Cell(formatting.format_significant(ms.mean()) if len(ms) else "–") for ms in times
    ]
    if len(view.scenarios) > 1:
        columns["Range over scenarios"] = [
            Cell(
                formatting.format_range(map(formatting.format_significant, ms)) if len(ms) else "–"
            )
            for ms in times
        ]
    caption = "Fits by status, and mean CPU time to tune, fit and predict."
    return _tabulate_by_method("fits", caption, view, columns)


def _make_message_tables(view: ResultsView) -> Iterator[Table]:
    messages = pd.concat(
        study.replicates.loc[study.replicates["message"] != "", ["method", "status", "message"]]
        for study in view.studies
    )
    counts = messages.groupby(list(messages.columns)).size().reset_index(name="count")
    counts["is_ok"] = counts["status"] == "ok"
    counts = counts.sort_values(["is_ok", "count"], ascending=[True, False], kind="stable")
    rows = [
        [
            method,
            status.replace("_", " "),
            formatting.truncate_text(message, 300),
            Cell(f"{count:,}"),
        ]
        for method, status, message, count, _ in counts.head(MAX_MESSAGES).itertuples(index=False)
    ]
    if rows:
        caption = "Messages from the fits, failures first." + _format_truncation_note(
            len(rows), len(counts)
        )
        yield Table("fits", caption, ["Method", "Status", "Message", "Fits"], rows)


def _tabulate_by_method(
    section: str, caption: str, view: ResultsView, columns: dict[str, list[Cell]]
) -> Table:
    rows = [list(row) for row in zip(view.labels, *columns.values(), strict=True)]
    return Table(section, caption, ["Method", *columns], rows)


def _tabulate_by_scenario(
    section: str, caption: str, view: ResultsView, rows: list[list[Cell]]
) -> Table:
    body = [[s.short_title, *row] for s, row in zip(view.scenarios, rows, strict=False)]
    caption += _format_truncation_note(len(rows), len(view.scenarios))
    return Table(section, caption, [view.scenario_heading, *view.labels], body, True)


def _format_truncation_note(shown_count: int, total_count: int) -> str:
    return f" The first {shown_count:,} of {total_count:,} rows; the CSV files have all." * (
        shown_count < total_count
    )
