"""The commands that compute or read stored results: run, submit, status, report and size."""

import logging
import sys
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from nnsurv_sim.cli.options import (
    MAX_SHARDS,
    PATH,
    add_override_options,
    fit_timeout_option,
    jobs_option,
    load_studies,
    no_report_option,
    out_option,
    parse_shard,
    quiet_option,
    saved_plan_option,
    seed_option,
    split_labels,
)
from nnsurv_sim.runner.environment import freeze_imported_objects

if TYPE_CHECKING:
    from nnsurv_sim.workflow.collect import CollectedResults

log = logging.getLogger(__name__)

SAMPLE_SIZE_RANGE = click.IntRange(2, 5_000_000)
dask_option = click.option(
    "--dask", metavar="ADDRESS", help="Use the workers of this Dask scheduler."
)
retry_failed_option = click.option(
    "--retry-failed", is_flag=True, help="Try failed fits again, on the same data."
)


@click.command()
@click.argument("designs", metavar="DESIGN...", nargs=-1, required=True, type=PATH)
@out_option
@jobs_option
@add_override_options
@click.option(
    "--shard",
    metavar="I/N",
    callback=parse_shard,
    help="Run only part I of N; `report` collects the parts.",
)
@dask_option
@click.option(
    "--mcse",
    type=click.FloatRange(min=0, min_open=True),
    metavar="X",
    help="Give each scenario the replicates that this MCSE needs, up to the design's number.",
)
@fit_timeout_option
@retry_failed_option
@no_report_option
@quiet_option
@saved_plan_option
def run(
    designs: tuple[Path, ...],
    out: Path,
    jobs: int | None,
    shard: tuple[int, int] | None,
    dask: str | None,
    mcse: float | None,
    fit_timeout: float | None,
    retry_failed: bool,
    no_report: bool,
    quiet: bool,
    saved_plan: bool,
    **overrides: Any,
) -> None:
    """Run or resume studies, and print their table."""
    if saved_plan and (not shard or mcse or any(value is not None for value in overrides.values())):
        raise click.UsageError("--saved-plan needs --shard, and its study cannot be changed")
    with freeze_imported_objects():
        from nnsurv_sim.runner.execution import Resources
        from nnsurv_sim.workflow import pending
        from nnsurv_sim.workflow import run as steps

    resources = Resources(jobs, dask, fit_timeout, progress=not quiet)
    shard_index, shard_count = shard or (None, None)
    if saved_plan:
        pending_work = [
            pending.load_pending_work(path, shard_index, shard_count) for path in designs
        ]
    else:
        studies = load_studies(designs, **overrides)
        pending_work = pending.find_pending_work(
            studies, out, shard_index, shard_count, retry_failed=retry_failed, mcse=mcse
        )
    if not shard:
        _print_table_and_exit(
            steps.run_and_collect(pending_work, out, resources, report=not no_report)
        )
    if not steps.compute_pending_fits(pending_work, resources):
        sys.exit(1)
    log.info(
        "Shard %s/%s is done. When all are, `nnsurv-sim report` makes the tables.",
        shard_index,
        shard_count,
    )


@click.command()
@click.argument("arguments", metavar="DESIGN... [-- SBATCH_OPTION...]", nargs=-1, required=True)
@click.option(
    "--shards",
    type=click.IntRange(1, MAX_SHARDS),
    required=True,
    metavar="N",
    help="Tasks in the array.",
)
@out_option
@click.option(
    "--cpus",
    type=click.IntRange(min=1),
    default=1,
    show_default=True,
    metavar="N",
    help="Cores for each task.",
)
@click.option("--time", metavar="T", help="Each job's time limit, such as 2:00:00.")
@click.option("--partition", metavar="P", help="Slurm's partition.")
@add_override_options
@fit_timeout_option
@click.option("--mcse", hidden=True)
@click.option("--dry-run", is_flag=True, help="Print the scripts; submit and write nothing.")
def submit(
    arguments: tuple[str, ...],
    shards: int,
    out: Path,
    cpus: int,
    time: str | None,
    partition: str | None,
    fit_timeout: float | None,
    mcse: str | None,
    dry_run: bool,
    **overrides: Any,
) -> None:
    """Submit a Slurm array and the job that collects it.

    Submitting again runs only what is missing. Options after `--` go to sbatch, as in
    `-- --mem=2G --account=biostat`.
    """
    from nnsurv_sim.runner.slurm import SlurmOptions
    from nnsurv_sim.workflow.submit import submit_studies

    designs = [Path(text) for text in takewhile(lambda text: text[:1] != "-", arguments)]
    if not designs:
        raise click.UsageError("name a design before the options for sbatch")
    if mcse:
        raise click.UsageError(
            "--mcse cannot work with shards; `check --mcse` gives the replicates"
        )
    slurm_options = SlurmOptions(
        shards, cpus, time, partition, arguments[len(designs) :], fit_timeout
    )
    click.echo(
        submit_studies(load_studies(designs, **overrides), out, slurm_options, dry_run=dry_run)
    )


