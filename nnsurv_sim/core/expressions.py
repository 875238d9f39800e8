"""The parser and evaluator of arithmetic expressions. No text is ever executed as Python."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any, NoReturn

import numpy as np
from pydantic_core import core_schema

from nnsurv_sim.core.data import Floats
from nnsurv_sim.core.errors import InputError, describe_unknown_name, quote_value

MAX_LENGTH = 50_000
MAX_DEPTH = 50


def _make_comparison(operator: np.ufunc) -> Callable[..., Any]:
    """Return a 0/1 comparison that propagates NaN: `log(x) > 0` must not hide x < 0."""
    return lambda a, b: np.where(np.isnan(a) | np.isnan(b), np.nan, operator(a, b))


def _reject_reduction(value: Any) -> NoReturn:
    raise InputError("sum() and mean() take a block of columns, and there is none here")


REDUCTIONS = ("sum", "mean")
"""Functions of a block, which `blocks.expand_blocks` replaces before evaluation."""

_COMPARISONS = {
    "<": _make_comparison(np.less),
    "<=": _make_comparison(np.less_equal),
    ">": _make_comparison(np.greater),
    ">=": _make_comparison(np.greater_equal),
    "==": _make_comparison(np.equal),
    "!=": _make_comparison(np.not_equal),
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": np.abs,
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
    "expit": lambda x: 1 / (1 + np.exp(-x)),
    "round": lambda x: np.trunc(x + np.copysign(0.5, x)),  # round half away from zero
    "floor": np.floor,
    "ceil": np.ceil,
    "min": np.minimum,
    "max": np.maximum,
    **dict.fromkeys(REDUCTIONS, _reject_reduction),
}
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": lambda a, b: a**b,
    "negate": np.negative,
    "and": lambda a, b: np.where((a == 0) | (b == 0), 0.0, np.abs(np.sign(a * b))),
    "or": lambda a, b: np.where(np.fmax(abs(a), abs(b)) > 0, 1.0, a + b),
    **_COMPARISONS,
    **_FUNCTIONS,
}
_TOKEN = re.compile(
    r"""(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
      | (?P<name>[^\W\d][\w.]*(?:\[[0-9]+(?::[0-9]+)?\])?|`[^`]+`)
      | (?P<text>"[^"]*"|'[^']*'|“[^”]*”)
      | (?P<symbol>\*\*|&&|\|\||[<>=!]=|\S)""",
    re.VERBOSE,
)
_SYMBOL_ALIASES = {"**": "^", "−": "-", "–": "-", "×": "*", "≤": "<=", "≥": ">="}
_SYMBOL_ALIASES |= {"&": "and", "&&": "and", "|": "or", "||": "or"}


class LevelIndicator(str):
    """The name of the indicator that `stage == "III"` stands for: stage_III."""

    column: str
    level: str

    @classmethod
    def from_level(cls, column: str, level: str) -> "LevelIndicator":
        name = cls(f"{column}_{level}")
        name.column, name.level = column, level
        return name


class MissingIndicator(str):
    """The name of the indicator that `is_missing(column)` stands for, in a table's `where`."""

    @property
    def column(self) -> str:
        return self.removeprefix("is_missing(").removesuffix(")")


Instruction = float | str | tuple[str, int]
"""For a stack machine: push a number, push a variable, or apply (operation, operand_count)."""


@dataclass(frozen=True)
class Expression:
    """A parsed expression. Equality ignores whitespace and operator aliases."""

    text: str = field(compare=False)
    instructions: tuple[Instruction, ...] = field(repr=False)
    """In postfix order, so that evaluating a sum of any length needs no recursion."""

    def __str__(self) -> str:
        return self.text

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The covariates and constants that the expression uses, in order of appearance."""
        return tuple(dict.fromkeys(name for name in self.instructions if isinstance(name, str)))

    def evaluate(self, values: Mapping[str, Any], margins: list[Floats] | None = None) -> Floats:
        """Evaluate with numpy's broadcasting. The result may contain NaN or infinity.

        If `margins` is given, each comparison's left side minus its right side is appended to it.
        """
        stack: list[Any] = []
        with np.errstate(all="ignore"):
            for instruction in self.instructions:
                if isinstance(instruction, float):
                    stack.append(np.float64(instruction))
                elif isinstance(instruction, str):
                    if instruction not in values:
                        cause = describe_unknown_name("name", instruction, values)
                        raise InputError(f"{quote_value(self)}: {cause}")
                    stack.append(np.asarray(values[instruction], dtype=np.float64))
                else:
                    operation, operand_count = instruction
                    operands = stack[-operand_count:]
                    if margins is not None and operation in _COMPARISONS:
                        margins.append(operands[0] - operands[1])
                    stack[-operand_count:] = [_OPERATIONS[operation](*operands)]
        return np.asarray(stack[0])

    def evaluate_partially(
        self, free_name: str, values: Mapping[str, Any]
    ) -> tuple["Expression", dict]:
        """Constant-fold every subexpression that does not use `free_name`.

        Returns the reduced expression, and the folded values under the names that it uses for them.
        """
        folded_values: dict[str, Floats] = {}

        def fold_constant(instructions: list[Instruction]) -> str:
            name = f"`{len(folded_values)}"  # no user's name can contain a backtick
            folded_values[name] = Expression(self.text, tuple(instructions)).evaluate(values)
            return name

        # Each operand's instructions, and whether they use `free_name`.
        stack: list[tuple[list[Instruction], bool]] = []
        for instruction in self.instructions:
            operand_count = instruction[1] if isinstance(instruction, tuple) else 0
            operands = [stack.pop() for _ in range(operand_count)][::-1]
            is_variable = instruction == free_name or any(varies for _, varies in operands)
            pieces = [
                [fold_constant(operand)] if is_variable and not varies else operand
                for operand, varies in operands
            ]
            instructions: list[Instruction] = pieces[0] if pieces else []  # type: ignore[assignment]
            instructions += [*chain(*pieces[1:]), instruction]
            stack.append((instructions, is_variable))
        return Expression(self.text, tuple(stack[0][0])), folded_values

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> core_schema.CoreSchema:
        """Let a settings field be an Expression, parsed from and serialised to a number or text."""

        def parse_field(value: Any) -> Expression:
            if isinstance(value, bool) or not isinstance(value, str | int | float | Expression):
                raise InputError(f"should be a number or an expression, not {quote_value(value)}")
            return parse_expression(str(value))

        def serialise_field(expression: Expression) -> float | str:
            value = np.nan if expression.names else float(expression.evaluate({}))
            return value if np.isfinite(value) else expression.text

        return core_schema.no_info_plain_validator_function(
            parse_field,
            serialization=core_schema.plain_serializer_function_ser_schema(serialise_field),
        )


@lru_cache(maxsize=1024)
def parse_expression(text: str) -> Expression:
    """Parse `text`. A name may contain dots or, in `backticks`, any other character."""
    if len(text) > MAX_LENGTH:
        raise InputError(f"an expression may have {MAX_LENGTH:,} characters, not {len(text):,}")
    return Expression(text.strip(), tuple(_Parser(text).parse_all()))


class _Parser:
    """Recursive descent, with a method per precedence level; each yields postfix instructions."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = [
            (str(match.lastgroup), _SYMBOL_ALIASES.get(match[0], match[0]))
            for match in _TOKEN.finditer(text)
        ]
        self.tokens = [("end", ""), *reversed(self.tokens)]
        self.depth = 0

    def parse_all(self) -> Iterator[Instruction]:
        if self.tokens.count(("symbol", "(")) > self.tokens.count(("symbol", ")")):
            self.raise_syntax_error(
                "a ( is never closed; inside [ ] or { }, quote an expression that has commas"
            )
        yield from self.parse_or()
        if self.tokens[-1][0] != "end":
            self.raise_unexpected_token("an operator such as + or *")

    def parse_or(self) -> Iterator[Instruction]:
        yield from self.parse_and()
        while self.accept_symbol("or"):
            yield from self.parse_and()
            yield ("or", 2)

    def parse_and(self) -> Iterator[Instruction]:
        yield from self.parse_comparison()
        while self.accept_symbol("and"):
            yield from self.parse_comparison()
            yield ("and", 2)

    def parse_comparison(self) -> Iterator[Instruction]:
        match self.tokens[-3:]:
            case [("text", level), (_, "==" | "!=" as operator), ("name", column)]:
                del self.tokens[-3:]
                yield LevelIndicator.from_level(column.strip("`"), level[1:-1])
                yield from (0.0, ("==", 2)) if operator == "!=" else ()
                return
        yield from self.parse_sum()
        if symbol := self.accept_symbol(*_COMPARISONS):
            yield from self.parse_sum()
            yield (symbol, 2)
            if self.accept_symbol(*_COMPARISONS):
                self.raise_syntax_error("comparisons cannot be chained; write (a < x) * (x < b)")

    def parse_sum(self) -> Iterator[Instruction]:
        yield from self.parse_product()
        while symbol := self.accept_symbol("+", "-"):
            yield from self.parse_product()
            yield (symbol, 2)

    def parse_product(self) -> Iterator[Instruction]:
        yield from self.parse_power()
        while symbol := self.accept_symbol("*", "/"):
            yield from self.parse_power()
            yield (symbol, 2)

    def parse_power(self) -> Iterator[Instruction]:
        """As in mathematics, -x^2 is -(x^2) and a^b^c is a^(b^c)."""
        self.depth += 1
        if self.depth > MAX_DEPTH:
            self.raise_syntax_error(f"it is nested more than {MAX_DEPTH} deep")
        if sign := self.accept_symbol("+", "-"):
            yield from self.parse_power()
            if sign == "-":
                yield ("negate", 1)
        else:
            yield from self.parse_operand()
            if self.accept_symbol("^"):
                yield from self.parse_power()
                yield ("^", 2)
        self.depth -= 1

    def parse_operand(self) -> Iterator[Instruction]:
        if self.accept_symbol("("):
            yield from self.parse_or()
            self.expect_closing_parenthesis()
            return
        if self.tokens[-1][0] not in ("number", "name"):
            self.raise_unexpected_token("a number, a name or (")
        kind, token = self.tokens.pop()
        if kind == "number":
            yield float(token)
        elif self.accept_symbol("("):
            yield from self.parse_call(token)
        else:
            yield token.strip("`")

    def parse_call(self, name: str) -> Iterator[Instruction]:
        function = name.casefold()
        if function == "is_missing":
            if self.tokens[-1][0] != "name":
                self.raise_unexpected_token("the name of a column")
            yield MissingIndicator(f"is_missing({self.tokens.pop()[1].strip('`')})")
            self.expect_closing_parenthesis()
            return
        if function not in _FUNCTIONS:
            self.raise_syntax_error(describe_unknown_name("function", name, _FUNCTIONS))
        yield from self.parse_or()
        argument_count = 1
        while self.accept_symbol(","):
            yield from self.parse_or()
            yield (function, 2)
            argument_count += 1
        self.expect_closing_parenthesis()
        is_unary = function not in ("min", "max")
        if is_unary != (argument_count == 1):
            self.raise_syntax_error(
                f"{function} takes {'one argument' if is_unary else 'two or more'}"
            )
        if is_unary:
            yield (function, 1)

    def expect_closing_parenthesis(self) -> None:
        if not self.accept_symbol(")"):
            self.raise_unexpected_token("an operator or )")

    def accept_symbol(self, *symbols: str) -> str:
        return self.tokens.pop()[1] if self.tokens[-1][1] in symbols else ""

    def raise_unexpected_token(self, expected: str) -> NoReturn:
        token = self.tokens[-1][1]
        hint = {",": "; decimals take a point", "=": "; compare with =="}.get(token, "")
        if self.tokens[-1][0] == "text":
            hint = '; a level is compared as in (stage == "III"), which is the indicator stage_III'
        self.raise_syntax_error(
            f"expected {expected} but found {quote_value(token) if token else 'the end'}{hint}"
        )

    def raise_syntax_error(self, cause: str) -> NoReturn:
        raise InputError(f"cannot read the expression {quote_value(self.text)}: {cause}")
