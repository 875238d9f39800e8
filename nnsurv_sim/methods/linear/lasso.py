"""Cox's model under the elastic net. On covariates of SD 1 it minimises, as glmnet does,

    −loglik/n + λ (mix Σ|β| + (1 − mix) Σβ²/2)

`penalty: auto` follows a decreasing path of λ, and selects the one with the highest cross-validated
partial likelihood. That is Verweij and van Houwelingen's: a fold contributes the log likelihood of
all patients minus that of the other folds.
"""

import math
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from nnsurv_sim.core.data import Covariates, Floats, Ints, Outcomes, SurvivalData
from nnsurv_sim.kernels.lasso import compute_linear_loss, fit_elastic_net
from nnsurv_sim.kernels.linalg import compute_linear_predictor, pad_rows
from nnsurv_sim.kernels.newton import FULL_PRECISION
from nnsurv_sim.kernels.preprocessing import standardise_features
from nnsurv_sim.methods.base import Lazy, Seed, Traits
from nnsurv_sim.methods.folds import assign_folds
from nnsurv_sim.methods.linear.cox import LinearInTerms, ListedTermsOptions
from nnsurv_sim.methods.objectives.faraggi_simon import FaraggiSimon
from nnsurv_sim.methods.proportional_hazards import ProportionalHazards

FOLD_COUNT = 10
# Each λ is PATH_RATIO times the previous one. The search ends EARLY_STOPPING_STEPS past the best.
PATH_RATIO, PATH_LENGTH, EARLY_STOPPING_STEPS = 0.8, 42, 6
PATH_TOLERANCE = 0.02  # along the path, on a step's squared length in standard errors
MIN_MIX = 1e-3  # for the path's start, as no λ takes a ridge to exactly 0


class LassoOptions(ListedTermsOptions):
    penalty: Annotated[float, Field(ge=0)] | Literal["auto"] = "auto"
    """glmnet's lambda. auto: by ten-fold cross-validation."""
    mix: Annotated[float, Field(ge=0, le=1)] = 1.0
    """The lasso's fraction of the penalty, which glmnet calls alpha. 0 is a ridge."""

    def count_unpenalised_terms(self, covariates: Covariates) -> int:
        return len(self.list_terms(covariates)) if self.penalty == 0 else 0


class _ElasticNetProblem:
    """The partial likelihood of some patients, with the weights fitted at the latest penalty."""

    def __init__(
        self, features: Floats, outcomes: Outcomes, stratum: Ints | None, options: LassoOptions
    ) -> None:
        self.objective = FaraggiSimon(outcomes, options, np.float64, stratum)
        self.features = pad_rows(features[:, self.objective.order])
        self.weights, self._mix = np.zeros(len(features)), options.mix

    def fit_weights(self, penalty: float, tolerance: float) -> bool:
        scaled_penalty, data = penalty * self.objective.patient_count, self.objective.data
        lasso, ridge = scaled_penalty * self._mix, scaled_penalty * (1 - self._mix)
        return fit_elastic_net(data, self.features, self.weights, lasso, ridge, tolerance)

    def compute_loss(self, weights: Floats) -> float:
        return compute_linear_loss(self.objective.data, self.features, weights)

    def compute_max_penalty(self) -> float:
        """Return the smallest penalty at which every weight is 0."""
        zeros = np.zeros((1, self.features.shape[1]))
        gradient = self.features @ self.objective.compute_derivatives(zeros, np.zeros(0), 0)[0][0]
        return (
            np.abs(gradient).max(initial=0) / self.objective.patient_count / max(self._mix, MIN_MIX)
        )


class CoxLasso(LinearInTerms[LassoOptions]):
    """Cox regression under the lasso or the elastic net, cross-validated."""

    Options = LassoOptions

    @classmethod
    def get_traits(cls, options: LassoOptions) -> Traits:
        is_tuned = options.penalty == "auto"
        return Traits(
            "regression",
            "partial_likelihood",
            is_tuned,
            options.terms is not None,
            supports_entry=True,
        )

    def fit(self, train: SurvivalData, seed: Seed) -> None:
        matrix, n = self._build_model_matrix(train.covariates), len(train)
        stratum = self._strata.assign_strata(train.covariates) if self._strata else None
        features, _, sds = standardise_features(matrix, np.arange(n))
        divisor = np.sqrt(max(n - 1, 1) / n)  # glmnet's variances divide by n
        features, sds = features[:, :n] / divisor, sds * divisor
        full_problem = _ElasticNetProblem(features, train.outcomes, stratum, self.options)
        penalty = self.options.penalty
        path = full_problem.compute_max_penalty() * PATH_RATIO ** np.arange(PATH_LENGTH)
        if penalty == "auto":
            fold = assign_folds(train, FOLD_COUNT, np.random.default_rng(seed))
            fold_problems = [
                _ElasticNetProblem(
                    features[:, is_training],
                    train.outcomes.select_rows(is_training),
                    None
                    if stratum is None
                    else np.unique(stratum[is_training], return_inverse=True)[1],
                    self.options,
                )
                for is_training in fold != np.arange(fold.max() + 1)[:, None]
            ]
            penalty = _cross_validate_penalty(full_problem, fold_problems, path)
        for larger_penalty in path[path > penalty][::3]:  # warm starts keep the active set small
            full_problem.fit_weights(larger_penalty, PATH_TOLERANCE)
        self.converged = full_problem.fit_weights(penalty, FULL_PRECISION)
        self.message = "" if self.converged else "a coefficient grows without bound (separation)"

        self.coef = np.divide(full_problem.weights, sds, out=np.zeros(len(sds)), where=sds > 0)
        fitted = Lazy(compute_linear_predictor(matrix, self.coef).view)
        efron = self.options.ties == "efron"
        self._hazards = ProportionalHazards(train.outcomes, fitted, stratum, efron)
        self.diagnostics.update(penalty=penalty, terms_kept=int(np.count_nonzero(self.coef)))

    def coefficients(self) -> dict[str, tuple[float, float]]:
        """There are no standard errors, as Wald intervals are invalid after selection."""
        return {term: (coef, math.nan) for term, coef in zip(self.terms, self.coef, strict=True)}


def _cross_validate_penalty(
    full_problem: _ElasticNetProblem, fold_problems: list[_ElasticNetProblem], path: Floats
) -> float:
    losses: list[float] = []
    for penalty in path.tolist():
        for problem in fold_problems:
            problem.fit_weights(penalty, PATH_TOLERANCE)
        losses.append(
            sum(
                full_problem.compute_loss(problem.weights) - problem.compute_loss(problem.weights)
                for problem in fold_problems
            )
        )
        best_index = losses.index(min(losses))
        if len(losses) - best_index > EARLY_STOPPING_STEPS and any(
            problem.weights.any() for problem in fold_problems
        ):
            break
    return float(path[best_index])
