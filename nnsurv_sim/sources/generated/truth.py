"""The truth of a sample from a user's generator: the functions that it returned."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd

from nnsurv_sim.core.data import EVENT, Covariates, Floats, Ints, Outcomes
from nnsurv_sim.core.errors import FitError, InputError
from nnsurv_sim.core.prediction import Prediction
from nnsurv_sim.sources.generated.frames import OPTIONAL_COLUMNS, FrameCodec, GeneratorOutput
from nnsurv_sim.sources.generated.functions import UserGenerator
from nnsurv_sim.sources.truth import MEAN_TIMES, MEAN_WEIGHTS

PROBABILITY_TOLERANCE = 1e-6


@dataclass(frozen=True)
class GeneratedTruth:
    generator: UserGenerator
    output: GeneratorOutput
    codec: FrameCodec
    frame: pd.DataFrame
    covariates: Covariates
    horizon: float
    censoring_is_independent: bool = True
    """The uncensored times are unknown, so a model of censoring allows for any dependence."""

    @property
    def conditional(self) -> Self:
        return self

    @property
    def constants(self) -> Mapping[str, Any]:
        return self.generator.options

    def get_outcomes(self, until: float = np.inf) -> Outcomes:
        raise FitError("a generator does not give the uncensored times")

    @cached_property
    def prediction(self) -> Prediction:
        return self.predict(self.covariates, np.arange(len(self.covariates)))

    def predict(self, covariates: Covariates, patients: Ints) -> Prediction:
        frame = self.codec.decode_covariates(covariates, self.frame)
        for name in self.frame.columns.intersection(OPTIONAL_COLUMNS):
            frame[name] = self.frame[name].array[patients]
        survival = partial(self._evaluate_function, "true_survival", frame)

        def predict_incidence(times: Floats, cause: int) -> Floats:
            if cause != EVENT:
                raise FitError("true_incidence gives the event of interest only")
            return self._evaluate_function("true_incidence", frame, times)

        if self.codec.cause_count > 1:
            return Prediction(
                lambda: predict_incidence(np.array([self.horizon]), EVENT)[:, 0],
                survival,
                predict_incidence,
            )
        return Prediction(
            lambda: -self.horizon * (survival(self.horizon * MEAN_TIMES) * MEAN_WEIGHTS).sum(1),
            survival,
        )

    def _evaluate_function(self, name: str, frame: pd.DataFrame, times: Floats) -> Floats:
        times = np.array(times, dtype=float)
        result = self.generator.call_returned_function(
            getattr(self.output, name), frame.copy(), times.copy()
        )
        shape = len(frame), len(times)
        try:
            curves = np.array(result, dtype=float, order="C")
        except (TypeError, ValueError):
            raise InputError(f"{name} should return a matrix of numbers") from None
        if curves.ndim == 1 and min(shape) == 1 and curves.size == max(shape):
            curves = curves.reshape(shape)
        if curves.shape != shape:
            raise InputError(
                f"{name} should return a row per patient and a column per time, {shape}, "
                f"not {curves.shape}"
            )
        if not np.all(np.abs(curves - 0.5) <= 0.5 + PROBABILITY_TOLERANCE):
            raise InputError(f"{name} gives values that are missing or outside 0 to 1")
        steps = np.diff(curves[:, times.argsort()]) * (1 if name == "true_survival" else -1)
        if np.any(steps > PROBABILITY_TOLERANCE):
            direction = "rises" if name == "true_survival" else "falls"
            raise InputError(f"{name} {direction} over time for some patients")
        return curves.clip(0, 1)
