"""Paired comparison of tuning settings on the drawn designs."""

import functools
import json
import pickle
import pkgutil
import sys
import tempfile
from pathlib import Path

import click
import numpy as np

from benchmarks.drawn_designs import FIRST_HELD_OUT, draw_complex_design
from benchmarks.measuring import generate_drawn_replicates, measure_command
from benchmarks.tuning.worker import PACKAGE
from nnsurv_sim.runner.environment import SINGLE_THREAD_ENVIRONMENT

FAILED_FIT_C = 0.5


def get_constant(path):
    """Return the current value of the numeric constant `package.module.NAME`."""
    try:
        value = pkgutil.resolve_name(f"{PACKAGE}.{path}")
    except (AttributeError, ValueError) as error:
        raise click.BadParameter(f"{path}: {error}") from None
    if not isinstance(value, int | float):
        raise click.BadParameter(f"{path} is not a number")
    return value


class Evaluator:
    """Scores `methods` on the same data sets and seeds under any settings."""

    def __init__(self, methods, numbers, **design_options):
        if numbers[-1] >= FIRST_HELD_OUT:
            raise click.BadParameter(f"design numbers from {FIRST_HELD_OUT:,} up are held out")
        self.methods = methods
        replicates = (generate_drawn_replicates(k, 1, **design_options)[0] for k in numbers)
        self.datasets = [
            [(split.covariates.values, split.time, split.event) for split in (r.train, r.test)]
            for r in replicates
        ]

    def score(self, constants, options=None):
        """Return the test C with shape (design_count, method_count); NaN for a failed fit."""
        for path in constants:
            get_constant(path)
        with tempfile.TemporaryDirectory() as directory:
            request = Path(directory, "request.pickle")
            request.write_bytes(
                pickle.dumps((self.datasets, self.methods, options or {}, constants))
            )
            command = sys.executable, "-m", "benchmarks.tuning.worker", request
            output = measure_command(*command, **SINGLE_THREAD_ENVIRONMENT).output
        return np.array(json.loads(output))


def report_gain(label, scores, baseline):
    """Print and return the mean paired gain in C over `baseline`, with its standard error."""
    filled, filled_baseline = np.nan_to_num([scores, baseline], nan=FAILED_FIT_C)
    gains = (filled - filled_baseline).mean(axis=1)
    mean, standard_error = gains.mean(), gains.std(ddof=1) / np.sqrt(len(gains))
    click.echo(
        f"{label}: gain in C {1e4 * mean:+.1f} (SE {1e4 * standard_error:.1f}) × 1e-4; "
        f"{np.count_nonzero(filled != filled_baseline)} of {scores.size} scores changed; "
        f"failed fits {np.isnan(baseline).sum()} -> {np.isnan(scores).sum()}"
    )
    return mean, standard_error


def pass_evaluator(command):
    """Add the options that select methods and designs, and pass `command` their `Evaluator`."""

    @click.option("-m", "--method", "methods", multiple=True, required=True, help="Repeatable.")
    @click.option("--first", type=click.IntRange(min=0), default=0, help="First design number.")
    @click.option("--designs", type=click.IntRange(min=2), default=960, help="Number of designs.")
    @click.option("--strength", default=1.0, help="Multiplier of all effects.")
    @click.option("--noise-covariates/--no-noise-covariates", default=True)
    @click.option(
        "--complex",
        "complex_size",
        type=click.Choice(["small", "large"]),
        help="Use the oblique and higher-order families instead, at these sample sizes.",
    )
    @functools.wraps(command)
    def run_command(methods, first, designs, strength, noise_covariates, complex_size, **arguments):
        numbers = range(first, first + designs)
        design_options = {"strength": strength, "noise_covariates": noise_covariates}
        if complex_size:
            is_large = complex_size == "large"
            design_options = {"draw_settings": draw_complex_design, "is_large": is_large}
        command(Evaluator(methods, numbers, **design_options), **arguments)

    return run_command
