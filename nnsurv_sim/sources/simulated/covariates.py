"""Covariate distributions.

Each distribution is a transform of a standard normal, so a Gaussian copula can combine any of them.
"""

from abc import abstractmethod
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, SerializeAsAny, model_validator
from scipy.special import ndtr, ndtri

from nnsurv_sim.core.data import MAX_COLUMNS, Floats
from nnsurv_sim.core.errors import SettingError
from nnsurv_sim.core.expressions import Expression
from nnsurv_sim.core.settings import Settings
from nnsurv_sim.sources.parameters import (
    FINITE,
    HALF,
    NON_NEGATIVE,
    ONE,
    POSITIVE,
    PROBABILITY,
    ZERO,
    Constraint,
    Values,
    evaluate_parameter,
    parse_distribution,
)
from nnsurv_sim.sources.sampling import ProbabilityExpression

MAX_LEVELS = 2_000
_MIN_TAIL_PROBABILITY = 1e-16
_POISSON_MEAN = Constraint("from 0 to 1e9", lambda x: (x >= 0) & (x <= 1e9))

NormalInterval = tuple[Floats, Floats]


class Covariate(Settings):
    latent: bool = False
    """Whether it is unobserved: it affects the outcome, but methods do not receive it."""

    def list_columns(self, name: str) -> list[str]:
        """Return the variable names of the covariate `name` in expressions."""
        return [name]


class DerivedCovariate(Covariate):
    expression: Expression
    """A function of earlier covariates."""


class RandomCovariate(Covariate):
    distribution: str
    count: int | None = Field(None, ge=0, le=MAX_COLUMNS)
    """Declares this many covariates, numbered from 1: a block."""
    per: Literal["cluster"] | None = None
    """Draws one value for each cluster. Default: one for each patient."""

    is_discrete: ClassVar[bool] = False

    @abstractmethod
    def transform_normal(self, normal: Floats, values: Values) -> list[Floats]:
        """Return one array for each of `list_columns`. The covariate increases with `normal`."""

    @abstractmethod
    def invert_transform(self, columns: list[Floats], values: Values) -> NormalInterval:
        """Return the bounds of the normals that give `columns`; equal if it is continuous."""

    def enumerate_support(self) -> Floats | None:
        """Return every possible value, of shape (column_count, value_count); None if infinite."""
        return None


class Normal(RandomCovariate):
    distribution: Literal["normal"]
    mean: Expression = ZERO
    sd: Expression = ONE

    def transform_normal(self, normal: Floats, values: Values) -> list[Floats]:
        mean = evaluate_parameter(self.mean, values, FINITE, "mean")
        return [mean + evaluate_parameter(self.sd, values, NON_NEGATIVE, "sd") * normal]

    def invert_transform(self, columns: list[Floats], values: Values) -> NormalInterval:
        normal = (columns[0] - self.mean.evaluate(values)) / self.sd.evaluate(values)
        return normal, normal


class Lognormal(RandomCovariate):
    distribution: Literal["lognormal"]
    meanlog: Expression = ZERO
    sdlog: Expression = ONE

    def transform_normal(self, normal: Floats, values: Values) -> list[Floats]:
        mean = evaluate_parameter(self.meanlog, values, FINITE, "meanlog")
        logarithm = mean + evaluate_parameter(self.sdlog, values, NON_NEGATIVE, "sdlog") * normal
        if logarithm.max() > 700:
            raise SettingError("overflows; meanlog and sdlog are on the log scale")
        return [np.exp(logarithm)]

    def invert_transform(self, columns: list[Floats], values: Values) -> NormalInterval:
        logarithm = np.log(np.maximum(columns[0], 0))
        normal = (logarithm - self.meanlog.evaluate(values)) / self.sdlog.evaluate(values)
        return normal, normal


