"""Excel workbooks, in which each cell has its own type."""

import io
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import islice
from typing import Any

import numpy as np

from nnsurv_sim.core.errors import InputError, describe_unknown_name
from nnsurv_sim.readers.columns import Column, make_text_column
from nnsurv_sim.readers.dates import count_epoch_days
from nnsurv_sim.readers.header import (
    ColumnRequest,
    Row,
    Sheet,
    find_header_row,
    validate_table_size,
)
from nnsurv_sim.readers.settings import MAX_BYTES, DataFile, TableFile


def read_workbook(file: DataFile, settings: TableFile, request: ColumnRequest) -> Sheet:
    import openpyxl

    content = file.read_bytes()
    uncompressed_size = sum(
        part.file_size for part in zipfile.ZipFile(io.BytesIO(content)).filelist
    )
    if uncompressed_size > MAX_BYTES:
        raise InputError(f"unpacks to {uncompressed_size:,} bytes; the limit is {MAX_BYTES:,}")
    with warnings.catch_warnings(action="ignore"):  # about styles, which do not matter here
        workbook = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        titles = _select_sheets([sheet.title for sheet in workbook.worksheets], settings.sheet)
        headers = {
            title: find_header_row(_iterate_text_rows(workbook[title]), request, settings)
            for title in titles
        }
        missing_counts = {k: request.count_missing_columns(row[1]) for k, row in headers.items()}
        if len(matching_titles := [title for title in titles if not missing_counts[title]]) > 1:
            raise InputError(
                f"sheets {' and '.join(matching_titles)} have these columns; give `sheet`"
            )
        title = min(titles, key=missing_counts.__getitem__)
        header_row, header = headers[title]
        column_indices = request.find_columns(header)
        sheet = _collect_columns(workbook[title], header_row, column_indices)
        names = {*request.entries, *request.expand_covariates(list(column_indices))}
        if with_blanks := {
            name: k
            for name, k in column_indices.items()
            if name in names and sheet.columns[name].is_blank().any()
        }:
            _reject_unevaluated_formulas(content, workbook[title], header_row, with_blanks)
    return sheet


def _iterate_text_rows(worksheet: Any) -> Iterator[Row]:
    worksheet.reset_dimensions()  # some programs write them wrongly
    for row_number, row in enumerate(worksheet.iter_rows(values_only=True), 1):
        yield row_number, ["" if cell is None else str(cell) for cell in row]


def _collect_columns(worksheet: Any, header_row: int, column_indices: dict[str, int]) -> Sheet:
    row_numbers, rows = [], []
    for row_number, row in islice(
        enumerate(worksheet.iter_rows(values_only=True), 1), header_row, None
    ):
        if any(cell is not None and str(cell).strip() for cell in row):
            row_numbers.append(row_number)
            # A row ends at its last filled cell.
            rows.append([row[k] if k < len(row) else None for k in column_indices.values()])
            validate_table_size(len(rows), len(column_indices))
    columns = map(_convert_cells, zip(*rows, strict=True))
    return Sheet(dict(zip(column_indices, columns, strict=False)), np.array(row_numbers))


def _convert_cells(cells: Sequence[Any]) -> Column:
    """Keep the numbers or, in a column without any, the dates. Other cells are text."""
    is_date = not any(type(cell) in (int, float) for cell in cells) and any(
        isinstance(cell, datetime) for cell in cells
    )
    numbers, texts = np.full(len(cells), np.nan), [""] * len(cells)
    for k, cell in enumerate(cells):
        if is_date and isinstance(cell, datetime):
            numbers[k] = count_epoch_days(cell)
        elif type(cell) is float or (type(cell) is int and abs(cell) < 2**53):
            numbers[k] = cell
        elif cell is not None:
            texts[k] = str(cell)
    column = make_text_column(texts) if any(texts) else Column()
    return replace(column, numbers=numbers, kind="date" if is_date else "plain")


def _reject_unevaluated_formulas(
    content: bytes, value_sheet: Any, header_row: int, column_indices: dict[str, int]
) -> None:
    """Reject formulas without a cached value, which would be read as empty cells.

    Programs other than spreadsheets write formulas without evaluating them.
    """
    import openpyxl

    formula_sheet = openpyxl.load_workbook(io.BytesIO(content), read_only=True)[value_sheet.title]
    formula_sheet.reset_dimensions()
    for formulas, values in islice(
        zip(formula_sheet.rows, value_sheet.rows, strict=False), header_row, None
    ):
        for name, k in column_indices.items():
            is_formula = k < len(formulas) and formulas[k].data_type == "f"
            if is_formula and values[k].value is None and values[k].data_type == "n":
                raise InputError(
                    f"column {name!r} has a formula with no stored value in row {formulas[k].row}; "
                    "open the workbook in a spreadsheet and save it, which stores the values"
                )


def _select_sheets(titles: list[str], requested: str | None) -> list[str]:
    if requested is None:
        return titles
    title_by_key = {str(k + 1): title for k, title in enumerate(titles)} | {t: t for t in titles}
    if requested not in title_by_key:
        raise InputError(describe_unknown_name("sheet", requested, titles))
    return [title_by_key[requested]]
