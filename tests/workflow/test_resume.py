"""Stored fits are reused unless stale, and the tables do not depend on how a study was run."""

import json
import os
import random

import pandas as pd
import pytest
import yaml

from nnsurv_sim import load_study, run_study
from nnsurv_sim.methods.registry import METHODS
from nnsurv_sim.runner import planning
from tests.studies import ROOT, read_all_files

FACTORS = {"n_train": [40, 60], "censoring.scale": [2, 3]}


def test_running_again_fits_nothing(harness):
    design = harness.write_design()
    harness.run_study(design)
    assert harness.fit_count == 24
    first = harness.read_csv_files()
    rerun = harness.run_study(design)
    assert harness.fit_count == 0
    assert "reusing 24 stored fits" in rerun.stderr
    assert harness.read_csv_files() == first
    assert not (harness.output_directory / "study" / "previous").exists()


def test_two_workers_give_the_bytes_of_one(harness):
    methods = yaml.safe_load((ROOT / "configs" / "design3.yaml").read_text())["methods"]
    metrics = ["harrell_c", "uno_c", "integrated_brier"]
    design = harness.write_design(vary=FACTORS, methods=methods, metrics=metrics, replicates=5)
    harness.run_study(design, "-j", 2)
    assert harness.fit_count == 4 * 5 * len(methods)
    assert harness.read_csv_files() == harness.run_uninterrupted(design)


def test_a_method_compiled_alone_gives_the_numbers_that_it_gives_among_others(harness):
    design = harness.write_design(methods=["cox", "mlp_fs", "rbf_bj", "rbf_fs"], replicates=4)
    harness.run_study(design)
    among_others = (
        harness.read_table("replicates").query("method == 'rbf_fs'").dropna(axis=1, how="all")
    )
    harness.output_directory = harness.directory / "alone"
    empty_cache = os.environ | {"NUMBA_CACHE_DIR": str(harness.directory / "cache")}
    with harness.start_run(design, "--methods", "rbf_fs", "-j", 1, env=empty_cache) as run:
        assert run.communicate()[1].count("Compiling") == 1
    assert harness.read_table("replicates")[among_others.columns].equals(
        among_others.reset_index(drop=True)
    )


def test_an_extension_from_40_to_100_replicates(harness):
    harness.run_study(harness.write_design(replicates=40))
    design = harness.write_design(replicates=100)
    extended = harness.run_study(design)
    assert harness.fit_count == 60 * 2
    assert "for more replicates" in extended.stderr
    assert harness.read_csv_files() == harness.run_uninterrupted(design)
    assert len(harness.list_work_files()) == 1
    assert not (harness.output_directory / "study" / "previous").exists()


def test_an_added_method_changes_no_other(harness):
    harness.run_study(harness.write_design())
    before = harness.read_table("replicates")
    design = harness.write_design(methods=["cox_splines", "true_model", "cox"])
    assert "new method cox_splines" in harness.run_study(design).stderr
    assert harness.fit_count == 12
    assert harness.read_csv_files() == harness.run_uninterrupted(design)
    after = harness.read_table("replicates").query("method != 'cox_splines'")
    assert after["harrell_c"].tolist() == before["harrell_c"].tolist()


def test_an_added_level_costs_only_itself(harness):
    harness.run_study(harness.write_design(vary={"n_train": [40, 60]}))
    design = harness.write_design(vary={"n_train": [30, 40, 60]})
    assert "new scenarios" in harness.run_study(design).stderr
    assert harness.fit_count == 24
    assert harness.read_csv_files() == harness.run_uninterrupted(design)


def test_a_new_label_reuses_fits_and_a_duplicate_method_gets_its_own(harness):
    harness.run_study(harness.write_design())
    harness.run_study(
        harness.write_design(methods=[{"method": "cox", "label": name} for name in ("a", "b")])
    )
    assert harness.fit_count == 12
    table = harness.read_table("c_index")
    assert table["a"][0] == table["b"][0]


