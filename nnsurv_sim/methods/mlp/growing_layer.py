"""A hidden layer whose units are added, trained and deleted on top of a fixed network f₀.

    f(x) = A f₀(x) + S x + V h(x)

The layer's `inputs` are the outputs of f₀, then the standardised inputs x, in float32. Each weight
from x into h has its own prior variance, by empirical Bayes, so a unit comes to use few inputs
unless the data need many. The constants were chosen on drawn designs.
"""

from math import log
from typing import NamedTuple

import numpy as np

from nnsurv_sim.core.data import Floats, Ints
from nnsurv_sim.kernels.empirical_bayes import EffectPrior, compute_covariance_root, refit_variances
from nnsurv_sim.kernels.linalg import Array, allocate_aligned
from nnsurv_sim.kernels.mlp import GAUSSIAN_RANK, Perceptron, compute_jacobian, propagate_forward
from nnsurv_sim.kernels.objectives import compute_loss
from nnsurv_sim.kernels.optimizers import QUASI_NEWTON, train_perceptron
from nnsurv_sim.kernels.simd import PADDING
from nnsurv_sim.methods.mlp.architecture import Architecture, WeightLayout, get_layout
from nnsurv_sim.methods.mlp.training import make_alternating_signs
from nnsurv_sim.methods.objectives.base import Objective
from nnsurv_sim.methods.tuning.forward_selection import linearise_objective, select_forward
from nnsurv_sim.methods.tuning.marginal_likelihood import update_linear_variances

# New units are the best of random candidates. A candidate is centred on a patient, uses a geometric
# number of inputs, and has a log-uniform slope. A Gaussian's further rows are nearly flat, except
# with FULL_RANK_PROBABILITY.
CANDIDATES_PER_UNIT, MAX_CANDIDATES = 12, 384
SINGLE_INPUT_PROBABILITY, MIN_SLOPE, MAX_SLOPE = 0.4, 1.0, 4.0
FULL_RANK_PROBABILITY, FLAT_SLOPE_RATIO = 0.4, 0.02
# New output weights start at half of their ridge estimate under this penalty.
STARTING_PENALTY = 30.0
# Initial prior variances: of a unit's input weights together, of a bias, and of a weight in S.
INPUT_VARIANCE, BIAS_VARIANCE, SKIP_VARIANCE = 0.7, 1.0, 0.005
# Hyperprior variance of an output's weights together, its degrees of freedom, and its ratio between
# a time trend and the shared output.
OUTPUT_VARIANCE, PRIOR_WEIGHT, TREND_VARIANCE_RATIO = 0.2, 10.0, 0.05
# The scale mixture of the input weights. Training is not converged at an update, so a variance may
# rise to at most MAX_VARIANCE_RATIO times (variance + weight²).
INPUT_PRIOR, MAX_VARIANCE_RATIO = EffectPrior(np.geomspace(1e-5, 4, 7), 0.2, 0.01), 2.0
# A unit is deleted if the Wald statistic of its output weights is below this.
MIN_WALD_STATISTIC = 3.0
# Approximate information per event, which preconditions a new unit's first round: of an input
# weight times the unit count, and of an output weight.
INPUT_INFORMATION, OUTPUT_INFORMATION = 0.12, 0.1
CONVERGENCE_WINDOW, TOLERANCE = 3, 0.05

# Bounds on cost. Candidates and the Hessian are evaluated on subsamples. The Hessian is diagonal
# for weights with fewer than MIN_ACTIVE_DF degrees of freedom, and block diagonal for the others.
CANDIDATE_PATIENTS, HESSIAN_PATIENTS, MIN_ACTIVE_DF, MAX_BLOCK_SIZE = 8_000, 3_000, 0.2, 250


class LayerFit(NamedTuple):
    """A trained layer, and its differences from f₀ alone."""

    layout: WeightLayout
    weights: Floats
    loss_change: float
    added_df: float

    @property
    def unit_count(self) -> int:
        return self.layout.hidden[0] // get_rows_per_unit(self.layout.activation)


