"""Loading a table: row selection, parsing, dummy coding, and checks for duplicates and leakage.

Results are cached, so scenarios that share a table read it once.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nnsurv_sim.core.data import Bools, Covariates, Ints, Outcomes, SurvivalData
from nnsurv_sim.core.disclosure import MIN_PATIENT_COUNT
from nnsurv_sim.core.errors import InputError, SettingError
from nnsurv_sim.core.settings import validate_settings
from nnsurv_sim.readers import leakage, selection
from nnsurv_sim.readers.cells import CellParser
from nnsurv_sim.readers.covariates import encode_covariates
from nnsurv_sim.readers.follow_up import read_entry_times, read_times
from nnsurv_sim.readers.formats import read_sheet
from nnsurv_sim.readers.header import ColumnRequest, MissingColumnError
from nnsurv_sim.readers.identifiers import (
    MIN_PATIENTS,
    count_duplicate_rows,
    determines_covariates,
    find_repeated_identifiers,
)
from nnsurv_sim.readers.loaded_tables import Cohort, RealCovariates, TableEncoding
from nnsurv_sim.readers.outcome_codes import (
    StatusColumn,
    has_competing_values,
    merge_competing_columns,
)
from nnsurv_sim.readers.settings import (
    DAYS_PER_UNIT,
    CohortFile,
    CovariatesFrom,
    DataFile,
    DateInterval,
    TableFile,
    matches_any_name,
)
from nnsurv_sim.readers.subgroups import read_subgroups
from nnsurv_sim.validation import Levels, validate_outcomes

MIN_DUPLICATE_FRACTION = 0.1  # of the rows
_GROUP_HINT = (
    "a patient on both sides of a split would bias the comparison towards flexible methods. Name "
    "the patients' column under `group`, keep one row each with `where`, or write `group: none` "
    "if the rows are independent"
)


@dataclass(frozen=True)
class NewPatients:
    """The covariates of every row of a table that needs no outcomes."""

    covariates: Covariates
    row_id: Ints
    """The row numbers in the file."""
    identifiers: dict[str, list[str]]
    """The text of each column that is named like a patient's identifier."""


def read_covariates(settings: CovariatesFrom) -> RealCovariates:
    return _read_covariates(TableCacheKey(settings, CovariatesFrom))


def read_cohorts(
    settings: CohortFile, test_file: DataFile | None, subgroups: tuple[str, ...] = ()
) -> tuple[Cohort, Cohort | None]:
    """Return the cohort in `settings.file`, and that in `test_file` if there is one."""
    return _read_cohorts(TableCacheKey(settings, CohortFile), test_file, subgroups)


def read_new_patients(
    path: Path | str, encoding: TableEncoding, /, **file_keys: Any
) -> NewPatients:
    """Read a table with a training file's `encoding`. No row is dropped; NaN marks missing values.

    `file_keys`, such as `sheet`, override the keys with which the training file was read.
    """
    settings = validate_settings(TableFile, {"file": path} | encoding.file_keys | file_keys)
    try:
        sheet = read_sheet(settings.file, settings, ColumnRequest(covariates=encoding.covariates))
        cells = CellParser(sheet, settings, encoding.covariates)
        covariates = _apply_encoding(cells, encoding)
    except InputError as error:
        raise InputError(f"{settings.file.path.name}: {error}") from None
    unused = _list_unused_columns(cells, encoding.covariates)
    identifiers = {name: sheet.columns[name].get_texts().tolist() for name in unused}
    return NewPatients(covariates, sheet.row_numbers, identifiers)


class TableCacheKey:
    """Equal for two settings that agree on every field of `settings_class`."""

    def __init__(self, settings: Any, settings_class: type[TableFile]) -> None:
        self.settings = settings
        self._key = repr([getattr(settings, key) for key in settings_class.model_fields])

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TableCacheKey) and self._key == other._key


@lru_cache(maxsize=4)
def _read_covariates(cache_key: TableCacheKey) -> RealCovariates:
    settings: CovariatesFrom = cache_key.settings
    with _attribute_to_file(settings.file, "file"):
        cells, names, metadata = _read_selected_rows(settings.file, settings, settings.columns, ())
        settings.validate_column_keys(names)
        missing_masks = selection.find_missing_values({k: cells.is_observed(k) for k in names})
        cells = _drop_incomplete_rows(cells, missing_masks, metadata)
        covariates, levels = encode_covariates(cells, names)
    return RealCovariates(metadata | {"gaps": {}, "levels": levels}, covariates)


