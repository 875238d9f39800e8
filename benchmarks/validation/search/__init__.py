"""Consistency, path identity, invariance and null verdicts on random designs."""

from collections.abc import Iterator

from benchmarks.validation.checks import Check
from benchmarks.validation.search.designs import DEFAULT_DESIGN_COUNT, DEFAULT_SEED, list_designs
from benchmarks.validation.search.runner import Search


def run_checks() -> Iterator[Check]:
    return Search(list_designs(DEFAULT_SEED, DEFAULT_DESIGN_COUNT)).run()
