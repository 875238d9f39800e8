"""`missing_values`, `round_times` and `test`."""

import re
from dataclasses import replace

import numpy as np
import pytest

from nnsurv_sim.core.errors import InputError
from nnsurv_sim.core.expressions import parse_expression
from nnsurv_sim.sources.sampling import MissingnessMechanism, Sample, TimeRounding

DESIGN = """
n_train: 20000
n_test: 20000
constants: {centre: 0}
covariates:
  x: {distribution: normal, mean: centre}
  z: normal
  g: {distribution: categorical, levels: [a, b, c]}
log_hazard: x + (g == "c")
censoring: {distribution: uniform, proportion: 0.3}
"""


@pytest.mark.parametrize("split", ["train", "test"])
def test_missingness_has_stated_probability_and_changes_nothing_else(make_source, split):
    complete = make_source(DESIGN).build_table(1, split)
    table = make_source(DESIGN, missing_values={"z": "0.6*(x > 0)", "g": "30%"}).build_table(
        1, split
    )
    assert table.z[complete.x > 0].isna().mean() == pytest.approx(0.6, abs=0.02)
    assert table.z[complete.x <= 0].notna().all()
    assert table.g_b.isna().mean() == pytest.approx(0.3, abs=0.015)
    assert table.g_b.isna().equals(table.g_c.isna())
    assert table.fillna(complete).equals(complete)


def test_times_and_true_survival_are_rounded_consistently(make_source):
    exact = make_source(DESIGN, censoring="none").build_table(1)
    replicate = make_source(DESIGN, censoring="none", round_times=0.25).generate_replicate(1)
    np.testing.assert_array_equal(replicate.train.time, np.ceil(exact.time * 4) / 4)
    times = np.array([0.2, 0.25, 0.6])
    np.testing.assert_allclose(
        replicate.train_truth.prediction.predict_survival(times).mean(axis=0),
        (replicate.train.time[:, None] > times).mean(axis=0),
        atol=0.01,
    )


@pytest.mark.parametrize(
    "transform", [MissingnessMechanism({"x": parse_expression("0.5")}), TimeRounding(0.25)]
)
def test_transforms_preserve_row_id_and_group(draw_sample, transform):
    data, truth = draw_sample("covariates: {x: normal}", n=20)
    data = replace(data, row_id=np.arange(120, 100, -1), group=np.arange(20) // 2)
    transformed = transform.apply(Sample(data, truth, {}), np.random.default_rng(0)).data
    np.testing.assert_array_equal(transformed.row_id, data.row_id)
    np.testing.assert_array_equal(transformed.group, data.group)


@pytest.mark.parametrize("test", [{"constants": {"centre": 2}}, {"covariates": {"x": {"mean": 2}}}])
def test_a_test_population_differs_only_as_stated(make_source, test):
    unshifted, shifted = make_source(DESIGN), make_source(DESIGN, test=test)
    assert shifted.build_table(1).equals(unshifted.build_table(1))
    table = shifted.build_table(1, "test")
    np.testing.assert_allclose(table.x, unshifted.build_table(1, "test").x + 2)
    np.testing.assert_allclose(
        shifted.generate_replicate(1).test_truth.prediction.risk, table.x + table.g_c
    )
    assert table.event.mean() == pytest.approx(0.7, abs=0.015)


@pytest.mark.parametrize("empty_value", [None, {}])
def test_a_test_population_may_be_complete(make_source, empty_value):
    source = make_source(DESIGN, missing_values={"x": 0.5}, test={"missing_values": empty_value})
    assert source.build_table(1).x.hasnans
    assert not source.build_table(1, "test").x.hasnans


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"missing_values": {"x": 1.2}}, "missing_values.x: should be a probability"),
        ({"missing_values": {"x": "0.5 + 0.11*z"}}, "missing_values.x: '0.5 + 0.11*z' gives"),
        ({"missing_values": {"x": "1*(z > -99)"}}, "missing_values.x: makes every value missing"),
        ({"missing_values": {"g_b": 0.1}}, "missing_values.g_b: unknown observed covariate"),
        ({"test": {"missing_values": {"x": -1}}}, "test.missing_values.x: should be a probability"),
        ({"round_times": 0}, "round_times: should be greater than 0"),
        (
            {"test": {"covariates": {"w": "normal"}}},
            "test.covariates: must have the training set's",
        ),
        ({"test": {"covariates": {"z": None}}}, "test.covariates: must have the training set's"),
        ({"test": {"covariates": {"g": {"levels": [*"acb"]}}}}, "order of levels"),
        ({"test": {"constants": {"center": 1}}}, "did you mean 'centre'"),
        ({"test": {"n_train": 5}}, "test.n_train: cannot differ"),
        ({"test": {"competing": {"a": {"log_hazard": 0}}}}, "test.competing: must have"),
    ],
)
def test_invalid_settings_are_rejected_before_any_replicate(make_source, keys, message):
    with pytest.raises(InputError, match=re.escape(message)):
        make_source(DESIGN, **keys)
