"""Adapter for a method in the user's R file."""

import re
import warnings
from typing import Any, Self

import numpy as np
from pydantic import model_validator

from nnsurv_sim.core.data import Floats, SurvivalData
from nnsurv_sim.core.errors import FitError, SettingError
from nnsurv_sim.methods.adapters.r_file import RSourceFile
from nnsurv_sim.methods.adapters.r_session import NumericFrame
from nnsurv_sim.methods.adapters.user_method import UserMethod, UserMethodOptions

# R has no condition class for these. Its messages are in English, whatever the user's language.
_NON_CONVERGENCE_PATTERN = re.compile(
    r"[ck]onverg|may be infinite|step failure|(out of|too many) iterations|iteration limit"
    r"|max\w*\.? (number of )?iter\w*.* (reached|exceeded)|(reached|exceeded).* max.*iter",
    re.IGNORECASE,
)


class ROptions(RSourceFile, UserMethodOptions):
    source: str
    """An R file with fit, predict_risk and optionally predict_survival, relative to the design."""

    @model_validator(mode="after")
    def _check_interface(self) -> Self:
        if self.member_name:
            raise SettingError("should be an R file, with no function's name", "source")
        if not self.defines_function("fit"):
            raise SettingError("defines no function fit(x, time, event, options)", "source")
        if not self.defines_function("predict_risk") and not self.may_have_curves():
            raise SettingError("defines no function predict_risk(model, x)", "source")
        return self


class RFile(UserMethod[ROptions]):
    """A method from the user's own R file."""

    Options = ROptions

    def __getstate__(self) -> dict[str, Any]:
        """Replace the reference to the model by R's serialisation of it."""
        state = dict(vars(self))
        if "model" in state:
            state["model"] = self._send_model_request("serialise")
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "model" in state:
            with self._isolate_external_call():
                session = self.options.get_session()
                self.model = session.send_request("deserialise", bytes=state["model"])

    def _fit_external(self, train: SurvivalData, rng: np.random.Generator) -> None:
        options, self._covariate_names = self.options, train.covariates.names
        self._set_curve_function(options.get_curve_function())
        self.ranks_by_curves = not options.defines_function("predict_risk")
        parameters = options.get_function_parameters("fit") or []
        keywords = {
            name: values + 1 if name == "cluster" else values
            for name, values in self._list_optional_arguments(train).items()
            if name in parameters
        }
        self.model = options.create_object(
            "fit",
            self._make_frame(train.covariates.values),
            train.time,
            self._get_event_argument(train).astype(float),
            options.options,
            seed=self._seed,
            **keywords,
        )
        self.converged = bool(self._send_model_request("is_converged")[0])
        self._coefficients = {}
        if options.defines_function("coefficients"):
            table = self._send_model_request("get_coefficients")
            rows = zip(table["terms"], table["values"].tolist(), strict=True)
            # A formula puts backticks round a name that is not syntactic.
            self._coefficients = {term.replace("`", ""): (row[0], row[1]) for term, row in rows}
        if options.defines_function("diagnostics"):
            values = dict(self._send_model_request("get_diagnostics"))
            self.diagnostics = {name: float(value) for name, [value] in values.items()}

    def _predict_external_risk(self, X: Floats) -> Any:
        return self._call_predictor("predict_risk", X)

    def _predict_external_curves(self, function: str, X: Floats, times: Floats) -> Any:
        curves = self._call_predictor(function, X, times)
        # R drops a matrix of one row or column to a vector.
        is_dropped = curves.ndim == 1 and 1 in (len(X), len(times))
        return curves.reshape(len(X), -1) if is_dropped else curves

    def _call_predictor(self, function: str, X: Floats, *arguments: Floats) -> Floats:
        X, cluster = self._split_clusters(X)
        is_named = "cluster" in (self.options.get_function_parameters(function) or ())
        keywords = {"cluster": cluster + 1} if is_named else {}
        values = np.asarray(
            self.options.call_function(
                function, self.model, self._make_frame(X), *arguments, seed=self._seed, **keywords
            )
        )
        if values.dtype != float:
            raise FitError(f"R: {function} must return numbers")
        return values

    def _send_model_request(self, action: str) -> Any:
        return self.model.session.send_request(action, model=self.model)

    def _make_frame(self, X: Floats) -> Any:
        return NumericFrame(zip(self._covariate_names, X.T, strict=True))

    def _is_convergence_warning(self, warning: warnings.WarningMessage) -> bool:
        return bool(_NON_CONVERGENCE_PATTERN.search(str(warning.message)))