class Uniform(RandomCovariate):
    distribution: Literal["uniform"]
    low: Expression = ZERO
    high: Expression = ONE

    def transform_normal(self, normal: Floats, values: Values) -> list[Floats]:
        low = evaluate_parameter(self.low, values, FINITE, "low")
        high = evaluate_parameter(self.high, values, FINITE, "high")
        if np.any(high < low):
            raise SettingError(f"should not be below low ({self.low})", "high")
        return [low + (high - low) * ndtr(normal)]

    def invert_transform(self, columns: list[Floats], values: Values) -> NormalInterval:
        low, high = self.low.evaluate(values), self.high.evaluate(values)
        normal = ndtri(np.clip((columns[0] - low) / (high - low), 0, 1))
        return normal, normal


class Bernoulli(RandomCovariate):
    distribution: Literal["bernoulli"]
    p: ProbabilityExpression = HALF

    is_discrete: ClassVar[bool] = True

    def transform_normal(self, normal: Floats, values: Values) -> list[Floats]:
        return [
            (normal > -ndtri(evaluate_parameter(self.p, values, PROBABILITY, "p"))).astype(float)
        ]

    def invert_transform(self, columns: list[Floats], values: Values) -> NormalInterval:
        threshold, is_one = -ndtri(self.p.evaluate(values)), columns[0] > 0.5
        return np.where(is_one, threshold, -np.inf), np.where(is_one, np.inf, threshold)

    def enumerate_support(self) -> Floats:
        return np.array([[0.0, 1.0]])


class Categorical(RandomCovariate):
    distribution: Literal["categorical"]
    levels: tuple[str, ...] = Field(min_length=2, max_length=MAX_LEVELS)
    """The first is the reference level."""
    p: tuple[ProbabilityExpression, ...] | None = None
    """The probability of each level. Default: equal."""

    is_discrete: ClassVar[bool] = True

    @model_validator(mode="after")
    def _validate_levels(self) -> Self:
        if len(set(self.levels)) < len(self.levels):
            raise SettingError(f"lists {max(self.levels, key=self.levels.count)!r} twice", "levels")
        if self.p is not None and len(self.p) != len(self.levels):
            raise SettingError(f"has {len(self.p)} entries for {len(self.levels)} levels", "p")
        return self

    def list_columns(self, name: str) -> list[str]:
        return [f"{name}_{level}" for level in self.levels]

    def transform_normal(self, normal: Floats, values: Values) -> list[Floats]:
        level = np.sum(ndtr(normal) > self._compute_cumulative(values)[:-1], axis=0)
        return [(level == j).astype(float) for j in range(len(self.levels))]

    def invert_transform(self, columns: list[Floats], values: Values) -> NormalInterval:
        cumulative, indicators = self._compute_cumulative(values), np.array(columns)
        low, high = (indicators[1:] * cumulative[:-1]).sum(0), (indicators * cumulative).sum(0)
        return ndtri(low.clip(0, 1)), ndtri(high.clip(0, 1))

    def enumerate_support(self) -> Floats:
        return np.eye(len(self.levels))

    def _compute_cumulative(self, values: Values) -> Floats:
        """Return the cumulative probabilities, with one row per level."""
        probabilities = [
            evaluate_parameter(p, values, PROBABILITY, "p", j) for j, p in enumerate(self.p or ())
        ]
        probabilities = probabilities or [np.asarray(1 / len(self.levels))] * len(self.levels)
        cumulative = np.cumsum(np.broadcast_arrays(*probabilities), axis=0).reshape(
            len(probabilities), -1
        )
        total = cumulative[-1, np.argmax(np.abs(cumulative[-1] - 1))]
        if abs(total - 1) > 1e-6:
            raise SettingError(f"should add up to 1, not {total:.6g}; a third is written 1/3", "p")
        return cumulative


