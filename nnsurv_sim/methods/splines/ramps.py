"""Ramps, the factors of a spline model's grown terms: cubic splines that rise from 0 to 1."""

from typing import NamedTuple

import numpy as np

from nnsurv_sim.core.data import Ints
from nnsurv_sim.core.disclosure import MIN_PATIENT_COUNT
from nnsurv_sim.kernels.linalg import Array
from nnsurv_sim.kernels.splines import INPUT_CLIP, sum_moments_by_bin

MIN_RAMP_WIDTH = 1e-4  # in SDs; where quantiles coincide, a ramp is a step
# Times a parent's total weight: covers the rounding error of the information in float32.
RIDGE_FRACTION = 1e-4


def _compute_smoothstep(x: Array, start: Array | float, end: Array | float) -> Array:
    u = np.minimum(np.maximum((x - start) / (end - start), 0), 1)
    return u * u * (3 - 2 * u)


class Ramp(NamedTuple):
    """3u² − 2u³, where u = (x − start) / (end − start) is clipped to [0, 1]; or x, at level 0.

    It falls if `end` < `start`. At level l, it spans the fraction 2⁻ˡ of the patients.
    """

    input_index: int
    level: int = 0
    start: float = 0.0
    end: float = 0.0

    def evaluate(self, features: Array) -> Array:
        x = features[self.input_index]
        if not self.level:
            return np.minimum(np.maximum(x, -INPUT_CLIP), INPUT_CLIP)
        return _compute_smoothstep(x, self.start, self.end)


Term = tuple[Ramp, ...]
"""A product of ramps, sorted by input."""


def evaluate_terms(terms: list[Term], features: Array) -> Array:
    """Return one row per term, with the dtype of `features`."""
    ramps = {ramp: ramp.evaluate(features) for ramp in {ramp for term in terms for ramp in term}}
    columns = np.ones((len(terms), features.shape[1]), features.dtype)
    for column, term in zip(columns, terms, strict=True):
        for ramp in term:
            column *= ramps[ramp]
    return columns


def format_grown_term(term: Term, input_names: list[str]) -> str:
    names = (input_names[ramp.input_index] for ramp in term)
    return "*".join(f"s({n})" if ramp.level else n for n, ramp in zip(names, term, strict=True))


class RampDictionary:
    """The ramps of each of `inputs`, between the edges of 2^`level_count` equally full bins."""

    def __init__(self, features: Array, inputs: Ints, patient_count: int, level_count: int) -> None:
        self._inputs, self._bin_count = inputs, (bin_count := 2**level_count)
        features = features[inputs]
        # An edge is a mean of adjacent order statistics, so that no model holds a patient's value.
        ranks = np.arange(bin_count + 1) * (patient_count - MIN_PATIENT_COUNT) // bin_count
        windows = ranks[:, None] + np.arange(MIN_PATIENT_COUNT)
        edges = np.sort(features[:, :patient_count], axis=1)[:, windows].mean(axis=2, dtype=float)
        self._bins = np.array(
            [row[1:-1].searchsorted(x) for row, x in zip(edges, features, strict=True)], np.uint8
        )
        flat_bins = self._bins[:, :patient_count] + bin_count * np.arange(len(inputs))[:, None]
        sums, counts = (
            np.bincount(flat_bins.ravel(), weights, len(inputs) * bin_count)
            for weights in (features[:, :patient_count].ravel(), None)
        )
        means = (sums / np.maximum(counts, 1)).astype(np.float32).reshape(-1, 1, bin_count)

        spans = [  # a level's ramps overlap by half
            (level, first_edge, first_edge + width)
            for level in range(1, level_count)
            for width in [bin_count >> level]
            for first_edge in range(0, bin_count - width + 1, width // 2)
        ]
        levels, lower, upper = np.array(spans).T
        self.levels = np.concatenate([[0], levels])
        """Of each ramp. The first is the input itself."""
        edges = edges.astype(np.float32)
        self._starts = edges[:, lower]
        self._ends = np.maximum(edges[:, upper], self._starts + MIN_RAMP_WIDTH)
        ramps = _compute_smoothstep(means, self._starts[..., None], self._ends[..., None])
        self._values = np.concatenate([np.clip(means, -INPUT_CLIP, INPUT_CLIP), ramps], axis=1)
        """At the bins' means, with shape (input_count, ramp_count, bin_count)."""

    def list_ramps(self, row: int, ramp_index: int) -> list[Ramp]:
        """Return a ramp of `inputs[row]`, rising and then falling; at level 0, rising only."""
        input_index, level = int(self._inputs[row]), int(self.levels[ramp_index])
        if not level:
            return [Ramp(input_index)]
        start, end = (float(edges[row, ramp_index - 1]) for edges in (self._starts, self._ends))
        return [Ramp(input_index, level, start, end), Ramp(input_index, level, end, start)]

    def score_products(self, parents: Array, root_weight: Array, residual: Array) -> Array:
        """Return the score χ² of each ramp times each row of `parents`, given that parent alone.

        The result has shape (input_count, ramp_count, parent_count). `residual` is weighted.
        """
        sums = sum_moments_by_bin(
            self._bins, self._bin_count, parents, root_weight**2, residual * root_weight
        )
        sums = sums[:, : 2 * len(parents)].reshape(-1, self._bin_count, 2, len(parents))
        scores, weights = sums[:, :, 0], sums[:, :, 1]
        total_score, total_weight = scores[0].sum(axis=0), weights[0].sum(axis=0) + 1e-9
        first_moments = self._values @ weights
        means = first_moments / total_weight
        information = self._values**2 @ weights - means * first_moments
        ridge = 1 + RIDGE_FRACTION * total_weight
        return (self._values @ scores - means * total_score) ** 2 / (information + ridge)
