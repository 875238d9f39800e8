"""groups.csv and subgroups.csv: each metric in held-out groups, and by a covariate's levels."""

from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from nnsurv_sim.core import columns as schema
from nnsurv_sim.core.data import Floats
from nnsurv_sim.metrics.registry import get_value_range
from nnsurv_sim.results.fits import Fits
from nnsurv_sim.results.meta_analysis import get_link, pool_estimates
from nnsurv_sim.results.plan import Plan, PlannedMetric
from nnsurv_sim.results.records import format_subgroup_column
from nnsurv_sim.results.statistics import CONFIDENCE_LEVEL, Scores, estimate_mean
from nnsurv_sim.results.tables import make_table_from_rows

POOLED = "pooled"


def make_groups_table(plan: Plan, scores: dict[str, Scores]) -> pd.DataFrame:
    rows = []
    for s, scenario in enumerate(plan.scenarios):
        if not (groups := scenario.facts.held_out_groups):
            continue
        for (m, label), each in product(enumerate(plan.labels), scores.values()):
            estimates, errors = each.values[s, m, : len(groups)], np.full(len(groups), np.nan)
            if each.resamples is not None:
                sd = estimate_mean(each.resamples[s, m, : len(groups)]).sd
                errors[: len(sd)] = sd
            rows += [
                (s, (label, each.metric.column, *row))
                for row in _pool_groups(each.metric, groups, estimates, errors)
            ]
    return make_table_from_rows(plan.scenarios, rows, schema.GROUPS)


@np.errstate(all="ignore")
def _pool_groups(
    metric: PlannedMetric, groups: dict[str, int], estimates: Floats, errors: Floats
) -> list[tuple[Any, ...]]:
    """Return a row per group, then the pooled row, whose `n` counts the groups in it."""
    link, value_range = get_link(metric), get_value_range(metric.name)
    y, se = link.transform(estimates), errors * link.differentiate(estimates)
    is_pooled = np.isfinite(y) & np.isfinite(se) & (se > 0)
    margin = np.where(is_pooled, ndtri((1 + CONFIDENCE_LEVEL) / 2) * se, np.nan)
    low, high = link.invert(np.array([y - margin, y + margin])).clip(*value_range)
    pooled = link.invert(np.array(pool_estimates(y[is_pooled], se[is_pooled] ** 2)))
    return [
        *(
            (
                name + " (a group)" * (name == POOLED),
                estimates[k],
                low[k],
                high[k],
                np.nan,
                np.nan,
                errors[k],
                size,
            )
            for k, (name, size) in enumerate(groups.items())
        ),
        (POOLED, *pooled.clip(*value_range), np.nan, int(is_pooled.sum())),
    ]


def make_subgroups_table(fits: Fits) -> pd.DataFrame:
    plan, rows = fits.plan, []
    for s, scenario in enumerate(plan.scenarios):
        for (index, subgroup), metric in product(enumerate(scenario.facts.subgroups), plan.metrics):
            column = format_subgroup_column(metric.column, index)
            scores = fits.get_scores(metric.model_copy(update={"column": column}))
            scores = replace(
                scores,
                values=scores.values[[s]],
                resamples=None if scores.resamples is None else scores.resamples[[s]],
                data_summaries=[scenario.facts],
            )
            interval, counts = scores.estimate_means()[0], estimate_mean(scores.values).n[0]
            rows += [
                (s, (label, metric.column, *subgroup, *interval.select(0, m), counts[m]))
                for m, label in enumerate(plan.labels)
            ]
    columns = [metric.column for metric in plan.metrics]
    rows.sort(key=lambda row: (row[0], plan.labels.index(row[1][0]), columns.index(row[1][1])))
    return make_table_from_rows(plan.scenarios, rows, schema.SUBGROUPS)
