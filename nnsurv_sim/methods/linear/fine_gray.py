"""Fine and Gray's model of the cumulative incidence, F(t | x) = 1 − exp(−H0(t) exp(x'b)).

A patient with a competing event at T stays in the risk set of a later time t, with the IPCW weight
G(t−)/G(T−): the probability of still being uncensored. b minimises

    Σ_events [ log D(t_i) − x_i'b ]
    D(t) = Σ_{T_j ≥ t} exp(x_j'b) + G(t−) Σ_{competing, T_j < t} exp(x_j'b) / G(T_j−)

The coefficients follow Breslow's rule for ties, as in R's cmprsk. The baseline follows Efron's, as
cmprsk's understates the risk when many times are tied.
"""

from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np
from pydantic import Field

from nnsurv_sim.core.data import EVENT, Bools, Covariates, Floats, Ints, Outcomes, SurvivalData
from nnsurv_sim.core.nonparametric import estimate_survival
from nnsurv_sim.core.prediction import NoCurvesError, Prediction
from nnsurv_sim.core.risk_sets import RiskSets, build_risk_sets
from nnsurv_sim.kernels.linalg import get_padded_length, multiply_matrices
from nnsurv_sim.kernels.newton import FULL_PRECISION, MAX_ITERATIONS, minimise_newton
from nnsurv_sim.kernels.objectives import compute_loss
from nnsurv_sim.kernels.objectives.subdistribution_likelihood import SubdistributionLikelihood
from nnsurv_sim.kernels.preprocessing import standardise_features
from nnsurv_sim.methods.base import Lazy, Seed, Traits
from nnsurv_sim.methods.linear.cox import (
    LinearInTerms,
    ListedTermsOptions,
    collect_estimated_terms,
    describe_fit_problems,
)
from nnsurv_sim.methods.proportional_hazards import BreslowBaseline


class FineGrayOptions(ListedTermsOptions):
    strata: tuple[()] = Field((), repr=False)
    ties: Literal["breslow"] = Field("breslow", repr=False)


class FineGray(LinearInTerms[FineGrayOptions]):
    """Fine and Gray's regression of the cumulative incidence, for competing risks."""

    Options = FineGrayOptions

    @classmethod
    def get_traits(cls, options: FineGrayOptions) -> Traits:
        return Traits("regression", is_flexible=options.terms is not None, knows_causes=True)

    def fit(self, train: SurvivalData, seed: Seed) -> None:
        matrix = self._build_model_matrix(train.covariates)
        risk_sets = build_risk_sets(train.outcomes)
        features, means, sds = standardise_features(matrix, risk_sets.order)
        likelihood = _make_likelihood(train.outcomes, risk_sets)
        weights, penalties, no_biases = np.zeros(len(sds)), np.zeros(len(sds)), np.zeros(0)
        fit = minimise_newton(
            likelihood, features, 1, penalties, weights, MAX_ITERATIONS, FULL_PRECISION, 0.0
        )
        self.coef = np.divide(weights, sds, out=np.zeros(len(sds)), where=sds > 0)
        self.converged, self.diagnostics["iterations"] = fit.converged, fit.iterations
        nan_if_aliased = np.where(fit.factor.diagonal() > 0, 0, np.nan)
        self.message = describe_fit_problems(self.terms, self.coef, nan_if_aliased, fit.converged)

        outputs = multiply_matrices(weights[None], features)
        loss = compute_loss(likelihood, outputs, no_biases, np.empty_like(outputs), no_biases)
        self.log_likelihood, self._n_causes = -loss, train.outcomes.n_causes
        _, last, fraction = risk_sets.find_ties()
        tied_hazard = np.bincount(last, likelihood.hazard[risk_sets.event])[last]
        efron_correction = np.log1p(-fraction * tied_hazard / likelihood.denominator)
        self._baseline = BreslowBaseline(
            risk_sets.time[risk_sets.event][::-1].copy(),
            (likelihood.log_denominator + efron_correction)[::-1] + means @ self.coef,
        )
        is_censored = train.outcomes.censored[risk_sets.order]
        residuals = partial(
            _compute_score_residuals, likelihood, risk_sets.time, is_censored, features
        )
        self._covariance = Lazy(lambda: _compute_sandwich_covariance(fit.factor, residuals(), sds))

    # Read-only is safe: the base class assigns these only in `replace_estimates`, overridden below.
    @property
    def covariance(self) -> Floats:  # type: ignore[override]
        """Fine and Gray's sandwich estimate. NaN for a redundant term, or one that diverged."""
        return self._covariance.value

    @property
    def se(self) -> Floats:  # type: ignore[override]
        return np.sqrt(self.covariance.diagonal())

    def coefficients(self) -> dict[str, tuple[float, float]]:
        return collect_estimated_terms(self.terms, self.coef, self.se)

    def get_baselines(self) -> list[BreslowBaseline]:
        return [self._baseline]

    def replace_estimates(
        self, coef: Floats, covariance: Floats | None, baselines: list[BreslowBaseline]
    ) -> None:
        assert covariance is not None
        self.coef, self._covariance, [self._baseline] = coef, Lazy(covariance.view), baselines
        del self.log_likelihood

    def compute_risk(self, scores: Floats) -> Floats:
        return scores[:, 0]

    def compute_survival(self, scores: Floats, times: Floats) -> Floats:
        return self._baseline.compute_survival(scores[:, 0], times)

    def predict(self, covariates: Covariates) -> Prediction:
        prediction = super().predict(covariates)
        if self._n_causes == 1:
            return prediction

        def raise_no_curves(*_: object) -> Floats:
            raise NoCurvesError("Fine and Gray's model describes only the event of interest")

        def predict_incidence(times: Floats, cause: int) -> Floats:
            return prediction.predict_incidence(times) if cause == EVENT else raise_no_curves()

        return Prediction(lambda: prediction.risk, raise_no_curves, predict_incidence)


