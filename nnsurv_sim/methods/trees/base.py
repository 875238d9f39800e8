"""Shared by the tree ensembles: optional dependencies, input scaling and the linear score."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import model_validator

from nnsurv_sim.core.data import Covariates, Floats, Ints, Outcomes
from nnsurv_sim.core.errors import SettingError
from nnsurv_sim.core.plugins import describe_exception
from nnsurv_sim.core.risk_sets import build_risk_sets
from nnsurv_sim.kernels.cox import CoxFit, fit_cox
from nnsurv_sim.kernels.preprocessing import standardise_features
from nnsurv_sim.methods.base import MethodOptions
from nnsurv_sim.methods.linear.cox import select_ridge_penalty


class LibraryOptions(MethodOptions):
    """Options of a method that needs the optional `package`, imported as `module`."""

    module: ClassVar[str]
    package: ClassVar[str]

    @model_validator(mode="after")
    def _check_installed(self) -> Self:
        if not find_spec(self.module):
            instruction = (
                f'`pip install {self.package}`, or `pip install ".[trees]"` in the project'
            )
            raise SettingError(
                f"needs {self.package}, from the extra `trees`: {instruction}", "method"
            )
        return self

    def check_covariates(self, covariates: Covariates) -> None:
        """Also import the package, which may be installed without a system library it needs."""
        try:
            self.load_dependencies()
        except (ImportError, OSError) as error:
            raise SettingError(
                f"{self.package} cannot be loaded ({describe_exception(error)}); install the "
                "library that it lacks, usually OpenMP: `brew install libomp` on macOS, "
                "`apt install libgomp1` on Debian",
                "method",
            ) from None

    def load_dependencies(self) -> None:
        import_module(self.module)

    def get_fingerprint(self) -> dict[str, Any]:
        return super().get_fingerprint() | {self.package: version(self.package)}


class CovariateScaler:
    """Standardises to training mean 0 and SD 1, in float32. A constant column becomes 0.

    A large offset would exhaust float32's precision, and LightGBM reserves a bin for zero.
    """

    def __init__(self, train: Covariates) -> None:
        _, self._mean, sd = standardise_features(train.values.copy(), np.arange(len(train)))
        self._sd = np.where(sd > 0, sd, np.inf)

    def transform(self, covariates: Covariates) -> np.ndarray:
        return np.ascontiguousarray((covariates.values - self._mean) / self._sd, np.float32)


def cross_fit_linear_score(X: Floats, outcomes: Outcomes, fold: Ints) -> tuple[Floats, Floats]:
    """Return a ridge Cox model's coefficients, and the out-of-fold score of each training row.

    The score is an extra input, analogous to a network's skip weights: trees approximate a linear
    effect only by steps. An in-sample score would leak the outcome and look too predictive.
    """

    def make_fitter(rows: Ints) -> Callable[[float], CoxFit]:
        return partial(fit_cox, X[rows], build_risk_sets(outcomes.select_rows(rows)))

    fit_all_rows = make_fitter(np.arange(len(X)))
    penalty, scores = select_ridge_penalty(fit_all_rows, X), np.zeros(len(X))
    for k in np.unique(fold):
        (training_rows,) = np.nonzero(fold != k)
        if outcomes.event[training_rows].any():
            scores[fold == k] = X[fold == k] @ make_fitter(training_rows)(penalty).coef
    return fit_all_rows(penalty).coef, scores
