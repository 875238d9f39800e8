"""Options of the RBF network, and its tuning constants, chosen on drawn designs."""

from typing import Annotated, Literal

from pydantic import Field

from nnsurv_sim.methods.options import NetworkOptions

# Prior median and initial value of an input's 1/σ², per unit of its variance fraction. Wide
# Gaussians of large amplitude act as a low-degree polynomial; a narrower start lets the search
# detect finer structure.
PRIOR_INVERSE_SQUARED_WIDTH, STARTING_INVERSE_SQUARED_WIDTH = 0.04, 1.3
# Prior median of the amplitude 1/λ, per unit of the largest variance fraction, so that the layer
# vanishes when no input appears nonlinear; and its initial value. Time-trend outputs use
# TREND_AMPLITUDE for both.
PRIOR_AMPLITUDE, STARTING_AMPLITUDE, TREND_AMPLITUDE = 15.0, 5.0, 0.02
# The SD of all these priors, on the log scale.
PRIOR_SD = 1.8
# Number of gradient ascent steps, each of at most 1 on the log scale.
GRADIENT_STEPS = 5
# The default centre count is this factor times event_count^(1/3).
CENTER_COUNT_FACTOR = 4.0


MAX_CENTERS = 3_000


class RbfOptions(NetworkOptions):
    centers: Annotated[int, Field(ge=1, le=MAX_CENTERS)] | Literal["auto", "all"] = "auto"
    """Number of k-means centres, or `all` for one per patient. auto: grows with the event count."""
    width: Annotated[float, Field(ge=1e-6, le=1e6)] | Literal["auto"] = "auto"
    """σ of the Gaussians, in SDs of the covariates. auto: one per input, by marginal likelihood."""
