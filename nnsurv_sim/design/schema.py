"""A JSON Schema of the design file, from the declarations that validate it, for editors.

It knows every key. Of values it is more forgiving than `nnsurv-sim check`, as a number may be
written as text, such as 20% or 1e-3.
"""

from collections.abc import Mapping
from types import NoneType
from typing import Any, Literal, get_args, get_origin

from nnsurv_sim.core.expressions import Expression
from nnsurv_sim.core.settings import Settings, get_union_members
from nnsurv_sim.design.entries import MethodEntry
from nnsurv_sim.design.loading import Design
from nnsurv_sim.methods.registry import METHODS
from nnsurv_sim.methods.spec import WrapperSettings
from nnsurv_sim.metrics.registry import METRICS
from nnsurv_sim.readers.settings import DataFile
from nnsurv_sim.sources.registry import SOURCES
from nnsurv_sim.sources.simulated.baselines import BASELINES, Baseline
from nnsurv_sim.sources.simulated.censoring import CENSORING, Censoring
from nnsurv_sim.sources.simulated.covariates import (
    DISTRIBUTIONS,
    Correlation,
    Covariate,
    DerivedCovariate,
)
from nnsurv_sim.sources.simulated.event_times import ErrorDistribution
from nnsurv_sim.sources.simulated.generator import SHARED_KEYS

Schema = dict[str, Any]

_NUMBER_AS_TEXT = {"type": "string", "pattern": r"^\s*[-+]?[.\d]|\("}
_FAMILIES: dict[Any, Mapping[str, type[Settings]]] = {
    Baseline: BASELINES,
    Censoring: CENSORING,
    Covariate: DISTRIBUTIONS,
}
_PLAIN: dict[Any, Schema] = {
    NoneType: {"type": "null"},
    bool: {"enum": [True, False, "yes", "no"]},
    int: {"anyOf": [{"type": "integer"}, _NUMBER_AS_TEXT]},
    float: {"anyOf": [{"type": "number"}, _NUMBER_AS_TEXT]},
    str: {"type": ["string", "number", "boolean"]},
    Expression: {"type": ["string", "number"]},
    DataFile: {"type": "string"},
}


def build_design_schema() -> Schema:
    schema = _keys(Design)
    methods = {
        name: _keys(kind.Options, WrapperSettings, MethodEntry) for name, kind in METHODS.items()
    }
    metrics = {name: _keys(kind) for name, kind in METRICS.items()}
    for keys in metrics.values():
        if "times" in keys["properties"]:
            keys["properties"]["horizon"] = _PLAIN[float]
    help_of = {
        name: (kind.__doc__ or "").partition("\n")[0]
        for name, kind in (*METHODS.items(), *METRICS.items())
    }
    schema["properties"]["methods"] |= _one_or_many(_named("method", methods, help_of))
    schema["properties"]["metrics"] |= _one_or_many(_named("metric", metrics, help_of))
    sources = {name: _keys(kind) for name, kind in SOURCES.items()}
    simulated = sources["simulated"]["properties"]
    may_differ: Schema = {key: {} for key in simulated if key not in SHARED_KEYS}
    simulated["test"] |= {"properties": may_differ, "additionalProperties": False}
    schema["properties"]["data"] |= {"anyOf": list(sources.values())}
    title = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "nnsurv-sim design"}
    return title | schema | {"required": ["data", "methods"]}


def _keys(*kinds: type[Settings]) -> Schema:
    """None is required, as `vary` may give it."""
    properties = {}
    for name, field in (item for kind in kinds for item in kind.model_fields.items()):
        described = (
            {"description": " ".join(field.description.split())} if field.description else {}
        )
        if field.repr:
            properties[name] = described | _value(field.annotation)
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _value(annotation: Any) -> Schema:
    options = [_one_kind(kind) for kind in get_union_members(annotation)]
    return options[0] if len(options) == 1 else {"anyOf": options}


def _one_kind(kind: Any) -> Schema:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Literal:
        return {"enum": list(arguments)}
    if origin is tuple:
        return _one_or_many(_value(arguments[0]))
    if origin is dict:
        return {"type": "object", "additionalProperties": _value(arguments[1])}
    if kind in _FAMILIES:
        named = _named(
            "distribution", {name: _keys(each) for name, each in _FAMILIES[kind].items()}
        )
        return {"anyOf": [_keys(DerivedCovariate), named]} if kind is Covariate else named
    if kind in (ErrorDistribution, Correlation):  # these have short forms: a name, and a matrix
        return {
            "anyOf": [_keys(kind), {"type": "string" if kind is ErrorDistribution else "array"}]
        }
    return (
        _keys(kind)
        if isinstance(kind, type) and issubclass(kind, Settings)
        else _PLAIN.get(kind, {})
    )


def _one_or_many(item: Schema) -> Schema:
    return {"anyOf": [{"type": "array", "items": item}, item]}


def _named(key: str, kinds: Mapping[str, Schema], help_of: Mapping[str, str] = {}) -> Schema:
    """A bare name, or a mapping whose `key` decides its other keys."""
    names = {"anyOf": [{"const": name, "description": help_of.get(name, name)} for name in kinds]}
    by_name = [
        {
            "if": {"properties": {key: {"const": name}}, "required": [key]},
            "then": keys | {"properties": keys["properties"] | {key: {}}},
        }
        for name, keys in kinds.items()
    ]
    return {"anyOf": [names, {"type": "object", "properties": {key: names}, "allOf": by_name}]}
