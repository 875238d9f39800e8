"""Missing-value codes: standard ones, declared ones, and undeclared sentinel values."""

import numpy as np

from nnsurv_sim.core.data import Floats, Ints

ALWAYS_MISSING = ["", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "."]
PLACEHOLDER_PATTERN = (
    r"(?i)\[[a-z /]+\]|'?-{2,}|'-|\?+|n\.a\.?|null|missing|not[ _](available|reported|recorded)"
    r"|blank\(s\)|[(<](blank|empty|missing|null)[)>]"
)
MAX_SENTINEL_CANDIDATES = 3  # at each end of a column's sorted values
_NINES = frozenset(
    precision(f"{sign}{'9' * integer_digits}.{'9' * decimals}").item()
    for precision in (np.float64, np.float32)
    for sign in "+-"
    for integer_digits in range(1, 16)
    for decimals in range(16 - integer_digits if precision is np.float64 else 7 - integer_digits)
)
# Survey codes such as −1, 88 or 997 are more often real values, so they need more evidence.
_SURVEY_CODES = frozenset(
    [*range(-9, 0)]
    + [int(digit * length) for digit in "78" for length in range(2, 8)]
    + [10**length - k for length in range(2, 8) for k in (2, 3)]
)
_MIN_OTHER_VALUES = 10
_SENTINELS = _NINES | _SURVEY_CODES
_HIGH_CODES = frozenset(
    [7, 8, 9]
    + [code for code in _SENTINELS if code > 9]
    + [10**length - k for length in range(2, 8) for k in range(4, 13)]
)
_NEGATIVE_CODES = frozenset([*range(-9, 0), *(-code for code in _HIGH_CODES)])
_MAX_BLOCK_SIZE = 12
_MIN_NEGATIVE_GAP = 5
# The rows of the highest answer, times the unused codes above it. Counts thin out before a gap.
_MIN_GAP_EVIDENCE = 30


def format_number(number: float) -> str:
    is_exact_integer = number.is_integer() and abs(number) < 1e16
    return f"{number + 0.0:{'.0f' if is_exact_integer else '.15g'}}"


def parse_numeric_code(code: str) -> float:
    """Return the value of a code, with either decimal mark; NaN if it is not a number."""
    try:
        return float(code.replace(",", ".").replace("−", "-").replace("_", " "))
    except ValueError:
        return np.nan


def normalise_code(code: str) -> str:
    """Return the canonical form of a code, so that 1.0 equals 1 and Dead equals dead."""
    number = parse_numeric_code(code)
    return format_number(number) if abs(number) < 1e16 else " ".join(code.split()).casefold()


def find_sentinel_value(numbers: Floats) -> float | None:
    """Return a repeated value such as −99, 999 or 888 that lies far from all others, or None."""
    numbers = np.sort(numbers)
    if _SENTINELS.isdisjoint(numbers[1:][numbers[1:] == numbers[:-1]].tolist()):
        return None
    values, counts = np.unique(numbers, return_counts=True)
    is_code = np.isin(values, list(_SENTINELS if len(values) > _MIN_OTHER_VALUES else _NINES))
    is_code[MAX_SENTINEL_CANDIDATES:-MAX_SENTINEL_CANDIDATES] = False
    for value in values[is_code & (counts > 1)].tolist():
        # More extreme sentinels must not mask this one.
        others = values[~(is_code & (np.abs(values) >= abs(value)))]
        if value not in _NINES:
            others = values[~is_code]
            is_far_below = value < 0 < others[0] and others[0] - value > np.ptp(others) / 2
            if is_far_below or value - others[-1] > np.ptp(others):
                return value
        elif len(others) > 1:
            distance, span = max(others[0] - value, value - others[-1]), np.ptp(others)
            # A 9 is often a real score or count, such as a Gleason score beside 6 and 7.
            is_far = distance > (max(span, 4) if abs(value) < 10 else span / 2)
            if value < 0 <= others[0] or is_far:
                return value
    return None


def find_sentinel_block(numbers: Floats) -> list[float]:
    """Return codes such as 7 and 9, 77 and 99, or −8 and −9, that lie apart from all other values.

    Beside each other, none of them is far from all others, which `find_sentinel_value` requires.
    """
    if numbers.max(initial=0) not in _HIGH_CODES and numbers.min(initial=0) not in _NEGATIVE_CODES:
        return []
    values, counts = np.unique(numbers, return_counts=True)
    return _find_negative_block(values, counts) + _find_high_block(values, counts)


def _find_negative_block(values: Floats, counts: Ints) -> list[float]:
    is_negative = values < 0
    block, others = values[is_negative].tolist(), values[~is_negative]
    if min(len(block), len(others)) < 2 or not _NEGATIVE_CODES.issuperset(block):
        return []
    gap = others[0] - block[-1]
    is_apart = gap >= max(_MIN_NEGATIVE_GAP, 2 * np.median(np.diff(others)))
    # Real negative values would fill the range from −7 to −2.
    is_split = (counts[values <= -7] > 1).any() and not any(-7 < code < -2 for code in block)
    return block if (is_apart and counts[is_negative].max() > 1) or is_split else []


def _find_high_block(values: Floats, counts: Ints) -> list[float]:
    values, counts = values[values >= 0], counts[values >= 0]
    for size in range(min(_MAX_BLOCK_SIZE, len(values) - 2), 0, -1):
        block, others = values[-size:].tolist(), values[:-size]
        if not _HIGH_CODES.issuperset(block) or counts[-size:].max() < 2:
            continue
        # Codes such as 90 or 991 count only beside a usual one, such as 99 or 999.
        if block[0] > max(9, 2 * others[-1]) and not _SENTINELS.isdisjoint(block):
            return block
        is_answer_scale = others[0] in (0, 1) and (np.diff(others) == 1).all()
        gap_evidence = counts[-size - 1] * (block[0] - others[-1] - 1)
        if block[-1] == 9 and is_answer_scale and gap_evidence >= _MIN_GAP_EVIDENCE:
            return block
    return []
