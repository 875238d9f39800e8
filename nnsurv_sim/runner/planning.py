"""Build a study's plan and its fit requests. A fit's key hashes all that determines its values."""

import inspect
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from tqdm import tqdm

from nnsurv_sim.core.columns import C_INDEX_METRIC
from nnsurv_sim.core.data import Bools
from nnsurv_sim.core.expressions import Expression
from nnsurv_sim.core.plugins import find_user_files
from nnsurv_sim.design.archive import build_archive
from nnsurv_sim.design.entries import LabelledMethod
from nnsurv_sim.design.scenarios import Scenario
from nnsurv_sim.design.study import Study
from nnsurv_sim.metrics.base import Metric
from nnsurv_sim.results.plan import (
    DataSummary,
    Plan,
    PlannedMethod,
    PlannedMetric,
    PlannedScenario,
    compute_digest,
)
from nnsurv_sim.results.records import TRUE_VALUE
from nnsurv_sim.runner.batch import ScenarioSpec
from nnsurv_sim.runner.data_summary import summarise_data
from nnsurv_sim.runner.fingerprint import compute_code_fingerprint, get_cpu_type, get_versions
from nnsurv_sim.runner.requests import FitRequest
from nnsurv_sim.runner.scoring import ScoringOptions
from nnsurv_sim.sources.base import Source
from nnsurv_sim.sources.streams import Streams

if TYPE_CHECKING:
    from nnsurv_sim.sources.learned.source import LearnedSource


@dataclass(frozen=True)
class ScenarioVariant:
    """A scenario's population with other sample sizes, scoring and random streams.

    Every field is part of the fits' keys.
    """

    n_train: int
    n_test: int
    scoring: ScoringOptions
    stream_factors: Mapping[str, Any] = field(default_factory=dict)
    """Added to the factors that identify the scenario's random streams."""
    pilot_resample: int = 0
    """0 for the scenario's own population; k for the one learned from its pilot's k-th resample."""

    def get_fingerprint(self) -> dict[str, Any]:
        scoring = {
            name: _compute_metrics_key(value) if name.endswith("metrics") else value
            for name, value in vars(self.scoring).items()
        }
        return vars(self) | {"scoring": scoring}


