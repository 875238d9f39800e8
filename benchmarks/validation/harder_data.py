"""Confidence interval coverage on real data, for tuned methods, clusters and competing risks."""

from collections.abc import Iterator
from functools import partial

from benchmarks.validation import real_data
from benchmarks.validation.checks import Check
from benchmarks.validation.populations import CENTRES, PATIENTS, TUNED_METHODS

_small = partial(real_data.Layout, metrics=("harrell_c", "brier"), replicates=6)
_tuned = partial(_small, methods=TUNED_METHODS)
_grouped = partial(_small, groups=PATIENTS)
_centres = partial(_small, groups=CENTRES)
_competing = partial(_small, has_causes=True)

LAYOUTS = {
    "tuned, splits": _tuned(300),
    "tuned, test_file with n_train": _tuned(400, test_rows=200, n_train=150),
    "grouped, splits": _grouped(600),
    "grouped, splits with n_train": _grouped(600, n_train=100, replicates=20),
    "five centres, splits": _centres(400),
    "five centres, test_file": _centres(400, test_rows=400),
    "competing, splits": _competing(300),
}


def run_checks() -> Iterator[Check]:
    return real_data.run_checks(layouts=LAYOUTS)
