"""The installed package, and the script behind `make publish`."""

import os
import runpy
import subprocess
import sys
import zipfile

from hatchling.builders.wheel import WheelBuilder

from tests.studies import PROGRAM, ROOT, read_all_files


def test_a_wheel_runs_a_bundled_design_outside_the_checkout(harness):
    [wheel] = WheelBuilder(str(ROOT)).build(directory=str(harness.directory), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(harness.directory / "site")
    environment = os.environ | {"PYTHONPATH": str(harness.directory / "site")}

    def run_command(*command):
        return subprocess.run(
            command, env=environment, capture_output=True, text=True, check=True
        ).stdout

    package_path = run_command(
        sys.executable, "-c", "import nnsurv_sim; print(nnsurv_sim.__file__)"
    )
    assert str(harness.directory) in package_path
    run_command(*PROGRAM, "init")
    table = run_command(*PROGRAM, "run", "configs/design3.yaml", "--replicates", "2", "-j", "1")
    assert "rbf_bj" in table
    assert (harness.output_directory / "design3" / "report.html").exists()


def test_only_a_complete_run_of_the_current_design_is_published(harness):
    publish = runpy.run_path(str(ROOT / "scripts" / "publish.py"))["publish_studies"]
    design = harness.write_design()
    harness.run_study(design, "--replicates", 5)
    assert publish(harness.directory, harness.output_directory) == []
    harness.run_study(design)
    full = harness.read_csv_files()
    harness.run_study(design, "--seed", 2)
    assert publish(harness.directory, harness.output_directory) == ["study"]
    published = read_all_files(harness.output_directory / "published" / "study")
    assert (
        published[harness.output_directory / "published" / "study" / "summary.csv"]
        == full["summary.csv"]
    )
    assert "replicates.csv" not in {path.name for path in published}
    harness.write_design(data={"n_train": 70})
    assert publish(harness.directory, harness.output_directory) == []
    assert read_all_files(harness.output_directory / "published" / "study") == published
