"""A column as its file stores it: typed values stay typed, and only text is parsed."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nnsurv_sim.core.data import Bools, Floats, Ints
from nnsurv_sim.readers.missing_codes import ALWAYS_MISSING, PLACEHOLDER_PATTERN, format_number

Texts = NDArray[np.object_]

DECIMAL_MARKS = (".", ",")
SECONDS_PER_DAY = 86_400
_MAX_EXACT_INTEGER = 2**53


def _make_number_pattern(mark: str, thousands: str) -> str:
    integer_part = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands} \u00a0\u202f'’][0-9]{{3}})+)"
    return f"[-+−]?(?:{integer_part}(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?"


_NUMBER = {".": _make_number_pattern(".", ","), ",": _make_number_pattern(",", ".")}


class StringPool:
    """The distinct texts of any number of columns. Each text is parsed once, on first use."""

    def __init__(self, strings: pa.Array) -> None:
        self._strings = pc.utf8_trim_whitespace(strings)

    def get_texts(self, indices: Ints) -> Texts:
        distinct, inverse = np.unique(indices, return_inverse=True)
        return self._strings.take(distinct).to_numpy(zero_copy_only=False)[inverse]

    def _match_pattern(self, pattern: str) -> Bools:
        matches = pc.match_substring_regex(self._strings, f"^(?:{pattern})$")
        return matches.to_numpy(zero_copy_only=False)

    @cached_property
    def is_empty(self) -> Bools:
        return pc.equal(self._strings, "").to_numpy(zero_copy_only=False)

    @cached_property
    def is_always_missing(self) -> Bools:
        return pc.is_in(self._strings, pa.array(ALWAYS_MISSING)).to_numpy(zero_copy_only=False)

    @cached_property
    def is_placeholder(self) -> Bools:
        return self._match_pattern(PLACEHOLDER_PATTERN)

    @cached_property
    def contains_mark(self) -> dict[str, Bools]:
        return {
            mark: pc.match_substring(self._strings, mark).to_numpy(zero_copy_only=False)
            for mark in DECIMAL_MARKS
        }

    @cached_property
    def numbers(self) -> dict[str, Floats]:
        """By decimal mark: each text's value, or NaN if it is not a number with that mark."""
        numbers = {}
        for mark, pattern in _NUMBER.items():
            is_number = self._match_pattern(pattern)
            digits = pc.replace_substring_regex(
                self._strings.filter(pa.array(is_number)), f"[^-−+0-9eE{mark}]", ""
            )
            digits = pc.replace_substring(pc.replace_substring(digits, ",", "."), "−", "-")
            numbers[mark] = np.full(len(is_number), np.nan)
            numbers[mark][is_number] = digits.cast(pa.float64()).to_numpy()
        return numbers

    @cached_property
    def has_only_decimal_points(self) -> bool:
        """Whether no text suggests a decimal comma, so that no column needs to be examined."""
        suggests_comma = self.contains_mark[","] | np.isnan(self.numbers["."])
        return not (suggests_comma & ~np.isnan(self.numbers[","])).any()


_EMPTY_POOL = StringPool(pa.array([], pa.string()))


