"""Delimited text, such as CSV."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

import numpy as np
import pyarrow as pa

from nnsurv_sim.core.errors import InputError
from nnsurv_sim.readers.columns import make_text_columns
from nnsurv_sim.readers.header import (
    MAX_HEADER_ROW,
    ColumnRequest,
    Row,
    Sheet,
    find_header_row,
    validate_table_size,
)
from nnsurv_sim.readers.settings import DataFile, TableFile

REPLACEMENT_CHARACTER = "\ufffd"
ENCODING_HINT = "give its `encoding`, such as cp1252 (Windows), mac-roman or utf-16"
_BATCH_CELL_COUNT = 100_000


def read_delimited_text(file: DataFile, settings: TableFile, request: ColumnRequest) -> Sheet:
    content = file.read_bytes()
    # Undecodable bytes are replaced, and rejected later only if they are in a used column.
    stream = io.TextIOWrapper(io.BytesIO(content), settings.encoding, "replace", newline="")
    try:
        lines = list(islice(stream, settings.header_row or MAX_HEADER_ROW))
    except UnicodeError as error:
        raise InputError(f"is not {settings.encoding} text ({error}); {ENCODING_HINT}") from None
    candidates = (
        (k + 1, _parse_first_row(lines[k:], settings.separator or _detect_separator(line)))
        for k, line in enumerate(lines)
    )
    row_number, header = find_header_row(candidates, request, settings)
    is_garbled = any(REPLACEMENT_CHARACTER in line or "\0" in line for line in lines)
    if "\0" in "".join(header) or (is_garbled and request.count_missing_columns(header)):
        raise InputError(f"is not {settings.encoding.removesuffix('-sig')} text; {ENCODING_HINT}")
    column_indices = request.find_columns(header)
    validate_table_size(content.count(b"\n") - MAX_HEADER_ROW, len(column_indices))
    separator = settings.separator or _detect_separator(lines[row_number - 1])
    rows = _iterate_text_rows(chain(lines[row_number - 1 :], stream), separator, row_number, header)
    return _collect_columns(rows, column_indices, separator)


def _detect_separator(line: str) -> str:
    try:
        return csv.Sniffer().sniff(line[:2000].rstrip("\r\n"), delimiters=",;\t| ").delimiter
    except csv.Error:
        return ","  # one column, or no table on this line


def _parse_first_row(lines: list[str], separator: str) -> list[str]:
    try:
        return next(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return []


def _iterate_text_rows(
    lines: Iterable[str], separator: str, header_row: int, header: Sequence[str]
) -> Iterator[Row]:
    """Yield the data rows. Reject one whose length differs from the header's: it may be shifted."""
    column_count = max(k for k, cell in enumerate(header) if cell.strip()) + 1
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    row_number = header_row
    try:
        for row in reader:
            is_ragged = len(row) < column_count or "".join(row[len(header) :]).strip()
            if is_ragged and "".join(row).strip():
                raise InputError(
                    f"row {row_number} has {len(row)} cells but the header has {column_count}; "
                    "look for a note below the table, row names without a header, or a "
                    f"stray {separator!r}"
                )
            if row_number > header_row:
                yield row_number, row
            row_number = header_row + reader.line_num
    except csv.Error as error:
        raise InputError(
            f"row {row_number} cannot be read; look for a stray quote ({error})"
        ) from None


def _collect_columns(rows: Iterable[Row], column_indices: dict[str, int], separator: str) -> Sheet:
    """Collect the cells at `column_indices` from the non-empty rows, in Arrow batches."""
    indices, row_numbers, batches = list(column_indices.values()), [], []
    cells: list[str] = []
    for row_number, row in rows:
        if any(map(str.strip, row)):
            row_numbers.append(row_number)
            cells += map(row.__getitem__, indices)
        if len(cells) >= _BATCH_CELL_COUNT:
            validate_table_size(len(row_numbers), len(indices))
            batches.append(pa.array(cells, pa.large_string()))
            cells = []
    if not row_numbers:
        raise InputError("has no rows below its header")
    validate_table_size(len(row_numbers), len(indices))
    batches.append(pa.array(cells, pa.large_string()))
    columns = make_text_columns(pa.chunked_array(batches), len(indices))
    return Sheet(dict(zip(column_indices, columns, strict=True)), np.array(row_numbers), separator)
