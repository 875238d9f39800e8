"""Follow-up and entry times, from numbers, durations or dates."""

from datetime import datetime

import numpy as np

from nnsurv_sim.core.data import Floats
from nnsurv_sim.core.errors import InputError
from nnsurv_sim.readers.cells import CellParser, make_missing_code_hint
from nnsurv_sim.readers.columns import SECONDS_PER_DAY
from nnsurv_sim.readers.dates import DAY_FIRST, count_epoch_days, parse_date_texts
from nnsurv_sim.readers.settings import DAYS_PER_UNIT, CohortFile, DateInterval

TIE_TOLERANCE = 1e-8
_DATE_HINT = "; for follow-up from dates, write `time: {start: COLUMN, end: COLUMN, unit: years}`"
_FORMAT_EXAMPLES = '`date_format: "%d/%m/%Y"` or `"%m/%d/%Y"`'
# Databases write such dates for "unknown" or "not yet".
_PLAUSIBLE_DAYS = count_epoch_days(datetime(1800, 1, 2)), count_epoch_days(datetime(2099, 1, 1))
_ZERO_DATES = [count_epoch_days(datetime(*day)) for day in ((1899, 12, 30), (1900, 1, 1))]


def read_times(
    cells: CellParser, settings: CohortFile, source: str | DateInterval, unit: str | None
) -> Floats:
    """Return the times, in `unit`, in the column or between the dates that `source` names.

    If `time` is given by dates, a column of dates is measured from the same start.
    """
    start = settings.time.start if isinstance(settings.time, DateInterval) else None
    if start and isinstance(source, str) and holds_dates(cells, settings, source):
        source = DateInterval(start=start, end=(source,))
    if isinstance(source, DateInterval):
        # In whole milliseconds, so that 4 hours equals a horizon of 4 whatever the start.
        seconds = (_measure_interval(cells, settings, source) * SECONDS_PER_DAY).round(3)
        return seconds / round(DAYS_PER_UNIT[unit or "days"] * SECONDS_PER_DAY)
    time = cells.parse_measurements(source, _DATE_HINT * holds_dates(cells, settings, source))
    cells.reject_rows(source, time < 0, "but a time cannot be negative")
    if (stored_unit := cells.sheet.columns[source].unit) and stored_unit != unit:
        if unit is None:
            raise InputError(
                f"column {source!r} holds durations in {stored_unit}, but the unit of `time` is "
                "unknown; give `time_unit`"
            )
        return time * DAYS_PER_UNIT[stored_unit] / DAYS_PER_UNIT[unit]
    return time


def read_entry_times(
    cells: CellParser, settings: CohortFile, time: Floats, unit: str | None
) -> Floats | None:
    """Return the entry times, each of which is before its `time`; None without `entry`."""
    if (source := settings.entry) is None:
        return None
    entry_time = read_times(cells, settings, source, unit)
    for name in source.end if isinstance(source, DateInterval) else [source]:
        cells.reject_rows(
            name,
            entry_time >= time * (1 - TIE_TOLERANCE),
            "but `entry` must be before the end of follow-up, on the scale of `time`; correct "
            "such rows, or leave them out with `where`",
        )
    return entry_time


def holds_dates(cells: CellParser, settings: CohortFile, name: str) -> bool:
    """Whether the column is typed as dates, or its first value is a date in text."""
    if (column := cells.sheet.columns[name]).kind == "date":
        return True
    first_text = column.select_rows(np.cumsum(cells.is_observed(name)) == 1).get_texts()[:1]
    readings = parse_date_texts(first_text, settings.date_format)
    return any((~np.isnan(days)).any() for days in readings.values())


def _measure_interval(cells: CellParser, settings: CohortFile, interval: DateInterval) -> Floats:
    """Return the days from `interval.start` to the first of `interval.end` that is filled."""
    start, days = read_dates(cells, settings, interval.start), np.full(len(cells), np.nan)
    for name in interval.end:
        end = read_dates(cells, settings, name)
        # An end without a time of day, on the day of the start, is not before it.
        end = np.where(end == np.floor(start), start, end)
        is_used = np.isnan(days)
        cells.reject_rows(
            name, is_used & (end < start), f"which is before that row's {interval.start!r}"
        )
        if name == settings.event:
            _reject_ignored_events(cells, settings, end - start, days)
        days = np.where(is_used, end - start, days)
    return days


