"""A validated entry of `methods`: the method's options, and the wrappers to apply to it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal

from nnsurv_sim.core.data import Covariates, SurvivalData
from nnsurv_sim.core.errors import SettingError, attribute_to_key
from nnsurv_sim.core.plugins import UserFile
from nnsurv_sim.core.settings import look_up_name, validate_settings
from nnsurv_sim.methods.base import Method, MethodFactory, MethodOptions, Traits
from nnsurv_sim.methods.clusters import (
    CLUSTER_COLUMN,
    ClusterCoding,
    ClusterWrapper,
    split_cluster_column,
)
from nnsurv_sim.methods.registry import METHODS
from nnsurv_sim.methods.terms import Terms
from nnsurv_sim.methods.wrappers.cause_specific import CauseSpecific
from nnsurv_sim.methods.wrappers.grid_search import Candidate, GridSearch, GridSettings
from nnsurv_sim.methods.wrappers.imputation import ImputingWrapper
from nnsurv_sim.methods.wrappers.multiple_imputation import (
    MAX_MULTIPLE_IMPUTATION_COLUMNS,
    MultipleImputation,
)
from nnsurv_sim.methods.wrappers.wide_data import WideDataReduction, needs_reduction
from nnsurv_sim.metrics.registry import parse_metric


class WrapperSettings(GridSettings):
    """Keys that every method accepts in addition to its own options."""

    missing: Literal["impute", "multiple", "indicator", "drop", "passthrough"] = "impute"
    """For missing covariate values: impute once or multiple times, impute and add indicators, drop
    training rows, or pass them to a plug-in as they are."""
    ignore_entry: bool = False
    """With left truncation, fit as if every patient had entered at time 0, which is biased."""


@dataclass(frozen=True)
class MethodSpec:
    name: str
    options: MethodOptions
    wrapper_settings: WrapperSettings
    grid: tuple[tuple[dict[str, Any], MethodOptions], ...] = ()
    """With `tune`: each combination of tuned values, and the resulting options."""

    @cached_property
    def factory(self) -> type[MethodFactory]:
        return METHODS[self.name]

    @property
    def all_options(self) -> list[MethodOptions]:
        return [options for _, options in self.grid] or [self.options]

    @cached_property
    def traits(self) -> Traits:
        traits = self.factory.get_traits(self.options)
        return replace(traits, is_tuned=True) if self.grid else traits

    def get_fingerprint(self) -> list[Any]:
        """Return the JSON-serialisable settings that determine the method's results."""
        options = [candidate.get_fingerprint() for candidate in self.all_options]
        return [self.name, options, self.wrapper_settings.model_dump(mode="json")]

    def get_root_modules(self) -> list[str]:
        """Return the modules whose transitive imports cover all the code of a fit."""
        metric = [type(parse_metric(self.wrapper_settings.tune_by)).__module__] if self.grid else []
        return [self.factory.__module__, *metric]

    def get_term_names(self, covariates: Covariates) -> tuple[str, ...]:
        """Return the terms that get an estimate and a standard error, without fitting."""
        is_fitted = self.traits.family != "truth"
        return (
            self.factory.make_method(self.options).get_term_names(covariates) if is_fitted else ()
        )

    def to_resolved_entry(self) -> dict[str, Any]:
        """Return the entry of `methods`, with every default filled in."""
        excluded = set() if self.grid else set(GridSettings.model_fields)
        if not self.wrapper_settings.ignore_entry:
            excluded.add("ignore_entry")
        wrapper_settings = self.wrapper_settings.model_dump(mode="json", exclude=excluded)
        # A default resolved for the first combination may be invalid for the others.
        options = self.options.model_dump(mode="json", exclude_unset=bool(self.grid))
        return {"method": self.name, **options, **wrapper_settings}

    def check_training_data(self, train: SurvivalData) -> None:
        """Raise SettingError if `train` is too wide, or has entry times that would be ignored."""
        column_count, limit = len(train.covariates.names), MAX_MULTIPLE_IMPUTATION_COLUMNS
        if self.wrapper_settings.missing == "multiple" and column_count > limit:
            cause = f"multiple takes at most {limit} columns, not {column_count:,}; use impute"
            raise SettingError(cause, "missing")
        if train.outcomes.entry_time is None or self.wrapper_settings.ignore_entry:
            return
        if not all(self.factory.get_traits(each).supports_entry for each in self.all_options):
            raise SettingError(
                f"{self.name} cannot use entry times (left truncation); remove the method, or set "
                "`ignore_entry: true` on it to fit as if every patient had entered at time 0"
            )

    def check_event_count(self, covariates: Covariates, event_counts: Iterable[int]) -> None:
        """Raise SettingError if an unpenalised Cox model has more terms than every event count."""
        term_count = min(each.count_unpenalised_terms(covariates) for each in self.all_options)
        max_count = 0
        for event_count in event_counts:  # may be lazy, and the first usually suffices
            if event_count >= term_count:
                return
            max_count = max(max_count, event_count)
        raise SettingError(
            f"{self.name} has {term_count:,} terms but a training set has at most {max_count:,} "
            "events, too few to estimate them without a penalty; set `penalty: auto`"
        )

    def build_method(self, train: SurvivalData, horizon: float | None) -> Method:
        """Return the unfitted method, inside only those wrappers that `train` requires."""
        if not self.grid:
            return self._build_wrapped_method(self.options, train, horizon)
        candidates = [
            Candidate(values, partial(self._build_wrapped_method, options, train, horizon))
            for values, options in self.grid
        ]
        return GridSearch(
            self.wrapper_settings, candidates, parse_metric(self.wrapper_settings.tune_by), horizon
        )

    def _build_wrapped_method(
        self, options: MethodOptions, train: SurvivalData, horizon: float | None
    ) -> Method:
        if CLUSTER_COLUMN in train.covariates.names:
            plain = replace(train, covariates=split_cluster_column(train.covariates)[0])
            if coding := ClusterCoding.from_options(self.all_options, plain):
                inner = self._build_wrapped_method(options, coding.add_to_data(plain), horizon)
                return ClusterWrapper(inner, coding)
        build = partial(self._build_complete_data_method, options, train, horizon)
        strategy = self.wrapper_settings.missing
        if not train.covariates.may_have_missing or strategy == "passthrough":
            return build(None)
        if strategy == "multiple":
            return MultipleImputation(build)
        return ImputingWrapper(build(None), strategy)

    def _make_regression(self, options: MethodOptions, terms: Terms) -> Method:
        method: Any = self.factory.make_method(options)
        method.shared_terms = terms
        return method

    def _build_complete_data_method(
        self,
        options: MethodOptions,
        train: SurvivalData,
        horizon: float | None,
        terms: Terms | None,
    ) -> Method:
        make_method: Callable[[], Method] = partial(self.factory.make_method, options)
        if terms:
            make_method = partial(self._make_regression, options, terms)
        elif needs_reduction(self.factory, options, train):
            make_method = partial(WideDataReduction, make_method)
        if train.outcomes.n_causes > 1 and not self.traits.knows_causes:
            is_breslow = self.traits.objective == "partial_likelihood"
            return CauseSpecific(make_method, horizon, is_breslow)
        return make_method()


