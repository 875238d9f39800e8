"""The predictions of a fitted method or of the true model, for a set of patients."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from nnsurv_sim.core.data import EVENT, Covariates, Floats, Ints, Outcomes

MAX_VALUES_IN_MEMORY, MAX_VALUES_IN_CACHE = 4_000_000, 40_000


class NoCurvesError(NotImplementedError):
    """The method predicts risk scores only."""


def raise_no_curves(times: Floats) -> Floats:
    raise NoCurvesError("the method gives no survival curves")


class Prediction:
    """Lazily evaluated predictions. Curves have shape (patient_count, time_count)."""

    def __init__(
        self,
        risk: Callable[[], Floats],
        survival: Callable[[Floats], Floats] = raise_no_curves,
        incidence: Callable[[Floats, int], Floats] | None = None,
        incidence_complement: Callable[[Floats], Floats] | None = None,
        *,
        cause_specific: "Callable[[], Prediction] | None" = None,
    ) -> None:
        """Wrap the functions that compute each quantity.

        `survival` is the probability of being free of every cause. `incidence` is required with
        competing risks. `incidence_complement` is an optional faster way to 1 − `incidence`.
        `cause_specific` gives the prediction of the event's own hazard, if the model has one.
        """
        self.cause_specific = cause_specific
        self.predict_rows: Callable[[Ints], Prediction] | None = None
        """Gives the prediction of some rows alone. Set only where many such calls are cheap."""
        self._risk, self.predict_survival, self._incidence = risk, survival, incidence
        self._incidence_complement = incidence_complement
        self._complement_cache: dict[float, Floats] = {}

    @cached_property
    def risk(self) -> Floats:
        """A risk score per patient; higher means an earlier event."""
        return self._risk()

    def predict_incidence(self, times: Floats, cause: int = EVENT) -> Floats:
        """Return the cumulative incidence F of `cause`: its probability by each of `times`."""
        return (
            self._incidence(times, cause) if self._incidence else 1 - self.predict_survival(times)
        )

    def predict_incidence_complement(self, times: Floats) -> Floats:
        """Return 1 − F for the event of interest. Without competing risks it equals survival."""
        if self._incidence_complement:
            return self._incidence_complement(times)
        return (
            1 - self._incidence(times, EVENT) if self._incidence else self.predict_survival(times)
        )

    def predict_incidence_complement_at(self, time: float) -> Floats:
        """Return 1 − F(time). Several metrics need it, so it is cached up to a memory limit."""
        if (complement := self._complement_cache.get(time)) is None:
            complement = self.predict_incidence_complement(np.array([time]))[:, 0]
            if len(self._complement_cache) * len(complement) < MAX_VALUES_IN_MEMORY:
                self._complement_cache[time] = complement
        return complement


class Truth(Protocol):
    """The ground truth of one simulated sample. Only metrics and the true model may use it."""

    def get_outcomes(self, until: float = np.inf) -> Outcomes:
        """Return the true outcomes, with only administrative censoring, `until` after entry."""

    @property
    def covariates(self) -> Covariates:
        """The complete covariates, before any value was set to missing."""

    @property
    def censoring_is_independent(self) -> bool:
        """Whether censoring is independent of the covariates and of the recorded event time."""

    @property
    def prediction(self) -> Prediction:
        """The true model's prediction, given the observed covariates where that is computable."""

    @property
    def conditional(self) -> "Truth":
        """The same truth with predictions that are also given the latent covariates."""

    @property
    def constants(self) -> Mapping[str, Any]:
        """The design's constants in this replicate: a float each, and an array for each block."""

    def predict(self, covariates: Covariates, patients: Ints) -> Prediction:
        """Predict for the rows `patients`, with their observed covariates set to `covariates`."""


def make_chunk_slices(
    count: int, values_per_item: int, max_values: int | None = None
) -> list[slice]:
    """Split `count` items (rows or times) into chunks of at least one item.

    A chunk holds at most `max_values` values, and at most MAX_VALUES_IN_MEMORY.
    """
    chunk_size = max(
        1, min(max_values or MAX_VALUES_IN_MEMORY, MAX_VALUES_IN_MEMORY) // max(values_per_item, 1)
    )
    if count <= chunk_size:
        return [slice(0, chunk_size)]
    return [slice(start, start + chunk_size) for start in range(0, count, chunk_size)]
