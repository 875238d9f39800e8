"""The source that calls a user's generator once per replicate."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.random import Generator

from nnsurv_sim.core.data import Covariates, Outcomes, SurvivalData
from nnsurv_sim.core.errors import InputError, SettingError
from nnsurv_sim.core.prediction import MAX_VALUES_IN_MEMORY
from nnsurv_sim.metrics.censoring import CensoringModel
from nnsurv_sim.metrics.entry import measure_from_entry
from nnsurv_sim.readers.leakage import reject_leaking_covariates
from nnsurv_sim.sources.base import Replicate, Source, compute_default_horizon
from nnsurv_sim.sources.generated.frames import FrameCodec, GeneratorOutput, parse_output
from nnsurv_sim.sources.generated.functions import UserGenerator
from nnsurv_sim.sources.generated.truth import GeneratedTruth
from nnsurv_sim.sources.streams import Streams

PILOT_PATIENT_COUNT = 4_000
MIN_PILOT_CALLS, MAX_PILOT_CALLS = 2, 20


class GeneratedSource(Source):
    """Pilot calls, on a stream of their own, fix the columns, levels, causes and the horizon."""

    def __init__(
        self,
        generator: UserGenerator,
        streams: Streams,
        *,
        n_train: int,
        n_test: int,
        horizon: float | None,
        known_at_baseline: tuple[str, ...],
        code_modules: list[str],
    ) -> None:
        self.n_train, self.n_test, self.streams = n_train, n_test, streams
        self._generator, self.code_modules = generator, code_modules
        pilots = self._run_pilot_calls()
        with self._attribute_to_function():
            self._codec = codec = FrameCodec(pilots)
            train, test = codec.encode_output(_concatenate_outputs(pilots))
            _reject_shared_rows(pilots[0])
            reject_leaking_covariates(test, codec.levels, known_at_baseline)
        self.reference_levels = {name: levels[0] for name, levels in codec.levels.items()}
        self._typical_covariates = train.covariates.select_rows(
            slice(max(MAX_VALUES_IN_MEMORY // len(train.covariates.names), 2))
        )
        self._preview_outcomes = {"": train.outcomes, "test population": test.outcomes}
        self.censoring_model = CensoringModel(test)
        follow_up = measure_from_entry(train.outcomes).time
        self.horizon = horizon or self.censoring_model.limit_horizon(
            compute_default_horizon(follow_up)
        )
        self._risk_horizon = self.horizon
        if train.outcomes.entry_time is not None:
            self._risk_horizon = max(self.horizon, compute_default_horizon(train.time))
        self.metadata = {"population_censoring": round(float(train.outcomes.censored.mean()), 4)}
        if codec.cause_count > 1:
            self.metadata["causes"] = [f"cause {k}" for k in range(2, codec.cause_count + 1)]
        self.missing_truth_reason = self._find_missing_truth(pilots[0])
        self.has_uncensored_times = False
        with self._attribute_to_function():
            if truth := self._build_replicate(pilots[0]).test_truth:
                truth.prediction.predict_survival(self.horizon * np.array([0.1, 0.5, 1]))
                truth.prediction.risk  # noqa: B018

    def _run_pilot_calls(self) -> list[GeneratorOutput]:
        rng = self.streams.make_calibration_rng()
        pilots = [self._call_generator(rng)]
        patient_limit = min(PILOT_PATIENT_COUNT, MAX_VALUES_IN_MEMORY // pilots[0].train.shape[1])
        call_count = np.clip(patient_limit // self.n_train, MIN_PILOT_CALLS, MAX_PILOT_CALLS)
        pilots += [self._call_generator(rng) for _ in range(call_count - 1)]
        repeated = self._call_generator(self.streams.make_calibration_rng())
        with self._attribute_to_function():
            if not (
                repeated.train.equals(pilots[0].train) and repeated.test.equals(pilots[0].test)
            ):
                raise InputError(
                    "gives other data for the same seed, so the study could not be repeated; "
                    "draw every random number from rng, and keep no state between calls"
                )
            if all(pilot.train.equals(pilots[0].train) for pilot in pilots[1:]):
                raise InputError(
                    "gives the same training set in every replicate; draw from rng, and set no seed"
                )
        return pilots

    def _find_missing_truth(self, output: GeneratorOutput) -> str:
        name = self._generator.function_name
        if output.true_survival is None:
            return f"{name} returns no true_survival"
        if self._codec.cause_count > 1 and output.true_incidence is None:
            return f"{name} has competing causes, but returns no true_incidence as a fourth value"
        return ""

    @contextmanager
    def _attribute_to_function(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            cause = f"{self._generator.describe_location()}: {error}"
            raise SettingError(cause, "generator") from None

    def _call_generator(self, rng: Generator) -> GeneratorOutput:
        try:
            result = self._generator.generate_data(self.n_train, self.n_test, rng)
        except InputError as error:
            raise SettingError(str(error), "generator") from None
        with self._attribute_to_function():
            return parse_output(result, self.n_train, self.n_test)

    def generate_replicate(self, replicate_number: int) -> Replicate:
        output = self._call_generator(self.streams.make_training_rng(replicate_number))
        with self._attribute_to_function():
            return self._build_replicate(output)

    def _build_replicate(self, output: GeneratorOutput) -> Replicate:
        train, test = self._codec.encode_output(output)
        # The function may draw its censoring mechanism anew in each call.
        replicate = Replicate(train, test, censoring_model=CensoringModel(test))
        if self.missing_truth_reason:
            return replicate

        def build_truth(frame: pd.DataFrame, data: SurvivalData) -> GeneratedTruth:
            return GeneratedTruth(
                self._generator, output, self._codec, frame, data.covariates, self._risk_horizon
            )

        return replace(
            replicate,
            train_truth=build_truth(output.train, train),
            test_truth=build_truth(output.test, test),
        )

    def get_typical_covariates(self) -> Covariates:
        return self._typical_covariates

    def get_preview_outcomes(self) -> dict[str, Outcomes]:
        return self._preview_outcomes


def _concatenate_outputs(outputs: Sequence[GeneratorOutput]) -> GeneratorOutput:
    train = pd.concat([output.train for output in outputs], ignore_index=True)
    test = pd.concat([output.test for output in outputs], ignore_index=True)
    return GeneratorOutput(train, test.iloc[:PILOT_PATIENT_COUNT])


def _reject_shared_rows(output: GeneratorOutput) -> None:
    """Reject a test set that repeats the training set. Coarse data can repeat rows by chance."""
    columns = output.train.columns.intersection(output.test.columns)
    train, test = (pd.util.hash_pandas_object(frame[columns], index=False) for frame in output[:2])
    shared_count = int(train.drop_duplicates().isin(test).sum())
    duplicate_count = int(train.duplicated().sum() + test.duplicated().sum())
    if shared_count > 3 * duplicate_count + 10:
        raise InputError(f"{shared_count:,} rows are in both train and test; draw them separately")
