"""Usage: python -m benchmarks.tuning.search -m METHOD CONSTANT..."""

import click

from benchmarks.tuning.evaluation import get_constant, pass_evaluator, report_gain


def list_neighbours(value, factor):
    """Return `value` divided and multiplied by `factor`; an integer changes by at least 1."""
    if isinstance(value, int):
        lower, upper = min(round(value / factor), value - 1), max(round(value * factor), value + 1)
        return [neighbour for neighbour in (lower, upper) if neighbour > 0]
    return [float(f"{neighbour:.3g}") for neighbour in (value / factor, value * factor)]


def search_constants(evaluator, values, factor, max_passes, min_z):
    """Coordinate search from `values`; a step must gain more than `min_z` standard errors."""
    baseline = evaluator.score(values)
    for _ in range(max_passes):
        previous = values
        for path in previous:
            for neighbour in list_neighbours(values[path], factor):
                candidate = values | {path: neighbour}
                scores = evaluator.score(candidate)
                gain, standard_error = report_gain(f"{path} = {neighbour}", scores, baseline)
                if gain > min_z * standard_error:
                    values, baseline = candidate, scores
                    break
        if values == previous:
            break
    return values


@click.command(context_settings={"show_default": True})
@pass_evaluator
@click.argument("constants", nargs=-1, required=True)
@click.option("--factor", type=click.FloatRange(1, min_open=True), default=1.5, help="Step ratio.")
@click.option("--max-passes", default=5, help="Maximum passes over the constants.")
@click.option("--min-z", default=2.0, help="Minimum gain of a step, in standard errors.")
def main(evaluator, constants, factor, max_passes, min_z):
    """Search CONSTANTS, each `package.module.NAME`, for the highest mean test C.

    The gains of selected steps are biased upwards: confirm them with benchmarks.tuning.ablate on
    other designs (--first).
    """
    current = {path: get_constant(path) for path in constants}
    for path, value in search_constants(evaluator, current, factor, max_passes, min_z).items():
        click.echo(f"{path}: {current[path]} -> {value}")


if __name__ == "__main__":
    main()
