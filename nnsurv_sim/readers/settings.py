"""The settings of an input table: its file, parsing options and column roles."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from fnmatch import translate
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator
from pydantic_core import core_schema

from nnsurv_sim.core.data import MAX_CAUSES, MAX_COLUMNS
from nnsurv_sim.core.errors import InputError, SettingError, describe_unknown_name, quote_value
from nnsurv_sim.core.expressions import Expression, LevelIndicator, MissingIndicator
from nnsurv_sim.core.settings import Settings, validate_settings

MAX_BYTES = 500_000_000
MAX_ROWS = 1_000_000
MAX_TEXT_CELLS = 60_000_000
DEFAULT_ENCODING = "utf-8-sig"
WILDCARD = "*"
POOLED_CAUSE = "other causes"

TimeUnit = Literal["seconds", "minutes", "hours", "days", "weeks", "months", "years"]
DAYS_PER_UNIT = {"seconds": 1 / 86_400, "minutes": 1 / 1440, "hours": 1 / 24, "days": 1.0}
DAYS_PER_UNIT |= {"weeks": 7.0, "months": 365.25 / 12, "years": 365.25}
_EXAMPLE_PREFIX = "lifelines:"


@dataclass(frozen=True)
class DataFile:
    """A path, with the SHA-256 digest of its content when the design was loaded."""

    path: Path
    digest: str
    raw_path: str = field(compare=False)
    """The path as written in the design."""

    def __str__(self) -> str:
        return self.raw_path if self.raw_path.startswith(_EXAMPLE_PREFIX) else str(self.path)

    @classmethod
    def resolve_path(cls, raw_path: str, directory: Path) -> "DataFile":
        if raw_path.startswith(_EXAMPLE_PREFIX) and (lifelines := find_spec("lifelines")):
            datasets = Path(str(lifelines.origin)).parent / "datasets"
            path = datasets / raw_path.removeprefix(_EXAMPLE_PREFIX)
        else:
            path = (directory / os.path.expanduser(raw_path)).absolute()
        return cls(path, hashlib.sha256(_read_file(path)).hexdigest(), raw_path)

    def read_bytes(self) -> bytes:
        content = _read_file(self.path)
        if hashlib.sha256(content).hexdigest() != self.digest:
            raise InputError(f"{self.path} has changed since the design was loaded; start again")
        return content

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> core_schema.CoreSchema:
        """Resolve a path against the context's directory; hash a shared file only once."""

        def validate(raw_path: Any, info: core_schema.ValidationInfo) -> DataFile:
            if not isinstance(raw_path, str | Path):
                raise InputError(f"should be the path of a file, not {quote_value(raw_path)}")
            context = info.context or {}
            file_cache = context.setdefault("files", {})
            if raw_path not in file_cache:
                file_cache[raw_path] = cls.resolve_path(
                    str(raw_path), context.get("directory", Path())
                )
            return file_cache[raw_path]

        return core_schema.with_info_plain_validator_function(
            validate, serialization=core_schema.plain_serializer_function_ser_schema(str)
        )


def _read_file(path: Path) -> bytes:
    try:
        if not path.is_file():
            raise InputError(
                f"there is no file {path} (paths start from the design file's directory)"
            )
        if (size := path.stat().st_size) > MAX_BYTES:
            raise InputError(f"{path} has {size:,} bytes; the limit is {MAX_BYTES:,}")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def matches_any_name(name: str, entries: tuple[str, ...]) -> bool:
    """Whether `name` is one of `entries`, or matches one in which * stands for any text."""
    if not entries:
        return False
    names, patterns = _compile_entries(entries)
    return name in names or any(pattern.fullmatch(name) for pattern in patterns)


@lru_cache(maxsize=256)
def _compile_entries(entries: tuple[str, ...]) -> tuple[frozenset[str], list[re.Pattern[str]]]:
    # fnmatch's ? and [ ] are escaped, because they occur in names such as "Smoker?".
    patterns = (re.sub(r"([?[])", r"[\1]", entry) for entry in entries if WILDCARD in entry)
    return frozenset(entries), [re.compile(translate(p), re.IGNORECASE) for p in patterns]


