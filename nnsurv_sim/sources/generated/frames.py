"""Validation of the DataFrames that a user's generator returns, and conversion to and from them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nnsurv_sim.core.data import (
    MAX_CAUSES,
    MAX_CELLS,
    MAX_COLUMNS,
    Bools,
    Covariates,
    Floats,
    Outcomes,
    SurvivalData,
)
from nnsurv_sim.core.errors import InputError, quote_value
from nnsurv_sim.methods.adapters.r_session import RObject
from nnsurv_sim.validation import FrameEncoder

OPTIONAL_COLUMNS = ("entry", "cluster")
OUTCOME_COLUMNS = ("time", "event", *OPTIONAL_COLUMNS)


class GeneratorOutput(NamedTuple):
    train: pd.DataFrame
    test: pd.DataFrame
    true_survival: Any = None
    true_incidence: Any = None


def parse_output(result: Any, n_train: int, n_test: int) -> GeneratorOutput:
    """Check the types, sizes and outcome columns of one call's result."""
    if isinstance(result, dict) and {"train", "test"} <= {*result} <= {*GeneratorOutput._fields}:
        output = GeneratorOutput(**result)
    elif isinstance(result, tuple | list) and 2 <= len(result) <= len(GeneratorOutput._fields):
        output = GeneratorOutput(*result)
    else:
        raise InputError(
            "should return (train, test) or (train, test, true_survival), "
            f"not this {type(result).__name__}"
        )
    for name in GeneratorOutput._fields[2:]:
        function = getattr(output, name)
        if not (function is None or callable(function) or isinstance(function, RObject)):
            raise InputError(f"{name} should be a function of (X, times)")
    frames = {}
    for split, row_count in (("train", n_train), ("test", n_test)):
        try:
            frames[split] = _validate_frame(getattr(output, split), row_count, f"n_{split}")
        except InputError as error:
            raise InputError(f"in {split}, {error}") from None
    return output._replace(**frames)


def _validate_frame(frame: Any, row_count: int, size_key: str) -> pd.DataFrame:
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"expected a data frame, not {type(frame).__name__}")
    if len(frame) != row_count:
        raise InputError(f"there are {len(frame):,} rows, but {size_key} is {row_count:,}")
    if frame.shape[1] > MAX_COLUMNS + len(OUTCOME_COLUMNS) or frame.size > MAX_CELLS:
        raise InputError(f"the limits are {MAX_COLUMNS:,} columns and {MAX_CELLS:,} values")
    frame = frame.set_axis(list(map(str, frame.columns)), axis=1).reset_index(drop=True)
    for name in frame.columns[frame.columns.duplicated()]:
        raise InputError(f"there are two columns named {name!r}")
    time, event = _read_numbers(frame, "time"), _read_numbers(frame, "event")
    _require_rows(frame, "time", (time > 0) & (time < np.inf), "a finite number above 0")
    is_code = np.isin(event, np.arange(MAX_CAUSES + 1))
    _require_rows(frame, "event", is_code, "0 (censored), 1, or a competing cause from 2 up")
    if "entry" in frame:
        entry = _read_numbers(frame, "entry")
        _require_rows(frame, "entry", (entry >= 0) & (entry < time), "from 0, and below time")
    if "cluster" in frame:
        _require_rows(frame, "cluster", frame["cluster"].notna().to_numpy(), "present")
    numbers = frame.select_dtypes("floating")
    for name in numbers.columns[np.isinf(numbers.to_numpy(float, na_value=np.nan)).any(axis=0)]:
        _require_rows(frame, name, ~np.isinf(_read_numbers(frame, name)), "finite or missing")
    return frame


def _read_numbers(frame: pd.DataFrame, name: str) -> Floats:
    if name not in frame:
        raise InputError(f"there is no column {name!r}")
    if frame[name].dtype.kind not in "biuf":
        raise InputError(f"column {name!r} should hold numbers, not {frame[name].dtype}")
    return frame[name].to_numpy(float, na_value=np.nan, copy=True)


