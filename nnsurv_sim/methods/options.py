"""Options common to the spline models and the networks."""

from typing import Annotated, Literal, TypeVar

from pydantic import Field

from nnsurv_sim.methods.base import MethodOptions


class PenaltyOptions(MethodOptions):
    penalty: Annotated[float, Field(ge=0)] | Literal["auto"] = "auto"
    """λ of the regulariser. auto: one for each group of weights, by marginal likelihood."""
    derive_inputs: bool = True
    """Whether `penalty: auto` may add logs of skewed covariates and threshold effects."""


PenaltyOptionsT = TypeVar("PenaltyOptionsT", bound=PenaltyOptions)


class NetworkOptions(PenaltyOptions):
    skip: bool = True
    """Whether the inputs also feed the outputs directly."""
