"""The metrics as functions of arrays: the public API of `nnsurv_sim.metrics`.

`event` is 0 where censored, 1 for the event, and 2 or more for a competing cause. `survival` has
shape (patient_count, time_count), and is 1 − the predicted cumulative incidence of the event. An
undefined value is returned as NaN.

`entry` holds left truncation times, on the scale of `time`. `harrell_c` then uses the risk sets
(entry, time]. For the others, `times` and `horizon` are measured from each patient's entry, and
predictions must be conditional on it, as S(entry + t) / S(entry) is. With `covariates`, the weights
allow for censoring that depends on them, and patients who cannot be followed are excluded.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from nnsurv_sim.core.data import Covariates, Floats, SurvivalData
from nnsurv_sim.core.errors import InputError
from nnsurv_sim.metrics.base import MetricAtTimes
from nnsurv_sim.metrics.censoring import CensoringModel
from nnsurv_sim.metrics.discrimination import (
    PairCounts,
    censor_competing_at_infinity,
    count_harrell_pairs,
    count_uno_pairs,
)
from nnsurv_sim.metrics.evaluation_set import EvaluationSet, UndefinedMetricError
from nnsurv_sim.metrics.registry import parse_metric
from nnsurv_sim.validation import validate_numbers, validate_outcomes, validate_times

PROBABILITY_TOLERANCE = 1e-6


def harrell_c(
    time: ArrayLike, event: ArrayLike, risk: ArrayLike, *, entry: ArrayLike | None = None
) -> float:
    """Harrell's C, or Wolbers' with competing causes. A higher risk means an earlier event.

    As in R's `concordance`: an event tied with a censoring is a comparable pair, two events at one
    time are not, and tied risks count a half.
    """
    outcomes = censor_competing_at_infinity(validate_outcomes(time, event, entry))
    return _compute_concordance_or_nan(
        count_harrell_pairs(outcomes, _validate_risk(risk, len(outcomes.time)))
    )


def uno_c(
    time: ArrayLike,
    event: ArrayLike,
    risk: ArrayLike,
    horizon: float,
    *,
    entry: ArrayLike | None = None,
    covariates: ArrayLike | None = None,
) -> float:
    """Uno's C: Harrell's pairs for events up to and including `horizon`, weighted 1/G(T-)².

    G is the Kaplan–Meier curve of censoring in this sample.
    """
    test = _build_test_set(time, event, entry, covariates)
    if not horizon > 0:
        raise InputError(f"horizon must be a positive time, not {horizon}")
    scores = _validate_risk(risk, len(test))
    try:
        scored, rows = test.select_followable(horizon)
    except UndefinedMetricError:
        return math.nan
    return _compute_concordance_or_nan(count_uno_pairs(scored, scores[rows], horizon))


def auc(
    time: ArrayLike,
    event: ArrayLike,
    risk: ArrayLike,
    times: ArrayLike,
    *,
    entry: ArrayLike | None = None,
    covariates: ArrayLike | None = None,
) -> Floats:
    """The cumulative/dynamic AUC at each of `times`, with IPCW.

    `risk` is a score per patient, or a column of predicted risks per time; higher means an earlier
    event.
    """
    scores = validate_numbers(risk, "risk")
    if scores.ndim == 1:
        scores = np.repeat(scores[:, None], np.size(times), axis=1)
    test = _build_test_set(time, event, entry, covariates)
    return _evaluate_at_times("auc", test, -scores, times, _validate_matrix)[:, 0]


def brier_score(
    time: ArrayLike,
    event: ArrayLike,
    survival: ArrayLike,
    times: ArrayLike,
    *,
    entry: ArrayLike | None = None,
    covariates: ArrayLike | None = None,
) -> Floats:
    """The Brier score at each time.

    As in R's `pec`: an event by t weighs 1/G(T-) and a patient followed beyond t weighs 1/G(t),
    where G is the Kaplan–Meier curve of censoring in this sample. Where follow-up ends at t, those
    censored then are the survivors. NaN for later times, when nobody's survival is known.
    """
    test = _build_test_set(time, event, entry, covariates)
    return _evaluate_at_times("brier", test, survival, times)[:, 0]


def ipa(
    time: ArrayLike,
    event: ArrayLike,
    survival: ArrayLike,
    times: ArrayLike,
    *,
    entry: ArrayLike | None = None,
    covariates: ArrayLike | None = None,
) -> Floats:
    """1 − the Brier score over that of the sample's own observed risk, at each time."""
    test = _build_test_set(time, event, entry, covariates)
    return _evaluate_at_times("ipa", test, survival, times)[:, 0]


def observed_expected(
    time: ArrayLike,
    event: ArrayLike,
    survival: ArrayLike,
    times: ArrayLike,
    *,
    entry: ArrayLike | None = None,
    covariates: ArrayLike | None = None,
) -> Floats:
    """The Kaplan–Meier or Aalen–Johansen risk over the mean predicted risk, at each time."""
    test = _build_test_set(time, event, entry, covariates)
    return _evaluate_at_times("observed_expected", test, survival, times)[:, 0]


