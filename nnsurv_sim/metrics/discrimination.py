"""Discrimination: concordance indices and the cumulative/dynamic AUC.

A C-index is the proportion of comparable pairs of patients that a prediction ranks correctly. A
patient with a competing cause never has the event, and so is comparable with every case, whichever
came first (Wolbers). The AUC at t is the probability that a case by t has a higher predicted risk
than a control. Tied predictions count one half. With left truncation, Harrell's C compares a case
only with patients who had entered before the case's event.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nnsurv_sim.core.data import Bools, Floats, Ints, Outcomes
from nnsurv_sim.core.prediction import NoCurvesError, Prediction, make_chunk_slices
from nnsurv_sim.core.risk_sets import build_risk_sets
from nnsurv_sim.kernels.linalg import as_c_array
from nnsurv_sim.kernels.metrics import count_competing_pairs, count_pairs, count_pairs_at_event_time
from nnsurv_sim.metrics.base import Metric, MetricAtTimes, MetricUpToHorizon
from nnsurv_sim.metrics.entry import ConditionalPrediction
from nnsurv_sim.metrics.evaluation_set import (
    EvaluationSet,
    StratifiedEvaluationSet,
    UndefinedMetricError,
)

MAX_EXACT_PATIENTS, TIME_BLOCK_COUNT = 5_000, 400

PairCounts = tuple[float, float]
"""The weighted numbers of concordant and of comparable pairs."""


class HarrellC(Metric):
    """The proportion of comparable pairs ranked correctly. It depends on the censoring."""

    name = "harrell_c"
    title = "Harrell's C"
    best = "high"
    value_range = (0.0, 1.0)
    category = "discrimination"

    def compute_scores(self, test: EvaluationSet, prediction: Prediction) -> list[float]:
        return _compute_concordance(
            count_harrell_pairs(test.compute_cached(_get_observed_outcomes), prediction.risk)
        )


class UncensoredC(Metric):
    """Harrell's C on the true event times, which compares across levels of censoring."""

    name = "uncensored_c"
    title = "Uncensored C"
    best = "high"
    value_range = (0.0, 1.0)
    category = "discrimination"
    needs_truth = True

    def compute_scores(self, test: EvaluationSet, prediction: Prediction) -> list[float]:
        return _compute_concordance(
            count_harrell_pairs(test.compute_cached(_get_uncensored_outcomes), prediction.risk)
        )


class UnoC(MetricUpToHorizon):
    """Concordance up to the horizon, with inverse probability of censoring weights (IPCW)."""

    name = "uno_c"
    title = "Uno's C"
    best = "high"
    value_range = (0.0, 1.0)
    category = "discrimination"
    uses_censoring_weights = True

    def compute_scores(self, test: EvaluationSet, prediction: Prediction) -> list[float]:
        """With left truncation, rank by the risk within the horizon, which depends on entry."""
        horizon, risk = self.get_horizon(test), prediction.risk
        if isinstance(prediction, ConditionalPrediction):
            risk = -prediction.predict_incidence_complement_at(horizon)
        scored, rows = test.select_followable(horizon)
        return _compute_concordance(count_uno_pairs(scored, risk[rows], horizon))


def censor_competing_at_infinity(outcomes: Outcomes) -> Outcomes:
    """Censor competing causes at infinity, which makes them comparable with every case."""
    if outcomes.n_causes == 1:
        return outcomes
    time = np.where(outcomes.competing, np.inf, outcomes.time)
    return replace(outcomes, time=time, cause=outcomes.event, n_causes=1)


def count_harrell_pairs(outcomes: Outcomes, risk: Floats) -> PairCounts:
    time, event, risk = outcomes.time, outcomes.event, as_c_array(risk)
    weight = event.astype(float)
    pairs = count_pairs(time, event, weight, risk, outcomes.time_order, risk.argsort())
    if outcomes.entry_time is None:
        return pairs
    # Those who enter at or after an event are the ones it would be comparable with if they were
    # censored at entry.
    cases = _PairMembers(time[event], event[event], risk[event])
    entrants = _PairMembers(outcomes.entry_time, np.zeros_like(event), risk)
    late_pairs = _count_pairs_between(cases, weight[event], entrants)
    return pairs[0] - late_pairs[0], pairs[1] - late_pairs[1]


class _PairMembers(NamedTuple):
    time: Floats
    event: Bools
    risk: Floats

    def select_rows(self, rows: Bools) -> "_PairMembers":
        return _PairMembers(self.time[rows], self.event[rows], self.risk[rows])


def _count_pairs_between(cases: _PairMembers, weight: Floats, others: _PairMembers) -> PairCounts:
    """Count the comparable pairs of one of `cases`, with its `weight`, and one of `others`."""

    def count_within(time: Floats, event: Bools, risk: Floats) -> PairCounts:
        padded = np.append(weight, np.zeros(len(time) - len(weight)))
        return count_pairs(time, event, padded, risk, time.argsort(), risk.argsort())

    columns: list[Any] = [np.concatenate(pair) for pair in zip(cases, others, strict=True)]
    pooled = count_within(*columns)
    among_cases = count_within(*cases)
    return pooled[0] - among_cases[0], pooled[1] - among_cases[1]


def _count_stratified_pairs(
    test: StratifiedEvaluationSet, risk: Floats, case_weight: Floats
) -> PairCounts:
    """Weight a pair by the product of both patients' 1/G(T− | x), at the case's time T."""
    patients = _PairMembers(test.outcomes.time, test.outcomes.event, risk)
    cases, totals = patients.select_rows(case_weight > 0), np.zeros(2)
    for k in np.unique(test.stratum):
        survival = test.strata.survival[k].evaluate_before(cases.time)
        weight = case_weight[case_weight > 0] / np.where(survival > 0, survival, np.inf)
        others = patients.select_rows(test.stratum == k)
        totals += _count_pairs_between(cases, weight, others)
    return totals[0], totals[1]


