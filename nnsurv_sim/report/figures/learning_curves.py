"""Figures against training size: learning curves, break-even sizes and the sample-size search."""

import textwrap
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from nnsurv_sim.core.data import Floats
from nnsurv_sim.report.figures.comparisons import (
    DOT_ROW_HEIGHT,
    MAX_FIGURES_PER_KIND,
    MEANS_CAPTION,
    REFERENCE_LINE_STYLE,
)
from nnsurv_sim.report.figures.layout import (
    FIGURE_WIDTH,
    FOREGROUND_COLOUR,
    MAX_LABEL_LENGTH,
    ReportFigure,
    count_factor_columns,
    create_panel_grid,
    get_line_properties,
    select_panels,
    share_limits,
)
from nnsurv_sim.report.figures.palette import Styles, assign_styles
from nnsurv_sim.report.formatting import VERDICT_LABELS, truncate_text
from nnsurv_sim.report.view import ResultsView, format_setting
from nnsurv_sim.sizing.tables import SampleSizes

MAX_LINES_PER_PANEL = 6
SIZE_AXIS_LABEL = "Patients in the training set"

_ANNOTATION_STYLE: dict[str, Any] = {
    "color": "#666666",
    "fontsize": 7,
    "ha": "center",
    "va": "center_baseline",
    "bbox": {"facecolor": "white", "edgecolor": "none", "pad": 1},
}

_TARGET_STYLE: dict[str, Any] = {"color": FOREGROUND_COLOUR, "linewidth": 0.8, "ls": "--"}
_SAMPLE_SIZE_STYLE = {"color": FOREGROUND_COLOUR, "marker": "v", "markersize": 5, "linewidth": 2.2}


