"""A population from published figures: a C-index, an event rate and a mean follow-up.

It is a simulated design with equal linear effects, a constant baseline and uniform censoring.
"""

import math
from functools import lru_cache
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator
from scipy.special import ndtr, ndtri

from nnsurv_sim.core.data import Floats
from nnsurv_sim.core.errors import SettingError, attribute_to_key
from nnsurv_sim.core.settings import Positive, Settings, parse_percent, validate_settings
from nnsurv_sim.sources.base import MAX_PATIENTS
from nnsurv_sim.sources.sampling import SamplingSettings, SamplingSource
from nnsurv_sim.sources.simulated.generator import SimulatedSettings
from nnsurv_sim.sources.streams import Streams

MAX_PARAMETERS = 2_000
MIN_EVENT_FRACTION, MAX_EVENT_FRACTION = 1e-5, 0.99
PREDICTOR_SAMPLE_SIZE = 400_000

Fraction = Annotated[float, BeforeValidator(parse_percent)]


class PublishedSummary(Settings):
    c_index: Fraction = Field(gt=0.5, lt=1)
    """Harrell's C of the true model. A C from external validation estimates it best."""
    parameter_count: int = Field(ge=1, le=MAX_PARAMETERS)
    """The number of candidate predictor parameters."""
    event_rate: Fraction = Field(gt=0)
    """Events per unit of person-time, in the unit of `mean_follow_up` and `horizon`."""
    mean_follow_up: Positive
    """The mean time to the event or to censoring."""
    correlation: Fraction = Field(0, ge=0, le=0.95)
    """The correlation of every pair of predictors, in a Gaussian copula."""
    binary_count: int = Field(0, ge=0)
    """How many of the parameters are binary predictors. The others are normal."""
    prevalence: Fraction = Field(0.3, ge=0.001, le=0.999)
    """The probability that a binary predictor is 1."""
    noise_count: int = Field(0, ge=0)
    """How many of the parameters have no effect."""

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        total = self.parameter_count
        for key, maximum in (("binary_count", total), ("noise_count", total - 1)):
            if getattr(self, key) > maximum:
                raise SettingError(f"may be from 0 to {maximum}, with {total} parameters", key)
        if not MIN_EVENT_FRACTION <= self.event_fraction <= MAX_EVENT_FRACTION:
            low, high = (x / self.mean_follow_up for x in (MIN_EVENT_FRACTION, MAX_EVENT_FRACTION))
            raise SettingError(
                f"gives {self.event_fraction:.3g} events per patient; with a mean_follow_up of "
                f"{self.mean_follow_up:g}, the reachable range is {low:.3g} to {high:.3g} events "
                "per unit of person-time",
                "event_rate",
            )
        return self

    @property
    def event_fraction(self) -> float:
        return self.event_rate * self.mean_follow_up


class SummarySettings(SamplingSettings):
    n_train: int = Field(1000, ge=2, le=MAX_PATIENTS)
    """The number of patients in a training set."""
    from_summary: PublishedSummary
    """The published figures that the population must have."""

    @classmethod
    def accepts_settings(cls, raw_settings: dict[str, Any]) -> bool:
        return "from_summary" in raw_settings

    def prepare_source(self, streams: Streams) -> SamplingSource:
        with attribute_to_key("from_summary"):
            population = build_population_keys(self.from_summary)
        shared = self.model_dump(mode="json", exclude={"from_summary"}, exclude_none=True)
        source = validate_settings(SimulatedSettings, shared | population).prepare_source(streams)
        source.metadata["from_summary"] = self.from_summary.model_dump()
        return source


@lru_cache(maxsize=64)
def build_population_keys(summary: PublishedSummary) -> dict[str, Any]:
    """Return the keys of the simulated design that has the figures of `summary`.

    The normal predictors are x1, x2, ... and the binary ones b1, b2, .... Noise predictors are the
    last of each kind, in proportion. The others have the same log hazard ratio per SD.
    """
    # Every design loads this module, so scipy.optimize is imported only on use.
    from nnsurv_sim.sources.summary_solver import solve_population

    total, binary_count, p = summary.parameter_count, summary.binary_count, summary.prevalence
    binary_effects = round((total - summary.noise_count) * binary_count / total)
    normal_effects = total - summary.noise_count - binary_effects
    predictor = _draw_predictor(summary, normal_effects, binary_effects)
    solution = solve_population(
        predictor / predictor.std(), summary.c_index, summary.event_fraction
    )
    effect = solution.sd / predictor.std()
    terms = [f"{effect:.6g}*x{j + 1}" for j in range(normal_effects)]
    terms += [f"{effect / math.sqrt(p - p * p):.6g}*(b{j + 1}-{p})" for j in range(binary_effects)]
    covariates = {
        "x": {"distribution": "normal", "count": total - binary_count},
        "b": {"distribution": "bernoulli", "p": p, "count": binary_count},
    }
    last_time = summary.mean_follow_up / solution.mean_follow_up
    keys = {
        "covariates": {name: entry for name, entry in covariates.items() if entry["count"]},
        "log_hazard": "+".join(terms),
        "baseline": {"distribution": "exponential", "scale": last_time / math.exp(solution.level)},
        "censoring": {"distribution": "uniform", "scale": last_time},
    }
    if summary.correlation and total > 1:
        keys["correlation"] = {"structure": "exchangeable", "rho": summary.correlation}
    return keys


def _draw_predictor(summary: PublishedSummary, normal_count: int, binary_count: int) -> Floats:
    """Return a sample of the sum of that many standardised predictors.

    Given the copula's common factor they are independent, so each kind's sum is drawn at once.
    """
    rng, rho, p = np.random.default_rng(0), summary.correlation, summary.prevalence
    common, specific = rng.standard_normal((2, PREDICTOR_SAMPLE_SIZE))
    common *= math.sqrt(rho)
    normal_sum = normal_count * common + math.sqrt(normal_count * (1 - rho)) * specific
    binary_sum = rng.binomial(binary_count, ndtr((common + ndtri(p)) / math.sqrt(1 - rho)))
    return normal_sum + (binary_sum - binary_count * p) / math.sqrt(p - p * p)
