"""Studies as earlier releases stored them. Never regenerate the fixture directories."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner

from nnsurv_sim.cli import main
from nnsurv_sim.report.description import describe_data_generation
from nnsurv_sim.report.sample_size import SIZE_FILES
from nnsurv_sim.results.directory import OwnedFiles, StudyDirectory, get_joined_files, write_tables
from nnsurv_sim.results.fits import Fits
from nnsurv_sim.results.summary import make_tables

FIXTURES = Path(__file__).parent
FORMAT_1_SIMULATED, FORMAT_1_REAL = FIXTURES / "format1", FIXTURES / "format1_real"
FORMAT_2 = FIXTURES / "format2"
FORMAT_2_STUDIES = ["simulated", "splits", "external"]
INTERVAL_COLUMNS = ["ci_low", "ci_high", "se", "better", "verdict"]
FORMAT_1_PAGE = '<title>old · nnsurv-sim</title> <span class="file">figures/spread.pdf</span>'


def load_tables(path):
    directory = StudyDirectory(path)
    return make_tables(Fits.load(directory.load_plan(), directory.store))


def invoke_cli(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def write_files(directory, contents):
    for name, text in contents.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(text, "utf-8")


def assert_same_values(actual_path, expected_path):
    """Later releases may add columns, but must keep the stored ones."""
    actual, expected = pd.read_csv(actual_path), pd.read_csv(expected_path)
    pd.testing.assert_frame_equal(actual[expected.columns], expected, rtol=1e-12)


def assert_contains(actual, expected):
    """Compare JSON values, allowing `actual` to have further keys at any depth."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value)
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_contains(actual_item, expected_item)
    else:
        assert actual == expected


def test_format_1_simulated_study_keeps_its_tables(tmp_path):
    write_tables(load_tables(FORMAT_1_SIMULATED), tmp_path)
    expected_paths = sorted(FORMAT_1_SIMULATED.glob("*.csv"))
    assert len(expected_paths) == 7
    # The stored verdict, "never", depended on a size at which no fit converged.
    expected_paths.remove(FORMAT_1_SIMULATED / "break_even.csv")
    assert pd.read_csv(tmp_path / "break_even.csv")["verdict"].tolist() == ["unclear"]
    for path in expected_paths:
        assert_same_values(tmp_path / path.name, path)


@pytest.mark.parametrize(
    "path", sorted(FORMAT_1_REAL.glob("*/*.csv")), ids=lambda p: f"{p.parent.name}-{p.stem}"
)
def test_format_1_real_data_study_keeps_its_columns_and_values(path):
    expected, actual = pd.read_csv(path), getattr(load_tables(path.parent), path.stem)
    columns = expected.columns
    assert list(actual.columns[: len(columns)]) == list(columns)
    if path.parent.name != "splits":
        columns = columns.difference(INTERVAL_COLUMNS)
    pd.testing.assert_frame_equal(actual[columns], expected[columns], check_dtype=False, rtol=1e-12)


@pytest.mark.parametrize(("study", "reason"), [("external", "bootstrap"), ("fewer", "too wide")])
def test_format_1_invalid_intervals_are_withheld_with_the_reason(study, reason):
    tables = load_tables(FORMAT_1_REAL / study)
    for table in (tables.summary, tables.comparisons):
        assert table[["ci_low", "ci_high", "se"]].isna().all(axis=None)
    assert (tables.comparisons["better"] == "unclear").all()
    assert all(reason in scenario["withheld"] for scenario in tables.manifest["scenarios"])


def test_format_1_calibration_slope_is_labelled_with_its_former_definition():
    slope = load_tables(FORMAT_1_REAL / "splits").scores["calibration_slope"].metric
    assert "former definition" in slope.title
    assert "proportional hazards" in slope.definition


@pytest.mark.parametrize(
    ("fixtures", "expected"),
    [(FORMAT_1_REAL, "a bootstrap resample of the training"), (FORMAT_2, "the whole training")],
)
def test_external_validation_is_described_as_its_format_ran_it(fixtures, expected):
    assert expected in describe_data_generation(load_tables(fixtures / "external").plan)


def test_format_1_report_files_are_not_mistaken_for_user_files(tmp_path):
    """Format 1 has no index of outputs, so `report` would otherwise exit with status 2."""
    path = shutil.copytree(FORMAT_1_SIMULATED, tmp_path / "study")
    outputs = {"report.html": FORMAT_1_PAGE, "figures/spread.pdf": "old", "c_index.md": "old"}
    write_files(path, outputs | {"manifest.json": "{}", "figures/flow.pdf": "user's"})
    invoke_cli("report", path)
    assert (path / "figures" / "spread.pdf").read_bytes().startswith(b"%PDF")
    assert (path / "figures" / "flow.pdf").read_text() == "user's"


def test_user_page_in_a_format_1_study_is_not_replaced(tmp_path):
    path = shutil.copytree(FORMAT_1_SIMULATED, tmp_path / "study")
    write_files(path, {"report.html": "user's"})
    assert "not a file that nnsurv-sim wrote" in invoke_cli("report", path, status=2).stderr
    assert (path / "report.html").read_text() == "user's"


@pytest.mark.parametrize(
    ("studies", "expected"),
    [
        ({"a": {"plan": "0", "replicates_done": 2}}, ["c_index.csv", "studies.json"]),
        ({"a": "a user's own list"}, []),
    ],
)
def test_format_1_joined_table_is_recognised_by_its_metadata(tmp_path, studies, expected):
    write_files(tmp_path, {"studies.json": json.dumps(studies), "c_index.csv": "scenario\n"})
    assert get_joined_files(tmp_path).list_names() == expected


@pytest.mark.parametrize("study", FORMAT_2_STUDIES)
def test_format_2_study_keeps_its_tables_and_manifest(tmp_path, study):
    write_tables(load_tables(FORMAT_2 / study), tmp_path)
    names = json.loads((FORMAT_2 / study / ".tables.json").read_bytes()).keys() - {"manifest.json"}
    assert len(names) >= 8
    for name in names:
        assert_same_values(tmp_path / name, FORMAT_2 / study / name)
    actual, expected = (
        json.loads((path / "manifest.json").read_bytes()) for path in (tmp_path, FORMAT_2 / study)
    )
    assert_contains(actual, expected)


def test_format_2_studies_are_reported_without_their_design_or_data_files(tmp_path):
    paths = [shutil.copytree(FORMAT_2 / study, tmp_path / study) for study in FORMAT_2_STUDIES]
    invoke_cli("status", *paths)
    invoke_cli("report", *paths, "--no-report")
    assert len(pd.read_csv(tmp_path / "c_index.csv")) == 4
    invoke_cli("report", paths[-1])
    assert (paths[-1] / "figures" / "decision_curve.png").is_file()


def test_format_2_sample_sizes_and_their_fits_survive_a_report(tmp_path):
    def read_fit_ids(path):
        tables = StudyDirectory(path).store.read(["key", "replicate"])
        return {(row["key"], row["replicate"]) for table in tables for row in table.to_pylist()}

    stored = FORMAT_2 / "simulated"
    path = shutil.copytree(stored, tmp_path / "simulated")
    invoke_cli("report", path, "--no-report")
    assert read_fit_ids(path) == read_fit_ids(stored)
    assert len(read_fit_ids(path)) > len(load_tables(path).replicates)
    names = OwnedFiles(path, "sample_size").list_names()
    assert sorted(names) == sorted(SIZE_FILES[:3])
    assert all((path / name).read_bytes() == (stored / name).read_bytes() for name in names)
