"""Parses YAML into mappings, lists and strings, recording the line number of every key.

The document is built from parser events, because PyYAML's constructors infer types by YAML 1.1
(`no` is false, `1e-3` is a string), keep the last of two duplicate keys, and limit neither aliases
nor nesting.
"""

import codecs
import re
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from nnsurv_sim.core.errors import InputError, SettingError
from nnsurv_sim.core.settings import PlainScalar

MAX_BYTES = 1_000_000
MAX_VALUES = 200_000
"""Limit on the number of nodes, with every alias expanded."""
MAX_NESTING = 20

# In the indentation, after a list's dash, after a key's colon, or beside a key inside { }.
_UNICODE_SPACE = re.compile(
    r"(?:[ -]*(?:[\w.]+: ?)?|[^#]*\{(?:[^#{]*,)? ?(?:[\w.]+: ?)?)"
    r"([\u00a0\u2000-\u200b\u202f\u3000])"
)

# PyYAML's scanner rejects a tab between tokens, which YAML allows. The group matches the tabs to
# keep: those in indentation, which are an error, and a quoted tab, which is a `separator`.
_TAB = re.compile(r"""(^[ \t]+|"\t"|'\t')|\t""", re.MULTILINE)

Key = tuple[str | int, ...]


@dataclass(frozen=True)
class DesignFile:
    """A design file's path and the line number of each key, for error messages."""

    path: Path
    lines: dict[Key, int] = field(default_factory=dict, repr=False)

    def add_source_location(self, error: SettingError) -> InputError:
        """Prefix `error` with the path and the line of its key, or of the nearest ancestor."""
        prefixes = (error.key[:length] for length in range(len(error.key), 0, -1))
        line = next((f", line {self.lines[key]}" for key in prefixes if key in self.lines), "")
        return InputError(f"{self.path}{line}: {error}")


def read_yaml(path: Path) -> tuple[Any, DesignFile]:
    """Return the document and its line numbers. Unquoted scalars are `PlainScalar` or None."""
    try:
        with path.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot read the design file: {error.strerror}") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{path}: a design file may have at most {MAX_BYTES:,} bytes")
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    file = DesignFile(path)
    try:
        text = content.decode("utf-16" if is_utf16 else "utf-8-sig")
        _reject_unicode_spaces(path, text)
        return _DocumentBuilder(text, file).build_document(), file
    except SettingError as error:
        raise file.add_source_location(error) from None
    except yaml.MarkedYAMLError as error:
        raise InputError(f"{path}, {_describe_syntax_error(error, text)}") from None
    except (UnicodeDecodeError, yaml.YAMLError) as error:
        cause = getattr(error, "reason", error)
        raise InputError(f"{path}: is not UTF-8 text ({cause}); save it as UTF-8") from None


def _reject_unicode_spaces(path: Path, text: str) -> None:
    """Reject non-ASCII spaces, as pasted from web pages: YAML does not treat them as whitespace."""
    for line_number, line in enumerate(text.splitlines(), 1):
        if (match := _UNICODE_SPACE.match(line)) and not line.strip().startswith("#"):
            name = unicodedata.name(match[1]).lower()
            raise InputError(
                f"{path}, line {line_number}: contains a {name}; type a plain space instead"
            )


def _describe_syntax_error(error: yaml.MarkedYAMLError, text: str) -> str:
    line = error.problem_mark.line if error.problem_mark else 0
    message = f"line {line + 1}: not valid YAML: {error.problem}"
    if error.context_mark and error.context_mark.line != line:
        message += f" ({error.context} that starts on line {error.context_mark.line + 1})"
    line_text = "".join(text.splitlines()[line : line + 1])
    if "\t" in line_text[: len(line_text) - len(line_text.lstrip())]:
        return f"{message}; indent with spaces, not tabs"
    return f"{message}; check the indentation, and put quotes around text with : ` or brackets"


class _DocumentBuilder:
    """Builds Python values from parser events, within MAX_VALUES and MAX_NESTING."""

    def __init__(self, text: str, file: DesignFile) -> None:
        self._file = file
        self._events = yaml.parse(_TAB.sub(lambda match: match[1] or " ", text), yaml.SafeLoader)
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        """Each anchor's value, node count and nesting depth."""
        self._value_count = self._max_depth = 0

    def build_document(self) -> Any:
        document = None
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                next_document = self._build_value(event, ())
                if document and next_document:
                    raise SettingError("contains two YAML documents; remove the --- between them")
                document = document or next_document
        return document

    def _build_value(self, event: Any, key: Key) -> Any:
        self._file.lines.setdefault(key, event.start_mark.line + 1)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise SettingError(f"no &{event.anchor} is complete before *{event.anchor}", *key)
            value, size, height = self._anchors[event.anchor]
            self._check_limits(size, len(key) + height, key)
            return value
        previous_count, previous_depth, self._max_depth = self._value_count, self._max_depth, 0
        self._check_limits(1, len(key), key)
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise SettingError(f"YAML tags such as {event.tag} are not supported", *key)
        if isinstance(event, yaml.MappingStartEvent):
            value = self._build_mapping(key)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = []
            while not isinstance(item := next(self._events), yaml.SequenceEndEvent):
                value.append(self._build_value(item, (*key, len(value))))
        elif event.style or event.tag:
            value = event.value
        else:
            value = (
                None if event.value.casefold() in ("", "~", "null") else PlainScalar(event.value)
            )
        if event.anchor:
            self._anchors[event.anchor] = (
                value,
                self._value_count - previous_count,
                self._max_depth - len(key),
            )
        self._max_depth = max(self._max_depth, previous_depth)
        return value

    def _build_mapping(self, key: Key) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise SettingError("a key should be a plain name", *key)
            child_key = (*key, event.value)
            first_line = self._file.lines.get(child_key)
            self._file.lines[child_key] = event.start_mark.line + 1  # type: ignore[union-attr]
            if event.value in mapping:
                raise SettingError(
                    f"this key is given twice, first on line {first_line}", *child_key
                )
            mapping[event.value] = self._build_value(next(self._events), child_key)
        merged = mapping.pop("<<", [])
        for other in merged if isinstance(merged, list) else [merged]:
            if not isinstance(other, dict):
                raise SettingError("only a mapping can be merged", *key, "<<")
            mapping = other | mapping
        return mapping

    def _check_limits(self, value_count: int, depth: int, key: Key) -> None:
        self._value_count += value_count
        self._max_depth = max(self._max_depth, depth)
        if self._value_count > MAX_VALUES:
            raise SettingError(
                f"a design may contain {MAX_VALUES:,} values, aliases included", *key
            )
        if depth > MAX_NESTING:
            raise SettingError(f"is nested more than {MAX_NESTING} deep", *key[:3])
