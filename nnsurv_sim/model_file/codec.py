"""Conversion between fitted objects and the nodes of a model file, driven by a table of kinds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from nnsurv_sim.core.errors import InputError
from nnsurv_sim.methods.base import Lazy

Node = dict[str, Any]


class Attribute(NamedTuple):
    name: str
    restore: Callable[[Any], Any] = lambda value: value
    """Converts the stored value to the attribute's type."""
    is_optional: bool = False


def make_lazy(value: Any) -> Lazy:
    return Lazy([value].pop)


class Record(dict[str, Any]):
    """Values with fixed names, stored as a JSON object. A plain dict becomes a list of pairs."""


@dataclass(frozen=True)
class Kind:
    """How one class is stored. A subclass without a kind of its own is stored as its base."""

    cls: type
    fields: Mapping[str, str | Attribute]
    """The attribute for each stored name."""
    export_extras: Callable[[Any], Node] = lambda _: {}
    restore_extras: Callable[[Any, Node], None] = lambda *_: None
    """These two convert the stored values that are not simply an attribute."""

    def get_attributes(self) -> dict[str, Attribute]:
        return {k: Attribute(v) if isinstance(v, str) else v for k, v in self.fields.items()}


class Codec:
    """Only the classes in `kinds` are ever instantiated, and none of their `__init__` runs."""

    def __init__(self, kinds: Mapping[str, Kind]) -> None:
        self._kinds, self._names = kinds, {kind.cls: name for name, kind in kinds.items()}

    def encode_value(self, value: Any) -> Any:
        if isinstance(value, Lazy):
            return self.encode_value(value.value)
        if name := next((self._names[c] for c in type(value).__mro__ if c in self._names), None):
            kind = self._kinds[name]
            fields = Record(
                (key, getattr(value, attribute.name))
                for key, attribute in kind.get_attributes().items()
                if not attribute.is_optional or hasattr(value, attribute.name)
            )
            fields.update(kind.export_extras(value))
            return {"kind": name} | self.encode_value(fields)
        if isinstance(value, Record):
            return {key: self.encode_value(item) for key, item in value.items()}
        if isinstance(value, Mapping):
            return [[key, self.encode_value(item)] for key, item in value.items()]
        if isinstance(value, list | tuple):
            return [self.encode_value(item) for item in value]
        return value

    def decode_value(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.decode_value(item) for item in node]
        if not isinstance(node, dict):
            return node
        fields = {key: self.decode_value(item) for key, item in node.items()}
        if "kind" not in fields:
            return fields
        if (kind := self._kinds.get(fields["kind"])) is None:
            raise InputError(f"it has the unknown kind {fields['kind']!r}; upgrade nnsurv-sim")
        attributes = {
            attribute.name: attribute.restore(fields[key])
            for key, attribute in kind.get_attributes().items()
            if not attribute.is_optional or key in fields
        }
        if issubclass(kind.cls, tuple):
            return kind.cls(**attributes)
        instance: Any = object.__new__(kind.cls)
        vars(instance).update(attributes)
        kind.restore_extras(instance, fields)
        return instance
