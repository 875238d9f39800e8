"""The weighted binomial likelihood with the complementary log-log link, P(case) = 1 − exp(−h).

loss = Σ_i control_weight_i h_i − case_weight_i log(1 − exp(−h_i)),    h_i = exp(f_i)
"""

from typing import NamedTuple

from nnsurv_sim.kernels.linalg import (
    LOWER_TRIANGLE,
    Array,
    add_products,
    allocating,
    allocation_free,
    scale_columns,
)
from nnsurv_sim.kernels.simd import (
    broadcast,
    clip,
    count_lanes,
    exp,
    load,
    log,
    reduce_sum,
    select_less,
    store,
)


class CloglogLikelihood(NamedTuple):
    case_weight: Array  # both weights are 0 for padding
    control_weight: Array
    hessian_diagonal: Array  # (1, patients)


@allocation_free
def compute_loss(
    data: CloglogLikelihood, outputs: Array, biases: Array, gradient: Array, bias_gradient: Array
) -> float:
    loss = broadcast(outputs, 0.0)
    for i in range(0, outputs.shape[1], count_lanes(outputs)):
        case, control = load(data.case_weight, i), load(data.control_weight, i)
        h = exp(clip(load(outputs, (0, i)), 100.0))
        survival = exp(-h)
        risk = select_less(h, 1e-5, h * (1.0 - 0.5 * h), 1.0 - survival)
        case_score = case * h * survival / risk
        loss += control * h - case * log(risk)
        store(gradient, (0, i), control * h - case_score)
        store(data.hessian_diagonal, (0, i), control * h + case_score * (h / risk - 1.0))
    return reduce_sum(loss)


@allocating
def add_information(data: CloglogLikelihood, features: Array, workspace: Array, out: Array) -> None:
    scale_columns(workspace, features, data.hessian_diagonal[0])
    add_products(out, len(features), workspace, features, LOWER_TRIANGLE)
