"""Dot plots that compare the methods within each scenario."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from nnsurv_sim.core.data import Floats
from nnsurv_sim.report.figures.layout import (
    FOREGROUND_COLOUR,
    MAX_LABEL_LENGTH,
    ReportFigure,
    count_factor_columns,
    create_panel_grid,
    share_limits,
)
from nnsurv_sim.report.figures.palette import Styles
from nnsurv_sim.report.formatting import (
    capitalise_first,
    describe_direction,
    format_list,
    truncate_text,
)
from nnsurv_sim.report.view import ResultsView
from nnsurv_sim.results.statistics import Interval

MAX_SCENARIO_PANELS, MAX_LABELLED_ROWS = 16, 40
DOT_ROW_HEIGHT = 0.155
REFERENCE_LINE_STYLE: dict[str, Any] = {"color": FOREGROUND_COLOUR, "linewidth": 0.7}

MAX_FIGURES_PER_KIND = 8
MIN_AXIS_SPAN = 0.02
MEANS_CAPTION = "means with 95% confidence intervals."

_POINT_STYLE = {"color": FOREGROUND_COLOUR, "marker": "o", "markersize": 4.4, "ls": ""}


@dataclass(frozen=True)
class DotPlotData:
    """Arrays of shape (scenario_count, method_count); NaN values are not drawn."""

    estimate: Floats
    outer_range: tuple[Floats, Floats]
    inner_range: tuple[Floats, Floats] | None = None
    open_marker: Floats | None = None
    reference: Floats | float | None = None
    """The position of a reference line: a scalar, or one value per scenario."""


def create_dot_plot(
    dots: DotPlotData,
    scenarios: Sequence[str],
    labels: Mapping[str, str],
    styles: Styles,
    x_label: str,
    scenario_rows: tuple[str, Sequence[str]] = ("", ()),
    *,
    min_span: float = 0.0,
    share_x: bool = True,
    columns: int | None = None,
    legend: Sequence[tuple[str, dict[str, Any]]] = (),
) -> Figure:
    """Draw a panel per scenario with a row per method; transposed above MAX_SCENARIO_PANELS.

    `labels` maps each method to its displayed name. `scenario_rows` holds the axis label and the
    short scenario titles of the transposed layout. `min_span` is the minimum range of the x axis,
    so that negligible differences are not magnified.
    """
    heading, short_scenarios = scenario_rows
    heading = (
        "Scenario, numbered as in the main table" if len(scenarios) > MAX_LABELLED_ROWS else heading
    )
    colours = np.broadcast_to([styles[label].colour for label in labels], dots.estimate.shape)
    methods = np.flatnonzero(~np.isnan(dots.estimate).all(axis=0))
    methods = methods if len(methods) else np.arange(len(labels))
    names = [[*labels.values()][m] for m in methods.tolist()]
    by_scenario = len(scenarios) <= MAX_SCENARIO_PANELS
    titles, rows = (scenarios, names) if by_scenario else (names, short_scenarios)
    is_dense = not by_scenario and len(rows) > MAX_LABELLED_ROWS
    figure, panels = create_panel_grid(
        titles,
        height=3.0 if is_dense else (len(rows) + 0.2) * (DOT_ROW_HEIGHT if by_scenario else 0.13),
        x_label=x_label,
        y_label="" if by_scenario else truncate_text(heading, 40),
        row_labels=() if is_dense else rows,
        legend=legend,
        columns=columns if by_scenario else None,
        max_columns=3 if by_scenario else 5,
    )
    marker_size = (
        float(np.clip(200 / len(rows), 1, 2.4)) if is_dense else 4.4 if by_scenario else 3.6
    )
    for k, panel in enumerate(panels):
        cells = (k, methods) if by_scenario else (slice(None), methods[k])
        y = np.arange(len(rows)) + is_dense
        _draw_dots(
            panel,
            dots,
            cells,
            y,
            list(colours[cells]) if by_scenario else colours[cells][0],
            marker_size,
        )
        if dots.reference is not None:
            reference_values = np.broadcast_to(
                np.reshape(dots.reference, (-1, 1)), dots.estimate.shape
            )[cells]
            ends = np.column_stack([y - 0.5, y + 0.5, y + np.nan]).ravel()
            panel.plot(np.repeat(reference_values, 3), ends, zorder=2.5, **REFERENCE_LINE_STYLE)
        if is_dense:
            panel.set_ylim(len(rows) + 1, 0.01)
            panel.yaxis.set_major_locator(MaxNLocator(10, steps=[1, 2, 5, 10], integer=True))
        panel.grid(axis="x")
        panel.margins(x=0.07)
        low, high = panel.get_xlim()
        if (missing_span := min_span - (high - low)) > 0:
            panel.set_xlim(low - missing_span / 2, high + missing_span / 2)
    if share_x:
        share_limits(panels, "x")
    return figure


def _draw_dots(
    panel: Axes, dots: DotPlotData, cells: Any, y: Any, colours: Any, marker_size: float
) -> None:
    for ends, width in ((dots.outer_range, marker_size / 4), (dots.inner_range, marker_size)):
        if ends is not None:
            panel.hlines(y, ends[0][cells], ends[1][cells], colors=colours, linewidth=width)
    if dots.open_marker is not None:
        outline = {"facecolors": "white", "edgecolors": colours, "linewidths": marker_size / 4}
        panel.scatter(dots.open_marker[cells], y, marker_size**2, zorder=3, **outline)
    if dots.inner_range is None:
        panel.scatter(
            dots.estimate[cells],
            y,
            marker_size**2,
            color=colours,
            linewidths=marker_size / 8,
            zorder=4,
        )
    else:
        panel.scatter(
            dots.estimate[cells],
            y,
            marker_size**2,
            "white",
            marker="|",
            linewidths=marker_size / 4,
            zorder=4,
        )


def plot_differences(view: ResultsView, styles: Styles) -> Iterator[ReportFigure]:
    references, best = view.references[:MAX_FIGURES_PER_KIND], view.metric.best
    differences = [view.estimate_differences(reference) for reference in references]
    quantity = view.title + ("" if isinstance(best, str) else f"'s distance from {best:g}")
    side = "Right" if best == "high" else "Left"
    caption = (
        f"Paired difference in {quantity} from {{}}, with 95% "
        f"confidence intervals. {side} of the line is better."
    )
    span = MIN_AXIS_SPAN * (view.metric.aspect == "discrimination")
    if len(view.scenarios) == 1 and differences:
        estimate, low, high = Interval(*np.concatenate(differences, axis=1))
        titles = [f"Each method minus {view.marked_labels[reference]}" for reference in references]
        dots = DotPlotData(estimate, (low, high), reference=0.0)
        figure = create_dot_plot(
            dots, titles, view.marked_labels, styles, f"Difference in {quantity}", min_span=span
        )
        yield ReportFigure(
            "differences",
            "differences",
            caption.replace("{}", format_list(references)),
            figure,
        )
        return
    for reference, (estimate, low, high) in zip(references, differences, strict=True):
        reference_label = truncate_text(view.marked_labels[reference], MAX_LABEL_LENGTH)
        x_label = f"Difference in {quantity} from {reference_label}"
        figure = _plot_by_scenario(
            view, styles, DotPlotData(estimate, (low, high), reference=0.0), x_label, min_span=span
        )
        yield ReportFigure(
            "differences",
            f"differences_{reference}",
            caption.replace("{}", reference),
            figure,
            is_collapsed=reference != references[0],
        )


def plot_spread(view: ResultsView, styles: Styles) -> ReportFigure:
    title, levels = view.metric.title, [0.025, 0.25, 0.5, 0.75, 0.975]
    lowest, lower, median, upper, highest = view.reduce_replicates(
        lambda values: _compute_quantiles(values, levels)
    )
    truth = median[:, view.is_fitted.argmin()] if not view.is_fitted.all() else None
    dots = DotPlotData(median, (lowest, highest), (lower, upper), reference=truth)
    legend = [] if truth is None else [("the true model's median", REFERENCE_LINE_STYLE)]
    caption = (
        f"{title}: how it varies between replicates. The median, the middle half (thick) and the "
        "middle 95% (thin). This is the spread, not the error of the mean."
    )
    return ReportFigure(
        "spread",
        "spread",
        caption,
        _plot_by_scenario(view, styles, dots, f"{title} on the test set", legend=legend),
    )


def plot_training_against_test(view: ResultsView, styles: Styles) -> ReportFigure:
    """Plot the optimism of Harrell's C, which must be the metric of `view`."""
    dots = DotPlotData(view.mean, (view.mean, view.training_c), open_marker=view.training_c)
    name = capitalise_first(view.mean_prefix + view.title)
    legend = [
        ("test set", _POINT_STYLE),
        ("training set", _POINT_STYLE | {"markerfacecolor": "white"}),
    ]
    caption = (
        f"{name} on the training and test sets. The distance between them is the optimism "
        "of judging a method on the patients that it was fitted to."
    )
    figure = _plot_by_scenario(view, styles, dots, name, legend=legend, min_span=MIN_AXIS_SPAN)
    return ReportFigure("spread", "training_against_test", caption, figure, len(view.scenarios) > 1)


