"""The page of `fit`: one model's cohort, equation or effects, performance and stability."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from nnsurv_sim.core.data import EVENT
from nnsurv_sim.core.disclosure import MIN_PATIENT_COUNT
from nnsurv_sim.methods.base import Method, Wrapper
from nnsurv_sim.methods.linear.cox import LinearInTerms
from nnsurv_sim.methods.spec import MethodSpec
from nnsurv_sim.methods.wrappers.imputation import ImputingWrapper
from nnsurv_sim.metrics.entry import measure_from_entry
from nnsurv_sim.readers.loaded_tables import Cohort
from nnsurv_sim.report import formatting, model_tables
from nnsurv_sim.report.figures import layout
from nnsurv_sim.report.figures.renderer import DOTS_PER_INCH
from nnsurv_sim.report.page import load_template
from nnsurv_sim.runner.internal_validation import CrossValidation, EffectCurve, Stability

PANELS_PER_ROW, COLOUR = 4, "#23477A"


@dataclass(frozen=True, kw_only=True)
class ModelReport:
    title: str
    label: str
    spec: MethodSpec
    method: Method
    cohort: Cohort
    horizon: float
    last_time: float
    cross_validation: CrossValidation | None
    stability: Stability | None
    effects: list[EffectCurve]
    warnings: list[str]


def render_model_page(report: ModelReport) -> str:
    cohort, outcomes = report.cohort, report.cohort.data.outcomes
    horizon = formatting.format_time_point(formatting.format_time(report.horizon), cohort.time_unit)
    causes = ["Event of interest"] + [
        f"Competing cause {code}" for code in cohort.metadata.get("competing", {})
    ]
    counts = np.bincount(outcomes.cause, minlength=1 + len(causes)).tolist()
    outcome_rows = zip(["Censored", *causes], model_tables.format_partition(counts), strict=True)
    with layout.use_report_style():
        effects_png = report.effects and _draw_effects(report)
        validation = report.cross_validation
        calibration_png = (
            validation and len(validation.calibration) and _draw_calibration(validation)
        )
    return load_template("model.html").render(
        report=report,
        options=report.spec.options.model_dump(mode="json", exclude_defaults=True),
        horizon=horizon + " after entry" * (outcomes.entry_time is not None),
        unit=cohort.time_unit,
        outcomes=outcomes,
        mean_follow_up=formatting.format_time(measure_from_entry(outcomes).time.mean()),
        last_time=formatting.format_time(report.last_time),
        has_missing_values=bool(np.isnan(cohort.data.covariates.values).any()),
        outcome_table=model_tables.Table(
            ["Outcome", "Patients (%)"], list(map(list, outcome_rows))
        ),
        covariate_table=model_tables.make_covariate_table(cohort),
        equations=dict(_generate_equations(report, causes)),
        effects_png=effects_png,
        calibration_png=calibration_png,
        format_patient_count=model_tables.format_patient_count,
        max_table_rows=model_tables.MAX_TABLE_ROWS,
    )


def _generate_equations(
    report: ModelReport, causes: list[str]
) -> Iterator[tuple[str, model_tables.Equation]]:
    """Yield each cause's name and regression; nothing for a model that is not linear in terms."""
    method: Any = report.method
    covariates, outcomes = report.cohort.data.covariates, report.cohort.data.outcomes
    fits = getattr(method, "by_cause", None)
    while isinstance(method, Wrapper):
        if isinstance(method, ImputingWrapper):
            covariates = method.impute_covariates(covariates)
        method = method.inner
    if not isinstance(method, LinearInTerms):
        return
    entry_time = outcomes.entry_time
    first_time = 0 if entry_time is None else float(np.quantile(entry_time, 0.05))
    times = model_tables.choose_baseline_times(report.last_time, first_time)
    for cause, fit in (fits or {EVENT: method}).items():
        if np.count_nonzero(outcomes.cause == cause) >= MIN_PATIENT_COUNT:
            equation = model_tables.make_equation(
                fit, report.cohort, covariates, outcomes.select_cause(cause), times, not fits
            )
            yield causes[cause - 1], equation


def _encode_png(figure: Figure) -> bytes:
    figure.savefig(content := io.BytesIO(), format="png", dpi=DOTS_PER_INCH)
    return content.getvalue()


def _draw_effects(report: ModelReport) -> bytes:
    row_count = -(-len(report.effects) // PANELS_PER_ROW)
    figure = Figure((layout.FIGURE_WIDTH, 1.7 * row_count), layout="constrained")
    panels = figure.subplots(row_count, PANELS_PER_ROW, sharey=True, squeeze=False).ravel()
    for axes, (name, points, risks, is_discrete) in zip(panels, report.effects, strict=False):
        if is_discrete:
            labels = [model_tables.describe_level(report.cohort, name, point) for point in points]
            axes.plot(risks, "o", color=COLOUR)
            labels = [formatting.truncate_text(label, 12) for label in labels]
            rotation = 90 if sum(map(len, labels)) > 20 else 0
            axes.set_xticks(range(len(labels)), labels, rotation=rotation)
            axes.set_xlim(-0.5, len(labels) - 0.5)
        else:
            axes.plot(points[:, 0], risks, color=COLOUR)
        axes.set_xlabel(formatting.truncate_text(name, 24))
        axes.grid(axis="y")
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    for axes in panels[::PANELS_PER_ROW]:
        axes.set_ylabel("Mean risk")
    for axes in panels[len(report.effects) :]:
        axes.set_visible(False)
    return _encode_png(figure)


def _draw_calibration(validation: CrossValidation) -> bytes:
    figure = Figure((layout.FIGURE_WIDTH, 2.8), layout="constrained")
    axes, limit = figure.subplots(), min(1.1 * validation.calibration.max() or 1, 1.02)
    axes.axline((0, 0), slope=1, **layout.AXIS_LINE_STYLE)
    axes.plot(*validation.calibration.T, "o-", color=COLOUR)
    axes.set(xlim=(0, limit), ylim=(0, limit), aspect=1)
    axes.set(xlabel="Predicted risk", ylabel="Observed risk")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return _encode_png(figure)
