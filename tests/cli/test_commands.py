import json
import os
import re
import subprocess
import sys

import pytest
import yaml
from jsonschema.validators import validator_for

from nnsurv_sim.methods.registry import METHODS
from nnsurv_sim.metrics.registry import METRICS
from tests.studies import PROGRAM, ROOT, extract_python_examples, read_all_files


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "nnsurv_sim", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    for name in (
        "run",
        "check",
        "size",
        "generate",
        "report",
        "status",
        "submit",
        "methods",
        "init",
    ):
        assert f"\n  {name} " in result.stdout
    assert not re.search("numpy|pandas|pydantic", result.stderr)


def test_run_writes_the_report_and_no_report_removes_a_stale_one(harness):
    result = harness.invoke_cli("run", harness.write_design(), "-j", 1, "--quiet")
    assert (result.stderr, "cox" in result.stdout) == ("", True)
    page = harness.output_directory / "study" / "report.html"
    harness.run_study(harness.write_design())
    assert page.exists()
    harness.run_study(harness.write_design(replicates=13))
    assert not page.exists()


def test_several_studies_get_their_reports_and_a_joined_one(harness):
    harness.invoke_cli("run", harness.write_design("a"), harness.write_design("b"), "-j", 2)
    pages = {path.parent.name for path in harness.output_directory.rglob("report.html")}
    assert pages == {"a", "b", "results"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("run absent.yaml", "absent.yaml"),
        ("run study.yaml study.yaml", "own name"),
        ("run study.yaml bad.yaml", r"log\(x2\)"),
        ("run study.yaml --methods cxo", "did you mean 'cox'"),
        ("run study.yaml --methods ,", "at least one"),
        ("run study.yaml --shard 0/3", "I from 1 to N"),
        ("run study.yaml --shard 4/3", "I from 1 to N"),
        ("run study.yaml --replicates 0", "--replicates"),
        ("run study.yaml --replicates 9000000000", "replicates"),
        ("run study.yaml -j 0", "--jobs"),
        ("run study.yaml --mcse 0", "--mcse"),
        ("run study.yaml --mcse nan", "--mcse must be above 0"),
        ("run study.yaml --mcse 0.01 --shard 1/2", "cannot work with shards"),
        ("submit study.yaml --mcse 0.01 --shards 2 --dry-run", "cannot work with shards"),
        ("run study.yaml --fit-timeout nan", "--fit-timeout must be above 0"),
        ("run study.yaml --fit-timeout 5 --dask tcp://127.0.0.1:1", "leave one of them out"),
        ("submit study.yaml --shards 4 --dry-run -- --array=1-9", "the tasks are the shards"),
        ("check study.yaml bad.yaml", r"log\(x2\)"),
        ("submit bad.yaml --shards 2 --dry-run", r"log\(x2\)"),
        ("generate bad.yaml --replicate 1", "--scenario: give a number from 1 to 2"),
        ("generate bad.yaml --replicate 1 --scenario 3", "from 1 to 2"),
        ("generate study.yaml --replicate 1 -o study.yaml", "would overwrite"),
        ("generate study.yaml --replicate 1 -o absent/data.csv", "cannot write"),
        ("status absent", "no stored study"),
        ("init study.yaml", "cannot write"),
    ],
)
def test_bad_input_gets_one_message_and_nothing_is_written(harness, arguments, cause):
    harness.write_design()
    harness.write_design("bad", vary={"log_hazard": ["x1", "log(x2)"]})
    before = read_all_files(harness.directory)
    result = harness.invoke_cli(*arguments.split(), status=2)
    assert re.search(cause, result.stderr)
    assert result.stderr.count("Error") == 1
    assert (
        result.stdout,
        read_all_files(harness.directory),
        harness.output_directory.exists(),
    ) == (
        "",
        before,
        False,
    )


def test_init_overwrites_nothing(harness):
    (harness.directory / "configs").mkdir()
    harness.write_file("configs/design1.yaml", "mine")
    harness.invoke_cli("init")
    assert (harness.directory / "configs/design1.yaml").read_text() == "mine"
    for design in (ROOT / "configs").glob("design[2-9].yaml"):
        assert (harness.directory / "configs" / design.name).read_bytes() == design.read_bytes()
    assert len(list(harness.directory.glob("configs/design?.yaml"))) == 9


def test_init_writes_a_schema_that_accepts_a_design_and_rejects_a_misspelt_key(harness):
    harness.invoke_cli("init")
    schema = json.loads((harness.directory / "configs" / "design.schema.json").read_bytes())
    design = yaml.safe_load((harness.directory / "configs" / "design3.yaml").read_bytes())
    validator = validator_for(schema)(schema)
    assert validator.is_valid(design)
    assert not validator.is_valid(design | {"replicats": 5})