def calibration_slope(
    time: ArrayLike,
    event: ArrayLike,
    survival: ArrayLike,
    times: ArrayLike,
    *,
    entry: ArrayLike | None = None,
    covariates: ArrayLike | None = None,
) -> Floats:
    """The slope of the outcome by each time on cloglog of the predicted risk."""
    test = _build_test_set(time, event, entry, covariates)
    return _evaluate_at_times("calibration_slope", test, survival, times)[:, 0]


def ici(
    time: ArrayLike,
    event: ArrayLike,
    survival: ArrayLike,
    times: ArrayLike,
    *,
    entry: ArrayLike | None = None,
    covariates: ArrayLike | None = None,
) -> Floats:
    """The integrated calibration index at each time."""
    test = _build_test_set(time, event, entry, covariates)
    return _evaluate_at_times("ici", test, survival, times)[:, 0]


def net_benefit(
    time: ArrayLike,
    event: ArrayLike,
    survival: ArrayLike,
    times: ArrayLike,
    thresholds: ArrayLike,
    *,
    entry: ArrayLike | None = None,
    covariates: ArrayLike | None = None,
) -> Floats:
    """The net benefit at each risk threshold, with shape (time_count, threshold_count)."""
    distinct_thresholds, threshold_indices = np.unique(
        validate_numbers(thresholds, "thresholds"), return_inverse=True
    )
    if not len(distinct_thresholds):
        raise InputError("thresholds must hold at least one risk")
    settings = {"metric": "net_benefit", "thresholds": distinct_thresholds.tolist()}
    test = _build_test_set(time, event, entry, covariates)
    return _evaluate_at_times(settings, test, survival, times)[:, threshold_indices.ravel()]


def risk_error(survival: ArrayLike, true_survival: ArrayLike) -> Floats:
    """The mean absolute distance from the true risk, for each column."""
    true_curves = validate_numbers(true_survival, "true_survival")
    patient_count = len(np.atleast_1d(true_curves))
    shape = (patient_count, true_curves.size // max(patient_count, 1))
    return np.abs(_validate_curves(survival, shape) - _validate_curves(true_curves, shape)).mean(
        axis=0
    )


def _validate_matrix(values: ArrayLike, shape: tuple[int, int]) -> Floats:
    columns = validate_numbers(values, "survival")
    if columns.ndim == 1 and shape[1] == 1:
        columns = columns[:, None]
    if columns.shape != shape:
        raise InputError(
            f"predictions must have a row per patient and a column per time, {shape}, "
            f"not {columns.shape}"
        )
    return columns


def _validate_curves(values: ArrayLike, shape: tuple[int, int]) -> Floats:
    curves = _validate_matrix(values, shape)
    if (
        curves.min(initial=0) < -PROBABILITY_TOLERANCE
        or curves.max(initial=1) > 1 + PROBABILITY_TOLERANCE
    ):
        raise InputError("survival must hold probabilities, between 0 and 1")
    return curves.clip(0, 1)


def _build_test_set(
    time: ArrayLike, event: ArrayLike, entry: ArrayLike | None, covariates: ArrayLike | None
) -> EvaluationSet:
    outcomes = validate_outcomes(time, event, entry)
    values = np.empty((len(outcomes), 0))
    if covariates is not None:
        values = np.column_stack([validate_numbers(covariates, "covariates")])
    if values.ndim != 2 or len(values) != len(outcomes):
        raise InputError(
            f"covariates must have a row for each of {len(outcomes)} times, not {values.shape}"
        )
    names = tuple(map(str, range(values.shape[1])))
    data = SurvivalData(covariates=Covariates(values=values, names=names), outcomes=outcomes)
    has_predictors = names or entry is not None
    return EvaluationSet(data, np.inf, censoring=CensoringModel(data) if has_predictors else None)


def _evaluate_at_times(
    settings: object,
    test: EvaluationSet,
    predictions: ArrayLike,
    times: ArrayLike,
    validate_predictions: Callable[[ArrayLike, tuple[int, int]], Floats] = _validate_curves,
) -> Floats:
    metric, grid = parse_metric(settings), validate_times(times)
    assert isinstance(metric, MetricAtTimes)
    columns = validate_predictions(predictions, (len(test), len(grid))).T
    values = np.full((len(grid), len(metric.list_columns())), np.nan)
    for k in range(len(grid) if len(test) else 0):
        try:
            scored, rows = test.select_followable(grid[k])
            values[k] = metric.compute_scores_at(scored, columns[k][rows], grid[k])
        except UndefinedMetricError:
            values[k] = np.nan
    return values


def _validate_risk(risk: ArrayLike, patient_count: int) -> Floats:
    scores = validate_numbers(risk, "risk")
    if scores.shape not in ((patient_count,), (patient_count, 1)):
        raise InputError(
            f"risk must have a value for each of {patient_count} times, not {scores.shape}"
        )
    return scores.ravel()


def _compute_concordance_or_nan(pairs: PairCounts) -> float:
    return pairs[0] / pairs[1] if pairs[1] else math.nan
