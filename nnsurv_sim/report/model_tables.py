"""The tables and equations on a fitted model's page."""

import math
from collections.abc import Iterator
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator

from nnsurv_sim.core.data import Bools, Covariates, Floats, Outcomes
from nnsurv_sim.core.disclosure import MIN_PATIENT_COUNT, is_describable
from nnsurv_sim.methods.linear.cox import LinearInTerms
from nnsurv_sim.readers.loaded_tables import Cohort
from nnsurv_sim.report.formatting import format_significant

MAX_TABLE_ROWS = 200
CONCEALED = "not shown"


class Table(NamedTuple):
    headings: list[str]
    rows: list[list[str]]


class Equation(NamedTuple):
    """One regression: that of the event of interest, or of a competing cause."""

    hazard_ratios: Table
    linear_predictor: str
    """Empty if it would have over MAX_TABLE_ROWS terms."""
    knots: dict[str, str]
    baseline: Table
    term_count: int


def format_patient_count(count: int) -> str:
    return f"fewer than {MIN_PATIENT_COUNT}" if 0 < count < MIN_PATIENT_COUNT else f"{count:,}"


def format_partition(counts: list[int]) -> list[str]:
    """Format counts with a known total. A larger count is concealed too, against subtraction."""
    hidden = [k for k, count in enumerate(counts) if 0 < count < MIN_PATIENT_COUNT]
    larger = [k for k in np.argsort(counts).tolist() if counts[k] >= MIN_PATIENT_COUNT]
    hidden += larger[: bool(hidden)]
    return [
        CONCEALED if k in hidden else f"{count:,} ({count / sum(counts):.0%})"
        for k, count in enumerate(counts)
    ]


def describe_level(cohort: Cohort, name: str, values: Floats) -> str:
    """Return the level of the covariate `name` that its columns' `values` encode."""
    if levels := cohort.encoding.levels.get(name):
        return levels[int(values.argmax()) + 1 if values.any() else 0]
    return f"{values[0]:g}"


def make_covariate_table(cohort: Cohort) -> Table:
    covariates, rows = cohort.data.covariates, []
    for name, columns in list(covariates.get_column_indices().items())[:MAX_TABLE_ROWS]:
        values = covariates.values[:, columns]
        observed = values[~np.isnan(values[:, 0])]
        missing_count = len(values) - len(observed)
        levels, counts = np.unique(observed[:, ::-1], axis=0, return_counts=True)
        if name in covariates.factors or len(levels) <= 2:
            *cells, missing = format_partition([*counts.tolist(), missing_count])
            labels = [
                describe_level(cohort, name, level[::-1])
                if count >= MIN_PATIENT_COUNT
                else "rare level"
                for level, count in zip(levels, counts, strict=True)
            ]
            for index, (label, cell) in enumerate(zip(labels, cells, strict=True)):
                rows.append([f"{name}: {label}", cell, "" if index else missing])
        else:
            mean, sd = (format_significant(x, 3) for x in (observed.mean(), observed.std(ddof=1)))
            summary = f"{mean} ({sd})" if is_describable(observed[:, 0]) else CONCEALED
            rows.append([name, summary, format_partition([len(observed), missing_count])[1]])
    return Table(["Covariate", "Mean (SD) or patients (%)", "Missing"], rows)


