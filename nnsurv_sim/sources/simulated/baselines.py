"""Baseline hazards, each factored into a level and a shape: H0(t) = exp(level) A(t)."""

from abc import abstractmethod
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Literal, Protocol, Self

import numpy as np
from pydantic import Field, SerializeAsAny, model_validator
from scipy.special import exprel

from nnsurv_sim.core.data import Floats
from nnsurv_sim.core.errors import SettingError
from nnsurv_sim.core.expressions import Expression
from nnsurv_sim.core.settings import Positive, Settings
from nnsurv_sim.sources.parameters import (
    FINITE,
    NON_NEGATIVE,
    ONE,
    POSITIVE,
    Constraint,
    Values,
    evaluate_parameter,
    make_distribution_validator,
)

_OPEN_PROBABILITY = Constraint("between 0 and 1", lambda x: (x > 0) & (x < 1))
_MAX_PPF_HAZARD = 10.0  # beyond it, 1 − S loses precision


class HazardShape(Protocol):
    """The function A(t). Patients are on the last axis of every array."""

    @property
    def is_shared(self) -> bool:
        """Whether A is the same for all patients."""

    def compute_log_cumulative(self, time: Floats) -> Floats: ...

    def invert_log_cumulative(self, log_cumulative: Floats) -> Floats:
        """Return t such that log A(t) = `log_cumulative`; inf if there is none."""

    def compute_log_derivative(self, time: Floats, log_time: Floats) -> Floats:
        """Return log dA/dt."""


@dataclass(frozen=True)
class _PowerShape:
    """A(t) = t^shape."""

    shape: Floats

    @property
    def is_shared(self) -> bool:
        return self.shape.ndim == 0

    def compute_log_cumulative(self, time: Floats) -> Floats:
        return self.shape * np.log(time)

    def invert_log_cumulative(self, log_cumulative: Floats) -> Floats:
        return np.exp(log_cumulative / self.shape)

    def compute_log_derivative(self, time: Floats, log_time: Floats) -> Floats:
        return np.log(self.shape) + (self.shape - 1) * log_time


@dataclass(frozen=True)
class _GompertzShape:
    """A(t) = (exp(shape t) - 1) / shape, which is t for a shape of 0."""

    shape: Floats

    @property
    def is_shared(self) -> bool:
        return self.shape.ndim == 0

    def compute_log_cumulative(self, time: Floats) -> Floats:
        return np.log(time * exprel(self.shape * time))

    def invert_log_cumulative(self, log_cumulative: Floats) -> Floats:
        cumulative = np.exp(log_cumulative)
        time = np.log1p(np.maximum(self.shape * cumulative, -1)) / self.shape
        return np.where(self.shape == 0, cumulative, time)

    def compute_log_derivative(self, time: Floats, log_time: Floats) -> Floats:
        return self.shape * time


@dataclass(frozen=True)
class _PiecewiseShape:
    """A(t) is piecewise linear, with slope `hazards[k]` from `starts[k]`."""

    starts: Floats
    hazards: Floats
    is_shared: bool = True

    @property
    def _cumulative_at_starts(self) -> Floats:
        return np.append(0.0, np.cumsum(self.hazards[:-1] * np.diff(self.starts)))

    def compute_log_cumulative(self, time: Floats) -> Floats:
        k = np.searchsorted(self.starts[1:], time)
        return np.log(self._cumulative_at_starts[k] + self.hazards[k] * (time - self.starts[k]))

    def invert_log_cumulative(self, log_cumulative: Floats) -> Floats:
        cumulative = np.exp(log_cumulative)
        k = np.searchsorted(self._cumulative_at_starts[1:], cumulative)
        return self.starts[k] + (cumulative - self._cumulative_at_starts[k]) / self.hazards[k]

    def compute_log_derivative(self, time: Floats, log_time: Floats) -> Floats:
        return np.log(self.hazards)[np.searchsorted(self.starts[1:], time)]


