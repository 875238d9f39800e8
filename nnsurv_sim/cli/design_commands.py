"""The commands for writing a design: init, methods, check and generate."""

import json
import logging
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import click

from nnsurv_sim.cli.options import PATH, add_override_options, load_studies, seed_option
from nnsurv_sim.core.errors import InputError, describe_unknown_name

if TYPE_CHECKING:
    from nnsurv_sim.design.scenarios import Scenario
    from nnsurv_sim.design.study import Study

log = logging.getLogger(__name__)

SCHEMA_FILE_NAME = "design.schema.json"


@click.command()
@click.argument("directory", metavar="[DIR]", default=".", type=PATH)
def init(directory: Path) -> None:
    """Copy the bundled designs to DIR/configs/, with a schema for editors. Overwrites nothing."""
    from nnsurv_sim.design.schema import build_design_schema

    package = Path(__file__).parents[1]
    # A wheel has configs/ inside the package; a checkout has it beside the package.
    bundled_directory = (
        package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    )
    files = sorted(p for p in bundled_directory.rglob("*") if p.is_file() and p.suffix != ".pyc")
    contents = {source.relative_to(bundled_directory): source.read_bytes() for source in files}
    contents[Path(SCHEMA_FILE_NAME)] = json.dumps(
        build_design_schema(), separators=(",", ":")
    ).encode()
    copied_count = 0
    for name, content in contents.items():
        target = directory / "configs" / name
        if target.exists() or target.is_symlink():
            continue
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(content)
        except OSError as error:
            raise InputError(f"{target}: cannot write here: {error.strerror}") from None
        copied_count += 1
    skipped_note = (
        f", and left {len(contents) - copied_count} that were there"
        if copied_count < len(contents)
        else ""
    )
    log.info("Copied %s files to %s%s.", copied_count, directory / "configs", skipped_note)
    log.info("An editor can complete and check a design's keys from %s there.", SCHEMA_FILE_NAME)
    log.info("Next: nnsurv-sim run %s", directory / "configs" / "design3.yaml")


@click.command()
def methods() -> None:
    """List methods and metrics, with their options and defaults."""
    from nnsurv_sim.cli.method_list import format_method_list

    click.echo(format_method_list())


@click.command()
@click.argument("designs", metavar="DESIGN...", nargs=-1, required=True, type=PATH)
@add_override_options
@click.option(
    "--mcse",
    type=click.FloatRange(1e-9, 1),
    default=0.001,
    show_default=True,
    metavar="X",
    help="Say how many replicates this MCSE needs.",
)
def check(designs: tuple[Path, ...], mcse: float, **overrides: Any) -> None:
    """Validate designs and preview each scenario from a short pilot."""
    from nnsurv_sim.workflow.check import DesignCheck

    for design_check in [DesignCheck(study) for study in load_studies(designs, **overrides)]:
        preview, warnings = design_check.run_pilot(mcse)
        for message in design_check.plan.get_messages():
            log.warning("%s", message)
        click.echo(preview)
        for warning in warnings:
            log.warning("Warning: %s.", warning.rstrip("."))


@click.command()
@click.argument("design", type=PATH)
@click.option(
    "--replicate",
    type=click.IntRange(1, 2**31 - 1),
    required=True,
    metavar="R",
    help="Counted from 1.",
)
@click.option("--scenario", metavar="S", help="Its name in the tables, or its number from 1.")
@click.option("--split", type=click.Choice(["train", "test"]), default="train", show_default=True)
@seed_option
@click.option("-o", "--output", type=PATH, metavar="FILE", help="[default: standard output]")
def generate(
    design: Path,
    replicate: int,
    scenario: str | None,
    split: Literal["train", "test"],
    seed: int | None,
    output: Path | None,
) -> None:
    """Write the data that one replicate uses, as CSV."""
    from nnsurv_sim.results.tables import write_csv

    [study] = load_studies([design], seed=seed)
    if output and output.resolve() in {Path(p).resolve() for p in (design, *study.list_files())}:
        raise InputError(f"-o {output} would overwrite a file that the design needs")
    source = study.prepare_source(select_scenario(study, scenario))
    table = source.build_table(replicate, split)
    for message in source.messages:
        log.warning("%s", message)
    try:
        write_csv(table, output or sys.stdout.buffer)
    except OSError as error:
        if not output:
            raise
        raise InputError(f"{output}: cannot write here: {error.strerror or error}") from None


def select_scenario(study: "Study", user_input: str | None) -> "Scenario":
    """Look up `--scenario` by name or by 1-based number; optional if the study has one scenario."""
    by_name = {scenario.name: scenario for scenario in study.scenarios}
    by_number = {str(number): scenario for number, scenario in enumerate(study.scenarios, 1)}
    if user_input is None and len(by_name) == 1:
        return study.scenarios[0]
    if user_input and (scenario := by_name.get(user_input) or by_number.get(user_input)):
        return scenario
    usage_hint = (
        f"give a number from 1 to {len(by_name)}, or a name such as {study.scenarios[0].name!r}"
    )
    cause = (
        usage_hint
        if user_input is None or user_input.isdecimal()
        else describe_unknown_name("scenario", user_input, by_name)
    )
    raise InputError(f"{study.path}: --scenario: {cause}")


COMMANDS = (init, methods, check, generate)
