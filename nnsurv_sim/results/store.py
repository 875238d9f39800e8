"""The fit store: finished fits in immutable Parquet files. docs/results.md states the format."""

import hashlib
import logging
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nnsurv_sim.results.atomic_io import FORMAT_VERSION, remove_stale_files, write_atomically
from nnsurv_sim.results.plan import make_newer_format_error
from nnsurv_sim.results.records import CURVE, NOTE, RESAMPLES, Records

log = logging.getLogger(__name__)

_COLUMN_TYPES = {
    "key": pa.string(),
    "replicate": pa.int32(),
    "status": pa.int8(),
    "message": pa.string(),
}
_MERGE_THRESHOLD_BYTES = 2**20  # on disk: smaller files are merged
_MAX_MERGED_BYTES = 2**24  # in memory: a merged file is closed at this size
_MAX_OWN_FILES = 16


def _get_column_type(column: str) -> pa.DataType:
    if column.startswith((CURVE, RESAMPLES)):
        return pa.list_(pa.float64())
    return pa.string() if column.startswith(NOTE) else _COLUMN_TYPES.get(column, pa.float64())


def _compute_checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


class Store:
    """Any number of processes may read, add and merge at once. A fit may be stored twice."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._own_paths: list[Path] = []
        self._corrupt_paths: set[Path] = set()

    def list_files(self) -> list[Path]:
        return sorted(self.directory.glob(f"{'?' * 32}-{'?' * 16}.parquet"))

    def add(self, batches: Sequence[Records]) -> None:
        tables = [
            pa.table(
                {
                    name: pa.array(values, _get_column_type(name))
                    for name, values in batch.columns.items()
                }
            )
            for batch in batches
        ]
        self._own_paths.append(self._write_file(tables))
        if len(self._own_paths) >= _MAX_OWN_FILES:  # clusters limit the number of files
            self.merge_own_files()

    def read(
        self, columns: list[str] | None = None, seen: set[Path] | None = None
    ) -> Iterator[pa.Table]:
        """Yield the table of each valid file that is not in `seen`, and add its path to `seen`.

        A concurrent merge may replace files, so the directory is listed until no file is new.
        """
        seen = set() if seen is None else seen
        while new_paths := [path for path in self.list_files() if path not in seen]:
            seen.update(new_paths)
            for path in new_paths:
                if (table := self._load_file(path, columns)) is not None:
                    yield table

    def merge_own_files(self) -> None:
        """Merge the files that this process wrote."""
        self._own_paths = self._merge_files(self._own_paths)

    def compact(self) -> None:
        """Merge the files of all processes, and delete those that failed their checksum."""
        self._merge_files(self.list_files())
        for path in self._corrupt_paths:
            path.unlink(missing_ok=True)
        remove_stale_files(self.directory)

    def _merge_files(self, paths: list[Path]) -> list[Path]:
        small = [path for path in paths if 0 < _get_file_size(path) < _MERGE_THRESHOLD_BYTES]
        if len(small) < 2:
            return small
        merged = []
        while small:
            parts: dict[Path, pa.Table] = {}
            size = 0
            while small and size < _MAX_MERGED_BYTES:
                if (table := self._load_file(path := small.pop())) is not None:
                    parts[path] = table
                    size += table.nbytes
            if parts:
                merged.append(self._write_file(list(parts.values())))
            for path in parts:  # only after their rows are in the merged file
                try:
                    path.unlink(missing_ok=True)
                except PermissionError:  # on Windows, another process is reading it
                    log.debug("%s is in use, and is left for a later merge.", path)
        return merged[-1:]

    def _write_file(self, tables: list[pa.Table]) -> Path:
        table = pa.concat_tables(tables, promote_options="default")
        table = table.sort_by("status")  # of duplicates the first is kept: a successful retry
        key = table["key"].combine_chunks().dictionary_encode().indices.to_numpy()
        fit_id = key.astype(np.int64) << 32 | table["replicate"].to_numpy()
        table = table.take(np.sort(np.unique(fit_id, return_index=True)[1]))
        buffer = pa.BufferOutputStream()
        pq.write_table(
            table.replace_schema_metadata({"format_version": str(FORMAT_VERSION)}),
            buffer,
            compression="zstd",
            use_dictionary=["key", "message"],
        )
        content = buffer.getvalue().to_pybytes()
        path = self.directory / f"{uuid.uuid4().hex}-{_compute_checksum(content)}.parquet"
        write_atomically(path, content)
        return path

    def _load_file(self, path: Path, columns: list[str] | None = None) -> pa.Table | None:
        try:
            content = path.read_bytes()
        except OSError:
            if path in self.list_files():
                raise
            return None  # removed by a merge; a network disk may report a stale handle
        if not path.stem.endswith(_compute_checksum(content)):
            if path not in self._corrupt_paths:
                log.warning("%s is damaged, so its fits count as missing.", path)
                self._corrupt_paths.add(path)
            return None
        file = pq.ParquetFile(pa.BufferReader(content))
        if (version := int(file.metadata.metadata[b"format_version"])) > FORMAT_VERSION:
            raise make_newer_format_error(path, version)
        return file.read(columns, use_threads=False)


def _get_file_size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError as error:
        log.debug("%s is not merged: %s", path, error)
        return 0
