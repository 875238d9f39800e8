"""Prediction error: against observed outcomes (Brier score), or against the true curves.

The Brier score uses inverse probability of censoring weights (IPCW); see evaluation_set.py.
"""

import numpy as np

from nnsurv_sim.core.data import Floats
from nnsurv_sim.core.prediction import Prediction, make_chunk_slices
from nnsurv_sim.kernels.linalg import as_c_array
from nnsurv_sim.kernels.metrics import (
    sum_brier_errors,
    sum_brier_errors_by_time,
    sum_squared_differences,
)
from nnsurv_sim.metrics.base import INTEGRATION_STEP_COUNT, MetricAtTimes, MetricUpToHorizon
from nnsurv_sim.metrics.evaluation_set import EvaluationSet, StratifiedEvaluationSet


def compute_brier_scores(test: EvaluationSet, complement: Floats, times: Floats) -> Floats:
    """Return the Brier score at each of `times`.

    `complement` is the predicted 1 − F, with shape (patient_count, time_count).
    """
    if isinstance(test, StratifiedEvaluationSet):
        case, control = test.compute_weights_by_time(times)
        return (case * complement.T**2 + control * (1 - complement.T) ** 2).mean(axis=1)
    outcomes, by_time = test.ipcw_outcomes, np.ascontiguousarray(complement.T)
    weights = test.ipcw_weight, *test.compute_survivor_weights(times)
    sums = sum_brier_errors_by_time(outcomes.time, outcomes.event, by_time, times, *weights)
    return sums / len(test)


def _compute_brier_score(test: EvaluationSet, complement: Floats, time: float) -> float:
    return sum_brier_errors(as_c_array(complement), *test.get_case_control_weights(time)) / len(
        test
    )


class Brier(MetricAtTimes):
    """Mean squared error of predicted survival at given times, with IPCW."""

    name = "brier"
    title = "Brier score"
    best = "low"
    value_range = (0.0, 1.0)
    category = "overall"

    def compute_scores_at(
        self, test: EvaluationSet, complement: Floats, time: float
    ) -> list[float]:
        return [_compute_brier_score(test, complement, time)]


class Ipa(MetricAtTimes):
    """The proportional reduction in Brier score from that of one risk for all; 0 is no gain."""

    name = "ipa"
    title = "Index of prediction accuracy"
    best = "high"
    value_range = (-np.inf, 1.0)
    category = "overall"

    def compute_scores_at(
        self, test: EvaluationSet, complement: Floats, time: float
    ) -> list[float]:
        test.require_cases_and_controls(time)
        risk = test.estimate_observed_risk(time)
        # As the weights have mean 1, the Brier score of the observed risk r is r (1 − r).
        return [1 - _compute_brier_score(test, complement, time) / (risk * (1 - risk))]


class IntegratedBrier(MetricUpToHorizon):
    """The mean of the Brier score from time 0 to the horizon."""

    name = "integrated_brier"
    title = "Integrated Brier score"
    best = "low"
    value_range = (0.0, 1.0)
    category = "overall"
    needs_curves = needs_follow_up = uses_censoring_weights = True

    def compute_scores(self, test: EvaluationSet, prediction: Prediction) -> list[float]:
        scored, rows = test.select_followable(self.get_horizon(test))
        chunk_scores = [
            compute_brier_scores(
                scored, prediction.predict_incidence_complement(times)[rows], times
            )
            for times in self.make_midpoint_chunks(test)
        ]
        return [np.concatenate(chunk_scores).mean()]


class RiskError(MetricAtTimes):
    """The mean absolute distance between the predicted and the true risk by a time."""

    name = "risk_error"
    title = "Error of risk"
    best = "low"
    value_range = (0.0, 1.0)
    category = "overall"
    needs_truth = True
    needs_follow_up = uses_censoring_weights = False

    def compute_scores_at(
        self, test: EvaluationSet, complement: Floats, time: float
    ) -> list[float]:
        true_complement = test.true_prediction.predict_incidence_complement_at(time)
        return [np.abs(complement - true_complement).mean()]


class SurvivalError(MetricUpToHorizon):
    """Root mean squared distance from the true survival curves, from time 0 to the horizon."""

    name = "survival_error"
    title = "Error of survival curves"
    best = "low"
    value_range = (0.0, 1.0)
    category = "overall"
    needs_curves = needs_truth = True

    def compute_scores(self, test: EvaluationSet, prediction: Prediction) -> list[float]:
        # The true curves are cached for other methods only if they fit in memory.
        sum_of_squares, is_cached = (
            0.0,
            len(make_chunk_slices(INTEGRATION_STEP_COUNT, len(test))) == 1,
        )
        for times in self.make_midpoint_chunks(test):
            key = tuple(times.tolist())
            true_curves = (
                test.compute_cached(_compute_true_curves, key)
                if is_cached
                else _compute_true_curves(test, key)
            )
            sum_of_squares += sum_squared_differences(
                prediction.predict_incidence_complement(times).T.ravel(), true_curves
            )
        return [np.sqrt(sum_of_squares / (INTEGRATION_STEP_COUNT * len(test)))]


def _compute_true_curves(test: EvaluationSet, times: tuple[float, ...]) -> Floats:
    return test.true_prediction.predict_incidence_complement(np.array(times)).T.ravel()
