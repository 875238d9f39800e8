"""Restricted cubic splines: cubic between the knots and linear outside them."""

import numpy as np

from nnsurv_sim.core.data import Floats

# Harrell's outer quantile for each number of knots; the others are evenly spaced between.
OUTER_QUANTILE = {3: 0.10, 4: 0.05, 5: 0.05, 6: 0.05, 7: 0.025}
DEFAULT_KNOT_COUNT = 4
# With fewer distinct values, a covariate is treated as a code or count and stays linear.
MIN_DISTINCT_VALUES = 5


def compute_knots(x: Floats, knot_count: int) -> Floats:
    """Return up to `knot_count` knots at quantiles of `x`.

    If a point mass, such as non-smokers' zeros, would make knots coincide, the quantiles of the
    distinct values are used instead.
    """
    outer = OUTER_QUANTILE[knot_count]
    probabilities, distinct = np.linspace(outer, 1 - outer, knot_count), np.unique(x)
    if len(distinct) <= knot_count:
        return distinct
    knots = np.quantile(x, probabilities)
    return knots if (np.diff(knots) > 0).all() else np.quantile(distinct, probabilities)


def compute_nonlinear_basis(x: Floats, knots: Floats) -> Floats:
    """Return the nonlinear truncated-power terms, scaled to the units of `x`.

    The shape is (knot_count − 2, patient_count); with fewer than three knots there are no terms.
    """
    if len(knots) < 3:
        return np.empty((0, len(x)))
    positive_part = np.maximum(x - knots[:, None], 0)
    cubes = positive_part * positive_part * positive_part
    knot_ratio = ((knots[-1] - knots[:-2]) / (knots[-1] - knots[-2]))[:, None]
    return (cubes[:-2] - knot_ratio * cubes[-2] + (knot_ratio - 1) * cubes[-1]) / (
        knots[-1] - knots[0]
    ) ** 2
