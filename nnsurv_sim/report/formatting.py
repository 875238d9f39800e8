"""Text formatting: numbers rounded to the precision of their errors, lists, and LaTeX escapes."""

import math
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nnsurv_sim.results.statistics import Interval

DEFAULT_DECIMALS, MAX_DECIMALS = 3, 6

VERDICT_LABELS = {
    "never": "never clearly ahead",
    "caught_up": "ahead, then level",
    "falls_behind": "ahead, then behind",
    "unclear": "unclear",
}


def choose_decimals(errors: ArrayLike) -> int:
    """Return the decimals needed to show the first digit of the median of the positive `errors`."""
    positive = np.asarray(errors, float)
    positive = positive[positive > 0]
    if not positive.size:
        return DEFAULT_DECIMALS
    rounded = float(f"{np.median(positive):.0e}")
    return min(max(-math.floor(math.log10(rounded)), 1), MAX_DECIMALS)


def format_number(value: float, decimals: int = DEFAULT_DECIMALS, sign: str = "") -> str:
    """Format `value` in fixed point; NaN gives an empty string."""
    return "" if math.isnan(value) else f"{value:{sign}z.{decimals}f}"


def format_standard_error(value: float, decimals: int) -> str:
    """Format a standard error, never rounding a positive `value` down to zero."""
    return format_number(max(value, 10.0**-decimals) if value > 0 else value, decimals)


def format_magnitude(value: float) -> str:
    """Format the absolute value, with enough decimals that it does not round to zero."""
    return format_number(abs(value), max(DEFAULT_DECIMALS, choose_decimals(abs(value))))


def format_interval(interval: Interval, sign: str = "") -> tuple[str, str]:
    """Return the estimate and "low to high". A limit that excludes zero never rounds to zero."""
    estimate, low, high = map(float, interval)
    width_decimals = min(choose_decimals(high - low), DEFAULT_DECIMALS + 1)
    decimals = max(DEFAULT_DECIMALS, width_decimals, choose_decimals(max(low, -high)))
    limits = (
        ""
        if math.isnan(low)
        else f"{format_number(low, decimals)} to {format_number(high, decimals)}"
    )
    return format_number(estimate, decimals, sign), limits


def format_range(texts: Iterable[str]) -> str:
    """Return "min to max" of the formatted numbers `texts`, or one of them if all are equal."""
    ordered = sorted(texts, key=lambda text: float(text.replace(",", "")))
    return ordered[0] if ordered[0] == ordered[-1] else f"{ordered[0]} to {ordered[-1]}"


def format_significant(value: float, digits: int = 2) -> str:
    """Round to `digits` significant digits, without an exponent."""
    return f"{Decimal(f'{value:.{digits}g}'):,f}"


def format_time(time: float) -> str:
    """Format a time to three digits, but keep all integer digits: 1,826 days is not 1,830."""
    return f"{time:,.0f}" if time >= 100 else format_significant(time, 3)


def format_time_point(text: str, unit: str | None) -> str:
    """Return a formatted time as in "5 years" or, without a unit, "time 5"."""
    return f"{text} {unit.removesuffix('s' * (text == '1'))}" if unit else f"time {text}"


def format_break_even_limits(row: Mapping[str, Any]) -> str:
    """Format the confidence limits in a row of break_even.csv whose verdict is `overtakes`."""
    low = (
        f"under {row['smallest_n']:,}"
        if math.isnan(row["ci_low"])
        else format_significant(row["ci_low"])
    )
    return f"{low} to {format_significant(row['ci_high'])}"


def format_list(items: Sequence[str]) -> str:
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} and {items[-1]}"


def format_count(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def format_fraction(count: int, total: int, noun: str) -> str:
    if count == total > 1:
        return f"both {noun}s" if total == 2 else f"all {total:,} {noun}s"
    return f"{count:,} of {format_count(total, noun)}"


def truncate_text(text: str, length: int) -> str:
    """Put `text` on one line and elide its middle, as long names tend to differ at their ends."""
    text = " ".join(text.split())
    if len(text) <= length:
        return text
    tail = (length - 2) // 2
    return f"{text[: length - 2 - tail]}..{text[-tail:]}"


def lowercase_title(title: str) -> str:
    """Lower-case a metric's title for use mid-sentence, except for proper names and acronyms."""
    first = title.partition(" ")[0]
    is_name = first in ("Brier", "Cox") or "'" in first or not first.istitle()
    return title if is_name else title[0].lower() + title[1:]


def capitalise_first(text: str) -> str:
    return text[0].upper() + text[1:]


def describe_direction(best: str | float) -> str:
    return f"{best}er is better" if isinstance(best, str) else f"{best:g} is best"


def align_columns(columns: list[list[str]], left: int = 1) -> list[str]:
    """Return a table's lines: the first `left` columns left-aligned, the others right-aligned."""
    padded = [
        [(cell.ljust if c < left else cell.rjust)(max(map(len, column))) for cell in column]
        for c, column in enumerate(columns)
    ]
    return ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]


_GREEK_NAMES = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho varsigma "
    "sigma tau upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
)
_SYMBOLS = dict(zip("αβγδεζηθικλμνξπρςστυφχψωΓΔΘΛΞΠΣΥΦΨΩ", _GREEK_NAMES.split(), strict=True))
_SYMBOLS |= {"≥": "geq", "≤": "leq", "≠": "neq", "≈": "approx", "∞": "infty"}
_MINUS = r"\textminus{}"

_LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # read as arguments after \\
    | {character: f"$\\{name}$" for character, name in _SYMBOLS.items()}
    | dict(zip("οΑΒΕΖΗΙΚΜΝΟΡΤΧ", "oABEZHIKMNOPTX", strict=True))  # Greek that looks like Latin
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",
        "†": r"\dag{}",
        "‡": r"\ddag{}",
        "−": _MINUS,
    }
)


def escape_latex(text: str) -> str:
    """Escape `text` so that pdflatex prints it literally, with no packages."""
    return " ".join(text.split()).translate(_LATEX_ESCAPES)


def format_latex_minus(numbers: str) -> str:
    return numbers.replace("-", _MINUS)
