"""Design 3 as one would script it with joblib, lifelines and pycox. Prints each method's mean C.

Usage: python -m benchmarks.peers.study_script SAMPLES.npz
"""

import json
import sys
from itertools import combinations

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from lifelines import CoxPHFitter
from lifelines.utils import concordance_index

from benchmarks.peers.pycox_networks import DeepSurv, LogisticHazardNetwork


def add_products(X):
    return np.column_stack([X, *(a * b for a, b in combinations(X.T, 2))])


def predict_cox_risk(X, time, event, test_X):
    table = pd.DataFrame(X).assign(time=time, event=event)
    return test_X @ CoxPHFitter().fit(table, "time", "event").params_.to_numpy()


def run_replicate(number, train, test):
    (time, event), X, test_X = train.T[:2], train[:, 2:], test[:, 2:]
    risks = {
        "cox": predict_cox_risk(X, time, event, test_X),
        "cox_interactions": predict_cox_risk(add_products(X), time, event, add_products(test_X)),
        "mlp_fs": DeepSurv().fit(X, time, event, number).predict_risk(test_X),
        "mlp_laa": LogisticHazardNetwork().fit(X, time, event, number).predict_risk(test_X),
    }
    return {name: concordance_index(test[:, 0], -risk, test[:, 1]) for name, risk in risks.items()}


if __name__ == "__main__":
    samples = np.load(sys.argv[1])
    pairs = enumerate(zip(samples["train"], samples["test"], strict=True))
    rows = Parallel(n_jobs=1)(delayed(run_replicate)(number, *pair) for number, pair in pairs)
    print(json.dumps(pd.DataFrame(rows).mean().to_dict()))
