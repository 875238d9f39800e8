"""Time a task in the release on PYTHONPATH. Prints {name: [CPU seconds, result]}.

Usage: python either_release.py first|current networks|metrics|generation CONFIGS_DIRECTORY
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import yaml

from nnsurv_sim import load_study, make_method, run_study
from nnsurv_sim.metrics import harrell_c

RELEASE, TASK, CONFIGS_DIRECTORY = sys.argv[1:]
NETWORKS = [f"{model}_{objective}" for model in ("mlp", "rbf") for objective in ("fs", "laa", "bj")]
CURVE_METRICS = ["antolini_c", "integrated_brier", "survival_error"]
TIME_VARYING_HAZARDS = {
    "a fading effect": "0.5*x2 + x3*exp(-2*t)",
    "effects that change with log t": "0.4*x1*log(t + 0.1) + 0.5*x3*x4 - 0.3*x4*t",
}


def time_best_of(function, rounds):
    """Return the minimum CPU time over `rounds`, and the result of a warm-up call."""
    result, times = function(), []
    for _ in range(rounds):
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return min(times), result


def load_variant(configs, directory, number, data=None, **changes):
    design = yaml.safe_load((configs / f"design{number}.yaml").read_text())
    design["data"] |= data or {}
    (path := Path(directory, "variant.yaml")).write_text(yaml.safe_dump(design | changes))
    return load_study(path)


def make_generator(study):
    """Return a function from replicate number to data, by the release's internal names."""
    if RELEASE == "first":
        return study.source(study.scenarios[0]).replicate
    return study.prepare_source(study.scenarios[0]).generate_replicate


def time_networks(configs, directory):
    for numbers in ((1, 2, 3, 4, 5, 6), (7, 8, 9)):
        generators = [make_generator(load_variant(configs, directory, k)) for k in numbers]
        samples = [generate(r) for generate in generators for r in range(1, 11)]
        for name in NETWORKS:

            def fit_all(name=name, samples=samples):
                trains = enumerate(s.train for s in samples)
                return [
                    make_method(name).fit(d.covariates.values, d.time, d.event, k)
                    for k, d in trains
                ]

            seconds, models = time_best_of(fit_all, rounds=3)
            scores = [
                harrell_c(s.test.time, s.test.event, model.predict_risk(s.test.covariates.values))
                for s, model in zip(samples, models, strict=True)
            ]
            yield f"{name}, n={len(samples[0].train)}", (seconds / len(samples), np.mean(scores))


def time_metrics(configs, directory):
    """Yield the CPU time that each curve metric adds to a study, per evaluation."""
    methods, replicates = ["cox", "rbf_laa"], 4

    def time_study(metric):
        changes = {"methods": methods, "replicates": replicates, "metrics": [metric]}
        study = load_variant(configs, directory, 3, {"n_test": 20_000}, **changes)

        def run():
            output_directory = tempfile.mkdtemp(dir=directory)
            rows = run_study(study, output_directory, 1, report=False, progress=False).replicates
            return rows.loc[rows.method == "cox", metric].mean()

        return time_best_of(run, rounds=3)

    baseline_seconds, _ = time_study("harrell_c")
    for metric in CURVE_METRICS:
        seconds, value = time_study(metric)
        yield (
            f"{metric}, 20,000 patients",
            ((seconds - baseline_seconds) / replicates / len(methods), value),
        )


def time_generation(configs, directory):
    for kind, log_hazard in TIME_VARYING_HAZARDS.items():
        study = load_variant(configs, directory, 2, {"log_hazard": log_hazard})
        generate = make_generator(study)
        seconds, times = time_best_of(
            lambda generate=generate: [
                np.r_[each.train.time, each.test.time] for each in map(generate, range(1, 11))
            ],
            rounds=3,
        )
        yield f"Generation with {kind}", (seconds / 10, np.mean(times))


if __name__ == "__main__":
    task = {"networks": time_networks, "metrics": time_metrics, "generation": time_generation}[TASK]
    with tempfile.TemporaryDirectory() as directory:
        print(json.dumps(dict(task(Path(CONFIGS_DIRECTORY), directory))))
