"""The data that methods receive: named covariates and censored, possibly truncated, outcomes.

The types are immutable and keyword-only. Derive one instance from another with
`dataclasses.replace`, which keeps every other field. A field with one value per row must also be
indexed in its type's `select_rows`.
"""

from collections.abc import Mapping
from dataclasses import InitVar, dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Bools = NDArray[np.bool_]
Ints = NDArray[np.int64]
Causes = NDArray[np.int8]
RowSelector = Ints | Bools | slice

CENSORED, EVENT = 0, 1
"""Cause codes. Codes from 2 up are competing risks of the event of interest."""

MAX_CAUSES = 20
MAX_COLUMNS = 50_000
MAX_CELLS = 100_000_000
"""Limit on patient_count × column_count, in one replicate or one input table."""

_DEFAULT_ROW_ID = np.empty(0, np.int64)


@dataclass(frozen=True, kw_only=True, eq=False)
class Covariates:
    """A design matrix with named columns. Categorical covariates are dummy-coded."""

    values: Floats
    """Shape (patient_count, column_count)."""
    names: tuple[str, ...]
    factors: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The indicator columns of each categorical covariate; its reference level has none."""
    may_have_missing: bool = False
    """Whether values can be missing (NaN) in this population. If False, all are finite."""

    def __len__(self) -> int:
        return len(self.values)

    def with_values(self, values: Floats) -> Self:
        """Return the same columns with other `values`, for any number of patients."""
        return replace(self, values=values)

    def select_rows(self, rows: RowSelector) -> Self:
        return self.with_values(self.values[rows])

    def fill_missing_values(self) -> Self:
        """Replace each NaN with its column's maximum. For validating options, not for fitting."""
        maxima = np.nan_to_num(np.fmax.reduce(self.values, axis=0))
        values = np.where(np.isnan(self.values), maxima, self.values)
        return replace(self, values=values, may_have_missing=False)

    def get_column_indices(self) -> dict[str, list[int]]:
        """Map each covariate, in column order, to the index of its column or of its indicators."""
        factor_of = {column: name for name, columns in self.factors.items() for column in columns}
        indices: dict[str, list[int]] = {}
        for j, name in enumerate(self.names):
            indices.setdefault(factor_of.get(name, name), []).append(j)
        return indices


@dataclass(frozen=True, kw_only=True, eq=False)
class Outcomes:
    """Each patient's follow-up time, and the cause that ended follow-up."""

    time: Floats
    cause: Causes | Bools
    """CENSORED, EVENT or a competing cause's code. An event indicator is stored as int8 too."""
    n_causes: int = 1
    """The number of causes in the population; a sample need not contain them all."""
    entry_time: Floats | None = None
    """With left truncation, a patient is at risk on (entry_time, time]. None without it."""
    known_time_order: InitVar[Ints | None] = None
    """`time_order`, if the caller has already sorted. `replace` discards it."""

    def __post_init__(self, known_time_order: Ints | None) -> None:
        object.__setattr__(self, "cause", self.cause.view(np.int8))
        if known_time_order is not None:
            object.__setattr__(self, "time_order", known_time_order)

    def __len__(self) -> int:
        return len(self.time)

    @cached_property
    def time_order(self) -> Ints:
        """Row indices by ascending time. The order of ties is unspecified."""
        return self.time.argsort()

    @cached_property
    def event(self) -> Bools:
        """Indicator of the event of interest."""
        return self.cause.view(np.bool_) if self.n_causes == 1 else self.cause == EVENT

    @property
    def censored(self) -> Bools:
        return self.cause == CENSORED

    @property
    def competing(self) -> Bools:
        return self.cause > EVENT

    def select_rows(self, rows: RowSelector) -> Self:
        entry_time = None if self.entry_time is None else self.entry_time[rows]
        return replace(self, time=self.time[rows], cause=self.cause[rows], entry_time=entry_time)

    def drop_entry(self) -> Self:
        """Return the outcomes as if every patient had been at risk from time 0."""
        return replace(self, entry_time=None, known_time_order=self.time_order)

    def select_cause(self, cause: int) -> Self:
        """Return the outcomes of a cause-specific hazard: every other cause is a censoring."""
        is_cause = self.cause == cause
        return replace(self, cause=is_cause, n_causes=1, known_time_order=self.time_order)


@dataclass(frozen=True, kw_only=True, eq=False)
class SurvivalData:
    """One sample: the covariates and outcomes of the same rows."""

    covariates: Covariates
    outcomes: Outcomes
    group: Ints | None = None
    """Equal for dependent rows, such as one patient's. None if all rows are independent."""
    row_id: Ints = field(default_factory=lambda: _DEFAULT_ROW_ID)
    """Each row's identity within its source, preserved by splitting, reordering and resampling.

    For an input table it is the row number in the file. Default: 0, 1, 2, ...
    """

    def __post_init__(self) -> None:
        if self.row_id is _DEFAULT_ROW_ID:
            object.__setattr__(self, "row_id", np.arange(len(self)))
        if not len(self.covariates) == len(self.outcomes) == len(self.row_id):
            raise ValueError(
                "covariates, outcomes and row_id must have equal lengths, not "
                f"{len(self.covariates)}, {len(self.outcomes)} and {len(self.row_id)}"
            )

    def __len__(self) -> int:
        return len(self.outcomes)

    @property
    def time(self) -> Floats:
        return self.outcomes.time

    @property
    def event(self) -> Bools:
        return self.outcomes.event

    def select_rows(self, rows: RowSelector) -> Self:
        return replace(
            self,
            covariates=self.covariates.select_rows(rows),
            outcomes=self.outcomes.select_rows(rows),
            group=None if self.group is None else self.group[rows],
            row_id=self.row_id[rows],
        )

    def get_sampling_units(self) -> Ints:
        """Return each row's group or, without groups, its index; numbered consecutively from 0."""
        if self.group is None:
            return np.arange(len(self))
        return np.unique(self.group, return_inverse=True)[1]
