"""Expands `data` and the factors under `vary` into the scenarios of a full factorial design."""

import hashlib
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from nnsurv_sim.core.columns import RESERVED
from nnsurv_sim.core.errors import (
    InputError,
    SettingError,
    attribute_to_key,
    describe_unknown_name,
    quote_value,
)
from nnsurv_sim.core.expressions import Expression
from nnsurv_sim.core.plugins import UserFile
from nnsurv_sim.core.settings import Settings
from nnsurv_sim.design.labels import check_column, check_label
from nnsurv_sim.design.yaml_reader import Key
from nnsurv_sim.readers.settings import DataFile
from nnsurv_sim.sources.base import DataSettings
from nnsurv_sim.sources.parameters import find_variable_names
from nnsurv_sim.sources.registry import list_data_keys, parse_data_settings
from nnsurv_sim.sources.simulated.event_times import REPLACED_BY

MAX_SCENARIOS = 10_000
MAX_TOTAL_REPLICATES = 20_000_000


@dataclass(frozen=True)
class Change:
    """An override of one setting under `data`."""

    path: tuple[str, ...]
    """The setting's key path under `data`."""
    value: Any
    """None removes the key."""
    origin: Key
    """The key in the design file that specifies the change, for error messages."""


@dataclass(frozen=True)
class Level:
    changes: tuple[Change, ...]
    name: str = ""
    """Empty if the level is a value of a single setting."""


@dataclass(frozen=True)
class Factor:
    name: str
    levels: list[Level]


def read_factors(vary: dict[str, Any], data: dict[str, Any]) -> list[Factor]:
    """Parse `vary`. A list gives one setting's values; a mapping gives named levels."""
    factors: list[Factor] = []
    factor_by_path: dict[tuple[str, ...], str] = {}
    for key, raw_levels in vary.items():
        with attribute_to_key("vary", key):
            if raw_levels in (None, [], {}):
                raise InputError("needs at least one level")
            is_named = isinstance(raw_levels, dict)
            levels = (
                _read_named_levels(key, raw_levels, data)
                if is_named
                else _read_value_levels(key, raw_levels, data)
            )
            for path in {change.path for level in levels for change in level.changes}:
                if factor_by_path.setdefault(path, key) != key:
                    raise InputError(f"sets {'.'.join(path)}, and so does {factor_by_path[path]}")
            name = key if is_named else key.removeprefix("data.")
            if is_named or name != "n_train":
                # `censoring` and `horizon` are also columns of the result tables.
                name = f"data.{name}" if name in RESERVED and name in list_data_keys() else name
                check_column(name, RESERVED | {factor.name for factor in factors})
        factors.append(Factor(name, levels))
    return factors


def _read_value_levels(key: str, raw_levels: Any, data: dict[str, Any]) -> list[Level]:
    path = _split_key_path(key, data)
    values = raw_levels if isinstance(raw_levels, list) else [raw_levels]
    return [Level((Change(path, value, ("vary", key, k)),)) for k, value in enumerate(values)]


def _read_named_levels(
    factor: str, raw_levels: dict[str, Any], data: dict[str, Any]
) -> list[Level]:
    levels = []
    for name, settings in raw_levels.items():
        changes = []
        with attribute_to_key(name):
            if isinstance(settings, list) and factor in list_data_keys():
                raise InputError(f"write a nested key with a dot, as in {factor}.{name}: [...]")
            if not isinstance(settings, dict | None):
                raise InputError(
                    f"a named level maps keys of `data` to values, as in {name}: {{n_train: 100}}; "
                    f"it cannot be {quote_value(settings)}"
                )
            for key, value in (settings or {}).items():
                with attribute_to_key(key):
                    changes.append(
                        Change(_split_key_path(key, data), value, ("vary", factor, name, key))
                    )
            levels.append(Level(tuple(changes), check_label(name)))
    return levels


