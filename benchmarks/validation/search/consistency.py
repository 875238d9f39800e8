"""Consistency: a method whose model contains the truth approaches it as n grows.

A method's O/E and slope are divided by the true model's on the same test patients, which removes
most of the test set's noise. The margins allow for the documented approximations: Efron's rule,
the logistic link on 12 intervals and, in the slope, shrinkage of the order 1/√events.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from benchmarks.validation.search.designs import Design
from benchmarks.validation.search.features import (
    EVALUATION_TIMES,
    FAST_METHODS,
    HORIZON,
    METHODS_WITHOUT_ENTRY,
    SLOW_METHODS,
    SOURCE_FILE,
    SOURCE_ROW_COUNT,
    Settings,
)
from benchmarks.validation.search.sequential import Discrepancy, Property
from benchmarks.validation.search.workspace import Workspace
from nnsurv_sim import metrics

TRAIN_COUNT, REDUCED_TRAIN_COUNT, TEST_COUNT = 6400, 1600, 1500
LOG_RATIO_MARGIN, LOG_SLOPE_MARGIN, RISK_ERROR_MARGIN = 0.03, 0.1, 0.01
SIZE_RATIO, ERROR_FRACTION = 16, 0.75
"""The fraction of the risk error at n/SIZE_RATIO that may remain at n. The √n rate leaves 0.25."""
NEGLIGIBLE_RISK_ERROR = 0.02
"""Below this error at n, the fit at n/SIZE_RATIO is skipped and the discrepancy is 0."""

MISSPECIFIED_UNDER = {
    method: traits.split()
    for methods, traits in [
        ("cox cox_interactions cox_lasso cox_stratified", "non_proportional nonlinear"),
        ("fine_gray", "non_proportional nonlinear competing"),
        ("cox_splines mlp_fs rbf_fs boosting splines_laa mlp_laa rbf_laa", "non_proportional"),
        ("splines_bj mlp_bj rbf_bj", "non_aft"),
        ("forest", "non_proportional non_positivity"),  # six intervals, recalibrated by Cox
        ("cox_saturated", "continuous"),
    ]
    for method in methods.split()
}
"""The traits under which a method's model does not contain the truth."""
BRESLOW_METHODS = {"fine_gray"}
"""Breslow's rule biases the effects under ties, so only the mean risk is checked there."""
PILOT_UNCHECKED_UNDER = {"dependent_censoring", "truncation"}
"""The traits under which the Aalen–Johansen estimate from time 0 is not the population's risk."""


def contains_truth(method: str, design: Design) -> bool:
    violated = design.traits & {"outcome_shift", *MISSPECIFIED_UNDER[method]}
    if "truncation" in design.traits and method in METHODS_WITHOUT_ENTRY:
        return False
    return not violated and not design.has_censoring_within_steps


def has_expensive_predictions(design: Design) -> bool:
    """A cumulative incidence takes time in proportion to the number of distinct event times."""
    has_ties = "ties" in design.traits and design.choices["source"] != "pilot"
    return "competing" in design.traits and not has_ties


def list_subjects(design: Design) -> list[str]:
    methods = [design.choices["method"]]
    if not has_expensive_predictions(design):
        methods = [*FAST_METHODS, "cox_stratified", "cox_saturated", *methods]
    subjects = ["true_model", *(m for m in dict.fromkeys(methods) if contains_truth(m, design))]
    if design.choices["source"] == "pilot" and design.traits.isdisjoint(PILOT_UNCHECKED_UNDER):
        subjects.append("learn_from")
    return subjects


def get_train_count(design: Design) -> int:
    is_expensive = design.choices["method"] in SLOW_METHODS or has_expensive_predictions(design)
    return REDUCED_TRAIN_COUNT if is_expensive else TRAIN_COUNT


def build_method(subject: str, design: Design) -> Settings:
    variants = {
        "cox_stratified": {"method": "cox", "label": subject, "strata": ["x2"]},
        "cox_saturated": {"method": "cox", "label": subject, "strata": design.observed_covariates},
    }
    return variants.get(subject, {"method": subject})


