"""Model matrices of the regression methods.

A set of terms fixes its columns and spline knots on the training set, and then builds the matrix
for any patients. In a formula, a categorical covariate or a spline expands to several columns,
and so does a block: the name x stands for the covariates x1, x2, ...
"""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, combinations, product
from typing import Protocol

import numpy as np

from nnsurv_sim.core.blocks import (
    Blocks,
    expand_to_scalar,
    find_numbered_block,
    get_block_name,
    resolve_block,
)
from nnsurv_sim.core.data import Covariates, Floats
from nnsurv_sim.core.errors import InputError, describe_unknown_name
from nnsurv_sim.core.expressions import parse_expression
from nnsurv_sim.core.splines import (
    DEFAULT_KNOT_COUNT,
    MIN_DISTINCT_VALUES,
    OUTER_QUANTILE,
    compute_knots,
    compute_nonlinear_basis,
)

MAX_TERMS = 6_000
MAX_CELLS = 200_000_000

_SPLINE_PATTERN = re.compile(
    r"\brcs\s*\(\s*`?([^,()`]+?)`?\s*(?:,\s*([0-9]+)\s*)?\)", re.IGNORECASE
)
_NAME_PATTERN = re.compile(r"`([^`]+)`|(?<![\w.])([^\W\d][\w.]*(?:\[[0-9:]+\])?)")
_REDUCTION_PATTERN = re.compile(r"\b(?:sum|mean)\s*\(", re.IGNORECASE)


def get_covariate_columns(name: str, covariates: Covariates) -> tuple[str, ...]:
    """Return a numeric covariate's column name, or a categorical one's indicator names."""
    if name in covariates.factors:
        return covariates.factors[name]
    if name not in covariates.names:
        raise InputError(
            describe_unknown_name("covariate", name, [*covariates.factors, *covariates.names])
        )
    return (name,)


def find_blocks(formulas: Sequence[str], covariates: Covariates) -> Blocks:
    """Return the blocks that `formulas` name. A covariate takes precedence over a block."""
    known = {*covariates.names, *covariates.factors}
    candidates = {
        get_block_name(match[2])
        for text in formulas
        for match in _NAME_PATTERN.finditer(text)
        if match[2]
    }
    blocks = {name: find_numbered_block(name, known) for name in candidates - known}
    return {name: elements for name, elements in blocks.items() if elements}


def expand_formula(text: str, blocks: Blocks) -> list[str]:
    """Return one formula per element of the blocks that `text` uses outside sum() and mean()."""
    references = [
        (match.span(), resolve_block(match[2], blocks))
        for match in _NAME_PATTERN.finditer(text)
        if match[2]
        and get_block_name(match[2]) in blocks
        and not text[match.end() :].lstrip().startswith(("(", '"', "'"))
        and not _is_inside_reduction(text, match.start())
    ]
    sizes = sorted({len(names) for _, names in references if not isinstance(names, str)}) or [1]
    if len(sizes) > 1:
        raise InputError(f"the term {text!r} combines blocks of {sizes[0]} and {sizes[1]} columns")
    formulas = [text] * sizes[0]
    for (start, end), names in reversed(references):
        formulas = [
            formula[:start] + (names if isinstance(names, str) else names[j]) + formula[end:]
            for j, formula in enumerate(formulas)
        ]
    return formulas


def _is_inside_reduction(text: str, index: int) -> bool:
    return any(
        min(accumulate((c == "(") - (c == ")") for c in text[match.end() - 1 : index])) > 0
        for match in _REDUCTION_PATTERN.finditer(text, 0, index)
    )


class Term:
    """One formula of the option `terms`, with its spline knots computed from the training set."""

    def __init__(self, text: str, train: Covariates, blocks: Blocks) -> None:
        self._knots: dict[str, tuple[str, Floats]] = {}
        if text in train.names or text in train.factors:
            text = f"`{text}`"
        formula = parse_expression(
            _SPLINE_PATTERN.sub(lambda match: self._add_spline(match, train), text)
        )
        self._formula = expand_to_scalar(formula, blocks)
        self._blocks = {} if self._formula is formula else blocks
        if self._formula is not formula and train.factors.keys() & self._formula.names:
            raise InputError(f"the term {text!r} cannot have both a sum and a category")
        if not self._formula.names:
            raise InputError(f"the term {text!r} uses no covariate")

    def get_knots(self) -> dict[str, Floats]:
        return dict(self._knots.values())

    def _add_spline(self, match: re.Match[str], train: Covariates) -> str:
        name, knot_count = match[1], int(match[2] or DEFAULT_KNOT_COUNT)
        if get_covariate_columns(name, train) != (name,):
            raise InputError(f"{match[0]}: a spline needs a numeric covariate")
        if knot_count not in OUTER_QUANTILE:
            raise InputError(f"{match[0]}: a spline has 3 to 7 knots; quote it inside [ ] or {{ }}")
        key = f"rcs({name}, {knot_count})"
        self._knots[key] = name, compute_knots(train.values[:, train.names.index(name)], knot_count)
        return f"`{key}`"

    def _expand_variable(self, name: str, covariates: Covariates) -> list[tuple[str, Floats]]:
        if name not in self._knots:
            columns = get_covariate_columns(name, covariates)
            return [(c, covariates.values[:, covariates.names.index(c)]) for c in columns]
        source, knots = self._knots[name]
        x = covariates.values[:, covariates.names.index(source)]
        return [
            (source + "'" * k, row) for k, row in enumerate([x, *compute_nonlinear_basis(x, knots)])
        ]

    def generate_columns(self, covariates: Covariates) -> Iterator[tuple[str, Floats]]:
        """Yield (label, column) for each combination of indicators and spline columns."""
        names = self._formula.names
        for combination in product(*(self._expand_variable(name, covariates) for name in names)):
            labels, values = (
                dict(zip(names, part, strict=True)) for part in zip(*combination, strict=True)
            )
            column = self._formula.evaluate(values)
            if not np.isfinite(column).all():
                raise InputError(f"the term {self._formula.text!r} is not finite for some patients")
            yield self._format_label(labels), column

    def _format_label(self, labels: dict[str, str]) -> str:
        compact = re.sub(r"(`[^`]+`)|\s+", r"\1", self._formula.text)
        return _NAME_PATTERN.sub(lambda match: labels.get(match[1] or match[2], match[0]), compact)


