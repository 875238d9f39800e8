"""Draws of missing covariate values given the other covariates z and the outcome.

White and Royston (2009) derive, under proportional hazards with event indicator D,

    log p(x | z, T, D) = log p(x | z) + Σ_causes [D f(x, z) − H0(T) exp f(x, z)] + constant

They linearise it, which shrinks strong effects. This Gibbs sampler draws from it as it stands, as
Bartlett et al. (2015) do: candidates from p(x | z) are resampled by the outcome's likelihood.
"""

from collections.abc import Iterator

import numpy as np

from nnsurv_sim.core.data import Covariates, Floats, Ints, SurvivalData
from nnsurv_sim.core.prediction import make_chunk_slices
from nnsurv_sim.core.risk_sets import build_risk_sets
from nnsurv_sim.kernels.cox import fit_cox
from nnsurv_sim.kernels.linalg import as_c_array
from nnsurv_sim.methods.proportional_hazards import BreslowBaseline
from nnsurv_sim.methods.terms import Terms

BURN_IN_SWEEPS, SWEEPS_PER_DRAW, CANDIDATE_COUNT = 7, 3, 12
MAX_DISCRETE_LEVELS, MAX_EXTRA_TERMS = 5, 100
RIDGE_PENALTY = 1.0  # on standardised terms; it keeps every regression finite
DONOR_FRACTION, MIN_DONORS = 0.1, 20


