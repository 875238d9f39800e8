"""Coverage and bias of `size` under `learn_from`, over pilots drawn from known populations.

No constant was chosen on these populations. Each one's true size comes from `size` on the
population itself, which sizes.py checks against brute force.
"""

import math
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.validation.checks import Check
from benchmarks.validation.studies import build_study, make_temporary_directory
from nnsurv_sim import size_study

PILOT_SIZES = (300, 600)
MIN_COVERAGE, MAX_BIAS = 0.9, 0.1
# A pilot's error is far larger than this Monte Carlo error, which saves most of the fits.
PILOT_PRECISION, TRUTH_PRECISION = 0.15, 0.04

POPULATIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "correlated": (
        "calibration_slope >= 0.9",
        {
            "covariates": {"x": {"distribution": "normal", "count": 8}},
            "correlation": {"structure": "ar1", "rho": 0.4},
            "log_hazard": "0.4*x1 + 0.25*x3 - 0.3*x5 + 0.15*x8",
            "baseline": {"distribution": "weibull", "shape": 1.3},
            "censoring": {"distribution": "uniform", "proportion": 0.45},
        },
    ),
    "binary and noise": (
        "ipa >= 0.9 * true_model",
        {
            "from_summary": {
                **{"c_index": 0.7, "parameter_count": 7, "binary_count": 3, "noise_count": 2},
                **{"event_rate": 0.08, "mean_follow_up": 4, "correlation": 0.2},
            },
            "horizon": 5,
        },
    ),
    "skewed and curved": (
        "calibration_slope >= 0.9",
        {
            "covariates": {
                "x": {"distribution": "normal", "count": 4},
                "marker": {"distribution": "lognormal", "sdlog": 0.4},
                "treated": {"distribution": "bernoulli", "p": 0.4},
            },
            "log_hazard": "0.45*x1 + 0.08*x1^2 + 0.2*x2 + 0.7*log(marker) - 0.4*treated",
            "censoring": {"distribution": "exponential", "proportion": 0.6},
        },
    ),
    "strong": (
        "risk_error <= 0.04",
        {
            "covariates": {"x": {"distribution": "normal", "count": 5}},
            "log_hazard": "0.9*x1 - 0.5*x2 + 0.2*x3",
            "baseline": {"distribution": "weibull", "shape": 0.8},
            "censoring": {"distribution": "exponential", "proportion": 0.35},
        },
    ),
}


class Answer(NamedTuple):
    """One pilot's size and limits, over the true size. No size and no upper limit are infinite."""

    population: str
    pilot_size: int
    n: float
    low: float
    high: float
    uncorrected_n: float


def run_checks(pilots_per_population: int = 25) -> Iterator[Check]:
    yield from summarise_answers(list(generate_answers(pilots_per_population)))


def generate_answers(pilots_per_population: int) -> Iterator[Answer]:
    """Yield the answers with populations and pilot sizes interleaved, so any prefix is balanced."""
    sources, true_sizes = {}, {}
    for name, (target, data) in POPULATIONS.items():
        with make_temporary_directory() as directory:
            study = build_study({"data": data | {"n_train": 100}, "methods": ["cox"]}, directory)
            sources[name] = study.prepare_source(study.scenarios[0])
            true_sizes[name] = _find_size(study, target, TRUTH_PRECISION, directory)[0]
    for number, size, name in product(
        range(1, pilots_per_population + 1), PILOT_SIZES, POPULATIONS
    ):
        source = sources[name]
        pilot = source.with_sizes(size, 2, source.streams).build_table(size * 1000 + number)
        table = {"file": "pilot.csv", "time": "time", "event": "event"}
        data = {"learn_from": table | {"covariates": list(pilot)[2:]}, "horizon": source.horizon}
        design = {"data": data | {"n_train": 100}, "methods": ["cox"], "seed": number}
        with make_temporary_directory() as directory:
            pilot.to_csv(directory / "pilot.csv", index=False)
            study = build_study(design, directory)
            sizes = _find_size(study, POPULATIONS[name][0], PILOT_PRECISION, directory)
        yield Answer(name, size, *(value / true_sizes[name] for value in sizes))


def _find_size(study: Any, target: str, precision: float, directory: Path) -> list[float]:
    result = size_study(
        study, target, directory, 1, precision=precision, report=False, progress=False
    )
    row = result.sample_size[["n", "ci_low", "ci_high", "checked_n"]].astype(float).iloc[0]
    if result.sample_size["verdict"][0] == "unreachable":
        return [math.inf] * 4
    return row.fillna({"ci_low": 0}).fillna(math.inf).tolist()


def summarise_answers(answers: list[Answer]) -> Iterator[Check]:
    for size in PILOT_SIZES:
        n, low, high, uncorrected = np.array([a[2:] for a in answers if a.pilot_size == size]).T
        name, is_bounded = f"pilots of {size}", np.isfinite(high)
        factors = (np.median(limit[is_bounded] / n[is_bounded]) for limit in (low, high))
        note = "of {}; {} unbounded; median limits {:.2f} to {:.2f} times n".format(
            len(n), np.sum(~is_bounded), *factors
        )
        coverage = np.mean((low <= 1) & (high >= 1))
        yield Check(f"{name}: coverage of the true size", coverage, MIN_COVERAGE, 1, note)
        note = f"{np.median(uncorrected):.2f} before the bias correction"
        yield Check(
            f"{name}: median over the true size", np.median(n), 1 - MAX_BIAS, 1 + MAX_BIAS, note
        )
