"""Partial separation: a few infinite coefficients, as for a rare category without events.

The other coefficients and the predictions converge, so such a fit can be compared like any other.
"""

import re
from collections.abc import Iterable

MAX_SEPARATED_TERMS = 3


def parse_separated_terms(message: str) -> list[str]:
    """Return the terms that a fit's `message` reports as having no finite estimate."""
    lists = re.findall(r"no finite estimate: ([^;]+)", message)
    return list(dict.fromkeys(term for text in lists for term in re.split(r", (?![^(]*\))", text)))


def is_partial_separation(message: str, covariates: Iterable[str]) -> bool:
    """Return whether `message` names a few separated terms, or only terms of one covariate."""
    terms = parse_separated_terms(message)
    patterns = (rf"(?<!\w){re.escape(name)}(?![^\W_])" for name in covariates)
    return bool(terms) and (
        len(terms) <= MAX_SEPARATED_TERMS
        or any(all(re.search(pattern, term) for term in terms) for pattern in patterns)
    )