class TableFile(Settings):
    file: DataFile
    """Text such as CSV; or .xlsx, .parquet, .dta, .sav, .sas7bdat, .xpt or .rds."""
    factors: tuple[str, ...] = ()
    """Columns to treat as categorical, whatever their values."""
    numeric: tuple[str, ...] = ()
    """Columns to treat as measurements, whatever their value labels."""
    exclude: tuple[str, ...] = ()
    """Columns to remove from those that a pattern such as gene_* matches."""
    missing: Literal["error", "drop"] = "error"
    missing_codes: tuple[str, ...] | dict[str, tuple[str, ...]] | None = None
    """Values that mean missing, for all columns or by column. [] declares that there are none."""
    where: Expression | None = None
    """A condition; only the rows that satisfy it are used."""
    separator: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str = DEFAULT_ENCODING
    header_row: int | None = Field(None, ge=1, le=1000)
    sheet: str | None = None
    """The worksheet's name, or its number from 1."""

    @property
    def columns_in_where(self) -> list[str]:
        names = self.where.names if self.where else ()
        indicators = (LevelIndicator, MissingIndicator)
        return list(dict.fromkeys(n.column if isinstance(n, indicators) else n for n in names))

    @property
    def reserved_columns(self) -> list[str]:
        """The columns that have a role other than that of a covariate."""
        return []

    def validate_column_keys(self, covariates: Sequence[str]) -> None:
        """Reject a misspelt column under a key that lists columns, where it would be ignored."""
        in_use = [*self.reserved_columns, *covariates, *self.columns_in_where]
        by_column = self.missing_codes if isinstance(self.missing_codes, dict) else {}
        for key, kind, entries, valid_names in (
            ("factors", "covariate", self.factors, covariates),
            ("known_at_baseline", "covariate", getattr(self, "known_at_baseline", ()), covariates),
            ("numeric", "column in use", self.numeric, in_use),
            ("missing_codes", "column in use", by_column, in_use),
        ):
            for entry in sorted({*entries} - {*valid_names}):
                if not any(matches_any_name(name, (entry,)) for name in valid_names):
                    path = (key, entry) if key == "missing_codes" else (key,)
                    raise SettingError(describe_unknown_name(kind, entry, valid_names), *path)

    def _validate_covariate_entries(self, entries: tuple[str, ...], key: str) -> None:
        """Validate what can be validated before patterns are expanded against the header."""
        if len(set(entries)) < len(entries):
            raise SettingError(f"lists {Counter(entries).most_common(1)[0][0]!r} twice", key)
        if not any(WILDCARD in entry for entry in entries):
            self.validate_column_keys(entries)

    def get_missing_codes(self, column: str) -> tuple[tuple[str, ...], bool]:
        """Return the codes declared for `column`, and whether they are declared to be all."""
        if not isinstance(by_column := self.missing_codes, dict):
            return by_column or (), by_column == ()
        if column in by_column:
            return by_column[column], True
        patterns = (
            key for key in by_column if WILDCARD in key and matches_any_name(column, (key,))
        )
        return next(((by_column[pattern], True) for pattern in patterns), ((), False))

    @field_validator("separator")
    @classmethod
    def _validate_separator(cls, raw_value: str | None) -> str | None:
        names = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " "}
        separator = raw_value and names.get(raw_value.casefold(), raw_value)
        if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
            raise InputError(
                f"should be one character in quotes, or tab, not {quote_value(raw_value)}"
            )
        return separator

    @field_validator("encoding")
    @classmethod
    def _validate_encoding(cls, encoding: str) -> str:
        try:
            "a".encode(encoding)
        except LookupError:
            raise InputError(
                f"unknown encoding {quote_value(encoding)}; "
                "common ones are utf-8, cp1252 and utf-16"
            ) from None
        return encoding


