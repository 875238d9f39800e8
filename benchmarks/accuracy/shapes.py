"""Effects that no score test of one covariate or one pair shows, against an untuned network."""

import pandas as pd

from benchmarks.accuracy.common import print_goal, print_regret, run_simulation

LOG_HAZARDS = {
    "three_way": "0.8*x1*x2*x3 + 0.3*x5",
    "wave": "sin(x1 + x2 + x3 + x4) + 0.3*x5",
    "two_steps": "tanh(2*(x1 + x2)) + tanh(2*(x3 - x4))",
    "two_thresholds": "1.5*(x1 + x2 > 0) + 1.5*(x3 - x4 > 0)",
    "linear": "0.6*x1 + 0.4*x2",
}
PLAIN_NETWORK = {
    "method": "mlp_fs",
    "label": "plain_tanh",
    "hidden": [8],
    "penalty": 2,
    "activation": "tanh",
    "restarts": 1,
}
METHODS = ["cox", "cox_splines", "mlp_fs", "mlp_laa", "mlp_bj", "rbf_fs", "rbf_laa", PLAIN_NETWORK]
REPLICATES = 30
# Half the regret of rbf_fs beyond the plain network's, in version 0.2.0.
RBF_GOALS = {"three_way": 0.028, "wave": 0.0355, "two_thresholds": 0.009}


def run_shape(shape, jobs):
    data = {
        "n_train": 800,
        "n_test": 2000,
        "covariates": {"x": {"distribution": "normal", "count": 5}},
        "censoring": {"distribution": "exponential", "proportion": 0.3},
        "log_hazard": LOG_HAZARDS[shape],
    }
    return run_simulation(f"shapes/{shape}", data, METHODS, REPLICATES, jobs).assign(shape=shape)


def print_report(jobs):
    table = print_regret(pd.concat([run_shape(shape, jobs) for shape in LOG_HAZARDS]), "shape")
    excess = table.sub(table.plain_tanh, axis=0)
    for shape, goal in RBF_GOALS.items():
        print_goal(f"{shape}: mlp_fs behind plain_tanh", excess.mlp_fs[shape], at_most=0.01)
        print_goal(f"{shape}: rbf_fs behind plain_tanh", excess.rbf_fs[shape], at_most=goal)
    for name in ("mlp_fs", "rbf_fs"):
        print_goal(f"linear: {name} behind cox", (table[name] - table.cox).linear, at_most=0.002)
