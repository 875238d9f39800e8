"""Shared helpers. Regret is the true model's test C minus a method's, on the same data."""

import yaml

from benchmarks.measuring import ROOT
from nnsurv_sim import load_study, run_study

OUTPUT_DIRECTORY = ROOT / "results" / "accuracy"
SPLINES = ["cox_splines", "splines_laa", "splines_bj"]
NETWORKS = [f"{model}_{objective}" for model in ("mlp", "rbf") for objective in ("fs", "laa", "bj")]
LINEAR = ["cox", {"method": "cox", "label": "ridge", "penalty": "auto"}, "cox_lasso"]
TREES = ["forest", "boosting"]


def run_simulation(name, data, methods, replicates, jobs):
    """Run the true model and `methods`. Return `compute_regret`'s rows, with their CPU time."""
    path = OUTPUT_DIRECTORY / f"{name}.yaml"
    path.parent.mkdir(parents=True, exist_ok=True)
    design = {"replicates": replicates, "data": data, "methods": ["true_model", *methods]}
    path.write_text(yaml.safe_dump(design | {"metrics": ["harrell_c"]}, sort_keys=False))
    tables = run_study(load_study(path), path.parent, jobs, report=False, progress=False)
    return compute_regret(tables.replicates).merge(tables.timings[["method", "seconds_per_fit"]])


def compute_regret(replicates):
    """Add the regret to the fitted methods' rows of one scenario; NaN for a failed fit."""
    is_truth = replicates.method == "true_model"
    truth = replicates[is_truth].set_index("replicate").harrell_c
    regret = replicates.replicate.map(truth) - replicates.harrell_c
    rows = replicates.assign(regret=regret, truth=replicates.replicate.map(truth))
    return rows.loc[~is_truth, ["method", "replicate", "status", "regret", "truth"]]


def print_regret(rows, by):
    """Print and return the mean regret, with a row per value of `by` and one for their mean."""
    table = rows.pivot_table("regret", by, "method").loc[rows[by].unique(), rows.method.unique()]
    table.loc["mean"] = table.mean()
    print(table.T.to_string(float_format="{:.4f}".format))
    status_counts = rows[rows.status != "ok"].groupby(["method", "status"]).size()
    print(f"Failed or non-converged fits: {status_counts.to_dict() or 'none'}")
    return table


def print_goal(name, value, *, at_most=float("inf"), at_least=-float("inf")):
    bound = f"at most {at_most}" if at_most < float("inf") else f"at least {at_least}"
    print(f"{name}: {value:.4f} ({bound}: {'met' if at_least <= value <= at_most else 'MISSED'})")
