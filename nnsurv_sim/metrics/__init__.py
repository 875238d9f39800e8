"""Performance metrics. The exported functions take arrays; registry.py lists the classes."""

from importlib import import_module
from typing import Any

__all__ = [
    "auc",
    "brier_score",
    "calibration_slope",
    "harrell_c",
    "ici",
    "ipa",
    "net_benefit",
    "observed_expected",
    "risk_error",
    "uno_c",
]


def __getattr__(name: str) -> Any:
    # Imported lazily, so that one metric's code does not depend on the others'.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("nnsurv_sim.metrics.functions"), name)
