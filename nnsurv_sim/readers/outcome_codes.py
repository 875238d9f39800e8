"""Parsing of outcome columns: status codes and competing causes."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from nnsurv_sim.core.data import CENSORED, EVENT, Bools, Causes, Floats
from nnsurv_sim.core.errors import InputError
from nnsurv_sim.readers.cells import CellParser, is_label, match_code
from nnsurv_sim.readers.columns import Texts
from nnsurv_sim.readers.follow_up import TIE_TOLERANCE, read_times
from nnsurv_sim.readers.header import simplify_spelling
from nnsurv_sim.readers.missing_codes import ALWAYS_MISSING
from nnsurv_sim.readers.settings import CohortFile

MAX_LISTED_CODES = 8
MAX_BLANK_FRACTION = 0.2  # of the rows, beside a code that is censored only by elimination
MIN_DECLARED_MISSING_ROWS = 5  # of the status, before they are suspected of being the survivors
BLANK_HINT = 'if a blank means that no event occurred, write `censored_value: [""]`'
_YES, _NO = {"1", "true", "yes"}, {"0", "false", "no"}
_UNLISTED = -1
# Under these names, some files mark the event with 1 and others the censoring.
_AMBIGUOUS_STATUS_PATTERN = re.compile(
    r"cnsr|cens[ou]r|zensier|alive|living|survived|^event.?free$", re.IGNORECASE
)
# With these labels, 0 is the event. pandas numbers the categories of a Stata file from 0.
_REVERSED_LABEL_PATTERNS = {
    "0": re.compile(r"(?i)1|true|yes|dead|died|death|deceased|event|fail\w+|relapsed?|recurr\w+"),
    "1": re.compile(r"(?i)0|false|no|none|(no|not|lost)\b.*"),
}


def _may_name_a_cause(code: str) -> bool:
    """Return whether `code` is text such as C61, and not a number or a word such as Died or No."""
    is_status_word = any(pattern.fullmatch(code) for pattern in _REVERSED_LABEL_PATTERNS.values())
    return any(map(str.isalpha, code)) and not is_status_word


class StatusColumn:
    """The `event` column, with each code's cause according to the design."""

    def __init__(self, cells: CellParser, settings: CohortFile) -> None:
        self._cells, self._settings, self._name = cells, settings, settings.event
        self._column = cells.sheet.columns[self._name]
        self._is_blank = self._column.is_blank() & ~cells.is_declared_missing(self._name)
        self._texts = cells.get_texts(self._name)
        self._spellings = np.array([text.casefold() for text in self._texts], object)
        for spellings, number in ((_YES, "1"), (_NO, "0")):
            self._spellings[_is_in(self._spellings, spellings)] = number
            if not self._column.labels:
                self._spellings[match_code(self._column, number) & (self._texts != "")] = number
        self._is_binary = {*self._spellings} <= {"0", "1", ""}
        self._listed_causes = np.full(len(cells), _UNLISTED, np.int8)
        if settings.event_is_date:
            self._listed_causes[:] = self._find_dated_events()
        for key, value, cause in self._iterate_roles():
            rows = self._match_value(value)
            if (rows & ~np.isin(self._listed_causes, (_UNLISTED, cause))).any():
                raise InputError(f"{key} is {value}, a code that already has another meaning")
            self._listed_causes[rows] = cause
        self.is_observed: Bools = cells.is_observed(self._name) | (self._listed_causes != _UNLISTED)
        pooled_cause = EVENT + 1 + len(settings.competing_value)
        other_cause = pooled_cause if settings.other_codes == "competing" else CENSORED
        self.causes: Causes = np.where(
            self._listed_causes == _UNLISTED, other_cause, self._listed_causes
        ).astype(np.int8)

    def _find_dated_events(self) -> Bools:
        """Mark the rows in which `event` is the first of the `end` columns that is filled."""
        ends = self._settings.end_columns
        is_event = self._cells.is_observed(self._name)
        for name in ends[: ends.index(self._name)]:
            is_event = is_event & ~self._cells.is_observed(name)
        return is_event

    def _iterate_roles(self) -> Iterator[tuple[str, str, int]]:
        """Yield the (key, code, cause) of each code in the design."""
        settings = self._settings
        if not settings.event_is_date:
            yield from (("event_value", value, EVENT) for value in settings.event_value or ("1",))
        for cause, value in enumerate(settings.competing_value, EVENT + 1):
            yield "competing_value", value, cause
        yield from (("censored_value", value, CENSORED) for value in settings.censored_value)

    def _match_value(self, value: str) -> Bools:
        if value.strip() in ALWAYS_MISSING and value not in self._column.labels:
            return self._is_blank
        rows = match_code(self._column, value) & self._cells.is_observed(self._name)
        if self._column.kind == "plain" and is_label(self._column, value):
            return rows
        for spellings, number in ((_YES, "1"), (_NO, "0")) if self._is_binary else ():
            if value.casefold() in spellings:
                rows = rows | (self._spellings == number)
        return rows

    def validate_codes(self, censored_in_training: list[str] | None) -> Texts:
        """Reject codes whose meaning is uncertain, and return the code of each censored row.

        `censored_in_training` is None for a training file. For a test file it holds the training
        file's censoring codes, because a code must have the same meaning in both.
        """
        name, settings, is_unlisted = self._name, self._settings, self._listed_causes == _UNLISTED
        if settings.event_is_date:
            return np.array([], object)
        codes = _parse_codes(self._cells, name, ~is_unlisted, bool(settings.other_codes))
        listed = self._describe_codes(codes)
        if settings.event_value is None:
            self._reject_unclear_event_code(listed)
        for key, value, cause in self._iterate_roles():
            must_occur = cause == EVENT or (cause > EVENT and censored_in_training is None)
            is_binary_code = self._is_binary and cause == EVENT and value.casefold() in _YES | _NO
            if must_occur and not is_binary_code and not self._match_value(value).any():
                raise InputError(
                    f"{key} is {value or 'a blank'}, but column {name!r} holds {listed}"
                )
        if settings.other_codes == "competing" and censored_in_training is None:
            if not (self.causes == CENSORED).any():
                raise InputError(f"no row has a `censored_value`; column {name!r} holds {listed}")
            if not is_unlisted.any():
                raise InputError(f"`other_codes` is competing, but column {name!r} has no others")
        listed_words = {simplify_spelling(code) for code in {*codes[~is_unlisted]}}
        misspelt = {k for k in {*codes[is_unlisted]} if simplify_spelling(k) in listed_words}
        reason = "which resembles a listed code; spell them alike, or list it too"
        if self._column.kind != "category":
            self._cells.reject_rows(name, _is_in(codes, misspelt), reason)
        declared = {value.casefold() for value in settings.censored_value} | {*codes[~is_unlisted]}
        unassigned = sorted({*codes[is_unlisted], *(censored_in_training or ())} - declared)
        if len(unassigned) > 1 and not settings.other_codes and not {*unassigned} <= _NO:
            examples = " and ".join(unassigned[:MAX_LISTED_CODES])
            raise InputError(
                f"column {name!r} holds {listed}, and {examples} could each be a censoring or "
                "another cause; list all but one under `competing_value`, `censored_value` or "
                "`missing_codes`, or pool the unlisted ones with `other_codes: competing`"
            )
        return codes[self.causes == CENSORED]

    def get_implicit_censoring_codes(self) -> list[str]:
        """Return the codes that are censored although the design does not list them."""
        is_implicit = (self._listed_causes == _UNLISTED) & (self.causes == CENSORED)
        return sorted({*_normalise_codes(self._cells, self._name)[is_implicit]})

    def reject_unexplained_blanks(self, has_time: Bools) -> None:
        """Reject blanks that probably mark the survivors, as in a column of causes of death."""
        settings, is_dropped = self._settings, ~self.is_observed & has_time
        codes, codes_are_complete = settings.get_missing_codes(self._name)
        # A list for all columns, or the file's own declaration, may cover survivors by accident.
        has_own_codes = codes_are_complete and isinstance(settings.missing_codes, dict)
        if has_own_codes or is_dropped.sum() < MIN_DECLARED_MISSING_ROWS:
            is_dropped &= self._is_blank
        if not is_dropped.any() or (has_own_codes and "" in codes):
            return
        is_blank = is_dropped & self._column.is_blank()
        is_censored = self.is_observed & (self.causes == CENSORED)
        is_explicit = (self._listed_causes == CENSORED) | (self._spellings == "0")
        labels = {text: self._column.labels.get(text, text) for text in {*self._texts}}
        survivor_codes = {k for k, v in labels.items() if _AMBIGUOUS_STATUS_PATTERN.search(v)}
        is_explicit |= _is_in(self._texts, survivor_codes)
        is_frequent = is_blank.sum() > MAX_BLANK_FRACTION * has_time.sum()
        is_suspect = is_frequent or (is_blank.any() and settings.other_codes == "censored")
        if is_blank.sum() >= MIN_DECLARED_MISSING_ROWS:
            is_suspect |= all(map(_may_name_a_cause, {*labels.values()} - {""}))
        has_lost_blanks = "" in settings.censored_value and not self._is_blank.any()
        is_explained = (is_censored & is_explicit).any() if is_suspect else is_censored.any()
        if is_explained and not (is_frequent and has_lost_blanks):
            return
        if not (is_dropped & self._is_blank).any():
            raise InputError(
                f"column {self._name!r} holds a code that `missing_codes` or the file declares "
                f"missing in {is_dropped.sum():,} of {has_time.sum():,} rows, which may be the "
                "censored ones. If they are, give `missing_codes` by column without that code, or "
                "recode them in the file; if their outcome is unknown, list this column's codes, "
                f"as in `missing_codes: {{{self._name}: [{', '.join(map(repr, codes))}]}}`"
            )
        raise InputError(
            f"column {self._name!r} is blank in {is_blank.sum():,} of {has_time.sum():,} rows, "
            f"and no code clearly means censored; {BLANK_HINT}, and if it means an unknown "
            f'outcome, `missing_codes: {{{self._name}: [""]}}`'
        )

    def _describe_codes(self, codes: Texts) -> str:
        labels = {code.casefold(): label for code, label in self._column.labels.items()}
        described = [
            f"{code} ({labels[code]})" if labels.get(code, code).casefold() != code else code
            for code in sorted({*codes} - {""})
        ]
        return ", ".join(described[:MAX_LISTED_CODES]) + ", ..." * (
            len(described) > MAX_LISTED_CODES
        )

    def _reject_unclear_event_code(self, listed: str) -> None:
        if not self._is_binary:
            raise InputError(
                f"column {self._name!r} holds {listed}; say which means an event with `event_value`"
            )
        true_labels = [v for code, v in self._column.labels.items() if code.casefold() in _YES]
        is_reversed = any(
            pattern.fullmatch(self._column.labels.get(code, "").strip())
            for code, pattern in _REVERSED_LABEL_PATTERNS.items()
        )
        if is_reversed or any(map(_AMBIGUOUS_STATUS_PATTERN.search, [self._name, *true_labels])):
            raise InputError(
                f"in a column such as {self._name!r}, 1 can mean an event or a censoring; it holds "
                f"{listed}, so say which means an event with `event_value`"
            )


