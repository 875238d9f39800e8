"""Figures for factorial studies: the nested-loop plot, and a heat map of the networks' gain."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from nnsurv_sim.core.columns import C_INDEX_METRIC
from nnsurv_sim.core.data import Floats, Ints
from nnsurv_sim.report.figures.layout import (
    FOREGROUND_COLOUR,
    ReportFigure,
    create_panel_grid,
    get_line_properties,
    select_panels,
)
from nnsurv_sim.report.figures.learning_curves import SIZE_AXIS_LABEL
from nnsurv_sim.report.figures.palette import Styles
from nnsurv_sim.report.formatting import DEFAULT_DECIMALS, format_number, truncate_text
from nnsurv_sim.report.view import ResultsView, format_level
from nnsurv_sim.results.statistics import Interval

PLOT_HEIGHT, FACTOR_HEIGHT = 3.2, 0.42
MAX_STEPS, MAX_PARTS = 36, 6

MAP_ROW_COUNTS, MAP_COLUMN_COUNTS = range(3, 25), range(2, 9)  # supported sizes
MAX_SIZES_FOR_TWO_PANELS, MAP_ROW_HEIGHT = 4, 0.3
MAX_SATURATION = 0.7  # fraction of the colour scale; keeps black text legible


Levels = dict[str, list[Any]]
"""By factor, its level in each scenario."""


def plot_nested_loop(view: ResultsView, styles: Styles) -> Iterator[ReportFigure]:
    """Plot the single study in `view`, in several figures above MAX_STEPS scenarios."""
    levels = {
        name: [scenario.factors[name] for scenario in view.scenarios]
        for name in view.studies[0].plan.factors
    }
    levels = {name: values for name, values in levels.items() if len(set(values)) > 1}
    if not levels or list(levels) == ["n_train"]:  # would duplicate the learning curve
        return
    censoring = ""
    if view.column == C_INDEX_METRIC and "uncensored_c" in view.metrics:
        view = view.for_metric("uncensored_c")
        censoring = "Unlike Harrell's C, it can be compared across levels of censoring."
    elif view.column == C_INDEX_METRIC:
        censoring = "Harrell's C changes with censoring, so compare methods within a scenario."
    title, mean = view.metric.title, view.mean
    parts, note = select_panels(_split_scenarios(levels, len(mean)), "parts", MAX_PARTS)
    for k, part in enumerate(parts, 1):
        figure, (panel,) = create_panel_grid(
            [""],
            height=PLOT_HEIGHT + FACTOR_HEIGHT * len(levels),
            x_label="Scenario, numbered as in the main table",
            y_label=f"{title}, mean on the test set",
            legend=[
                (name, get_line_properties(styles[label]))
                for label, name in view.marked_labels.items()
            ],
        )
        edges = np.linspace(part.start, part.stop, len(part) + 1) + 0.5
        x = (edges[:-1, None] + [0, 0.5, 1]).ravel()
        for label, steps in zip(view.labels, mean[part].T.repeat(3, axis=1), strict=True):
            panel.plot(
                x, steps, markevery=(1, 3), ms=2.8, lw=0.9, **get_line_properties(styles[label])
            )
        _draw_factor_steps(panel, levels, part, edges)
        name, scope = "nested_loop", "every scenario"
        if len(parts) > 1:
            name += f"_{k}"
            scope = f"scenarios {part.start + 1:,} to {part.stop:,}, on a scale of their own"
        caption = (
            f"Nested-loop plot: {title} in {scope}. The steps beneath give each factor's level, "
            f"rising in the order listed. {censoring}{note}"
        )
        yield ReportFigure("scenarios", name, caption, figure)


def _split_scenarios(levels: Levels, count: int) -> list[range]:
    """Split `count` scenarios into similar ranges of complete cycles of the inner factors."""
    cycle_lengths = np.cumprod([1, *(len(set(values)) for values in reversed(levels.values()))])
    length = cycle_lengths[cycle_lengths <= MAX_STEPS][-1]
    part_count = math.ceil(count / (MAX_STEPS // length * length))
    starts = np.array_split(np.arange(0, count, length), part_count)
    return [range(run[0], min(run[-1] + length, count)) for run in starts]


def _draw_factor_steps(panel: Axes, levels: Levels, part: range, edges: Floats) -> None:
    """Draw each factor's level as a step function below the methods' lines."""
    bottom, top = panel.get_ylim()
    panel.set_yticks([tick for tick in panel.get_yticks() if bottom <= tick <= top])
    panel.set_xticks([tick for tick in panel.get_xticks() if tick - 1 in part])
    inch = (top - bottom) / PLOT_HEIGHT
    panel.set(xlim=edges[[0, -1]], ylim=(bottom - FACTOR_HEIGHT * len(levels) * inch, top))
    panel.grid(axis="y")
    blended_transform = panel.get_yaxis_transform()
    for k, (name, values) in enumerate(levels.items()):
        shown = {values[s] for s in part}
        order = [level for level in dict.fromkeys(values) if level in shown]
        listed = ", ".join(truncate_text(str(level), 24) for level in order)
        text = truncate_text(f"{truncate_text(name, 30)}: {listed}", 90)
        y = bottom - k * FACTOR_HEIGHT * inch
        panel.text(
            0.008,
            y - 0.03 * inch,
            text,
            transform=blended_transform,
            va="top",
            fontsize=7,
            color=FOREGROUND_COLOUR,
        )
        height = np.array([order.index(values[s]) for s in part]) / max(len(order) - 1, 1)
        steps = y - (0.36 - 0.17 * height) * inch
        panel.stairs(steps, edges, baseline=None, color="#777777", linewidth=0.8)


def plot_network_map(view: ResultsView) -> Iterator[ReportFigure]:
    """Plot the best network's gain over the best regression, by training size and setting.

    `view` holds one study. Yields nothing unless it has a network and a tuned flexible regression,
    and varies `n_train` and another factor.
    """
    family, factors = view.get_trait("family"), view.studies[0].plan.factors
    settings = [
        ", ".join(format_level(v) for k, v in scenario.factors.items() if k != "n_train")
        for scenario in view.scenarios
    ]
    rows = list(dict.fromkeys(settings))
    sizes, x = np.unique(view.get_scenario_column("n_train"), return_inverse=True)
    has_map_shape = (
        "n_train" in factors and len(rows) in MAP_ROW_COUNTS and len(sizes) in MAP_COLUMN_COUNTS
    )
    if not (has_map_shape and view.is_tuned_flexible_regression.any() and "network" in family):
        return
    comparisons = _compare_best_network(view, with_cox=len(sizes) <= MAX_SIZES_FOR_TWO_PANELS)
    figure, panels = create_panel_grid(
        list(comparisons),
        height=MAP_ROW_HEIGHT * len(rows),
        x_label=SIZE_AXIS_LABEL,
        y_label=truncate_text(", ".join(name for name in factors if name != "n_train"), 40),
        row_labels=rows,
    )
    y = np.array([rows.index(setting) for setting in settings])
    max_difference = np.nanmax(
        np.abs([differences.estimate for differences in comparisons.values()]), initial=1e-9
    )
    for panel, differences in zip(panels, comparisons.values(), strict=True):
        _draw_heatmap(panel, differences, x, y, max_difference)
        panel.set_xticks(range(len(sizes)), [f"{size:,.0f}" for size in sizes])
    caption = (
        f"Where networks win. Each number is the best network's gain in {view.title}. Blue: it "
        "is ahead; red: it is behind; grey: the paired 95% "
        "confidence interval includes zero. The best network "
        "and the best regression are chosen in each cell, after the results are in."
    )
    yield ReportFigure("answer", "network_map", caption, figure)


def _compare_best_network(view: ResultsView, *, with_cox: bool) -> dict[str, Interval]:
    family, comparisons = view.get_trait("family"), {}
    network = view.find_best_method(family == "network")
    if with_cox and view.is_plain_cox.any():
        cox = int(view.is_plain_cox.argmax())
        name = view.marked_labels[view.labels[cox]]
        comparisons[f"The best network against {name}"] = view.compare_methods(network, cox)
    differences = view.compare_methods(network, view.find_best_method(family == "regression"))
    against_best = Interval(*np.where(view.has_tuned_flexible_regression, differences, np.nan))
    return comparisons | {"The best network against the best regression": against_best}


def _draw_heatmap(
    panel: Axes, differences: Interval, x: Ints, y: Ints, max_difference: float
) -> None:
    is_significant = (differences.low > 0) | (differences.high < 0)
    # The square root keeps a small gain visible beside a large one.
    colour_value = (
        MAX_SATURATION
        * np.sign(differences.estimate)
        * np.sqrt(np.abs(differences.estimate) / max_difference)
    )
    cells = np.zeros((y.max() + 1, x.max() + 1))
    cells[y, x] = np.where(is_significant, colour_value, 0)
    edges = (np.arange(count + 1) - 0.5 for count in reversed(cells.shape))
    panel.pcolor(*edges, cells, cmap="RdBu", vmin=-1, vmax=1, edgecolors="white", linewidth=2)
    for s, gain in enumerate(differences.estimate):
        rounds_to_zero = is_significant[s] and not round(gain, DEFAULT_DECIMALS)
        decimals = DEFAULT_DECIMALS + int(rounds_to_zero)
        text = format_number(gain, decimals, "+").replace("-", "−") or "–"
        text_style = {"weight": "bold"} if is_significant[s] else {"color": "#666666"}
        panel.text(x[s], y[s], text, text_style, ha="center", va="center_baseline")
    panel.set_ylim(len(cells) - 0.5, -0.5)
    panel.spines["bottom"].set_visible(False)
    panel.tick_params(bottom=False)
