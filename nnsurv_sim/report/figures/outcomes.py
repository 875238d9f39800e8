"""Kaplan–Meier or cumulative incidence curves of the data, with censoring and numbers at risk."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from nnsurv_sim.core.data import MAX_CAUSES
from nnsurv_sim.core.disclosure import MIN_PATIENT_COUNT
from nnsurv_sim.report.figures.layout import (
    FOREGROUND_COLOUR,
    ReportFigure,
    count_factor_columns,
    create_panel_grid,
    select_panels,
)
from nnsurv_sim.report.view import ResultsView, ScenarioView, format_setting
from nnsurv_sim.results.plan import DataSummary

_CENSORING_STYLE: dict[str, Any] = {"alpha": 0.45, "ls": "--", "linewidth": 0.9}
_PRIMARY_COLOUR, _SECONDARY_COLOUR = "#222222", "#D55E00"
_CAUSE_LINE_STYLES = ("-", ":", "-.", *((0, (5, 1, *(1, 1) * k)) for k in range(2, MAX_CAUSES)))

Curves = dict[str, list[float]]
Line = tuple[str, dict[str, Any], list[float], list[float]]
"""(name, Line2D properties, times, values)"""


def plot_kaplan_meier(view: ResultsView) -> ReportFigure:
    """Scenarios that differ only in their size share a panel."""
    distinct: dict[str, ScenarioView] = {}
    for scenario in view.scenarios:
        plan = scenario.study.plan
        setting = format_setting(scenario.factors, plan.factors)
        title = ": ".join([plan.name] * (view.is_joined or not setting) + [setting] * bool(setting))
        is_described = scenario.data_summary.is_simulated and not scenario.factors
        distinct.setdefault(scenario.long_title if is_described else title, scenario)
    titles, note = select_panels(list(distinct), "settings")
    lines = [_collect_lines(distinct[title].data_summary) for title in titles]
    dataset_count = max(1 + len(distinct[title].data_summary.other_curves) for title in titles)
    time_label = f"Time in {view.time_unit}" if view.time_unit else "Time"
    if all("is_left_truncated" in scenario.data_summary.notes for scenario in view.scenarios):
        time_label += " since entry"
    figure, panels = create_panel_grid(
        titles,
        height=2.2 if len(titles) == 1 else 1.15,
        x_label=f"{time_label}, with the numbers at risk beneath"
        if "at_risk" in distinct[titles[0]].data_summary.kaplan_meier
        else time_label,
        y_label="Probability",
        legend=list({name: style for each in lines for name, style, _, _ in each}.items()),
        columns=None if note else count_factor_columns(view, excluded_factor="n_train"),
        max_columns=3 if len(titles) <= 9 else 4,
        extra_bottom_margin=0.13 * dataset_count,
    )
    end_times = [distinct[title].data_summary.kaplan_meier["time"][-1] for title in titles]
    if not view.is_joined:  # studies may differ in their unit of time
        end_times = [max(end_times)] * len(end_times)
    for panel, title, panel_lines, end in zip(panels, titles, lines, end_times, strict=True):
        for _, style, time, values in panel_lines:
            panel.plot(time, values, drawstyle="steps-post", **style)
        data_summary = distinct[title].data_summary
        panel.set(xlim=(0, end or None), ylim=(0, 1.03))
        panel.grid(axis="y")
        _draw_numbers_at_risk(
            panel, [data_summary.kaplan_meier, *data_summary.other_curves.values()]
        )
    has_causes = any(
        "incidence_1" in scenario.data_summary.kaplan_meier for scenario in distinct.values()
    )
    kind = (
        "Aalen–Johansen curves of each cause's cumulative incidence, and the Kaplan–Meier curve"
        if has_causes
        else "Kaplan–Meier curves of the event and"
    )
    data_description = "the whole table" if view.is_real.all() else "one sample of the population"
    if any(view.is_real) or any("pilot" in s.data_summary.other_curves for s in view.scenarios):
        note += (
            f" For real patients, each step pools at least {MIN_PATIENT_COUNT}, so a curve or a "
            f"number at risk may lag by up to {MIN_PATIENT_COUNT - 1} patients."
        )
    return ReportFigure(
        "data", "kaplan_meier", f"{kind} of censoring, in {data_description}.{note}", figure
    )


def _collect_lines(data_summary: DataSummary) -> list[Line]:
    causes = ["the event", *data_summary.notes.get("causes", ())]
    names = {"survival": "free of the event"}
    if len(causes) > 1:
        names = {
            f"incidence_{k}": f"risk of {'cause ' * str(cause).isdigit()}{cause}"
            for k, cause in enumerate(causes, 1)
        }
    lines: list[Line] = []
    for dataset_name, curves in {
        "": data_summary.kaplan_meier,
        **data_summary.other_curves,
    }.items():
        colour, suffix = (
            (_SECONDARY_COLOUR, f", {dataset_name}") if dataset_name else (_PRIMARY_COLOUR, "")
        )
        for (key, name), dashes in zip(names.items(), _CAUSE_LINE_STYLES, strict=False):
            style = {"color": colour, "ls": dashes, "linewidth": 1.2}
            lines.append((name + suffix, style, curves["time"], curves[key]))
        censoring_style = _CENSORING_STYLE | {"color": colour}
        lines.append(
            (f"not yet censored{suffix}", censoring_style, curves["time"], curves["censoring"])
        )
    return lines


def _find_nearest_index(times: list[float], time: float) -> int:
    return int(np.abs(np.subtract(times, time)).argmin())


def _draw_numbers_at_risk(panel: Axes, datasets: list[Curves]) -> None:
    time = datasets[0]["time"]
    if "at_risk" not in datasets[0]:
        return
    # Counts are stored only at the curve's times, so each tick moves to the nearest one.
    default_ticks = (tick for tick in panel.get_xticks() if tick <= panel.get_xlim()[1])
    ticks = [
        time[_find_nearest_index(time, tick)] if tick <= time[-1] else tick
        for tick in default_ticks
    ]
    panel.set_xticks(ticks, [f"{tick:,.4g}" if tick < 1e4 else f"{tick:,.0f}" for tick in ticks])
    for row, curves in enumerate(datasets):
        for tick in (tick for tick in ticks if tick <= curves["time"][-1]):
            count = curves["at_risk"][_find_nearest_index(curves["time"], tick)]
            panel.annotate(
                f"{count:,.0f}",
                (tick, 0),
                (0, -16 - 9 * row),
                textcoords="offset points",
                ha="center",
                va="top",
                fontsize=6.5,
                color=_SECONDARY_COLOUR if row else FOREGROUND_COLOUR,
                annotation_clip=False,
            )
