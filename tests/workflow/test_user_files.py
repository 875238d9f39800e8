"""Under --out, only files that the program wrote are moved or replaced."""

import errno
import shutil
import sys
from pathlib import Path

import pytest

from tests.studies import ROOT, read_all_files


def write_file(path, text="mine"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def test_user_files_stay_while_stale_figures_are_archived(harness):
    names = ["figures/flow.pdf", "summary.csv", "study/figures/flow.pdf", "study/notes.csv"]
    user_files = [write_file(harness.output_directory / name) for name in names]
    harness.invoke_cli("run", harness.write_design(), "-j", 1)
    figures = harness.output_directory / "study" / "figures"
    figure_names = {path.name for path in figures.iterdir()} - {"flow.pdf"}
    harness.run_study(harness.write_design(seed=2), harness.write_design("other"))
    assert [path.read_text() for path in user_files] == ["mine"] * 4
    assert [path.name for path in figures.iterdir()] == ["flow.pdf"]
    assert (
        {path.name for path in harness.output_directory.glob("study/previous/*/figures/*")}
        == figure_names
        != set()
    )


@pytest.mark.parametrize(
    "name", ["study/summary.csv", "study/plan.json", "study/manifest.json", "c_index.csv"]
)
def test_a_user_file_at_an_output_path_is_rejected_before_any_fit(harness, name):
    designs, path = (
        (harness.write_design(), harness.write_design("other")),
        write_file(harness.output_directory / name),
    )
    before = read_all_files(harness.directory)
    assert (
        f"{path} is not a file that nnsurv-sim wrote"
        in harness.run_study(*designs, status=2).stderr
    )
    assert (harness.fit_count, read_all_files(harness.directory)) == (0, before)


def test_a_table_that_the_user_edited_is_kept(harness):
    harness.run_study(harness.write_design())
    tables = harness.read_csv_files()
    write_file(harness.output_directory / "study" / "summary.csv")
    assert "changed after they were written" in harness.report_study().stderr
    assert harness.read_csv_files() == tables
    assert [
        path.read_text() for path in harness.output_directory.glob("study/previous/*/*.csv")
    ] == ["mine"]


def test_a_format_1_directory_is_reported_and_run_again(harness):
    directory = shutil.copytree(
        ROOT / "tests" / "results" / "format1", harness.directory / "copy" / "study"
    )
    harness.report_study(directory)
    shutil.copytree(ROOT / "tests" / "results" / "format1", harness.output_directory / "study")
    old, user_file = (
        harness.read_csv_files(),
        write_file(harness.output_directory / "study" / "figures" / "flow.pdf"),
    )
    harness.run_study(harness.write_design())
    [archive] = harness.output_directory.glob("study/previous/*")
    assert (harness.read_csv_files(archive), user_file.read_text()) == (old, "mine")
    harness.report_study(archive)


@pytest.mark.parametrize("change", [{"replicates": 13}, {"seed": 2}])
def test_a_locked_table_is_reported_and_the_old_tables_stay(harness, monkeypatch, change):
    harness.run_study(harness.write_design())
    before, table, replace = (
        harness.read_csv_files(),
        harness.output_directory / "study" / "summary.csv",
        Path.replace,
    )

    def replace_unless_locked(source, target):
        if table in (source, target):
            raise PermissionError(errno.EACCES, "in use")
        return replace(source, target)

    with table.open(), monkeypatch.context() as patch:
        if sys.platform != "win32":
            patch.setattr(Path, "replace", replace_unless_locked)
        message = harness.run_study(harness.write_design(**change), status=1).stderr
    assert f"{table}: cannot be replaced; close it" in message
    assert harness.read_csv_files() == before
    assert not (harness.output_directory / "study" / "previous").exists()
    harness.run_study(harness.write_design(**change))
    assert harness.read_csv_files() == harness.run_uninterrupted(harness.write_design(**change))
