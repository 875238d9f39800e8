"""A survival tree that partitions patients into strata with a common censoring distribution.

In each node, M is a patient's martingale residual for censoring and Λ their Nelson–Aalen cumulative
hazard. Features x are selected forwards by the score statistic Σ x M, and the node is split at the
median of their one-step Cox predictor. Refitting in every node follows interactions, and hazards
that are not proportional. Before that, a feature's tail in which nobody is followed to the end
becomes a stratum of its own, as the late entrants do under administrative censoring.
"""

from collections.abc import Sequence
from statistics import NormalDist
from typing import Literal, NamedTuple

import numpy as np

from nnsurv_sim.core.data import Bools, Floats, Ints

ROOT_ALPHA, NODE_ALPHA = 0.001, 0.05
"""Significance levels, divided among the features. If the root's test fails, there is no tree."""
MIN_STRATUM_SIZE, MAX_DEPTH = 25, 8
MAX_FEATURES, MAX_SELECTED_FEATURES = 60, 8


class Feature(NamedTuple):
    """A function of one column's centred ranks, so that its units and sign do not matter."""

    column: int
    kind: Literal["rank", "squared_rank", "is_missing"]
    sorted_values: Floats

    def evaluate(self, columns: Floats) -> Floats:
        x, reference = columns[:, self.column], self.sorted_values
        if self.kind == "is_missing":
            return np.isnan(x).astype(float)
        rank = reference.searchsorted(x) + reference.searchsorted(x, "right") - len(reference)
        scaled = np.where(np.isnan(x), 0, rank / len(reference))
        return scaled if self.kind == "rank" else scaled**2


def list_features(columns: Floats) -> list[Feature]:
    """Return the non-constant features of `columns`, of shape (patient_count, column_count)."""
    features = []
    for j, x in enumerate(columns.T):
        values = np.sort(x[~np.isnan(x)])
        step_count = np.count_nonzero(np.diff(values))
        features += [Feature(j, "rank", values)] * bool(step_count > 0)
        features += [Feature(j, "squared_rank", values)] * bool(step_count > 1)
        features += [Feature(j, "is_missing", values)] * (0 < len(values) < len(x))
    return features


def evaluate_features(features: Sequence[Feature], columns: Floats) -> Floats:
    values = np.array([feature.evaluate(columns) for feature in features])
    return values.reshape(len(features), len(columns)).T


class _Split(NamedTuple):
    coefficients: Floats
    threshold: float
    below: "_Split | int"
    above: "_Split | int"
    """A further split, or a stratum's index."""


class CensoringTree:
    def __init__(
        self,
        features: Sequence[Feature],
        values: Floats,
        time: Floats,
        censored: Bools,
        min_follow_up: float,
    ) -> None:
        """Grow the tree. `values` are `features` evaluated for the patients of `time`.

        Only censoring before `min_follow_up` counts.
        """
        self.stratum_count, self._min_follow_up = 0, min_follow_up
        censored = censored & (time < min_follow_up)
        self._critical_values = [
            NormalDist().inv_cdf(alpha / (2 * max(len(features), 1))) ** 2
            for alpha in (ROOT_ALPHA, NODE_ALPHA)
        ]
        residual, hazard = _compute_residuals(time, censored)
        statistics = _test_features(_centre(values, hazard), residual, hazard)
        kept = np.argsort(-statistics, kind="stable")[:MAX_FEATURES]
        self._features = [features[j] for j in kept]
        self._root = self._grow(values[:, kept], time, censored, None, 0)
        self.columns = list(
            dict.fromkeys(
                features[j].column for j in kept if statistics[j] > self._critical_values[0]
            )
        )
        """The columns on which censoring depends in the whole sample, the strongest first."""

    def assign_strata(self, columns: Floats) -> Ints:
        values = evaluate_features(self._features, columns)
        stratum, pending = np.zeros(len(values), np.int64), [(self._root, np.arange(len(values)))]
        while pending:
            node, rows = pending.pop()
            if isinstance(node, int):
                stratum[rows] = node
            else:
                is_above = values[rows] @ node.coefficients > node.threshold
                pending += [(node.below, rows[~is_above]), (node.above, rows[is_above])]
        return stratum

    def _grow(
        self, values: Floats, time: Floats, censored: Bools, parent: Floats | None, depth: int
    ) -> _Split | int:
        """Split by the node's own predictor or, once more, by the coefficients of its `parent`.

        That last split removes most of the dependence that is too weak to detect in the node.
        """
        if len(time) >= 2 * MIN_STRATUM_SIZE and depth < MAX_DEPTH and censored.any():
            candidates = np.eye(values.shape[1])
            if parent is not None:
                candidates = np.column_stack([parent, candidates])
            critical_value = self._critical_values[min(depth, 1)]
            selected = _fit_predictor(values @ candidates, time, censored, critical_value)
            own = candidates @ selected if selected.any() else None
            coefficients = parent if own is None else own
            is_followed = time >= self._min_follow_up
            if own is not None and (tail := _find_unfollowed_tail(values, is_followed, censored)):
                rows = values @ tail[0] <= tail[1]
                rest = self._grow(values[rows], time[rows], censored[rows], own, max(depth, 1))
                return _Split(*tail, rest, self._add_stratum())
            if coefficients is not None:
                predictor = values @ coefficients
                if (threshold := _find_median_threshold(predictor)) is not None:
                    below, above = (
                        self._grow(values[rows], time[rows], censored[rows], own, depth + 1)
                        for rows in (predictor <= threshold, predictor > threshold)
                    )
                    return _Split(coefficients, threshold, below, above)
        return self._add_stratum()

    def _add_stratum(self) -> int:
        self.stratum_count += 1
        return self.stratum_count - 1


