"""A piecewise exponential cause-specific hazard, learned from a pilot.

    h_k(x) = a_k r_k(x)^strength

r_k is a fitted method's hazard in time interval k. Each a_k makes the pilot's expected number of
events in the interval equal the observed number. An overfitted method would overstate the
attainable discrimination. Its cross-validated calibration slope estimates the fraction of its
predictor's variance that is signal, so `strength`, based on the square root of that slope, shrinks
the effects to their true size.

Tied times are recorded at the end of a step, so they overstate the time at risk. A tied event
therefore counts as the ratio of Efron's hazard to Breslow's at its time, over all causes' ties.
"""

from dataclasses import dataclass, replace

import numpy as np

from nnsurv_sim.core.data import Covariates, Floats, Outcomes, SurvivalData
from nnsurv_sim.core.errors import FitError
from nnsurv_sim.core.risk_sets import build_risk_sets
from nnsurv_sim.kernels.cox import fit_cox
from nnsurv_sim.methods.folds import assign_folds
from nnsurv_sim.methods.model import fit_method
from nnsurv_sim.methods.proportional_hazards import compute_log_denominators
from nnsurv_sim.methods.spec import MethodSpec

MAX_INTERVALS, EVENTS_PER_INTERVAL = 20, 8
FOLD_COUNT = 10
# Down to this slope, the noise in a fit compensates for the effects that it misses. A slope within
# one standard error of it causes no shrinkage either. Chosen on drawn designs.
NO_SHRINKAGE_SLOPE = 0.75
MIN_SURVIVAL, MIN_HAZARD_INCREMENT = 1e-250, 1e-12


@dataclass(frozen=True)
class PiecewiseExponential:
    knots: Floats
    """Interval boundaries, from 0 to the pilot's last time. The last hazard extends beyond."""
    hazards: Floats
    """Shape (interval_count, patient_count)."""
    is_proportional: bool = False

    def _compute_knot_cumulative_hazards(self) -> Floats:
        """Return the cumulative hazard at the start of each interval."""
        increments = self.hazards * np.diff(self.knots)[:, None]
        return increments.cumsum(axis=0) - increments

    def compute_cumulative_hazard(self, time: Floats) -> Floats:
        """Return each patient's cumulative hazard at that patient's own `time`."""
        interval, patient = self.knots[1:-1].searchsorted(time), np.arange(len(time))
        within = self.hazards[interval, patient] * (time - self.knots[interval])
        return self._compute_knot_cumulative_hazards()[interval, patient] + within

    def invert_cumulative_hazard(
        self, cumulative_hazard: Floats, until: Floats | float = np.inf
    ) -> Floats:
        starts = self._compute_knot_cumulative_hazards()
        interval, patient = (
            (starts[1:] < cumulative_hazard).sum(axis=0),
            np.arange(len(cumulative_hazard)),
        )
        return (
            self.knots[interval]
            + (cumulative_hazard - starts[interval, patient]) / self.hazards[interval, patient]
        )

    def compute_survival(self, times: Floats) -> Floats:
        interval = self.knots[1:-1].searchsorted(times)
        return np.exp(
            -self._compute_knot_cumulative_hazards()[interval]
            - self.hazards[interval] * (times - self.knots[interval])[:, None]
        )

    def get_linear_predictor(self) -> Floats | None:
        return np.log(self.hazards[0]) if self.is_proportional else None