def test_methods_lists_every_method_and_metric(harness):
    text = harness.invoke_cli("methods").stdout
    for name in (*METHODS, *METRICS):
        assert f"\n{name}: " in text
    assert "ties = efron" in text
    assert max(map(len, text.splitlines())) <= 80


def test_check_preview_matches_a_full_run(harness):
    design = harness.write_design(replicates=400)
    preview = harness.invoke_cli("check", design, "--mcse", 0.002).stdout
    assert not harness.output_directory.exists()
    cells = preview.splitlines()[2].split()
    _, _, censoring, events, _, _, true_c, _, _, mcse, required_replicates, _ = cells
    harness.run_study(design)
    observed = harness.read_table("c_index").iloc[0]
    assert float(censoring.rstrip("%")) / 100 == pytest.approx(observed.censoring, abs=0.03)
    assert float(events) == pytest.approx(60 * (1 - observed.censoring), abs=2)
    assert float(true_c) == pytest.approx(observed.true_model, abs=0.015)
    assert float(mcse) == pytest.approx(observed.cox_mcse, rel=0.25)
    assert int(required_replicates.replace(",", "")) == pytest.approx(
        400 * (float(mcse) / 0.002) ** 2, rel=0.1
    )


def test_check_warns_of_degenerate_scenarios(harness):
    levels = {"few": {"n_train": 4}, "easy": {"log_hazard": "30*x2"}, "regular": {"n_train": 80}}
    warnings = harness.invoke_cli("check", harness.write_design(vary={"kind": levels})).stderr
    assert re.search(r"few.*only about 3\.\d events", warnings)
    assert re.search(r"easy.*true C of 0\.9", warnings)
    assert "regular" not in warnings


def test_check_marks_the_scenarios_whose_fits_fail_or_do_not_converge(harness):
    levels = {
        "regular": {"n_train": 80},
        "eventless": {"n_train": 20, "censoring": {"distribution": "exponential", "scale": 0.04}},
        "separated": {"n_train": 20, "log_hazard": "30*x1"},
    }
    result = harness.invoke_cli("check", harness.write_design(vary={"kind": levels}))
    well_behaved, eventless, separated = result.stdout.splitlines()[2:5]
    assert not set("!?") & set(well_behaved)
    assert "!" in eventless
    assert ("?" in separated, "!" in separated) == (True, False)
    assert re.search(r"^!: .* failed.*\n\?: .* did not converge", result.stdout, re.M)
    assert re.search(r"eventless.*cox failed in \d+ of \d+ pilot fits: .*no events", result.stderr)


def test_report_by_uses_another_stored_metric(harness):
    by_c = harness.run_study(harness.write_design(metrics=["harrell_c", "brier"])).stdout
    tables = harness.read_csv_files()
    by_brier = harness.report_study(harness.output_directory / "study", "--by", "brier").stdout
    assert harness.fit_count == 0
    mean = (
        harness.read_table("summary").query("method == 'cox' and metric == 'brier'")["mean"].item()
    )
    assert (f"{mean:.3f}" in by_brier, f"{mean:.3f}" in by_c) == (True, False)
    assert harness.read_csv_files() == tables
    before = read_all_files(harness.directory)
    assert (
        "stored metric"
        in harness.report_study(harness.output_directory / "study", "--by", "auc", status=2).stderr
    )
    assert read_all_files(harness.directory) == before


def test_piped_output_and_paths_support_non_ascii_characters(harness):
    design = harness.write_design(
        methods=[{"method": "cox", "label": "β"}, harness.write_probe()], replicates=2
    )
    harness.output_directory = harness.directory / "Zoë's études"
    windows_environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    with harness.start_run(design, "-j", 1, env=windows_environment) as run:
        table, notes = run.communicate()
    assert (run.returncode, "β" in table, "Zoë's études" in notes) == (0, True, True)
    assert "β" in harness.read_table("c_index")
    listed = subprocess.run([*PROGRAM, "methods"], env=windows_environment, capture_output=True)
    assert "λ" in listed.stdout.decode()


def test_the_python_in_the_results_page_runs(harness):
    harness.invoke_cli("init")
    design = harness.directory / "configs" / "design3.yaml"
    design.write_bytes(design.read_bytes().replace(b"replicates: 1000", b"replicates: 3"))
    harness.run_study(design)
    names = {}
    for code in extract_python_examples("results.md"):
        exec(code.replace("jobs=2", "jobs=1, report=False"), names)
    assert names["c"].shape == (3, len(names["results"].manifest["methods"]))
    assert names["results"].manifest["complete"]