class ImputationSampler:
    def __init__(
        self, train: SurvivalData, start: Covariates, terms: Terms | None, rng: np.random.Generator
    ) -> None:
        """`start` is a single imputation. f has main effects, and the analysis model's `terms`."""
        self._outcomes, self._rng, self._terms = train.outcomes, rng, terms
        self._covariates = start.with_values(start.values.copy())
        self._is_missing = np.isnan(train.covariates.values)
        names = terms.names if terms else ()
        extra_terms = [j for j, name in enumerate(names) if name not in start.names]
        self._extra_terms = extra_terms if len(extra_terms) <= MAX_EXTRA_TERMS else []
        self._causes = np.unique(train.outcomes.cause[~train.outcomes.censored])
        self._risk_sets = [build_risk_sets(train.outcomes.select_cause(k)) for k in self._causes]
        self._blocks = []
        """Each incomplete covariate's columns, and its distinct observed values."""
        for block in start.get_column_indices().values():
            if 0 < (is_missing := self._is_missing[:, block[0]]).sum() < len(train):
                levels = np.unique(start.values[~is_missing][:, block], axis=0)
                self._blocks.append((block, levels))
                donors = rng.choice(np.flatnonzero(~is_missing), is_missing.sum())
                self._covariates.values[np.ix_(is_missing, np.array(block))] = start.values[donors][
                    :, block
                ]

    def generate_draws(self, draw_count: int) -> Iterator[Covariates]:
        for index in range(draw_count):
            for _ in range(SWEEPS_PER_DRAW + BURN_IN_SWEEPS * (index == 0)):
                coefficients, log_exposures = self._draw_outcome_model()
                for block, levels in self._blocks:
                    self._update_block(block, levels, coefficients, log_exposures)
            yield self._covariates.with_values(self._covariates.values.copy())

    def _build_matrix(self, values: Floats) -> Floats:
        if not (self._terms and self._extra_terms):
            return as_c_array(values)
        terms = self._terms.build_matrix(self._covariates.with_values(values))
        return as_c_array(np.hstack([values, terms[:, self._extra_terms]]))

    def _draw_outcome_model(self) -> tuple[Floats, Floats]:
        """Return f's coefficients and each patient's log H0(T), with one column per cause."""
        matrix, outcomes = self._build_matrix(self._covariates.values), self._outcomes
        coefficients, log_exposures = [], []
        for risk_sets in self._risk_sets:
            fit = fit_cox(matrix, risk_sets, RIDGE_PENALTY)
            scales = np.where(fit.se > 0, fit.se, 1)
            correlation = np.nan_to_num(fit.covariance) / np.outer(scales, scales)
            coef = fit.coef + scales * self._rng.multivariate_normal(
                np.zeros(len(scales)), correlation, check_valid="ignore", method="eigh"
            )
            centre = (log_hazard := matrix @ coef).mean()
            baseline = BreslowBaseline.fit(risk_sets, log_hazard - centre)
            # A patient with an event is exposed to half of the step at that time.
            earlier = np.where(outcomes.censored, outcomes.time, np.nextafter(outcomes.time, -1))
            entry = np.full(len(matrix), -1) if outcomes.entry_time is None else outcomes.entry_time
            start, before, end = (
                baseline.compute_cumulative_hazard(np.zeros(1), times)[0]
                for times in (entry, earlier, outcomes.time)
            )
            coefficients.append(coef)
            log_exposures.append(np.log(np.maximum((before + end) / 2 - start, 1e-300)) - centre)
        return np.transpose(coefficients), np.transpose(log_exposures)

    def _update_block(
        self, block: list[int], levels: Floats, coefficients: Floats, log_exposures: Floats
    ) -> None:
        values, (rows,) = self._covariates.values, self._is_missing[:, block[0]].nonzero()
        predictors = np.delete(values, block, axis=1)
        if self._outcomes.entry_time is not None:  # late entrants are selected on their covariates
            predictors = np.column_stack([predictors, self._outcomes.entry_time])
        predictors = (predictors - predictors.mean(axis=0)) / (predictors.std(axis=0) + 1e-300)
        weights = self._rng.exponential(size=len(values))  # the Bayesian bootstrap
        if len(block) > 1 or len(levels) <= MAX_DISCRETE_LEVELS:
            is_level = (values[:, None, block] == levels).all(axis=2)
            candidates = np.broadcast_to(levels, (len(rows), *levels.shape))
            scores = _compute_discriminant_scores(predictors, is_level * weights[:, None], rows)
        else:
            draws = self._draw_candidates(predictors, values[:, block[0]], weights, rows)
            candidates = draws.clip(levels[0], levels[-1])[..., None]
            scores = np.zeros(draws.shape)
        for chunk in make_chunk_slices(len(rows), scores.shape[1] * len(coefficients)):
            trial = values[rows[chunk], None].repeat(scores.shape[1], axis=1)
            trial[..., block] = candidates[chunk]
            f = self._build_matrix(trial.reshape(-1, values.shape[1])) @ coefficients
            f = f.reshape(*trial.shape[:2], -1)
            is_event = self._outcomes.cause[rows[chunk], None, None] == self._causes
            hazard = np.exp(np.minimum(f + log_exposures[rows[chunk], None], 300))
            scores[chunk] += (is_event * f - hazard).sum(axis=2)
        chosen = (scores + self._rng.gumbel(size=scores.shape)).argmax(axis=1)
        values[np.ix_(rows, np.array(block))] = candidates[np.arange(len(rows)), chosen]

    def _draw_candidates(
        self, predictors: Floats, x: Floats, weights: Floats, rows: Ints
    ) -> Floats:
        """Return the current `x` of `rows`, and draws of a linear regression's prediction plus the
        residual of a patient with a similar prediction."""
        centred = predictors - weights @ predictors / weights.sum()
        gram = centred.T * weights @ centred + RIDGE_PENALTY * np.eye(centred.shape[1])
        fitted = centred @ np.linalg.solve(gram, (x - x.mean()) * weights @ centred)
        order = np.lexsort((self._rng.random(len(x)), fitted))
        span = min(max(round(DONOR_FRACTION * len(x)), MIN_DONORS), len(x))
        first = (order.argsort()[rows, None] - span // 2).clip(0, len(x) - span)
        cumulative = np.r_[0, weights[order].cumsum()]
        points = self._rng.uniform(
            cumulative[first], cumulative[first + span], (len(rows), CANDIDATE_COUNT)
        )
        donors = order[cumulative[1:-1].searchsorted(points)]
        return np.column_stack([x[rows], fitted[rows, None] + (x - fitted)[donors]])


def _compute_discriminant_scores(predictors: Floats, weights: Floats, rows: Ints) -> Floats:
    """Return log p(level | z) of `rows`, up to a constant, by linear discriminant analysis.

    `weights` has a column per level, which is 0 for the patients at other levels.
    """
    totals, ridge = weights.sum(axis=0), RIDGE_PENALTY * np.eye(predictors.shape[1])
    means = weights.T @ predictors / totals[:, None]
    scatter = predictors.T * weights.sum(axis=1) @ predictors - means.T * totals @ means
    slopes = np.linalg.solve((scatter + ridge) / totals.sum(), means.T)
    return predictors[rows] @ slopes - (means * slopes.T).sum(axis=1) / 2 + np.log(totals)
