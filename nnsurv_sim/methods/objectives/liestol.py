"""Liestøl, Andersen and Andersen's discrete-time hazard model: one logistic output per interval.

    logit P(event in interval k | alive at its start, x) = bias_k + Σ_r basis_kr f_r(x)

The basis holds orthogonal polynomials in k. f_0 is shared by all intervals, and f_1 is a trend that
lets curves cross. With as many terms as intervals, each output is unconstrained.
"""

from itertools import pairwise
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from nnsurv_sim.core.data import Floats, Outcomes
from nnsurv_sim.core.errors import FitError, SettingError
from nnsurv_sim.core.nonparametric import StepFunction
from nnsurv_sim.kernels.hazards import (
    compute_breslow_steps,
    compute_interval_hazards,
    count_intervals_at_risk,
    integrate_survival,
    update_biases,
)
from nnsurv_sim.kernels.linalg import Array, get_padded_length, multiply_matrices, pad_rows
from nnsurv_sim.kernels.objectives.interval_likelihood import (
    MAX_INTERVALS,
    Intervals,
    compute_hessian_diagonal,
)
from nnsurv_sim.kernels.objectives.truncated_interval_likelihood import TruncatedIntervals
from nnsurv_sim.kernels.simd import PADDING
from nnsurv_sim.methods.base import Lazy
from nnsurv_sim.methods.objectives.base import Objective
from nnsurv_sim.methods.options import PenaltyOptions
from nnsurv_sim.methods.restricted_mean import compute_restriction_time

# The few events beyond this quantile would make a wide last interval with no survivors.
LAST_CUT_QUANTILE = 0.99
DEFAULT_INTERVALS = 12
# Later intervals hold fewer events, as few patients remain at risk. With equal counts, most of
# those would have the event in one interval, losing their order. The exponent was chosen on drawn
# designs.
CUT_SPACING_EXPONENT = 1.4
BIAS_PENALTY = 0.01  # keeps the bias finite in an interval with no events or no survivors


class LiestolOptions(PenaltyOptions):
    intervals: Annotated[int, Field(ge=1, le=MAX_INTERVALS)] | None = None
    """The number of intervals, cut at quantiles of the event times. Default: 12, or by `cuts`."""
    cuts: Annotated[tuple[float, ...], Field(min_length=1, max_length=MAX_INTERVALS)] | None = None
    """The ends of the intervals, instead of `intervals`. A leading 0 is optional."""
    proportional: bool = False
    """Whether the outputs share all weights but their biases."""
    time_degree: Annotated[int, Field(ge=1, le=MAX_INTERVALS)] | Literal["auto"] = "auto"
    """Outputs differ by a polynomial of this degree. auto: 1, or free under `penalty: 0`."""

    @model_validator(mode="after")
    def _check_intervals(self) -> Self:
        if self.cuts and self.intervals:
            raise SettingError("give either `intervals` or `cuts`, not both", "cuts")
        if self.cuts and not (
            self.interval_ends and all(a < b for a, b in pairwise((0, *self.interval_ends)))
        ):
            raise SettingError("should be positive and strictly increasing", "cuts")
        if self.proportional and self.time_degree != "auto":
            raise SettingError("does not apply with `proportional: true`", "time_degree")
        if not self.cuts and not self.intervals:
            vars(self)["intervals"] = DEFAULT_INTERVALS
        return self

    @property
    def interval_ends(self) -> tuple[float, ...]:
        return self.cuts[self.cuts[0] == 0 :] if self.cuts else ()


def compute_quantile_cuts(event_times: Floats, interval_count: int) -> Floats:
    """Return 0, then distinct quantiles of the event times. Events at 0 join the first interval."""
    positive_times = np.sort(event_times[event_times > 0])
    if not len(positive_times):
        return np.array([0.0, np.finfo(float).tiny])
    remaining_fractions = (
        np.arange(interval_count - 1, -1, -1) / interval_count
    ) ** CUT_SPACING_EXPONENT
    ranks = np.ceil((1 - remaining_fractions) * (LAST_CUT_QUANTILE * len(positive_times)) - 1e-9)
    cuts = np.concatenate([[0.0], positive_times[ranks.astype(int) - 1]])
    return cuts[np.concatenate([[True], cuts[1:] > cuts[:-1]])]


