"""Tables that would give a plausible wrong number are rejected, and ordinary ones accepted."""

import numpy as np
import openpyxl
import pandas as pd
import pytest

from nnsurv_sim.core.errors import InputError
from nnsurv_sim.readers.loading import read_cohorts
from nnsurv_sim.sources.splits import TableSettings


def make_patients(n=120, **columns):
    rng = np.random.default_rng(0)
    table = {
        "time": rng.integers(1, 3000, n),
        "status": rng.integers(2, size=n),
        "x": rng.normal(3.5, 0.4, n).round(2),
    }
    return pd.DataFrame(table | {name: np.resize(cells, n) for name, cells in columns.items()})


def to_csv(table):
    return table.to_csv(index=False)


@pytest.mark.parametrize(
    "name",
    [
        *("id", "case_id", "USUBJID", "Patient No", "bcr_patient_barcode", "eid", "SEQN"),
        *("study_id", "StudyID", "trial_id", "idno", "id_patient", "Patient #", "RID", "uuid"),
        *("sample", "NHS number"),
    ],
)
def test_repeated_identifier_in_unused_column_requires_group(read_cohort, name):
    with pytest.raises(InputError, match=f"'{name}' looks like a patient's identifier.*`group`"):
        read_cohort(to_csv(make_patients(**{name: np.arange(100)})))
    assert read_cohort(group=name).metadata["groups"] == 100
    assert read_cohort(group="none").data.group is None


@pytest.mark.parametrize("name", ["inst", "site_id", "hospital_id", "centre", "study", "case"])
def test_codes_of_centres_may_repeat(read_cohort, name):
    codes = np.arange(2 if name == "case" else 40)
    assert len(read_cohort(to_csv(make_patients(**{name: codes}))).data) == 120


def test_the_code_of_a_pooled_study_may_repeat(read_cohort):
    assert len(read_cohort(to_csv(make_patients(study_id=np.arange(12)))).data) == 120


def test_repeated_patients_are_detected_by_equal_covariates(read_cohort):
    with pytest.raises(InputError, match="'study_id' looks like a patient's identifier"):
        read_cohort(to_csv(make_patients(study_id=np.arange(20), x=np.arange(20) / 7)))


def test_matched_sets_are_accepted_with_unique_identifier(read_cohort):
    assert (
        len(read_cohort(to_csv(make_patients(id=np.arange(120), case_id=np.arange(30)))).data)
        == 120
    )
    with pytest.raises(InputError, match="'patient_id' looks like"):
        read_cohort(to_csv(make_patients(id=np.arange(120), patient_id=np.arange(30))))


def test_duplicate_rows_require_group(read_cohort):
    with pytest.raises(InputError, match=r"120 rows repeat others.*`group`"):
        read_cohort(to_csv(pd.concat([make_patients()] * 2)))


