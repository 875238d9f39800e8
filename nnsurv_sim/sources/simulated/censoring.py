"""Censoring distributions. A censoring time is `scale` times a draw from a unit distribution."""

from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import SerializeAsAny, model_validator

from nnsurv_sim.core.data import Floats
from nnsurv_sim.core.errors import SettingError
from nnsurv_sim.core.expressions import Expression
from nnsurv_sim.core.settings import Count, Positive, Proportion, Settings
from nnsurv_sim.sources.parameters import (
    LOGARITHM,
    Values,
    evaluate_parameter,
    make_distribution_validator,
)


class Censoring(Settings):
    """Censoring at the fixed time `scale`. Subclasses override the unit distribution."""

    distribution: str
    end_time: Positive | None = None
    """The time of administrative censoring, in addition to any other censoring."""

    @property
    def end(self) -> float:
        return self.end_time or np.inf

    @property
    def runs_from_origin(self) -> bool:
        return False

    def get_target_proportion(self, n_train: int) -> float | None:
        """Return the censoring proportion that the scale must be solved for, or None."""
        return None

    def get_specified_scale(self) -> float:
        return np.inf

    def get_last_time(self, scale: float) -> float:
        """Return the time at which all remaining patients are censored; inf if there is none."""
        return min(scale, self.end)

    def compute_hazard_ratio(self, values: Values) -> Floats:
        return np.asarray(1.0)

    def invert_unit_hazard(self, cumulative_hazard: Floats) -> Floats:
        """Return the time at which the unit distribution reaches `cumulative_hazard`."""
        return np.ones_like(cumulative_hazard)

    def compute_unit_hazard(self, time: Floats) -> Floats:
        """Return the cumulative hazard, -log P(C >= time), for a scale of 1."""
        return np.where(time > 1, np.inf, 0.0)

    def compute_survival(self, time: Floats, scale: float, hazard_ratio: Floats) -> Floats:
        """Return P(C >= time | x), including administrative censoring."""
        hazard = self.compute_unit_hazard(np.minimum(time, 1e300) / scale) * hazard_ratio
        return np.exp(-hazard) * (time <= self.end) * (time < np.inf)


class NoCensoring(Censoring):
    distribution: Literal["none"]


class AtEvent(Censoring):
    """Records each event as a censoring, at the event's own time, with `probability`."""

    distribution: Literal["at_event"]
    probability: Proportion

    def compute_survival(self, time: Floats, scale: float, hazard_ratio: Floats) -> Floats:
        return (1 - self.probability) * super().compute_survival(time, scale, hazard_ratio)


class _Scaled(Censoring):
    proportion: Proportion | None = None
    """The population's proportion of censored patients, administrative censoring included."""
    scale: Positive | None = None

    amount_keys: ClassVar[tuple[str, ...]] = ("proportion", "scale")
    end_time_suffices: ClassVar[bool] = False

    @model_validator(mode="after")
    def _validate_amount(self) -> Self:
        specified_keys = [key for key in self.amount_keys if getattr(self, key) is not None]
        if len(specified_keys) > 1:
            raise SettingError(f"give {specified_keys[0]} or {specified_keys[1]}, not both")
        if not specified_keys and not (self.end_time_suffices and self.end_time):
            raise SettingError(f"needs {' or '.join(self.amount_keys)}")
        return self

    def get_target_proportion(self, n_train: int) -> float | None:
        return self.proportion

    def get_specified_scale(self) -> float:
        return self.scale or np.inf


class Fixed(_Scaled):
    """Type I censoring: all patients are followed until the time `scale`."""

    distribution: Literal["fixed"]
    end_time_suffices: ClassVar[bool] = True


class Events(_Scaled):
    """Type II censoring: follow-up stops at a number of events; in a test set, pro rata."""

    distribution: Literal["events"]
    events: Count | None = None
    """The number of events in the training set. `scale` means the same here."""

    amount_keys: ClassVar[tuple[str, ...]] = ("proportion", "events", "scale")

    def get_target_proportion(self, n_train: int) -> float:
        if self.proportion is not None:
            return self.proportion
        events = self.events or self.scale or 0
        if events > n_train or events % 1:
            raise SettingError(f"cannot stop at {events:g} events among {n_train} patients")
        return 1 - events / n_train

    def find_stop_time(self, event_time: Floats, scale: float, n_train: int) -> float:
        """Return the time at which one sample's follow-up stops. Events of any cause count."""
        event_count = max(1, int((1 - self.get_target_proportion(n_train)) * len(event_time) + 0.5))
        first_times = np.sort(event_time[np.isfinite(event_time)])[:event_count]
        if len(first_times) == event_count:
            return float(first_times[-1])
        # Too few finite event times: stop at end_time, or else at the last event.
        return self.end_time or float(first_times[-1] if len(first_times) else scale)


class Random(_Scaled):
    log_hazard: Expression | None = None
    """Makes censoring depend on covariates, with proportional hazards."""
    since: Literal["entry", "origin"] | None = None
    """With `origin`, it runs from time 0, and hides a patient whom it censors before entry."""

    @model_validator(mode="after")
    def _validate_origin(self) -> Self:
        if self.runs_from_origin and self.scale is None:
            raise SettingError("origin needs a scale in place of a proportion", "since")
        return self

    @property
    def runs_from_origin(self) -> bool:
        return self.since == "origin"

    def get_last_time(self, scale: float) -> float:
        return self.end

    def compute_hazard_ratio(self, values: Values) -> Floats:
        if self.log_hazard is None:
            return np.asarray(1.0)
        return np.exp(
            evaluate_parameter(self.log_hazard, values, LOGARITHM, "censoring", "log_hazard")
        )


class Exponential(Random):
    distribution: Literal["exponential"]

    def invert_unit_hazard(self, cumulative_hazard: Floats) -> Floats:
        return cumulative_hazard

    def compute_unit_hazard(self, time: Floats) -> Floats:
        return time


class Weibull(Random):
    distribution: Literal["weibull"]
    shape: Positive

    def invert_unit_hazard(self, cumulative_hazard: Floats) -> Floats:
        return cumulative_hazard ** (1 / self.shape)

    def compute_unit_hazard(self, time: Floats) -> Floats:
        return time**self.shape


class Uniform(Random):
    """Between 0 and the scale."""

    distribution: Literal["uniform"]

    def invert_unit_hazard(self, cumulative_hazard: Floats) -> Floats:
        return -np.expm1(-cumulative_hazard)

    def compute_unit_hazard(self, time: Floats) -> Floats:
        return -np.log1p(-np.minimum(time, 1))


CENSORING: dict[str, type[Censoring]] = {
    "exponential": Exponential,
    "uniform": Uniform,
    "weibull": Weibull,
    "fixed": Fixed,
    "events": Events,
    "at_event": AtEvent,
    "none": NoCensoring,
}
AnyCensoring = Annotated[SerializeAsAny[Censoring], make_distribution_validator(CENSORING)]
