"""The outputs of `size`: its tables, its paragraphs for a study protocol, a figure and a page."""

import textwrap
from pathlib import Path

from nnsurv_sim.report import formatting, size_sentences
from nnsurv_sim.report.size_sentences import MAX_LISTED_ITEMS, Row, format_limits
from nnsurv_sim.results.tables import write_csv
from nnsurv_sim.sizing.tables import SampleSizes

SIZE_FILES = (
    *("sample_size.csv", "sample_size_curves.csv", "sample_size.txt", "sample_size.html"),
    *("figures/sample_size.png", "figures/sample_size.pdf"),
)
LINE_WIDTH = 80


def write_size_report(result: SampleSizes, directory: Path, *, draw: bool) -> None:
    table, curves, text, page, figure, _ = (directory / name for name in SIZE_FILES)
    write_csv(result.sample_size, table)
    write_csv(result.learning_curves, curves)
    sections = {
        "answers": list(size_sentences.describe_sizes(result)),
        "caveats": list(size_sentences.describe_caveats(result)),
        "assumptions": list(size_sentences.describe_populations(result.manifest)),
        "method": [size_sentences.describe_search(result.manifest)],
    }
    paragraphs = [paragraph for section in sections.values() for paragraph in section]
    text.write_text("\n\n".join(paragraphs) + "\n", encoding="utf-8", newline="\n")
    if not draw:
        return
    from nnsurv_sim.report.figures.layout import use_report_style
    from nnsurv_sim.report.figures.learning_curves import plot_size_search
    from nnsurv_sim.report.figures.renderer import save_figure
    from nnsurv_sim.report.page import load_template

    if has_curves := bool(result.learning_curves["value"].notna().any()):
        with use_report_style():
            save_figure(plot_size_search(result), figure)
    html = load_template("sample_size.html").render(
        manifest=result.manifest,
        columns=_build_columns(result),
        png=figure.read_bytes() if has_curves else None,
        **sections,
    )
    page.write_text(html, encoding="utf-8", newline="\n")


def _build_columns(result: SampleSizes) -> dict[str, list[str]]:
    """Return the printed table, by heading."""
    rows, manifest = size_sentences.list_rows(result), result.manifest
    names = ["scenario"] * bool(manifest["factors"]) + ["method", "target"]
    return {name: [row[name] for row in rows] for name in names} | {
        "n": [_format_count(row["n"]) for row in rows],
        "95% CI": [format_limits(row, manifest) for row in rows],
        "events": [_format_count(row["events"]) for row in rows],
        "verdict": [row["verdict"] for row in rows],
        "limited by": [_format_limit(row) for row in rows],
    }


def _format_limit(row: Row) -> str:
    return "target" if row["limited_by"] == row["target"] else row["limited_by"] or "-"


def _format_count(value: int | None) -> str:
    return "-" if value is None else f"{value:,}"


def format_size_results(result: SampleSizes) -> str:
    columns = _build_columns(result)
    del columns["limited by"]  # the sentences name it
    has_failures = [
        bool(row["n_failed"] or row["n_not_converged"]) for row in size_sentences.list_rows(result)
    ]
    columns["verdict"] = [
        verdict + "?" * mark for verdict, mark in zip(columns["verdict"], has_failures, strict=True)
    ]
    lines = formatting.align_columns(
        [[heading, *cells] for heading, cells in columns.items()], left=list(columns).index("n")
    )
    sentences = list(size_sentences.describe_sizes(result))
    if len(sentences) > MAX_LISTED_ITEMS:
        sentences = ["sample_size.txt has a sentence for each."]
    footnote = ["? some fits near that size failed or did not converge"] * any(has_failures)
    paragraphs = [*footnote, *sentences, *size_sentences.describe_caveats(result)]
    return "\n\n".join(["\n".join(lines), *(textwrap.fill(p, LINE_WIDTH) for p in paragraphs)])
