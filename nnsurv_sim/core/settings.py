"""Validated settings (design keys, method and metric options), and lookup of classes by name.

A design file's scalars arrive as text, and each is coerced to the type of its field.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from functools import cache
from pkgutil import resolve_name
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)
from pydantic_core import ErrorDetails

from nnsurv_sim.core.errors import InputError, SettingError, describe_unknown_name, quote_value

T = TypeVar("T")
S = TypeVar("S", bound="Settings")

_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})?")
_KEYWORD_VALUES = {"true": True, "yes": True, "false": False, "no": False, "none": None}
_TYPE_DESCRIPTIONS = {
    "int": "a whole number",
    "float": "a number",
    "finite": "a finite number",
    "bool": "true or false",
    "string": "text",
    "tuple": "a list",
    "list": "a list",
    "dict": "a mapping of keys to values",
    "model": "a mapping of keys to values",
}


class PlainScalar(str):
    """An unquoted YAML scalar. In an untyped field it may be a number, a boolean or none."""


class Settings(BaseModel):
    """An immutable model that rejects unknown keys. A field's docstring is its help text."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, raw_value: Any) -> Any:
        for key in raw_value if isinstance(raw_value, dict) else ():
            if key in cls.model_fields:
                continue
            cause = cls._describe_unknown_key(str(key))
            if raw_value[key] is None:
                cause += " (a key needs ': ' after it, and inside { } a comma ends a value)"
            raise SettingError(cause, str(key))
        return raw_value

    @classmethod
    def _describe_unknown_key(cls, key: str) -> str:
        return describe_unknown_name("key", key, cls.model_fields)

    @field_validator("*", mode="wrap")
    @classmethod
    def _coerce_field(
        cls, value: Any, validate: ValidatorFunctionWrapHandler, info: ValidationInfo
    ) -> Any:
        annotation = cls.model_fields[str(info.field_name)].annotation
        try:
            return validate(_coerce_value(value, annotation))
        except ValidationError as error:
            if sum(member is not NoneType for member in get_union_members(annotation)) == 1:
                raise
            raise InputError(_describe_union_errors(error.errors(), value)) from None


def convert_validation_error(error: ValidationError) -> SettingError:
    """Convert pydantic's first error to a SettingError, which prints as `key: cause`."""
    details = error.errors()[0]
    key = [part for part in details["loc"] if part != "[key]"]
    original_error = details.get("ctx", {}).get("error")
    if isinstance(original_error, SettingError):
        return original_error.prefix_key(*key)
    return SettingError(_describe_validation_error(details), *key)


def validate_settings(
    settings_class: type[S], raw_value: Any, context: dict[str, Any] | None = None
) -> S:
    """Return `raw_value` as an instance of `settings_class`, or raise SettingError."""
    try:
        return settings_class.model_validate(raw_value, context=context)
    except ValidationError as error:
        raise convert_validation_error(error) from None


def look_up_name(kind: str, name: Any, registry: Mapping[str, T]) -> T:
    """Return `registry[name]`, ignoring case. `kind` is the noun used in error messages."""
    if not isinstance(name, str):
        raise InputError(f"should be the name of a {kind}, not {quote_value(name)}")
    if name.strip().casefold() not in registry:
        raise InputError(describe_unknown_name(kind, str(name), registry))
    return registry[name.strip().casefold()]


def parse_percent(value: Any) -> Any:
    """Convert `20%` to 0.2, and return any other value unchanged."""
    if isinstance(value, str) and value.endswith("%") and _NUMBER.fullmatch(value[:-1].strip()):
        return float(Decimal(value[:-1].strip()) / 100)
    return value


def _validate_proportion(value: float) -> float:
    if not 0 <= value < 1:
        hint = f"; write {value / 100:g} or {value:g}%" if 1 < value < 100 else ""
        raise InputError(f"should be a proportion, at least 0 and below 1, not {value:g}{hint}")
    return value


Proportion = Annotated[float, BeforeValidator(parse_percent), AfterValidator(_validate_proportion)]
Positive = Annotated[float, Field(gt=0)]
Count = Annotated[int, Field(ge=1)]


