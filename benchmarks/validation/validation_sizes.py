"""The size of a validation sample, against brute force and Riley et al.'s published example."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.validation.checks import Check
from benchmarks.validation.studies import build_study, make_temporary_directory, run_fits
from nnsurv_sim import size_study
from nnsurv_sim.results.records import METRIC

WIDTH_PER_SE = 2 * 1.96

# Recurrent venous thromboembolism, from Riley et al. (2022), Statistics in Medicine 41:1280. The
# figures are in their code: github.com/gscollins1973/Validation_Survival_Sample_Size, at 042ac62.
# Their linear predictor has the mean 4.6, variance 0.65, skewness −0.5 and kurtosis 5; here it is
# the Johnson SU distribution with those moments.
RILEY_POPULATION = {
    "covariates": {
        "z": {"distribution": "normal"},
        "lp": {"expression": "4.985 + 1.314*(exp((z-0.492)/1.941) - exp((0.492-z)/1.941))/2"},
    },
    "log_hazard": "lp",
    "baseline": {"distribution": "exponential", "scale": 1 / 0.00051},
    "censoring": {"distribution": "exponential", "scale": 1 / 0.418, "end_time": 3},
    "horizon": 3,
}
RILEY_SIZE, RILEY_C_SE, RILEY_SLOPE_SE = 3600, 0.01426, 0.10292

COMPETING_POPULATION = {
    "covariates": {"x": {"distribution": "normal", "count": 3}},
    "log_hazard": "0.6*x1 + 0.3*x2",
    "competing": {"death": {"log_hazard": "0.4*x3"}},
    "censoring": {"distribution": "exponential", "proportion": 0.3},
    "horizon": 0.7,
}
WIDTHS = {"harrell_c": 0.08, "calibration_slope": 0.5, "observed_expected": 0.2}


def run_checks(replicates: int = 2000) -> Iterator[Check]:
    size = _find_size(RILEY_POPULATION, "harrell_c", round(WIDTH_PER_SE * RILEY_C_SE, 4))
    yield Check("harrell_c: size over Riley et al.'s 3,600", size / RILEY_SIZE, 0.9, 1.1)
    # Their slope is another estimator than calibration_slope, so each is checked on its own.
    ratio = estimate_pseudo_value_slope_error() / RILEY_SLOPE_SE
    yield Check("pseudo-value slope: standard error over Riley et al.'s", ratio, 0.95, 1.05)
    width = round(WIDTH_PER_SE * RILEY_SLOPE_SE, 4)
    yield _check_width("Riley et al.", RILEY_POPULATION, "calibration_slope", width, replicates)
    for metric, width in WIDTHS.items():
        yield _check_width("competing risks", COMPETING_POPULATION, metric, width, replicates)


def _check_width(name: str, data: dict[str, Any], metric: str, width: float, count: int) -> Check:
    """Compare `width` with the spread of `count` independent test sets of the size found."""
    size = _find_size(data, metric, width)
    design = {"data": data | {"n_train": 20, "n_test": size}, "methods": ["true_model"]}
    values = run_fits(design | {"metrics": [metric], "replicates": count})[METRIC + metric]
    ratio = WIDTH_PER_SE * np.std(values, ddof=1) / width
    return Check(f"{metric}, {name}: width at {size:,}, over {width}", ratio, 0.94, 1.06)


def estimate_pseudo_value_slope_error(patient_count: int = 200_000) -> float:
    """Return the standard error, at RILEY_SIZE, of least squares on pseudo-values (cloglog link).

    It is the sandwich estimate at the true slope, with pseudo-values from the influence function
    of the Kaplan–Meier estimate.
    """
    data = RILEY_POPULATION | {"n_train": 20, "n_test": patient_count}
    with make_temporary_directory() as directory:
        study = build_study({"data": data, "methods": ["true_model"]}, directory)
        sample = study.prepare_source(study.scenarios[0]).generate_replicate(1)
    order = np.argsort(sample.test.time)
    survival = sample.test_truth.prediction.predict_incidence_complement_at(3.0)[order]
    at_risk = np.arange(patient_count, 0, -1)
    hazard = sample.test.event[order] / at_risk
    influence = patient_count * (hazard - np.cumsum(hazard / at_risk))
    residual = survival - np.prod(1 - hazard) * (1 - influence)
    cumulative_hazard = -np.log(survival)
    predictors = np.array([np.ones(patient_count), np.log(cumulative_hazard)])
    gradient = predictors * survival * cumulative_hazard
    scores = np.linalg.solve(gradient @ gradient.T, gradient * residual)
    return float(np.sqrt(scores[1] @ scores[1] * patient_count / RILEY_SIZE))


def _find_size(data: dict[str, Any], metric: str, width: float) -> int:
    with make_temporary_directory() as directory:
        study = build_study({"data": data | {"n_train": 20}, "methods": ["true_model"]}, directory)
        target = f"ci_width({metric}) <= {width}"
        sizes = size_study(study, target, directory, 1, report=False, progress=False)
    return int(sizes.sample_size["n"][0])
