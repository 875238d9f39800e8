"""Cox's proportional hazards model, h(t | x) = h0(t) exp(x'b), by maximum partial likelihood."""

import math
from collections.abc import Callable
from functools import partial
from typing import Annotated, ClassVar, Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from nnsurv_sim.core.data import Covariates, Floats, Ints, Outcomes, SurvivalData
from nnsurv_sim.core.errors import InputError, attribute_to_key
from nnsurv_sim.core.risk_sets import build_risk_sets
from nnsurv_sim.kernels.cox import CoxFit, fit_cox
from nnsurv_sim.kernels.linalg import as_c_array, compute_linear_predictor
from nnsurv_sim.methods.base import Lazy, MethodOptions, ScoringMethod, Seed, Traits
from nnsurv_sim.methods.linear.dual_ridge import MIN_DUAL_TERMS, DualRidge
from nnsurv_sim.methods.linear.risk_intervals import CumulativeHazardVariance
from nnsurv_sim.methods.objectives.faraggi_simon import FaraggiSimon
from nnsurv_sim.methods.proportional_hazards import (
    BreslowBaseline,
    ProportionalHazards,
    Strata,
    StrataOptions,
    group_rows_by_stratum,
)
from nnsurv_sim.methods.terms import MAX_TERMS, AllProducts, FormulaTerms, MainEffects, Terms
from nnsurv_sim.validation import validate_numbers

MAX_PENALTY_UPDATES, PENALTY_TOLERANCE = 30, 0.02
# A weak prior, worth one coefficient, that the log hazard has this variance. It keeps λ finite.
PRIOR_VARIANCE = 0.25
MAX_TERMS_IN_MESSAGE = 10
DIVERGED_SE_RATIO = 1e4


def select_ridge_penalty(fit_with_penalty: Callable[[float], CoxFit], matrix: Floats) -> float:
    """Return the ridge penalty λ on standardised terms that maximises the marginal likelihood.

    Its Laplace approximation is stationary at λ = Σγ / Σβ², where γ = 1 − λ Var β is a
    coefficient's effective degrees of freedom (MacKay). `fit_with_penalty` fits Cox's model to
    `matrix`.
    """
    variances = matrix.var(axis=0, ddof=min(len(matrix) - 1, 1))
    prior_variance = PRIOR_VARIANCE / max(int(np.count_nonzero(variances)), 1)
    penalty = 1 / prior_variance
    for _ in range(MAX_PENALTY_UPDATES):
        fit = fit_with_penalty(penalty)
        effective_df = np.nansum(1 - penalty * fit.se**2 * variances)
        previous_penalty = penalty
        penalty = float((effective_df + 1) / (fit.coef**2 @ variances + prior_variance))
        if abs(penalty / previous_penalty - 1) < PENALTY_TOLERANCE:
            break
    return penalty


class ChiSquaredTest(NamedTuple):
    statistic: float
    df: int
    p_value: float


class RegressionOptions(StrataOptions):
    """Options of a regression. Subclasses define its terms in `make_terms`."""

    def make_terms(self, train: Covariates, strata: list[int]) -> Terms:
        return MainEffects(train, strata)

    def list_terms(self, covariates: Covariates) -> tuple[str, ...]:
        return self.make_terms(covariates, self.get_strata_columns(covariates)).names

    def check_covariates(self, covariates: Covariates) -> None:
        super().check_covariates(covariates)
        self.make_terms(covariates, self.get_strata_columns(covariates)).build_matrix(covariates)


class ListedTermsOptions(RegressionOptions):
    terms: Annotated[tuple[str, ...], Field(min_length=1, max_length=MAX_TERMS)] | None = None
    """Expressions such as x1*x2, log(x3) or rcs(x4, 4). Default: every covariate but the strata."""

    def make_terms(self, train: Covariates, strata: list[int]) -> Terms:
        return FormulaTerms(self.terms, train) if self.terms else MainEffects(train, strata)

    def check_covariates(self, covariates: Covariates) -> None:
        StrataOptions.check_covariates(self, covariates)
        with attribute_to_key("terms"):
            super().check_covariates(covariates)


class RidgeOptions(RegressionOptions):
    penalty: Annotated[float, Field(ge=0)] | Literal["auto"] = 0.0
    """Ridge: penalty/2 times the squared coefficients of standardised terms. auto: by marginal
    likelihood."""

    def count_unpenalised_terms(self, covariates: Covariates) -> int:
        return len(self.list_terms(covariates)) if self.penalty == 0 else 0


RegressionOptionsT = TypeVar("RegressionOptionsT", bound=RegressionOptions)


