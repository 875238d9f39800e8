"""Run the manual's shell commands and Python examples in order, with few replicates."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

from nnsurv_sim import load_study
from nnsurv_sim.cli import main

ROOT = Path(__file__).parents[1]
# Commands that install, test or open a window. The packaging tests cover installation.
SKIPPED_COMMANDS = re.compile(
    r"(git clone|cd|source|\.|pipx?|uv|python3? -m (venv|pip|pytest)|open|xdg-open) "
)


def extract_code_blocks(page):
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(r"^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def parse_commands(script):
    for line in script.replace("\\\n", " ").splitlines():
        for command in line.split("&&"):
            if words := shlex.split(command, comments=True):
                yield [Path(words[0]).name or words[0], *words[1:]]


def invoke_cli(arguments, with_report):
    paths = [sorted(map(str, Path().glob(word))) if "*" in word else [word] for word in arguments]
    arguments = [word for words in paths for word in words]
    if arguments[0] == "run":
        arguments += ["--replicates", "2", "-j", "1"] + ["--no-report"] * (not with_report)
    if arguments[0] == "size":
        arguments += ["--precision", "50%", "--largest", "60", "-j", "1"]
    if arguments[0] in ("size", "report"):
        arguments.append("--no-report")
    if arguments[0] == "submit":
        arguments.append("--dry-run")
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, (arguments, result.output)


def run_page(page):
    """Run a page's examples and return their count. Only the first writes a report, for speed."""
    example_count = 0
    for language, text in extract_code_blocks(page):
        if language == "yaml" and (file_header := re.match(r"# (add to )?(\S+\.yaml)\n", text)):
            with open(file_header[2], "a" if file_header[1] else "w", encoding="utf-8") as file:
                file.write(text)
        elif language == "python":
            exec(re.sub(r"load_study\([^()]*\)", r"\g<0>.override(replicates=2)", text), {})
            example_count += 1
        for words in parse_commands(text) if language == "sh" else ():
            commands = [words]
            if words[0] == "make":  # the target must exist; run its `nnsurv-sim run` lines
                if not shutil.which("make"):
                    pytest.skip("make is not installed")
                recipe = subprocess.check_output([*words, "--dry-run"], cwd=ROOT, text=True)
                commands = [
                    run for run in parse_commands(recipe) if run[:2] == ["nnsurv-sim", "run"]
                ]
            elif SKIPPED_COMMANDS.match(" ".join(words)):
                continue
            for program, *arguments in commands:
                assert program == "nnsurv-sim", f"{page}: cannot run {words}"
                invoke_cli(
                    arguments, with_report=not Path("results").exists() and len(arguments) < 9
                )
                example_count += 1
    return example_count


@pytest.fixture(autouse=True)
def use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_tutorial_examples_run():
    assert run_page("docs/tutorial.md")
    assert Path("results/design3/report.html").exists()
    assert Path("results/marker/break_even.csv").exists()
    assert Path("results/marker/previous").exists()


def test_sample_size_examples_run():
    assert run_page("docs/sample-size.md")
    assert Path("results/plan/sample_size.csv").exists()


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/fit-and-predict.md",
        "docs/metrics.md",
        "docs/own-methods.md",
        "docs/report.md",
    ],
)
def test_page_examples_run(page):
    invoke_cli(["init"], with_report=False)
    assert run_page(page)


@pytest.mark.parametrize("page", ["docs/metrics.md", "docs/own-methods.md"])
def test_design_fragments_load(page):
    pytest.importorskip("sksurv")
    invoke_cli(["init"], with_report=False)
    (part,) = (text for language, text in extract_code_blocks(page) if language == "yaml")
    if "method: r," in part and not shutil.which("Rscript"):
        pytest.skip("R is not installed")
    data = "data: {n_train: 50, covariates: {x: {distribution: normal}}, log_hazard: x}\n"
    design = Path("configs/part.yaml")
    design.write_text(data + "methods: [cox]\n" * ("methods:" not in part) + part)
    study = load_study(design)
    assert len(study.methods) + len(study.metrics) > 4


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_relative_links_resolve(page):
    links = re.findall(r"\]\((?!\w+:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
