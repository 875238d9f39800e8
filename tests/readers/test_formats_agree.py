"""One table, written in every format by that format's own tools, gives the same data."""

import shutil
import subprocess
from datetime import date, timedelta
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest

from nnsurv_sim.core.errors import InputError
from nnsurv_sim.readers.formats.readstat import restore_truncated_decimals

ROW_COUNT = 60
GRADES = ["low", "mid", "high"]
SETTINGS = {
    "time": {"start": "start", "end": ["died", "seen"], "unit": "years"},
    "event": "cause",
    "event_value": "C61",
    "censored_value": [""],
    "other_codes": "competing",
    "covariates": ["age", "bmi", "grade", "version"],
    "factors": ["version"],
    "missing": "impute",
    "missing_codes": {"bmi": ["99.9"]},
    "where": "age <= 80.1",
}
R_SCRIPT = """
d <- read.csv("table.csv", colClasses = c(version = "character"), na.strings = "")
for (name in c("start", "died", "seen")) d[[name]] <- as.Date(d[[name]])
write.csv(d, "r.csv"); write.csv2(d, "r2.csv")
d$grade <- factor(d$grade, c("low", "mid", "high"))
saveRDS(d, "r.rds")
saveRDS(within(d, {
  start <- as.POSIXct(format(start), tz = "Europe/Berlin")
  bmi <- I(bmi); age <- scale(age, FALSE, FALSE); version <- factor(version); cause <- factor(cause)
  id <- as.list(age)
}), "classes.rds")
if (requireNamespace("haven", quietly = TRUE)) {
  haven::write_sav(d, "r.sav"); haven::write_dta(d, "r.dta")
  saveRDS(haven::read_dta("r.dta"), "haven.rds")
  d$grade <- as.character(d$grade)
  haven::write_xpt(d, "r.xpt"); suppressWarnings(haven::write_sas(d, "r.sas7bdat"))
  saveRDS(data.frame(time = 1:3, status = 1, x = haven::labelled_spss(
    c("M", "X", "F"), c(Male = "M", Female = "F"), na_values = "X")), "text_labels.rds")
}
if (requireNamespace("bit64", quietly = TRUE)) saveRDS(data.frame(
  time = bit64::as.integer64(1:3), status = 1, x = bit64::as.integer64(c(54, NA, -7)),
  who = bit64::as.integer64("9007199254740992") + 0:2), "integer64.rds")
saveRDS(data.frame(time = as.difftime(1:6, units = "weeks"), status = 1,
  x = factor(c("3.1", "3.10", "a", "A", "NA", NA), c("NA", "a", "A", "3.10", "3.1"))), "levels.rds")
"""


def make_table():
    rng = np.random.default_rng(3)
    start = [date(2015, 1, 1) + timedelta(int(k)) for k in rng.integers(900, size=ROW_COUNT)]
    end = [day + timedelta(int(rng.integers(1, 2000))) for day in start]
    cause = rng.choice(["", "C61", "I21", "J18"], ROW_COUNT, p=[0.4, 0.3, 0.15, 0.15])
    return pd.DataFrame(
        {
            "start": start,
            "died": [day if code else None for day, code in zip(end, cause, strict=True)],
            "seen": [max(a, b - timedelta(9)) for a, b in zip(start, end, strict=True)],
            "cause": cause,
            "age": [80.1, 80.2, *rng.uniform(40, 85, ROW_COUNT - 2).round(1)],
            "bmi": [99.9, 25.0, np.nan, 99.9, *rng.normal(27, 4, ROW_COUNT - 4).round(2)],
            "grade": rng.choice(GRADES, ROW_COUNT),
            "version": rng.choice(["3.1", "3.10", "3.2"], ROW_COUNT),
        }
    )


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory, table = tmp_path_factory.mktemp("formats"), make_table()
    table.to_csv(directory / "table.csv", index=False)
    table.to_excel(directory / "table.xlsx")
    grade = pd.Categorical(table.grade, GRADES)
    narrow = table.assign(grade=grade).astype({"age": "float32", "bmi": "float32"})
    narrow.to_parquet(directory / "table.parquet", row_group_size=25)
    timestamps = {name: pd.to_datetime(table[name]) for name in ("start", "died", "seen")}
    stata_formats = {"start": "td", "died": "tc", "seen": "td"}
    narrow.assign(**timestamps).to_stata(directory / "table.dta", convert_dates=stata_formats)
    pyreadstat.write_sav(
        table.assign(grade=grade.codes),
        directory / "table.sav",
        variable_value_labels={"grade": dict(enumerate(GRADES))},
    )
    pyreadstat.write_xport(table, directory / "table.xpt")
    if shutil.which("Rscript"):
        (directory / "write.R").write_text(R_SCRIPT)
        subprocess.run(["Rscript", "write.R"], cwd=directory, check=True)
    return directory


