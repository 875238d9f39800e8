"""A results directory repeats its study without the original files."""

import shlex
import shutil

import pandas as pd

from tests.studies import read_all_files

DESIGN = """
replicates: 50
data: {n_train: 60, n_test: 50, covariates: {x1: normal, x2: normal}, log_hazard: x1}
vary: {n_train: [40, 6e1]}
methods:
  - true_model
  - cox
  - method: python
    label: "1"
    source: code/method.py:Method
    options: {text: "2", number: 2, small: 1e-3}
metrics: [{metric: python, source: ../shared/metric.py:score, better: high}]
"""
METHOD = """
from helper import COLUMN
class Method:
    def __init__(self, text, number, small):
        assert (text, number, small) == ("2", 2, 0.001)
    def fit(self, X, time, event): pass
    def predict_risk(self, X): return X[:, COLUMN]
"""


def test_the_archive_repeats_a_study_with_its_overrides_and_plugins(harness):
    files = {
        "original/project/study.yaml": DESIGN,
        "original/project/code/method.py": METHOD,
        "original/project/code/helper.py": "COLUMN = 1",
        "original/shared/metric.py": "def score(risk): return risk.mean()",
    }
    for name, text in files.items():
        (harness.directory / name).parent.mkdir(parents=True, exist_ok=True)
        harness.write_file(name, text)
    overrides = "--replicates", 3, "--seed", 7, "--methods", "cox,1"
    harness.run_study("original/project/study.yaml", *overrides)
    shutil.rmtree(harness.directory / "original")
    moved = shutil.copytree(harness.output_directory / "study", harness.directory / "moved")
    harness.run_study(moved / "design.yaml", out="again")
    repeated = harness.directory / "again" / "study"
    assert harness.fit_count == 12
    assert harness.read_csv_files(repeated) == harness.read_csv_files()
    assert (repeated / "design.yaml").read_bytes() == (moved / "design.yaml").read_bytes()
    assert (repeated / "plugins/code/helper.py").read_text() == "COLUMN = 1"

    harness.run_study("results/study/design.yaml")
    assert harness.fit_count == 0
    assert not (harness.output_directory / "study" / "previous").exists()


def test_a_table_is_found_again_but_not_copied(harness):
    harness.invoke_cli("generate", harness.write_design(), "--replicate", 1, "-o", "patients.csv")
    data = "{file: patients.csv, time: time, event: event, covariates: [x1, x2]}"
    harness.write_file("study.yaml", f"replicates: 2\ndata: {data}\nmethods: cox")
    harness.run_study("study.yaml")
    first_time = str(pd.read_csv("patients.csv").time[0])[:10].encode()
    assert not any(first_time in text for text in read_all_files(harness.output_directory).values())
    harness.run_study("results/study/design.yaml", out="again")
    assert harness.read_csv_files(harness.directory / "again/study") == harness.read_csv_files()


def test_a_design_that_the_user_keeps_among_its_results_is_not_replaced(harness):
    path = harness.output_directory / "study" / "design.yaml"
    path.parent.mkdir(parents=True)
    path.write_text(text := "name: study\n" + harness.write_design().read_text())
    for seed in range(2):
        assert "your own file" in harness.run_study(path, "--seed", seed).stderr
    assert path.read_text() == text


def test_the_archive_of_size_repeats_its_search(harness):
    harness.write_file("metric.py", "def score(risk): return risk.std()")
    methods = ["cox", {"method": "cox", "label": "oracle", "terms": ["x1"], "reference_only": True}]
    metrics = [{"metric": "python", "source": "metric.py:score", "better": "high"}]
    design = harness.write_design(methods=methods, metrics=metrics)
    search = "--target", "score >= 0.1", "--largest", 100, "--precision", "40%", "--seed", 3
    harness.invoke_cli("size", design, *search, "--no-report", "-j", 1)
    assert set(harness.read_table("sample_size").method) == {"cox"}
    design.unlink()
    (harness.directory / "metric.py").unlink()
    archived = harness.output_directory / "study" / "size" / "design.yaml"
    arguments = shlex.split(archived.read_text().splitlines()[0])[4:]
    harness.invoke_cli("size", archived, *arguments, "--no-report", "-j", 1, "--out", "again")
    for name in ("sample_size.csv", "sample_size_curves.csv", "size/design.yaml"):
        repeated = harness.directory / "again" / "study" / name
        assert repeated.read_bytes() == (harness.output_directory / "study" / name).read_bytes()