def _reject_ignored_events(
    cells: CellParser, settings: CohortFile, event_days: Floats, other_days: Floats
) -> None:
    """Reject entries of the event's date column that would be read as censorings.

    `other_days` is the follow-up given by the columns that precede it under `end`.
    """
    name, has_both = settings.event, ~np.isnan(event_days + other_days)
    # A last contact is usually dated at death; other ends coincide with the event only by chance.
    is_tied = event_days == other_days
    cells.reject_rows(
        name,
        (event_days < other_days) | (is_tied & (is_tied.sum() > max(has_both.sum() / 2, 1))),
        "which is within the follow-up that an earlier column under `end` gives, so the event "
        f"would count as censored; list {name!r} first",
    )
    column = cells.sheet.columns[name]
    is_blank = column.is_blank()
    # A word such as "Unknown". A placeholder such as 9999-12-31 means "not yet".
    is_word = np.array([not any(map(str.isdigit, text)) for text in column.get_texts()], bool)
    is_coded = cells.is_declared_missing(name) & is_word & ~is_blank
    if is_coded.any() and is_blank.any() and not isinstance(settings.missing_codes, dict):
        raise InputError(
            f"column {name!r} has both blanks and a missing code, first in row "
            f"{cells.sheet.row_numbers[is_coded][0]}, which may be an event of unknown date. Fill "
            "in such dates or, if the code means no event, give `missing_codes` by column"
        )


def read_dates(cells: CellParser, settings: CohortFile, name: str) -> Floats:
    """Return days since 1970-01-01; NaN where missing."""
    cells.reject_placeholders(name)
    readings = _parse_dates(cells, settings, name)
    invalid_counts = {
        k: np.isnan(days[cells.is_observed(name)]).sum() for k, days in readings.items()
    }
    formats = [k for k in readings if invalid_counts[k] == min(invalid_counts.values())]
    days = readings[formats[0]]
    cells.reject_rows(
        name,
        np.isnan(days),
        f"which is not a date in the `date_format` {settings.date_format}"
        if settings.date_format
        else f"which is not a date like the others; correct it, or give {_FORMAT_EXAMPLES}",
    )
    if len(formats) > 1 and (is_ambiguous := days != readings[formats[1]])[~np.isnan(days)].any():
        formats = _find_formats_of_other_columns(cells, settings, formats)
        if len(formats) != 1:
            reason = f"in which day and month are ambiguous; give {_FORMAT_EXAMPLES}"
            cells.reject_rows(name, is_ambiguous, reason)
        days = readings[formats[0]]
    if not settings.get_missing_codes(name)[1]:
        is_implausible = (days < _PLAUSIBLE_DAYS[0]) | (days >= _PLAUSIBLE_DAYS[1])
        is_placeholder = is_implausible | np.isin(days, _ZERO_DATES)
        cells.reject_rows(name, is_placeholder, make_missing_code_hint(name))
    _reject_partly_converted_dates(cells, name)
    return days


def _parse_dates(cells: CellParser, settings: CohortFile, name: str) -> dict[str, Floats]:
    column = cells.sheet.columns[name]
    if column.kind != "date":
        return parse_date_texts(cells.get_texts(name), settings.date_format)
    assert column.numbers is not None
    typed_days = np.where(cells.is_observed(name), column.numbers, np.nan)
    if column.text_indices is None:
        return {DAY_FIRST: typed_days}
    texts = np.where(np.isnan(typed_days), cells.get_texts(name), "")
    readings = parse_date_texts(texts, settings.date_format)
    return {key: np.fmax(days, typed_days) for key, days in readings.items()}


def _find_formats_of_other_columns(
    cells: CellParser, settings: CohortFile, formats: list[str]
) -> list[str]:
    """Return those `formats` in which every date of the follow-up's columns is valid."""
    for name in settings.date_columns:
        readings = _parse_dates(cells, settings, name)
        if len(readings) > 1:
            formats = [
                k for k in formats if not np.isnan(readings[k][cells.is_observed(name)]).any()
            ]
    return formats


def _reject_partly_converted_dates(cells: CellParser, name: str) -> None:
    """A spreadsheet in another locale swaps day and month if it can, and otherwise keeps text."""
    column = cells.sheet.columns[name]
    if column.kind == "date" and column.numbers is not None and column.text_indices is not None:
        is_text = np.isnan(column.numbers)
        typed = column.numbers[~is_text].astype("datetime64[D]")
        if ((typed - typed.astype("datetime64[M]")).astype(int) < 12).all():
            cells.reject_rows(
                name,
                is_text,
                "as text, and no typed date has a day above 12: the spreadsheet may have swapped "
                "their days and months. Import the dates again, all as text or all as dates",
            )
