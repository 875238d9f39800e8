"""Input validation for the Python API: from arrays and DataFrames to the core data types."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from nnsurv_sim.core.data import MAX_CAUSES, Covariates, Floats, Outcomes
from nnsurv_sim.core.errors import InputError
from nnsurv_sim.kernels.preprocessing import merge_near_ties

Levels = dict[str, list[str]]
"""The levels of each categorical covariate; the first is the reference level."""


def _to_floats(values: ArrayLike, name: str) -> Floats:
    try:
        return np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold only numbers: {error}") from None


def validate_numbers(values: ArrayLike, name: str) -> Floats:
    """Return `values` as finite floats. `name` is the argument's name in error messages."""
    numbers = _to_floats(values, name)
    if nonfinite_count := numbers.size - np.count_nonzero(np.isfinite(numbers)):
        raise InputError(f"{name} has {nonfinite_count} missing or infinite values")
    return numbers


def validate_times(times: ArrayLike) -> Floats:
    """Return a copy of `times` as a vector of finite floats."""
    return np.array(validate_numbers(times, "times")).ravel()


def validate_outcomes(
    time: ArrayLike, event: ArrayLike, entry: ArrayLike | None = None
) -> Outcomes:
    """Return a copy of the outcomes, with times that differ by rounding error merged.

    `event` is boolean, or 0 (censored), 1 (the event) and 2 or more (competing causes).
    """
    if entry is not None:
        return _add_entry_times(validate_outcomes(time, event), validate_numbers(entry, "entry"))
    times, codes = np.ascontiguousarray(_to_floats(time, "time")), np.array(event)
    if times.ndim != 1 or codes.shape != times.shape:
        raise InputError(
            f"time and event must be vectors of one length, not {times.shape} and {codes.shape}"
        )
    order = times.argsort()
    if len(times):
        if not (times[order[0]] >= 0 and math.isfinite(times[order[-1]])):
            validate_numbers(times, "time")
            raise InputError(f"time has {np.count_nonzero(times < 0)} negative values")
        times = merge_near_ties(times if times.flags.writeable else times.copy(), order)
    if codes.dtype == np.bool_:
        return Outcomes(time=times, cause=codes, n_causes=1, known_time_order=order)
    codes = validate_numbers(codes, "event")
    causes = codes.clip(0, MAX_CAUSES).astype(np.int8)
    cause_count = int(causes.max(initial=1))
    # With no 0, the codes 1 and 2 usually mean censored and dead.
    if (causes != codes).any() or (cause_count > 1 and causes.all()):
        listed_codes = ", ".join(f"{code:g}" for code in np.unique(codes)[:6])
        raise InputError(
            f"event must be true/false, or 0 (censored), 1 and any competing causes from 2 up, but "
            f"holds {listed_codes}; pass `event == event_value`, with the code that means an event"
        )
    return Outcomes(time=times, cause=causes, n_causes=cause_count, known_time_order=order)


def _add_entry_times(outcomes: Outcomes, entry: Floats) -> Outcomes:
    if entry.shape != outcomes.time.shape:
        raise InputError(
            f"time and entry must be vectors of one length, not {outcomes.time.shape} and "
            f"{entry.shape}"
        )
    if negative_count := np.count_nonzero(entry < 0):
        raise InputError(f"entry has {negative_count} negative values")
    # Rounding error must not decide whether a patient entered before another's event.
    times = np.concatenate([entry, outcomes.time])
    entry, time = np.split(merge_near_ties(times, times.argsort()) if len(times) else times, 2)
    if len(invalid_rows := np.flatnonzero(entry >= time)):
        raise InputError(
            f"entry must be before time, on the same scale, but is not in {len(invalid_rows)} "
            f"rows; the first has index {invalid_rows[0]}"
        )
    return replace(outcomes, time=time, entry_time=entry)


@cache
def _make_default_names(count: int) -> tuple[str, ...]:
    return tuple(f"x{j + 1}" for j in range(count))


