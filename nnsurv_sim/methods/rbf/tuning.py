"""The Gaussian basis of an RBF network: its centres, and the tuning of its widths and penalty.

Tuning maximises the marginal likelihood times a log-normal prior on each hyperparameter: 1/σ² per
input, and the amplitude 1/λ per output. Each iteration takes one reweighted least-squares step,
then one gradient ascent step on the log hyperparameters.
"""

from typing import NamedTuple

import numpy as np

from nnsurv_sim.core.data import Floats, Ints
from nnsurv_sim.core.disclosure import MIN_PATIENT_COUNT
from nnsurv_sim.core.errors import FitError
from nnsurv_sim.kernels.empirical_bayes import Posterior
from nnsurv_sim.kernels.linalg import Array, allocate_aligned, combine_rows
from nnsurv_sim.kernels.rbf import (
    compute_weight_moments,
    compute_whitening,
    evaluate_gaussians,
    fit_k_means,
    sum_moments_over_centres,
    sum_moments_over_patients,
)
from nnsurv_sim.methods.flexible import EVENTS_FOR_FULL_SIZE, OutputFit
from nnsurv_sim.methods.rbf.options import (
    CENTER_COUNT_FACTOR,
    GRADIENT_STEPS,
    MAX_CENTERS,
    PRIOR_AMPLITUDE,
    PRIOR_INVERSE_SQUARED_WIDTH,
    PRIOR_SD,
    STARTING_AMPLITUDE,
    STARTING_INVERSE_SQUARED_WIDTH,
    TREND_AMPLITUDE,
    RbfOptions,
)
from nnsurv_sim.methods.tuning.marginal_likelihood import (
    make_features_with_intercept,
    update_linear_variances,
)
from nnsurv_sim.methods.tuning.screening import LinearStart, select_hidden_inputs

K_MEANS_PASSES = 3

JITTER = 1e-5  # added to the diagonal of Φ₀; exceeds the rounding error of float32
DISTANCE_TOLERANCE = 1e-6  # squared distances this close are tied, whatever their rounding


class GaussianBasis(NamedTuple):
    """Basis functions φ_c(x) = exp(−Σ_j (x_j − c_j)² / (2σ_j²)) of standardised inputs."""

    centers: Floats
    """Shape (center_count, input_count)."""
    inverse_squared_width: Floats
    """Each input's 1/σ²."""

    def evaluate(self, features: Array) -> Array:
        """Return Φᵀ, with shape (center_count, padded_count) and the dtype of `features`."""
        values = allocate_aligned(len(self.centers), features)
        evaluate_gaussians(values, features, self.centers, self.inverse_squared_width)
        return values


def choose_center_count(option: int | str, event_count: int) -> int | None:
    """Resolve the option `centers`. None means one centre per distinct patient."""
    if isinstance(option, int):
        return option
    count = round(CENTER_COUNT_FACTOR * min(event_count, EVENTS_FOR_FULL_SIZE) ** (1 / 3))
    return None if option == "all" else count


def choose_centers(
    features: Floats,
    patient_count: int,
    center_count: int | None,
    inverse_squared_width: Floats,
    rng: np.random.Generator,
) -> Floats:
    """Run k-means in the Gaussians' metric or, without `center_count`, use every patient."""
    if center_count is not None:
        centers = fit_k_means(
            features,
            patient_count,
            center_count,
            inverse_squared_width,
            rng.random(center_count),
            K_MEANS_PASSES,
        )
        if center_count * MIN_PATIENT_COUNT <= patient_count:
            _pool_small_clusters(centers, features[:, :patient_count], inverse_squared_width)
        return centers
    centers = np.unique(features[:, :patient_count].T, axis=0)
    if len(centers) > MAX_CENTERS:
        raise FitError(
            f"`centers: all` needs {len(centers):,} centres; the limit is {MAX_CENTERS:,}"
        )
    return centers


