"""Stata, SPSS and SAS files, with their storage types, display formats and value labels."""

import codecs
import re
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from nnsurv_sim.core.data import Floats
from nnsurv_sim.core.errors import InputError
from nnsurv_sim.readers.columns import SECONDS_PER_DAY, Column, make_text_column, widen_float32
from nnsurv_sim.readers.header import ColumnRequest, Sheet, validate_table_size
from nnsurv_sim.readers.missing_codes import format_number
from nnsurv_sim.readers.settings import DEFAULT_ENCODING, DataFile, TableFile

READSTAT_FORMATS = {
    ".dta": "dta",
    ".sav": "sav",
    ".zsav": "sav",
    ".sas7bdat": "sas7bdat",
    ".xpt": "xport",
}
_ICONV_NAMES = {"utf-8-sig": "utf-8", "mac-roman": "macintosh", "euc_jp": "euc-jp"}
_ICONV_NAMES |= {"euc_kr": "euc-kr"}
_XPORT_RECORD_LENGTH = 80

# Display formats of dates and durations: (pattern, origin or None for a duration, units per day).
_TimeFormats = list[tuple[str, str | None, int]]
_SAS_TIME_FORMATS: _TimeFormats = [
    (
        r"DATETIME|DATEAMPM|DT[A-Z]|(E|B|IS)8601D[TNXZ]|NLDATM|MDYAMPM",
        "1960-01-01",
        SECONDS_PER_DAY,
    ),
    (
        r"DATE|DDMMYY|MMDDYY|MMYY|MONYY|YY[MQW]|(E|B|IS)8601DA|WEEKDAT|WORDDAT|JULIAN|NLDATE|EURDF"
        r"|(YEAR|MONTH|MONNAME|QTR|DAY|WEEKDAY|DOWNAME)\d*\.?$",
        "1960-01-01",
        1,
    ),
    (r"(TIME|TIMEAMPM|HHMM|MMSS|HOUR|TOD|(E|B|IS)8601TM)[\d.]*$", None, SECONDS_PER_DAY),
]
_TIME_FORMATS: dict[str, _TimeFormats] = {
    "dta": [(r"%-?t?d", "1960-01-01", 1), (r"%-?tc", "1960-01-01", 1000 * SECONDS_PER_DAY)],
    "sav": [
        (r"[AEJS]?DATE|QYR|MOYR|WKYR|YMDHMS", "1582-10-14", SECONDS_PER_DAY),
        (r"[DM]?TIME", None, SECONDS_PER_DAY),
    ],
    "sas7bdat": _SAS_TIME_FORMATS,
    "xport": _SAS_TIME_FORMATS,
}
_SAS_NUMBER_FORMAT = re.compile(
    r"(?i)(|BESTD?|[DEFZ]|(COMMA|DOLLAR|EURO|NUM)X?|PERCENTN?|NL[A-Z]+|NEGPAREN|PVALUE|NULL)[\d.]*"
)
_STATA_MONTHS_PER_PERIOD = {"m": 1, "q": 3, "h": 6}


def read_statistical_file(file: DataFile, settings: TableFile, request: ColumnRequest) -> Sheet:
    import pyreadstat

    content = file.read_bytes()  # verifies the digest; the library then reads from the path
    file_format = READSTAT_FORMATS[file.path.suffix.casefold()]
    read_file = getattr(pyreadstat, f"read_{file_format}")
    options: dict[str, Any] = {"disable_datetime_conversion": True}
    if file_format != "xport":
        options["user_missing"] = True
    if settings.encoding != DEFAULT_ENCODING:
        encoding = codecs.lookup(settings.encoding).name
        options["encoding"] = _ICONV_NAMES.get(encoding, encoding.replace("iso8859", "iso-8859"))
    with warnings.catch_warnings(action="ignore"):
        _, file_metadata = read_file(str(file.path), metadataonly=True, **options)
        header = file_metadata.column_names
        stored_names = {name: header[k] for name, k in request.find_columns(header).items()}
        validate_table_size(file_metadata.number_rows or 0, len(stored_names))
        table, metadata = read_file(str(file.path), usecols=list(stored_names.values()), **options)
    validate_table_size(len(table), len(stored_names))
    if file_format == "xport":
        _reject_truncated_xport(content, len(table), file_metadata)
    columns = {
        name: _convert_variable(table[stored_name], metadata, file_format)
        for name, stored_name in stored_names.items()
    }
    return Sheet(columns, np.arange(1, len(table) + 1))


