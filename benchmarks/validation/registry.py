"""Confidence interval coverage in a registry, whose censoring depends on covariates.

Follow-up ends on one date, and dropout rises with risk. The true model is scored, so the truth is
its value in the uncensored patients who can be followed to the horizon.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from benchmarks.validation.checks import Check, check_coverage
from nnsurv_sim.core.data import Covariates, Floats, Outcomes, SurvivalData
from nnsurv_sim.core.prediction import Prediction
from nnsurv_sim.metrics.base import evaluate_metrics
from nnsurv_sim.metrics.bootstrap import compute_bootstrap_scores
from nnsurv_sim.metrics.censoring import CensoringModel
from nnsurv_sim.metrics.evaluation_set import EvaluationSet
from nnsurv_sim.metrics.registry import parse_metric

HORIZON, LAST_YEAR = 5.0, 15.0
PATIENT_COUNT, POPULATION_SIZE, RESAMPLE_COUNT = 1_000, 20_000, 60
METRICS = [
    parse_metric(name) for name in ("auc", "brier", "observed_expected", "calibration_slope")
]
NORMAL_QUANTILE = 1.96


def run_checks(cohort_count: int = 300) -> Iterator[Check]:
    rng, errors, standard_errors, deviations, deviation_errors = (
        np.random.default_rng(1),
        [],
        [],
        [],
        [],
    )
    for _ in range(cohort_count):
        data, _ = _draw_patients(PATIENT_COUNT, rng)
        test = EvaluationSet(data, HORIZON, censoring=CensoringModel(data))
        prediction = _predict_truth(data)
        resamples = compute_bootstrap_scores(METRICS, test, prediction, RESAMPLE_COUNT, rng)
        errors.append(_score_truth(test) - _score_population(test, rng))
        standard_errors.append([values.std(ddof=1) for values in resamples.values()])
        curve = METRICS[-1].compute_curves(test, prediction)["smooth_calibration"].reshape(3, -1)
        deviations.append(curve[1])
        deviation_errors.append(np.sqrt(curve[2]))
    names = [metric.name for metric in METRICS]
    for name, error, se in (
        *zip(names, np.transpose(errors), np.transpose(standard_errors), strict=True),
        ("calibration band", np.array(deviations), np.array(deviation_errors)),
    ):
        interval = error, error - NORMAL_QUANTILE * se, error + NORMAL_QUANTILE * se
        yield check_coverage(f"registry: {name}", interval, 0)


def _compute_hazard(values: Floats) -> Floats:
    return np.exp(0.7 * values[:, 1] - 0.1 * values[:, 0]) / 5


def _draw_patients(count: int, rng: np.random.Generator) -> tuple[SurvivalData, Outcomes]:
    """Return the censored data, and the same patients' uncensored outcomes."""
    values = np.column_stack([rng.uniform(0, LAST_YEAR, count), rng.normal(size=count)])
    time = rng.exponential(1 / _compute_hazard(values))
    end = np.minimum(LAST_YEAR - values[:, 0], rng.exponential(15 * np.exp(-0.7 * values[:, 1])))
    data = SurvivalData(
        covariates=Covariates(values=values, names=("year", "x")),
        outcomes=Outcomes(time=np.minimum(time, end), cause=time <= end),
    )
    return data, Outcomes(time=time, cause=np.ones(count, bool))


def _predict_truth(data: SurvivalData) -> Prediction:
    hazard = _compute_hazard(data.covariates.values)
    return Prediction(lambda: hazard, lambda times: np.exp(-np.outer(hazard, times)))


def _score_truth(test: EvaluationSet) -> Floats:
    return np.array([*evaluate_metrics(METRICS, test, _predict_truth(test.data))[0].values()])


def _score_population(test: EvaluationSet, rng: np.random.Generator) -> Floats:
    """Score new, uncensored patients of the strata that are followable in `test`."""
    data, uncensored = _draw_patients(POPULATION_SIZE, rng)
    _, rows = EvaluationSet(data, HORIZON, censoring=test.censoring).select_followable(HORIZON)
    return _score_truth(
        EvaluationSet(replace(data, outcomes=uncensored).select_rows(rows), HORIZON)
    )