class LinearInTerms(ScoringMethod[RegressionOptionsT]):
    """Proportional hazards with f(x) = Σ coef · term. Subclasses estimate the coefficients."""

    coef: Floats
    """Log hazard ratios in the covariates' own units; 0 for a dropped term."""
    _hazards: ProportionalHazards
    shared_terms: Terms | None = None
    """If set before `fit`, it replaces the terms and knots that the training set would give."""

    def _build_model_matrix(self, train: Covariates) -> Floats:
        columns = self.options.get_strata_columns(train) if self.options.strata else []
        self._strata = Strata(columns, train) if columns else None
        self._terms = self.shared_terms or self.options.make_terms(train, columns)
        self.terms = self._terms.names
        self.values_per_patient += len(self.terms)
        return as_c_array(self._terms.build_matrix(train))

    def get_baselines(self) -> list[BreslowBaseline]:
        return self._hazards.baselines

    def get_structure(self) -> tuple[Terms, Strata | None]:
        return self._terms, self._strata

    def replace_estimates(
        self, coef: Floats, covariance: Floats | None, baselines: list[BreslowBaseline]
    ) -> None:
        """Adopt estimates pooled over several fits, and delete the statistics of this one."""
        self.coef, self._hazards = coef, self._hazards.replace_baselines(baselines)
        if covariance is not None:
            self.covariance, self.se = covariance, np.sqrt(covariance.diagonal())
        for name in ("log_likelihood", "null_log_likelihood", "_statistics", "_variances"):
            vars(self).pop(name, None)

    def baseline_cumulative_hazard(self, times: ArrayLike) -> Floats:
        """Breslow's estimate where every term is 0; with strata, one row for each in sort order."""
        grid, zero = np.ravel(validate_numbers(times, "times")), np.zeros(1)
        rows = np.vstack(
            [baseline.compute_cumulative_hazard(zero, grid) for baseline in self.get_baselines()]
        )
        return rows if self._strata else rows[0]

    def get_term_names(self, covariates: Covariates) -> tuple[str, ...]:
        return self.options.list_terms(covariates)

    def compute_scores(self, covariates: Covariates) -> Floats:
        f = compute_linear_predictor(as_c_array(self._terms.build_matrix(covariates)), self.coef)
        return (
            np.column_stack([f, self._strata.assign_strata(covariates)])
            if self._strata
            else f[:, None]
        )

    def compute_risk(self, scores: Floats) -> Floats:
        return self._hazards.compute_risk(scores)

    def compute_survival(self, scores: Floats, times: Floats) -> Floats:
        return self._hazards.compute_survival(scores, times)


