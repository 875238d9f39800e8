"""Compile kernels before the fits, so that workers divide that work instead of repeating it."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nnsurv_sim.core.errors import InputError
from nnsurv_sim.methods.spec import MethodSpec
from nnsurv_sim.runner.batch import open_progress_log, silence_output
from nnsurv_sim.runner.scheduler import Job
from nnsurv_sim.runner.scoring import REPLICATES_RESAMPLED, Scorer, ScoringOptions
from nnsurv_sim.sources.base import Source

log = logging.getLogger(__name__)

_SAMPLE_SIZE = 200
_REPLICATE = REPLICATES_RESAMPLED + 1  # it has curves and effects, but no slow resampling


class WarmUp(NamedTuple):
    spec: MethodSpec
    source: Source
    scoring: ScoringOptions


def list_warm_ups(jobs: list[Job], seen_keys: set[str]) -> list[WarmUp]:
    """Return a warm-up per built-in method not in `seen_keys` (which is updated), slowest first."""
    warm_ups = []
    for job in jobs:
        scenario = job.scenario
        builtin_metrics = tuple(
            metric for metric in scenario.scoring.metrics if not metric.is_external
        )
        for m in np.unique(np.flatnonzero(job.pending) % len(scenario.methods)).tolist():
            spec = scenario.methods[m].spec
            key = repr((spec.name, spec.options, builtin_metrics))
            if key not in seen_keys and spec.traits.family != "external":
                seen_keys.add(key)
                warm_ups.append(
                    WarmUp(
                        spec, scenario.source, replace(scenario.scoring, metrics=builtin_metrics)
                    )
                )
    return sorted(warm_ups, key=_rank_compilation_cost, reverse=True)


def _rank_compilation_cost(warm_up: WarmUp) -> tuple[bool, bool, bool]:
    traits = warm_up.spec.traits
    return traits.family == "network", traits.is_flexible, traits.family != "truth"


def run_warm_up(warm_up: WarmUp, progress_path: Path | None = None) -> None:
    """Compile a method's kernels by fitting it to a small sample."""
    spec, source, scoring = warm_up
    with silence_output(), open_progress_log(progress_path):
        n_train, n_test = min(source.n_train, _SAMPLE_SIZE), min(source.n_test, _SAMPLE_SIZE)
        small_source = source.with_sizes(n_train, n_test, source.streams)
        try:
            Scorer(small_source, _REPLICATE, scoring).score_method(spec, ())
        except (InputError, MemoryError):  # the real fits report it, if it affects them
            log.debug("The warm-up of %s failed.", spec.name, exc_info=True)
