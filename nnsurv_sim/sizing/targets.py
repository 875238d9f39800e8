"""Parse and evaluate targets, such as `ipa >= 0.9 * true_model` or `ci_width(auc) <= 0.05`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypedDict

import numpy as np

from nnsurv_sim.core.data import Floats
from nnsurv_sim.core.errors import InputError, quote_value
from nnsurv_sim.core.settings import parse_percent
from nnsurv_sim.design.entries import find_metric_column
from nnsurv_sim.design.labels import find_labels
from nnsurv_sim.methods.spec import MethodSpec
from nnsurv_sim.metrics.base import Metric, MetricAtTimes
from nnsurv_sim.metrics.registry import METRICS, get_value_range, parse_metric

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?\s*%?"
_TARGET = re.compile(r"\s*([^<>=≤≥]+?)\s*(>=|<=|>|<|≥|≤)\s*(\S.*?)\s*")
_BOUND = re.compile(rf"(?:(?P<label>.*?)\s*)??(?:(?P<sign>[-+−]|^)\s*(?P<number>{_NUMBER}))?")
_FACTOR = re.compile(rf"(?P<factor>{_NUMBER})\s*[*×]\s*(?P<rest>.+)")
_TRAILING_FACTOR = re.compile(rf"(?P<label>.+?)\s*[*×]\s*(?P<factor>{_NUMBER})(?P<rest>.*)")
_WIDTH = re.compile(r"ci_width\s*\(\s*(.+?)\s*\)")
_EXAMPLES = "such as 'calibration_slope >= 0.9', 'ipa >= 0.9 * true_model' or 'ipa > cox'"

DEFAULT_TARGET = "ipa >= 0.9 * true_model"
"""90% of the attainable gain over one risk for all, which scales with the event rate."""
DEFAULT_RANKING_TARGET = "auc >= 0.95 * true_model + 0.025"
"""For a method without survival curves: 95% of the attainable AUC above 0.5. The IPA is roughly
proportional to the square of that excess, so the two defaults are about equally demanding."""


class TargetMetadata(TypedDict):
    """The fields from which the report describes a target."""

    title: str
    at_horizon: bool
    sign: int
    bound: float
    reference: str | None
    factor: float
    is_strict: bool
    is_width: bool


def format_width_name(column: str) -> str:
    return f"ci_width({column})"


def may_shrink(spec: MethodSpec) -> bool:
    """Return False only for an unpenalised regression.

    A method that shrinks can predict almost nothing and still have a calibration slope near 1.
    """
    is_penalised = spec.traits.is_tuned or bool(getattr(spec.options, "penalty", None))
    return is_penalised or spec.traits.family != "regression"


@dataclass(frozen=True)
class Target:
    text: str
    metric: Metric
    column: str
    sign: int
    """1 for a lower bound, and −1 for an upper one."""
    bound: float
    reference: str | None
    """The label of a method whose value, on the same data, is added to the bound."""
    is_strict: bool
    factor: float = 1
    """Multiplies the reference's value."""
    is_width: bool = False
    """Whether the bound is on the width of the metric's confidence interval in a test set."""
    control: str | None = None
    """The label of the true model, if its score is a control variate for test-set noise."""

    @property
    def value_name(self) -> str:
        return format_width_name(self.column) if self.is_width else self.column

    @property
    def needs_outcomes(self) -> bool:
        """False for a metric at fixed times, which is evaluated against the true risks instead."""
        return not isinstance(self.metric, MetricAtTimes)

    @property
    def auxiliary_labels(self) -> list[str]:
        """The other methods that must be scored on the same replicates."""
        return list(filter(None, [self.reference, self.control]))

    def add_control_variate(self, truth_label: str) -> Self:
        """Add it only where there is test-set noise: in a paired difference that cancels."""
        return (
            replace(self, control=truth_label)
            if self.needs_outcomes and not self.reference and not self.is_width
            else self
        )

    def get_metadata(self) -> TargetMetadata:
        column = next(each for each in self.metric.list_columns() if each.name == self.column)
        return TargetMetadata(
            title=column.title,
            at_horizon=self.metric.has_horizon and column.time is None,
            sign=self.sign,
            bound=self.bound,
            reference=self.reference,
            factor=self.factor,
            is_strict=self.is_strict,
            is_width=self.is_width,
        )

    def compute_margin(self, label: str, values: Mapping[str, Mapping[str, Floats]]) -> Floats:
        """Return each replicate's margin, positive if met. `values` is by label and column."""
        value = values[label][self.value_name] - (
            self.factor * values[self.reference][self.column] if self.reference else 0
        )
        margin = self.sign * (value - self.bound)
        # A tie does not meet a strict target.
        return np.where((margin == 0) & self.is_strict, -1e-12, margin)

    def estimate_test_noise(
        self, margin: Floats, values: Mapping[str, Mapping[str, Floats]]
    ) -> Floats:
        """Return the part of each margin that its test set explains, which would bias a quantile.

        It is the margin's regression on the true model's score, which varies only with the test
        set.
        """
        test_noise = np.zeros(len(margin))
        if self.control:
            control_values = values[self.control][self.column]
            is_defined = np.isfinite(margin + control_values)
            if is_defined.any() and np.ptp(control_values[is_defined]):
                x = control_values[is_defined] - control_values[is_defined].mean()
                test_noise[is_defined] = x * (x @ margin[is_defined]) / (x @ x)
        return test_noise


