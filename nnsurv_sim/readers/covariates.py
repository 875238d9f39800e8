"""Parsing of covariates as measurements or categories, and their dummy coding."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from nnsurv_sim.core.data import MAX_CELLS, MAX_COLUMNS, Covariates, Floats
from nnsurv_sim.core.errors import InputError, quote_value
from nnsurv_sim.readers.cells import CellParser
from nnsurv_sim.readers.columns import Texts
from nnsurv_sim.readers.dates import DAY_FIRST, parse_date_texts
from nnsurv_sim.readers.header import normalise_text, simplify_spelling
from nnsurv_sim.readers.identifiers import is_identifier
from nnsurv_sim.readers.missing_codes import format_number, normalise_code
from nnsurv_sim.readers.settings import matches_any_name
from nnsurv_sim.readers.value_labels import find_unlabelled_category
from nnsurv_sim.validation import Levels, make_indicator_names, sort_levels

MAX_LEVELS = 100
MAX_CATALOGUE_CODES = 20
_TYPE_HINT = (
    "list the column under `factors` if it holds categories, or under `numeric` if it is a "
    "measurement"
)
_FACTOR_HINT = "if it really holds categories, list it under `factors`"
# A cell's template is its text with each number replaced by #.
_DIGITS = re.compile(r"(?:^[-+])?[0-9][0-9.,]*")
_QUANTITY_OR_DATE = re.compile(r"[$€£]\s?#|#[^#]{0,12}|#[-/:]#[-/:]#.*")
_QUANTITY = re.compile(r"([$€£]?)\s?[-+]?[0-9][0-9.,]*(.*)")
# This many numbers with one unit are a measurement, even beside other levels such as "85+ years".
_MIN_QUANTITY_COUNT = {"plain": 6, "category": 11}


def encode_covariates(
    cells: CellParser, names: Sequence[str], levels: Levels | None = None
) -> tuple[Covariates, Levels]:
    """Dummy-code the covariates `names`. For any later file, pass the training file's `levels`."""
    if levels is None:
        parsed: dict[str, np.ndarray] = {name: _parse_covariate(cells, name) for name in names}
        levels = {n: order_levels(cells, n, c) for n, c in parsed.items() if c.dtype == object}
    else:
        parsed = {
            n: _parse_known_levels(cells, n, levels[n])
            if n in levels
            else cells.parse_measurements(n)
            for n in names
        }
    factors = make_indicator_names(levels)
    columns = tuple(column for name in names for column in factors.get(name, (name,)))
    if not columns:
        raise InputError("every covariate has just one value")
    if len(columns) > MAX_COLUMNS or len(columns) * len(cells) > MAX_CELLS:
        raise InputError(
            f"gives {len(cells):,} rows of {len(columns):,} columns; "
            f"the limits are {MAX_COLUMNS:,} columns and {MAX_CELLS:,} numbers"
        )
    if len(set(columns)) < len(columns):
        duplicate_name = quote_value(Counter(columns).most_common(1)[0][0])
        raise InputError(
            f"{duplicate_name} would name both a column and a level's indicator; rename one"
        )
    blocks = []
    for name, column in parsed.items():
        if name in levels:
            code = pd.Index(levels[name]).get_indexer(column)
            cells.reject_rows(name, code < 0, "a level that the training file lacks")
            column = np.where(code < 0, np.nan, code == np.arange(1, len(levels[name]))[:, None])
        blocks.append(column)
    values = np.ascontiguousarray(np.vstack(blocks).T)
    has_missing = not all(cells.is_observed(name).all() for name in names)
    covariates = Covariates(
        values=values, names=columns, factors=factors, may_have_missing=has_missing
    )
    return covariates, levels


