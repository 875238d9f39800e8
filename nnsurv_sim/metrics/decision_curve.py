"""Net benefit (decision curve analysis) of treating patients whose predicted risk F exceeds p.

P(F > p) × (r − (1 − r) p / (1 − p)),    r = the observed risk among those with F > p
"""

from collections.abc import Iterable
from typing import Annotated, Self

import numpy as np
from pydantic import Field, field_validator

from nnsurv_sim.core.data import Floats
from nnsurv_sim.core.prediction import Prediction
from nnsurv_sim.core.settings import Proportion
from nnsurv_sim.metrics.base import Column, MetricAtTimes, format_positional
from nnsurv_sim.metrics.evaluation_set import EvaluationSet

CURVE_THRESHOLDS = np.arange(1, 100) / 100


class NetBenefit(MetricAtTimes):
    """True positives less weighted false positives per patient, when treating above a threshold."""

    name = "net_benefit"
    title = "Net benefit"
    best = "high"
    value_range = (-np.inf, 1.0)
    category = "decisions"

    thresholds: Annotated[
        tuple[Annotated[Proportion, Field(gt=0)], ...], Field(max_length=100)
    ] = ()
    """Risks between 0 and 1. Each gives a column, such as net_benefit_0.2. Default: the observed
    risk, at which treating all and treating none are equally good."""

    @field_validator("thresholds")
    @classmethod
    def _sort_thresholds(cls, thresholds: tuple[float, ...]) -> tuple[float, ...]:
        return tuple(sorted(set(thresholds)))

    def list_columns_per_time(self) -> list[Column]:
        if not self.thresholds:
            return [Column(self.name, f"{self.title} above the observed risk")]
        labels = map(format_positional, self.thresholds)
        return [Column(f"{self.name}_{p}", f"{self.title} above a risk of {p}") for p in labels]

    def select_column(self, column: str) -> Self:
        if not self.thresholds:
            return super().select_column(column)
        index = [candidate.name for candidate in self.list_columns()].index(column) % len(
            self.thresholds
        )
        return (
            super()
            .select_column(column)
            .model_copy(update={"thresholds": (self.thresholds[index],)})
        )

    def compute_scores_at(
        self, test: EvaluationSet, complement: Floats, time: float
    ) -> list[float]:
        thresholds = self.thresholds or (test.estimate_observed_risk(time),)
        if not self.thresholds:
            test.require_cases_and_controls(time)
        return _compute_net_benefits(test, 1 - complement, time, thresholds)

    def compute_curves(self, test: EvaluationSet, prediction: Prediction) -> dict[str, Floats]:
        """Return the decision curve: the thresholds, the net benefit at each, and that of
        treat-all.
        """
        time = self.get_first_time(test)
        test, complement = self.select_scored(test, prediction, time)
        benefits = _compute_net_benefits(test, 1 - complement, time, CURVE_THRESHOLDS)
        treat_all = _compute_benefit_per_treated(
            test.estimate_observed_risk(time), CURVE_THRESHOLDS
        )
        return {"decision": np.concatenate([CURVE_THRESHOLDS, benefits, treat_all])}


def _compute_benefit_per_treated(risk: float, threshold: float | Floats) -> Floats:
    return np.asarray(risk - (1 - risk) * threshold / (1 - threshold))


def _compute_net_benefits(
    test: EvaluationSet, risk: Floats, time: float, thresholds: Iterable[float]
) -> list[float]:
    benefits = []
    for threshold in thresholds:
        treated = risk > threshold + 1e-12  # 1 − 0.7 must not exceed 0.3 through rounding error
        observed = test.estimate_observed_risk(time, treated)
        benefits.append(
            float(treated.mean() * _compute_benefit_per_treated(observed, threshold)) + 0.0
        )
    return benefits
