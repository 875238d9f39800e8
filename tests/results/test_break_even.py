import numpy as np
import pytest

from nnsurv_sim.results.break_even import estimate_break_even

SIZES = np.array([100.0, 200, 400])


def estimate_with_margin(gains, margin):
    gains = np.array(gains)
    return estimate_break_even(np.column_stack([SIZES, gains, gains - margin, gains + margin]))


@pytest.mark.parametrize(
    ("gains", "verdict"),
    [
        ([-3, -2, 2], "overtakes"),
        ([0.5, 2, 3], "always"),
        ([-3, -2, -0.5], "never"),
        ([3, 2, 0.5], "caught_up"),
        ([3, 0, -2], "falls_behind"),
        ([-3, -2, 0.5], "unclear"),
        ([np.nan, np.nan, 5], "unclear"),
    ],
)
def test_verdicts(gains, verdict):
    assert estimate_with_margin(gains, 1)[0] == verdict


def test_never_has_no_size_and_no_limits():
    assert np.isnan(estimate_with_margin([-3, -2, -0.5], 1)[1:4]).all()


@pytest.mark.parametrize("gains", [1 / 270 - 1 / SIZES, np.log(SIZES / 270), SIZES - 270])
def test_interval_covers_the_crossing_of_any_box_cox_curve(gains):
    _, size, low, high, *_ = estimate_with_margin(gains, 1e-9)
    assert low <= 270 <= high
    assert 200 < low < size < high < 1.15 * low


def test_without_intervals_there_is_a_size_but_no_verdict():
    verdict, *sizes = estimate_with_margin(np.log(SIZES / 270), np.nan)
    assert verdict == "unclear"
    assert sizes == pytest.approx([270, np.nan, np.nan, 100, 400], nan_ok=True)