def _require_rows(frame: pd.DataFrame, name: str, is_valid: Bools, expected: str) -> None:
    if len(rows := np.flatnonzero(~is_valid)):
        raise InputError(
            f"column {name!r} is {quote_value(frame[name].iloc[rows[0]])} in row {rows[0] + 1}, "
            f"the first of {len(rows):,} invalid; it should be {expected}"
        )


def select_covariates(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.drop(columns=list(OUTCOME_COLUMNS), errors="ignore")


class FrameCodec:
    """Converts frames with the columns, levels and causes that the pilot calls had."""

    def __init__(self, pilots: Sequence[GeneratorOutput]) -> None:
        frames = [frame for pilot in pilots for frame in pilot[:2]]
        self._columns = [set(frame.columns) for frame in frames[:2]]
        if differing := (self._columns[0] ^ self._columns[1]).difference(OPTIONAL_COLUMNS):
            raise InputError(f"only one of train and test has the column {min(differing)!r}")
        for pilot in pilots:
            self._check_columns(pilot)
        pooled = pd.concat(frames, ignore_index=True)
        if (covariates := select_covariates(pooled)).columns.empty:
            raise InputError("there is no covariate column")
        for name in covariates.columns[covariates.isna().all()]:
            raise InputError(f"column {name!r} is missing in every row")
        self._encoder = FrameEncoder(covariates)
        self.levels = self._encoder.levels
        self.cause_count = max(int(pooled["event"].max()), 1)
        if not (pooled["event"] == 1).any():
            raise InputError(f"column 'event' is never 1 in {len(pooled):,} rows")
        if self.cause_count > 1 and pooled["event"].all():
            raise InputError(
                "column 'event' is never 0, which is the code of censoring; 1 is the event, and "
                "codes from 2 up are competing causes"
            )

    def _check_columns(self, output: GeneratorOutput) -> None:
        for expected, frame in zip(self._columns, output[:2], strict=True):
            if differing := expected.symmetric_difference(frame.columns):
                raise InputError(f"column {min(differing)!r} is in some replicates only")

    def encode_output(self, output: GeneratorOutput) -> tuple[SurvivalData, SurvivalData]:
        self._check_columns(output)
        frames = output.train, output.test
        covariates = [self._encoder.encode_frame(select_covariates(frame)) for frame in frames]
        may_have_missing = any(each.may_have_missing for each in covariates)
        # One numbering for both sets, so that a test patient's cluster can be a training cluster.
        labels = [frame["cluster"] for frame in frames if "cluster" in frame]
        clusters = pd.Index(pd.concat(labels).unique() if labels else [])
        train, test = (
            SurvivalData(
                covariates=replace(each, may_have_missing=may_have_missing),
                outcomes=self._encode_outcomes(frame),
                group=clusters.get_indexer(frame["cluster"]) + 1 if "cluster" in frame else None,
            )
            for frame, each in zip(frames, covariates, strict=True)
        )
        return train, test

    def _encode_outcomes(self, frame: pd.DataFrame) -> Outcomes:
        cause = _read_numbers(frame, "event")
        expected = f"at most {self.cause_count}, as in the first replicates"
        _require_rows(frame, "event", cause <= self.cause_count, expected)
        return Outcomes(
            time=_read_numbers(frame, "time"),
            cause=cause.astype(np.int8),
            n_causes=self.cause_count,
            entry_time=_read_numbers(frame, "entry") if "entry" in frame else None,
        )

    def decode_covariates(self, covariates: Covariates, template: pd.DataFrame) -> pd.DataFrame:
        """Return `covariates` as a frame with the categories' types as in `template`."""
        columns: dict[str, Any] = {}
        indices = covariates.get_column_indices()
        for name in self._encoder.names:
            values = covariates.values[:, indices.get(name, [])]
            if name not in self.levels:
                columns[name] = values[:, 0]
                continue
            codes = np.nan_to_num(values @ np.arange(1, values.shape[1] + 1), nan=-1).astype(int)
            column = pd.Categorical.from_codes(codes, pd.Index(self.levels[name]))
            if template[name].dtype == "category":
                originals = {str(level): level for level in template[name].cat.categories}
                columns[name] = column.rename_categories(originals)
            else:
                columns[name] = column.astype(object)
        return pd.DataFrame(columns)
