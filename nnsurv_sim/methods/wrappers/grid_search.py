"""The key `tune`: grid search over options, by cross-validation within the training set."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from nnsurv_sim.core.data import Covariates, Floats, SurvivalData
from nnsurv_sim.core.errors import FitError, InputError, SettingError
from nnsurv_sim.core.prediction import Prediction
from nnsurv_sim.core.settings import Settings
from nnsurv_sim.methods.base import Method, Seed, Wrapper
from nnsurv_sim.methods.folds import assign_folds
from nnsurv_sim.methods.restricted_mean import compute_restriction_time
from nnsurv_sim.metrics.base import FittedModel, Metric, convert_to_loss, evaluate_metrics
from nnsurv_sim.metrics.censoring import CensoringModel
from nnsurv_sim.metrics.entry import measure_from_entry
from nnsurv_sim.metrics.evaluation_set import EvaluationSet

MAX_CANDIDATES = 1_000


class GridSettings(Settings):
    tune: dict[str, Annotated[tuple[Any, ...], Field(min_length=1)]] = {}  # noqa: RUF012
    """The values to try for each option. A dot selects a nested key, as in options.alpha."""
    tune_by: Any = "harrell_c"
    """The metric that selects among them. In a study, the default is its `judge_by`."""
    folds: int = Field(5, ge=2, le=100)

    @model_validator(mode="after")
    def _check_grid(self) -> Self:
        if (candidate_count := math.prod(map(len, self.tune.values()))) > MAX_CANDIDATES:
            raise SettingError(
                f"has {candidate_count:,} combinations; the limit is {MAX_CANDIDATES:,}", "tune"
            )
        for key in ("tune_by", "folds"):
            if key in self.model_fields_set and not self.tune:
                raise SettingError("applies only with `tune`", key)
        return self

    def generate_combinations(self, fixed_options: dict[str, Any]) -> Iterator[tuple[dict, dict]]:
        """Yield each combination of tuned values, and `fixed_options` updated with it."""
        for values in product(*self.tune.values()):
            combination, options = dict(zip(self.tune, values, strict=True)), dict(fixed_options)
            for key, value in combination.items():
                outer_key, _, inner_key = key.partition(".")
                if not isinstance(options.get(outer_key, {}), dict) and inner_key:
                    raise SettingError(f"{outer_key} has no nested keys", "tune", key)
                options[outer_key] = (
                    options.get(outer_key, {}) | {inner_key: value} if inner_key else value
                )
            yield combination, options


class Candidate(NamedTuple):
    values: dict[str, Any]
    make_method: Callable[[], Method]


class GridSearch(Wrapper[GridSettings]):
    """Selects the candidate with the best mean score over the folds, and refits it to all rows."""

    def __init__(
        self,
        settings: GridSettings,
        candidates: Sequence[Candidate],
        metric: Metric,
        horizon: float | None,
    ) -> None:
        super().__init__(settings)
        self._candidates, self._metric, self._horizon = candidates, metric, horizon

    def fit(self, train: SurvivalData, seed: Seed) -> None:
        rng = np.random.default_rng(seed)
        fold, common_seed = assign_folds(train, self.options.folds, rng), int(rng.integers(2**31))
        censoring = CensoringModel(train)
        horizon = self._horizon or censoring.limit_horizon(
            compute_restriction_time(measure_from_entry(train.outcomes).time)
        )
        self._failure_reason = ""
        scores = np.array(
            [
                self._score_candidates(
                    train.select_rows(fold != k),
                    EvaluationSet(train.select_rows(fold == k), horizon, censoring=censoring),
                    common_seed,
                )
                for k in range(fold.max() + 1)
            ]
        )
        # Drop folds where every score is NaN. A candidate that fails in any other fold is
        # ineligible.
        scores = scores[~np.isnan(scores).all(axis=1)]
        if not len(scores) or np.isnan(means := scores.mean(axis=0)).all():
            raise FitError(
                f"no candidate of `tune` could be scored on every fold: {self._failure_reason}"
            )
        best = self._candidates[
            int(np.nanargmin(convert_to_loss(means, self._metric.get_optimum())))
        ]
        self._candidates = ()  # releases their references to the training set
        method = best.make_method()
        method.fit(train, rng)
        self._copy_fit_status(method)
        for key, value in best.values.items():
            is_number = isinstance(value, int | float) and not isinstance(value, bool)
            self.diagnostics[key] = value if is_number else str(value)
        if failed_count := np.count_nonzero(np.isnan(means)):
            reason = self._failure_reason
            message = f"{failed_count} of {len(means)} candidates failed in a fold: {reason}"
            self.message = "; ".join(filter(None, [self.message, message]))

    def _score_candidates(
        self, train: SurvivalData, held_out: EvaluationSet, seed: int
    ) -> list[float]:
        """Return each candidate's score on `held_out`; NaN on failure, whose reason is recorded."""
        scores = []
        for candidate in self._candidates:
            try:
                (method := candidate.make_method()).fit(train, seed)
                prediction = method.predict(held_out.covariates)
                metric = self._metric.bind_fit(_describe_fit(method))
                values, reasons = evaluate_metrics([metric], held_out, prediction)
            except (FitError, InputError) as error:
                values, reasons = {"": math.nan}, {"": str(error)}
            self._failure_reason = next(iter(reasons.values()), self._failure_reason)
            scores.append(float(np.mean(list(values.values()))))
        return scores

    def predict(self, covariates: Covariates) -> Prediction:
        return self.inner.predict(covariates)

    def compute_risk_interval(self, covariates: Covariates, times: Floats, level: float) -> Floats:
        return self.inner.compute_risk_interval(covariates, times, level)


def _describe_fit(method: Method) -> FittedModel:
    return FittedModel(method, lambda covariates, _: method.predict(covariates))
