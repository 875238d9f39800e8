"""How accurately `learn_from` predicts a cohort's learning curves from a pilot sample.

Pilots are drawn from large public cohorts in R's survival package. The curves in each pilot's
learned population are compared with those from subsamples of the full cohort. With `--drawn`, the
cohorts are simulated from drawn designs, the only data on which `learn_from` is tuned.
"""

import argparse
import logging
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.drawn_designs import draw_design
from benchmarks.validation.studies import build_study
from nnsurv_sim import make_method, run_study
from nnsurv_sim.metrics import harrell_c
from nnsurv_sim.sources.learned.settings import MIN_EVENTS

PILOT_ROWS = (300, 600)
SIZES = (300, 1000, 2000)
METHODS = ["cox", "cox_splines", "rbf_laa"]
TRUTHS = ["cox_splines", "rbf_laa"]
METRICS = ["harrell_c", "calibration_slope"]
COHORT_REPLICATES, PILOT_REPLICATES = 100, 10
DRAWN_ROWS = 6000
FIXED_MODEL_C = "C of a fixed model, in the pilot itself"


class Cohort(NamedTuple):
    time: str
    event: str
    covariates: list[str]


PUBLIC_COHORTS = {
    "rotterdam": Cohort(
        "dtime", "death", ["age", "meno", "size", "grade", "nodes", "pgr", "er", "hormon", "chemo"]
    ),
    "flchain": Cohort("futime", "death", ["age", "sex", "kappa", "lambda", "creatinine"]),
    "nafld1": Cohort("futime", "status", ["age", "male", "weight", "height", "bmi"]),
    "nwtco": Cohort("edrel", "rel", ["instit", "histol", "stage", "age"]),
}


def load_public_cohorts(directory):
    for name, cohort in PUBLIC_COHORTS.items():
        script = f"write.csv(survival::{name}, 'exported.csv')"
        subprocess.run(["Rscript", "-e", script], cwd=directory, check=True)
        table = pd.read_csv(directory / "exported.csv")
        yield name, cohort, table[[cohort.time, cohort.event, *cohort.covariates]].dropna()


def simulate_cohorts(directory, count):
    for number in range(count):
        family, data = draw_design(number)
        study = build_study({"data": data | {"n_train": DRAWN_ROWS}, "methods": ["cox"]}, directory)
        table = study.prepare_source(study.scenarios[0]).build_table(1)
        yield f"{family} {number}", Cohort("time", "event", list(table)[2:]), table


def run_learning_curves(directory, data, replicates, seed=1):
    """Each metric's mean, by size and method."""
    design = {"data": data, "vary": {"n_train": list(SIZES)}, "methods": METHODS}
    design |= {"metrics": METRICS, "replicates": replicates, "seed": seed}
    with tempfile.TemporaryDirectory() as output_directory:
        fits = run_study(
            build_study(design, directory),
            out=output_directory,
            jobs=1,
            report=False,
            progress=False,
        ).replicates
    return fits.groupby(["n_train", "method"])[METRICS].mean()


def summarise_curves(curve):
    """Return the quantities of the learning curves that matter for planning a sample size."""
    c, smallest, largest = curve.harrell_c.unstack(), SIZES[0], SIZES[-1]
    flexible = c[METHODS[1:]].mean(axis=1)
    return pd.Series(
        {f"C at {size}": flexible[size] for size in SIZES}
        | {
            f"gain from {smallest} to {largest}": flexible[largest] - flexible[smallest],
            f"gain over Cox at {largest}": flexible[largest] - c.cox[largest],
            f"Cox's slope at {smallest}": curve.calibration_slope[smallest, "cox"],
            f"Cox's slope at {largest}": curve.calibration_slope[largest, "cox"],
        }
    )


def make_fixed_model_scorer(cohort, table):
    """Score one fixed model. Its variation between pilots is the irreducible sampling error."""
    X = table[cohort.covariates]
    risk = make_method("cox").fit(X, table[cohort.time], table[cohort.event]).predict_risk(X)
    risks = pd.Series(risk, table.index)
    return lambda rows: harrell_c(rows[cohort.time], rows[cohort.event], risks[rows.index])


def compare_pilots(directory, name, cohort, table, pilot_count):
    """Yield a table per pilot, with a row per quantity."""
    keys = {"file": "table.csv", **cohort._asdict(), "group": "none"}
    table.to_csv(directory / "table.csv", index=False)
    cohort_values = summarise_curves(run_learning_curves(directory, keys, COHORT_REPLICATES))
    fixed_c = make_fixed_model_scorer(cohort, table)
    cohort_values[FIXED_MODEL_C] = fixed_c(table)
    for row_count in PILOT_ROWS:
        for number in range(pilot_count):
            pilot = table.sample(row_count, random_state=row_count + number)
            if pilot[cohort.event].sum() < MIN_EVENTS:
                continue  # `learn_from` would reject it; the output counts the pilots used
            pilot.to_csv(directory / "table.csv", index=False)
            data = {"learn_from": keys | {"truth": TRUTHS[number % len(TRUTHS)]}, "n_test": 3000}
            predicted = summarise_curves(
                run_learning_curves(directory, data, PILOT_REPLICATES, seed=number)
            )
            predicted[FIXED_MODEL_C] = fixed_c(pilot)
            comparison = {
                "cohort": name,
                "rows": row_count,
                "whole": cohort_values,
                "predicted": predicted,
            }
            yield pd.DataFrame(comparison).rename_axis("quantity").reset_index()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--drawn", type=int, help="use this many simulated cohorts instead")
    parser.add_argument("--pilots", type=int, default=20, help="pilots per size and cohort")
    options = parser.parse_args()
    logging.getLogger("nnsurv_sim").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        cohorts = (
            simulate_cohorts(directory, options.drawn)
            if options.drawn
            else load_public_cohorts(directory)
        )
        comparison = pd.concat(
            row for each in cohorts for row in compare_pilots(directory, *each, options.pilots)
        )
    comparison["error"] = comparison.predicted - comparison.whole
    comparison["whole"] = comparison.whole.round(3)
    means = comparison.pivot_table("predicted", ["cohort", "quantity", "whole"], "rows")
    errors = comparison.groupby(["rows", "quantity"], sort=False).error.agg(
        pilots="size", bias="mean", rmse=lambda error: np.sqrt(np.mean(error**2))
    )
    print(means.round(3).to_string(), errors.round(3).to_string(), sep="\n\n")


if __name__ == "__main__":
    main()
