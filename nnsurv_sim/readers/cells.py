"""Interpretation of cells as numbers, levels or dates. Ambiguous cells are rejected by row."""

import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from nnsurv_sim.core.data import Bools, Floats
from nnsurv_sim.core.errors import InputError, quote_value
from nnsurv_sim.readers.columns import DECIMAL_MARKS, Column, Texts
from nnsurv_sim.readers.dates import parse_date_texts
from nnsurv_sim.readers.formats.delimited import ENCODING_HINT, REPLACEMENT_CHARACTER
from nnsurv_sim.readers.header import Sheet, normalise_text
from nnsurv_sim.readers.missing_codes import (
    find_sentinel_block,
    find_sentinel_value,
    format_number,
    normalise_code,
    parse_numeric_code,
)
from nnsurv_sim.readers.settings import TableFile, matches_any_name
from nnsurv_sim.readers.value_labels import find_labelled_missing_codes

_AMBIGUOUS_DECIMAL_HINT = (
    "which could have decimals or thousands; give `decimal: '.'` or `decimal: ','`"
)
_SPREADSHEET_ERROR = re.compile("#[A-Z/0]+[!?]")


class CellParser:
    """Parses the columns `names` of a sheet. A missing cell gives NaN, or the empty level."""

    def __init__(self, sheet: Sheet, settings: TableFile, names: Sequence[str]) -> None:
        self.sheet, self.settings, self._names = sheet, settings, names
        self._observed_masks: dict[str, Bools] = {}
        for name in names:
            if content := sheet.columns[name].unsupported_type:
                raise InputError(
                    f"column {name!r} holds {content}; it must have one number or text per row"
                )

    def __len__(self) -> int:
        return len(self.sheet.row_numbers)

    def select_rows(self, rows: Bools) -> "CellParser":
        if rows.all():
            return self
        return CellParser(self.sheet.select_rows(rows), self.settings, self._names)

    def is_observed(self, name: str) -> Bools:
        if name not in self._observed_masks:
            is_missing = self.sheet.columns[name].is_blank() | self.is_declared_missing(name)
            self._observed_masks[name] = ~is_missing
        return self._observed_masks[name]

    def is_declared_missing(self, name: str) -> Bools:
        """Mark the cells that hold a missing-value code of the file or of `missing_codes`."""
        column = self.sheet.columns[name]
        is_missing = np.zeros(len(self), bool)
        if column.is_user_missing is not None:
            is_missing |= column.is_user_missing
        for code in self.settings.get_missing_codes(name)[0]:
            is_missing |= match_code(column, code)
            if self.settings.decimal == "," and column.kind == "plain":
                is_missing |= column.get_numbers(",") == parse_numeric_code(code)
        return is_missing

    def is_number(self, name: str) -> Bools:
        column = self.sheet.columns[name]
        is_text = np.isnan(column.get_numbers(".")) & np.isnan(column.get_numbers(","))
        return ~is_text & self.is_observed(name)

    def parse_measurements(self, name: str, hint: str = "") -> Floats:
        """Parse numbers, rejecting any value that looks like an undeclared missing-value code."""
        self.reject_placeholders(name)
        numbers, labels = self.parse_numbers(name, hint), self.sheet.columns[name].labels
        codes, codes_are_complete = self.settings.get_missing_codes(name)
        for code in codes:  # such as 9999, written 9.999
            reason = "which is under `missing_codes` if the point marks thousands; give `decimal`"
            self.reject_rows(name, numbers == parse_numeric_code(code), reason)
        is_declared_real = (codes_are_complete and not codes) or matches_any_name(
            name, self.settings.numeric
        )
        if labels and not is_declared_real:
            values = find_labelled_missing_codes(numbers[self.is_observed(name)], labels)
            listed = [f"{k} is {quote_value(labels[k])}" for k in map(format_number, values)]
            reason = f"{make_missing_code_hint(name)}. In the file, {', '.join(listed)}"
            self.reject_rows(name, np.isin(numbers, values), reason)
        if not codes_are_complete:
            self._reject_sentinels(name, numbers)
        return numbers

    def _reject_sentinels(self, name: str, numbers: Floats) -> None:
        observed = numbers[self.is_observed(name)]
        sentinels = find_sentinel_block(observed)
        if (sentinel := find_sentinel_value(observed)) and sentinel not in sentinels:
            sentinels.append(sentinel)
        if sentinels:
            reason = f"far from all others, {make_missing_code_hint(name)}"
            if len(sentinels) > 1:
                reason += f". The suspect values are {', '.join(map(format_number, sentinels))}"
            self.reject_rows(name, numbers == (sentinel or sentinels[0]), reason)

    def parse_numbers(self, name: str, hint: str = "") -> Floats:
        column = self.sheet.columns[name]
        if column.kind == "date":
            raise InputError(f"column {name!r} holds dates, not numbers{hint}")
        numbers = column.get_numbers(".")
        if column.text_indices is not None:
            if np.isnan(numbers).any():
                self.reject_rows(name, ~self.is_number(name), f"which is not a number{hint}")
            if (mark := self._infer_decimal_mark(name)) != ".":
                numbers = column.get_numbers(mark)
            self.reject_rows(name, np.isnan(numbers), f"but its decimal mark is {mark!r}")
        self.reject_rows(name, np.abs(numbers) > 1e100, "which is too large")
        return np.where(self.is_observed(name), numbers, np.nan)

    def get_texts(self, name: str) -> Texts:
        return np.where(self.is_observed(name), self.sheet.columns[name].get_texts(), "")

    def parse_labels(self, name: str) -> Texts:
        """Parse a categorical column, applying the file's value labels if it has any."""
        self.reject_placeholders(name)
        labels, texts = self.sheet.columns[name].labels, self.get_texts(name)
        levels = self.parse_raw_levels(name)
        if labels:
            indices, distinct = pd.factorize(texts)
            labelled = [normalise_text(labels.get(text, "")) if text else "" for text in distinct]
            has_label = np.array([*map(bool, labelled)], bool)[indices]
            levels = np.where(has_label, np.array(labelled, object)[indices], levels)
        return levels

    def parse_raw_levels(self, name: str) -> Texts:
        """Parse levels without value labels. Numbers are normalised, so that 1.0 is the level 1."""
        column, texts = self.sheet.columns[name], self.get_texts(name)
        indices, distinct = pd.factorize(texts)
        for is_invalid, reason in (
            (
                [REPLACEMENT_CHARACTER in t for t in distinct],
                f"with unknown bytes; {ENCODING_HINT}",
            ),
            ([*map(_SPREADSHEET_ERROR.fullmatch, distinct)], "which is a spreadsheet's error"),
        ):
            self.reject_rows(name, np.array(is_invalid, bool)[indices], reason)
        levels = [normalise_text(text) for text in distinct]
        if column.kind == "plain" and (self.is_number(name) == self.is_observed(name)).all():
            numbers = np.empty(len(distinct))
            numbers[indices] = self.parse_numbers(name)
            # Codes such as 3.1 and 3.10, or very long ones, differ although their values do not.
            inexact = numbers[(numbers % 1 > 0) | (np.abs(numbers) >= 2**53)]
            if len(np.unique(inexact)) == len(inexact):
                levels = ["" if np.isnan(x) else format_number(x) for x in numbers.tolist()]
        elif column.kind == "plain" and {*map(str.upper, levels)} <= {"TRUE", "FALSE", ""}:
            levels = [level.upper() for level in levels]  # programs differ in letter case
        return np.array(levels, object)[indices]

    def parse_groups(self, name: str) -> Texts:
        """Parse group identifiers as text, because long ones would collide as floats."""
        indices, distinct = pd.factorize(self.get_texts(name))
        groups = [re.sub(r"^([0-9]+)[.,]0$", r"\1", text.casefold()) for text in distinct]
        return np.array(groups, object)[indices]

    def is_boolean(self, name: str) -> bool:
        return {text.upper() for text in pd.unique(self.get_texts(name))} <= {"TRUE", "FALSE", ""}

    def reject_placeholders(self, name: str, exempt_rows: Bools | bool = False) -> None:
        column = self.sheet.columns[name]
        if column.text_indices is not None and not self.settings.get_missing_codes(name)[1]:
            is_placeholder = column.pool.is_placeholder[column.text_indices]
            is_placeholder &= np.logical_not(exempt_rows)
            self.reject_rows(name, is_placeholder, make_missing_code_hint(name))

    def reject_rows(self, name: str, is_invalid: Bools, reason: str) -> None:
        """Raise InputError at the first observed cell of column `name` that `is_invalid` marks."""
        [rows] = (is_invalid & self.is_observed(name)).nonzero()
        if len(rows):
            remainder = f" (and {len(rows) - 1:,} more)" if len(rows) > 1 else ""
            cell, row = self.get_texts(name)[rows[0]], self.sheet.row_numbers[rows[0]]
            raise InputError(
                f"column {name!r} holds {quote_value(cell)} in row {row}{remainder}, {reason}"
            )

    def _match_decimal_marks(self, name: str) -> dict[str, Bools]:
        """By decimal mark: the cells that are numbers with it, or are missing."""
        column, is_missing = self.sheet.columns[name], ~self.is_observed(name)
        return {mark: is_missing | ~np.isnan(column.get_numbers(mark)) for mark in DECIMAL_MARKS}

    @cached_property
    def _unambiguous_decimal_marks(self) -> set[str]:
        """The decimal marks of those numeric columns that can be parsed with only one mark."""
        return {
            mark
            for matches in map(self._match_decimal_marks, self._names)
            for mark, other in (".,", ",.")
            if matches[mark].all() and not matches[other].all()
        }

    def _infer_decimal_mark(self, name: str) -> str:
        decimal, column = self.settings.decimal, self.sheet.columns[name]
        if decimal and self.sheet.separator:
            return decimal
        if self.sheet.separator not in ("", ";") and column.pool.has_only_decimal_points:
            return "."
        matches = self._match_decimal_marks(name)
        matches_both = matches["."] & matches[","]
        has_mark = {
            mark: column.pool.contains_mark[mark][column.text_indices] & self.is_observed(name)
            for mark in DECIMAL_MARKS
        }
        if not matches_both.all():
            mark, other = sorted(matches, key=lambda mark: -np.count_nonzero(matches[mark]))
            # A single 1,234 among numbers like 2.5 is as likely a typo as a thousands separator.
            if not decimal and matches_both[has_mark[other]].all():
                self.reject_rows(name, has_mark[other], _AMBIGUOUS_DECIMAL_HINT)
            return mark
        # Both marks parse: every mark is followed by three digits, as in 1,234.
        if not (marks := {mark for mark in DECIMAL_MARKS if has_mark[mark].any()}):
            return "."
        # In a semicolon-separated file, a point is often a thousands separator.
        expected_marks = self._unambiguous_decimal_marks or (
            set() if self.sheet.separator == ";" else {"."}
        )
        if len(marks) > 1 or marks != expected_marks:
            if decimal:
                return decimal
            self.reject_rows(name, has_mark["."] | has_mark[","], _AMBIGUOUS_DECIMAL_HINT)
        return marks.pop()


