"""`generator`: the user's own data-generating function."""

import re
import shutil

import numpy as np
import pytest
import yaml

from nnsurv_sim import load_study
from nnsurv_sim.core.errors import InputError
from nnsurv_sim.report.description import describe_data_generation
from nnsurv_sim.runner.planning import Planner

PYTHON = """
import numpy as np, pandas as pd

def generate_data(n_train, n_test, rng, beta=1.0):
    def draw(n):
        X = pd.DataFrame({"x": rng.normal(size=n), "arm": rng.choice(["b", "a"], n)})
        time, censoring = rng.exponential(1 / get_rate(X)), rng.exponential(3, n)
        return X.assign(time=np.minimum(time, censoring), event=time <= censoring)

    def get_rate(X):
        return np.exp(beta * X.x + 0.5 * (X.arm == "b")).to_numpy()

    train, test = draw(n_train), draw(n_test)
    true_survival = lambda X, times: np.exp(-np.outer(get_rate(X), times))
    # edit
    return train, test, true_survival
"""
R = """
generate_data <- function(n_train, n_test, beta) {
  get_rate <- function(X) exp(beta * X$x + 0.5 * (X$arm == "b"))
  draw <- function(n) {
    X <- data.frame(x = rnorm(n), arm = factor(sample(c("a", "b"), n, TRUE)))
    time <- rexp(n, get_rate(X))
    censoring <- rexp(n, 1 / 3)
    cbind(X, time = pmin(time, censoring), event = time <= censoring)
  }
  list(draw(n_train), draw(n_test), function(X, times) exp(-outer(get_rate(X), times)))
}
"""
needs_r = pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not installed")


def write_design(harness, code, source="g.py:generate_data", **keys):
    harness.write_file(source.partition(":")[0], code)
    data = {"n_train": 300, "n_test": 200, "generator": {"source": source, "options": {"beta": 1}}}
    design = {"replicates": 6, "data": data, "methods": ["true_model", "cox"]} | keys
    harness.write_file("study.yaml", yaml.safe_dump(design))
    return harness.directory / "study.yaml"


@pytest.fixture
def make_edited_source(make_source, tmp_path):
    def prepare(statement):
        (tmp_path / "g.py").write_text(PYTHON.replace("# edit", statement))
        return make_source("{n_train: 2000, n_test: 300, generator: 'g.py:generate_data'}")

    return prepare


@pytest.mark.parametrize(
    ("code", "source"),
    [(PYTHON, "g.py:generate_data"), pytest.param(R, "g.R", marks=needs_r)],
    ids=["python", "r"],
)
def test_study_recovers_the_varied_effect(harness, code, source):
    keys = {
        "vary": {"generator.options.beta": [0, 0.8]},
        "true_coefficients": {"x": "beta", "arm_b": 0.5},
        "metrics": ["risk_error", "brier"],
    }
    harness.run_study(write_design(harness, code, source, **keys))
    coefficients = harness.read_table("coefficients")
    assert sorted(coefficients.true_value) == [0, 0.5, 0.5, 0.8]
    assert coefficients.bias.abs().max() < 0.17
    errors = harness.read_table("summary").query("metric == 'risk_error'").groupby("method")["mean"]
    assert errors.max()["true_model"] == 0
    assert 0 < errors.max()["cox"] < 0.05


def test_description_names_the_function_without_its_directory(harness):
    text = describe_data_generation(Planner(load_study(write_design(harness, PYTHON))).build_plan())
    assert "g.py:generate_data" in text
    assert str(harness.directory) not in text


def test_levels_of_n_train_share_the_default_horizon(harness):
    study = load_study(write_design(harness, PYTHON, vary={"n_train": [30, 300]}))
    first, second = (study.prepare_source(scenario).horizon for scenario in study.scenarios)
    assert first == second


def test_stored_fits_follow_the_generators_code(harness):
    design = write_design(harness, PYTHON, replicates=2)
    harness.run_study(design)
    harness.run_study(design)
    assert harness.fit_count == 0
    harness.write_file("g.py", PYTHON.replace("exponential(3", "exponential(4"))
    harness.run_study(design)
    assert harness.fit_count == 4


def test_entry_and_cluster_columns_are_not_covariates(make_edited_source):
    source = make_edited_source(
        "train = train.assign(entry=train.time / 2, cluster=np.where(train.x > 0, 'a', 'b'))"
    )
    replicate = source.generate_replicate(1)
    train = replicate.train
    assert train.covariates.names == ("x", "arm_b")
    np.testing.assert_array_equal(train.outcomes.entry_time, train.time / 2)
    np.testing.assert_array_equal(
        *((v == v[0]) for v in (train.group, train.covariates.values[:, 0] > 0))
    )
    assert replicate.test.outcomes.entry_time is None


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("1 / 0", "ZeroDivisionError: division by zero (g.py, line 15)"),
        ("test.loc[4, 'time'] = -1", "(g.py, line 4): in test, column 'time' is '-1.0' in row 5"),
        ("train.loc[0, 'x'] = np.inf", "column 'x' is 'inf' in row 1"),
        ("train['entry'] = train.time", "column 'entry' is"),
        ("train['event'] += 1; test['event'] += 1", "column 'event' is never 0"),
        ("del test['x']", "only one of train and test has the column 'x'"),
        ("train = train[1:]", "1,999 rows, but n_train is 2,000"),
        ("return train", "should return (train, test)"),
        ("test = train[:n_test]", "rows are in both train and test"),
        ("train['t2'], test['t2'] = train.time, test.time", "column 't2' reveals the outcome"),
        ("train['x'] = np.random.default_rng().random(n_train)", "other data for the same seed"),
        ("rng = np.random.default_rng(1); train = draw(n_train)", "the same training set"),
        ("true_survival = lambda X, times: np.ones((len(times), len(X)))", "a row per patient"),
        ("true_survival = lambda X, times: np.tile(times / 99, (len(X), 1))", "rises over time"),
    ],
)
def test_invalid_output_is_rejected(make_edited_source, statement, message):
    with pytest.raises(InputError, match=re.escape(message)):
        make_edited_source(statement)


def test_true_model_is_refused_without_true_survival(harness):
    design = write_design(harness, PYTHON.replace("# edit", "return train, test"))
    assert "returns no true_survival" in harness.run_study(design, status=2).output
