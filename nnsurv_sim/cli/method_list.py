"""The output of `nnsurv-sim methods`, generated from the option models that validate a design.

It is separate from `design_commands` because it imports pydantic and numpy, which `--help` must
not load.
"""

import json
import textwrap
from typing import Literal, get_args, get_origin

from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from nnsurv_sim.core.settings import Settings
from nnsurv_sim.methods.registry import METHODS
from nnsurv_sim.methods.spec import WrapperSettings
from nnsurv_sim.metrics.registry import METRICS

_LINE_WIDTH = 80


def format_method_list() -> str:
    lines = ["METHODS"]
    for name, method in METHODS.items():
        lines += _format_entry(name, _get_summary(method), method.Options)
    lines += _format_entry("any method", "It may also have a `label`, and these.", WrapperSettings)
    lines += ["", "METRICS"]
    for name, metric in METRICS.items():
        best = (
            f"{metric.best}er is better"
            if isinstance(metric.best, str)
            else f"{metric.best:g} is best"
        )
        lines += _format_entry(
            name, _get_summary(metric) + f" ({best})" * (not metric.is_external), metric
        )
    return "\n".join(lines)


def _get_summary(definition: type) -> str:
    return (definition.__doc__ or "").strip().partition("\n")[0]


def _format_entry(name: str, summary: str, options: type[Settings]) -> list[str]:
    lines = ["", _wrap_text(f"{name}: {summary}", "", "    ")]
    for option, field in options.model_fields.items():
        if field.repr:  # fields with repr=False are internal
            description = f"{field.description or ''} {_format_choices(field)}"
            text = f"{field.alias or option}{_format_default(field)}: {description}"
            lines.append(_wrap_text(text.rstrip(": "), "    ", "        "))
    return lines


def _format_default(field: FieldInfo) -> str:
    if field.is_required():
        return " (required)"
    value = to_jsonable_python(field.get_default(call_default_factory=True))
    if value is None:
        return ""
    return f" = {value if isinstance(value, str) else json.dumps(value)}"


def _format_choices(field: FieldInfo) -> str:
    if get_origin(field.annotation) is not Literal:
        return ""
    return f"({', '.join(map(str, get_args(field.annotation)))})"


def _wrap_text(text: str, initial_indent: str, subsequent_indent: str) -> str:
    return textwrap.fill(
        " ".join(text.split()),
        _LINE_WIDTH,
        initial_indent=initial_indent,
        subsequent_indent=subsequent_indent,
    )