@dataclass(frozen=True)
class _ScipyShape:
    """A(t) = −log S(t), for a distribution of scipy.stats."""

    name: str
    parameters: dict[str, Floats]

    @property
    def is_shared(self) -> bool:
        return not any(parameter.ndim for parameter in self.parameters.values())

    def _call_scipy(self, function: str, argument: Floats) -> Floats:
        from scipy import stats  # a slow import

        return getattr(getattr(stats, self.name), function)(argument, **self.parameters)

    def compute_log_cumulative(self, time: Floats) -> Floats:
        return np.log(-np.log(self._call_scipy("sf", time)))

    def invert_log_cumulative(self, log_cumulative: Floats) -> Floats:
        cumulative = np.exp(log_cumulative)
        early = self._call_scipy("ppf", -np.expm1(-np.minimum(cumulative, _MAX_PPF_HAZARD)))
        if np.all(cumulative <= _MAX_PPF_HAZARD):
            return early
        late = self._call_scipy("isf", np.exp(-np.clip(cumulative, _MAX_PPF_HAZARD, 700)))
        return np.where(cumulative <= _MAX_PPF_HAZARD, early, late)

    def compute_log_derivative(self, time: Floats, log_time: Floats) -> Floats:
        log_hazard = self._call_scipy("logpdf", time) - self._call_scipy("logsf", time)
        return np.where(np.isnan(log_hazard), np.inf, log_hazard)  # beyond the support


@dataclass(frozen=True)
class _BoundedShape:
    """A(t) = −log(1 − p F(t)), where F is the distribution with the hazard exp(level) `inner`."""

    inner: HazardShape
    level: Floats
    p: Floats

    @property
    def is_shared(self) -> bool:
        return self.inner.is_shared and not self.level.ndim and not self.p.ndim

    def _compute_inner_hazard(self, time: Floats) -> Floats:
        return np.exp(self.level + self.inner.compute_log_cumulative(time))

    def compute_log_cumulative(self, time: Floats) -> Floats:
        return np.log(-np.log1p(self.p * np.expm1(-self._compute_inner_hazard(time))))

    def invert_log_cumulative(self, log_cumulative: Floats) -> Floats:
        probability = np.minimum(-np.expm1(-np.exp(log_cumulative)) / self.p, 1)
        time = self.inner.invert_log_cumulative(np.log(-np.log1p(-probability)) - self.level)
        return np.where(probability < 1, time, np.inf)

    def compute_log_derivative(self, time: Floats, log_time: Floats) -> Floats:
        hazard = self._compute_inner_hazard(time)
        log_density = self.level + self.inner.compute_log_derivative(time, log_time) - hazard
        return np.log(self.p) + log_density - np.log1p(self.p * np.expm1(-hazard))


class Baseline(Settings):
    distribution: str

    @abstractmethod
    def compute_level_and_shape(self, values: Values) -> tuple[Floats, HazardShape]: ...

    def get_discontinuities(self) -> tuple[float, ...]:
        """Return the times at which the hazard is discontinuous."""
        return ()


class Exponential(Baseline):
    """H0(t) = t / scale."""

    distribution: Literal["exponential"]
    scale: Expression = ONE

    def compute_level_and_shape(self, values: Values) -> tuple[Floats, HazardShape]:
        scale = evaluate_parameter(self.scale, values, POSITIVE, "baseline", "scale")
        return -np.log(scale), _PowerShape(np.asarray(1.0))


class Weibull(Baseline):
    """H0(t) = (t / scale)^shape."""

    distribution: Literal["weibull"]
    shape: Expression
    scale: Expression = ONE

    def compute_level_and_shape(self, values: Values) -> tuple[Floats, HazardShape]:
        shape = evaluate_parameter(self.shape, values, POSITIVE, "baseline", "shape")
        scale = evaluate_parameter(self.scale, values, POSITIVE, "baseline", "scale")
        return -shape * np.log(scale), _PowerShape(shape)


