"""report.html: a single file with embedded figures and no scripts."""

import base64
import re
from collections.abc import Sequence
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from nnsurv_sim.report import description, formatting
from nnsurv_sim.report.figures.catalog import SavedFigure
from nnsurv_sim.report.figures.palette import Styles
from nnsurv_sim.report.findings.summary import collect_findings
from nnsurv_sim.report.page_tables import make_page_tables
from nnsurv_sim.report.view import ResultsView

SECTIONS = {
    "c": "Results",
    "differences": "Differences",
    "subsets": "Groups and subgroups",
    "sizes": "Sample size",
    "scenarios": "All scenarios",
    "effects": "What the models learned",
    "calibration": "Calibration and decisions",
    "spread": "Variability and overfitting",
    "metrics": "Other metrics",
    "coefficients": "Coefficients",
    "fits": "Failures and time",
    "data": "The data",
}


@cache
def load_template(name: str) -> Template:
    environment = Environment(
        loader=PackageLoader("nnsurv_sim.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return environment.get_template(name)


def render_page(view: ResultsView, styles: Styles, figures: Sequence[SavedFigure]) -> str:
    tables = list(make_page_tables(view))
    used_sections = {item.section for item in tables} | {item.section for item in figures[1:]}
    names = [study.plan.name for study in view.studies]
    labels = "|".join(map(re.escape, sorted(view.labels, key=len, reverse=True)))
    primary, secondary = collect_findings(view)
    return load_template("report.html").render(
        title=formatting.format_list(names) if len(names) <= 3 else f"{len(names)} studies",
        header_items=_make_header_items(view),
        view=view,
        primary_findings=primary,
        secondary_findings=secondary,
        format_minus=lambda text: re.sub(r"(?<= )-(?=\d)", "−", text),
        direction=formatting.describe_direction(view.metric.best),
        split_at_labels=re.compile(rf"(?<![\w.])({labels})(?!\w)").split,
        sections={key: heading for key, heading in SECTIONS.items() if key in used_sections},
        tables=tables,
        figures=figures,
        styles=styles,
        description=description,
    )


def _make_header_items(view: ResultsView) -> list[str]:
    scenarios = view.scenarios
    items = [formatting.format_count(len(scenarios), "scenario")] * (len(scenarios) > 1)
    if not view.is_one_fit:
        counts = formatting.format_range(f"{s.replicates_done:,}" for s in scenarios)
        items.append(f"{counts} replicate{'s' * (counts != '1')}" + " each" * (len(scenarios) > 1))
    for key, noun in (
        ("n_train", "training patients"),
        ("n_test", "test patients"),
    ):
        sizes = formatting.format_range(f"{getattr(s.data_summary, key):,}" for s in scenarios)
        items.append(f"{sizes} {noun}")
    if censored := [f"{100 * c:.0f}" for c in view.get_scenario_column("censoring") if c >= 0]:
        items.append(f"{formatting.format_range(censored)}% censored")
    items += ["competing risks"] * any("causes" in s.data_summary.notes for s in scenarios)
    return items + ["missing covariate values"] * description.has_missing_values(view)