def make_polynomial_basis(event_counts: Array, term_count: int) -> Floats:
    """Return polynomials of degree 0, 1, ... in the interval index, one per column.

    They are orthonormal under the distribution of the events over the intervals (Gram–Schmidt).
    """
    weight = np.sqrt((event_counts + 0.5) / (event_counts.sum() + 0.5 * len(event_counts)))
    position = np.arange(len(event_counts)) / len(event_counts) - 0.5
    basis = [weight]
    for _ in range(1, term_count):
        polynomial = basis[-1] * position
        for lower in basis:
            polynomial = polynomial - (polynomial @ lower) * lower
        basis.append(polynomial / np.sqrt(polynomial @ polynomial))
    return (np.array(basis) / weight).T.copy()


def _estimate_interval_position(outcomes: Outcomes, hazards: Floats, cuts: Floats) -> StepFunction:
    """Return k + A_k(t), where t is in interval k, counted from 0; see `IntervalCurves`.

    `hazards` holds θ, with one row per interval and a column per patient of `outcomes`.
    """
    order = outcomes.time_order
    time, not_entered = outcomes.time[order], np.zeros(len(order))
    if (entry := outcomes.entry_time) is not None:
        latest_first = (-entry).argsort()
        sums = np.c_[np.zeros(len(hazards)), hazards[:, latest_first].cumsum(axis=1)]
        not_entered_count = (-entry[latest_first]).searchsorted(-time, "right")
        not_entered = sums[cuts[1:-1].searchsorted(time), not_entered_count]
    return StepFunction(
        *compute_breslow_steps(time, outcomes.event[order], order, hazards, cuts, not_entered)
    )


class Liestol(Objective):
    name = "intervals"
    supports_entry = True

    def __init__(self, outcomes: Outcomes, options: LiestolOptions, dtype: type) -> None:
        super().__init__(outcomes, dtype)
        time, event = outcomes.time, outcomes.event
        self.cuts = (
            np.r_[0.0, options.interval_ends]
            if options.cuts
            else compute_quantile_cuts(time[event], options.intervals or DEFAULT_INTERVALS)
        )
        interval_count = len(self.cuts) - 1
        degree = options.time_degree
        if degree == "auto":
            degree = 0 if options.proportional else interval_count if options.penalty == 0 else 1
        self.output_count = min(degree + 1, interval_count)
        self.bias_penalty = 0.0 if options.penalty == 0 else BIAS_PENALTY
        self.data = (
            self._make_likelihood()
            if outcomes.entry_time is None
            else self._make_truncated_likelihood(outcomes.entry_time)
        )
        self.diagnostics["intervals"] = interval_count

    def _make_likelihood(self) -> Intervals:
        outcomes = self.outcomes
        at_risk, survived, event_counts, at_risk_counts = count_intervals_at_risk(
            outcomes.time, outcomes.event, outcomes.time_order, self.cuts
        )
        shared_fields = self._set_up_intervals(at_risk, event_counts)
        self.starting_biases = np.log((event_counts + 0.5) / (at_risk_counts - event_counts + 0.5))
        return Intervals(survived=self.pad_row(survived[self.order]), **shared_fields)

    def _make_truncated_likelihood(self, entry: Floats) -> TruncatedIntervals:
        """Measure each patient's exposure in an interval by the Nelson–Aalen hazard.

        A rule such as the midpoint's would be biased, as entries can cluster at one end of an
        interval. With age as the time scale, all of them lie near the end of the first.
        """
        time, interval_count = self.outcomes.time, len(self.cuts) - 1
        event = self.outcomes.event & (time <= self.cuts[-1])
        unit_hazards = np.ones((interval_count, len(time)))
        position = _estimate_interval_position(self.outcomes, unit_hazards, self.cuts)
        start, end = position.evaluate_at(entry), position.evaluate_at(time)
        survived_until = np.where(event, position.evaluate_before(time), end)
        at_risk = np.minimum(np.ceil(end), interval_count)
        event_counts = np.bincount(at_risk[event].astype(int) - 1, minlength=interval_count) * 1.0
        shared_fields = self._set_up_intervals(at_risk, event_counts)

        k, order = np.arange(interval_count)[:, None], self.order
        exposure = (survived_until[order] - k).clip(0, 1) - (start[order] - k).clip(0, 1)
        (patient,) = event[order].nonzero()
        interval = at_risk[order][patient].astype(int) - 1
        event_exposure = (end - survived_until)[order][patient]
        event_exposure_sums = np.bincount(interval, event_exposure / 2, interval_count)
        rates = (event_counts + 0.5) / (exposure.sum(axis=1) + event_exposure_sums + 0.5)
        self.starting_biases = rates + np.log(-np.expm1(-rates))
        return TruncatedIntervals(
            exposure=pad_rows(exposure).astype(self.dtype),
            event_cells=np.column_stack([interval, patient]),
            event_exposure=event_exposure,
            **shared_fields,
        )

    def _set_up_intervals(self, at_risk: Array, event_counts: Array) -> dict[str, Array]:
        """Set `basis` and `order`, and return the fields that the two likelihoods share."""
        if not event_counts.any():
            raise FitError("no event falls within the intervals")
        self.basis = make_polynomial_basis(event_counts, self.output_count)
        self.order = np.argsort(-at_risk.astype(np.int8), kind="stable")
        interval_count, padded_count = len(event_counts), get_padded_length(self.patient_count)
        return {
            "at_risk": self.pad_row(at_risk[self.order]),
            "basis": self.basis.astype(self.dtype),
            "variance": np.zeros((interval_count, padded_count), self.dtype),
            "residual_sums": np.zeros((interval_count, PADDING), self.dtype),
        }

    def get_hessian_diagonal(self) -> Array:
        return compute_hessian_diagonal(self.data)

    def compute_bias_shift(self, intercepts: Floats) -> Floats:
        return self.basis @ intercepts

    def compute_derivatives(
        self, outputs: Array, biases: Array, effective_parameters: float
    ) -> tuple[Array, Array]:
        update_biases(self.data, outputs, biases)
        return super().compute_derivatives(outputs, biases, effective_parameters)

    def make_predictor(self, biases: Floats, fitted: Lazy[Floats]) -> "IntervalCurves":
        outcomes = self.outcomes.select_rows(self.order)
        return IntervalCurves(self.cuts, self.basis, biases, outcomes, fitted.value)


