"""`size`: run a sample-size search per scenario, method and target, and write the results."""

import logging
import os
import shlex
from bisect import bisect
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from threadpoolctl import threadpool_limits

from nnsurv_sim.core.data import MAX_CELLS
from nnsurv_sim.core.errors import InputError, SettingError
from nnsurv_sim.core.plugins import ARCHIVED_DESIGN
from nnsurv_sim.core.settings import parse_percent
from nnsurv_sim.design.archive import build_archive
from nnsurv_sim.design.scenarios import Scenario, format_scenario_name
from nnsurv_sim.design.study import Study
from nnsurv_sim.report.sample_size import SIZE_FILES, write_size_report
from nnsurv_sim.results.atomic_io import reserve_temporary_path
from nnsurv_sim.results.directory import (
    SIZE_ARCHIVE_DIRECTORY,
    OwnedFiles,
    StudyDirectory,
    require_distinct_names,
    stage_text_files,
)
from nnsurv_sim.runner.execution import Resources, compute_fits
from nnsurv_sim.runner.planning import Planner
from nnsurv_sim.runner.requests import FitRepository, FitRequest
from nnsurv_sim.runner.scheduler import Job
from nnsurv_sim.sizing.assignment import TRUTH_LABEL, assign_targets
from nnsurv_sim.sizing.method_search import MethodSearch
from nnsurv_sim.sizing.requests import (
    ScenarioFits,
    TestSizeRule,
    TrainingSizing,
    ValidationSizing,
    list_stored_columns,
)
from nnsurv_sim.sizing.riley import get_target_shrinkage
from nnsurv_sim.sizing.search import SearchOptions
from nnsurv_sim.sizing.tables import (
    SampleSizes,
    ScenarioNotes,
    SizeManifest,
    build_curve_table,
    build_method_notes,
    build_size_table,
)
from nnsurv_sim.sources.base import Source
from nnsurv_sim.sources.simulated.censoring import Events

log = logging.getLogger(__name__)

DEFAULT_PRECISION, DEFAULT_SMALLEST, DEFAULT_LARGEST, MAX_REPLICATES = 0.05, 50, 50_000, 6_000
# A mean needs few test patients, as their noise averages out; it would bias a quantile.
MEAN_TEST_SIZE, ASSURANCE_TEST_SIZE = TestSizeRule(1, 2_000, 20_000), TestSizeRule(1, 5_000, 20_000)
RANKING_ASSURANCE_TEST_SIZE = TestSizeRule(50, 5_000, 30_000)
ENTRY_TEST_SIZE = TestSizeRule(0, 500, 500)  # risks from entry cost the square of the test size
# Likewise for the bootstrap resamples of a validation sample.
MEAN_RESAMPLE_COUNT, ASSURANCE_RESAMPLE_COUNT = 10, 200
_ARCHIVE_MESSAGE = "The earlier sample sizes in %s are now in %s."


def size_study(
    study: Study,
    targets: str | Iterable[str] = (),
    out: str | os.PathLike[str] = "results",
    jobs: int | None = None,
    *,
    assurance: float | str | None = None,
    methods: Iterable[str] | None = None,
    precision: float | str = DEFAULT_PRECISION,
    smallest: int = DEFAULT_SMALLEST,
    largest: int = DEFAULT_LARGEST,
    dask: str | None = None,
    retry_failed: bool = False,
    report: bool = True,
    progress: bool = True,
) -> SampleSizes:
    """Find each method's smallest sample size, as `nnsurv-sim size` does, in `out/<name>/`."""
    options = parse_search_options(assurance, precision, smallest, largest)
    target_texts = [targets] if isinstance(targets, str) else list(targets)
    with threadpool_limits(1):  # threads would change the last bits of sums
        problem = SizeProblem(
            study, target_texts, methods, options, Path(out), retry_failed=retry_failed
        )
        return solve_size_problems(
            [problem], Resources(jobs, dask, progress=progress), report=report
        )[0]


def parse_search_options(
    assurance: float | str | None, precision: float | str, smallest: int, largest: int
) -> SearchOptions:
    if not 2 <= smallest < largest:
        raise InputError(
            f"--smallest ({smallest:,}) must be at least 2, and below --largest ({largest:,})"
        )
    probability = (
        None if assurance is None else _parse_proportion("--assurance", assurance, 0.01, 0.99)
    )
    return SearchOptions(
        probability,
        _parse_proportion("--precision", precision, 0.005, 0.5),
        smallest,
        largest,
        MAX_REPLICATES,
    )


def _parse_proportion(option: str, raw_value: float | str, low: float, high: float) -> float:
    try:
        if low <= (proportion := float(parse_percent(raw_value))) <= high:
            return proportion
    except ValueError:
        pass
    raise InputError(
        f"{option} should be from {100 * low:g}% to {high:.0%} ({low} to {high}), not {raw_value}"
    )


