"""Several targets, few events and a pilot's error, on synthetic curves with known crossings."""

import numpy as np
import pytest

from nnsurv_sim.results.records import Status
from nnsurv_sim.sizing.method_search import MethodSearch
from nnsurv_sim.sizing.pilot_error import RESAMPLE_COUNT, add_pilot_error
from nnsurv_sim.sizing.search import SearchOptions, SearchResult
from nnsurv_sim.sizing.targets import parse_target

OPTIONS = SearchOptions(None, 0.1, 50, 50_000, 6_000)
SLOPE_TARGET, IPA_TARGET = "calibration_slope >= 0.9", "ipa >= 0.1"


class SyntheticFits:
    """A slope that reaches 0.9 at `sizes[pilot_resample]`, and an IPA with the mean `ipa(n)`."""

    def __init__(self, sizes=(4000,), ipa=lambda n: 0.2, event_fraction=0.5):
        self.sizes, self.ipa, self.event_fraction = sizes, ipa, event_fraction
        self.pilot_size = 300 if len(sizes) > 1 else None

    def can_learn_resample(self, index):
        return index < len(self.sizes)

    def get_values(self, label, request):
        size, count, check, resample = request
        noise = np.random.default_rng([size, check + 1]).normal(size=count) / np.sqrt(size)
        return {
            "status": np.full(count, Status.OK),
            "calibration_slope": size / (size + self.sizes[resample] / 9) + 2 * noise,
            "ipa": self.ipa(size) + 0.1 * noise,
        }


def run_search(fits, *texts):
    search = MethodSearch(fits, "cox", [parse_target(text, [], []) for text in texts], OPTIONS)
    list(search.generate_requests())
    return search


def test_the_hardest_target_limits_the_size():
    search = run_search(SyntheticFits(), IPA_TARGET, SLOPE_TARGET)
    assert (search.result.verdict, search.result.limited_by) == ("found", SLOPE_TARGET)
    assert search.check_request.size == search.result.n == pytest.approx(4000, rel=0.1)


def test_no_size_is_found_where_another_target_is_lost():
    search = run_search(SyntheticFits(ipa=lambda n: 0.2 * (n < 2000)), IPA_TARGET, SLOPE_TARGET)
    assert [result.verdict for result in search.target_results.values()] == ["already", "found"]
    assert (search.result.verdict, search.result.limited_by) == ("unreachable", IPA_TARGET)
    assert search.target_results[IPA_TARGET].lost_at == search.target_results[SLOPE_TARGET].n


def test_a_lost_target_sets_the_size_where_it_is_regained():
    fits = SyntheticFits(ipa=lambda n: 0.2 if n < 2000 else 0.15 - 500 / n)
    result = run_search(fits, IPA_TARGET, SLOPE_TARGET).result
    assert (result.verdict, result.limited_by) == ("found", IPA_TARGET)
    assert result.n == pytest.approx(10_000, rel=0.05)


def test_no_size_has_fewer_than_twenty_events():
    result = run_search(SyntheticFits(event_fraction=0.001), SLOPE_TARGET).result
    assert (result.verdict, result.n, result.limited_by) == ("found", 20_000, "events")
    assert result.check[1] > 0
    result = run_search(SyntheticFits(event_fraction=0.0001), SLOPE_TARGET).result
    assert (result.verdict, result.limited_by) == ("unreachable", "events")


def test_rough_sizes_of_resamples_give_the_interval_of_their_exact_sizes():
    sizes = 800 * np.exp(np.random.default_rng(1).normal(0.2, 0.3, RESAMPLE_COUNT))
    result = run_search(SyntheticFits([800, *sizes]), SLOPE_TARGET).result
    exact = add_pilot_error(SearchResult("found", 800, 770, 830), sizes, OPTIONS)
    assert result.checked_n == pytest.approx(800, rel=0.1)
    assert result.n < 0.9 * result.checked_n
    limits = [result.n, result.low, result.high]
    assert limits == pytest.approx([exact.n, exact.low, exact.high], rel=0.15)


@pytest.mark.parametrize(
    "sizes", [[5000, *[1500, 10**6] * 16], [10**6, *[3000, 10**6] * 16], [1] * 9]
)
def test_a_pilot_whose_resamples_do_not_bound_the_size_gives_none(sizes):
    result = run_search(SyntheticFits(sizes), SLOPE_TARGET).result
    assert (result.verdict, result.limited_by) == ("unclear", "pilot")
    assert np.isnan([result.n, result.low, result.high]).all()


def test_the_interval_covers_and_the_bias_is_removed_for_shrunken_effects():
    """Effects are learned by empirical Bayes, and the size is inversely proportional to signal."""
    rng = np.random.default_rng(0)

    def learn_effects(effects):
        estimates = effects + rng.normal(size=effects.shape)
        return estimates * np.maximum(1 - 12 / (estimates**2).sum(axis=-1, keepdims=True), 0.05)

    def compute_size(effects):
        return 700 * 48 / (effects**2).sum(axis=-1)

    answers = []
    for learned in learn_effects(np.full((400, 12), 2.0)):
        n = compute_size(learned)
        sizes = compute_size(learn_effects(np.tile(learned, (RESAMPLE_COUNT, 1))))
        result = add_pilot_error(SearchResult("found", n, n, n), sizes, OPTIONS)
        answers.append((n, result.n, result.low, result.high))
    uncorrected, n, low, high = np.transpose(answers)
    assert np.median(uncorrected) > 1.2 * 700
    assert np.nanmedian(n) == pytest.approx(700, rel=0.07)
    assert 0.92 <= np.mean((low <= 700) & (high >= 700)) <= 0.99
