"""python -m benchmarks.validation.search. The exit status is 1 if any property fails."""

import sys
import time

import click
from threadpoolctl import threadpool_limits

from benchmarks.validation.search.designs import (
    DEFAULT_DESIGN_COUNT,
    DEFAULT_SEED,
    Design,
    list_designs,
    measure_pair_coverage,
)
from benchmarks.validation.search.runner import PROPERTY_NAMES, Search


@click.command()
@click.option("--seed", type=click.IntRange(0), default=DEFAULT_SEED, show_default=True)
@click.option(
    "--designs",
    "design_count",
    type=click.IntRange(1),
    default=DEFAULT_DESIGN_COUNT,
    show_default=True,
)
@click.option(
    "--property",
    "property_names",
    type=click.Choice(PROPERTY_NAMES),
    multiple=True,
    help="Check only this property; may be repeated.",
)
@click.option(
    "--replay",
    type=Design.parse,
    metavar="DESIGN",
    help='Check one design instead, such as "seed=7 ties=coarse competing=one".',
)
def main(
    seed: int, design_count: int, property_names: tuple[str, ...], replay: Design | None
) -> None:
    """Check consistency, path identity, invariance and null verdicts on random designs."""
    designs = [replay] if replay else list_designs(seed, design_count)
    coverage = measure_pair_coverage(designs)
    click.echo(f"{len(designs)} designs cover {coverage:.1%} of the pairs of feature levels.")
    start_time = time.process_time()
    with threadpool_limits(1):
        checks = list(Search(designs, property_names or PROPERTY_NAMES, click.echo).run())
    click.echo("\n".join(map(str, checks)))
    click.echo(f"{(time.process_time() - start_time) / len(designs):.1f} CPU seconds per design.")
    sys.exit(not all(check.passed for check in checks))


if __name__ == "__main__":
    main()