def _pool_small_clusters(centers: Floats, features: Floats, inverse_squared_width: Floats) -> None:
    """Move the centre of each small cluster to the mean of its MIN_PATIENT_COUNT nearest patients.

    The centre of a cluster of one would put that patient's row into the fitted model.
    """
    scaled = centers * inverse_squared_width
    distances = (scaled * centers).sum(axis=1)[:, None] - 2 * scaled @ features
    distances += inverse_squared_width @ np.square(features)
    is_member = distances <= distances.min(axis=0) + DISTANCE_TOLERANCE
    for index in np.flatnonzero(is_member.sum(axis=1) < MIN_PATIENT_COUNT):
        radius = np.partition(distances[index], MIN_PATIENT_COUNT - 1)[MIN_PATIENT_COUNT - 1]
        centers[index] = features[:, distances[index] <= radius + DISTANCE_TOLERANCE].mean(axis=1)


def compute_center_spacing(centers: Floats) -> float:
    """Return the mean distance from a centre to its nearest neighbour."""
    from scipy.spatial import KDTree

    return float(KDTree(centers).query(centers, k=2)[0][:, 1].mean()) if len(centers) > 1 else 1.0


def compute_marginal_likelihood_gradient(
    posterior: Posterior,
    amplitudes: Floats,
    basis: GaussianBasis,
    features: Array,
    basis_at_patients: Array,
    basis_at_centers: Floats,
    whitener: Floats,
) -> Floats:
    """Return the log marginal likelihood's gradient by each log 1/σ², then by each log amplitude.

    For the linearised problem, with whitened features F = L⁻¹Φᵀ, weights θ, working response z and
    working weights W:

        ∂/∂Φᵀ = L⁻ᵀ (θ zᵀ − E[θθᵀ] F) W
        ∂/∂Φ₀ = −½ L⁻ᵀ (E[θθᵀ]/amplitude − I) L⁻¹
        ∂/∂log amplitude = ½ (tr E[θθᵀ]/amplitude − center_count)

    and each Gaussian has ∂φ/∂log(1/σ_j²) = −½ (x_j − c_j)² φ / σ_j².
    """
    moments, excess, amplitude_gradient = compute_weight_moments(
        posterior, amplitudes, len(basis.centers)
    )
    unwhitened = (whitener.T @ moments).astype(features.dtype)
    center_gradient = whitener.T @ excess @ whitener
    distance_moments = sum_moments_over_patients(
        unwhitened, posterior.weighted_design, basis_at_patients, features, basis.centers
    )
    distance_moments -= 0.5 * sum_moments_over_centres(
        center_gradient, basis_at_centers, basis.centers
    )
    return np.concatenate(
        [-0.5 * basis.inverse_squared_width * distance_moments, amplitude_gradient]
    )


class HiddenLayer(NamedTuple):
    """A hidden layer, with the penalties and starting values for the fit of its output weights."""

    inputs: Ints
    basis: GaussianBasis
    whitener: Floats
    penalties: Floats
    """Shape (output_count, feature_count): the whitened Gaussians, then the skip weights."""
    start: OutputFit


def tune_hidden_layer(
    start: LinearStart, options: RbfOptions, rng: np.random.Generator
) -> HiddenLayer:
    """Tune whichever of `width` and `penalty` is `auto`."""
    search = _HyperparameterSearch(start, options, rng)
    posterior = search.fit_weights()
    for _ in range(GRADIENT_STEPS):
        search.update_skip_priors(posterior)
        search.ascend_gradient(posterior)
        start.irls.update_derivatives()
        posterior = search.fit_weights()
    return search.make_layer(posterior)


