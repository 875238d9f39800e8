"""Standardised inputs of a flexible model: the non-constant covariates, then derived inputs.

`X` has shape (patient_count, column_count). `features` has shape (input_count, padded_count).
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np

from nnsurv_sim.core.data import Covariates, Floats, Ints
from nnsurv_sim.core.disclosure import MIN_PATIENT_COUNT
from nnsurv_sim.core.splines import MIN_DISTINCT_VALUES
from nnsurv_sim.kernels.linalg import as_c_array
from nnsurv_sim.kernels.preprocessing import scale_features, standardise_features
from nnsurv_sim.methods.tuning.marginal_likelihood import MIN_SKEWNESS

# Below this absolute skewness an input is symmetric, and rounding could decide the skewness's sign.
SYMMETRY_TOLERANCE = 1e-6


class DerivedInput(NamedTuple):
    """log(|scale| (1 + max(z, 0))), or a threshold: tanh(z), where z = (x − location) / scale.

    `scale` is negative for a covariate whose input is reversed.
    """

    kind: Literal["log", "threshold"]
    column: int
    location: float
    scale: float

    def evaluate(self, X: Floats) -> Floats:
        z = (X[:, self.column] - self.location) / self.scale
        if self.kind == "threshold":
            return np.tanh(z)
        return np.log(abs(self.scale) * (1 + np.maximum(z, 0)))


def list_factor_columns(covariates: Covariates, names: tuple[str, ...]) -> dict[str, list[int]]:
    """Map each covariate with three or more levels to the indices of its indicators in `names`."""
    return {
        factor: [names.index(column) for column in columns]
        for factor, columns in covariates.factors.items()
        if len(columns) > 1 and set(columns).issubset(names)
    }


def append_reference_indicators(X: Floats, factor_columns: Mapping[str, list[int]]) -> Floats:
    """Return `X` with a further column per factor: the indicator of its reference level.

    Otherwise a penalty would shrink all levels towards whichever is the reference.
    """
    references = [1 - X[:, columns].sum(axis=1) for columns in factor_columns.values()]
    return np.column_stack([X, *references]) if references else X


def _compute_skewness(features: Floats, patient_count: int) -> Floats:
    return np.einsum("ij,ij,ij->i", features, features, features) / patient_count


def fit_inputs(X: Floats, order: Ints) -> tuple["Inputs", Floats]:
    """Return the standardisation of the non-constant columns, and `features` sorted by `order`."""
    features, mean, sd = standardise_features(as_c_array(X), order)
    (columns,) = sd.nonzero()
    if not len(columns):
        # If all columns are constant, one input that is always 0 gives a constant risk.
        columns, sd[0] = np.zeros(1, int), np.inf
    if len(columns) < len(sd):
        features, mean, sd = features[columns], mean[columns], sd[columns]
    return Inputs(columns, mean, sd), features


class Inputs:
    """The transformation from covariate columns to standardised inputs."""

    def __init__(self, columns: Ints, mean: Floats, sd: Floats) -> None:
        self.columns, self.mean, self.sd = columns, mean, sd
        """`columns` indexes the covariates used; `mean` and `sd` also cover `derived`. An input is
        (x − mean) / sd, where `sd` is negative if `orient_features` reversed the input."""
        self.derived: list[DerivedInput] = []

    def orient_features(self, features: Floats, time: Floats) -> None:
        """Reverse each left-skewed input in place, so that no fit depends on a covariate's sign.

        A symmetric input is oriented to rise with `time`, which is in the order of `features`.
        """
        direction = _compute_skewness(features, len(time))
        if (is_symmetric := np.abs(direction) < SYMMETRY_TOLERANCE).any():
            direction[is_symmetric] = features[is_symmetric, : len(time)] @ time
        signs = np.where(direction < 0, -1.0, 1.0)
        features *= signs[:, None]
        self.sd = self.sd * signs

    def add_derived(
        self, derived: list[DerivedInput], X: Floats, features: Floats, order: Ints
    ) -> Floats:
        """Register `derived`, and return the training `features` extended with their values."""
        if not derived:
            return features
        derived_features, mean, sd = standardise_features(
            np.column_stack([d.evaluate(X) for d in derived]), order
        )
        self.derived += derived
        self.mean, self.sd = np.concatenate([self.mean, mean]), np.concatenate([self.sd, sd])
        return np.concatenate([features, derived_features])

    def make_log_inputs(self, X: Floats, features: Floats) -> list[DerivedInput]:
        """Return a log transform of each continuous input with skewness above MIN_SKEWNESS.

        A long tail compresses most patients into a range too narrow for a smooth term. Location and
        scale are sample statistics, so the result is invariant to the covariate's unit and origin.
        """
        log_inputs = []
        for index in np.flatnonzero(_compute_skewness(features, len(X)) > MIN_SKEWNESS).tolist():
            column, sign = int(self.columns[index]), np.sign(self.sd[index])
            values = np.sort(sign * X[:, column])
            if np.count_nonzero(values[1:] > values[:-1]) + 1 >= MIN_DISTINCT_VALUES:
                excess = values[values > values[0]] - values[0]
                scale = excess[len(excess) // 4] / 2
                location = values[:MIN_PATIENT_COUNT].mean()  # the minimum is one patient's value
                log_inputs.append(DerivedInput("log", column, sign * location, sign * scale))
        return log_inputs

    def get_source_columns(self) -> list[int]:
        """Return the covariate column index of each input, derived inputs included."""
        return [*self.columns.tolist(), *(derived.column for derived in self.derived)]

    def get_names(self, covariate_names: tuple[str, ...]) -> list[str]:
        """Return the name of each input, derived inputs included."""
        derived = [
            f"{derived_input.kind}({covariate_names[derived_input.column]})"
            for derived_input in self.derived
        ]
        return [covariate_names[j] for j in self.columns.tolist()] + derived

    def make_threshold_input(self, index: int, position: float, position_sd: float) -> DerivedInput:
        """Return a soft threshold of input `index`. `position` and its SD are standardised."""
        location = self.mean[index] + self.sd[index] * position
        return DerivedInput(
            "threshold", self.columns[index], location, self.sd[index] * position_sd
        )

    def transform(self, X: Floats) -> Floats:
        """Return the standardised `features` of `X`, in its row order."""
        values = X if len(self.columns) == X.shape[1] else X[:, self.columns]
        if self.derived:
            values = np.column_stack([values, *(derived.evaluate(X) for derived in self.derived)])
        return scale_features(as_c_array(values), self.mean, self.sd)
