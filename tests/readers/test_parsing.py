import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nnsurv_sim import make_method
from nnsurv_sim.core.errors import InputError
from nnsurv_sim.readers import header, settings
from nnsurv_sim.readers.loading import read_cohorts
from nnsurv_sim.sources.splits import TableSettings

CLEAN = """\
time,status,größe (cm),ph.ecog,drug
5.5,1,170.25,0,None
12,0,1800.5,1,aspirin
3,1,-0.125,10,None
8,1,165,2,Beta blocker
"""
EXPECTED = {
    "größe (cm)": [170.25, 1800.5, -0.125, 165],
    "ph.ecog_1": [0, 1, 0, 0],
    "ph.ecog_2": [0, 0, 0, 1],
    "ph.ecog_10": [0, 0, 1, 0],
    "drug_Beta blocker": [0, 0, 0, 1],
    "drug_None": [1, 0, 1, 0],
}
CLEAN_SETTINGS = {"covariates": ["größe (cm)", "ph.ecog", "drug"], "factors": ["ph.ecog"]}
HEADER, *ROWS = CLEAN.splitlines()
GERMAN = re.sub(r"(?<=\d)\.", ",", CLEAN.replace(",", ";"))


def make_csv(*cells, separator=","):
    rows = [("time", "status", "x"), *((k + 1, 1, f'"{cell}"') for k, cell in enumerate(cells))]
    return "\n".join(separator.join(map(str, row)) for row in rows)


def assert_equals_clean_table(cohort):
    assert cohort.data.time.tolist() == [5.5, 12, 3, 8]
    assert cohort.data.event.tolist() == [True, False, True, True]
    table = cohort.data.covariates
    assert list(zip(table.names, table.values.T.tolist(), strict=True)) == list(EXPECTED.items())
    assert cohort.metadata["rows_dropped"] == 0