@lru_cache(maxsize=4)
def _read_cohorts(
    cache_key: TableCacheKey, test_file: DataFile | None, subgroups: tuple[str, ...]
) -> tuple[Cohort, Cohort | None]:
    settings: CohortFile = cache_key.settings
    with _attribute_to_file(settings.file, "file"):
        training = _read_cohort(settings.file, settings, None, subgroups)
    if test_file is None:
        return training, None
    with _attribute_to_file(test_file, "test_file"):
        test = _read_cohort(test_file, settings, training, subgroups)
        if test.metadata.get("groups") == 1:
            raise InputError(
                f"column {settings.group!r} holds a single group, and a confidence interval needs "
                "several; write `group: none` if its patients are independent"
            )
        duplicate_count = _count_duplicate_patients([training.data, test.data])
        test.metadata["rows_in_training_file"] = duplicate_count
        if duplicate_count and not settings.group:
            raise InputError(
                f"{duplicate_count:,} rows are in the training file too, which biases the "
                "comparison towards flexible methods; remove them, or write `group: none` if they "
                "are other patients"
            )
    if training.metadata["gaps"] or test.metadata["gaps"]:
        return _allow_missing_values(training), _allow_missing_values(test)
    return training, test


def _allow_missing_values(cohort: Cohort) -> Cohort:
    covariates = replace(cohort.data.covariates, may_have_missing=True)
    return replace(cohort, data=replace(cohort.data, covariates=covariates))


@contextmanager
def _attribute_to_file(file: DataFile, key: str) -> Iterator[None]:
    try:
        yield
    except SettingError as error:
        raise SettingError(f"{file.path.name}: {error.cause}", *error.key) from None
    except InputError as error:
        raise SettingError(f"{file.path.name}: {error}", key) from None


def _read_selected_rows(
    file: DataFile,
    settings: TableFile,
    covariates: Sequence[str],
    reserved: Sequence[str],
    is_test_file: bool = False,
    subgroups: tuple[str, ...] = (),
) -> tuple[CellParser, list[str], dict[str, Any]]:
    """Return the rows that satisfy `where`, the covariates' names and the file's metadata."""
    condition = settings.columns_in_where
    exclude = () if is_test_file else settings.exclude
    request = ColumnRequest(
        covariates=covariates,
        reserved=reserved,
        condition=(*condition, *subgroups),
        exclude=exclude,
    )
    try:
        sheet = read_sheet(file, settings, request)
    except MissingColumnError as error:
        if error.name in subgroups:
            raise SettingError(str(error), "subgroups") from None
        if error.name not in condition or error.name in [*covariates, *reserved]:
            raise
        hint = f'; a level goes in quotes, as in == "{error.name}"'
        raise SettingError(str(error) + hint * (error.name != condition[0]), "where") from None
    is_selected = selection.evaluate_where(sheet, settings)
    names = request.expand_covariates(list(sheet.columns))
    metadata = {
        "file": file.path.name,
        "sha256": file.digest,
        "rows_not_selected": int(np.count_nonzero(~is_selected)),
    }
    cells = CellParser(sheet.select_rows(is_selected), settings, [*reserved, *names, *subgroups])
    return cells, names, metadata


def _drop_incomplete_rows(
    cells: CellParser, missing_masks: Mapping[str, Bools], metadata: dict[str, Any]
) -> CellParser:
    """Return the rows that no mask marks, and add the counts to `metadata`."""
    is_complete = selection.find_complete_rows(cells, missing_masks)
    metadata["rows_used"] = int(is_complete.sum())
    metadata["rows_dropped"] = int((~is_complete).sum())
    metadata["missing"] = selection.count_missing_values(missing_masks)
    return cells.select_rows(is_complete)