def get_file(directory, name):
    if not (directory / name).exists():
        pytest.skip("R, or the R package that writes this file, is not installed")
    return directory / name


WITH_LEVEL_ORDER = ["table.parquet", "table.dta", "table.sav", "r.sav", "r.dta"]
WITH_LEVEL_ORDER += ["r.rds", "classes.rds", "haven.rds"]
WITHOUT_LEVEL_ORDER = ["table.csv", "table.xlsx", "table.xpt", "r.csv", "r2.csv"]
WITHOUT_LEVEL_ORDER += ["r.xpt", "r.sas7bdat"]


@pytest.mark.parametrize("name", WITH_LEVEL_ORDER + WITHOUT_LEVEL_ORDER)
def test_every_format_gives_the_same_data(read_cohort, directory, name):
    data = read_cohort(file=get_file(directory, name), **SETTINGS).data
    table = make_table().query("age <= 80.1")
    days = [((row.died or row.seen) - row.start).days for row in table.itertuples()]
    np.testing.assert_array_equal(data.time, np.array(days) / 365.25)
    causes = table.cause.map({"": 0, "C61": 1, "I21": 2, "J18": 2})
    np.testing.assert_array_equal(data.outcomes.cause, causes)
    expected = {"age": table.age, "bmi": table.bmi.replace(99.9, np.nan)}
    for level in ["mid", "high"] if name in WITH_LEVEL_ORDER else ["low", "mid"]:
        expected[f"grade_{level}"] = table.grade == level
    expected |= {f"version_{level}": table.version == level for level in ("3.10", "3.2")}
    assert data.covariates.names == tuple(expected)
    np.testing.assert_array_equal(data.covariates.values.T, np.array([*expected.values()], float))


@pytest.mark.parametrize("name", WITH_LEVEL_ORDER + WITHOUT_LEVEL_ORDER)
def test_dates_are_no_covariate_in_any_format(read_cohort, directory, name):
    settings = {"time": "age", "event": "grade", "event_value": "low", "other_codes": "censored"}
    with pytest.raises(InputError, match="'seen' holds dates"):
        read_cohort(file=get_file(directory, name), covariates="seen", **settings)


def test_r_factor_keeps_its_own_levels(read_cohort, directory):
    path = get_file(directory, "levels.rds")
    cohort = read_cohort(file=path, missing="drop")
    assert cohort.encoding.levels == {"x": ["NA", "a", "A", "3.10", "3.1"]}
    assert (len(cohort.data), cohort.time_unit) == (5, "weeks")
    assert read_cohort(file=path, where='x == "A" or x == "3.10"').data.time.tolist() == [2, 4]


def test_integer64_is_read_as_integers(read_cohort, directory):
    cohort = read_cohort(file=get_file(directory, "integer64.rds"), missing="impute", group="who")
    np.testing.assert_array_equal(cohort.data.covariates.values[:, 0], [54, np.nan, -7])
    assert (cohort.data.time.tolist(), cohort.metadata["groups"]) == ([1, 2, 3], 3)


def test_labelled_text_in_r(read_cohort, directory):
    covariates = read_cohort(
        file=get_file(directory, "text_labels.rds"), missing="drop"
    ).data.covariates
    assert (covariates.names, covariates.values[:, 0].tolist()) == (("x_Male",), [1, 0])


def test_parquet_types(read_cohort, tmp_path):
    table = pa.table(
        {
            "time": [Decimal("1.125"), Decimal("2.500"), Decimal("3.000")],
            "status": [True, False, True],
            "x": pa.array([1, None, 200], pa.uint8()),
            "patient_id": pa.array([UUID(int=2**127 + k).bytes for k in range(3)], pa.binary(16)),
            "visits": [[1], [2, 3], []],
        }
    )
    pq.write_table(table, tmp_path / "a.parquet")
    data = read_cohort(name="a.parquet", missing="impute", group="patient_id").data
    assert (data.time.tolist(), data.group.tolist()) == ([1.125, 2.5, 3], [0, 1, 2])
    np.testing.assert_array_equal(data.covariates.values[:, 0], [1, np.nan, 200])
    with pytest.raises(InputError, match="'visits' holds values of type list"):
        read_cohort(name="a.parquet", covariates="visits")
    pd.DataFrame({"time": [1, 2, 3], "status": 1, "x": pd.Categorical([10, 2, 3])}).to_parquet(
        tmp_path / "b.parquet"
    )
    assert read_cohort(name="b.parquet").data.covariates.names == ("x_3", "x_10")