def test_coincidental_duplicates_are_accepted(read_cohort):
    coarse = make_patients(600)
    assert (
        len(read_cohort(to_csv(coarse.assign(time=coarse.time // 500, x=coarse.x.round()))).data)
        == 600
    )


def test_test_file_with_single_group_is_rejected(read_cohort, tmp_path):
    make_patients(site=["Leeds"]).assign(x=np.arange(120) / 7).to_csv(tmp_path / "new.csv")
    overrides = {"test_file": tmp_path / "new.csv"}
    with pytest.raises(InputError, match=r"'site' holds a single group.*`group: none`"):
        read_cohort(to_csv(make_patients(site=np.arange(5))), group="site", **overrides)
    assert len(read_cohort(group="none", **overrides).data) == 120


def test_test_rows_in_training_file_are_rejected(tmp_path):
    make_patients(400).to_csv(tmp_path / "all.csv")
    make_patients(400)[:30].to_csv(tmp_path / "some.csv")
    files = {"file": tmp_path / "all.csv", "test_file": tmp_path / "some.csv"}
    settings = TableSettings(**files, time="time", event="status", covariates="x")
    with pytest.raises(InputError, match=r"30 rows are in the training file.*group: none"):
        read_cohorts(settings, settings.test_file)
    settings = TableSettings(**files, time="time", event="status", covariates="x", group="none")
    message = read_cohorts(settings, settings.test_file)[1].messages[0]
    assert "30 rows are in the training file too" in message


@pytest.mark.parametrize(
    ("values", "code"),
    [
        ([2.8, 3.5, 4.6], -99),
        ([2.8, 3.5, 4.6], 99.9),
        ([-24, 0, 5, 68], -99),
        ([62, 250, 563], 999),
        ([1, 2, 3, 4], 9),
        ([0, 1], -9),
        ([*range(40, 90, 3)], -1),
        ([*range(40, 90, 3)], 888),
    ],
)
def test_sentinel_value_requires_missing_codes(read_cohort, values, code):
    with pytest.raises(InputError, match=f"holds '{code}.*`missing_codes`"):
        read_cohort(to_csv(make_patients(x=[*values, code])))
    for declared in ([str(code)], {"x": str(code)}):
        assert {
            *read_cohort(missing_codes=declared, missing="drop").data.covariates.values.flat
        } == {*values}
    assert code in read_cohort(missing_codes=[]).data.covariates.values


@pytest.mark.parametrize(
    "values",
    [
        [45, 70, 91, 99],
        [6, 7, 9],
        [*range(-1, 20)],
        [*range(40, 80, 2), 88],
        [0, 3, 9, 30],
        [120, 999, 1775],
        [*[3, 4] * 59, 5, 999],
    ],
)
def test_nearby_or_single_nines_are_not_sentinels(read_cohort, values):
    assert {*read_cohort(to_csv(make_patients(x=values))).data.covariates.values.flat} == {*values}


def test_unknown_column_in_missing_codes_is_rejected(read_cohort):
    with pytest.raises(ValueError, match="unknown column in use 'xx'"):
        read_cohort(to_csv(make_patients()), missing_codes={"xx": ["-1"]})


@pytest.mark.parametrize("placeholder", ["[Not Available]", "'--", "not reported", "?"])
@pytest.mark.parametrize("column", ["time", "status", "x"])
def test_a_placeholder_is_missing_once_declared(read_cohort, placeholder, column):
    table = make_patients(status=["dead", "alive"], x=["G1", "G2", "G3"]).astype(str)
    table.loc[:3, column] = placeholder
    with pytest.raises(InputError, match=f"column '{column}' holds.*`missing_codes`"):
        read_cohort(to_csv(table), event_value="dead")
    cohort = read_cohort(event_value="dead", missing_codes=placeholder, missing="drop")
    assert (len(cohort.data), cohort.data.event.sum()) == (116, 58)
    assert cohort.first_levels == {"x": "G1"}


@pytest.mark.parametrize(
    "name", ["CNSR", "event_free", "censure", "censor", "Censored", "is_censored", "alive"]
)
def test_ambiguous_status_name_requires_event_value(read_cohort, name):
    table = make_patients(status=[0, 0, 1]).rename(columns={"status": name})
    with pytest.raises(InputError, match="`event_value`"):
        read_cohort(to_csv(table), event=name)
    assert read_cohort(event=name, event_value="0").data.event.sum() == 80


def test_cens_marks_the_event(read_cohort):
    assert read_cohort(to_csv(make_patients(cens=[0, 0, 1])), event="cens").data.event.sum() == 40


def test_unevaluated_formula_is_rejected(read_cohort, tmp_path):
    book = openpyxl.Workbook()
    for row in (["time", "status", "x"], [1, 1, 2], [2, 1, "=A3*2"]):
        book.active.append(row)
    book.save(tmp_path / "table.xlsx")
    with pytest.raises(InputError, match="'x' has a formula with no stored value in row 3"):
        read_cohort(name="table.xlsx", missing="drop")


def test_times_that_differ_by_rounding_error_are_tied(read_cohort):
    entry, months = np.linspace(40.1, 80.3, 120), np.resize([0.1, 0.3, 0.7], 120)
    time = (entry + months) - entry
    assert len({*time}) > 3
    assert len({*read_cohort(to_csv(make_patients(time=time))).data.time}) == 3
