"""Parquet files."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from nnsurv_sim.readers.columns import (
    SECONDS_PER_DAY,
    Column,
    make_boolean_column,
    make_category_column,
    make_integer_column,
    make_text_column,
    widen_float32,
)
from nnsurv_sim.readers.dates import convert_to_local_days
from nnsurv_sim.readers.header import ColumnRequest, Sheet, validate_table_size
from nnsurv_sim.readers.missing_codes import format_number
from nnsurv_sim.readers.settings import DataFile, TableFile

_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def read_parquet(file: DataFile, settings: TableFile, request: ColumnRequest) -> Sheet:
    from pyarrow.parquet import ParquetFile

    parquet = ParquetFile(pa.BufferReader(file.read_bytes()))
    schema = parquet.schema_arrow
    header = schema.names
    column_indices = request.find_columns(header)
    validate_table_size(parquet.metadata.num_rows, len(column_indices))
    table = parquet.read([header[k] for k in column_indices.values()], use_threads=False)
    # Only pandas' own metadata records that a column of numbers is categorical.
    pandas_columns = (schema.pandas_metadata or {}).get("columns", ())
    categorical = {c.get("field_name") for c in pandas_columns if c["pandas_type"] == "categorical"}
    columns = {}
    for name, k in column_indices.items():
        values = table[header[k]].combine_chunks()
        if header[k] in categorical and not pa.types.is_dictionary(values.type):
            columns[name] = _convert_numeric_category(_convert_array(values))
        else:
            columns[name] = _convert_array(values)
    return Sheet(columns, np.arange(1, len(table) + 1))


def _convert_numeric_category(column: Column) -> Column:
    if column.numbers is None or column.kind == "date":
        return column
    codes = map(format_number, np.unique(column.numbers[~np.isnan(column.numbers)]).tolist())
    return replace(column, labels={code: code for code in codes})


def _convert_array(values: pa.Array) -> Column:
    if isinstance(values, pa.ExtensionArray):
        if values.type.extension_name == "pandas.period":
            return _make_unsupported_column(values)
        values = values.storage
    data_type, types = values.type, pa.types
    if types.is_float64(data_type):
        return Column(numbers=values.to_numpy(zero_copy_only=False))
    if types.is_floating(data_type):
        return Column(numbers=widen_float32(values.to_numpy(zero_copy_only=False)))
    if types.is_decimal(data_type):
        return (
            make_text_column(values.cast(pa.string()).to_pylist())
            if data_type.scale == 0
            else (_convert_array(values.cast(pa.string()).cast(pa.float64())))
        )
    is_null = values.is_null().to_numpy(zero_copy_only=False)
    if types.is_integer(data_type):
        return make_integer_column(values.fill_null(0).to_numpy(), is_null)
    if types.is_boolean(data_type):
        return make_boolean_column(values.fill_null(False).to_numpy(zero_copy_only=False), is_null)
    if types.is_dictionary(data_type):
        levels = _convert_array(values.dictionary).get_texts().tolist()
        return make_category_column(
            values.indices.cast(pa.int64()).fill_null(-1).to_numpy(), levels
        )
    if types.is_date(data_type):
        return _convert_array(values.cast(pa.timestamp("ms")))
    if types.is_timestamp(data_type) or types.is_duration(data_type):
        ticks = values.cast(pa.int64()).to_numpy(zero_copy_only=False)
        seconds = ticks / _TICKS_PER_SECOND[data_type.unit]
        if types.is_duration(data_type):
            return Column(numbers=seconds / SECONDS_PER_DAY, unit="days")
        return Column(numbers=convert_to_local_days(seconds, data_type.tz), kind="date")
    if types.is_fixed_size_binary(data_type):  # such as a UUID
        return make_text_column([cell and cell.hex() for cell in values.to_pylist()])
    if types.is_binary(data_type) or types.is_large_binary(data_type):
        cells = values.to_pylist()
        return make_text_column([(c or b"").decode(errors="backslashreplace") for c in cells])
    if types.is_nested(data_type):
        return _make_unsupported_column(values)
    return make_text_column(values.cast(pa.large_string()).to_pylist())


def _make_unsupported_column(values: pa.Array) -> Column:
    return Column(
        numbers=np.full(len(values), np.nan), unsupported_type=f"values of type {values.type}"
    )
