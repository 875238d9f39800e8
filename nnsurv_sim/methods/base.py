"""Base classes of the methods, their options and their wrappers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, TypeVar

import numpy as np

from nnsurv_sim.core.data import Covariates, Floats, SurvivalData
from nnsurv_sim.core.errors import InputError
from nnsurv_sim.core.prediction import Prediction, make_chunk_slices, raise_no_curves
from nnsurv_sim.core.settings import Settings
from nnsurv_sim.kernels.objectives.interval_likelihood import MAX_INTERVALS

T = TypeVar("T")
SettingsT = TypeVar("SettingsT", bound=Settings)
OptionsT = TypeVar("OptionsT", bound="MethodOptions")
Seed = int | np.random.Generator


class MethodOptions(Settings):
    """A method's options. The hooks validate a design before any fit."""

    def check_covariates(self, covariates: Covariates) -> None:
        """Raise InputError if the options name a covariate that the data lack."""

    def count_unpenalised_terms(self, covariates: Covariates) -> int:
        """Return the number of terms of a Cox regression without a penalty, and otherwise 0."""
        return 0

    def get_fingerprint(self) -> dict[str, Any]:
        """Return the JSON-serialisable settings that determine results. Files count by content."""
        return self.model_dump(mode="json")

    def list_files(self) -> list[Path]:
        """Return the user's files that the options refer to."""
        return []

    def load_dependencies(self) -> None:
        """Import what a fit needs, so that the first fit's time does not include it."""
        self.may_have_curves()

    def may_have_curves(self) -> bool:
        """Return False if an external method is known, before fitting, to give only risk scores."""
        return True

    def takes_cluster_argument(self) -> bool:
        """Return whether a plug-in's prediction functions name `cluster`."""
        return False


@dataclass(frozen=True)
class Traits:
    """The properties of a method that the runner and the report may use. Stored in the plan."""

    family: Literal["truth", "regression", "network", "trees", "external"]
    objective: Literal["partial_likelihood", "intervals", "log_time"] | None = None
    is_tuned: bool = False
    is_flexible: bool = False
    """Whether it can learn nonlinear effects or interactions."""
    has_curves: bool = True
    """Whether it predicts survival curves. False only if that is known before a fit."""
    knows_causes: bool = False
    """Whether it models competing risks itself, instead of being fitted once per cause."""
    supports_entry: bool = False
    """Whether its fit accounts for `Outcomes.entry_time`. If not, truncated data are rejected."""


class MethodFactory(ABC, Generic[OptionsT]):
    """An entry of the registry. The first line of a subclass's docstring is its help text."""

    Options: ClassVar[type[MethodOptions]] = MethodOptions

    @classmethod
    @abstractmethod
    def get_traits(cls, options: OptionsT) -> Traits: ...

    @classmethod
    def make_method(cls, options: OptionsT) -> "Method":
        """Return an unfitted method."""
        return cls(options)  # type: ignore[call-arg, return-value]


class Method(ABC, Generic[SettingsT]):
    """A survival predictor. Its input data are already validated, and it must not modify them."""

    def __init__(self, options: SettingsT) -> None:
        self.options = options
        self.converged = True
        self.message = ""
        """A notice about this fit for the user, such as a dropped column."""
        self.diagnostics: dict[str, float | str] = {}
        """Tuned values and iteration counts."""

    @abstractmethod
    def fit(self, train: SurvivalData, seed: Seed) -> None: ...

    @abstractmethod
    def predict(self, covariates: Covariates) -> Prediction: ...

    def compute_risk_interval(self, covariates: Covariates, times: Floats, level: float) -> Floats:
        """Return the confidence limits of 1 − S, with shape (2, patient_count, time_count)."""
        raise InputError(
            "confidence intervals of risks need Cox regression (cox or cox_interactions), "
            "without competing risks, and with `missing: multiple` or `drop` if values are missing"
        )

    def coefficients(self) -> dict[str, tuple[float, float]]:
        """Return (log hazard ratio, standard error) by term; empty if the method has none."""
        return {}

    def get_term_names(self, covariates: Covariates) -> tuple[str, ...]:
        """Return the keys that `coefficients` would have for `covariates`, without fitting."""
        return ()


class ScoringMethod(Method[OptionsT], MethodFactory[OptionsT]):
    """Reduces each patient to a few scores, from which the risk and the survival curve follow.

    Patients are processed in chunks, so working memory does not grow with the patient count.
    """

    values_per_patient = 256
    """Peak number of values per patient in `compute_scores` or `compute_risk`."""

    @abstractmethod
    def compute_scores(self, covariates: Covariates) -> Floats:
        """Return the scores, with shape (patient_count, score_count)."""

    @abstractmethod
    def compute_risk(self, scores: Floats) -> Floats: ...

    def compute_survival(self, scores: Floats, times: Floats) -> Floats:
        """Return the survival probabilities, with shape (patient_count, time_count)."""
        return raise_no_curves(times)

    def predict(self, covariates: Covariates) -> Prediction:
        values_per_row = self.values_per_patient
        scores = _apply_in_chunks(
            lambda values: self.compute_scores(covariates.with_values(values)),
            covariates.values,
            values_per_row,
        )

        def predict_survival(times: Floats) -> Floats:
            values_per_curve = max(len(times), scores.shape[1] + MAX_INTERVALS)
            return _apply_in_chunks(
                partial(self.compute_survival, times=times), scores, values_per_curve
            )

        return Prediction(
            partial(_apply_in_chunks, self.compute_risk, scores, values_per_row), predict_survival
        )


def _apply_in_chunks(
    function: Callable[[Floats], Floats], rows: Floats, values_per_row: int
) -> Floats:
    chunks = make_chunk_slices(len(rows), values_per_row)
    return (
        function(rows)
        if len(chunks) == 1
        else np.concatenate([function(rows[chunk]) for chunk in chunks])
    )


class Lazy(Generic[T]):
    """A value computed on first access, for parts of a fit that most studies never use.

    Pickling forces the computation, so that a saved model does not hold the training data.
    """

    def __init__(self, compute: Callable[[], T]) -> None:
        self._compute: Callable[[], T] | None = compute

    @property
    def value(self) -> T:
        if self._compute:
            self._value, self._compute = self._compute(), None
        return self._value

    def __getstate__(self) -> dict[str, Any]:
        return {"_value": self.value, "_compute": None}


class Wrapper(Method[SettingsT]):
    """A method that delegates unknown attributes, such as `coef`, to the `inner` method."""

    inner: Method

    def _copy_fit_status(self, inner: Method) -> None:
        self.inner, self.converged, self.message = inner, inner.converged, inner.message
        self.diagnostics = dict(inner.diagnostics)

    def coefficients(self) -> dict[str, tuple[float, float]]:
        return self.inner.coefficients()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "inner":
            raise AttributeError(name)
        return getattr(self.inner, name)
