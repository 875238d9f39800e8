"""The sampling variability of a metric, by a bootstrap of test patients or of their groups."""

from collections.abc import Sequence

import numpy as np

from nnsurv_sim.core.data import Floats, Ints
from nnsurv_sim.core.prediction import MAX_VALUES_IN_MEMORY, Prediction
from nnsurv_sim.metrics.base import Metric, evaluate_metrics
from nnsurv_sim.metrics.entry import ConditionalPrediction
from nnsurv_sim.metrics.evaluation_set import EvaluationSet


def compute_bootstrap_scores(
    metrics: Sequence[Metric],
    test: EvaluationSet,
    prediction: Prediction,
    resample_count: int,
    rng: np.random.Generator,
) -> dict[str, Floats]:
    """Return each column's values on `resample_count` bootstrap resamples of `test`.

    Generators in the same state give every method the same resamples.
    """
    units = test.data.get_sampling_units()
    cached_prediction = _CachedPrediction(test.condition_on_entry(prediction))
    unit_count, scores = int(units.max()) + 1, []
    for _ in range(resample_count):
        drawn_units = rng.integers(unit_count, size=unit_count)
        multiplicity = np.bincount(drawn_units, minlength=unit_count)[units]
        # Rows are ordered by time, which makes each metric's sort cheap.
        rows = test.outcomes.time_order.repeat(multiplicity[test.outcomes.time_order])
        resample = EvaluationSet(
            test.data.select_rows(rows), test.horizon, censoring=test.censoring
        )
        scores.append(evaluate_metrics(metrics, resample, cached_prediction.select_rows(rows))[0])
    return {column: np.array([values[column] for values in scores]) for column in scores[0]}


def select_test_rows(
    test: EvaluationSet, prediction: Prediction, rows: Ints
) -> tuple[EvaluationSet, Prediction]:
    """Return the evaluation set and the prediction of the patients `rows`."""
    subset = EvaluationSet(test.data.select_rows(rows), test.horizon, censoring=test.censoring)
    return subset, _CachedPrediction(test.condition_on_entry(prediction)).select_rows(rows)


class _CachedPrediction:
    """Caches the prediction at each time across resamples, up to MAX_VALUES_IN_MEMORY values."""

    def __init__(self, prediction: Prediction) -> None:
        self._prediction, self._cache = prediction, dict[float, Floats]()
        self._unconditional = None
        if isinstance(prediction, ConditionalPrediction):
            self._unconditional = _CachedPrediction(prediction.unconditional)

    def _predict_incidence_complement(self, times: Floats) -> Floats:
        new_times = [time for time in times.tolist() if time not in self._cache]
        computed = {}
        if new_times:
            new_curves = self._prediction.predict_incidence_complement(np.array(new_times))
            computed = dict(zip(new_times, new_curves.T, strict=True))
        curves = np.array(
            [computed[t] if t in computed else self._cache[t] for t in times.tolist()]
        ).T
        if (len(self._cache) + len(computed)) * len(curves) <= MAX_VALUES_IN_MEMORY:
            self._cache |= computed
        return curves

    def select_rows(self, rows: Ints) -> Prediction:
        prediction = self._prediction
        selected = Prediction(
            lambda: prediction.risk[rows],
            lambda times: prediction.predict_survival(times)[rows],
            lambda times, cause: prediction.predict_incidence(times, cause)[rows],
            lambda times: self._predict_incidence_complement(times)[rows],
        )
        if self._unconditional:
            return ConditionalPrediction(self._unconditional.select_rows(rows), selected)
        return selected
