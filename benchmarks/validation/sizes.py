"""Coverage of the confidence interval from `size`, against a brute-force grid of ordinary runs."""

from collections.abc import Iterator

import numpy as np
from numpy.polynomial import Polynomial

from benchmarks.validation.checks import Check, check_coverage
from benchmarks.validation.populations import POPULATION
from benchmarks.validation.studies import build_study, make_temporary_directory, run_fits
from nnsurv_sim import size_study
from nnsurv_sim.core.data import Floats
from nnsurv_sim.results.records import METRIC

GRID = np.array([100, 120, 145, 175])
MIN_SLOPE, MAX_RISK_ERROR, ASSURANCE = 0.9, 0.085, 0.8
PRECISION = 0.15  # three times the default, so that a search needs a ninth of the fits
MAX_BIAS = 0.05


def run_checks(searches: int = 200, replicates: int = 2500) -> Iterator[Check]:
    data = POPULATION | {"n_test": 5000}
    design = {"replicates": replicates, "data": data, "vary": {"n_train": GRID.tolist()}}
    fits = run_fits(design | {"methods": ["cox"], "metrics": ["calibration_slope", "risk_error"]})
    slopes, errors = (fits[METRIC + name][:, 0] for name in ("calibration_slope", "risk_error"))
    targets = [
        ("calibration_slope >=", MIN_SLOPE, None, slopes.mean(axis=1)),
        ("risk_error <=", MAX_RISK_ERROR, ASSURANCE, np.quantile(errors, ASSURANCE, axis=1)),
    ]
    for relation, bound, assurance, values in targets:
        target, curve = f"{relation} {bound}", Polynomial.fit(np.log(GRID), values, 2)
        truth, (sizes, confirmations) = (
            _find_root(curve - bound),
            _run_searches(target, assurance, searches),
        )
        name = f"{target} " + (f"in {assurance:.0%} of samples" if assurance else "on average")
        yield check_coverage(f"{name}, at {truth:.0f}", tuple(np.log(sizes)), np.log(truth))
        ratio = np.median(sizes[0]) / truth
        yield Check(f"{name}: median over the grid's", ratio, 1 - MAX_BIAS, 1 + MAX_BIAS)
        yield check_coverage(f"{name}: the check", tuple(confirmations), curve(np.log(sizes[0])))


def _find_root(curve: Polynomial) -> float:
    """Return the size at which `curve`, a parabola in log size, is zero; NaN outside the grid."""
    log_sizes = np.linspace(*np.log(GRID[[0, -1]]))
    increasing = curve(log_sizes) * np.sign(curve(log_sizes[-1]) - curve(log_sizes[0]))
    return float(np.exp(np.interp(0, increasing, log_sizes, left=np.nan, right=np.nan)))


def _run_searches(target: str, assurance: float | None, searches: int) -> Floats:
    """Return the sizes and their checks on new replicates, with shape (2, 3, searches).

    The middle axis is (estimate, low, high). Scenarios that differ in an unused constant get
    independent data.
    """
    data = POPULATION | {"n_train": 100, "constants": {"search": 0}}
    design = {"data": data, "vary": {"constants.search": list(range(searches))}, "methods": ["cox"]}
    search_options = {"assurance": assurance, "precision": PRECISION, "smallest": 30}
    with make_temporary_directory() as directory:
        study = build_study(design, directory)
        sizes = size_study(
            study, target, directory, 1, report=False, progress=False, **search_options
        )
    columns = ["n", "ci_low", "ci_high", "check", "check_low", "check_high"]
    return sizes.sample_size[columns].to_numpy(float, na_value=np.nan).T.reshape(2, 3, -1)
