"""Speed of the default networks against pycox, a gradient against JAX, and a study against a
script.
"""

import json
import sys
import tempfile
from pathlib import Path

import jax.numpy as jnp
import numba
import numpy as np
import pandas as pd

from benchmarks.measuring import (
    COMMAND,
    SpeedComparison,
    compute_mean_test_c,
    generate_replicates,
    get_design_path,
    measure_command,
    time_per_call,
)
from benchmarks.peers.jax_gradient import compile_batched_gradient
from benchmarks.peers.pycox_networks import DeepSurv, LogisticHazardNetwork
from nnsurv_sim import make_method
from nnsurv_sim.kernels.mlp import compute_penalised_loss
from nnsurv_sim.kernels.preprocessing import standardise_features
from nnsurv_sim.methods.mlp.architecture import Architecture, WeightLayout
from nnsurv_sim.methods.objectives.faraggi_simon import FaraggiSimon

BATCH_SIZE = 64
STUDY_REPLICATES = 200


def compare_network(name, peer, design_numbers):
    samples = [
        replicate for number in design_numbers for replicate in generate_replicates(number, 8)
    ]

    def measure(create_method):
        def fit(seed, train):
            return create_method().fit(train.covariates.values, train.time, train.event, seed)

        seconds, models = time_per_call(fit, list(enumerate(s.train for s in samples)), rounds=2)
        return seconds, compute_mean_test_c(models, samples)

    (peer_seconds, peer_c), (seconds, c) = measure(peer), measure(lambda: make_method(name))
    task = f"Tuned {name} / pycox, n={len(samples[0].train)}"
    return SpeedComparison(
        task, peer_seconds, seconds, 30, f"C {c:.3f} / {peer_c:.3f}", c >= peer_c
    )


@numba.njit
def compute_gradients(net, data, penalties, weights, gradients):
    for k in range(len(weights)):
        compute_penalised_loss(net, data, penalties, weights[k], gradients[k])


def compare_gradient(number):
    train, options = generate_replicates(number, 1)[0].train, make_method("mlp_fs").options
    objective = FaraggiSimon(train.outcomes, options, np.float32)
    features = standardise_features(train.covariates.values, objective.order)[0]
    layout = WeightLayout(
        Architecture(len(features), tuple(range(len(features))), (8,), 1, 0, False, "tanh", 1.0)
    )
    weights = np.random.default_rng(0).normal(0, 0.4, (BATCH_SIZE, layout.size)).astype(np.float32)
    gradients = np.zeros_like(weights)
    arguments = (
        layout.make_perceptron(features, np.float32),
        objective.data,
        gradients[0].copy(),
        weights,
        gradients,
    )
    seconds, _ = time_per_call(compute_gradients, [arguments])

    def split_weights(vectors):
        parts = [layout.split_vector(vector) for vector in vectors]
        return jnp.array([p.layers[0] for p in parts]), jnp.array([p.output[0] for p in parts])

    peer = compile_batched_gradient(features.T[: len(train)], train.event[objective.order])
    peer_seconds, [(_, peer_gradients)] = time_per_call(peer, [(split_weights(weights),)])
    relative_error = max(
        float(abs(a - b).max() / abs(b).max())
        for a, b in zip(split_weights(gradients), peer_gradients, strict=True)
    )
    task = f"Gradient / JAX, n={len(train)}"
    return SpeedComparison(
        task,
        peer_seconds / BATCH_SIZE,
        seconds / BATCH_SIZE,
        3,
        f"differ by {relative_error:.0e}",
        relative_error < 1e-4,
    )


def compare_study():
    """Time both as subprocesses, including start-up. Only nnsurv-sim also generates the data."""
    labels, samples = (
        ["cox", "cox_interactions", "mlp_fs", "mlp_laa"],
        generate_replicates(3, STUDY_REPLICATES),
    )
    arrays = {
        split: [
            np.c_[d.time, d.event, d.covariates.values]
            for d in (getattr(s, split) for s in samples)
        ]
        for split in ("train", "test")
    }
    with tempfile.TemporaryDirectory() as directory:
        np.savez(path := Path(directory, "samples.npz"), **arrays)
        peer_usage = measure_command(sys.executable, "-m", "benchmarks.peers.study_script", path)
        options = "--methods", ",".join(labels), "--replicates", STUDY_REPLICATES, "--no-report"
        usage = measure_command(
            *COMMAND, "run", get_design_path(3), "-j", 1, "--out", directory, *options
        )
        table = pd.read_csv(Path(directory, "design3", "c_index.csv"))
    c_difference = table.loc[0, labels] - pd.Series(json.loads(peer_usage.output))
    quality = f"C higher by {c_difference.min():.3f} to {c_difference.max():.3f}"
    task = f"Study of {STUDY_REPLICATES} replicates / script"
    return SpeedComparison(task, peer_usage.cpu, usage.cpu, 12, quality, c_difference.min() > -1e-4)


def measure_ratios():
    for numbers in ((2, 3, 5, 6), (8, 9)):
        yield compare_network("mlp_fs", DeepSurv, numbers)
        yield compare_network("mlp_laa", LogisticHazardNetwork, numbers)
        yield compare_gradient(numbers[0])
    yield compare_study()
