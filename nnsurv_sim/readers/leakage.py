"""Guards against outcome leakage: covariates, or dropped rows, that give the outcome away.

A covariate is split into states: missing or observed, and its levels or discrete values. It leaks
if the states separate an outcome almost perfectly, or if one large state is confined to an outcome.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from nnsurv_sim.core.data import CENSORED, EVENT, Bools, Causes, Floats, Ints, SurvivalData
from nnsurv_sim.core.errors import InputError, quote_value
from nnsurv_sim.readers.loaded_tables import format_column_counts
from nnsurv_sim.readers.missing_codes import format_number
from nnsurv_sim.readers.settings import matches_any_name
from nnsurv_sim.validation import Levels

MIN_OUTCOME_COUNT = 10
MIN_CORRELATION = 0.85
"""Between an outcome and its leave-one-out prediction from the states (the phi coefficient)."""
MIN_CHI_SQUARED = 25
"""For one covariate. It grows by 2 log(covariate_count), which keeps the risk of chance fixed."""
MIN_STATE_FRACTION = 0.25
"""Of the rows with an outcome, for a state that is confined to it."""
MAX_EXCEPTION_RATIO = 0.03
"""Observed over expected rows of a confined state that have another outcome."""
MIN_EXPECTED_EXCEPTIONS = 15
MAX_RETENTION_RATIO = 0.1
"""The fraction of an outcome's rows that dropping keeps, over that fraction of the other rows."""
MAX_DISCRETE_VALUES = 10
MIN_TIME_CORRELATION = 0.9999
MIN_MONOTONE_STEPS = 4
"""Of a column that never decreases, or never increases, with the event time."""

_HINT = (
    "Leave it out or, if it was known at the start of follow-up, list it under `known_at_baseline`"
)


@dataclass(frozen=True)
class _Outcome:
    description: str
    rows: Bools


def _list_outcomes(cause: Causes | Bools) -> list[_Outcome]:
    """Return the outcomes that, like the remaining rows, are frequent enough to judge."""
    outcomes = [
        _Outcome("rows with the event", cause == EVENT),
        _Outcome("censored rows", cause == CENSORED),
    ]
    if (cause > EVENT).any():
        outcomes.append(_Outcome("rows with a competing cause", cause > EVENT))
        outcomes.append(_Outcome("uncensored rows", cause != CENSORED))
    return [o for o in outcomes if min(o.rows.sum(), (~o.rows).sum()) >= MIN_OUTCOME_COUNT]


def _describe_counts(rows: Bools, outcome: _Outcome) -> str:
    return (
        f"{(rows & outcome.rows).sum():,} of the {outcome.rows.sum():,} {outcome.description} and "
        f"{(rows & ~outcome.rows).sum():,} of the {(~outcome.rows).sum():,} others"
    )


def describe_selective_dropping(cause: Causes | Bools, is_dropped: Bools) -> str | None:
    """Return the counts of dropped rows if they are nearly all of one outcome; otherwise None."""
    for outcome in _list_outcomes(cause):
        expected_count = outcome.rows.sum() * (~is_dropped[~outcome.rows]).mean()
        is_depleted = (outcome.rows & ~is_dropped).sum() <= MAX_RETENTION_RATIO * expected_count
        if is_depleted and expected_count >= MIN_OUTCOME_COUNT / 2:
            return _describe_counts(is_dropped, outcome)
    return None


def reject_selective_dropping(cause: Causes | Bools, missing_masks: Mapping[str, Bools]) -> None:
    """Reject dropping the rows in `missing_masks`, if that removes nearly all of one outcome."""
    is_dropped = np.any([np.zeros(len(cause), bool), *missing_masks.values()], axis=0)
    if description := describe_selective_dropping(cause, is_dropped):
        counts = Counter({name: int(mask.sum()) for name, mask in missing_masks.items()})
        raise InputError(
            f"dropping rows with missing values would remove {description}, so the rest would be "
            "selected by their outcome. Values are missing in "
            f"{format_column_counts(dict(counts.most_common()))}. Fill in a time; leave a "
            "covariate out or, if it was known at the start of follow-up, list it under "
            "`known_at_baseline`"
        )


