import random
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nnsurv_sim.results.plan import Plan
from nnsurv_sim.runner.batch import ScenarioSpec
from nnsurv_sim.runner.environment import count_allocated_cores
from nnsurv_sim.runner.scheduler import Job, Scheduler
from nnsurv_sim.runner.slurm import format_ranges


def make_job(name, replicates):
    methods = (SimpleNamespace(label="a"), SimpleNamespace(label="b"))
    return Job(name, ScenarioSpec(None, None, methods, (), ()), None, np.ones(2 * replicates, bool))


def simulate_workers(scheduler, crashing_fits, seed=0):
    """Simulate workers that return in any order, with any part of their batch completed."""
    rng, running, completed, crash_count = random.Random(seed), [], Counter(), 0
    while True:
        while len(running) < scheduler.worker_count and (batch := scheduler.take_batch()):
            running.append(batch)
        if not running:
            return completed, crash_count
        batch = running.pop(rng.randrange(len(running)))
        fits = batch.fit_indices[: rng.randint(1, len(batch.fit_indices))].tolist()
        if crashing_fits.intersection(fits):
            scheduler.record_crash(batch, "a test")
            crash_count += 1
        else:
            name = scheduler.complete_batch(batch, fits).name
            completed.update((name, fit) for fit in fits)


@given(st.integers(0, 999), st.integers(1, 8), st.sets(st.integers(0, 59), max_size=2))
def test_every_fit_completes_once_except_those_that_crash(seed, worker_count, crashing_fits):
    scheduler = Scheduler([make_job("x", 30), make_job("y", 30)], worker_count)
    completed, _ = simulate_workers(scheduler, crashing_fits, seed)
    assert completed == {(name, fit): 1 for name in "xy" for fit in set(range(60)) - crashing_fits}
    assert len(scheduler.crash_messages) == 2 * len(crashing_fits)
    assert scheduler.pending_count == 0


def test_a_method_that_always_crashes_is_abandoned_quickly():
    scheduler = Scheduler([make_job("x", 500)], 2)
    completed, crash_count = simulate_workers(scheduler, set(range(1, 1000, 2)))
    assert set(completed) == {("x", fit) for fit in range(0, 1000, 2)}
    assert crash_count < 40
    assert any("x: b was abandoned" in message for message in scheduler.crash_messages)


@given(
    st.lists(st.sampled_from([100, 400, 6400]), min_size=1, max_size=40),
    st.integers(1, 30),
    st.integers(1, 50),
)
def test_shards_cost_about_the_same(sizes, replicates, shards):
    scenarios = [
        SimpleNamespace(facts=SimpleNamespace(n_train=n), replicates=replicates) for n in sizes
    ]
    shard = Plan.model_construct(scenarios=scenarios).assign_shards(shards)
    cost = np.bincount(shard.ravel(), np.repeat(sizes, replicates), minlength=shards + 1)
    assert (len(cost), cost[0]) == (shards + 1, 0)
    assert np.ptp(cost[1:]) <= max(sizes)


@pytest.mark.parametrize(("allocation", "cores"), [("3", 3), ("64", 8), ("", 8), ("2(x3)", 8)])
def test_core_count_is_the_minimum_of_machine_and_allocation(monkeypatch, allocation, cores):
    monkeypatch.setattr("loky.cpu_count", lambda: 8)
    monkeypatch.setattr("os.environ", {"SLURM_CPUS_PER_TASK": allocation})
    assert count_allocated_cores() == cores


def test_format_ranges_joins_consecutive_numbers():
    assert format_ranges([1, 2, 3, 7, 9, 10]) == "1-3,7,9-10"
