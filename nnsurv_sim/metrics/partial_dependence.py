"""Partial dependence and permutation importance of each covariate.

Partial dependence is the mean predicted risk by the horizon when the covariate is set to one value
for every test patient. Importance is on the scale η = cloglog risk, on which proportional hazards
are additive. With ' marking a covariate that is permuted between patients, it is

    for a covariate   SD(η − η_j') / √2        which is |b| SD(x) for a term b·x
    for a pair        SD(η − η_j' − η_k' + η_j'k') / 2        which is 0 without interaction

With competing risks, a pair's η is the event's log cause-specific cumulative hazard, if the model
has one. A difference omits the patients for whom one of its risks is within rounding error of
0 or 1.
"""

from collections.abc import Callable
from itertools import combinations, compress

import numpy as np

from nnsurv_sim.core.data import Covariates, Floats, Ints, Outcomes
from nnsurv_sim.core.prediction import Prediction, make_chunk_slices
from nnsurv_sim.metrics.entry import condition_on_entry

MAX_COVARIATES, MAX_INTERACTION_COVARIATES = 200, 6
MAX_DISCRETE_VALUES, GRID_STEP_COUNT, GRID_TAIL_FRACTION = 8, 10, 0.025
MIN_PATIENTS, IMPORTANCE_PATIENT_COUNT = 20, 150
MIN_RISK, MIN_COMPLEMENT = 1e-8, 1e-250

Grid = dict[str, list[float] | list[str]]
"""For each covariate, the values to evaluate, or the levels of a categorical one."""
_Change = tuple[list[int], Floats]
"""The indices of some columns, and their new values."""
Predict = Callable[[Covariates, Ints], Prediction]
"""Predicts from modified covariates and the indices of the test patients they belong to."""


def make_partial_dependence_grid(
    covariates: Covariates, reference_levels: dict[str, str], min_count: int = 0
) -> Grid:
    """Return each covariate's distinct values, or round numbers over its central range.

    `reference_levels` gives the level of each categorical covariate that has no indicator column.
    A value or level needs `min_count` rows, and as many lie beyond each end of a range.
    """
    grid: Grid = {}
    for name, columns in list(covariates.get_column_indices().items())[:MAX_COVARIATES]:
        if name in covariates.factors:
            levels = [column.removeprefix(f"{name}_") for column in covariates.factors[name]]
            is_common = count_levels(covariates, name) >= min_count
            levels = list(compress([reference_levels[name], *levels], is_common))
            grid |= {name: levels} if len(levels) > (min_count > 0) else {}
            continue
        x = covariates.values[:, columns[0]]
        values, counts = np.unique(x := x[~np.isnan(x)], return_counts=True)
        if min_count:
            values = _make_disclosable_grid(x, values, counts, min_count)
        elif len(values) > MAX_DISCRETE_VALUES or (len(values) > 2 and counts.min() < 2):
            low, high = np.quantile(x, [GRID_TAIL_FRACTION, 1 - GRID_TAIL_FRACTION])
            values = _make_round_grid(low, high, values)
        if len(values) > 1:
            grid[name] = values.tolist()
    return grid


def count_levels(covariates: Covariates, name: str) -> Floats:
    """Return the number of rows at each level of a categorical covariate, the reference first."""
    indicators = covariates.values[:, covariates.get_column_indices()[name]]
    return np.nansum(np.c_[1 - indicators.sum(axis=1), indicators], axis=0)


def _make_disclosable_grid(x: Floats, values: Floats, counts: Ints, min_count: int) -> Floats:
    if len(values) > MAX_DISCRETE_VALUES and len(x) > 2 * min_count:
        limits = np.sort(x)[[min_count - 1, -min_count]]
        low, high = np.quantile(x, [GRID_TAIL_FRACTION, 1 - GRID_TAIL_FRACTION]).clip(*limits)
        low, high = (low, high) if high > low else limits
        if high > low:
            return _make_round_grid(low, high, values)
    return values[counts >= min_count]


def _make_round_grid(low: float, high: float, values: Floats) -> Floats:
    low, high = (low, high) if high > low else values[[0, -1]]
    target_step = (high - low) / GRID_STEP_COUNT
    digits = -int(np.floor(np.log10(target_step)))
    steps = np.array([1, 2, 2.5, 4, 5, 10]) * 10.0**-digits
    step = steps[np.abs(np.log(steps / target_step)).argmin()]
    if not (values % 1).any():
        step = max(np.floor(step), 1)
    multiples = np.arange(np.ceil(low / step), np.floor(high / step) + 1)
    return (multiples * step).round(digits + 1) + 0.0  # adding 0 turns −0 into 0