def _compute_residuals(time: Floats, censored: Bools) -> tuple[Floats, Floats]:
    """Return M and Λ. A patient with an event is not at risk of a censoring at the same time."""
    index = np.unique(time, return_inverse=True)[1]
    censored_counts = np.bincount(index, censored)
    at_risk = len(time) - np.bincount(index).cumsum() + censored_counts
    cumulative = np.append(0, np.cumsum(censored_counts / np.maximum(at_risk, 1)))
    hazard = cumulative[index + censored]
    return censored - hazard, hazard


def _centre(values: Floats, hazard: Floats) -> Floats:
    return values - hazard @ values / (hazard.sum() or 1)


def _test_features(centred: Floats, residual: Floats, hazard: Floats) -> Floats:
    """Return each feature's χ² statistic.

    The larger of the model-based and the robust variance holds the level for a rare indicator.
    """
    squares = centred**2
    variance = np.maximum(hazard @ squares, residual**2 @ squares)
    return np.where(hazard @ squares > 1e-9, (residual @ centred) ** 2 / (variance + 1e-300), 0)


def _fit_predictor(values: Floats, time: Floats, censored: Bools, critical_value: float) -> Floats:
    """Return a coefficient per column of `values`; 0 for those that are not selected."""
    residual, hazard = _compute_residuals(time, censored)
    basis, transform = _centre(values, hazard), np.eye(values.shape[1])
    coefficients = np.zeros(values.shape[1])
    for _ in range(min(MAX_SELECTED_FEATURES, len(coefficients))):
        statistics = _test_features(basis, residual, hazard)
        if statistics[j := statistics.argmax()] <= critical_value:
            break
        products = (hazard * basis[:, j]) @ basis
        coefficients += transform[:, j] * (residual @ basis[:, j]) / products[j]
        # Gram–Schmidt: the next statistics are conditional on the selected features.
        basis = basis - np.outer(basis[:, j], products / products[j])
        transform = transform - np.outer(transform[:, j], products / products[j])
    return coefficients


def _find_unfollowed_tail(
    values: Floats, is_followed: Bools, censored: Bools
) -> tuple[Floats, float] | None:
    """Return the coefficients and threshold of the tail with most censored and no followed patient.

    Return None if chance can explain that count, or it is below MIN_STRATUM_SIZE.
    """
    if not is_followed.any():
        return None
    signed = np.hstack([values, -values])
    thresholds = signed[is_followed].max(axis=0) + 1e-9
    counts = (signed[censored] > thresholds).sum(axis=0)
    j, censored_fraction = counts.argmax(), censored.sum() / (censored | is_followed).sum()
    if counts[j] < MIN_STRATUM_SIZE or censored_fraction ** counts[j] > NODE_ALPHA / len(counts):
        return None
    directions = np.eye(values.shape[1])
    return np.vstack([directions, -directions])[j], float(thresholds[j])


def _find_median_threshold(predictor: Floats) -> float | None:
    """Return the cut nearest the median that leaves MIN_STRATUM_SIZE patients on either side."""
    ordered = np.sort(predictor)
    counts = np.flatnonzero(np.diff(ordered) > 1e-9) + 1
    counts = counts[np.minimum(counts, len(ordered) - counts) >= MIN_STRATUM_SIZE]
    if not len(counts):
        return None
    count = counts[np.abs(2 * counts - len(ordered)).argmin()]
    return float(ordered[count - 1 : count + 1].mean())
