"""Parsing and evaluation of the parameters of covariate, baseline and censoring distributions."""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

import numpy as np
from pydantic import BeforeValidator

from nnsurv_sim.core.data import Floats
from nnsurv_sim.core.errors import SettingError, attribute_to_key, quote_value
from nnsurv_sim.core.expressions import Expression, parse_expression
from nnsurv_sim.core.settings import Settings, look_up_name

T = TypeVar("T")

Values = Mapping[str, Any]
"""The variables of expressions: an array per covariate and a scalar per constant."""

Key = tuple[str | int, ...]

ZERO, HALF, ONE = parse_expression("0"), parse_expression("0.5"), parse_expression("1")


class Constraint(NamedTuple):
    description: str
    is_satisfied: Callable[[Floats], Any]


FINITE = Constraint("a finite number", np.isfinite)
POSITIVE = Constraint("above 0", lambda x: (x > 0) & (x < np.inf))
NON_NEGATIVE = Constraint("0 or more", lambda x: (x >= 0) & (x < np.inf))
PROBABILITY = Constraint("a probability, from 0 to 1", lambda x: (x >= 0) & (x <= 1))
LOGARITHM = Constraint(
    "between -700 and 700, or its exponential overflows", lambda x: np.abs(x) <= 700
)


def evaluate_parameter(
    expression: Expression, values: Values, constraint: Constraint, *key: str | int
) -> Floats:
    """Evaluate `expression` at `values`.

    If the result violates `constraint`, raise a SettingError at `key` that shows the variables of
    the first violating patient.
    """
    if not expression.names:
        return _evaluate_constant(expression, constraint, key)
    with attribute_to_key(*key):
        result = expression.evaluate(values)
    is_valid = constraint.is_satisfied(result)
    if is_valid.all():
        return result
    index = np.argmin(is_valid)
    invalid_value = float(result.flat[index])
    patient = ", ".join(
        f"{name} = {np.broadcast_to(values[name], result.shape).flat[index]:.4g}"
        for name in expression.names[:6]
    )
    value_text = "NaN" if np.isnan(invalid_value) else f"{invalid_value:.4g}"
    hint = "" if np.isnan(invalid_value) else f"; it should be {constraint.description}"
    raise SettingError(f"{quote_value(expression)} gives {value_text} where {patient}{hint}", *key)


@lru_cache(maxsize=4096)
def _evaluate_constant(expression: Expression, constraint: Constraint, key: Key) -> Floats:
    """Cached, because most parameters are constants and are evaluated for every sample."""
    number = expression.evaluate({})
    if not constraint.is_satisfied(number):
        raise SettingError(f"should be {constraint.description}, not {expression}", *key)
    number.flags.writeable = False
    return number


def iter_expressions(setting: Any, key: Key = ()) -> Iterator[tuple[Key, Expression]]:
    """Yield the key and the expression of every `Expression` nested in `setting`."""
    if isinstance(setting, Expression):
        yield key, setting
    elif isinstance(setting, Settings | dict):
        for name, child in dict(setting).items():
            yield from iter_expressions(child, (*key, name))
    elif isinstance(setting, tuple):
        for index, child in enumerate(setting):
            yield from iter_expressions(child, (*key, index))


def map_expressions(setting: T, convert: Callable[[Expression], Expression]) -> T:
    """Return `setting` with `convert` applied to every nested `Expression`."""
    converted: Any = setting
    if isinstance(setting, Expression):
        converted = convert(setting)
    elif isinstance(setting, Settings | dict | tuple):
        children = dict(enumerate(setting)) if isinstance(setting, tuple) else dict(setting)
        changes: dict[Any, Any] = {}
        for key, child in children.items():
            with attribute_to_key(key):
                if (new_child := map_expressions(child, convert)) is not child:
                    changes[key] = new_child
        if changes and isinstance(setting, Settings):
            converted = setting.model_copy(update=changes)
        elif changes:
            children |= changes
            converted = tuple(children.values()) if isinstance(setting, tuple) else children
    return converted


def find_variable_names(setting: Any) -> set[str]:
    return {name for _, expression in iter_expressions(setting) for name in expression.names}


def parse_distribution(raw_value: Any, registry: Mapping[str, type[Settings]]) -> Settings:
    """Validate a mapping, or a bare name, as the class that its `distribution` selects."""
    if isinstance(raw_value, Settings):
        return raw_value
    if not isinstance(raw_value, dict):
        raw_value = {"distribution": raw_value}
    if "distribution" not in raw_value:
        raise SettingError(f"this key is required; one of {', '.join(registry)}", "distribution")
    with attribute_to_key("distribution"):
        family = look_up_name("distribution", raw_value["distribution"], registry)
    return family.model_validate(raw_value)


def make_distribution_validator(registry: Mapping[str, type[Settings]]) -> BeforeValidator:
    return BeforeValidator(lambda raw_value: parse_distribution(raw_value, registry))