class Terms(Protocol):
    names: tuple[str, ...]

    def build_matrix(self, covariates: Covariates) -> Floats:
        """Return the model matrix, with shape (patient_count, term_count)."""


class MainEffects:
    """Every covariate column except `excluded_columns`."""

    def __init__(self, train: Covariates, excluded_columns: Sequence[int] = ()) -> None:
        self.names = train.names
        self._included_columns: list[int] | None = None
        if excluded_columns:
            self._included_columns = [
                j for j in range(len(train.names)) if j not in excluded_columns
            ]
            self.names = tuple(train.names[j] for j in self._included_columns)

    def build_matrix(self, covariates: Covariates) -> Floats:
        return (
            covariates.values
            if self._included_columns is None
            else covariates.values[:, self._included_columns]
        )


class FormulaTerms:
    """The formulas listed in the option `terms`."""

    def __init__(self, formulas: Sequence[str], train: Covariates) -> None:
        columns = {*train.names, *train.factors}
        blocks = find_blocks([text for text in formulas if text not in columns], train)
        expanded = [
            formula
            for text in formulas
            for formula in ([text] if text in columns else expand_formula(text, blocks))
        ]
        check_term_count(len(expanded), len(train))
        self._terms = [Term(text, train, blocks) for text in expanded]
        self.names = tuple(self._evaluate_columns(train.select_rows(slice(1))))
        check_term_count(len(self.names), len(train))

    @property
    def knots(self) -> dict[str, Floats]:
        return {name: knots for term in self._terms for name, knots in term.get_knots().items()}

    def _evaluate_columns(self, covariates: Covariates) -> dict[str, Floats]:
        return dict(column for term in self._terms for column in term.generate_columns(covariates))

    def build_matrix(self, covariates: Covariates) -> Floats:
        return np.column_stack(
            [*self._evaluate_columns(covariates).values(), covariates.values[:, :0]]
        )


class AllProducts:
    """Main effects and all two-way interactions."""

    def __init__(self, train: Covariates, excluded_columns: Sequence[int] = ()) -> None:
        self.main_effects = MainEffects(train, excluded_columns)
        names = self.main_effects.names
        # Two levels of one categorical covariate never occur together.
        within_factor_count = sum(math.comb(len(levels), 2) for levels in train.factors.values())
        check_term_count(math.comb(len(names) + 1, 2) - within_factor_count, len(train))
        category = {column: name for name, columns in train.factors.items() for column in columns}
        pairs = [
            (j, k)
            for (j, a), (k, b) in combinations(enumerate(names), 2)
            if category.get(a, j) != category.get(b, k)
        ]
        self._left, self._right = np.array(pairs, dtype=int).reshape(-1, 2).T
        self.names = (*names, *(f"{names[j]}*{names[k]}" for j, k in pairs))

    def build_matrix(self, covariates: Covariates) -> Floats:
        x = self.main_effects.build_matrix(covariates)
        return np.hstack([x, x[:, self._left] * x[:, self._right]])


class ProductsAndSplines(AllProducts):
    """Main effects, two-way interactions and a restricted cubic spline per continuous covariate."""

    def __init__(self, train: Covariates, excluded_columns: Sequence[int] = ()) -> None:
        super().__init__(train, excluded_columns)
        self.knots = {
            name: compute_knots(x, DEFAULT_KNOT_COUNT)
            for name, x in zip(
                self.main_effects.names, self.main_effects.build_matrix(train).T, strict=True
            )
            if len(np.unique(x)) >= MIN_DISTINCT_VALUES
        }
        for name, knots in self.knots.items():
            self.names += tuple(name + "'" * k for k in range(1, len(knots) - 1))
        check_term_count(len(self.names), len(train))

    def build_matrix(self, covariates: Covariates) -> Floats:
        x = dict(zip(covariates.names, covariates.values.T, strict=True))
        nonlinear_columns = [
            compute_nonlinear_basis(x[name], knots).T for name, knots in self.knots.items()
        ]
        return np.hstack([super().build_matrix(covariates), *nonlinear_columns])


def check_term_count(term_count: int, patient_count: int) -> None:
    if term_count > MAX_TERMS or term_count * patient_count > MAX_CELLS:
        raise InputError(
            f"{term_count:,} terms is too many: the limits are {MAX_TERMS:,} terms and "
            f"{MAX_CELLS:,} terms times patients; list fewer under `terms` of the method cox"
        )
