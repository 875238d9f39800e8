"""Read stored rows into dense arrays with axes (scenario, method, replicate).

Each fit has one index, so the arrays do not depend on the order of rows or on their files.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nnsurv_sim.core.data import Floats, Ints
from nnsurv_sim.results.records import Status

INDEX_COLUMNS = ["key", "replicate", "status"]
"""The stored columns that `read_fit_arrays` requires."""


class FitArrays(NamedTuple):
    status: NDArray[np.int8]
    """`Status.MISSING` for a fit that is not stored."""
    columns: dict[str, NDArray[Any]]
    """Scalar columns, with NaN or "" for an absent value. A column with no value is omitted."""
    vectors: dict[str, dict[tuple[int, int], dict[int, Floats]]]
    """Sparse vector columns: by name, by (scenario, method), and by zero-based replicate."""


def read_fit_arrays(
    tables: Iterable[pa.Table], keys: Sequence[Sequence[str]], replicate_counts: Ints
) -> FitArrays:
    """Select the first `replicate_counts[s]` replicates of each distinct key `keys[s][m]`.

    Among duplicates of a fit the best status wins, so a successful retry replaces a failure.
    """
    method_count, max_replicates = len(keys[0]), int(replicate_counts.max())
    arrays = FitArrays(np.zeros((len(keys), method_count, max_replicates), np.int8), {}, {})
    flat_keys = pa.array([key for scenario_keys in keys for key in scenario_keys])
    key_counts = replicate_counts.repeat(method_count)
    for table in tables:
        key_index = pc.index_in(table["key"], value_set=flat_keys).fill_null(-1).to_numpy()
        replicate = table["replicate"].to_numpy()
        rows = np.flatnonzero((key_index >= 0) & (replicate <= key_counts[key_index]))
        indices = key_index[rows].astype(np.int64) * max_replicates + replicate[rows] - 1
        current = arrays.status.flat[indices]
        is_better = (current == Status.MISSING) | (current > table["status"].to_numpy()[rows])
        if is_better.any():
            _insert_rows(arrays, table.take(rows[is_better]), indices[is_better])
    return arrays


def _insert_rows(arrays: FitArrays, table: pa.Table, indices: Ints) -> None:
    """Copy each row of `table` to its flat index."""
    arrays.status.flat[indices] = table["status"].to_numpy()
    for name in table.drop_columns(INDEX_COLUMNS).column_names:
        column = table[name]
        if column.null_count == len(table):
            continue
        if pa.types.is_list(column.type):
            _insert_vectors(arrays, name, column, indices)
            continue
        is_text = pa.types.is_string(column.type)
        if name not in arrays.columns:
            fill_value = np.array("", object) if is_text else np.nan
            arrays.columns[name] = np.full(arrays.status.shape, fill_value)
        values = column.fill_null("").to_pandas() if is_text else column
        arrays.columns[name].flat[indices] = values.to_numpy()


def _insert_vectors(arrays: FitArrays, name: str, column: pa.ChunkedArray, indices: Ints) -> None:
    is_present = column.is_valid().to_numpy()
    coordinates = np.transpose(np.unravel_index(indices[is_present], arrays.status.shape)).tolist()
    for (s, m, r), values in zip(coordinates, column.drop_null().to_numpy(), strict=True):
        arrays.vectors.setdefault(name, {}).setdefault((s, m), {})[r] = values