def validate_covariates(X: Any) -> Covariates:
    """Convert an array, naming its columns x1, x2, ... NaN marks a missing value."""
    values = _to_floats(X, "X")
    if values.ndim == 1:
        values = values[:, None]
    if values.ndim != 2 or not values.shape[1]:
        raise InputError(
            f"X must have a row per patient and some columns, but its shape is {values.shape}"
        )
    has_missing = int(np.count_nonzero(np.isfinite(values))) < values.size
    if has_missing and np.isinf(values).any():
        raise InputError(f"X has {np.count_nonzero(np.isinf(values))} infinite values")
    return Covariates(
        values=values, names=_make_default_names(values.shape[1]), may_have_missing=has_missing
    )


def sort_levels(levels: list[str]) -> list[str]:
    """Sort numeric levels by value, and text case-insensitively, as R does."""
    try:
        return sorted(levels, key=float)
    except ValueError:
        return sorted(levels, key=lambda level: (level.casefold(), level))


class FrameEncoder:
    """Dummy-codes DataFrames with the column names and levels of the training DataFrame."""

    def __init__(self, frame: Any) -> None:
        self.names = list(map(str, frame.columns))
        if len(set(self.names)) < len(self.names):
            raise InputError(f"X has two columns named {max(self.names, key=self.names.count)!r}")
        self.levels: Levels = {}
        for k, dtype in enumerate(frame.dtypes):
            if dtype.kind in "Mm":
                raise InputError(f"X's column {self.names[k]!r} holds dates; make them numbers")
            if dtype.kind in "OSU" and (levels := _find_levels(frame.iloc[:, k], self.names[k])):
                self.levels[self.names[k]] = levels

    @classmethod
    def from_levels(cls, names: Sequence[str], levels: Levels) -> Self:
        encoder = cls.__new__(cls)
        encoder.names, encoder.levels = list(names), levels
        return encoder

    def encode_frame(self, frame: Any) -> Covariates:
        """Match columns by name, and make an indicator for each non-reference level."""
        if list(frame.columns) != self.names:
            frame = frame.rename(columns=str)
            if missing := [name for name in self.names if name not in frame.columns]:
                raise InputError(f"X lacks the training columns {', '.join(missing)}")
            frame = frame[self.names]
        factors = make_indicator_names(self.levels)
        if factors or any(
            dtype.kind == "O" or hasattr(dtype, "na_value") for dtype in frame.dtypes
        ):
            frame = np.column_stack([self._encode_column(frame[name], name) for name in self.names])
        covariates = validate_covariates(frame)
        names = tuple(column for name in self.names for column in factors.get(name, (name,)))
        return replace(covariates, names=names, factors=factors)

    def _encode_column(self, column: Any, name: str) -> Floats:
        is_observed = column.notna().to_numpy()
        if name not in self.levels:
            numbers = np.full(len(column), np.nan)
            numbers[is_observed] = _to_floats(column[is_observed], f"X's column {name!r}")
            return numbers
        labels = column.astype(str).to_numpy(str)
        for level in np.setdiff1d(labels[is_observed], self.levels[name]):
            raise InputError(
                f"X's column {name!r} has the level {str(level)!r}, which the training rows lack; "
                "give the column the dtype `category`, with all its levels"
            )
        return np.where(is_observed[:, None], labels[:, None] == self.levels[name][1:], np.nan)


def make_indicator_names(levels: Levels) -> dict[str, tuple[str, ...]]:
    return {name: tuple(f"{name}_{level}" for level in levels[name][1:]) for name in levels}


def _find_levels(column: Any, name: str) -> list[str]:
    """Return the levels of an object or categorical column; empty if it holds only numbers."""
    if column.dtype == "category":
        return list(map(str, column.cat.categories))
    values = column.dropna().unique()
    is_text = [isinstance(value, str) for value in values]
    if any(is_text) and (not all(is_text) or any(map(_is_numeric_text, values))):
        raise InputError(
            f"X's column {name!r} holds numbers and text; make it numeric, or give it the dtype "
            "`category`"
        )
    return sort_levels(list(values)) if any(is_text) else []


def _is_numeric_text(text: str) -> bool:
    try:
        return math.isfinite(float(text))
    except ValueError:
        return False
