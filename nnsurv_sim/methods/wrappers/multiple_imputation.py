"""`missing: multiple`: a fit to each of m completed training sets, pooled by Rubin's rules.

    b = mean b_i,    Var b = mean Var b_i + (1 + 1/m) Cov(b_i)

A regression becomes one model with these coefficients; other methods' predictions are averaged.
A new patient has no outcome, so their missing values are imputed by conditional means.
"""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from statistics import NormalDist
from typing import Any

import numpy as np

from nnsurv_sim.core.data import Covariates, Floats, SurvivalData
from nnsurv_sim.core.prediction import Prediction
from nnsurv_sim.methods.base import Method, Seed, Wrapper
from nnsurv_sim.methods.linear.cox import Cox, LinearInTerms
from nnsurv_sim.methods.proportional_hazards import BreslowBaseline
from nnsurv_sim.methods.terms import Terms
from nnsurv_sim.methods.wrappers.cause_specific import CauseSpecific
from nnsurv_sim.methods.wrappers.imputation import ImputingWrapper
from nnsurv_sim.methods.wrappers.imputation_sampler import ImputationSampler

REGRESSION_IMPUTATIONS, OTHER_IMPUTATIONS = 20, 5
MAX_MULTIPLE_IMPUTATION_COLUMNS = 100


class AveragedFits(Method[Any]):
    """The mean of several fitted methods' predictions."""

    def __init__(self, fits: list[Method]) -> None:
        super().__init__(fits[0].options)
        self.fits, self.diagnostics = fits, fits[0].diagnostics

    def fit(self, train: SurvivalData, seed: Seed) -> None:
        raise TypeError("AveragedFits is built from fitted methods")

    def predict(self, covariates: Covariates) -> Prediction:
        predictions = [fit.predict(covariates) for fit in self.fits]

        def average(compute: Callable[[Prediction], Floats]) -> Floats:
            return np.asarray(sum(map(compute, predictions))) / len(predictions)

        return Prediction(
            lambda: average(lambda each: each.risk),
            lambda times: average(lambda each: each.predict_survival(times)),
            lambda times, cause: average(lambda each: each.predict_incidence(times, cause)),
        )


class MultipleImputation(ImputingWrapper):
    _cox_fits: Sequence[Method] = ()
    """Each imputation's fit, kept only for the confidence intervals of a Cox model's risks."""

    def __init__(self, make_method: Callable[[Terms | None], Method]) -> None:
        """`make_method` takes a regression's terms, so that all fits have the same knots."""
        super().__init__(make_method(None), "impute")
        self._make_method: Callable[[Terms | None], Method] | None = make_method

    def _fit_inner(self, train: SurvivalData, seed: Seed) -> None:
        make_method, self._make_method = self._make_method, None  # it holds the training set
        assert make_method is not None
        if not np.isnan(train.covariates.values).any():
            super()._fit_inner(train, seed)
            return
        start, rng = self.impute_covariates(train.covariates), np.random.default_rng(seed)
        method, terms = self.inner.inner if isinstance(self.inner, Wrapper) else self.inner, None
        if isinstance(method, LinearInTerms):
            terms = method.options.make_terms(start, method.options.get_strata_columns(start))
        fits, draw_count = [], REGRESSION_IMPUTATIONS if terms else OTHER_IMPUTATIONS
        for covariates in ImputationSampler(train, start, terms, rng).generate_draws(draw_count):
            if self._stratum_imputer:
                self._stratum_imputer.round_in_place(covariates.values, train.covariates)
            fits.append(make_method(terms))
            fits[-1].fit(replace(train, covariates=covariates), rng)
        if terms:
            event_times = np.unique(train.time[~train.outcomes.censored])
            self.inner = pool_regressions(fits, terms.build_matrix(start).mean(axis=0), event_times)
        else:
            self.inner = AveragedFits(fits)
        self._cox_fits = fits if isinstance(fits[0], Cox) else ()
        self.inner.converged = all(fit.converged for fit in fits)
        self.inner.message = next((fit.message for fit in fits if fit.message), "")
        self.inner.diagnostics = self.inner.diagnostics | {"completed_sets": draw_count}

    def _compute_complete_interval(
        self, covariates: Covariates, times: Floats, level: float
    ) -> Floats:
        """Apply Rubin's rules to the cumulative hazard H = −log S."""
        if not self._cox_fits:
            return self.inner.compute_risk_interval(covariates, times, level)

        def to_hazard(survival: Floats) -> Floats:
            return -np.log(np.maximum(survival, np.finfo(float).eps))

        pooled, *hazards = (
            to_hazard(fit.predict(covariates).predict_survival(times))
            for fit in (self.inner, *self._cox_fits)
        )
        upper = [fit.compute_risk_interval(covariates, times, level)[1] for fit in self._cox_fits]
        within = np.square(to_hazard(1 - np.array(upper)) - hazards).mean(axis=0)
        between = (1 + 1 / len(hazards)) * np.var(hazards, axis=0, ddof=1)
        margin = np.sqrt(within + NormalDist().inv_cdf((1 + level) / 2) ** 2 * between)
        return -np.expm1(-np.maximum([pooled - margin, pooled + margin], 0))


def pool_regressions(fits: Sequence[Any], term_means: Floats, event_times: Floats) -> Method:
    """Return one regression. Its cumulative hazard at `term_means` is the mean over `fits`."""
    pooled = copy(fits[0])
    if isinstance(pooled, CauseSpecific):
        pooled.by_cause = {
            cause: pool_regressions([fit.by_cause[cause] for fit in fits], term_means, event_times)
            for cause in pooled.by_cause
        }
        pooled.inner = pooled.by_cause[min(pooled.by_cause)]
        return pooled
    coefficients = np.array([fit.coef for fit in fits])
    coef, covariance, baselines = coefficients.mean(axis=0), None, []
    if hasattr(pooled, "covariance"):
        between = (1 + 1 / len(fits)) * np.cov(coefficients, rowvar=False)
        covariance = sum(fit.covariance for fit in fits) / len(fits) + between
    log_hazards = coefficients @ term_means
    for stratum_baselines in zip(*(fit.get_baselines() for fit in fits), strict=True):
        hazards = [
            baseline.compute_cumulative_hazard(log_hazard[None], event_times)[0]
            for baseline, log_hazard in zip(stratum_baselines, log_hazards, strict=True)
        ]
        steps = np.diff(np.mean(hazards, axis=0), prepend=0)
        log_at_risk = term_means @ coef - np.log(steps[steps > 0])
        baselines.append(BreslowBaseline(event_times[steps > 0], log_at_risk))
    pooled.replace_estimates(coef, covariance, baselines)
    return pooled
