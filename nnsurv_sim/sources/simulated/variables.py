"""The variables that a design declares: constants and covariates, with blocks expanded."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Literal, TypeVar

import numpy as np

from nnsurv_sim.core.blocks import expand_blocks, expand_to_scalar, get_block_name
from nnsurv_sim.core.data import MAX_COLUMNS
from nnsurv_sim.core.errors import (
    InputError,
    SettingError,
    attribute_to_key,
    describe_unknown_name,
    quote_value,
)
from nnsurv_sim.core.expressions import Expression
from nnsurv_sim.sources.parameters import (
    FINITE,
    evaluate_parameter,
    find_variable_names,
    iter_expressions,
    map_expressions,
)
from nnsurv_sim.sources.simulated.covariates import (
    Categorical,
    Covariate,
    DerivedCovariate,
    RandomCovariate,
)

T = TypeVar("T")

Level = Literal["replicate", "cluster", "patient"]
"""The unit that has one value of a variable."""
_LEVELS: tuple[Level, ...] = ("replicate", "cluster", "patient")


@dataclass(frozen=True)
class Member:
    """One covariate or drawn constant. An entry of the design that is a block declares several."""

    name: str
    key: tuple[str, str]
    """The section and the name of its entry in the design."""
    settings: Covariate
    """Its expressions have no blocks."""
    level: Level
    inputs: Collection[str]
    """The variables in those expressions."""

    @property
    def columns(self) -> list[str]:
        return self.settings.list_columns(self.name)


class Variables:
    """Declares variables in order. Rejects a name that is repeated or used before declaration."""

    def __init__(
        self,
        constants: Mapping[str, float | tuple[float, ...] | Covariate],
        covariates: Mapping[str, Covariate],
        plasmode_columns: Iterable[str],
        reserved_names: Collection[str],
    ) -> None:
        self.fixed_constants: dict[str, float] = {}
        self.drawn_constants: list[Member] = []
        self.members: list[Member] = []
        self.blocks: dict[str, list[str]] = {}
        self._entries, self._reserved_names = {**constants, **covariates}, reserved_names
        self._levels: dict[str, Level] = dict.fromkeys(plasmode_columns, "patient")
        if "t" in self._levels:
            raise SettingError("a column cannot be called t, which is time", "covariates_from")
        self.column_count = self.observed_count = len(self._levels)
        for name, constant in constants.items():
            with attribute_to_key("constants", name):
                self._declare_constant(name, constant)
        for name, covariate in covariates.items():
            with attribute_to_key("covariates", name):
                members = self._declare_entry(("covariates", name), covariate)
            self.members += members
            self.column_count += len(members) * len(covariate.list_columns(name))
            self.observed_count += len(members) * (not covariate.latent)
            if self.column_count > MAX_COLUMNS:
                raise SettingError(f"the limit is {MAX_COLUMNS:,} columns", "covariates")

    def resolve_setting(self, setting: T, extra_names: Collection[str] = ()) -> T:
        """Return `setting` with blocks expanded, having checked the names in its expressions."""
        return map_expressions(
            setting,
            lambda expression: self._check_names(
                expand_to_scalar(expression, self.blocks), extra_names
            ),
        )

    def group_constants(self, constants: Mapping[str, float]) -> dict[str, Any]:
        """Return `constants`, and an array for each block of them."""
        return dict(constants) | {
            name: np.array([constants[element] for element in elements])
            for name, elements in self.blocks.items()
            if elements and elements[0] in constants
        }

    def _declare_constant(self, name: str, constant: float | tuple[float, ...] | Covariate) -> None:
        if isinstance(constant, Covariate):
            if constant.latent or getattr(constant, "per", None):
                key = "latent" if constant.latent else "per"
                raise SettingError("has no meaning for a constant; declare a covariate", key)
            for member in self._declare_entry(("constants", name), constant):
                settings = member.settings
                if member.level != "replicate":
                    raise InputError("a constant can use only earlier constants")
                if isinstance(settings, DerivedCovariate) and self.fixed_constants.keys() >= {
                    *member.inputs
                }:
                    value = evaluate_parameter(settings.expression, self.fixed_constants, FINITE)
                    self.fixed_constants[member.name] = float(value)
                else:
                    self.drawn_constants.append(member)
        else:
            numbers = constant if isinstance(constant, tuple) else (constant,)
            names = self._name_elements(name, len(numbers) if numbers is constant else None)
            for element in names:
                self._declare_columns(element, [element], "replicate")
            self.fixed_constants.update(zip(names, numbers, strict=True))
        if len(self.fixed_constants) + len(self.drawn_constants) > 4 * MAX_COLUMNS:
            raise InputError(f"the limit is {4 * MAX_COLUMNS:,} constants")

    def _declare_entry(self, key: tuple[str, str], settings: Covariate) -> list[Member]:
        expand = cache(partial(expand_blocks, blocks=self.blocks))
        size = getattr(settings, "count", None)
        has_block = False
        for expression_key, expression in iter_expressions(settings):
            with attribute_to_key(*expression_key):
                expanded = expand(expression)
                if isinstance(expanded, list):
                    if size not in (None, len(expanded)):
                        raise InputError(f"has {len(expanded):,} values for {size:,} columns")
                    size, has_block = len(expanded), True
                for element in expanded if isinstance(expanded, list) else [expanded]:
                    self._check_names(element)

        def select_element(index: int, expression: Expression) -> Expression:
            elements = expand(expression)
            return elements[index] if isinstance(elements, list) else elements

        members = []
        for index, name in enumerate(self._name_elements(key[1], size)):
            if has_block or not index:
                resolved = map_expressions(settings, partial(select_element, index))
                inputs = find_variable_names(resolved)
                level = self._find_level(resolved, inputs, is_constant=key[0] == "constants")
            members.append(Member(name, key, resolved, level, inputs))
        for member in members:
            self._declare_columns(member.name, member.columns, member.level)
        return members

    def _find_level(self, settings: Covariate, inputs: set[str], is_constant: bool) -> Level:
        level = _LEVELS[max((_LEVELS.index(self._levels[name]) for name in inputs), default=0)]
        if is_constant:
            return level
        if not isinstance(settings, RandomCovariate):
            return "cluster" if level == "replicate" else level
        if settings.per and level == "patient":
            name = min(name for name in inputs if self._levels[name] == "patient")
            raise SettingError(f"its parameters use {name}, which varies within a cluster", "per")
        return settings.per or "patient"

    def _name_elements(self, name: str, size: int | None) -> list[str]:
        """Return the variables that an entry declares: `size` of them, or one if that is None."""
        if not re.fullmatch(r"[^\W\d][\w.]*", name):
            raise InputError("a name starts with a letter, and has letters, digits, _ and .")
        if size is None:
            self.blocks.pop(name, None)  # a scalar takes precedence over a block of its name
            return [name]
        names = [f"{name}{j + 1}" for j in range(size)]
        if name not in self._levels and name not in self._reserved_names:
            self.blocks[name] = names
        return names

    def _declare_columns(self, name: str, columns: list[str], level: Level) -> None:
        if name in self._reserved_names:
            raise InputError(f"the name {name} is reserved for the outcome; choose another")
        for column in (name, *columns):
            if column in self._levels:
                raise InputError(f"the name {column} is declared twice")
        self._levels.update(dict.fromkeys(columns, level))

    def _check_names(self, expression: Expression, extra_names: Collection[str] = ()) -> Expression:
        for name in expression.names:
            if name not in self._levels and name not in extra_names:
                cause = self._explain_unknown_name(name)
                raise InputError(f"in {quote_value(expression)}: {cause}")
        return expression

    def _explain_unknown_name(self, name: str) -> str:
        if name == "t":
            return "only the event's log_hazard may use t"
        entry: Any = self._entries.get(block_name := get_block_name(name))
        if entry is None:
            return describe_unknown_name("covariate or constant", block_name, self._levels)
        if isinstance(entry, Categorical):
            columns = entry.list_columns(block_name + "1" * (entry.count is not None))
            return f"{name} stands for several columns; use them by name: {', '.join(columns[:3])}"
        if block_name in self._levels:
            return f"{block_name} is not a block"
        return f"{block_name} must be declared before it is used"
