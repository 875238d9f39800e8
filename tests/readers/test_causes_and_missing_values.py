"""Competing causes, missing values and `where`."""

import re

import numpy as np
import pytest

from nnsurv_sim.core.errors import InputError

FOUR_CODES = "time,status,x\n1,0,1\n2,1,2\n3,2,3\n4,3,5\n"


@pytest.mark.parametrize(
    ("overrides", "causes"),
    [
        ({"competing_value": ["3", "1"]}, [0, 3, 1, 2]),
        ({"competing_value": "1", "censored_value": "3"}, [0, 2, 1, 0]),
        ({"censored_value": ["0", "1"]}, [0, 0, 1, 0]),
    ],
)
def test_each_code_gets_its_cause(read_cohort, overrides, causes):
    assert (
        read_cohort(FOUR_CODES, event_value="2", **overrides).data.outcomes.cause.tolist() == causes
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({}, "list all but one under `competing_value`"),
        ({"competing_value": "1"}, "0 and 3 could each be a censoring"),
        ({"competing_value": "2"}, "the code 2 is listed twice"),
        ({"competing_value": ["1", "1.0"]}, "already has another meaning"),
        ({"competing_value": "1", "censored_value": "1"}, "the code 1 is listed twice"),
        ({"competing_value": ["1", "7"]}, "competing_value is 7, but column 'status' holds"),
    ],
)
def test_ambiguous_codes_are_rejected(read_cohort, overrides, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        read_cohort(FOUR_CODES, event_value="2", **overrides)


def test_a_test_file_cannot_have_another_code_for_censoring(read_cohort, tmp_path):
    (tmp_path / "test.csv").write_text("time,status,x\n1,1,1\n2,2,2")
    with pytest.raises(InputError, match="0 and 2 could each be a censoring"):
        read_cohort("time,status,x\n1,0,1\n2,1,2", event_value="1", test_file=tmp_path / "test.csv")


def test_competing_column_applies_where_it_occurs_first(read_cohort):
    text = "time,status,x,died,until\n5,1,1,1,9\n5,1,2,1,5\n5,0,3,1,5\n5,0,4,1,9\n5,0,5,1,2"
    outcomes = read_cohort(text, competing_columns={"died": "until"}).data.outcomes
    assert outcomes.cause.tolist() == [1, 1, 2, 0, 2]
    assert outcomes.time.tolist() == [5, 5, 5, 5, 2]
    with pytest.raises(InputError, match="'died' under `competing_columns` never comes first"):
        read_cohort(competing_columns={"died": "until"}, where="until > 5")


WITH_MISSING_VALUES = "time,status,x,arm,none\n1,1,,a,\n2,0,4,,\n,1,5,b,\n4,1,6,c,\n5,0,7,b,"


def test_impute_keeps_incomplete_rows_that_have_an_outcome(read_cohort):
    cohort = read_cohort(WITH_MISSING_VALUES, covariates=["x", "arm"], missing="impute")
    expected = [[np.nan, 0, 0], [4, np.nan, np.nan], [6, 0, 1], [7, 1, 0]]
    np.testing.assert_array_equal(cohort.data.covariates.values, expected)
    assert (cohort.metadata["gaps"], cohort.metadata["rows_dropped"]) == ({"x": 1, "arm": 1}, 1)


def test_row_id_is_the_row_number_in_the_file(read_cohort):
    cohort = read_cohort(WITH_MISSING_VALUES, missing="drop", where="x != 7")
    assert cohort.data.row_id.tolist() == [3, 5]


@pytest.mark.parametrize("missing", ["error", "drop", "impute"])
def test_a_column_that_is_all_missing_is_named(read_cohort, missing):
    with pytest.raises(InputError, match="'none' has only missing values"):
        read_cohort(WITH_MISSING_VALUES, covariates=["x", "none"], missing=missing)


STAGES = "time,status,x,stage,old\n1,1,1,1,TRUE\n2,1,2,3a,FALSE\n3,1,,2,TRUE\n4,1,4,,FALSE"


@pytest.mark.parametrize(
    ("where", "times"),
    [
        ("x >= 2", [2, 4]),
        ('stage == "3A"', [2]),
        ('stage != "3a" & x < 9', [1]),
        ('x > 3 or stage == "1"', [1, 4]),
        ("old and time < 2", [1]),
        ("is_missing(stage)", [4]),
        ("is_missing(x) == 0 and is_missing(`stage`) == 0", [1, 2]),
    ],
)
def test_where_keeps_the_rows_for_which_it_is_known_to_hold(read_cohort, where, times):
    cohort = read_cohort(STAGES, where=where)
    assert cohort.data.time.tolist() == times
    assert cohort.metadata["rows_not_selected"] == 4 - len(times)


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("x > 9", "keeps none of the 4 rows"),
        ("stge > 1", "did you mean 'stage'"),
        ("stage == III", 'in quotes, as in == "III"'),
        ("stage > 1", "'3a' in row 3, which is not a number"),
        ('stage != "4"', "unknown level '4'"),
        ("x", "should be a condition"),
    ],
)
def test_invalid_filter_error_names_where_key(read_cohort, where, message):
    with pytest.raises(InputError, match=f"^where: .*{re.escape(message)}"):
        read_cohort(STAGES, where=where)


