"""Write a report's files."""

from collections.abc import Sequence
from pathlib import Path

from nnsurv_sim.report.latex_tables import format_latex_metrics_table, format_latex_table
from nnsurv_sim.report.text_tables import format_markdown_table
from nnsurv_sim.report.view import ResultsView
from nnsurv_sim.results.tables import Tables

DRAWING_MODULE = "nnsurv_sim.report.page"


def write_report(studies: Sequence[Tables], directory: Path) -> None:
    """Write report.html, figures/ and the Markdown and LaTeX tables for `studies` together."""
    # Imported here, so that a run with --no-report does not wait for matplotlib.
    from nnsurv_sim.report.figures.catalog import save_figures
    from nnsurv_sim.report.figures.palette import assign_styles
    from nnsurv_sim.report.page import render_page

    view = ResultsView(studies)
    styles = assign_styles(view.labels)
    figures = save_figures(view, styles, directory / "figures")
    (directory / "report.html").write_text(render_page(view, styles, figures), encoding="utf-8")
    (directory / "c_index.md").write_text(format_markdown_table(view), encoding="utf-8")
    (directory / "c_index.tex").write_text(format_latex_table(view), encoding="utf-8")
    (directory / "metrics.tex").write_text(format_latex_metrics_table(view), encoding="utf-8")
