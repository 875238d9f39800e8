"""Compute a study's result tables from its stored fits."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from nnsurv_sim.core import columns as schema
from nnsurv_sim.core.data import Floats
from nnsurv_sim.metrics.base import PROBABILITY_CLIP
from nnsurv_sim.results.break_even import make_break_even_table
from nnsurv_sim.results.diagnostics import make_diagnostics_table
from nnsurv_sim.results.fits import Fits
from nnsurv_sim.results.plan import Plan
from nnsurv_sim.results.records import (
    CURVE,
    DIAGNOSTIC,
    ESTIMATE,
    METRIC,
    NOTE,
    STANDARD_ERROR,
    Status,
)
from nnsurv_sim.results.statistics import Scores, compute_coefficient_measures, estimate_mean
from nnsurv_sim.results.subsets import make_groups_table, make_subgroups_table
from nnsurv_sim.results.tables import (
    Tables,
    make_grid_table,
    make_scenario_table,
    make_table_from_rows,
)

IMPORTANCE_DECIMALS = 6  # so that additive effects give 0, and not a rounding error


def _iterate_curves(fits: Fits, name: str) -> Iterator[tuple[int, str, list[Floats]]]:
    """Yield (scenario index, method label, vectors in replicate order) of the curve `name`."""
    for (s, m), by_replicate in sorted(fits.vectors.get(CURVE + name, {}).items()):
        yield s, fits.plan.labels[m], [by_replicate[r] for r in sorted(by_replicate)]


def _make_effects_table(fits: Fits) -> pd.DataFrame:
    """Return the mean and range over replicates of each partial dependence curve."""
    scenarios, rows = fits.plan.scenarios, []
    for s, label, stored in _iterate_curves(fits, "effects"):
        grid, risks = scenarios[s].facts.effect_grid, np.array(stored)
        points = [(name, value) for name, values in grid.items() for value in values]
        measures = np.column_stack([risks.mean(axis=0), risks.min(axis=0), risks.max(axis=0)])
        rows += [
            (s, (label, *point, *row, len(risks)))
            for point, row in zip(points, measures.tolist(), strict=True)
        ]
    return make_table_from_rows(scenarios, rows, schema.EFFECTS)


def _make_importance_table(fits: Fits) -> pd.DataFrame:
    """Return permutation importances: covariates and then pairs, each in descending order.

    A pair that a fit did not evaluate counts as 0 for that fit.
    """
    scenarios, rows = fits.plan.scenarios, []
    for (s, label, singles), (_, _, pairs) in zip(
        _iterate_curves(fits, "importance"), _iterate_curves(fits, "pairs"), strict=True
    ):
        names = list(scenarios[s].facts.effect_grid)
        by_pair: dict[tuple[str, str], float] = {}
        for j, k, value in np.concatenate(pairs).reshape(-1, 3).tolist():
            pair = names[int(j)], names[int(k)]
            by_pair[pair] = by_pair.get(pair, 0) + value / len(pairs)
        by_covariate = dict(
            zip([(name, "") for name in names], np.mean(singles, axis=0), strict=True)
        )
        for importances in (by_covariate, by_pair):
            rounded = {
                term: round(value, IMPORTANCE_DECIMALS) for term, value in importances.items()
            }
            rows += [
                (s, (label, *t, rounded[t])) for t in sorted(rounded, key=lambda t: -rounded[t])
            ]
    return make_table_from_rows(scenarios, rows, schema.IMPORTANCE)


def _make_calibration_table(fits: Fits) -> pd.DataFrame:
    rows = []
    for s, label, stored in _iterate_curves(fits, "calibration"):
        risks = np.array(stored).reshape(len(stored), 2, -1).transpose(1, 2, 0)
        (predicted, observed), _, _, (n, _) = estimate_mean(
            np.where(np.isnan(risks).any(axis=0), np.nan, risks)
        )
        rows += [(s, (label, g + 1, predicted[g], observed[g], n[g])) for g in np.flatnonzero(n)]
    return make_table_from_rows(fits.plan.scenarios, rows, schema.CALIBRATION)


def _make_smooth_calibration_table(fits: Fits, scores: Scores) -> pd.DataFrame:
    """Return each smooth curve, averaged by quantile of risk, with pointwise confidence limits.

    Its deviation from the diagonal is averaged on the cloglog scale, by the estimator of `scores`.
    """
    rows = []
    for s, label, stored in _iterate_curves(fits, "smooth_calibration"):
        risks, deviations, variances = (
            np.array(stored).reshape(len(stored), 3, -1).transpose(1, 2, 0)
        )
        estimator = replace(scores, data_summaries=[scores.data_summaries[s]])
        deviation, _ = estimator.estimate_t_interval(
            deviations[None], variances.mean(axis=1), np.inf
        )
        predicted, first, counts = np.unique(risks.mean(axis=1), True, return_counts=True)
        hazard = -np.log1p(-predicted.clip(PROBABILITY_CLIP, 1 - PROBABILITY_CLIP))
        observed = -np.expm1(-hazard * np.exp(np.minimum(deviation.select(0, first), 50)))
        quantiles = (counts.cumsum() - counts / 2) / counts.sum()
        points = zip(quantiles, predicted, *observed, strict=True)
        rows += [(s, (label, *point, len(stored))) for point in points]
    return make_table_from_rows(fits.plan.scenarios, rows, schema.SMOOTH_CALIBRATION)


def _make_decision_curve_table(fits: Fits) -> pd.DataFrame:
    rows = []
    for s, label, stored in _iterate_curves(fits, "decision"):
        thresholds, means = stored[0].reshape(3, -1)[0], np.mean(stored, axis=0).reshape(3, -1)[1:]
        rows += [(s, (label, *row, len(stored))) for row in zip(thresholds, *means, strict=True)]
    return make_table_from_rows(fits.plan.scenarios, rows, schema.DECISION_CURVE)


def make_tables(fits: Fits, judge_by: str | None = None) -> Tables:
    """Return all result tables. `judge_by`, a metric column, overrides the plan's."""
    plan, judge_by = fits.plan, judge_by or fits.plan.judge_by
    scores = {metric.column: fits.get_scores(metric) for metric in plan.metrics}
    seconds = {"seconds_per_fit": estimate_mean(fits["seconds"]).mean}
    return Tables(
        c_index=_make_c_index_table(fits),
        summary=_make_summary_table(plan, scores),
        comparisons=_make_comparisons_table(plan, scores),
        replicates=_make_replicates_table(fits),
        timings=make_grid_table(plan.scenarios, {"method": plan.labels}, seconds, schema.TIMINGS),
        coefficients=_make_coefficients_table(fits),
        diagnostics=make_diagnostics_table(fits),
        break_even=make_break_even_table(plan, scores[judge_by]),
        effects=_make_effects_table(fits),
        importance=_make_importance_table(fits),
        calibration=_make_calibration_table(fits),
        smooth_calibration=_make_smooth_calibration_table(fits, scores[judge_by]),
        decision_curve=_make_decision_curve_table(fits),
        groups=make_groups_table(plan, scores),
        subgroups=make_subgroups_table(fits),
        plan=plan.model_copy(update={"judge_by": judge_by}),
        replicates_done=fits.count_complete_replicates().tolist(),
        is_complete=fits.is_complete,
        scores=scores,
    )


