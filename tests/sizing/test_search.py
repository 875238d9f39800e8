"""The search, on synthetic learning curves whose crossings are known exactly."""

import numpy as np
import pytest
from scipy.special import expit, logit, ndtri

from nnsurv_sim.results.records import Status
from nnsurv_sim.sizing.method_search import combine_results
from nnsurv_sim.sizing.search import SampleSizeSearch, SearchOptions
from nnsurv_sim.sizing.targets import parse_target


class SyntheticFits:
    """A slope with the mean `curve(n)` and the SD 2/√n. Fits fail independently."""

    def __init__(self, curve, seed=0, failure_probability=lambda n: 0, check_shift=0):
        self.curve, self.seed, self.failure_probability, self.check_shift = (
            curve,
            seed,
            failure_probability,
            check_shift,
        )

    def get_values(self, label, request):
        size, count, check, _ = request
        noise, uniform = np.random.default_rng([self.seed, size, check]).random((count, 2)).T
        slopes = self.curve(size) + 2 * ndtri(noise) / np.sqrt(size)
        slopes += self.check_shift * (-1) ** check * bool(check)
        failed = uniform < self.failure_probability(size)
        return {
            "status": np.where(failed, Status.FAILED, Status.OK),
            "calibration_slope": np.where(failed, np.nan, slopes),
        }


def make_options(assurance=None, precision=0.05):
    return SearchOptions(assurance, precision, 50, 50_000, 6_000)


def run_search(fits, bound=0.9, **options):
    target = parse_target(f"calibration_slope >= {bound}", [], [])
    search = SampleSizeSearch(fits, "cox", [target], make_options(**options))
    for _ in search.generate_requests():
        pass
    return search


def compute_slope(n):
    return n / (n + 70)  # 0.9 at 630


@pytest.mark.parametrize(
    ("curve", "assurance", "size"),
    [
        (compute_slope, None, 630),
        (lambda n: 1 - 0.1 * (200 / n) ** 2, None, 200),
        (lambda n: 1 - 2 / np.sqrt(n), 0.8, (20 + 20 * ndtri(0.8)) ** 2),
    ],
)
def test_confidence_intervals_cover_the_true_size_at_the_requested_precision(
    curve, assurance, size
):
    searches = (
        run_search(SyntheticFits(curve, s), assurance=assurance, precision=0.1) for s in range(60)
    )
    results = [search.result for search in searches]
    n, low, high = np.array([(a.n, a.low, a.high) for a in results]).T
    assert np.mean((low <= size) & (size <= high)) >= 0.88
    assert np.median(n) == pytest.approx(size, rel=0.03)
    assert np.log(high / low).max() / 2 < 0.11
    assert np.mean([result.verdict == "found" for result in results]) >= 0.95


def test_a_target_that_holds_at_once_or_never():
    easy, unreachable = (run_search(SyntheticFits(lambda n, k=k: k)) for k in (1.4, 0.7))
    assert (easy.result.verdict, easy.result.n, easy.result.lost_at) == ("already", 50, None)
    assert unreachable.result.verdict == "unreachable"
    assert np.isnan(unreachable.result.n)
    assert max(size for size, _ in unreachable.replicate_counts) == 50_000


def test_a_curve_that_flattens_at_the_target_gives_no_size():
    verdicts = {
        run_search(SyntheticFits(lambda n: 0.9 - 5 / n, s)).result.verdict for s in range(5)
    }
    assert "unclear" in verdicts
    assert "already" not in verdicts


def test_a_target_that_is_lost_after_the_smallest_size():
    regained = run_search(SyntheticFits(lambda n: 1.4 if n < 80 else compute_slope(n))).result
    assert regained.verdict == "found"
    assert regained.n == pytest.approx(630, rel=0.1)
    lost = run_search(SyntheticFits(lambda n: 1.4 if n < 150 else 0.5)).result
    assert (lost.verdict, lost.lost_at) == ("already", 200)


def test_the_result_excludes_sizes_where_over_a_tenth_of_fits_fail():
    def failure_probability(n):
        return expit(logit(0.1) - 3 * np.log(n / 300))

    results = [
        run_search(SyntheticFits(lambda n: 1.4, s, failure_probability)).result for s in range(20)
    ]
    assert np.mean([a.low <= 300 <= a.high for a in results]) >= 0.8
    assert np.mean([a.verdict == "found" for a in results]) >= 0.9
    assert (
        run_search(SyntheticFits(compute_slope, failure_probability=lambda n: 1)).result.verdict
        == "failed"
    )
    assert {result.limited_by for result in results} == {"failed_fits"}


def test_a_result_that_independent_replicates_contradict_is_unconfirmed():
    assert run_search(SyntheticFits(compute_slope, check_shift=0.1)).result.verdict == "unconfirmed"


def test_all_targets_need_the_largest_size_and_share_the_worst_verdict():
    easy, middle, hard, unreachable = (
        run_search(SyntheticFits(compute_slope), k) for k in (0.1, 0.8, 0.9, 1.1)
    )
    combined = combine_results([easy.result, hard.result, middle.result])
    assert (combined.verdict, combined.n) == ("found", hard.result.n)
    assert combine_results([unreachable.result, hard.result]).verdict == "unreachable"


class NoisyTestSetFits:
    """A C of 0.7 − 5/n with the SD 2/n, to which each test set adds noise with the SD 0.002."""

    def __init__(self, seed):
        self.seed = seed

    def get_values(self, label, request):
        size, count, check, _ = request
        training, test_noise = (
            np.random.default_rng([self.seed, size, check]).normal(size=(count, 2)).T
        )
        loss = (5 + 2 * training) / size * (label != "true_model")
        return {"status": np.full(count, Status.OK), "harrell_c": 0.7 - loss + 0.002 * test_noise}


def test_test_set_noise_does_not_bias_an_assured_size():
    size = (5 + 2 * ndtri(0.8)) / 0.005  # without the control variate, it is a fifth larger
    target = parse_target("harrell_c >= 0.695", [], []).add_control_variate("true_model")
    results = []
    for seed in range(60):
        search = SampleSizeSearch(NoisyTestSetFits(seed), "cox", [target], make_options(0.8, 0.1))
        list(search.generate_requests())
        results.append((search.result.n, search.result.low, search.result.high))
    n, low, high = np.transpose(results)
    assert np.mean((low <= size) & (size <= high)) >= 0.88
    assert np.median(n) == pytest.approx(size, rel=0.03)
