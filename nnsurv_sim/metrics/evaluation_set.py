"""The test set of a replicate, with its inverse probability of censoring weights (IPCW).

G is the Kaplan–Meier estimate of the censoring survival function. At time t, a patient with any
cause at T ≤ t has weight 1/G(T−), a patient followed beyond t has weight 1/G(t), and a patient
censored earlier has weight 0. If censoring depends on covariates, G is conditional on them
(censoring.py). With left truncation, times are measured from entry (entry.py).
"""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from nnsurv_sim.core.data import (
    Bools,
    Covariates,
    Floats,
    Ints,
    Outcomes,
    RowSelector,
    SurvivalData,
)
from nnsurv_sim.core.nonparametric import (
    StepFunction,
    estimate_censoring_survival,
    estimate_incidence,
)
from nnsurv_sim.core.prediction import Prediction, Truth
from nnsurv_sim.metrics.censoring import (
    CensoringModel,
    CensoringStrata,
    compute_min_follow_up,
    find_follow_up_end,
)
from nnsurv_sim.metrics.entry import condition_on_entry, measure_from_entry

T = TypeVar("T")


class UndefinedMetricError(Exception):
    """A metric has no value for this sample or method. The message is the reason."""


class CaseControlWeights(NamedTuple):
    """Each patient's IPCW weight as a case and as a control at one time; 0 if censored by then."""

    case: Floats
    control: Floats


class EvaluationSet:
    """A test set and its cached computations, shared by all methods and metrics of a replicate."""

    def __init__(
        self,
        data: SurvivalData,
        horizon: float,
        truth: Truth | None = None,
        censoring: CensoringModel | None = None,
    ) -> None:
        """`censoring` is the model of the table that `data` is drawn from, for real data."""
        self.data, self.covariates, self.recorded_outcomes = data, data.covariates, data.outcomes
        self.outcomes = measure_from_entry(data.outcomes)
        """On the scale of time since entry, unlike `recorded_outcomes`."""
        self.horizon, self.truth, self.censoring = horizon, truth, censoring
        self._last_conditioned: tuple[Prediction, Prediction] | None = None
        self._cache: dict[Hashable, Any] = {}

    @classmethod
    def from_outcomes(cls, outcomes: Outcomes) -> Self:
        no_covariates = Covariates(values=np.empty((len(outcomes), 0)), names=())
        return cls(SurvivalData(covariates=no_covariates, outcomes=outcomes), np.inf)

    def __len__(self) -> int:
        return len(self.outcomes)

    def compute_cached(self, compute: Callable[..., T], *arguments: Hashable) -> T:
        """Return `compute(self, *arguments)`, evaluated once and then cached."""
        key = (compute, arguments)
        if key not in self._cache:
            self._cache[key] = compute(self, *arguments)
        return self._cache[key]

    def require_truth(self) -> Truth:
        if self.truth is None:
            raise UndefinedMetricError("the truth is known only for simulated data")
        return self.truth

    def condition_on_entry(self, prediction: Prediction) -> Prediction:
        """Return `prediction` on the time scale of `outcomes`. The last result is cached."""
        if (entry_time := self.recorded_outcomes.entry_time) is None:
            return prediction
        if not self._last_conditioned or self._last_conditioned[0] is not prediction:
            conditional = condition_on_entry(prediction, entry_time, self.outcomes.n_causes)
            self._last_conditioned = prediction, conditional
        return self._last_conditioned[1]

    @cached_property
    def true_prediction(self) -> Prediction:
        """The true model's prediction, on the time scale of `outcomes`."""
        return self.condition_on_entry(self.require_truth().prediction)

    def select_followable(self, time: float) -> tuple["EvaluationSet", RowSelector]:
        """Return the patients who can be followed to `time`, with their weights, and their rows."""
        if not self.censoring or not (strata := self.censoring.stratify(time)):
            return self, slice(None)
        return self.compute_cached(_select_followable, strata, time)

    @cached_property
    def follow_up_end(self) -> float:
        return find_follow_up_end(self.outcomes)

    def require_follow_up(self, time: float) -> None:
        if time > self.follow_up_end:
            raise UndefinedMetricError(f"follow-up in the test set ends before time {time:g}")

    def require_cases_and_controls(self, time: float) -> None:
        if not 0 < self.estimate_observed_risk(time) < 1 - 1e-12:
            raise UndefinedMetricError(
                f"the test set needs both cases and controls at time {time:g}"
            )

    @cached_property
    def ipcw_outcomes(self) -> Outcomes:
        """The outcomes to which Kaplan–Meier IPCW weights are applied.

        If a design's censoring depends on covariates, those weights are biased, and even the true
        weights fail for patients who are almost never followed. The true event times are then used.
        """
        if self.truth is None or self.truth.censoring_is_independent:
            return self.outcomes
        return measure_from_entry(self.truth.get_outcomes(self.follow_up_end))

    @cached_property
    def censoring_survival(self) -> StepFunction:
        """G, the Kaplan–Meier estimate of the probability of remaining uncensored."""
        return estimate_censoring_survival(self.ipcw_outcomes)

    @cached_property
    def ipcw_weight(self) -> Floats:
        """Each patient's IPCW weight at exit: 1/G(T−) after any cause, and 0 if censored."""
        outcomes = self.ipcw_outcomes
        return ~outcomes.censored / self.censoring_survival.evaluate_before(outcomes.time)

    def compute_survivor_weights(self, times: Floats) -> tuple[Floats, Floats]:
        """Return, for each of `times`, a survivor's minimum follow-up time and IPCW weight."""
        self.require_follow_up(times.max(initial=0))
        alive_from = compute_min_follow_up(times, self.follow_up_end)
        return alive_from, 1 / self.censoring_survival.evaluate_before(alive_from)

    def get_case_control_weights(self, time: float) -> CaseControlWeights:
        """Return the weights at `time`. A patient with an earlier competing cause is a control."""
        return self.compute_cached(_compute_case_control_weights, time)

    def estimate_observed_risk(self, time: float, subset: Bools | None = None) -> float:
        """Return the Aalen–Johansen (with one cause, Kaplan–Meier) risk by `time` in `subset`."""
        return (
            self.compute_cached(_estimate_observed_risk, time)
            if subset is None
            else _estimate_observed_risk(self, time, subset)
        )


