"""R's data frames, as saved by saveRDS. A column's type is given by its attributes."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from nnsurv_sim.core.errors import InputError
from nnsurv_sim.readers.columns import (
    Column,
    make_boolean_column,
    make_category_column,
    make_integer_column,
    make_text_column,
)
from nnsurv_sim.readers.dates import convert_to_local_days
from nnsurv_sim.readers.header import ColumnRequest, Sheet, validate_table_size
from nnsurv_sim.readers.settings import DataFile, TableFile

_DIFFTIME_UNITS = {"secs": "seconds", "mins": "minutes"}


class _RVector:
    """A node of rdata's parse tree. Its converter would drop the attributes of most classes."""

    def __init__(self, node: Any, encoding: str) -> None:
        self._node, self._encoding = node.referenced_object or node, encoding
        self.type: str = self._node.info.type.name
        self.attributes: dict[str, _RVector] = {}
        pair = self._node.attributes
        while pair is not None and pair.info.type.name == "LIST":
            symbol = pair.tag.referenced_object or pair.tag
            self.attributes[symbol.value.value.decode()] = _RVector(pair.value[0], encoding)
            pair = pair.value[1]

    def get_values(self) -> Any:
        """Return a list of str or None for a character vector; otherwise the node's value."""
        from rdata.conversion import convert_char

        if self.type != "STR":
            return self._node.value
        texts = (convert_char(node, default_encoding=self._encoding) for node in self._node.value)
        return [t.decode(self._encoding, "replace") if isinstance(t, bytes) else t for t in texts]

    def get_attribute(self, name: str) -> list[Any]:
        return list(self.attributes[name].get_values()) if name in self.attributes else []


def read_rds(file: DataFile, settings: TableFile, request: ColumnRequest) -> Sheet:
    from rdata.parser import parse_data

    with warnings.catch_warnings(action="ignore"):
        parsed = parse_data(file.read_bytes(), extension=".rds")
        encoding = settings.encoding.removesuffix("-sig")
        frame = _RVector(parsed.object, encoding)
        if frame.type != "VEC" or "data.frame" not in frame.get_attribute("class"):
            raise InputError("holds no data frame; save one with saveRDS")
        column_indices = request.find_columns([n or "" for n in frame.get_attribute("names")])
        row_names = frame.attributes["row.names"].get_values()
        # R stores the row names 1 to n as (NA, ±n).
        row_count = abs(int(row_names[1])) if np.ma.is_masked(row_names) else len(row_names)
        validate_table_size(row_count, len(column_indices))
        columns = {
            name: _convert_vector(_RVector(frame.get_values()[k], encoding), row_count)
            for name, k in column_indices.items()
        }
    return Sheet(columns, np.arange(1, row_count + 1))


def _convert_vector(vector: _RVector, row_count: int) -> Column:
    classes = vector.get_attribute("class")
    is_atomic = vector.type in ("LGL", "INT", "REAL", "STR")
    # A lubridate Period stores only its seconds in the vector, and an Interval needs its start.
    if (
        not is_atomic
        or {"Period", "Interval"} & {*classes}
        or len(vector.get_values()) != row_count
    ):
        content = "a matrix" if "dim" in vector.attributes else f"an R {(classes or ['list'])[0]}"
        return Column(numbers=np.full(row_count, np.nan), unsupported_type=content)
    if "levels" in vector.attributes and vector.type == "INT":
        level_indices = np.ma.filled(vector.get_values(), 0) - 1
        return make_category_column(level_indices, vector.get_attribute("levels"))
    column = _convert_values(vector, classes)
    if column.numbers is not None:
        if {"Date", "dates"} & {*classes}:
            return replace(column, kind="date")
        if "POSIXct" in classes:
            time_zone = next(iter(vector.get_attribute("tzone")), None)
            return Column(numbers=convert_to_local_days(column.numbers, time_zone), kind="date")
        if {"difftime", "Duration"} & {*classes}:
            [unit] = vector.get_attribute("units") or ["secs"]
            return replace(column, unit=_DIFFTIME_UNITS.get(unit, unit))
    return _apply_haven_attributes(column, vector)


def _convert_values(vector: _RVector, classes: list[str]) -> Column:
    values = vector.get_values()
    if vector.type == "STR":
        return make_text_column(values)
    if vector.type == "LGL":
        return make_boolean_column(np.ma.getdata(values), np.ma.getmaskarray(values))
    if "integer64" in classes:  # the bits of each double are an integer, of which the least is NA
        integers = np.asarray(values, np.float64).view(np.int64)
        return make_integer_column(integers, integers == np.iinfo(np.int64).min)
    numbers = np.ma.filled(values.astype(float), np.nan)
    return Column(
        numbers=np.where(np.isnan(numbers), np.nan, numbers)
    )  # R's NA is a signalling NaN


def _apply_haven_attributes(column: Column, vector: _RVector) -> Column:
    """Apply the value labels and user-defined missing values of a `haven_labelled` vector."""
    if (
        "labels" in vector.attributes
        and "names" in (labels := vector.attributes["labels"]).attributes
    ):
        codes = _convert_values(labels, [])
        pairs = list(zip(codes.get_texts(), labels.get_attribute("names"), strict=True))
        order = np.argsort(codes.get_texts() if codes.numbers is None else codes.numbers)
        # A tagged NA has a label but no code.
        column = replace(column, labels=dict(pairs[k] for k in order if pairs[k][0]))
    if {"na_values", "na_range"} & vector.attributes.keys():
        values = column.get_texts() if column.numbers is None else column.numbers
        is_user_missing = np.isin(values, vector.get_attribute("na_values"))
        if bounds := vector.get_attribute("na_range"):
            is_user_missing |= (bounds[0] <= values) & (values <= bounds[1])
        column = replace(column, is_user_missing=is_user_missing)
    return column
