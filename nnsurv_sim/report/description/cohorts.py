"""Clauses on a table of real patients: how it was read, and resampled or learned from."""

from nnsurv_sim.report.description.notation import (
    Data,
    format_alternatives,
    format_settings,
    format_truncated_list,
)
from nnsurv_sim.report.formatting import format_count, format_list

MAX_LISTED_COLUMNS = 50


def get_group_column(table: Data) -> str:
    return "" if table.get("group") in (None, "none") else table["group"]


def describe_rows_used(metadata: Data) -> str:
    text = f"From {metadata['file']} we used {format_count(metadata['rows_used'], 'row')}"
    if "groups" in metadata:
        text += f" in {format_count(metadata['groups'], 'group')}"
    if "events" in metadata:
        text += f" with {format_count(metadata['events'], 'event')}"
    if metadata["rows_dropped"]:
        text += f", after dropping {metadata['rows_dropped']:,} with missing values"
    if counts := [f"{name} ({count:,})" for name, count in metadata.get("gaps", {}).items()]:
        columns = format_truncated_list(counts, MAX_LISTED_COLUMNS)
        text += f". Rows with missing values in {columns} were kept"
    return f"{text}."


def _get_table(data: Data) -> Data:
    """Return the settings of the cohort or the pilot, which are empty if there is neither."""
    return data.get("learn_from") or (data if "file" in data else {})


def _describe_resampling(data: Data) -> str:
    if "file" not in data:
        return ""
    group = get_group_column(data)
    if data.get("test_file"):
        training = "a subsample of the" if data.get("n_train") else "the whole"
        if data["summary"].is_training_bootstrapped:
            training = "a bootstrap resample of the"
        text = f"methods were fitted to {training} training table, and scored on a separate table"
    elif data["summary"].resampling == "leave_one_group_out":
        return (
            f"each {group} in turn was the test set, and methods were fitted to the others "
            "(internal–external cross-validation)"
        )
    elif data["summary"].resampling == "cross_validation":
        text = f"a replicate was one fold of {data['summary'].fold_count}-fold cross-validation"
    else:
        text = "a replicate was a random split of one table, stratified by event"
    return text + f", keeping the rows of each {group} together" * bool(group)


def _describe_subsampling(data: Data) -> str:
    is_subsampled = "file" in data and data.get("n_train") and not data.get("test_file")
    return "each training set was a random subsample of the training rows" * bool(is_subsampled)


def _describe_selection(data: Data) -> str:
    condition = _get_table(data).get("where")
    return f"rows were eligible if {condition}" * bool(condition)


def _format_time_column(column: str | Data) -> str:
    if isinstance(column, str):
        return f"the column {column}"
    end = format_list(column["end"])
    end = f"the first recorded of {end}" if len(column["end"]) > 1 else end
    return f"the time from the date {column['start']} to {end}"


def _describe_follow_up(data: Data) -> str:
    if not (table := _get_table(data)):
        return ""
    unit = data["summary"].time_unit
    text = f"follow-up{f', in {unit},' * bool(unit)} was {_format_time_column(table['time'])}"
    if table.get("entry"):
        text += (
            "; patients were at risk only after their entry (left truncation), which was "
            f"{_format_time_column(table['entry'])}"
        )
    return text


def _format_codes(codes: list[str] | str) -> str:
    return format_alternatives(
        [str(code) or "blank" for code in (codes if isinstance(codes, list) else [codes])]
    )


def _describe_outcome_codes(data: Data) -> str:
    if not (table := _get_table(data)):
        return ""
    clauses = [f"the event was recorded in {table['event']}"]
    if codes := table.get("event_value"):
        clauses[0] += f", as {_format_codes(codes)}"
    if codes := table.get("competing_value"):
        clauses.append(f"a code of {_format_codes(codes)} was a competing cause of its own")
    clauses += [
        f"the competing cause {cause} occurred at the time in {column}"
        for cause, column in (table.get("competing_columns") or {}).items()
    ]
    if codes := table.get("censored_value"):
        clauses.append(f"a code of {_format_codes(codes)} meant censoring")
    if meaning := table.get("other_codes"):
        outcome = "pooled into one competing cause" if meaning == "competing" else "censored"
        clauses.append(f"all other codes were {outcome}")
    return "; ".join(clauses)


def _describe_covariates(data: Data) -> str:
    if not (names := (table := _get_table(data)).get("covariates")):
        return ""
    text = f"the covariates were {format_truncated_list(names, MAX_LISTED_COLUMNS)}"
    text += " (* stands for any text)" * any("*" in name for name in names)
    return text + (
        f", except {format_truncated_list(table['exclude'])}" if table.get("exclude") else ""
    )


def _describe_learned_population(data: Data) -> str:
    if not (pilot := data.get("learn_from")):
        return ""
    if isinstance(truth := pilot["truth"], dict):
        options = format_settings(truth, ("method",))
        truth = str(truth.get("method")) + f" ({options})" * bool(options)
    strength = data["summary"].notes.get("truth_strength", 1)
    return (
        f"this table was the pilot for a simulated population, whose event times followed {truth} "
        "fitted to it, on a piecewise constant hazard"
        + f", with its effects multiplied by {strength:g} to offset overfitting"
        * (strength < 1)
    )


def _describe_learned_patients(data: Data) -> str:
    if not (pilot := data.get("learn_from")):
        return ""
    return (
        f"new patients' covariates{' and entry times' * bool(pilot.get('entry'))} came from a "
        "Gaussian copula with the pilot's margins and normal-score correlations, and their "
        "censoring times from its Kaplan–Meier estimate of censoring, stratified by any "
        "covariates on which censoring depended"
    )


SAMPLING_DESCRIBERS = (_describe_resampling, _describe_subsampling)
COHORT_DESCRIBERS = (
    _describe_selection,
    _describe_follow_up,
    _describe_outcome_codes,
    _describe_covariates,
    _describe_learned_population,
    _describe_learned_patients,
)
