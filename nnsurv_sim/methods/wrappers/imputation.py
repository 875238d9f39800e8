"""Imputation of missing covariate values, by regressions fitted to the training set.

The imputer replaces a missing value by its conditional mean given the patient's other covariates.
Outcomes are not used, as they are unknown for a new patient.
"""

from dataclasses import replace
from typing import Literal

import numpy as np

from nnsurv_sim.core.data import Bools, Covariates, Floats, SurvivalData
from nnsurv_sim.core.disclosure import compute_concealed_range
from nnsurv_sim.core.errors import FitError
from nnsurv_sim.core.prediction import Prediction, make_chunk_slices
from nnsurv_sim.kernels.linalg import as_c_array, compute_linear_predictor
from nnsurv_sim.methods.base import Method, MethodOptions, Seed, Wrapper
from nnsurv_sim.methods.proportional_hazards import StrataOptions

IMPUTATION_SWEEPS = 5
MAX_CHAINED_COLUMNS = 100
# With more columns, each has at most MAX_PREDICTORS, from its window of adjacent columns.
MAX_PREDICTORS, WINDOW_COLUMNS = 20, 1_000


class ChainedRegressions:
    """Ridge regressions of each covariate on all the others. `z` is standardised, 0 if missing."""

    def __init__(self, z: Floats, is_observed: Bools, blocks: list[list[int]]) -> None:
        """A block is a covariate's columns: a factor's indicators are missing together."""
        self._blocks, column_count = blocks, z.shape[1]
        self._coefficients = np.zeros((column_count, column_count))
        self._intercepts = np.zeros(column_count)
        incomplete_blocks = self._list_incomplete_blocks(is_observed)
        for block in incomplete_blocks * IMPUTATION_SWEEPS:
            self._fit_regression(z, is_observed[:, block[0]], block)
            self._impute_block(z, is_observed, block)
        for block in blocks:  # a covariate that is complete in training may be missing later
            if block not in incomplete_blocks:
                self._fit_regression(z, is_observed[:, block[0]], block)

    def _list_incomplete_blocks(self, is_observed: Bools) -> list[list[int]]:
        return [block for block in self._blocks if not is_observed[:, block[0]].all()]

    def _fit_regression(self, z: Floats, rows: Bools, block: list[int]) -> None:
        if rows.any():
            predictors = np.delete(np.arange(z.shape[1]), block)
            mean = z[rows].mean(axis=0)
            x, y = (z[rows] - mean)[:, predictors], z[rows][:, block]
            # The penalty corresponds to a prior under which the predictors explain about half the
            # variance.
            coefficients = np.linalg.solve(
                x.T @ x + len(predictors) * np.eye(len(predictors)), x.T @ y
            ).T
            self._coefficients[np.ix_(np.array(block), predictors)] = coefficients
            self._intercepts[block] = mean[block] - coefficients @ mean[predictors]

    def _impute_block(self, z: Floats, is_observed: Bools, block: list[int]) -> None:
        is_missing = ~is_observed[:, block[0]]
        rows = as_c_array(z[is_missing])
        for j in block:
            z[is_missing, j] = self._intercepts[j] + compute_linear_predictor(
                rows, self._coefficients[j]
            )

    def impute_in_place(self, z: Floats, is_observed: Bools) -> None:
        for block in self._list_incomplete_blocks(is_observed) * IMPUTATION_SWEEPS:
            self._impute_block(z, is_observed, block)


