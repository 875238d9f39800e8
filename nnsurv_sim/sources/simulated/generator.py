"""The simulated data source: its `data` settings, and its training and test populations."""

from functools import partial
from typing import Any, Self

import numpy as np
from pydantic import model_validator

from nnsurv_sim.core.blocks import Blocks, get_block_name
from nnsurv_sim.core.errors import SettingError, attribute_to_key, describe_unknown_name
from nnsurv_sim.core.settings import validate_settings
from nnsurv_sim.readers.settings import DataFile
from nnsurv_sim.sources.parameters import find_variable_names
from nnsurv_sim.sources.sampling import OUTCOME_NAMES, SamplingSource, SplitSampler
from nnsurv_sim.sources.simulated.event_times import REPLACED_BY
from nnsurv_sim.sources.simulated.process import SimulatedProcess
from nnsurv_sim.sources.simulated.settings import PopulationSettings
from nnsurv_sim.sources.simulated.variables import Variables
from nnsurv_sim.sources.streams import Streams

SHARED_KEYS = ("n_train", "n_test", "horizon", "test", "covariates_from", "clusters")
"""The keys that `test` cannot override."""


class SimulatedSettings(PopulationSettings):
    """The `data` section of a simulated design."""

    test: dict[str, object] | None = None
    """The keys of `data` that differ in the test population."""

    @classmethod
    def accepts_settings(cls, raw_settings: dict[str, Any]) -> bool:
        return True

    @model_validator(mode="after")
    def _validate_test_population(self) -> Self:
        with attribute_to_key("test"):
            missing_values = self.test_population.missing_values
        if find_variable_names(missing_values).intersection(OUTCOME_NAMES):
            raise SettingError(
                "would reveal the test patients' outcomes to the methods; give the test set "
                "probabilities without time and event, or `test: {missing_values: null}`",
                "missing_values",
            )
        return self

    @property
    def test_population(self) -> PopulationSettings:
        """The settings with the overrides under `test` applied and validated."""
        if not self.test:
            return self
        for key in self.test:
            if key in SHARED_KEYS:
                raise SettingError("cannot differ in the test population", key)
        constants = self.test.get("constants")
        for name in constants if isinstance(constants, dict) else ():
            if name not in self.constants:
                raise SettingError(
                    describe_unknown_name("constant", name, self.constants), "constants", name
                )
        inherited = self.model_dump(
            mode="json", exclude={"test", "covariates_from"}, exclude_none=True
        )
        for new_key, replaced in REPLACED_BY.items():
            inherited = {
                k: v for k, v in inherited.items() if new_key not in self.test or k not in replaced
            }
        merged = _merge_overrides(inherited, self.test) | {"covariates_from": self.covariates_from}
        return validate_settings(SimulatedSettings, merged)

    def list_files(self) -> list[DataFile]:
        return [self.covariates_from.file] if self.covariates_from else []

    def get_constants(self) -> tuple[dict[str, float], set[str]]:
        variables = Variables(self.constants, {}, (), ())
        drawn_names = {name for member in variables.drawn_constants for name in member.columns}
        return variables.fixed_constants, drawn_names

    def get_blocks(self) -> Blocks:
        # Covariates may use a table's columns, which are known only once it is read.
        return Variables(
            self.constants, {} if self.covariates_from else self.covariates, (), ()
        ).blocks

    def affects_patients(self, path: tuple[str, ...]) -> bool:
        if path[0] == "constants" and len(path) == 2:
            upstream_names = self.find_outcome_variables() | find_variable_names(
                (self.covariates, self.constants)
            )
            downstream_names = find_variable_names(self.missing_values) | (
                find_variable_names(self.test_population) if self.test else set()
            )
            return path[1] in map(get_block_name, upstream_names) or path[1] not in downstream_names
        return super().affects_patients(path)

    @np.errstate(all="ignore")
    def prepare_source(self, streams: Streams) -> SamplingSource:
        train = test = SimulatedProcess(self, streams.make_calibration_rng(), self.fixed_horizon)
        if self.test:
            with attribute_to_key("test"):
                test = SimulatedProcess(
                    self.test_population, streams.make_calibration_rng(), train.horizon
                )
                test.require_same_columns(train, streams.make_calibration_rng())
        has_missing = bool(self.missing_values or test.settings.missing_values)
        samplers = (
            SplitSampler(
                process,
                process.settings.build_transforms(has_missing),
                partial(process.bind_replicate, is_test=is_test)
                if process.has_shared_draws
                else None,
            )
            for process, is_test in ((train, False), (test, True))
        )
        source = SamplingSource(self, streams, next(samplers), next(samplers), train.horizon)
        source.metadata, plasmode = train.get_metadata(), train.population.plasmode
        source.last_time = test.last_time + (test.settings.round_times or 0)
        if self.test:
            source.metadata["test"] = test.get_metadata()
            # The truth that methods are scored against is the test population's.
            for key in ("integrated_covariates", "oracle_reason"):
                source.metadata.pop(key, None)
                if key in source.metadata["test"]:
                    source.metadata[key] = source.metadata["test"].pop(key)
        if plasmode:
            source.metadata["tables"], source.user_messages = [plasmode.metadata], plasmode.messages
        if reason := source.metadata.get("oracle_reason"):
            source.user_messages = [
                *source.user_messages,
                "The true model is an oracle that sees the latent covariates. They cannot be "
                f"integrated out: {reason}.",
            ]
        return source


_TYPE_KEYS = {"distribution", "expression"}
_AMOUNT_KEYS = {"proportion", "scale", "events"}


def _merge_overrides(base: Any, overrides: Any) -> Any:
    """Merge recursively. None removes a key.

    An override that is empty, or has another distribution or expression, replaces `base` whole.
    """
    if not (isinstance(base, dict) and isinstance(overrides, dict) and overrides):
        return overrides
    if any(overrides[key] != base.get(key) for key in overrides.keys() & _TYPE_KEYS):
        return overrides
    if overrides.keys() & _AMOUNT_KEYS:
        base = {key: value for key, value in base.items() if key not in _AMOUNT_KEYS - {*overrides}}
    merged = base | {
        key: _merge_overrides(base.get(key), value) for key, value in overrides.items()
    }
    return {key: value for key, value in merged.items() if value is not None}
