"""The true model of a generated sample: its event-time distributions and their predictions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from nnsurv_sim.core.data import EVENT, Covariates, Floats, Ints, Outcomes
from nnsurv_sim.core.nonparametric import compute_cumulative_incidence
from nnsurv_sim.core.prediction import Prediction, make_chunk_slices

# Gauss-Legendre quadrature of the restricted mean in s, for t = horizon s^3. The substitution
# smooths a Weibull curve's steep start, and puts nodes early enough to rank high-risk patients.
_LEGENDRE_NODES, _LEGENDRE_WEIGHTS = np.polynomial.legendre.leggauss(40)
MEAN_TIMES = ((_LEGENDRE_NODES + 1) / 2) ** 3
MEAN_WEIGHTS = 1.5 * _LEGENDRE_WEIGHTS * ((_LEGENDRE_NODES + 1) / 2) ** 2
# The integration grid of a cumulative incidence, as fractions of the last time; also dense near 0.
_INCIDENCE_GRID = (np.arange(1, 200) / 200) ** 3
ROUNDING_TOLERANCE = 1e-9


class EventTimeDistribution(Protocol):
    """Each patient's event-time distribution for one cause.

    Callers suppress numpy's floating-point warnings, as infinite values are expected.
    """

    def invert_cumulative_hazard(
        self, cumulative_hazard: Floats, until: Floats | float = np.inf
    ) -> Floats:
        """Return the time at which each patient reaches `cumulative_hazard`; inf if never.

        Exp(1) draws give event times (inverse transform sampling). A time after `until` may also be
        returned as inf.
        """

    def compute_survival(self, times: Floats) -> Floats:
        """Return survival probabilities of shape (time_count, patient_count)."""

    def get_linear_predictor(self) -> Floats | None:
        """Return a risk score that orders the survival curves at all times, or None."""


CauseDistributions = Sequence[EventTimeDistribution]
"""One per cause: the event of interest, then any competing risks."""


class SubdistributionCauses(list[EventTimeDistribution]):
    """Fine and Gray's mixture. The first distribution is improper, with survival 1 − F₁.

    The others are cause-specific distributions among the patients who never have the first cause.
    """


def compute_first_events(
    distributions: CauseDistributions,
    exponential_draws: Floats,
    until: Floats | float = np.inf,
    entry_time: Floats | None = None,
) -> Outcomes:
    """Return the earliest of one independent latent event time per cause.

    This equals a draw from the summed hazards, with the cause chosen in proportion to the
    cause-specific hazards at that time. `exponential_draws` are Exp(1), of shape (cause_count,
    patient_count). `entry_time` is for patients who are known to be event-free until then.
    """
    is_mixture = isinstance(distributions, SubdistributionCauses)
    time = np.maximum(
        distributions[0].invert_cumulative_hazard(
            exponential_draws[0], np.inf if is_mixture else until
        ),
        1e-300,
    )
    cause = np.isfinite(time).view(np.int8)
    may_compete = ~cause.view(bool) if is_mixture else True
    for k in range(1, len(distributions)):
        cause_time = np.maximum(
            distributions[k].invert_cumulative_hazard(
                exponential_draws[k], np.minimum(until, time)
            ),
            1e-300,
        )
        is_first = (cause_time < time) & may_compete
        cause[is_first] = k + 1
        time = np.where(is_first, cause_time, time)
    if entry_time is not None:  # against rounding in the inversion
        time = np.maximum(time, np.nextafter(entry_time, np.inf))
    return Outcomes(time=time, cause=cause, n_causes=len(distributions), entry_time=entry_time)


def compute_event_free_survival(distributions: CauseDistributions, times: Floats) -> Floats:
    """Return the probability of no cause by `times`, with shape (time_count, patient_count)."""
    curves = distributions[0].compute_survival(times)
    if isinstance(distributions, SubdistributionCauses):
        never = _compute_limit(distributions[0])
        return curves - never * (1 - compute_event_free_survival(distributions[1:], times))
    for distribution in distributions[1:]:
        curves *= distribution.compute_survival(times)
    return curves


def _compute_limit(distribution: EventTimeDistribution) -> Floats:
    return distribution.compute_survival(np.array([1e300]))


def _compute_incidence(distributions: CauseDistributions, grid: Floats, cause: int) -> Floats:
    """Return the cumulative incidence of `cause` on `grid`, as (time_count, patient_count)."""
    if isinstance(distributions, SubdistributionCauses):
        if cause == EVENT:
            return 1 - distributions[0].compute_survival(grid)
        conditional = _compute_incidence(distributions[1:], grid, cause - 1)
        return _compute_limit(distributions[0]) * conditional
    curves = [distribution.compute_survival(grid).T for distribution in distributions]
    return compute_cumulative_incidence(curves.pop(cause - 1), curves).T


def censor_outcomes(outcomes: Outcomes, censoring_time: Floats | float) -> Outcomes:
    """Apply censoring. With entry times, `censoring_time` runs from each patient's entry."""
    if (entry_time := outcomes.entry_time) is None:
        cause = outcomes.cause * (outcomes.time <= censoring_time)
        return replace(outcomes, time=np.minimum(outcomes.time, censoring_time), cause=cause)
    is_observed = outcomes.time - entry_time <= censoring_time
    exit_time = np.maximum(entry_time + censoring_time, np.nextafter(entry_time, np.inf))
    time = np.where(is_observed, outcomes.time, exit_time)
    return replace(outcomes, time=time, cause=outcomes.cause * is_observed)