@pytest.mark.parametrize(
    ("change", "fits", "reason"),
    [
        ({"data": {"n_train": 70}}, 24, "data settings or files changed"),
        ({"seed": 2}, 24, "seed changed"),
        ({"metrics": ["harrell_c", "uno_c"]}, 24, "metrics changed"),
        ({"methods": ["true_model", {"method": "cox", "penalty": 5}]}, 12, "of cox changed"),
        ({"true_coefficients": {"x1": 1}}, 12, "true_coefficients"),
    ],
)
def test_an_edited_design_never_mixes_with_a_stopped_run(harness, change, fits, reason):
    harness.run_study(harness.write_design())
    old = harness.read_csv_files()
    harness.run_study(harness.write_design(replicates=20), "--shard", "1/2")
    design = harness.write_design(**change)
    result = harness.run_study(design)
    assert harness.fit_count == fits
    assert reason in result.stderr
    assert harness.read_csv_files() == harness.run_uninterrupted(design)
    [archive] = (harness.output_directory / "study" / "previous").iterdir()
    assert archive.name in result.stderr
    assert harness.read_csv_files(archive) == old


def test_an_upgrade_recomputes_but_old_work_still_reports(harness, monkeypatch):
    design = harness.write_design()
    harness.run_study(design)
    old = harness.read_csv_files()
    monkeypatch.setattr(planning, "compute_code_fingerprint", lambda *_: "a later release")
    harness.write_design(data={"n_train": 99})
    (harness.output_directory / "study" / "summary.csv").unlink()
    harness.report_study()
    assert harness.read_csv_files() == old
    assert "libraries changed" in harness.run_study(harness.write_design()).stderr
    assert harness.fit_count == 24


@pytest.mark.parametrize("overrides", [("--replicates", 5), ("--methods", "cox"), ("--seed", 9)])
def test_a_run_with_overrides_archives_the_previous_tables(harness, overrides):
    design = harness.write_design()
    harness.run_study(design)
    full = harness.read_csv_files()
    harness.run_study(design, *overrides)
    assert harness.read_csv_files() != full
    [archive] = (harness.output_directory / "study" / "previous").iterdir()
    assert harness.read_csv_files(archive) == full
    (archive / "summary.csv").unlink()
    harness.report_study(archive)
    assert harness.read_csv_files(archive) == full
    harness.run_study(design)
    assert harness.fit_count == 0
    assert harness.read_csv_files() == full


def test_three_shards_in_shuffled_order(harness):
    design = harness.write_design(vary=FACTORS, replicates=7)
    first, *others = random.Random(1).sample([1, 2, 3], 3)
    harness.invoke_cli("run", design, "-j", 1, "--shard", f"{first}/3")
    counts = [harness.fit_count]
    assert {path.name for path in (harness.output_directory / "study").iterdir()} == {
        "plan.json",
        "work",
    }

    expected_message = "missing shards: " + {1: "2-3", 2: "1,3", 3: "1-2"}[first]
    assert (
        expected_message
        in harness.invoke_cli("status", harness.output_directory / "study", status=1).stdout
    )
    assert expected_message in harness.report_study(status=1).stderr
    assert (
        2 * harness.read_table("c_index")["replicates"].sum()
        == counts[0]
        == len(harness.read_table("replicates"))
    )
    assert not json.loads((harness.output_directory / "study" / "manifest.json").read_text())[
        "complete"
    ]

    for shard in others:
        harness.run_study(design, "--shard", f"{shard}/3")
        counts.append(harness.fit_count)
    assert sorted(counts) == [18, 18, 20]
    assert (
        "complete; 56 of 56"
        in harness.invoke_cli("status", harness.output_directory / "study").stdout
    )
    harness.report_study()
    assert harness.fit_count == 0
    assert len(harness.list_work_files()) == 1
    assert harness.read_csv_files() == harness.run_uninterrupted(design)


