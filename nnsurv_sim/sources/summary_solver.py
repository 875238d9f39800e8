"""Solve a proportional hazards population for a C-index and a proportion of events.

A patient's hazard is constant, λ = exp(level + sd · z), for a linear predictor z of unit variance.
Censoring is uniform on (0, 1). Then

    P(event) = 1 − (1 − e^−λ)/λ        mean follow-up = P(event)/λ

and patient i has the event before j, with neither censored yet, with the probability
λ_i ∫ e^−(λ_i + λ_j)t (1 − t)² dt. Harrell's C is the share of that in which λ_i > λ_j.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import hyp1f1

from nnsurv_sim.core.data import Floats
from nnsurv_sim.core.errors import SettingError

MAX_PREDICTOR_SD = 4.0
BIN_COUNT = 150
MAX_LOG_HAZARD = 20


class Solution(NamedTuple):
    sd: float
    level: float
    mean_follow_up: float


def solve_population(predictor: Floats, c_index: float, event_fraction: float) -> Solution:
    """`predictor` is a large sample of z. Raises SettingError if `c_index` cannot be reached."""
    bins = np.digitize(predictor, np.linspace(predictor.min(), predictor.max(), BIN_COUNT))
    counts = np.bincount(bins)
    z = np.bincount(bins, predictor)[counts > 0] / counts[counts > 0]
    weight = counts[counts > 0] / len(predictor)

    def compute_hazards(sd: float, level: float) -> Floats:
        return np.exp(np.minimum(level + sd * z, MAX_LOG_HAZARD))

    def solve_level(sd: float) -> float:
        def compute_excess(level: float) -> float:
            hazards = compute_hazards(sd, level)
            return float(weight @ (hazards * _integrate_at_risk(hazards, 1))) - event_fraction

        return brentq(compute_excess, -200, 200)

    def compute_c_index(sd: float) -> float:
        hazards = compute_hazards(sd, solve_level(sd))
        pairs = np.outer(weight * hazards, weight)
        pairs *= _integrate_at_risk(np.add.outer(hazards, hazards), 2)
        return (np.tril(pairs, -1).sum() + pairs.trace() / 2) / pairs.sum()

    if c_index >= (max_c_index := compute_c_index(MAX_PREDICTOR_SD)):
        raise SettingError(
            f"{c_index:g} cannot be reached with these predictors and this event rate; the "
            f"reachable range is above 0.5 and up to {np.floor(1000 * max_c_index) / 1000:g}",
            "c_index",
        )
    sd = brentq(lambda sd: compute_c_index(sd) - c_index, 0, MAX_PREDICTOR_SD, xtol=1e-6)
    level = solve_level(sd)
    return Solution(sd, level, float(weight @ _integrate_at_risk(compute_hazards(sd, level), 1)))


def _integrate_at_risk(hazard: Floats, power: int) -> Floats:
    """Return the integral of exp(−hazard · t) (1 − t)^power from 0 to 1."""
    return hyp1f1(1, power + 2, -hazard) / (power + 1)
