"""LaTeX tables for a manuscript: the main table, and all metrics side by side."""

import textwrap

from nnsurv_sim.report.formatting import describe_direction, escape_latex, format_latex_minus
from nnsurv_sim.report.text_tables import (
    BOLD_NOTE,
    Cell,
    arrange_main_table,
    format_footnotes,
    format_main_caption,
    get_uncertainty_label,
    make_mean_cells,
    split_columns,
)
from nnsurv_sim.report.view import ResultsView

# The limits of a portrait page.
MAX_LATEX_WIDTH, MAX_LATEX_ROWS = 78, 18
MAX_HEADING_WIDTH, MAX_FLOATS_BEFORE_CLEARPAGE = 14, 8
MAX_METRICS, MAX_SCENARIOS = 24, 200


def format_latex_table(view: ResultsView) -> str:
    """Return the main table, split into as many floats as needed for each to fit a page."""
    corner, columns, names, rows = arrange_main_table(view)
    caption = " ".join([*view.list_warnings(), format_main_caption(view)])
    corner_lines = corner.replace(", ", ",\n").split("\n")
    return _join_floats(_format_floats(caption, corner_lines, [[c] for c in columns], names, rows))


def format_latex_metrics_table(view: ResultsView) -> str:
    """Return a table per scenario, with a row per method and a column per metric."""
    columns = [view.column, *view.other_metrics]
    views = [view.for_metric(column) for column in columns[:MAX_METRICS]]
    cells = [make_mean_cells(each, MAX_SCENARIOS) for each in views]
    headings = [
        [
            *textwrap.wrap(each.metric.title, MAX_HEADING_WIDTH),
            f"({describe_direction(each.metric.best).removesuffix(' is better')})",
        ]
        for each in views
    ]
    notes = (
        f"{'Metrics on the test file' if view.is_one_fit else 'Mean metrics on the test sets'} "
        f"({get_uncertainty_label(view)}). Each heading gives the better direction or best value."
        + f" {BOLD_NOTE}" * any(each.is_tied_with_best.any() for each in views)
        + format_footnotes(*views)
    )
    if len(columns) > MAX_METRICS or len(view.scenarios) > MAX_SCENARIOS:
        notes += " Further metrics or scenarios are in summary.csv."
    floats = []
    for s, scenario in enumerate(view.scenarios[:MAX_SCENARIOS]):
        caption = " ".join([*view.list_warnings(), f"{scenario.title}.", notes])
        rows = [list(row) for row in zip(*(each[s] for each in cells), strict=True)]
        floats += _format_floats(caption, ["Method"], headings, view.labels, rows)
    return _join_floats(floats)


def _format_floats(
    caption: str,
    corner: list[str],
    headings: list[list[str]],
    names: list[str],
    rows: list[list[Cell]],
) -> list[str]:
    """Return a table as floats that each fit a page. `corner` and each heading list their lines."""
    widths = [
        max(*map(len, heading), *(max(len(row[c].value), len(row[c].detail)) for row in rows))
        for c, heading in enumerate(headings)
    ]
    max_width = MAX_LATEX_WIDTH - max(map(len, [*corner, *names]))
    floats: list[str] = []
    for first_row in range(0, len(rows), MAX_LATEX_ROWS):
        row_slice = slice(first_row, first_row + MAX_LATEX_ROWS)
        for column_slice in split_columns(widths, max_width):
            lines = [
                r"\begin{table}[htbp]",
                r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
                rf"\caption{{{'Continued.' if floats else escape_latex(caption)}}}\medskip",
                rf"\begin{{tabular}}{{l{'c' * len(headings[column_slice])}}}",
                r"\toprule",
                _format_latex_row(
                    _stack_lines(corner, "l"),
                    [_stack_lines(heading, "c") for heading in headings[column_slice]],
                ),
                r"\midrule",
            ]
            for name, row in zip(names[row_slice], rows[row_slice], strict=True):
                lines += _format_latex_rows(
                    escape_latex(name), row[column_slice], stacked=len(headings) > 1
                )
            floats.append("\n".join([*lines, r"\bottomrule", r"\end{tabular}", r"\end{table}"]))
    return floats


def _join_floats(floats: list[str]) -> str:
    lines = [r"% Needs \usepackage{booktabs}"]
    for index, text in enumerate(floats):
        if index and index % MAX_FLOATS_BEFORE_CLEARPAGE == 0:
            lines.append(r"\clearpage")  # LaTeX can defer only a limited number of floats
        lines.append(text)
    return "\n".join([*lines, ""])


def _stack_lines(lines: list[str], alignment: str) -> str:
    text = r"\\".join(map(escape_latex, lines))
    return rf"\shortstack[{alignment}]{{{text}}}" if len(lines) > 1 else text


def _format_latex_rows(name: str, row: list[Cell], stacked: bool) -> list[str]:
    means = [
        format_latex_minus(rf"\textbf{{{cell.value}}}" if cell.is_marked else cell.value)
        + escape_latex(cell.footnote_marks)
        for cell in row
    ]
    details = [format_latex_minus(cell.detail) for cell in row]
    if stacked:
        return [_format_latex_row(name, means), _format_latex_row("", details) + "[2pt]"]
    return [_format_latex_row(name, [f"{means[0]} {details[0]}"])]


def _format_latex_row(name: str, entries: list[str]) -> str:
    return " & ".join([name, *entries]) + r" \\"
