"""A random survival forest of scikit-learn's extremely randomised trees.

Trees split on early and late martingale residuals, which is the log-rank score test. A patient's
hazard in each time interval is the Nelson–Aalen hazard times the ratio of observed to expected
events in the patient's leaves. The leaf size and the fraction of covariates tried per split
minimise the out-of-bag error. Averaging shrinks predictions towards the mean, so a Cox model of the
out-of-bag predictions recalibrates them.
"""

from itertools import product
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
from pydantic import Field

from nnsurv_sim.core.data import Covariates, Floats, Outcomes, SurvivalData
from nnsurv_sim.core.risk_sets import RiskSets, build_risk_sets
from nnsurv_sim.kernels.cox import fit_cox
from nnsurv_sim.kernels.linalg import compute_linear_predictor
from nnsurv_sim.methods.base import ScoringMethod, Seed, Traits
from nnsurv_sim.methods.folds import assign_folds
from nnsurv_sim.methods.proportional_hazards import BreslowBaseline
from nnsurv_sim.methods.restricted_mean import compute_restricted_mean_risk, make_restriction_grid
from nnsurv_sim.methods.trees.base import CovariateScaler, LibraryOptions, cross_fit_linear_score

if TYPE_CHECKING:
    from sklearn.tree import ExtraTreeRegressor

INTERVAL_COUNT, FOLD_COUNT = 6, 10
# Candidate leaf sizes are these multiples of (patient_count² / event_count)^(1/3).
LEAF_SIZE_FACTORS, FEATURE_FRACTIONS = (0.4, 1.0, 2.5), (0.33, 1.0)
TUNING_TREE_COUNT = 40
# Pseudo-events per leaf and interval, at the patient's overall hazard ratio.
PRIOR_EVENTS = 0.3
# Recalibration may flatten an uninformative forest, but cannot reverse its ranking.
CALIBRATION_SLOPE_BOUNDS = (0.3, 4.0)


class ForestOptions(LibraryOptions):
    module, package = "sklearn", "scikit-learn"

    trees: Annotated[int, Field(ge=1, le=10_000)] = 200
    """Number of trees averaged."""
    leaf_size: Annotated[int, Field(ge=1)] | Literal["auto"] = "auto"
    """Minimum number of patients in a leaf. auto: by out-of-bag error."""
    feature_share: Annotated[float, Field(gt=0, le=1)] | Literal["auto"] = "auto"
    """The fraction of the covariates that each split may choose from. auto: by out-of-bag error."""
    skip: bool = True
    """Whether trees may also split on the score of a ridge Cox model."""


def grow_trees(
    X: np.ndarray,
    targets: Floats,
    units: np.ndarray,
    tree_count: int,
    leaf_size: int,
    feature_fraction: float,
    rng: np.random.Generator,
) -> list[tuple["ExtraTreeRegressor", Floats]]:
    """Return (tree, bootstrap weight of each row) pairs. The bootstrap resamples whole `units`."""
    from sklearn import config_context
    from sklearn.tree import ExtraTreeRegressor

    forest = []
    unit_count = units.max() + 1
    random_state = np.random.RandomState(rng.integers(2**31))
    with config_context(skip_parameter_validation=True):
        for _ in range(tree_count):
            weights = (
                np.bincount(rng.integers(unit_count, size=unit_count), minlength=unit_count)[units]
                * 1.0
            )
            tree = ExtraTreeRegressor(
                min_samples_leaf=leaf_size, max_features=feature_fraction, random_state=random_state
            )
            forest.append((tree.fit(X, targets, weights, check_input=False), weights))
    return forest


def compute_out_of_bag_error(
    forest: list[tuple["ExtraTreeRegressor", Floats]], X: np.ndarray, targets: Floats
) -> float:
    """Return the out-of-bag squared error on the first target, for an infinite forest.

    Only products of different trees' errors are summed. This removes the variance due to the small
    tree count, which would favour large leaves.
    """
    is_out_of_bag = np.array([weights == 0 for _, weights in forest])
    errors = (
        np.array([tree.predict(X, check_input=False)[:, 0] for tree, _ in forest]) - targets[:, 0]
    )
    tree_counts, errors = is_out_of_bag.sum(axis=0), errors * is_out_of_bag
    products = errors.sum(axis=0) ** 2 - (errors**2).sum(axis=0)
    return float((products / np.maximum(tree_counts * (tree_counts - 1), 1)).sum())