def condition_on_median_entry(predict: Predict, outcomes: Outcomes) -> Predict:
    """With left truncation, predict for every patient from the median entry time of `outcomes`."""
    if outcomes.entry_time is None:
        return predict
    median = np.median(outcomes.entry_time)
    return lambda covariates, patients: condition_on_entry(
        predict(covariates, patients), np.full(len(patients), median), outcomes.n_causes
    )


def compute_partial_dependence(
    predict: Predict, test: Covariates, grid: Grid, horizon: float, budget: int
) -> dict[str, Floats]:
    """Return the partial dependence at each point of `grid`, from about `budget` predictions.

    The keys are `effects` (one value per point), `importance` (one per covariate) and `pairs`
    (flattened triples of two covariate indices and their interaction's importance).
    """
    indices = test.get_column_indices()
    column_blocks = [indices[name] for name in grid]

    def predict_complement(
        values: Floats, changes: list[_Change], patients: Ints, for_pairs: bool = False
    ) -> Floats:
        """Return one row per change of `values`, working in chunks that bound memory."""
        rows = []
        for chunk in make_chunk_slices(len(changes), values.size):
            matrices = np.tile(values, (len(changes[chunk]), 1, 1))
            for matrix, (columns, new_values) in zip(matrices, changes[chunk], strict=True):
                matrix[:, columns] = new_values
            stacked = test.with_values(matrices.reshape(-1, matrices.shape[-1]))
            prediction = predict(stacked, np.tile(patients, len(matrices)))
            if for_pairs and prediction.cause_specific:
                prediction = prediction.cause_specific()
            rows.append(prediction.predict_incidence_complement_at(horizon))
        return np.concatenate(rows).reshape(len(changes), -1)

    points: list[_Change] = []
    for (name, values), columns in zip(grid.items(), column_blocks, strict=True):
        codes = np.array(values)[:, None]
        if name in test.factors:
            codes = np.array([[f"{name}_{v}" == c for c in test.factors[name]] for v in values])
        points += [(columns, code) for code in codes]
    patients = _select_evenly_spaced(len(test), max(budget // len(points), MIN_PATIENTS))
    effects = 1 - predict_complement(test.values[patients], points, patients).mean(axis=1)

    patients = _select_evenly_spaced(len(test), IMPORTANCE_PATIENT_COUNT)
    original = test.values[patients]
    # A missing value is imputed from the other covariates, which would pass for an interaction.
    complete = _fill_from_other_patients(original)
    permutation = np.random.default_rng(0).permutation(len(original))

    def predict_permuted(column_sets: list[list[int]], for_pairs: bool = False) -> Floats:
        values = complete if for_pairs else original
        changes = [(columns, values[:, columns][permutation]) for columns in column_sets]
        complement = predict_complement(values, changes, patients, for_pairs)
        is_precise = (complement > MIN_COMPLEMENT) & (complement < 1 - MIN_RISK)
        return np.log(-np.log(np.where(is_precise, complement, np.nan)))

    baseline, *single_permuted = predict_permuted([[], *column_blocks])
    importance = np.array([_compute_sd(baseline - eta) for eta in single_permuted]) / np.sqrt(2)
    if complete is not original or predict(test.select_rows(patients), patients).cause_specific:
        baseline, *single_permuted = predict_permuted([[], *column_blocks], for_pairs=True)
    pairs = list(
        combinations(
            np.sort(np.argsort(-importance, kind="stable")[:MAX_INTERACTION_COVARIATES]), 2
        )
    )
    pair_permuted = (
        predict_permuted([column_blocks[j] + column_blocks[k] for j, k in pairs], for_pairs=True)
        if pairs
        else np.empty(0)
    )
    triples = [
        (j, k, _compute_sd(baseline - single_permuted[j] - single_permuted[k] + eta) / 2)
        for (j, k), eta in zip(pairs, pair_permuted, strict=True)
    ]
    return {"effects": effects, "importance": importance, "pairs": np.ravel(triples)}


def _compute_sd(differences: Floats) -> float:
    defined = differences[~np.isnan(differences)]
    return float(defined.std()) if len(defined) else 0.0


def _fill_from_other_patients(values: Floats) -> Floats:
    """Replace each NaN by an observed value of its column. Return `values` if there is none."""
    if not np.isnan(values).any():
        return values
    filled = values.copy()
    for column in filled.T:
        is_missing = np.isnan(column)
        column[is_missing] = np.resize(column[~is_missing], is_missing.sum())
    return filled


def _select_evenly_spaced(row_count: int, max_count: int) -> Ints:
    """Return at most `max_count` row indices, evenly spaced because a file may be sorted."""
    return np.arange(min(row_count, max_count)) * row_count // min(row_count, max_count)