class SizeProblem:
    """A `Workload` of one study's searches. The constructor validates, and writes nothing.

    `labels` selects the methods to size; None selects all fitted methods.
    """

    def __init__(
        self,
        study: Study,
        target_texts: Sequence[str],
        labels: Iterable[str] | None,
        options: SearchOptions,
        output_directory: Path,
        *,
        retry_failed: bool = False,
    ) -> None:
        self.options, self.directory = options, StudyDirectory(output_directory / study.name)
        self._files = OwnedFiles(self.directory.path, "sample_size")
        labels = None if labels is None else list(labels)
        self._archive = _build_size_archive(study, target_texts, labels, options)
        self._files.require_no_conflicts([*SIZE_FILES, *self._archive])
        self._assignment = assignment = assign_targets(study, target_texts, labels, options)
        _require_resizable_data(study)
        self.study = replace(
            study,
            methods=assignment.methods,
            metrics=tuple({target.column: target.metric for target in assignment.targets}.values()),
            scenarios=study.scenarios if assignment.is_validation else _drop_size_factor(study),
        )
        self._planner = Planner(self.study)
        self._repository = FitRepository(
            self.directory.store, list_stored_columns(self.study.metrics), retry_failed=retry_failed
        )
        self._groups = {
            fits: [
                MethodSearch(fits, label, targets, options, assignment.truth_label)
                for label, targets in assignment.targets_by_label.items()
            ]
            for fits in map(self._prepare_scenario, self.study.scenarios)
        }

    def _prepare_scenario(self, scenario: Scenario) -> ScenarioFits:
        source, assurance = self._planner.get_source(scenario), self.options.assurance
        if (reason := source.metadata.get("oracle_reason")) and any(
            target.factor != 1 and target.reference == TRUTH_LABEL
            for target in self._assignment.targets
        ):
            raise InputError(
                f"--target: the true model is an oracle here ({reason}), so a proportion of its "
                "value may be unattainable; give a bound, such as 'ipa >= 0.1'"
            )
        sizing: TrainingSizing | ValidationSizing
        if self._assignment.is_validation:
            count = ASSURANCE_RESAMPLE_COUNT if assurance else MEAN_RESAMPLE_COUNT
            sizing = ValidationSizing(self.study.metrics, source.n_train, count)
        else:
            needs_outcomes = any(target.needs_outcomes for target in self._assignment.targets)
            rule = RANKING_ASSURANCE_TEST_SIZE if needs_outcomes else ASSURANCE_TEST_SIZE
            if not assurance:
                has_entry = _has_entry_times(source)
                rule = ENTRY_TEST_SIZE if has_entry and not needs_outcomes else MEAN_TEST_SIZE
            sizing = TrainingSizing(self.study.metrics, rule, self._assignment.has_truth)
        column_count = len(source.get_example_covariates().names)
        max_rows = MAX_CELLS // column_count
        if sizing.count_patients(self.options.largest) > max_rows:
            limit = bisect(range(max_rows), max_rows, key=sizing.count_patients) - 1
            raise InputError(
                f"--largest: with {column_count:,} columns it may be at most {limit:,}"
            )
        return ScenarioFits(self._planner, scenario, sizing)

    def generate_rounds(self) -> Iterator[list[Job]]:
        """Advance all searches one step per round. The last round has Riley's large-sample fits."""
        steps = {
            fits: [group.generate_requests() for group in groups]
            for fits, groups in self._groups.items()
        }
        while True:
            requests = {
                fits: fits.build_requests(pair for each in generators for pair in next(each, ()))
                for fits, generators in steps.items()
            }
            if not any(requests.values()):
                break
            yield from self._fetch_fits(requests)
        labels = self._assignment.targets_by_label
        yield from self._fetch_fits({fits: fits.build_riley_requests(labels) for fits in steps})

    def _fetch_fits(self, requests: dict[ScenarioFits, list[FitRequest]]) -> Iterator[list[Job]]:
        """Yield one round with the missing fits, and then load the values of all requested fits."""
        if all_requests := [request for each in requests.values() for request in each]:
            yield self._repository.find_missing(all_requests).jobs
        for fits, scenario_requests in requests.items():
            if scenario_requests:
                fits.load_values(self._repository, scenario_requests)

    def begin_round(self) -> None:
        """A search has no plan to save."""

    def build_result(self) -> SampleSizes:
        study, assignment, groups = self.study, self._assignment, list(self._groups.values())
        shrinkage = get_target_shrinkage(assignment.targets)
        manifest = SizeManifest(
            name=study.name,
            description=study.description,
            seed=study.seed,
            factors=list(study.factors),
            messages=list(dict.fromkeys(m for fits in self._groups for m in fits.source.messages)),
            is_validation=assignment.is_validation,
            methods=list(assignment.targets_by_label),
            targets={target.text: target.get_metadata() for target in assignment.targets},
            scenarios={
                scenario.name: self._build_scenario_notes(fits)
                for scenario, fits in zip(study.scenarios, self._groups, strict=True)
            },
            shrinkage=shrinkage,
            assurance=self.options.assurance,
            precision=self.options.precision,
            smallest=self.options.smallest,
            largest=self.options.largest,
        )
        table = build_size_table(study.scenarios, groups, shrinkage)
        return SampleSizes(table, build_curve_table(study.scenarios, groups), manifest)

    def _build_scenario_notes(self, fits: ScenarioFits) -> ScenarioNotes:
        source, assignment = fits.source, self._assignment
        return ScenarioNotes(
            horizon=source.horizon,
            has_entry=_has_entry_times(source),
            population=fits.population,
            column_count=len(source.get_example_covariates().names),
            n_train=source.n_train if assignment.is_validation else None,
            metadata=source.metadata,
            methods={
                group.label: build_method_notes(group, assignment.added_targets.get(group.label))
                for group in self._groups[fits]
            },
        )

    def write_result(self, result: SampleSizes, *, report: bool) -> None:
        """Replace the output files, and archive the previous ones if their table differs."""
        files, table_name = self._files, SIZE_FILES[0]
        with reserve_temporary_path(self.directory.path) as staged:
            staged.mkdir()
            write_size_report(result, staged, draw=report)
            stage_text_files(self._archive, staged)
            if (
                table_name in files.list_names()
                and (files.directory / table_name).read_bytes()
                != (staged / table_name).read_bytes()
            ):
                files.archive_files(files.list_names(), _ARCHIVE_MESSAGE)
            files.replace_files(staged, table_name)