def _reject_truncated_xport(content: bytes, row_count: int, metadata: Any) -> None:
    """The format stores no row count, but it consists of whole records, padded with blanks."""
    start = content.index(b"HEADER RECORD*******OBS") + _XPORT_RECORD_LENGTH
    padding = content[start + row_count * sum(metadata.variable_storage_width.values()) :]
    if len(content) % _XPORT_RECORD_LENGTH or padding.strip(b" \0"):
        raise InputError(
            f"is truncated after row {row_count:,}, or holds several data sets; export it again"
        )


def _convert_variable(values: pd.Series, metadata: Any, file_format: str) -> Column:
    name = values.name
    is_user_missing = np.zeros(len(values), bool)
    if codes := metadata.missing_user_values.get(name):  # Stata's and SAS's .a to .z
        is_user_missing = values.isin(codes).to_numpy()
    for bounds in metadata.missing_ranges.get(name, ()):  # SPSS's
        is_user_missing |= values.between(bounds["lo"], bounds["hi"]).to_numpy(bool)
    storage_type = metadata.readstat_variable_types[name]
    if storage_type == "string":
        column = make_text_column(values)
    else:
        numbers = values.mask(is_user_missing).to_numpy(float, na_value=np.nan)
        width = metadata.variable_storage_width[name]
        if storage_type == "float":
            numbers = widen_float32(numbers)
        elif file_format in ("sas7bdat", "xport") and 0 < width < 8:
            numbers = restore_truncated_decimals(numbers, mantissa_bits=8 * width - 12)
        display_format = metadata.original_variable_types.get(name) or ""
        column = _apply_display_format(numbers, display_format, file_format)
    labels = {
        code.strip() if isinstance(code, str) else format_number(float(code)): str(label)
        for code, label in metadata.variable_value_labels.get(name, {}).items()
    }
    return replace(column, labels=labels, is_user_missing=is_user_missing)


def restore_truncated_decimals(numbers: Floats, mantissa_bits: int) -> Floats:
    """Undo SAS's LENGTH below 8, which truncates the mantissa: 99.89996 becomes 99.9."""
    restored = numbers.copy()
    for decimals in range(10, -1, -1):  # the fewest decimals are assigned last
        rounded = numbers.round(decimals)
        excess = np.abs(rounded) - np.abs(numbers)
        is_consistent = (excess >= 0) & (excess <= np.abs(numbers) * 2.0**-mantissa_bits)
        restored[is_consistent] = rounded[is_consistent]
    return restored


def _apply_display_format(numbers: Floats, display_format: str, file_format: str) -> Column:
    """These formats store dates and durations as numbers, marked only by their display format."""
    for pattern, origin, units_per_day in _TIME_FORMATS[file_format]:
        if re.match(pattern, display_format, re.IGNORECASE):
            if origin is None:
                return Column(numbers=numbers / units_per_day, unit="days")
            origin_days = np.datetime64(origin, "D").astype(int)
            return Column(numbers=numbers / units_per_day + origin_days, kind="date")
    if period := re.match(r"%-?t([wmqh])", display_format):  # Stata's periods since 1960
        periods = np.nan_to_num(numbers).astype(int)
        if period[1] == "w":
            months, days = periods // 52 * 12, periods % 52 * 7
        else:
            months, days = periods * _STATA_MONTHS_PER_PERIOD[period[1]], 0 * periods
        first_days = (np.datetime64("1960-01") + months).astype("datetime64[D]").astype(int) + days
        return Column(numbers=np.where(np.isnan(numbers), np.nan, first_days), kind="date")
    if file_format in ("sas7bdat", "xport") and not _SAS_NUMBER_FORMAT.fullmatch(display_format):
        return Column(numbers=numbers, catalogue_format=display_format)
    return Column(numbers=numbers)
