"""One colour and marker per method, the same in every figure and table."""

import math
from collections.abc import Mapping
from itertools import count
from typing import NamedTuple


class Style(NamedTuple):
    colour: str
    marker: str


Styles = Mapping[str, Style]

# Paul Tol's muted scheme, which is safe for colour-blind readers: regressions in reds,
# MLPs in blues, RBFs in greens and trees in greys. A marker gives its objective.
_BUILT_IN_STYLES = {
    "true_model": Style("#000000", "x"),
    "cox": Style("#CC6677", "D"),
    "cox_interactions": Style("#AA4499", "P"),
    "cox_splines": Style("#882255", "v"),
    "splines_laa": Style("#D55E00", "s"),
    "splines_bj": Style("#E69F00", "^"),
    "cox_lasso": Style("#EE99AA", "*"),
    "fine_gray": Style("#664400", "p"),
    "forest": Style("#555555", "h"),
    "boosting": Style("#999999", "X"),
    "mlp_fs": Style("#332288", "o"),
    "mlp_laa": Style("#88CCEE", "s"),
    "mlp_bj": Style("#44AA99", "^"),
    "rbf_fs": Style("#117733", "o"),
    "rbf_laa": Style("#999933", "s"),
    "rbf_bj": Style("#DDCC77", "^"),
}
# From Okabe and Ito's scheme and Tol's others. No set of twenty can be told apart by colour alone,
# so rows are always labelled and lines also differ by marker.
_EXTRA_COLOURS = (
    *("#0072B2", "#7B3294", "#009E73", "#EE3377"),
    *("#33BBEE", "#99BB22", "#004455"),
)
_EXTRA_MARKERS = "<>p*hXd"


def assign_styles(labels: list[str]) -> Styles:
    """Map labels to styles. A built-in method's default label has the same style in every study."""
    unused = [style.colour for name, style in _BUILT_IN_STYLES.items() if name not in labels]
    colours = [
        *_EXTRA_COLOURS[:3],
        *(colour for colour in unused if colour != "#000000"),
        *_EXTRA_COLOURS[3:],
    ]
    # Each time that both cycles restart together, the markers shift, so that no pair repeats early.
    period = math.lcm(len(colours), len(_EXTRA_MARKERS))
    extra_styles = (
        Style(colours[k % len(colours)], _EXTRA_MARKERS[(k + k // period) % len(_EXTRA_MARKERS)])
        for k in count()
    )
    return {label: _BUILT_IN_STYLES.get(label) or next(extra_styles) for label in labels}
