"""Large samples: 20 random terms in 20 correlated normal covariates, with 30% censoring.

One replicate per size. No constant was chosen on these four designs. pycox runs if it is installed.
"""

from importlib.util import find_spec

import numpy as np
import pandas as pd

from benchmarks.accuracy.common import print_goal, print_regret, run_simulation
from benchmarks.measuring import ROOT

COVARIATE_COUNT = TERM_COUNT = 20
SIZES, TARGET_SIZE = (5_000, 20_000, 80_000), 20_000
GOALS = {
    ("cox_splines", "splines_laa"): 0.018,
    ("mlp_fs", "mlp_laa"): 0.018,
    ("rbf_fs", "rbf_laa"): 0.030,
}
PYCOX = {
    "method": "python",
    "label": "pycox",
    "source": f"{ROOT / 'benchmarks' / 'peers' / 'pycox_networks.py'}:WideDeepSurv",
}


def _draw_names(rng, count):
    return [f"x{j + 1}" for j in rng.choice(COVARIATE_COUNT, count, replace=False)]


def draw_hinge(rng):
    mixture = " + ".join(f"({rng.normal() / 6**0.5:.3f})*{x}" for x in _draw_names(rng, 6))
    return f"1.7*max({mixture} + ({rng.normal(0, 0.5):.2f}), 0)"


def draw_product(rng):
    return "*".join(_draw_names(rng, rng.integers(1, 4)))


def draw_sine(rng):
    frequency, phase = rng.uniform(1, 4), rng.uniform(0, 2 * np.pi)
    return f"1.4*sin({frequency:.2f}*{_draw_names(rng, 1)[0]} + {phase:.2f})"


def draw_threshold_product(rng):
    return "3*" + "*".join(f"({x} > ({rng.normal(0, 0.5):.2f}))" for x in _draw_names(rng, 3))


FAMILIES = {
    "hinges": draw_hinge,
    "products": draw_product,
    "sines": draw_sine,
    "thresholds": draw_threshold_product,
}


def make_data_settings(family, size):
    rng = np.random.default_rng([2014, list(FAMILIES).index(family)])
    coefficients = rng.normal(0, TERM_COUNT**-0.5, TERM_COUNT)
    return {
        "n_train": size,
        "n_test": 10_000,
        "covariates": {"x": {"distribution": "normal", "count": COVARIATE_COUNT}},
        "correlation": {"structure": "ar1", "rho": 0.3},
        "censoring": {"distribution": "exponential", "proportion": 0.3},
        "log_hazard": " + ".join(f"({c:.3f})*{FAMILIES[family](rng)}" for c in coefficients),
    }


def run_size(size, jobs):
    methods = [pair[0] for pair in GOALS]
    if size == TARGET_SIZE:
        methods += [pair[1] for pair in GOALS] + [PYCOX] * bool(find_spec("pycox"))
    rows = []
    for family in FAMILIES:
        data = make_data_settings(family, size)
        name = f"large/{family}_{size}"
        rows.append(run_simulation(name, data, methods, 1, jobs).assign(family=family))
    rows = pd.concat(rows)
    print(f"\n{size:,} patients")
    seconds = rows.groupby("method").seconds_per_fit.mean()
    print(f"CPU seconds per fit: {seconds.round(1).to_dict()}")
    if "pycox" in seconds:
        ratio = seconds.drop("pycox").max() / seconds.pycox
        print_goal("Time of the slowest method over pycox's", ratio, at_most=0.33)
    return print_regret(rows, "family")


def print_report(jobs):
    tables = {size: run_size(size, jobs) for size in SIZES}
    means = tables[TARGET_SIZE].loc["mean"]
    for (name, interval_name), goal in GOALS.items():
        print_goal(f"Mean regret of {name}", means[name], at_most=goal)
        print_goal(f"{interval_name} behind it", means[interval_name] - means[name], at_most=0.003)
        changes = np.diff([table[name] for table in tables.values()], axis=0)
        print_goal("Its largest change in regret as n quadruples", changes.max(), at_most=0)
