"""The figures by which studies describe a population: true C, event rate and mean follow-up."""

import math
from typing import NamedTuple

import numpy as np

from nnsurv_sim.core.columns import C_INDEX_METRIC
from nnsurv_sim.core.data import Outcomes
from nnsurv_sim.metrics.base import evaluate_metrics
from nnsurv_sim.metrics.evaluation_set import EvaluationSet
from nnsurv_sim.metrics.registry import parse_metric
from nnsurv_sim.sources.base import Source

# This many events give a rate to within 1%, as a standard error.
EVENT_COUNT = 10_000
MAX_PATIENTS, MAX_VALUES, MAX_REPLICATES = 1_000_000, 20_000_000, 200
MAX_PATIENTS_WITH_C = 100_000


class PopulationSummary(NamedTuple):
    """Events are those of interest. All but the first two fields describe the training sets."""

    true_c: float
    """Harrell's C of the true model in the test sets; NaN if there is no true model."""
    test_event_fraction: float
    event_fraction: float
    censored_fraction: float
    mean_follow_up: float
    """From entry, with left truncation."""

    @property
    def event_rate(self) -> float:
        """Events per unit of person-time."""
        return self.event_fraction / self.mean_follow_up


def summarise_population(source: Source, budget_fraction: float = 1) -> PopulationSummary:
    """Average over the first replicates of `source`. `budget_fraction` scales the work limits."""
    metric, train, test = parse_metric(C_INDEX_METRIC), [], []
    c_indices: list[float] = []
    event_count = patient_count = 0
    for number in range(1, max(math.ceil(budget_fraction * MAX_REPLICATES), 5) + 1):
        data = source.generate_replicate(number)
        train.append(_average_outcomes(data.train.outcomes))
        test.append(data.test.event.mean())
        if data.test_truth and (number - 1) * len(data.test) < MAX_PATIENTS_WITH_C:
            test_set = EvaluationSet(data.test, source.horizon, data.test_truth)
            scores, _ = evaluate_metrics([metric], test_set, data.test_truth.prediction)
            c_indices += filter(math.isfinite, scores.values())
        event_count += min(data.train.event.sum(), data.test.event.sum())
        patient_count += len(data.train) + len(data.test)
        max_patients = min(2 * MAX_PATIENTS, MAX_VALUES / len(data.train.covariates.names))
        if event_count >= EVENT_COUNT or patient_count >= budget_fraction * max_patients:
            break
    true_c = float(np.mean(c_indices)) if c_indices else math.nan
    return PopulationSummary(true_c, float(np.mean(test)), *np.mean(train, axis=0).tolist())


def _average_outcomes(outcomes: Outcomes) -> tuple[float, float, float]:
    entry_time = 0 if outcomes.entry_time is None else outcomes.entry_time
    return outcomes.event.mean(), outcomes.censored.mean(), (outcomes.time - entry_time).mean()
