"""Parses `methods`, `metrics` and `true_coefficients`, and checks that they apply to the study.

An entry of `methods` or `metrics` is a name, or a mapping with the name and options.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from nnsurv_sim.core.blocks import Blocks, expand_blocks
from nnsurv_sim.core.columns import C_INDEX, C_INDEX_METRIC, RESERVED, find_column
from nnsurv_sim.core.data import SurvivalData
from nnsurv_sim.core.errors import InputError, SettingError, attribute_to_key, describe_unknown_name
from nnsurv_sim.core.expressions import Expression
from nnsurv_sim.core.settings import Settings, split_entry, validate_settings
from nnsurv_sim.design.labels import check_column
from nnsurv_sim.design.yaml_reader import Key
from nnsurv_sim.methods.clusters import get_method_covariates
from nnsurv_sim.methods.registry import METHODS
from nnsurv_sim.methods.spec import MethodSpec, read_method
from nnsurv_sim.methods.terms import expand_formula
from nnsurv_sim.metrics.base import Metric
from nnsurv_sim.metrics.registry import METRICS, parse_metric
from nnsurv_sim.sources.base import DataSettings
from nnsurv_sim.sources.parameters import FINITE, evaluate_parameter


class MethodEntry(Settings):
    """The keys of a `methods` entry that are not options of the method."""

    label: str | None = None
    """The method's name in the results."""
    true_coefficients: dict[str, Expression] | None = None
    """Overrides the study's `true_coefficients` for this method."""
    reference_only: bool = False
    """An oracle: it is shown and compared with, but is never the best method."""


@dataclass(frozen=True)
class LabelledMethod:
    label: str
    spec: MethodSpec
    true_coefficients: dict[str, Expression] | None = None
    position: int = 0
    """The index in the design file's `methods`."""
    reference_only: bool = False

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def options(self) -> Any:
        return self.spec.options

    def get_term_names(self, train: SurvivalData) -> tuple[str, ...]:
        return self.spec.get_term_names(get_method_covariates(self.spec.all_options, train))

    def to_resolved_dict(self) -> dict[str, Any]:
        entry = MethodEntry(
            label=self.label,
            true_coefficients=self.true_coefficients,
            reference_only=self.reference_only,
        )
        return self.spec.to_resolved_entry() | entry.model_dump(mode="json", exclude_defaults=True)


def read_methods(
    entries: Iterable[Any], factors: Iterable[str], primary_metric: Metric, context: dict[str, Any]
) -> tuple[LabelledMethod, ...]:
    """Parse `methods`. Labels must be unique; `tune_by` defaults to `primary_metric`."""
    methods: dict[str, LabelledMethod] = {}
    columns = {"scenario", *C_INDEX, *factors}
    for index, raw_entry in enumerate(entries):
        with attribute_to_key("methods", index):
            name, options = split_entry(raw_entry, "method", METHODS)
            entry = validate_settings(
                MethodEntry, {k: options.pop(k) for k in MethodEntry.model_fields if k in options}
            )
            label = name if entry.label is None else entry.label
            if label in methods:
                raise InputError(f"two methods have the label {label!r}; give each its own `label`")
            if "," in label:
                raise SettingError("cannot contain a comma, the separator of --methods", "label")
            with attribute_to_key("label"):
                check_column(label, columns | {c.removesuffix("_mcse") for c in columns})
            columns |= {label, f"{label}_mcse"}
            if options.get("tune"):
                options.setdefault("tune_by", primary_metric.to_entry())
            spec = read_method(name, options, context)
            methods[label] = LabelledMethod(
                label, spec, entry.true_coefficients, index, entry.reference_only
            )
    return tuple(methods.values())


def read_metrics(
    entries: Iterable[Any], judge_by: str, factors: Iterable[str], context: dict[str, Any]
) -> tuple[Metric, ...]:
    """Harrell's C is always among them, as c_index.csv needs it; and so is the one to judge by."""
    metrics: list[Metric] = []
    for index, raw_entry in enumerate(entries):
        with attribute_to_key("metrics", index):
            metrics.append(parse_metric(raw_entry, context))
            columns = [column.name for metric in metrics for column in metric.list_columns()]
            if len(set(columns)) < len(columns):
                raise InputError(f"{max(columns, key=columns.count)} is listed twice")
            for column in metrics[-1].list_columns() if metrics[-1].is_external else ():
                with attribute_to_key("label"):
                    check_column(column.name, RESERVED | {*METRICS})
    names = {metric.name for metric in metrics}
    if C_INDEX_METRIC not in names:
        metrics.insert(0, parse_metric(C_INDEX_METRIC))
    if judge_by.casefold() in METRICS.keys() - names - {C_INDEX_METRIC, "python"}:
        metrics.append(parse_metric(judge_by))
    for factor in factors:
        with attribute_to_key("vary", factor):
            check_column(
                factor, [column.name for metric in metrics for column in metric.list_columns()]
            )
    return tuple(metrics)


def find_metric_column(metrics: Iterable[Metric], user_input: str) -> tuple[Metric, str]:
    """Return the metric and the column name that `user_input` refers to."""
    metric_by_column = {
        column.name: metric for metric in metrics for column in metric.list_columns()
    }
    column = find_column(
        user_input, {name: metric.name for name, metric in metric_by_column.items()}
    )
    return metric_by_column[column], column