def get_rows_per_unit(activation: str) -> int:
    return GAUSSIAN_RANK if activation == "gaussian" else 1


def _make_subsample(patient_count: int, max_count: int) -> slice:
    """Return a systematic sample of at most `max_count` columns, which is a multiple of PADDING."""
    stride = -(-patient_count // max_count)
    count = patient_count // stride // PADDING * PADDING
    return slice(None) if stride == 1 else slice(0, count * stride, stride)


class GrowingLayer:
    """The training state. `biases` and `base_df` are the objective's biases and Σγ under f₀."""

    _layout: WeightLayout
    _network: Perceptron
    _vectors: tuple[Array, ...] = ()
    """The weights, their prior variances and their information."""

    def __init__(
        self,
        objective: Objective,
        inputs: Array,
        biases: Floats,
        base_df: float,
        activation: str,
        rng: np.random.Generator,
    ) -> None:
        self._objective, self._inputs, self._rng = objective, inputs, rng
        self._activation, self._rank = activation, get_rows_per_unit(activation)
        self._input_count = len(inputs) - objective.output_count
        self._hessian_sample = _make_subsample(objective.patient_count, HESSIAN_PATIENTS)
        self._outputs: Array = inputs[: objective.output_count].copy()
        self._biases: Array = biases.astype(np.float32)
        self._base_df, self._added_df, self._loss_change = base_df, 0.0, 0.0
        self._retained_rows: Ints = np.zeros(0, int)

    @property
    def retained_unit_count(self) -> int:
        return len(self._retained_rows) // self._rank

    def _get_layout(self, unit_count: int) -> WeightLayout:
        output_count, source_count = self._objective.output_count, len(self._inputs)
        hidden_inputs = tuple(range(output_count, source_count))
        sizes = (unit_count * self._rank,), output_count, len(self._biases)
        return get_layout(
            Architecture(source_count, hidden_inputs, *sizes, True, self._activation, 1.0)
        )

    def _draw_candidates(self, count: int) -> Floats:
        """Return the rows of `count` random units, each as its input weights and then its bias."""
        rng, row_count = self._rng, count * self._rank
        slopes = rng.standard_normal((row_count, self._input_count))
        slopes += np.sign(slopes)
        input_counts = rng.geometric(SINGLE_INPUT_PROBABILITY, (row_count, 1))
        slopes *= rng.random(slopes.shape).argsort(axis=1) < input_counts
        norms = np.exp(rng.uniform(log(MIN_SLOPE), log(MAX_SLOPE), (count, self._rank)))
        norms[:, 1:][rng.random((count, self._rank - 1)) > FULL_RANK_PROBABILITY] *= (
            FLAT_SLOPE_RATIO
        )
        slopes *= (norms.ravel() / np.sqrt(np.vecdot(slopes, slopes)))[:, None]
        patients = rng.integers(self._objective.patient_count, size=count).repeat(self._rank)
        centres = self._inputs[-self._input_count :, patients].T
        return np.column_stack([slopes, -np.vecdot(slopes, centres)])

    def _select_candidates(self, count: int) -> tuple[Floats, Floats]:
        """Return the rows and output weights of the `count` best candidates."""
        candidate_count = max(min(CANDIDATES_PER_UNIT * count, MAX_CANDIDATES), 2 * count)
        layout, rows = self._get_layout(candidate_count), self._draw_candidates(candidate_count)
        sample = _make_subsample(self._objective.patient_count, CANDIDATE_PATIENTS)
        weights, inputs = np.zeros(layout.size, np.float32), self._inputs[:, sample]
        layout.split_vector(weights).layers[0][:] = rows
        network = layout.make_perceptron(inputs, np.float32)
        propagate_forward(network, weights)

        derivatives = self._objective.compute_derivatives(
            self._outputs, self._biases.copy(), self._base_df + self._added_df
        )
        root_weight, residual = linearise_objective(*(d[0, sample].copy() for d in derivatives))
        candidates = layout.get_hidden_units(network)[:: self._rank] * root_weight
        existing = linear = np.concatenate([inputs * root_weight, root_weight[None]])
        if self.retained_unit_count:
            units = self._layout.get_hidden_units(self._network)[:, sample]
            retained = units[self._retained_rows[:: self._rank]]
            existing = np.concatenate([retained * root_weight, linear])
        selected = select_forward(
            candidates, existing, np.ones(len(existing) - 1), residual, 1.0, count
        )
        design = np.concatenate([candidates[selected], linear])
        coefficients = np.linalg.solve(
            design @ design.T + STARTING_PENALTY * np.eye(len(design)), design @ residual
        )
        selected_rows = rows.reshape(candidate_count, self._rank, -1)[selected]
        return selected_rows.reshape(count * self._rank, -1), coefficients[:count] / 2

    def _compute_output_priors(self, unit_count: int) -> Floats:
        priors = np.full(self._objective.output_count, OUTPUT_VARIANCE / unit_count)
        priors[1:] *= TREND_VARIANCE_RATIO
        return priors

    def add_units(self, count: int) -> None:
        """Delete the units that the last round found negligible, and add `count` new ones."""
        rows, coefficients = self._select_candidates(count)
        first_new, unit_count = len(self._retained_rows), self.retained_unit_count + count
        layout = self._get_layout(unit_count)
        vectors: tuple[Array, ...] = (
            np.zeros(layout.size, np.float32),
            np.ones(layout.size),
            self._objective.event_count * layout.information_per_event,
        )
        weights, variances, information = views = list(map(layout.split_vector, vectors))
        weights.layers[0][first_new:] = rows
        weights.output[0, first_new :: self._rank] = coefficients
        weights.skip[:], weights.biases[:] = np.eye(*weights.skip.shape), self._biases
        variances.layers[0][first_new:] = rows * rows + INPUT_VARIANCE / self._input_count
        variances.layers[0][first_new:, -1] += BIAS_VARIANCE
        variances.output.T[:] = self._compute_output_priors(unit_count)
        variances.skip[:] = SKIP_VARIANCE + weights.skip
        information.layers[0][:] = self._objective.event_count * INPUT_INFORMATION / unit_count
        information.output[:] = self._objective.event_count * OUTPUT_INFORMATION
        if self._vectors:
            for new, old in zip(views, map(self._layout.split_vector, self._vectors), strict=True):
                new.layers[0][:first_new] = old.layers[0][self._retained_rows]
                new.output[:, :first_new] = old.output[:, self._retained_rows]
                new.skip[:] = old.skip
        self._layout, self._vectors = layout, vectors
        self._network = layout.make_perceptron(self._inputs, np.float32)

    def train_round(self, iterations: int) -> LayerFit:
        """Run L-BFGS for at most `iterations`, then re-estimate the prior variances."""
        objective, layout, (weights, variances, information) = (
            self._objective,
            self._layout,
            self._vectors,
        )
        # Buckley–James targets move, so only losses within one round are comparable.
        objective.update_targets(self._outputs, self._biases, self._base_df + self._added_df)
        gradients = np.empty_like(self._outputs), np.empty_like(self._biases)
        self._loss_change -= compute_loss(objective.data, self._outputs, self._biases, *gradients)
        penalties = (1 / variances).astype(np.float32)
        penalties[layout.biases] = objective.bias_penalty
        problem = self._network, objective.data, penalties, information, weights
        loss = train_perceptron(
            *problem, QUASI_NEWTON, 0.0, iterations, CONVERGENCE_WINDOW, TOLERANCE
        )[0]
        self._loss_change += loss - 0.5 * float(penalties @ (weights * weights))
        self._outputs = self._network.units[-layout.output_count :].copy()
        self._biases = weights[layout.biases].copy()

        effective_df = self._compute_effective_df()
        # Where A shrinks f₀, it removes that fraction of f₀'s degrees of freedom.
        removed_df = self._base_df * max(1 - abs(float(layout.get_skip_weights(weights)[0, 0])), 0)
        self._added_df = effective_df.sum() - layout.output_count**2 - removed_df
        fit = LayerFit(layout, weights.astype(float), self._loss_change, self._added_df)
        self._update_variances(fit.weights, effective_df)
        return fit

    def _compute_effective_df(self) -> Floats:
        """Return MacKay's γ for each weight, and update the weights' information."""
        layout, network, sample = self._layout, self._network, self._hessian_sample
        (weights, variances, information), weight_count = self._vectors, layout.first_bias
        hessian_diagonal = self._objective.get_hessian_diagonal()
        if sample.step:
            network = layout.make_perceptron(self._inputs[:, sample], np.float32)
            propagate_forward(network, weights)
            hessian_diagonal = hessian_diagonal[:, sample] * sample.step
        jacobian = allocate_aligned(weight_count + layout.output_count, network.units)
        intercept_rows = jacobian[weight_count:]
        signs = make_alternating_signs(*intercept_rows.shape, intercept_rows.dtype)
        np.multiply(signs, np.sqrt(np.maximum(hessian_diagonal, 0)), out=intercept_rows)
        compute_jacobian(network, weights, intercept_rows, jacobian)
        information[:weight_count] = np.vecdot(jacobian, jacobian)[:weight_count]
        effective_df = 1 - 1 / (1 + information * variances)
        effective_df[weight_count:] = 0

        (active,) = (effective_df > MIN_ACTIVE_DF).nonzero()
        blocks = [active]
        if len(active) > MAX_BLOCK_SIZE:  # a unit's weights are correlated, so they stay adjacent
            row_of_weight = np.full(layout.size, -1)
            views = layout.split_vector(row_of_weight)
            views.output[:] = views.layers[0].T[:] = np.arange(layout.hidden[0])
            active = active[row_of_weight[active].argsort(kind="stable")]
            blocks = np.array_split(active, 1 + len(active) // MAX_BLOCK_SIZE)
        for block in blocks:
            rows = jacobian[np.concatenate([block, np.arange(weight_count, len(jacobian))])]
            block_df = np.empty(len(rows))
            compute_covariance_root(rows @ rows.T, variances[block], block_df)
            effective_df[block] = np.maximum(block_df[: len(block)], 0)
        return effective_df

    def _update_variances(self, weight_vector: Floats, effective_df: Floats) -> None:
        """Re-estimate the prior variances in place, and find the units to retain."""
        layout, rank = self._layout, self._rank
        weights, variances, df = map(
            layout.split_vector, (weight_vector, self._vectors[1], effective_df)
        )
        squares = weights.output**2
        wald_statistics = (squares / (variances.output * np.maximum(1 - df.output, 1e-4))).sum(0)
        is_retained = wald_statistics[::rank] >= MIN_WALD_STATISTIC
        (self._retained_rows,) = is_retained.repeat(rank).nonzero()
        priors = self._compute_output_priors(len(is_retained))
        variances.output.T[:] = (squares.sum(axis=1) + PRIOR_WEIGHT * priors) / (
            df.output.sum(axis=1) + PRIOR_WEIGHT
        )

        slope_variances, slopes, slope_df = (
            views.layers[0][:, :-1].flatten()[None] for views in (variances, weights, df)
        )
        upper_bounds = MAX_VARIANCE_RATIO * (slope_variances + slopes * slopes)
        refit_variances(slope_variances, slopes, slope_df, 0, INPUT_PRIOR)
        slope_variances = np.minimum(slope_variances, upper_bounds).reshape(-1, self._input_count)
        variances.layers[0][:, :-1] = np.maximum(
            slope_variances, INPUT_PRIOR.component_variances[0]
        )
        variances.layers[0][:, -1] = BIAS_VARIANCE + slope_variances.sum(axis=1)
        update_linear_variances(variances.skip, weights.skip, df.skip, layout.output_count)