def reject_leaking_covariates(
    data: SurvivalData, levels: Levels, known_at_baseline: tuple[str, ...]
) -> None:
    outcomes = _list_outcomes(data.outcomes.cause)
    indices_by_name = data.covariates.get_column_indices()
    columns = np.ascontiguousarray(data.covariates.values.T)
    min_chi_squared = MIN_CHI_SQUARED + 2 * np.log(len(indices_by_name))
    time_correlations = _correlate_with_event_times(columns, data)
    is_time = (time_correlations > MIN_TIME_CORRELATION) | _is_monotone_in_time(columns, data)
    for name, indices in indices_by_name.items():
        if matches_any_name(name, known_at_baseline):
            continue
        if is_time[indices[0]]:
            raise InputError(
                f"column {name!r} reveals the outcome: in the {data.event.sum():,} rows with the "
                f"event, it is the follow-up time on another scale. {_HINT}"
            )
        values = columns[indices[0]]
        if name in levels:
            values = np.arange(1, len(indices) + 1) @ columns[indices]
        for description, rows, outcome in _find_leaks(
            values, levels.get(name), data, outcomes, min_chi_squared
        ):
            raise InputError(
                f"column {name!r} reveals the outcome: it is {description} in "
                f"{_describe_counts(rows, outcome)}. {_HINT}"
            )


def reject_leaking_missingness(
    cause: Causes | Bools, missing_masks: Mapping[str, Bools], covariate_count: int
) -> None:
    outcomes, min_chi_squared = _list_outcomes(cause), MIN_CHI_SQUARED + 2 * np.log(covariate_count)
    for name, is_missing in missing_masks.items():
        for outcome in outcomes:
            for description, rows in (("observed", ~is_missing), ("missing", is_missing)):
                fraction = np.count_nonzero(rows & outcome.rows) / np.count_nonzero(outcome.rows)
                expected_count = fraction * np.count_nonzero(~outcome.rows)
                if _is_confined(rows, outcome, expected_count) or _is_separated(
                    rows, outcome, min_chi_squared
                ):
                    raise InputError(
                        f"column {name!r} reveals the outcome: it is {description} in "
                        f"{_describe_counts(rows, outcome)}. {_HINT}"
                    )


