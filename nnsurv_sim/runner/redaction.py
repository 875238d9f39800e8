"""Remove rare levels and single patients' values from the text that a study of real data writes."""

import math
import re
from functools import cached_property
from typing import Any

import numpy as np

from nnsurv_sim.core.data import Covariates, Floats
from nnsurv_sim.core.disclosure import MIN_PATIENT_COUNT
from nnsurv_sim.metrics.partial_dependence import count_levels
from nnsurv_sim.results.records import DIAGNOSTIC, NOTE
from nnsurv_sim.sources.base import Source

RARE_LEVEL, WITHHELD_NUMBER = "(rare level)", "(withheld)"
# A generated sample shows a table's frequencies with noise, so it must pass a higher threshold.
_SAMPLING_MARGIN = 1.5
_NUMBER = re.compile(r"(?<![\w.])(?<!line )(?<!cause )\d+(?:\.(\d*))?(?:e([-+]?\d+))?(?!\w)")


class Redactor:
    """Knows what is rare in a source's tables. Without a table, it changes nothing."""

    def __init__(self, source: Source) -> None:
        self._source, self._tables = source, source.metadata.get("tables", ())

    @cached_property
    def covariates(self) -> Covariates:
        return self._source.get_typical_covariates()

    @cached_property
    def min_row_count(self) -> int:
        """How many rows of `covariates` stand for MIN_PATIENT_COUNT real patients; 0 if none."""
        if not self._tables or self._source.sampling != "independent":
            return MIN_PATIENT_COUNT * bool(self._tables)
        rows_per_patient = max(len(self.covariates) / self._tables[0]["rows_used"], 1)
        return math.ceil(MIN_PATIENT_COUNT * _SAMPLING_MARGIN * rows_per_patient)

    @cached_property
    def _rare_levels(self) -> dict[str, list[str]]:
        """By covariate. One that the methods do not get has no known frequencies, so all count."""
        indices, rare_levels = self.covariates.get_column_indices(), {}
        for name, levels in self._tables[0]["levels"].items():
            counts = np.zeros(len(levels))
            if len(indices.get(name, ())) == len(levels) - 1 > 0:
                counts = count_levels(self.covariates, name)
            is_rare = counts < self.min_row_count
            rare_levels[name] = [level for level, rare in zip(levels, is_rare, strict=True) if rare]
        return rare_levels

    @cached_property
    def _rare_magnitudes(self) -> Floats:
        times = [outcomes.time for outcomes in self._source.get_preview_outcomes().values()]
        found = [np.unique(x, return_counts=True) for x in (*self.covariates.values.T, *times)]
        rare_values = [values[counts < self.min_row_count] for values, counts in found]
        if self._source.sampling.startswith("test_file"):
            rare_values.append(self._source.generate_replicate(1).test.covariates.values.ravel())
        return np.setdiff1d(np.abs(np.concatenate(rare_values)), [0, 1])

    def redact_metadata(self, metadata: dict[str, Any]) -> dict[str, Any]:
        if not self._tables:
            return metadata
        levels = {
            name: [RARE_LEVEL if level in self._rare_levels[name] else level for level in each]
            for name, each in self._tables[0]["levels"].items()
        }
        return metadata | {"tables": [table | {"levels": levels} for table in self._tables]}

    def redact_levels(self, text: str) -> str:
        """Replace the level in the name of each rare level's indicator column."""
        for name, levels in self._rare_levels.items() if self._tables and text else ():
            for level in (level for level in levels if f"{name}_" in text):
                # R's make.names turns punctuation into dots.
                pattern = ".".join(map(re.escape, re.split(r"\W", f"{name}_{level}")))
                replacement = f"{name} {RARE_LEVEL}".replace("\\", r"\\")
                text = re.sub(rf"{pattern}(?!\w)", replacement, text)
        return text

    def redact_row(self, row: dict[str, Any], is_external: bool) -> dict[str, Any]:
        """Redact a fit's text. External code may also quote patients' values in its messages."""
        if not self._tables:
            return row
        redacted = {
            self.redact_levels(name) if name.startswith((DIAGNOSTIC, NOTE)) else name: (
                self.redact_levels(value) if isinstance(value, str) else value
            )
            for name, value in row.items()
        }
        if is_external:
            redacted["message"] = _NUMBER.sub(self._redact_number, redacted["message"])
        return redacted

    def _redact_number(self, match: re.Match[str]) -> str:
        """Withhold a number that equals a rare value, to the digits that it shows."""
        exponent = min(int(match[2] or 0) - len(match[1] or ""), 300)
        tolerance = 0.51 * 10.0**exponent if match[1] else 0
        is_rare = (np.abs(self._rare_magnitudes - float(match[0])) <= tolerance).any()
        return WITHHELD_NUMBER if is_rare else match[0]
