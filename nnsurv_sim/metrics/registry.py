"""The metrics, by the names that design files use."""

from typing import Any

from nnsurv_sim.core.settings import Registry, split_entry, validate_settings
from nnsurv_sim.metrics.base import UNBOUNDED, Metric

METRICS: Registry[Metric] = Registry(
    "nnsurv_sim.metrics",
    harrell_c="discrimination:HarrellC",
    uncensored_c="discrimination:UncensoredC",
    uno_c="discrimination:UnoC",
    antolini_c="discrimination:AntoliniC",
    auc="discrimination:Auc",
    brier="prediction_error:Brier",
    integrated_brier="prediction_error:IntegratedBrier",
    ipa="prediction_error:Ipa",
    observed_expected="calibration:ObservedExpected",
    calibration_slope="calibration:CalibrationSlope",
    cox_calibration_slope="calibration:CoxCalibrationSlope",
    ici="calibration:Ici",
    net_benefit="decision_curve:NetBenefit",
    risk_error="prediction_error:RiskError",
    survival_error="prediction_error:SurvivalError",
    python="plugin:PluginMetric",
)


def parse_metric(entry: Any, context: dict[str, Any] | None = None) -> Metric:
    """Build a metric from its name, or from a mapping of `metric` and options."""
    name, options = split_entry(entry, "metric", METRICS)
    return validate_settings(METRICS[name], options, context)


def get_value_range(name: str) -> tuple[float, float]:
    """Return the `value_range` of the metric `name`, as a stored plan of any format names it.

    A metric that only another release defines is unbounded.
    """
    return METRICS[name].value_range if name in METRICS else UNBOUNDED
