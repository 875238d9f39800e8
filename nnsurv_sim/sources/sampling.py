"""Replicates drawn independently from a known population, with missingness and rounded times."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Protocol

import numpy as np
from numpy.random import Generator
from pydantic import BeforeValidator, Field
from scipy.special import expit

from nnsurv_sim.core.data import Covariates, Outcomes, SurvivalData
from nnsurv_sim.core.errors import SettingError, describe_unknown_name
from nnsurv_sim.core.expressions import Expression
from nnsurv_sim.core.prediction import MAX_VALUES_IN_MEMORY
from nnsurv_sim.core.settings import Positive, parse_percent
from nnsurv_sim.sources.base import MAX_PATIENTS, DataSettings, Replicate, Source
from nnsurv_sim.sources.parameters import FINITE, PROBABILITY, Values, evaluate_parameter
from nnsurv_sim.sources.streams import Streams
from nnsurv_sim.sources.truth import SampleTruth, round_up_times

PREVIEW_PATIENT_COUNT, MIN_PREVIEW_PATIENT_COUNT = 1_000, 200
OUTCOME_NAMES = ("time", "event")
"""The variables of a patient's outcome, which the probabilities of missing values may use."""

ProbabilityExpression = Annotated[Expression, BeforeValidator(parse_percent)]


@dataclass(frozen=True)
class Sample:
    data: SurvivalData
    truth: SampleTruth
    values: Values
    """The variables of expressions, latent covariates included."""

    def get_variables(self) -> Values:
        """Return `values` and the variables of the outcome."""
        return {"time": self.data.time, "event": self.data.outcomes.cause, **self.values}


class DataGeneratingProcess(Protocol):
    """The joint distribution of covariates, event times and censoring times."""

    @property
    def reference_levels(self) -> dict[str, str]: ...

    def draw_sample(self, n: int, rng: Generator) -> Sample: ...


class SampleTransform(Protocol):
    def apply(self, sample: Sample, rng: Generator) -> Sample: ...


@dataclass(frozen=True)
class MissingnessMechanism:
    """Sets covariate values to NaN, each with a probability that may depend on any covariate."""

    probabilities: dict[str, Expression]

    def validate(self, values: Values, observed: Covariates) -> None:
        """Check the names and probabilities, on patients who span the population."""
        names = observed.get_column_indices()
        for name, expression in self.probabilities.items():
            key = ("missing_values", name)
            if name not in names:
                raise SettingError(describe_unknown_name("observed covariate", name, names), *key)
            if np.all(evaluate_parameter(expression, values, PROBABILITY, *key) == 1):
                raise SettingError("makes every value missing; use `latent: true` instead", *key)

    def apply(self, sample: Sample, rng: Generator) -> Sample:
        complete = sample.data.covariates
        values, columns = complete.values.copy(), complete.get_column_indices()
        # Draw for every covariate, so that a higher probability masks a superset of the values.
        draws = dict(zip(columns, rng.random((len(columns), len(complete))), strict=True))
        variables = sample.get_variables()
        for name, expression in self.probabilities.items():
            probability = evaluate_parameter(
                expression, variables, PROBABILITY, "missing_values", name
            )
            values[np.ix_(draws[name] < probability, columns[name])] = np.nan
        covariates = replace(complete, values=values, may_have_missing=True)
        return replace(sample, data=replace(sample.data, covariates=covariates))


def solve_missingness(log_odds: Expression, proportion: float, sample: Sample) -> Expression:
    """Return expit(c + `log_odds`), with c such that its mean in `sample` is `proportion`."""
    from scipy.optimize import brentq  # a slow import

    values = evaluate_parameter(log_odds, sample.get_variables(), FINITE)
    intercept = brentq(
        lambda c: expit(c + values).mean() - proportion, -values.max() - 750, -values.min() + 750
    )
    instructions = (*log_odds.instructions, float(intercept), ("+", 2), ("expit", 1))
    return Expression(f"expit({intercept:.4g} + {log_odds})", instructions)


@dataclass(frozen=True)
class TimeRounding:
    """Rounds follow-up times up to multiples of `step`, which creates ties."""

    step: float

    def apply(self, sample: Sample, rng: Generator) -> Sample:
        data = replace(sample.data, outcomes=round_up_times(sample.data.outcomes, self.step))
        return Sample(data, sample.truth.with_time_step(self.step), sample.values)


