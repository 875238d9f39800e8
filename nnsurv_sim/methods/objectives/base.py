"""The interface between a flexible model and its loss for censored data."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

import numpy as np

from nnsurv_sim.core.data import Floats, Ints, Outcomes
from nnsurv_sim.kernels.linalg import Array, get_padded_length
from nnsurv_sim.kernels.objectives import compute_loss
from nnsurv_sim.methods.base import Lazy


class RefitResult(NamedTuple):
    weights: Array
    outputs: Array
    biases: Array


Refit = Callable[[], RefitResult]
"""Fits the model to the objective's current targets."""


class FittedObjective(Protocol):
    """Converts a model's outputs, with shape (patient_count, output_count), into predictions."""

    def compute_risk(self, scores: Floats) -> Floats: ...

    def compute_survival(self, scores: Floats, times: Floats) -> Floats: ...


class Objective(ABC):
    """The outcomes of one training set, as a loss on a model's outputs and the objective's biases.

    Outputs have shape (output_count, padded_count): patients are sorted by `order`, then padded to
    a multiple of the SIMD width.
    """

    name: ClassVar[Literal["partial_likelihood", "intervals", "log_time"]]
    supports_entry: ClassVar[bool] = False
    order: Ints
    data: Any
    """The arrays that the loss kernel reads, with element type `dtype`."""
    output_count = 1
    starting_biases: Floats = np.zeros(0)
    bias_penalty = 0.0
    dispersion = 1.0
    """While tuning, the loss is divided by this to make it a negative log likelihood."""

    def __init__(self, outcomes: Outcomes, dtype: type) -> None:
        self.outcomes, self.dtype = outcomes, dtype
        self.patient_count, self.event_count = len(outcomes), int(np.count_nonzero(outcomes.event))
        self.converged = True
        self.diagnostics: dict[str, float] = {}

    def pad_row(self, values: Array) -> Array:
        """Return per-patient `values`, already sorted by `order`, padded with zeros."""
        result: Array = np.zeros(get_padded_length(self.patient_count), self.dtype)
        result[: self.patient_count] = values
        return result

    def get_hessian_diagonal(self) -> Array:
        """Return the second derivative by each output, at the last evaluation of the loss."""
        return self.data.hessian_diagonal

    def compute_bias_shift(self, intercepts: Floats) -> Floats:
        """Return the change of the biases that equals adding `intercepts` to the outputs."""
        return intercepts[: len(self.starting_biases)]

    def update_targets(self, outputs: Array, biases: Array, effective_parameters: float) -> None:  # noqa: B027
        """While tuning, adapt the targets to the current fit. Only Buckley–James has any."""

    def compute_derivatives(
        self, outputs: Array, biases: Array, effective_parameters: float
    ) -> tuple[Array, Array]:
        """Update the targets, and return (gradient, Hessian diagonal) by each output.

        A subclass may also update `biases` in place.
        """
        self.update_targets(outputs, biases, effective_parameters)
        gradient = np.empty_like(outputs)
        compute_loss(self.data, outputs, biases, gradient, np.empty_like(biases))
        return gradient, self.get_hessian_diagonal()

    def get_score_test_gradient(self, gradient: Array, hessian_diagonal: Array) -> Array:
        """Return the gradient to use in score tests."""
        return gradient

    def solve_weights(self, refit: Refit) -> Array:
        """Return the final weights, calling `refit` as often as the objective requires."""
        return refit().weights

    @abstractmethod
    def make_predictor(self, biases: Floats, fitted: Lazy[Floats]) -> FittedObjective:
        """`fitted` holds the training outputs, as (output_count, patient_count) in `order`."""
