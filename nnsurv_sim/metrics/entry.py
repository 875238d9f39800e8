"""Left truncation: follow-up and predictions from each patient's entry time e.

A metric at t scores the risk within t of entry, among those who are free of every cause at entry:

    (F(e + t) − F(e)) / S(e)        with one cause, 1 − S(e + t) / S(e)

On that time scale nobody is truncated, so the usual censoring weights apply.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from nnsurv_sim.core.data import EVENT, Floats, Outcomes, RowSelector
from nnsurv_sim.core.nonparametric import MIN_SURVIVAL
from nnsurv_sim.core.prediction import Prediction, make_chunk_slices

MAX_EXACT_TIMES, KNOT_COUNT, BLOCK_SIZE = 5_000, 1_000, 100
SIGNIFICANT_DIGITS = 12  # so that 65.3 − 60.3 equals 5, and 60.3 + 5 is not before 65.3


def measure_from_entry(outcomes: Outcomes) -> Outcomes:
    """Return the outcomes on the scale of time since entry, which has no truncation."""
    if outcomes.entry_time is None:
        return outcomes
    scale = outcomes.time.max(where=np.isfinite(outcomes.time), initial=0) or 1
    time = (outcomes.time - outcomes.entry_time).round(SIGNIFICANT_DIGITS - int(np.log10(scale)))
    return replace(outcomes, time=time, entry_time=None)


class ConditionalPrediction(Prediction):
    """Curves over time since entry, with the risk scores of `unconditional`."""

    def __init__(self, unconditional: Prediction, curves: Prediction) -> None:
        super().__init__(
            lambda: unconditional.risk,
            curves.predict_survival,
            curves.predict_incidence,
            curves.predict_incidence_complement,
        )
        self.unconditional = unconditional


def condition_on_entry(prediction: Prediction, entry_time: Floats, cause_count: int) -> Prediction:
    """Return `prediction` given survival to `entry_time`, unless it is conditional already."""
    if isinstance(prediction, ConditionalPrediction):
        return prediction
    curves = _CurvesFromEntry(prediction, entry_time)
    incidence = curves.predict_incidence if cause_count > 1 else None
    conditional = ConditionalPrediction(
        prediction, Prediction(lambda: prediction.risk, curves.predict_survival, incidence)
    )
    if cause_specific := prediction.cause_specific:
        conditional.cause_specific = lambda: condition_on_entry(cause_specific(), entry_time, 1)
    return conditional


class _CurvesFromEntry:
    def __init__(self, prediction: Prediction, entry_time: Floats) -> None:
        self._prediction, self._entry_time = prediction, entry_time[:, None]
        self._incidence_at_entry: dict[int, Floats] = {}

    @cached_property
    def _blocks(self) -> list[tuple[RowSelector, Prediction]]:
        """Blocks of patients with similar entry times. They make the cost linear in n."""
        if not (predict_rows := self._prediction.predict_rows):
            return [(slice(None), self._prediction)]
        order = self._entry_time[:, 0].argsort(kind="stable")
        blocks = np.array_split(order, max(len(order) // BLOCK_SIZE, 1))
        return [(rows, predict_rows(rows)) for rows in blocks]

    def _evaluate_after_entry(self, times: Floats, cause: int | None) -> Floats:
        """Return the incidence of `cause`, or S if that is None, at each entry time + `times`."""
        values = np.empty((len(self._entry_time), len(times)))
        for rows, prediction in self._blocks:
            predict: Callable[[Floats], Floats] = prediction.predict_survival
            if cause is not None:
                predict = partial(prediction.predict_incidence, cause=cause)
            values[rows] = _evaluate_per_patient(predict, self._entry_time[rows] + times)
        return values

    @cached_property
    def _survival_at_entry(self) -> Floats:
        return np.maximum(self._evaluate_after_entry(np.zeros(1), None), MIN_SURVIVAL)

    def predict_survival(self, times: Floats) -> Floats:
        return np.minimum(self._evaluate_after_entry(times, None) / self._survival_at_entry, 1)

    def predict_incidence(self, times: Floats, cause: int = EVENT) -> Floats:
        if cause not in self._incidence_at_entry:
            self._incidence_at_entry[cause] = self._evaluate_after_entry(np.zeros(1), cause)
        later = self._evaluate_after_entry(times, cause)
        return ((later - self._incidence_at_entry[cause]) / self._survival_at_entry).clip(0, 1)


def _evaluate_per_patient(predict_curves: Callable[[Floats], Floats], times: Floats) -> Floats:
    """Return each patient's curve at that patient's own row of `times`.

    `predict_curves` evaluates every patient at every time, so the exact cost is quadratic. Above
    MAX_EXACT_TIMES distinct times, curves are interpolated between KNOT_COUNT of their quantiles.
    """
    times = times * (1 + 10.0**-SIGNIFICANT_DIGITS)
    knots = np.unique(times)
    if len(knots) > MAX_EXACT_TIMES:
        # Cosine spacing keeps the knots close in the tails, where times are sparse.
        positions = (1 - np.cos(np.linspace(0, np.pi, KNOT_COUNT))) / 2 * (len(knots) - 1)
        knots = knots[np.unique(positions.round().astype(int))]
    position = np.interp(times, knots, np.arange(len(knots)))
    left = position.astype(int)
    values, rows = np.zeros(times.shape), np.indices(times.shape)[0]
    neighbours = (left, 1 - (position - left)), (left + 1, position - left)
    for chunk in make_chunk_slices(len(knots), len(times)):
        curves = predict_curves(knots[chunk])
        for index, weight in neighbours:
            is_used = (index >= chunk.start) & (index < chunk.stop) & (weight > 0)
            values[is_used] += weight[is_used] * curves[rows[is_used], index[is_used] - chunk.start]
    return values
