"""Selection of rows: by `where`, and by the missing values that a row may not have."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from nnsurv_sim.core.data import Bools, Floats
from nnsurv_sim.core.errors import (
    InputError,
    SettingError,
    attribute_to_key,
    describe_unknown_name,
    quote_value,
)
from nnsurv_sim.core.expressions import LevelIndicator, MissingIndicator
from nnsurv_sim.readers.cells import CellParser, match_code
from nnsurv_sim.readers.follow_up import holds_dates, read_dates
from nnsurv_sim.readers.header import Sheet
from nnsurv_sim.readers.leakage import describe_selective_dropping
from nnsurv_sim.readers.loaded_tables import format_column_counts
from nnsurv_sim.readers.outcome_codes import StatusColumn
from nnsurv_sim.readers.settings import CohortFile, TableFile

MAX_OVERLAP_FRACTION = 0.05


def evaluate_where(sheet: Sheet, settings: TableFile) -> Bools:
    """Mark the rows that satisfy `where`; not those for which a missing value leaves it unknown."""
    if (where := settings.where) is None:
        return np.ones(len(sheet.row_numbers), bool)
    with attribute_to_key("where"):
        cells = CellParser(sheet, settings, settings.columns_in_where)
        dates = _read_compared_dates(cells, [name for name in where.names if type(name) is str])
        result = where.evaluate(
            {n: dates[n] if n in dates else _get_condition_values(cells, n) for n in where.names}
        )
    if not np.isin(np.nan_to_num(result), (0, 1)).all():
        raise SettingError(
            f"{quote_value(where)} should be a condition, such as age >= 18", "where"
        )
    is_selected = np.broadcast_to(np.nan_to_num(result) != 0, len(cells))
    if not is_selected.any():
        raise SettingError(
            f"{quote_value(where)} keeps none of the {len(is_selected):,} rows", "where"
        )
    if isinstance(settings, CohortFile) and np.isnan(result).any():
        _reject_selective_unknowns(cells, settings, is_selected, np.isnan(result))
    return is_selected


def _reject_selective_unknowns(
    cells: CellParser, settings: CohortFile, is_selected: Bools, is_unknown: Bools
) -> None:
    """Reject a condition such as cause != "accident", if it is unknown for all survivors."""
    status = StatusColumn(cells, settings)
    rows = (is_selected | is_unknown) & status.is_observed
    is_unknown = np.broadcast_to(is_unknown, len(cells))
    if counts := describe_selective_dropping(status.causes[rows], is_unknown[rows]):
        raise SettingError(
            f"missing values leave the condition unknown in {counts}, so the rest would be "
            "selected by their outcome; decide those rows with is_missing(COLUMN)",
            "where",
        )


def _read_compared_dates(cells: CellParser, names: Sequence[str]) -> dict[str, Floats]:
    """Return columns of dates as days. One alone is no number: `diagnosed > 2010` is an error."""
    if not isinstance(settings := cells.settings, CohortFile):
        return {}
    names = [name for name in names if holds_dates(cells, settings, name)]
    return {name: read_dates(cells, settings, name) for name in names if len(names) > 1}


def _get_condition_values(cells: CellParser, name: str) -> Floats:
    if isinstance(name, MissingIndicator):
        return (~cells.is_observed(name.column)).astype(float)
    column = name.column if isinstance(name, LevelIndicator) else name
    if not cells.is_observed(column).any():
        raise InputError(f"column {column!r} has only missing values; leave it out")
    if isinstance(name, LevelIndicator):
        if not name.level.strip():
            raise InputError(f"a blank is a missing value; write is_missing({column})")
        levels = filter(None, pd.unique(cells.parse_labels(column)))
        values = match_code(cells.sheet.columns[column], name.level) & cells.is_observed(column)
        if not values.any():
            raise SettingError(
                f"column {column!r}: {describe_unknown_name('level', name.level, levels)}"
            )
    elif cells.is_boolean(column):
        values = match_code(cells.sheet.columns[column], "TRUE")
    else:
        return cells.parse_numbers(column, f'; compare text in quotes, as in {column} == "a"')
    return np.where(cells.is_observed(column), values, np.nan)


def find_missing_values(observed_masks: Mapping[str, Bools]) -> dict[str, Bools]:
    """Return the missing-value mask of each column that has a missing value."""
    return {name: ~mask for name, mask in observed_masks.items() if not mask.all()}


def count_missing_values(missing_masks: Mapping[str, Bools]) -> dict[str, int]:
    return {name: int(mask.sum()) for name, mask in missing_masks.items()}


def find_complete_rows(cells: CellParser, missing_masks: Mapping[str, Bools]) -> Bools:
    """Mark the rows that no mask marks. Reject missing values unless the design allows them."""
    is_incomplete = np.any([np.zeros(len(cells), bool), *missing_masks.values()], axis=0)
    counts = format_column_counts(count_missing_values(missing_masks))
    for name in (name for name, mask in missing_masks.items() if mask.all()):
        raise InputError(f"has no complete row, as column {name!r} has only missing values")
    if is_incomplete.all():
        raise InputError(f"has no complete row; values are missing in {counts}")
    if missing_masks and cells.settings.missing == "error":
        impute_hint = ", or `missing: impute` to keep those with an outcome"
        raise InputError(
            f"values are missing in {counts}, first in row "
            f"{cells.sheet.row_numbers[is_incomplete][0]}; write `missing: drop` to leave out "
            f"these {is_incomplete.sum():,} rows"
            + impute_hint
            * isinstance(cells.settings, CohortFile)
        )
    return ~is_incomplete


def reject_long_format(has_outcome: Bools, missing_masks: Mapping[str, Bools]) -> None:
    """Reject covariates that are in other rows than the outcomes, as in an export by visit."""
    if has_outcome.all() or not has_outcome.any():
        return
    for name, is_missing in missing_masks.items():
        with_outcome, without = (
            (~is_missing & has_outcome).sum(),
            (~is_missing & ~has_outcome).sum(),
        )
        if with_outcome < MAX_OVERLAP_FRACTION * min(without, has_outcome.sum()):
            raise InputError(
                f"covariates and outcomes are on different rows: column {name!r} is filled in "
                f"{without:,} rows without an outcome, and in {with_outcome:,} of the "
                f"{has_outcome.sum():,} with one. Merge each patient's rows into one"
            )
