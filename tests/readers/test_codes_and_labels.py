"""Codes that mask each other, that cover the survivors, or whose labels are other codes."""

import numpy as np
import pandas as pd
import pytest

from nnsurv_sim.core.errors import InputError
from nnsurv_sim.readers.missing_codes import find_sentinel_block

ROW_COUNT, EVENT_COUNT = 300, 120


def make_table(**columns):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "time": rng.exponential(size=ROW_COUNT).round(4) + 0.01,
            "status": rng.permutation(np.arange(ROW_COUNT) < EVENT_COUNT).astype(int),
            "x": rng.normal(size=ROW_COUNT).round(3),
        }
    )
    return table.assign(**columns)


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        ([1, 2], [7, 9]),
        ([1, 2, 3, 4, 5], [7, 9]),
        ([1, 2, 3], [77, 99]),
        ([0, 1], [998]),
        (range(1, 120), [989, 990, 991, 999]),
        ([0, 1], [-9, -8]),
        (range(90), [-9, -8, -1]),
        (range(18, 90), [-5, -4, -3, -2, -1]),
        (range(18, 90), [995, 996, 997, 998, 999]),
    ],
)
def test_block_of_missing_codes_is_rejected_until_declared(read_cohort, values, codes):
    x = np.r_[np.repeat(codes, 3), np.resize(values, ROW_COUNT - 3 * len(codes))]
    content = make_table(x=x).to_csv(index=False)
    with pytest.raises(InputError, match=rf"far from all others.*{', '.join(map(str, codes[1:]))}"):
        read_cohort(content)
    cohort = read_cohort(content, missing_codes={"x": [*map(str, codes)]}, missing="drop")
    assert len(cohort.data) == ROW_COUNT - 3 * len(codes)


def test_counts_and_scores_have_no_block_of_codes():
    rng = np.random.default_rng(0)
    for size in (30, 200, 1000):
        for mean in np.linspace(0.2, 6, 100):
            for values in (rng.poisson(mean, size), rng.geometric(1 / (1 + mean), size)):
                assert find_sentinel_block(values.astype(float)) == []
    for values in (
        range(6, 10),
        range(-9, 10),
        range(90, 100),
        [-3, -1, 1, 3],
        [-8, -4, 0, 4],
        [0, 24, 96],
    ):
        assert find_sentinel_block(np.resize(values, 200).astype(float)) == []


@pytest.mark.parametrize("code", ["", "NA", ".", "0"])
def test_missing_code_for_all_columns_cannot_drop_the_survivors(read_cohort, code):
    content = make_table(status=lambda d: np.where(d.status, "1", code)).to_csv(index=False)
    with pytest.raises(InputError, match=r"declares missing in 180 of 300 rows.*by column"):
        read_cohort(content, missing="drop", missing_codes=[code])
    cohort = read_cohort(content, missing="drop", missing_codes={"status": [code]})
    assert len(cohort.data) == EVENT_COUNT


def test_extended_missing_value_cannot_drop_the_survivors(read_cohort, tmp_path):
    pyreadstat = pytest.importorskip("pyreadstat")
    table = make_table(status=lambda d: [1 if status else "a" for status in d.status])
    pyreadstat.write_dta(table, str(tmp_path / "t.dta"), missing_user_values={"status": ["a"]})
    with pytest.raises(InputError, match="declares missing in 180 of 300 rows"):
        read_cohort(name="t.dta", missing="drop")


def test_few_blanks_are_rejected_if_other_codes_are_censored(read_cohort):
    status = np.resize(["C61", "I21", "J18", "C61", "C34", "I21", "C61", ""], ROW_COUNT)
    content = make_table(status=status).to_csv(index=False)
    with pytest.raises(InputError, match="blank in 37 of 300 rows"):
        read_cohort(content, missing="drop", event_value="C61", other_codes="censored")


@pytest.mark.parametrize(
    ("event", "levels"),
    [
        ("Yes", ["Yes", "No"]),
        ("Died", ["Died", "Lost"]),
        ("1", ["1", "0"]),
        ("1", ["-1", "0", "1"]),
    ],
)
def test_event_value_selects_its_label_and_no_other_code(read_cohort, tmp_path, event, levels):
    pytest.importorskip("pyreadstat")
    table = make_table()
    labels = pd.Categorical(np.where(table.status, event, levels[1]), levels)
    table.assign(status=labels).to_stata(tmp_path / "t.dta")  # numbers the levels from 0
    with pytest.raises(InputError, match="say which means an event"):
        read_cohort(name="t.dta")
    cohort = read_cohort(name="t.dta", event_value=event)
    assert cohort.data.event.tolist() == table.status.astype(bool).tolist()


def make_dated_table(last_seen_delay):
    table = make_table()
    end = pd.Timestamp("2010-01-01") + pd.to_timedelta(np.ceil(table.time * 365), "D")
    return table.assign(
        diagnosed="2010-01-01",
        died=end.dt.strftime("%Y-%m-%d").where(table.status == 1),
        last_seen=end + np.timedelta64(last_seen_delay, "D"),
    )


@pytest.mark.parametrize("last_seen_delay", [0, 30])
def test_event_date_cannot_hide_behind_an_earlier_end_column(read_cohort, last_seen_delay):
    table = make_dated_table(last_seen_delay)
    table["last_seen"] = table.last_seen.where((table.status == 0) | (table.x > 0))
    content, ends = table.to_csv(index=False), ["last_seen", "died"]
    with pytest.raises(InputError, match="would count as censored; list 'died' first"):
        read_cohort(content, time={"start": "diagnosed", "end": ends}, event="died")
    cohort = read_cohort(content, time={"start": "diagnosed", "end": ends[::-1]}, event="died")
    assert cohort.data.event.sum() == EVENT_COUNT


def test_event_of_unknown_date_is_not_censored_by_a_code_for_all_columns(read_cohort):
    table = make_dated_table(0)
    table.loc[table.index[table.status == 1][:7], "died"] = "Unknown"
    settings = {"time": {"start": "diagnosed", "end": ["died", "last_seen"]}, "event": "died"}
    with pytest.raises(InputError, match="may be an event of unknown date"):
        read_cohort(table.to_csv(index=False), missing_codes=["Unknown"], **settings)
    cohort = read_cohort(missing_codes={"died": ["Unknown"]}, **settings)
    assert cohort.data.event.sum() == EVENT_COUNT - 7
