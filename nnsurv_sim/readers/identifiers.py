"""Heuristics that detect patient identifiers and duplicate rows, and exempt centre codes."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from nnsurv_sim.core.data import Floats, Ints

_PERSON = "patient|pat|pt|subject|subj|usubj|participant|person|case|record|donor|individual"
_NUMBER = "identifier|no|nr|num|number|code|key|#"
_PATIENT_ID_PATTERN = re.compile(
    rf"^([pesr]id|mrn|seqn|id[ ._]?({_NUMBER}|{_PERSON})?|({_PERSON})[ ._]?(id|{_NUMBER})?)$"
    rf"|({_PERSON})[ ._]?(id|barcode)$",
    re.IGNORECASE,
)
_GENERIC_ID_PATTERN = re.compile(
    rf"(?i:(^|[^a-z])(u{{0,2}}id|studyid|mrn|barcode)($|[^a-z])|^sample$|^nhs[ ._]?({_NUMBER})$)"
    r"|[a-z]I[Dd]$"
)
# "study" is omitted: a study_id usually identifies a patient, and the codes of pooled studies are
# too few to be taken for identifiers.
_CENTRE_PATTERN = re.compile(r"site|cent(re|er)|hosp|inst|clinic|region", re.IGNORECASE)
MIN_PATIENTS = 10


def is_patient_id_name(name: str) -> bool:
    if _PATIENT_ID_PATTERN.search(name):
        return True
    return bool(_GENERIC_ID_PATTERN.search(name)) and not _CENTRE_PATTERN.search(name)


def find_repeated_identifiers(duplicate_masks: Mapping[str, pd.Series]) -> list[str]:
    """Return the patient identifier columns that have repeated values.

    `duplicate_masks` marks, by column, the rows that repeat an earlier value. If another identifier
    is unique, a repeated "case" column denotes matched sets and is not returned.
    """
    names = [
        n
        for n, mask in duplicate_masks.items()
        if _is_patient_id_column(n, (~mask).sum(), len(mask))
    ]
    has_unique_id = any(
        _PATIENT_ID_PATTERN.search(name) and not duplicate_masks[name].any() for name in names
    )
    return [
        n
        for n in names
        if duplicate_masks[n].any() and not (has_unique_id and "case" in n.casefold())
    ]


def determines_covariates(identifier: pd.Series, covariates: Floats) -> bool:
    """Whether `covariates` are constant within each value of `identifier` and vary between them."""
    codes, values = pd.factorize(identifier)
    if not MIN_PATIENTS <= len(values) < len(codes):
        return False
    patterns = _factorize_rows(covariates)
    return (
        len({*zip(codes, patterns, strict=True)}) == len(values)
        and patterns.max() >= MIN_PATIENTS - 1
    )


def _factorize_rows(matrix: Floats) -> Ints:
    """Number the distinct rows from 0. Unlike np.unique, this stays fast with many columns."""
    rows = np.nan_to_num(matrix) + 0.0  # -0.0 has other bytes than 0.0
    return pd.factorize(np.array([row.tobytes() for row in rows], object))[0]


def _is_patient_id_column(name: str, distinct_count: int, row_count: int) -> bool:
    """Whether a column called `name`, with `distinct_count` values, identifies patients."""
    if distinct_count < MIN_PATIENTS and distinct_count < row_count / 2:
        return False
    return bool(_PATIENT_ID_PATTERN.search(name)) or (
        is_patient_id_name(name) and distinct_count > row_count / 4
    )


def is_identifier(name: str, numbers: Floats) -> bool:
    """Whether `numbers` are integers that enumerate the rows, or a mostly distinct named ID."""
    if len(numbers) < MIN_PATIENTS or numbers[0] % 1 or np.any(numbers % 1):
        return False
    distinct_count = len(np.unique(numbers))
    if _PATIENT_ID_PATTERN.search(name) or _GENERIC_ID_PATTERN.search(name):
        return distinct_count > len(numbers) / 4
    return distinct_count == len(numbers) >= 30 and float(np.ptp(numbers)) < 2 * len(numbers)


def count_duplicate_rows(time: Floats, other_columns: Floats, min_count: float) -> int:
    """Count the rows that duplicate an earlier row in `time` and all `other_columns`.

    Returns 0 unless there are at least `min_count`, and far more than occur by coincidence, which
    is estimated by permuting `time`.
    """

    if len(time) - len(np.unique(time)) < min_count:
        return 0
    patterns = _factorize_rows(other_columns)

    def count_duplicates(times: Floats) -> int:
        return int(pd.DataFrame({"time": times, "pattern": patterns}).duplicated().sum())

    if (duplicate_count := count_duplicates(time)) < min_count:
        return 0
    expected_count = count_duplicates(np.random.default_rng(0).permutation(time))
    return duplicate_count if duplicate_count > 5 * (expected_count + 1) else 0
