"""Follow-up from dates, and entry times."""

import re
from datetime import date, datetime

import numpy as np
import pandas as pd
import pytest

from nnsurv_sim.core.errors import InputError

INTERVAL = {"start": "start", "end": "end"}
STARTS = [date(2019, 12, 31), date(2020, 2, 3), date(2021, 5, 6)]
ENDS = [date(2020, 3, 1), date(2020, 2, 3), date(2022, 5, 7)]


def make_csv(starts, ends, **columns):
    table = {"start": starts, "end": ends, "status": 1, "x": np.arange(len(starts)) / 2}
    return pd.DataFrame(table | columns).to_csv(index=False)


def format_dates(date_format):
    return make_csv(*([day.strftime(date_format) for day in days] for days in (STARTS, ENDS)))


@pytest.mark.parametrize(
    "date_format",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%d%b%Y", "%d-%b-%Y", "%B %d, %Y", "%Y-%m-%dT00:00:00Z"),
        *("%d.%m.%Y", "%m/%d/%Y", "%m/%d/%Y 12:00 AM", "%d%b%Y:00:00:00"),
    ],
)
def test_unambiguous_dates_need_no_format(read_cohort, date_format):
    cohort = read_cohort(format_dates(date_format), time=INTERVAL)
    assert (cohort.data.time.tolist(), cohort.time_unit) == ([61, 0, 366], "days")


@pytest.mark.parametrize("date_format", ["%Y%m%d", "%d/%m/%y"])
def test_other_dates_need_their_format(read_cohort, date_format):
    with pytest.raises(InputError, match=r"in row 2.*date_format"):
        read_cohort(format_dates(date_format), time=INTERVAL)
    assert read_cohort(time=INTERVAL, date_format=date_format).data.time.tolist() == [61, 0, 366]


def test_ambiguous_day_and_month_are_rejected_with_the_row(read_cohort):
    text = make_csv(["01/01/2020", "01/02/2020"], ["02/02/2020", "03/04/2020"])
    with pytest.raises(InputError, match=r"'01/02/2020' in row 3, .*ambiguous.*date_format"):
        read_cohort(text, time=INTERVAL)
    assert read_cohort(time=INTERVAL, date_format="%d/%m/%Y").data.time.tolist() == [32, 62]
    assert read_cohort(time=INTERVAL, date_format="%m/%d/%Y").data.time.tolist() == [32, 62]
    text = make_csv(["01/02/2020"], ["01/03/2020"])
    assert read_cohort(text, time=INTERVAL, date_format="%d/%m/%Y").data.time.tolist() == [29]
    assert read_cohort(text, time=INTERVAL, date_format="%m/%d/%Y").data.time.tolist() == [1]


@pytest.mark.parametrize(
    ("ends", "message"),
    [
        (["2020-05-01", "2019-12-30"], "'2019-12-30' in row 3, which is before that row's 'start'"),
        (["2020-05-01", "2021-02-30"], "'2021-02-30' in row 3, which is not a date"),
        (["2020-05-01", "9999-12-31"], "in row 3, which may stand for a missing value"),
        (
            ["13/05/2020", "05/13/2020"],
            "'05/13/2020' in row 3, which is not a date like the others",
        ),
        (["2020-05-01", "2021"], "'2021' in row 3, which is not a date"),
    ],
)
def test_invalid_date_is_rejected_with_the_row(read_cohort, ends, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read_cohort(make_csv(["2020-01-01"] * 2, ends), time=INTERVAL)


@pytest.mark.parametrize(("unit", "days"), [("weeks", 7), ("months", 30.4375), ("years", 365.25)])
def test_first_filled_end_is_used_in_the_unit(read_cohort, unit, days):
    text = make_csv(["2020-01-01"] * 3, ["2020-01-11", "", "9999-12-31"], seen="2020-01-31")
    time = {"start": "start", "end": ["end", "seen"], "unit": unit}
    cohort = read_cohort(text, time=time, event="end", missing_codes="9999-12-31")
    np.testing.assert_allclose(cohort.data.time * days, [10, 30, 30])
    assert cohort.data.event.tolist() == [True, False, False]
    assert f"times in {unit}" in cohort.messages[0]


def test_dates_that_a_spreadsheet_partly_converted_are_rejected(read_cohort, tmp_path):
    table = {"start": [datetime(2020, 3, 4), "25/04/2020"], "end": datetime(2021, 1, 20)}
    pd.DataFrame(table | {"status": 1, "x": [0, 1]}).to_excel(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match="may have swapped their days and months"):
        read_cohort(name="a.xlsx", time=INTERVAL)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"time": "end"}, "write `time: {start"),
        ({"time": {"start": "start"}}, "end: this key is required"),
        ({"time": INTERVAL, "date_format": "dd/mm/yyyy"}, "should give a year and a month"),
        ({"time": INTERVAL, "date_format": "%d/%M/%Y"}, "should give a year and a month"),
        ({"time": INTERVAL, "where": "start > 2010"}, "which is not a number"),
        ({"time": INTERVAL, "entry": {"start": "end", "end": "other"}}, "should be start"),
    ],
)
def test_invalid_date_settings_are_rejected(read_cohort, overrides, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        read_cohort(format_dates("%Y-%m-%d"), **overrides)


def test_where_compares_dates_with_each_other(read_cohort):
    cohort = read_cohort(format_dates("%d %b %Y"), time=INTERVAL, where="end - start > 90")
    assert cohort.data.time.tolist() == [366]


@pytest.mark.parametrize("entry", ["weeks", "enrolled", {"start": "start", "end": "enrolled"}])
def test_entry_is_on_the_scale_of_time(read_cohort, entry):
    columns = {"enrolled": ["2020-01-01", "2020-01-15"], "weeks": [0, 2]}
    text = make_csv(["2020-01-01"] * 2, ["2020-01-08", "2020-01-22"], **columns)
    outcomes = read_cohort(text, time=INTERVAL | {"unit": "weeks"}, entry=entry).data.outcomes
    assert (outcomes.entry_time.tolist(), outcomes.time.tolist()) == ([0, 2], [1, 3])


def test_entry_is_validated_by_row(read_cohort):
    text = "time,status,x,age\n70,1,0,60\n65,2,1,65\n80,0,1,\n75,2,0,71\n"
    settings = {"entry": "age", "event_value": "1", "competing_value": "2", "missing": "impute"}
    with pytest.raises(InputError, match="'65' in row 3, but `entry` must be before"):
        read_cohort(text, **settings)
    data = read_cohort(where="time != 65", covariates=["x", "age"], **settings).data
    assert (data.outcomes.entry_time.tolist(), data.outcomes.cause.tolist()) == ([60, 71], [1, 2])


def test_start_stop_rows_are_rejected(read_cohort):
    rows = (f"{k},0,{k},0,0\n{k},{k},{2 * k},1,1" for k in range(1, 13))
    text = "patient,begin,time,status,x\n" + "\n".join(rows)
    with pytest.raises(InputError, match="'patient' looks like a patient's identifier"):
        read_cohort(text, entry="begin", known_at_baseline="x")
    with pytest.raises(InputError, match="12 rows enter where another row"):
        read_cohort(entry="begin", group="patient", known_at_baseline="x")


def test_times_of_day_give_exact_hours(read_cohort):
    starts, ends = (
        ["2020-01-01 09:10", "1951-03-04 23:50"],
        ["2020-01-01 13:10", "5 Mar 1951 3:50 AM"],
    )
    cohort = read_cohort(make_csv(starts, ends), time=INTERVAL | {"unit": "hours"})
    assert cohort.data.time.tolist() == [4, 4]
