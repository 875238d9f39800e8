"""Select, order and save the figures of a report."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from nnsurv_sim.report.figures import comparisons, learning_curves
from nnsurv_sim.report.figures.calibration import plot_calibration, plot_decision_curves
from nnsurv_sim.report.figures.effects import plot_importance, plot_partial_dependence
from nnsurv_sim.report.figures.factorial import plot_nested_loop, plot_network_map
from nnsurv_sim.report.figures.layout import ReportFigure, use_report_style
from nnsurv_sim.report.figures.outcomes import plot_kaplan_meier
from nnsurv_sim.report.figures.palette import Styles
from nnsurv_sim.report.figures.renderer import save_figure
from nnsurv_sim.report.figures.subsets import plot_groups, plot_subgroups
from nnsurv_sim.report.text_tables import format_footnotes
from nnsurv_sim.report.view import ResultsView, ScenarioView


def select_detailed_scenarios(view: ResultsView) -> list[ScenarioView]:
    """Return the first and last scenarios of maximum `n_train`; the CSV files cover all."""
    max_size = max(scenario.data_summary.n_train for scenario in view.scenarios)
    candidates = [
        scenario for scenario in view.scenarios if scenario.data_summary.n_train == max_size
    ]
    return [] if view.is_joined else [candidates[k] for k in sorted({0, len(candidates) - 1})]


def plot_scenario_details(view: ResultsView, styles: Styles) -> Iterator[ReportFigure]:
    """Yield the forest plots, partial dependence, importance, calibration and decision curves."""
    for k, scenario in enumerate(select_detailed_scenarios(view)):
        caption_prefix = f"With {scenario.title}: " * (len(view.scenarios) > 1)
        for plot in (
            plot_groups,
            plot_subgroups,
            plot_partial_dependence,
            plot_importance,
            plot_calibration,
            plot_decision_curves,
        ):
            if report_figure := plot(view, scenario, styles):
                name, caption = (
                    report_figure.name + f"_{k + 1}" * (k > 0),
                    caption_prefix + report_figure.caption,
                )
                yield replace(report_figure, name=name, caption=caption, is_collapsed=k > 0)


@dataclass(frozen=True)
class SavedFigure:
    section: str
    name: str
    caption: str
    png: bytes
    is_collapsed: bool


def draw_figures(view: ResultsView, styles: Styles) -> Iterator[ReportFigure]:
    """Yield the figures in page order, lazily to save memory. Call inside `use_report_style`."""
    if not view.is_joined:
        yield from plot_network_map(view)
    yield from comparisons.plot_differences(view, styles)
    if view.studies[0].plan.max_replicates > 1 or not view.references:
        yield comparisons.plot_spread(view, styles)
    yield comparisons.plot_training_against_test(view.for_metric("harrell_c"), styles)
    yield from comparisons.plot_other_metrics(view, styles)
    yield from plot_scenario_details(view, styles)
    for study in view.studies:
        study_view = ResultsView([study], view.column) if view.is_joined else view
        for report_figure in (
            *plot_nested_loop(study_view, styles),
            *learning_curves.plot_learning_curves(study_view, styles),
            *learning_curves.plot_break_even(study_view, styles),
        ):
            yield report_figure.add_study_name(study.plan.name) if view.is_joined else report_figure
    yield plot_kaplan_meier(view)


def save_figures(view: ResultsView, styles: Styles, directory: Path) -> list[SavedFigure]:
    saved: dict[str, SavedFigure] = {}
    with use_report_style():
        for report_figure in draw_figures(view, styles):
            name = report_figure.make_file_stem()
            while name in saved:  # distinct labels can have the same file stem
                name += "_"
            png_path = directory / f"{name}.png"
            save_figure(report_figure.figure, png_path)
            caption = report_figure.caption + format_footnotes(view) * (
                report_figure.section != "data"
            )
            saved[name] = SavedFigure(
                report_figure.section,
                name,
                caption,
                png_path.read_bytes(),
                report_figure.is_collapsed,
            )
    return list(saved.values())
