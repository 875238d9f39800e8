"""Calibration curves and decision curves (net benefit)."""

from typing import Any

import numpy as np
import pandas as pd

from nnsurv_sim.core.data import Floats
from nnsurv_sim.report.figures.effects import MAX_METHODS
from nnsurv_sim.report.figures.layout import (
    FOREGROUND_COLOUR,
    ReportFigure,
    SquareGrid,
    compute_risk_limits,
    create_panel_grid,
    get_line_properties,
)
from nnsurv_sim.report.figures.palette import Styles
from nnsurv_sim.report.view import ResultsView, ScenarioView

HISTOGRAM_BIN_COUNT, HISTOGRAM_HEIGHT = 24, 0.13

_REFERENCE_STYLE: dict[str, Any] = {"color": "#888888", "linewidth": 0.8}
_TREAT_ALL_STYLE: dict[str, Any] = _REFERENCE_STYLE | {"ls": "-."}
_TREAT_NONE_STYLE: dict[str, Any] = _REFERENCE_STYLE | {"color": FOREGROUND_COLOUR}


def plot_calibration(
    view: ResultsView, scenario: ScenarioView, styles: Styles
) -> ReportFigure | None:
    if (rows := scenario.select_rows("calibration")).empty:
        return None
    curves, smooth_rows = _split_by_method(rows), scenario.select_rows("smooth_calibration")
    low, high = compute_risk_limits(
        pd.concat([rows, smooth_rows])[["predicted", "observed"]].astype(float)
    )
    low, high = low - 0.03 * (high - low), high + 0.03 * (high - low)
    squares = SquareGrid(
        [view.marked_labels[label] for label in curves],
        (low, high),
        x_label=f"Predicted risk by {_format_horizon(view, scenario, 'calibration')}",
        y_label="Observed risk",
        legend=[("perfect calibration", _REFERENCE_STYLE)],
    )
    squares.draw_in_every_square([(low, low), (high, high)], **_REFERENCE_STYLE)
    for k, (label, curve) in enumerate(curves.items()):
        x, y = squares.transform_points(k, np.c_[curve["predicted"], curve["observed"]]).T
        smooth, colour = smooth_rows[smooth_rows["method"] == label], styles[label].colour
        squares.panel.plot(x, y, "o-" if smooth.empty else "o", color=colour, ms=2.5)
        if len(smooth) > 1:
            _draw_smooth_curve(squares, k, smooth, (low, high), colour)
    caption = (
        f"Calibration curves{_describe_averaging(rows)}. Each dot is a tenth of the test patients, "
        "by predicted risk."
    )
    if not smooth_rows.empty:
        caption += (
            " The line is a smooth of the observed risk, with its pointwise 95% confidence band; "
            "above the diagonal, risks are predicted too low. The histogram shows the distribution "
            "of predicted risks."
        )
    return ReportFigure("calibration", "calibration", caption, squares.figure)


def _draw_smooth_curve(
    squares: SquareGrid, square: int, curve: pd.DataFrame, limits: tuple[float, float], colour: Any
) -> None:
    """Draw the smooth, its band, and a histogram that is interpolated from quantiles of risk."""
    predicted, (low, high) = curve["predicted"].to_numpy(float), limits

    def transform(x: Floats, y: Floats) -> Floats:
        return squares.transform_points(square, np.c_[x, np.clip(y, low, high)]).T

    (x, line), (_, lower), (_, upper) = (
        transform(predicted, curve[name].to_numpy(float))
        for name in ("observed", "ci_low", "ci_high")
    )
    squares.panel.fill_between(x, lower, upper, color=colour, alpha=0.2, linewidth=0)
    squares.panel.plot(x, line, color=colour, linewidth=1.2)
    edges = np.linspace(low, high, HISTOGRAM_BIN_COUNT + 1)
    knots = np.pad(predicted, 1, "reflect", reflect_type="odd").clip(0, 1)
    fractions = np.diff(np.interp(edges, knots, [0, *curve["quantile"], 1]))
    heights = HISTOGRAM_HEIGHT * (high - low) * fractions / (fractions.max() or 1)
    x, tops = transform(edges, low + np.append(0, heights))
    squares.panel.stairs(tops[1:], x, baseline=tops[0], fill=True, color="#c4c4c4", zorder=0.5)


def plot_decision_curves(
    view: ResultsView, scenario: ScenarioView, styles: Styles
) -> ReportFigure | None:
    if (rows := scenario.select_rows("decision_curve")).empty:
        return None
    curves, time = _split_by_method(rows), _format_horizon(view, scenario, "decisions")
    figure, (panel,) = create_panel_grid(
        [""],
        height=3.0,
        x_label=f"Threshold: treat if the predicted risk by {time} is above",
        y_label="Net benefit",
        legend=[
            *((view.marked_labels[label], get_line_properties(styles[label])) for label in curves),
            ("treat all", _TREAT_ALL_STYLE),
            ("treat none", _TREAT_NONE_STYLE),
        ],
    )
    for label, curve in curves.items():
        line = get_line_properties(styles[label])
        panel.plot(curve["threshold"], curve["net_benefit"], markevery=0.12, ms=3, **line)
    panel.plot(curve["threshold"], curve["treat_all"], **_TREAT_ALL_STYLE)
    panel.axhline(0, **_TREAT_NONE_STYLE)
    max_benefit = max(rows["net_benefit"].max(), 0.01)
    useful_thresholds = rows.loc[rows["net_benefit"] > 0.01 * max_benefit, "threshold"]
    panel.set_xlim(0, min(1.2 * useful_thresholds.max(), 1) if len(useful_thresholds) else 1)
    panel.set_ylim(-0.12 * max_benefit, 1.08 * max_benefit)
    panel.grid(axis="y")
    caption = (
        f"Decision curves{_describe_averaging(rows)}. A model is of "
        "use where it lies above both treating all "
        "and treating none."
    )
    return ReportFigure("calibration", "decision_curve", caption, figure)


def _split_by_method(rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    return {k: rows[rows["method"] == k] for k in rows["method"].unique()[:MAX_METHODS]}


def _format_horizon(view: ResultsView, scenario: ScenarioView, category: str) -> str:
    column = next(
        k
        for k, metric in view.metrics.items()
        if metric.aspect == category and metric.name != "cox_calibration_slope"
    )
    rows = scenario.select_rows("summary")
    return scenario.describe_time(rows.loc[rows["metric"] == column, "horizon"].iloc[0])


def _describe_averaging(rows: pd.DataFrame) -> str:
    return f", averaged over {rows['n'].max()} replicates" * int(rows["n"].max() > 1)
