"""`predict`: a saved model's risks for every row of a table."""

import contextlib
import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nnsurv_sim.core.data import Bools, Covariates, Floats, Ints
from nnsurv_sim.core.errors import FitError, InputError
from nnsurv_sim.methods.model import Model
from nnsurv_sim.metrics.entry import condition_on_entry
from nnsurv_sim.readers.loaded_tables import TableEncoding
from nnsurv_sim.readers.loading import read_new_patients

log = logging.getLogger(__name__)

RANGE_MARGIN = 0.25  # of the training range's width
MAX_UNOBSERVED_FRACTION = 0.1  # of a risk's period, before the earliest training entries
CONFIDENCE_LEVEL = 0.95


def check_output_path(path: Path, input_paths: Iterable[Path]) -> None:
    if path.resolve() in {input_path.resolve() for input_path in input_paths}:
        raise InputError(f"-o would overwrite the input file {path}")
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"-o {path} should name a file in a directory that exists")


def predict_table(
    model: Model, path: Path, times: Sequence[float], entry: str | None, file_keys: dict[str, Any]
) -> pd.DataFrame:
    """Return a row per row of `path`. `entry` is a column's name or a number, as text."""
    summary, settings = model.get_training_summary(), model.table_settings or {}
    if max(times) > summary.last_time:
        limit = f"{summary.last_time:g} {settings.get('time_unit') or ''}".strip()
        raise InputError(f"--times: {max(times):g} is beyond the model's follow-up of {limit}")
    if not model.converged:
        log.warning("Warning: the model's fit did not converge: %s.", model.message)
    encoding = TableEncoding.model_validate(settings.get("encoding") or model.describe_columns())
    patients = read_new_patients(path, encoding, **file_keys)
    values, entry_time = patients.covariates.values, np.zeros(len(patients.row_id))
    if summary.has_entry:
        entry = entry or settings.get("entry_column")
        entry_time += _read_entry_times(path, encoding, entry, file_keys)
    elif entry is not None:
        raise InputError("--entry applies only to a model that was fitted with `entry`")

    is_missing = np.isnan(values)
    is_scored = (entry_time >= 0) & (model.imputes_missing_values() | ~is_missing.any(axis=1))
    estimates = np.full((3, len(values), len(times)), np.nan)
    if is_scored.any():
        covariates = replace(patients.covariates, may_have_missing=False).select_rows(is_scored)
        estimates[:, is_scored] = _predict_or_name_row(
            model, covariates, entry_time[is_scored], np.array(times), patients.row_id[is_scored]
        )
    first_time, last_time = summary.find_follow_up_limits(values)
    is_early = (first_time - entry_time)[:, None] > MAX_UNOBSERVED_FRACTION * np.array(times)
    estimates[:, is_early | (entry_time[:, None] + times > last_time[:, None])] = np.nan

    columns: dict[str, Any] = {"row": patients.row_id, **patients.identifiers}
    suffixes = ("",) if np.isnan(estimates[1]).all() else ("", "_ci_low", "_ci_high")
    for index, time in enumerate(times):
        name = f"risk_{np.format_float_positional(time, trim='-')}"
        columns |= {name + suffix: estimates[k, :, index] for k, suffix in enumerate(suffixes)}
    low, high = summary.covariate_limits
    margin = RANGE_MARGIN * (high - low)
    is_outside = (values < low - margin) | (values > high + margin)
    columns["outside_training_range"] = _list_covariates(patients.covariates, is_outside)
    columns["missing_values"] = _list_covariates(patients.covariates, is_missing)
    for mask, problem in (
        (is_outside, "have values far outside the training range (see outside_training_range)"),
        (
            np.isnan(estimates[0]),
            "have a blank risk: its period is outside the follow-up of the training rows or of "
            "the stratum, the entry time is missing or negative, or a value is missing and the "
            "training rows had none",
        ),
    ):
        if row_count := np.count_nonzero(mask.any(axis=1)):
            log.warning("Warning: %s of %s rows %s.", row_count, len(values), problem)
    return pd.DataFrame(columns)


def _read_entry_times(
    path: Path, encoding: TableEncoding, entry: str | None, file_keys: dict[str, Any]
) -> Floats:
    if entry is None:
        raise InputError(
            "the model's risks count from each patient's entry time; give --entry the name of a "
            "column of such times, or one number for all patients"
        )
    with contextlib.suppress(ValueError):
        return np.array(float(entry))
    encoding = encoding.model_copy(update={"covariates": (entry,), "levels": {}, "units": {}})
    try:
        return read_new_patients(path, encoding, **file_keys).covariates.values[:, 0]
    except InputError as error:
        raise InputError(f"{error}; --entry takes a column of entry times, or a number") from None


def _predict_risks(
    model: Model, covariates: Covariates, entry_time: Floats, times: Floats
) -> Floats:
    """Return the risks and their confidence limits, with shape (3, patient_count, time_count)."""
    estimates = np.full((3, len(covariates), len(times)), np.nan)
    prediction = model.make_prediction(covariates)
    if entry_time.any():
        prediction = condition_on_entry(prediction, entry_time, model.get_cause_count())
    elif model.converged:  # a diverged coefficient has no standard error
        with contextlib.suppress(InputError):  # only Cox regression has confidence intervals
            estimates[1:] = model.predict_risk_interval(covariates, times, CONFIDENCE_LEVEL)
    estimates[0] = prediction.predict_incidence(times)
    return estimates


def _predict_or_name_row(
    model: Model, covariates: Covariates, entry_time: Floats, times: Floats, row_id: Ints
) -> Floats:
    """On an error, such as an unknown stratum, bisect to find the first row that causes it."""
    try:
        return _predict_risks(model, covariates, entry_time, times)
    except (FitError, InputError) as error:
        if len(row_id) == 1:
            raise InputError(f"row {row_id[0]}: {error}") from None
        for rows in (slice(len(row_id) // 2), slice(len(row_id) // 2, None)):
            half = covariates.select_rows(rows)
            _predict_or_name_row(model, half, entry_time[rows], times, row_id[rows])
        raise


def _list_covariates(covariates: Covariates, mask: Bools) -> list[str]:
    """Return, for each row, the names of the covariates whose columns `mask` marks."""
    indices = covariates.get_column_indices()
    names = np.array(list(indices), object)
    return ["; ".join(names[row]) for row in mask[:, [block[0] for block in indices.values()]]]
