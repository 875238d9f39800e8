"""Adapter for a plug-in: a class in the user's Python file."""

import copy
import inspect
import pickle
import warnings
from contextlib import AbstractContextManager
from typing import Any, Self

import numpy as np
from pydantic import model_validator

from nnsurv_sim.core.data import Floats, SurvivalData
from nnsurv_sim.core.errors import SettingError
from nnsurv_sim.core.plugins import PythonFile, report_load_errors
from nnsurv_sim.core.prediction import raise_no_curves
from nnsurv_sim.methods.adapters.user_method import UserMethod, UserMethodOptions

_OPTIONAL_PARAMETERS = ("rng", "entry", "cluster")


class PluginOptions(PythonFile, UserMethodOptions):
    source: str
    """FILE.py:Class, relative to the design file."""
    dataframe: bool = False
    """Pass X as a pandas DataFrame with the covariates' names, not as a numpy array."""

    @model_validator(mode="after")
    def _check_interface(self) -> Self:
        self.validate_member()
        key = "options" if self.options else "source"
        with report_load_errors(key, self.describe_error), self.isolate_call():
            model = self.make_model()
        if not _has_method(model, "fit"):
            raise SettingError(f"{self.member_name} has no method fit(X, time, event)", "source")
        if not _has_method(model, "predict_risk") and not self.may_have_curves():
            raise SettingError(f"{self.member_name} has no method predict_risk(X)", "source")
        with report_load_errors(
            "source", lambda error: f"fit must take (X, time, event, rng): {error}"
        ):
            arguments = _select_arguments(model, dict.fromkeys(_OPTIONAL_PARAMETERS))
            inspect.signature(model.fit).bind("X", "time", "event", **arguments)
        return self

    def make_model(self) -> Any:
        return self.load_member()(**copy.deepcopy(self.options))

    def get_function_parameters(self, name: str) -> list[str] | None:
        with self.isolate_call():
            model = self.make_model()
            if not _has_method(model, name):
                return None
            return list(inspect.signature(getattr(model, name)).parameters)


class Plugin(UserMethod[PluginOptions]):
    """A class from the user's own Python file."""

    Options = PluginOptions

    def __reduce__(self) -> tuple[Any, ...]:
        """The state refers to the user's modules, which are importable only in `isolate_call`."""
        with self.options.isolate_call():
            return _restore_plugin, (self.options, pickle.dumps(vars(self)))

    def _fit_external(self, train: SurvivalData, rng: np.random.Generator) -> None:
        self._covariate_names = list(train.covariates.names)
        self.model = model = self.options.make_model()
        X = self._convert_input(train.covariates.values)
        arguments = _select_arguments(model, {"rng": rng} | self._list_optional_arguments(train))
        for name, value in (("entry", train.outcomes.entry_time), ("cluster", train.group)):
            parameter = inspect.signature(model.fit).parameters.get(name)
            if value is None and parameter and parameter.default is not parameter.empty:
                del arguments[name]
        model.fit(X, train.time, self._get_event_argument(train), **arguments)
        names = self.options.list_curve_functions()
        self._set_curve_function(next((name for name in names if _has_method(model, name)), None))
        self.ranks_by_curves = not _has_method(model, "predict_risk")
        self.converged = bool(getattr(model, "converged", True))
        diagnostics = getattr(model, "diagnostics", {})
        self.diagnostics = {str(name): float(value) for name, value in diagnostics.items()}
        terms = model.coefficients() if _has_method(model, "coefficients") else {}
        self._coefficients = {str(term): (float(b), float(se)) for term, (b, se) in terms.items()}

    def _predict_external_risk(self, X: Floats) -> Any:
        return self._call_predictor("predict_risk", X)

    def _predict_external_curves(self, function: str, X: Floats, times: Floats) -> Any:
        try:
            return self._call_predictor(function, X, times)
        except NotImplementedError:
            return raise_no_curves(times)

    def _call_predictor(self, function: str, X: Floats, *arguments: Floats) -> Any:
        predict, (X, cluster) = getattr(self.model, function), self._split_clusters(X)
        keywords = {}
        if parameter := inspect.signature(predict).parameters.get("cluster"):
            keeps_default = parameter.default is not parameter.empty and not self._has_groups
            keywords = {} if keeps_default else {"cluster": cluster}
        return predict(self._convert_input(X), *arguments, **keywords)

    def _isolate_side_effects(self) -> AbstractContextManager[list[warnings.WarningMessage]]:
        return self.options.isolate_call(self._seed)

    def _describe_error(self, error: BaseException) -> str:
        return self.options.describe_error(error)

    def _convert_input(self, X: Floats) -> Any:
        if not self.options.dataframe:
            return X
        import pandas as pd

        return pd.DataFrame(X, columns=self._covariate_names)


def _restore_plugin(options: PluginOptions, state: bytes) -> Plugin:
    plugin = Plugin(options)
    with options.isolate_call():
        vars(plugin).update(pickle.loads(state))
    return plugin


def _has_method(model: Any, name: str) -> bool:
    return callable(getattr(model, name, None))


def _select_arguments(model: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    """Return those of `arguments` that `model.fit` names. **kwargs gets only `rng`."""
    parameters = inspect.signature(model.fit).parameters
    has_kwargs = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return {k: v for k, v in arguments.items() if k in parameters or (k == "rng" and has_kwargs)}