def round_up_to_step(time: Floats, step: float, min_steps: Floats | int = 0) -> Floats:
    steps = np.maximum(np.ceil(time / step - ROUNDING_TOLERANCE), min_steps) + 0.0
    decimals = 12 - int(np.log10(step))  # so that three steps of 0.1 make 0.3
    return (steps * step).round(decimals)


def round_up_times(outcomes: Outcomes, step: float) -> Outcomes:
    entry_time = 0 if outcomes.entry_time is None else outcomes.entry_time
    min_steps = np.floor(entry_time / step + ROUNDING_TOLERANCE) + 1
    return replace(outcomes, time=round_up_to_step(outcomes.time, step, min_steps))


class Marginalisation(NamedTuple):
    """A quadrature over the latent covariates, given the observed ones."""

    build_mixture: Callable[[Covariates, Ints], tuple[CauseDistributions, Floats]]
    """Maps observed covariates and patient indices to the distributions at every node (node-major),
    and their weights, of shape (node_count, patient_count).
    """
    node_count: int
    variable_count: int
    """The number of values that it holds per patient and node."""


@dataclass(frozen=True, kw_only=True)
class SampleTruth:
    """The `Truth` of one sample."""

    covariates: Covariates
    build_distributions: Callable[[Covariates, Ints | slice], CauseDistributions]
    """Maps counterfactual observed covariates and patient indices to those patients' distributions,
    conditional on their latent covariates.
    """
    distributions: CauseDistributions
    exponential_draws: Floats
    horizon: float
    censoring_is_independent: bool
    time_step: float | None = None
    entry_time: Floats | None = None
    constants: Mapping[str, Any] = field(default_factory=dict)
    marginalisation: Marginalisation | None = None
    """None if predictions are conditional on all covariates."""

    @cached_property
    def conditional(self) -> Self:
        return replace(self, marginalisation=None) if self.marginalisation else self

    def with_time_step(self, step: float) -> Self:
        """Return the truth for times that are rounded up to multiples of `step`.

        Censoring is then not independent: a patient censored within a step appears to survive it.
        """
        return replace(self, time_step=step, censoring_is_independent=False)

    @np.errstate(all="ignore")
    def get_outcomes(self, until: float = np.inf) -> Outcomes:
        last_time = until if self.entry_time is None else self.entry_time + until
        outcomes = compute_first_events(
            self.distributions, self.exponential_draws, last_time, self.entry_time
        )
        return censor_outcomes(
            round_up_times(outcomes, self.time_step) if self.time_step else outcomes, until
        )

    @cached_property
    def prediction(self) -> Prediction:
        prediction = self._build_prediction(
            self.distributions, self.covariates, np.arange(len(self.covariates))
        )
        prediction.predict_rows = lambda rows: self.predict(self.covariates.select_rows(rows), rows)
        return prediction

    def predict(self, covariates: Covariates, patients: Ints) -> Prediction:
        with np.errstate(all="ignore"):
            return self._build_prediction(
                self.build_distributions(covariates, patients), covariates, patients
            )

    def _build_prediction(
        self, distributions: CauseDistributions, covariates: Covariates, patients: Ints
    ) -> Prediction:
        @np.errstate(all="ignore")
        def predict_survival(times: Floats) -> Floats:
            compute = partial(compute_event_free_survival, times=self._round_down_times(times))
            if self.marginalisation:
                curves = self._evaluate_in_chunks(compute, covariates, patients, len(times))
                return np.minimum(curves, 1).T
            return compute(distributions).T

        @np.errstate(all="ignore")
        def predict_incidence(times: Floats, cause: int) -> Floats:
            times = self._round_down_times(times)
            grid = np.union1d(times.max(initial=0) * _INCIDENCE_GRID, times)
            return self._evaluate_in_chunks(
                lambda causes: _compute_incidence(causes, grid, cause)[grid.searchsorted(times)],
                covariates,
                patients,
                4 * len(grid),
            ).T

        @np.errstate(all="ignore")
        def predict_risk() -> Floats:
            if len(distributions) > 1:
                return predict_incidence(np.array([self.horizon]), EVENT)[:, 0]
            if self.marginalisation:
                compute, size = self._compute_mean_risk, len(MEAN_TIMES)
                return self._evaluate_in_chunks(compute, covariates, patients, size)[0]
            if (predictor := distributions[0].get_linear_predictor()) is not None:
                return predictor.copy()
            return self._compute_mean_risk(distributions, len(patients))[0]

        if len(distributions) == 1:
            return Prediction(predict_risk, predict_survival)
        prediction = Prediction(predict_risk, predict_survival, predict_incidence)
        if not (self.marginalisation or isinstance(distributions, SubdistributionCauses)):
            first_cause = [distributions[0]], covariates, patients
            prediction.cause_specific = partial(self._build_prediction, *first_cause)
        return prediction

    def _round_down_times(self, times: Floats) -> Floats:
        times = np.asarray(times, dtype=float)
        return (
            np.floor(times / self.time_step + ROUNDING_TOLERANCE) * self.time_step
            if self.time_step
            else times
        )

    def _compute_mean_risk(
        self, distributions: CauseDistributions, patient_count: int = 1
    ) -> Floats:
        """Return minus the restricted mean survival, as one row. `patient_count` bounds memory."""
        restricted_mean: Any = 0.0
        for chunk in make_chunk_slices(len(MEAN_TIMES), patient_count):
            curves = distributions[0].compute_survival(self.horizon * MEAN_TIMES[chunk])
            # A matrix product could round identical patients differently, and break their tie.
            curves *= MEAN_WEIGHTS[chunk, None]
            restricted_mean += curves.sum(axis=0, keepdims=True)
        return -self.horizon * restricted_mean

    def _evaluate_in_chunks(
        self,
        compute: Callable[[CauseDistributions], Floats],
        covariates: Covariates,
        patients: Ints,
        values_per_patient: int,
    ) -> Floats:
        """Return `compute`'s (row_count, patient_count) array, averaged over latent covariates."""
        if marginal := self.marginalisation:
            values_per_patient = (
                values_per_patient + marginal.variable_count
            ) * marginal.node_count
        chunks = []
        for rows in make_chunk_slices(len(patients), values_per_patient):
            selected = covariates.select_rows(rows), patients[rows]
            if marginal is None:
                chunks.append(compute(self.build_distributions(*selected)))
                continue
            distributions, weights = marginal.build_mixture(*selected)
            weighted = compute(distributions).reshape(-1, *weights.shape) * weights
            # Unlike sum, cumsum adds in one order for any chunk size, so equal patients stay tied.
            chunks.append(weighted.cumsum(axis=1, out=weighted)[:, -1].copy())
        return np.hstack(chunks)
