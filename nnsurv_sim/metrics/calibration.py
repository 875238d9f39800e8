"""Calibration: agreement between predicted and observed risks by a time.

The regressions use the complementary log-log (cloglog) link and IPCW case and control weights.
"""

from typing import NamedTuple

import numpy as np

from nnsurv_sim.core.data import Floats
from nnsurv_sim.core.disclosure import MIN_PATIENT_COUNT
from nnsurv_sim.core.prediction import Prediction
from nnsurv_sim.core.risk_sets import build_risk_sets
from nnsurv_sim.core.splines import compute_knots, compute_nonlinear_basis
from nnsurv_sim.kernels.cloglog import fit_cloglog
from nnsurv_sim.kernels.cox import fit_cox
from nnsurv_sim.metrics.base import PROBABILITY_CLIP, UNBOUNDED, Metric, MetricAtTimes
from nnsurv_sim.metrics.entry import ConditionalPrediction
from nnsurv_sim.metrics.evaluation_set import EvaluationSet, UndefinedMetricError

SMOOTHER_KNOT_COUNT = 3
RISK_GROUP_COUNT, TARGET_GROUP_SIZE = 10, 10
SMOOTH_POINT_COUNTS = (40, 20, 10, 5)
_NO_SLOPE_REASON = "a slope needs predictions that vary, and outcomes that overlap in them"


class CalibrationMetric(MetricAtTimes):
    category = "calibration"

    def compute_curves(self, test: EvaluationSet, prediction: Prediction) -> dict[str, Floats]:
        time = self.get_first_time(test)
        test, complement = self.select_scored(test, prediction, time)
        curves = {"calibration": _compute_grouped_curve(test, 1 - complement, time)}
        if (smooth := _compute_smooth_curve(test, complement, time)) is not None:
            curves["smooth_calibration"] = smooth
        return curves


