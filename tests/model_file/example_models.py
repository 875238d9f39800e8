"""Models that cover every kind of the file format.

`python -m tests.model_file.example_models DIRECTORY` stores them, for a new format version.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from nnsurv_sim import make_method, save_model
from nnsurv_sim.model_file.storage import STORABLE_METHODS

TIMES = [0.3, 1.0]
TERMS = ["rcs(age, 3)", "stage*marker", "log(marker)"]
# By name: the method, its options, and the arguments of `make_cohort`.
EXAMPLES = {name: (name, {}, {}) for name in STORABLE_METHODS} | {
    "terms": ("cox", {"terms": TERMS, "strata": ["sex"]}, {"missing": True, "entry": True}),
    "blocks": ("cox", {"terms": ["sum(g)", "age"]}, {"gene_count": 3}),
    "fixed_splines": ("cox_splines", {"penalty": 5}, {}),
    "causes": ("cox", {"missing": "indicator"}, {"missing": True, "competing": True}),
    "incidence": ("fine_gray", {"missing": "multiple"}, {"missing": True, "competing": True}),
    "multiple": ("cox", {"missing": "multiple"}, {"missing": True}),
    "averaged": ("rbf_fs", {"missing": "multiple"}, {"missing": True}),
    "grid": ("cox", {"tune": {"penalty": [0, 50]}}, {}),
    "deep": ("mlp_laa", {"hidden": [4, 2], "skip": False, "penalty": 1}, {"competing": True}),
    "discrete": ("splines_bj", {}, {"step": 0.25}),
    "wide_ridge": ("cox", {"penalty": "auto"}, {"gene_count": 600, "patient_count": 60}),
    "wide_network": ("mlp_fs", {}, {"gene_count": 250, "missing": True}),
    **{
        f"large_{name}": (name, {}, {"patient_count": 900})
        for name in ("splines_bj", "mlp_fs", "rbf_laa")
    },
}


def make_cohort(
    patient_count=120, gene_count=0, step=0, missing=False, competing=False, entry=False
):
    """Return the keyword arguments of `Model.fit`. RandomState's stream never changes."""
    rng, n = np.random.RandomState(1), patient_count
    X = pd.DataFrame({"age": rng.normal(60, 10, n), "marker": rng.lognormal(size=n)})
    X["sex"], X["stage"] = rng.randint(2, size=n) * 1.0, rng.choice(["I", "II", "III"], n)
    genes = rng.normal(size=(n, gene_count))
    X = X.join(pd.DataFrame(genes, columns=[f"g{j + 1}" for j in range(gene_count)]))
    log_time = (60 - X.age) / 15 - (X.stage == "III")
    time = rng.exponential(np.exp(log_time))
    if n > 500:  # an effect that makes the flexible models grow, with log-normal errors
        effect = 3 * (X.age > 58) * (X.age < 68) * (X.marker > 1) * X.sex
        time = np.exp(log_time - effect + rng.normal(0, 0.5, n))
    time = np.ceil(time / step) * step if step else time
    event = rng.choice(3 if competing else 2, n, p=[0.2, 0.5, 0.3] if competing else [0.2, 0.8])
    if missing:
        X = X.mask(rng.random_sample(X.shape) < 0.06)
    entry_time = time * rng.random_sample(n) / 2 if entry else None
    return {"X": X, "time": time, "event": event, "entry": entry_time}


def fit_example(name):
    method, options, cohort_options = EXAMPLES[name]
    return make_method(method, **options).fit(**make_cohort(**cohort_options))


def predict_example(name, model, row_count=None):
    X = make_cohort(**EXAMPLES[name][2])["X"][:row_count]
    columns = [model.predict_risk(X), model.predict_incidence(X, TIMES)]
    if name in ("cox", "multiple", "grid"):
        columns += list(model.predict_risk_interval(X, TIMES))
    return np.column_stack(columns)


if __name__ == "__main__":
    directory, expected = Path(sys.argv[1]), {}
    for example in EXAMPLES:
        save_model(fitted := fit_example(example), directory / f"{example}.model")
        expected[example] = predict_example(example, fitted, 4).tolist()
    (directory / "expected.json").write_text(json.dumps(expected) + "\n")