def _read_cohort(
    file: DataFile, settings: CohortFile, training: Cohort | None, subgroups: tuple[str, ...]
) -> Cohort:
    """Read one cohort. A test file is encoded with the levels, codes and unit of `training`."""
    entries = training.encoding.covariates if training else settings.covariates
    cells, names, metadata = _read_selected_rows(
        file, settings, entries, settings.reserved_columns, training is not None, subgroups
    )
    settings.validate_column_keys(names)
    cells = _drop_incomplete_rows(cells, _find_rows_to_drop(cells, settings, names), metadata)
    missing_masks = selection.find_missing_values({k: cells.is_observed(k) for k in names})
    for name in (name for name, mask in missing_masks.items() if mask.all()):
        raise InputError(f"column {name!r} has only missing values; leave it out")
    time_unit = training.time_unit if training else _get_time_unit(cells, settings)
    status = StatusColumn(cells, settings)
    censoring_codes = status.validate_codes(training.implicit_censoring_codes if training else None)
    outcomes = _read_outcomes(cells, settings, status, time_unit, training is not None)
    suspects = _omit_known_at_baseline(missing_masks, settings)
    leakage.reject_leaking_missingness(outcomes.cause, suspects, len(names))
    if training:
        covariates, encoding = _apply_encoding(cells, training.encoding), training.encoding
    else:
        covariates, levels = encode_covariates(cells, names)
        encoding = _build_encoding(cells, names, levels)
    data = SurvivalData(covariates=covariates, outcomes=outcomes, row_id=cells.sheet.row_numbers)
    leakage.reject_leaking_covariates(data, encoding.levels, settings.known_at_baseline)
    metadata |= {
        "gaps": selection.count_missing_values(missing_masks),
        "levels": encoding.levels,
        "events": int(outcomes.event.sum()),
        "censored_codes": _list_reportable_codes(censoring_codes),
    }
    if settings.competing_causes:
        counts = np.bincount(outcomes.cause, minlength=outcomes.n_causes + 1)[2:].tolist()
        metadata["competing"] = {
            cause: None if 0 < count < MIN_PATIENT_COUNT else count
            for cause, count in zip(settings.competing_causes, counts, strict=True)
        }
    if time_unit:
        metadata["time_unit"] = time_unit
    cohort = Cohort(
        metadata,
        data,
        encoding,
        status.get_implicit_censoring_codes(),
        subgroups=read_subgroups(cells, subgroups),
    )
    if settings.group_column:
        return _assign_groups(cohort, cells, settings.group_column, training)
    if not settings.group:
        unused = _list_unused_columns(cells, [*settings.reserved_columns, *names, *subgroups])
        _reject_repeated_patients(cells, data, unused)
    return cohort


def _find_rows_to_drop(
    cells: CellParser, settings: CohortFile, covariates: Sequence[str]
) -> dict[str, Bools]:
    """Return, by column, the missing values that exclude a row, if excluding it is harmless."""
    status = StatusColumn(cells, settings)
    observed_masks = _has_time(cells, settings.time)
    has_time = np.all(list(observed_masks.values()), axis=0)
    if not settings.event_is_date:
        observed_masks[settings.event] = status.is_observed
    covariate_masks = selection.find_missing_values({k: cells.is_observed(k) for k in covariates})
    selection.reject_long_format(has_time & status.is_observed, covariate_masks)
    status.reject_unexplained_blanks(has_time)
    observed_masks = has_competing_values(cells, settings) | observed_masks
    for source in filter(None, [settings.entry, settings.group_column]):
        observed_masks = _has_time(cells, source) | observed_masks
    missing_masks = selection.find_missing_values(observed_masks)
    if settings.missing != "impute":
        missing_masks |= covariate_masks
    if settings.missing != "error" and not any(mask.all() for mask in missing_masks.values()):
        suspects = _omit_known_at_baseline(missing_masks, settings)
        leakage.reject_selective_dropping(
            status.causes[status.is_observed],
            {name: mask[status.is_observed] for name, mask in suspects.items()},
        )
    order = {name: k for k, name in enumerate(cells.sheet.columns)}
    return {k: missing_masks[k] for k in sorted(missing_masks, key=lambda k: order.get(k, -1))}


def _has_time(cells: CellParser, source: str | DateInterval) -> dict[str, Bools]:
    """Mark the observed rows of a column, or of the start and of any end of an interval."""
    if isinstance(source, str):
        return {source: cells.is_observed(source)}
    has_end = np.any([cells.is_observed(name) for name in source.end], axis=0)
    return {source.start: cells.is_observed(source.start), " and ".join(source.end): has_end}


def _omit_known_at_baseline(masks: Mapping[str, Bools], settings: CohortFile) -> dict[str, Bools]:
    return {k: v for k, v in masks.items() if not matches_any_name(k, settings.known_at_baseline)}


def _get_time_unit(cells: CellParser, settings: CohortFile) -> str | None:
    if isinstance(settings.time, DateInterval):
        return settings.declared_time_unit or "days"
    return settings.declared_time_unit or cells.sheet.columns[settings.time].unit


def _read_outcomes(
    cells: CellParser,
    settings: CohortFile,
    status: StatusColumn,
    time_unit: str | None,
    is_test_file: bool,
) -> Outcomes:
    time = read_times(cells, settings, settings.time, time_unit)
    time, cause = merge_competing_columns(
        cells, settings, time, status.causes, time_unit, is_test_file
    )
    entry_time = read_entry_times(cells, settings, time, time_unit)
    outcomes = replace(
        validate_outcomes(time, cause == 0, entry_time),  # merges near ties
        cause=cause,
        n_causes=1 + len(settings.competing_causes),
    )
    if not outcomes.event.any():
        raise InputError(f"column {settings.event!r} shows no event")
    return outcomes


