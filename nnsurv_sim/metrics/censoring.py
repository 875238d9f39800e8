"""Censoring that depends on covariates, in real data.

G(t | x) is the Kaplan–Meier estimate of censoring within the strata of a tree (censoring_tree.py).
No weight can stand for a patient who cannot be followed to t, so the estimand at t is restricted to
the *followable* patients: those with G(t | x) ≥ MIN_CENSORING_SURVIVAL, or who have almost all
had an event by the time that G falls below it.
"""

from functools import cached_property
from typing import Any

import numpy as np

from nnsurv_sim.core.data import Covariates, Floats, Ints, Outcomes, SurvivalData
from nnsurv_sim.core.disclosure import MIN_PATIENT_COUNT, is_describable
from nnsurv_sim.core.nonparametric import estimate_censoring_survival, estimate_survival
from nnsurv_sim.metrics.censoring_tree import (
    CensoringTree,
    Feature,
    evaluate_features,
    list_features,
)
from nnsurv_sim.metrics.entry import measure_from_entry

MIN_CENSORING_SURVIVAL, MAX_UNRESOLVED_FRACTION = 0.1, 0.05
MIN_FOLLOWABLE_FRACTION, HORIZON_QUANTILES = 0.75, np.arange(17, 0, -1) / 20
MAX_TREE_PATIENTS = 20_000
ENTRY_NAME = "entry time"


def find_follow_up_end(outcomes: Outcomes) -> float:
    """Return the last follow-up time; infinite without censoring, as later statuses are known."""
    time = outcomes.time
    return float(time.max(initial=0)) if len(time) == 0 or outcomes.censored.any() else np.inf


def compute_min_follow_up(times: Floats | float, follow_up_end: float) -> Floats:
    """Return the shortest follow-up that shows survival at each of `times`.

    If follow-up ends at t, nobody is followed beyond t, but those censored at t are alive.
    """
    return np.where(times == follow_up_end, times, np.nextafter(times, np.inf))


def _build_columns(covariates: Covariates, entry_time: Floats | None) -> Floats:
    """Return the covariates, each factor's reference indicator, and any entry times."""
    indices = covariates.get_column_indices()
    references = [
        1 - covariates.values[:, indices[f]].sum(axis=1) for f in _list_factors(covariates)
    ]
    entry = [] if entry_time is None else [entry_time]
    return np.column_stack([covariates.values, *references, *entry])


def _list_factors(covariates: Covariates) -> list[str]:
    return [name for name, columns in covariates.factors.items() if len(columns) > 1]


class CensoringStrata:
    """G(· | x) up to one time."""

    def __init__(
        self, tree: CensoringTree, columns: Floats, outcomes: Outcomes, time: float
    ) -> None:
        self.tree, self.follow_up_end = tree, find_follow_up_end(outcomes)
        self.stratum = tree.assign_strata(columns)
        """The stratum of each row of the table."""
        self.survival = [
            estimate_censoring_survival(outcomes.select_rows(self.stratum == k))
            for k in range(tree.stratum_count)
        ]
        self.is_followable = self.evaluate_for_survivors(time) >= MIN_CENSORING_SURVIVAL
        """By stratum."""
        for k in np.flatnonzero(~self.is_followable):
            curve = self.survival[k]
            end = curve.times[np.argmax(curve.values[1:] < MIN_CENSORING_SURVIVAL)]
            survival = estimate_survival(outcomes.select_rows(self.stratum == k)).evaluate_at(end)
            self.is_followable[k] = survival <= MAX_UNRESOLVED_FRACTION

    def assign_strata(self, covariates: Covariates, entry_time: Floats | None) -> Ints:
        return self.tree.assign_strata(_build_columns(covariates, entry_time))

    def evaluate_for_survivors(self, time: Floats | float) -> Floats:
        """Return, by stratum, the probability that survival at `time` is observed."""
        min_follow_up = compute_min_follow_up(time, self.follow_up_end)
        return np.array([curve.evaluate_before(min_follow_up) for curve in self.survival])

    def evaluate_before(self, times: Floats, stratum: Ints) -> Floats:
        """Return G(T− | x) for patients with follow-up `times` in `stratum`."""
        values = np.empty(len(times))
        for k, curve in enumerate(self.survival):
            values[stratum == k] = curve.evaluate_before(times[stratum == k])
        return values


