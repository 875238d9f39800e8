"""The report's text for cross-validation, held-out groups and subgroups."""

from nnsurv_sim.results.plan import DataSummary

_INTERVALS = {
    "cross_validation": (
        "Folds share their training patients, so 95% confidence intervals use a correction for the "
        "training sets (Nadeau and Bengio 2003), and the bootstrap for the test patients."
    ),
    "leave_one_group_out": (
        "The held-out groups' estimates, with bootstrap standard errors, were pooled by random "
        "effects (REML; logit scale for proportions such as C, log scale for ratios), with Hartung "
        "and Knapp's 95% confidence interval and a Bayesian 95% prediction interval. Other "
        "tables give the unweighted mean over the groups."
    ),
}


def describe_partition_intervals(summary: DataSummary) -> str:
    """Return the sentence for a scenario whose test sets partition the table; else empty."""
    return _INTERVALS.get(summary.resampling, "")
