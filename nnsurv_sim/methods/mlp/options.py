"""Options of the multilayer perceptron, and its tuning constants, chosen on drawn designs."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from nnsurv_sim.core.errors import SettingError
from nnsurv_sim.core.settings import Positive
from nnsurv_sim.methods.options import NetworkOptions

# Hyperprior variance of an input's weights, per unit of its squared variance fraction, and of an
# output's weights, summed over the layer. Each hyperprior has PRIOR_WEIGHT degrees of freedom.
INPUT_VARIANCE, OUTPUT_VARIANCE, PRIOR_WEIGHT = 0.6, 0.4, 4.0
# Initial variances are this many times the hyperprior's, because a unit that is shrunk to zero
# early never recovers. The time-trend outputs start at their hyperprior.
STARTING_VARIANCE_FACTOR = 100.0
# Prior variance of a hidden unit's bias. An even activation has its greatest curvature at 0; the
# others have none there, and need a nonzero bias.
EVEN_BIAS_VARIANCE, BIAS_VARIANCE = 0.7, 5.0
# SD of the random initial weights, as a fraction of the initial prior's SD. With an even
# activation, output weights start at ±STARTING_OUTPUT_WEIGHT times that SD instead.
STARTING_SD_RATIO, STARTING_OUTPUT_WEIGHT = 0.3, 0.4
# Number and length of the short training runs that alternate with variance updates.
TUNING_ROUNDS, ROUND_ITERATIONS = 3, 14
# The default hidden unit count is the even number nearest this factor times event_count^(1/4).
HIDDEN_UNIT_FACTOR = 1.2


Widths = Annotated[tuple[Annotated[int, Field(ge=1, le=1024)], ...], Field(max_length=20)]

# Dependent option: (parent option, parent value that enables it, default under that value).
_DEPENDENT_OPTIONS = {
    "slope": ("activation", "logistic", 1.0),
    "learning_rate": ("optimizer", "gradient_descent", 0.2),
    "momentum": ("optimizer", "gradient_descent", 0.9),
}


class MlpOptions(NetworkOptions):
    hidden: Widths | Literal["auto"] = "auto"
    """The hidden layers' widths; [] is a linear model. auto: one layer, which then grows."""
    activation: Literal["auto", "log_square", "tanh", "logistic", "relu"] = "auto"
    """Hidden activation function. auto: log_square for one tuned layer with `skip`, else tanh."""
    slope: Positive | None = None
    """For `logistic` only: s in 1/(1 + exp(−s z)). Default there: 1."""
    restarts: Annotated[int, Field(ge=1, le=1000)] | Literal["auto"] = "auto"
    """Number of randomly initialised networks averaged. auto: 3, or 2 for tuned log_square."""
    optimizer: Literal["quasi_newton", "conjugate_gradient", "gradient_descent"] = "quasi_newton"
    """Limited-memory BFGS, Polak and Ribière's method, or classical back-propagation."""
    learning_rate: Positive | None = None
    """For `gradient_descent` only: the step on the mean loss per patient. Default there: 0.2."""
    momentum: Annotated[float, Field(ge=0, lt=1)] | None = None
    """For `gradient_descent` only: the fraction of the last step to repeat. Default there: 0.9."""
    max_iterations: Annotated[int, Field(ge=1, le=10_000_000)] | Literal["auto"] = "auto"
    """Iteration limit per training run. auto: 2,000, or 20,000 for `gradient_descent`."""

    @model_validator(mode="after")
    def _resolve_dependent_options(self) -> Self:
        # An even activation represents curvature and products with few units, but needs the skip
        # weights for linear effects.
        is_tuned_layer = self.penalty == "auto" and (self.hidden == "auto" or len(self.hidden) == 1)
        if self.activation == "auto":
            vars(self)["activation"] = "log_square" if is_tuned_layer and self.skip else "tanh"
        if self.restarts == "auto":  # log_square's sign-balanced initialisation varies less
            vars(self)["restarts"] = 2 if is_tuned_layer and self.activation == "log_square" else 3
        for name, (parent, parent_value, default) in _DEPENDENT_OPTIONS.items():
            if getattr(self, parent) != parent_value:
                if getattr(self, name) is not None:
                    raise SettingError(f"applies only with `{parent}: {parent_value}`", name)
            elif getattr(self, name) is None:
                vars(self)[name] = default
        return self
