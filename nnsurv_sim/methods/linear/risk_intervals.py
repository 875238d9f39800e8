"""Confidence intervals of a Cox model's predicted risks, as R's `survfit` gives them.

    Var H(t | x) = exp(2 x'b) [ Σ 1/D² + q' Var(b) q ],    q = Σ (x − x̄)/D

The sums are over the events up to t, and x̄ is the mean of the terms over an event's risk set,
weighted as in D. The interval is symmetric in H = −log S.

Successive values of x̄ would reveal the row of each patient who leaves the risk set. So Σ x̄/D is
stored only at intervals of MIN_POOLED_EVENTS events or more, and interpolated linearly in H0.
"""

from statistics import NormalDist

import numpy as np

from nnsurv_sim.core.data import Floats, Ints, Outcomes
from nnsurv_sim.core.nonparametric import StepFunction
from nnsurv_sim.core.risk_sets import RiskSets, build_risk_sets

MIN_POOLED_EVENTS = 5


class CumulativeHazardVariance:
    """The sums of one stratum. `matrix` has a row of terms for each patient of `outcomes`."""

    def __init__(self, matrix: Floats, coef: Floats, outcomes: Outcomes, efron: bool) -> None:
        risk_sets = build_risk_sets(outcomes)
        log_hazard = matrix @ coef
        self._coef, self._centre = coef, float(log_hazard.mean())
        weighted = np.c_[np.ones(len(matrix)), matrix] * np.exp(log_hazard - self._centre)[:, None]
        sums = _sum_over_risk_sets(risk_sets, weighted[risk_sets.order], efron)[::-1]
        steps, event_times = 1 / sums[:, 0], risk_sets.time[risk_sets.event][::-1].copy()
        self._hazard = StepFunction(event_times, np.r_[0, steps.cumsum()])
        self._variance = StepFunction(event_times, np.r_[0, np.square(steps).cumsum()])
        knots = _select_pooling_knots(event_times)
        mean_sums = np.cumsum(sums[:, 1:] * np.square(steps)[:, None], axis=0)
        self._knot_hazards = self._hazard.values[knots]
        self._knot_mean_sums = np.vstack([np.zeros(len(coef)), mean_sums])[knots]

    def compute_risk_interval(
        self, matrix: Floats, covariance: Floats, times: Floats, level: float
    ) -> Floats:
        """Return the lower and upper limits of 1 − S, with shape (2, patient_count, time_count).

        They are NaN if the stratum has fewer than MIN_POOLED_EVENTS events.
        """
        if len(self._knot_hazards) < 2:
            return np.full((2, len(matrix), len(times)), np.nan)
        hazards = self._hazard.evaluate_at(times)
        variance = np.tile(self._variance.evaluate_at(times), (len(matrix), 1))
        for k, hazard in enumerate(hazards):
            mean_sum = [np.interp(hazard, self._knot_hazards, s) for s in self._knot_mean_sums.T]
            q = hazard * matrix - mean_sum
            variance[:, k] += (q @ covariance * q).sum(axis=1)
        margin = NormalDist().inv_cdf((1 + level) / 2) * np.sqrt(variance)
        limits = np.maximum([hazards - margin, hazards + margin], 0)
        return -np.expm1(-limits * np.exp(matrix @ self._coef - self._centre)[:, None])


def _sum_over_risk_sets(risk_sets: RiskSets, values: Floats, efron: bool) -> Floats:
    """Return, for each event, the sum of the rows of `values` with the weights of D."""
    first, last, fraction = risk_sets.find_ties()
    changes = np.zeros((len(values) + 2, values.shape[1]))
    changes[1:-1] = values
    prefix_sums = changes.cumsum(axis=0)
    tied_sums = prefix_sums[last + 1] - prefix_sums[first]
    if risk_sets.entry_index is not None:
        np.subtract.at(changes, risk_sets.entry_index + 1, values)
        prefix_sums = changes.cumsum(axis=0)
    return prefix_sums[last + 1] - efron * fraction[:, None] * tied_sums


def _select_pooling_knots(event_times: Floats) -> Ints:
    """Return event counts from 0 to the total, at the ends of ties and MIN_POOLED_EVENTS apart."""
    knots, total = [0], len(event_times)
    for count in np.unique(event_times, return_counts=True)[1].cumsum().tolist():
        if count - knots[-1] >= MIN_POOLED_EVENTS and not 0 < total - count < MIN_POOLED_EVENTS:
            knots.append(count)
    return np.array(knots)
