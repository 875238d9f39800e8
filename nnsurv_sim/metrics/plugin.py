"""A user-defined metric, from a Python file that the design names."""

import copy
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import model_validator

from nnsurv_sim.core.data import Covariates, Floats, Ints
from nnsurv_sim.core.errors import InputError, SettingError
from nnsurv_sim.core.plugins import PythonFile
from nnsurv_sim.core.prediction import NoCurvesError, Prediction
from nnsurv_sim.metrics.base import UNBOUNDED, Column, FittedModel, Metric, Optimum
from nnsurv_sim.metrics.evaluation_set import EvaluationSet, UndefinedMetricError
from nnsurv_sim.validation import validate_times


class _Arguments:
    """Each public method gives the argument of its name, without `get_`. Arrays are copies."""

    def __init__(
        self, test: EvaluationSet, prediction: Prediction, fit: FittedModel | None, as_frame: bool
    ) -> None:
        self._test, self._prediction, self._fit, self._as_frame = test, prediction, fit, as_frame

    def get_time(self) -> Floats:
        return self._test.outcomes.time.copy()

    def get_event(self) -> Any:
        return self._test.outcomes.event.copy()

    def get_cause(self) -> Any:
        return self._test.outcomes.cause.copy()

    def get_entry(self) -> Floats:
        entry_time = self._test.recorded_outcomes.entry_time
        return np.zeros(len(self._test)) if entry_time is None else entry_time.copy()

    def get_X(self) -> Any:
        covariates = self._test.covariates
        if not self._as_frame:
            return covariates.values.copy()
        import pandas as pd

        return pd.DataFrame(covariates.values, columns=list(covariates.names), copy=True)

    def get_horizon(self) -> float:
        return self._test.horizon

    def get_risk(self) -> Floats:
        return self._prediction.risk.copy()

    def get_survival(self) -> Callable[[Any], Floats]:
        return lambda times: self._prediction.predict_survival(validate_times(times))

    def get_incidence(self) -> Callable[[Any], Floats]:
        return lambda times: self._prediction.predict_incidence(validate_times(times))

    def get_model(self) -> Any:
        """Return a plug-in's or library's own object, or else the method; None for the truth."""
        method = self._require_fit().method
        return getattr(method, "model", method)

    def get_constants(self) -> dict[str, Any]:
        return copy.deepcopy(dict(self._test.require_truth().constants))

    def get_predict_survival(self) -> Callable[[Any, Any], Floats]:
        fit = self._require_fit()
        return partial(self._predict_survival, fit.predict, fit.method is None)

    def get_true_survival(self) -> Callable[[Any, Any], Floats]:
        return partial(self._predict_survival, self._test.require_truth().predict, True)

    def _require_fit(self) -> FittedModel:
        if self._fit is None:
            raise UndefinedMetricError("there is no fitted model")
        return self._fit

    def _predict_survival(
        self, predict: Callable[[Covariates, Ints], Prediction], is_truth: bool, X: Any, times: Any
    ) -> Floats:
        """Row i stands for test patient i, cyclically, whose missing values the truth knows."""
        covariates = self._test.covariates
        values = np.array(X[list(covariates.names)] if hasattr(X, "columns") else X, float, ndmin=2)
        if values.shape[1:] != (len(covariates.names),):
            raise InputError(f"X needs {len(covariates.names)} columns, not shape {values.shape}")
        patients = np.arange(len(values)) % len(covariates)
        if is_truth:
            covariates = self._test.require_truth().covariates
            values = np.where(np.isnan(values), covariates.values[patients], values)
        if not np.isfinite(values[~np.isnan(values) | (not covariates.may_have_missing)]).all():
            raise InputError("X has missing or infinite values")
        prediction = predict(covariates.with_values(np.ascontiguousarray(values)), patients)
        return prediction.predict_survival(validate_times(times))


_ARGUMENT_NAMES = [name[4:] for name in vars(_Arguments) if name.startswith("get_")]


class PluginMetric(PythonFile, Metric):
    """A function from the user's own Python file."""

    name = "python"
    title = "Your own metric"
    best = "high"
    value_range = UNBOUNDED
    category = "other"
    is_external = True
    kind: ClassVar[str] = "function"
    example: ClassVar[str] = "my_metric.py:score"

    source: str
    """FILE.py:function, relative to the design file."""
    label: str | None = None
    """Its column in the tables. Default: the function's name."""
    better: Literal["high", "low"] | float
    """high, low, or the value that is best."""
    dataframe: bool = False
    """Pass X as a pandas DataFrame with the covariates' names, not as a numpy array."""

    _fit: FittedModel | None = None

    @model_validator(mode="after")
    def _validate_signature(self) -> Self:
        self.validate_member()
        for name, parameter in inspect.signature(self.load_member()).parameters.items():
            is_required = parameter.default is parameter.empty and "VAR" not in parameter.kind.name
            if is_required and name not in _ARGUMENT_NAMES:
                available = ", ".join(_ARGUMENT_NAMES)
                cause = (
                    f"{self.member_name} asks for {name!r}, but a metric can have only {available}"
                )
                raise SettingError(cause, "source")
        return self

    def _list_requested_arguments(self) -> list[str]:
        parameters = inspect.signature(self.load_member()).parameters
        return [name for name in parameters if name in _ARGUMENT_NAMES]

    @property
    def needs_truth(self) -> bool:  # type: ignore[override]
        return bool({"constants", "true_survival"} & {*self._list_requested_arguments()})

    def list_columns(self) -> list[Column]:
        return [Column(self.label or self.member_name, self.label or self.member_name)]

    def get_optimum(self) -> Optimum:
        return self.better

    def bind_fit(self, fit: FittedModel) -> Self:
        bound = self.model_copy()
        bound._fit = fit
        return bound

    def compute_scores(self, test: EvaluationSet, prediction: Prediction) -> list[float]:
        source = _Arguments(test, prediction, self._fit, self.dataframe)
        arguments = {
            name: getattr(source, f"get_{name}")() for name in self._list_requested_arguments()
        }
        with self.isolate_call():
            try:
                return [float(self.load_member()(**arguments))]
            except (NoCurvesError, MemoryError):
                raise
            except (Exception, SystemExit) as error:
                raise UndefinedMetricError(self.describe_error(error)) from None
