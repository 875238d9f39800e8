"""Growth of a tuned network: units on all inputs are added for as long as they improve the fit.

Score tests see one input or one pair at a time, and the network on the inputs that they select, f₀,
is small. So a further layer is trained on top of f₀, in stages that each add units. It is kept if
it lowers the criterion

    loss + df (1 + df / event_count),

where df is its effective parameter count: Akaike's criterion, with a small-sample correction. The
constants were chosen on drawn designs.
"""

from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nnsurv_sim.core.data import Floats
from nnsurv_sim.kernels.mlp import propagate_forward
from nnsurv_sim.methods.base import Seed
from nnsurv_sim.methods.flexible import FlexibleModel
from nnsurv_sim.methods.mlp.growing_layer import GrowingLayer, LayerFit, get_rows_per_unit
from nnsurv_sim.methods.objectives.base import Objective
from nnsurv_sim.methods.options import PenaltyOptionsT
from nnsurv_sim.methods.tuning.screening import MIN_GROWTH_EVENTS, LinearStart, select_growth_inputs

# The first stage has UNIT_FACTOR · √event_count units, and at least MIN_UNITS. Each further stage
# adds as many, or GROWTH_FRACTION of the units retained if that is more.
MIN_UNITS, UNIT_FACTOR, GROWTH_FRACTION = 6, 0.15, 0.7
# A stage's rounds of training. Beyond REFERENCE_EVENTS they lengthen, by a power of the events.
STAGE_ROUNDS, ROUND_ITERATIONS, REFERENCE_EVENTS, ITERATION_EXPONENT = 3, 15, 1_000, 0.2
# Units are selected from many candidates, so a layer must lower the criterion by this much.
MIN_GAIN = 3.0
# Growth ends with a stage that lowers the criterion by less than this per event. From
# EVENTS_FOR_RETRY up, the first stage may be too small to compete with f₀, so a second follows.
MIN_GAIN_PER_EVENT, EVENTS_FOR_RETRY = 0.001, 2_000
# Once a layer is kept, further layers are grown from other random numbers, and all are averaged.
# Their number is EVENT_BUDGET / event_count, from 1 to MAX_LAYERS.
MAX_LAYERS, EVENT_BUDGET = 3, 8_000

# Bounds on cost. MAX_CELLS limits the layer's rows times the patients.
MAX_STAGES, MAX_CELLS = 8, 40_000_000


class GrownWeights(NamedTuple):
    """A grown layer, f(x) = base·f₀(x) + skip·x + output·h(x), for standardised inputs x.

    With z = slopes·x + biases, a unit is the activation of z, or exp(−½ |z|²) in an RBF network.
    """

    base: Floats
    """Shape (output_count, output_count)."""
    skip: Floats
    """Shape (output_count, input_count)."""
    output: Floats
    """Shape (output_count, unit_count)."""
    slopes: Floats
    """Shape (unit_count, rank, input_count). The rank is 1, or 2 in an RBF network."""
    biases: Floats
    """Shape (unit_count, rank)."""


def compute_criterion(fit: LayerFit, event_count: int) -> float:
    return fit.loss_change + fit.added_df * (1 + max(fit.added_df, 0) / event_count)


def grow_layer(layer: GrowingLayer, event_count: int, max_units: int) -> LayerFit | None:
    """Return the best fit over all rounds of all stages, or None if none improves on f₀."""
    added_count = max(MIN_UNITS, round(UNIT_FACTOR * event_count**0.5))
    iterations = round(
        ROUND_ITERATIONS * max(event_count / REFERENCE_EVENTS, 1) ** ITERATION_EXPONENT
    )
    best_fit, best_criterion, may_retry = None, -MIN_GAIN, event_count >= EVENTS_FOR_RETRY
    for stage in range(MAX_STAGES):
        added_count = max(added_count, round(GROWTH_FRACTION * layer.retained_unit_count))
        if layer.retained_unit_count >= max_units:
            break
        layer.add_units(min(added_count, max_units - layer.retained_unit_count))
        required_criterion = best_criterion - MIN_GAIN_PER_EVENT * event_count
        for _ in range(STAGE_ROUNDS):
            fit = layer.train_round(iterations)
            if (criterion := compute_criterion(fit, event_count)) < best_criterion:
                best_fit, best_criterion = fit, criterion
            if not (best_fit or may_retry or layer.retained_unit_count):
                return None
        if best_criterion > required_criterion and (stage or not may_retry):
            break
    return best_fit


