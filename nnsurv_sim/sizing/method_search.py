"""The size of one method in one scenario, for each of its targets and for all of them.

1. Search for each target, from the smallest size that has MIN_EVENTS events.
2. Check every target on fresh replicates at the largest of those sizes. A target that was lost on
   the way is searched again from there.
3. For a population that was learned from a pilot, add the pilot's sampling error.
"""

import math
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nnsurv_sim.core.data import Floats
from nnsurv_sim.sizing.pilot_error import RESAMPLE_COUNT, add_pilot_error, estimate_resampled_sizes
from nnsurv_sim.sizing.requests import ReplicateRequest, ScenarioFits
from nnsurv_sim.sizing.search import (
    EVENTS,
    MIN_CHECK_REPLICATES,
    VERDICTS,
    SampleSizeSearch,
    SearchOptions,
    SearchResult,
)
from nnsurv_sim.sizing.targets import Target

MIN_EVENTS = 20
MAX_JOINT_CHECKS = 3

LabelledRequests = list[tuple[str, ReplicateRequest]]
Step = tuple[SampleSizeSearch, Generator[list[ReplicateRequest], None, Any]]


class MethodSearch:
    def __init__(
        self,
        fits: ScenarioFits,
        label: str,
        targets: Sequence[Target],
        options: SearchOptions,
        truth_label: str | None = None,
    ) -> None:
        """`truth_label` names the true model, which is scored beside the method in the check."""
        self.fits, self.label, self.targets, self.options = fits, label, targets, options
        self.truth_label = truth_label
        self.searches: list[SampleSizeSearch] = []
        """One per target; for an assurance, one for all; then those for lost targets."""
        self.target_results = {t.text: SearchResult(limited_by=EVENTS) for t in targets}
        self.result = SearchResult(limited_by=EVENTS)
        """For all targets."""
        self.check_request: ReplicateRequest | None = None
        """The fresh replicates on which all targets were checked."""
        self.resample_count = 0
        """The number of the pilot's resamples from which a population could be learned."""
        self._min_size = options.smallest

    def generate_requests(self) -> Iterator[LabelledRequests]:
        size_for_events = math.ceil(MIN_EVENTS / max(self.fits.event_fraction, 1e-12) - 1e-6)
        if size_for_events >= self.options.largest:
            return
        self._min_size = max(self._min_size, size_for_events)
        target_sets = [[target] for target in self.targets]
        if len(self.targets) > 1 and self.options.assurance:
            target_sets.append(list(self.targets))
        first_searches = [self._add_search(each, self._min_size) for each in target_sets]
        yield from _run_in_lockstep((each, each.generate_requests()) for each in first_searches)
        final_searches = yield from self._check_jointly(first_searches)
        results = {search: self._get_result(search) for search in self.searches}
        if self.fits.pilot_size:
            results = yield from self._add_pilot_error(results)
        self.target_results = {
            target.text: results[search]
            for target, search in zip(self.targets, first_searches, strict=False)
        }
        self.result = combine_results([results[search] for search in final_searches])

    def _add_search(self, targets: Sequence[Target], smallest: int) -> SampleSizeSearch:
        options = replace(self.options, smallest=smallest)
        self.searches.append(SampleSizeSearch(self.fits, self.label, targets, options))
        return self.searches[-1]

    def _check_jointly(
        self, searches: list[SampleSizeSearch]
    ) -> Generator[LabelledRequests, None, list[SampleSizeSearch]]:
        """Return `searches`, with each whose target was lost replaced by a search from there."""
        for attempt in range(1, MAX_JOINT_CHECKS + 1):
            if not all(search.result.has_size for search in searches):
                self.check_request = None
                break
            limiting = max(searches, key=lambda search: search.result.n)
            size = int(limiting.result.n)
            request = limiting.check_request
            if request is None or request.size != size:
                request = ReplicateRequest(size, MIN_CHECK_REPLICATES, 1)
            labels = {label for search in searches for label in search.labels}
            yield [(label, request) for label in labels | {self.truth_label or self.label}]
            self.check_request = request
            unchecked = [search for search in searches if search.check_request != request]
            for search in unchecked:
                if search.result.n == size:
                    search.record_check(request)
            missed = [search for search in unchecked if search.is_missed_in(request)]
            lost = [search for search in missed if search.result.n < size]
            if not lost or attempt == MAX_JOINT_CHECKS or size == self.options.largest:
                if missed:
                    limiting.result.verdict = "unconfirmed"
                break
            for search in lost:
                search.result.lost_at = size
            restarts = {search: self._add_search(search.targets, size) for search in lost}
            yield from _run_in_lockstep((new, new.generate_requests()) for new in restarts.values())
            for search, restart in restarts.items():
                if restart.result.has_size:
                    search.result.lost_at = None
            searches = [restarts.get(search, search) for search in searches]
        return searches

    def _get_result(self, search: SampleSizeSearch) -> SearchResult:
        """Return the search's result, in which a size that the events raised is `found`."""
        result = search.result
        if result.verdict == "already" and result.n == self._min_size > self.options.smallest:
            result = replace(result, verdict="found", limited_by=EVENTS)
        if result.has_size and result.verdict != "already":
            result = replace(result, high=np.fmax(result.high, result.n))
        result = replace(self._bound_by_events(result), checked_n=result.n)
        return replace(result, mc_limits=(result.low, result.high))

    def _bound_by_events(self, result: SearchResult) -> SearchResult:
        """Replace a lower limit below the sizes searched by the size that has MIN_EVENTS events."""
        if self._min_size == self.options.smallest or not result.has_size:
            return result
        low, mc_low = np.fmax([result.low, result.mc_limits[0]], self._min_size)
        n, high, mc_high = np.fmax([result.n, result.high, result.mc_limits[1]], self._min_size)
        return replace(result, n=n, low=low, high=high, mc_limits=(mc_low, mc_high))

    def _add_pilot_error(
        self, results: dict[SampleSizeSearch, SearchResult]
    ) -> Generator[LabelledRequests, None, dict[SampleSizeSearch, SearchResult]]:
        searches = [search for search, result in results.items() if result.verdict != "failed"]
        resamples = list(filter(self.fits.can_learn_resample, range(1, RESAMPLE_COUNT + 1)))
        self.resample_count = len(resamples)
        singles = [search for search in searches if len(search.targets) == 1]
        checked_size = self.check_request.size if self.check_request else self._min_size
        sizes: dict[SampleSizeSearch, Floats] = dict.fromkeys(searches, np.empty(0))
        if resamples and singles:
            single_sizes = yield from _run_in_lockstep(
                (search, estimate_resampled_sizes(search, results[search], resamples, checked_size))
                for search in singles
            )
            sizes |= single_sizes
            # A joint assurance is taken to scale with the size of its hardest target.
            hardest = np.max([results[search].n for search in singles])
            for search in set(searches) - set(singles):
                scale = np.nan_to_num(results[search].n / hardest, nan=1)
                sizes[search] = scale * np.max(list(single_sizes.values()), axis=0)
        for search in searches:
            result = add_pilot_error(results[search], sizes[search], self.options)
            is_estimated = result.limited_by == EVENTS  # the event rate is uncertain too
            results[search] = result if is_estimated else self._bound_by_events(result)
        return results


def _run_in_lockstep(
    steps: Iterable[Step],
) -> Generator[LabelledRequests, None, dict[SampleSizeSearch, Any]]:
    """Yield the merged requests of each round, and return each generator's value by its search."""
    active, values = dict(steps), {}
    while True:
        requests: LabelledRequests = []
        for search, generator in list(active.items()):
            try:
                requests += [(label, each) for each in next(generator) for label in search.labels]
            except StopIteration as stop:
                values[search] = stop.value
                del active[search]
        if not active:
            return values
        yield requests


def combine_results(results: Sequence[SearchResult]) -> SearchResult:
    """Return the result for all targets: the worst verdict, and the largest size and limits."""
    worst = max(results, key=lambda each: VERDICTS.index(each.verdict))
    if len(results) == 1 or worst.verdict in ("unreachable", "failed"):
        return worst
    low, high, mc_low, mc_high, checked_n = np.fmax.reduce(
        [(each.low, each.high, *each.mc_limits, each.checked_n) for each in results]
    )
    if not worst.has_size:
        return replace(worst, low=low)
    return replace(
        max(results, key=lambda each: each.n),
        verdict=worst.verdict,
        low=low,
        high=high,
        mc_limits=(mc_low, mc_high),
        checked_n=checked_n,
    )
