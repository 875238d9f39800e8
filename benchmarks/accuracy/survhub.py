"""SurvHub's cohorts on its folds, beside its learners' scores.

The scores are read from a clone of github.com/taltstidl/survhub at commit d4bd85b, and the cohorts
from the SurvSet package. As in that study, missing values get the training median, every level gets
an indicator, and the folds are five seeded repeats of scikit-learn's stratified 5-fold split.
"""

import time as clock
from collections import Counter
from functools import partial

import numpy as np
import pandas as pd
from loky import ProcessPoolExecutor

from benchmarks.accuracy.common import print_goal
from nnsurv_sim import FitError, make_method
from nnsurv_sim.metrics import harrell_c
from nnsurv_sim.runner.environment import SINGLE_THREAD_ENVIRONMENT

FLEXIBLE_METHODS = ["cox_splines", "splines_laa", "mlp_fs", "mlp_laa", "rbf_fs", "rbf_laa"]
METHODS = {"ridge": {"name": "cox", "penalty": "auto"}} | {
    name: {"name": name} for name in FLEXIBLE_METHODS
}
EXCLUDED = {"flchain", "support2", "metabric", "whas"}  # two leak the outcome; SurvSet lacks two
MIN_WIDE_COLUMNS = 100


def score_cohort(labels, cohort):
    """Return each method's mean C and CPU seconds per fit, and the counts of unreliable fits."""
    from sklearn.model_selection import StratifiedKFold
    from SurvSet.data import SurvLoader

    table = SurvLoader().load_dataset(cohort)["df"]
    time, event = table["time"].to_numpy(float), table["event"].to_numpy(bool)
    factors = table.filter(regex="^fac_").astype(str)
    X = table.filter(regex="^num_").to_numpy(float)
    if factors.shape[1]:
        X = np.hstack([pd.get_dummies(factors).to_numpy(float), X])
    is_missing = np.isnan(X)
    incomplete = is_missing.any(axis=0)
    rows, status_counts = [], Counter()
    for seed in range(1, 6):
        for train, test in StratifiedKFold(5, shuffle=True, random_state=seed).split(X, event):
            medians = np.zeros(X.shape[1])
            medians[incomplete] = np.nanmedian(X[:, incomplete][train], axis=0)
            imputed = np.where(is_missing, medians, X)
            for label in labels:
                options, start, c_index = dict(METHODS[label]), clock.process_time(), 0.5
                try:
                    model = make_method(options.pop("name"), **options)
                    model.fit(imputed[train], time[train], event[train], seed)
                    c_index = harrell_c(time[test], event[test], model.predict_risk(imputed[test]))
                    status_counts[label, "not_converged"] += not model.converged
                except FitError:
                    status_counts[label, "failed"] += 1
                rows.append((cohort, label, c_index, clock.process_time() - start))
    scores = pd.DataFrame(rows, columns=["cohort", "method", "c_index", "seconds"])
    return scores, status_counts


def print_report(clone, jobs, labels=tuple(METHODS)):
    published = pd.read_csv(clone / "benchmark" / "results_large.csv")
    published_c = published.pivot_table("c_index", "dataset", "model").drop(index=list(EXCLUDED))
    column_counts = pd.read_csv(clone / "summary.csv", index_col="name")["n_num_cols"]
    with ProcessPoolExecutor(jobs, env=SINGLE_THREAD_ENVIRONMENT) as executor:
        results = list(executor.map(partial(score_cohort, labels), published_c.index))
    scores = pd.concat([scores for scores, _ in results])
    our_c = scores.pivot_table("c_index", "cohort", "method")
    seconds = scores.pivot_table("seconds", "cohort", "method", "median")
    is_wide = column_counts[our_c.index] >= MIN_WIDE_COLUMNS
    for cohorts in (our_c.index[is_wide], our_c.index[~is_wide]):
        best = published_c.loc[cohorts].mean().idxmax()
        table = our_c.loc[cohorts].assign(**{f"their best ({best})": published_c[best]})
        table.loc["mean"] = table.mean()
        print(table.to_string(float_format="{:.4f}".format))
    status_counts = sum((counts for _, counts in results), Counter())
    print(f"Failed or non-converged fits: {dict(status_counts) or 'none'}")
    for label in labels:
        goal = 0.678 if label == "ridge" else 0.673
        print_goal(f"Wide cohorts, mean C of {label}", our_c[label][is_wide].mean(), at_least=goal)
    print_goal("Wide cohorts, most CPU seconds per fit", seconds[is_wide].max().max(), at_most=0.3)
    print_goal("Large cohorts, best mean C", our_c[~is_wide].mean().max(), at_least=0.6800)