def build_time_intervals(pilot: SurvivalData) -> tuple[Floats, Floats]:
    """Return knots at quantiles of the event times, and the time at risk between them.

    Where events allow, the first interval is halved repeatedly: a hazard that rises from 0 would
    otherwise give early risks several times too high. Time at risk has shape (interval_count,
    patient_count).
    """
    times, end = pilot.time[pilot.event], pilot.time.max()
    interval_count = min(max(len(times) // EVENTS_PER_INTERVAL, 1), MAX_INTERVALS)
    halving_count = int(np.log2(max(len(times) / (interval_count * EVENTS_PER_INTERVAL), 1)))
    steps = np.r_[0.5 ** np.arange(1, halving_count + 1), np.arange(1, interval_count)]
    knots = np.unique([0, *np.quantile(times, steps / interval_count, method="lower"), end])
    time_at_risk = (pilot.time - knots[:-1, None]).clip(0, np.diff(knots)[:, None])
    if (entry_time := pilot.outcomes.entry_time) is not None:
        time_at_risk -= (entry_time - knots[:-1, None]).clip(0, np.diff(knots)[:, None])
    return knots, time_at_risk


def _count_events(outcomes: Outcomes, cause: int, knots: Floats, hazards: Floats) -> Floats:
    """Return the number of events of `cause` in each interval, with tied events weighted up.

    `hazards` has a row of relative hazards for each interval, or one row for all.
    """
    risk_sets = build_risk_sets(replace(outcomes, cause=~outcomes.censored, n_causes=1))
    _, tie_group, tie_sizes = np.unique(
        risk_sets.find_last_members(), return_inverse=True, return_counts=True
    )
    rows = risk_sets.order[risk_sets.event]
    interval = knots[1:-1].searchsorted(outcomes.time[rows])
    counts = np.zeros(len(knots) - 1)
    for k, log_hazard in enumerate(np.broadcast_to(np.log(hazards), (len(counts), len(outcomes)))):
        if k < len(hazards):
            breslow, efron = (
                compute_log_denominators(risk_sets, log_hazard, rule) for rule in (False, True)
            )
            weights = (np.bincount(tie_group, np.exp(breslow - efron)) / tie_sizes)[tie_group]
        counts[k] = weights[(interval == k) & (outcomes.cause[rows] == cause)].sum()
    return counts


class LearnedHazard:
    def __init__(
        self, spec: MethodSpec, pilot: SurvivalData, cause: int, rng: np.random.Generator
    ) -> None:
        """Fit `spec` to the hazard of `cause` in `pilot`."""
        outcomes, pilot = (
            pilot.outcomes,
            replace(pilot, outcomes=pilot.outcomes.select_cause(cause)),
        )
        self._method = fit_method(spec, pilot, rng, None)
        if not self._method.converged:
            raise FitError(f"it did not converge: {self._method.message}")
        self._knots, time_at_risk = build_time_intervals(pilot)
        options = spec.options.model_dump()
        self._is_proportional = spec.traits.objective == "partial_likelihood" and not options.get(
            "strata"
        )
        self._median_event_time = float(np.median(pilot.time[pilot.event]))
        self.held_out_predictor = _cross_validate_predictor(
            spec, pilot, self._median_event_time, rng
        )
        self.slope, standard_error = _estimate_calibration_slope(self.held_out_predictor, pilot)
        self.strength = float(
            np.sqrt(np.clip((self.slope + standard_error) / NO_SHRINKAGE_SLOPE, 0, 1))
        )
        self._centre = np.median(self._method.predict(pilot.covariates).risk)
        hazards = self._compute_relative_hazards(pilot.covariates)
        event_counts = _count_events(outcomes, cause, self._knots, hazards)
        self._baseline_hazards = event_counts / (time_at_risk * hazards).sum(axis=1)

    def _compute_relative_hazards(self, covariates: Covariates) -> Floats:
        """Return shape (interval_count, patient_count); one row under proportional hazards."""
        prediction = self._method.predict(covariates)
        if self._is_proportional:
            return np.exp(self.strength * (prediction.risk - self._centre).clip(-50, 50))[None]
        cumulative = -np.log(
            np.maximum(prediction.predict_survival(self._knots[1:]).T, MIN_SURVIVAL)
        )
        return (
            np.maximum(np.diff(cumulative, axis=0, prepend=0), MIN_HAZARD_INCREMENT)
            ** self.strength
        )

    def predict_risk(self, covariates: Covariates) -> Floats:
        """Return the risk score whose cross-validated counterpart is `held_out_predictor`."""
        return -self.build_distribution(covariates).compute_survival(
            np.array([self._median_event_time])
        )[0]

    def build_distribution(self, covariates: Covariates) -> PiecewiseExponential:
        hazards = self._baseline_hazards[:, None] * self._compute_relative_hazards(covariates)
        return PiecewiseExponential(self._knots, hazards, self._is_proportional)


def _cross_validate_predictor(
    spec: MethodSpec, pilot: SurvivalData, time: float, rng: np.random.Generator
) -> Floats:
    """Return each patient's out-of-fold log cumulative hazard at `time`, centred per fit."""
    predictor = np.zeros(len(pilot))
    if pilot.event.sum() >= FOLD_COUNT:
        fold = assign_folds(pilot, FOLD_COUNT, rng)
        for k in range(fold.max() + 1):
            fitted = fit_method(spec, pilot.select_rows(fold != k), rng, None)
            survival = fitted.predict(pilot.covariates).predict_incidence_complement_at(time)
            log_hazard = np.log(-np.log(survival.clip(MIN_SURVIVAL, 1 - MIN_HAZARD_INCREMENT)))
            predictor[fold == k] = (log_hazard - log_hazard.mean())[fold == k]
    return predictor


def _estimate_calibration_slope(predictor: Floats, pilot: SurvivalData) -> tuple[float, float]:
    """Return the Cox coefficient of `predictor` and its approximate standard error."""
    fit = fit_cox(predictor.reshape(-1, 1).copy(), build_risk_sets(pilot.outcomes))
    information = pilot.event.sum() * predictor.var()
    return float(fit.coef[0]), float(information**-0.5) if information else 0.0
