"""Buckley and James's accelerated failure time (AFT) model: least squares on imputed log times.

Each censored target is imputed as

    f(x_i) + E[residual | residual > log t_i − f(x_i)]

under the Kaplan–Meier distribution of the residuals. Fitting and imputation alternate.

Tied event times are taken to be rounded up. Curves and tuned fits treat an event as censored within
its last step or, where steps are short, place it in the middle. A fixed penalty gives the classical
estimator, on the recorded times.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from nnsurv_sim.core.data import Bools, Floats, Outcomes
from nnsurv_sim.core.errors import FitError
from nnsurv_sim.core.nonparametric import StepFunction, estimate_product_limit
from nnsurv_sim.core.risk_sets import build_risk_sets, sort_risk_sets
from nnsurv_sim.kernels.cox import fit_cox
from nnsurv_sim.kernels.hazards import evaluate_shifted_steps
from nnsurv_sim.kernels.linalg import Array, as_c_array
from nnsurv_sim.kernels.objectives.least_squares import (
    Targets,
    compute_residual_moments,
    update_weighted_targets,
)
from nnsurv_sim.methods.base import Lazy
from nnsurv_sim.methods.objectives.base import Objective, Refit
from nnsurv_sim.methods.objectives.interval_censoring import IntervalResiduals
from nnsurv_sim.methods.options import PenaltyOptions
from nnsurv_sim.methods.proportional_hazards import BreslowBaseline
from nnsurv_sim.methods.restricted_mean import compute_restriction_time
from nnsurv_sim.metrics.evaluation_set import EvaluationSet
from nnsurv_sim.metrics.prediction_error import compute_brier_scores

# Iteration ends when the RMS distance to an earlier prediction is below the tolerance, in SDs of
# log time. Under a fixed penalty the steps are unweighted and short, so the tolerance is tighter; a
# model linear in its weights supports full precision.
TUNED_TOLERANCE, FIXED_TOLERANCE, LINEAR_TOLERANCE = 0.05, 0.003, 1e-8
INTERVAL_TOLERANCE = 0.01  # steps are short when every target is imputed
TUNED_MAX_ITERATIONS, FIXED_MAX_ITERATIONS = 30, 400
MAX_OSCILLATION = 0.1
MIN_INFORMATION = 0.25  # minimum weight of a censored patient while tuning
HUBER_THRESHOLD = 1.0  # score tests clip residuals at this many SDs
MAX_MONITORED_PATIENTS = 2_000  # size of the subsample whose predictions are compared

BRIER_TIME_COUNT = 12
STEP_TOLERANCE = 1e-9
MAX_MIDPOINT_STEP = 0.05  # of the median event time

SurvivalFunction = Callable[[Floats, Floats], Floats]
"""Maps (outputs, times) to survival probabilities with shape (patient_count, time_count)."""


class BuckleyJames(Objective):
    name = "log_time"
    starting_biases = np.zeros(1)

    def __init__(self, outcomes: Outcomes, options: PenaltyOptions, dtype: type) -> None:
        super().__init__(outcomes, dtype)
        self._is_tuned = options.penalty == "auto"
        if not outcomes.time.any():
            raise FitError("every time is 0, so log time is undefined")
        self._scaler = LogTimeScaler(outcomes)
        self._response = (
            self._scaler.transform_outcomes(outcomes)
            if self._is_tuned
            else self._scaler.transform(outcomes.time)
        )
        self._bounds = self._scaler.compute_bounds(outcomes) if self._is_tuned else None
        self.order = np.arange(self.patient_count)
        self.data = Targets(
            self.pad_row(self._response), self.pad_row(np.ones(self.patient_count))[None]
        )
        self._effective_parameters = 0.0

    def _compute_residual_moments(self, prediction: Floats) -> tuple[Floats, Floats]:
        """Return the conditional mean and variance of each patient's uncensored residual."""
        if self._bounds is not None:
            return IntervalResiduals(*(self._bounds - prediction)).compute_moments()
        residual = self._response - prediction
        risk_sets = sort_risk_sets(residual, self.outcomes.event, residual.argsort())
        return compute_residual_moments(risk_sets.order, risk_sets.time, risk_sets.event)

    def update_targets(self, outputs: Array, biases: Array, effective_parameters: float) -> None:
        """Impute, and weight each patient by the observed information (Louis's formula).

        Imputed targets agree with the fit by construction. Treated as data, they would make the
        marginal likelihood favour overfitting. Dividing each residual by its weight keeps the fixed
        point.
        """
        self._effective_parameters = effective_parameters
        prediction = outputs[0, : self.patient_count] + np.float64(biases[0])
        mean, variance = self._compute_residual_moments(prediction)
        target, weight = self.data
        self.dispersion = update_weighted_targets(
            target, weight, prediction, mean, variance, effective_parameters, MIN_INFORMATION
        )

    def get_score_test_gradient(self, gradient: Array, hessian_diagonal: Array) -> Array:
        """Return Huber scores, rescaled to the same sum of squares as `gradient`.

        Log time often has a long tail of early events, which would mask true nonlinear effects and
        create false ones.
        """
        bound = HUBER_THRESHOLD * np.sqrt(hessian_diagonal)
        clipped = np.minimum(np.maximum(gradient, -bound), bound)
        return clipped * np.sqrt((gradient @ gradient) / max(clipped @ clipped, 1e-30))

    def solve_weights(self, refit: Refit) -> Array:
        """Iterate until the predictions repeat, and return the mean weights over the last cycle.

        The imputation is discontinuous, so the iteration often cycles instead of reaching a fixed
        point.
        """
        if self.event_count == self.patient_count and self._bounds is None:  # nothing to impute
            if not self._is_tuned:
                self._reset_targets()
            return refit().weights
        tolerance, max_iterations = TUNED_TOLERANCE, TUNED_MAX_ITERATIONS
        if self._bounds is not None:
            tolerance = INTERVAL_TOLERANCE
        if not self._is_tuned:
            self._reset_targets()
            tolerance = LINEAR_TOLERANCE if self.dtype is np.float64 else FIXED_TOLERANCE
            max_iterations = FIXED_MAX_ITERATIONS
        monitored = slice(0, self.patient_count, 1 + self.patient_count // MAX_MONITORED_PATIENTS)
        prediction_history = np.empty((max_iterations, len(range(self.patient_count)[monitored])))
        weight_history = []
        for iteration in range(max_iterations):
            weights, outputs, biases = refit()
            weight_history.append(weights.copy())
            prediction = outputs[0, : self.patient_count] + np.float64(biases[0])
            prediction_history[iteration] = prediction[monitored]
            distance = (
                np.square(prediction_history[:iteration] - prediction_history[iteration]).sum(
                    axis=1
                )
                / prediction_history.shape[1]
            )
            (repeats,) = np.nonzero(distance < tolerance**2)
            if len(repeats):
                cycle_length = iteration - int(repeats[-1])
                break
            if self._is_tuned:
                self.update_targets(outputs, biases, self._effective_parameters)
            else:
                self.data.target[: self.patient_count] = (
                    prediction + self._compute_residual_moments(prediction)[0]
                )
        else:  # no exact cycle: accept an oscillation below MAX_OSCILLATION
            cycle_length = max_iterations // 2
            self.converged &= bool(distance[-cycle_length:].max() < MAX_OSCILLATION**2)
        self.diagnostics.update(imputations=iteration + 1, cycle_length=cycle_length)
        return sum(weight_history[-cycle_length:]) / cycle_length  # type: ignore[return-value]

    def _reset_targets(self) -> None:
        self.data.target[: self.patient_count] = self._response
        self.data.hessian_diagonal[0, : self.patient_count] = 1

    def make_predictor(self, biases: Floats, fitted: Lazy[Floats]) -> "LogTimeCurves":
        return LogTimeCurves(self._scaler, biases[0], self.outcomes, fitted)


class LogTimeScaler:
    """Standardises log time. A time of 0 is replaced by half the shortest positive time."""

    def __init__(self, outcomes: Outcomes) -> None:
        time, order = outcomes.time, outcomes.time_order
        event_times = time[order[outcomes.event[order]]]
        self.time_step = 0.0
        """With tied events, the smallest difference between times, or from 0. Otherwise 0."""
        if np.count_nonzero(event_times[1:] == event_times[:-1]):
            differences = np.diff(time[order], prepend=0)
            self.time_step = float(differences[differences > 0].min())
        self._floor = time[time > 0].min() / 2
        log_time = np.log(np.maximum(time, self._floor))
        self.mean = log_time.sum() / len(time)
        log_time -= self.mean
        sd = np.sqrt(log_time @ log_time / len(time))
        self.sd = sd if sd > 1e-12 else 1.0

    def transform(self, time: Floats) -> Floats:
        return (np.log(np.maximum(time, self._floor)) - self.mean) / self.sd

    def transform_outcomes(self, outcomes: Outcomes) -> Floats:
        """Return the standardised log times, with each event half a `time_step` earlier."""
        if not self.time_step:
            return self.transform(outcomes.time)
        return self.transform(outcomes.time - outcomes.event * (self.time_step / 2))

    def compute_bounds(self, outcomes: Outcomes) -> Floats | None:
        """Return the lower and upper bounds of each standardised log time, as two rows.

        Return None if `time_step` is so short that the middle of a step represents it.
        """
        time, event, step = outcomes.time, outcomes.event, self.time_step
        if not step or step <= MAX_MIDPOINT_STEP * np.median(time[event]):
            return None
        start = time - event * step
        lower = np.where(start > step / 2, self.transform(start), -np.inf)
        return np.array([lower, np.where(event, self.transform(time), np.inf)])


def estimate_residual_survival(residual: Floats, event: Bools) -> StepFunction:
    """Return the Kaplan–Meier curve of the residuals. The largest counts as an event."""
    risk_sets = sort_risk_sets(residual, event, residual.argsort())
    is_event = risk_sets.event | (risk_sets.time == risk_sets.time[0])
    times, values = estimate_product_limit(risk_sets, is_event)
    is_step = is_event[::-1]
    return StepFunction(times[is_step], values[np.concatenate([[True], is_step])])


class LogTimeCurves:
    """Risk scores and survival curves from a predicted log time f(x).

    The AFT curve S(t | x) = P(residual > log t − f(x)) cannot describe events that stop at one time
    for all patients, or that occur on a few fixed days. A Cox model in the single covariate f(x)
    can. The one with the lower Brier score on the training set is used.
    """

    def __init__(
        self, scaler: LogTimeScaler, bias: float, outcomes: Outcomes, fitted: Lazy[Floats]
    ) -> None:
        self.log_time_mean, self.log_time_sd, self._bias = scaler.mean, scaler.sd, bias
        self._survival_function = Lazy(
            lambda: _select_survival_function(scaler, outcomes, fitted.value[0])
        )

    def compute_risk(self, scores: Floats) -> Floats:
        """Return minus the predicted log time."""
        return -(self.log_time_mean + self.log_time_sd * (scores[:, 0] + self._bias))

    def compute_survival(self, scores: Floats, times: Floats) -> Floats:
        return self._survival_function.value(scores[:, 0], times)


def _select_survival_function(
    scaler: LogTimeScaler, outcomes: Outcomes, fitted: Floats
) -> SurvivalFunction:
    time, event = outcomes.time, outcomes.event
    if (bounds := scaler.compute_bounds(outcomes)) is None:
        residuals = estimate_residual_survival(scaler.transform_outcomes(outcomes) - fitted, event)
    else:
        residuals = IntervalResiduals(*(bounds - fitted)).compute_survival()
    aft_survival = partial(compute_aft_survival, scaler, residuals, np.sort(time[event]))

    risk_sets = build_risk_sets(outcomes)
    cox = fit_cox(fitted.reshape(-1, 1).copy(), risk_sets)
    if not (cox.converged and cox.coef[0] <= 0):
        return aft_survival
    cox_survival = partial(
        compute_cox_survival, BreslowBaseline.fit(risk_sets, cox.log_hazard), cox.coef[0]
    )

    evaluation_set = EvaluationSet.from_outcomes(outcomes)
    times = (np.arange(BRIER_TIME_COUNT) + 0.5) * (
        compute_restriction_time(time) / BRIER_TIME_COUNT
    )
    return min(
        aft_survival,
        cox_survival,
        key=lambda predict: compute_brier_scores(
            evaluation_set, predict(fitted, times), times
        ).sum(),
    )


def compute_aft_survival(
    scaler: LogTimeScaler,
    residuals: StepFunction,
    event_times: Floats,
    outputs: Floats,
    times: Floats,
) -> Floats:
    """Return the AFT curves. They are constant outside the range of the observed event times."""
    points = np.minimum(times, event_times[-1])
    if step := scaler.time_step:  # recorded risk rises only at whole steps
        previous = event_times[np.maximum(event_times.searchsorted(points, "right") - 1, 0)]
        points = previous + np.floor((points - previous) / step + STEP_TOLERANCE) * step
    curves = evaluate_shifted_steps(*residuals, scaler.transform(points), as_c_array(outputs))
    curves[times < event_times[0]] = 1
    return curves.T


def compute_cox_survival(
    baseline: BreslowBaseline, slope: float, outputs: Floats, times: Floats
) -> Floats:
    return baseline.compute_survival(slope * outputs, times)