def _list_reportable_codes(codes: np.ndarray) -> list[str]:
    """Return the distinct `codes`, except those so rare that they could identify a patient."""
    counts = pd.Series(codes, dtype=object).value_counts()
    names = sorted(code or "a blank" for code in counts[counts >= MIN_PATIENT_COUNT].index)
    return names + [f"those of fewer than {MIN_PATIENT_COUNT} rows"] * (len(names) < len(counts))


def _build_encoding(cells: CellParser, names: Sequence[str], levels: Levels) -> TableEncoding:
    stored_keys = {"missing_codes", "numeric", "separator", "decimal", "encoding"}
    file_keys = cells.settings.model_dump(
        mode="json", include=stored_keys & cells.settings.model_fields_set
    )
    units = {name: unit for name in names if (unit := cells.sheet.columns[name].unit)}
    return TableEncoding(covariates=tuple(names), levels=levels, units=units, file_keys=file_keys)


def _apply_encoding(cells: CellParser, encoding: TableEncoding) -> Covariates:
    covariates = encode_covariates(cells, encoding.covariates, encoding.levels)[0]
    for name, unit in encoding.units.items():
        if (stored_unit := cells.sheet.columns[name].unit) and name not in encoding.levels:
            ratio = DAYS_PER_UNIT[stored_unit] / DAYS_PER_UNIT[unit]
            covariates.values[:, covariates.names.index(name)] *= ratio
    return covariates


def _assign_groups(cohort: Cohort, cells: CellParser, name: str, training: Cohort | None) -> Cohort:
    keys = cells.parse_groups(name)
    if training:
        is_shared = pd.Index(keys).isin(training.group_keys)
        cells.reject_rows(name, is_shared, "a group that the training file has too")
    group, distinct_keys = pd.factorize(keys)
    _reject_split_follow_up(cohort.data.outcomes, group, name)
    first_rows = np.unique(group, return_index=True)[1]
    labels = cells.sheet.columns[name].labels
    first_code = len(training.group_keys) if training else 0  # the two files share no group
    return replace(
        cohort,
        metadata=cohort.metadata | {"groups": len(distinct_keys)},
        data=replace(cohort.data, group=group + first_code),
        group_keys=tuple(distinct_keys),
        group_names=tuple(labels.get(text, text) for text in cells.get_texts(name)[first_rows]),
    )


def _reject_split_follow_up(outcomes: Outcomes, group: Ints, name: str) -> None:
    """Reject (start, stop] rows: each enters where the previous row of its group ends."""
    if outcomes.entry_time is None:
        return
    order = np.lexsort((outcomes.entry_time, group))
    is_same_group = np.diff(group[order]) == 0
    is_continued = is_same_group & (outcomes.entry_time[order[1:]] == outcomes.time[order[:-1]])
    if is_continued.sum() >= max(MIN_PATIENTS, is_same_group.sum() / 2):
        raise InputError(
            f"{is_continued.sum():,} rows enter where another row of the same {name!r} ends; "
            "time-varying covariates are not supported, so give each patient one row"
        )


def _list_unused_columns(cells: CellParser, names_in_use: Sequence[str]) -> list[str]:
    return sorted(cells.sheet.columns.keys() - {*names_in_use})


def _reject_repeated_patients(cells: CellParser, data: SurvivalData, unused: list[str]) -> None:
    observed_values = {
        name: pd.Series(cells.parse_groups(name), data.row_id)[cells.is_observed(name)]
        for name in unused
    }
    duplicate_masks = {name: values.duplicated() for name, values in observed_values.items()}
    X = data.covariates.values
    implicit_identifiers = [
        k for k in unused if determines_covariates(observed_values[k], X[cells.is_observed(k)])
    ]
    for name in find_repeated_identifiers(duplicate_masks) or implicit_identifiers:
        raise InputError(
            f"column {name!r} looks like a patient's identifier, and repeats in "
            f"{duplicate_masks[name].sum():,} rows, first in row "
            f"{duplicate_masks[name].idxmax()}; {_GROUP_HINT}"
        )
    if duplicate_count := _count_duplicate_patients([data]):
        raise InputError(
            f"{duplicate_count:,} rows repeat others in every column in use; {_GROUP_HINT}"
        )


def _count_duplicate_patients(samples: list[SurvivalData]) -> int:
    other_columns = [np.column_stack([data.covariates.values, data.event]) for data in samples]
    time = np.concatenate([data.time for data in samples])
    return count_duplicate_rows(
        time, np.vstack(other_columns), MIN_DUPLICATE_FRACTION * min(map(len, samples))
    )
