"""The nine designs, with every tuned spline model and network."""

import pandas as pd

from benchmarks.accuracy.common import (
    NETWORKS,
    OUTPUT_DIRECTORY,
    SPLINES,
    compute_regret,
    print_goal,
    print_regret,
)
from benchmarks.measuring import get_design_path
from nnsurv_sim import load_study, run_study
from nnsurv_sim.design.loading import load_resolved_study

GOALS = {"cox_splines": 0.0095, "splines_laa": 0.007, "splines_bj": 0.009}


def run_design(number, replicates, jobs):
    changes = {"methods": ["true_model", "cox", *SPLINES, *NETWORKS], "metrics": ["harrell_c"]}
    resolved = (
        load_study(get_design_path(number)).to_resolved_dict()
        | changes
        | {"replicates": replicates}
    )
    tables = run_study(load_resolved_study(resolved), OUTPUT_DIRECTORY / "nine", jobs, report=False)
    return compute_regret(tables.replicates).assign(design=number)


def print_report(replicates, jobs):
    rows = pd.concat([run_design(number, replicates, jobs) for number in range(1, 10)])
    means = print_regret(rows, "design").loc["mean"]
    for name, goal in GOALS.items():
        print_goal(f"Mean regret of {name}", means[name], at_most=goal)
    print_goal("Mean regret of the best regression", means[SPLINES].min(), at_most=0.0074)
    print_goal("Mean regret of the best network", means[NETWORKS].min(), at_most=0.0095)
    print_goal("Mean regret of the worst network", means[NETWORKS].max(), at_most=0.014)
