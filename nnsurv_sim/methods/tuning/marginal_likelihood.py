"""The Laplace approximation to the marginal likelihood (evidence), for tuning hyperparameters.

Near a fit, an objective is a weighted least-squares problem. Under normal priors with precisions α,
the weights then have covariance Σ = (JᵀWJ + diag α)⁻¹, and each has γ = 1 − α Σ_jj effective
degrees of freedom. The marginal likelihood is stationary where a group's variance is Σw² / Σγ
(MacKay).

The constants apply to every tuned model, and were chosen on drawn designs. Variances are those of
coefficients of standardised inputs, on the log-hazard scale.
"""

import numpy as np

from nnsurv_sim.core.data import Floats
from nnsurv_sim.kernels.empirical_bayes import (
    EffectPrior,
    Posterior,
    refit_variances,
    take_ridge_step,
)
from nnsurv_sim.kernels.linalg import Array, get_padded_length
from nnsurv_sim.methods.objectives.base import Objective

# The prior of a linear effect is a mixture of normals, from negligible to strong. EM estimates the
# mixture proportions, with this pseudocount per component.
EFFECT_VARIANCES = 0.0004 * 8.0 ** np.arange(5)
EFFECT_PSEUDOCOUNT = 0.3
# Prior odds that all effects share one variance instead, as in ridge regression.
RIDGE_ODDS = 0.4

# A covariate with skewness above this also enters as a logarithm.
MIN_SKEWNESS = 1.0

# Prior expected number of inputs with a nonlinear effect, whatever the input count.
EXPECTED_NONLINEAR_INPUTS = 1.25
# Prior variance of a product or of the first nonlinear spline component, and the ratio between the
# variances of successive components.
TERM_VARIANCE, HIGHER_ORDER_VARIANCE_RATIO = 0.07, 0.4
# Heredity: an input with a linear effect is more likely to be nonlinear or to interact. Its weight
# rises from BASE_HEREDITY_WEIGHT by 1, as that effect's variance rises to the saturation variance.
BASE_HEREDITY_WEIGHT, HEREDITY_SATURATION_VARIANCE = 0.3, 0.02
# Prior odds that an input is in some product, relative to a first nonlinear component.
PRODUCT_ODDS = 2.0
# Prior odds of higher-order components relative to a first nonlinear component, and of a threshold
# effect relative to no effect.
HIGHER_ORDER_ODDS, THRESHOLD_ODDS = 0.15, 0.5


_EFFECT_PRIOR = EffectPrior(EFFECT_VARIANCES, EFFECT_PSEUDOCOUNT, RIDGE_ODDS)


class IrlsState:
    """Iteratively reweighted least squares (IRLS). Features and priors may change between steps."""

    def __init__(self, objective: Objective) -> None:
        self.objective = objective
        self.outputs: Array = np.zeros(
            (objective.output_count, get_padded_length(objective.patient_count)), objective.dtype
        )
        self.biases: Array = objective.starting_biases.astype(objective.dtype)
        self.effective_parameters = 0.0
        """Σγ at the last step."""
        self.update_derivatives()

    def update_derivatives(self) -> None:
        """Recompute `gradient` and `hessian_diagonal` at the current outputs."""
        self.gradient, self.hessian_diagonal = self.objective.compute_derivatives(
            self.outputs, self.biases, self.effective_parameters
        )

    def take_step(self, features: Array, variances: Floats) -> Posterior:
        """Move each output to its posterior mean. The last row of `features` is the intercept."""
        posterior = take_ridge_step(
            features, variances, self.outputs, self.gradient, self.hessian_diagonal
        )
        self.effective_parameters = posterior.effective_parameter_count
        return posterior

    def absorb_intercepts(self, posterior: Posterior) -> None:
        """Move each output's intercept into the objective's biases."""
        intercepts = posterior.weights[:, -1]
        self.outputs -= intercepts[:, None]
        self.biases += self.objective.compute_bias_shift(intercepts)


def make_features_with_intercept(values: Array, reserved_rows: int = 0) -> Array:
    """Return `reserved_rows` uninitialised rows, then the rows of `values`, then a row of ones.

    The result is float32: it is faster, and its rounding removes the last-bit differences that a
    change of units causes.
    """
    features = np.empty((reserved_rows + len(values) + 1, values.shape[1]), np.float32)
    features[reserved_rows:-1], features[-1] = values, 1
    return features


def update_linear_variances(
    variances: Floats, weights: Floats, effective_df: Floats, first_column: int = 0
) -> None:
    """Re-estimate in place the prior variances of the linear weights, from `first_column` on.

    Noise covariates get variances near 0. Each array has one row per output.
    """
    refit_variances(variances, weights, effective_df, first_column, _EFFECT_PRIOR)


def compute_input_weights(linear_variances: Floats) -> Floats:
    """Return each input's heredity weight: its relative prior odds of a nonlinear effect."""
    return BASE_HEREDITY_WEIGHT + np.minimum(linear_variances / HEREDITY_SATURATION_VARIANCE, 1)
