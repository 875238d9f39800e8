"""The radial basis function (RBF) network, with each of the three objectives.

    f(x) = Σ_c w_c φ_c(x) + skip·x

Newton's method minimises loss + (λ/2) wᵀΦ₀w, where Φ₀ holds the basis functions at the centres.
At the default size that is f₀, to which mlp/growth.py may add Gaussians, each in its own metric.
"""

import numpy as np

from nnsurv_sim.core.data import Floats
from nnsurv_sim.kernels.linalg import multiply_matrices
from nnsurv_sim.kernels.rbf import compute_whitening
from nnsurv_sim.methods.base import Seed
from nnsurv_sim.methods.flexible import OutputFit, fit_output_weights
from nnsurv_sim.methods.mlp.growth import GrowingNetwork
from nnsurv_sim.methods.objectives.base import Objective
from nnsurv_sim.methods.objectives.buckley_james import BuckleyJames
from nnsurv_sim.methods.objectives.faraggi_simon import FaraggiSimon
from nnsurv_sim.methods.objectives.liestol import Liestol, LiestolOptions
from nnsurv_sim.methods.proportional_hazards import TiesOptions
from nnsurv_sim.methods.rbf.options import RbfOptions
from nnsurv_sim.methods.rbf.tuning import (
    GaussianBasis,
    HiddenLayer,
    choose_center_count,
    choose_centers,
    compute_center_spacing,
    tune_hidden_layer,
)
from nnsurv_sim.methods.tuning.screening import LinearStart, fit_linear_start

EXACT_JITTER = 2e-11  # added to the diagonal of Φ₀, which wide Gaussians make singular


class Rbf(GrowingNetwork[RbfOptions]):
    centers: Floats
    """Shape (center_count, input_count), for standardised inputs."""
    widths: Floats
    """σ for each standardised input; infinite where the hidden layer ignores it."""
    weights: Floats
    """Shape (output_count, center_count)."""
    skip_weights: Floats
    """Shape (output_count, input_count), for standardised inputs."""

    def _get_growth_activation(self) -> str | None:
        options = self.options
        return "gaussian" if options.centers == options.width == "auto" and options.skip else None

    def _train_base(
        self, objective: Objective, features: Floats, start: LinearStart | None, seed: Seed
    ) -> None:
        options, rng, is_tuned = self.options, np.random.default_rng(seed), start is not None
        # The marginal likelihood is undefined without a prior, so at λ = 0 nothing is tuned.
        if start is None and options.width == "auto" and options.penalty != 0:
            start = fit_linear_start(objective, features)
        if start:
            layer = tune_hidden_layer(start, options, rng)
            self.diagnostics["effective_parameters"] = start.irls.effective_parameters
        if not is_tuned:
            inputs, basis = (
                layer[:2] if start else self._make_untuned_basis(objective, features, rng)
            )
            layer = self._make_fixed_penalty_layer(objective, len(features), inputs, basis)

        hidden = multiply_matrices(layer.whitener, layer.basis.evaluate(features[layer.inputs]))
        design = np.concatenate([hidden, features]) if options.skip else hidden
        fit = fit_output_weights(objective, design, layer.penalties, layer.start, is_tuned)
        self._store_fit(layer, fit, len(features))
        self.diagnostics["penalty"] = layer.penalties[0, 0] * (
            objective.dispersion if is_tuned else 1
        )

    def _make_untuned_basis(
        self, objective: Objective, features: Floats, rng: np.random.Generator
    ) -> tuple[np.ndarray, GaussianBasis]:
        input_count, width = len(features), self.options.width
        center_count = choose_center_count(self.options.centers, objective.event_count)
        centers = choose_centers(
            features, objective.patient_count, center_count, np.ones(input_count), rng
        )
        if width == "auto":  # with a centre per patient, stable interpolation needs little overlap
            width = compute_center_spacing(centers) * (1 if center_count is None else 2)
        return np.arange(input_count), GaussianBasis(centers, np.full(input_count, width**-2))

    def _make_fixed_penalty_layer(
        self, objective: Objective, input_count: int, inputs: np.ndarray, basis: GaussianBasis
    ) -> HiddenLayer:
        """Apply `penalty` to the Gaussians' weights. The skip weights are unpenalised."""
        center_count = len(basis.centers)
        weights, penalties = np.zeros(
            (2, objective.output_count, center_count + input_count * self.options.skip)
        )
        penalties[:, :center_count] = self.options.penalty
        start = OutputFit(weights, objective.starting_biases, 0, True)
        return HiddenLayer(
            inputs, basis, compute_whitening(*basis, EXACT_JITTER)[1], penalties, start
        )

    def _store_fit(self, layer: HiddenLayer, fit: OutputFit, input_count: int) -> None:
        center_count = len(layer.whitener)
        self._hidden_inputs = layer.inputs
        self._basis = layer.basis
        self.weights, self.biases = fit.weights[:, :center_count] @ layer.whitener, fit.biases
        self.skip_weights = (
            fit.weights[:, center_count:]
            if self.options.skip
            else np.zeros((len(fit.weights), input_count))
        )
        self.widths = np.full(input_count, np.inf)
        self.centers = np.zeros((center_count, input_count))
        self.widths[layer.inputs] = layer.basis.inverse_squared_width**-0.5
        self.centers[:, layer.inputs] = layer.basis.centers
        self.converged = fit.converged
        self.values_per_patient = self.values_per_patient + center_count + input_count
        self.diagnostics.update(
            centers=center_count,
            hidden_inputs=len(layer.inputs),
            width=self.widths.min(),
            iterations=fit.iterations,
        )

    def _compute_base_outputs(self, features: Floats) -> Floats:
        hidden = self._basis.evaluate(features[self._hidden_inputs])
        return multiply_matrices(self.weights, hidden) + multiply_matrices(
            self.skip_weights, features
        )


class RbfFs(Rbf):
    """Radial basis functions in Cox's partial likelihood (Faraggi-Simon)."""

    class Options(TiesOptions, RbfOptions):
        pass

    objective_class = FaraggiSimon


class RbfLaa(Rbf):
    """Radial basis functions with a logistic output per interval (Liestøl-Andersen-Andersen)."""

    class Options(LiestolOptions, RbfOptions):
        pass

    objective_class = Liestol


class RbfBj(Rbf):
    """Radial basis functions for log time, with censored times imputed (Buckley-James)."""

    Options = RbfOptions
    objective_class = BuckleyJames
