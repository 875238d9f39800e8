"""The methods as a scikit-learn estimator, with scikit-survival's format of outcomes."""

import warnings
from typing import Any, Self

import numpy as np

from nnsurv_sim.core.data import Bools, Floats
from nnsurv_sim.core.errors import InputError
from nnsurv_sim.methods.model import make_method
from nnsurv_sim.metrics.functions import harrell_c

try:
    from sklearn.base import BaseEstimator
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.utils import check_random_state
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(f"{__name__} needs scikit-learn: `pip install scikit-learn`") from error

_OPTION_PREFIX = "options__"


class SurvivalEstimator(BaseEstimator):
    """Any built-in method, by its name in design files.

    `options` are passed to the method. In a grid or `set_params`, write `options__<name>`.
    `y` is a structured array of an event indicator and a time, as from `sksurv.util.Surv`.
    The fitted method is `model_`.
    """

    def __init__(
        self,
        method: str = "cox_splines",
        options: dict[str, Any] | None = None,
        random_state: Any = 0,
    ) -> None:
        self.method, self.options, self.random_state = method, options, random_state

    def set_params(self, **params: Any) -> Self:
        method_options = {
            k.removeprefix(_OPTION_PREFIX): params.pop(k)
            for k in list(params)
            if k.startswith(_OPTION_PREFIX)
        }
        super().set_params(**params)
        if method_options:
            self.options = (self.options or {}) | method_options
        return self

    def fit(self, X: Any, y: Any) -> Self:
        X, (event, time), seed = (
            self._validate_features(X, reset=True),
            _unpack_target(y),
            self.random_state,
        )
        if not isinstance(seed, int | np.integer | np.random.Generator):
            seed = check_random_state(seed).randint(2**31 - 1)
        # A test fold of a cross-validation may hold the only patient with a missing value.
        options = {"missing": "impute"} | (self.options or {})
        self.model_ = make_method(self.method, **options).fit(X, time, event, seed)
        if not self.model_.converged:
            message = f"{self.method} did not converge: {self.model_.message}"
            warnings.warn(message.removesuffix(": "), ConvergenceWarning, stacklevel=2)
        self.unique_times_ = np.unique(time[event])  # a pickle must hold no censored time
        return self

    def predict(self, X: Any) -> Floats:
        """Return a risk score per row; higher means an earlier event."""
        X = self._validate_features(X)
        return self.model_.predict_risk(X)

    def score(self, X: Any, y: Any) -> float:
        """Return Harrell's concordance index."""
        event, time = _unpack_target(y)
        return harrell_c(time, event, self.predict(X))

    def predict_survival_function(self, X: Any, return_array: bool = False) -> np.ndarray:
        """Return a step function per row or, with `return_array`, values at `unique_times_`."""
        X = self._validate_features(X)
        return self._wrap_curves(self.model_.predict_survival(X, self.unique_times_), return_array)

    def predict_cumulative_hazard_function(self, X: Any, return_array: bool = False) -> np.ndarray:
        survival = self.predict_survival_function(X, return_array=True)
        return self._wrap_curves(-np.log(np.maximum(survival, np.finfo(float).tiny)), return_array)

    def _wrap_curves(self, values: Floats, return_array: bool) -> np.ndarray:
        if return_array:
            return values
        from sksurv.functions import StepFunction

        functions = np.empty(len(values), object)
        functions[:] = [StepFunction(self.unique_times_, row, domain=(0, np.inf)) for row in values]
        return functions

    def _validate_features(self, X: Any, reset: bool = False) -> Any:
        """Check `X` against the training features. A DataFrame is not converted to an array, which
        would lose its categorical and text columns.
        """
        if not reset:
            check_is_fitted(self)
        is_frame = hasattr(X, "iloc") and X.ndim == 2
        return validate_data(
            self, X, reset=reset, skip_check_array=is_frame, ensure_all_finite="allow-nan"
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.input_tags.allow_nan = True
        return tags


def _unpack_target(y: Any) -> tuple[Bools, Floats]:
    if y is None:
        raise InputError("this estimator requires y to be passed, but the target y is None")
    fields = (y := np.asarray(y)).dtype.names or ()
    if len(fields) != 2 or y[fields[0]].dtype != bool:
        raise InputError(
            "y must be a structured array of a true/false event indicator and a time; make one "
            "with sksurv.util.Surv.from_arrays(event, time)"
        )
    return y[fields[0]], y[fields[1]]
