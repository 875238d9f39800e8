"""Ridge Cox regression for wide data, with no matrix of terms by terms.

With standardised terms Z = U D Vᵀ, a ridge estimate lies in the span of the patients' rows:
β = V w, where w is the ridge estimate for the principal components U D. There are at most as many
components as patients.

`penalty: auto` is the posterior mean of log λ on a grid, under the Laplace approximation

    log p(data | λ) = loglik(w) − λ |w|² / 2 + (r log λ − log det(information + λ I)) / 2

for r components.
"""

from typing import Literal

import numpy as np

from nnsurv_sim.core.data import Floats
from nnsurv_sim.core.errors import FitError
from nnsurv_sim.kernels.lasso import compute_linear_loss
from nnsurv_sim.kernels.linalg import pad_rows
from nnsurv_sim.kernels.newton import (
    FULL_PRECISION,
    MAX_ITERATIONS,
    ONE_OUTPUT,
    NewtonFit,
    minimise_newton,
)
from nnsurv_sim.kernels.preprocessing import standardise_features
from nnsurv_sim.methods.objectives.faraggi_simon import FaraggiSimon
from nnsurv_sim.methods.terms import MAX_TERMS

MIN_DUAL_TERMS = 500  # with fewer terms, or with more patients than terms, the usual fit is used
LOG_HAZARD_VARIANCES = 0.02 * 2.5 ** np.arange(7)
"""The grid, as prior variances of a patient's log hazard: term_count / λ."""
GRID_TOLERANCE = 0.1  # on a Newton step's squared length in standard errors
MIN_EIGENVALUE_RATIO = 1e-10  # smaller components are rounding error
MAX_LEVERAGE = 0.9  # the Hessian diagonal is approximate, so a leverage could reach 1


class DualRidge:
    """The principal components of `matrix` (patient_count, term_count), and ridge fits to them."""

    def __init__(self, matrix: Floats, objective: FaraggiSimon) -> None:
        if min(matrix.shape) > MAX_TERMS:
            raise FitError(
                f"{matrix.shape[0]:,} patients by {matrix.shape[1]:,} terms is too large: one of "
                f"the two must be at most {MAX_TERMS:,}"
            )
        self._objective = objective
        self.features, self.mean, self.sd = standardise_features(matrix, objective.order)
        """Zᵀ, with shape (term_count, padded_count), in the objective's order."""
        terms = self.features[:, : objective.patient_count]
        is_tall = len(terms) < objective.patient_count
        eigenvalues, vectors = np.linalg.eigh(terms @ terms.T if is_tall else terms.T @ terms)
        is_kept = eigenvalues >= MIN_EIGENVALUE_RATIO * eigenvalues[-1]
        self._eigenvalues = np.maximum(eigenvalues[is_kept], np.finfo(float).tiny)
        vectors = vectors[:, is_kept].T
        self._components = pad_rows(
            vectors @ terms if is_tall else vectors * np.sqrt(self._eigenvalues)[:, None]
        )
        self._weights = np.zeros(len(self._components))

    def fit(self, penalty: float | Literal["auto"]) -> NewtonFit:
        """Fit at λ = `penalty`, and set `penalty` and `log_hazard` (padded, in `order`)."""
        self.penalty = self._select_penalty() if penalty == "auto" else penalty
        self._fit = self._minimise(self.penalty, FULL_PRECISION)
        self.log_hazard = self._weights @ self._components
        return self._fit

    def _minimise(self, penalty: float, tolerance: float) -> NewtonFit:
        penalties = np.full(len(self._weights), penalty)
        return minimise_newton(
            self._objective.data,
            self._components,
            ONE_OUTPUT,
            penalties,
            self._weights,
            MAX_ITERATIONS,
            tolerance,
            0.0,
        )

    def _select_penalty(self) -> float:
        penalties = max(np.count_nonzero(self.sd), 1) / LOG_HAZARD_VARIANCES
        log_likelihoods = np.empty(len(penalties))
        for index, penalty in enumerate(penalties.tolist()):
            factor = self._minimise(penalty, GRID_TOLERANCE).factor
            loss = compute_linear_loss(self._objective.data, self._components, self._weights)
            log_likelihoods[index] = (
                -loss
                - penalty * self._weights @ self._weights / 2
                - np.log(factor.diagonal() / np.sqrt(penalty)).sum()
            )
        posterior = np.exp(log_likelihoods - log_likelihoods.max())
        return float(np.exp(np.average(np.log(penalties), weights=posterior)))

    def _unscale(self, values: Floats) -> Floats:
        return np.divide(values, self.sd, out=np.zeros(len(values)), where=self.sd > 0)

    def compute_coefficients(self) -> Floats:
        """Return β in the terms' own units; 0 for a constant term."""
        dual_weights = (self._weights / self._eigenvalues) @ self._components
        return self._unscale(self.features @ dual_weights)

    def compute_standard_errors(self) -> Floats:
        """Return standard errors from the penalised information; NaN for a constant term."""
        loadings = (self._components / self._eigenvalues[:, None]) @ self.features.T  # Vᵀ
        outside_span = 1 - np.square(loadings).sum(axis=0)
        variances = self._compute_variances(loadings) + np.maximum(outside_span, 0) / self.penalty
        return np.where(self.sd > 0, self._unscale(np.sqrt(variances)), np.nan)

    def _compute_variances(self, columns: Floats) -> Floats:
        """Return the posterior variance of wᵀc, for each column c."""
        return np.square(np.linalg.inv(np.tril(self._fit.factor)) @ columns).sum(axis=0)

    def compute_leave_one_out_log_hazard(self) -> Floats:
        """Return each patient's log hazard after one Newton step that removes that patient."""
        gradient, hessian_diagonal = self._objective.compute_derivatives(
            self.log_hazard[None], np.zeros(0), 0
        )
        variances = self._compute_variances(self._components)
        leverage = np.minimum(hessian_diagonal[0] * variances, MAX_LEVERAGE)
        return self.log_hazard + variances * gradient[0] / (1 - leverage)
