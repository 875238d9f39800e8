"""The public Python API of the methods: `make_method`, and `Model`, which validates its inputs."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from nnsurv_sim.core.data import EVENT, Covariates, Floats, Outcomes, SurvivalData
from nnsurv_sim.core.disclosure import MIN_PATIENT_COUNT, compute_concealed_range
from nnsurv_sim.core.errors import FitError, InputError, SettingError
from nnsurv_sim.core.prediction import Prediction
from nnsurv_sim.methods.base import Lazy, Method, Seed
from nnsurv_sim.methods.proportional_hazards import StrataOptions, group_rows_by_stratum
from nnsurv_sim.methods.spec import MethodSpec, read_method
from nnsurv_sim.validation import (
    FrameEncoder,
    validate_covariates,
    validate_outcomes,
    validate_times,
)


def fit_method(spec: MethodSpec, train: SurvivalData, seed: Seed, horizon: float | None) -> Method:
    """Build and fit the method of `spec`. Raise FitError if `train` has no events."""
    if not np.count_nonzero(train.outcomes.event):
        raise FitError("the training set has no events")
    spec.check_training_data(train)
    if train.outcomes.entry_time is not None and spec.wrapper_settings.ignore_entry:
        # `horizon` counts from entry, so it is dropped too.
        train, horizon = replace(train, outcomes=train.outcomes.drop_entry()), None
    method = spec.build_method(train, horizon)
    method.fit(train, seed)
    return method


class TrainingSummary(NamedTuple):
    """The domain of a fit. Its limits are those of `compute_concealed_range`."""

    covariate_limits: Floats
    last_time: float
    has_entry: bool
    patient_count: int
    first_time: float = 0.0
    strata_columns: Sequence[int] = ()
    stratum_follow_up: Floats | None = None
    """One row per stratum: its values of `strata_columns`, then its first and last time."""

    def find_follow_up_limits(self, values: Floats) -> tuple[Floats, Floats]:
        """Return the first and last time at which each row's baseline hazard was estimated.

        A row whose stratum is missing gets the narrowest limits of its possible strata.
        """
        first, last = np.full(len(values), self.first_time), np.full(len(values), self.last_time)
        if self.stratum_follow_up is not None:
            keys = values[:, list(self.strata_columns)]
            for *level, first_time, last_time in self.stratum_follow_up:
                rows = ((keys == level) | np.isnan(keys)).all(axis=1)
                first[rows] = np.maximum(first[rows], first_time)
                last[rows] = np.minimum(last[rows], last_time)
        return first, last


def summarise_training_set(train: SurvivalData, spec: MethodSpec) -> TrainingSummary:
    options, covariates = spec.options, train.covariates
    columns = options.get_strata_columns(covariates) if isinstance(options, StrataOptions) else []
    first_time, last_time = _compute_follow_up_limits(train.outcomes)
    return TrainingSummary(
        compute_concealed_range(covariates.values),
        last_time,
        train.outcomes.entry_time is not None,
        len(train),
        first_time,
        columns,
        _tabulate_stratum_follow_up(train, columns) if columns else None,
    )


def _compute_follow_up_limits(outcomes: Outcomes) -> tuple[float, float]:
    entry_time = np.zeros(len(outcomes)) if outcomes.entry_time is None else outcomes.entry_time
    limits = compute_concealed_range(np.column_stack([entry_time, outcomes.time]))
    return float(limits[0, 0]), float(limits[1, 1])


def _tabulate_stratum_follow_up(train: SurvivalData, columns: list[int]) -> Floats:
    """A stratum of fewer than MIN_PATIENT_COUNT patients gets the limits 0 and 0."""
    keys = train.covariates.values[:, columns]
    complete_rows = np.flatnonzero(~np.isnan(keys).any(axis=1))
    levels, stratum = np.unique(keys[complete_rows], axis=0, return_inverse=True)
    limits = np.zeros((len(levels), 2))
    for index, rows in enumerate(group_rows_by_stratum(stratum.ravel())):
        if len(rows) >= MIN_PATIENT_COUNT:
            outcomes = train.outcomes.select_rows(complete_rows[rows])
            limits[index] = _compute_follow_up_limits(outcomes)
    return np.hstack([levels, limits])


class Model:
    """A survival model. After `fit`, it exposes the method's attributes, such as `coef`."""

    _method: Method | None = None
    table_settings: dict[str, Any] | None = None
    """How `nnsurv-sim fit` read the training table. None after a fit in Python."""

    def __init__(self, spec: MethodSpec) -> None:
        self._spec, self.options = spec, spec.options

    def fit(
        self,
        X: Any,
        time: ArrayLike,
        event: ArrayLike,
        rng: Seed | None = None,
        *,
        entry: ArrayLike | None = None,
    ) -> Self:
        """Fit to an array or DataFrame. `rng` is a numpy Generator or a seed (default 0).

        `event` is 0 where censored, 1 for the event, and 2 or more for a competing cause.
        With `entry` (left truncation), a patient is at risk on (entry, time].
        """
        self._method = self.table_settings = None
        self._frame_columns = FrameEncoder(X) if hasattr(X, "columns") else None
        covariates, outcomes = self._read_covariates(X), validate_outcomes(time, event, entry)
        if len(covariates.values) != len(outcomes.time):
            raise InputError(f"X has {len(covariates)} rows but time has {len(outcomes)}")
        if "missing" in self._spec.wrapper_settings.model_fields_set:
            covariates = replace(covariates, may_have_missing=True)
        return self._fit_data(
            SurvivalData(covariates=covariates, outcomes=outcomes), rng or 0, None
        )

    @classmethod
    def from_data(
        cls,
        spec: MethodSpec,
        train: SurvivalData,
        seed: Seed,
        horizon: float,
        encoder: FrameEncoder,
    ) -> Self:
        """Return a model fitted to a design's table. `encoder` codes later DataFrames alike."""
        model = cls(spec)
        model._frame_columns = encoder
        return model._fit_data(train, seed, horizon)

    def _fit_data(self, train: SurvivalData, seed: Seed, horizon: float | None) -> Self:
        covariates = train.covariates
        self._columns = covariates.names, covariates.factors, covariates.may_have_missing
        self._cause_count = train.outcomes.n_causes
        if event_count := int(np.count_nonzero(train.event)):
            example = (
                covariates.fill_missing_values() if covariates.may_have_missing else covariates
            )
            self._spec.check_event_count(example, [event_count])
        self._training_summary = Lazy(partial(summarise_training_set, train, self._spec))
        self._method = fit_method(self._spec, train, seed, horizon)
        return self

    def predict_risk(self, X: Any) -> Floats:
        """Return one risk score per row; higher means an earlier event."""
        return self.make_prediction(X).risk

    def predict_survival(self, X: Any, times: ArrayLike) -> Floats:
        """Return the probability of no event of any cause, with shape (row_count, time_count)."""
        return self.make_prediction(X).predict_survival(validate_times(times))

    def predict_incidence(self, X: Any, times: ArrayLike, cause: int = EVENT) -> Floats:
        """Return the cumulative incidence of `cause`, with shape (row_count, time_count)."""
        prediction = self.make_prediction(X)
        if cause not in range(1, self._cause_count + 1):
            raise InputError(f"cause must be from 1 to {self._cause_count}, not {cause}")
        return prediction.predict_incidence(validate_times(times), cause)

    def predict_risk_interval(self, X: Any, times: ArrayLike, level: float = 0.95) -> Floats:
        """Return the lower and upper confidence limits of a Cox model's risk 1 − S.

        The shape is (2, row_count, time_count).
        """
        if not 0 < level < 1:
            raise InputError(f"level must be between 0 and 1, not {level}")
        method, covariates = self.get_method(), self._match_covariates(X)
        return method.compute_risk_interval(covariates, validate_times(times), level)

    def _read_covariates(self, X: Any) -> Covariates:
        if isinstance(X, Covariates):
            return X
        return (
            self._frame_columns.encode_frame(X)
            if self._frame_columns and hasattr(X, "columns")
            else validate_covariates(X)
        )

    def make_prediction(self, X: Any) -> Prediction:
        return self.get_method().predict(self._match_covariates(X))

    def get_method(self) -> Method:
        if self._method is None:
            raise InputError("call fit before predicting")
        return self._method

    def get_training_summary(self) -> TrainingSummary:
        return self._training_summary.value

    def get_cause_count(self) -> int:
        return self._cause_count

    def imputes_missing_values(self) -> bool:
        return self._columns[2]

    def describe_columns(self) -> dict[str, Any]:
        """Return the names of the columns of `X`, and the levels of the categorical ones."""
        if self._frame_columns:
            return {"covariates": self._frame_columns.names, "levels": self._frame_columns.levels}
        return {"covariates": self._columns[0], "levels": {}}

    def _match_covariates(self, X: Any) -> Covariates:
        """A DataFrame's columns are matched by name, and an array's by position."""
        covariates, (names, factors, imputes_missing) = self._read_covariates(X), self._columns
        if len(covariates.names) != len(names):
            raise InputError(f"X has {len(covariates.names)} columns but the fit had {len(names)}")
        if covariates.may_have_missing and not imputes_missing:
            raise InputError(
                "X has missing values but the training rows had none; "
                'make the method with missing="impute"'
            )
        return replace(covariates, names=names, factors=factors, may_have_missing=imputes_missing)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or self._method is None:
            raise AttributeError(f"no attribute {name!r}; a fit's attributes come with `fit`")
        return getattr(self._method, name)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *(dir(self._method) if self._method else ())]

    def __repr__(self) -> str:
        settings = self._spec.options, self._spec.wrapper_settings
        arguments = [
            f", {key}={value!r}"
            for section in settings
            for key, value in section
            if key in section.model_fields_set and type(section).model_fields[key].repr
        ]
        state = f"fitted to {len(self._columns[0])} columns" if self._method else "not fitted"
        return f"<{self._spec.name}{''.join(arguments)}: {state}>"


def make_method(name: str, /, **options: Any) -> Model:
    """Return an unfitted model. `options` are the keys of the method's entry in a design file."""
    return Model(_make_spec(name, **options) if options else _get_default_spec(name))


def _make_spec(name: str, /, **options: Any) -> MethodSpec:
    try:
        spec = read_method(name, options, {})
    except SettingError as error:
        raise InputError(f"{name}: {error}") from None
    if spec.traits.family == "truth":
        raise InputError(f"{name} is the data-generating model, so it needs a simulated study")
    return spec


_get_default_spec = cache(_make_spec)