class SamplingSettings(DataSettings):
    n_train: int = Field(ge=2, le=MAX_PATIENTS)
    """The number of patients in a training set."""
    n_test: int = Field(1000, ge=2, le=MAX_PATIENTS)
    """The number of patients in a test set."""
    horizon: Positive | None = None
    """The time horizon of the metrics. Default: the 90th percentile of follow-up."""
    missing_values: dict[str, ProbabilityExpression] | None = None
    """For each covariate, the probability that a value is missing."""
    round_times: Positive | None = None
    """Follow-up times are rounded up to multiples of this value."""

    def build_transforms(self, may_have_missing: bool = False) -> list[SampleTransform]:
        """Return the transforms, in order. `may_have_missing` covers the other split's settings."""
        transforms: list[SampleTransform] = []
        if self.missing_values or may_have_missing:
            transforms.append(MissingnessMechanism(self.missing_values or {}))
        return [*transforms, TimeRounding(self.round_times)] if self.round_times else transforms

    def affects_patients(self, path: tuple[str, ...]) -> bool:
        return path[0] not in ("missing_values", "round_times", "test")


@dataclass(frozen=True)
class SplitSampler:
    """The process and the transforms of one split: the training sets or the test sets."""

    process: DataGeneratingProcess
    transforms: Sequence[SampleTransform]
    bind_replicate: Callable[[Generator], DataGeneratingProcess] | None = None
    """Returns the process of one replicate, from the stream that its two splits share."""

    def get_process(self, streams: Streams, replicate_number: int) -> DataGeneratingProcess:
        if self.bind_replicate is None:
            return self.process
        return self.bind_replicate(streams.make_shared_rng(replicate_number))


class SamplingSource(Source):
    def __init__(
        self,
        settings: SamplingSettings,
        streams: Streams,
        train: SplitSampler,
        test: SplitSampler,
        horizon: float,
    ) -> None:
        self.n_train, self.n_test, self.horizon = settings.n_train, settings.n_test, horizon
        self.streams, self._train, self._test = streams, train, test
        self.metadata, self.code_modules = {}, settings.list_code_modules()
        self.user_messages: list[str] = []
        self.reference_levels = train.process.reference_levels
        self.reference_outcomes: dict[str, Outcomes] = {}

    def _draw_preview(self, sampler: SplitSampler) -> SurvivalData:
        with np.errstate(all="ignore"):
            rng = self.streams.make_test_rng(0)
            column_count = len(sampler.process.draw_sample(2, rng).data.covariates.names)
            patient_count = np.clip(
                MAX_VALUES_IN_MEMORY // column_count,
                MIN_PREVIEW_PATIENT_COUNT,
                PREVIEW_PATIENT_COUNT,
            )
            sample = sampler.process.draw_sample(int(patient_count), self.streams.make_test_rng(0))
            for transform in sampler.transforms:
                sample = transform.apply(sample, self.streams.make_test_missingness_rng(0))
        return replace(sample.data, covariates=sample.truth.covariates)

    def get_typical_covariates(self) -> Covariates:
        return self._draw_preview(self._train).covariates

    def get_preview_outcomes(self) -> dict[str, Outcomes]:
        outcomes = {"": self._draw_preview(self._train).outcomes, **self.reference_outcomes}
        if self._test.process is not self._train.process:
            outcomes["test population"] = self._draw_preview(self._test).outcomes
        return outcomes

    @property
    def messages(self) -> list[str]:
        return self.user_messages

    @np.errstate(all="ignore")
    def generate_replicate(self, replicate_number: int) -> Replicate:
        try:
            train = self._train.get_process(self.streams, replicate_number).draw_sample(
                self.n_train, self.streams.make_training_rng(replicate_number)
            )
            test = self._test.get_process(self.streams, replicate_number).draw_sample(
                self.n_test, self.streams.make_test_rng(replicate_number)
            )
            for transform in self._train.transforms:
                train = transform.apply(
                    train, self.streams.make_training_missingness_rng(replicate_number)
                )
            for transform in self._test.transforms:
                test = transform.apply(
                    test, self.streams.make_test_missingness_rng(replicate_number)
                )
        except SettingError as error:
            suffix = f" (in replicate {replicate_number})" * (replicate_number > 1)
            raise SettingError(error.cause + suffix, *error.key) from None
        return Replicate(train.data, test.data, train.truth, test.truth)
