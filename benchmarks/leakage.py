"""Whether the guard against outcome leakage accepts honest predictors and rejects leaking ones.

Each covariate of public cohorts, from R's survival package and lifelines, is read alone with
`missing: impute`; then all are read together with `missing: drop`. So are subsamples of the rows.
"""

import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from nnsurv_sim.core.errors import InputError
from nnsurv_sim.readers.loading import read_cohorts
from nnsurv_sim.readers.settings import CohortFile, DataFile

SUBSAMPLE_SIZES = (100, 300)
# By cohort: time, event and its code; then identifiers and whatever is measured during follow-up.
R_COHORTS = {
    "lung": "time status 2",
    "veteran": "time status 1",
    "pbc": "time status 2 id",
    "colon[colon$etype == 2, ]": "time status 1 id study etype",
    "rotterdam": "dtime death 1 pid rtime recur",
    "gbsg": "rfstime status 1 pid",
    "flchain": "futime death 1 chapter",
    "nafld1": "futime status 1 id case.id",
    "nwtco": "edrel rel 1 seqno in.subcohort",
    "mgus2": "futime death 1 id ptime pstat",
    "mgus": "futime death 1 id pcdx pctime",
    "myeloid": "futime death 1 id txtime crtime rltime",
    "myeloma": "futime death 1 id entry",
    "transplant": "futime event ltx",
    "retinopathy": "futime status 1 id",
    "stanford2": "time status 1 id",
}
LIFELINES_COHORTS = {
    "rossi.csv": "week arrest 1",
    "gbsg2.csv": "time cens 1",
    "larynx.csv": "time death 1",
    "waltons_dataset.csv": "T E 1",
    "kidney_transplant.csv": "time death 1",
    "lymphoma.csv": "Time Censor 1",
}
# Cause of death; and the time of a later malignancy, which does not determine the outcome.
KNOWN_LEAKS = [("flchain", "futime death 1", "chapter"), ("mgus", "futime death 1", "pctime")]


def load_r_cohort(expression, path):
    script = f"library(survival); write.csv({expression}, commandArgs(TRUE), row.names = FALSE)"
    subprocess.run(["Rscript", "-e", script, path], check=True)
    return pd.read_csv(path)


def find_leakage_error(path, roles, covariates, missing):
    """Return the guard's message, or None if the table is accepted."""
    time, event, code = roles.split()[:3]
    settings = CohortFile(
        file=path,
        time=time,
        event=event,
        event_value=code,
        other_codes="censored",
        covariates=covariates,
        missing=missing,
        missing_codes=[],
        group="none",
    )
    try:
        read_cohorts(settings, None)
    except InputError as error:
        if "known_at_baseline" not in str(error):
            raise
        return str(error)
    return None


def main():
    rng, counts = np.random.default_rng(0), Counter()
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "cohort.csv")
        tables = {name: load_r_cohort(name, path) for name in R_COHORTS}
        for name in LIFELINES_COHORTS:
            tables[name] = pd.read_csv(DataFile.resolve_path(f"lifelines:{name}", path).path)
        for name, roles in (R_COHORTS | LIFELINES_COHORTS).items():
            table = tables[name]
            covariates = [c for c in table if c not in roles.split() and "Unnamed" not in c]
            for size in (None, *(n for n in SUBSAMPLE_SIZES if n < len(table))):
                sample = table.sample(size, random_state=rng) if size else table
                sample.to_csv(path, index=False)
                varying = [c for c in covariates if sample[c].nunique() > 1]
                tasks = [([c], "impute") for c in varying] + [(varying, "drop")]
                for columns, missing in tasks:
                    key = ("subsample" if size else "whole cohort", missing)
                    counts[*key, "read"] += 1
                    if message := find_leakage_error(path, roles, columns, missing):
                        counts[*key, "refused"] += 1
                        print(f"{name}, {len(sample):,} rows: {message}")
        print(
            f"{len(tables)} cohorts", *(f"{', '.join(k)}: {n}" for k, n in counts.items()), sep="\n"
        )
        for name, roles, column in KNOWN_LEAKS:
            tables[name].to_csv(path, index=False)
            print(f"{name}, {column}: {find_leakage_error(path, roles, [column], 'impute')}")


if __name__ == "__main__":
    main()
