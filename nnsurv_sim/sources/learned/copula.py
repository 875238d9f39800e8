"""A Gaussian copula with a pilot's empirical marginal distributions and correlations.

Each column is an increasing function of one latent normal. A categorical covariate's indicators are
drawn in sequence: each is 1 if no earlier one is and its normal exceeds a threshold. Ties and
categories attenuate correlations, so the latent correlations are adjusted iteratively until the
normal-score correlations of the generated columns match the pilot's.
"""

from dataclasses import replace

import numpy as np
from scipy.special import ndtr, ndtri

from nnsurv_sim.core.data import Covariates, Floats

MAX_DISCRETE_LEVELS = 10
CALIBRATION_PATIENT_COUNT, CALIBRATION_ITERATIONS = 10_000, 10
MIN_EIGENVALUE = 0.01


class Copula:
    def __init__(
        self, pilot: Covariates, rng: np.random.Generator, parent: "Copula | None" = None
    ) -> None:
        """If `pilot` was drawn from `parent`, that copula's adjustment is reused, which is fast."""
        self._template = replace(pilot, values=pilot.values[:0], may_have_missing=False)
        self._sorted_values = [np.sort(x[~np.isnan(x)]) for x in pilot.values.T]
        self._is_discrete = [len(np.unique(x)) <= MAX_DISCRETE_LEVELS for x in self._sorted_values]
        self._is_integer = [not (x % 1).any() for x in self._sorted_values]
        self._categories = [c for c in pilot.get_column_indices().values() if len(c) > 1]
        column_count, target = len(pilot.names), compute_normal_score_correlations(pilot.values)
        is_adjustable = 1 - np.eye(column_count)
        for columns in self._categories:
            is_adjustable[np.ix_(columns, columns)] = 0
        latent = unadjusted = np.eye(column_count) + target * is_adjustable
        if parent:
            self._adjustment: Floats = parent._adjustment
            latent = _make_positive_definite(unadjusted + self._adjustment)
            self._cholesky_factor = np.linalg.cholesky(latent)
            return
        normals = rng.standard_normal((column_count, CALIBRATION_PATIENT_COUNT))
        for _ in range(CALIBRATION_ITERATIONS):
            self._cholesky_factor = np.linalg.cholesky(latent := _make_positive_definite(latent))
            self._adjustment = latent - unadjusted
            achieved = compute_normal_score_correlations(self.transform_normals(normals).values)
            latent += (target - achieved) * is_adjustable

    @property
    def dimensions(self) -> int:
        return len(self._sorted_values)

    def transform_normals(self, normals: Floats) -> Covariates:
        """Map independent standard normals of shape (column_count, patient_count) to covariates."""
        uniform = ndtr(self._cholesky_factor @ normals)
        columns = np.array([self._compute_marginal_quantiles(j, u) for j, u in enumerate(uniform)])
        for category in self._categories:
            unassigned, remaining_proportion = np.ones(normals.shape[1], bool), 1.0
            for j in category:
                proportion = self._sorted_values[j].mean()
                columns[j] = unassigned & (
                    uniform[j] > 1 - proportion / max(remaining_proportion, 1e-12)
                )
                unassigned, remaining_proportion = (
                    unassigned & (columns[j] == 0),
                    remaining_proportion - proportion,
                )
        return self._template.with_values(np.ascontiguousarray(columns.T))

    def _compute_marginal_quantiles(self, j: int, uniform: Floats) -> Floats:
        """Return empirical quantiles of column `j`.

        A continuous column is interpolated between order statistics, so it takes new values.
        """
        values = self._sorted_values[j]
        if self._is_discrete[j]:
            return values[np.minimum(uniform * len(values), len(values) - 1).astype(int)]
        rank = (uniform * len(values) - 0.5).clip(0, len(values) - 1)
        lower_index = np.minimum(rank.astype(int), len(values) - 2)
        interpolated = values[lower_index] + (rank - lower_index) * (
            values[lower_index + 1] - values[lower_index]
        )
        return interpolated.round() if self._is_integer[j] else interpolated


def compute_normal_score_correlations(values: Floats) -> Floats:
    """Return the correlation matrix of the columns' normal scores, over pairwise complete rows."""
    is_observed, scores = ~np.isnan(values), np.zeros(values.shape)
    for j, rows in enumerate(is_observed.T):
        _, level, counts = np.unique(values[rows, j], return_inverse=True, return_counts=True)
        score = ndtri((counts.cumsum() - counts / 2) / counts.sum())[level]
        scores[rows, j] = (score - score.mean()) / (score.std() or np.inf)
    if is_observed.all():
        return scores.T @ scores / len(scores)
    # Each score is scaled over the rows that the pair shares, which bounds the result by 1.
    sums_of_squares = np.square(scores).T @ is_observed
    return scores.T @ scores / np.maximum(np.sqrt(sums_of_squares * sums_of_squares.T), 1e-300)


def _make_positive_definite(matrix: Floats) -> Floats:
    """Raise the eigenvalues to MIN_EIGENVALUE, and rescale to a unit diagonal."""
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    clipped = eigenvectors * np.maximum(eigenvalues, MIN_EIGENVALUE) @ eigenvectors.T
    return clipped / np.sqrt(np.outer(clipped.diagonal(), clipped.diagonal()))
