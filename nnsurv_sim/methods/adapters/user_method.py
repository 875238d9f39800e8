"""What plug-ins in Python and in R share: options, traits, inputs and competing risks."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, Literal, TypeVar

import numpy as np

from nnsurv_sim.core.data import EVENT, Covariates, Floats, Ints, Outcomes, SurvivalData
from nnsurv_sim.core.plugins import UserFile
from nnsurv_sim.core.prediction import NoCurvesError, Prediction
from nnsurv_sim.methods.adapters.base import Adapter
from nnsurv_sim.methods.base import MethodOptions, Seed, Traits
from nnsurv_sim.methods.clusters import CLUSTER, CLUSTER_COLUMN, split_cluster_column


class UserMethodOptions(UserFile, MethodOptions):
    options: dict[str, Any] = {}  # noqa: RUF012
    """Arguments for a Python class's constructor, or a named list for an R file's fit."""
    competing: Literal["cause_specific", "passthrough"] = "cause_specific"
    """With competing risks: one fit per cause, or one fit that gets the causes' codes as event."""

    @abstractmethod
    def get_function_parameters(self, name: str) -> list[str] | None:
        """Return the parameters of the plug-in's function `name`; None if it has no such one."""

    def defines_function(self, name: str) -> bool:
        return self.get_function_parameters(name) is not None

    def list_curve_functions(self) -> list[str]:
        """Return the functions that may give curves, in order of precedence."""
        return [*["predict_incidence"] * (self.competing == "passthrough"), "predict_survival"]

    def get_curve_function(self) -> str | None:
        return next(filter(self.defines_function, self.list_curve_functions()), None)

    def may_have_curves(self) -> bool:
        return self.get_curve_function() is not None

    def takes_cluster_argument(self) -> bool:
        functions = "predict_risk", *self.list_curve_functions()
        return any(CLUSTER in (self.get_function_parameters(name) or ()) for name in functions)


UserOptionsT = TypeVar("UserOptionsT", bound=UserMethodOptions)


class UserMethod(Adapter[UserOptionsT]):
    _cause_count = 1
    _cluster_index: int | None = None
    """The index of CLUSTER_COLUMN, which the plug-in gets as an argument and not in X."""
    _coefficients: dict[str, tuple[float, float]]

    @classmethod
    def get_traits(cls, options: UserOptionsT) -> Traits:
        return replace(
            super().get_traits(options),
            knows_causes=options.competing == "passthrough",
            supports_entry="entry" in (options.get_function_parameters("fit") or ()),
        )

    def fit(self, train: SurvivalData, seed: Seed) -> None:
        if CLUSTER_COLUMN in train.covariates.names:
            self._cluster_index = train.covariates.names.index(CLUSTER_COLUMN)
            covariates, cluster = split_cluster_column(train.covariates)
            self._cluster_levels = np.unique(cluster)
            train = replace(train, covariates=covariates)
        self._has_groups = train.group is not None
        self._cluster_count = int(train.get_sampling_units().max()) + 1
        super().fit(train, seed)

    def _split_clusters(self, X: Floats) -> tuple[Floats, Ints]:
        """Return the covariates, and clusters numbered as in `fit`; the next number if new."""
        if (index := self._cluster_index) is None:
            return X, np.full(len(X), self._cluster_count)
        levels, cluster = self._cluster_levels, X[:, index]
        numbers = np.where(np.isin(cluster, levels), levels.searchsorted(cluster), len(levels))
        return np.delete(X, index, axis=1), numbers

    def _copy_outcomes(self, outcomes: Outcomes) -> Outcomes:
        copy = super()._copy_outcomes(outcomes)
        if self.options.competing != "passthrough":
            return copy
        self._cause_count = outcomes.n_causes
        return replace(copy, cause=outcomes.cause.copy(), n_causes=outcomes.n_causes)

    def _get_event_argument(self, train: SurvivalData) -> Any:
        is_passthrough = self.options.competing == "passthrough"
        return train.outcomes.cause.astype(np.int64) if is_passthrough else train.event

    @staticmethod
    def _list_optional_arguments(train: SurvivalData) -> dict[str, Any]:
        """Without truncation all enter at 0, and without groups each row is its own cluster."""
        entry_time = train.outcomes.entry_time
        return {
            "entry": np.zeros(len(train)) if entry_time is None else entry_time,
            "cluster": train.get_sampling_units(),
        }

    @abstractmethod
    def _predict_external_curves(self, function: str, X: Floats, times: Floats) -> Any: ...

    def _set_curve_function(self, name: str | None) -> None:
        self._curve_function, self.has_curves = name, name is not None

    def _predict_external_survival(self, X: Floats, times: Floats) -> Any:
        curves = self._predict_external_curves(str(self._curve_function), X, times)
        is_incidence = self._curve_function == "predict_incidence"
        return 1 - np.asarray(curves, float) if is_incidence else curves

    def predict(self, covariates: Covariates) -> Prediction:
        """With all causes in one fit, the curves describe the event of interest alone."""
        prediction = super().predict(covariates)
        if self._cause_count == 1:
            return prediction

        def raise_no_curves(*_: object) -> Floats:
            raise NoCurvesError("the method describes only the event of interest")

        def predict_incidence(times: Floats, cause: int) -> Floats:
            return prediction.predict_incidence(times) if cause == EVENT else raise_no_curves()

        return Prediction(lambda: prediction.risk, raise_no_curves, predict_incidence)

    def coefficients(self) -> dict[str, tuple[float, float]]:
        return self._coefficients

    def get_term_names(self, covariates: Covariates) -> tuple[str, ...]:
        return covariates.names if self.options.defines_function("coefficients") else ()
