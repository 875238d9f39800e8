"""Partial dependence plots, and bar charts of the importance of covariates and their pairs."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from numpy.typing import ArrayLike

from nnsurv_sim.core.data import Floats
from nnsurv_sim.report.figures.layout import (
    FIGURE_WIDTH,
    FOREGROUND_COLOUR,
    MAX_LABEL_LENGTH,
    ReportFigure,
    compute_risk_limits,
    create_panel_grid,
    measure_text_width,
)
from nnsurv_sim.report.figures.palette import Styles
from nnsurv_sim.report.formatting import format_significant, truncate_text
from nnsurv_sim.report.view import ResultsView, ScenarioView

MAX_EFFECT_COVARIATES, MAX_LEVEL_LENGTH = 5, 12
EFFECT_ROW_HEIGHT, MAX_PANEL_HEIGHT, LEVEL_LABELS_WIDTH = 0.95, 7.2, 0.8  # inches
ROW_SPACING, HALF_DASH = 0.2, 0.3  # fractions of a row and of the level spacing
_TRUE_MODEL_STYLE: dict[str, Any] = {
    "color": "#000000",
    "linestyle": (0, (3, 1.5)),
    "linewidth": 0.9,
}
_BACKGROUND_COLOUR = "#F4F5F7"

MAX_IMPORTANCE_COVARIATES, MAX_PAIRS, MAX_METHODS = 8, 3, 14
BAR_ROW_HEIGHT, MAX_BAR_LENGTH, HALF_BAR = 0.18, 0.88, 0.32  # in inches, columns and rows
LABEL_ROTATION = 30  # degrees


@dataclass(frozen=True)
class _StackedRows:
    """One row per method, stacked in a single Axes because one Axes each is slow to draw."""

    colours: list[str]
    low: float
    high: float

    def to_axes_y(self, risks: ArrayLike) -> Floats:
        """Map `risks` of shape (rows, values) or (values,) to y coordinates (rows, values)."""
        row_offsets = np.arange(len(self.colours))[::-1, None]
        return row_offsets + (np.asarray(risks) - self.low) / (self.high - self.low) * (
            1 - ROW_SPACING
        )


def plot_partial_dependence(
    view: ResultsView, scenario: ScenarioView, styles: Styles
) -> ReportFigure | None:
    table, grid = scenario.select_rows("effects"), scenario.data_summary.effect_grid
    labels = list(table["method"].unique())
    truth = next((k for k in labels if view.methods[k].family == "truth"), None)
    if not (methods := [label for label in labels if label != truth][:MAX_METHODS]):
        return None
    covariates = _select_top_covariates(scenario)
    table = table[table["covariate"].isin(covariates)]
    rows = _StackedRows(
        [styles[k].colour for k in methods], *compute_risk_limits(table[["low", "high"]])
    )
    names = [truncate_text(view.marked_labels[label], MAX_LABEL_LENGTH) for label in methods]
    figure, panels = create_panel_grid(
        [truncate_text(name, 24) for name in covariates],
        height=min(EFFECT_ROW_HEIGHT * len(methods), MAX_PANEL_HEIGHT),
        x_label="The value that every patient is given",
        y_label=f"Mean predicted risk by {scenario.describe_time(scenario.data_summary.horizon)}",
        legend=[("true model", _TRUE_MODEL_STYLE)] * bool(truth),
        columns=len(covariates),
        left_labels=names,
        extra_bottom_margin=_measure_level_labels([grid[name] for name in covariates]),
    )
    for panel, name in zip(panels, covariates, strict=True):
        curves_by_method = dict(list(table[table["covariate"] == name].groupby("method")))
        true_curve = curves_by_method[truth]["mean"].to_numpy() if truth else None
        _draw_covariate(
            panel, rows, grid[name], [curves_by_method[label] for label in methods], true_curve
        )
    _label_method_rows(panels[0], rows, names)
    fit_count = int(table["n"].max())
    spread = f": the mean and the range over {fit_count} replicates" * (fit_count > 1)
    caption = (
        f"Partial dependence: each covariate's effect on risk, as each method learned it{spread}. "
        "All panels share one scale of risk."
    )
    if len(covariates) < len(grid):
        caption += f" Shown: the {len(covariates)} most important of {len(grid)} covariates."
    return ReportFigure("effects", "effects", caption, figure)


def _select_top_covariates(scenario: ScenarioView) -> list[str]:
    rows = scenario.select_rows("importance")
    weights = rows[rows["partner"] == ""].groupby("covariate")["importance"].mean()
    top_covariates = weights.nlargest(MAX_EFFECT_COVARIATES).index
    return [name for name in scenario.data_summary.effect_grid if name in top_covariates]


def _draw_covariate(
    panel: Axes,
    rows: _StackedRows,
    values: list[Any],
    curves: list[pd.DataFrame],
    true_curve: Floats | None,
) -> None:
    mean, low, high = (rows.to_axes_y([c[k] for c in curves]) for k in ("mean", "low", "high"))
    if isinstance(values[0], str) or len(values) <= 2:
        x, colours = _format_level_axis(panel, values), [c for c in rows.colours for _ in values]
        positions = np.tile(x, len(curves))
        panel.vlines(positions, low.ravel(), high.ravel(), colours, linewidth=5, alpha=0.3)
        panel.scatter(positions, mean.ravel(), 14, colours, zorder=3, linewidths=0)
        if true_curve is not None:
            panel.hlines(
                rows.to_axes_y(true_curve).ravel(),
                positions - HALF_DASH,
                positions + HALF_DASH,
                **_TRUE_MODEL_STYLE,
            )
    else:
        x = np.array(values)
        panel.set_xlim(x[0], x[-1])
        bands = _make_paths(np.r_[x, x[::-1]], np.c_[low, high[:, ::-1]])
        panel.add_collection(PolyCollection(bands, facecolors=rows.colours, lw=0, alpha=0.3))
        panel.add_collection(LineCollection(_make_paths(x, mean), colors=rows.colours, lw=1.7))
        if true_curve is not None:
            panel.add_collection(
                LineCollection(_make_paths(x, rows.to_axes_y(true_curve)), **_TRUE_MODEL_STYLE)
            )
    frames = _make_paths([0, 1, 1, 0], rows.to_axes_y([rows.low, rows.low, rows.high, rows.high]))
    background = PolyCollection(frames, facecolors=_BACKGROUND_COLOUR, lw=0, zorder=0)
    background.set_transform(panel.get_yaxis_transform())
    panel.add_collection(background, autolim=False)
    panel.set_ylim(-ROW_SPACING / 4, len(curves) - ROW_SPACING * 0.9)
    panel.yaxis.set_visible(False)
    panel.spines["left"].set_visible(False)


def _make_paths(x: ArrayLike, heights: Floats) -> list[Floats]:
    return [np.column_stack([x, row]) for row in heights]


def _format_levels(levels: list[Any]) -> list[str]:
    return [truncate_text(k, MAX_LEVEL_LENGTH) if isinstance(k, str) else f"{k:g}" for k in levels]


def _are_crowded(names: list[str]) -> bool:
    return max(map(measure_text_width, names)) * len(names) > LEVEL_LABELS_WIDTH


def _measure_level_labels(grids: list[list[Any]]) -> float:
    """Return the extra bottom margin, in inches, for level labels that are rotated to fit."""
    level_labels = (_format_levels(values) for values in grids if isinstance(values[0], str))
    return max(
        (max(map(measure_text_width, n)) - 0.1 for n in level_labels if _are_crowded(n)), default=0
    )


def _format_level_axis(panel: Axes, levels: list[Any]) -> Floats:
    names = _format_levels(levels)
    panel.set_xticks(
        range(len(names)), names, rotation=90 * (isinstance(levels[0], str) and _are_crowded(names))
    )
    panel.set_xlim(-0.5, len(names) - 0.5)
    return np.arange(len(names), dtype=float)


def _label_method_rows(panel: Axes, rows: _StackedRows, names: list[str]) -> None:
    inch = 1 / (panel.get_position().width * FIGURE_WIDTH)
    text_options: dict[str, Any] = {"transform": panel.get_yaxis_transform(), "ha": "right"}
    for name, (bottom, top) in zip(names, rows.to_axes_y([rows.low, rows.high]), strict=True):
        panel.text(
            -0.04 * inch, bottom, f"{rows.low:g}", size=6, color=FOREGROUND_COLOUR, **text_options
        )
        panel.text(
            -0.04 * inch,
            top,
            f"{rows.high:g}",
            size=6,
            color=FOREGROUND_COLOUR,
            va="top",
            **text_options,
        )
        panel.text(-0.3 * inch, (bottom + top) / 2, name, va="center_baseline", **text_options)


def select_top_terms(scenario: ScenarioView) -> pd.DataFrame:
    """Return importance by term and method: covariates, then pairs, by descending mean."""
    rows = scenario.select_rows("importance")
    wide = rows.pivot(index=["covariate", "partner"], columns="method", values="importance")
    wide = wide[rows["method"].unique()[:MAX_METHODS]].fillna(0)
    wide = wide.iloc[np.argsort(-wide.mean(axis=1).to_numpy(), kind="stable")]
    is_pair = wide.index.get_level_values("partner") != ""
    top_terms = pd.concat(
        [wide[~is_pair].head(MAX_IMPORTANCE_COVARIATES), wide[is_pair].head(MAX_PAIRS)]
    )
    return top_terms.set_axis([" × ".join(filter(None, term)) for term in top_terms.index])


def plot_importance(
    view: ResultsView, scenario: ScenarioView, styles: Styles
) -> ReportFigure | None:
    """Draw a column of bars per method, all in a single Axes for speed."""
    top_terms = select_top_terms(scenario)
    max_importance = top_terms.to_numpy().max(initial=0)
    if len(top_terms) < 2 or not max_importance:
        return None
    names = [truncate_text(view.marked_labels[label], 20) for label in top_terms.columns]
    max_label_width = max(map(measure_text_width, names))
    is_rotated = max_label_width * len(names) > 5
    figure, (panel,) = create_panel_grid(
        [""],
        height=BAR_ROW_HEIGHT * len(top_terms),
        x_label=f"Importance. The longest bar stands for {format_significant(max_importance)}.",
        row_labels=list(top_terms.index),
        extra_bottom_margin=is_rotated * max_label_width * np.sin(np.radians(LABEL_ROTATION)),
    )
    ends = np.arange(len(names)) + MAX_BAR_LENGTH * top_terms.to_numpy() / max_importance
    bars = [
        [(m, y - HALF_BAR), (end, y - HALF_BAR), (end, y + HALF_BAR), (m, y + HALF_BAR)]
        for (y, m), end in np.ndenumerate(ends)
    ]
    colours = [styles[label].colour for label in top_terms.columns] * len(top_terms)
    panel.add_collection(PolyCollection(bars, facecolors=colours, linewidths=0), autolim=False)
    panel.vlines(
        range(len(names)), -0.5, len(top_terms) - 0.5, color=FOREGROUND_COLOUR, linewidth=0.5
    )
    panel.set_xlim(-0.02, len(names))
    panel.set_xticks(
        range(len(names)),
        names,
        ha="left",
        rotation=-LABEL_ROTATION * is_rotated,
        rotation_mode="anchor",
    )
    caption = (
        "The covariates and pairs that matter most: the SD of their part in the log cumulative "
        "hazard. A pair counts for what its two effects do not add up to. All bars share one scale."
    )
    return ReportFigure("effects", "importance", caption, figure)