class _HyperparameterSearch:
    def __init__(self, start: LinearStart, options: RbfOptions, rng: np.random.Generator) -> None:
        self._irls, self._options = start.irls, options
        objective, features = start.irls.objective, start.features
        self._inputs, variance_fractions = np.arange(len(features)), np.ones(len(features))
        if options.width == "auto":
            self._inputs, variance_fractions = select_hidden_inputs(start, options.skip)
        self._input_values = features[self._inputs].astype(np.float32)

        # Hyperparameter order: log 1/σ² per input, then log amplitude per output.
        trend_amplitudes = [TREND_AMPLITUDE] * (objective.output_count - 1)
        prior_amplitude = PRIOR_AMPLITUDE * variance_fractions.max() * objective.dispersion
        starting_amplitude = STARTING_AMPLITUDE * objective.dispersion
        self._prior_mean = np.log(
            [
                *PRIOR_INVERSE_SQUARED_WIDTH * variance_fractions,
                prior_amplitude,
                *trend_amplitudes,
            ]
        )
        self._log_hyperparameters = np.log(
            [
                *STARTING_INVERSE_SQUARED_WIDTH * variance_fractions,
                starting_amplitude,
                *trend_amplitudes,
            ]
        )
        self._step_size = np.ones(len(self._log_hyperparameters))
        self._previous_gradient = np.zeros(len(self._log_hyperparameters))
        self._width_slice = widths = slice(len(variance_fractions))
        if options.width != "auto":
            self._log_hyperparameters[widths] = -2 * np.log(options.width)
            self._step_size[widths] = 0

        requested_count = choose_center_count(options.centers, objective.event_count)
        inverse_squared_width = np.exp(self._log_hyperparameters[widths])
        self._centers = choose_centers(
            self._input_values.astype(float),
            objective.patient_count,
            requested_count,
            inverse_squared_width,
            rng,
        )
        center_count, skip_count = len(self._centers), len(features) if options.skip else 0
        self._features = make_features_with_intercept(
            features[:skip_count], reserved_rows=center_count
        )
        self._variances = np.empty((objective.output_count, center_count + skip_count))
        self._variances[:, center_count:] = start.variances[:, :skip_count]

    def fit_weights(self) -> Posterior:
        """Take an IRLS step at the current hyperparameters. Whitened priors are independent."""
        center_count, values = len(self._centers), np.exp(self._log_hyperparameters)
        self._basis = GaussianBasis(self._centers, values[self._width_slice])
        self._amplitudes = values[self._width_slice.stop :]
        if self._options.penalty != "auto":
            self._amplitudes[:] = self._irls.objective.dispersion / self._options.penalty
        self._basis_at_patients = self._basis.evaluate(self._input_values)
        self._basis_at_centers, self._whitener = compute_whitening(*self._basis, JITTER)
        whitener = self._whitener.astype(np.float32).ravel()
        combine_rows(
            self._features[:center_count],
            whitener,
            (center_count, 1),
            self._basis_at_patients,
            False,
        )
        self._variances[:, :center_count] = self._amplitudes[:, None]
        return self._irls.take_step(self._features, self._variances)

    def update_skip_priors(self, posterior: Posterior) -> None:
        if self._options.skip:
            first_column = len(self._centers)
            update_linear_variances(
                self._variances, posterior.weights, posterior.effective_df, first_column
            )

    def ascend_gradient(self, posterior: Posterior) -> None:
        """Take one bounded step. A step size halves when its gradient component changes sign."""
        values = self._input_values, self._basis_at_patients, self._basis_at_centers, self._whitener
        gradient = compute_marginal_likelihood_gradient(
            posterior, self._amplitudes, self._basis, *values
        )
        gradient -= (self._log_hyperparameters - self._prior_mean) / PRIOR_SD**2
        self._step_size[gradient * self._previous_gradient < 0] /= 2
        self._log_hyperparameters += self._step_size * np.tanh(2 * gradient)
        self._previous_gradient = gradient

    def make_layer(self, posterior: Posterior) -> HiddenLayer:
        self._irls.absorb_intercepts(posterior)
        start = OutputFit(posterior.weights[:, :-1], self._irls.biases, GRADIENT_STEPS, True)
        return HiddenLayer(self._inputs, self._basis, self._whitener, 1 / self._variances, start)