def _split_key_path(dotted_key: str, data: dict[str, Any]) -> tuple[str, ...]:
    """Split a key at its dots, except those in the name of a constant or covariate."""
    first, _, rest = dotted_key.removeprefix("data.").partition(".")
    if first not in list_data_keys():
        nested = [f"{k}.{inner}" for k, v in data.items() if isinstance(v, dict) for inner in v]
        suggestions = [key for key in nested if key.endswith(f".{dotted_key}")]
        raise InputError(
            f"{dotted_key!r} is not a key of `data`; did you mean {suggestions[0]!r}?"
            if suggestions
            else describe_unknown_name("setting", dotted_key, [*list_data_keys(), *nested])
        )
    if not rest:
        return (first,)
    entries = data[first] if isinstance(data.get(first), dict) else {}
    is_parameter = isinstance(entries.get(rest.rpartition(".")[0]), dict)  # of a drawn constant
    if rest in entries or (first == "constants" and not is_parameter):
        return (first, rest)
    if first in ("test", "competing", "learn_from"):  # these nest further
        return (first, *rest.split(".", 2))
    return (first, *rest.rsplit(".", 1))


def apply_changes(changes: Iterable[Change], data: dict[str, Any]) -> dict[str, Any]:
    """Return `data` with `changes` applied, shortest path first.

    That order lets a dotted key override part of a value that a named level sets.
    """
    changes = sorted(changes, key=lambda change: len(change.path))
    for change in (change for change in changes if change.value is not None):
        data = {
            k: v for k, v in data.items() if k not in REPLACED_BY.get(".".join(change.path), ())
        }
    for change in changes:
        with attribute_to_key(*change.origin):
            data = _set_nested_value(data, change.path, change.value)
    return data


def _set_nested_value(
    mapping: dict[str, Any], path: tuple[str, ...], value: Any, parent_key: str = ""
) -> Any:
    """Return a copy of `mapping` with `value` at `path`. None removes the key."""
    key, *rest = path
    if rest:
        if parent_key == "covariates" and key not in mapping:
            raise InputError(describe_unknown_name("covariate", key, mapping))
        child = mapping.get(key) or {}
        if isinstance(child, str) and (
            parent_key or key in ("baseline", "censoring", "entry", "error")
        ):
            child = {"distribution": child}
        if not isinstance(child, dict):
            raise InputError(f"{key} has no keys of its own; vary it as a whole")
        value = _set_nested_value(child, tuple(rest), value, key)
    return {k: v for k, v in (mapping | {key: value}).items() if k != key or v is not None}


def get_level_value(data: Settings, change: Change) -> float | str:
    """Return a level's parsed value, so that 20% and 0.2 share a name and a random stream."""
    if change.value is None:
        return "default"
    setting: Any = data
    for key in change.path:
        setting = dict(setting)[key]
    value = _format_setting(setting)
    if not isinstance(value, str):
        return value
    with attribute_to_key(*change.origin):
        # A spreadsheet would interpret -x1 as a formula.
        value = f"({value})" if value.startswith(tuple("=+-@")) else value
        check_label(value[:50].strip())
    return value


def _format_setting(setting: Any) -> Any:
    if isinstance(setting, Expression):
        return " ".join(setting.text.split()) if setting.names else float(setting.evaluate({}))
    if isinstance(setting, DataFile):
        return setting.raw_path
    if isinstance(setting, Settings):
        setting = {key: value for key, value in setting if key in setting.model_fields_set}
    if isinstance(setting, dict):
        items = ", ".join(f"{key}: {_format_setting(value)}" for key, value in setting.items())
        return f"{{{items}}}"
    if isinstance(setting, tuple | list):
        return "[" + ", ".join(str(_format_setting(value)) for value in setting) + "]"
    return setting


@dataclass(frozen=True)
class Scenario:
    name: str
    factors: dict[str, Any]
    """Each factor's level: a number, a boolean or a string."""
    data: DataSettings = field(repr=False)
    identity: dict[str, Any] = field(repr=False)
    """The key of its random streams: the factors, except those that do not affect the patients."""
    changes: tuple[Change, ...] = field(default=(), repr=False, compare=False)

    def get_fingerprint(self) -> str:
        """Hash all that determines the data except the seed.

        Files are hashed by content, and expressions by their parsed form.
        """
        content = (
            sorted(self.identity.items()),
            _extract_content(self.data),
            self.data.get_extra_fingerprint(),
        )
        return hashlib.sha256(repr(content).encode()).hexdigest()


def _extract_content(setting: Any) -> Any:
    if isinstance(setting, Expression):
        return setting.instructions
    if isinstance(setting, DataFile):
        return setting.digest
    if isinstance(setting, UserFile):
        return setting.get_fingerprint()
    if isinstance(setting, Settings | dict):
        return [
            (key, _extract_content(child))
            for key, child in dict(setting).items()
            if child is not None
        ]
    return [_extract_content(child) for child in setting] if isinstance(setting, tuple) else setting


