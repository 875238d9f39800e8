"""The performance measures, their intervals, and the Monte Carlo error of the replicates."""

from collections.abc import Iterator

from nnsurv_sim.report.description.scoring import adapt_definition, describe_scoring
from nnsurv_sim.report.formatting import format_range, format_significant
from nnsurv_sim.report.resampling import describe_partition_intervals
from nnsurv_sim.report.view import ResultsView
from nnsurv_sim.results.tables import Tables

_INTERVALS = {
    "splits": (
        "Splits of real data share their patients, so 95% confidence intervals use a corrected "
        "variance (Nadeau and Bengio 2003), with the test patients' component estimated by the "
        "bootstrap."
    ),
    "test_file": (
        "Each method was fitted once, and 95% confidence intervals come from the bootstrap of "
        "the test patients."
    ),
    "test_file_subsamples": (
        "The 95% confidence intervals allow for both the training subsamples and the bootstrap "
        "of the test patients."
    ),
}

_CITATIONS = {
    "harrell_c": "Harrell et al. 1982",
    "uno_c": "Uno et al. 2011",
    "antolini_c": "Antolini et al. 2005",
    "auc": "Uno et al. 2007",
    "brier": "Graf et al. 1999",
    "integrated_brier": "Graf et al. 1999",
    "ipa": "Kattan and Gerds 2018",
    "ici": "Austin et al. 2020",
    "net_benefit": "Vickers and Elkin 2006",
}


def describe_metrics(view: ResultsView) -> dict[str, str]:
    """Return each metric's definition by its title."""
    definitions = {}
    for metric in view.metrics.values():
        text = adapt_definition(view, metric.definition)
        if metric.name in _CITATIONS:
            first_sentence, _, rest = text.partition(".")
            text = f"{first_sentence} ({_CITATIONS[metric.name]}).{rest}"
        definitions[metric.title] = text
    return definitions


def describe_performance_measures(view: ResultsView) -> str:
    sentences = [
        f"All methods were scored on the same test sets. The primary measure was {view.title}."
    ]
    if any((study.summary["horizon"] > 0).any() for study in view.studies):
        horizons = format_range(
            format_significant(s.data_summary.horizon, 4) for s in view.scenarios
        )
        unit = f" {view.time_unit}" if view.time_unit else ""
        sentences.append(f"Where no time is stated, the horizon was {horizons}{unit}.")
    sentences += describe_scoring(view)
    if any("causes" in scenario.data_summary.notes for scenario in view.scenarios):
        sentences.append(
            "Patients with a competing cause counted as controls, and C is Wolbers' (Wolbers et "
            "al. 2014)."
        )
    if any(len(study.coefficients) for study in view.studies):
        sentences.append(
            "Coefficients were assessed by their bias and empirical standard error and, where a "
            "method gave standard errors, by coverage and rejection rate."
        )
    sentences += _describe_intervals(view)
    sentences.append(
        "The tables' intervals are not adjusted for multiple comparisons"
        + "; findings and break-even verdicts allow for the number of scenarios (Bonferroni)"
        * (len(view.scenarios) > 1)
        + ". Fits that did not converge were scored; fits that failed were counted and excluded, "
        "and their data were not redrawn."
    )
    return " ".join(sentences)


def _describe_intervals(view: ResultsView) -> Iterator[str]:
    if not view.is_real.all():
        yield (
            "We report means over replicates with their Monte Carlo standard errors (MCSE), and "
            "paired differences with 95% confidence intervals (paired t)."
        )
        is_adjusted = all(
            study.plan.estimator_options.adjust_for_skewness for study in view.studies
        )
        if is_adjusted and not all(isinstance(m.best, str) for m in view.metrics.values()):
            yield (
                "For metrics with an ideal value, intervals were widened for skewness by Hall's "
                "transformation (Hall 1992)."
            )
    if any("pilot_size" in scenario.data_summary.notes for scenario in view.scenarios):
        yield (
            "In a learned population, the intervals of differences also include the sampling error "
            "of its pilot; those of means do not."
        )
    yield from dict.fromkeys(
        describe_partition_intervals(summary) or _INTERVALS[summary.sampling]
        for summary in (scenario.data_summary for scenario in view.scenarios)
        if not summary.is_simulated and not summary.withheld
    )


def describe_replicate_count(view: ResultsView, study: Tables) -> str:
    """Give the Monte Carlo error that the replicates of `study` achieved, and any target for it."""
    plan = study.plan
    errors = study.summary.loc[study.summary["metric"] == view.column, "mcse"]
    if (
        any(describe_partition_intervals(scenario.facts) for scenario in plan.scenarios)
        or not errors.max() > 0
    ):
        return ""
    counts = format_range(f"{count:,}" for count in study.replicates_done)
    is_simulated = all(scenario.facts.is_simulated for scenario in plan.scenarios)
    error_name = "Monte Carlo standard error" if is_simulated else "standard error from resampling"
    text = (
        f"With {counts} replicates{' per scenario' * (len(plan.scenarios) > 1)}, the {error_name} "
        f"of a method's mean {view.title} was at most "
        f"{format_significant(errors.max())} (median {format_significant(errors.median())})."
    )
    if plan.target_mcse:
        text = (
            f"Replicates were added in stages until every method's {error_name} of the design's "
            f"primary measure was at most {plan.target_mcse:g}, or the design's maximum was "
            f"reached. {text}"
        )
    if not is_simulated:
        text += " More replicates reduce only that error, not that of sampling the patients."
    return text
