"""Reduce thousands of covariates to a few inputs, for a tuned flexible model.

The inputs are a ridge Cox model's score, which sums the many weak effects, and the covariates with
strong effects of their own, which forward selection finds. A training patient gets the score of the
ridge model without that patient: the in-sample score would look far too predictive.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nnsurv_sim.core.data import Covariates, Floats, SurvivalData
from nnsurv_sim.core.prediction import Prediction
from nnsurv_sim.kernels.newton import MAX_ITERATIONS, ONE_OUTPUT, minimise_newton
from nnsurv_sim.methods.base import Method, MethodFactory, MethodOptions, Seed, Wrapper
from nnsurv_sim.methods.linear.cox import LinearInTerms
from nnsurv_sim.methods.linear.dual_ridge import GRID_TOLERANCE, DualRidge
from nnsurv_sim.methods.objectives.faraggi_simon import FaraggiSimon
from nnsurv_sim.methods.proportional_hazards import Strata, StrataOptions, TiesOptions

# A tuned model is reduced above the first column count if there are fewer events than columns, and
# any model above the second.
MIN_WIDE_COLUMNS, MAX_NARROW_COLUMNS = 200, 2_000
SCORE_NAME = "ridge_score"

# The priors of selection, chosen on drawn designs: the expected number of covariates with a strong
# effect, and the variance of such an effect, per SD of a covariate or of its square.
EXPECTED_STRONG_EFFECTS, STRONG_EFFECT_VARIANCE = 2.0, 0.15
SQUARE_ODDS = 0.2  # of a quadratic effect, against a linear one
MIN_SLOPE_Z = 3.0
MAX_SELECTED_COLUMNS = 100


def needs_reduction(
    factory: type[MethodFactory], options: MethodOptions, train: SurvivalData
) -> bool:
    """Return whether `train` is too wide for this spline model, network or tree ensemble."""
    if (column_count := len(train.covariates.names)) <= MIN_WIDE_COLUMNS:
        return False
    traits = factory.get_traits(options)
    if not traits.is_flexible or isinstance(factory.make_method(options), LinearInTerms):
        return False
    has_few_events = column_count > np.count_nonzero(train.event)
    return bool(column_count > MAX_NARROW_COLUMNS or (traits.is_tuned and has_few_events))


def compute_training_score(objective: FaraggiSimon, ridge: DualRidge) -> Floats:
    """Return the training patients' scores, on the scale of new patients' ridge scores.

    As a posterior mean, the ridge score has an expected Cox slope of 1 in new patients. With few
    events the leave-one-out scores' slope is noisy and biased down, so a model fitted to them could
    flatten or reverse the ranking. They are then moved towards the fitted scores until their slope
    is 1, or MIN_SLOPE_Z standard errors if that is more, and multiplied by that slope.
    """
    fitted, left_out = ridge.log_hazard, ridge.compute_leave_one_out_log_hazard()
    slope_se = 1 / (fitted[: objective.patient_count].std() * objective.event_count**0.5 + 1e-9)
    slope = max(1, MIN_SLOPE_Z * slope_se)
    fitted_derivative, left_out_derivative = (  # of the loss by the slope
        objective.compute_derivatives(slope * score[None], np.zeros(0), 0)[0][0] @ score
        for score in (fitted, left_out)
    )
    if left_out_derivative <= 0:
        return left_out
    fraction = left_out_derivative / (left_out_derivative - min(fitted_derivative, 0))
    return slope * (left_out + fraction * (fitted - left_out))


def select_columns(objective: FaraggiSimon, features: Floats, score: Floats) -> list[int]:
    """Return the rows of `features` that predict beyond `score`, by forward selection.

    A covariate, or its square, enters while the score test's Bayes factor exceeds the prior odds
    against it. Those odds grow with the number of covariates, which controls false selections.
    """
    column_count, patient_count = len(features), objective.patient_count
    candidates = np.concatenate(
        [features, np.abs(features).clip(max=3) ** 2 / 2**0.5], dtype=np.float32
    )
    squared_candidates = np.square(candidates)
    log_odds = np.log(
        np.repeat([1, SQUARE_ODDS], column_count) * EXPECTED_STRONG_EFFECTS / column_count
    )
    model, weights = (score / (score[:patient_count].std() or 1))[None], np.zeros(1)
    selected: list[int] = []
    while len(selected) < MAX_SELECTED_COLUMNS:
        penalties = np.full(len(weights), 1 / STRONG_EFFECT_VARIANCE)
        minimise_newton(
            objective.data,
            model,
            ONE_OUTPUT,
            penalties,
            weights,
            MAX_ITERATIONS,
            GRID_TOLERANCE,
            0.0,
        )
        [gradient], [hessian_diagonal] = objective.compute_derivatives(
            (weights @ model)[None], np.zeros(0), 0
        )
        basis = np.vstack([model, np.ones(len(score))])
        products = candidates @ np.vstack([gradient, basis * hessian_diagonal], dtype=np.float32).T
        statistic, cross = products[:, 0], products[:, 1:]
        precision = np.linalg.pinv(basis * hessian_diagonal @ basis.T)
        information = squared_candidates @ hessian_diagonal.astype(np.float32) - (
            cross @ precision * cross
        ).sum(axis=1)
        inflation = 1 + STRONG_EFFECT_VARIANCE * np.maximum(information, 0)
        log_posterior_odds = (
            log_odds + (STRONG_EFFECT_VARIANCE * statistic**2 / inflation - np.log(inflation)) / 2
        )
        log_posterior_odds[selected] = -np.inf
        if log_posterior_odds[best := int(log_posterior_odds.argmax())] <= 0:
            break
        selected.append(best)
        model, weights = np.vstack([model, candidates[best]]), np.append(weights, 0)
    return sorted({index % column_count for index in selected})


class WideDataReduction(Wrapper[MethodOptions]):
    """Fits the inner method to the ridge score, the selected columns and any strata."""

    def __init__(self, make_method: Callable[[], Method]) -> None:
        self.inner = make_method()
        super().__init__(self.inner.options)

    def fit(self, train: SurvivalData, seed: Seed) -> None:
        covariates, options = train.covariates, self.options
        strata = (
            options.get_strata_columns(covariates) if isinstance(options, StrataOptions) else []
        )
        stratum = Strata(strata, covariates).assign_strata(covariates) if strata else None
        objective = FaraggiSimon(train.outcomes, TiesOptions(), np.float64, stratum)
        ridge = DualRidge(covariates.values, objective)
        ridge.fit("auto")
        self._coef = ridge.compute_coefficients()
        self._offset = ridge.mean @ self._coef
        sorted_score = compute_training_score(objective, ridge)
        self._columns = sorted({*strata, *select_columns(objective, ridge.features, sorted_score)})
        score = np.empty(len(train))
        score[objective.order] = sorted_score[: len(train)]
        self.inner.fit(replace(train, covariates=self._reduce(covariates, score)), seed)
        self._copy_fit_status(self.inner)
        self.diagnostics.update(ridge_penalty=ridge.penalty, columns_selected=len(self._columns))

    def _reduce(self, covariates: Covariates, score: Floats) -> Covariates:
        names = tuple(covariates.names[column] for column in self._columns)
        return replace(
            covariates,
            values=np.column_stack([score, covariates.values[:, self._columns]]),
            names=(SCORE_NAME, *names),
            factors={
                name: columns
                for name, columns in covariates.factors.items()
                if set(columns).issubset(names)
            },
        )

    def predict(self, covariates: Covariates) -> Prediction:
        score = covariates.values @ self._coef - self._offset
        return self.inner.predict(self._reduce(covariates, score))
