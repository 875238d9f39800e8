"""Adapter for the estimators of scikit-survival."""

import copy
import logging
from importlib import import_module
from importlib.metadata import version
from typing import Any, Self

import numpy as np
from pydantic import field_validator, model_validator

from nnsurv_sim.core.data import Floats, SurvivalData
from nnsurv_sim.core.errors import FitError, InputError
from nnsurv_sim.core.plugins import isolate_side_effects, report_load_errors
from nnsurv_sim.core.risk_sets import build_risk_sets
from nnsurv_sim.methods.adapters.base import (
    Adapter,
    check_constructor_arguments,
    evaluate_step_curves,
    resolve_class_name,
    select_varying_columns,
)
from nnsurv_sim.methods.base import MethodOptions
from nnsurv_sim.methods.proportional_hazards import BreslowBaseline

# sksurv.meta is left out: its estimators are built from other estimator objects.
_MODULES = ("ensemble", "linear_model", "svm", "tree")
SCORE_TIE_TOLERANCE = 2e-8  # the library treats closer predictions as tied


def _load_estimators() -> dict[str, type]:
    try:
        with isolate_side_effects():
            modules = [import_module(f"sksurv.{name}") for name in _MODULES]
    except ImportError as error:
        raise InputError(
            f"scikit-survival cannot be imported ({error}); "
            "install it with `pip install scikit-survival`"
        ) from None
    return {
        name: member
        for module in modules
        for name, member in vars(module).items()
        if isinstance(member, type)
    }


def _validate_parameter_values(estimator: Any) -> None:
    """Fit to toy data, because scikit-learn validates parameters only in `fit`.

    Its parameter error is both a ValueError and a TypeError. Other errors are due to the toy data,
    and are only logged.
    """
    from sksurv.util import Surv

    if isinstance(estimator_count := estimator.get_params().get("n_estimators"), int):
        estimator.set_params(n_estimators=min(estimator_count, 1))
    toy_times = np.arange(1.0, 5)
    try:
        estimator.fit(toy_times[:, None], Surv.from_arrays(toy_times > 0, toy_times))
    except Exception as error:
        is_invalid_parameter = isinstance(error, ValueError) and isinstance(error, TypeError)
        if is_invalid_parameter:
            raise
        logging.getLogger(__name__).debug("the fit to toy data failed", exc_info=True)


class SksurvOptions(MethodOptions):
    estimator: str
    """An estimator, such as RandomSurvivalForest or CoxnetSurvivalAnalysis."""
    options: dict[str, Any] = {}  # noqa: RUF012
    """Arguments for the estimator's constructor."""
    standardize: bool = True
    """Pass covariates of mean 0 and SD 1, and rescaled times, so that units do not matter."""

    @field_validator("estimator")
    @classmethod
    def _resolve_estimator(cls, name: str) -> str:
        return resolve_class_name("scikit-survival estimator", name, _load_estimators())

    @model_validator(mode="after")
    def _check_constructor(self) -> Self:
        check_constructor_arguments(_load_estimators()[self.estimator], self.options)
        with report_load_errors("options"):
            _validate_parameter_values(self.make_estimator(seed=0))
        return self

    def may_have_curves(self) -> bool:
        estimator = self.make_estimator(seed=0)
        parameters = estimator.get_params()
        return (
            hasattr(type(estimator), "predict_survival_function")
            and parameters.get("loss", "coxph") == "coxph"
            and parameters.get("fit_baseline_model", True)
            and not parameters.get("low_memory")
        )

    def make_estimator(self, seed: int) -> Any:
        estimator = _load_estimators()[self.estimator](**copy.deepcopy(self.options))
        defaults = {"random_state": seed, "fit_baseline_model": True}
        unset = estimator.get_params().keys() - self.options.keys()
        return estimator.set_params(**{name: defaults[name] for name in defaults if name in unset})

    def get_fingerprint(self) -> dict[str, Any]:
        versions = {name: version(name) for name in ("scikit-survival", "scikit-learn")}
        return super().get_fingerprint() | versions


class SksurvEstimator(Adapter[SksurvOptions]):
    """An estimator from scikit-survival, such as a random survival forest."""

    Options = SksurvOptions

    def _fit_external(self, train: SurvivalData, rng: np.random.Generator) -> None:
        from sksurv.util import Surv

        self._columns = select_varying_columns(train.covariates)
        self._centre, self._sd, self._time_unit = 0.0, 1.0, 1.0
        if self.options.standardize:
            values = train.covariates.values[:, self._columns]
            self._centre, self._sd = values.mean(axis=0), values.std(axis=0)
            # Boosting with the IPCW least-squares loss rejects times whose logarithm is negative.
            compute_time_unit = (
                np.min if self.options.options.get("loss") == "ipcwls" else np.median
            )
            self._time_unit = float(compute_time_unit(train.time)) or 1.0
        self.model = self.options.make_estimator(self._seed)
        outcomes = Surv.from_arrays(train.event, train.time / self._time_unit)
        self.model.fit(self._transform_input(train.covariates.values), outcomes)

        self.has_curves = self.options.may_have_curves()
        # The other estimators with curves have proportional hazards, so `predict` ranks the curves.
        is_tree_based = "low_memory" in self.model.get_params()
        self.ranks_by_curves = self.has_curves and is_tree_based
        if not self.ranks_by_curves:
            self._sign = self._detect_risk_sign(self._transform_input(train.covariates.values))
        self._baseline = None
        if self.has_curves and not is_tree_based:
            # The library's baseline follows Breslow's rule for ties, even with `ties: efron`, and
            # so understates the risk. Without ties this one equals it.
            efron = self.options.options.get("ties") != "breslow"
            log_hazard = self._predict_external_risk(train.covariates.values)
            self._baseline = BreslowBaseline.fit(build_risk_sets(train.outcomes), log_hazard, efron)

    def _detect_risk_sign(self, X: Floats) -> int:
        """Return 1 if `predict` gives risks, −1 if it gives times, and 0 if it is constant.

        The estimator's `score` reveals the direction, on two patients of whom the one with the
        higher prediction has the earlier event.
        """
        from sksurv.util import Surv

        predictions = self.model.predict(X)
        if not np.ptp(predictions) > SCORE_TIE_TOLERANCE:
            return 0
        pair = X[[predictions.argmax(), predictions.argmin()]]
        concordance = self.model.score(pair, Surv.from_arrays([True, True], [1.0, 2.0]))
        if concordance not in (0, 1):
            raise FitError("cannot tell whether this estimator predicts risks or times")
        return 1 if concordance else -1

    def _predict_external_risk(self, X: Floats) -> Any:
        return self._sign * self.model.predict(self._transform_input(X))

    def _predict_external_survival(self, X: Floats, times: Floats) -> Floats:
        if self._baseline:
            return self._baseline.compute_survival(self._predict_external_risk(X), times)
        return evaluate_step_curves(
            lambda rows: self.model.predict_survival_function(rows, return_array=True),
            self._transform_input(X),
            self.model.unique_times_,
            times / self._time_unit,
        )

    def _transform_input(self, X: Floats) -> Floats:
        return (X[:, self._columns] - self._centre) / self._sd
