"""The commands for using one model: fit and predict."""

import math
import sys
from pathlib import Path

import click

from nnsurv_sim.cli.design_commands import select_scenario
from nnsurv_sim.cli.options import PATH, load_studies, quiet_option, seed_option

MAX_TIMES = 1_000


@click.command()
@click.argument("design", type=PATH)
@click.option("--method", metavar="LABEL", help="Needed if the design has several methods.")
@click.option("-o", "--output", type=PATH, required=True, metavar="MODEL", help="The model file.")
@click.option(
    "--refits",
    type=click.IntRange(0, 10_000),
    default=50,
    show_default=True,
    metavar="N",
    help="Bootstrap refits. 0 skips them and cross-validation.",
)
@click.option("--scenario", metavar="S", help="Its name in the tables, or its number from 1.")
@seed_option
@quiet_option
def fit(
    design: Path,
    method: str | None,
    output: Path,
    refits: int,
    scenario: str | None,
    seed: int | None,
    quiet: bool,
) -> None:
    """Fit a method to a design's whole table; write MODEL and MODEL.html."""
    from nnsurv_sim.workflow.fit import fit_design

    if 0 < refits < 10:
        raise click.BadParameter("should be 0, or at least 10", param_hint="--refits")
    [study] = load_studies([design], seed=seed)
    fit_design(study, select_scenario(study, scenario), method, output, refits)


def _parse_times(ctx: click.Context, option: click.Parameter, text: str) -> list[float]:
    times = [click.FLOAT(part, option, ctx) for part in text.split(",")]
    if len(times) > MAX_TIMES or not all(0 <= time < math.inf for time in times):
        raise click.BadParameter(f"should be up to {MAX_TIMES:,} times of 0 or more, such as 1,5")
    return list(dict.fromkeys(times))


@click.command()
@click.argument("model", type=PATH)
@click.argument("table", type=PATH)
@click.option(
    "--times",
    required=True,
    callback=_parse_times,
    metavar="T,...",
    help="In the unit of the training table's times.",
)
@click.option("-o", "--output", type=PATH, metavar="FILE", help="[default: standard output]")
@click.option(
    "--entry",
    metavar="COLUMN|T",
    help="With left truncation, the entry times.  [default: the design's column]",
)
@click.option("--sheet", metavar="NAME", help="As the design's key, for TABLE.")
@click.option("--separator", metavar="C", help="Likewise.")
@click.option("--decimal", metavar="C", help="Likewise.")
@click.option("--encoding", metavar="NAME", help="Likewise.")
def predict(
    model: Path,
    table: Path,
    times: list[float],
    output: Path | None,
    entry: str | None,
    **file_keys: str | None,
) -> None:
    """Write each patient's risks under a saved model, as CSV."""
    from nnsurv_sim.model_file.storage import load_model
    from nnsurv_sim.results.tables import write_csv
    from nnsurv_sim.workflow.predict import check_output_path, predict_table

    if output:
        check_output_path(output, [model, table])
    given_keys = {key: value for key, value in file_keys.items() if value is not None}
    risks = predict_table(load_model(model), table, times, entry, given_keys)
    write_csv(risks, output or sys.stdout.buffer)


COMMANDS = (fit, predict)
