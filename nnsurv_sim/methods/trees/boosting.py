"""Gradient-boosted trees in Cox's partial likelihood, on LightGBM.

The leaf count and the round count maximise the cross-validated partial likelihood.
"""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from nnsurv_sim.core.data import Covariates, Floats, Outcomes, SurvivalData
from nnsurv_sim.kernels.objectives import compute_loss
from nnsurv_sim.methods.base import Lazy, ScoringMethod, Seed, Traits
from nnsurv_sim.methods.folds import assign_folds
from nnsurv_sim.methods.objectives.faraggi_simon import FaraggiSimon
from nnsurv_sim.methods.proportional_hazards import ProportionalHazards, TiesOptions
from nnsurv_sim.methods.trees.base import CovariateScaler, LibraryOptions

FOLD_COUNT, LEAF_COUNTS = 5, (2, 6)
# Early stopping: the cross-validated loss is evaluated every ROUNDS_PER_EVALUATION rounds, until
# EARLY_STOPPING_EVALUATIONS evaluations in a row fail to improve it.
ROUNDS_PER_EVALUATION, EARLY_STOPPING_EVALUATIONS, MAX_ROUNDS = 10, 4, 3_000
# A leaf needs LEAF_EVENTS expected events, or MAX_LEAF_EVENT_FRACTION of all events if fewer.
LEAF_EVENTS, MAX_LEAF_EVENT_FRACTION = 3, 0.1

_LIGHTGBM_PARAMETERS = {
    "objective": "none",
    "extra_trees": True,  # random split points give smoother fitted functions
    "bagging_fraction": 0.6,
    "bagging_freq": 1,
    "min_data_in_leaf": 5,
    "lambda_l2": 1,
    "feature_pre_filter": False,
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "verbose": -1,
}


class BoostingOptions(TiesOptions, LibraryOptions):
    module, package = "lightgbm", "lightgbm"

    leaves: Annotated[int, Field(ge=2, le=1024)] | Literal["auto"] = "auto"
    """Leaves per tree; 2 gives an additive model. auto: 2 or 6, by cross-validation."""
    rounds: Annotated[int, Field(ge=1, le=100_000)] | Literal["auto"] = "auto"
    """Number of trees. auto: by cross-validation."""
    learning_rate: Annotated[float, Field(gt=0, le=1)] = 0.1
    """The fraction of each tree's Newton step that is taken."""


class _PartialLikelihood:
    """The negative log partial likelihood as a LightGBM objective, in the rows' original order."""

    def __init__(self, outcomes: Outcomes, options: TiesOptions) -> None:
        self._objective = FaraggiSimon(outcomes, options, np.float64)
        self._inverse_order = self._objective.order.argsort()

    def evaluate_loss(self, log_hazard: Floats) -> float:
        outputs = self._objective.pad_row(log_hazard[self._objective.order])[None]
        no_biases = np.zeros(0)
        self._gradient = np.empty_like(outputs)
        return compute_loss(self._objective.data, outputs, no_biases, self._gradient, no_biases)

    def compute_derivatives(self, log_hazard: Floats, _: Any) -> tuple[Floats, Floats]:
        self.evaluate_loss(log_hazard)
        hessian_diagonal = self._objective.get_hessian_diagonal()
        return self._gradient[0, self._inverse_order], hessian_diagonal[0, self._inverse_order]


class _Ensemble:
    def __init__(
        self, X: Floats, outcomes: Outcomes, options: TiesOptions, parameters: dict
    ) -> None:
        import lightgbm

        self.likelihood = _PartialLikelihood(outcomes, options)
        self.booster = lightgbm.Booster(parameters, lightgbm.Dataset(X, params=parameters))

    def add_trees(self, rounds: int) -> None:
        for _ in range(rounds):
            self.booster.update(fobj=self.likelihood.compute_derivatives)


