"""The main table as text: in Markdown for a manuscript, and for the terminal."""

import re
import shutil
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from nnsurv_sim.report import formatting
from nnsurv_sim.report.view import ResultsView
from nnsurv_sim.results.statistics import MAX_FAILURE_FRACTION
from nnsurv_sim.results.tables import Tables

BOLD_NOTE = (
    "Bold: the best fitted method, and those that are not significantly worse by a paired 95% "
    "confidence interval."
)
PARTIAL_NOTE = "the mean excludes fits that failed or could not be scored"
UNCONVERGED_NOTE = "the mean includes fits that did not converge"
UNRELIABLE_NOTE = (
    f"Where over {MAX_FAILURE_FRACTION:.0%} of a method's fits failed or did not converge, it is "
    "not ranked, and is never marked as best or as different."
)


@dataclass(frozen=True)
class Cell:
    value: str
    detail: str = ""
    """The standard error or confidence interval."""
    is_marked: bool = False
    is_partial: bool = False
    """Whether some replicates gave no value."""
    is_unconverged: bool = False

    @property
    def footnote_marks(self) -> str:
        return "†" * self.is_partial + "‡" * self.is_unconverged


def make_estimate_cell(value: float, error: float, decimals: int) -> Cell:
    detail = f"({formatting.format_standard_error(error, decimals)})" if error >= 0 else ""
    return Cell(formatting.format_number(value, decimals) or "–", detail)


def make_mean_cells(view: ResultsView, max_rows: int | None = None) -> list[list[Cell]]:
    """Return cells by scenario and method. Each scenario's MCSEs set its decimals."""
    rows = []
    for s, (means, errors) in enumerate(zip(view.mean[:max_rows], view.mcse, strict=False)):
        decimals, row = formatting.choose_decimals(errors), []
        for m, mean in enumerate(means):
            cell = make_estimate_cell(mean, errors[m], decimals)
            if view.is_real[s]:
                value, limits = formatting.format_interval(view.means.select(s, m))
                cell = Cell(value or "–", f"({limits})" * bool(limits))
            is_partial = view.is_partial[s, m] or view.failed_counts[s, m]
            marks = view.is_tied_with_best[s, m], is_partial, view.unconverged_counts[s, m]
            row.append(Cell(cell.value, cell.detail, *map(bool, marks)))
        rows.append(row)
    return rows


def get_uncertainty_label(view: ResultsView) -> str:
    """Name the measure of uncertainty. On real data the MCSE is only the noise of splitting, and
    would overstate precision.
    """
    if view.is_real.all():
        return "95% confidence interval"
    return "MCSE; for real data, 95% confidence interval" if view.is_real.any() else "MCSE"


def format_footnotes(*views: ResultsView) -> str:
    is_partial = any(view.is_partial.any() or view.failed_counts.any() for view in views)
    return (
        f" †: {PARTIAL_NOTE}." * is_partial
        + f" ‡: {UNCONVERGED_NOTE}." * any(view.unconverged_counts.any() for view in views)
        + f" {UNRELIABLE_NOTE}" * any(view.is_unreliable.any() for view in views)
    )


def format_main_caption(view: ResultsView) -> str:
    metric = view.metric
    direction = f"; {formatting.describe_direction(metric.best)}" * (metric.best != "high")
    caption = (
        f"{metric.title} on the test file"
        if view.is_one_fit
        else f"Mean {view.title} on the test sets"
    )
    caption += f" ({get_uncertainty_label(view)}){direction}."
    caption += f" {BOLD_NOTE}" * bool(view.is_tied_with_best.any())
    return caption + format_footnotes(view)