@pytest.mark.parametrize(
    "corrupt", [lambda b: b[: len(b) // 2], lambda b: b"", lambda b: b[:99] + b"?!" + b[101:]]
)
def test_a_corrupt_file_is_recomputed(harness, corrupt):
    design = harness.write_design()
    for shard in ("1/2", "2/2"):
        harness.run_study(design, "--shard", shard)
    corrupt_file = harness.list_work_files()[0]
    corrupt_file.write_bytes(corrupt(corrupt_file.read_bytes()))
    assert "damaged" in harness.run_study(design).stderr
    assert harness.fit_count == 12
    assert not corrupt_file.exists()
    assert harness.read_csv_files() == harness.run_uninterrupted(design)


def test_failed_fits_are_retried_only_on_request(harness, monkeypatch):
    design = harness.write_design()
    with monkeypatch.context() as patch:
        patch.setattr(METHODS["cox"], "fit", lambda *_: __import__("not_installed"))
        harness.invoke_cli("run", design, "-j", 1, status=1)
    assert "--retry-failed" in harness.run_study(design, status=1).stderr
    assert harness.fit_count == 0
    assert (page := harness.output_directory / "study" / "report.html").exists()
    harness.run_study(design, "--retry-failed")
    assert (harness.fit_count, page.exists()) == (12, False)
    retried = harness.read_csv_files()
    harness.report_study()  # now from the merged file
    assert harness.read_csv_files() == retried == harness.run_uninterrupted(design)


def test_a_corrupt_plan_is_reported_and_replaced(harness):
    design = harness.write_design()
    harness.run_study(design)
    (harness.output_directory / "study" / "plan.json").write_text('{"format_ver')
    assert "run the design again" in harness.report_study(status=2).stderr
    harness.run_study(design)
    assert harness.fit_count == 0


def test_a_changed_data_file_is_noticed_and_a_moved_one_is_not(harness):
    patients = harness.invoke_cli(
        "generate", harness.write_design(), "--replicate", 1
    ).stdout.splitlines(keepends=True)

    def count_fits_for_file(name, lines):
        (harness.directory / name).write_text("".join(lines))
        data = {"file": name, "time": "time", "event": "event", "covariates": ["x1", "x2"]}
        harness.write_file(
            "study.yaml", json.dumps({"replicates": 4, "data": data, "methods": ["cox"]})
        )
        harness.run_study(harness.directory / "study.yaml")
        return harness.fit_count

    assert [
        count_fits_for_file("a.csv", patients),
        count_fits_for_file("b.csv", patients),
        count_fits_for_file("b.csv", patients[:-1]),
    ] == [4, 0, 4]


def test_the_joined_table_is_archived_when_a_design_changes(harness):
    designs = [
        harness.write_design("a"),
        harness.write_design("b", methods=["cox", "cox_splines"], seed=2),
    ]
    harness.run_study(*designs)
    joined = (harness.output_directory / "c_index.csv").read_bytes()
    table = pd.read_csv(harness.output_directory / "c_index.csv")
    assert table["scenario"].tolist() == ["a", "b"]
    assert table["true_model"].isna().tolist() == [False, True]
    assert table["cox"][1] == pytest.approx(harness.read_table("c_index", "b")["cox"][0], abs=1e-15)
    harness.report_study(
        harness.output_directory / "a",
        harness.output_directory / "b",
        "--out",
        harness.directory / "elsewhere",
    )
    assert (harness.directory / "elsewhere" / "c_index.csv").read_bytes() == joined

    harness.run_study(harness.write_design("a", data={"n_train": 70}))
    assert not (harness.output_directory / "c_index.csv").exists()
    assert [
        path.read_bytes() for path in harness.output_directory.glob("previous/*/c_index.csv")
    ] == [joined]


def test_report_on_an_empty_store_writes_nothing(harness):
    harness.run_study(harness.write_design())
    for path in harness.list_work_files():
        path.unlink()
    before = read_all_files(harness.directory)
    assert "no work is stored" in harness.report_study(status=2).stderr
    assert "no stored study" in harness.report_study(harness.directory, status=2).stderr
    assert read_all_files(harness.directory) == before


def test_run_study_returns_what_it_writes(harness):
    results = run_study(
        load_study(harness.write_design()), out=harness.output_directory, jobs=1, report=False
    )
    for name in ("c_index", "summary", "comparisons"):
        pd.testing.assert_frame_equal(
            getattr(results, name), harness.read_table(name), check_exact=True
        )
    assert (
        results.replicates["harrell_c"].tolist()
        == harness.read_table("replicates")["harrell_c"].tolist()
    )
    assert results.manifest["design"]["seed"] == 1
