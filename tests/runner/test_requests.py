"""The fit-request API that `run` and `size` share."""

from dataclasses import replace

import numpy as np
import pytest

from nnsurv_sim import load_study
from nnsurv_sim.results.records import METRIC, Records, Status
from nnsurv_sim.results.store import Store
from nnsurv_sim.runner.planning import Planner, ScenarioVariant
from nnsurv_sim.runner.requests import FitRepository, FitRequest
from nnsurv_sim.runner.scoring import ScoringOptions

SCORE = METRIC + "score"


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


def add_fit(store, key, replicate, status=Status.OK, score=None):
    row = {"key": key, "replicate": replicate, "status": status.value, SCORE: score}
    store.add([Records.from_rows([row], 0)])


def make_request(counts, build_scenario=lambda: None):
    mask = np.arange(max(counts.values())) < np.array(list(counts.values()))[:, None]
    return FitRequest("scenario", tuple(counts), mask, build_scenario)


def list_missing(repository, counts):
    """Return the missing fits as (method index, zero-based replicate)."""
    return np.argwhere(repository.find_missing([make_request(counts)]).mask[0]).tolist()


def test_jobs_hold_the_requested_fits_that_the_store_lacks(store):
    add_fit(store, "a", 2)
    add_fit(store, "b", 1, Status.FAILED)
    add_fit(store, "c", 1)
    complete = make_request({"c": 1, "d": 0}, lambda: pytest.fail("prepared unneeded data"))
    mask, [job] = FitRepository(store).find_missing([make_request({"a": 3, "b": 2}), complete])
    assert np.argwhere(mask).tolist() == [[0, 0, 0], [0, 0, 2], [0, 1, 1]]
    assert np.flatnonzero(job.pending).tolist() == [0, 3, 4]


def test_later_files_are_read_and_a_successful_retry_wins(store):
    repository, requests = FitRepository(store, [SCORE]), [make_request({"a": 2})]
    add_fit(store, "a", 1, Status.FAILED)
    assert repository.load_fits(requests).status.tolist() == [[[Status.FAILED, Status.MISSING]]]
    add_fit(store, "a", 1, score=0.5)
    add_fit(store, "a", 2, score=0.25)
    store.merge_own_files()
    assert repository.load_fits(requests).columns[SCORE].tolist() == [[[0.5, 0.25]]]


def test_each_failure_is_retried_once_per_command(store):
    for replicate in (1, 3):
        add_fit(store, "a", replicate, Status.FAILED)
    repository = FitRepository(store, retry_failed=True)
    assert list_missing(repository, {"a": 2}) == [[0, 0], [0, 1]]
    add_fit(store, "a", 2, Status.FAILED)
    assert list_missing(repository, {"a": 3}) == [[0, 2]]
    assert list_missing(repository, {"a": 3}) == []


def test_every_field_of_a_variant_changes_the_keys(harness):
    study = load_study(harness.write_design(metrics=["brier"]))
    planner, scoring = Planner(study), ScoringOptions(study.metrics)
    base = ScenarioVariant(60, 80, scoring)
    variants = [
        base,
        replace(base, n_train=61),
        replace(base, n_test=81),
        replace(base, stream_factors={"=check": 1}),
        replace(base, scoring=replace(scoring, metrics=study.metrics[:1])),
        replace(base, scoring=replace(scoring, training_metrics=study.metrics)),
        replace(base, scoring=replace(scoring, in_population=True)),
        replace(base, scoring=replace(scoring, with_r_squared=True)),
    ]
    keys = list(planner.build_plan().scenarios[0].keys.values())
    for variant in variants:
        keys += planner.build_variant_request(study.scenarios[0], variant, None).keys
    assert len(set(keys)) == 2 * (len(variants) + 1)
