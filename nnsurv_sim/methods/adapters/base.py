"""Base class of the adapters: seeds and isolates external code, and validates its predictions."""

import contextlib
import inspect
import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from nnsurv_sim.core.data import Covariates, Floats, Ints, Outcomes, SurvivalData
from nnsurv_sim.core.errors import FitError, InputError, SettingError, describe_unknown_name
from nnsurv_sim.core.plugins import describe_exception, get_first_line, isolate_side_effects
from nnsurv_sim.core.prediction import NoCurvesError, Prediction, make_chunk_slices, raise_no_curves
from nnsurv_sim.methods.base import OptionsT, ScoringMethod, Seed, Traits
from nnsurv_sim.methods.restricted_mean import (
    compute_restricted_mean_risk,
    compute_restriction_time,
    make_restriction_grid,
)

PROBABILITY_TOLERANCE = 1e-6


class Adapter(ScoringMethod[OptionsT]):
    """Subclasses implement the three `*_external*` methods, which receive copies of the data."""

    has_curves: bool
    ranks_by_curves: bool

    @classmethod
    def get_traits(cls, options: OptionsT) -> Traits:
        return Traits("external", has_curves=options.may_have_curves())

    @abstractmethod
    def _fit_external(self, train: SurvivalData, rng: np.random.Generator) -> None:
        """Fit the external model, and set `has_curves` and `ranks_by_curves`."""

    @abstractmethod
    def _predict_external_risk(self, X: Floats) -> Any: ...

    @abstractmethod
    def _predict_external_survival(self, X: Floats, times: Floats) -> Any: ...

    def _isolate_side_effects(
        self,
    ) -> contextlib.AbstractContextManager[list[warnings.WarningMessage]]:
        return isolate_side_effects(self._seed)

    def _describe_error(self, error: BaseException) -> str:
        return describe_exception(error)

    def _is_convergence_warning(self, warning: warnings.WarningMessage) -> bool:
        return warning.category.__name__ == "ConvergenceWarning"

    def fit(self, train: SurvivalData, seed: Seed) -> None:
        rng = np.random.default_rng(seed)
        self._seed = int(rng.integers(2**31))
        self.values_per_patient += len(train.covariates.names)
        covariates = train.covariates.with_values(train.covariates.values.copy())
        copy = replace(train, covariates=covariates, outcomes=self._copy_outcomes(train.outcomes))
        with self._isolate_external_call() as caught_warnings:
            self._fit_external(copy, rng)
        self._record_warnings(caught_warnings)
        if self.ranks_by_curves:
            self._restriction_grid = _make_integration_grid(train)

    def _copy_outcomes(self, outcomes: Outcomes) -> Outcomes:
        return replace(
            outcomes,
            time=outcomes.time.copy(),
            cause=outcomes.event.copy(),
            n_causes=1,
            entry_time=None if outcomes.entry_time is None else outcomes.entry_time.copy(),
        )

    def predict(self, covariates: Covariates) -> Prediction:
        """Predict each distinct row once.

        A matrix product may round differently for identical rows, which would break their tie.
        """
        _, first_rows, inverse = np.unique(
            covariates.values, axis=0, return_index=True, return_inverse=True
        )
        if len(first_rows) == len(covariates):
            return super().predict(covariates)
        distinct, inverse = super().predict(covariates.select_rows(first_rows)), inverse.ravel()
        return Prediction(
            lambda: distinct.risk[inverse], lambda t: distinct.predict_survival(t)[inverse]
        )

    def compute_scores(self, covariates: Covariates) -> Floats:
        return covariates.values

    def compute_risk(self, scores: Floats) -> Floats:
        if self.ranks_by_curves:
            return compute_restricted_mean_risk(
                lambda t: self.compute_survival(scores, t), self._restriction_grid
            )
        with self._isolate_external_call():
            risk = np.array(self._predict_external_risk(scores.copy()), dtype=np.float64)
        if risk.shape == (len(scores), 1):
            risk = risk[:, 0]
        return _check_prediction(risk, (len(scores),), "predict_risk")

    def compute_survival(self, scores: Floats, times: Floats) -> Floats:
        if not self.has_curves:
            return raise_no_curves(times)
        with self._isolate_external_call():
            raw_curves = self._predict_external_survival(scores.copy(), times.copy())
            curves = np.array(raw_curves, dtype=np.float64)
        _check_prediction(curves, (len(scores), len(times)), "predict_survival")
        if ((curves < -PROBABILITY_TOLERANCE) | (curves > 1 + PROBABILITY_TOLERANCE)).any():
            raise FitError("predict_survival returned values outside 0 to 1")
        return curves.clip(0, 1, out=curves)

    @contextlib.contextmanager
    def _isolate_external_call(self) -> Iterator[list[warnings.WarningMessage]]:
        with self._isolate_side_effects() as caught_warnings:
            try:
                yield caught_warnings
            except (FitError, NoCurvesError, MemoryError):
                raise
            except (Exception, SystemExit) as error:
                raise FitError(self._describe_error(error)) from error

    def _record_warnings(self, caught_warnings: list[warnings.WarningMessage]) -> None:
        """Store the first relevant warning as `message`. Convergence warnings clear `converged`."""
        convergence_warnings = [
            warning for warning in caught_warnings if self._is_convergence_warning(warning)
        ]
        reported = convergence_warnings or [
            warning
            for warning in caught_warnings
            if not issubclass(
                warning.category, DeprecationWarning | FutureWarning | ResourceWarning
            )
        ]
        self.converged = self.converged and not convergence_warnings
        if reported:
            self.message = get_first_line(str(reported[0].message))