def join_c_index_tables(studies: Sequence[Tables]) -> pd.DataFrame:
    """Concatenate the studies' c_index tables, with a column `study` if any has factors."""
    factors = [name for study in studies for name in study.plan.factors]
    # With dtype object, a factor that only some studies have keeps its integer levels.
    parts = [s.c_index.astype(object).assign(study=s.plan.name) for s in studies]
    joined = pd.concat(parts, ignore_index=True)
    leading_columns = ["scenario", *factors, "study"] if factors else ["scenario"]
    return joined[list(dict.fromkeys([*leading_columns, *joined.columns.drop("study")]))]


def _stack_columns(parts: list[dict[str, Any]]) -> dict[str, Any]:
    """Stack equally named arrays along a new last axis."""
    return {name: np.stack([part[name] for part in parts], axis=-1) for name in parts[0]}


def _make_c_index_table(fits: Fits) -> pd.DataFrame:
    plan = fits.plan
    columns = {
        "n_train": [scenario.facts.n_train for scenario in plan.scenarios],
        "censoring": estimate_mean(np.fmax.reduce(fits["censoring"], axis=1)).mean,
        "replicates": fits.count_complete_replicates(),
    }
    c = estimate_mean(fits[METRIC + schema.C_INDEX_METRIC])
    for m, label in enumerate(plan.labels):
        columns |= {label: c.mean[:, m], f"{label}_mcse": c.mcse[:, m]}
    return make_grid_table(plan.scenarios, {}, columns)