def make_causes_csv(**counts):
    codes = [code.strip("_") for code, count in counts.items() for _ in range(count)]
    return "time,status,x\n" + "\n".join(f"{k + 1},{c},{k % 7}" for k, c in enumerate(codes))


@pytest.mark.parametrize("blank", ["_", "NA"])
@pytest.mark.parametrize("overrides", [{"competing_value": "I21"}, {}])
def test_blank_cause_of_survivors_must_be_declared(read_cohort, blank, overrides):
    text = make_causes_csv(**{"C61": 8, "I21": 9, blank: 30})
    with pytest.raises(InputError, match=re.escape('censored_value: [""]')):
        read_cohort(text, event_value="C61", missing="drop", **overrides)
    cohort = read_cohort(event_value="C61", competing_value="I21", censored_value="")
    assert np.bincount(cohort.data.outcomes.cause).tolist() == [30, 8, 9]


def test_other_codes_are_pooled_and_rare_ones_are_not_named(read_cohort):
    text = make_causes_csv(alive=7, C61=6, **{f"rare{k}": 1 for k in range(30)})
    settings = {"event_value": "C61", "censored_value": "alive"}
    with pytest.raises(InputError, match="`other_codes: competing`"):
        read_cohort(text, **settings)
    for other_codes, counts in (("competing", [7, 6, 30]), ("censored", [37, 6])):
        cohort = read_cohort(other_codes=other_codes, **settings)
        assert np.bincount(cohort.data.outcomes.cause).tolist() == counts
        assert "rare1" not in repr([cohort.metadata, cohort.messages, cohort.encoding])
    with pytest.raises(InputError, match="no row has a `censored_value`"):
        read_cohort(event_value="C61", censored_value="living", other_codes="competing")


def test_counts_of_rare_causes_are_withheld(read_cohort):
    text = make_causes_csv(alive=7, C61=6, rabies=1, lost=2)
    cohort = read_cohort(text, event_value="C61", competing_value="rabies", censored_value="alive")
    assert cohort.metadata["competing"] == {"rabies": None}
    assert "fewer than 5 of the competing cause rabies" in cohort.messages[0]
    assert "lost" not in repr(cohort.metadata)


def test_a_few_blanks_beside_two_causes_of_death_are_not_dropped(read_cohort):
    def write_table(codes):
        rows = (f"{k + 1},{code},{k * 7 % 13}" for k, code in enumerate(codes * 10))
        return "\n".join(["time,status,x", *rows])

    causes = write_table(["C61"] * 5 + ["I21"] * 4 + [""])
    with pytest.raises(InputError, match="blank in 10 of 100 rows"):
        read_cohort(causes, event_value="C61", missing="drop")
    statuses = write_table(["Died"] * 5 + ["Discharged"] * 4 + [""])
    assert len(read_cohort(statuses, "b.csv", event_value="Died", missing="drop").data) == 90