class CensoringModel:
    """The censoring of one table, shared by all test sets drawn from it. It is fitted lazily."""

    def __init__(self, table: SurvivalData) -> None:
        self.table = table
        self._strata: dict[float, CensoringStrata | None] = {}

    @cached_property
    def _outcomes(self) -> Outcomes:
        return measure_from_entry(self.table.outcomes)

    @cached_property
    def _columns(self) -> Floats:
        return _build_columns(self.table.covariates, self.table.outcomes.entry_time)

    @cached_property
    def _tree_sample(self) -> tuple[list[Feature], Floats, Outcomes]:
        rows = self._outcomes.time_order[:: -(-len(self.table) // MAX_TREE_PATIENTS)]
        features = list_features(columns := self._columns[rows])
        return features, evaluate_features(features, columns), self._outcomes.select_rows(rows)

    def stratify(self, time: float) -> CensoringStrata | None:
        """Return G(· | x) up to `time`, or None if censoring until then is independent of x."""
        if time not in self._strata:
            self._strata[time] = self._fit_strata(time)
        return self._strata[time]

    def _fit_strata(self, time: float) -> CensoringStrata | None:
        if not self._outcomes.censored.any():
            return None
        features, values, outcomes = self._tree_sample
        min_follow_up = compute_min_follow_up(time, find_follow_up_end(self._outcomes))
        tree = CensoringTree(
            features, values, outcomes.time, outcomes.censored, float(min_follow_up)
        )
        if tree.stratum_count == 1:
            return None
        return CensoringStrata(tree, self._columns, self._outcomes, time)

    def limit_horizon(self, horizon: float) -> float:
        """Return `horizon`, or the last earlier quantile to which most patients are followable."""
        quantiles = np.quantile(self._outcomes.time, HORIZON_QUANTILES)
        earlier = [float(f"{time:.2g}") for time in quantiles if time > 0]
        for time in [horizon, *(time for time in earlier if time < horizon)]:
            strata = self.stratify(time)
            if not strata or strata.is_followable[strata.stratum].mean() >= MIN_FOLLOWABLE_FRACTION:
                break
        return time

    def summarise_followable(self, time: float) -> dict[str, Any] | None:
        """Return who is scored at `time`, for the plan; None if censoring is independent.

        `means` compares the followable with the other patients, in the column that predicts
        censoring best.
        """
        if not (strata := self.stratify(time)):
            return None
        covariates, is_kept = self.table.covariates, strata.is_followable[strata.stratum]
        owners = {j: name for name, js in covariates.get_column_indices().items() for j in js}
        names = [*map(owners.get, range(len(owners))), *_list_factors(covariates), ENTRY_NAME]
        summary = {
            "time": time,
            "covariates": list(dict.fromkeys(names[j] for j in strata.tree.columns)),
            "proportion": round(float(is_kept.mean()), 2),
            "is_restricted": not is_kept.all(),
        }
        j = strata.tree.columns[0]
        samples = [
            x[~np.isnan(x)] for x in (self._columns[rows, j] for rows in (is_kept, ~is_kept))
        ]
        if all(
            len(x) >= MIN_PATIENT_COUNT and (is_describable(x) or not np.ptp(x)) for x in samples
        ):
            name = covariates.names[j] if j < len(owners) else names[j]
            name = f"{name}'s reference level" if name in _list_factors(covariates) else name
            summary["means"] = [name, *(float(f"{x.mean():.4g}") for x in samples)]
        return summary
