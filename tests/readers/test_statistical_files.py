"""Files that R and haven write at test time, including R's own unmodified cohorts."""

import shutil
import subprocess

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from nnsurv_sim.core.errors import InputError
from nnsurv_sim.core.nonparametric import estimate_incidence

SCRIPT = """
library(survival)
write.csv(pbc, "pbc.csv"); saveRDS(pbc, "pbc.rds"); write.csv(mgus2, "mgus2.csv")
cause <- with(mgus2, factor(ifelse(pstat == 1, 1, 2 * death)))
cat(summary(survfit(Surv(mgus2$ptime, cause) ~ 1), times = 240)$pstate[2], file = "risk.txt")
saveRDS(data.frame(time = 1:3, status = c(TRUE, FALSE, TRUE), x = c(2L, NA, 5L),
  grade = factor(c("high", "low", NA), c("low", "high")), day = Sys.Date()), "plain.rds")
saveRDS(1:3, "vector.rds")
if (requireNamespace("haven", quietly = TRUE)) {
  haven::write_sav(pbc, "pbc.sav")
  names(pbc) <- sub(".", "_", names(pbc), fixed = TRUE)
  haven::write_dta(pbc, "pbc.dta"); haven::write_xpt(pbc, "pbc.xpt")
  suppressWarnings(haven::write_sas(pbc, "pbc.sas7bdat"))
  saveRDS(data.frame(time = 1:4,
    status = haven::labelled(c(1, 2, 2, 1), c(Alive = 1, Dead = 2)),
    grade = haven::labelled_spss(c(2, 1, 8, 3), c(Low = 1, Mid = 2, High = 3, Lost = 8), 8),
    x = haven::labelled_spss(c(0, -3, 4, 10), c(None = 0, Worst = 10), na_range = c(-5, -1))
  ), "labelled.rds")
}
"""
PBC = {
    "event_value": "2",
    "competing_value": "1",
    "covariates": ["age", "sex", "bili", "chol", "stage"],
    "missing": "impute",
}


@pytest.fixture(scope="module")
def get_r_file(tmp_path_factory):
    if not shutil.which("Rscript"):
        pytest.skip("R is not installed")
    directory = tmp_path_factory.mktemp("from_r")
    (directory / "write.R").write_text(SCRIPT)
    subprocess.run(["Rscript", "write.R"], cwd=directory, check=True)

    def get_path(name):
        if not (directory / name).exists():
            pytest.skip("R's haven is not installed")
        return directory / name

    return get_path


@pytest.mark.parametrize("suffix", ["csv", "rds", "sav", "dta", "xpt", "sas7bdat"])
def test_pbc_is_read_completely_in_every_format(read_cohort, get_r_file, suffix):
    data, expected = (
        read_cohort(file=get_r_file(f"pbc.{suffix}"), **PBC).data,
        pd.read_csv(get_r_file("pbc.csv")),
    )
    assert np.bincount(data.outcomes.cause).tolist() == [232, 161, 25]
    np.testing.assert_array_equal(data.time, expected.time)
    np.testing.assert_allclose(
        data.covariates.values[:, [0, 2, 3, 4]], expected[["age", "bili", "chol", "stage"]]
    )
    assert abs(np.corrcoef(data.covariates.values[:, 1], expected.sex == "f")[0, 1]) > 0.999


def test_mgus2_incidence_matches_r(read_cohort, get_r_file):
    overrides = {
        "time": "ptime",
        "event": "pstat",
        "covariates": ["age", "hgb"],
        "missing": "impute",
    }
    cohort = read_cohort(
        file=get_r_file("mgus2.csv"), competing_columns={"death": "futime"}, **overrides
    )
    risk = estimate_incidence(cohort.data.outcomes).evaluate_at(240)
    assert risk == pytest.approx(float(get_r_file("risk.txt").read_text()), abs=1e-6)


def test_r_data_frame_keeps_level_order_and_missing_values(read_cohort, get_r_file):
    data = read_cohort(
        file=get_r_file("plain.rds"), covariates=["x", "grade"], missing="impute"
    ).data
    assert data.covariates.names == ("x", "grade_high")
    np.testing.assert_array_equal(data.covariates.values, [[2, 1], [np.nan, 0], [5, np.nan]])
    with pytest.raises(InputError, match="'day' holds dates"):
        read_cohort(file=get_r_file("plain.rds"), covariates="day")
    with pytest.raises(InputError, match="holds no data frame"):
        read_cohort(file=get_r_file("vector.rds"))


@pytest.mark.parametrize("suffix", ["sav", "dta", "rds"])
def test_value_labels_and_declared_missing_values(read_cohort, request, tmp_path, suffix):
    path = tmp_path / f"labelled.{suffix}"
    table = pd.DataFrame({"time": [1, 2, 3, 4], "status": [1, 2, 2, 1]})
    labels = {
        "status": {1: "Alive", 2: "Dead"},
        "grade": {1: "Low", 2: "Mid", 3: "High", 8: "Lost"},
        "x": {0: "None", 10: "Worst"},
    }
    if suffix == "sav":
        table = table.assign(grade=[2, 1, 8, 3], x=[0, -3, 4, 10])
        ranges = {"grade": [8], "x": [{"lo": -5, "hi": -1}]}
        pyreadstat.write_sav(table, path, variable_value_labels=labels, missing_ranges=ranges)
    elif suffix == "dta":
        table = table.assign(grade=[2, 1, "a", 3], x=[0, "b", 4, 10])
        codes = {"grade": ["a"], "x": ["b"]}
        pyreadstat.write_dta(table, path, variable_value_labels=labels, missing_user_values=codes)
    else:
        path = request.getfixturevalue("get_r_file")("labelled.rds")
    overrides = {"file": path, "covariates": ["grade", "x"], "missing": "impute"}
    with pytest.raises(InputError, match=r"holds 1 \(Alive\), 2 \(Dead\); say which"):
        read_cohort(**overrides)
    for event_value in ("dead", "2"):
        data = read_cohort(event_value=event_value, **overrides).data
        assert data.event.tolist() == [False, True, True, False]
    assert data.covariates.names == ("grade_Mid", "grade_High", "x")
    expected = [[1, 0, 0], [0, 0, np.nan], [np.nan, np.nan, 4], [0, 1, 10]]
    np.testing.assert_array_equal(data.covariates.values, expected)
    assert read_cohort(
        event_value="2", where='grade != "High"', **overrides
    ).data.time.tolist() == [1, 2]