class Boosting(ScoringMethod[BoostingOptions]):
    """Gradient-boosted trees in Cox's partial likelihood, cross-validated."""

    Options = BoostingOptions

    @classmethod
    def get_traits(cls, options: BoostingOptions) -> Traits:
        is_tuned = "auto" in (options.leaves, options.rounds)
        return Traits(
            "trees", "partial_likelihood", is_tuned, is_flexible=True, supports_entry=True
        )

    def fit(self, train: SurvivalData, seed: Seed) -> None:
        options, rng = self.options, np.random.default_rng(seed)
        self._scaler = CovariateScaler(train.covariates)
        X = self._scaler.transform(train.covariates).astype(float)
        leaves, rounds = options.leaves, options.rounds
        parameters = _LIGHTGBM_PARAMETERS | {
            "learning_rate": options.learning_rate,
            "min_sum_hessian_in_leaf": min(
                LEAF_EVENTS, MAX_LEAF_EVENT_FRACTION * train.event.sum()
            ),
            "seed": rng.integers(2**31),
        }
        if not X.any():  # LightGBM rejects a data set whose columns are all constant
            X = rng.random((len(X), X.shape[1]))
        if "auto" in (leaves, rounds):
            fold = assign_folds(train, FOLD_COUNT, rng)
            _, leaves, rounds = min(
                self._cross_validate(
                    X, train.outcomes, fold, parameters | {"num_leaves": leaf_count}
                )
                for leaf_count in (LEAF_COUNTS if leaves == "auto" else [leaves])
            )
        ensemble = _Ensemble(X, train.outcomes, options, parameters | {"num_leaves": leaves})
        ensemble.add_trees(int(rounds))
        self._booster = ensemble.booster.free_dataset()
        fitted = self.compute_scores(train.covariates)[:, 0]
        efron = options.ties == "efron"
        self._hazards = ProportionalHazards(train.outcomes, Lazy(fitted.view), None, efron)
        self.diagnostics.update(leaves=leaves, rounds=rounds)

    def _cross_validate(
        self, X: Floats, outcomes: Outcomes, fold: np.ndarray, parameters: dict
    ) -> tuple[float, int, int]:
        """Return (minimum cross-validated loss, leaf count, round count).

        A fold contributes the loss on all rows minus the loss on the rows outside that fold.
        """
        full_likelihood = _PartialLikelihood(outcomes, self.options)
        training_masks = fold != np.arange(fold.max() + 1)[:, None]
        ensembles = [
            _Ensemble(X[rows], outcomes.select_rows(rows), self.options, parameters)
            for rows in training_masks
        ]
        fixed_rounds = None if self.options.rounds == "auto" else self.options.rounds
        outputs = np.zeros(training_masks.shape)
        losses = list[float]()
        round_step = fixed_rounds or ROUNDS_PER_EVALUATION
        while not losses or (not fixed_rounds and len(losses) * round_step < MAX_ROUNDS):
            losses.append(0.0)
            for ensemble, rows, log_hazard in zip(ensembles, training_masks, outputs, strict=True):
                first_round = ensemble.booster.current_iteration()
                ensemble.add_trees(round_step)
                if ensemble.booster.current_iteration() > first_round:
                    log_hazard += ensemble.booster.predict(
                        X, first_round, raw_score=True, num_threads=1
                    )
                losses[-1] += full_likelihood.evaluate_loss(
                    log_hazard
                ) - ensemble.likelihood.evaluate_loss(log_hazard[rows])
            if len(losses) - np.argmin(losses) > EARLY_STOPPING_EVALUATIONS:
                break
        return min(losses), parameters["num_leaves"], (int(np.argmin(losses)) + 1) * round_step

    def compute_scores(self, covariates: Covariates) -> Floats:
        X = self._scaler.transform(covariates).astype(float)
        return np.asarray(self._booster.predict(X, raw_score=True, num_threads=1))[:, None]

    def compute_risk(self, scores: Floats) -> Floats:
        return scores[:, 0]

    def compute_survival(self, scores: Floats, times: Floats) -> Floats:
        return self._hazards.compute_survival(scores, times)
