"""A batch of fits: a worker's input and output. Workers never write to the store.

A local worker also keeps a progress log, from which the parent detects a slow or hung fit.
"""

import contextlib
import logging
import pickle
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nnsurv_sim.core.data import Ints
from nnsurv_sim.core.errors import InputError
from nnsurv_sim.core.plugins import UserFile, find_user_files
from nnsurv_sim.design.entries import LabelledMethod
from nnsurv_sim.results.records import Records
from nnsurv_sim.runner.compile_events import watch_compilation
from nnsurv_sim.runner.redaction import Redactor
from nnsurv_sim.runner.scoring import Row, Scorer, ScoringOptions, make_failure_row
from nnsurv_sim.sources.base import Source

log = logging.getLogger(__name__)


class BatchProgress(NamedTuple):
    rows: list[dict[str, Any]]
    current_fit_seconds: float
    """How long the fit after `rows` has run, counted from the end of any compilation."""
    has_compiled: bool


@contextlib.contextmanager
def open_progress_log(path: Path | None) -> Iterator[Callable[[Any], None]]:
    """Yield a function that appends a completed row to the log at `path` (None: no log)."""
    if path is None:
        yield lambda row: None
        return
    with path.open("wb", buffering=0) as file:

        def write_entry(row: Any = None, is_compiling: bool = False) -> None:
            file.write(pickle.dumps((time.time(), row, is_compiling)))

        write_entry()
        with watch_compilation(lambda is_starting: write_entry(is_compiling=is_starting)):
            yield write_entry


def read_progress_log(path: Path) -> BatchProgress:
    rows, seconds, has_compiled = [], 0.0, False
    # The last entry may be incomplete, and the file may not exist yet.
    with contextlib.suppress(EOFError, pickle.UnpicklingError, OSError), path.open("rb") as file:
        while True:
            timestamp, row, is_compiling = pickle.load(file)
            rows += [row] if row else []
            seconds = 0.0 if is_compiling else time.time() - timestamp
            has_compiled |= is_compiling
    return BatchProgress(rows, seconds, has_compiled)


@dataclass(frozen=True)
class ScenarioSpec:
    """All that determines one scenario's values. `methods`, `keys` and `terms` are parallel."""

    source: Source
    scoring: ScoringOptions
    methods: tuple[LabelledMethod, ...]
    keys: tuple[str, ...]
    terms: tuple[tuple[str, ...], ...]
    """Per method, the terms whose coefficients are stored."""
    generator_files: tuple[UserFile, ...] = ()

    @property
    def user_files(self) -> list[UserFile]:
        options = [method.spec.all_options for method in self.methods]
        return list(find_user_files([options, self.scoring.metrics, self.generator_files]))

    def locate_fit(self, fit_index: int) -> tuple[int, int]:
        """Return the replicate (from 1) and the method index. Fits are in replicate-major order."""
        replicate, method_index = divmod(fit_index, len(self.methods))
        return replicate + 1, method_index

    def identify_fit(self, fit_index: int) -> Row:
        replicate, method_index = self.locate_fit(fit_index)
        return {"key": self.keys[method_index], "replicate": replicate}


@dataclass(frozen=True, eq=False)
class Batch:
    scenario: ScenarioSpec
    fit_indices: Ints
    time_budget: float
    """In seconds. No fit starts later, which bounds the work that a crash can lose."""


def run_batch(batch: Batch, progress_path: Path | None = None) -> Records:
    """Return the rows of the batch's first fits: at least one, and as many as its budget allows."""
    rows = []
    with silence_output():
        for method in batch.scenario.methods if progress_path else ():
            try:  # before the progress log starts, so imports do not count towards --fit-timeout
                method.spec.options.load_dependencies()
            except Exception:  # each fit raises it again, and stores it as a failure
                log.debug("%s: cannot load its dependencies.", method.label, exc_info=True)
        start_time = time.monotonic()
        with open_progress_log(progress_path) as log_row:
            for row in _generate_rows(batch.scenario, batch.fit_indices.tolist()):
                rows.append(row)
                if time.monotonic() - start_time > batch.time_budget:
                    break
                log_row(row)
    return Records.from_rows(rows, time.monotonic() - start_time)


def _generate_rows(scenario: ScenarioSpec, fit_indices: list[int]) -> Iterator[Row]:
    redactor = Redactor(scenario.source)
    has_external_metric = any(metric.is_external for metric in scenario.scoring.metrics)
    for replicate, replicate_fits in groupby(
        fit_indices, key=lambda fit_index: scenario.locate_fit(fit_index)[0]
    ):
        try:
            scorer = Scorer(scenario.source, replicate, scenario.scoring)
        except InputError as error:  # a draw too rare to occur during validation
            yield from (
                make_failure_row(error) | scenario.identify_fit(fit_index)
                for fit_index in replicate_fits
            )
            continue
        for fit_index in replicate_fits:
            method_index = scenario.locate_fit(fit_index)[1]
            spec = scenario.methods[method_index].spec
            row = scorer.score_method(spec, scenario.terms[method_index])
            is_external = has_external_metric or spec.traits.family == "external"
            yield redactor.redact_row(row, is_external) | scenario.identify_fit(fit_index)


@contextlib.contextmanager
def silence_output() -> Iterator[None]:
    """Keep standard output for tables, and the caller's warning filters from changing a result."""
    with (
        contextlib.redirect_stdout(sys.stderr),
        warnings.catch_warnings(action="ignore"),
        np.errstate(all="ignore"),
    ):
        yield
