"""What `fit` reports about a model: cross-validation, bootstrap refits and effect curves.

Every risk here is that of the event of interest within the horizon, counted from entry.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from nnsurv_sim.core.data import Floats, Ints, SurvivalData
from nnsurv_sim.core.disclosure import MIN_PATIENT_COUNT
from nnsurv_sim.core.errors import FitError, InputError
from nnsurv_sim.core.nonparametric import estimate_incidence
from nnsurv_sim.core.prediction import Prediction
from nnsurv_sim.methods.base import Method
from nnsurv_sim.methods.folds import assign_folds
from nnsurv_sim.methods.model import fit_method
from nnsurv_sim.methods.spec import MethodSpec
from nnsurv_sim.metrics.base import evaluate_metrics
from nnsurv_sim.metrics.bootstrap import compute_bootstrap_scores
from nnsurv_sim.metrics.censoring import CensoringModel
from nnsurv_sim.metrics.entry import condition_on_entry, measure_from_entry
from nnsurv_sim.metrics.evaluation_set import EvaluationSet
from nnsurv_sim.metrics.registry import get_value_range, parse_metric

METRIC_NAMES = ("harrell_c", "auc", "brier", "ipa", "observed_expected", "calibration_slope")
FOLD_COUNT, RESAMPLE_COUNT, MIN_PERCENTILE_UNITS = 10, 200, 50
MAX_RISK_GROUPS, MIN_RISK_GROUP_SIZE = 5, 4 * MIN_PATIENT_COUNT
MAX_EFFECT_COVARIATES, EFFECT_POINT_COUNT, EFFECT_PATIENT_COUNT = 24, 15, 200
MAX_EFFECT_CELLS, MAX_DISCRETE_VALUES = 1_000_000, 5


class CrossValidation(NamedTuple):
    fold_count: int
    scores: dict[str, tuple[float, float, float]]
    """By the metric's title: its value on the pooled held-out risks, and 95% confidence limits."""
    calibration: Floats
    """One row per risk group: the mean predicted risk and the observed risk."""


class Stability(NamedTuple):
    refit_count: int
    failure_count: int
    mean_absolute_change: float
    groups: Floats
    """One row per risk group: its size, then its patients' mean risk, mean 2.5th percentile over
    the refits, and mean 97.5th percentile."""


class EffectCurve(NamedTuple):
    covariate: str
    points: Floats
    """Shape (point_count, column_count): the values of the covariate's columns."""
    risks: Floats
    is_discrete: bool


