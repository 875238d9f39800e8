"""Dates as days since 1970-01-01, and their parsing from text."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial

import numpy as np
import pandas as pd

from nnsurv_sim.core.data import Floats
from nnsurv_sim.readers.columns import SECONDS_PER_DAY, Texts

DAY_FIRST, MONTH_FIRST = "%d %m %Y", "%m %d %Y"
_UNAMBIGUOUS_FORMATS = ("%Y %m %d", "%d %b %Y", "%b %d %Y", "%d %B %Y", "%B %d %Y", "%Y %b %d")
_TIME_OF_DAY = re.compile(
    r"(?i)[ T:]+(\d{1,2}):(\d\d)(?::(\d\d(?:\.\d+)?))? ?([AP]M)?(?:Z| ?UTC| ?[+-]\d\d(?::?\d\d)?)?$"
)
_DATE_PART = re.compile(r"\d+|[^\W\d]+")
_EPOCH = datetime(1970, 1, 1)


def count_epoch_days(moment: datetime) -> float:
    return (moment.replace(tzinfo=None) - _EPOCH) / timedelta(days=1)


def convert_to_local_days(seconds: Floats, time_zone: str | None) -> Floats:
    """Convert Unix times to wall-clock days, so that daylight saving time does not break ties."""
    if time_zone:
        instants = pd.DatetimeIndex(np.nan_to_num(seconds).astype("datetime64[s]"), tz="UTC")
        offsets = instants.tz_convert(time_zone).tz_localize(None) - instants.tz_localize(None)
        seconds = seconds + offsets.total_seconds().to_numpy()
    return seconds / SECONDS_PER_DAY


def parse_date_texts(texts: Texts, date_format: str | None) -> dict[str, Floats]:
    """Return the readings of `texts`, by format; NaN where a text is not a date in that format.

    Dates that start with the year or name the month have the same value in every reading. Without
    a `date_format`, there are two readings: DAY_FIRST and MONTH_FIRST.
    """
    indices, distinct = pd.factorize(texts)
    parsers: dict[str, Callable[[str], float]] = {
        order: partial(_parse_any_separators, formats=(order, *_UNAMBIGUOUS_FORMATS))
        for order in (DAY_FIRST, MONTH_FIRST)
    }
    if date_format:
        parsers = {date_format: partial(_parse_declared_format, date_format=date_format)}
    return {
        key: np.array([*map(parse, distinct)], float)[indices] for key, parse in parsers.items()
    }


def _parse_declared_format(text: str, date_format: str) -> float:
    try:
        return count_epoch_days(datetime.strptime(text, date_format))
    except ValueError:
        return _parse_any_separators(text, _UNAMBIGUOUS_FORMATS)


def _parse_any_separators(text: str, formats: tuple[str, ...]) -> float:
    seconds = 0.0
    if clock := _TIME_OF_DAY.search(text):
        hours = int(clock[1]) % 12 + 12 * (clock[4].upper() == "PM") if clock[4] else int(clock[1])
        seconds = 3600 * hours + 60 * int(clock[2]) + float(clock[3] or 0)
        text = text[: clock.start()]
    parts = " ".join(_DATE_PART.findall(text))
    for date_format in formats:
        with suppress(ValueError):
            day = datetime.strptime(parts, date_format)
            return count_epoch_days(day) + seconds / SECONDS_PER_DAY
    return np.nan