def _build_size_archive(
    study: Study, target_texts: Sequence[str], labels: list[str] | None, options: SearchOptions
) -> dict[str, str]:
    """Return the design and its plug-ins by path. A comment gives the command that repeats it."""
    arguments = [f"--target={text}" for text in target_texts]
    arguments += [f"--methods={','.join(labels)}"] if labels else []
    for name in ("assurance", "precision", "smallest", "largest"):
        arguments += [f"--{name}={value}"] if (value := getattr(options, name)) else []
    if files := build_archive(study, has_coefficients=True):
        command = " ".join(shlex.join(["nnsurv-sim", "size", ARCHIVED_DESIGN, *arguments]).split())
        files[ARCHIVED_DESIGN] = f"# {command}\n{files[ARCHIVED_DESIGN]}"
    return {f"{SIZE_ARCHIVE_DIRECTORY}/{name}": text for name, text in files.items()}


def _has_entry_times(source: Source) -> bool:
    return source.generate_replicate(1).test.outcomes.entry_time is not None


def _require_resizable_data(study: Study) -> None:
    for data in (scenario.data for scenario in study.scenarios):
        if not data.has_truth:
            cause = "`size` needs new patients at any size; put the table's keys under `learn_from`"
            raise study.file.add_source_location(SettingError(cause, "data"))
        censoring = getattr(data, "censoring", None)
        if isinstance(censoring, Events) and censoring.proportion is None:
            cause = "a number of events suits one size only, so `size` needs a `proportion`"
            raise study.file.add_source_location(SettingError(cause, "data", "censoring"))


def _drop_size_factor(study: Study) -> tuple[Scenario, ...]:
    """Merge the scenarios that differ only in `n_train`."""
    distinct: dict[str, Scenario] = {}
    for scenario in study.scenarios:
        factors, identity = (
            {k: v for k, v in mapping.items() if k != "n_train"}
            for mapping in (scenario.factors, scenario.identity)
        )
        name = format_scenario_name(factors) or study.name
        distinct.setdefault(name, replace(scenario, name=name, factors=factors, identity=identity))
    return tuple(distinct.values())


def _log_failures(result: SampleSizes) -> None:
    table, manifest = result.sample_size, result.manifest
    failed = table[(table["verdict"] == "failed") | (table["n_failed"] > 0)]
    for method, rows in failed.groupby("method", sort=False):
        notes = manifest["scenarios"][rows["scenario"].iloc[0]]["methods"][str(method)]
        log.warning(
            "%s: fits of %s failed: %s. Once the cause is fixed, --retry-failed runs them again.",
            manifest["name"],
            method,
            notes["failure_reason"].rstrip("."),
        )


def solve_size_problems(
    problems: Sequence[SizeProblem], resources: Resources, *, report: bool
) -> list[SampleSizes]:
    """Run all searches in one worker pool, and write each study's results."""
    require_distinct_names([problem.study.name for problem in problems])
    if crash_messages := compute_fits(problems, resources):
        raise ChildProcessError("; ".join(crash_messages))
    results = [problem.build_result() for problem in problems]
    for problem, result in zip(problems, results, strict=True):
        problem.write_result(result, report=report)
        _log_failures(result)
    log.info("Results are in %s.", ", ".join(str(problem.directory.path) for problem in problems))
    return results
