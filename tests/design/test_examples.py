"""The manual's examples and the bundled designs work, and the nine are the published ones."""

import json
import re
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from nnsurv_sim import load_study, run_study
from nnsurv_sim.design.loading import load_resolved_study
from nnsurv_sim.metrics import harrell_c

ROOT = Path(__file__).parents[2]
EXAMPLES = [
    example
    for page in ("design-file.md", "own-data.md")
    for example in re.findall(r"```yaml\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.S)
]


def run_serially(study, directory):
    return run_study(study, out=directory, jobs=1, report=False)


def write_synthetic_cohorts(directory):
    """Write random tables with the columns of R's pbc and mgus2, and an export with dates."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {name: rng.lognormal(size=200) for name in ("time", "age", "bili", "chol")}
    )
    table["status"], table["sex"] = rng.integers(3, size=200), rng.choice(["F", "M"], 200)
    table.to_csv(directory / "pbc.csv")
    causes = {"pstat": table.status == 1, "death": table.status > 0}
    table.assign(ptime=table.time, futime=table.time, **causes).to_csv(directory / "mgus2.csv")
    start = pd.Series(pd.date_range("2015-01-01", periods=200))
    end = start + pd.to_timedelta(40 + (365 * table.time).round(), unit="D")
    dates = {"diagnosed": start, "enrolled": start + pd.Timedelta(30, "D"), "last_seen": end}
    export = table.assign(died=end.where(table.status > 0), **dates)
    export.to_csv(directory / "export.csv", date_format="%d/%m/%Y")


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_manual_examples_run(load_design, tmp_path, example):
    lung = Path(find_spec("lifelines").origin).parent / "datasets" / "lung.csv"
    header, *rows = lung.read_text().splitlines()
    (tmp_path / "lung.csv").write_text("\n".join([header, *rows[:200]]))
    (tmp_path / "validation.csv").write_text("\n".join([header, *rows[200:]]))
    write_synthetic_cohorts(tmp_path)
    first, example_keys = yaml.safe_load(EXAMPLES[0]), yaml.safe_load(example)
    default_keys = {key: first[key] for key in ("data", "methods") if key not in example_keys}
    study = load_design(
        example + (yaml.safe_dump(default_keys, sort_keys=False) if default_keys else "")
    )
    restored = load_resolved_study(
        json.loads(json.dumps(study.to_resolved_dict()))
    )  # round trip, as for a cluster job
    assert [s.get_fingerprint() for s in restored.scenarios] == [
        s.get_fingerprint() for s in study.scenarios
    ]
    tables = run_serially(study.override(replicates=2), tmp_path / "out")
    assert (tables.replicates.status != "failed").all()
    assert tables.summary["mean"].notna().all()


@pytest.mark.parametrize(
    "name", ["factorial", "real_data", "plasmode", "competing_risks", "missing_data", "learn_from"]
)
def test_cox_discriminates_on_bundled_designs(tmp_path, name):
    study = load_study(ROOT / "configs" / f"{name}.yaml").override(replicates=3, methods=["cox"])
    scores = run_serially(study, tmp_path).c_index["cox"]
    assert len(scores) == len(study.scenarios)
    assert scores.mean() > 0.6


@pytest.mark.parametrize(
    ("number", "expected"),
    list(enumerate([0.680, 0.758, 0.709, 0.685, 0.802, 0.781, 0.680, 0.758, 0.708], 1)),
)
def test_true_model_c_index_on_the_nine_designs(number, expected):
    study = load_study(ROOT / "configs" / f"design{number}.yaml")
    source = study.prepare_source(study.scenarios[0])
    replicates = [source.generate_replicate(r) for r in range(1, 151)]
    scores = [
        harrell_c(r.test.time, r.test.event, r.test_truth.prediction.risk) for r in replicates
    ]
    assert np.mean(scores) == pytest.approx(expected, abs=0.005)


def test_correct_cox_model_has_nominal_coverage_and_type_one_error(
    load_design, design_text, tmp_path
):
    study = load_design(
        design_text.replace("1000", "300").replace(", penalty: 0.001", "")
        + "vary: {constants.beta: [0]}\ntrue_coefficients: {x1: 1, x2: beta}"
    )
    table = run_serially(study.override(methods=["cox"]), tmp_path / "out").coefficients.set_index(
        "term"
    )
    tolerance = 3 * (0.05 * 0.95 / 1000) ** 0.5
    np.testing.assert_allclose(table.coverage, 0.95, atol=tolerance)
    np.testing.assert_allclose(table.rejection_rate[["x1", "x2"]], [1, 0.05], atol=tolerance)
    np.testing.assert_allclose(table.bias, 0, atol=0.02)