def _compute_tie_corrections(risk_sets: RiskSets) -> Floats:
    """Return, by row, the part of the null hazard at a tied event's time that the patient escapes.

    By Efron's rule, each of the tied events is at risk with weight 1 − φ in each of their steps.
    """
    _, last, fraction = risk_sets.find_ties()
    steps = 1 / risk_sets.count_at_risk()[risk_sets.event]
    corrections = np.zeros(len(risk_sets.order))
    corrections[risk_sets.order[risk_sets.event]] = np.bincount(last, fraction * steps)[last]
    return corrections


class Forest(ScoringMethod[ForestOptions]):
    """A random survival forest, tuned out of bag."""

    Options = ForestOptions

    @classmethod
    def get_traits(cls, options: ForestOptions) -> Traits:
        is_tuned = "auto" in (options.leaf_size, options.feature_share)
        return Traits("trees", is_tuned=is_tuned, is_flexible=True, supports_entry=True)

    def fit(self, train: SurvivalData, seed: Seed) -> None:
        rng, patient_count = np.random.default_rng(seed), len(train)
        self._scaler = CovariateScaler(train.covariates)
        risk_sets = build_risk_sets(train.outcomes)
        self._baseline = BreslowBaseline.fit(risk_sets, np.zeros(patient_count))
        self._restriction_grid = make_restriction_grid(train.time, train.time[train.event])
        hazard = self._compute_null_hazard(train.time)
        tie_corrections = _compute_tie_corrections(risk_sets)
        quantiles = np.arange(1, INTERVAL_COUNT + 1) / INTERVAL_COUNT
        # With ties a step is large, and a cut must not separate its hazard from its events.
        interpolation: Literal["lower", "linear"] = "lower" if tie_corrections.any() else "linear"
        self._cuts = np.r_[0, np.quantile(hazard[train.event], quantiles, method=interpolation)]
        expected = self._split_hazard_by_interval(hazard - tie_corrections)
        if (entry := train.outcomes.entry_time) is not None:
            expected -= self._split_hazard_by_interval(self._compute_null_hazard(entry))
        interval = self._cuts[1:].searchsorted(hazard).clip(max=INTERVAL_COUNT - 1)
        events = train.event[:, None] & (interval[:, None] == np.arange(INTERVAL_COUNT))
        residuals = (events - expected).reshape(patient_count, 2, -1).sum(axis=2)
        targets = np.column_stack([residuals.sum(axis=1), np.diff(residuals)[:, 0] / 2])
        X, units = self._make_training_inputs(train, rng), train.get_sampling_units()

        def grow_forest(
            tree_count: int, settings: tuple[int, float]
        ) -> list[tuple["ExtraTreeRegressor", Floats]]:
            return grow_trees(
                X, targets, units, tree_count, *settings, np.random.default_rng(common_seed)
            )

        common_seed = rng.integers(2**31)
        grid = self._make_tuning_grid(patient_count * patient_count / train.event.sum())
        best = grid[0]
        if len(grid) > 1:
            best = min(
                grid,
                key=lambda candidate: compute_out_of_bag_error(
                    grow_forest(TUNING_TREE_COUNT, candidate), X, targets
                ),
            )
        self._leaf_size = best[0]
        self.diagnostics.update(leaf_size=best[0], feature_share=best[1])
        out_of_bag = self._store_leaf_means(
            grow_forest(self.options.trees, best), X, np.c_[events, expected]
        )
        self._fit_recalibration(out_of_bag, train.outcomes, events, expected)

    def _store_leaf_means(
        self, forest: list[tuple["ExtraTreeRegressor", Floats]], X: np.ndarray, counts: Floats
    ) -> Floats:
        """Store each leaf's mean `counts`, and return each patient's out-of-bag mean.

        `counts` has one row per patient: observed events per interval, then expected events per
        interval. The out-of-bag mean excludes the patient's own row.
        """
        self._trees, sums, tree_counts = [], np.zeros_like(counts), np.zeros(len(X))
        for tree, weights in forest:
            leaf, (out_of_bag,) = tree.apply(X, check_input=False), np.nonzero(weights == 0)
            totals = np.column_stack([np.bincount(leaf, column) for column in counts.T])
            sizes = np.bincount(leaf)[:, None]
            self._trees.append((tree, (totals / np.maximum(sizes, 1)).astype(np.float32)))
            sums[out_of_bag] += (totals[leaf[out_of_bag]] - counts[out_of_bag]) / (
                sizes[leaf[out_of_bag]] - 1
            )
            tree_counts[out_of_bag] += 1
        return sums / np.maximum(tree_counts, 1)[:, None]

    def _fit_recalibration(
        self, out_of_bag: Floats, outcomes: Outcomes, events: np.ndarray, expected: Floats
    ) -> None:
        """Estimate the calibration slope of the log hazard ratio, then a factor per interval."""
        self._calibration_slope, self._interval_factors = 1.0, np.ones(INTERVAL_COUNT)
        log_ratio = np.log(self._compute_overall_ratio(out_of_bag))
        cox = fit_cox(log_ratio, build_risk_sets(outcomes))
        if cox.converged and cox.df:
            self._calibration_slope = float(np.clip(cox.coef[0], *CALIBRATION_SLOPE_BOUNDS))
        predicted = (self._compute_hazard_ratios(out_of_bag) * expected).sum(axis=0)
        self._interval_factors = (events.sum(axis=0) + PRIOR_EVENTS) / (predicted + PRIOR_EVENTS)

    def _compute_overall_ratio(self, counts: Floats) -> Floats:
        """Return the ratio of observed to expected events over all intervals, as a column."""
        events, expected = counts.reshape(-1, 2, INTERVAL_COUNT, 1).sum(axis=2).swapaxes(0, 1)
        prior = PRIOR_EVENTS / INTERVAL_COUNT / self._leaf_size
        return (events + prior) / (expected + prior)

    def _compute_hazard_ratios(self, counts: Floats) -> Floats:
        events, expected = np.hsplit(counts * self._leaf_size, 2)
        overall = self._compute_overall_ratio(counts)
        ratios = (events + PRIOR_EVENTS * overall) / (expected + PRIOR_EVENTS)
        return ratios * overall ** (self._calibration_slope - 1) * self._interval_factors

    def _make_tuning_grid(self, scale: float) -> list[tuple[int, float]]:
        leaf_size, fraction = self.options.leaf_size, self.options.feature_share
        leaf_sizes = (
            [max(round(factor * scale ** (1 / 3)), 1) for factor in LEAF_SIZE_FACTORS]
            if leaf_size == "auto"
            else [leaf_size]
        )
        return list(product(leaf_sizes, FEATURE_FRACTIONS if fraction == "auto" else [fraction]))

    def _make_training_inputs(self, train: SurvivalData, rng: np.random.Generator) -> np.ndarray:
        X = self._scaler.transform(train.covariates)
        if not self.options.skip:
            return X
        fold = assign_folds(train, FOLD_COUNT, rng)
        self._coef, score = cross_fit_linear_score(X.astype(float), train.outcomes, fold)
        return np.column_stack([X, score.astype(np.float32)])

    def _compute_null_hazard(self, times: Floats) -> Floats:
        return self._baseline.compute_cumulative_hazard(np.zeros(1), times)[0]

    def _split_hazard_by_interval(self, hazard: Floats) -> Floats:
        """Return the part of each cumulative hazard in each interval, one row per value."""
        return (hazard[:, None] - self._cuts[:-1]).clip(0, np.diff(self._cuts))

    def compute_scores(self, covariates: Covariates) -> Floats:
        """Return the hazard ratios, with shape (patient_count, INTERVAL_COUNT)."""
        X = self._scaler.transform(covariates)
        sums = np.zeros((len(covariates), 2 * INTERVAL_COUNT))
        if self.options.skip:
            X = np.column_stack(
                [X, compute_linear_predictor(X.astype(float), self._coef).astype(X.dtype)]
            )
        for tree, leaf_means in self._trees:
            sums += leaf_means[tree.apply(X, check_input=False)]
        return self._compute_hazard_ratios(sums / len(self._trees))

    def compute_risk(self, scores: Floats) -> Floats:
        return compute_restricted_mean_risk(
            lambda times: self.compute_survival(scores, times), self._restriction_grid
        )

    def compute_survival(self, scores: Floats, times: Floats) -> Floats:
        null_hazard = self._split_hazard_by_interval(self._compute_null_hazard(times))
        return np.exp(-np.einsum("nk,tk->nt", scores, null_hazard))
