"""The 34 cohorts of Burk et al., "A large-scale neutral comparison study of survival models
on low-dimensional data", on their folds and beside their learners' scores.

They are read from a clone of github.com/slds-lmu/paper_2023_survival_benchmark at commit 68e5563.
As in that study, rare levels are merged and a failed fit scores 0.5.
"""

import warnings
from collections import Counter
from functools import partial

import numpy as np
import pandas as pd
import rdata
from loky import ProcessPoolExecutor

from benchmarks.accuracy.common import NETWORKS, SPLINES, print_goal
from nnsurv_sim import FitError, make_method
from nnsurv_sim.metrics import harrell_c
from nnsurv_sim.runner.environment import SINGLE_THREAD_ENVIRONMENT

METHODS = ["cox", "cox_lasso", *SPLINES, *NETWORKS]
RARE_FRACTION, LEVELS_KEPT = 0.05, 5
PREVIOUS_BEST = 0.6831  # rbf_laa, in version 0.2.0


def read_rds(path):
    with warnings.catch_warnings(action="ignore"):  # rdata warns about data frame subclasses
        return rdata.read_rds(path).reset_index(drop=True)


def encode_indicators(column, train):
    """Dummy-code against the most frequent level, merging rare levels down to LEVELS_KEPT."""
    frequencies = (
        column.iloc[train].value_counts(normalize=True).loc[lambda frequency: frequency > 0]
    )
    kept_count = max(np.count_nonzero(frequencies >= RARE_FRACTION), LEVELS_KEPT - 1)
    columns = [column == level for level in frequencies.index[1:kept_count]]
    return columns + [column.isin(frequencies.index[kept_count:])] * int(
        len(frequencies) > kept_count
    )


def build_model_matrix(covariates, train):
    columns = []
    for _, column in covariates.items():
        is_number = pd.api.types.is_numeric_dtype(column)
        columns += [column] if is_number else encode_indicators(column, train)
    return np.column_stack([column.to_numpy(float) for column in columns])


def score_cohort(clone, cohort):
    """Return each method's mean C over the folds, and counts of failed and non-converged fits."""
    table = read_rds(clone / "datasets" / f"{cohort}.rds")
    time, event = table.pop("time").to_numpy(float), table.pop("status").to_numpy(float)
    folds = pd.read_csv(clone / "resamplings" / "repeated_cv" / f"{cohort}.csv")
    fold_scores, status_counts = [], Counter()
    for seed, fold in folds.groupby("iteration"):
        train, test = (fold.row_id[fold.set == part].to_numpy() - 1 for part in ("train", "test"))
        X, row = build_model_matrix(table, train), dict.fromkeys(METHODS, 0.5)
        for name in METHODS:
            try:
                model = make_method(name).fit(X[train], time[train], event[train], seed)
                row[name] = harrell_c(time[test], event[test], model.predict_risk(X[test]))
                status_counts[name, "not_converged"] += not model.converged
            except FitError:
                status_counts[name, "failed"] += 1
        fold_scores.append(row)
    return pd.DataFrame(fold_scores).mean().rename(cohort), status_counts


def print_report(clone, jobs):
    published = read_rds(clone / "results" / "production" / "aggr.rds")
    published = published[published.tune_measure.str.contains("harrell_c")]
    published_c = published.pivot(index="task_id", columns="learner_id", values="harrell_c")
    with ProcessPoolExecutor(jobs, env=SINGLE_THREAD_ENVIRONMENT) as executor:
        results = list(executor.map(partial(score_cohort, clone), published_c.index))
    our_c, best = pd.DataFrame([row for row, _ in results]), published_c.mean().idxmax()
    table = our_c.assign(
        **{"their Cox": published_c.CPH, f"their best ({best})": published_c[best]}
    )
    table.loc["mean"] = means = table.mean()
    print(table.to_string(float_format="{:.4f}".format))
    status_counts = sum((counts for _, counts in results), Counter())
    print(f"Failed or non-converged fits: {dict(status_counts) or 'none'}")
    for name in SPLINES[:2]:
        print_goal(f"Mean C of {name}", means[name], at_least=0.681)
    goal = round(PREVIOUS_BEST - 0.0005, 4)
    print_goal("Mean C of the best network", means[NETWORKS].max(), at_least=goal)
