"""Locating the header row, and the columns in it that a design names or matches by pattern."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Self

from nnsurv_sim.core.data import MAX_COLUMNS, Bools, Ints
from nnsurv_sim.core.errors import InputError, describe_unknown_name
from nnsurv_sim.readers.columns import Column
from nnsurv_sim.readers.identifiers import is_patient_id_name
from nnsurv_sim.readers.settings import (
    MAX_ROWS,
    MAX_TEXT_CELLS,
    WILDCARD,
    TableFile,
    matches_any_name,
)

MAX_HEADER_ROW = 100
_INVISIBLE_CHARACTERS = re.compile("[\0\u200b\ufeff]")
_MARKUP = re.compile(r"\x1b\[[0-9;]*m|</?[a-z]+ ?/?>|&nbsp;")

Row = tuple[int, Sequence[str]]
"""A row's number, from 1 as in an editor or a spreadsheet, and its cells."""


class MissingColumnError(InputError):
    def __init__(self, message: str, name: str) -> None:
        super().__init__(message)
        self.name = name


@dataclass(frozen=True)
class Sheet:
    columns: dict[str, Column]
    """In the file's order, named as in the design. Possible patient identifiers are included."""
    row_numbers: Ints
    separator: str = ""

    def select_rows(self, rows: Bools) -> Self:
        if rows.all():
            return self
        columns = {name: column.select_rows(rows) for name, column in self.columns.items()}
        return replace(self, columns=columns, row_numbers=self.row_numbers[rows])


@dataclass(frozen=True, kw_only=True)
class ColumnRequest:
    """The columns to read from a file."""

    covariates: Sequence[str]
    """Names, or patterns in which * stands for any text."""
    reserved: Sequence[str] = ()
    """The columns of outcomes and groups, which no pattern matches."""
    condition: Sequence[str] = ()
    """The columns in `where`."""
    exclude: tuple[str, ...] = ()

    def count_missing_columns(self, header: Sequence[str]) -> int:
        cells = {normalise_text(cell).casefold() for cell in header} - {""}
        return sum(
            normalise_text(name).casefold() not in cells
            and not (WILDCARD in name and any(matches_any_name(cell, (name,)) for cell in cells))
            for name in self.entries
        )

    @property
    def entries(self) -> list[str]:
        return list(dict.fromkeys([*self.reserved, *self.covariates, *self.condition]))

    def expand_covariates(self, header: Sequence[str]) -> list[str]:
        """Replace each pattern by the columns in `header` that it matches, in their order."""
        cells = {cell.casefold() for cell in header}
        taken = {normalise_text(name).casefold() for name in [*self.reserved, *self.covariates]}
        names = []
        for entry in self.covariates:
            if WILDCARD not in entry or entry.casefold() in cells:
                names.append(entry)
                continue
            matches = [
                cell
                for cell in header
                if matches_any_name(cell, (entry,))
                and normalise_text(cell).casefold() not in taken
                and not re.fullmatch(r"|__index_level_\d+__", cell)  # row names, of R or pandas
            ]
            if not matches:
                raise InputError(f"no column, or no further one, matches the pattern {entry!r}")
            names += matches
        return [name for name in dict.fromkeys(names) if not matches_any_name(name, self.exclude)]

    def find_columns(self, header: Sequence[str]) -> dict[str, int]:
        """Map each requested column, and each possible patient identifier, to its index."""
        cells = [normalise_text(cell) for cell in header]
        if not any(cells):
            raise InputError("has no header row")
        if self.count_missing_columns(cells) == len(self.entries):
            raise InputError(
                f"no row holds the columns {', '.join(self.entries[:8])}; the table seems to start "
                f"with {', '.join(repr(cell[:60]) for cell in cells[:8])}. "
                "If that is not the header, give `separator` or `header_row`"
            )
        for entry in self.exclude:
            if not any(matches_any_name(cell, (entry,)) for cell in cells):
                raise InputError("`exclude`: " + describe_unknown_name("column", entry, cells))
        covariates = self.expand_covariates(cells)
        if not 0 < len(covariates) <= MAX_COLUMNS:
            raise InputError(
                f"{len(covariates):,} columns are covariates; there must be 1 to {MAX_COLUMNS:,}"
            )
        indices_by_name: dict[str, list[int]] = {}
        for k, cell in enumerate(cells):
            indices_by_name.setdefault(cell.casefold(), []).append(k)
        name_by_index: dict[int, str] = {}
        for name in dict.fromkeys([*self.reserved, *covariates, *self.condition]):
            index = _find_column(normalise_text(name), cells, indices_by_name)
            if name_by_index.setdefault(index, name) != name:
                raise InputError(f"the design names the column {cells[index]!r} twice")
        names = set(name_by_index.values())
        for k, cell in enumerate(cells):
            if k not in name_by_index and cell not in names and is_patient_id_name(cell):
                name_by_index[k] = cell
        return {name: k for k, name in sorted(name_by_index.items())}


def _find_column(name: str, cells: list[str], indices_by_name: dict[str, list[int]]) -> int:
    """Return the index of `name` in `cells`; letter case matters only if it tells two apart."""
    candidates = indices_by_name.get(name.casefold(), [])
    matches = [k for k in candidates if cells[k] == name] or candidates
    if len(matches) > 1:
        raise InputError(f"has {len(matches)} columns called {name!r}")
    if not matches:
        is_unsplit = any(name in cell and {*cell} & {*",;\t|"} for cell in cells)
        hint = " If the columns are split wrongly, give `separator`" * is_unsplit
        raise MissingColumnError(
            describe_unknown_name("column", name, filter(None, cells)) + hint, name
        )
    return matches[0]


def normalise_text(text: str) -> str:
    """Normalise Unicode (NFC) and whitespace, and remove NUL, zero-width spaces and the BOM."""
    return " ".join(_INVISIBLE_CHARACTERS.sub("", unicodedata.normalize("NFC", text)).split())


def simplify_spelling(text: str) -> str:
    """Remove letter case, markup and surrounding punctuation, to find two spellings of a word."""
    word = _MARKUP.sub("", unicodedata.normalize("NFKC", text)).casefold().strip(" .,;'\"")
    return re.sub(r"^([*_`]+)(.+)\1$", r"\2", word)


def find_header_row(rows: Iterable[Row], request: ColumnRequest, settings: TableFile) -> Row:
    """Return the first row that contains the largest number of the requested columns."""
    header: Row = (1, [])
    min_missing_count = len(request.entries) + 1
    for row in islice(rows, (settings.header_row or 1) - 1, settings.header_row or MAX_HEADER_ROW):
        missing_count = request.count_missing_columns(row[1])
        if missing_count < min_missing_count and "".join(row[1]).strip():
            header, min_missing_count = row, missing_count
        if not min_missing_count:
            break
    return header


def validate_table_size(row_count: int, column_count: int) -> None:
    if row_count > MAX_ROWS or row_count * column_count > MAX_TEXT_CELLS:
        raise InputError(
            f"is too large; the limits are {MAX_ROWS:,} rows and {MAX_TEXT_CELLS:,} cells in use"
        )
