"""A multilayer perceptron of any depth: forward pass, back-propagation and weight decay.

Every unit is a row of `units`: the inputs, then a row of ones and a hidden layer in turn, then the
outputs. Each row of `links` connects a range of source rows to a range of target rows by a
(targets, sources) block of the weight vector. Links to hidden layers come first; the others add to
the outputs.

A `GAUSSIAN` unit takes `GAUSSIAN_RANK` consecutive rows. The first holds exp(−½ Σ z²), summed over
their pre-activations z, and the others hold 0. It is a radial basis function in its own metric.
"""

from typing import Any, NamedTuple

import numpy as np

from nnsurv_sim.kernels.empirical_bayes import compute_covariance_root
from nnsurv_sim.kernels.linalg import (
    FULL_MATRIX,
    LOWER_TRIANGLE,
    OVERWRITE,
    UNIT_STRIDE,
    Array,
    add_products,
    allocating,
    allocation_free,
    combine_rows,
    scale_columns,
)
from nnsurv_sim.kernels.objectives import compute_loss
from nnsurv_sim.kernels.simd import (
    broadcast,
    count_lanes,
    exp,
    load,
    log,
    reduce_sum,
    select_less,
    store,
    tanh,
)

SOURCE, SOURCE_END, TARGET, TARGET_END, FIRST_WEIGHT = range(5)
ACTIVATIONS = ("tanh", "logistic", "relu", "log_square", "gaussian")
TANH, LOGISTIC, RELU, LOG_SQUARE, GAUSSIAN = range(5)
GAUSSIAN_RANK = 2
MAX_SQUARED_DISTANCE = 50.0  # keeps products of Gaussians from turning subnormal, which is slow


class Perceptron(NamedTuple):
    links: Array
    depth: int  # the number of hidden layers
    first_bias: int  # the index of the objective's first bias among the weights
    activation: int
    slope: float
    units: Array
    deltas: Array  # like `units`: the derivative of the loss by each pre-activation
    activation_derivatives: Array  # like `units`


@allocation_free
def _apply_activation(net: Perceptron, layer: Array, derivatives: Array) -> None:
    """Replace each pre-activation z in `layer` by its activation, and write the derivative by z."""
    for u in range(len(layer)):
        for i in range(0, layer.shape[1], count_lanes(layer)):
            z = load(layer, (u, i))
            if net.activation == LOG_SQUARE:
                value, derivative = 0.5 * log(1.0 + z * z), z / (1.0 + z * z)
            elif net.activation == TANH:
                value = tanh(z)
                derivative = 1.0 - value * value
            elif net.activation == LOGISTIC:
                value = 0.5 + 0.5 * tanh(z * (net.slope / 2))
                derivative = value * net.slope * (1.0 - value)
            else:
                value, derivative = select_less(z, 0.0, 0.0, z), select_less(0.0, z, 1.0, 0.0)
            store(layer, (u, i), value)
            store(derivatives, (u, i), derivative)


@allocation_free
def _apply_gaussians(layer: Array, derivatives: Array) -> None:
    """Like `_apply_activation`, for `GAUSSIAN` units."""
    zero = broadcast(layer, 0.0)
    for first in range(0, len(layer), GAUSSIAN_RANK):
        for i in range(0, layer.shape[1], count_lanes(layer)):
            distance = zero
            for u in range(first, first + GAUSSIAN_RANK):
                distance += load(layer, (u, i)) * load(layer, (u, i))
            distance = select_less(distance, MAX_SQUARED_DISTANCE, distance, MAX_SQUARED_DISTANCE)
            value = exp(distance * -0.5)
            for u in range(first, first + GAUSSIAN_RANK):
                store(derivatives, (u, i), zero - load(layer, (u, i)) * value)
                store(layer, (u, i), zero)
            store(layer, (first, i), value)


@allocation_free
def propagate_forward(net: Perceptron, weights: Array) -> None:
    """Fill the hidden and output rows of `net.units`."""
    for k in range(len(net.links)):
        link = net.links[k]
        sources = net.units[link[SOURCE] : link[SOURCE_END]]
        targets = net.units[link[TARGET] : link[TARGET_END]]
        combine_rows(
            targets,
            weights[link[FIRST_WEIGHT] :],
            (len(sources), UNIT_STRIDE),
            sources,
            k > net.depth,
        )
        if k < net.depth and net.activation == GAUSSIAN:
            _apply_gaussians(targets, net.activation_derivatives[link[TARGET] :])
        elif k < net.depth:
            _apply_activation(net, targets, net.activation_derivatives[link[TARGET] :])