def _make_summary_table(plan: Plan, scores: dict[str, Scores]) -> pd.DataFrame:
    parts = []
    for column, metric_scores in scores.items():
        (mean, low, high), se = metric_scores.estimate_means()
        moments, is_undefined = estimate_mean(metric_scores.values), np.isnan(metric_scores.values)
        is_ok, is_not_converged = (
            metric_scores.status == Status.OK,
            metric_scores.status == Status.NOT_CONVERGED,
        )
        horizons = [[s.horizons.get(column, np.nan)] for s in plan.scenarios]
        parts.append(
            {
                "mean": mean,
                "sd": moments.sd,
                "mcse": moments.mcse,
                "n_ok": (is_ok & ~is_undefined).sum(axis=-1),
                "n_not_converged": (is_not_converged & ~is_undefined).sum(axis=-1),
                "n_failed": (metric_scores.status == Status.FAILED).sum(axis=-1),
                "n_blank": ((is_ok | is_not_converged) & is_undefined).sum(axis=-1),
                "horizon": np.array(horizons),
                "ci_low": low,
                "ci_high": high,
                "se": se,
            }
        )
    axes = {"method": plan.labels, "metric": list(scores)}
    return make_grid_table(plan.scenarios, axes, _stack_columns(parts), schema.SUMMARY)


def _make_comparisons_table(plan: Plan, scores: dict[str, Scores]) -> pd.DataFrame:
    # With no reference the table still needs its columns: a placeholder's rows are dropped below.
    references = plan.references or plan.labels[:1]
    by_reference = _stack_columns(
        [
            _stack_columns(
                [
                    metric_scores.compare_with(plan.labels.index(reference))
                    for metric_scores in scores.values()
                ]
            )
            for reference in references
        ]
    )
    columns = {name: values.swapaxes(-1, -2) for name, values in by_reference.items()}
    axes = {"method": plan.labels, "reference": references, "metric": list(scores)}
    table = make_grid_table(plan.scenarios, axes, columns, schema.COMPARISONS)
    is_requested = (table["method"] != table["reference"]) & table["reference"].isin(
        plan.references
    )
    return table[is_requested].reset_index(drop=True)


def _make_replicates_table(fits: Fits) -> pd.DataFrame:
    plan = fits.plan
    scenario, replicate, method = np.nonzero(fits.is_done.swapaxes(1, 2))
    indices = np.ravel_multi_index((scenario, method, replicate), plan.shape)
    statuses = np.array([status.name.lower() for status in Status], object)
    leading_columns = (
        replicate + 1,
        np.array(plan.labels, object)[method],
        statuses[fits.status.take(indices)],
        fits["message"].take(indices),
    )
    columns = dict(zip(schema.REPLICATES, leading_columns, strict=True))
    for name in [*(metric.column for metric in plan.metrics), schema.TRAINING_C]:
        columns[name] = fits[METRIC + name].take(indices)
    # An option that is tuned over both numbers and strings is stored in two columns.
    text_columns = {name.removeprefix(NOTE): name for name in fits.columns if name.startswith(NOTE)}
    for stored_prefix, heading_prefix in (
        (DIAGNOSTIC, ""),
        (NOTE, ""),
        (ESTIMATE, "coef_"),
        (STANDARD_ERROR, "se_"),
    ):
        for name in sorted(name for name in fits.columns if name.startswith(stored_prefix)):
            heading, values = (
                heading_prefix + name.removeprefix(stored_prefix),
                fits[name].take(indices),
            )
            if stored_prefix == NOTE and DIAGNOSTIC + heading in fits.columns:
                continue
            if stored_prefix == DIAGNOSTIC and heading in text_columns:
                texts = fits[text_columns[heading]].take(indices)
                values = np.where(texts == "", values, texts)
            while heading in (*columns, "scenario", *plan.factors):
                heading = f"fit_{heading}"
            columns[heading] = values
    return make_scenario_table(plan.scenarios, scenario, columns)


def _make_coefficients_table(fits: Fits) -> pd.DataFrame:
    plan, rows = fits.plan, []
    for s, scenario in enumerate(plan.scenarios):
        for m, label in enumerate(plan.labels):
            for term, truth in scenario.true_coefficients.get(label, {}).items():
                estimates, errors = (fits[name + term][s, m] for name in (ESTIMATE, STANDARD_ERROR))
                row = {"method": label, "term": term} | compute_coefficient_measures(
                    estimates, errors, fits[truth][s, m] if isinstance(truth, str) else truth
                )
                rows.append((s, [row[name] for name in schema.COEFFICIENTS]))
    return make_table_from_rows(plan.scenarios, rows, schema.COEFFICIENTS)
