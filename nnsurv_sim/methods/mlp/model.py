"""The multilayer perceptron (MLP), with each of the three objectives.

    f(x) = output·h_L + skip·x,    h_l = activation(W_l h_{l−1} + b_l),    h_0 = x

Each restart minimises loss + ½ Σ penalty·weight², and the model averages the restarts' outputs.
At the default size that is f₀, on top of which growth.py may add units.
"""

from typing import NamedTuple

import numpy as np

from nnsurv_sim.core.data import Floats
from nnsurv_sim.kernels.mlp import propagate_forward
from nnsurv_sim.methods.base import Seed
from nnsurv_sim.methods.flexible import EVENTS_FOR_FULL_SIZE
from nnsurv_sim.methods.mlp.architecture import Architecture, get_layout
from nnsurv_sim.methods.mlp.growth import GrowingNetwork
from nnsurv_sim.methods.mlp.options import HIDDEN_UNIT_FACTOR, MlpOptions
from nnsurv_sim.methods.mlp.training import Trainer, TunedWeightDecay
from nnsurv_sim.methods.objectives.base import Objective
from nnsurv_sim.methods.objectives.buckley_james import BuckleyJames
from nnsurv_sim.methods.objectives.faraggi_simon import FaraggiSimon
from nnsurv_sim.methods.objectives.liestol import Liestol, LiestolOptions
from nnsurv_sim.methods.proportional_hazards import TiesOptions
from nnsurv_sim.methods.tuning.screening import LinearStart, select_hidden_inputs


class Weights(NamedTuple):
    """One restart's weights, for standardised inputs."""

    layers: list[tuple[Floats, Floats]]
    """Per hidden layer, (W, b), where W has shape (unit_count, source_count)."""
    output: Floats
    """Shape (output_count, unit count of the last hidden layer)."""
    skip: Floats
    """Shape (output_count, input_count)."""


def choose_hidden_unit_count(event_count: int) -> int:
    """Return the default layer width. It is even, because the kernels process units in groups."""
    return 2 * max(
        round(HIDDEN_UNIT_FACTOR * min(event_count, EVENTS_FOR_FULL_SIZE) ** 0.25 / 2), 1
    )


class Mlp(GrowingNetwork[MlpOptions]):
    def _is_linear(self) -> bool:
        return self.options.hidden == ()

    def _get_dtype(self) -> type:
        """float32 is twice as fast, and precise enough unless coefficients are reported."""
        return np.float64 if self._is_linear() else np.float32

    def _get_growth_activation(self) -> str | None:
        """Tanh replaces logistic, its rescaling, and log_square, which needs two units per step."""
        if self.options.hidden != "auto" or not self.options.skip:
            return None
        return "relu" if self.options.activation == "relu" else "tanh"

    def _train_base(
        self, objective: Objective, features: Floats, start: LinearStart | None, seed: Seed
    ) -> None:
        options, hidden, rng = self.options, self.options.hidden, np.random.default_rng(seed)
        hidden_inputs, variance_fractions = np.arange(len(features)), np.ones(len(features))
        if start:
            hidden_inputs, variance_fractions = select_hidden_inputs(start, options.skip)
        if hidden == "auto":
            hidden = (choose_hidden_unit_count(objective.event_count),)
        self.values_per_patient += 2 * (len(features) + sum(hidden))
        architecture = Architecture(
            input_count=len(features),
            hidden_inputs=tuple(hidden_inputs.tolist()),
            hidden=hidden,
            output_count=objective.output_count,
            bias_count=len(objective.starting_biases),
            skip=options.skip or not hidden,
            activation=options.activation,
            slope=options.slope or 1.0,
        )
        self._layout = get_layout(architecture)
        network = self._layout.make_perceptron(features, objective.dtype)
        decay = (
            TunedWeightDecay(self._layout, start, variance_fractions, network) if start else None
        )
        trainer = Trainer(self._layout, network, objective, options, decay)
        restarts = int(options.restarts) if hidden else 1  # a linear model has one minimum
        self._weight_vectors = np.array(
            [trainer.train_from_random_start(rng) for _ in range(restarts)], float
        )
        self.biases = self._weight_vectors[:, self._layout.biases].sum(axis=0) / restarts
        self.converged = trainer.converged
        self.diagnostics.update(
            hidden_units=sum(hidden),
            hidden_inputs=len(hidden_inputs) if hidden else 0,
            iterations=trainer.iterations,
            penalty=options.penalty,
        )
        if trainer.tuning_results:
            penalty, effective_parameters = np.sum(trainer.tuning_results, axis=0) / restarts
            self.diagnostics.update(penalty=penalty, effective_parameters=effective_parameters)

    @property
    def weights(self) -> list[Weights]:
        """Each restart's weights. An input that the hidden layer ignores has zeros there."""
        result, layout, input_count = [], self._layout, len(self.inputs.mean)
        for views in map(layout.split_vector, self._weight_vectors.copy()):
            layers = [(layer[:, :-1], layer[:, -1]) for layer in views.layers]
            if layers:
                first_layer = np.zeros((layout.hidden[0], input_count))
                first_layer[:, layout.hidden_inputs] = layers[0][0]
                layers[0] = first_layer, layers[0][1]
            skip = np.zeros((layout.output_count, input_count))
            skip[:, layout.input_order[: views.skip.shape[1]]] = views.skip
            result.append(Weights(layers, views.output, skip))
        return result

    def _compute_base_outputs(self, features: Floats) -> Floats:
        network = self._layout.make_perceptron(features, np.float64)
        outputs = np.zeros((self._layout.output_count, features.shape[1]))
        for vector in self._weight_vectors:
            propagate_forward(network, vector)
            outputs += network.units[-len(outputs) :]
        return outputs / len(self._weight_vectors)


class MlpFs(Mlp):
    """Multilayer perceptron in Cox's partial likelihood (Faraggi-Simon)."""

    class Options(TiesOptions, MlpOptions):
        pass

    objective_class = FaraggiSimon


class MlpLaa(Mlp):
    """Multilayer perceptron with a logistic output per interval (Liestøl-Andersen-Andersen)."""

    class Options(LiestolOptions, MlpOptions):
        pass

    objective_class = Liestol


class MlpBj(Mlp):
    """Multilayer perceptron for log time, with censored times imputed (Buckley-James)."""

    Options = MlpOptions
    objective_class = BuckleyJames
