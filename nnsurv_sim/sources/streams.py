"""Random number streams keyed by seed, scenario, replicate and purpose, not by execution order."""

import hashlib
import json
import struct
from collections.abc import Mapping
from typing import Any

from numpy.random import PCG64, Generator, SeedSequence

_CALIBRATION, _TRAINING, _TEST, _FITTING = 0, 1, 2, 3
_TRAINING_MISSINGNESS, _TEST_MISSINGNESS, _BOOTSTRAP, _SHARED = 4, 5, 6, 7


class Streams:
    """The streams of one scenario. Each call returns a new generator at the start of its stream."""

    def __init__(self, seed: int, factors: Mapping[str, Any]) -> None:
        self.seed, self.factors = seed, dict(factors)
        pairs = json.dumps(sorted(factors.items()), separators=(",", ":"))
        self._scenario_key = struct.unpack(">8I", hashlib.sha256(pairs.encode()).digest())

    def make_calibration_rng(self) -> Generator:
        return self._make_rng(0, _CALIBRATION)

    def make_training_rng(self, replicate: int) -> Generator:
        return self._make_rng(replicate, _TRAINING)

    def make_test_rng(self, replicate: int) -> Generator:
        return self._make_rng(replicate, _TEST)

    def make_fitting_rng(self, replicate: int) -> Generator:
        return self._make_rng(replicate, _FITTING)

    def make_training_missingness_rng(self, replicate: int) -> Generator:
        return self._make_rng(replicate, _TRAINING_MISSINGNESS)

    def make_test_missingness_rng(self, replicate: int) -> Generator:
        return self._make_rng(replicate, _TEST_MISSINGNESS)

    def make_bootstrap_rng(self, replicate: int) -> Generator:
        return self._make_rng(replicate, _BOOTSTRAP)

    def make_shared_rng(self, replicate: int) -> Generator:
        """Return the stream of the draws that a replicate's training and test sets share."""
        return self._make_rng(replicate, _SHARED)

    def _make_rng(self, replicate: int, purpose: int) -> Generator:
        # Always ten 32-bit words: keys of different lengths could collide.
        spawn_key = (*self._scenario_key, replicate, purpose)
        return Generator(PCG64(SeedSequence(self.seed, spawn_key=spawn_key)))
