"""Competing risks: one cause-specific hazard model per cause, combined into incidences.

Each fit treats the other causes as censorings, which stay at risk of a tied event. At a time that
causes share, a fit's step therefore estimates a discrete hazard,

    p_k = P(cause k at t | at risk at t) = 1 − S_k(t)/S_k(t−),    and    S(t) = S(t−) (1 − Σ_k p_k)

The product Π_k S_k would overstate S there. Elsewhere hazards are continuous, and S = Π_k S_k.

Methods in the partial likelihood take the product limit at every step, as riskRegression's `CSC`
does: p_k = ΔH_k. Efron's rule divides a step into one for each of its d events, so there
p_k = 1 − (1 − ΔH_k/d)^d. With left truncation they do not, as S would reach 0 in a small early risk
set, and leave every later patient's conditional risk undefined.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from nnsurv_sim.core.data import EVENT, Covariates, Floats, Ints, Outcomes, SurvivalData
from nnsurv_sim.core.errors import FitError
from nnsurv_sim.core.nonparametric import MIN_SURVIVAL, apportion_incidence
from nnsurv_sim.core.prediction import NoCurvesError, Prediction, make_chunk_slices
from nnsurv_sim.methods.base import Method, MethodOptions, Seed, Wrapper
from nnsurv_sim.methods.restricted_mean import compute_restriction_time

# Above MAX_PRODUCT_LIMIT_TIMES distinct event times, or without Breslow hazards, the integration
# grid is subsampled to at most MAX_GRID_TIMES.
MAX_GRID_TIMES, MAX_PRODUCT_LIMIT_TIMES = 1_000, 4_000
# With left truncation, a step keeps at least this fraction of Π_k S_k, so that S stays positive.
MIN_TRUNCATED_SURVIVAL_RATIO = 0.1


class CauseSpecific(Wrapper[MethodOptions]):
    """Ranks by the cumulative incidence at `horizon` or, without curves, by the cause-1 score."""

    def __init__(
        self, make_method: Callable[[], Method], horizon: float | None, is_breslow: bool
    ) -> None:
        """`is_breslow` selects the product limit: Breslow increments are discrete hazards."""
        self.inner = make_method()
        super().__init__(self.inner.options)
        self._make_method, self._horizon, self._is_breslow = make_method, horizon, is_breslow

    def fit(self, train: SurvivalData, seed: Seed) -> None:
        outcomes, rng = train.outcomes, np.random.default_rng(seed)
        self.by_cause: dict[int, Method] = {}
        """A cause absent from the training set has no fit, and a hazard of 0."""
        for cause in np.unique(outcomes.cause[~outcomes.censored]).tolist():
            method = self.inner if cause == EVENT else self._make_method()
            try:
                method.fit(replace(train, outcomes=outcomes.select_cause(cause)), rng)
            except FitError as error:
                raise FitError(f"cause {cause}: {error}") from None
            self.by_cause[cause] = method
        self._copy_fit_status(self.inner)
        competing_fits = {
            cause: method for cause, method in self.by_cause.items() if cause != EVENT
        }
        self.converged &= all(method.converged for method in competing_fits.values())
        messages = [
            f"cause {cause}: {method_fit.message}"
            for cause, method_fit in competing_fits.items()
            if method_fit.message
        ]
        self.message = "; ".join(filter(None, [self.message, *messages]))
        self._set_up_grid(outcomes)
        # With left truncation, `horizon` counts from entry and so is on another time scale.
        if self._is_truncated or not self._horizon:
            self._horizon = compute_restriction_time(train.time)

    def _set_up_grid(self, outcomes: Outcomes) -> None:
        has_event = ~outcomes.censored
        times, time_index = np.unique(outcomes.time[has_event], return_inverse=True)
        event_counts = {
            cause: np.bincount(time_index[outcomes.cause[has_event] == cause], minlength=len(times))
            for cause in self.by_cause
        }
        self._is_truncated = outcomes.entry_time is not None
        self._uses_product_limit = (
            self._is_breslow and len(times) <= MAX_PRODUCT_LIMIT_TIMES and not self._is_truncated
        )
        self._shared_times = times[np.count_nonzero(list(event_counts.values()), axis=0) > 1]
        self._efron_ties: dict[int, tuple[Floats, Ints]] = {}
        """By cause, the times of its tied events and their counts d."""
        if self._uses_product_limit and getattr(self.options, "ties", None) == "efron":
            self._efron_ties = {k: (times[d > 1], d[d > 1]) for k, d in event_counts.items()}
        stride = 1 if self._uses_product_limit else -(-len(times) // MAX_GRID_TIMES)
        self._grid_times = times[::stride]

    def predict(self, covariates: Covariates) -> Prediction:
        def predict_survival(times: Floats) -> Floats:
            if self._uses_product_limit or len(self._shared_times):
                return self._compute_curves(covariates, times, None)
            fits = self.by_cause.values()
            return np.prod(
                [fit.predict(covariates).predict_survival(times) for fit in fits], axis=0
            )

        def predict_risk() -> Floats:
            try:
                return self._compute_curves(covariates, np.array([self._horizon]), EVENT)[:, 0]
            except NoCurvesError:
                return self.inner.predict(covariates).risk

        return Prediction(
            predict_risk,
            predict_survival,
            partial(self._compute_curves, covariates),
            cause_specific=partial(self.inner.predict, covariates),
        )

    def _compute_curves(self, covariates: Covariates, times: Floats, cause: int | None) -> Floats:
        """Return the incidence of `cause`, or S if that is None, as (patient_count, time_count)."""
        result = np.zeros((len(covariates), len(times)))
        if cause not in (None, *self.by_cause) or not len(times):
            return result
        grid = np.union1d(self._grid_times[self._grid_times < times.max()], times)
        for rows in make_chunk_slices(len(covariates), 4 * len(grid) * len(self.by_cause)):
            chunk = covariates.select_rows(rows)
            increments = {
                k: np.diff(
                    -np.log(fit.predict(chunk).predict_survival(grid) + MIN_SURVIVAL), prepend=0
                )
                for k, fit in self.by_cause.items()
            }
            discretise = (
                self._take_product_limit
                if self._uses_product_limit
                else self._discretise_shared_steps
            )
            curves = discretise(increments, grid).cumprod(axis=1)
            if cause is not None:
                total = np.asarray(sum(increments.values()))
                curves = apportion_incidence(curves, increments[cause], total)
            result[rows] = curves[:, grid.searchsorted(times)]
        return result

    def _take_product_limit(self, increments: dict[int, Floats], grid: Floats) -> Floats:
        """Turn each ΔH_k into p_k in place, and return each step's S(t)/S(t−)."""
        for cause, (times, counts) in self._efron_ties.items():
            steps, d = grid.searchsorted(times[times <= grid[-1]]), counts[times <= grid[-1]]
            increments[cause][:, steps] = (
                1 - np.maximum(1 - increments[cause][:, steps] / d, 0) ** d
            )
        return np.maximum(1 - sum(increments.values()), 0)

    def _discretise_shared_steps(self, increments: dict[int, Floats], grid: Floats) -> Floats:
        """As `_take_product_limit`, but only in the steps with a time that causes share."""
        ratios = np.exp(-sum(increments.values()))
        steps = np.unique(grid.searchsorted(self._shared_times[self._shared_times <= grid[-1]]))
        for increment in increments.values():
            increment[:, steps] = -np.expm1(-increment[:, steps])
        ratios[:, steps] = np.maximum(
            1 - sum(increment[:, steps] for increment in increments.values()),
            ratios[:, steps] * (MIN_TRUNCATED_SURVIVAL_RATIO if self._is_truncated else 0),
        )
        return ratios
