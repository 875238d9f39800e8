"""Identity of the two paths: patients read from files score as they do against the truth.

Discrepancies are in standard errors of the table's own confidence interval. Where some patients
cannot be followed to the horizon, a table's estimand leaves them out, so only the ranking of the
two methods is compared.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from benchmarks.validation.search.designs import Design
from benchmarks.validation.search.features import HORIZON, Settings
from benchmarks.validation.search.sequential import Discrepancy, Property
from benchmarks.validation.search.workspace import Workspace

TRAIN_COUNT, TEST_COUNT, TABLE_REPLICATE_COUNT = 300, 1200, 2
ANTOLINI_TEST_COUNT = 200
"""Every bootstrap resample of `antolini_c` takes time quadratic in the test set's size."""
PARTITIONS, FOLD_COUNT = ("cross_validation", "leave_one_group_out"), 3
MARGIN = 1.0
PAIRED_NOISE, RESAMPLED_NOISE = 0.75, 2.5
"""With `test_file` both paths fit and score the same rows; otherwise they draw different ones."""
TRUTH_METRICS = {"uncensored_c", "risk_error", "survival_error"}
UNRANKED_METRICS = {"observed_expected", "calibration_slope", "cox_calibration_slope", "ici"}
"""The sign of a difference in these need not carry over to a subpopulation."""


def list_subjects(design: Design) -> list[str]:
    return [] if design.has_censoring_within_steps else [design.choices["method"]]


def list_table_metrics(design: Design) -> list[str]:
    return [metric for metric in design.metrics if metric not in TRUTH_METRICS]


def build_settings(design: Design, subjects: Sequence[str]) -> Settings:
    """The reference is a Cox model without the last covariate."""
    reduced_model = {"method": "cox", "label": "reduced", "terms": design.observed_covariates[:-1]}
    test_count = ANTOLINI_TEST_COUNT if "antolini_c" in design.metrics else TEST_COUNT
    if design.choices["table"] in PARTITIONS:
        test_count = TRAIN_COUNT // (FOLD_COUNT - 1)
    return {
        "data": {"n_train": TRAIN_COUNT, "n_test": test_count},
        "methods": [
            *({"method": name} | design.method_options for name in subjects),
            reduced_model,
        ],
        "metrics": list_table_metrics(design),
        "references": [reduced_model["label"]],
    }


def convert_to_export(workspace: Workspace, table: Settings) -> Settings:
    """Rewrite a table with timestamps and causes as text, and return the keys that read it."""
    path = workspace.directory / table["file"]
    patients = pd.read_csv(path, float_precision="round_trip")
    start = pd.Timestamp("1950-01-01 09:30") + pd.to_timedelta(patients.index % 365, unit="D")
    end = start + pd.to_timedelta(patients.pop("time").clip(upper=1e6), unit="h").dt.round("ms")
    patients["event"] = [f"C{code}" if code else "" for code in patients["event"]]
    patients.assign(start=start, end=end).to_csv(path, index=False)
    codes = {"competing_value": [f"C{code}" for code in table.get("competing_value", [])]}
    if (patients["event"] == "").any():  # otherwise `other_codes` is refused
        pooled: Settings = {"other_codes": "competing"} if codes["competing_value"] else {}
        codes = {"competing_value": [], "censored_value": [""]} | pooled
    time = {"start": "start", "end": "end", "unit": "hours"}
    return table | codes | {"time": time, "event_value": "C1"}


def write_tables(workspace: Workspace, train_count: int, test_count: int) -> Settings:
    """Write the patients in the layout that the feature `table` names, and return its `data`."""
    layout = workspace.design.choices["table"]
    train = workspace.generate_patients("train", train_count * (2 if layout == "subsamples" else 1))
    test = workspace.generate_patients("test", test_count)
    if layout in PARTITIONS:
        patients = pd.concat([train, test])
        table = workspace.write_table(patients, "cohort.csv") | {"resampling": layout}
        if layout == "cross_validation":
            table["folds"] = FOLD_COUNT
        else:
            hospitals = [f"H{row % FOLD_COUNT}" for row in range(len(patients))]
            workspace.write_table(patients.assign(hospital=hospitals), table["file"])
            table["group"] = "hospital"
    elif layout in ("splits", "export"):
        table = workspace.write_table(pd.concat([train, test]), "cohort.csv")
        if layout == "export":
            table = convert_to_export(workspace, table)
        table["test_fraction"] = test_count / (train_count + test_count)
    else:
        table = workspace.write_table(train, "train.csv")
        table["test_file"] = workspace.write_table(test, "test.csv")["file"]
    if layout == "subsamples":
        table["n_train"] = train_count
    # Simulated rows are independent, even where discrete columns make many of them equal.
    return {"group": "none", "horizon": HORIZON} | table


@np.errstate(divide="ignore", invalid="ignore")
def measure(workspace: Workspace, subjects: Sequence[str]) -> Iterator[Discrepancy]:
    design, [subject] = workspace.design, subjects
    settings = build_settings(design, subjects)
    simulated = workspace.run_simulation(settings)
    is_paired = design.choices["table"] == "test_file"
    replicate_count = 1 if is_paired else TABLE_REPLICATE_COUNT
    noise = PAIRED_NOISE if is_paired else RESAMPLED_NOISE
    data = write_tables(workspace, TRAIN_COUNT, settings["data"]["n_test"])
    table = workspace.run_study(settings | {"data": data, "replicates": replicate_count})

    has_same_estimand = "non_positivity" not in design.traits
    if has_same_estimand:
        means = table.summary.merge(simulated.summary, on=["method", "metric"], suffixes=("", "_0"))
        for row in means.itertuples():
            value = np.divide(row.mean - row.mean_0, row.se) if row.mean != row.mean_0 else 0
            statistic = f"{row.metric} of {row.method}, table minus simulated, in SEs"
            yield Discrepancy(subject, statistic, value, MARGIN, noise)
    for row in table.comparisons.merge(
        simulated.comparisons, on=["method", "reference", "metric"], suffixes=("", "_0")
    ).itertuples():
        if has_same_estimand:
            change = row.difference - row.difference_0
            statistic = f"difference in {row.metric}, table minus simulated, in SEs"
            yield Discrepancy(
                subject, statistic, change and np.divide(change, row.se), MARGIN, noise
            )
        elif row.metric not in UNRANKED_METRICS:
            reversal = -np.sign(row.difference_0) * row.difference
            statistic = f"difference in {row.metric} against the simulated ranking, in SEs"
            value = reversal and np.divide(reversal, row.se)
            yield Discrepancy(subject, statistic, value, MARGIN, noise, is_one_sided=True)


IDENTITY = Property("identity", list_subjects, measure, build_settings)
