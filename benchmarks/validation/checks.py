"""A measured value with its acceptance range, and the coverage check for confidence intervals."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

MIN_COVERAGE, MAX_COVERAGE = 0.92, 0.98


class Check(NamedTuple):
    name: str
    value: float
    low: float = -math.inf
    high: float = math.inf
    note: str = ""
    width: float | None = None
    """Mean interval width, relative to the narrowest fixed width with 95% coverage."""

    @property
    def passed(self) -> bool:
        return self.low <= self.value <= self.high

    def __str__(self) -> str:
        verdict, limits = "ok" if self.passed else "MISS", f"[{self.low:g}, {self.high:g}]"
        note = self.note if self.width is None else f"{self.note}; width {self.width:.2f}"
        return f"{verdict:4} {self.name:68} {self.value:7.3f}  {limits:14} {note}".rstrip()


def check_coverage(
    name: str,
    interval: tuple[ArrayLike, ArrayLike, ArrayLike],
    truth: ArrayLike,
    *,
    is_conservative: bool = False,
) -> Check:
    """Check `interval` = (estimate, low, high) over many studies. NaN limits do not cover."""
    estimate, low, high = map(np.asarray, interval)
    covers = (low <= truth) & (truth <= high)
    width = np.nanmean(high - low) / (2 * np.nanquantile(np.abs(estimate - truth), 0.95))
    max_coverage = 1 if is_conservative else MAX_COVERAGE
    return Check(name, covers.mean(), MIN_COVERAGE, max_coverage, f"of {covers.size:,}", width)
