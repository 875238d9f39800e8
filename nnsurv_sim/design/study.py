"""A validated study: its scenarios, methods and metrics."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any, Self

from pydantic import Field

from nnsurv_sim.core.errors import InputError, SettingError, attribute_to_key
from nnsurv_sim.core.expressions import Expression
from nnsurv_sim.core.plugins import find_user_files
from nnsurv_sim.core.settings import Count, Settings, validate_settings
from nnsurv_sim.design.entries import (
    LabelledMethod,
    TrueCoefficients,
    require_curves,
    require_marginal_truth,
    require_metrics_apply,
)
from nnsurv_sim.design.labels import find_labels
from nnsurv_sim.design.scenarios import Scenario, check_study_size, locate_scenario_error
from nnsurv_sim.design.yaml_reader import DesignFile
from nnsurv_sim.methods.clusters import get_method_covariates
from nnsurv_sim.metrics.base import Metric
from nnsurv_sim.sources.base import Source
from nnsurv_sim.sources.streams import Streams

CHECKED_REPLICATES = 20


class ReplicationSettings(Settings):
    seed: int = Field(1, ge=0, lt=2**64)
    """The seed of all random number streams."""
    replicates: Count = 1000
    """The number of replicates per scenario."""


@dataclass(frozen=True, repr=False)
class Study:
    name: str
    description: str
    seed: int
    replicates: int
    path: Path
    scenarios: tuple[Scenario, ...]
    methods: tuple[LabelledMethod, ...]
    metrics: tuple[Metric, ...]
    references: tuple[str, ...]
    judge_by: str
    """The column name of the primary metric, which the report is based on."""
    coefficients: TrueCoefficients = field(repr=False, compare=False)
    file: DesignFile = field(repr=False, compare=False)
    directory: Path = field(default=Path(), compare=False)
    """Where the design's relative paths start."""
    document: dict[str, Any] | None = field(default=None, compare=False)
    """The design file as parsed. None for a study that is loaded from a saved plan."""

    def __repr__(self) -> str:
        labels = ", ".join(method.label for method in self.methods)
        size = f"{len(self.scenarios):,} × {self.replicates:,} (scenarios × replicates)"
        return f"<Study {self.name}: {size} of {labels}, judged by {self.judge_by}>"

    @property
    def factors(self) -> tuple[str, ...]:
        return tuple(self.scenarios[0].factors)

    def override(
        self,
        replicates: int | None = None,
        seed: int | None = None,
        methods: Iterable[str] | None = None,
    ) -> Self:
        """Return a copy with other `replicates` or `seed`, or only the labels in `methods`."""
        raw_settings = {
            "replicates": self.replicates if replicates is None else replicates,
            "seed": self.seed if seed is None else seed,
        }
        labels = [method.label for method in self.methods]
        try:
            replication = validate_settings(ReplicationSettings, raw_settings)
            check_study_size(len(self.scenarios), replication.replicates)
            with attribute_to_key("methods"):
                selected_labels = labels if methods is None else find_labels(methods, labels)
            if not selected_labels:
                raise SettingError("names no method", "methods")
        except SettingError as error:
            raise InputError(f"{self.file.path}: --{error}") from None
        return replace(
            self,
            **dict(replication),
            methods=tuple(method for method in self.methods if method.label in selected_labels),
            references=tuple(label for label in self.references if label in selected_labels),
        )

    def make_streams(self, scenario: Scenario) -> Streams:
        return Streams(self.seed, scenario.identity)

    def prepare_source(self, scenario: Scenario) -> Source:
        """Prepare a scenario's data source, and validate the methods and metrics against it."""
        scenario_name = scenario.name if scenario.factors else ""
        try:
            source = scenario.data.prepare_source(self.make_streams(scenario))
            train = source.get_example_data()
        except SettingError as error:
            raise self.file.add_source_location(
                locate_scenario_error(error, scenario.changes, scenario_name)
            ) from None
        try:
            for method in self.methods:
                with attribute_to_key("methods", method.position):
                    covariates = get_method_covariates(method.spec.all_options, train)
                    for options in method.spec.all_options:
                        options.check_covariates(covariates)
                    method.spec.check_training_data(train)
            cause_count = 1 + len(source.metadata.get("causes", ()))
            is_real = "tables" in source.metadata
            require_metrics_apply(
                self.metrics, source.horizon, source.last_time, cause_count, is_real
            )
            require_curves(self.methods, self.metrics, train.outcomes.entry_time is not None)
            require_marginal_truth(self.metrics, source.metadata.get("oracle_reason"))
            self._require_generated_truth(source)
            self.coefficients.check_terms(scenario.data, train)
        except SettingError as error:
            suffix = f" [scenario {scenario_name}]" if scenario_name else ""
            raise self.file.add_source_location(
                SettingError(error.cause + suffix, *error.key)
            ) from None
        return source

    def check_event_counts(self, scenario: Scenario, source: Source) -> None:
        """Reject an unpenalised Cox model with more terms than any early replicate has events.

        This is not part of `prepare_source`, as a search for a sample size sets its own sizes.
        """
        train = source.get_example_data()
        for method in self.methods:
            later = (source.generate_replicate(k + 1).train for k in range(1, CHECKED_REPLICATES))
            event_counts = (int(data.event.sum()) for data in chain([train], later))
            covariates = get_method_covariates(method.spec.all_options, train)
            try:
                method.spec.check_event_count(covariates, event_counts)
            except SettingError as error:
                suffix = f" [scenario {scenario.name}]" if scenario.factors else ""
                raise self.file.add_source_location(
                    SettingError(error.cause + suffix, "methods", method.position)
                ) from None

    def _require_generated_truth(self, source: Source) -> None:
        """Reject a method or metric that needs what a user's generator does not return."""
        reason = source.missing_truth_reason
        for method in self.methods:
            if reason and method.spec.traits.family == "truth":
                cause = f"{method.name} needs the true curves, but {reason}"
                raise SettingError(cause, "methods", method.position)
        for metric in self.metrics:
            if metric.name == "uncensored_c" and not source.has_uncensored_times:
                cause = f"{metric.name} needs uncensored times, which a generator does not give"
                raise SettingError(cause, "metrics")
            if reason and metric.needs_truth:
                raise SettingError(f"{metric.name} needs the true curves, but {reason}", "metrics")

    def get_true_coefficients(
        self, scenario: Scenario, method: LabelledMethod
    ) -> dict[str, float | Expression]:
        """Return each term's true log hazard ratio: a number, unless it uses a drawn constant."""
        try:
            return self.coefficients.evaluate_terms(method, scenario.data)
        except SettingError as error:
            raise self.file.add_source_location(error) from None

    def list_files(self) -> list[Path]:
        """Return the paths of the tables and plug-ins that the study reads."""
        tables = [file.path for scenario in self.scenarios for file in scenario.data.list_files()]
        plugins = [path for method in self.methods for path in method.options.list_files()]
        others = find_user_files([self.metrics, [scenario.data for scenario in self.scenarios]])
        plugins += [path for file in others for path in file.list_files()]
        return list(dict.fromkeys([*tables, *plugins]))

    def to_resolved_dict(self) -> dict[str, Any]:
        """Return the design as JSON values, with all defaults filled in and absolute paths.

        `data` has the settings that all scenarios share; each of `scenarios` has its other
        settings.
        """
        dumps = [scenario.data.model_dump(mode="json") for scenario in self.scenarios]
        shared = {
            key: value
            for key, value in dumps[0].items()
            # Compared by repr, because the order of covariates matters and == ignores it.
            if all(key in dump and repr(dump[key]) == repr(value) for dump in dumps)
        }
        return {
            "name": self.name,
            "description": self.description,
            "path": str(self.path),
            "seed": self.seed,
            "replicates": self.replicates,
            "data": shared,
            "vary": {
                factor: list(dict.fromkeys(s.factors[factor] for s in self.scenarios))
                for factor in self.factors
            },
            "scenarios": [
                {
                    "name": scenario.name,
                    "factors": scenario.factors,
                    "identity": scenario.identity,
                    "data": {key: value for key, value in dump.items() if key not in shared},
                }
                for scenario, dump in zip(self.scenarios, dumps, strict=True)
            ],
            "methods": [method.to_resolved_dict() for method in self.methods],
            "metrics": [metric.to_entry() for metric in self.metrics],
            "judge_by": self.judge_by,
            "references": list(self.references),
            "true_coefficients": {t: e.text for t, e in self.coefficients.shared.items()},
        }