def plot_other_metrics(view: ResultsView, styles: Styles) -> Iterator[ReportFigure]:
    """A figure per metric or, for one scenario, a panel per metric."""
    others = [
        o
        for o in map(view.for_metric, view.other_metrics[:MAX_FIGURES_PER_KIND])
        if not np.isnan(o.mean).all()
    ]
    titles = [f"{other.metric.title} ({describe_direction(other.metric.best)})" for other in others]
    targets = [np.nan if isinstance(best := other.metric.best, str) else best for other in others]
    if len(view.scenarios) == 1 and others:
        mean, low, high = np.concatenate([other.means for other in others], axis=1)
        dots = DotPlotData(mean, (low, high), reference=np.array(targets))
        x_label = "Value on the test file" if view.is_one_fit else "Mean on the test sets"
        figure = create_dot_plot(dots, titles, view.marked_labels, styles, x_label, share_x=False)
        caption = "Other metrics, with 95% confidence intervals."
        caption += " A vertical line marks a metric's best value." * (not np.isnan(targets).all())
        yield ReportFigure("metrics", "metrics", caption, figure)
        return
    for other, title, target in zip(others, titles, targets, strict=True):
        figure = _plot_by_scenario(
            view, styles, DotPlotData(other.mean, other.means[1:], reference=target), title
        )
        yield ReportFigure("metrics", other.column, f"{title}: {MEANS_CAPTION}", figure)


def _plot_by_scenario(
    view: ResultsView, styles: Styles, dots: DotPlotData, x_label: str, **options: Any
) -> Figure:
    titles = [scenario.long_title for scenario in view.scenarios]
    scenario_rows = view.scenario_heading, [scenario.short_title for scenario in view.scenarios]
    return create_dot_plot(
        dots,
        titles,
        view.marked_labels,
        styles,
        x_label,
        scenario_rows,
        columns=count_factor_columns(view),
        **options,
    )


def _compute_quantiles(values: Floats, levels: list[float]) -> Floats:
    """Quantiles along the last axis, ignoring NaN. `np.nanquantile` would loop over the cells."""
    ordered = np.sort(values, axis=-1)
    last = np.maximum((~np.isnan(values)).sum(axis=-1, keepdims=True) - 1, 0)
    position = last * np.array(levels)
    lower_values, upper_values = (
        np.take_along_axis(ordered, round_index(position).astype(int), axis=-1)
        for round_index in (np.floor, np.ceil)
    )
    return np.moveaxis(lower_values + (upper_values - lower_values) * (position % 1), -1, 0)