class Planner:
    """Builds a study's plan and fit requests. It prepares a scenario's data only on first use."""

    def __init__(self, study: Study, previous_plan: Plan | None = None) -> None:
        self.study = study
        self._sources: dict[tuple[str, int], Source] = {}
        self._methods = [_plan_method(method) for method in study.methods]
        self._code = compute_digest(
            sorted({_fingerprint_shared_code(each, study.metrics) for each in study.scenarios})
        )
        self._cached_summaries: dict[tuple[str, str], DataSummary] = {}
        """By scenario name and fingerprint, so that a finished study prepares no data."""
        if (
            previous_plan
            and (previous_plan.seed, previous_plan.code) == (study.seed, self._code)
            and not study.list_files()  # a summary names its data file, which may have been renamed
        ):
            self._cached_summaries = {
                (each.name, each.fingerprint): each.facts for each in previous_plan.scenarios
            }

    def build_plan(self, shards: int | None = None) -> Plan:
        study = self.study
        scenarios = tqdm(study.scenarios, "Preparing", leave=False, disable=None, delay=3)
        planned = [self._plan_scenario(scenario) for scenario in scenarios]
        return Plan(
            name=study.name,
            description=study.description,
            seed=study.seed,
            shards=shards,
            factors=list(study.factors),
            references=list(study.references),
            judge_by=study.judge_by,
            methods=self._methods,
            metrics=[entry for metric in study.metrics for entry in _plan_metric_columns(metric)],
            scoring=_compute_metrics_key(study.metrics),
            code=self._code,
            versions=get_versions(),
            cpu=get_cpu_type(),
            design=study.to_resolved_dict(),
            scenarios=planned,
            archive=build_archive(study, any(each.true_coefficients for each in planned)),
        )

    def build_request(self, plan: Plan, index: int, mask: Bools) -> FitRequest:
        """Request the fits in `mask` (method, replicate) of the plan's scenario at `index`."""
        keys = tuple(plan.scenarios[index].keys[label] for label in plan.labels)
        build_scenario = partial(self.build_scenario_spec, plan, index)
        return FitRequest(plan.get_scenario_title(index), keys, mask, build_scenario)

    def build_scenario_spec(self, plan: Plan, index: int) -> ScenarioSpec:
        metrics, planned = self.study.metrics, plan.scenarios[index]
        scenario = self.study.scenarios[index]
        self.study.check_event_counts(scenario, self.get_source(scenario))
        c_index = tuple(metric for metric in metrics if metric.name == C_INDEX_METRIC)
        return ScenarioSpec(
            source=self.get_source(scenario),
            scoring=ScoringOptions(
                metrics,
                training_metrics=c_index,
                grid=planned.facts.effect_grid,
                true_values={
                    _name_true_value_column(value): value
                    for method in self.study.methods
                    for value in self.study.get_true_coefficients(scenario, method).values()
                    if isinstance(value, Expression)
                },
            ),
            methods=self.study.methods,
            keys=tuple(planned.keys[label] for label in plan.labels),
            terms=tuple(tuple(planned.true_coefficients.get(label, ())) for label in plan.labels),
            generator_files=tuple(find_user_files(scenario.data)),
        )

    def build_variant_request(
        self, scenario: Scenario, variant: ScenarioVariant, mask: Bools
    ) -> FitRequest:
        """Request the fits in `mask` (method, replicate) of a variant of `scenario`."""
        methods = self.study.methods
        settings = [variant.get_fingerprint()] * len(methods)
        keys = self._compute_keys(scenario, variant.scoring.metrics, settings)

        def build_scenario() -> ScenarioSpec:
            source = self.get_source(scenario, variant.pilot_resample)
            streams = Streams(
                source.streams.seed, {**source.streams.factors, **variant.stream_factors}
            )
            return ScenarioSpec(
                source=source.with_sizes(variant.n_train, variant.n_test, streams),
                scoring=variant.scoring,
                methods=methods,
                keys=keys,
                terms=((),) * len(methods),
                generator_files=tuple(find_user_files(scenario.data)),
            )

        name = f"{scenario.name}, {variant.n_train:,} training and {variant.n_test:,} test patients"
        return FitRequest(name, keys, mask, build_scenario)

    def get_source(self, scenario: Scenario, pilot_resample: int = 0) -> Source:
        """Return the scenario's source. `pilot_resample` above 0 requires a `LearnedSource`."""
        if (key := (scenario.name, pilot_resample)) not in self._sources:
            self._sources[key] = (
                cast("LearnedSource", self.get_source(scenario)).resample_pilot(pilot_resample)
                if pilot_resample
                else self.study.prepare_source(scenario)
            )
        return self._sources[key]

    def _compute_keys(
        self, scenario: Scenario, metrics: Sequence[Metric], method_settings: Sequence[Any]
    ) -> tuple[str, ...]:
        """Return each method's key. `method_settings` has a further JSON value to hash for each."""
        shared = (
            scenario.get_fingerprint(),
            self.study.seed,
            _compute_metrics_key(metrics),
            _fingerprint_shared_code(scenario, metrics),
        )
        keys, occurrences = [], Counter[str]()
        for method, settings in zip(self._methods, method_settings, strict=True):
            key = compute_digest(*shared, method.fingerprint, settings)
            occurrences[key] += 1  # one method under two labels is stored twice
            keys.append(compute_digest(key, occurrences[key]))
        return tuple(keys)

    def _get_true_coefficients(
        self, scenario: Scenario, method: LabelledMethod
    ) -> dict[str, float | str]:
        """Return only the terms that `method` estimates, so that other methods keep their keys."""
        if not (true_values := self.study.get_true_coefficients(scenario, method)):
            return {}
        estimated = set(method.get_term_names(self.get_source(scenario).get_example_data()))
        return {
            term: _name_true_value_column(value) if isinstance(value, Expression) else value
            for term, value in true_values.items()
            if term in estimated
        }

    def _plan_scenario(self, scenario: Scenario) -> PlannedScenario:
        study, fingerprint = self.study, scenario.get_fingerprint()
        summary = self._cached_summaries.get((scenario.name, fingerprint))
        summary = summary or summarise_data(self.get_source(scenario), study.metrics)
        coefficients = {m.label: self._get_true_coefficients(scenario, m) for m in study.methods}
        stored_columns = [
            [*sorted(terms), *sorted(value for value in terms.values() if isinstance(value, str))]
            for terms in coefficients.values()
        ]
        keys = self._compute_keys(scenario, study.metrics, stored_columns)
        return PlannedScenario(
            name=scenario.name,
            factors=scenario.factors,
            fingerprint=fingerprint,
            replicates=summary.count_replicates(study.replicates),
            facts=summary,
            horizons={
                column.name: column.time or summary.horizon
                for metric in study.metrics
                for column in metric.list_columns()
                if metric.has_horizon
            },
            keys=dict(zip(coefficients, keys, strict=True)),
            true_coefficients={label: values for label, values in coefficients.items() if values},
        )