class IntervalCurves:
    """Survival curves from the event probability of each interval.

        H(t | x) = Σ_k θ_k(x) A_k(t),    θ_k(x) = −log(1 − P(event in interval k | x))

    A_k increases from 0 to 1 across interval k, in Breslow steps. Curves therefore drop at the
    observed event times, including time 0 and tied times. After the last cut the steps continue
    until the last event.
    """

    def __init__(
        self, cuts: Floats, basis: Floats, biases: Floats, outcomes: Outcomes, fitted: Floats
    ) -> None:
        """`fitted` holds the training outputs, as (output_count, patients of `outcomes`)."""
        self.cuts, self.basis, self._biases = cuts, basis, biases
        hazards = self._compute_hazards(fitted)
        times, positions = self._interval_position = _estimate_interval_position(
            outcomes, hazards, cuts
        )

        # For the restricted mean: each interval's duration before the restriction time, and its
        # mean A_k.
        # Follow-up after the last cut counts as one more interval.
        interval_count, restriction_time = len(basis), compute_restriction_time(outcomes.time)
        edges = np.concatenate([[0], np.minimum(times, restriction_time), [restriction_time]])
        durations = edges[1:] - edges[:-1]
        interval = np.minimum(positions.astype(int), interval_count)
        self._durations = np.bincount(interval, durations, interval_count + 1)
        fraction_integrals = np.bincount(
            interval, durations * (positions - interval), interval_count + 1
        )
        self._mean_fractions = fraction_integrals / np.maximum(self._durations, 1e-300)

    def _compute_hazards(self, outputs: Floats, interval_count: int | None = None) -> Floats:
        """Return θ of the first `interval_count` intervals (default: all), one row each."""
        return compute_interval_hazards(
            pad_rows(outputs), self.basis[:interval_count], self._biases
        )

    def compute_risk(self, scores: Floats) -> Floats:
        """Return minus the restricted mean, with each interval's survival at its mean A_k."""
        return -integrate_survival(
            self._compute_hazards(scores.T), self._durations, self._mean_fractions
        )[: len(scores)]

    def compute_survival(self, scores: Floats, times: Floats) -> Floats:
        fractions = self._interval_position.evaluate_at(times)[:, None] - np.arange(len(self.basis))
        fractions[:, :-1] = np.minimum(fractions[:, :-1], 1)
        started_count = max(int(np.count_nonzero(fractions.max(axis=0, initial=0))), 1)
        hazards = self._compute_hazards(scores.T, started_count)
        curves = multiply_matrices(-np.maximum(fractions[:, :started_count], 0), hazards)
        return np.exp(curves, out=curves)[:, : len(scores)].T
