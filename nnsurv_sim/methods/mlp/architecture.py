"""Layout of a multilayer perceptron's weights in the flat vector that the kernels train."""

from functools import lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from nnsurv_sim.core.data import Floats
from nnsurv_sim.kernels.linalg import Array, allocate_aligned, get_padded_length
from nnsurv_sim.kernels.mlp import ACTIVATIONS, Perceptron

# Approximate scales that speed up the optimiser. They do not change the minimum.
HIDDEN_INFORMATION, OUTPUT_INFORMATION, OUTPUT_SD = 0.1, 0.3, 0.3


class WeightViews(NamedTuple):
    """Views into a flat vector that has one value per weight."""

    layers: list[Array]
    """Per hidden layer, shape (unit_count, source_count + 1). The last column is the bias."""
    output: Array
    """Shape (output_count, unit count of the last hidden layer)."""
    skip: Array
    """Shape (output_count, input_count); zero columns without skip weights."""
    biases: Array


class Architecture(NamedTuple):
    input_count: int
    hidden_inputs: tuple[int, ...]
    """Indices of the inputs that feed the first hidden layer."""
    hidden: tuple[int, ...]
    output_count: int
    bias_count: int
    skip: bool
    activation: str
    slope: float


class WeightBlock(NamedTuple):
    """A dense block of weights between two half-open ranges of the network's rows."""

    source: int
    source_end: int
    target: int
    target_end: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.target_end - self.target, self.source_end - self.source


def _make_weight_blocks(architecture: Architecture) -> list[WeightBlock]:
    """Return the blocks into each hidden layer, then the output block, then the skip block.

    Row order: the inputs, with `hidden_inputs` last; per hidden layer, a row of ones and its units;
    the outputs.
    """
    input_count, blocks = architecture.input_count, []
    source_row, row = input_count - len(architecture.hidden_inputs), input_count
    for unit_count in architecture.hidden:
        blocks.append(WeightBlock(source_row, row + 1, row + 1, row + 1 + unit_count))
        source_row, row = row + 1, row + 1 + unit_count
    output_rows = row, row + architecture.output_count
    blocks.append(WeightBlock(source_row if architecture.hidden else row, row, *output_rows))
    return [*blocks, WeightBlock(0, input_count if architecture.skip else 0, *output_rows)]


class WeightLayout:
    """Offsets, scales and prior groups of the weights. Read-only, so replicates can share it."""

    def __init__(self, architecture: Architecture) -> None:
        self.hidden, self.output_count = architecture.hidden, architecture.output_count
        self.hidden_inputs, self._slope = np.array(architecture.hidden_inputs), architecture.slope
        self.activation = architecture.activation
        self._activation = ACTIVATIONS.index(architecture.activation)
        self.gain = self._slope / 2 if architecture.activation == "logistic" else 1.0
        """The activation's sensitivity to its input, relative to tanh's."""
        self.is_even = architecture.activation == "log_square"
        skip_only_inputs = [
            j for j in range(architecture.input_count) if j not in architecture.hidden_inputs
        ]
        self.input_order = np.array([*skip_only_inputs, *architecture.hidden_inputs])
        self._assign_offsets(_make_weight_blocks(architecture), architecture.bias_count)
        self._set_initial_scales()
        self._assign_groups()

    def _assign_offsets(self, blocks: list[WeightBlock], bias_count: int) -> None:
        """Lay out the weight blocks in order, then the objective's biases, then padding."""
        offsets = list(accumulate((block.shape[0] * block.shape[1] for block in blocks), initial=0))
        self._blocks = [
            (slice(*span), block.shape)
            for span, block in zip(pairwise(offsets), blocks, strict=True)
        ]
        self._block_table = np.array(
            [(*block, start) for block, start in zip(blocks, offsets, strict=False)]
        )
        self._constant_rows = [block.target - 1 for block in blocks[: len(self.hidden)]]
        self._row_count, self.first_bias = blocks[-1].target_end, offsets[-1]
        self.biases = slice(self.first_bias, self.first_bias + bias_count)
        self.size = get_padded_length(self.biases.stop)

    def _set_initial_scales(self) -> None:
        self.information_per_event = np.ones(self.size)
        """Approximate Hessian diagonal per event, used only as a preconditioner."""
        self.starting_sd = np.zeros(self.size)
        """SD of the random initial weights under a fixed penalty."""
        information = self.split_vector(self.information_per_event)
        starting_sd = self.split_vector(self.starting_sd)
        for layer_information, layer_sd in zip(information.layers, starting_sd.layers, strict=True):
            layer_information[:] = HIDDEN_INFORMATION * self.gain**2
            layer_sd[:] = 1 / (self.gain * layer_sd.shape[1] ** 0.5)
        information.output[:] = OUTPUT_INFORMATION * self.gain
        starting_sd.output[:] = OUTPUT_SD / self.gain
        information.biases[:] = 1 / max(len(information.biases), 1)

    def _assign_groups(self) -> None:
        group = np.full(self.size, -1)
        views, input_count = self.split_vector(group), len(self.hidden_inputs)
        if views.layers:
            views.layers[0][:, :-1] = np.arange(input_count)
            views.output.T[:] = input_count + np.arange(self.output_count)
        self.group = group
        """Prior group of each weight: the input's index for an input-to-hidden weight,
        `input_count` + the output's index for a hidden-to-output weight, otherwise −1."""

    def split_vector(self, vector: Array) -> WeightViews:
        *layers, output, skip = [vector[span].reshape(shape) for span, shape in self._blocks]
        return WeightViews(layers, output, skip, vector[self.biases])

    def get_skip_weights(self, vector: Array) -> Array:
        span, shape = self._blocks[-1]
        return vector[span].reshape(shape)

    def get_hidden_units(self, network: Perceptron) -> Array:
        """Return the rows of the last hidden layer."""
        return network.units[self._constant_rows[-1] + 1 : -self.output_count]

    def make_perceptron(self, features: Floats, dtype: type) -> Perceptron:
        """Allocate the kernels' workspace for these patients, and copy `features` into it."""
        workspace = allocate_aligned(3 * self._row_count, np.empty((0, features.shape[1]), dtype))
        units, deltas, gains = workspace.reshape(3, self._row_count, -1)
        units[: len(features)] = features.take(self.input_order, axis=0)
        for row in self._constant_rows:
            units[row] = 1
        settings = len(self.hidden), self.first_bias, self._activation, self._slope
        return Perceptron(self._block_table, *settings, units, deltas, gains)


get_layout = lru_cache(maxsize=32)(WeightLayout)