@dataclass(frozen=True)
class TrueCoefficients:
    """The true log hazard ratios that coefficient estimates are compared with."""

    shared: dict[str, Expression]
    """The default for methods that have no `true_coefficients` of their own."""
    methods: tuple[LabelledMethod, ...]
    """All methods in the design, so that running a subset cannot make the design invalid."""

    def evaluate_terms(
        self, method: LabelledMethod, data: DataSettings
    ) -> dict[str, float | Expression]:
        """Return each term's value; an expression if it uses a constant drawn per replicate."""
        key, terms = self._get_key_and_terms(method)
        if not terms:
            return {}
        (constants, drawn_names), blocks = data.get_constants(), data.get_blocks()
        values: dict[str, float | Expression] = {}
        for text, raw_expression in terms.items():
            with attribute_to_key(*key, text):
                for term, expression in _expand_term(text, raw_expression, blocks):
                    variable_names = {name for name in expression.names if name not in constants}
                    values[_normalise_term(term)] = (
                        expression
                        if variable_names and drawn_names >= variable_names
                        else float(evaluate_parameter(expression, constants, FINITE))
                    )
        return values

    def check_terms(self, data: DataSettings, train: SurvivalData) -> None:
        """Reject a term that no method estimates: it would be silently absent from results."""
        methods_by_key: dict[Key, list[LabelledMethod]] = {}
        for method in self.methods:
            key, terms = self._get_key_and_terms(method)
            if terms:
                methods_by_key.setdefault(key, []).append(method)
        for key, methods in methods_by_key.items():
            _require_estimated_terms(
                key, list(self.evaluate_terms(methods[0], data)), methods, train
            )

    def _get_key_and_terms(self, method: LabelledMethod) -> tuple[Key, dict[str, Expression]]:
        if method.true_coefficients is None:
            return ("true_coefficients",), self.shared
        return ("methods", method.position, "true_coefficients"), method.true_coefficients


def _expand_term(text: str, expression: Expression, blocks: Blocks) -> list[tuple[str, Expression]]:
    """Pair each term that `text` stands for with its value. Either may be a block."""
    terms, values = expand_formula(text, blocks), expand_blocks(expression, blocks)
    if isinstance(values, Expression):
        values = [values] * len(terms)
    if len(values) != len(terms):
        raise InputError(f"has {len(values):,} values for {len(terms):,} terms")
    return list(zip(terms, values, strict=True))


def _require_estimated_terms(
    key: Key, terms: list[str], methods: Sequence[LabelledMethod], train: SurvivalData
) -> None:
    estimated_terms = dict.fromkeys(
        name for method in methods for name in method.get_term_names(train)
    )
    if not estimated_terms:
        raise SettingError("needs a method that estimates log hazard ratios, such as cox", *key)
    for term in terms:
        if _normalise_term(term) not in estimated_terms:
            raise SettingError(describe_unknown_name("term", term, estimated_terms), *key, term)


def _normalise_term(term: str) -> str:
    """Remove spaces and backticks, as a fitted model does in its term names."""
    return re.sub(r"`([^`]+)`|\s+", r"\1", term)


def require_no_truth(
    methods: Sequence[LabelledMethod], metrics: Sequence[Metric], has_coefficients: bool
) -> None:
    """Reject whatever needs the true model. For studies on real data."""
    reason = "needs the true model, which is unknown for real patients (learn_from gives one)"
    if has_coefficients:
        raise SettingError(reason, "true_coefficients")
    for method in methods:
        if method.spec.traits.family == "truth" or method.true_coefficients:
            subject = "true_coefficients" if method.true_coefficients else method.name
            raise SettingError(f"{subject} {reason}", "methods", method.position)
    for metric in metrics:
        if metric.needs_truth:
            name = metric.list_columns()[0].name if metric.is_external else metric.name
            raise SettingError(f"{name} {reason}", "metrics")


def require_marginal_truth(metrics: Sequence[Metric], oracle_reason: str | None) -> None:
    """Reject absolute error against an oracle's risks, as it can reverse a ranking of methods."""
    if oracle_reason and any(metric.name == "risk_error" for metric in metrics):
        raise SettingError(
            "risk_error needs the true risk given the observed covariates, but the latent ones "
            f"cannot be integrated out: {oracle_reason}; use survival_error or brier, or remove "
            "`latent: true`",
            "metrics",
        )


def require_curves(
    methods: Sequence[LabelledMethod], metrics: Sequence[Metric], has_entry: bool = False
) -> None:
    """Reject a metric that needs survival curves if no fitted method predicts them.

    If only some do, the metric is undefined (NaN) for the others. With `has_entry`, censoring
    weights go with the risk from entry, for which a score is not enough.
    """
    fitted = [method for method in methods if method.spec.traits.family != "truth"]
    for metric in metrics:
        needs_curves = metric.needs_curves or (has_entry and metric.uses_censoring_weights)
        if needs_curves and fitted and not any(m.spec.traits.has_curves for m in fitted):
            cause = f"{metric.name} needs survival curves, which none of the methods gives"
            raise SettingError(cause, "metrics")


def require_metrics_apply(
    metrics: Sequence[Metric], horizon: float, last_time: float | None, n_causes: int, is_real: bool
) -> None:
    """Reject a metric that is undefined under competing risks or after `last_time`.

    If `is_real`, that time is one patient's, so the message omits it.
    """
    for metric in metrics:
        if n_causes > 1 and not metric.allows_causes:
            raise SettingError(f"{metric.name} is not defined under competing risks", "metrics")
        for column in metric.list_columns() if metric.needs_follow_up and last_time else ():
            if last_time and (time := column.time or horizon) > last_time * (1 + 1e-9):
                raise SettingError(
                    f"{column.name} is evaluated at time {time:g}, but follow-up ends "
                    + ("before that" if is_real else f"at {last_time:.4g}")
                    + f"; give an earlier {'time' if column.time else '`horizon`'}",
                    "metrics",
                )
