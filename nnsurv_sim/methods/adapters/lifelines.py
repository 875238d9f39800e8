"""Adapter for the regression fitters of lifelines."""

import copy
import warnings
from dataclasses import replace
from importlib.metadata import version
from typing import Any, Self

import numpy as np
from pydantic import field_validator, model_validator

from nnsurv_sim.core.data import Covariates, Floats, SurvivalData
from nnsurv_sim.core.errors import SettingError, describe_unknown_name
from nnsurv_sim.core.plugins import isolate_side_effects, report_load_errors
from nnsurv_sim.methods.adapters.base import (
    Adapter,
    check_constructor_arguments,
    evaluate_step_curves,
    resolve_class_name,
    select_varying_columns,
)
from nnsurv_sim.methods.base import Lazy, MethodOptions, Traits
from nnsurv_sim.methods.proportional_hazards import ProportionalHazards, Strata

# By default these fitters regress every parameter on every covariate, without an intercept.
_PARAMETER_WITH_COVARIATES = {
    "GeneralizedGammaRegressionFitter": "mu_",
    "CRCSplineFitter": "beta_",
    "PiecewiseExponentialRegressionFitter": "lambda_",
}


def _load_fitters() -> dict[str, type]:
    with isolate_side_effects():
        import lifelines

    return {
        name: member
        for name, member in vars(lifelines).items()
        if isinstance(member, type)
        and issubclass(member, lifelines.fitters.RegressionFitter)
        and member is not lifelines.CoxTimeVaryingFitter  # needs start-stop data
    }


class LifelinesOptions(MethodOptions):
    fitter: str
    """A regression fitter, such as CoxPHFitter or WeibullAFTFitter."""
    options: dict[str, Any] = {}  # noqa: RUF012
    """Arguments for the fitter's constructor."""

    @field_validator("fitter")
    @classmethod
    def _resolve_fitter(cls, name: str) -> str:
        return resolve_class_name("lifelines regression fitter", name, _load_fitters())

    @model_validator(mode="after")
    def _check_constructor(self) -> Self:
        fitter = _load_fitters()[self.fitter]
        check_constructor_arguments(fitter, self.options)
        with report_load_errors("options"):
            fitter(**copy.deepcopy(self.options))
        return self

    def get_strata_columns(self, covariates: Covariates) -> list[int]:
        """Return the indices of the columns named by CoxPHFitter's argument `strata`."""
        raw_strata = self.options.get("strata") or []
        columns: list[int] = []
        for name in map(str, raw_strata if isinstance(raw_strata, list | tuple) else [raw_strata]):
            if name not in (valid_names := [*covariates.factors, *covariates.names]):
                raise SettingError(
                    describe_unknown_name("covariate", name, valid_names), "options", "strata"
                )
            columns += map(covariates.names.index, covariates.factors.get(name, [name]))
        return columns

    def check_covariates(self, covariates: Covariates) -> None:
        self.get_strata_columns(covariates)

    def load_dependencies(self) -> None:
        _load_fitters()

    def get_fingerprint(self) -> dict[str, Any]:
        return super().get_fingerprint() | {"lifelines": version("lifelines")}