def _parse_covariate(cells: CellParser, name: str) -> Floats | Texts:
    """Return a measurement as floats, or a category as an object array of levels."""
    column, settings = cells.sheet.columns[name], cells.settings
    is_listed_factor = matches_any_name(name, settings.factors)
    if matches_any_name(name, settings.numeric) and not is_listed_factor:
        return cells.parse_measurements(name)
    if column.kind == "date" and not is_listed_factor:
        raise InputError(
            f"column {name!r} holds dates; make them numbers, such as a year or an age, or leave "
            "it out"
        )
    is_labelled = bool(column.labels) and {*cells.get_texts(name)} <= {"", *column.labels}
    if not (is_listed_factor or is_labelled) and cells.is_number(name).any():
        return _parse_numeric_covariate(cells, name)
    labels = cells.parse_labels(name)
    levels = [level for level in pd.unique(labels) if level]
    if not is_listed_factor and (column.kind == "category" or not is_labelled):
        _reject_quantities(name, levels[: MAX_LEVELS + 1], column.kind)
    if not (is_listed_factor or is_labelled):
        _reject_alternative_spellings(name, levels[: MAX_LEVELS + 1])
    if len(levels) > min(MAX_LEVELS, max(10, len(labels) // 2)):
        raise InputError(
            f"column {name!r} has {len(levels):,} different values in {len(labels):,} rows, "
            f"such as {quote_value(levels[0])}: too many for categories "
            f"(at most {MAX_LEVELS}, and half the rows). If it is an identifier, leave it out"
        )
    return labels


def _parse_numeric_covariate(cells: CellParser, name: str) -> Floats:
    numbers = cells.parse_measurements(name, f"; correct it, or, {_FACTOR_HINT}")
    observed, labels = numbers[cells.is_observed(name)], cells.sheet.columns[name].labels
    if is_identifier(name, observed):
        raise InputError(
            f"column {name!r} looks like an identifier, with {len(np.unique(observed)):,} "
            f"different whole numbers in {len(numbers):,} rows; leave it out"
        )
    if (catalogue_format := cells.sheet.columns[name].catalogue_format) and (
        2 < len(np.unique(observed)) <= MAX_CATALOGUE_CODES
    ):
        raise InputError(
            f"column {name!r} has the SAS format {catalogue_format}, whose value labels are in a "
            f"separate catalogue; {_TYPE_HINT}"
        )
    if labels and (code := find_unlabelled_category(observed, labels)) is not None:
        present = [k for k in map(format_number, np.unique(observed).tolist()) if k in labels]
        examples = ", ".join(f"{k} is {quote_value(labels[k])}" for k in present[:3])
        cells.reject_rows(
            name,
            numbers == code,
            f"which has no label, whereas {examples}; {_TYPE_HINT}",
        )
    return numbers


def _parse_known_levels(cells: CellParser, name: str, levels: list[str]) -> Texts:
    """Parse a category. A file that types or spells a numeric level differently still matches."""
    labels, texts = cells.parse_labels(name), cells.get_texts(name)
    if not cells.sheet.columns[name].labels:
        labels = np.where(pd.Index(levels).get_indexer(texts) >= 0, texts, labels)
    if cells.sheet.columns[name].text_indices is None:
        codes = [normalise_code(level) for level in levels]
        by_code = {k: v for k, v in zip(codes, levels, strict=True) if codes.count(k) == 1}
        labels = np.array([by_code.get(label, label) for label in labels], object)
    return labels


def order_levels(cells: CellParser, name: str, labels: Texts) -> list[str]:
    """Return the levels in `labels`: in the file's declared order, then the rest sorted."""
    present = set(labels) - {""}
    declared = dict.fromkeys(map(normalise_text, cells.sheet.columns[name].labels.values()))
    declared_levels = [level for level in declared if level in present]
    return declared_levels + sort_levels(sorted(present - {*declared_levels}))


def _reject_quantities(name: str, levels: list[str], kind: str) -> None:
    """Reject levels that are dates, or numbers with a unit."""
    templates = {_DIGITS.sub("#", level) for level in levels}
    has_one_template = kind == "plain" and len(levels) > 1 and len(templates) == 1
    units = [match.groups() for match in map(_QUANTITY.fullmatch, levels) if match]
    unit_counts = Counter(unit for unit in units if any(unit))
    dates = parse_date_texts(np.array(levels, object), None)[DAY_FIRST]
    quantity_count = max([int(np.count_nonzero(~np.isnan(dates))), *unit_counts.values()])
    if (has_one_template and _QUANTITY_OR_DATE.fullmatch(templates.pop())) or (
        quantity_count >= max(_MIN_QUANTITY_COUNT[kind], len(levels) / 2)
    ):
        example = next(level for level in levels if _DIGITS.search(level))
        raise InputError(
            f"column {name!r} holds dates or numbers with a unit, such as "
            f"{quote_value(example)}; make them plain numbers, or, {_FACTOR_HINT}"
        )


def _reject_alternative_spellings(name: str, levels: list[str]) -> None:
    spellings: dict[str, str] = {}
    for level in levels:
        word = simplify_spelling(level)
        if spellings.setdefault(word, level) != level:
            raise InputError(
                f"column {name!r} holds both {spellings[word]!r} and {level!r}; "
                "spell them alike, or, if they differ, list the column under `factors`"
            )