@dataclass(frozen=True, kw_only=True, eq=False)
class Column:
    """Typed numbers, text or, in a workbook, both. A cell with neither is blank."""

    numbers: Floats | None = None
    """The typed cells; NaN elsewhere. A date is in days since 1970-01-01, in local time."""
    text_indices: Ints | None = None
    """Each cell's index in `pool`. The text of a typed cell is empty."""
    pool: StringPool = _EMPTY_POOL
    kind: Literal["plain", "category", "date"] = "plain"
    """A category's texts are levels that the file declares, so they are never reinterpreted."""
    labels: Mapping[str, str] = field(default_factory=dict)
    """The label of each code, in the file's order of levels. A category's are its levels."""
    catalogue_format: str = ""
    """The name of a user-defined SAS format, whose value labels are not in the file."""
    unit: str | None = None
    """The unit of a duration."""
    is_user_missing: Bools | None = None
    """The cells whose value the file declares to be a missing-value code."""
    unsupported_type: str = ""
    """Describes the content of a column that cannot be used, such as "a matrix"."""

    def __len__(self) -> int:
        return len(self.numbers if self.text_indices is None else self.text_indices)  # type: ignore[arg-type]

    def select_rows(self, rows: Bools) -> Self:
        return replace(
            self,
            numbers=None if self.numbers is None else self.numbers[rows],
            text_indices=None if self.text_indices is None else self.text_indices[rows],
            is_user_missing=None if self.is_user_missing is None else self.is_user_missing[rows],
        )

    def is_blank(self) -> Bools:
        """Mark the cells that are empty, or hold text that always means missing, such as NA."""
        if self.text_indices is None:
            return np.isnan(self.get_numbers("."))
        is_blank = self.pool.is_empty if self.kind == "category" else self.pool.is_always_missing
        return is_blank[self.text_indices] & (self.numbers is None or np.isnan(self.numbers))

    def get_numbers(self, decimal_mark: str) -> Floats:
        """Return the typed numbers, and those in text with `decimal_mark`; NaN elsewhere."""
        if self.text_indices is None:
            assert self.numbers is not None
            return self.numbers
        parsed = self.pool.numbers[decimal_mark][self.text_indices]
        return parsed if self.numbers is None else np.fmax(self.numbers, parsed)

    def get_texts(self) -> Texts:
        """Return each cell as text, for levels, codes and messages."""
        texts = np.full(len(self), "", object)
        if self.text_indices is not None:
            texts = self.pool.get_texts(self.text_indices)
        if self.numbers is not None:
            is_typed = ~np.isnan(self.numbers)
            distinct, inverse = np.unique(self.numbers[is_typed], return_inverse=True)
            format_value = _format_date if self.kind == "date" else format_number
            texts[is_typed] = np.array([*map(format_value, distinct.tolist())], object)[inverse]
        return texts


def _format_date(days: float) -> str:
    if not abs(days) < 1e9:
        return format_number(days)
    return str(np.datetime64(round(days * SECONDS_PER_DAY), "s")).removesuffix("T00:00:00")


def make_text_columns(cells: pa.ChunkedArray, column_count: int) -> list[Column]:
    """Split `cells`, in row-major order, into columns that share one pool."""
    encoded = cells.dictionary_encode().combine_chunks()
    pool = StringPool(encoded.dictionary)
    indices = np.ascontiguousarray(encoded.indices.to_numpy().reshape(-1, column_count).T)
    return [Column(text_indices=column_indices, pool=pool) for column_indices in indices]


def make_text_column(texts: Iterable[str | None]) -> Column:
    cells = pa.chunked_array([pa.array(texts, pa.large_string(), from_pandas=True).fill_null("")])
    return make_text_columns(cells, 1)[0]


def make_category_column(level_indices: Ints, levels: list[str | None]) -> Column:
    """Return a categorical column. An index of -1, or a level of None, is a missing value."""
    texts = [(level or "").strip() for level in [*levels, None]]
    return Column(
        text_indices=level_indices % len(texts),
        pool=StringPool(pa.array(texts, pa.string())),
        kind="category",
        labels={text: text for text in texts if text},
    )


def make_boolean_column(values: np.ndarray, is_missing: Bools) -> Column:
    return make_category_column(np.where(is_missing, -1, values.astype(bool)), ["FALSE", "TRUE"])


def make_integer_column(integers: np.ndarray, is_missing: Bools) -> Column:
    """Return numbers or, if float64 would merge some, as it would long identifiers, digits."""
    numbers = np.where(is_missing, np.nan, integers)
    if (np.abs(numbers) >= _MAX_EXACT_INTEGER).any():
        return make_text_column(np.where(is_missing, "", integers.astype(str)).tolist())
    return Column(numbers=numbers)


def widen_float32(values: np.ndarray) -> Floats:
    """Return the shortest decimals that round to these float32 values: 99.9, not 99.9000015."""
    decimals = pa.array(values.astype(np.float32)).cast(pa.string())
    return decimals.cast(pa.float64()).to_numpy()