def format_markdown_table(view: ResultsView) -> str:
    def format_cell(cell: Cell) -> str:
        mean = f"**{cell.value}**" if cell.is_marked else cell.value
        return f"{mean}{cell.footnote_marks} {cell.detail}".rstrip()

    corner, columns, names, rows = arrange_main_table(view)
    table = [
        [_escape_markdown(name) for name in (corner, *columns)],
        [":--", *["--:"] * len(columns)],
        *(
            [_escape_markdown(name), *map(format_cell, row)]
            for name, row in zip(names, rows, strict=True)
        ),
    ]
    lines = [f"| {' | '.join(row)} |" for row in table]
    notes = _escape_markdown(" ".join([*view.list_warnings(), format_main_caption(view)]))
    return "\n".join([*lines, "", notes, ""])


def split_columns(widths: list[int], max_width: int) -> Iterator[slice]:
    """Yield slices of columns that fit in `max_width` characters, with two before each column."""
    start = 0
    for stop in range(1, len(widths) + 1):
        if stop == len(widths) or sum(width + 2 for width in widths[start : stop + 1]) > max_width:
            yield slice(start, stop)
            start = stop


def arrange_main_table(
    view: ResultsView,
) -> tuple[str, list[str], list[str], list[list[Cell]]]:
    """Return the corner heading, column names, row names and cells.

    With one scenario the rows are methods; otherwise they are scenarios.
    """
    rows = make_mean_cells(view)
    if len(rows) == 1:
        return "Method", [view.scenarios[0].title], view.labels, [[c] for c in rows[0]]
    names = [scenario.short_title for scenario in view.scenarios]
    return view.scenario_heading, view.labels, names, rows


def _escape_markdown(text: str) -> str:
    """Escape Markdown syntax. An underscore inside a word has no meaning, and is not escaped."""
    text = re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
    return " ".join(text.split())


TERMINAL_WIDTH = 80
MAX_TERMINAL_SCENARIOS = 60
MAX_LABEL_LENGTH, MAX_SCENARIO_LENGTH = 22, 36

Column = list[str]


def format_terminal_table(studies: Sequence[Tables]) -> str:
    """Return the main table, whose rows are methods for one scenario and otherwise scenarios."""
    view = ResultsView(studies)
    title, lines = (
        _format_single_scenario if len(view.scenarios) == 1 else _format_multiple_scenarios
    )(view)
    best = view.metric.best
    notes = [f"For {view.measure}, {formatting.describe_direction(best)}."] * (best != "high")
    if not isinstance(best, str) and len(view.scenarios) == 1:
        notes.append(f"Differences are of each fit's distance from {best:g}.")
    if view.is_tied_with_best.any():
        notes.append("* the best fitted method, or not significantly worse (paired 95% CI)")
    if view.is_partial.any() or view.failed_counts.any():
        notes.append(f"! {PARTIAL_NOTE}")
    if unconverged := view.unconverged_counts.sum():
        notes.append(f"? {UNCONVERGED_NOTE} ({unconverged:,.0f} in all)")
    notes += [UNRELIABLE_NOTE] * bool(view.is_unreliable.any())
    if failed := view.failed_counts.sum():
        notes.append(
            f"Failed: {formatting.format_count(failed, 'fit')}; replicates.csv has the reasons."
        )
    above, below = (
        [textwrap.fill(text, TERMINAL_WIDTH) for text in texts]
        for texts in ([*view.list_warnings(), title], notes)
    )
    return "\n".join([*above, "", *lines, "", *below])