def _compute_grouped_curve(test: EvaluationSet, risk: Floats, time: float) -> Floats:
    """Return each risk decile's mean predicted risk, then each one's observed risk."""
    group_count = max(min(RISK_GROUP_COUNT, len(test) // TARGET_GROUP_SIZE), 1)
    # Tied risks fall in the same group, whatever the row order.
    last_in_group = (np.arange(1, group_count) * len(test) - 1) // group_count
    group = np.sort(risk)[last_in_group].searchsorted(risk)
    predicted, size, case, control = (
        np.bincount(group, weight, RISK_GROUP_COUNT)
        for weight in (risk, np.ones(len(test)), *test.get_case_control_weights(time))
    )
    with np.errstate(invalid="ignore"):
        means = [predicted / size, case / (case + control)]
    return np.where(size >= MIN_PATIENT_COUNT, means, np.nan).ravel()


def _compute_smooth_curve(test: EvaluationSet, complement: Floats, time: float) -> Floats | None:
    """Return the ICI's smoother at the mean predicted risks of equal groups, or None.

    The three concatenated parts are those risks, cloglog observed − cloglog predicted, and its
    sandwich variance. With fewer groups than SMOOTH_POINT_COUNTS[0], each point is repeated.
    """
    counts = [count for count in SMOOTH_POINT_COUNTS if count * MIN_PATIENT_COUNT <= len(test)]
    if not counts or not (smoother := _fit_smoother(test, complement, time)):
        return None
    means = np.array([group.mean() for group in np.array_split(-np.sort(-complement), counts[0])])
    points = smoother.build_design(means)
    deviation = smoother.coefficients @ points - points[1]

    design = smoother.build_design(complement)
    case, control = test.get_case_control_weights(time)
    hazard = np.exp((smoother.coefficients @ design).clip(-30, 5))
    case_score = hazard / np.expm1(hazard)
    information = (design * (case + control) * case_score * hazard) @ design.T
    scores, units = design * (case * case_score - control * hazard), test.data.get_sampling_units()
    unit_scores = np.array([np.bincount(units, row) for row in scores])
    projection = points.T @ np.linalg.pinv(information)
    variance = ((projection @ (unit_scores @ unit_scores.T)) * projection).sum(axis=1)
    return np.repeat(
        [1 - means, deviation, variance], SMOOTH_POINT_COUNTS[0] // counts[0], 1
    ).ravel()


class _Smoother(NamedTuple):
    """A cloglog regression of the outcome on a restricted cubic spline in cloglog F."""

    knots: Floats
    coefficients: Floats

    def build_design(self, complement: Floats) -> Floats:
        """Return the rows 1, cloglog F and any nonlinear terms, with a column per patient."""
        predictor = _compute_finite_cloglog(complement)
        nonlinear_terms = compute_nonlinear_basis(predictor, self.knots)
        return np.vstack([np.ones(len(predictor)), predictor, nonlinear_terms])


def _fit_smoother(test: EvaluationSet, complement: Floats, time: float) -> _Smoother | None:
    """Fit the spline or, if it has no finite estimate, a line. Return None if neither has one."""
    predictor = _compute_finite_cloglog(complement)
    for knots in (compute_knots(predictor, SMOOTHER_KNOT_COUNT), np.empty(0)):
        features = np.vstack([predictor, compute_nonlinear_basis(predictor, knots)])
        if len(coefficients := fit_cloglog(features, *test.get_case_control_weights(time))):
            return _Smoother(knots, coefficients)
    return None


class ObservedExpected(CalibrationMetric):
    """The observed risk by a time over the mean predicted risk; 1 is best."""

    name = "observed_expected"
    title = "Observed over expected"
    best = 1.0
    value_range = (0.0, np.inf)

    def compute_scores_at(
        self, test: EvaluationSet, complement: Floats, time: float
    ) -> list[float]:
        observed, expected = test.estimate_observed_risk(time), (1 - complement).mean()
        if not expected:
            raise UndefinedMetricError(f"every predicted risk by time {time:g} is 0")
        return [observed / expected]


class CalibrationSlope(CalibrationMetric):
    """The slope of the outcome by a time on cloglog of its predicted risk; 1 is best."""

    name = "calibration_slope"
    title = "Calibration slope"
    best = 1.0
    value_range = UNBOUNDED

    def compute_scores_at(
        self, test: EvaluationSet, complement: Floats, time: float
    ) -> list[float]:
        case, control = test.get_case_control_weights(time)
        # At risks of 0 and 1 the predictor is infinite, and any finite substitute would determine
        # the slope.
        # Excluding patients by their predictions alone does not bias a regression on those.
        predictor = _compute_cloglog(complement)
        if not (is_finite := np.isfinite(predictor)).all():
            predictor, case, control = predictor[is_finite], case[is_finite], control[is_finite]
        if not len(coefficients := fit_cloglog(predictor[None], case, control)):
            raise UndefinedMetricError(_NO_SLOPE_REASON)
        return [coefficients[1]]


class CoxCalibrationSlope(Metric):
    """The Cox coefficient of the predicted log cumulative hazard, over all follow-up; 1 is best.

    For a Cox model that predictor is its linear predictor. The slope assumes proportional hazards.
    """

    name = "cox_calibration_slope"
    title = "Cox calibration slope"
    best = 1.0
    value_range = UNBOUNDED
    category = "calibration"
    has_horizon = needs_curves = True
    allows_causes = False

    def compute_scores(self, test: EvaluationSet, prediction: Prediction) -> list[float]:
        outcomes, time = test.recorded_outcomes, test.horizon
        if isinstance(prediction, ConditionalPrediction):
            prediction, time = prediction.unconditional, float(np.median(outcomes.time))
        predictor = _compute_cloglog(prediction.predict_incidence_complement_at(time))
        rows = np.isfinite(predictor)  # as for `CalibrationSlope`
        if outcomes.event[rows].any():
            fit = fit_cox(predictor[rows, None].copy(), build_risk_sets(outcomes.select_rows(rows)))
            if fit.converged and fit.df:
                return [fit.coef[0]]
        raise UndefinedMetricError(_NO_SLOPE_REASON)


class Ici(CalibrationMetric):
    """The mean absolute difference between the predicted risk and the smoothed observed risk."""

    name = "ici"
    title = "Integrated calibration index"
    best = "low"
    value_range = (0.0, 1.0)
    is_distance = True

    def compute_scores_at(
        self, test: EvaluationSet, complement: Floats, time: float
    ) -> list[float]:
        """For constant predictions, the smooth is the observed risk."""
        if smoother := _fit_smoother(test, complement, time):
            log_hazard = smoother.coefficients @ smoother.build_design(complement)
            return [np.abs(np.exp(-np.exp(np.minimum(log_hazard, 50))) - complement).mean()]
        if np.ptp(_compute_finite_cloglog(complement)) > 0:
            raise UndefinedMetricError(
                "a smooth needs cases and controls whose predictions overlap"
            )
        return [np.abs(1 - test.estimate_observed_risk(time) - complement).mean()]


@np.errstate(divide="ignore", invalid="ignore")
def _compute_cloglog(complement: Floats) -> Floats:
    return np.log(-np.log(complement))


def _compute_finite_cloglog(complement: Floats) -> Floats:
    return _compute_cloglog(complement.clip(PROBABILITY_CLIP, 1 - PROBABILITY_CLIP))