def make_equation(
    regression: LinearInTerms,
    cohort: Cohort,
    imputed: Covariates,
    outcomes: Outcomes,
    times: Floats,
    gives_risk: bool,
) -> Equation:
    """`outcomes` has the regression's cause as its event. `gives_risk`: 1 − exp(−H) is a risk."""
    terms, strata = regression.get_structure()
    matrix, coef = terms.build_matrix(imputed), regression.coef
    centre = float(f"{matrix.mean(axis=0) @ coef:.6g}")
    errors = getattr(regression, "se", np.full(len(coef), np.nan))
    (nonzero,) = coef.nonzero()
    largest = np.argsort(-np.abs(coef[nonzero]) * matrix.std(axis=0)[nonzero])[:MAX_TABLE_ROWS]
    labels = {
        column: f"{name}: {level} vs {levels[0]}"
        for name, levels in cohort.encoding.levels.items()
        for column, level in zip(imputed.factors[name], levels[1:], strict=True)
    }
    recorded = dict(zip(cohort.data.covariates.names, cohort.data.covariates.values.T, strict=True))
    rows, summands = [], []
    for j in np.sort(nonzero[largest]):
        term = regression.terms[j]
        if is_describable(recorded.get(term, matrix[:, j])):
            rows.append([labels.get(term, term), *_format_estimate(coef[j], errors[j])])
            summands.append(f"{'−' if coef[j] < 0 else '+'} {abs(coef[j]):.6g} × {term}")
        else:
            rows.append(["a term of too few patients", CONCEALED, "", "", ""])
            summands.append("+ (a term that only the model file gives)")
    linear_predictor = " ".join([f"{0 - centre:.6g}".replace("-", "−"), *summands])

    stratum = strata.assign_strata(imputed) if strata else np.zeros(len(matrix), int)
    baseline_rows = []
    for index, baseline in enumerate(regression.get_baselines()):
        names = (
            [_describe_stratum(cohort, strata.columns, strata.get_levels()[index])]
            if strata
            else []
        )
        shown = np.array([*_select_describable_times(times, outcomes, stratum == index)])
        hazards = baseline.compute_cumulative_hazard(np.array([centre]), shown)[0]
        for time, hazard in zip(shown, hazards, strict=True):
            risk = [f"{-math.expm1(-hazard):.1%}"] * gives_risk
            baseline_rows.append([*names, f"{time:g}", f"{hazard:.5g}", *risk])
    if strata:
        baseline_rows.sort(key=lambda row: row[0])
    headings = ["Stratum"] * bool(strata) + ["t", "H₀(t)"] + ["Baseline risk"] * gives_risk
    return Equation(
        Table(["Term", "Coefficient", "Hazard ratio", "95% CI", "p"], rows),
        linear_predictor if len(nonzero) <= MAX_TABLE_ROWS else "",
        {
            name: ", ".join(f"{knot:.6g}" for knot in knots)
            for name, knots in getattr(terms, "knots", {}).items()
        },
        Table(headings, baseline_rows[:MAX_TABLE_ROWS]),
        len(nonzero),
    )


def choose_baseline_times(last_time: float, first_time: float) -> Floats:
    ticks = np.asarray(MaxNLocator(12, steps=[1, 2, 5, 10]).tick_values(first_time, last_time))
    return ticks[(ticks > 0) & (ticks <= last_time)]


def _select_describable_times(times: Floats, outcomes: Outcomes, rows: Bools) -> Iterator[float]:
    """Yield the `times` that follow at least MIN_PATIENT_COUNT further events among `rows`."""
    counts, previous = np.sort(outcomes.time[rows & outcomes.event]).searchsorted(times, "right"), 0
    for time, count in zip(times, counts, strict=True):
        if count - previous >= MIN_PATIENT_COUNT:
            previous = count
            yield time


def _describe_stratum(cohort: Cohort, columns: list[int], values: Floats) -> str:
    return ", ".join(
        f"{name}: {describe_level(cohort, name, values[[columns.index(j) for j in block]])}"
        for name, block in cohort.data.covariates.get_column_indices().items()
        if block[0] in columns
    )


@np.errstate(over="ignore")
def _format_estimate(coef: float, se: float) -> list[str]:
    """Return the coefficient, the hazard ratio, its Wald interval and the p-value."""
    ratio, low, high = np.exp(coef + NormalDist().inv_cdf(0.975) * np.array([0, -se, se]))
    decimals = int(np.clip(1 - np.floor(np.log10(abs(coef))), 2, 9)) if abs(coef) < 0.1 else 2
    ratio, low, high = (f"{x:.{decimals}f}" if x < 1e6 else f"{x:.2g}" for x in (ratio, low, high))
    cells = [f"{coef:.4g}".replace("-", "−"), ratio]
    if not se > 0:
        return [*cells, "", ""]
    p_value = 2 * NormalDist().cdf(-abs(coef) / se)
    return [*cells, f"{low} to {high}", f"{p_value:.3f}" if p_value >= 0.001 else "<0.001"]
