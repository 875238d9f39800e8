"""python -m benchmarks.validation [PART ...]. The exit status is 1 if any check fails."""

import sys
from importlib import import_module

import click
from threadpoolctl import threadpool_limits

PARTS = (
    "true_model",
    "curves",
    "simulated",
    "real_data",
    "harder_data",
    "missing_values",
    "partitions",
    "registry",
    "sizes",
    "pilot_sizes",
    "validation_sizes",
    "search",
)


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
def main(parts: tuple[str, ...]) -> None:
    """Check intervals, metrics and curves against known truths. Default: every part."""
    passed = []
    for name in parts or PARTS:
        part = import_module(f"benchmarks.validation.{name}")
        click.echo(f"\n{name}: {(part.__doc__ or '').splitlines()[0]}")
        with threadpool_limits(1):
            for check in part.run_checks():
                click.echo(check)
                passed.append(check.passed)
    click.echo(f"\n{sum(passed)} of {len(passed)} checks are within their limits.")
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
