"""Checks every property on a sequence of designs."""

import math
import sys
import traceback
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import stats
from tqdm import tqdm

from benchmarks.validation.checks import Check
from benchmarks.validation.search import null_verdicts
from benchmarks.validation.search.consistency import CONSISTENCY
from benchmarks.validation.search.designs import Design
from benchmarks.validation.search.identity import IDENTITY
from benchmarks.validation.search.invariance import INVARIANCE
from benchmarks.validation.search.sequential import (
    Estimate,
    Property,
    confirm_violations,
    is_reproduced,
    list_subjects,
    screen_design,
)
from benchmarks.validation.search.shrinking import format_design, shrink_design

FAMILY_ALPHA = 0.01
"""The probability that a whole search fails on correct code, shared among the four properties."""
PROPERTIES = {checked.name: checked for checked in (CONSISTENCY, IDENTITY, INVARIANCE)}
PROGRESS_INTERVAL = 10
NULL_VERDICTS = "null_verdicts"
PROPERTY_NAMES = (*PROPERTIES, NULL_VERDICTS)


@dataclass(frozen=True)
class Failure:
    property_name: str
    design: Design
    subjects: Sequence[str]
    messages: Sequence[str]
    design_file: str

    def explains(self, property_name: str, design: Design, subject: str) -> bool:
        return (
            property_name == self.property_name
            and subject in self.subjects
            and set(self.design.non_default_choices) <= set(design.non_default_choices)
        )

    def __str__(self) -> str:
        return "\n".join(
            [
                f"\n# FAILED: {self.property_name}",
                *(f"#   {message}" for message in self.messages),
                f'# Repeat with: --property {self.property_name} --replay "{self.design}"',
                self.design_file,
            ]
        )


@dataclass
class Search:
    designs: Sequence[Design]
    property_names: Sequence[str] = PROPERTY_NAMES
    report: Callable[[str], object] = print
    failures: list[Failure] = field(default_factory=list)
    checked_counts: Counter[str] = field(default_factory=Counter)
    """By property, the pairs of a design and a subject that were checked."""
    confirmation_counts: Counter[str] = field(default_factory=Counter)
    verdicts: dict[str, list[tuple[Design, bool]]] = field(
        default_factory=lambda: defaultdict(list)
    )

    @property
    def alpha(self) -> float:
        """Of one property, over all designs."""
        return FAMILY_ALPHA / len(PROPERTY_NAMES)

    def run(self) -> Iterator[Check]:
        """Report each failure when it is found, and then yield the totals."""
        error_count = 0
        progress = tqdm(self.designs, unit=" designs", leave=False, disable=None)
        for count, design in enumerate(progress, 1):
            for name in self.property_names:
                try:
                    self.check_property(name, design)
                except Exception:
                    error_count += 1
                    self.report(f'\n# ERROR. Repeat with: --property {name} --replay "{design}"')
                    self.report(traceback.format_exc())
            if progress.disable and count % PROGRESS_INTERVAL == 0:
                print(f"{count} of {len(self.designs)} designs checked", file=sys.stderr)
        if error_count:
            yield Check("checks that raised an exception", error_count, high=0)
        for name in self.property_names:
            if name == NULL_VERDICTS:
                yield from self.check_verdict_rates()
            else:
                count = sum(failure.property_name == name for failure in self.failures)
                note = f"{self.checked_counts[name]:,} pairs of a design and a method checked"
                yield Check(f"{name}: distinct failures", count, high=0, note=note)

    def check_property(self, name: str, design: Design) -> None:
        if name == NULL_VERDICTS:
            for rate_name, is_decisive in null_verdicts.collect_verdicts(design):
                self.verdicts[rate_name].append((design, is_decisive))
            return
        checked = PROPERTIES[name]
        subjects = [
            s for s in checked.list_subjects(design) if not self.is_explained(name, design, s)
        ]
        self.checked_counts[name] += len(subjects)
        suspects = screen_design(checked, design, subjects)
        while suspects:
            resolved_subjects = self.investigate_suspects(checked, design, suspects)
            suspects = [s for s in suspects if s.discrepancy.subject not in resolved_subjects]

    def investigate_suspects(
        self, checked: Property, design: Design, suspects: Sequence[Estimate]
    ) -> list[str]:
        """Shrink the largest suspect and try to confirm it; return the subjects that are settled.

        Every subject is tested on the shrunk design, so that one failure lists all that share it.
        """
        largest = max(suspects, key=lambda s: np.nan_to_num(s.excess / s.discrepancy.margin))
        shrunk = shrink_design(design, lambda candidate: is_reproduced(checked, candidate, largest))
        confirmed = self.confirm_failure(checked, shrunk, checked.list_subjects(shrunk))
        if largest.discrepancy.subject in confirmed:
            return confirmed
        if shrunk != design:
            self.confirm_failure(checked, design, list_subjects(suspects))
        return list_subjects(suspects)

    def confirm_failure(
        self, checked: Property, design: Design, subjects: Sequence[str]
    ) -> list[str]:
        """Record and return the subjects that fail. Confirmation k spends alpha / (k (k + 1))."""
        known = [s for s in subjects if self.is_explained(checked.name, design, s)]
        self.confirmation_counts[checked.name] += 1
        index = self.confirmation_counts[checked.name]
        alpha = self.alpha / (index * (index + 1))
        violations = confirm_violations(
            checked, design, [s for s in subjects if s not in known], alpha
        )
        if failed := list_subjects(violations):
            text = format_design(design, checked.build_settings(design, failed))
            self.add_failure(
                Failure(checked.name, design, failed, list(map(str, violations)), text)
            )
        return known + failed

    def is_explained(self, property_name: str, design: Design, subject: str) -> bool:
        return any(failure.explains(property_name, design, subject) for failure in self.failures)

    def check_verdict_rates(self) -> Iterator[Check]:
        """One-sided binomial tests of the nominal rate, Bonferroni-adjusted for their number."""
        for name, verdicts in sorted(self.verdicts.items()):
            count, alpha = len(verdicts), self.alpha / len(self.verdicts)
            limit = stats.binom.isf(alpha, count, null_verdicts.NOMINAL_RATE)
            decisive = [design for design, is_decisive in verdicts if is_decisive]
            if len(decisive) > limit:
                design = min(decisive, key=lambda design: len(design.non_default_choices))
                message = f"{name}: a winner in {len(decisive)} of {count} studies, such as this"
                text = format_design(
                    null_verdicts.add_exchangeable_covariates(design),
                    null_verdicts.build_settings(design),
                )
                self.add_failure(Failure(NULL_VERDICTS, design, [name], [message], text))
            high = math.ceil(1000 * limit / count) / 1000
            yield Check(f"null verdicts: {name}", len(decisive) / count, 0, high, f"of {count}")

    def add_failure(self, failure: Failure) -> None:
        self.failures.append(failure)
        self.report(str(failure))
