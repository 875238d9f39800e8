"""Base class of the splines and networks: f(x) of standardised inputs, trained on an objective.

`fit_output_weights` is the final fit of the models that are linear in their weights.
"""

from abc import abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from nnsurv_sim.core.data import Covariates, Floats, SurvivalData
from nnsurv_sim.kernels.newton import FULL_PRECISION, MAX_ITERATIONS, minimise_newton
from nnsurv_sim.methods.base import Lazy, ScoringMethod, Seed, Traits
from nnsurv_sim.methods.objectives.base import FittedObjective, Objective, RefitResult
from nnsurv_sim.methods.options import PenaltyOptionsT
from nnsurv_sim.methods.tuning.inputs import (
    Inputs,
    append_reference_indicators,
    fit_inputs,
    list_factor_columns,
)
from nnsurv_sim.methods.tuning.screening import LinearStart, find_thresholds, fit_linear_start

# Bound on the last Newton step after tuning, in squared standard errors. Further steps would gain
# nothing.
TUNED_NEWTON_TOLERANCE = 1.0

# Beyond this event count, a network's size increases only by growth (mlp/growth.py).
EVENTS_FOR_FULL_SIZE = 2_500


class OutputFit(NamedTuple):
    """Output-layer weights and biases, with the status of the iteration that produced them."""

    weights: Floats
    """Shape (output_count, feature_count)."""
    biases: Floats
    iterations: int
    converged: bool


def fit_output_weights(
    objective: Objective, features: Floats, penalties: Floats, start: OutputFit, is_tuned: bool
) -> OutputFit:
    """Minimise loss + ½ Σ penalties · weights² by Newton's method, from `start`.

    `features` has shape (feature_count, padded_count); `penalties` has the shape of the weights.
    `is_tuned` selects the looser tolerance.
    """
    output_count, feature_count = shape = start.weights.shape
    vector = np.concatenate([start.weights.ravel(), start.biases])
    ridge = np.full(len(vector), objective.bias_penalty)
    ridge[: output_count * feature_count] = penalties.ravel()
    tolerance = TUNED_NEWTON_TOLERANCE if is_tuned else FULL_PRECISION
    iterations, converged = start.iterations, True

    def refit() -> RefitResult:
        nonlocal iterations, converged
        fit = minimise_newton(
            objective.data, features, output_count, ridge, vector, MAX_ITERATIONS, tolerance, 0.0
        )
        iterations, converged = iterations + fit.iterations, fit.converged
        weights = vector[: output_count * feature_count]
        biases = vector[output_count * feature_count :]
        return RefitResult(vector, weights.reshape(shape) @ features, biases)

    solution = objective.solve_weights(refit)
    weights = solution[: output_count * feature_count]
    biases = solution[output_count * feature_count :]
    return OutputFit(weights.reshape(shape), biases, iterations, converged)


@cache
def _get_blas_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _limit_blas_to_one_thread() -> AbstractContextManager:
    """On matrices this small, extra BLAS threads only busy-wait, and they change the rounding."""
    is_threaded = any(library.num_threads > 1 for library in _get_blas_controller().lib_controllers)
    return _get_blas_controller().limit(limits=1) if is_threaded else nullcontext()


class FlexibleModel(ScoringMethod[PenaltyOptionsT]):
    """A subclass defines the form of f(x); its `objective_class` handles censoring."""

    family: ClassVar[Literal["regression", "network"]] = "network"
    objective_class: ClassVar[type[Objective]]

    inputs: Inputs
    objective: FittedObjective
    biases: Floats
    """Added to the outputs: none for Faraggi-Simon, one per interval, or one for log time."""

    @classmethod
    def get_traits(cls, options: PenaltyOptionsT) -> Traits:
        return Traits(
            cls.family,
            cls.objective_class.name,
            options.penalty == "auto",
            is_flexible=True,
            supports_entry=cls.objective_class.supports_entry,
        )

    def _is_linear(self) -> bool:
        return False

    def _make_objective(self, train: SurvivalData) -> Objective:
        objective_class: Callable[..., Any] = self.objective_class
        return objective_class(train.outcomes, self.options, self._get_dtype())

    def _get_dtype(self) -> type:
        return np.float64

    def _get_covariate_names(self, covariates: Covariates) -> tuple[str, ...]:
        """Return the column names of `_get_covariate_matrix`."""
        return covariates.names

    def _get_covariate_matrix(self, covariates: Covariates) -> Floats:
        return covariates.values

    def _build_input_matrix(self, covariates: Covariates) -> Floats:
        X = self._get_covariate_matrix(covariates)
        return append_reference_indicators(X, self._factor_columns)

    @abstractmethod
    def _train_weights(
        self, objective: Objective, features: Floats, start: LinearStart | None, seed: Seed
    ) -> None:
        """Fit the weights and set `biases`.

        `features` holds the standardised inputs, with shape (input_count, padded_count). `start` is
        None unless `penalty` is `auto`.
        """

    @abstractmethod
    def _compute_outputs(self, features: Floats) -> Floats:
        """Map `features` to outputs without biases, with shape (output_count, padded_count)."""

    def fit(self, train: SurvivalData, seed: Seed) -> None:
        is_tuned, names = (
            self.options.penalty == "auto",
            self._get_covariate_names(train.covariates),
        )
        self._factor_columns = list_factor_columns(train.covariates, names) if is_tuned else {}
        self._input_column_names = (*names, *(f"{name}_reference" for name in self._factor_columns))
        objective, X = self._make_objective(train), self._build_input_matrix(train.covariates)
        self.inputs, features = fit_inputs(X, objective.order)
        start = None
        with _limit_blas_to_one_thread():
            if is_tuned:
                self.inputs.orient_features(features, train.outcomes.time[objective.order])
                start = self._fit_start_with_derived_inputs(objective, features, X)
                features = start.features
            self._train_weights(objective, features, start, seed)
        fitted = Lazy(lambda: self._compute_outputs(features)[:, : objective.patient_count])
        self.objective = objective.make_predictor(self.biases, fitted)
        self.converged = bool(self.converged and objective.converged)
        self.message = self.message if self.converged else "training stopped before convergence"
        self.diagnostics.update(objective.diagnostics)

    def _fit_start_with_derived_inputs(
        self, objective: Objective, features: Floats, X: Floats
    ) -> LinearStart:
        """Steps 1 and 2 of tuning: fit the linear start, and add log and threshold inputs."""
        if not self.options.derive_inputs or self._is_linear():
            return fit_linear_start(objective, features)
        inputs = self.inputs
        features = inputs.add_derived(
            inputs.make_log_inputs(X, features), X, features, objective.order
        )
        start = fit_linear_start(objective, features)
        if thresholds := [
            inputs.make_threshold_input(*threshold)
            for threshold in find_thresholds(start, len(inputs.columns))
        ]:
            start = fit_linear_start(
                objective, inputs.add_derived(thresholds, X, features, objective.order)
            )
        self.diagnostics["derived_inputs"] = len(inputs.derived)
        return start

    def compute_scores(self, covariates: Covariates) -> Floats:
        features = self.inputs.transform(self._build_input_matrix(covariates))
        return self._compute_outputs(features)[:, : len(covariates)].T

    def compute_risk(self, scores: Floats) -> Floats:
        return self.objective.compute_risk(scores)

    def compute_survival(self, scores: Floats, times: Floats) -> Floats:
        return self.objective.compute_survival(scores, times)