@allocation_free
def _propagate_backward(net: Perceptron, weights: Array) -> None:
    """Back-propagate the output rows of `net.deltas` to the hidden rows."""
    for k in range(net.depth, 0, -1):
        link, lower_link = net.links[k], net.links[k - 1]
        layer = slice(lower_link[TARGET], lower_link[TARGET_END])
        upper_deltas = net.deltas[link[TARGET] : link[TARGET_END]]
        transposed_strides = (UNIT_STRIDE, link[SOURCE_END] - link[SOURCE])
        combine_rows(
            net.deltas[layer],
            weights[link[FIRST_WEIGHT] :],
            transposed_strides,
            upper_deltas,
            OVERWRITE,
        )
        rank = GAUSSIAN_RANK if net.activation == GAUSSIAN else 1
        for first in range(lower_link[TARGET], lower_link[TARGET_END], rank):
            unit_deltas = net.deltas[first : first + 1]
            for u in range(first + rank - 1, first - 1, -1):  # `unit_deltas` is overwritten last
                scale_columns(net.deltas[u : u + 1], unit_deltas, net.activation_derivatives[u])


@allocation_free
def compute_penalised_loss(
    net: Perceptron, data: Any, penalties: Array, weights: Array, gradient: Array
) -> float:
    """Return loss + ½ Σ penalties·weights², and write its derivatives to `gradient`."""
    propagate_forward(net, weights)
    for k in range(0, len(weights), count_lanes(weights)):
        store(gradient, k, broadcast(weights, 0.0))
    first_output, first_bias = net.links[net.depth, TARGET], net.first_bias
    loss = compute_loss(
        data,
        net.units[first_output:],
        weights[first_bias:],
        net.deltas[first_output:],
        gradient[first_bias:],
    )
    _propagate_backward(net, weights)
    for k in range(len(net.links)):
        link = net.links[k]
        sources = net.units[link[SOURCE] : link[SOURCE_END]]
        deltas = net.deltas[link[TARGET] : link[TARGET_END]]
        add_products(gradient[link[FIRST_WEIGHT] :], len(sources), deltas, sources, FULL_MATRIX)
    penalty_sums = broadcast(weights, 0.0)
    for k in range(0, len(weights), count_lanes(weights)):
        penalty_gradient = load(penalties, k) * load(weights, k)
        store(gradient, k, load(gradient, k) + penalty_gradient)
        penalty_sums += penalty_gradient * load(weights, k)
    return np.float64(loss) + 0.5 * reduce_sum(penalty_sums)


@allocation_free
def compute_jacobian(net: Perceptron, weights: Array, output_factors: Array, out: Array) -> None:
    """After a forward pass: out[w, i] = Σ_r output_factors[r, i] ∂output[r, i] / ∂weight w."""
    first_output = net.links[net.depth, TARGET]
    for r in range(len(output_factors)):
        for i in range(0, output_factors.shape[1], count_lanes(output_factors)):
            store(net.deltas, (first_output + r, i), load(output_factors, (r, i)))
    _propagate_backward(net, weights)
    for k in range(len(net.links)):
        link = net.links[k]
        sources = net.units[link[SOURCE] : link[SOURCE_END]]
        for u in range(link[TARGET_END] - link[TARGET]):
            weight_rows = out[link[FIRST_WEIGHT] + u * len(sources) :]
            scale_columns(weight_rows, sources, net.deltas[link[TARGET] + u])


@allocating
def compute_effective_df(
    net: Perceptron,
    weights: Array,
    variances: Array,
    hessian_diagonal: Array,
    signs: Array,
    workspace: Array,
    information: Array,
) -> Array:
    """After a forward pass, return MacKay's γ for each weight and then each output's intercept.

    `workspace` has a row for each of these. Writes the Gauss–Newton Hessian diagonal of the weights
    to `information`.
    """
    weight_count, output_factors = net.first_bias, workspace[net.first_bias :]
    for r in range(len(output_factors)):
        for i in range(output_factors.shape[1]):
            output_factors[r, i] = signs[r, i] * np.sqrt(max(hessian_diagonal[r, i], np.float32(0)))
    compute_jacobian(net, weights, output_factors, workspace)
    m = len(workspace)
    products, effective_df = np.zeros(m * m, workspace.dtype), np.empty(m)
    add_products(products, m, workspace, workspace, LOWER_TRIANGLE)
    compute_covariance_root(products.reshape(m, m), variances[:weight_count], effective_df)
    for k in range(weight_count):
        information[k] = products[k * m + k]
    return effective_df


@allocating
def refit_group_variances(
    variances: Array,
    weights: Array,
    effective_df: Array,
    group: Array,
    prior_variances: Array,
    prior_df: float,
) -> None:
    """MacKay's re-estimation of weight decay. Updates `variances` in place.

    Each group gets (Σw² + `prior_df` · its prior variance) / (Σγ + `prior_df`). Weights with a
    negative `group` are skipped.
    """
    square_sums, df_sums = np.zeros(len(prior_variances)), np.zeros(len(prior_variances))
    for k in range(len(group)):
        if group[k] >= 0:
            square_sums[group[k]] += weights[k] * weights[k]
            df_sums[group[k]] += effective_df[k]
    for k in range(len(group)):
        g = group[k]
        if g >= 0:
            variances[k] = (square_sums[g] + prior_df * prior_variances[g]) / (
                df_sums[g] + prior_df
            )