class Cox(LinearInTerms[RidgeOptions]):
    """Cox regression on the covariates, or on the listed terms."""

    class CoxOptions(ListedTermsOptions, RidgeOptions):
        pass

    Options: ClassVar[type[MethodOptions]] = CoxOptions

    @classmethod
    def get_traits(cls, options: RidgeOptions) -> Traits:
        is_flexible = getattr(options, "terms", True) is not None
        return Traits(
            "regression",
            "partial_likelihood",
            options.penalty == "auto",
            is_flexible,
            supports_entry=True,
        )

    def fit(self, train: SurvivalData, seed: Seed) -> None:
        matrix, outcomes = self._build_model_matrix(train.covariates), train.outcomes
        stratum = self._strata.assign_strata(train.covariates) if self._strata else None
        efron, penalty = self.options.ties == "efron", self.options.penalty
        if penalty and len(self.terms) > max(len(train), MIN_DUAL_TERMS):
            self._fit_dual_ridge(matrix, outcomes, stratum)
            return
        fit_with_penalty = partial(fit_cox, matrix, build_risk_sets(outcomes, stratum), efron=efron)
        if penalty == "auto":
            self.diagnostics["penalty"] = penalty = select_ridge_penalty(fit_with_penalty, matrix)
        fit = fit_with_penalty(penalty)

        self.coef, self.se, self.covariance = fit.coef, fit.se, fit.covariance
        self.log_likelihood, self.null_log_likelihood = fit.log_likelihood, fit.null_log_likelihood
        self._statistics = fit.wald, fit.score, fit.df
        self._hazards = ProportionalHazards(outcomes, Lazy(fit.log_hazard.view), stratum, efron)
        self._variances = Lazy(partial(_fit_variances, matrix, fit.coef, outcomes, stratum, efron))
        self.converged, self.diagnostics["iterations"] = fit.converged, fit.iterations
        if fit.df < len(self.terms) or not fit.converged:
            self.message = describe_fit_problems(self.terms, self.coef, self.se, fit.converged)

    def _fit_dual_ridge(self, matrix: Floats, outcomes: Outcomes, stratum: Ints | None) -> None:
        """Fit wide data. There is no `covariance`, and so no `tests` or intervals of risks."""
        ridge = DualRidge(matrix, FaraggiSimon(outcomes, self.options, np.float64, stratum))
        fit = ridge.fit(self.options.penalty)
        self.coef, self.se = ridge.compute_coefficients(), ridge.compute_standard_errors()
        self.log_likelihood, self.converged = -fit.loss, fit.converged
        self.diagnostics.update(iterations=fit.iterations, penalty=ridge.penalty)
        self.message = describe_fit_problems(self.terms, self.coef, self.se, fit.converged)
        log_hazard = Lazy(compute_linear_predictor(matrix, self.coef).view)
        efron = self.options.ties == "efron"
        self._hazards = ProportionalHazards(outcomes, log_hazard, stratum, efron)

    def _require_covariance(self) -> None:
        if not hasattr(self, "covariance"):
            raise InputError(
                f"a model of {len(self.terms):,} terms, more than its patients, has no covariance "
                "matrix, tests or confidence intervals of risks"
            )

    def compute_risk_interval(self, covariates: Covariates, times: Floats, level: float) -> Floats:
        self._require_covariance()
        matrix, limits = (
            self._terms.build_matrix(covariates),
            np.empty((2, len(covariates), len(times))),
        )
        stratum = (
            self._strata.assign_strata(covariates) if self._strata else np.zeros(len(matrix), int)
        )
        for variance, rows in zip(
            self._variances.value, group_rows_by_stratum(stratum), strict=False
        ):
            limits[:, rows] = variance.compute_risk_interval(
                matrix[rows], self.covariance, times, level
            )
        return limits

    @property
    def knots(self) -> dict[str, Floats]:
        """The spline knots of each covariate, for `cox_splines` with a fixed penalty."""
        return self._terms.knots  # type: ignore[attr-defined]

    @property
    def tests(self) -> dict[str, ChiSquaredTest]:
        """The Wald, score and likelihood ratio tests that every coefficient is zero."""
        from scipy.special import chdtrc

        self._require_covariance()
        wald, score, df = self._statistics
        ratio = 2 * (self.log_likelihood - self.null_log_likelihood)
        return {
            name: ChiSquaredTest(value, df, float(chdtrc(df, value)))
            for name, value in (("wald", wald), ("score", score), ("likelihood_ratio", ratio))
        }

    def coefficients(self) -> dict[str, tuple[float, float]]:
        return collect_estimated_terms(self.terms, self.coef, self.se)


class CoxInteractions(Cox):
    """Cox regression with every two-way product."""

    class Options(RidgeOptions):
        def make_terms(self, train: Covariates, strata: list[int]) -> Terms:
            return AllProducts(train, strata)


def _fit_variances(
    matrix: Floats, coef: Floats, outcomes: Outcomes, stratum: Ints | None, efron: bool
) -> list[CumulativeHazardVariance]:
    return [
        CumulativeHazardVariance(matrix[rows], coef, outcomes.select_rows(rows), efron)
        for rows in group_rows_by_stratum(
            np.zeros(len(matrix), int) if stratum is None else stratum
        )
    ]


def collect_estimated_terms(
    terms: tuple[str, ...], coef: Floats, se: Floats
) -> dict[str, tuple[float, float]]:
    """Return (estimate, standard error) by term, without those that were dropped or diverged."""
    fitted = zip(terms, coef.tolist(), se.tolist(), strict=True)
    return {term: (estimate, error) for term, estimate, error in fitted if not math.isnan(error)}


def describe_fit_problems(terms: tuple[str, ...], coef: Floats, se: Floats, converged: bool) -> str:
    """Return a message about separation and redundant terms; empty if there are none.

    A term whose `se` is NaN was dropped if its `coef` is 0, and has diverged otherwise. So has one
    whose `se` is over DIVERGED_SE_RATIO times its `coef`, in a fit that did not converge.
    """

    def list_terms(mask: np.ndarray) -> str:
        names = [term for term, is_selected in zip(terms, mask, strict=True) if is_selected]
        ellipsis = ", ..." if len(names) > MAX_TERMS_IN_MESSAGE else ""
        return ", ".join(names[:MAX_TERMS_IN_MESSAGE]) + ellipsis

    dropped = list_terms(np.isnan(se) & (coef == 0))
    is_vague = (se > DIVERGED_SE_RATIO * np.abs(coef)) & (not converged)
    diverged = list_terms((np.isnan(se) | is_vague) & (coef != 0))
    problems = [] if converged else ["a coefficient grows without bound (separation)"]
    problems += [f"no finite estimate: {diverged}"] if diverged else []
    return "; ".join(problems + ([f"dropped as redundant: {dropped}"] if dropped else []))
