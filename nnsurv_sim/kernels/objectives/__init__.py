"""The objectives, each written against a model's outputs rather than its weights.

An objective is a named tuple of data and workspace, in the precision of the outputs. Its module has
the kernels `compute_loss` and `add_information`, which the functions here select by the tuple's
type at compile time. Outputs, gradients and features have shape (rows, padded patients).
"""

from types import ModuleType
from typing import Any

from nnsurv_sim.kernels.compiler import overload_kernel
from nnsurv_sim.kernels.linalg import Array
from nnsurv_sim.kernels.objectives import (
    cloglog_likelihood,
    interval_likelihood,
    least_squares,
    partial_likelihood,
    subdistribution_likelihood,
    truncated_interval_likelihood,
    truncated_partial_likelihood,
)

_MODULES: dict[type, ModuleType] = {
    partial_likelihood.PartialLikelihood: partial_likelihood,
    interval_likelihood.Intervals: interval_likelihood,
    least_squares.Targets: least_squares,
    cloglog_likelihood.CloglogLikelihood: cloglog_likelihood,
    subdistribution_likelihood.SubdistributionLikelihood: subdistribution_likelihood,
    truncated_partial_likelihood.TruncatedPartialLikelihood: truncated_partial_likelihood,
    truncated_interval_likelihood.TruncatedIntervals: truncated_interval_likelihood,
}


def compute_loss(
    data: Any, outputs: Array, biases: Array, gradient: Array, bias_gradient: Array
) -> float:
    """Return the negative log likelihood.

    Writes its derivatives by `outputs` to `gradient`, those by `biases` to `bias_gradient`, and
    what `add_information` needs to `data`.
    """
    return _MODULES[type(data)].compute_loss(data, outputs, biases, gradient, bias_gradient)


def add_information(data: Any, features: Array, workspace: Array, out: Array) -> None:
    """Add the Hessian at the latest `compute_loss` to the lower triangle of the flat matrix `out`.

    The outputs are linear in `features`, and the parameters are each output's weights in turn, then
    the biases. Overwrites `workspace`, which has the shape of `features`.
    """
    _MODULES[type(data)].add_information(data, features, workspace, out)


@overload_kernel(compute_loss, allocates=False)
def _select_compute_loss(
    data: Any, outputs: Any, biases: Any, gradient: Any, bias_gradient: Any
) -> Any:
    selected = _MODULES[data.instance_class].compute_loss
    return lambda data, outputs, biases, gradient, bias_gradient: selected(
        data, outputs, biases, gradient, bias_gradient
    )


@overload_kernel(add_information, allocates=True)
def _select_add_information(data: Any, features: Any, workspace: Any, out: Any) -> Any:
    return _MODULES[data.instance_class].add_information.py_func
