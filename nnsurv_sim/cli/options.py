"""Arguments and options that several commands share."""

import logging
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from nnsurv_sim.design.study import Study

F = TypeVar("F", bound=Callable[..., Any])

MAX_SHARDS = 100_000
PATH = click.Path(path_type=Path, readable=False)  # the loaders report unreadable paths

out_option = click.option(
    "--out",
    type=PATH,
    default="results",
    show_default=True,
    metavar="DIR",
    help="Output directory, with a subdirectory per study.",
)
seed_option = click.option(
    "--seed", type=click.IntRange(min=0), metavar="N", help="Override the design's seed."
)
no_report_option = click.option(
    "--no-report", is_flag=True, help="Write the tables only, without the report."
)
jobs_option = click.option(
    "-j",
    "--jobs",
    type=click.IntRange(1, 4096),
    metavar="N",
    help="Worker processes.  [default: all allocated CPUs]",
)
fit_timeout_option = click.option(
    "--fit-timeout",
    type=click.FloatRange(min=0, min_open=True),
    metavar="SECONDS",
    help="Kill a fit that takes longer, and count it as failed.",
)


def _apply_quiet(ctx: click.Context, option: click.Parameter, quiet: bool) -> bool:
    if quiet:
        logging.getLogger("nnsurv_sim").setLevel(logging.WARNING)
    return quiet


quiet_option = click.option(
    "-q",
    "--quiet",
    is_flag=True,
    callback=_apply_quiet,
    help="Show no progress or notes, only warnings.",
)
saved_plan_option = click.option(
    "--saved-plan", is_flag=True, help="The arguments are plans that `submit` saved."
)


def add_override_options(command: F) -> F:
    """Add --replicates, --seed and --methods, the keyword arguments of `load_studies`."""
    command = click.option("--methods", metavar="A,B", help="Keep only these labels.")(command)
    command = seed_option(command)
    return click.option(
        "--replicates",
        type=click.IntRange(min=1),
        metavar="N",
        help="Override the design's replicates.",
    )(command)


def split_labels(methods: str | None) -> list[str] | None:
    labels = None if methods is None else [s.strip() for s in methods.split(",") if s.strip()]
    if labels == []:
        raise click.BadParameter("name at least one label", param_hint="--methods")
    return labels


def load_studies(
    paths: Sequence[Path],
    replicates: int | None = None,
    seed: int | None = None,
    methods: str | None = None,
) -> "list[Study]":
    from nnsurv_sim.design.loading import load_study

    labels = split_labels(methods)
    return [
        load_study(path).override(replicates=replicates, seed=seed, methods=labels)
        for path in paths
    ]


def parse_shard(
    ctx: click.Context, option: click.Parameter, raw_value: str | None
) -> tuple[int, int] | None:
    if raw_value is None:
        return None
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", raw_value)
    if not match or not 1 <= int(match[1]) <= int(match[2]) <= MAX_SHARDS:
        raise click.BadParameter(
            f"{raw_value!r} is not I/N, such as 3/10, "
            f"with I from 1 to N and N at most {MAX_SHARDS:,}"
        )
    return int(match[1]), int(match[2])
