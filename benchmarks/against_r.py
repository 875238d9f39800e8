"""Speed against R's survival, nnet, mgcv and glmnet, through the public API."""

import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.drawn_designs import FIRST_HELD_OUT
from benchmarks.measuring import (
    COMMAND,
    ROOT,
    SpeedComparison,
    compute_mean_test_c,
    generate_drawn_replicates,
    generate_replicates,
    measure_command,
    time_per_call,
)
from nnsurv_sim import make_method
from nnsurv_sim.core.clock import get_cpu_time
from nnsurv_sim.metrics import harrell_c

DECAY = 0.01
PEERS = ROOT / "benchmarks" / "peers"
PMSIMS_REPLICATES = 1_000


def has_r():
    try:
        check = [
            "Rscript",
            "-e",
            "library(survival); library(nnet); library(mgcv); library(glmnet)",
        ]
        return subprocess.run(check, capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


def time_in_r(task, samples):
    tables = [
        pd.DataFrame(np.c_[np.full(len(t), k), t, e, X]) for k, (X, t, e) in enumerate(samples)
    ]
    table = pd.concat(tables).rename(columns={0: "sample", 1: "time", 2: "event"})
    with tempfile.TemporaryDirectory() as directory:
        table.to_csv(path := Path(directory, "samples.csv"), index=False)
        output = measure_command("Rscript", PEERS / "timings.R", task, path).output
    seconds, *quality = map(float, output.split())
    return seconds, np.array(quality)


def compare_exact_result(task_name, task, samples, function, target, tolerance):
    peer_seconds, expected = time_in_r(task, samples)
    seconds, results = time_per_call(function, samples)
    max_error = np.abs(results - expected).max()
    return SpeedComparison(
        task_name,
        peer_seconds,
        seconds,
        target,
        f"differ by {max_error:.0e}",
        max_error < tolerance,
    )


def compute_nnet_loss(model, X, time):
    """Squared error plus decay on every weight, on standardised log time."""
    y, ((layers, output, _),) = np.log(time), model.weights
    error = (-model.predict_risk(X) - y) / y.std(ddof=1)
    weights = np.concatenate([np.ravel(part) for part in (*layers[0], output, model.biases)])
    return error @ error + DECAY * weights @ weights


def compare_mlp(samples):
    """nnet runs its default 100 iterations; the MLP gets the minimum that reaches its mean loss."""
    samples = [(X, time, np.ones(len(time), bool)) for X, time, _ in samples]
    peer_seconds, losses = time_in_r("nnet", samples)
    options = {"hidden": [8], "activation": "logistic", "skip": False, "restarts": 1}
    for limit in range(40, 1001, 5):
        method = make_method("mlp_bj", penalty=DECAY, max_iterations=limit, **options)
        loss = np.mean(
            [compute_nnet_loss(method.fit(*s, k), *s[:2]) for k, s in enumerate(samples)]
        )
        if loss <= losses.mean():
            break
    seconds, _ = time_per_call(method.fit, [(*s, k) for k, s in enumerate(samples)])
    task_name = f"One MLP fit / nnet, n={len(samples[0][1])}"
    quality = f"loss {loss:.1f} in {limit} iterations / {losses.mean():.1f}"
    return SpeedComparison(task_name, peer_seconds, seconds, 20, quality, loss <= losses.mean())


def compare_tuned_regression(name, peer, source, target, samples):
    """The peer's time is the CPU time that R reports for the fit."""

    def measure(create_method):
        arrays = [(s.train.covariates.values, s.train.time, s.train.event) for s in samples]
        create_method().fit(*arrays[0])
        start = get_cpu_time()
        models = [create_method().fit(*each, seed) for seed, each in enumerate(arrays)]
        seconds = (get_cpu_time() - start) / len(samples)
        return seconds, compute_mean_test_c(models, samples)

    peer_seconds, peer_c = measure(partial(make_method, "r", source=str(PEERS / source)))
    seconds, c = min(measure(partial(make_method, name)) for _ in range(3))
    task_name = (
        f"{name} / {peer}, n={len(samples[0].train)}, p={len(samples[0].train.covariates.names)}"
    )
    return SpeedComparison(
        task_name, peer_seconds, seconds, target, f"C {c:.3f} / {peer_c:.3f}", c > peer_c - 0.003
    )


def compare_size_search():
    """Time the whole `size` command, including start-up, against R's replicates alone."""
    arguments = ROOT / "configs" / "sample_size.yaml", "--target", "calibration_slope >= 0.9"
    with tempfile.TemporaryDirectory() as output_directory:
        usage = measure_command(
            *COMMAND, "size", *arguments, "--methods", "cox", "-j", 1, "--out", output_directory
        )
        result = pd.read_csv(Path(output_directory, "sample_size", "sample_size.csv")).iloc[0]
    seconds, slope = map(
        float, measure_command("Rscript", PEERS / "size_loop.R", int(result.n)).output.split()
    )
    precision = (result.ci_high - result.ci_low) / 2 / result.n
    quality = f"n = {result.n:.0f} ± {precision:.1%}, where R's mean slope is {slope:.3f}"
    return SpeedComparison(
        "size / an R loop", seconds * PMSIMS_REPLICATES, usage.cpu, 10, quality, precision <= 0.05
    )


def measure_ratios():
    def fit_cox(X, time, event):
        return make_method("cox").fit(X, time, event).log_likelihood

    def compute_concordance(X, time, event):
        return harrell_c(time, event, X[:, -1])

    for number in (2, 8):
        untied = [
            (r.train.covariates.values, r.train.time, r.train.event)
            for r in generate_replicates(number, 100)
        ]
        tied = [(X, np.ceil(20 * time), event) for X, time, event in untied]
        for samples, ties in ((untied, ""), (tied, ", tied")):
            size = f"n={len(samples[0][1])}{ties}"
            yield compare_exact_result(f"Cox / coxph.fit, {size}", "cox", samples, fit_cox, 3, 1e-6)
            task_name = f"Harrell's C / concordancefit, {size}"
            yield compare_exact_result(
                task_name, "concordance", samples, compute_concordance, 10, 1e-12
            )
        yield compare_mlp(untied)
    for samples in (
        generate_replicates(2, 20) + generate_replicates(3, 20),
        generate_drawn_replicates(FIRST_HELD_OUT + 3, 10),
    ):
        yield compare_tuned_regression("cox_splines", "mgcv", "mgcv_products.R", 30, samples)
        yield compare_tuned_regression("cox_lasso", "cv.glmnet", "glmnet_lasso.R", 5, samples)
    yield compare_size_search()
