"""The column names of the result tables, in order, following `scenario` and the factors."""

from collections.abc import Mapping

from nnsurv_sim.core.errors import InputError, describe_unknown_name

C_INDEX = ("n_train", "censoring", "replicates")
"""Followed by <label> and <label>_mcse for each method."""
SUMMARY = (
    *("method", "metric", "mean", "sd", "mcse", "n_ok", "n_not_converged", "n_failed", "n_blank"),
    *("horizon", "ci_low", "ci_high", "se"),
)
COMPARISONS = (
    *("method", "reference", "metric", "difference", "mcse", "ci_low", "ci_high", "win_share"),
    *("n_pairs", "win_share_mcse", "se", "better", "n_not_converged", "n_failed"),
)
REPLICATES = ("replicate", "method", "status", "message")
"""Followed by the metrics, TRAINING_C and the diagnostics."""
C_INDEX_METRIC = "harrell_c"
"""The metric that c_index.csv requests of every study, and the default to judge by."""
TRAINING_SUFFIX = "_train"
TRAINING_C = C_INDEX_METRIC + TRAINING_SUFFIX
COEFFICIENT_MEASURES = (
    "bias",
    "empirical_se",
    "model_se",
    "coverage",
    "rejection_rate",
    "selection_rate",
)
COEFFICIENTS = (
    *("method", "term", "true_value", "n"),
    *(name + suffix for name in COEFFICIENT_MEASURES for suffix in ("", "_mcse")),
)
BREAK_EVEN = (
    *("method", "reference", "verdict", "break_even_n", "ci_low", "ci_high"),
    *("smallest_n", "largest_n", "metric"),
)
TIMINGS = ("method", "seconds_per_fit")

RESERVED = frozenset(
    {"scenario", "study", TRAINING_C, *C_INDEX, *SUMMARY, *COMPARISONS, *REPLICATES}
    | {*COEFFICIENTS, *BREAK_EVEN, *TIMINGS}
)
"""Names that a factor may not have."""

# These names are not reserved. In these tables only, a factor of the same name is vary.<name>.
EFFECTS = ("method", "covariate", "value", "mean", "low", "high", "n")
IMPORTANCE = ("method", "covariate", "partner", "importance")
CALIBRATION = ("method", "group", "predicted", "observed", "n")
SMOOTH_CALIBRATION = ("method", "quantile", "predicted", "observed", "ci_low", "ci_high", "n")
DECISION_CURVE = ("method", "threshold", "net_benefit", "treat_all", "n")
GROUPS = (
    *("method", "metric", "group", "estimate", "ci_low", "ci_high"),
    *("prediction_low", "prediction_high", "se", "n"),
)
SUBGROUPS = ("method", "metric", "covariate", "level", "mean", "ci_low", "ci_high", "n")
DIAGNOSTICS = ("method", "diagnostic", "mean", "median", "mcse", "n")
LEARNING_CURVES = ("method", "target", "n", "replicates", "value", "ci_low", "ci_high")
SAMPLE_SIZE = (
    *("method", "target", "n", "ci_low", "ci_high", "events", "verdict", "assurance"),
    *("replicates", "check", "check_low", "check_high", "n_not_converged", "n_failed", "riley_n"),
    *("mc_low", "mc_high", "limited_by", "checked_n"),
    *("expected_c", "expected_ipa", "expected_slope", "slope_low", "slope_high"),
    *("attainable_c", "attainable_ipa"),
)


def find_column(raw_name: str, metric_by_column: Mapping[str, str]) -> str:
    """Resolve `raw_name` to a column: by its name, or by that of a metric with one column."""
    requested = raw_name.strip().casefold()
    matches = [column for column in metric_by_column if column.casefold() == requested]
    matches = matches or [
        column for column, metric in metric_by_column.items() if metric == requested
    ]
    if len(matches) > 1:
        raise InputError(f"{raw_name} has several columns; name one of {', '.join(matches)}")
    if not matches:
        raise InputError(describe_unknown_name("metric of this study", raw_name, metric_by_column))
    return matches[0]
