"""`from_summary`, against the figures of a large sample."""

import numpy as np
import pytest
import yaml
from click.testing import CliRunner

from nnsurv_sim import InputError, load_study, make_method
from nnsurv_sim.cli import main
from nnsurv_sim.metrics import harrell_c

SUMMARY = {"c_index": 0.72, "parameter_count": 6, "event_rate": 0.065, "mean_follow_up": 2.07}


@pytest.fixture
def write_design(tmp_path):
    def write(summary, **keys):
        design = {"data": {"from_summary": SUMMARY | summary, **keys}, "methods": ["cox"]}
        (path := tmp_path / "summary.yaml").write_text(yaml.safe_dump(design))
        return path

    return write


def prepare_source(path):
    study = load_study(path)
    return study.prepare_source(study.scenarios[0])


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"c_index": 0.9, "correlation": 0.5, "binary_count": 3, "noise_count": 2},
        {"c_index": 0.6, "parameter_count": 1, "binary_count": 1, "event_rate": 0.45},
        {"c_index": 0.8, "binary_count": 6, "prevalence": 0.1, "mean_follow_up": 10},
    ],
)
def test_the_population_has_the_published_figures(write_design, changes):
    expected = SUMMARY | changes
    data = prepare_source(write_design(changes, n_test=300_000)).generate_replicate(1)
    time, event = data.test.time, data.test.event
    assert len(data.test.covariates.names) == expected["parameter_count"]
    assert time.mean() == pytest.approx(expected["mean_follow_up"], rel=0.01)
    assert event.sum() / time.sum() == pytest.approx(expected["event_rate"], rel=0.02)
    c_index = harrell_c(time, event, data.test_truth.prediction.risk)
    assert c_index == pytest.approx(expected["c_index"], abs=0.005)


def test_noise_predictors_have_no_effect_and_all_are_correlated(write_design):
    changes = {"noise_count": 2, "correlation": 0.3, "event_rate": 0.3}
    table = prepare_source(write_design(changes, n_train=20_000)).build_table(1)
    covariates = table.iloc[:, 2:]
    coefficients = make_method("cox").fit(covariates, table["time"], table["event"]).coef
    assert coefficients[4:] == pytest.approx(0, abs=0.03)
    assert coefficients[:4] == pytest.approx(np.mean(coefficients[:4]), rel=0.12)
    assert covariates.corr().iloc[0, 1:].to_numpy() == pytest.approx(0.3, abs=0.03)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"event_rate": 0.6}, "event_rate.*reachable range is .* to 0.478"),
        # Among few events, one binary predictor at best separates them all: 1 − p/2.
        ({"c_index": 0.8, "parameter_count": 1, "binary_count": 1, "prevalence": 0.5}, "up to 0.7"),
        ({"noise_count": 6}, "noise_count.*from 0 to 5"),
        ({"c_index": 0.5}, "c_index"),
    ],
)
def test_impossible_figures_are_rejected_with_the_reachable_range(write_design, changes, cause):
    with pytest.raises(InputError, match=cause):
        prepare_source(write_design(changes))


def test_check_prints_the_achieved_figures(write_design):
    output = CliRunner().invoke(main, ["check", str(write_design({}))]).stdout
    rate, follow_up, c_index = map(float, output.splitlines()[2].split()[4:7])
    assert (rate, follow_up, c_index) == pytest.approx((0.065, 2.07, 0.72), rel=0.02)
