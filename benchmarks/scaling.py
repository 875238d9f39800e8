"""Print the CPU milliseconds to fit each method and score its training set, at many sizes."""

import time

import click
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.accuracy.common import NETWORKS, SPLINES
from nnsurv_sim import make_method
from nnsurv_sim.metrics import harrell_c

METHODS = ["cox", "cox_lasso", *SPLINES, *NETWORKS]


def simulate_sample(patient_count, covariate_count, tied):
    rng = np.random.default_rng([patient_count, covariate_count])
    X = rng.normal(size=(patient_count, covariate_count))
    log_hazard = 0.6 * X[:, 0] + 0.5 * X[:, 0] * X[:, 1] + np.cos(1.5 * X[:, -1])
    event_time, censoring_time = (
        rng.exponential(np.exp(-log_hazard)),
        rng.uniform(0, 2, patient_count),
    )
    follow_up = np.minimum(event_time, censoring_time)
    return X, np.ceil(5 * follow_up) if tied else follow_up, event_time <= censoring_time


def time_fit(name, X, follow_up, event):
    start, call_count = time.process_time(), 0
    while (elapsed := time.process_time() - start) < 0.1:
        harrell_c(follow_up, event, make_method(name).fit(X, follow_up, event).predict_risk(X))
        call_count += 1
    return 1000 * elapsed / call_count


@click.command()
@click.option("--tied", is_flag=True, help="Round the times to ten values.")
def main(tied):
    rows = {}
    with threadpool_limits(1):
        for name in METHODS:
            time_fit(name, *simulate_sample(50, 2, tied))  # loads the kernels
        for covariates in (2, 10, 30, 100):
            for patients in (100, 1_000, 10_000, 100_000):
                data = simulate_sample(patients, covariates, tied)
                rows[covariates, patients] = {name: time_fit(name, *data) for name in METHODS}
    table = pd.DataFrame(rows).T.rename_axis(["covariates", "patients"])
    print(table.to_string(float_format=lambda ms: f"{ms:,.0f}" if ms >= 10 else f"{ms:.2g}"))


if __name__ == "__main__":
    main()
