"""Proportional hazards: ties, strata, Breslow's estimator, and predictions from f(x)."""

from copy import copy
from functools import partial
from typing import Literal, Self

import numpy as np

from nnsurv_sim.core.data import Covariates, Floats, Ints, Outcomes
from nnsurv_sim.core.errors import FitError, attribute_to_key
from nnsurv_sim.core.nonparametric import StepFunction
from nnsurv_sim.core.risk_sets import RiskSets, build_risk_sets
from nnsurv_sim.kernels.hazards import accumulate_log_sum_exp, compute_log_risk_sums
from nnsurv_sim.kernels.linalg import pad_rows
from nnsurv_sim.kernels.objectives import compute_loss
from nnsurv_sim.kernels.objectives.truncated_partial_likelihood import (
    make_truncated_partial_likelihood,
)
from nnsurv_sim.methods.base import Lazy, MethodOptions
from nnsurv_sim.methods.restricted_mean import compute_restricted_mean_risk, make_restriction_grid
from nnsurv_sim.methods.terms import get_covariate_columns

MAX_EXPONENT = 350.0


def compute_log_denominators(risk_sets: RiskSets, log_hazard: Floats, efron: bool) -> Floats:
    """Return log D of each event in one stratum, in the order of `risk_sets`.

    D = Σ_{at risk} exp(f) − φ Σ_{tied events} exp(f), with φ = 0 unless `efron`.
    """
    log_hazard = log_hazard[risk_sets.order]
    if risk_sets.entry_index is not None:
        likelihood = make_truncated_partial_likelihood(risk_sets, efron)
        outputs, no_biases = pad_rows(log_hazard[None]), np.zeros(0)
        compute_loss(likelihood, outputs, no_biases, np.empty_like(outputs), no_biases)
        return np.log(likelihood.denominator[risk_sets.event]) + log_hazard.max()
    return compute_log_risk_sums(risk_sets.time, risk_sets.event, log_hazard, efron)


class BreslowBaseline:
    """Breslow's baseline cumulative hazard H0(t), stored on the log scale to avoid overflow.

    It is right-continuous, and constant after the last event. Ties follow Efron's rule unless the
    coefficients follow Breslow's, as in R's `survfit`. Breslow's rule understates the hazard.
    """

    def __init__(self, event_times: Floats, log_at_risk: Floats) -> None:
        """H0(t) = Σ_{events at or before t} 1 / D. `event_times` is sorted."""
        log_cumulative_hazard = np.concatenate([[-np.inf], accumulate_log_sum_exp(-log_at_risk)])
        self._log_hazard = StepFunction(event_times, log_cumulative_hazard)
        self._centre = (
            -(log_cumulative_hazard[1] + log_cumulative_hazard[-1]) / 2 if len(event_times) else 0.0
        )

    @classmethod
    def fit(cls, risk_sets: RiskSets, log_hazard: Floats, efron: bool = True) -> Self:
        """Estimate H0 for one stratum. `log_hazard` is f(x), in the outcomes' row order."""
        event_times = risk_sets.time[risk_sets.event][::-1].copy()
        return cls(event_times, compute_log_denominators(risk_sets, log_hazard, efron)[::-1])

    @np.errstate(over="ignore")
    def compute_cumulative_hazard(self, log_hazard: Floats, times: Floats) -> Floats:
        """Return H0(t) exp(`log_hazard`), with shape (patient_count, time_count)."""
        hazard = log_hazard[:, None] + self._log_hazard.evaluate_at(times)
        return np.exp(hazard, out=hazard)

    def compute_survival(self, log_hazard: Floats, times: Floats) -> Floats:
        """Return the survival probabilities, as (patient_count, time_count) in Fortran order."""
        # The product H0(t) · exp f needs half the exponentials. Centring prevents overflow.
        hazard_ratios = np.exp(np.minimum(log_hazard - self._centre, MAX_EXPONENT))
        baseline = np.exp(
            np.minimum(self._log_hazard.evaluate_at(times) + self._centre, MAX_EXPONENT)
        )
        curves = np.multiply.outer(-baseline, hazard_ratios)
        return np.exp(curves, out=curves).T