class Gompertz(Baseline):
    """h0(t) = exp(shape t) / scale. A negative shape gives a cure fraction."""

    distribution: Literal["gompertz"]
    shape: Expression
    scale: Expression = ONE

    def compute_level_and_shape(self, values: Values) -> tuple[Floats, HazardShape]:
        scale = evaluate_parameter(self.scale, values, POSITIVE, "baseline", "scale")
        shape = evaluate_parameter(self.shape, values, FINITE, "baseline", "shape")
        return -np.log(scale), _GompertzShape(shape)


class Beta(Baseline):
    """The hazard of scale × Beta(shape1, shape2). Every event is before `scale`."""

    distribution: Literal["beta"]
    shape1: Expression
    shape2: Expression
    scale: Expression = ONE

    def compute_level_and_shape(self, values: Values) -> tuple[Floats, HazardShape]:
        return _build_scipy_shape(self, values, a="shape1", b="shape2", scale="scale")


class Gamma(Baseline):
    """The hazard of a gamma distribution."""

    distribution: Literal["gamma"]
    shape: Expression
    scale: Expression = ONE

    def compute_level_and_shape(self, values: Values) -> tuple[Floats, HazardShape]:
        return _build_scipy_shape(self, values, a="shape", scale="scale")


def _build_scipy_shape(
    baseline: Baseline, values: Values, **keys: str
) -> tuple[Floats, HazardShape]:
    """`keys` maps each of scipy's parameters to a field of `baseline`."""
    parameters = {
        name: evaluate_parameter(getattr(baseline, key), values, POSITIVE, "baseline", key)
        for name, key in keys.items()
    }
    return np.asarray(0.0), _ScipyShape(baseline.distribution, parameters)


class Piecewise(Baseline):
    """A constant hazard before the first cut, between cuts, and after the last."""

    distribution: Literal["piecewise"]
    cuts: tuple[Positive, ...] = Field(max_length=200)
    hazards: tuple[Expression, ...]

    @model_validator(mode="after")
    def _validate_cuts(self) -> Self:
        if any(later <= earlier for earlier, later in pairwise(self.cuts)):
            raise SettingError("should be strictly increasing", "cuts")
        if len(self.hazards) != len(self.cuts) + 1:
            raise SettingError(
                f"should have {len(self.cuts) + 1} entries, one more than cuts, "
                f"not {len(self.hazards)}",
                "hazards",
            )
        return self

    def compute_level_and_shape(self, values: Values) -> tuple[Floats, HazardShape]:
        key = ("baseline", "hazards")
        hazards = [
            evaluate_parameter(h, values, NON_NEGATIVE, *key, k) for k, h in enumerate(self.hazards)
        ]
        if any(hazard.ndim for hazard in hazards):
            raise SettingError(
                "cannot use covariates or drawn constants; write x*(t > 2) in log_hazard instead",
                *key,
            )
        starts = np.array([0, *self.cuts], dtype=float)
        return np.asarray(0.0), _PiecewiseShape(starts, np.array(hazards))

    def get_discontinuities(self) -> tuple[float, ...]:
        return self.cuts


class SubdistributionBaseline(Baseline):
    """Fine and Gray's: the cumulative incidence is `p` times the distribution of `inner`."""

    distribution: str = "subdistribution"
    inner: SerializeAsAny[Baseline]
    p: Expression

    def compute_level_and_shape(self, values: Values) -> tuple[Floats, HazardShape]:
        level, shape = self.inner.compute_level_and_shape(values)
        p = evaluate_parameter(self.p, values, _OPEN_PROBABILITY, "subdistribution", "p")
        return np.asarray(0.0), _BoundedShape(shape, level, p)

    def get_discontinuities(self) -> tuple[float, ...]:
        return self.inner.get_discontinuities()


BASELINES: dict[str, type[Baseline]] = {
    "exponential": Exponential,
    "weibull": Weibull,
    "gompertz": Gompertz,
    "piecewise": Piecewise,
    "beta": Beta,
    "gamma": Gamma,
}
AnyBaseline = Annotated[SerializeAsAny[Baseline], make_distribution_validator(BASELINES)]
