"""File formats. Each module reads the requested columns of a file into a `Sheet`."""

from nnsurv_sim.core.errors import InputError
from nnsurv_sim.readers.formats.delimited import read_delimited_text
from nnsurv_sim.readers.formats.excel import read_workbook
from nnsurv_sim.readers.formats.parquet import read_parquet
from nnsurv_sim.readers.formats.rds import read_rds
from nnsurv_sim.readers.formats.readstat import READSTAT_FORMATS, read_statistical_file
from nnsurv_sim.readers.header import ColumnRequest, Sheet
from nnsurv_sim.readers.settings import DataFile, TableFile

_UNSUPPORTED_SUFFIXES = (".xls", ".ods", ".rda", ".rdata", ".gz")
_BINARY_READERS = {
    **dict.fromkeys((".xlsx", ".xlsm"), read_workbook),
    **dict.fromkeys((".parquet", ".pq"), read_parquet),
    **dict.fromkeys(READSTAT_FORMATS, read_statistical_file),
    ".rds": read_rds,
}


def read_sheet(file: DataFile, settings: TableFile, request: ColumnRequest) -> Sheet:
    """Read the requested columns of `file`, in the format that its suffix indicates."""
    suffix = file.path.suffix.casefold()
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise InputError(f"{suffix} files cannot be read; save it as CSV, .xlsx or Parquet")
    if suffix not in _BINARY_READERS:
        return read_delimited_text(file, settings, request)
    try:
        sheet = _BINARY_READERS[suffix](file, settings, request)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # a damaged file can raise nearly anything
        format_name = "Parquet" if _BINARY_READERS[suffix] is read_parquet else suffix
        raise InputError(f"is not a readable {format_name} table ({error})") from None
    if not len(sheet.row_numbers):
        raise InputError("has no rows below its header")
    return sheet