@click.command()
@click.argument("directories", metavar="STUDY_DIR...", nargs=-1, required=True, type=PATH)
def status(directories: tuple[Path, ...]) -> None:
    """Count the finished, failed and missing fits. Exits 0 only if complete."""
    from nnsurv_sim.results.directory import StudyDirectory
    from nnsurv_sim.results.fits import Fits
    from nnsurv_sim.workflow.status import format_progress_table, list_study_errors

    is_successful = True
    for directory, plan in [
        (directory, directory.load_plan()) for directory in map(StudyDirectory, directories)
    ]:
        fits = Fits.load(plan, directory.store, status_only=True)
        errors = list_study_errors(fits)
        click.echo("\n".join([format_progress_table(fits), *errors]))
        is_successful &= not errors
    sys.exit(0 if is_successful else 1)


@click.command()
@click.argument("directories", metavar="STUDY_DIR...", nargs=-1, required=True, type=PATH)
@click.option(
    "--out",
    type=PATH,
    metavar="DIR",
    help="Where several studies are joined.  [default: the parent directory of the first]",
)
@no_report_option
@click.option(
    "--wait",
    type=click.IntRange(min=0),
    default=0,
    metavar="SECONDS",
    help="Wait up to this long for missing fits.",
)
@click.option("--by", metavar="METRIC", help="Judge by this stored metric, not the design's.")
@saved_plan_option
def report(
    directories: tuple[Path, ...],
    out: Path | None,
    no_report: bool,
    wait: int,
    by: str | None,
    saved_plan: bool,
) -> None:
    """Make tables and the report from stored work, with no fitting."""
    with freeze_imported_objects():
        from nnsurv_sim.results.directory import StudyDirectory
        from nnsurv_sim.results.plan import Plan
        from nnsurv_sim.workflow.collect import collect_stored_results

    if saved_plan:
        studies = [
            (StudyDirectory.from_submission_plan(path), Plan.load(path)) for path in directories
        ]
    else:
        studies = [
            (directory, directory.load_plan()) for directory in map(StudyDirectory, directories)
        ]
    _print_table_and_exit(
        collect_stored_results(studies, out, report=not no_report, wait=wait, by=by)
    )


class _MultiTargetCommand(click.Command):
    """Accept several values after one --target, recognised by their comparison operator."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        expanded: list[str] = []
        for argument in args:
            if expanded[-2:-1] == ["--target"] and {*argument} & {*"<>≤≥"} and argument[0] != "-":
                expanded.append("--target")
            expanded.append(argument)
        return super().parse_args(ctx, expanded)


@click.command(cls=_MultiTargetCommand)
@click.argument("designs", metavar="DESIGN...", nargs=-1, required=True, type=PATH)
@click.option(
    "--target",
    "targets",
    multiple=True,
    metavar="TEXT...",
    help="In quotes: 'calibration_slope >= 0.9' or 'ipa > cox' for a training sample, "
    "'ci_width(harrell_c) <= 0.05' for a validation sample.  [default: ipa >= 0.9 * true_model]",
)
@click.option(
    "--assurance",
    metavar="80%",
    help="The proportion of samples that must meet them.  [default: their mean must]",
)
@click.option("--methods", metavar="A,B", help="Size only these labels.")
@click.option(
    "--precision",
    default="5%",
    show_default=True,
    metavar="P",
    help="Relative precision of the size.",
)
@click.option(
    "--smallest",
    type=SAMPLE_SIZE_RANGE,
    default=50,
    show_default=True,
    metavar="N",
    help="Minimum sample size.",
)
@click.option(
    "--largest",
    type=SAMPLE_SIZE_RANGE,
    default=50_000,
    show_default=True,
    metavar="N",
    help="Maximum sample size.",
)
@out_option
@jobs_option
@seed_option
@dask_option
@fit_timeout_option
@retry_failed_option
@no_report_option
@quiet_option
def size(
    designs: tuple[Path, ...],
    targets: tuple[str, ...],
    assurance: str | None,
    methods: str | None,
    precision: str,
    smallest: int,
    largest: int,
    out: Path,
    jobs: int | None,
    seed: int | None,
    dask: str | None,
    fit_timeout: float | None,
    retry_failed: bool,
    no_report: bool,
    quiet: bool,
) -> None:
    """Find each method's smallest training or validation size that meets targets."""
    with freeze_imported_objects():
        from nnsurv_sim.design.loading import load_study
        from nnsurv_sim.report.sample_size import format_size_results
        from nnsurv_sim.runner.execution import Resources
        from nnsurv_sim.workflow.size import SizeProblem, parse_search_options, solve_size_problems

    search_options, labels = (
        parse_search_options(assurance, precision, smallest, largest),
        split_labels(methods),
    )
    studies = [load_study(path, default_n_train=smallest).override(seed=seed) for path in designs]
    problems = [
        SizeProblem(study, targets, labels, search_options, out, retry_failed=retry_failed)
        for study in studies
    ]
    resources = Resources(jobs, dask, fit_timeout, not quiet)
    results = solve_size_problems(problems, resources, report=not no_report)
    for result in results:
        for message in result.manifest["messages"]:
            log.warning("%s", message)
        click.echo(format_size_results(result))
    sys.exit(0 if all(result.is_successful for result in results) else 1)


def _print_table_and_exit(collected: "CollectedResults") -> NoReturn:
    from nnsurv_sim.report.text_tables import format_terminal_table

    click.echo(format_terminal_table(collected.tables))
    sys.exit(0 if collected.is_successful else 1)


COMMANDS = (run, submit, status, report, size)
