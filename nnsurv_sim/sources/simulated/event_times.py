"""One cause's event-time model: a hazard model or an accelerated failure time (AFT) model.

Distributions with a closed form are here. Those with time-varying effects are in `time_varying`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from pydantic import model_validator
from scipy.special import expit, ndtr, ndtri_exp

from nnsurv_sim.core.data import Floats
from nnsurv_sim.core.errors import SettingError
from nnsurv_sim.core.expressions import Expression
from nnsurv_sim.core.prediction import MAX_VALUES_IN_CACHE, make_chunk_slices
from nnsurv_sim.core.settings import Settings
from nnsurv_sim.sources.parameters import LOGARITHM, ONE, POSITIVE, Values, evaluate_parameter
from nnsurv_sim.sources.simulated.baselines import AnyBaseline, HazardShape
from nnsurv_sim.sources.simulated.time_varying import Mesh, TimeVaryingEffects
from nnsurv_sim.sources.truth import EventTimeDistribution


@dataclass(frozen=True)
class ConstantEffects:
    """H(t | x) = exp(level(x)) A(t). Hazards are proportional if all patients share A."""

    level: Floats
    shape: HazardShape

    def invert_cumulative_hazard(
        self, cumulative_hazard: Floats, until: Floats | float = np.inf
    ) -> Floats:
        return self.shape.invert_log_cumulative(np.log(cumulative_hazard) - self.level)

    def compute_survival(self, times: Floats) -> Floats:
        curves = np.empty((len(times), len(self.level)))
        for chunk in make_chunk_slices(len(times), len(self.level), MAX_VALUES_IN_CACHE):
            hazard = curves[chunk]
            np.add(self.shape.compute_log_cumulative(times[chunk, None]), self.level, out=hazard)
            np.exp(np.negative(np.exp(hazard, out=hazard), out=hazard), out=hazard)
        return curves

    def get_linear_predictor(self) -> Floats | None:
        return self.level if self.shape.is_shared else None


# For each error distribution: its survival function and its inverse cumulative hazard.
_ERROR_FUNCTIONS: dict[str, tuple[Callable[..., Floats], Callable[..., Floats]]] = {
    "normal": (lambda e: ndtr(-e), lambda h: -ndtri_exp(-h)),
    "logistic": (lambda e: expit(-e), lambda h: np.log(np.expm1(h))),
    "gumbel": (lambda e: np.exp(-np.exp(e)), np.log),
}


class ErrorDistribution(Settings):
    """The error of an accelerated failure time model. `gumbel` is that of minima, as in R."""

    distribution: Literal["normal", "logistic", "gumbel"]
    scale: Expression = ONE

    @model_validator(mode="before")
    @classmethod
    def _expand_name_shorthand(cls, raw_value: Any) -> Any:
        return {"distribution": raw_value} if isinstance(raw_value, str) else raw_value


@dataclass(frozen=True)
class AcceleratedFailureTime:
    """log T = location(x) + scale(x) error."""

    location: Floats
    scale: Floats
    error: str

    def invert_cumulative_hazard(
        self, cumulative_hazard: Floats, until: Floats | float = np.inf
    ) -> Floats:
        return np.exp(
            self.location + self.scale * _ERROR_FUNCTIONS[self.error][1](cumulative_hazard)
        )

    def compute_survival(self, times: Floats) -> Floats:
        residuals = (np.log(times[:, None]) - self.location) / self.scale
        return _ERROR_FUNCTIONS[self.error][0](residuals)

    def get_linear_predictor(self) -> Floats | None:
        return -self.location if self.scale.ndim == 0 else None


REPLACED_BY = {"log_time": ("log_hazard", "baseline"), "log_hazard": ("log_time", "error")}
"""The keys that are removed when `vary` or `test` switches to the other type of model."""


class EventModel(Settings):
    log_hazard: Expression | None = None
    """The log hazard ratio. It may use t, the time."""
    baseline: AnyBaseline | None = None
    """The hazard where log_hazard is 0. Default: a unit exponential."""
    log_time: Expression | None = None
    """In place of log_hazard: the location of the log event time."""
    error: ErrorDistribution | None = None
    """The error term that is added to log_time. Default: a standard normal."""

    @model_validator(mode="before")
    @classmethod
    def _set_default_distribution(cls, raw_value: Any) -> Any:
        if not isinstance(raw_value, dict):
            return raw_value
        if raw_value.get("log_time") is None:
            return raw_value | {"baseline": raw_value.get("baseline") or "exponential"}
        return raw_value | {"error": raw_value.get("error") or "normal"}

    @model_validator(mode="after")
    def _validate_model_type(self) -> Self:
        hazard, time = (self.log_hazard, self.baseline), (self.log_time, self.error)
        if self.log_hazard is None and self.log_time is None:
            raise SettingError("this key is required, unless log_time is given", "log_hazard")
        if not ((all(hazard) and not any(time)) or (all(time) and not any(hazard))):
            raise SettingError("give log_hazard with baseline, or log_time with error, not both")
        return self

    @property
    def uses_time(self) -> bool:
        return self.log_hazard is not None and "t" in self.log_hazard.names

    def build_distribution(
        self, values: Values, patient_count: int, mesh: Mesh
    ) -> EventTimeDistribution:
        """Return the event-time distributions of the patients whose covariates are `values`."""
        if self.log_time and self.error:
            location = evaluate_parameter(self.log_time, values, LOGARITHM, "log_time")
            scale = evaluate_parameter(self.error.scale, values, POSITIVE, "error", "scale")
            return AcceleratedFailureTime(
                np.broadcast_to(location, patient_count), scale, self.error.distribution
            )
        assert self.log_hazard
        assert self.baseline
        if self.uses_time:
            return TimeVaryingEffects(self.log_hazard, self.baseline, values, patient_count, mesh)
        level, shape = self.baseline.compute_level_and_shape(values)
        level = level + evaluate_parameter(self.log_hazard, values, LOGARITHM, "log_hazard")
        return ConstantEffects(np.broadcast_to(level, patient_count), shape)