def _name_true_value_column(expression: Expression) -> str:
    return TRUE_VALUE + compute_digest(expression.instructions)


def _list_metric_modules(metrics: Sequence[Metric]) -> list[str]:
    return sorted({type(metric).__module__ for metric in metrics})


def _compute_metrics_key(metrics: Sequence[Metric]) -> str:
    return compute_digest(sorted(compute_digest(metric.get_fingerprint()) for metric in metrics))


def _fingerprint_shared_code(scenario: Scenario, metrics: Sequence[Metric]) -> str:
    """Fingerprint the code that all of a scenario's fits run, whatever their method."""
    return compute_code_fingerprint(
        summarise_data.__module__,
        *scenario.data.list_code_modules(),
        *_list_metric_modules(metrics),
    )


def _compute_method_key(method: LabelledMethod) -> str:
    spec = method.spec
    code = compute_code_fingerprint(*spec.get_root_modules())
    return compute_digest(spec.get_fingerprint(), spec.factory.__qualname__, code)


def fingerprint_scenario_code(scenario: ScenarioSpec) -> str:
    """Fingerprint all code that `scenario` runs, to compare it between machines."""
    return compute_code_fingerprint(
        *scenario.source.code_modules,
        *(module for method in scenario.methods for module in method.spec.get_root_modules()),
        *_list_metric_modules(scenario.scoring.metrics),
    )


def _plan_method(method: LabelledMethod) -> PlannedMethod:
    options, traits = method.spec.to_resolved_entry(), asdict(method.spec.traits)
    if method.reference_only and traits["family"] != "truth":
        traits["family"] = "reference"
    return PlannedMethod(
        label=method.label,
        name=options.pop("method"),
        options=options,
        fingerprint=_compute_method_key(method),
        summary=_get_docstring_summary(method.spec.factory),
        **{k: v for k, v in traits.items() if k in PlannedMethod.model_fields},
    )


def _plan_metric_columns(metric: Metric) -> list[PlannedMetric]:
    return [
        PlannedMetric(
            column=column.name,
            name=metric.name,
            best=metric.get_optimum(),
            title=column.title,
            aspect=metric.category,
            definition=_get_docstring_summary(type(metric)),
            is_a_distance=metric.is_distance,
        )
        for column in metric.list_columns()
    ]


def _get_docstring_summary(cls: type) -> str:
    return " ".join((inspect.getdoc(cls) or "").partition("\n\n")[0].split())