class GrowingNetwork(FlexibleModel[PenaltyOptionsT]):
    """A subclass defines f₀, and the activation of the units that grow on top of it."""

    _grown_fits: tuple[LayerFit, ...] = ()

    @abstractmethod
    def _get_growth_activation(self) -> str | None:
        """Return None if the options fix the network's size."""

    @abstractmethod
    def _train_base(
        self, objective: Objective, features: Floats, start: LinearStart | None, seed: Seed
    ) -> None:
        """`_train_weights` for f₀. With `start`, it sets the diagnostic `effective_parameters`."""

    @abstractmethod
    def _compute_base_outputs(self, features: Floats) -> Floats:
        """`_compute_outputs` for f₀."""

    def _train_weights(
        self, objective: Objective, features: Floats, start: LinearStart | None, seed: Seed
    ) -> None:
        rng = np.random.default_rng(seed)
        self._train_base(objective, features, start, rng)
        if start and (activation := self._get_growth_activation()):
            self.diagnostics["grown_units"] = 0
            if objective.event_count >= MIN_GROWTH_EVENTS:
                self._growth_inputs = select_growth_inputs(start)
                self._grow_layers(objective, features, activation, rng)

    def _grow_layers(
        self, objective: Objective, features: Floats, activation: str, rng: np.random.Generator
    ) -> None:
        if objective.dtype is not np.float32:
            objective_class: Callable[..., Objective] = self.objective_class
            objective = objective_class(objective.outcomes, self.options, np.float32)
        inputs = np.concatenate(
            [self._compute_base_outputs(features), features[self._growth_inputs]], dtype=np.float32
        )
        base_df, event_count = (
            float(self.diagnostics["effective_parameters"]),
            objective.event_count,
        )
        max_units = MAX_CELLS // (get_rows_per_unit(activation) * objective.patient_count)
        fits: list[LayerFit] = []
        for _ in range(min(max(EVENT_BUDGET // event_count, 1), MAX_LAYERS)):
            layer = GrowingLayer(objective, inputs, self.biases, base_df, activation, rng)
            if fit := grow_layer(layer, event_count, max_units):
                fits.append(fit)
            if not fits:
                return
        self._grown_fits = tuple(fits)
        self.biases = np.mean([fit.weights[fit.layout.biases] for fit in fits], axis=0)
        self.values_per_patient += 3 * (len(inputs) + max(fit.layout.hidden[0] for fit in fits))
        self.diagnostics.update(
            grown_units=float(np.mean([fit.unit_count for fit in fits])),
            effective_parameters=base_df + float(np.mean([fit.added_df for fit in fits])),
        )

    @property
    def grown_layers(self) -> list[GrownWeights]:
        """The model's outputs are the mean over these layers, or f₀ if there are none."""
        layers, input_count = [], len(self.inputs.mean)
        for fit in self._grown_fits:
            views = fit.layout.split_vector(fit.weights.copy())
            rows = views.layers[0].reshape(fit.unit_count, -1, views.layers[0].shape[1])
            (output_count, _), rank = views.skip.shape, rows.shape[1]
            skip = np.zeros((output_count, input_count))
            slopes = np.zeros((fit.unit_count, rank, input_count))
            skip[:, self._growth_inputs] = views.skip[:, output_count:]
            slopes[..., self._growth_inputs] = rows[..., :-1]
            base, output = views.skip[:, :output_count], views.output[:, ::rank]
            layers.append(GrownWeights(base, skip, output, slopes, rows[..., -1]))
        return layers

    def _compute_outputs(self, features: Floats) -> Floats:
        outputs = self._compute_base_outputs(features)
        if not self._grown_fits:
            return outputs
        inputs = np.concatenate([outputs, features[self._growth_inputs]])
        outputs = np.zeros_like(outputs)
        for fit in self._grown_fits:
            network = fit.layout.make_perceptron(inputs, np.float64)
            propagate_forward(network, fit.weights)
            outputs += network.units[-len(outputs) :]
        return outputs / len(self._grown_fits)
