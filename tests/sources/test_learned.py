"""Populations that are learned from pilots of a known population."""

import re

import numpy as np
import pandas as pd
import pytest

from nnsurv_sim import load_study, make_method, run_study
from nnsurv_sim.core.data import Covariates, Outcomes, SurvivalData
from nnsurv_sim.core.errors import InputError
from nnsurv_sim.core.nonparametric import estimate_censoring_survival, estimate_incidence
from nnsurv_sim.methods.spec import read_method
from nnsurv_sim.metrics import harrell_c
from nnsurv_sim.metrics.registry import METRICS
from nnsurv_sim.sources.learned.generator import LearnedProcess
from nnsurv_sim.sources.learned.hazard import build_time_intervals

KNOWN_POPULATION = """
n_train: 1500
n_test: 20000
covariates:
  x: normal
  marker: lognormal
  g: {distribution: categorical, levels: [a, b, c], p: [0.5, 0.3, 0.2]}
correlation: {structure: exchangeable, rho: 0.4}
log_hazard: 0.7*x + 0.6*g_c
censoring: {distribution: uniform, proportion: 0.35}
"""
PILOT = {"file": "pilot.csv", "time": "time", "event": "event", "covariates": ["x", "marker", "g"]}


@pytest.fixture
def write_pilot(make_source, tmp_path):
    def write(**changes):
        known = make_source(KNOWN_POPULATION, **changes)
        table = known.build_table(1)
        table["g"] = np.select([table.g_b == 1, table.g_c == 1], ["b", "c"], "a")
        table.to_csv(tmp_path / "pilot.csv", index=False)
        return known

    return write


@pytest.fixture
def learn_source(make_source):
    return lambda **keys: make_source("{n_train: 20000, n_test: 20000}", learn_from=PILOT | keys)


def compute_true_c_index(source):
    replicate = source.generate_replicate(1)
    return harrell_c(
        replicate.test.time, replicate.test.event, replicate.test_truth.prediction.risk
    )


def test_generated_covariates_match_pilot_marginals_and_correlations(write_pilot, learn_source):
    pilot, generated = (
        write_pilot().build_table(1).iloc[:, 2:],
        learn_source().build_table(1).iloc[:, 2:],
    )
    levels = [0.1, 0.45, 0.9]
    np.testing.assert_allclose(
        generated.quantile(levels), pilot.quantile(levels), rtol=0.04, atol=0.03
    )
    np.testing.assert_allclose(generated.corr("spearman"), pilot.corr("spearman"), atol=0.04)
    assert (generated.g_b + generated.g_c).max() == 1
    assert not (generated.x.isin(pilot.x) & generated.marker.isin(pilot.marker)).any()


def test_cox_truth_reproduces_pilot_coefficients(write_pilot, learn_source):
    tables = write_pilot().build_table(1), learn_source(truth="cox").build_table(1)
    pilot, generated = (make_method("cox").fit(t.iloc[:, 2:], t.time, t.event).coef for t in tables)
    np.testing.assert_allclose(generated, pilot, atol=0.06)


@pytest.mark.parametrize("truth", ["cox_splines", "cox_lasso", "rbf_laa", "mlp_bj"])
def test_each_truth_method_recovers_the_known_c_index(write_pilot, learn_source, truth):
    assert compute_true_c_index(write_pilot()) == pytest.approx(
        compute_true_c_index(learn_source(truth=truth)), abs=0.02
    )


def test_incidence_and_censoring_match_the_pilot(write_pilot, learn_source):
    pilot = (
        write_pilot(competing={"death": {"log_hazard": "-0.5 - x"}})
        .generate_replicate(1)
        .train.outcomes
    )
    generated = (
        learn_source(event_value="1", competing_value="2").generate_replicate(1).train.outcomes
    )
    times = np.quantile(pilot.time, [0.2, 0.5, 0.9])
    for estimate_curve in (
        estimate_incidence,
        lambda outcomes: estimate_incidence(outcomes, 2),
        estimate_censoring_survival,
    ):
        np.testing.assert_allclose(
            estimate_curve(generated).evaluate_at(times),
            estimate_curve(pilot).evaluate_at(times),
            atol=0.025,
        )


def test_process_is_learned_from_data_in_memory(make_source):
    known = make_source(KNOWN_POPULATION)
    process = LearnedProcess(
        known.generate_replicate(1).train,
        truth=read_method("cox", {}, {}),
        reference_levels=known.reference_levels,
        horizon=None,
        rng=np.random.default_rng(0),
    )
    sample = process.draw_sample(20_000, np.random.default_rng(1))
    c_index = harrell_c(sample.data.time, sample.data.event, sample.truth.prediction.risk)
    assert c_index == pytest.approx(compute_true_c_index(known), abs=0.02)


