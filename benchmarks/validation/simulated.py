"""Confidence interval coverage on simulated data: means, differences, coefficients, break-even.

Replicates are independent, so a long run approximates the population of replicates. Studies are
resampled from it with replacement, and the true value is that of the full run.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from benchmarks.validation.checks import MAX_COVERAGE, MIN_COVERAGE, Check, check_coverage
from benchmarks.validation.populations import COX_METHODS, POPULATION
from benchmarks.validation.studies import run_fits
from nnsurv_sim.metrics.registry import METRICS
from nnsurv_sim.results.break_even import estimate_break_even
from nnsurv_sim.results.statistics import Scores
from nnsurv_sim.results.summary import make_tables

STUDIES, REPLICATES_PER_STUDY = 2000, 50
SIZES, CLOSE_SIZES = [100, 200, 400], [225, 280]


def run_checks(replicates: int = 2000) -> Iterator[Check]:
    yield from check_means_and_differences(replicates)
    yield from check_skewed_slopes(replicates)
    yield from _check_coefficients(replicates)
    yield from _check_break_even(replicates)


def _resample_studies(
    scores: Scores, scenario: int = 0, count: int = REPLICATES_PER_STUDY
) -> Scores:
    """Resample STUDIES studies of `count` replicates, stacked along the scenario axis."""
    indices = np.random.default_rng(scenario).integers(
        scores.values.shape[-1], size=(STUDIES, count)
    )
    values, status = (
        x[scenario][:, indices].swapaxes(0, 1) for x in (scores.values, scores.status)
    )
    data_summaries = [scores.data_summaries[scenario]] * STUDIES
    return replace(scores, values=values, status=status, data_summaries=data_summaries)


def check_means_and_differences(replicates: int) -> Iterator[Check]:
    data = POPULATION | {"n_train": 150, "n_test": 300}
    metrics = [name for name in METRICS if name != "python"]
    fits = run_fits(
        {"replicates": replicates, "data": data, "methods": COX_METHODS, "metrics": metrics}
    )
    for metric in fits.plan.metrics:
        full_run = fits.get_scores(metric)
        studies, truth = _resample_studies(full_run), full_run.estimate_means()[0].estimate[0]
        yield check_coverage(
            f"mean of {metric.column}", studies.estimate_means()[0].select(..., 1), truth[1]
        )
        differences = studies.estimate_differences(0)[0].select(..., 1)
        yield check_coverage(f"difference in {metric.column}", differences, truth[1] - truth[0])


def check_skewed_slopes(replicates: int) -> Iterator[Check]:
    """With weak effects and 40 events, a tuned method sometimes shrinks to a very large slope."""
    data = {
        "n_train": 100,
        "n_test": 500,
        "covariates": {"x": {"distribution": "normal", "count": 8}},
        "log_hazard": "0.3*x1 + 0.2*x2 + 0.2*x3",
        "censoring": {"distribution": "exponential", "proportion": 0.6},
    }
    methods, column = ["cox_splines", "cox", "rbf_fs"], "calibration_slope"
    fits = run_fits(
        {"replicates": replicates, "data": data, "methods": methods, "metrics": [column]}
    )
    full_run = fits.get_scores(next(m for m in fits.plan.metrics if m.column == column))
    truths = full_run.estimate_differences(0)[0].estimate[0]
    for count in (20, REPLICATES_PER_STUDY):
        differences = _resample_studies(full_run, count=count).estimate_differences(0)[0]
        for m in (1, 2):
            name = f"slope of {methods[m]} minus {methods[0]}, from {count} replicates"
            yield check_coverage(name, differences.select(..., m), truths[m])


def _check_coefficients(replicates: int) -> Iterator[Check]:
    design = {
        "replicates": replicates,
        "data": POPULATION | {"n_train": 200, "n_test": 20},
        "methods": ["cox"],
        "true_coefficients": {"x1": 0.6, "x2": 0.4, "x4": 0},
    }
    for row in make_tables(run_fits(design)).coefficients.itertuples():
        name = f"coefficient of {row.term}"
        yield Check(name, row.coverage, MIN_COVERAGE, MAX_COVERAGE, f"of {row.n:,}")


def _check_break_even(replicates: int) -> Iterator[Check]:
    """A model with all interactions, of which one is real and weak, overtakes the additive model.

    The true size comes from independent replicates, at sizes close enough to interpolate. The
    interval is conservative, as it must allow for any curvature between a study's sizes.
    """
    close = _score_by_size(CLOSE_SIZES, 3 * replicates)
    truth = estimate_break_even(
        np.column_stack([CLOSE_SIZES, *close.estimate_gains(0).select(..., 1)])
    )[1]
    full_run = _score_by_size(SIZES, 3 * replicates)
    for count in (REPLICATES_PER_STUDY, 10 * REPLICATES_PER_STUDY):
        studies = [_resample_studies(full_run, s, count) for s in range(len(SIZES))]
        gains = np.array([each.estimate_gains(0).select(..., 1) for each in studies])
        estimates = [
            estimate_break_even(np.column_stack([SIZES, gains[..., k]]))[1:4]
            for k in range(STUDIES)
        ]
        # A NaN limit lies beyond the sizes that were run.
        interval = np.log(np.where(np.isnan(estimates), [np.nan, SIZES[0], SIZES[-1]], estimates)).T
        name = f"break-even size of {truth:.0f}, from {count} replicates"
        yield check_coverage(name, interval, np.log(truth), is_conservative=True)


def _score_by_size(sizes: list[int], replicates: int) -> Scores:
    data = POPULATION | {"log_hazard": "0.6*x1 + 0.4*x2 + 0.35*x1*x2", "n_test": 300}
    design = {"replicates": replicates, "data": data, "vary": {"n_train": sizes}}
    fits = run_fits(design | {"methods": ["cox", "cox_interactions"]})
    return fits.get_scores(fits.plan.metrics[0])
