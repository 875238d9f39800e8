"""Invariance: recoding the data changes no prediction beyond the method's own random noise.

A method is fitted twice to the original data and once to the recoded data, each time with another
seed. Under invariance the three fits are exchangeable, so the mean absolute change in risk from
recoding has the same expectation as that from reseeding.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pandas as pd

from benchmarks.validation.search.designs import Design
from benchmarks.validation.search.features import (
    FAST_METHODS,
    HORIZON,
    METHODS_WITHOUT_ENTRY,
    Settings,
)
from benchmarks.validation.search.sequential import Discrepancy, Property
from benchmarks.validation.search.workspace import Workspace, get_covariates, predict_risks
from nnsurv_sim import metrics

TRAIN_COUNT, TEST_COUNT = 300, 100
RISK_MARGIN, METRIC_MARGIN = 0.001, 1e-6
DAYS_PER_YEAR = 365.25
CURVE_METRICS = ("brier_score", "ipa", "observed_expected", "calibration_slope", "ici")


def reverse_signs(patients: pd.DataFrame) -> pd.DataFrame:
    return patients.assign(**-get_covariates(patients).select_dtypes("number"))


def change_units(patients: pd.DataFrame) -> pd.DataFrame:
    covariates = 1000 * get_covariates(patients).select_dtypes("number") + 2000
    return patients.assign(**covariates, **DAYS_PER_YEAR * patients.filter(["time", "entry"]))


def rename_levels(patients: pd.DataFrame) -> pd.DataFrame:
    """Give the levels names that sort in reverse, which changes the reference level."""
    renamed = patients.copy()
    for name, column in patients.select_dtypes("category").items():
        names = [f"level{index}" for index in range(len(column.cat.categories))]
        renamed[name] = column.cat.rename_categories(names[::-1]).cat.reorder_categories(names)
    return renamed


TRANSFORMATIONS: dict[str, Callable[[pd.DataFrame], pd.DataFrame]] = {
    "sign": reverse_signs,
    "units": change_units,
    "row_order": lambda patients: patients.sort_values(["event", "time"], ascending=False),
    "column_order": lambda patients: patients.iloc[:, ::-1],
    "level_names": rename_levels,
}
"""By level of the feature `transformation`. Each keeps the index of the rows."""


def list_subjects(design: Design) -> list[str]:
    excluded = METHODS_WITHOUT_ENTRY if "truncation" in design.traits else ()
    methods = [name for name in FAST_METHODS if name not in excluded]
    return [*dict.fromkeys([*methods, design.choices["method"]]), "metrics"]


def build_settings(design: Design, subjects: Sequence[str]) -> Settings:
    methods = ["cox" if subject == "metrics" else subject for subject in subjects]
    return {
        "data": {"n_train": TRAIN_COUNT, "n_test": TEST_COUNT},
        "methods": [{"method": name} | design.method_options for name in dict.fromkeys(methods)],
    }


def compute_metrics(patients: pd.DataFrame, risks: np.ndarray, horizon: float) -> dict[str, float]:
    outcomes, survival = (
        (patients["time"].to_numpy(), patients["event"].to_numpy()),
        1 - risks[:, None],
    )
    scores = {
        name: getattr(metrics, name)(*outcomes, survival, [horizon]) for name in CURVE_METRICS
    }
    scores["net_benefit"] = metrics.net_benefit(
        *outcomes, survival, times=[horizon], thresholds=[0.2]
    )
    scores["auc"] = metrics.auc(*outcomes, risks, times=[horizon])
    scores["uno_c"] = metrics.uno_c(*outcomes, risks, horizon=horizon)
    scores["harrell_c"] = metrics.harrell_c(*outcomes, risks)
    return {name: np.ravel(score)[0] for name, score in scores.items()}


def measure(workspace: Workspace, subjects: Sequence[str]) -> Iterator[Discrepancy]:
    design, seed = workspace.design, 3 * workspace.seed
    transformation = design.choices["transformation"]
    time_unit = DAYS_PER_YEAR if transformation == "units" else 1
    patients = workspace.generate_patients("train", TRAIN_COUNT + TEST_COUNT)
    if patients["event"].head(TRAIN_COUNT).all():  # `fit` refuses causes 1 and 2 without any 0
        patients.loc[0, "event"] = 0
    recoded = TRANSFORMATIONS[transformation](patients)
    train, test = patients.head(TRAIN_COUNT), patients.tail(TEST_COUNT)
    recoded_train, recoded_test = recoded[recoded.index < TRAIN_COUNT], recoded.loc[test.index]
    for subject in subjects:
        if subject == "metrics":
            risks = predict_risks({"method": "cox"}, train, patients, seed)[:, -1]
            scores = compute_metrics(recoded, risks[recoded.index], HORIZON * time_unit)
            for name, expected in compute_metrics(patients, risks, HORIZON).items():
                change = abs(scores[name] - expected)
                yield Discrepancy(subject, f"change in {name}", change, METRIC_MARGIN, 0)
            continue
        method = {"method": subject} | design.method_options
        risks = predict_risks(method, train, test, seed)
        recoded_risks = predict_risks(method, recoded_train, recoded_test, seed + 1, time_unit)
        change, noise = np.abs(recoded_risks - risks).mean(), 0.0
        if change > RISK_MARGIN:  # otherwise the discrepancy is within its margin regardless
            noise = np.abs(predict_risks(method, train, test, seed + 2) - risks).mean()
        statistic = f"mean change in risk from {transformation}, beyond that from reseeding"
        yield Discrepancy(subject, statistic, change - noise, RISK_MARGIN, noise, is_one_sided=True)


INVARIANCE = Property("invariance", list_subjects, measure, build_settings)
