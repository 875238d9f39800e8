"""Slow reference implementations of the networks and objectives. They share no package code."""

import numpy as np

ACTIVATIONS = {
    "log_square": lambda z, slope: np.log1p(z**2) / 2,
    "tanh": lambda z, slope: np.tanh(z),
    "logistic": lambda z, slope: 1 / (1 + np.exp(-slope * z)),
    "relu": lambda z, slope: np.maximum(z, 0),
}


def make_nonlinear_sample(seed, n=150, censored_fraction=0.3):
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.normal(size=(n, 3)), rng.random(n) < 0.5])
    time = rng.exponential(np.exp(-(X[:, 0] + 0.6 * X[:, 1] ** 2 + X[:, 2] * X[:, 3])))
    censoring_time = rng.exponential(size=n)
    censoring_time *= np.quantile(time / censoring_time, 1 - censored_fraction) * (1 + 1e-6)
    return X, np.minimum(time, censoring_time), time <= censoring_time


def standardise_inputs(model, X):
    x = X[:, model.inputs.columns]
    for kind, column, location, scale in model.inputs.derived:
        shifted = X[:, column] - location
        x = np.c_[
            x, np.log(np.maximum(shifted, 0) + scale) if kind == "log" else np.tanh(shifted / scale)
        ]
    return (x - model.inputs.mean) / model.inputs.sd


def compute_mlp_outputs(model, X):
    """Return shape (patient_count, output_count), computed from the public weights."""
    x, outputs = standardise_inputs(model, X), []
    for restart in model.weights:
        units = x if restart.layers else x[:, :0]
        for W, b in restart.layers:
            units = ACTIVATIONS[model.options.activation](units @ W.T + b, model.options.slope)
        outputs.append(units @ restart.output.T + x @ restart.skip.T)
    return apply_grown_layers(model, x, np.mean(outputs, axis=0), lambda z: np.tanh(z[..., 0]))


def apply_grown_layers(model, x, base_outputs, activation):
    outputs = [
        base_outputs @ layer.base.T
        + x @ layer.skip.T
        + activation(np.einsum("urj,ij->iur", layer.slopes, x) + layer.biases) @ layer.output.T
        for layer in model.grown_layers
    ]
    return np.mean(outputs or [base_outputs], axis=0)


def compute_gaussians(model, x):
    differences = (x[:, None] - model.centers) / model.widths
    return np.exp(-0.5 * (differences**2).sum(axis=2))


def compute_rbf_outputs(model, X):
    x = standardise_inputs(model, X)
    outputs = compute_gaussians(model, x) @ model.weights.T + x @ model.skip_weights.T
    return apply_grown_layers(model, x, outputs, lambda z: np.exp(-0.5 * (z**2).sum(axis=2)))


def compute_partial_likelihood_loss(f, time, event, efron):
    loss = -f[event].sum()
    for event_time in np.unique(time[event]):
        tied = np.exp(f[event & (time == event_time)])
        for rank in range(len(tied)):
            loss += np.log(
                np.exp(f[time >= event_time]).sum() - efron * rank / len(tied) * tied.sum()
            )
    return loss


def compute_interval_loss(logits, time, event, cuts):
    loss = 0.0
    for z, t, has_event in zip(logits, time, event, strict=True):
        for k, (low, high) in enumerate(zip(cuts[:-1], cuts[1:], strict=True)):  # noqa: RUF007
            if t > low if has_event else t >= (low + high) / 2:
                loss += np.logaddexp(0, z[k]) - z[k] * (has_event and t <= high)
    return loss


def compute_squared_error(f, targets, weights):
    return 0.5 * (weights * (f - targets) ** 2).sum()


def impute_targets(f, log_time, event):
    """Return Buckley–James targets, assuming untied residuals. The largest counts as an event."""
    residual = log_time - f
    event = event | (residual == residual.max())
    probability_mass, survival = np.zeros(len(f)), 1.0
    for i in np.argsort(residual):
        probability_mass[i] = event[i] * survival / np.sum(residual >= residual[i])
        survival -= probability_mass[i]
    targets = log_time.copy()
    for i in np.flatnonzero(~event):
        is_larger = residual > residual[i]
        targets[i] = f[i] + np.average(residual[is_larger], weights=probability_mass[is_larger])
    return targets
