"""Two-stage tests of whether the expected value of a discrepancy exceeds its margin.

The screen draws replicates only while a discrepancy looks too large, so correct code costs about
one replicate. What passes the screen is confirmed by a group-sequential t test on new replicates.
Only that test declares a violation, so its level bounds the false-alarm rate, whatever the screen
and the shrinking have selected.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy import stats

from benchmarks.validation.search.designs import Design
from benchmarks.validation.search.features import Settings
from benchmarks.validation.search.workspace import Workspace, open_workspace

SCREEN_REPLICATES, CONFIRMATION_REPLICATES = range(1, 5), range(11, 35)
SHRINKING_REPLICATES = range(1, 3)
LOOKS = (6, 12, 24)
"""The replicate counts at which a confirmation tests for significance."""
FUTILITY_T = 3.0
"""A discrepancy is dropped if its t statistic is below this after the screen or the second look."""


class Discrepancy(NamedTuple):
    subject: str
    """The method, or other unit, that can be measured on its own."""
    statistic: str
    value: float
    margin: float
    """The largest absolute expected value that is accepted."""
    noise: float
    """A rough standard deviation of `value`. It affects cost and power, but not false alarms."""
    is_one_sided: bool = False
    """Whether negative values are always accepted."""


class Property(NamedTuple):
    name: str
    list_subjects: Callable[[Design], list[str]]
    """Returns those to which the property applies in a design."""
    measure: Callable[[Workspace, Sequence[str]], Iterator[Discrepancy]]
    build_settings: Callable[[Design, Sequence[str]], Settings]
    """Returns the sample sizes, methods and metrics of the design file that a failure prints."""


@dataclass
class Estimate:
    """The values of one discrepancy over independent replicates; NaN where it was undefined."""

    discrepancy: Discrepancy
    values: list[float] = field(default_factory=list)

    @property
    def defined_values(self) -> list[float]:
        return [value for value in self.values if np.isfinite(value)]

    @property
    def mean(self) -> float:
        return np.mean(self.defined_values or np.nan)

    @property
    def standard_error(self) -> float:
        values = self.defined_values
        return np.std(values, ddof=1) / np.sqrt(len(values)) if len(values) > 1 else np.nan

    @property
    def excess(self) -> float:
        size = self.mean if self.discrepancy.is_one_sided else abs(self.mean)
        return size - self.discrepancy.margin

    @property
    def is_within_noise(self) -> bool:
        return self.excess * np.sqrt(len(self.defined_values)) <= self.discrepancy.noise

    @property
    def is_futile(self) -> bool:
        return self.is_within_noise or self.excess < FUTILITY_T * self.standard_error

    def is_significant(self, level: float) -> bool:
        """A discrepancy that is never defined, as when every fit fails, is a violation too."""
        count = len(self.defined_values)
        return not count or self.excess > stats.t.isf(level, count - 1) * self.standard_error

    def __str__(self) -> str:
        subject, statistic, _, margin, *_ = self.discrepancy
        return (
            f"{subject}: {statistic} = {self.mean:.4f} (SE {self.standard_error:.4f},"
            f" margin {margin:g}, {len(self.values)} replicates)"
        )


def measure_replicate(
    checked: Property, design: Design, replicate: int, subjects: Sequence[str]
) -> dict[tuple[str, str], Discrepancy]:
    """Return the discrepancies by subject and statistic."""
    if not subjects:
        return {}
    with open_workspace(design, replicate) as workspace:
        return {(d.subject, d.statistic): d for d in checked.measure(workspace, subjects)}


def start_estimates(
    checked: Property, design: Design, replicate: int, subjects: Sequence[str]
) -> list[Estimate]:
    measured = measure_replicate(checked, design, replicate, subjects)
    return [Estimate(discrepancy, [discrepancy.value]) for discrepancy in measured.values()]


def extend_estimates(
    checked: Property, design: Design, replicate: int, estimates: Sequence[Estimate]
) -> None:
    measured = measure_replicate(checked, design, replicate, list_subjects(estimates))
    for estimate in estimates:
        estimate.values.append(measured[estimate.discrepancy[:2]].value)


def list_subjects(estimates: Sequence[Estimate]) -> list[str]:
    return list(dict.fromkeys(estimate.discrepancy.subject for estimate in estimates))


def screen_design(checked: Property, design: Design, subjects: Sequence[str]) -> list[Estimate]:
    """Return the discrepancies that look too large in SCREEN_REPLICATES."""
    estimates = start_estimates(checked, design, SCREEN_REPLICATES[0], subjects)
    for replicate in SCREEN_REPLICATES[1:]:
        estimates = [estimate for estimate in estimates if not estimate.is_within_noise]
        extend_estimates(checked, design, replicate, estimates)
    return [estimate for estimate in estimates if not estimate.is_futile]


def confirm_violations(
    checked: Property, design: Design, subjects: Sequence[str], alpha: float
) -> list[Estimate]:
    """Return at most one violation per subject; the false-alarm probability is at most `alpha`.

    The level is Bonferroni-adjusted for the two sides, the looks and the discrepancies.
    """
    estimates = start_estimates(checked, design, CONFIRMATION_REPLICATES[0], subjects)
    level = alpha / (2 * len(LOOKS) * max(len(estimates), 1))
    violations: dict[str, Estimate] = {}
    for count, replicate in enumerate(CONFIRMATION_REPLICATES[1:], 2):
        extend_estimates(checked, design, replicate, estimates)
        if count in LOOKS:
            violations |= {e.discrepancy.subject: e for e in estimates if e.is_significant(level)}
        estimates = [
            estimate
            for estimate in estimates
            if estimate.discrepancy.subject not in violations
            and not (estimate.is_futile if count in LOOKS[1:] else estimate.excess <= 0)
        ]
    return list(violations.values())


def is_reproduced(checked: Property, design: Design, suspect: Estimate) -> bool:
    """Return whether `design` shows `suspect` too, with at least half of its excess."""
    key, values = suspect.discrepancy[:2], []
    if key[0] not in checked.list_subjects(design):
        return False
    threshold = suspect.discrepancy.margin + suspect.excess / 2
    for replicate in SHRINKING_REPLICATES:
        measured = measure_replicate(checked, design, replicate, [key[0]])
        if key not in measured:
            return False
        values.append(measured[key].value)
        mean = np.mean(values) * np.sign(suspect.mean)
        if not (mean > threshold if suspect.defined_values else np.isnan(values[-1])):
            return False
    return True
