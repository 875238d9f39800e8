"""The columns under `subgroups`, by whose levels every metric is reported."""

import pandas as pd

from nnsurv_sim.core.data import Ints
from nnsurv_sim.core.disclosure import MIN_PATIENT_COUNT
from nnsurv_sim.core.errors import SettingError
from nnsurv_sim.readers.cells import CellParser
from nnsurv_sim.readers.covariates import order_levels

MAX_SUBGROUP_LEVELS = 50


def read_subgroups(cells: CellParser, names: tuple[str, ...]) -> dict[tuple[str, str], Ints]:
    """Return the `row_id` values of each (column, level). A blank or rare level has no entry."""
    subgroups: dict[tuple[str, str], Ints] = {}
    for name in names:
        labels = cells.parse_labels(name)
        if (level_count := len(set(pd.unique(labels)) - {""})) > MAX_SUBGROUP_LEVELS:
            raise SettingError(
                f"column {name!r} has {level_count:,} different values, but the limit is "
                f"{MAX_SUBGROUP_LEVELS}; add a column of categories, such as age groups",
                "subgroups",
            )
        rows = {k: cells.sheet.row_numbers[labels == k] for k in order_levels(cells, name, labels)}
        levels = {(name, k): ids for k, ids in rows.items() if len(ids) >= MIN_PATIENT_COUNT}
        if not levels:
            raise SettingError(
                f"column {name!r} has no level with {MIN_PATIENT_COUNT} rows", "subgroups"
            )
        subgroups |= levels
    return subgroups