class SparseRegressions:
    """A ridge regression of each column on those most correlated with it, in time linear in p.

    A missing predictor counts as its mean, in fitting and in imputing. A predictor's correlation
    must exceed √(2 log p / n), the largest that chance would give.
    """

    def __init__(self, z: Floats, is_observed: Bools, blocks: list[list[int]]) -> None:
        column_count = z.shape[1]
        self._predictors = np.zeros((column_count, MAX_PREDICTORS), np.int64)
        self._coefficients = np.zeros((column_count, MAX_PREDICTORS))
        block_index = np.zeros(column_count, int)
        for index, block in enumerate(blocks):
            block_index[block] = index
        observed_counts = np.maximum(is_observed.sum(axis=0), 1)[:, None]
        for window in np.array_split(np.arange(column_count), -(-column_count // WINDOW_COLUMNS)):
            columns, counts = z[:, window], observed_counts[window]
            gram = columns.T @ columns
            chi_squared = gram * gram * (len(z) / counts) / counts.T
            chi_squared[block_index[window, None] == block_index[window]] = 0
            best = np.argpartition(-chi_squared, MAX_PREDICTORS, axis=1)[:, :MAX_PREDICTORS]
            is_used = np.take_along_axis(chi_squared, best, 1) > 2 * np.log(len(window))
            used_grams = gram[best[:, :, None], best[:, None]] * (counts / len(z))[..., None]
            used_grams *= is_used[:, :, None] & is_used[:, None]
            penalties = np.maximum(is_used.sum(axis=1), 1)[:, None, None] * np.eye(MAX_PREDICTORS)
            products = (np.take_along_axis(gram, best, 1) * is_used)[..., None]
            self._coefficients[window] = np.linalg.solve(used_grams + penalties, products)[..., 0]
            self._predictors[window] = window[best] * is_used

    def impute_in_place(self, z: Floats, is_observed: Bools) -> None:
        for chunk in make_chunk_slices(len(z), z.shape[1] * MAX_PREDICTORS):
            rows, columns = np.nonzero(~is_observed[chunk])
            predictors = z[chunk][rows[:, None], self._predictors[columns]]
            z[chunk][rows, columns] = (predictors * self._coefficients[columns]).sum(axis=1)


class Imputer:
    """Imputes conditional means, clipped to the range of `compute_concealed_range`."""

    def __init__(self, covariates: Covariates) -> None:
        is_observed = ~np.isnan(covariates.values)
        observed_count = np.maximum(is_observed.sum(axis=0), 1)
        zeroed = np.where(is_observed, covariates.values, 0)
        self._mean = zeroed.sum(axis=0) / observed_count
        sd = np.sqrt((np.square(zeroed - self._mean) * is_observed).sum(axis=0) / observed_count)
        self._sd = np.where(sd > 1e-14 * np.abs(self._mean), sd, 1)
        self._limits = compute_concealed_range(covariates.values)
        is_narrow = len(self._mean) <= MAX_CHAINED_COLUMNS
        self._regressions = (ChainedRegressions if is_narrow else SparseRegressions)(
            self._standardise_values(covariates.values, is_observed),
            is_observed,
            list(covariates.get_column_indices().values()),
        )

    def _standardise_values(self, values: Floats, is_observed: Bools) -> Floats:
        return np.where(is_observed, (values - self._mean) / self._sd, 0)

    def impute_values(self, values: Floats) -> Floats:
        """Return a copy of `values` with each NaN imputed."""
        is_observed = ~np.isnan(values)
        z = self._standardise_values(values, is_observed)
        self._regressions.impute_in_place(z, is_observed)
        z *= self._sd
        z += self._mean
        np.copyto(z.clip(*self._limits, out=z), values, where=is_observed)
        return z


class StratumImputer:
    """Rounds imputed values of the strata's `columns` to the nearest stratum of a training row."""

    def __init__(self, columns: list[int], train: Covariates) -> None:
        values = train.values[:, columns]
        self._columns = columns
        self._levels = np.unique(values[~np.isnan(values).any(axis=1)], axis=0)
        if not len(self._levels):
            raise FitError("no training row has a value for every covariate of `strata`")

    def round_in_place(self, imputed: Floats, covariates: Covariates) -> None:
        """`imputed` is `covariates.values` after imputation. Observed values never change."""
        is_missing = np.isnan(covariates.values[:, self._columns])
        incomplete_rows = np.flatnonzero(is_missing.any(axis=1))
        names = [covariates.names[column] for column in self._columns]
        # A factor's reference level counts too, so the nearest level is the most probable one.
        factors = [np.isin(names, columns) for columns in covariates.factors.values()]
        metric = np.column_stack([np.eye(len(names)), *factors])
        for chunk in make_chunk_slices(len(incomplete_rows), len(self._levels) * metric.shape[1]):
            rows = incomplete_rows[chunk]
            cells, mask = np.ix_(rows, np.array(self._columns)), is_missing[rows]
            differences = imputed[cells][:, None] - self._levels
            distances = np.square(differences @ metric).sum(axis=2)
            mismatch_counts = ((differences != 0) & ~mask[:, None]).sum(axis=2)
            nearest = np.lexsort((distances, mismatch_counts))[:, 0]
            imputed[cells] = np.where(mask, self._levels[nearest], imputed[cells])


class ImputingWrapper(Wrapper[MethodOptions]):
    """Applies `missing`. Test rows are always imputed, so all methods score the same rows."""

    def __init__(self, inner: Method, strategy: Literal["impute", "indicator", "drop"]) -> None:
        super().__init__(inner.options)
        self.inner, self._strategy = inner, strategy

    def fit(self, train: SurvivalData, seed: Seed) -> None:
        covariates = train.covariates
        is_missing, self._imputer = np.isnan(covariates.values), Imputer(covariates)
        self._indicator_columns = {
            f"{name}_missing": columns[0]
            for name, columns in covariates.get_column_indices().items()
            if self._strategy == "indicator" and is_missing[:, columns[0]].any()
        }
        is_incomplete = np.asarray(is_missing.any(axis=1))
        if (
            self._strategy == "drop"
            and not (train := train.select_rows(~is_incomplete)).event.any()
        ):
            raise FitError("no complete training row has an event")
        self._has_imputed_training_rows = self._strategy != "drop" and bool(is_incomplete.any())
        self._stratum_imputer = None
        if isinstance(self.options, StrataOptions) and self.options.strata:
            columns = self.options.get_strata_columns(covariates)
            self._stratum_imputer = StratumImputer(columns, train.covariates)
        self._fit_inner(train, seed)
        self._copy_fit_status(self.inner)
        diagnostic_name = "rows_dropped" if self._strategy == "drop" else "rows_imputed"
        self.diagnostics[diagnostic_name] = int(is_incomplete.sum())

    def _fit_inner(self, train: SurvivalData, seed: Seed) -> None:
        self.inner.fit(replace(train, covariates=self.impute_covariates(train.covariates)), seed)

    def impute_covariates(self, covariates: Covariates) -> Covariates:
        """Return the covariates as the inner method receives them."""
        values = self._imputer.impute_values(covariates.values)
        if self._stratum_imputer:
            self._stratum_imputer.round_in_place(values, covariates)
        if columns := list(self._indicator_columns.values()):
            values = np.hstack([values, np.isnan(covariates.values[:, columns])])
        names = (*covariates.names, *self._indicator_columns)
        return replace(covariates, values=values, names=names, may_have_missing=False)

    def predict(self, covariates: Covariates) -> Prediction:
        return self.inner.predict(self.impute_covariates(covariates))

    def compute_risk_interval(self, covariates: Covariates, times: Floats, level: float) -> Floats:
        """The limits are NaN for a patient with a missing value."""
        limits = self._compute_complete_interval(self.impute_covariates(covariates), times, level)
        limits[:, np.isnan(covariates.values).any(axis=1)] = np.nan
        return limits

    def _compute_complete_interval(
        self, covariates: Covariates, times: Floats, level: float
    ) -> Floats:
        if self._has_imputed_training_rows:  # the interval would ignore the imputation's error
            return super().compute_risk_interval(covariates, times, level)
        return self.inner.compute_risk_interval(covariates, times, level)
