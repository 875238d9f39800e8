"""The `data` settings of a design with `learn_from`, and the source that they prepare."""

from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import ValidationInfo, field_validator

from nnsurv_sim.core.errors import FitError, InputError, SettingError, attribute_to_key
from nnsurv_sim.core.settings import split_entry
from nnsurv_sim.methods.registry import METHODS
from nnsurv_sim.methods.spec import MethodSpec, read_method
from nnsurv_sim.readers.loaded_tables import Cohort
from nnsurv_sim.readers.settings import CohortFile, DataFile
from nnsurv_sim.sources.learned.source import LearnedSource
from nnsurv_sim.sources.sampling import MissingnessMechanism, SamplingSettings, SplitSampler
from nnsurv_sim.sources.streams import Streams

# Every design loads this module, so pandas and the Cox kernels are imported only on use.
if TYPE_CHECKING:
    from nnsurv_sim.readers.loading import TableCacheKey
    from nnsurv_sim.sources.learned.generator import LearnedProcess

MIN_EVENTS = 30
MAX_PILOT_COLUMNS = 2_000  # the copula has a full correlation matrix
VALIDATION_PATIENT_COUNT = 10_000


class PilotSettings(CohortFile):
    truth: Any = "cox_splines"
    """The built-in method, with any options, that is fitted to the pilot as the true model."""

    @field_validator("truth")
    @classmethod
    def _validate_truth(cls, entry: Any, info: ValidationInfo) -> Any:
        spec = read_method(*split_entry(entry, "method", METHODS), info.context or {})
        if spec.traits.family in ("truth", "external") or spec.traits.knows_causes:
            raise InputError(
                f"{spec.name} cannot be used as the true model; try cox_splines, rbf_laa or forest"
            )
        return spec.name if isinstance(entry, str) else entry

    @property
    def truth_spec(self) -> MethodSpec:
        return read_method(*split_entry(self.truth, "method", METHODS), {})


class LearnedSettings(SamplingSettings):
    learn_from: PilotSettings
    """A table of patients, with the keys of any table and `truth`."""

    @classmethod
    def accepts_settings(cls, raw_settings: dict[str, Any]) -> bool:
        return "learn_from" in raw_settings

    def list_files(self) -> list[DataFile]:
        return [self.learn_from.file]

    def list_code_modules(self) -> list[str]:
        return [__name__, *self.learn_from.truth_spec.get_root_modules()]

    def get_extra_fingerprint(self) -> Any:
        return self.learn_from.truth_spec.get_fingerprint()

    def prepare_source(self, streams: Streams) -> LearnedSource:
        from nnsurv_sim.readers.loading import TableCacheKey

        # Seeded by the study, not the scenario: populations at different sample sizes must not
        # differ by a network's random initialisation.
        with attribute_to_key("learn_from"):
            cache_key = TableCacheKey(self.learn_from, PilotSettings)
            pilot, process = _read_and_learn(cache_key, self.horizon, streams.seed)
        if self.missing_values:
            sample = process.draw_sample(VALIDATION_PATIENT_COUNT, streams.make_calibration_rng())
            MissingnessMechanism(self.missing_values).validate(
                sample.values, sample.data.covariates
            )
        sampler = SplitSampler(process, self.build_transforms())
        source = LearnedSource(self, streams, sampler, sampler, process.horizon)
        source.metadata = {"tables": [pilot.metadata], **process.metadata}
        source.metadata["pilot_size"] = len(pilot.data)
        if self.learn_from.competing_causes:
            source.metadata["causes"] = self.learn_from.competing_causes
        source.user_messages = pilot.messages
        source.reference_outcomes = {"pilot": pilot.data.outcomes}
        source.last_time = process.last_time + (self.round_times or 0)
        return source


@lru_cache(maxsize=8)
def _read_and_learn(
    cache_key: "TableCacheKey", horizon: float | None, seed: int
) -> tuple[Cohort, "LearnedProcess"]:
    """Read the pilot's file and fit a process to it. Errors are keyed relative to `learn_from`."""
    from nnsurv_sim.readers.loading import read_cohorts
    from nnsurv_sim.sources.learned.generator import LearnedProcess

    settings: PilotSettings = cache_key.settings
    pilot = read_cohorts(settings, None)[0]
    if (event_count := pilot.metadata["events"]) < MIN_EVENTS:
        cause = f"has {event_count} events, which is too few to learn a population from"
        raise SettingError(f"{settings.file.path.name} {cause}; it needs {MIN_EVENTS}", "file")
    if (column_count := len(pilot.data.covariates.names)) > MAX_PILOT_COLUMNS:
        cause = f"give {column_count:,} columns; a population is learned from at most"
        raise SettingError(f"{cause} {MAX_PILOT_COLUMNS:,}", "covariates")
    with attribute_to_key("truth"):
        settings.truth_spec.check_training_data(pilot.data)
        settings.truth_spec.options.check_covariates(pilot.data.covariates.fill_missing_values())
    try:
        return pilot, LearnedProcess(
            pilot.data,
            truth=settings.truth_spec,
            reference_levels=pilot.first_levels,
            horizon=horizon,
            rng=np.random.default_rng(seed),
        )
    except FitError as error:
        raise SettingError(f"cannot be fitted to the pilot: {error}", "truth") from None