@dataclass(frozen=True)
class InternalValidation:
    spec: MethodSpec
    data: SurvivalData
    horizon: float
    rng: np.random.Generator

    def predict_risks(self, method: Method, data: SurvivalData) -> Floats:
        prediction, outcomes = method.predict(data.covariates), data.outcomes
        if outcomes.entry_time is not None:
            prediction = condition_on_entry(prediction, outcomes.entry_time, outcomes.n_causes)
        return prediction.predict_incidence(np.array([self.horizon]))[:, 0]

    def cross_validate(self) -> CrossValidation:
        """Repeat the whole fit, with its imputation and tuning, in every fold."""
        data, fold = self.data, assign_folds(self.data, FOLD_COUNT, self.rng)
        if fold.min() < 0:
            raise FitError("all the events are in one group")
        risks = np.empty(len(data))
        for is_held_out in fold == np.unique(fold)[:, None]:
            method = fit_method(self.spec, data.select_rows(~is_held_out), self.rng, self.horizon)
            risks[is_held_out] = self.predict_risks(method, data.select_rows(is_held_out))
        data = replace(data, outcomes=measure_from_entry(data.outcomes))
        test = EvaluationSet(data, self.horizon, censoring=CensoringModel(data))
        prediction = Prediction(lambda: risks, lambda _: 1 - risks[:, None])
        metrics = [parse_metric(name) for name in METRIC_NAMES]
        values = evaluate_metrics(metrics, test, prediction)[0]
        resamples = compute_bootstrap_scores(metrics, test, prediction, RESAMPLE_COUNT, self.rng)
        scores, unit_count = {}, int(data.get_sampling_units().max()) + 1
        for metric in metrics:
            name, title, _ = metric.list_columns()[0]
            defined = resamples[name][~np.isnan(resamples[name])]
            low = high = np.nan
            if len(defined) >= 0.9 * RESAMPLE_COUNT:
                limits = compute_bootstrap_interval(values[name], defined, unit_count)
                low, high = limits.clip(*get_value_range(metric.name))
            scores[title] = values[name], low, high
        calibration = [
            (risks[rows].mean(), estimate_incidence(outcomes).evaluate_at(self.horizon))
            for rows in _split_into_risk_groups(risks)
            for outcomes in [data.outcomes.select_rows(rows)]
        ]
        return CrossValidation(len(np.unique(fold)), scores, np.array(calibration).reshape(-1, 2))

    def measure_stability(self, method: Method, refit_count: int) -> Stability:
        """Refit to bootstrap samples of patients or groups (Riley and Collins 2023)."""
        units, refitted = self.data.get_sampling_units(), []
        # The copies of a patient form a group, so that no inner fold tests on its training rows.
        data, unit_count, reason = replace(self.data, group=units), units.max() + 1, ""
        for _ in range(refit_count):
            counts = np.bincount(self.rng.integers(unit_count, size=unit_count), None, unit_count)
            sample = data.select_rows(np.arange(len(data)).repeat(counts[units]))
            try:
                refit = fit_method(self.spec, sample, self.rng, self.horizon)
                refitted.append(self.predict_risks(refit, data))
            except (FitError, InputError) as error:
                reason = str(error)
        if len(refitted) < 2:
            raise FitError(f"the refits failed: {reason}")
        risks = self.predict_risks(method, data)
        columns = np.vstack([risks, np.quantile(refitted, [0.025, 0.975], 0, method="hazen")])
        groups = [(len(k), *columns[:, k].mean(axis=1)) for k in _split_into_risk_groups(risks)]
        change, failure_count = float(np.abs(refitted - risks).mean()), refit_count - len(refitted)
        return Stability(refit_count, failure_count, change, np.array(groups).reshape(-1, 4))

    def generate_effect_curves(self, method: Method) -> Iterator[EffectCurve]:
        """Yield the partial dependence of the risk on the covariates most correlated with it."""
        covariates = self.data.covariates
        size = min(EFFECT_PATIENT_COUNT, MAX_EFFECT_CELLS // len(covariates.names))
        sample = self.data.select_rows(self.rng.permutation(len(self.data))[:size])
        values, risks = (
            covariates.fill_missing_values().values,
            self.predict_risks(method, self.data),
        )
        relevance = np.abs((risks - risks.mean()) @ values) / np.maximum(values.std(axis=0), 1e-9)
        blocks = covariates.get_column_indices()
        ranked = sorted(blocks, key=lambda name: -relevance[blocks[name]].max())
        for name in filter(set(ranked[:MAX_EFFECT_COVARIATES]).__contains__, blocks):
            points, is_discrete = _choose_points(covariates.values[:, blocks[name]])
            if len(points) < 2:
                continue
            trial = sample.select_rows(np.tile(np.arange(len(sample)), len(points)))
            trial.covariates.values[:, blocks[name]] = points.repeat(len(sample), axis=0)
            try:
                curve = self.predict_risks(method, trial).reshape(len(points), -1).mean(axis=1)
            except (FitError, InputError):  # such as a stratum that the cohort does not have
                continue
            yield EffectCurve(name, points, curve, is_discrete)


def compute_bootstrap_interval(estimate: float, resamples: Floats, unit_count: int) -> Floats:
    """Return 95% limits. Percentiles cover too little with few sampling units, such as centres."""
    if unit_count >= MIN_PERCENTILE_UNITS:
        return np.quantile(resamples, [0.025, 0.975])
    se = resamples.std(ddof=1) * np.sqrt(unit_count / (unit_count - 1))
    return estimate + stdtrit(unit_count - 1, 0.975) * np.array([-se, se])


def _choose_points(columns: Floats) -> tuple[Floats, bool]:
    """Return the levels that enough patients have, or a grid over the central 90% of values."""
    observed = columns[~np.isnan(columns[:, 0])]
    levels, counts = np.unique(observed[:, ::-1], axis=0, return_counts=True)
    if columns.shape[1] > 1 or len(levels) <= MAX_DISCRETE_VALUES:
        return levels[counts >= MIN_PATIENT_COUNT, ::-1], True
    tail = min(max(0.05, MIN_PATIENT_COUNT / len(observed)), 0.5)
    first, last = np.quantile(observed, [tail, 1 - tail])
    grid = np.linspace(first, last, EFFECT_POINT_COUNT)
    return np.unique(grid)[:, None], False


def _split_into_risk_groups(risks: Floats) -> list[Ints]:
    """Return the rows of equally large groups, by ascending risk."""
    group_count = min(MAX_RISK_GROUPS, len(risks) // MIN_RISK_GROUP_SIZE)
    return np.array_split(risks.argsort(), group_count) if group_count else []