def check_study_size(scenario_count: int, replicate_count: int) -> None:
    if scenario_count > MAX_SCENARIOS:
        raise SettingError(
            f"gives {scenario_count:,} scenarios; the limit is {MAX_SCENARIOS:,}", "vary"
        )
    if scenario_count * replicate_count > MAX_TOTAL_REPLICATES:
        raise SettingError(
            f"{replicate_count:,} replicates in each of {scenario_count:,} scenarios exceeds the "
            f"limit of {MAX_TOTAL_REPLICATES:,} in total",
            "replicates",
        )


def locate_scenario_error(
    error: SettingError, changes: Iterable[Change], scenario_name: str
) -> SettingError:
    """Re-key an error in a scenario's data settings to the design-file key that set the value."""
    cause = error.cause + (f" [scenario {scenario_name}]" if scenario_name else "")
    for change in sorted(changes, key=lambda change: -len(change.path)):
        if error.key[: len(change.path)] == change.path:
            return SettingError(cause, *change.origin, *error.key[len(change.path) :])
    return SettingError(cause, "data", *error.key)


def make_scenarios(
    study_name: str,
    data: dict[str, Any],
    vary: dict[str, Any],
    replicates: int,
    context: dict[str, Any],
) -> tuple[Scenario, ...]:
    """Return one scenario per combination of levels. The first factor varies slowest."""
    factors = read_factors(vary, data)
    check_study_size(math.prod(len(factor.levels) for factor in factors), replicates)
    scenarios: dict[str, Scenario] = {}
    for levels in product(*(factor.levels for factor in factors)):
        changes = tuple(change for level in levels for change in level.changes)
        pairs = list(zip(factors, levels, strict=True))
        raw_settings = apply_changes(changes, data)
        try:
            settings = parse_data_settings(raw_settings, context)
        except SettingError as error:
            level_names = ", ".join(f"{f.name}={level.name}" for f, level in pairs if level.name)
            raise locate_scenario_error(error, changes, level_names) from None
        values = {
            f.name: level.name or get_level_value(settings, level.changes[0]) for f, level in pairs
        }
        scenario_name = format_scenario_name(values) or study_name
        if scenario_name in scenarios:
            repeated = next(c for c in changes if c not in scenarios[scenario_name].changes)
            raise SettingError("this level is listed twice", *repeated.origin)
        identity = _compute_identity(pairs, values, settings)
        scenarios[scenario_name] = Scenario(scenario_name, values, settings, identity, changes)
    _check_constants_exist(factors, data, scenarios.values())
    return tuple(scenarios.values())


def _compute_identity(
    levels: list[tuple[Factor, Level]], values: dict[str, Any], data: DataSettings
) -> dict[str, Any]:
    """Return `Scenario.identity`.

    Scenarios that differ only in `missing_values`, `round_times` or `test` get the same identity,
    and so the same patients (common random numbers).
    """
    identity = {}
    for factor, level in levels:
        paths = [change.path for any_level in factor.levels for change in any_level.changes]
        if all(map(data.affects_patients, paths)):
            identity[factor.name] = values[factor.name]
        elif relevant_changes := [
            (c.path, c.value) for c in level.changes if data.affects_patients(c.path)
        ]:
            identity[factor.name] = repr(sorted(relevant_changes))
    return identity


def format_scenario_name(levels: dict[str, Any]) -> str:
    return ", ".join(f"{factor}={_format_level(level)}" for factor, level in levels.items())


def _format_level(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _check_constants_exist(
    factors: list[Factor], data: dict[str, Any], scenarios: Iterable[Scenario]
) -> None:
    """Reject a varied constant that is neither declared nor used: it would change no data."""
    declared = data["constants"] if isinstance(data.get("constants"), dict) else {}
    for change in (c for factor in factors for level in factor.levels for c in level.changes):
        if len(change.path) != 2 or change.path[0] != "constants" or change.path[1] in declared:
            continue
        if not any(change.path[1] in find_variable_names(scenario.data) for scenario in scenarios):
            cause = describe_unknown_name("constant", change.path[1], declared)
            raise SettingError(cause, *change.origin[:2])
