"""What reading a table gives: its patients, its encoding and its metadata."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pydantic import BaseModel

from nnsurv_sim.core.data import Covariates, Floats, Ints, SurvivalData
from nnsurv_sim.core.disclosure import MIN_PATIENT_COUNT
from nnsurv_sim.readers.settings import POOLED_CAUSE

MAX_LISTED_COLUMNS = 10


@dataclass(frozen=True)
class LoadedTable:
    """The parsed content of one file."""

    metadata: dict[str, Any]
    """Counts and levels, but no patient-level data. It is stored in the manifest."""

    @property
    def first_levels(self) -> dict[str, str]:
        return {name: levels[0] for name, levels in self.metadata["levels"].items()}

    @property
    def messages(self) -> list[str]:
        metadata = self.metadata
        message = f"{metadata['file']}: {metadata['rows_used']:,} rows"
        if "events" in metadata:
            message += f", {metadata['events']:,} events"
            for code, count in metadata.get("competing", {}).items():
                count_text = f"fewer than {MIN_PATIENT_COUNT}" if count is None else f"{count:,}"
                name = code if code == POOLED_CAUSE else f"the competing cause {code}"
                message += f", {count_text} of {name}"
            if codes := metadata["censored_codes"]:
                message += f" (codes taken as censored: {', '.join(codes)})"
        if "time_unit" in metadata:
            message += f"; times in {metadata['time_unit']}"
        if metadata.get("rows_not_selected"):
            message += f"; `where` left out {metadata['rows_not_selected']:,} rows"
        if metadata["rows_dropped"]:
            message += f"; dropped {metadata['rows_dropped']:,} rows with missing values in "
            message += format_column_counts(metadata["missing"])
        if metadata.get("gaps"):
            message += (
                f"; the methods impute missing values of {format_column_counts(metadata['gaps'])}"
            )
        if metadata.get("rows_in_training_file"):
            message += (
                f"; {metadata['rows_in_training_file']:,} rows are in the training file too, "
            )
            message += "so this is no external validation, and it favours flexible methods"
        return [message]


def format_column_counts(counts: dict[str, int]) -> str:
    listed = [f"{name} ({count:,})" for name, count in counts.items()]
    if len(listed) > MAX_LISTED_COLUMNS:
        listed[MAX_LISTED_COLUMNS:] = [f"and {len(listed) - MAX_LISTED_COLUMNS:,} more columns"]
    return ", ".join(listed)


class TableEncoding(BaseModel, frozen=True):
    """How a training file's columns became covariates; serialisable, to read later files alike."""

    covariates: tuple[str, ...]
    """The columns' names, with patterns expanded."""
    levels: dict[str, list[str]]
    """By categorical covariate; the first is the reference level."""
    units: dict[str, str] = {}
    """By covariate that the file types as a duration."""
    file_keys: dict[str, Any] = {}
    """The keys of `TableFile` that affect parsing, such as `missing_codes`."""


@dataclass(frozen=True)
class Cohort(LoadedTable):
    data: SurvivalData
    encoding: TableEncoding
    implicit_censoring_codes: list[str]
    """The codes that are censored although the design does not list them."""
    group_keys: tuple[str, ...] = ()
    """By code in `data.group`: the normalised identifier."""
    group_names: tuple[str, ...] = ()
    """By code in `data.group`: the identifier or its label, as in the file."""
    subgroups: Mapping[tuple[str, str], Ints] = field(default_factory=dict)
    """By (column, level): the `row_id` of its rows."""

    @property
    def time_unit(self) -> str | None:
        return self.metadata.get("time_unit")


@dataclass(frozen=True)
class RealCovariates(LoadedTable):
    covariates: Covariates

    def compute_reference_indicators(self, values: Mapping[str, Any]) -> dict[str, Floats]:
        """Return the indicator of each factor's reference level, which has no column."""
        ones = np.ones(len(values[self.covariates.names[0]]))
        return {
            f"{factor}_{self.first_levels[factor]}": ones - sum(values[k] for k in indicators)
            for factor, indicators in self.covariates.factors.items()
        }

    @property
    def expression_names(self) -> list[str]:
        return list(self.get_values(np.zeros(1, int)))

    def get_values(self, rows: Ints) -> dict[str, Floats]:
        """Return the `rows` of each column and reference indicator, by name in expressions."""
        columns = np.ascontiguousarray(self.covariates.values[rows].T)
        values = dict(zip(self.covariates.names, columns, strict=True))
        return values | self.compute_reference_indicators(values)