FILE_VARIANTS = {
    "clean": CLEAN,
    "excel": "\ufeff" + (CLEAN + ",,,,\n,,,,\n\n").replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "title": "Trial of time and status, 2020\n\n" + CLEAN,
    "excel title": "Trial;;;;\n;;;;\n" + GERMAN,
    "thousands": GERMAN.replace("1800,5", "1.800,5"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "rows end in a comma": "\n".join([HEADER, *(f"{row}," for row in ROWS)]),
    "unused columns": "\n".join([f",{HEADER},note", *(f'1,{row},"a,\nb"' for row in ROWS)]),
    "decomposed accents": CLEAN.replace("ö", "o\u0308"),
    "unseen characters": CLEAN.replace("Beta blocker", "Beta\xa0 blocker\u200b"),
    "capital header": CLEAN.replace("time,status", "Time,STATUS"),
    "yes and no": CLEAN.replace("12,0,", "12,No,")
    .replace(",1,1", ",Yes,1")
    .replace(",1,-", ",yes,-"),
    "codes with decimals": CLEAN.replace(",10,", ",10.0,").replace("3,1,", "3,1.0,"),
}


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_text_file_variants_parse_identically(read_cohort, variant):
    assert_equals_clean_table(read_cohort(FILE_VARIANTS[variant], **CLEAN_SETTINGS))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encoding_requires_encoding_key(read_cohort, encoding):
    with pytest.raises(InputError, match="give its `encoding`"):
        read_cohort(CLEAN.encode(encoding), **CLEAN_SETTINGS)
    assert_equals_clean_table(read_cohort(encoding=encoding, **CLEAN_SETTINGS))


def test_utf_16_with_ascii_header_requires_encoding_key(read_cohort):
    with pytest.raises(InputError, match="give its `encoding`"):
        read_cohort("id\ttime\tstatus\tx\r\n1\t5\t1\t2\r\n".encode("utf-16"))


def test_true_and_false_name_one_indicator_in_every_format(read_cohort, tmp_path):
    table = pd.DataFrame({"time": [1, 2], "status": 1, "x": [True, False]})
    table.to_parquet(tmp_path / "a.parquet")
    table.to_excel(tmp_path / "a.xlsx")
    for cohort in (
        read_cohort(name="a.parquet"),
        read_cohort(name="a.xlsx"),
        read_cohort(make_csv("TRUE", "FALSE")),
    ):
        assert cohort.data.covariates.names == ("x_TRUE",)
        assert cohort.data.covariates.values[:, 0].tolist() == [1, 0]


@pytest.mark.parametrize(("training_group", "test_group"), [("p7", "P7"), ("7", "7.0")])
def test_a_group_in_both_files_is_found_however_it_is_spelt(
    read_cohort, tmp_path, training_group, test_group
):
    (tmp_path / "test.csv").write_text(f"time,status,x,who\n1,1,2,{test_group}\n")
    with pytest.raises(InputError, match="a group that the training file has too"):
        read_cohort(
            f"time,status,x,who\n1,1,2,{training_group}\n",
            group="who",
            test_file=tmp_path / "test.csv",
        )


def test_parquet_and_excel(read_cohort, tmp_path):
    read_cohort(CLEAN, **CLEAN_SETTINGS)
    table = pd.read_csv(tmp_path / "table.csv", keep_default_na=False)
    drug = pd.CategoricalDtype(["aspirin", "Beta blocker", "None"])
    table.astype({"drug": drug, "status": bool}).to_parquet(tmp_path / "table.parquet")
    assert_equals_clean_table(read_cohort(name="table.parquet", **CLEAN_SETTINGS))

    def write_workbook(*sheet_names):
        with pd.ExcelWriter(tmp_path / "table.xlsx") as book:
            pd.DataFrame({"About": ["a trial"]}).to_excel(book, sheet_name="Notes")
            for name in sheet_names:
                table.to_excel(book, sheet_name=name, startrow=2, startcol=1)

    write_workbook("Patients")
    assert_equals_clean_table(read_cohort(name="table.xlsx", **CLEAN_SETTINGS))
    write_workbook("Old", "New")
    with pytest.raises(InputError, match="sheets Old and New have these columns; give `sheet`"):
        read_cohort(name="table.xlsx", **CLEAN_SETTINGS)
    assert_equals_clean_table(read_cohort(name="table.xlsx", sheet="New", **CLEAN_SETTINGS))


@pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not installed")
def test_cox_on_files_written_by_r(read_cohort, reference, tmp_path):
    script = "d <- read.csv(commandArgs(TRUE)); write.csv(d, 'a.csv'); write.csv2(d, 'b.csv')"
    subprocess.run(["Rscript", "-e", script, reference.path], cwd=tmp_path, check=True)
    for name in ("a.csv", "b.csv"):
        cohort = read_cohort(name=name, event="event", covariates=reference.r["covariates"])
        cox = make_method("cox").fit(cohort.data.covariates, cohort.data.time, cohort.data.event)
        np.testing.assert_allclose(cox.coef, reference.r["cox"]["efron"]["coef"], atol=1e-6)


@given(st.lists(st.floats(-1e30, 1e30), min_size=2, max_size=8), st.booleans())
def test_floats_round_trip_exactly(tmp_path_factory, numbers, with_commas):
    numbers = [0.5, *numbers]
    cells = [repr(x).replace(".", "," if with_commas else ".") for x in numbers]
    path = tmp_path_factory.mktemp("table") / "table.csv"
    path.write_text(make_csv(*cells, separator=";"))
    cohort = read_cohorts(
        TableSettings(file=path, time="time", event="status", covariates="x"), None
    )[0]
    assert cohort.data.covariates.values[:, 0].tolist() == numbers


@pytest.mark.parametrize(
    ("cell", "separator", "decimal", "expected"),
    [("1,234", ",", ".", 1234), ("1,234", ";", ",", 1.234), ("1.234", ";", ",", 1234)],
)
def test_ambiguous_decimal_mark_requires_decimal_key(
    read_cohort, cell, separator, decimal, expected
):
    with pytest.raises(InputError, match=f"'{cell}' in row 3, .* give `decimal"):
        read_cohort(make_csv(7, cell, separator=separator))
    assert read_cohort(decimal=decimal).data.covariates.values[:, 0].tolist() == [7, expected]


def test_decimal_mark_is_inferred_from_other_columns(read_cohort):
    assert read_cohort("time;status;x\n1,5;1;1,234").data.covariates.values[0, 0] == 1.234
    assert read_cohort("time,status,x\n1,1,1.234").data.covariates.values[0, 0] == 1.234


def test_only_the_columns_in_use_decide_what_is_dropped(read_cohort):
    text = "time,status,x,other\n1,1,NA,1\n2,1,3,\n,0,4,1\n4,0,,1\n5,0,6,1"
    with pytest.raises(InputError, match=r"time \(1\), x \(2\), first in row 2.*these 3 rows"):
        read_cohort(text)
    cohort = read_cohort(missing="drop")
    assert cohort.data.time.tolist() == [2, 5]
    assert "dropped 3 rows with missing values in time (1), x (2)" in cohort.messages[0]


@pytest.mark.parametrize(
    ("codes", "event_value", "events"),
    [
        ("1 2 2", "2.0", [0, 1, 1]),
        ("0 1 2", ["1", "2"], [0, 1, 1]),
        ("0 1 0", "0", [1, 0, 1]),
        ("Dead alive dead", "dead", [1, 0, 1]),
    ],
)
def test_event_value(read_cohort, codes, event_value, events):
    text = "time,status,x\n" + "\n".join(f"1,{code},2" for code in codes.split())
    assert read_cohort(text, event_value=event_value).data.event.tolist() == events


STATISTICAL_SUFFIXES = ["sav", "dta", "xpt", "sas7bdat", "rds"]
INVALID_TABLES = [
    (make_csv(1.5, "unknown", 3), {}, "'unknown' in row 3, which is not a number"),
    (make_csv(1.5, 2.5, "3,5"), {}, "'3,5' in row 4, but its decimal mark is '.'"),
    (make_csv(1.5, "inf"), {}, "'inf' in row 3"),
    (make_csv(1.5, "1e999"), {}, "too large"),
    (make_csv("45%", "50%", "45%"), {}, "numbers with a unit"),
    (make_csv("2020-01-05", "2021-03-02"), {}, "holds dates"),
    (make_csv("Male", "male", "Female"), {}, "both 'Male' and 'male'"),
    (make_csv("male", "male."), {}, "both 'male' and 'male.'"),
    (make_csv("male", "**male**"), {}, "both 'male' and '**male**'"),
    (
        "time,status,x\n1,C61,1\n2,C61.,2\n3,alive,3",
        {"event_value": "C61", "other_codes": "censored"},
        "'C61.' in row 3, which resembles a listed code",
    ),
    (make_csv(*(f"{k} years" for k in range(79, 85)), "85+ years"), {}, "such as '79 years'"),
    (make_csv("I", "II", "Blank(s)"), {}, "'Blank(s)' in row 4, which may stand for a missing"),
    (make_csv("male", "#REF!"), {}, "a spreadsheet's error"),
    (make_csv(*(f"P{k}" for k in range(30))), {}, "If it is an identifier"),
    (make_csv(*range(1001, 1041)), {}, "looks like an identifier"),
    ("time,status,x\n1,1,2\n2,2,3", {}, "holds 1, 2; say which means an event with `event_value`"),
    ("time,status,x\n1,0,2\n2,1,3\n3,2,3", {}, "holds 0, 1, 2; say which"),
    ("time,status,x\n1,1,2\n2,2,3", {"event_value": "3"}, "event_value is 3, but"),
    ("time,status,x\n1,1,2\n2,2,3\n3,lost,3", {"event_value": "2"}, "'lost' in row 4"),
    ("time,status,x\n1,0,2", {}, "shows no event"),
    ("time,status,x\n1,1,2\n-2,1,3", {}, "'-2' in row 3, but a time cannot be negative"),
    ("time,status,x\n1,1,2\n2,1,3,5", {}, "row 3 has 4 cells but the header has 3"),
    ("time,status,x,y\n1,1,2,1\n2,1,3", {}, "row 3 has 3 cells but the header has 4"),
    ('time,status,x\n1,1,"2\n2,1,3', {}, "row 2 cannot be read"),
    ("time,status,x,x\n1,1,2,3", {}, "2 columns called 'x'"),
    ("time,status,age\n1,1,2", {"covariates": "agee"}, "did you mean 'age'"),
    ("time;status;x;weight, kg\n1;1;2;3", {}, "give `separator`"),
    ("time,status,x\n1,1,ä\n1,1,b".encode("cp1252"), {}, "give its `encoding`"),
    ("time,status,x\n", {}, "no rows below its header"),
    ("", {}, "no header row"),
    ("time,status,x", {"name": "table.xlsx"}, "not a readable .xlsx"),
    ("time,status,x", {"name": "table.parquet"}, "not a readable Parquet"),
    ("", {"name": "table.xls"}, "save it as CSV"),
    *(
        ("time", {"name": f"table.{suffix}"}, f"not a readable .{suffix}")
        for suffix in STATISTICAL_SUFFIXES
    ),
]


@pytest.mark.parametrize(
    ("text", "overrides", "message"), INVALID_TABLES, ids=[case[2] for case in INVALID_TABLES]
)
def test_invalid_table_is_rejected(read_cohort, text, overrides, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read_cohort(text, **overrides)


def test_size_limits(read_cohort, monkeypatch):
    monkeypatch.setattr(header, "MAX_ROWS", 3)
    with pytest.raises(InputError, match="the limits are 3 rows"):
        read_cohort(make_csv(1, 2, 3, 4))
    monkeypatch.setattr(settings, "MAX_BYTES", 10)
    with pytest.raises(ValueError, match="the limit is 10"):
        read_cohort()


def test_single_decimal_comma_is_not_parsed_as_thousands_separator(read_cohort):
    with pytest.raises(InputError, match="holds '1,234' in row 3, which could have decimals"):
        read_cohort(make_csv("0.512", "1,234", "2.25"))
    assert read_cohort(decimal=".").data.covariates.values[1, 0] == 1234
    assert read_cohort(make_csv("0.512", "1,234", "2,500.25")).data.covariates.values[1, 0] == 1234


def test_patient_number_is_rejected_as_covariate(read_cohort):
    table = make_csv(*(k**3 for k in range(20))).replace(",x", ",Patient No")
    with pytest.raises(InputError, match="looks like an identifier"):
        read_cohort(table, covariates="Patient No")


def test_a_duration_is_not_read_as_nanoseconds(read_cohort, tmp_path):
    table = pd.DataFrame({"time": pd.to_timedelta([1, 2], unit="D"), "status": 1, "x": [0, 1]})
    table.to_parquet(tmp_path / "a.parquet")
    cohort = read_cohort(name="a.parquet")
    assert (cohort.data.time.tolist(), cohort.time_unit) == ([1, 2], "days")
    assert read_cohort(name="a.parquet", time_unit="hours").data.time.tolist() == [24, 48]