def _make_likelihood(outcomes: Outcomes, risk_sets: RiskSets) -> SubdistributionLikelihood:
    # As in cmprsk, and unlike the metrics' G, an event is at risk of a censoring at the same time.
    censorings = replace(
        outcomes, cause=outcomes.censored, n_causes=1, known_time_order=outcomes.time_order
    )
    censoring_survival = estimate_survival(censorings).evaluate_before(risk_sets.time)
    last_member = risk_sets.find_last_members()
    return SubdistributionLikelihood(
        event=risk_sets.event,
        competing_weight=outcomes.competing[risk_sets.order] / censoring_survival,
        hazard=np.empty(len(outcomes)),
        last_member=last_member,
        censoring_survival=censoring_survival[risk_sets.event],
        denominator=np.empty(len(last_member)),
        log_denominator=np.empty(len(last_member)),
        hessian_diagonal=np.zeros((1, get_padded_length(len(outcomes)))),
    )


def _compute_score_residuals(
    likelihood: SubdistributionLikelihood, time: Floats, is_censored: Bools, features: Floats
) -> Floats:
    """Return each patient's η + ψ (Fine and Gray 1999, section 4), as (patient_count, term_count).

    η is the patient's part of the score, and ψ their effect on it through the estimate of G. The
    arguments are in the order of the risk sets, with `likelihood` evaluated at the estimate.
    """
    event, hazard, weight = likelihood.event, likelihood.hazard, likelihood.competing_weight
    z = np.column_stack([np.ones(len(time)), features[:, : len(time)].T])
    tie_start, tie_end = ((-time).searchsorted(-time, side) for side in ("left", "right"))

    def sum_before(values: Floats, index: Ints) -> Floats:  # over later times
        return np.vstack([np.zeros(values.shape[1]), values.cumsum(axis=0)])[index]

    def sum_from(values: Floats, index: Ints) -> Floats:  # over earlier times
        return sum_before(values[::-1], len(values) - index)

    def centre_products(sums: Floats, means: Floats) -> Floats:
        """Return Σ (z − z̄) from weighted sums of (1, z) and of (1, z̄)."""
        return sums[:, 1:] * means[:, :1] - sums[:, :1] * means[:, 1:]

    weighted = hazard[:, None] * z
    competing_sums = sum_from(weight[:, None] * weighted, tie_end)
    survival, denominator = likelihood.censoring_survival[:, None], likelihood.denominator[:, None]
    means = (sum_before(weighted, tie_end[event]) + survival * competing_sums[event]) / denominator
    steps, weighted_steps = np.zeros((2, *z.shape))
    steps[event], weighted_steps[event] = means / denominator, survival * means / denominator

    exposure = sum_from(steps, tie_start) + weight[:, None] * sum_before(weighted_steps, tie_start)
    eta = -centre_products(weighted, exposure)
    eta[event] += (z[event] - means)[:, 1:]
    at_risk = tie_end[:, None]
    q = centre_products(competing_sums, sum_before(weighted_steps, tie_end))
    jumps = is_censored[:, None] * q / at_risk
    return eta + jumps - sum_from(jumps / at_risk, tie_start)


def _compute_sandwich_covariance(factor: Floats, residuals: Floats, sds: Floats) -> Floats:
    """Return I⁻¹ (Σ r rᵀ) I⁻¹ in the terms' units, from the Cholesky `factor` of I."""
    (kept,), covariance = factor.diagonal().nonzero(), np.full(factor.shape, np.nan)
    block = np.ix_(kept, kept)
    inverse_factor = np.linalg.inv(np.tril(factor[block]))
    influence = residuals[:, kept] @ inverse_factor.T @ inverse_factor / sds[kept]
    covariance[block] = influence.T @ influence
    return covariance