class LifelinesFitter(Adapter[LifelinesOptions]):
    """A regression fitter from lifelines."""

    Options = LifelinesOptions

    @classmethod
    def get_traits(cls, options: LifelinesOptions) -> Traits:
        supports_entry = options.fitter != "AalenAdditiveFitter"
        return replace(super().get_traits(options), supports_entry=supports_entry)

    @property
    def _is_cox(self) -> bool:
        return self.options.fitter == "CoxPHFitter"

    @property
    def _is_breslow(self) -> bool:
        return self._is_cox and self.model.baseline_estimation_method == "breslow"

    def _fit_external(self, train: SurvivalData, rng: np.random.Generator) -> None:
        self._columns = select_varying_columns(train.covariates)
        self._covariate_names = train.covariates.names
        arguments = copy.deepcopy(self.options.options)
        strata = [
            f"v{j}" for j in self.options.get_strata_columns(train.covariates) if j in self._columns
        ]
        if "strata" in arguments:
            arguments["strata"] = strata or None
        self.model = _load_fitters()[self.options.fitter](**arguments)
        self._choose_units(train, strata)
        frame = self._make_frame(train.covariates.values)
        fit_arguments = self._make_regressors(" + ".join(frame.columns))
        frame = frame.assign(T=train.time / self._time_unit, E=train.event)
        if (entry := train.outcomes.entry_time) is not None:
            frame["entry"], fit_arguments["entry_col"] = entry / self._time_unit, "entry"
        self.model.fit(frame, "T", "E", **fit_arguments)
        if self._is_breslow:
            self._fit_baseline(train)
        self.has_curves = True
        # With one baseline, Cox's linear predictor gives the order of the restricted means.
        self.ranks_by_curves = bool(strata) or not self._is_breslow

    def _fit_baseline(self, train: SurvivalData) -> None:
        """Replace the library's baseline, which ignores entry times and Efron's rule for ties."""
        columns = self.options.get_strata_columns(train.covariates)
        self._strata = Strata(columns, train.covariates) if columns else None
        stratum = self._strata.assign_strata(train.covariates) if self._strata else None
        log_hazard = self._compute_log_hazard(train.covariates.values)
        self._hazards = ProportionalHazards(train.outcomes, Lazy(log_hazard.view), stratum)

    def _compute_log_hazard(self, X: Floats) -> Floats:
        return np.asarray(self._predict_external_risk(X), float)

    def _choose_units(self, train: SurvivalData, strata: list[str]) -> None:
        """Choose a centring and time unit for which the fitter's initial point is adequate.

        The model is unchanged. With a calendar year as a covariate, or times in days, these fitters
        can otherwise stop far from the optimum.
        """
        self._centre, self._time_unit = np.zeros(len(self._columns)), 1.0
        fitter = self.options.fitter
        if fitter in _PARAMETER_WITH_COVARIATES or (self._is_cox and not self._is_breslow):
            means = train.covariates.values[:, self._columns].mean(axis=0)
            self._centre = means * [f"v{j}" not in strata for j in self._columns]
        if fitter == "CRCSplineFitter":
            self._time_unit = float(np.median(train.time)) or 1.0
            if self.model.knots is not None:
                self.model.knots = np.subtract(self.model.knots, np.log(self._time_unit))

    def _make_regressors(self, formula: str) -> dict[str, Any]:
        parameter_prefix = _PARAMETER_WITH_COVARIATES.get(self.options.fitter)
        if parameter_prefix is None:
            return {}
        if self.options.fitter == "CRCSplineFitter":
            # Its spline has an intercept already; a second makes the Hessian singular.
            self.model.fit_intercept, formula = False, f"{formula} - 1"
        return {
            "regressors": {
                name: formula if name.startswith(parameter_prefix) else "1"
                for name in self._get_parameter_names()
            }
        }

    def _get_parameter_names(self) -> list[str]:
        """Return the fitter's documented parameter names; `regressors` must list them all."""
        if self.options.fitter == "CRCSplineFitter":
            return ["beta_", *(f"gamma{k}_" for k in range(self.model.n_baseline_knots))]
        if self.options.fitter == "PiecewiseExponentialRegressionFitter":
            return [f"lambda_{k}_" for k in range(len(self.model.breakpoints) + 1)]
        return ["sigma_", "mu_", "lambda_"]

    def _is_convergence_warning(self, warning: warnings.WarningMessage) -> bool:
        text = str(warning.message)
        if text.startswith("Column"):  # a data check, emitted before fitting
            return False
        return "variance_matrix_ has negative" in text or super()._is_convergence_warning(warning)

    def _predict_external_risk(self, X: Floats) -> Any:
        return self.model.predict_log_partial_hazard(self._make_frame(X))

    def _predict_external_survival(self, X: Floats, times: Floats) -> Floats:
        if self.options.fitter == "AalenAdditiveFitter":
            # It ignores `times`, and its additive hazards can be negative.
            step_times = self.model.cumulative_hazards_.index.to_numpy(float)
            return evaluate_step_curves(self._predict_curves, X, step_times, times).clip(0, 1)
        if self._is_breslow:
            covariates = Covariates(values=X, names=self._covariate_names)
            stratum = [self._strata.assign_strata(covariates)] if self._strata else []
            scores = np.column_stack([self._compute_log_hazard(X), *stratum])
            return self._hazards.compute_survival(scores, times)
        is_after_start = times > 0
        distinct_times, inverse = np.unique(times[is_after_start], return_inverse=True)
        curves = np.ones((len(X), len(times)))
        if is_after_start.any():
            curves[:, is_after_start] = self._predict_curves(X, distinct_times / self._time_unit)[
                :, inverse
            ]
        return curves

    def _predict_curves(self, X: Floats, times: Floats | None = None) -> Floats:
        frame = self._make_frame(X)
        # With strata, lifelines returns the patients grouped by stratum.
        return self.model.predict_survival_function(frame, times=times)[frame.index].to_numpy().T

    def _make_frame(self, X: Floats) -> Any:
        """Name the columns v0, v1, ...: lifelines evaluates column names as formulas."""
        import pandas as pd

        names = [f"v{j}" for j in self._columns]
        return pd.DataFrame(X[:, self._columns] - self._centre, columns=names)

    def get_term_names(self, covariates: Covariates) -> tuple[str, ...]:
        return covariates.names if self._is_cox else ()

    def coefficients(self) -> dict[str, tuple[float, float]]:
        if not self._is_cox:
            return {}
        estimates, standard_errors = self.model.params_, self.model.standard_errors_
        if estimates.index.nlevels > 1:  # a spline or piecewise baseline has parameters too
            estimates, standard_errors = estimates["beta_"], standard_errors["beta_"]
        return {
            name: (float(estimates[f"v{j}"]), float(standard_errors[f"v{j}"]))
            for j, name in enumerate(self._covariate_names)
            if f"v{j}" in estimates.index
        }
