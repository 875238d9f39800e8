"""Held-out drawn designs, on which no constant was chosen, with one replicate each.

The slow methods run only on each family's first two small designs, which get a separate table.
"""

import shutil
from collections import defaultdict

import numpy as np
import pandas as pd
import yaml

from benchmarks import first_release
from benchmarks.accuracy import common
from benchmarks.accuracy.common import NETWORKS, SPLINES, compute_regret, print_goal, print_regret
from benchmarks.drawn_designs import FIRST_HELD_OUT, draw_design
from benchmarks.measuring import ROOT
from nnsurv_sim import load_study, run_study

OUTPUT_DIRECTORY = common.OUTPUT_DIRECTORY / "drawn"
SLOW_PER_FAMILY, MAX_SMALL_SIZE = 2, 400
PREVIOUS_BEST_REGRET = 0.0173  # mlp_laa on 480 designs, in version 0.2.0
FIRST_RELEASE_LABEL = "mlp_fs, first release"
R_PEERS = {"mgcv": "mgcv_products.R", "glmnet": "glmnet_lasso.R", "ranger": "ranger_forest.R"}


def list_slow_methods():
    if not shutil.which("Rscript"):
        print("R's peers are skipped: install r-cran-mgcv, r-cran-glmnet and r-cran-ranger.")
        return common.TREES
    peers = ROOT / "benchmarks" / "peers"
    entries = ({"method": "r", "label": k, "source": str(peers / v)} for k, v in R_PEERS.items())
    return [*common.TREES, *entries]


def write_design(release, number, methods):
    path = OUTPUT_DIRECTORY / release / f"drawn{number}.yaml"
    path.parent.mkdir(parents=True, exist_ok=True)
    design = {"seed": number, "replicates": 1, "data": draw_design(number)[1]}
    path.write_text(yaml.safe_dump(design | {"methods": ["true_model", *methods]}, sort_keys=False))
    return path


def run_current_release(number, methods):
    study = load_study(write_design("current", number, methods))
    tables = run_study(study, OUTPUT_DIRECTORY / "current", 1, report=False, progress=False)
    return compute_regret(tables.replicates).assign(number=number)


def run_first_release(numbers):
    paths, output_directory = (
        [write_design("first", number, ["mlp_fs"]) for number in numbers],
        OUTPUT_DIRECTORY / "first",
    )
    options = "--out", output_directory, "-j", 1, "--no-report"
    first_release.run_python(
        first_release.extract_release(), "-m", "nnsurv_sim", "run", *paths, *options
    )
    for number, path in zip(numbers, paths, strict=True):
        rows = compute_regret(pd.read_csv(output_directory / path.stem / "replicates.csv"))
        yield rows.assign(number=number, method=FIRST_RELEASE_LABEL)


def select_small_designs(numbers):
    by_family = defaultdict(list)
    for number in numbers:
        family, data = draw_design(number)
        by_family[family] += [number] * (data["n_train"] <= MAX_SMALL_SIZE)
    return [number for small in by_family.values() for number in small[:SLOW_PER_FAMILY]]


def print_report(design_count):
    numbers = range(FIRST_HELD_OUT, FIRST_HELD_OUT + design_count)
    fast_methods, slow_methods = [*common.LINEAR, *SPLINES, *NETWORKS], list_slow_methods()
    small_numbers = select_small_designs(numbers)
    current_rows = [
        run_current_release(number, fast_methods + slow_methods * (number in small_numbers))
        for number in numbers
    ]
    rows = pd.concat([*current_rows, *run_first_release(numbers)])
    rows["family"] = [draw_design(number)[0] for number in rows.number]
    max_difference = rows.groupby("number").truth.agg(np.ptp).max()
    print(f"The true model's C differs between the two releases by at most {max_difference:.0e}.")

    print(f"\n{len(small_numbers)} designs with at most {MAX_SMALL_SIZE} patients")
    print_regret(rows[rows.number.isin(small_numbers)], "family")
    print(f"\nAll {design_count} designs")
    has_all_designs = rows.groupby("method").number.transform("size") == design_count
    table = print_regret(rows[has_all_designs], "family")
    ratios, weak = (
        table.loc["mean"] / table.loc["mean", FIRST_RELEASE_LABEL],
        table.loc["many_weak"],
    )
    for name in SPLINES[:2]:
        print_goal(
            f"Regret of {name} over that of {FIRST_RELEASE_LABEL}", ratios[name], at_most=1.05
        )
    print_goal("The same for the best network", ratios[NETWORKS].min(), at_most=0.97)
    best_regret, goal = table.loc["mean", NETWORKS].min(), round(0.97 * PREVIOUS_BEST_REGRET, 4)
    print_goal("Mean regret of the best network", best_regret, at_most=goal)
    for name in SPLINES + NETWORKS:
        print_goal(f"Many weak effects: {name} behind cox", weak[name] - weak.cox, at_most=0.004)