def count_uno_pairs(test: EvaluationSet, risk: Floats, horizon: float) -> PairCounts:
    """Count the pairs whose case has the event by `horizon`, with IPCW.

    A pair's weight is 1/G(T−)² at the case's time T. If the other patient had an earlier competing
    cause, it is the product of 1/G(T−) at both times.
    """
    outcomes, risk = test.ipcw_outcomes, as_c_array(risk)
    time, time_order = outcomes.time, outcomes.time_order
    case_weight = test.ipcw_weight * (outcomes.event & (time <= horizon))
    if isinstance(test, StratifiedEvaluationSet):
        concordant, comparable = _count_stratified_pairs(test, risk, case_weight)
    else:
        concordant, comparable = count_pairs(
            time, outcomes.event, case_weight**2, risk, time_order, risk.argsort()
        )
    if outcomes.n_causes == 1:
        return concordant, comparable
    competing_weight, rank = (
        test.ipcw_weight * outcomes.competing,
        np.unique(risk, return_inverse=True)[1],
    )
    extra_concordant, extra_comparable = count_competing_pairs(
        time, case_weight, competing_weight, rank, time_order
    )
    return concordant + extra_concordant, comparable + extra_comparable


def _get_observed_outcomes(test: EvaluationSet) -> Outcomes:
    return censor_competing_at_infinity(test.recorded_outcomes)


def _get_uncensored_outcomes(test: EvaluationSet) -> Outcomes:
    return censor_competing_at_infinity(test.require_truth().get_outcomes())


def _compute_concordance(pairs: PairCounts) -> list[float]:
    if not pairs[1]:
        raise UndefinedMetricError("no pair of patients is comparable")
    return [pairs[0] / pairs[1]]


class AntoliniC(Metric):
    """Concordance of predicted survival at the earlier event's time, so curves may cross."""

    name = "antolini_c"
    title = "Antolini's C"
    best = "high"
    value_range = (0.0, 1.0)
    category = "discrimination"
    needs_curves = True
    allows_causes = False

    def compute_scores(self, test: EvaluationSet, prediction: Prediction) -> list[float]:
        blocks, concordant, comparable = test.compute_cached(_make_time_blocks), 0.0, 0.0
        for chunk in make_chunk_slices(len(blocks.events), 8 * len(test)):
            curves = np.ascontiguousarray(
                prediction.predict_incidence_complement(blocks.last_time[chunk]).T
            )
            for events, survival in zip(blocks.events[chunk], curves, strict=True):
                by_survival = events[survival[blocks.order[events]].argsort()]
                pairs = count_pairs_at_event_time(
                    survival, blocks.order, by_survival, blocks.first_later
                )
                concordant, comparable = concordant + pairs[0], comparable + pairs[1]
        return _compute_concordance((concordant, comparable))


class _TimeBlocks(NamedTuple):
    """Event times, grouped into blocks that share one evaluation of the curves."""

    order: Ints
    """Row indices by time, with events before tied censorings. Other indices refer to this order.
    """
    first_later: Ints
    """For each event, the index of the first patient who is comparable with it."""
    events: list[Ints]
    last_time: Floats


def _make_time_blocks(test: EvaluationSet) -> _TimeBlocks:
    """Group the event times for Antolini's C.

    Exact counting needs every patient's curve at every event time. With more than
    MAX_EXACT_PATIENTS patients, neighbouring event times form TIME_BLOCK_COUNT blocks, so the cost
    is O(n log n). The exact times always determine which pairs are comparable.
    """
    order = build_risk_sets(test.outcomes).order[::-1].copy()
    time, events = test.outcomes.time[order], np.flatnonzero(test.outcomes.event[order])
    times, starts, tie_counts = np.unique(time[events], return_index=True, return_counts=True)
    first_later = np.zeros(len(test), np.int64)
    first_later[events] = np.repeat(events[starts] + tie_counts, tie_counts)
    block_count = (
        len(times) if len(test) <= MAX_EXACT_PATIENTS else min(len(times), TIME_BLOCK_COUNT)
    )
    edges = np.arange(block_count + 1) * len(times) // max(block_count, 1)
    members = np.split(events, starts[edges[:-1]])[1:]
    return _TimeBlocks(order, first_later, members, times[edges[1:] - 1])


class Auc(MetricAtTimes):
    """The time-dependent area under the ROC curve for the event by a time, with IPCW."""

    name = "auc"
    title = "AUC"
    best = "high"
    value_range = (0.0, 1.0)
    category = "discrimination"
    needs_curves = False

    def predict_at(self, prediction: Prediction, time: float) -> Floats:
        """Fall back on the risk score for a method without curves, as only ranks matter."""
        try:
            return prediction.predict_incidence_complement_at(time)
        except NoCurvesError:
            if isinstance(prediction, ConditionalPrediction):
                raise  # a score does not say how the risk depends on the entry time
            return -prediction.risk

    def compute_scores_at(
        self, test: EvaluationSet, complement: Floats, time: float
    ) -> list[float]:
        rank = np.unique(complement, return_inverse=True)[1]
        cases, controls = (
            np.bincount(rank, weight) for weight in test.get_case_control_weights(time)
        )
        if not (pair_weight := cases.sum() * controls.sum()):
            raise UndefinedMetricError(
                f"the test set needs both cases and controls at time {time:g}"
            )
        return [controls @ (cases.cumsum() - cases / 2) / pair_weight]
