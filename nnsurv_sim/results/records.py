"""The records that workers return and the store saves: one row per fit."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

# Column prefixes keep user-defined names distinct from each other and from built-in columns.
METRIC, DIAGNOSTIC, ESTIMATE, STANDARD_ERROR = "metric:", "diagnostic:", "estimate:", "se:"
TRUE_VALUE = "true:"  # a true coefficient that is drawn in each replicate
NOTE = "note:"  # a diagnostic that is text
CURVE, RESAMPLES = "curve:", "resamples:"  # these hold a vector per fit


CONSTANT_RISK_MESSAGE = "the model is constant: every test patient has the same risk score"


def format_subgroup_column(column: str, subgroup_index: int) -> str:
    """Return the name under which a metric's `column` is stored for one subgroup."""
    return f"{column}@{subgroup_index}"


class Status(IntEnum):
    MISSING = 0  # never stored
    OK = 1
    NOT_CONVERGED = 2
    FAILED = 3


@dataclass
class Records:
    """Rows in columnar form, which is quick to pickle and convert. An absent value is None."""

    columns: dict[str, list[Any]]
    seconds: float
    """The time taken to compute these rows."""

    @classmethod
    def from_rows(cls, rows: list[dict[str, Any]], seconds: float) -> "Records":
        names = dict.fromkeys(name for row in rows for name in row)
        return cls({name: [row.get(name) for row in rows] for name in names}, seconds)

    def __len__(self) -> int:
        return len(self.columns["key"])