def read_method(name: Any, raw_options: dict[str, Any], context: dict[str, Any]) -> MethodSpec:
    """Validate a method's name and options. `context` holds the design file's directory."""
    name = look_up_name("method", name, {method_name: method_name for method_name in METHODS})
    options_class = METHODS[name].Options
    method_options = {
        key: value for key, value in raw_options.items() if key not in WrapperSettings.model_fields
    }
    wrapper_settings = validate_settings(
        WrapperSettings,
        {key: raw_options[key] for key in raw_options.keys() - method_options.keys()},
    )
    if wrapper_settings.missing == "passthrough" and not issubclass(options_class, UserFile):
        raise SettingError(f"passthrough is for the methods python and r, not {name}", "missing")
    if not wrapper_settings.tune:
        return MethodSpec(
            name, validate_settings(options_class, method_options, context), wrapper_settings
        )
    with attribute_to_key("tune_by"):
        if (metric := parse_metric(wrapper_settings.tune_by, context)).needs_truth:
            raise SettingError(f"{metric.name} needs the truth, which no method may see")
    grid = []
    for values, merged in wrapper_settings.generate_combinations(method_options):
        try:
            grid.append((values, validate_settings(options_class, merged, context)))
        except SettingError as error:
            if (key := ".".join(map(str, error.key))) in values:
                raise SettingError(error.cause, "tune", key) from None
            raise
    wrapper_settings = wrapper_settings.model_copy(update={"tune_by": metric.to_entry()})
    return MethodSpec(name, grid[0][1], wrapper_settings, tuple(grid))
