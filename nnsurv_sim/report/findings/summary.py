"""Collect all findings, in descending order of importance."""

from collections.abc import Iterator

import numpy as np

from nnsurv_sim.report import formatting
from nnsurv_sim.report.description.scoring import describe_restrictions
from nnsurv_sim.report.findings import caveats, clinical, comparisons
from nnsurv_sim.report.findings.break_even import describe_break_even
from nnsurv_sim.report.findings.comparisons import compare_networks_with_regressions
from nnsurv_sim.report.findings.phrases import MAX_NAMED, format_method_label
from nnsurv_sim.report.view import ResultsView

MIN_RELATIVE_IMPORTANCE = 0.1  # as a fraction of the most important covariate's


def list_findings(view: ResultsView) -> list[str]:
    return [sentence for part in collect_findings(view) for sentence in part]


def collect_findings(view: ResultsView) -> tuple[list[str], list[str]]:
    """Return the primary findings, which the page shows, and the secondary, which it collapses."""
    failures = list(caveats.describe_unsuccessful_fits(view))
    if np.isnan(view.mean).all():
        return ["No fit could be scored, so there is nothing to compare.", *failures], []
    view = view.adjust_for(len(view.scenarios))
    context = [*describe_restrictions(view), *clinical.describe_event_counts(view)]
    if view.is_real.all() and len(view.scenarios) == 1:
        primary, secondary = clinical.collect_cohort_findings(view)
        return (
            [*caveats.describe_unreliable_methods(view), *primary, *context, *failures],
            [*secondary, *_describe_importance(view)],
        )
    best, network_findings = (
        list(comparisons.describe_best_method(view)),
        list(compare_networks_with_regressions(view)),
    )
    references = list(comparisons.compare_with_references(view)) or [[]]
    sizes = [sentences for study in view.studies for sentences in describe_break_even(view, study)]
    sizes = sizes or [[]]
    primary = [
        *caveats.describe_unreliable_methods(view),
        *best[:1],
        *network_findings[:1],
        *references[0],
        *sizes[0],
        *caveats.describe_calibration_disagreement(view),
        *clinical.describe_calibration(view),
        *caveats.describe_truth_dependence(view),
        *caveats.describe_oracles(view),
    ]
    secondary = [
        *best[1:],
        *network_findings[1:],
        *map(" ".join, references[1:]),
        *comparisons.compare_with_true_model(view),
        *map(" ".join, sizes[1:]),
        *_describe_importance(view),
    ]
    no_comparison = (
        f"No scenario has two methods to compare; the tables give each one's {view.measure}."
    )
    return [*(primary or [no_comparison]), *context, *failures], secondary


def _describe_importance(view: ResultsView) -> Iterator[str]:
    if len(view.scenarios) > 1 or not view.is_eligible[0, best := view.best_methods[0]]:
        return
    rows = view.scenarios[0].select_rows("importance")
    rows = rows[rows["method"] == view.labels[best]]
    rows = rows[rows["importance"] > MIN_RELATIVE_IMPORTANCE * rows["importance"].max()]
    if covariates := rows.loc[rows["partner"] == "", "covariate"].tolist()[:MAX_NAMED]:
        pairs = rows[rows["partner"] != ""].head(1).to_dict("records")
        interaction = "".join(
            f" Its strongest interaction was of {p['covariate']} and {p['partner']}." for p in pairs
        )
        label = format_method_label(view, best)
        yield f"{label} relied most on {formatting.format_list(covariates)}.{interaction}"
