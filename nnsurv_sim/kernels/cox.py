"""Linear Cox regression: standardise, maximise the partial likelihood, and undo the scaling."""

from typing import Any, NamedTuple

import numpy as np

from nnsurv_sim.core.risk_sets import RiskSets
from nnsurv_sim.kernels.compiler import kernel
from nnsurv_sim.kernels.linalg import Array, allocating, compute_linear_predictor, solve_cholesky
from nnsurv_sim.kernels.newton import FULL_PRECISION, MAX_ITERATIONS, ONE_OUTPUT, minimise_newton
from nnsurv_sim.kernels.objectives.partial_likelihood import make_partial_likelihood
from nnsurv_sim.kernels.objectives.truncated_partial_likelihood import (
    make_truncated_partial_likelihood,
)
from nnsurv_sim.kernels.preprocessing import standardise_features


class CoxFit(NamedTuple):
    coef: Array  # in the units of X; 0 for a redundant column
    se: Array  # NaN where there is no information: a redundant column, or one that diverged
    log_hazard: Array  # X·coef
    covariance: Array
    log_likelihood: float
    null_log_likelihood: float
    wald: float  # the Wald and score statistics for coef = 0, on `df` degrees of freedom
    score: float
    df: int
    iterations: int
    converged: bool


def fit_cox(X: Array, risk_sets: RiskSets, ridge: float = 0.0, *, efron: bool = True) -> CoxFit:
    """Fit Cox's model to `X`, a (patients, columns) C array in the outcomes' row order.

    The penalty is `ridge`/2 times the squared coefficients of the standardised columns. Ties follow
    Efron's rule if `efron`, otherwise Breslow's.
    """
    order, time, event, stratum_ends, entry_index = risk_sets
    if entry_index is None:
        return _fit_untruncated_cox(X, order, time, event, stratum_ends, efron, ridge)
    return _fit_cox(X, order, make_truncated_partial_likelihood(risk_sets, efron), ridge)


@allocating
def _fit_untruncated_cox(
    X: Array,
    order: Array,
    time: Array,
    event: Array,
    stratum_ends: Array,
    efron: bool,
    ridge: float,
) -> CoxFit:
    """Build the objective in compiled code, as passing it from Python would slow a small fit."""
    return _fit_cox(X, order, make_partial_likelihood(time, event, stratum_ends, efron), ridge)


@kernel(vector_math=False, expand=True)
def _fit_cox(X: Array, order: Array, data: Any, ridge: float) -> CoxFit:
    p = X.shape[1]
    features, _, sds = standardise_features(X, order)
    weights, penalties = np.zeros(p), np.zeros(p)
    for j in range(p):
        penalties[j] = ridge if sds[j] > 0 else 0.0
    fit = minimise_newton(
        data, features, ONE_OUTPUT, penalties, weights, MAX_ITERATIONS, FULL_PRECISION, 0.0
    )

    coef, se, covariance = np.zeros(p), np.zeros(p), np.zeros((p, p))
    wald, rank = 0.0, 0
    for j in range(p):
        coef[j] = weights[j] / sds[j] if sds[j] > 0 else 0.0
        se[j] = np.nan
        if fit.factor[j, j] == 0:
            continue
        rank += 1
        covariance[j, j] = 1.0
        solve_cholesky(fit.factor, covariance[j])
        projected = 0.0
        for k in range(p):
            covariance[j, k] /= sds[j] * sds[k] if sds[k] > 0 else 1.0
            projected += fit.factor[k, j] * weights[k] if k >= j else 0.0
        wald += projected * projected
        se[j] = np.sqrt(covariance[j, j])
    return CoxFit(
        coef=coef,
        se=se,
        log_hazard=compute_linear_predictor(X, coef),
        covariance=covariance,
        log_likelihood=-fit.loss,
        null_log_likelihood=-fit.starting_loss,
        wald=wald,
        score=fit.starting_decrement,
        df=rank,
        iterations=fit.iterations,
        converged=fit.converged,
    )