def build_settings(design: Design, subjects: Sequence[str]) -> Settings:
    """Methods are fitted to complete cases, and scored on test patients without missing values.

    That is consistent wherever missingness depends on the covariates alone.
    """
    methods = [build_method(name, design) for name in subjects if name in MISSPECIFIED_UNDER]
    data: Settings = {"n_train": get_train_count(design) if methods else 100, "n_test": TEST_COUNT}
    if "missing_values" in design.build_data() and design.choices["source"] != "pilot":
        data["test"] = {"missing_values": None}
        methods = [method | {"missing": "drop"} for method in methods]
    return {
        "data": data,
        "methods": ["true_model", *methods],
        "metrics": [
            {"metric": "observed_expected", "times": list(EVALUATION_TIMES)},
            "calibration_slope",
            "risk_error",
        ],
    }


def score_subjects(workspace: Workspace, subjects: Sequence[str], **sizes: int) -> pd.DataFrame:
    """Return the rows of replicates.csv by method."""
    settings = build_settings(workspace.design, subjects)
    settings["data"] |= sizes
    return workspace.run_simulation(settings).replicates.set_index("method")


def compare_mean_risks(
    subject: str, ratios: Sequence[float], event_count: float
) -> Iterator[Discrepancy]:
    for time, ratio in zip(EVALUATION_TIMES, ratios, strict=True):
        noise = np.sqrt(HORIZON / (time * event_count))
        yield Discrepancy(subject, f"log O/E at {time}", np.log(ratio), LOG_RATIO_MARGIN, noise)


def estimate_observed_risks(patients: pd.DataFrame) -> np.ndarray:
    """Return the Aalen–Johansen risks by EVALUATION_TIMES, from O/E for a constant prediction."""
    survival = np.full((len(patients), len(EVALUATION_TIMES)), 0.5)
    outcomes = patients["time"].to_numpy(), patients["event"].to_numpy()
    return 0.5 * np.asarray(metrics.observed_expected(*outcomes, survival, EVALUATION_TIMES))


@np.errstate(divide="ignore", invalid="ignore")
def measure(workspace: Workspace, subjects: Sequence[str]) -> Iterator[Discrepancy]:
    design = workspace.design
    typical_risk = design.parameters["typical_risk"]
    if "learn_from" in subjects:
        pilot_risks = estimate_observed_risks(pd.read_csv(workspace.directory / SOURCE_FILE))
        risks = estimate_observed_risks(workspace.generate_patients("train", 10 * SOURCE_ROW_COUNT))
        event_count = 10 * SOURCE_ROW_COUNT * typical_risk
        yield from compare_mean_risks("learn_from", pilot_risks / risks, event_count)

    scores = score_subjects(workspace, subjects)
    ratios = scores[[f"observed_expected_{time}" for time in EVALUATION_TIMES]]
    log_slopes = np.log(scores["calibration_slope"])
    if "true_model" in subjects:
        noise = 1 / np.sqrt(TEST_COUNT * typical_risk)
        log_ratio, log_slope = np.log(ratios.loc["true_model"].iloc[-1]), log_slopes["true_model"]
        yield Discrepancy("true_model", "log O/E", log_ratio, LOG_RATIO_MARGIN, 1.5 * noise)
        yield Discrepancy("true_model", "log slope", log_slope, LOG_SLOPE_MARGIN, 3 * noise)

    methods = [name for name in subjects if name in MISSPECIFIED_UNDER]
    train_count = get_train_count(design)
    event_count = train_count * typical_risk
    for name in methods:
        yield from compare_mean_risks(
            name, ratios.loc[name] / ratios.loc["true_model"], event_count
        )

    if "ties" in design.traits:
        methods = [name for name in methods if name not in BRESLOW_METHODS]
    errors = scores["risk_error"][methods]
    remaining_errors = 0 * errors
    if inexact := list(errors.index[errors > NEGLIGIBLE_RISK_ERROR]):
        small = score_subjects(workspace, inexact, n_train=train_count // SIZE_RATIO)
        # A small sample that cannot be fitted counts as the largest possible error.
        small_errors = small["risk_error"][inexact].fillna(1)
        remaining_errors[inexact] = errors[inexact] - ERROR_FRACTION * small_errors
    noise = 2 / np.sqrt(event_count)
    for name in methods:
        log_slope = log_slopes[name] - log_slopes["true_model"]
        yield Discrepancy(name, "log slope", log_slope, round(LOG_SLOPE_MARGIN + noise, 2), noise)
        statistic = f"risk error at n minus {ERROR_FRACTION} of that at n/{SIZE_RATIO}"
        value = remaining_errors[name]
        yield Discrepancy(name, statistic, value, RISK_ERROR_MARGIN, 0.005, is_one_sided=True)


CONSISTENCY = Property("consistency", list_subjects, measure, build_settings)
