"""The correlation of the covariates' normals (a Gaussian copula).

Up to MAX_DENSE_SIZE covariates, normals are multiplied by the Cholesky factor. Beyond that, each
structure has its own transform, whose time and memory are linear in the number of covariates.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from nnsurv_sim.core.data import Bools, Floats, Ints
from nnsurv_sim.core.errors import SettingError, describe_unknown_name
from nnsurv_sim.core.settings import Settings

MAX_DENSE_SIZE = 200
MAX_FACTORS = 200
MIN_EIGENVALUE = 1e-10
_LOADINGS_SEED = 0

_PARAMETERS = {
    "ar1": ("rho",),
    "exchangeable": ("rho",),
    "block": ("rho", "size"),
    "factor": ("rho", "factors"),
    "matrix": ("matrix",),
}


class Correlation(Settings):
    """The correlation matrix of the Gaussian copula."""

    structure: Literal["ar1", "exchangeable", "block", "factor", "matrix"]
    rho: float | None = Field(None, gt=-1, lt=1)
    size: int | None = Field(None, ge=2)
    """For block: the number of consecutive covariates in each block."""
    within: Literal["exchangeable", "ar1"] | None = None
    """For block: the structure within a block. Default: exchangeable."""
    factors: int | None = Field(None, ge=1, le=MAX_FACTORS)
    """For factor: the number of common factors, which explain the share rho of each variance."""
    matrix: tuple[tuple[float, ...], ...] | None = None
    covariates: tuple[str, ...] | None = None
    """The correlated covariates, in the matrix's order. Default: all random covariates; a structure
    omits those whose parameters use other covariates, and those drawn per cluster.
    """

    @model_validator(mode="before")
    @classmethod
    def _expand_matrix_shorthand(cls, raw_value: Any) -> Any:
        raw_value = {"matrix": raw_value} if isinstance(raw_value, list) else raw_value
        if isinstance(raw_value, dict) and "matrix" in raw_value:
            return {"structure": "matrix", **raw_value}
        return raw_value

    @model_validator(mode="after")
    def _validate_parameters(self) -> Self:
        required = _PARAMETERS[self.structure]
        for key in required:
            if getattr(self, key) is None:
                raise SettingError(f"this key is required for the structure {self.structure}", key)
        allowed = (*required, "within") if self.structure == "block" else required
        for key in ("rho", "size", "within", "factors", "matrix"):
            if key not in allowed and getattr(self, key) is not None:
                raise SettingError(f"has no meaning for the structure {self.structure}", key)
        if self.factors and self.rho and self.rho < 0:
            raise SettingError("is a proportion of variance here, so it cannot be negative", "rho")
        return self

    def build_copula(
        self, random_names: Mapping[str, list[str]], dependent: Collection[str]
    ) -> "Copula":
        """Return the copula of all random covariates. `random_names` maps entries to names.

        A structure skips the `dependent` entries unless `covariates` lists them: if correlated,
        they would no longer have the conditional distribution that their parameters state.
        """
        skipped = () if self.covariates or self.matrix else dependent
        all_names = [name for names in random_names.values() for name in names]
        names_by_entry = {name: [name] for name in all_names} | dict(random_names)
        for name in self.covariates or ():
            if name not in names_by_entry:
                raise SettingError(
                    describe_unknown_name("random covariate", name, names_by_entry), "covariates"
                )
        entries = [entry for entry in self.covariates or random_names if entry not in skipped]
        correlated = [name for entry in entries for name in names_by_entry[entry]]
        if skipped and len(correlated) < 2:
            raise SettingError(
                f"applies to no pair, because the parameters of {', '.join(skipped)} use other "
                "covariates or are drawn per cluster; list those to correlate under `covariates`"
            )
        positions: dict[str, int] = {}
        for position, name in enumerate(correlated):
            if positions.setdefault(name, position) != position:
                raise SettingError(f"lists {name!r} twice", "covariates")
        return Copula(
            self._build_structure(correlated),
            np.array([positions.get(name, -1) for name in all_names], dtype=int),
        )

    def _build_structure(self, names: list[str]) -> "Structure":
        count, rho = len(names), self.rho or 0.0
        if self.factors:
            directions = np.random.default_rng(_LOADINGS_SEED).normal(size=(count, self.factors))
            return _Factors(directions / np.linalg.norm(directions, axis=1, keepdims=True), rho)
        size = min(self.size or count, count)
        if self.matrix is not None:
            structure: Structure = _Matrix(matrix := self._validate_matrix(names))
            min_eigenvalue = np.linalg.eigvalsh(matrix).min(initial=1)
        elif "ar1" in (self.structure, self.within):
            structure, min_eigenvalue = _Autoregressive(rho, max(size, 1)), 1 - abs(rho)
        else:
            structure, min_eigenvalue = _Exchangeable(rho, max(size, 1)), 1 + (size - 1) * rho
        if min_eigenvalue < MIN_EIGENVALUE:
            raise SettingError(
                f"no {size} covariates can have these correlations: the matrix is not "
                f"positive definite (its smallest eigenvalue is {min_eigenvalue:.3g})"
            )
        return structure

    def _validate_matrix(self, names: list[str]) -> Floats:
        size, rows = len(names), self.matrix or ()
        if len(rows) != size or any(len(row) != size for row in rows):
            listed = ", ".join(names[:10]) + (", ..." if size > 10 else "")
            raise SettingError(f"should have {size} rows of {size} numbers, for {listed}", "matrix")
        matrix = np.array(rows).reshape(size, size)
        if np.any(np.abs(np.diag(matrix) - 1) > 1e-9):
            raise SettingError("should have a unit diagonal", "matrix")
        for row, column in np.argwhere(np.abs(matrix - matrix.T) > 1e-9):
            pair = f"{names[row]} and {names[column]}"
            raise SettingError(f"is not symmetric: it has two values for {pair}", "matrix")
        return matrix


@dataclass(frozen=True)
class _Matrix:
    matrix: Floats

    def compute_correlations(self, rows: Ints, columns: Ints) -> Floats:
        return self.matrix[np.ix_(rows, columns)]

    def correlate_normals(self, normals: Floats, positions: Ints) -> Floats:
        return np.linalg.cholesky(self.compute_correlations(positions, positions)) @ normals


@dataclass(frozen=True)
class _Autoregressive:
    """ρ^|i − j| within each run of `size` positions, and 0 between runs."""

    rho: float
    size: int

    def compute_correlations(self, rows: Ints, columns: Ints) -> Floats:
        is_same_block = np.equal.outer(rows // self.size, columns // self.size)
        return np.power(self.rho, np.abs(np.subtract.outer(rows, columns))) * is_same_block

    def correlate_normals(self, normals: Floats, positions: Ints) -> Floats:
        slopes = self.rho ** np.diff(positions) * (np.diff(positions // self.size) == 0)
        for j, slope in enumerate(slopes.tolist(), 1):
            normals[j] = slope * normals[j - 1] + (1 - slope**2) ** 0.5 * normals[j]
        return normals


@dataclass(frozen=True)
class _Exchangeable:
    """ρ within each run of `size` positions, and 0 between runs."""

    rho: float
    size: int

    def compute_correlations(self, rows: Ints, columns: Ints) -> Floats:
        return self.rho * np.equal.outer(rows // self.size, columns // self.size)

    def correlate_normals(self, normals: Floats, positions: Ints) -> Floats:
        """Draw each normal given the k before it, whose sum has the slope ρ / (1 + (k − 1) ρ)."""
        for block in np.split(normals, np.flatnonzero(np.diff(positions // self.size)) + 1):
            total = block[0].copy()
            for k in range(1, len(block)):
                slope = self.rho / (1 + (k - 1) * self.rho)
                block[k] = slope * total + (1 - k * self.rho * slope) ** 0.5 * block[k]
                total += block[k]
        return normals


@dataclass(frozen=True)
class _Factors:
    """ρ L Lᵀ + (1 − ρ) I, where each row of the loadings L has unit length."""

    loadings: Floats
    rho: float

    def compute_correlations(self, rows: Ints, columns: Ints) -> Floats:
        return self.rho * self.loadings[rows] @ self.loadings[columns].T

    def correlate_normals(self, normals: Floats, positions: Ints) -> Floats:
        """Apply the symmetric square root, from the singular value decomposition of L."""
        basis, singular_values, _ = np.linalg.svd(self.loadings[positions], full_matrices=False)
        unique_sd = (1 - self.rho) ** 0.5
        excess = np.sqrt(self.rho * singular_values**2 + unique_sd**2) - unique_sd
        common = (basis * excess) @ (basis.T @ normals)
        normals *= unique_sd
        return np.add(normals, common, out=normals)


Structure = _Matrix | _Autoregressive | _Exchangeable | _Factors
"""`compute_correlations` need not give the diagonal. `correlate_normals` takes independent normals
for ascending positions, and may overwrite them.
"""


@dataclass(frozen=True)
class Copula:
    structure: Structure
    positions: Ints
    """Each random covariate's index in `structure`; −1 if it is independent of the others."""

    def select_covariates(self, is_selected: Bools) -> "Copula":
        return replace(self, positions=self.positions[is_selected])

    def compute_correlations(self, rows: Ints, columns: Ints) -> Floats:
        """Return a submatrix of the correlation matrix, for indices of random covariates."""
        left, right = self.positions[rows], self.positions[columns]
        matrix = np.zeros((len(rows), len(columns)))
        matrix[np.ix_(left >= 0, right >= 0)] = self.structure.compute_correlations(
            left[left >= 0], right[right >= 0]
        )
        matrix[np.equal.outer(rows, columns)] = 1
        return matrix

    @cached_property
    def cholesky_factor(self) -> Floats | None:
        """None if there are too many covariates to form the matrix."""
        indices = np.arange(len(self.positions))
        if len(indices) > MAX_DENSE_SIZE:
            return None
        return np.linalg.cholesky(self.compute_correlations(indices, indices)).astype(float)

    def correlate_normals(self, normals: Floats) -> Floats:
        """Return correlated normals from independent ones, of shape (covariate_count, n)."""
        if self.cholesky_factor is not None:
            return self.cholesky_factor @ normals
        order = np.argsort(self.positions)[np.count_nonzero(self.positions < 0) :]
        correlated = normals.copy()
        if len(order):
            correlated[order] = self.structure.correlate_normals(
                normals[order], self.positions[order]
            )
        return correlated