def match_code(column: Column, code: str) -> Bools:
    """Mark the cells that hold `code`, or a value whose label is `code`.

    A label takes precedence over another value's number: R exports the factor levels 0 and 1 as
    the labels of 1 and 2. Letter case and the spelling of a number are ignored, unless `code` is
    one of a category's own levels.
    """
    if column.kind == "category" and code in column.labels:
        return column.get_texts() == code
    number = parse_numeric_code(code)
    if column.kind == "plain" and not column.labels and abs(number) < 2**53:
        # A float32 that another program has widened, such as 99.9000015, is still the code 99.9.
        widened = number if number.is_integer() else float(np.float32(number))
        numbers = column.get_numbers(".")
        # In 1,234 or 1.234, the mark of a code is its decimal mark.
        if column.text_indices is not None:
            has_comma = column.pool.contains_mark[","][column.text_indices]
            is_match = has_comma & (column.get_numbers(",") == number)
            return is_match | (numbers == number) | (numbers == widened)
        return (numbers == number) | (numbers == widened)
    is_plain = column.kind == "plain" and not column.labels
    if is_plain and np.isnan(number) and not np.isnan(column.get_numbers(".")).any():
        return np.zeros(len(column), bool)  # keeps wide tables fast
    indices, distinct = pd.factorize(column.get_texts())
    expected = {normalise_code(normalise_text(code))}
    if column.kind == "date":
        days = [*parse_date_texts(np.array([code], object), None).values()]
        expected |= {Column(numbers=value, kind="date").get_texts()[0] for value in days} - {""}
    labels = column.labels if is_label(column, code) else {}
    texts = (normalise_code(normalise_text(labels.get(text, text))) for text in distinct)
    return np.array([text in expected for text in texts], bool)[indices]


def is_label(column: Column, code: str) -> bool:
    labels = (normalise_code(normalise_text(label)) for label in column.labels.values())
    return normalise_code(normalise_text(code)) in labels


def make_missing_code_hint(name: str) -> str:
    return (
        "which may stand for a missing value; list it under `missing_codes` or, if it is a real "
        f"one, write `missing_codes: []` (for this column alone, {{{name}: []}})"
    )