class _ScipyCovariate(RandomCovariate):
    """A distribution of scipy.stats, drawn through its quantile function."""

    scipy_name: ClassVar[str]
    min_value: ClassVar[float] = -np.inf

    @abstractmethod
    def evaluate_parameters(self, values: Values) -> dict[str, Floats]:
        """Return the parameters under scipy's names."""

    def _call_scipy(self, function: str, argument: Floats, values: Values) -> Floats:
        from scipy import stats  # a slow import

        distribution = getattr(stats, self.scipy_name)
        return getattr(distribution, function)(argument, **self.evaluate_parameters(values))

    def transform_normal(self, normal: Floats, values: Values) -> list[Floats]:
        probability = np.clip(ndtr(normal), _MIN_TAIL_PROBABILITY, 1 - _MIN_TAIL_PROBABILITY)
        quantile = np.maximum(self._call_scipy("ppf", probability, values), self.min_value)
        if not np.isfinite(quantile).all():
            raise SettingError("overflows with these parameters")
        return [quantile]

    def invert_transform(self, columns: list[Floats], values: Values) -> NormalInterval:
        low, high = (columns[0] - self.is_discrete, columns[0])
        return ndtri(self._call_scipy("cdf", low, values)), ndtri(
            self._call_scipy("cdf", high, values)
        )


class Gamma(_ScipyCovariate):
    distribution: Literal["gamma"]
    shape: Expression
    scale: Expression = ONE

    scipy_name: ClassVar[str] = "gamma"
    min_value: ClassVar[float] = 1e-300  # a small shape would underflow, and log(0) is refused

    def evaluate_parameters(self, values: Values) -> dict[str, Floats]:
        return {
            "a": evaluate_parameter(self.shape, values, POSITIVE, "shape"),
            "scale": evaluate_parameter(self.scale, values, POSITIVE, "scale"),
        }


class Beta(_ScipyCovariate):
    distribution: Literal["beta"]
    shape1: Expression
    shape2: Expression

    scipy_name: ClassVar[str] = "beta"

    def evaluate_parameters(self, values: Values) -> dict[str, Floats]:
        return {
            "a": evaluate_parameter(self.shape1, values, POSITIVE, "shape1"),
            "b": evaluate_parameter(self.shape2, values, POSITIVE, "shape2"),
        }


class Exponential(_ScipyCovariate):
    distribution: Literal["exponential"]
    scale: Expression = ONE

    scipy_name: ClassVar[str] = "expon"

    def evaluate_parameters(self, values: Values) -> dict[str, Floats]:
        return {"scale": evaluate_parameter(self.scale, values, POSITIVE, "scale")}


class StudentT(_ScipyCovariate):
    distribution: Literal["student_t"]
    df: Expression
    location: Expression = ZERO
    scale: Expression = ONE

    scipy_name: ClassVar[str] = "t"

    def evaluate_parameters(self, values: Values) -> dict[str, Floats]:
        return {
            "df": evaluate_parameter(self.df, values, POSITIVE, "df"),
            "loc": evaluate_parameter(self.location, values, FINITE, "location"),
            "scale": evaluate_parameter(self.scale, values, POSITIVE, "scale"),
        }


class Poisson(_ScipyCovariate):
    distribution: Literal["poisson"]
    mean: Expression = ONE

    scipy_name: ClassVar[str] = "poisson"
    is_discrete: ClassVar[bool] = True

    def evaluate_parameters(self, values: Values) -> dict[str, Floats]:
        return {"mu": evaluate_parameter(self.mean, values, _POISSON_MEAN, "mean")}


DISTRIBUTIONS: dict[str, type[RandomCovariate]] = {
    "normal": Normal,
    "bernoulli": Bernoulli,
    "uniform": Uniform,
    "lognormal": Lognormal,
    "categorical": Categorical,
    "gamma": Gamma,
    "beta": Beta,
    "exponential": Exponential,
    "student_t": StudentT,
    "poisson": Poisson,
}


def parse_covariate(raw_value: Any) -> Settings:
    if isinstance(raw_value, dict) and "expression" in raw_value:
        if "distribution" in raw_value:
            raise SettingError("give either a distribution or an expression, not both")
        return DerivedCovariate.model_validate(raw_value)
    return parse_distribution(raw_value, DISTRIBUTIONS)


AnyCovariate = Annotated[SerializeAsAny[Covariate], BeforeValidator(parse_covariate)]
