"""Summary statistics against closed forms. tests/validation checks the intervals' coverage."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from nnsurv_sim.results.plan import DataSummary, PlannedMetric
from nnsurv_sim.results.records import Status
from nnsurv_sim.results.statistics import Scores, compute_coefficient_measures, estimate_mean

METHOD_VALUES = np.array([0.70, 0.72, np.nan, 0.74])
REFERENCE_VALUES = np.array([0.69, 0.70, 0.60, 0.71])
SPLITS = {"sampling": "splits", "n_train": 700, "n_available": 700, "n_test": 300}


def compare_methods(
    method_values,
    reference_values,
    best="high",
    resamples=None,
    unconverged_count=0,
    **summary_fields,
):
    """Return one row of comparisons.csv. `resamples` are bootstrap values of the difference."""
    values = np.array([[reference_values, method_values]], float)
    status = np.full(values.shape, Status.OK)
    status[0, 1, :unconverged_count] = Status.NOT_CONVERGED
    if resamples is not None:
        resamples = np.array([[np.zeros_like(resamples), resamples]])
    defaults = {"sampling": "independent", "n_train": 100, "n_test": 100, "notes": {}}
    metric, data_summary = (
        PlannedMetric.model_construct(name="python", best=best),
        DataSummary.model_construct(**defaults | summary_fields),
    )
    columns = Scores(metric, values, resamples, status, [data_summary]).compare_with(0)
    return {name: column[0, 1] for name, column in columns.items()}


def test_failed_fit_excludes_its_pair():
    paired = compare_methods(METHOD_VALUES, REFERENCE_VALUES)
    assert (paired["difference"], paired["mcse"]) == pytest.approx((0.02, 0.005774), abs=1e-6)
    assert (paired["n_pairs"], paired["win_share"]) == (3, 1)


def test_one_replicate_gives_no_interval_and_no_verdict():
    row = compare_methods(METHOD_VALUES[:1], REFERENCE_VALUES[:1])
    assert np.isnan([row["mcse"], row["ci_low"]]).all()
    assert row["better"] == "unclear"


@pytest.mark.parametrize(
    ("name", "mean_limits", "difference_limits"),
    [
        ("harrell_c", (0, 1), (-1, 1)),
        ("auc", (0, 1), (-1, 1)),
        ("brier", (0, 1), (-1, 1)),
        ("ipa", (-0.7706, 1), (-2.5412, 2.5412)),
        ("python", (-0.7706, 1.7706), (-2.5412, 2.5412)),  # t with 1 degree of freedom is 12.706
    ],
)
def test_limits_are_clipped_to_the_metric_range(name, mean_limits, difference_limits):
    values = np.array([[[0.4, 0.6], [0.6, 0.4]]])
    metric = PlannedMetric.model_construct(name=name, best="high", aspect="other")
    data_summary = DataSummary.model_construct(
        sampling="independent", n_train=100, n_test=100, notes={}
    )
    scores = Scores(metric, values, None, np.full(values.shape, Status.OK), [data_summary])
    assert scores.estimate_means()[0].select(0, 1)[1:] == pytest.approx(mean_limits, abs=1e-4)
    assert scores.estimate_differences(0)[0].select(0, 1)[1:] == pytest.approx(
        difference_limits, abs=1e-4
    )


def test_real_data_discrimination_interval_uses_the_logit_scale():
    metric = PlannedMetric.model_construct(name="auc", best="high", aspect="discrimination")
    data_summary = DataSummary.model_construct(
        sampling="test_file", n_train=100, n_test=100, notes={}
    )
    resamples = 0.8 + np.tile([-0.08, 0.08], 5000).reshape(1, 1, 1, -1)
    scores = Scores(
        metric, np.full((1, 1, 1), 0.8), resamples, np.full((1, 1, 1), 1), [data_summary]
    )
    odds = 4 * np.exp([-1.96 * 0.5, 1.96 * 0.5])  # the error of 0.08 is one of 0.5 in log odds
    assert scores.estimate_means()[0].select(0, 0)[1:] == pytest.approx(odds / (1 + odds), abs=1e-4)


def test_few_groups_give_the_t_interval_of_the_group_means():
    centres = np.array([0.01, 0.05, 0.02])
    resamples = np.random.default_rng(0).choice(centres, (1, 40_000, 3)).mean(axis=-1)
    three_groups = {"sampling": "test_file", "notes": {"tables": [{"groups": 90}, {"groups": 3}]}}
    paired = compare_methods([centres.mean()], [0], resamples=resamples, **three_groups)
    expected = stats.ttest_1samp(centres, 0).confidence_interval()
    assert (paired["ci_low"], paired["ci_high"]) == pytest.approx(expected, abs=5e-4)

    # Each split of two centres tests on one of them.
    two_groups = SPLITS | {"n_test": 700, "notes": {"tables": [{"groups": 2}]}}
    paired = compare_methods(
        np.tile(centres[:2], 5000), np.zeros(10_000), resamples=np.zeros((1, 30)), **two_groups
    )
    expected = stats.ttest_1samp(centres[:2], 0).confidence_interval()
    assert (paired["ci_low"], paired["ci_high"]) == pytest.approx(expected, abs=5e-4)


@given(st.integers(0, 10**6), st.integers(2, 50))
def test_the_interval_is_the_paired_t_interval(seed, n):
    method_values, reference_values = np.random.default_rng(seed).normal([[0.5], [0]], size=(2, n))
    paired, expected = (
        compare_methods(method_values, reference_values),
        stats.ttest_rel(method_values, reference_values),
    )
    assert (paired["ci_low"], paired["ci_high"]) == pytest.approx(expected.confidence_interval())
    assert (paired["better"] != "unclear") == (expected.pvalue < 0.05)


@pytest.mark.parametrize(
    ("best", "better", "wins"),
    [("high", "method", 1), ("low", "reference", 0), (1.0, "reference", 0), (1.3, "method", 1)],
)
def test_the_direction_decides_the_winner_but_not_the_sign(best, better, wins):
    paired = compare_methods([1.3, 1.32, 1.31], [0.9, 0.9, 0.92], best)
    assert (paired["better"], paired["win_share"]) == (better, wins)
    assert paired["difference"] == pytest.approx(1.21 / 3)


def test_identical_methods_tie_with_no_error():
    paired = compare_methods(REFERENCE_VALUES, REFERENCE_VALUES)
    assert (paired["win_share"], paired["win_share_mcse"], paired["better"]) == (0.5, 0, "unclear")


@pytest.mark.parametrize(("unconverged_count", "better"), [(2, "method"), (3, "unclear")])
def test_unreliable_method_gets_no_verdict(unconverged_count, better):
    paired = compare_methods(
        np.linspace(0.8, 0.9, 20), np.full(20, 0.5), unconverged_count=unconverged_count
    )
    assert (paired["better"], paired["n_not_converged"]) == (better, unconverged_count)


@pytest.mark.parametrize("resamples", [None, [[-0.005, 0.005]]])
def test_splits_use_the_nadeau_bengio_standard_error(resamples):
    differences = np.tile([0.0, 0.02], 5000)
    paired = compare_methods(differences, np.zeros(10_000), resamples=resamples, **SPLITS)
    assert paired["se"] == pytest.approx(np.sqrt((1e-4 + 3 / 7) * differences.var(ddof=1)))
    assert paired["better"] == "unclear"


def test_splits_include_the_bootstrap_variance_of_the_test_set():
    resamples = np.random.default_rng(0).normal(size=(1, 30))
    paired = compare_methods(np.ones(5), np.zeros(5), resamples=resamples, **SPLITS)
    assert paired["se"] == pytest.approx(resamples.std(ddof=1) * np.sqrt(300 / 1000))


def test_test_file_uses_the_bootstrap_standard_error():
    resamples = np.random.default_rng(0).normal(0.1, 0.02, size=(1, 200))
    paired = compare_methods(
        [0.8], [0.7], resamples=resamples, sampling="test_file", n_available=100
    )
    assert paired["ci_high"] == pytest.approx(0.1 + stats.t.ppf(0.975, 199) * resamples.std(ddof=1))
    assert paired["better"] == "method"


def test_failed_fit_is_excluded_from_the_mean():
    actual = estimate_mean(np.array([0.70, 0.72, np.nan, 0.74]))
    assert tuple(actual) == pytest.approx((0.72, 0.02, 0.011547, 3), abs=1e-6)
    assert np.isnan(estimate_mean(np.array([np.nan]))[:3]).all()


def test_coefficient_measures_match_closed_forms():
    estimates, errors = np.array([0.0, 1, 2, 5, np.nan]), np.array([1.0, 1, 1, 2, 1])
    actual = compute_coefficient_measures(estimates, errors, truth=1.0)
    sd = np.sqrt(14 / 3)
    assert actual == pytest.approx(
        {
            "true_value": 1,
            "n": 4,
            "bias": 1,
            "bias_mcse": sd / 2,
            "empirical_se": sd,
            "empirical_se_mcse": sd / np.sqrt(6),
            "model_se": np.sqrt(1.75),
            "model_se_mcse": np.sqrt(2.25 / (4 * 4 * 1.75)),
            "coverage": 0.75,
            "coverage_mcse": np.sqrt(0.75 * 0.25 / 4),
            "rejection_rate": 0.5,
            "rejection_rate_mcse": 0.25,
            "selection_rate": 0.75,
            "selection_rate_mcse": np.sqrt(0.75 * 0.25 / 4),
        }
    )
