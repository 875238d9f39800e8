"""Training of a multilayer perceptron from a random initialisation.

Weight decay is a normal prior on each weight. Its variance is fixed, or is tuned per group of
weights by marginal likelihood.
"""

import math
from functools import lru_cache

import numpy as np

from nnsurv_sim.core.data import Floats
from nnsurv_sim.core.errors import FitError
from nnsurv_sim.kernels.linalg import Array, allocate_aligned
from nnsurv_sim.kernels.mlp import Perceptron, compute_effective_df, refit_group_variances
from nnsurv_sim.kernels.optimizers import OPTIMIZERS, train_perceptron
from nnsurv_sim.methods.flexible import EVENTS_FOR_FULL_SIZE
from nnsurv_sim.methods.mlp.architecture import WeightLayout
from nnsurv_sim.methods.mlp.options import (
    BIAS_VARIANCE,
    EVEN_BIAS_VARIANCE,
    INPUT_VARIANCE,
    OUTPUT_VARIANCE,
    PRIOR_WEIGHT,
    ROUND_ITERATIONS,
    STARTING_OUTPUT_WEIGHT,
    STARTING_SD_RATIO,
    STARTING_VARIANCE_FACTOR,
    TUNING_ROUNDS,
    MlpOptions,
)
from nnsurv_sim.methods.objectives.base import Objective, RefitResult
from nnsurv_sim.methods.tuning.marginal_likelihood import update_linear_variances
from nnsurv_sim.methods.tuning.screening import LinearStart

MAX_TUNED_WEIGHTS = 5_000
MAX_JACOBIAN_CELLS = 500_000_000

MAX_ITERATIONS = 2_000
# Training has converged when the loss falls by less than the tolerance over a window of iterations.
# The tolerance is in log-likelihood units, and far below the sampling error.
TUNED_CONVERGENCE_WINDOW, FIXED_CONVERGENCE_WINDOW = 3, 8
TUNED_TOLERANCE, FIXED_TOLERANCE, LINEAR_TOLERANCE = 0.15, 0.01, 1e-15
# Iteration limits of gradient descent, relative to those of the other optimisers.
GRADIENT_DESCENT_ITERATION_FACTOR = 10


class TunedWeightDecay:
    """Prior variances of the weights, re-estimated per group by MacKay's update.

    The groups are each input's weights into the hidden layer, each output's weights from it, and
    each skip weight. Deeper layers keep the fan-in variance, which preserves the signal's scale.
    """

    def __init__(
        self,
        layout: WeightLayout,
        start: LinearStart,
        variance_fractions: Floats,
        network: Perceptron,
    ) -> None:
        gain, weight_count, padded_count = layout.gain, layout.first_bias, network.units.shape[1]
        if weight_count > MAX_TUNED_WEIGHTS or weight_count * padded_count > MAX_JACOBIAN_CELLS:
            raise FitError(
                f"`penalty: auto` handles {MAX_TUNED_WEIGHTS:,} weights and {MAX_JACOBIAN_CELLS:,} "
                f"weights times patients, but this network has {weight_count:,} weights; "
                "set `penalty` to a number"
            )
        self._layout, self._network, self.start = layout, network, start
        self._jacobian = allocate_aligned(weight_count + layout.output_count, network.units)
        self._signs = make_alternating_signs(layout.output_count, padded_count, network.units.dtype)
        self._input_prior = INPUT_VARIANCE * (variance_fractions / gain) ** 2
        self._output_prior = OUTPUT_VARIANCE / (layout.hidden or (1,))[-1]
        self._priors = np.concatenate(
            [self._input_prior, [self._output_prior] * layout.output_count]
        )
        self._starting_variances = self._make_starting_variances()
        self._starting_sd = STARTING_SD_RATIO * np.sqrt(self._starting_variances)

    def _make_starting_variances(self) -> Floats:
        layout, variances = self._layout, np.ones(self._layout.size)
        views, factor = layout.split_vector(variances), STARTING_VARIANCE_FACTOR
        bias_variance = EVEN_BIAS_VARIANCE if layout.is_even else BIAS_VARIANCE
        for depth, layer in enumerate(views.layers):
            fan_in_variance = 1 / (layout.gain**2 * (layer.shape[1] - 1))
            layer[:, :-1] = fan_in_variance if depth else factor * self._input_prior
            layer[:, -1] = bias_variance / layout.gain**2
        views.output[:] = self._output_prior
        views.output[0] *= factor
        self._skip_inputs = layout.input_order[: views.skip.shape[1]]
        self._skip_weights = self.start.weights[:, self._skip_inputs]
        views.skip[:] = self.start.variances[:, self._skip_inputs]
        return variances

    def initialise_weights(self, weights: Array) -> Floats:
        """Turn standard normal `weights` into the linear start plus a random hidden part.

        Return the initial prior variances.
        """
        # an even unit cannot change sign through its input weights, so half start with each sign
        if self._layout.is_even:
            shared_output = self._layout.split_vector(weights).output[:1]
            shared_output[:, ::2] = STARTING_OUTPUT_WEIGHT
            shared_output[:, 1::2] = -STARTING_OUTPUT_WEIGHT
        weights *= self._starting_sd
        self._layout.get_skip_weights(weights)[:] = self._skip_weights
        weights[self._layout.biases] = self.start.irls.biases
        return self._starting_variances.copy()

    def update_variances(
        self, variances: Floats, weights: Array, hessian_diagonal: Array, information: Floats
    ) -> float:
        """Re-estimate `variances` and `information` in place; return the effective parameter count.

        The network must hold the result of a forward pass with `weights`.
        """
        layout, weights_float64 = self._layout, weights.astype(float)
        effective_df = compute_effective_df(
            self._network,
            weights,
            variances,
            hessian_diagonal,
            self._signs,
            self._jacobian,
            information,
        )
        refit_group_variances(
            variances,
            weights_float64,
            effective_df,
            layout.group,
            self._priors,
            PRIOR_WEIGHT,
        )
        if len(self._skip_inputs):
            update_linear_variances(
                layout.get_skip_weights(variances),
                layout.get_skip_weights(weights_float64),
                layout.get_skip_weights(effective_df),
            )
        return effective_df.sum()


