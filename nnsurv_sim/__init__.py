"""Monte Carlo studies of survival prediction: Cox regression against MLP and RBF networks."""

from importlib import import_module
from typing import Any

# Imported lazily, so that `nnsurv-sim --help` does not load numba and pandas.
_MODULE_BY_NAME = {
    "load_model": "nnsurv_sim.model_file.storage",
    "save_model": "nnsurv_sim.model_file.storage",
    "load_study": "nnsurv_sim.design.loading",
    "make_method": "nnsurv_sim.methods.model",
    "run_study": "nnsurv_sim.workflow.run",
    "size_study": "nnsurv_sim.workflow.size",
    "FitError": "nnsurv_sim.core.errors",
    "InputError": "nnsurv_sim.core.errors",
}

__all__ = [
    "FitError",
    "InputError",
    "load_model",
    "load_study",
    "make_method",
    "run_study",
    "save_model",
    "size_study",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULE_BY_NAME[name]), name)
