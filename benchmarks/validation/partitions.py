"""Confidence intervals of cross-validation, subgroups and held-out centres, over many cohorts."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from benchmarks.validation.checks import Check, check_coverage
from benchmarks.validation.studies import make_temporary_directory, run_fits
from nnsurv_sim import make_method
from nnsurv_sim.metrics import harrell_c
from nnsurv_sim.results.summary import make_tables
from nnsurv_sim.results.tables import Tables

CENTRE_COUNT, CENTRE_SIZE, FOLD_COUNT = 8, 80, 5
COVARIATES = ["x1", "x2", "sex"]


def draw_patients(rng: np.random.Generator, count: int, strength: float = 1.0) -> pd.DataFrame:
    x1, x2, sex = rng.normal(size=count), rng.normal(size=count), rng.integers(2, size=count)
    log_hazard = strength * (0.7 * x1 + 0.4 * x2) + 0.3 * sex
    event_time, censoring_time = rng.exponential(np.exp(-log_hazard)), rng.exponential(2, count)
    time, event = np.minimum(event_time, censoring_time), event_time < censoring_time
    return pd.DataFrame({"x1": x1, "x2": x2, "sex": sex, "time": time, "event": event})


def draw_centre(rng: np.random.Generator, count: int) -> pd.DataFrame:
    """Centres differ in the strength of the effects."""
    return draw_patients(rng, count, np.exp(0.3 * rng.normal()))


def compute_true_c(train: pd.DataFrame, test: pd.DataFrame) -> float:
    model = make_method("cox").fit(train[COVARIATES], train["time"], train["event"])
    return harrell_c(test["time"], test["event"], model.predict_risk(test[COVARIATES]))


def run_cohort(table: pd.DataFrame, replicates: int, **keys: object) -> Tables:
    with make_temporary_directory() as directory:
        table.to_csv(path := directory / "cohort.csv", index=False)
        data = {"file": str(path), "time": "time", "event": "event", "covariates": COVARIATES}
        design = {"replicates": replicates, "data": data | keys, "methods": ["cox"]}
        return make_tables(run_fits(design))


def run_checks(cohort_count: int = 200) -> Iterator[Check]:
    rng, intervals, size = np.random.default_rng(1), defaultdict(list), CENTRE_COUNT * CENTRE_SIZE
    new_centres, women_c, all_c = [], [], []
    for _ in range(cohort_count):
        cohort, population = draw_patients(rng, 300), draw_patients(rng, 20_000)
        train = draw_patients(rng, 300 - 300 // FOLD_COUNT)
        all_c.append(compute_true_c(train, population))
        women_c.append(compute_true_c(train, population[population["sex"] == 0]))
        keys = {"resampling": "cross_validation", "folds": FOLD_COUNT, "subgroups": ["sex"]}
        tables = run_cohort(cohort, 2 * FOLD_COUNT, **keys)
        intervals["all"].append(tables.summary.loc[0, ["mean", "ci_low", "ci_high"]])
        intervals["women"].append(tables.subgroups.loc[0, ["mean", "ci_low", "ci_high"]])

        centres = [draw_centre(rng, CENTRE_SIZE).assign(centre=k) for k in range(CENTRE_COUNT)]
        cohort = pd.concat(centres, ignore_index=True)
        groups = run_cohort(cohort, 1, resampling="leave_one_group_out", group="centre").groups
        pooled = groups.iloc[-1]
        intervals["pooled"].append(pooled[["estimate", "ci_low", "ci_high"]])
        intervals["new"].append(pooled[["estimate", "prediction_low", "prediction_high"]])
        new_centres.append(compute_true_c(cohort[: size - CENTRE_SIZE], draw_centre(rng, 5_000)))

        first_centre = draw_patients(rng, CENTRE_SIZE).assign(centre=0)
        cohort = pd.concat([first_centre, *centres[1:3]], ignore_index=True)
        groups = run_cohort(cohort, 1, resampling="leave_one_group_out", group="centre").groups
        intervals["centre"].append(groups.loc[0, ["estimate", "ci_low", "ci_high"]])
        intervals["centre truth"].append(compute_true_c(cohort[CENTRE_SIZE:], population))

    for name, key, truth in (
        ("cross-validation: mean of harrell_c", "all", np.mean(all_c)),
        ("cross-validation: harrell_c in a subgroup", "women", np.mean(women_c)),
        ("held-out centres: one centre's harrell_c", "centre", intervals["centre truth"]),
        ("held-out centres: pooled harrell_c", "pooled", expit(logit(new_centres).mean())),
        ("held-out centres: harrell_c in a new centre", "new", new_centres),
    ):
        yield check_coverage(name, np.array(intervals[key], float).T, np.array(truth))