def _make_integration_grid(train: SurvivalData) -> Floats:
    """Return the grid for the restricted mean. It is pickled, so it must hold no censored time.

    Step curves need the event times. Smooth curves also need points where events are sparse, so
    one evenly spaced time replaces each censored time.
    """
    censored_count = np.count_nonzero(~train.event)
    even_times = np.linspace(0, compute_restriction_time(train.time), censored_count + 2)
    return make_restriction_grid(train.time, np.concatenate([train.time[train.event], even_times]))


def select_varying_columns(covariates: Covariates) -> Ints:
    """Return the column indices that remain after dropping those that most libraries fail on.

    These are constant columns and, if no training patient has a categorical covariate's reference
    level, its first other level, which becomes the reference.
    """
    X = covariates.values
    columns = np.flatnonzero(np.ptp(X, axis=0) > 0)
    if not len(columns):
        raise FitError("every covariate is constant in the training set")
    for block in covariates.get_column_indices().values():
        present = np.intersect1d(block, columns)
        if len(present) > 1 and (X[:, present].sum(axis=1) == 1).all():
            columns = columns[columns != present[0]]
    return columns


def evaluate_step_curves(
    predict_curves: Callable[[Floats], Floats], X: Floats, step_times: Floats, times: Floats
) -> Floats:
    """Evaluate right-continuous step curves at `times`, as (patient_count, time_count).

    `predict_curves` returns the curves at all `step_times`. It is called on chunks of `X`, as the
    full matrix may not fit in memory.
    """
    last_step = np.searchsorted(step_times, times, side="right") - 1
    chunks = [
        predict_curves(X[rows])[:, last_step] for rows in make_chunk_slices(len(X), len(step_times))
    ]
    return np.where(last_step < 0, 1.0, np.concatenate(chunks))


def _check_prediction(values: Floats, shape: tuple[int, ...], source: str) -> Floats:
    if values.shape != shape:
        raise FitError(f"{source} returned shape {values.shape}, not {shape}")
    if not np.isfinite(values).all():
        raise FitError(f"{source} returned missing or infinite values")
    return values


def resolve_class_name(kind: str, name: str, names: Iterable[str]) -> str:
    """Return the member of `names` that equals `name`, ignoring case."""
    spellings = {valid_name.casefold(): valid_name for valid_name in names}
    if name.casefold() not in spellings:
        raise InputError(describe_unknown_name(kind, name, spellings.values()))
    return spellings[name.casefold()]


def check_constructor_arguments(model_class: type, arguments: Mapping[str, Any]) -> None:
    """Reject unknown `arguments`. A constructor with **kwargs also accepts its parent's."""
    valid_names: list[str] = []
    for ancestor in model_class.__mro__[:-1]:
        parameters = inspect.signature(ancestor).parameters.values()
        valid_names += [
            parameter.name
            for parameter in parameters
            if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        ]
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
            break
    for name in arguments:
        if name not in valid_names:
            raise SettingError(
                describe_unknown_name(f"{model_class.__name__} option", name, valid_names),
                "options",
                name,
            )
