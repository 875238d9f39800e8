"""Expansion of blocks in expressions. A block is a numbered set of variables: x for x1, x2, ...

Operators and functions apply to a block element by element; `sum` and `mean` reduce it to a scalar.
`x[3:5]` is the block of x3, x4 and x5.
"""

import re
from collections.abc import Container, Mapping, Sequence
from itertools import chain, count, takewhile

from nnsurv_sim.core.errors import InputError, describe_unknown_name, quote_value
from nnsurv_sim.core.expressions import REDUCTIONS, Expression, Instruction

MAX_INSTRUCTIONS = 5_000_000

Blocks = Mapping[str, Sequence[str]]
"""The variable names of each block."""

_SLICE = re.compile(r"(.+)\[([0-9]+)(?::([0-9]+))?\]")

_Operand = tuple[list[list[Instruction]], bool]
"""The instructions of each element, and whether the operand is a block; a scalar has one element.
"""


def get_block_name(name: str) -> str:
    """Return `name` without its slice, if it has one."""
    return match[1] if (match := _SLICE.fullmatch(name)) else name


def find_numbered_block(name: str, variables: Container[str]) -> list[str]:
    """Return name1, name2, ... up to the first that is not in `variables`."""
    return list(takewhile(variables.__contains__, (f"{name}{j}" for j in count(1))))


def resolve_block(name: str, blocks: Blocks) -> Sequence[str] | str:
    """Return the variable names of a block or a slice; for a scalar, its one name."""
    if name in blocks:
        return blocks[name]
    if not (match := _SLICE.fullmatch(name)) or match[1] not in blocks:
        return name
    elements, first, last = blocks[match[1]], int(match[2]), int(match[3] or match[2])
    if not 1 <= first <= last <= len(elements):
        raise InputError(f"{name} is not a range within {match[1]}[1:{len(elements)}]")
    return elements[first - 1 : last] if match[3] else elements[first - 1]


def expand_blocks(expression: Expression, blocks: Blocks) -> Expression | list[Expression]:
    """Return `expression` in scalar variables: a list, by element, if its value is a block."""
    if not any(get_block_name(name) in blocks for name in expression.names) and not any(
        (reduction, 1) in expression.instructions for reduction in REDUCTIONS
    ):
        return expression
    stack: list[_Operand] = []
    try:
        for instruction in expression.instructions:
            if isinstance(instruction, tuple):
                operands = [stack.pop() for _ in range(instruction[1])][::-1]
                if instruction[0] in REDUCTIONS:
                    stack.append(_reduce_block(instruction[0], operands[0], blocks))
                else:
                    stack.append(_apply_by_element(instruction, operands))
            elif isinstance(instruction, float):
                stack.append(([[instruction]], False))
            elif isinstance(names := resolve_block(instruction, blocks), str):
                stack.append(([[names]], False))
            else:
                stack.append(([[name] for name in names], True))
    except InputError as error:
        raise InputError(f"in {quote_value(expression)}: {error}") from None
    elements, is_block = stack[0]
    expanded = [Expression(expression.text, tuple(element)) for element in elements]
    return expanded if is_block else expanded[0]


def expand_to_scalar(expression: Expression, blocks: Blocks) -> Expression:
    """Return `expression` in scalar variables. Raise InputError if its value is a block."""
    expanded = expand_blocks(expression, blocks)
    if isinstance(expanded, Expression):
        return expanded
    name = next(name for name in map(get_block_name, expression.names) if name in blocks)
    raise InputError(
        f"{quote_value(expression)} has {len(expanded):,} values, as {name} is a block; "
        f"reduce it with sum() or mean(), or use its columns by name: {', '.join(blocks[name][:3])}"
    )


def _apply_by_element(operation: Instruction, operands: list[_Operand]) -> _Operand:
    sizes = sorted({len(elements) for elements, is_block in operands if is_block})
    if len(sizes) > 1:
        raise InputError(f"blocks of {sizes[0]:,} and {sizes[1]:,} columns cannot be combined")
    if not sizes:  # extended in place, so that a long sum takes linear time
        first, *others = (elements[0] for elements, _ in operands)
        first += [*chain(*others), operation]
        return [first], False
    if sum(len(elements[0]) for elements, _ in operands if elements) * sizes[0] > MAX_INSTRUCTIONS:
        raise InputError(
            f"it expands to over {MAX_INSTRUCTIONS:,} operations; "
            "declare the inner sum as a latent covariate"
        )
    broadcast = [elements if is_block else elements * sizes[0] for elements, is_block in operands]
    return [[*chain(*parts), operation] for parts in zip(*broadcast, strict=True)], True


def _reduce_block(reduction: str, operand: _Operand, blocks: Blocks) -> _Operand:
    elements, is_block = operand
    if not is_block:
        names = [name for name in elements[0] if isinstance(name, str)]
        hint = f": {describe_unknown_name('block', names[0], blocks)}" if names else ""
        raise InputError(f"{reduction}() takes a block, and is evaluated within a patient{hint}")
    total: list[Instruction] = [0.0]
    for element in elements:
        total += [*element, ("+", 2)]
    if reduction == "mean":
        total += [float(len(elements)), ("/", 2)]
    return [total], False