def parse_target(text: str, metrics: Sequence[Metric], labels: Sequence[str]) -> Target:
    """Parse `text`. Its metric is one of `metrics`, or any other with its default options."""
    try:
        if not (parts := _TARGET.fullmatch(text)) or re.fullmatch(_NUMBER, parts[1]):
            raise InputError(f"should be a metric, >= or <=, and a bound, in quotes: {_EXAMPLES}")
        name, relation, bound_text = parts.groups()
        other_names = METRICS.keys() - {metric.name for metric in metrics} - {"python"}
        available_metrics = [
            *metrics,
            *(parse_metric(other) for other in METRICS if other in other_names),
        ]
        width = _WIDTH.fullmatch(name)
        metric, column = _find_metric_column(available_metrics, width[1] if width else name)
        factor, rest = _split_factor(bound_text, labels)
        reference, bound = _parse_bound(rest, labels)
        if rest != bound_text and not (reference and factor > 0):
            raise InputError("* needs a positive number and a method, as in 0.9 * true_model")
        sign, name = (
            1 if relation[0] in ">≥" else -1,
            format_width_name(column) if width else column,
        )
        if (optimum := "low" if width else metric.get_optimum()) == ("low" if sign > 0 else "high"):
            raise InputError(f"a {optimum}er {name} is better, so the bound points the wrong way")
        if width:
            _validate_width(metric, bound, reference)
        _validate_bound(metric, bound, is_difference=bool(reference or width))
    except InputError as error:
        raise InputError(f"--target {quote_value(text)}: {error}") from None
    return Target(
        text=f"{name} {'>' if sign > 0 else '<'}{'=' * (relation not in '<>')} {bound_text}",
        metric=metric.select_column(column),
        column=column,
        sign=sign,
        bound=bound,
        reference=reference,
        is_strict=relation in "<>",
        factor=factor,
        is_width=bool(width),
    )


def _validate_width(metric: Metric, bound: float, reference: str | None) -> None:
    if reference or bound <= 0:
        raise InputError("the bound on a ci_width must be a positive number")
    if metric.needs_truth:
        raise InputError(f"{metric.name} needs the truth, so a validation study cannot estimate it")


def _split_factor(text: str, labels: Sequence[str]) -> tuple[float, str]:
    """Return the number that multiplies a method in `text` (or 1), and `text` without it."""
    if text not in labels and (
        parts := _FACTOR.fullmatch(text) or _TRAILING_FACTOR.fullmatch(text)
    ):
        rest = parts.groupdict().get("label", "") + " " + parts["rest"]
        return float(parse_percent(parts["factor"].strip())), rest.strip()
    return 1, text


def _validate_bound(metric: Metric, bound: float, *, is_difference: bool) -> None:
    """Reject a bound outside the metric's range, such as 5 for 5%, which any size would meet."""
    minimum, maximum = get_value_range(metric.name)
    if not (abs(bound) <= maximum - minimum if is_difference else minimum <= bound <= maximum):
        raise InputError(
            f"{metric.name} lies between {minimum:g} and {maximum:g}; a percentage needs %"
        )


def _find_metric_column(available_metrics: Sequence[Metric], name: str) -> tuple[Metric, str]:
    try:
        return find_metric_column(available_metrics, name)
    except InputError as error:
        hint = " (another time or threshold must be in the design's `metrics`)"
        raise InputError(f"{error}{hint * name[-1].isdigit()}") from None


def _parse_bound(text: str, labels: Sequence[str]) -> tuple[str | None, float]:
    parts = _BOUND.fullmatch(text)
    if text in labels or not parts:
        return find_labels([text], labels)[0], 0.0
    if re.fullmatch(r"[\d,.]+", parts["label"] or ""):
        raise InputError(f"cannot read the bound {quote_value(text)}; decimals take a point")
    number = float(parse_percent((parts["number"] or "0").strip()))
    label = find_labels([parts["label"]], labels)[0] if parts["label"] else None
    return label, -number if parts["sign"] in ("-", "−") else number