def _is_in(texts: Texts, members: set[str]) -> Bools:
    return pd.Index(texts).isin(members)


def _normalise_codes(cells: CellParser, name: str) -> Texts:
    indices, levels = pd.factorize(cells.parse_raw_levels(name))
    return np.array([level.casefold() for level in levels], object)[indices]


def _parse_codes(cells: CellParser, name: str, is_listed: Bools, allow_text: bool) -> Texts:
    """Return normalised codes. Text among numeric codes must be listed, lest it be censored."""
    cells.reject_placeholders(name, exempt_rows=is_listed)
    is_number = cells.is_number(name)
    if not allow_text and is_number.sum() > cells.is_observed(name).sum() / 2:
        cells.reject_rows(name, ~is_number & ~is_listed, "which is not a number")
    return _normalise_codes(cells, name)


def merge_competing_columns(
    cells: CellParser,
    settings: CohortFile,
    time: Floats,
    cause: Causes,
    time_unit: str | None,
    is_test_file: bool,
) -> tuple[Floats, Causes]:
    """Return each row's first time and cause, including the causes in `competing_columns`.

    A competing cause after `time` is unobserved. At a tie, the cause that is listed first is used.
    """
    first_code = EVENT + 1 + len(settings.competing_causes) - len(settings.competing_columns)
    for code, (indicator_column, time_column) in enumerate(
        settings.competing_columns.items(), first_code
    ):
        indicators = _parse_codes(cells, indicator_column, np.zeros(len(cells), bool), False)
        competing_time = read_times(cells, settings, time_column, time_unit)
        cells.reject_rows(
            indicator_column,
            ~_is_in(indicators, _YES | _NO),
            "but `competing_columns` needs 0 or 1",
        )
        is_tied = np.isclose(competing_time, time, rtol=TIE_TOLERANCE, atol=0)
        comes_first = _is_in(indicators, _YES) & np.where(
            is_tied, cause == CENSORED, competing_time < time
        )
        if not (comes_first.any() or is_test_file):
            raise InputError(
                f"the cause {indicator_column!r} under `competing_columns` never comes first"
            )
        time, cause = (
            np.where(comes_first, competing_time, time),
            np.where(comes_first, code, cause),
        )
    return time, cause.astype(np.int8)


def has_competing_values(cells: CellParser, settings: CohortFile) -> dict[str, Bools]:
    """Mark, by column of `competing_columns`, the rows that have the value that they need.

    The time of a cause that did not occur is not needed.
    """
    masks = {}
    for indicator_column, time_column in settings.competing_columns.items():
        masks[indicator_column] = cells.is_observed(indicator_column)
        is_absent = _is_in(_normalise_codes(cells, indicator_column), _NO)
        masks[time_column] = cells.is_observed(time_column) | is_absent
    return masks
