"""Riley's minimum sample size for Cox regression (Riley et al. 2019), as pmsampsize computes it.

A shrinkage S needs n = P / ((S − 1) ln(1 − R²/S)), for P terms and the Cox–Snell R². Criterion 1
sets S to the target shrinkage. Criterion 2 limits the optimism of Nagelkerke's R² to 0.05, which
gives S = R² / (R² + 0.05 max R²). The size is the larger of the two.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from nnsurv_sim.design.entries import LabelledMethod
from nnsurv_sim.sizing.targets import Target, may_shrink
from nnsurv_sim.sources.base import Source

DEFAULT_SHRINKAGE, MAX_OPTIMISM = 0.9, 0.05
REFERENCE_SAMPLE_SIZE, MAX_REFERENCE_CELLS = 50_000, 10_000_000
REFERENCE_EVENT_COUNT, MAX_REFERENCE_SAMPLES = 20_000, 10


class RileyInputs(NamedTuple):
    term_count: float
    r_squared: float
    event_fraction: float
    """The event rate times the mean follow-up."""


def compute_riley_size(inputs: RileyInputs, shrinkage: float) -> float:
    """Return the larger size of criteria 1 and 2, or NaN where pmsampsize has none."""
    term_count, r_squared, event_fraction = inputs
    if not (0 < r_squared < shrinkage < 1 and event_fraction > 0):
        return math.nan
    max_r_squared = -math.expm1(2 * event_fraction * (math.log(event_fraction) - 1))
    if r_squared > max_r_squared:
        return math.nan
    return max(
        math.ceil(term_count / ((s - 1) * math.log(1 - r_squared / s)))
        for s in (shrinkage, r_squared / (r_squared + MAX_OPTIMISM * max_r_squared))
    )


def get_target_shrinkage(targets: Sequence[Target]) -> float:
    """Return the largest lower bound on the calibration slope among `targets`, or the default."""
    slopes = [t for t in targets if t.metric.name == "calibration_slope" and not t.reference]
    return max(
        (t.bound for t in slopes if t.sign > 0 and 0 < t.bound < 1), default=DEFAULT_SHRINKAGE
    )


def is_riley_applicable(method: LabelledMethod, source: Source) -> bool:
    """The formula is for a single unpenalised Cox model, so not for competing risks."""
    is_cox = method.spec.traits.objective == "partial_likelihood" and not may_shrink(method.spec)
    return (
        is_cox
        and method.spec.name != "cox_lasso"  # no likelihood ratio test, even without a penalty
        and "causes" not in source.metadata
        and bool(method.get_term_names(source.get_example_data()))
    )


def plan_reference_samples(
    method: LabelledMethod, source: Source, event_fraction: float
) -> tuple[int, int]:
    """Return the size and the number of the large samples from which P and R² are estimated."""
    train = source.get_example_data()
    column_count = max(len(method.get_term_names(train)), len(train.covariates.names))
    size = min(REFERENCE_SAMPLE_SIZE, MAX_REFERENCE_CELLS // column_count)
    count = math.ceil(REFERENCE_EVENT_COUNT / max(REFERENCE_SAMPLE_SIZE * event_fraction, 1))
    return size, min(count, MAX_REFERENCE_SAMPLES)
