"""A real Slurm and a real Dask cluster, both private to the tests."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from nnsurv_sim.runner import planning
from tests.studies import needs_posix, read_all_files, wait_until

SPECIAL_CHARACTER_NAME = "it's a $(touch hacked) `x` 100%a; dir"


@pytest.fixture
def slurm():
    """Runs Slurm's commands. Never a site's own cluster: the test cancels and preempts jobs."""
    settings = Path(os.environ.get("SLURM_CONF", "no such file"))
    if not settings.is_file() or "ClusterName=nnsurv-sim-tests\n" not in settings.read_text():
        pytest.skip("there is no Slurm for tests here; scripts/local-slurm starts one")
    return lambda *command: subprocess.run(
        command, capture_output=True, text=True, check=True
    ).stdout.strip()


def get_job_field(slurm, job, field):
    match = re.search(rf"\b{field}=(\S+)", slurm("scontrol", "show", "job", job))
    return match and match[1]


def test_a_slurm_array_with_one_task_cancelled_and_one_preempted(harness, slurm):
    keys = {"methods": ["cox", harness.write_probe()], "replicates": 30}
    design = harness.write_design(**keys)
    expected = harness.run_uninterrupted(design)
    harness.write_file("hang_on", harness.sum_training_times(design, 10))  # of the first shard
    harness.output_directory = harness.directory / SPECIAL_CHARACTER_NAME
    study = harness.output_directory / "study"

    def submit_design():
        output = harness.invoke_cli(
            "submit",
            design,
            "--shards",
            3,
            "--out",
            harness.output_directory,
            "--time",
            10,
            "--",
            "--hold",
        )
        return re.findall(r"Job (\d+)", output.stdout), output.stdout

    def get_state(job):
        return get_job_field(slurm, job, "JobState")

    (array, collector), _ = submit_design()
    harness.write_design(data={"n_train": 99}, **keys)  # edited while the tasks wait
    slurm("scancel", f"{array}_2")
    slurm("scontrol", "release", f"{array}_1")
    wait_until((harness.directory / "hanging").exists)
    (harness.directory / "hang_on").unlink()
    slurm("sbatch", "--partition=urgent", "--exclusive", "--output=/dev/null", "--wrap=true")
    wait_until(lambda: "Restarts=1" in slurm("scontrol", "show", "job", f"{array}_1"))
    slurm("scontrol", "release", f"{array}_3")
    wait_until(lambda: get_state(f"{array}_1") == get_state(f"{array}_3") == "COMPLETED")
    [log] = study.glob("slurm/*/shard-1.log")
    assert re.search(r"Stopped\..*reusing", log.read_text(), re.DOTALL)
    assert "missing shards: 2 of 3" in harness.invoke_cli("status", study, status=1).stdout
    slurm("scancel", collector)

    harness.write_design(**keys)
    (array, collector), output = submit_design()
    assert "runs shards 2 of 3" in output
    slurm("scontrol", "release", f"{array},{collector}")
    wait_until(lambda: get_state(collector) in ("COMPLETED", "FAILED"))
    assert get_state(collector) == "COMPLETED"
    assert harness.read_csv_files() == expected
    assert (study / "report.html").exists()
    assert len(harness.read_probe_log()) == 31  # only the fit that was interrupted ran twice
    assert not list(harness.directory.rglob("hacked"))


def test_a_rejected_submission_writes_nothing(harness, slurm):
    result = harness.invoke_cli(
        "submit", harness.write_design(), "--shards", 2, "--partition", "nowhere", status=2
    )
    assert "partition" in result.stderr
    assert not harness.output_directory.exists()


def test_site_defaults_and_shadowing_modules_have_no_effect(harness, slurm, monkeypatch):
    site = {"TIMELIMIT": "1", "PARTITION": "urgent", "EXPORT": "NONE", "ARRAY_INX": "7-9"}
    for name, value in site.items():
        monkeypatch.setenv(f"SBATCH_{name}", value)
    for library in ("lifelines", "numpy"):
        harness.write_file(f"{library}.py", "raise SystemExit('not the library')")
    (harness.directory / "mine").mkdir()
    harness.write_file("mine/my_helpers.py")
    monkeypatch.setenv("PYTHONPATH", str(harness.directory / "mine"))
    monkeypatch.syspath_prepend(harness.directory / "mine")
    design = harness.write_design(methods=["cox", harness.write_probe()], replicates=4)
    harness.write_file(
        "probe.py", "import my_helpers\n" + (harness.directory / "probe.py").read_text()
    )

    options = ["--shards", 2, "--time", 30, "--partition", "main"]
    output = harness.invoke_cli(
        "submit", design, *options, "--", "--quiet", "--array=1-2%2", "--hold"
    ).stdout
    array, collector = re.findall(r"Job (\d+)", output)
    for job in (array, collector):
        assert get_job_field(slurm, job, "TimeLimit") == "00:30:00"
        assert get_job_field(slurm, job, "Partition") == "main"
    assert get_job_field(slurm, array, "ArrayTaskId") == "1-2%2"
    assert get_job_field(slurm, collector, "ArrayTaskId") is None
    slurm("scontrol", "release", f"{array},{collector}")
    wait_until(lambda: get_job_field(slurm, collector, "JobState") in ("COMPLETED", "FAILED"))
    logs = [path.read_text() for path in harness.output_directory.rglob("*.log")]
    assert get_job_field(slurm, collector, "JobState") == "COMPLETED", logs
    assert len(harness.read_table("replicates")) == 8


@pytest.fixture
def install_fake_sbatch(harness, monkeypatch):
    """Fake what one node cannot show. The argument is the shell command run for the collector."""

    def install(collector_command):
        harness.write_file(
            "sbatch",
            f"""#!/bin/sh
            echo "$@" >> submitted
            case "$*" in
                *--dependency*) {collector_command};;
                *) echo 'Welcome to cluster 2'; echo '41;west';;
            esac""",
        )
        (harness.directory / "sbatch").chmod(0o700)

    monkeypatch.setenv("PATH", str(harness.directory), prepend=os.pathsep)
    return install


@needs_posix
def test_the_collector_follows_the_array_to_its_cluster(harness, install_fake_sbatch):
    install_fake_sbatch("echo '42;west'")
    output = harness.invoke_cli(
        "submit", harness.write_design(), "--shards", 2, "--", "-M", "east,west"
    ).stdout
    assert re.findall(r"Job (\d+)", output) == ["41", "42"]
    last_command = (harness.directory / "submitted").read_text().splitlines()[-1]
    assert last_command.endswith("-M east,west --dependency=afterany:41 --clusters=west")


@needs_posix
def test_a_rejected_collector_reports_the_array_id_and_the_next_step(harness, install_fake_sbatch):
    install_fake_sbatch("echo 'error: QOSMaxSubmitJobPerUserLimit' >&2; exit 1")
    output = harness.invoke_cli("submit", harness.write_design(), "--shards", 2, status=1).stderr
    assert re.search("Job 41 runs.*QOSMaxSubmitJobPerUserLimit.*nnsurv-sim report", output)


def test_a_collector_with_an_empty_store_quotes_a_shard_log(harness):
    harness.run_study(harness.write_design(), "--shard", "1/2")
    for path in harness.list_work_files():
        path.unlink()
    (harness.output_directory / "study" / "slurm" / "a").mkdir(parents=True)
    harness.write_file(
        "results/study/slurm/a/shard-1.log", "Traceback\nNo module named nnsurv_sim\n"
    )
    assert (
        "shard-1.log, which ends: No module named nnsurv_sim"
        in harness.report_study(status=2).stderr
    )


def test_a_dry_run_prints_the_scripts_and_writes_nothing(harness):
    design = harness.write_design()
    before = read_all_files(harness.directory)
    options = ["--shards", 4, "--cpus", 2, "--time", "1-00:00", "--partition", "long", "--dry-run"]
    scripts = harness.invoke_cli(
        "submit", design, "--out", SPECIAL_CHARACTER_NAME, *options, "--", "--mem=2G", "-A", "a b"
    ).stdout
    for part in (
        "--array=1-4",
        "--cpus-per-task=2",
        "--time=1-00:00",
        "--partition=long",
        "--requeue",
    ):
        assert f" {part} " in scripts
    assert "--mem=2G -A 'a b' --dependency=afterany:" in scripts
    task = shlex.split(next(line for line in scripts.splitlines() if line.startswith("exec")))
    assert task[-2:] == ["--shard", "$SLURM_ARRAY_TASK_ID/4"]
    assert Path(task[-3]).is_relative_to(harness.directory / SPECIAL_CHARACTER_NAME / "study")
    assert read_all_files(harness.directory) == before
    assert not (harness.directory / SPECIAL_CHARACTER_NAME).exists()
    harness.invoke_cli("submit", design, *options, "--time", "1\nrm x", status=2)


def test_a_queued_task_rejects_a_changed_version(harness, monkeypatch):
    harness.run_study(harness.write_design(), "--shard", "1/2")
    queued = harness.output_directory / "study" / "slurm" / "a" / "plan.json"
    queued.parent.mkdir(parents=True)
    queued.write_bytes((harness.output_directory / "study" / "plan.json").read_bytes())
    (harness.directory / "study.yaml").unlink()
    with monkeypatch.context() as patch:
        patch.setattr(planning, "compute_code_fingerprint", lambda *_: "a later release")
        assert (
            "submit it again"
            in harness.run_study("--saved-plan", queued, "--shard", "2/2", status=2).stderr
        )
    harness.run_study("--saved-plan", queued, "--shard", "2/2")
    assert harness.fit_count == 12
    harness.report_study("--saved-plan", queued)


@pytest.fixture
def dask_address(tmp_path_factory):
    """A scheduler that starts up to two workers on demand, in a directory without the study."""
    pytest.importorskip("distributed")
    script = Path(__file__).with_name("dask_cluster.py")
    directory = tmp_path_factory.mktemp("dask")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, script], cwd=directory, **pipes) as cluster:
        yield cluster.stdout.readline().strip()


def test_an_adaptive_dask_cluster(harness, dask_address):
    keys = {"methods": ["true_model", "cox", harness.write_probe()], "replicates": 30}
    design = harness.write_design(**keys)
    expected = harness.run_uninterrupted(design)
    harness.run_study(design, "--dask", dask_address, "--replicates", 10)
    assert len(harness.read_probe_log()) == 10

    harness.write_file("die_on", harness.sum_training_times(design, 18))
    result = harness.run_study(design, "--dask", dask_address, status=1)
    assert "probe crashed its worker twice on replicate 18" in result.stderr
    assert harness.fit_count == 59
    (harness.directory / "die_on").unlink()
    harness.run_study(design, "--dask", dask_address)
    assert harness.fit_count == 1
    assert harness.read_csv_files() == expected
    assert len({pid for pid, _ in harness.read_probe_log()}) >= 2
