"""Validation of labels, which must survive a CSV round trip through R, pandas and spreadsheets."""

import os
from collections.abc import Iterable, Sequence

from nnsurv_sim.core.errors import InputError, describe_unknown_name, quote_value

MAX_LABEL_LENGTH = 100

_CSV_MISSING_TOKENS = {
    *("NA", "N/A", "n/a", "<NA>", "#NA", "#N/A", "#N/A N/A", "NULL", "null", "None", "NaN", "nan"),
    *("1.#IND", "1.#QNAN"),
}
_INVALID_DIRECTORY_CHARACTERS = {*"/\\", *(':*?"<>|' if os.name == "nt" else "")}
_RESERVED_STUDY_NAMES = {
    *("published", "previous", "figures", "studies.json", "report.html"),
    *("c_index.csv", "c_index.md", "c_index.tex", "metrics.tex"),
}


def check_label(label: str) -> str:
    if (
        not label
        or label != label.strip()
        or len(label) > MAX_LABEL_LENGTH
        or not label.isprintable()
    ):
        raise InputError(
            f"{quote_value(label)} should be 1 to {MAX_LABEL_LENGTH} characters on one line, "
            "with no space at either end"
        )
    if label in _CSV_MISSING_TOKENS:
        raise InputError(f"{label!r} would be read from a CSV file as missing; choose another name")
    if label[0] in "=+-@":
        raise InputError(f"{label!r} would start a formula in a spreadsheet; choose another name")
    return label


def check_column(label: str, reserved_names: Iterable[str]) -> str:
    """Validate a label that becomes a column name, and must not be in `reserved_names`."""
    if check_label(label) in reserved_names:
        raise InputError(f"{label!r} is already a column of the results; choose another name")
    return label


def find_labels(user_input: Iterable[str], labels: Sequence[str]) -> tuple[str, ...]:
    """Return the distinct `labels` that `user_input` names. Letter case only breaks ties."""
    known = {label.casefold(): label for label in labels} | {label: label for label in labels}
    matches = []
    for text in map(str.strip, user_input):
        if text not in known and text.casefold() not in known:
            raise InputError(describe_unknown_name("label", text, labels))
        matches.append(known.get(text) or known[text.casefold()])
    return tuple(dict.fromkeys(matches))


def check_study_name(name: str) -> str:
    """Validate `name` as the name of a subdirectory of the output directory."""
    if (
        check_label(name).startswith(".")
        or {*name} & _INVALID_DIRECTORY_CHARACTERS
        or len(name.encode()) > 200
    ):
        raise InputError(
            f"{name!r} should be a valid directory name, with no path separator, reserved "
            "character or leading dot"
        )
    if name.casefold() in _RESERVED_STUDY_NAMES:
        raise InputError(f"{name!r} is reserved in the output directory; choose another name")
    return name
