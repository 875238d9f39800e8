"""Forest plots of the judging metric: by held-out group, and by subgroup."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from nnsurv_sim.report.figures.comparisons import DOT_ROW_HEIGHT, REFERENCE_LINE_STYLE
from nnsurv_sim.report.figures.layout import (
    MAX_LABEL_LENGTH,
    ReportFigure,
    create_panel_grid,
    select_panels,
    share_limits,
)
from nnsurv_sim.report.figures.palette import Styles
from nnsurv_sim.report.formatting import capitalise_first, truncate_text
from nnsurv_sim.report.view import ResultsView, ScenarioView

MAX_FOREST_ROWS, MAX_FOREST_PANELS = 60, 12


def plot_groups(view: ResultsView, scenario: ScenarioView, styles: Styles) -> ReportFigure | None:
    caption = (
        "in each group when the methods were trained on the others, with 95% confidence intervals. "
        "The diamond is the random-effects estimate, and the pale bar its 95% prediction interval "
        "for a new group."
    )
    rows = scenario.select_rows("groups")
    return _plot_forest(view, "groups", rows.assign(label=rows["group"]), styles, caption)


def plot_subgroups(
    view: ResultsView, scenario: ScenarioView, styles: Styles
) -> ReportFigure | None:
    rows = scenario.select_rows("subgroups").rename(columns={"mean": "estimate"})
    labels = [f"{name}: {level}" for name, level in rows[["covariate", "level"]].to_numpy()]
    caption = "within each subgroup of the test patients, with 95% confidence intervals."
    return _plot_forest(view, "subgroups", rows.assign(label=labels), styles, caption)


def _iterate_methods(rows: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield each method's first rows and its last, which may be the pooled one."""
    for label, part in rows.groupby("method", sort=False):
        yield label, part.drop(part.index[MAX_FOREST_ROWS - 1 : -1])


def _plot_forest(
    view: ResultsView, name: str, rows: pd.DataFrame, styles: Styles, caption: str
) -> ReportFigure | None:
    if (rows := rows[rows["metric"] == view.column])["estimate"].isna().all():
        return None
    methods, note = select_panels(list(_iterate_methods(rows)), "methods", MAX_FOREST_PANELS)
    labels = [truncate_text(label, MAX_LABEL_LENGTH) for label in methods[0][1]["label"]]
    figure, panels = create_panel_grid(
        [label for label, _ in methods],
        height=(len(labels) + 0.2) * DOT_ROW_HEIGHT,
        x_label=capitalise_first(view.measure),
        row_labels=labels,
        max_columns=4,
    )
    y = np.arange(len(labels))
    for panel, (label, part) in zip(panels, methods, strict=True):
        colour = styles[label].colour
        panel.hlines(y, part["ci_low"], part["ci_high"], colors=colour, linewidth=1.1)
        panel.scatter(part["estimate"], y, 14, color=colour, zorder=3)
        if name == "groups":
            pooled = part.iloc[-1]
            limits = pooled["prediction_low"], pooled["prediction_high"]
            panel.hlines(y[-1], *limits, colors=colour, linewidth=6, alpha=0.3)
            panel.scatter(pooled["estimate"], y[-1], 34, color=colour, marker="D", zorder=3)
            panel.axvline(pooled["estimate"], **REFERENCE_LINE_STYLE)
        panel.grid(axis="x")
    share_limits(panels, "x")
    if len(labels) < (rows["method"] == methods[0][0]).sum():
        note += f" {name}.csv has the rows that are not shown."
    return ReportFigure("subsets", name, f"{capitalise_first(view.title)} {caption}{note}", figure)