def get_union_members(annotation: Any) -> list[Any]:
    """Flatten nested unions in `annotation`, and strip `Annotated` metadata."""
    if get_origin(annotation) is Annotated:
        return get_union_members(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [
            nested_member
            for member in get_args(annotation)
            for nested_member in get_union_members(member)
        ]
    return [annotation]


def _coerce_value(value: Any, annotation: Any) -> Any:
    """Coerce a raw value to the type of `annotation`; pydantic validates the result."""
    union_members = get_union_members(annotation)
    if Any in union_members:
        return _infer_scalar_types(value)
    arguments_by_origin = {get_origin(member): get_args(member) for member in union_members}
    item_types = arguments_by_origin.get(tuple) or arguments_by_origin.get(list)
    if isinstance(value, dict) and dict in arguments_by_origin:
        return {
            key: _coerce_value(item, arguments_by_origin[dict][1]) for key, item in value.items()
        }
    if isinstance(value, list | tuple) and item_types:
        return [_coerce_value(item, item_types[0]) for item in value]
    if isinstance(value, str):
        for choice in (
            c for member in union_members if get_origin(member) is Literal for c in get_args(member)
        ):
            if str(choice).casefold() == value.strip().casefold():
                return choice
        if (int in union_members or float in union_members) and _NUMBER.fullmatch(value.strip()):
            return _parse_number(value.strip(), union_members)
    if (
        item_types
        and isinstance(value, str | int | float)
        and not {str, int, float} & {*union_members}
    ):
        return [_coerce_value(value, item_types[0])]  # `hidden: 4` is `hidden: [4]`
    return value


def _parse_number(text: str, union_members: list[Any]) -> int | float:
    if float not in union_members and re.fullmatch(r"[1-9][0-9]{0,2}\.000", text):
        raise InputError(f"{text} could be {text[:-4]} or {text[:-4]}000; write it without a point")
    exact = Decimal(text)
    is_whole = exact == exact.to_integral_value() and abs(exact) < 10**30
    return int(exact) if int in union_members and is_whole else float(exact)


def _infer_scalar_types(value: Any) -> Any:
    """Infer types in the untyped options of an external estimator, where 1 and 1.0 can differ."""
    if isinstance(value, dict):
        return {str(key): _infer_scalar_types(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_infer_scalar_types(item) for item in value]
    if not isinstance(value, PlainScalar):
        return value
    if _NUMBER.fullmatch(value):
        return _parse_number(value, [float] if "." in value else [int, float])
    return _KEYWORD_VALUES.get(value.casefold(), str(value))


def _describe_expected(details: ErrorDetails) -> str:
    """Describe the expected type or bound; return "" for any other kind of error."""
    if details["type"] == "literal_error":
        return str(details["ctx"]["expected"])
    if details["type"].startswith(("greater_than", "less_than")):
        [limit] = details["ctx"].values()
        return (
            f"{details['type'].replace('_equal', ' or equal to').replace('_', ' ')} {limit:,.15g}"
        )
    if details["type"].endswith(("_type", "_parsing", "_from_float", "_number")):
        return _TYPE_DESCRIPTIONS.get(details["type"].split("_")[0], "")
    return ""


def _describe_validation_error(details: ErrorDetails) -> str:
    if original_error := details.get("ctx", {}).get("error"):
        return str(original_error)
    if details["type"] == "missing":
        return "this key is required"
    if details["type"] == "too_short":
        return f"should list at least {details['ctx']['min_length']}"
    if details["type"] == "too_long":
        return f"may list at most {details['ctx']['max_length']:,}"
    if expected := _describe_expected(details):
        return f"should be {expected}, not {quote_value(details['input'])}"
    return details["msg"]


def _describe_union_errors(errors: list[ErrorDetails], value: Any) -> str:
    """Combine pydantic's errors, one per member of a union, into one sentence."""
    for details in errors:
        if not _describe_expected(details) or (
            len(details["loc"]) > 1 and isinstance(value, list | tuple)
        ):
            return _describe_validation_error(details)
    expected = " or ".join(dict.fromkeys(map(_describe_expected, errors)))
    return f"should be {expected}, not {quote_value(value)}"


class Registry(Mapping[str, type[T]]):
    """Maps names to lazily imported classes, so that no entry's code depends on another's."""

    def __init__(self, package: str, **import_paths: str) -> None:
        """Each of `import_paths` has the form `module:Class`, relative to `package`."""
        self._package, self._import_paths = package, import_paths

    def __getitem__(self, name: str) -> type[T]:
        return _import_class(f"{self._package}.{self._import_paths[name]}")

    def __contains__(self, name: object) -> bool:
        return name in self._import_paths

    def __iter__(self) -> Iterator[str]:
        return iter(self._import_paths)

    def __len__(self) -> int:
        return len(self._import_paths)


_import_class = cache(resolve_name)


def split_entry(raw_value: Any, key: str, names: Iterable[str]) -> tuple[str, dict[str, Any]]:
    """Split an entry of `methods` or `metrics` into its name and its options.

    The entry is a name, or a mapping with the name under `key`.
    """
    options = dict(raw_value) if isinstance(raw_value, dict) else {key: raw_value}
    valid_names = {name: name for name in names}
    if key not in options:
        example = next((name for name in options if name.casefold() in valid_names), "NAME")
        raise InputError(f"needs the key `{key}`, as in {{{key}: {example}, OPTION: VALUE}}")
    return look_up_name(key, options.pop(key), valid_names), options