NO_GROUP = "none"


class DateInterval(Settings):
    """The time between two dates."""

    start: str
    """The column of the dates that are time 0."""
    end: tuple[str, ...] = Field(min_length=1)
    """A column of dates, or several, of which the first that is filled is used."""
    unit: TimeUnit | None = None
    """Default: days. A year has 365.25 days, and a month a twelfth of that."""

    @model_validator(mode="after")
    def _validate_distinct_columns(self) -> Self:
        if len({self.start, *self.end}) <= len(self.end):
            raise SettingError("start and end should name different columns", "end")
        return self


def _list_columns(source: str | DateInterval | None) -> list[str]:
    return (
        [source.start, *source.end]
        if isinstance(source, DateInterval)
        else [*filter(None, [source])]
    )


class CohortFile(TableFile):
    """A table of patients with their outcomes."""

    time: str | DateInterval
    """The column of follow-up times, or {start, end, unit} for follow-up from dates."""
    time_unit: TimeUnit | None = None
    """The unit of a column of times, for reports."""
    date_format: str | None = None
    """The format of dates in text, such as %d/%m/%Y."""
    entry: str | DateInterval | None = None
    """The column of times at which patients came under observation, on the scale of `time`."""
    event: str
    """The column that says how follow-up ended; or the column under `end` that dates the event."""
    event_value: tuple[str, ...] | None = Field(None, min_length=1)
    """The code or codes of the event."""
    competing_value: tuple[str, ...] = ()
    """The code of each competing cause."""
    competing_columns: dict[str, str] = Field(default_factory=dict, max_length=MAX_CAUSES // 2)
    """Competing causes that have a 0/1 column of their own, each with the column of its times."""
    censored_value: tuple[str, ...] = ()
    """Codes of a censoring. One need not be listed."""
    other_codes: Literal["competing", "censored"] | None = None
    """The meaning of all unlisted codes. As competing, they are pooled into one cause."""
    covariates: tuple[str, ...] = Field(min_length=1, max_length=MAX_COLUMNS)
    """The columns that methods see. In a pattern, * stands for any text."""
    known_at_baseline: tuple[str, ...] = ()
    """Covariates that do not leak the outcome, although they all but determine it."""
    group: str | None = None
    """A column whose rows belong together; or `none`, to declare the rows independent."""
    missing: Literal["error", "drop", "impute"] = "error"  # type: ignore[assignment]
    """drop: omit rows with missing values. impute: keep them, for each method to impute."""

    @field_validator("group")
    @classmethod
    def _normalise_group(cls, group: str | None) -> str | None:
        return NO_GROUP if group and group.casefold() == NO_GROUP else group

    @field_validator("time", "entry", mode="before")
    @classmethod
    def _validate_interval(cls, raw_value: Any) -> Any:
        """Validate a mapping by itself, so that an error names its key and not the union."""
        return (
            validate_settings(DateInterval, raw_value) if isinstance(raw_value, dict) else raw_value
        )

    @field_validator("date_format")
    @classmethod
    def _validate_date_format(cls, date_format: str | None) -> str | None:
        if date_format is None:
            return None
        example = datetime(2001, 11, 23, tzinfo=UTC)
        try:
            parsed = datetime.strptime(example.strftime(date_format), date_format)
        except (ValueError, re.error):
            parsed = datetime.min
        if (parsed.year, parsed.month) != (example.year, example.month):
            raise InputError(
                'should give a year and a month in the codes of strptime, as "%d/%m/%Y" does, '
                f"not {quote_value(date_format)}"
            )
        return date_format

    @model_validator(mode="after")
    def _validate_unique_roles(self) -> Self:
        self._validate_covariate_entries(self.covariates, "covariates")
        roles = dict.fromkeys(self.covariates, "a covariate")
        # Age at entry can be a covariate too, and entry is measured from the start of `time`.
        entry_columns = _list_columns(self.entry)[isinstance(self.entry, DateInterval) :]
        for key, columns in (
            ("time", _list_columns(self.time)),
            ("event", [] if self.event_is_date else [self.event]),
            ("group", _list_columns(self.group_column)),
            ("entry", [column for column in entry_columns if column not in self.covariates]),
        ):
            for column in columns:
                if column in roles:
                    raise SettingError(f"the column {column!r} is {roles[column]} too", key)
                roles[column] = f"the {key}"
        for indicator_column, time in self.competing_columns.items():
            for column in (indicator_column, *{time} - {*_list_columns(self.time)}):
                if column in roles:
                    cause = f"the column {column!r} is {roles[column]} too"
                    raise SettingError(cause, "competing_columns", indicator_column)
        return self

    @model_validator(mode="after")
    def _validate_units(self) -> Self:
        intervals = [s for s in (self.time, self.entry) if isinstance(s, DateInterval)]
        if len(units := {self.time_unit, *(s.unit for s in intervals)} - {None}) > 1:
            raise SettingError(f"has the units {' and '.join(sorted(map(str, units)))}", "time")
        if isinstance(self.entry, DateInterval):
            if isinstance(self.time, str) and not units:
                raise SettingError("needs the `unit` that the column of times has", "entry")
            if isinstance(self.time, DateInterval) and self.entry.start != self.time.start:
                raise SettingError(f"should be {self.time.start}, as in `time`", "entry", "start")
        return self

    @model_validator(mode="after")
    def _validate_codes(self) -> Self:
        for key in ("event_value", "competing_value", "censored_value", "other_codes"):
            if self.event_is_date and getattr(self, key):
                raise SettingError(f"needs codes, but `event` is the date {self.event!r}", key)
        if self.other_codes == "competing" and not self.censored_value:
            raise SettingError("needs `censored_value`, or no row would be censored", "other_codes")
        if len(self.competing_causes) >= MAX_CAUSES:
            raise SettingError(
                f"the limit is {MAX_CAUSES - 1} competing causes; pool them with "
                "`other_codes: competing`",
                "competing_value",
            )
        key_by_code: dict[str, str] = {}
        for key in ("event_value", "competing_value", "censored_value"):
            for code in getattr(self, key) or ():
                if (first_key := key_by_code.get(code.casefold())) and (first_key, key) != (
                    "event_value",
                ) * 2:
                    raise SettingError(
                        f"the code {code} is listed twice, first under {first_key}", key
                    )
                key_by_code[code.casefold()] = key
        return self

    @property
    def reserved_columns(self) -> list[str]:
        competing = [*self.competing_columns, *self.competing_columns.values()]
        names = [*_list_columns(self.time), self.event, *_list_columns(self.entry), *competing]
        return list(dict.fromkeys(names + _list_columns(self.group_column)))

    @property
    def date_columns(self) -> list[str]:
        intervals = (s for s in (self.time, self.entry) if isinstance(s, DateInterval))
        return [name for interval in intervals for name in _list_columns(interval)]

    @property
    def end_columns(self) -> tuple[str, ...]:
        return self.time.end if isinstance(self.time, DateInterval) else ()

    @property
    def event_is_date(self) -> bool:
        return self.event in self.end_columns

    @property
    def declared_time_unit(self) -> str | None:
        intervals = (s for s in (self.time, self.entry) if isinstance(s, DateInterval))
        return self.time_unit or next((s.unit for s in intervals if s.unit), None)

    @property
    def competing_causes(self) -> list[str]:
        pooled = [POOLED_CAUSE] * (self.other_codes == "competing")
        return [*self.competing_value, *pooled, *self.competing_columns]

    @property
    def group_column(self) -> str | None:
        return None if self.group == NO_GROUP else self.group


class CovariatesFrom(TableFile):
    """The table of real covariates in a plasmode design."""

    columns: tuple[str, ...] = Field(min_length=1, max_length=MAX_COLUMNS)

    @model_validator(mode="after")
    def _validate_column_names(self) -> Self:
        self._validate_covariate_entries(self.columns, "columns")
        return self
