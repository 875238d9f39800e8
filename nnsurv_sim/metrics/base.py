"""The base classes of metrics, and their evaluation on a test set."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, PositiveFloat, field_validator, model_validator

from nnsurv_sim.core.data import Covariates, Floats, Ints
from nnsurv_sim.core.errors import FitError, SettingError
from nnsurv_sim.core.plugins import describe_exception
from nnsurv_sim.core.prediction import NoCurvesError, Prediction, make_chunk_slices
from nnsurv_sim.core.settings import Settings
from nnsurv_sim.metrics.evaluation_set import EvaluationSet, UndefinedMetricError

Optimum = Literal["high", "low"] | float
"""Whether high or low values are better, or the ideal value."""
Score = float | UndefinedMetricError

UNBOUNDED = (-math.inf, math.inf)
PROBABILITY_CLIP = 1e-6  # keeps the cloglog of a risk finite
INTEGRATION_STEP_COUNT = 100
"""Means over time use the midpoint rule with this many equal steps."""
MAX_VALUES_PER_CHUNK = (
    1_000_000  # larger arrays are newly allocated by the OS each time, which is slow
)


class Column(NamedTuple):
    """One of a metric's columns in the result tables."""

    name: str
    title: str
    time: float | None = None
    """The evaluation time. None means the scenario's horizon, or that the metric has no time."""


class FittedModel(NamedTuple):
    """What a user's metric may use besides the prediction for the test set."""

    method: Any
    """None for the true model."""
    predict: Callable[[Covariates, Ints], Prediction]
    """Predicts from other covariates, and the indices of the test patients they belong to."""


class Metric(Settings):
    """A performance measure. Its fields are its options; its docstring is its help text."""

    name: ClassVar[str]
    title: ClassVar[str]
    best: ClassVar[Optimum]
    value_range: ClassVar[tuple[float, float]]
    """The minimum and maximum possible values. Confidence intervals are truncated to them."""
    category: ClassVar[Literal["discrimination", "calibration", "overall", "decisions", "other"]]
    has_horizon: ClassVar[bool] = False
    needs_follow_up: ClassVar[bool] = False
    """The metric is undefined at a time after the end of follow-up."""
    uses_censoring_weights: ClassVar[bool] = False
    needs_curves: ClassVar[bool] = False
    needs_truth: ClassVar[bool] = False
    allows_causes: ClassVar[bool] = True
    is_distance: ClassVar[bool] = False
    """The metric is the magnitude of a noisy estimate, so it is biased upwards in a small test set.
    """
    is_external: ClassVar[bool] = False

    def list_columns(self) -> list[Column]:
        return [Column(self.name, self.title)]

    def select_column(self, column: str) -> Self:
        """Return a copy of the metric that computes only `column`."""
        return self

    def get_optimum(self) -> Optimum:
        return self.best

    def to_entry(self) -> dict[str, Any]:
        """Return the metric as an entry of `metrics`, with every default filled in."""
        return {"metric": self.name, **self.model_dump(mode="json")}

    def get_fingerprint(self) -> dict[str, Any]:
        return self.to_entry()

    def list_files(self) -> list[Path]:
        return []

    def bind_fit(self, fit: FittedModel) -> Self:
        """Return the metric that scores `fit`. A built-in metric needs only its prediction."""
        return self

    @abstractmethod
    def compute_scores(self, test: EvaluationSet, prediction: Prediction) -> Sequence[Score]:
        """Return one value per column. Raise UndefinedMetricError if no column has a value.

        `prediction` is on the time scale of `test.outcomes`: `evaluate_metrics` ensures that.
        """

    def compute_curves(self, test: EvaluationSet, prediction: Prediction) -> dict[str, Floats]:
        """Return the data of this metric's figures, keyed by figure name."""
        return {}


class MetricUpToHorizon(Metric):
    has_horizon = True

    horizon: PositiveFloat | None = None
    """Default: the scenario's horizon. A value is appended to the metric's name in the tables."""

    def list_columns(self) -> list[Column]:
        return [make_column_at(Column(self.name, self.title), self.horizon)]

    def get_horizon(self, test: EvaluationSet) -> float:
        return self.horizon or test.horizon

    def make_midpoint_chunks(self, test: EvaluationSet) -> list[Floats]:
        """Return the midpoint rule's times from 0 to the horizon, in chunks that bound memory."""
        times = (np.arange(INTEGRATION_STEP_COUNT) + 0.5) * (
            self.get_horizon(test) / INTEGRATION_STEP_COUNT
        )
        return [
            times[chunk]
            for chunk in make_chunk_slices(INTEGRATION_STEP_COUNT, len(test), MAX_VALUES_PER_CHUNK)
        ]


