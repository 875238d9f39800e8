"""The sequential stopping rule of `--mcse`: each scenario's replicate count, from its fits alone.

A scenario starts with INITIAL_REPLICATES. When those are complete and some method's Monte Carlo
standard error (MCSE) exceeds the target, the count rises to what the largest SD implies, by a
factor of at most MAX_GROWTH_FACTOR. The counts therefore do not depend on workers, interruptions
or other stored fits.
"""

import math

import numpy as np

from nnsurv_sim.core.data import Bools, Floats, Ints
from nnsurv_sim.results.fits import Fits
from nnsurv_sim.results.records import METRIC
from nnsurv_sim.results.statistics import estimate_mean

INITIAL_REPLICATES, MAX_GROWTH_FACTOR, REPLICATE_MULTIPLE = 50, 4, 10


def compute_required_replicates(fits: Fits, target: float) -> Ints:
    """Return the counts that the stored fits imply for the MCSE `target`, capped by the plan's."""
    values, is_done = fits[METRIC + fits.plan.judge_by], fits.is_done
    return np.array(
        [
            _apply_stopping_rule(values[s], is_done[s], max_count, target)
            for s, max_count in enumerate(fits.plan.replicate_counts)
        ]
    )


def compute_max_mcse(values: Floats) -> float:
    """Return the largest MCSE of `values`, shaped (method, replicate), ignoring undefined ones."""
    return float(np.nan_to_num(estimate_mean(values).mcse).max())


def _apply_stopping_rule(values: Floats, is_done: Bools, max_count: int, target: float) -> int:
    count = min(INITIAL_REPLICATES, max_count)
    while (
        count < max_count
        and is_done[:, :count].all()
        and (mcse := compute_max_mcse(values[:, :count])) > target
    ):
        required = count * min((mcse / target) ** 2, MAX_GROWTH_FACTOR)
        count = min(math.ceil(required / REPLICATE_MULTIPLE) * REPLICATE_MULTIPLE, max_count)
    return count