class PopulationEvaluationSet(EvaluationSet):
    """Weights each patient as a case by their true risk, and as a control by its complement.

    A metric at a time then has the same expectation, without the sampling noise of the outcomes.
    """

    def get_case_control_weights(self, time: float) -> CaseControlWeights:
        complement = self._weighting_prediction.predict_incidence_complement_at(time)
        return CaseControlWeights(1 - complement, complement)

    @cached_property
    def _weighting_prediction(self) -> Prediction:
        """Missingness can reveal a latent covariate to a method, so it is then conditioned on."""
        truth = self.require_truth()
        if self.covariates.may_have_missing and truth.conditional is not truth:
            return self.condition_on_entry(truth.conditional.prediction)
        return self.true_prediction

    def estimate_observed_risk(self, time: float, subset: Bools | None = None) -> float:
        risks = self.get_case_control_weights(time).case[slice(None) if subset is None else subset]
        return float(risks.sum() / max(len(risks), 1))


class StratifiedEvaluationSet(EvaluationSet):
    """Followable patients, weighted by G(· | x). Each time's weights are normalised to mean 1."""

    def __init__(
        self, data: SurvivalData, horizon: float, strata: CensoringStrata, stratum: Ints
    ) -> None:
        super().__init__(data, horizon)
        self.strata, self.stratum = strata, stratum

    @cached_property
    def ipcw_weight(self) -> Floats:
        survival = self.strata.evaluate_before(self.outcomes.time, self.stratum)
        return np.divide(~self.outcomes.censored, survival, np.zeros(len(self)), where=survival > 0)

    def get_case_control_weights(self, time: float) -> CaseControlWeights:
        case, control = self.compute_weights_by_time(np.array([time]))
        return CaseControlWeights(case[0], control[0])

    def compute_weights_by_time(self, times: Floats) -> CaseControlWeights:
        """Return weights of shape (time_count, patient_count)."""
        self.require_follow_up(times.max())
        alive_from = compute_min_follow_up(times, self.strata.follow_up_end)
        survival = self.strata.evaluate_for_survivors(times).T
        weight = (1 / np.where(survival > 0, survival, np.inf))[:, self.stratum]
        case, control = _assign_weights(self, times[:, None], alive_from[:, None], weight)
        if not (mean := (case + control).mean(axis=1, keepdims=True)).all():
            time = times[mean.argmin()]
            raise UndefinedMetricError(f"every test patient is censored by time {time:g}")
        return CaseControlWeights(case / mean, control / mean)

    def estimate_observed_risk(self, time: float, subset: Bools | None = None) -> float:
        weights = self.compute_cached(StratifiedEvaluationSet.get_case_control_weights, time)
        case, control = (w[slice(None) if subset is None else subset].sum() for w in weights)
        return float(case / (case + control)) if case else 0.0


def _select_followable(
    test: EvaluationSet, strata: CensoringStrata, time: float
) -> tuple[EvaluationSet, Bools]:
    stratum = strata.assign_strata(test.covariates, test.recorded_outcomes.entry_time)
    if not (rows := strata.is_followable[stratum]).any():
        raise UndefinedMetricError(f"no test patient can be followed to time {time:g}")
    data = replace(test.data, outcomes=test.outcomes).select_rows(rows)
    return StratifiedEvaluationSet(data, test.horizon, strata, stratum[rows]), rows


def _compute_case_control_weights(test: EvaluationSet, time: float) -> CaseControlWeights:
    (alive_from,), (weight,) = test.compute_survivor_weights(np.array([time]))
    return _assign_weights(test, time, alive_from, weight)


def _assign_weights(
    test: EvaluationSet,
    time: Floats | float,
    alive_from: Floats | float,
    survivor_weight: Floats | float,
) -> CaseControlWeights:
    outcomes = test.ipcw_outcomes
    exit_weight = test.ipcw_weight * (outcomes.time <= time)
    is_alive = (outcomes.time >= alive_from) & (exit_weight == 0)
    return CaseControlWeights(
        exit_weight * outcomes.event, exit_weight * outcomes.competing + survivor_weight * is_alive
    )


def _estimate_observed_risk(test: EvaluationSet, time: float, subset: Bools | None = None) -> float:
    test.get_case_control_weights(time)  # raises for a time after the end of follow-up
    outcomes = test.ipcw_outcomes if subset is None else test.ipcw_outcomes.select_rows(subset)
    return float(estimate_incidence(outcomes).evaluate_at(time))
