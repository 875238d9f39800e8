"""Greedy selection of columns for an objective's weighted least-squares approximation.

Columns are rows of float32 arrays, already multiplied by the square root of the working weights.
"""

import numpy as np

from nnsurv_sim.core.data import Floats
from nnsurv_sim.kernels.empirical_bayes import compute_covariance_root
from nnsurv_sim.kernels.linalg import Array
from nnsurv_sim.kernels.score_tests import compute_working_residuals


def linearise_objective(gradient: Array, hessian_diagonal: Array) -> tuple[Array, Array]:
    """Return the square roots of the working weights, and the weighted working residuals."""
    weight, residual, _ = compute_working_residuals(gradient, hessian_diagonal)
    root_weight = np.sqrt(weight)
    return root_weight.astype(np.float32), (residual / root_weight).astype(np.float32)


def select_forward(
    candidates: Array,
    existing: Array,
    existing_variances: Floats,
    residual: Array,
    variance: float,
    max_count: int,
    costs: Floats | None = None,
) -> list[int]:
    """Return the indices of up to `max_count` candidates, each the best given all before it.

    A candidate's coefficient has the prior N(0, `variance`). With `costs`, which are minus the log
    prior odds, selection ends when no log Bayes factor exceeds its cost. The `existing` columns
    have normal priors with `existing_variances`; any further one is unpenalised. `residual` is that
    of their fit.
    """
    root = compute_covariance_root(
        existing @ existing.T, existing_variances, np.empty(len(existing))
    )
    projections = root @ (existing @ candidates.T)
    covariances = candidates @ candidates.T - projections.T @ projections
    scores = (candidates @ residual).astype(float)
    precisions = np.maximum(covariances.diagonal(), 0) + 1 / variance
    offsets = np.zeros(len(candidates)) if costs is None else -costs
    factor = np.empty((max_count, len(candidates)))
    selected: list[int] = []
    for step in range(min(max_count, len(candidates))):
        log_odds = offsets + 0.5 * (scores * scores / precisions - np.log(variance * precisions))
        best = int(log_odds.argmax())
        if costs is not None and not log_odds[best] > 0:
            break
        selected.append(best)
        offsets[best], pivot = -np.inf, precisions[best] ** 0.5
        factor[step] = (covariances[best] - factor[:step, best] @ factor[:step]) / pivot
        scores -= factor[step] * (scores[best] / pivot)
        precisions = np.maximum(precisions - factor[step] ** 2, 1 / variance)
    return selected
