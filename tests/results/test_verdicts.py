"""The error rates of intervals and verdicts, on synthetic replicates."""

import numpy as np
import pytest

from nnsurv_sim.results.break_even import make_break_even_table
from nnsurv_sim.results.plan import DataSummary, PlannedMetric
from nnsurv_sim.results.separation import is_partial_separation
from nnsurv_sim.results.statistics import Scores
from tests.report.synthetic_results import make_synthetic_tables


def make_scores(values, name, best):
    metric = PlannedMetric.model_construct(name=name, column=name, best=best)
    summary = DataSummary.model_construct(sampling="independent", n_train=100, n_test=100, notes={})
    return Scores(metric, values, None, np.ones(values.shape), [summary] * len(values))


@pytest.mark.parametrize("replicate_count", [20, 50])
@pytest.mark.parametrize("sigma", [0.1, 1.0])
def test_difference_in_skewed_slopes_has_nominal_coverage(sigma, replicate_count):
    rng = np.random.default_rng(replicate_count)
    values = np.exp(rng.normal(size=(3000, 2, replicate_count)) * [[0.1], [sigma]])
    interval, _ = make_scores(values, "calibration_slope", 1.0).estimate_differences(0)
    truth = np.exp(sigma**2 / 2) - np.exp(0.1**2 / 2)
    assert 0.93 < np.mean((interval.low[:, 1] < truth) & (truth < interval.high[:, 1])) < 0.98


def test_equal_methods_rarely_get_a_break_even_verdict():
    sizes = {"n_train": [100, 200, 300, 400, 500, 600]}
    plan = make_synthetic_tables({"cox": 0.7, "mlp_fs": 0.7}, sizes).plan
    studies = np.random.default_rng(0).normal(0.7, 0.01, (400, 6, 2, 20))
    verdicts = [
        make_break_even_table(plan, make_scores(values, "harrell_c", "high"))["verdict"].item()
        for values in studies
    ]
    assert np.mean(~np.isin(verdicts, ["never", "unclear"])) <= 0.05


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("(separation); no finite estimate: site_b; dropped as redundant: a, b, c, d", True),
        ("no finite estimate: site_b, site_b*x, site_b*x1, site_b*x2", True),
        ("no finite estimate: x, x1, x2, x3", False),
        ("reached the iteration limit", False),
    ],
)
def test_separation_is_partial_for_few_terms_or_one_covariate(message, expected):
    assert is_partial_separation(message, ["site", "x", "x1", "x2", "x3"]) == expected