def plot_learning_curves(view: ResultsView, styles: Styles) -> Iterator[ReportFigure]:
    """Plot the single study in `view`, if it varies `n_train`."""
    sizes = view.get_scenario_column("n_train")
    factors = view.studies[0].plan.factors
    if "n_train" not in factors or len(set(sizes)) < 2:
        return
    curves: dict[str, list[int]] = {}
    for s, scenario in enumerate(view.scenarios):
        curves.setdefault(format_setting(scenario.factors, factors), []).append(s)
    groups, best = _group_methods(view), view.metric.best
    settings, note = select_panels(list(curves), "settings", 24 // len(groups))
    cells = [(setting, name) for setting in settings for name in groups]
    by_factor = None if note else count_factor_columns(view, excluded_factor="n_train")
    figure, panels = create_panel_grid(
        [": ".join(filter(None, cell)) for cell in cells],
        height=3.0 if len(cells) == 1 else 2.2 if len(settings) == 1 else 1.6,
        x_label=SIZE_AXIS_LABEL,
        y_label=f"Mean {view.title}",
        legend=[
            (name, get_line_properties(styles[label])) for label, name in view.marked_labels.items()
        ],
        columns=len(groups) if len(groups) > 1 else by_factor,
    )
    for panel, (setting, name) in zip(panels, cells, strict=True):
        rows = sorted(curves[setting], key=lambda s: sizes[s])
        mean, low, high = view.means.select(rows)
        format_size_axis(panel, sizes[rows])
        if not groups[name].all():
            panel.plot(sizes[rows], mean[:, ~groups[name]], color="#DADADA", lw=0.7, zorder=1)
        for m in np.flatnonzero(groups[name]).tolist():
            style = styles[view.labels[m]]
            panel.vlines(sizes[rows], low[:, m], high[:, m], style.colour, lw=0.6)
            panel.plot(sizes[rows], mean[:, m], **get_line_properties(style))
        if not isinstance(best, str):
            panel.axhline(best, **REFERENCE_LINE_STYLE)
        panel.grid(axis="y")
    share_limits(panels, "y")
    caption = f"Learning curves on the test sets: {MEANS_CAPTION}"
    caption += (
        f" A horizontal line marks {best:g}, which is best." if not isinstance(best, str) else ""
    )
    caption += " The other panels' methods are in grey." * (len(groups) > 1)
    yield ReportFigure("sizes", "learning_curves", caption + note, figure)


def _group_methods(view: ResultsView) -> dict[str, np.ndarray]:
    """Return a method mask per panel: by family if there are many. All include the true model."""
    family, fitted = view.get_trait("family"), view.is_fitted
    if fitted.sum() <= MAX_LINES_PER_PANEL:
        return {"": np.ones(len(family), bool)}
    kinds = np.where(np.isin(family, ["regression", "network"]), family, "other")
    return {f"{kind}s": (kinds == kind) & fitted | ~fitted for kind in dict.fromkeys(kinds[fitted])}


def plot_break_even(view: ResultsView, styles: Styles) -> Iterator[ReportFigure]:
    """Plot the break-even sizes of the single study in `view`, one figure per reference."""
    study = view.studies[0]
    by_reference: dict[str, dict[str, list[dict[str, Any]]]] = {}
    for row in study.break_even.to_dict("records"):
        setting = format_setting(row, study.plan.factors)
        by_reference.setdefault(row["reference"], {}).setdefault(setting, []).append(row)
    for k, reference in enumerate(
        [r for r in view.references if r in by_reference][:MAX_FIGURES_PER_KIND]
    ):
        settings = by_reference[reference]
        name = truncate_text(view.marked_labels[reference], MAX_LABEL_LENGTH)
        titles, note = select_panels(list(settings), "settings")
        methods = [view.marked_labels[row["method"]] for row in settings[titles[0]]]
        figure, panels = create_panel_grid(
            titles,
            height=(len(methods) + 0.2) * DOT_ROW_HEIGHT,
            x_label=f"{SIZE_AXIS_LABEL} at which a method overtakes {name}",
            row_labels=methods,
            columns=None if note else count_factor_columns(view, excluded_factor="n_train"),
        )
        for panel, title in zip(panels, titles, strict=True):
            format_size_axis(panel, view.get_scenario_column("n_train"))
            panel.grid(axis="x")
            for y, row in enumerate(settings[title]):
                _draw_break_even_row(panel, y, row, styles[row["method"]].colour)
        caption = (
            f"Break-even against {reference}, by {view.title}. A "
            "pale bar covers the sizes at which a method is "
            "ahead. The dot is where it overtakes, with a 95% confidence interval; an arrow "
            "means that the interval runs past the sizes tried."
        )
        yield ReportFigure(
            "sizes", f"break_even_{reference}", caption + note, figure, is_collapsed=k > 0
        )


def _draw_break_even_row(panel: Axes, y: int, row: dict[str, Any], colour: str) -> None:
    size, smallest, largest = row["break_even_n"], row["smallest_n"], row["largest_n"]
    if row["verdict"] in VERDICT_LABELS:
        blended_transform = panel.get_yaxis_transform()
        panel.text(
            0.5, y, VERDICT_LABELS[row["verdict"]], transform=blended_transform, **_ANNOTATION_STYLE
        )
        return
    panel.plot(
        [np.fmax(size, smallest), largest], [y, y], c=colour, lw=6, alpha=0.3, solid_capstyle="butt"
    )
    if np.isnan(row["ci_high"]):  # significantly ahead at every size
        return
    panel.plot([np.fmax(row["ci_low"], smallest), row["ci_high"]], [y, y], color=colour)
    panel.plot(size, y, "o", color=colour, markersize=4.4)
    if np.isnan(row["ci_low"]):
        panel.plot(smallest, y, "<", color=colour)


def format_size_axis(panel: Axes, sizes: Floats, doubling_from: int | None = None) -> None:
    """Use a log scale, with ticks at `sizes` (or doublings) whose labels do not overlap."""
    sizes = np.unique(sizes)
    if doubling_from:
        sizes = doubling_from * 2.0 ** np.arange(
            max(np.ceil(np.log2(sizes[-1] / doubling_from)), 1) + 1
        )
    span = np.log(sizes[-1] / sizes[0])
    min_log_spacing = 0.42 / (panel.get_position().width * FIGURE_WIDTH) * span
    ticks = [sizes[0]]
    for size in sizes:
        if np.log(size / ticks[-1]) > min_log_spacing:
            ticks.append(size)
    panel.set_xscale("log")
    panel.set_xticks(ticks, [f"{size:,.0f}" for size in ticks])
    panel.xaxis.set_minor_locator(NullLocator())
    panel.set_xlim(sizes[0] * np.exp(-0.06 * span), sizes[-1] * np.exp(0.06 * span))


def plot_size_search(result: SampleSizes) -> Figure:
    """Plot the learning curves of a sample-size search, with its targets and estimated sizes."""
    manifest, styles = result.manifest, assign_styles(result.manifest["methods"])
    curves = dict(list(result.learning_curves.groupby(["scenario", "target"], sort=False)))
    keys, _ = select_panels(list(curves), "panels", 12)
    assurance = manifest["assurance"]
    statistic = f"what {100 * assurance:g}% of samples reach" if assurance else "means"
    size_label = "Validation patients" if manifest["is_validation"] else SIZE_AXIS_LABEL
    figure, panels = create_panel_grid(
        [
            f"{scenario}: " * bool(manifest["factors"]) + target.replace(" ", "\N{NO-BREAK SPACE}")
            for scenario, target in keys
        ],
        height=3.0 if len(keys) == 1 else 2.2,
        x_label=f"{size_label}. Dots: {statistic}, with 95% CIs.",
        legend=[
            *((k, get_line_properties(styles[k])) for k in manifest["methods"]),
            ("target", _TARGET_STYLE),
            ("size, 95% CI", _SAMPLE_SIZE_STYLE),
        ],
        max_columns=2,
        independent_y_axes=True,
    )
    limits = result.sample_size[["ci_low", "ci_high"]].to_numpy(float, na_value=np.nan)
    sizes = np.union1d(result.learning_curves["n"], limits[np.isfinite(limits)])
    first_tick = int(manifest["smallest"] * 2 ** np.floor(np.log2(sizes[0] / manifest["smallest"])))
    estimates = result.sample_size.set_index(["scenario", "target"]).sort_index()
    for panel, key in zip(panels, keys, strict=True):
        target = manifest["targets"][key[1]]
        format_size_axis(panel, sizes, first_tick)
        _draw_size_search(panel, curves[key], estimates.loc[[key]], target["bound"], styles)
        factor = f"{target['factor']:g} × " * (target["factor"] != 1)
        reference = f" minus {factor}that of {target['reference']}" * bool(target["reference"])
        title = target["title"] + reference + ": width of the 95% CI" * target["is_width"]
        panel.set_ylabel(textwrap.fill(title, 34), fontsize=7, labelpad=2)
    for text in manifest["targets"]:
        share_limits([p for p, key in zip(panels, keys, strict=True) if key[1] == text], "y")
    return figure


def _draw_size_search(
    panel: Axes, curves: pd.DataFrame, estimates: pd.DataFrame, bound: float, styles: Styles
) -> None:
    for label, curve in curves.dropna(subset="value").groupby("method", sort=False):
        panel.vlines(
            curve["n"], curve["ci_low"], curve["ci_high"], color=styles[label].colour, lw=0.6
        )
        panel.plot(curve["n"], curve["value"], ms=2.8, **get_line_properties(styles[label]))
    panel.axhline(bound, **_TARGET_STYLE)
    # Clip outliers at the smallest sizes, which would flatten the curve near the target.
    values = np.append(curves["value"].dropna(), bound)
    scale = 6 * np.median(np.abs(values - bound)) + 1e-9
    low, high = max(values.min(), bound - 4 * scale), min(values.max(), bound + 4 * scale)
    span = high - low or 1
    panel.set_ylim(low - 0.14 * span, high + (0.1 + 0.045 * len(estimates)) * span)
    blended_transform = panel.get_xaxis_transform()
    for k, row in enumerate(estimates.dropna(subset="n").to_dict("records")):
        y, colour = 0.97 - 0.04 * k, styles[row["method"]].colour
        ends = [row["n"] if pd.isna(row[end]) else row[end] for end in ("ci_low", "ci_high")]
        panel.plot(
            ends, [y, y], transform=blended_transform, color=colour, lw=2.2, solid_capstyle="butt"
        )
        panel.plot(row["n"], y, "v", transform=blended_transform, color=colour, ms=5)
        panel.axvline(row["n"], ymax=y, color=colour, lw=0.5, ls=":")
    panel.grid(axis="y")