class TiesOptions(MethodOptions):
    ties: Literal["efron", "breslow"] = "efron"
    """How tied event times enter the partial likelihood and the baseline hazard."""


class StrataOptions(TiesOptions):
    strata: tuple[str, ...] = ()
    """Covariates whose combinations of values each get their own baseline hazard."""

    def check_covariates(self, covariates: Covariates) -> None:
        with attribute_to_key("strata"):
            self.get_strata_columns(covariates)

    def get_strata_columns(self, covariates: Covariates) -> list[int]:
        names = (
            column for name in self.strata for column in get_covariate_columns(name, covariates)
        )
        return [covariates.names.index(name) for name in names]


class Strata:
    """The distinct combinations of values of `columns` in the training set, in sorted order."""

    def __init__(self, columns: list[int], train: Covariates) -> None:
        self.columns, self._levels = columns, np.unique(train.values[:, columns], axis=0)

    def get_levels(self) -> Floats:
        """Return the values of `columns`, with one row per stratum."""
        return self._levels

    def assign_strata(self, covariates: Covariates) -> Ints:
        """Return each row's stratum index. Raise FitError for a stratum unseen in training."""
        values = np.vstack([self._levels, covariates.values[:, self.columns]])
        levels, stratum = np.unique(values, axis=0, return_inverse=True)
        if len(levels) > len(self._levels):
            raise FitError("a patient is in a stratum that the training set does not have")
        return stratum.ravel()[len(self._levels) :]


class ProportionalHazards:
    """h(t | x) = h0(t) exp f(x). A patient's scores are f(x) and, with strata, their stratum."""

    def __init__(
        self, outcomes: Outcomes, fitted: Lazy[Floats], stratum: Ints | None, efron: bool = True
    ) -> None:
        """`fitted` is f(x) on the training set."""
        self._baselines = Lazy(partial(_fit_baselines, outcomes, fitted, stratum, efron))
        self._restriction_grid = None
        if stratum is not None:
            self._restriction_grid = make_restriction_grid(
                outcomes.time, outcomes.time[outcomes.event]
            )

    @property
    def baselines(self) -> list[BreslowBaseline]:
        return self._baselines.value

    def replace_baselines(self, baselines: list[BreslowBaseline]) -> Self:
        result = copy(self)
        result._baselines = Lazy(baselines.copy)
        return result

    def compute_risk(self, scores: Floats) -> Floats:
        if self._restriction_grid is None:
            return scores[:, 0]
        return compute_restricted_mean_risk(
            partial(self.compute_survival, scores), self._restriction_grid
        )

    def compute_survival(self, scores: Floats, times: Floats) -> Floats:
        if self._restriction_grid is None:
            return self.baselines[0].compute_survival(scores[:, 0], times)
        curves = np.empty((len(scores), len(times)))
        for baseline, rows in zip(
            self.baselines, group_rows_by_stratum(scores[:, 1].astype(int)), strict=False
        ):
            curves[rows] = baseline.compute_survival(scores[rows, 0], times)
        return curves


def _fit_baselines(
    outcomes: Outcomes, fitted: Lazy[Floats], stratum: Ints | None, efron: bool
) -> list[BreslowBaseline]:
    if stratum is None:
        return [BreslowBaseline.fit(build_risk_sets(outcomes), fitted.value, efron)]
    return [
        BreslowBaseline.fit(build_risk_sets(outcomes.select_rows(rows)), fitted.value[rows], efron)
        for rows in group_rows_by_stratum(stratum)
    ]


def group_rows_by_stratum(stratum: Ints) -> list[Ints]:
    """Return the row indices of each stratum, up to the highest stratum index present."""
    return np.split(np.argsort(stratum, kind="stable"), np.cumsum(np.bincount(stratum))[:-1])