class MetricAtTimes(Metric):
    """A metric of each patient's predicted risk (cumulative incidence) by given times."""

    has_horizon = needs_follow_up = needs_curves = uses_censoring_weights = True

    times: Annotated[tuple[PositiveFloat, ...], Field(max_length=100)] = ()
    """Each gives a column, as brier_5 does. Default: one column, at the scenario's horizon."""

    @model_validator(mode="wrap")
    @classmethod
    def _convert_horizon_to_times(cls, raw_settings: Any, validate: Any) -> Any:
        if isinstance(raw_settings, dict) and "horizon" in raw_settings:
            if "times" in raw_settings:
                raise SettingError("give `times` or `horizon`, not both", "horizon")
            raw_settings = {
                "times" if key == "horizon" else key: value for key, value in raw_settings.items()
            }
        return validate(raw_settings)

    @field_validator("times")
    @classmethod
    def _sort_times(cls, times: tuple[float, ...]) -> tuple[float, ...]:
        return tuple(sorted(set(times)))

    def list_columns_per_time(self) -> list[Column]:
        return [Column(self.name, self.title)]

    def list_columns(self) -> list[Column]:
        times = self.times or (None,)
        return [
            make_column_at(column, time)
            for time in times
            for column in self.list_columns_per_time()
        ]

    def select_column(self, column: str) -> Self:
        [time] = (candidate.time for candidate in self.list_columns() if candidate.name == column)
        return self.model_copy(update={"times": (time,) if time else ()})

    def get_first_time(self, test: EvaluationSet) -> float:
        return self.times[0] if self.times else test.horizon

    def compute_scores(self, test: EvaluationSet, prediction: Prediction) -> list[Score]:
        scores: list[Score] = []
        for time in self.times or (test.horizon,):
            try:
                scores += self.compute_scores_at(*self.select_scored(test, prediction, time), time)
            except UndefinedMetricError as error:
                scores += [error] * len(self.list_columns_per_time())
        return scores

    def select_scored(
        self, test: EvaluationSet, prediction: Prediction, time: float
    ) -> tuple[EvaluationSet, Floats]:
        """Return the patients who are scored at `time`, and their predicted 1 − F(time)."""
        scored, rows = test.select_followable(time)
        return scored, self.predict_at(test.condition_on_entry(prediction), time)[rows]

    def predict_at(self, prediction: Prediction, time: float) -> Floats:
        return prediction.predict_incidence_complement_at(time)

    @abstractmethod
    def compute_scores_at(
        self, test: EvaluationSet, complement: Floats, time: float
    ) -> list[float]:
        """Return the values at `time`. `complement` is each patient's predicted 1 − F(time)."""


def format_positional(value: float) -> str:
    """Format without an exponent, whose sign R's read.csv would alter in a column name."""
    return np.format_float_positional(value, trim="-")


def make_column_at(column: Column, time: float | None) -> Column:
    if time is None:
        return column
    time_label = format_positional(time)
    return Column(f"{column.name}_{time_label}", f"{column.title} at time {time_label}", time)


def convert_to_loss(values: Floats, best: Optimum | str) -> Floats:
    """Transform `values` so that lower is better: negated, or as distances from the ideal value."""
    if isinstance(best, str):
        return -values if best == "high" else values
    return np.abs(values - best)


def evaluate_metrics(
    metrics: Iterable[Metric], test: EvaluationSet, prediction: Prediction
) -> tuple[dict[str, float], dict[str, str]]:
    """Return each column's value, NaN where it is undefined, and the reason for each NaN.

    An exception in one metric is recorded as its reason and does not affect the other metrics.
    """
    values, reasons, prediction = {}, {}, test.condition_on_entry(prediction)
    for metric in metrics:
        columns = [column.name for column in metric.list_columns()]
        try:
            scores = metric.compute_scores(test, prediction)
        except MemoryError:
            raise
        except (UndefinedMetricError, NoCurvesError, FitError) as error:
            scores = [UndefinedMetricError(str(error))] * len(columns)
        except (Exception, SystemExit) as error:
            scores = [UndefinedMetricError(describe_exception(error))] * len(columns)
        for column, score in zip(columns, scores, strict=True):
            if isinstance(score, UndefinedMetricError) or not math.isfinite(score):
                values[column] = math.nan
                reasons[column] = (
                    str(score) if isinstance(score, UndefinedMetricError) else f"it is {score}"
                )
            else:
                values[column] = float(score)
    return values, reasons