def _find_leaks(
    values: Floats,
    levels: list[str] | None,
    data: SurvivalData,
    outcomes: list[_Outcome],
    min_chi_squared: float,
) -> Iterator[tuple[str, Bools, _Outcome]]:
    """Yield the description and rows of values that reveal an outcome, with that outcome."""
    ordered = np.sort(values)
    lag = max(1, len(values) // 50)
    if levels is None and not (ordered[lag:] == ordered[:-lag]).any():
        return  # a continuous measurement: no value holds 2% of the rows
    distinct, states, counts = np.unique(values, return_inverse=True, return_counts=True)
    if levels is None and len(distinct) > MAX_DISCRETE_VALUES:
        mode = distinct[np.where(np.isnan(distinct), 0, counts).argmax()]
        names = [f"other than {format_number(mode)}", format_number(mode)]
        states = (values == mode).astype(np.int64)
    else:
        names = [
            "missing"
            if np.isnan(x)
            else quote_value(levels[int(x)])
            if levels
            else format_number(x)
            for x in distinct.tolist()
        ]
    for outcome in outcomes:
        is_predicted = _predict_leaving_one_out(states, outcome.rows)
        if _is_separated(is_predicted, outcome, min_chi_squared):
            yield _describe_states(states, is_predicted, names), is_predicted, outcome
    # A strong honest predictor can also confine a level to the event, by causing it before anyone
    # is censored. The expected count of censorings allows for that.
    uncensored = _Outcome("uncensored rows", ~data.outcomes.censored)
    censored_counts = np.bincount(states, data.outcomes.censored)
    rows = (censored_counts <= MAX_EXCEPTION_RATIO * np.bincount(states))[states]
    if outcomes and rows.sum() >= MIN_EXPECTED_EXCEPTIONS and not rows.all():
        fraction = rows[uncensored.rows].mean()
        expected_count = min(_expect_censorings(rows, data), fraction * censored_counts.sum())
        if _is_confined(rows, uncensored, expected_count):
            yield _describe_states(states, rows, names), rows, uncensored


def _describe_states(states: Ints, rows: Bools, names: list[str]) -> str:
    selected = [names[k] for k in np.unique(states[rows])]
    return " or ".join(selected[:4]) + " or ..." * (len(selected) > 4)


def _predict_leaving_one_out(states: Ints, has_outcome: Bools) -> Bools:
    """Predict the outcome where most other rows of the same state have it.

    A row that is alone in its state takes the majority of all such rows.
    """
    states = np.where(np.bincount(states)[states] > 1, states + 1, 0)
    other_counts = np.bincount(states)[states] - 1
    return np.bincount(states, has_outcome)[states] - has_outcome > other_counts / 2


def _is_separated(rows: Bools, outcome: _Outcome, min_chi_squared: float) -> bool:
    n, a, b = len(rows), int(np.count_nonzero(rows)), int(np.count_nonzero(outcome.rows))
    covariance = n * int(np.count_nonzero(rows & outcome.rows)) - a * b
    correlation = covariance / max(a * (n - a) * b * (n - b), 1) ** 0.5
    return correlation >= MIN_CORRELATION and n * correlation**2 >= min_chi_squared


def _is_confined(rows: Bools, outcome: _Outcome, expected_exceptions: float) -> bool:
    return bool(
        expected_exceptions >= MIN_EXPECTED_EXCEPTIONS
        and np.count_nonzero(rows & ~outcome.rows) <= MAX_EXCEPTION_RATIO * expected_exceptions
        and rows[outcome.rows].mean() >= MIN_STATE_FRACTION
    )


def _get_follow_up(data: SurvivalData) -> Floats:
    entry_time = data.outcomes.entry_time
    return data.time if entry_time is None else data.time - entry_time


def _expect_censorings(rows: Bools, data: SurvivalData) -> float:
    """Sum, over `rows`, the cumulative hazard of censoring (Nelson–Aalen) in the other rows."""
    time = _get_follow_up(data)
    other_times = np.sort(time[~rows])
    censoring_times = np.sort(time[~rows & data.outcomes.censored])
    at_risk = len(other_times) - other_times.searchsorted(censoring_times)
    cumulative_hazard = np.concatenate([[0], np.cumsum(1 / at_risk)])
    return float(cumulative_hazard[censoring_times.searchsorted(time[rows])].sum())


def _correlate_with_event_times(columns: Floats, data: SurvivalData) -> Floats:
    """Return each column's absolute correlation with the event times; 0 if undefined."""
    time = _get_follow_up(data)[data.event]
    if len(np.unique(time)) < 2 * MIN_OUTCOME_COUNT:
        return np.zeros(len(columns))
    deviations = columns[:, data.event]
    deviations -= deviations.mean(axis=1, keepdims=True)
    norms = np.linalg.norm(deviations, axis=1) * np.linalg.norm(time - time.mean())
    return np.nan_to_num(np.abs(deviations @ (time - time.mean())) / np.where(norms, norms, 1))


def _is_monotone_in_time(columns: Floats, data: SurvivalData) -> Bools:
    """Mark the columns that order the event times exactly, as whole months or logarithms do."""
    time = _get_follow_up(data)
    rows = np.flatnonzero(data.event)[np.argsort(time[data.event])]
    starts = np.unique(time[rows], return_index=True)[1]
    if len(rows) < 2 * MIN_OUTCOME_COUNT or len(starts) <= MIN_MONOTONE_STEPS:
        return np.zeros(len(columns), bool)
    ordered = columns[:, rows]
    low, high = (extreme.reduceat(ordered, starts, axis=1) for extreme in (np.minimum, np.maximum))
    is_monotone = np.zeros(len(columns), bool)
    for steps in (low[:, 1:] - high[:, :-1], low[:, :-1] - high[:, 1:]):
        is_monotone |= (steps >= 0).all(axis=1) & ((steps > 0).sum(axis=1) >= MIN_MONOTONE_STEPS)
    # A sparse column, such as a rarely expressed gene, can be monotone by chance.
    for index in np.flatnonzero(is_monotone):
        mode_count = np.unique(ordered[index], return_counts=True)[1].max()
        is_monotone[index] = len(rows) - mode_count >= MIN_OUTCOME_COUNT
    return is_monotone