def test_overfitted_truth_is_shrunk(make_source, tmp_path):
    noise = "{n_train: 150, covariates: {z: {distribution: normal, count: 50}}, log_hazard: 0}"
    (table := make_source(noise).build_table(1)).to_csv(tmp_path / "pilot.csv", index=False)
    keys = PILOT | {"covariates": list(table)[2:], "truth": "cox"}
    X = table.iloc[:, 2:]
    fitted = make_method("cox").fit(X, table.time, table.event).predict_risk(X)
    assert harrell_c(table.time, table.event, fitted) > 0.63
    assert compute_true_c_index(make_source("n_train: 10", learn_from=keys)) < 0.58


@pytest.mark.parametrize(
    ("rows", "keys", "message"),
    [
        (30, {}, r"learn_from.file: pilot.csv has \d+ events, which is too few"),
        (
            200,
            {"truth": "true_model"},
            "learn_from.truth: true_model cannot be used as the true model",
        ),
        (200, {"truth": "cox_spline"}, "did you mean 'cox_splines'"),
        (200, {"truth": {"method": "cox", "terms": ["y"]}}, "unknown covariate 'y'"),
    ],
)
def test_invalid_pilot_or_truth_is_rejected(write_pilot, learn_source, rows, keys, message):
    write_pilot(n_train=rows)
    with pytest.raises(InputError, match=message):
        learn_source(**keys)


def test_every_metric_works_and_no_patient_is_stored(write_pilot, tmp_path):
    write_pilot(n_train=300)
    metrics = [name for name in METRICS if name not in ("python", "net_benefit")]
    (tmp_path / "study.yaml").write_text(
        f"data: {{learn_from: {PILOT}, n_train: 2000, n_test: 3000}}\nreplicates: 2\n"
        f"vary: {{learn_from.truth: [cox, rbf_laa]}}\n"
        f"methods: [true_model, cox]\nmetrics: {metrics}"
    )
    fits = run_study(
        load_study(tmp_path / "study.yaml"), tmp_path / "out", 1, report=False
    ).replicates
    assert fits[metrics].notna().all(axis=None)
    truth = fits[fits.method == "true_model"]
    assert truth.calibration_slope.mean() == pytest.approx(1, abs=0.1)
    assert truth.observed_expected.mean() == pytest.approx(1, abs=0.03)
    stored = "".join(
        path.read_text("latin-1") for path in (tmp_path / "out").rglob("*.*") if path.is_file()
    )
    rows = pd.read_csv(tmp_path / "pilot.csv", dtype=str)
    assert not {*re.findall(r"\d+\.\d{8,}", stored)} & {*rows.x.str.lstrip("-"), *rows.marker}


@pytest.mark.parametrize("truth", ["cox_splines", "splines_laa"])
def test_a_pilot_in_whole_years_keeps_its_risks(write_pilot, learn_source, truth):
    known = write_pilot(
        baseline={"distribution": "exponential", "scale": 4},
        competing={"death": {"log_hazard": "-1.5 - 0.5*x"}},
        censoring={"distribution": "uniform", "scale": 12},
        round_times=1,
    )
    pilot = known.generate_replicate(1).train.outcomes
    source = learn_source(event_value="1", competing_value="2", truth=truth)
    generated = source.generate_replicate(1).train.outcomes
    for cause in (1, 2):
        actual, expected = (
            estimate_incidence(outcomes, cause).evaluate_at([1, 2, 5])
            for outcomes in (generated, pilot)
        )
        np.testing.assert_allclose(actual, expected, atol=0.012)
    assert generated.censored.mean() == pytest.approx(pilot.censored.mean(), abs=0.012)


def test_a_large_pilot_keeps_the_early_risk_of_a_rising_hazard():
    time = np.random.default_rng(1).lognormal(2.6, 1, 3000)
    pilot = SurvivalData(
        covariates=Covariates(values=np.zeros((3000, 0)), names=()),
        outcomes=Outcomes(time=time, cause=np.ones(3000, bool)),
    )
    knots, _ = build_time_intervals(pilot)
    early_time = np.sort(time)[14]
    risks = (time[:, None] <= knots).mean(axis=0)
    assert np.interp(early_time, knots, risks) == pytest.approx(15 / 3000, rel=0.15)