def test_typed_number_is_not_parsed_with_the_decimal_key(read_cohort, tmp_path):
    pd.DataFrame({"time": [1, 2], "status": 1, "x": [1.234, "2,5"]}).to_excel(tmp_path / "a.xlsx")
    values = read_cohort(name="a.xlsx", decimal=",").data.covariates.values
    assert values[:, 0].tolist() == [1.234, 2.5]


@pytest.mark.parametrize("encoding", ["latin-1", "latin_1", "cp1252", "ISO-8859-1"])
def test_python_encoding_names_work_for_stata(read_cohort, tmp_path, encoding):
    pd.DataFrame({"time": [1, 2], "status": 1, "x": ["a", "é"]}).to_stata(tmp_path / "old.dta")
    assert read_cohort(name="old.dta", encoding=encoding).data.covariates.names == ("x_é",)


@pytest.mark.parametrize("suffix", ["xpt", "dta", "sav", "parquet", "xlsx"])
@pytest.mark.parametrize("byte_count", [800, 837])
def test_truncated_file_is_rejected(read_cohort, directory, suffix, byte_count):
    content = (directory / f"table.{suffix}").read_bytes()[:-byte_count]
    with pytest.raises(InputError, match=r"is truncated|is not a readable"):
        read_cohort(content, name=f"cut.{suffix}", **SETTINGS)


def test_sas_truncated_lengths_are_restored():
    expected = np.array([99.9, -28.2, 0.001, 1234, 0, np.nan])
    truncated = (expected.view(np.uint64) >> np.uint64(32) << np.uint64(32)).view(float)
    assert truncated[0] != 99.9
    np.testing.assert_array_equal(restore_truncated_decimals(truncated, 20), expected)


def write_labelled(path, values, labels):
    table = pd.DataFrame({"time": np.arange(len(values)) + 1, "status": 1, "x": values})
    pyreadstat.write_dta(table, path, variable_value_labels={"x": labels})
    return path


@pytest.mark.parametrize(
    ("code", "label"),
    [(-1, "Don't know"), (-1, "weiß nicht"), (998, "ne sait pas"), (88, "Refused")],
)
def test_labelled_missing_code_is_rejected(read_cohort, tmp_path, code, label):
    path = write_labelled(tmp_path / "a.dta", [45, 60, code, 71, 90], {code: label})
    with pytest.raises(InputError, match=f"row 3, .*`missing_codes`.* {code} is .{label}"):
        read_cohort(file=path)
    for declared in (str(code), label):
        cohort = read_cohort(file=path, missing_codes=declared, missing="drop")
        assert cohort.data.covariates.values[:, 0].tolist() == [45, 60, 71, 90]


@pytest.mark.parametrize("labels", [{1: "White", 2: "Black"}, {1: "White", 3: "Asian"}])
def test_partly_labelled_codes_need_a_type(read_cohort, tmp_path, labels):
    path = write_labelled(tmp_path / "a.dta", [1, 2, 3], labels)
    with pytest.raises(InputError, match=r"has no label, whereas 1 is 'White'.*`factors`"):
        read_cohort(file=path)
    assert len(read_cohort(file=path, factors="x").data.covariates.names) == 2
    assert read_cohort(file=path, numeric="x").data.covariates.names == ("x",)


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        ([1, 2, 3, 4, 5], {1: "Poor", 3: "Fair", 5: "Excellent"}),
        ([40, 55, 62, 85], {85: "85 or older"}),
        ([0, 40, 45, 50], {0: "Never smoked"}),
        ([-4, -1, 0, 3], {0: "No change"}),
    ],
)
def test_labelled_anchors_leave_a_measurement(read_cohort, tmp_path, values, labels):
    path = write_labelled(tmp_path / "a.dta", values, labels)
    assert read_cohort(file=path).data.covariates.values[:, 0].tolist() == values


def test_sas_codes_with_labels_in_a_catalogue_need_a_type(read_cohort, tmp_path):
    table = pd.DataFrame({"time": [1, 2, 3], "status": 1, "x": [1, 2, 3], "z": [1, 2, 3]})
    pyreadstat.write_xport(table, tmp_path / "a.xpt", variable_format={"x": "RACE", "z": "BEST12"})
    with pytest.raises(InputError, match=r"the SAS format RACE.*`factors`"):
        read_cohort(name="a.xpt")
    covariates = read_cohort(name="a.xpt", covariates=["x", "z"], factors="x").data.covariates
    assert covariates.names == ("x_2", "x_3", "z")