def _format_single_scenario(view: ResultsView) -> tuple[str, list[str]]:
    scenario = view.scenarios[0]
    (cells,) = make_mean_cells(view)
    title = (
        f"{scenario.title}: mean test {view.measure} over "
        f"{formatting.format_count(scenario.replicates_done, 'replicate')}, "
        f"{scenario.data_summary.n_train:,} training patients"
    )
    if view.is_one_fit:
        title = (
            f"{scenario.title}: {view.measure} in the test file's {scenario.data_summary.n_test:,} "
            f"patients, after training on {scenario.data_summary.n_train:,}"
        )
    elif not np.isnan(censoring := view.get_scenario_column("censoring")[0]):
        title += f", {censoring:.0%} censored"
    uncertainty_label = "95% CI" if view.is_real[0] else "MCSE"
    columns = [
        [
            "method",
            *(formatting.truncate_text(label, MAX_LABEL_LENGTH) for label in view.labels),
        ],
        [
            f"{formatting.truncate_text(view.measure, MAX_LABEL_LENGTH)}  ",
            *_format_marked_means(cells),
        ],
    ]
    if any(cell.detail for cell in cells):
        columns.append([uncertainty_label, *(cell.detail.strip("()") for cell in cells)])
    for reference in view.references:
        difference, low, high = view.estimate_differences(reference).select(0)
        margin = np.maximum(high - difference, difference - low)
        digits = max(formatting.DEFAULT_DECIMALS, formatting.choose_decimals(margin))
        reference_columns = [
            [
                f"vs {formatting.truncate_text(reference, 12)}",
                *(formatting.format_number(value, digits, "+") for value in difference),
            ],
            ["+/-95%", *(formatting.format_standard_error(value, digits) for value in margin)],
        ]
        reference_columns = [column for column in reference_columns if any(column[1:])]
        if _compute_width(columns + reference_columns) <= TERMINAL_WIDTH:
            columns += reference_columns
    return title, formatting.align_columns(columns)


def _format_multiple_scenarios(view: ResultsView) -> tuple[str, list[str]]:
    shown = view.scenarios[:MAX_TERMINAL_SCENARIOS]
    title = formatting.capitalise_first(f"{view.mean_prefix}test {view.measure}")
    if not view.is_joined:
        plan = view.studies[0].plan
        title = (
            f"{plan.name}: {view.mean_prefix}test {view.measure} "
            f"by {formatting.format_list(plan.factors)}"
        )
    margins = np.where(view.is_real[:, None], view.means.high - view.mean, np.nan)
    for errors, name in (
        (np.where(view.is_real[:, None], np.nan, view.mcse), "Errors (MCSE)"),
        (margins, "95% margins of error"),
    ):
        if (errors > 0).any():
            largest = np.nanmax(errors)
            decimals = formatting.choose_decimals(largest)
            title += f". {name} are at most {formatting.format_standard_error(largest, decimals)}"
    is_one_factor = not view.is_joined and len(view.studies[0].plan.factors) == 1
    corner = view.scenario_heading if is_one_factor else "scenario"
    names = [
        formatting.truncate_text(corner, MAX_SCENARIO_LENGTH),
        *(formatting.truncate_text(s.short_title, MAX_SCENARIO_LENGTH) for s in shown),
    ]
    cells = zip(
        *map(_format_marked_means, make_mean_cells(view, MAX_TERMINAL_SCENARIOS)), strict=True
    )
    columns = [
        [formatting.truncate_text(label, MAX_LABEL_LENGTH), *means]
        for label, means in zip(view.labels, cells, strict=True)
    ]
    max_width = max(TERMINAL_WIDTH, shutil.get_terminal_size().columns) - _compute_width([names])
    blocks = [
        [names, *columns[column_slice]]
        for column_slice in split_columns([_compute_width([c]) for c in columns], max_width)
    ]
    lines = [line for block in blocks for line in ("", *formatting.align_columns(block))][1:]
    if hidden := len(view.scenarios) - len(shown):
        lines.append(f"... and {formatting.format_count(hidden, 'more scenario')} in summary.csv")
    return title, lines


def _format_marked_means(cells: Iterable[Cell]) -> Column:
    return [
        cell.value.replace("–", "-")
        + ("*" * cell.is_marked + "!" * cell.is_partial + "?" * cell.is_unconverged).ljust(2)
        for cell in cells
    ]


def _compute_width(columns: list[Column]) -> int:
    return sum(max(map(len, column)) + 2 for column in columns) - 2
