"""Nonparametric estimators: Kaplan–Meier, Aalen–Johansen and cumulative incidence.

Cause-specific survival curves S_k, with shape (patient_count, time_count) at ascending times, give
the cumulative incidence of cause k, with the same shape:

    F_k(t) = Σ_{s ≤ t} (S(s−) − S(s)) ΔH_k(s) / ΔH(s),    ΔH_k = −Δ log S_k,    ΔH = Σ_k ΔH_k

Each decrease in S is apportioned by the ΔH_k, so the incidences and the survival sum to 1.
The estimators account for left truncation, on the time scale of the outcomes.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nnsurv_sim.core.data import EVENT, Bools, Floats, Outcomes
from nnsurv_sim.core.risk_sets import RiskSets, build_risk_sets

MIN_SURVIVAL = 1e-300


class StepFunction(NamedTuple):
    """A right-continuous step function of time."""

    times: Floats
    values: Floats
    """The value before the first time, followed by the value from each time on."""

    def evaluate_at(self, times: ArrayLike) -> Floats:
        return self.values[self.times.searchsorted(times, side="right")]

    def evaluate_before(self, times: ArrayLike) -> Floats:
        return self.values[self.times.searchsorted(times, side="left")]


def estimate_product_limit(risk_sets: RiskSets, is_failure: Bools) -> StepFunction:
    """Return the Kaplan–Meier estimate for one stratum, with one step per patient.

    `is_failure` is in the order of `risk_sets`. Taking d tied failures one at a time gives the
    usual factor 1 − d/n.
    """
    factors = np.ones(len(is_failure) + 1)
    factors[1:] -= (is_failure / risk_sets.count_at_risk())[::-1]
    return StepFunction(risk_sets.time[::-1].copy(), factors.cumprod())


def estimate_survival(outcomes: Outcomes) -> StepFunction:
    """Return the Kaplan–Meier probability of being free of every cause."""
    risk_sets = build_risk_sets(outcomes)
    return estimate_product_limit(risk_sets, ~outcomes.censored[risk_sets.order])


def estimate_censoring_survival(outcomes: Outcomes) -> StepFunction:
    """Return G, the reverse Kaplan–Meier probability of being uncensored, for IPCW.

    A patient with an event is not at risk of a censoring at the same time.
    """
    risk_sets = build_risk_sets(outcomes)
    return estimate_product_limit(risk_sets, outcomes.censored[risk_sets.order])


def estimate_incidence(outcomes: Outcomes, cause: int = EVENT) -> StepFunction:
    """Return the Aalen–Johansen cumulative incidence of `cause` (with one cause, 1 − S)."""
    risk_sets = build_risk_sets(outcomes)
    times, survival = estimate_product_limit(risk_sets, ~outcomes.censored[risk_sets.order])
    increments = -np.diff(survival, prepend=1.0)
    increments[1:] *= outcomes.cause[risk_sets.order[::-1]] == cause
    return StepFunction(times, increments.cumsum())


def compute_cumulative_incidence(
    cause_survival: Floats, competing_survivals: Iterable[Floats]
) -> Floats:
    """Return F_k with S = Π_k S_k, for continuous hazards. The error is O(step²)."""
    cause_hazard = -np.log(cause_survival + MIN_SURVIVAL)
    total_hazard = cause_hazard - sum(
        np.log(curves + MIN_SURVIVAL) for curves in competing_survivals
    )
    return apportion_incidence(
        np.exp(-total_hazard), np.diff(cause_hazard, prepend=0), np.diff(total_hazard, prepend=0)
    )


def apportion_incidence(
    survival: Floats, cause_increment: Floats, total_increment: Floats
) -> Floats:
    """Return F_k from S, ΔH_k and ΔH."""
    fraction = np.divide(
        cause_increment,
        total_increment,
        out=np.zeros_like(cause_increment),
        where=total_increment != 0,
    )
    return (-np.diff(survival, prepend=1) * fraction).cumsum(axis=1).clip(0, 1)