@lru_cache(maxsize=8)
def make_alternating_signs(output_count: int, padded_count: int, dtype: np.dtype) -> Array:
    """Return Walsh sign patterns, with shape (output_count, padded_count).

    They cancel the cross-products between outputs, so one Jacobian pass serves all outputs.
    """
    shared_bits = np.arange(padded_count) & np.arange(output_count)[:, None]
    return np.where(np.bitwise_count(shared_bits) % 2, -1, 1).astype(dtype)


class Trainer:
    """Trains the restarts of one network. `decay` is None under a fixed penalty."""

    def __init__(
        self,
        layout: WeightLayout,
        network: Perceptron,
        objective: Objective,
        options: MlpOptions,
        decay: TunedWeightDecay | None,
    ) -> None:
        self._layout, self._network, self._objective = layout, network, objective
        self._options, self._decay = options, decay
        self._outputs = network.units[-layout.output_count :]
        iteration_factor = (
            GRADIENT_DESCENT_ITERATION_FACTOR if options.optimizer == "gradient_descent" else 1
        )
        self._max_iterations = (
            MAX_ITERATIONS * iteration_factor
            if options.max_iterations == "auto"
            else options.max_iterations
        )
        self._round_iterations = min(ROUND_ITERATIONS * iteration_factor, self._max_iterations)
        self._convergence_window = TUNED_CONVERGENCE_WINDOW if decay else FIXED_CONVERGENCE_WINDOW
        self._tolerance = (TUNED_TOLERANCE if decay else FIXED_TOLERANCE) / iteration_factor**2
        self._tolerance *= max(objective.event_count / EVENTS_FOR_FULL_SIZE, 1)
        if not layout.hidden and not decay:
            self._tolerance = LINEAR_TOLERANCE * objective.patient_count
        self.iterations, self.converged = 0, True
        self.tuning_results: list[tuple[float, float]] = []
        """Per restart: the penalty on the output weights, and the effective parameters."""

    def train_from_random_start(self, rng: np.random.Generator) -> Array:
        layout, objective = self._layout, self._objective
        weights = rng.standard_normal(layout.size, objective.dtype)
        weights[layout.first_bias :] = 0
        penalties: Array = np.zeros(layout.size, objective.dtype)
        penalties[layout.biases] = objective.bias_penalty
        information = objective.event_count * layout.information_per_event
        if self._decay:
            self._tune_penalties(self._decay, weights, penalties, information)
        else:
            weights *= layout.starting_sd
            weights[layout.biases] = objective.starting_biases
            penalties[: layout.first_bias] = self._options.penalty

        def refit() -> RefitResult:
            self._last_run_converged = self._minimise_loss(
                weights, penalties, information, self._max_iterations
            )
            return RefitResult(weights, self._outputs, weights[layout.biases])

        solution = objective.solve_weights(refit)
        self.converged &= self._last_run_converged
        return solution

    def _tune_penalties(
        self, decay: TunedWeightDecay, weights: Array, penalties: Array, information: Floats
    ) -> None:
        """Alternate short training runs with updates of `penalties`, all in place."""
        layout, objective, weight_count = self._layout, self._objective, self._layout.first_bias
        variances = decay.initialise_weights(weights)
        objective.update_targets(
            decay.start.irls.outputs, decay.start.irls.biases, decay.start.irls.effective_parameters
        )
        for _ in range(TUNING_ROUNDS):
            np.reciprocal(variances[:weight_count], out=penalties[:weight_count])
            self._minimise_loss(weights, penalties, information, self._round_iterations)
            effective_parameters = decay.update_variances(
                variances, weights, objective.get_hessian_diagonal(), information
            )
            objective.update_targets(self._outputs, weights[layout.biases], effective_parameters)
        np.reciprocal(variances[:weight_count], out=penalties[:weight_count])
        tuned_penalties = layout.split_vector(penalties)
        penalty = tuned_penalties.output[0, 0] if layout.hidden else tuned_penalties.skip[0].min()
        self.tuning_results.append((penalty * objective.dispersion, effective_parameters))

    def _minimise_loss(
        self, weights: Array, penalties: Array, information: Floats, max_iterations: int
    ) -> bool:
        """Run the optimiser on `weights` in place, and return whether it converged."""
        options, objective = self._options, self._objective
        # a constant step size replaces the per-weight preconditioner
        if learning_rate := options.learning_rate:
            information = np.full(
                len(weights), objective.patient_count / objective.dispersion / learning_rate
            )
        optimizer = OPTIMIZERS.index(options.optimizer), options.momentum or 0.0
        problem = self._network, objective.data, penalties, information
        loss, iterations, converged = train_perceptron(
            *problem, weights, *optimizer, max_iterations, self._convergence_window, self._tolerance
        )
        if not math.isfinite(loss):
            raise FitError(
                "training diverged" + ("; lower `learning_rate`" if learning_rate else "")
            )
        self.iterations += iterations
        return converged
