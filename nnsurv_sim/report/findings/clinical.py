"""Findings on real data, for a clinical reader. No pair of methods is compared twice."""

from collections.abc import Iterator

import numpy as np

from nnsurv_sim.report import formatting
from nnsurv_sim.report.findings import comparisons
from nnsurv_sim.report.findings.phrases import describe_difference, format_method_label
from nnsurv_sim.report.view import ResultsView

NEGLIGIBLE_DISCRIMINATION_GAIN = 0.02
MIN_VALIDATION_EVENTS = 100
MAX_TABLES_DESCRIBED = 3

_CALIBRATION_PHRASES = {
    "observed_expected": ("observed over expected", "too high", "too low"),
    "calibration_slope": ("slope", "too extreme", "too moderate"),
    "cox_calibration_slope": ("Cox slope", "too extreme", "too moderate"),
}
"""By metric: its name in a sentence, and what values below and above 1 say of the risks."""


def collect_cohort_findings(view: ResultsView) -> tuple[list[str], list[str]]:
    """Return the primary and secondary findings of a study with one scenario."""
    is_eligible, best, cox = view.is_eligible[0], int(view.best_methods[0]), _find_plain_cox(view)
    primary = list(comparisons.describe_best_method(view, with_next=cox is None))
    others = (
        is_eligible
        & view.is_candidate
        & (np.arange(len(view.labels)) != (best if cox is None else cox))
    )
    comparator = int(view.find_best_method(others)[0])
    compared = [{comparator, best if cox is None else cox}]
    if cox is not None and others.any():
        primary.append(_judge_plain_cox(view, cox, comparator, int(others.sum())))
    primary += [
        *describe_calibration(view),
        *_describe_held_out_groups(view),
        *_describe_net_benefit(view),
    ]

    secondary, family = [], view.get_trait("family")
    network, regression = (
        int(view.find_best_method(family == name)[0]) for name in ("network", "regression")
    )
    is_fair = view.has_tuned_flexible_regression[0]
    if (family == "network").any() and (not is_fair or {network, regression} not in compared):
        secondary += list(comparisons.compare_networks_with_regressions(view))[:1]
        compared += [{network, regression}] * bool(is_fair)
    for reference in map(view.labels.index, view.references[: comparisons.MAX_REFERENCES]):
        if reference != best and {best, reference} not in compared and is_eligible[reference]:
            gain = view.compare_methods(best, reference).select(0)
            difference = describe_difference(gain, format_method_label(view, reference))
            secondary.append(f"{format_method_label(view, best)} {difference}.")
    return primary, secondary


def _find_plain_cox(view: ResultsView) -> int | None:
    """Return the index of an unpenalised linear Cox model that is eligible in every scenario."""
    is_unpenalised = [
        method.name == "cox" and not method.options.get("penalty")
        for method in view.methods.values()
    ]
    candidates = view.is_plain_cox & is_unpenalised & view.is_eligible.all(axis=0)
    return int(candidates.argmax()) if candidates.any() else None


def _judge_plain_cox(view: ResultsView, cox: int, comparator: int, comparator_count: int) -> str:
    """Say whether any of `comparator_count` methods beats Cox. `comparator` has the best mean."""
    gains = view.adjust_for(comparator_count).estimate_gains(cox).select(0)
    is_comparator = view.is_eligible[0] & view.is_candidate & (np.arange(len(view.labels)) != cox)
    if (is_ahead := is_comparator & (gains.low > 0)).any():
        comparator = int(view.find_best_method(is_ahead)[0])
    gain, largest_gain = gains.select(comparator), gains.high[is_comparator].max()
    name = format_method_label(view, comparator)
    if comparator_count > 1 and not is_ahead.any():
        name = f"The best of the other methods, {name},"
    comparison = f"{name} {describe_difference(gain, format_method_label(view, cox))}."
    if np.isnan(largest_gain):
        return comparison
    if comparator_count > 1:
        comparison += f" That interval allows for comparing {comparator_count} methods with it."
    is_small = view.metric.aspect == "discrimination" and (
        largest_gain < NEGLIGIBLE_DISCRIMINATION_GAIN
    )
    bound = f"{formatting.format_magnitude(largest_gain)} in {view.measure}"
    if is_ahead.any():
        verdict = "Plain Cox regression can be improved on"
        verdict += f", but by no more than {bound}" * bool(is_small)
    elif largest_gain <= 0:
        verdict = f"Plain Cox regression is enough: no other method had a better {view.measure}"
    elif is_small:
        verdict = f"Plain Cox regression is enough: no method is likely to gain more than {bound}"
    else:
        verdict = (
            "Plain Cox regression is enough on this evidence: no method was clearly better, "
            f"though a gain of up to {bound} cannot be ruled out"
        )
    return f"{verdict}. {comparison}"


def describe_calibration(view: ResultsView) -> Iterator[str]:
    """Describe the best method's and plain Cox's calibration in the largest real scenario."""
    if not view.is_real.all() or view.is_joined:
        return
    columns: dict[str, str] = {}
    for column, metric in view.metrics.items():
        if metric.name in _CALIBRATION_PHRASES and metric.aspect == "calibration":
            columns.setdefault(metric.name, column)
    if "calibration_slope" in columns:
        columns.pop("cox_calibration_slope", None)
    if not columns:
        yield (
            "Whether the predicted risks are too high, too low or too extreme was not tested: add "
            "observed_expected and calibration_slope to the design's metrics."
        )
        return
    s = int(np.argmax([scenario.data_summary.n_train for scenario in view.scenarios]))
    location = f" (with {view.scenarios[s].title})" * (len(view.scenarios) > 1)
    for m in dict.fromkeys([int(view.best_methods[s]), _find_plain_cox(view)]):
        if m is not None and view.is_eligible[s, m]:
            yield from _describe_method_calibration(view, columns, s, m, location)


def _describe_method_calibration(
    view: ResultsView, columns: dict[str, str], s: int, m: int, location: str
) -> Iterator[str]:
    details, miscalibrations, has_intervals = [], [], True
    for name, column in columns.items():
        noun, if_below, if_above = _CALIBRATION_PHRASES[name]
        estimate, low, high = map(float, view.for_metric(column).means.select(s, m))
        if not np.isnan(estimate):
            has_intervals &= not np.isnan(low)
            limits = f" (95% CI {low:.2f} to {high:.2f})" * (not np.isnan(low))
            details.append(f"{noun} {estimate:.2f}{limits}")
            miscalibrations += [if_below] * (high < 1) + [if_above] * (low > 1)
    if details:
        verdict = "showed no clear miscalibration" if has_intervals else "were checked"
        verdict = f"were {formatting.format_list(miscalibrations)}" if miscalibrations else verdict
        verdict += " on average over the groups" * bool(
            view.scenarios[s].data_summary.held_out_groups
        )
        yield (
            f"The risks that {format_method_label(view, m)} predicted{location} {verdict}: "
            f"{' and '.join(details)}, where 1 is ideal."
        )


def _describe_held_out_groups(view: ResultsView) -> Iterator[str]:
    """Give the best method's pooled estimates: a mean hides the differences between groups."""
    scenario, best = view.scenarios[0], view.best_methods[0]
    if not (groups := scenario.data_summary.held_out_groups):
        return
    rows = scenario.select_rows("groups")
    rows = rows[rows["method"] == view.labels[best]]
    ratios = [name for name, metric in view.metrics.items() if metric.name == "observed_expected"]
    for column in dict.fromkeys([view.column, *ratios[:1]]):
        pooled = rows[rows["metric"] == column].iloc[-1]
        if np.isnan(pooled["estimate"]):
            continue
        measure = "observed over expected" if column in ratios else view.measure
        estimate, low, high, prediction_low, prediction_high = (
            formatting.format_significant(pooled[name], 3)
            for name in ("estimate", "ci_low", "ci_high", "prediction_low", "prediction_high")
        )
        text = (
            f"Pooled over {pooled['n']:.0f} held-out groups, the {measure} of "
            f"{format_method_label(view, best)} was {estimate} (95% CI {low} to {high}); the 95% "
            f"prediction interval for a new group is {prediction_low} to {prediction_high}."
        )
        if omitted_count := len(groups) - int(pooled["n"]):
            text += (
                f" That omits {formatting.format_count(omitted_count, 'group')} without a standard "
                "error, as when a group has no events."
            )
        yield text


def _describe_net_benefit(view: ResultsView) -> Iterator[str]:
    columns = [column for column, metric in view.metrics.items() if metric.name == "net_benefit"]
    risk, best = view.scenarios[0].data_summary.notes.get("observed_risk"), view.best_methods[0]
    if "net_benefit" not in columns or not risk:
        return
    estimate, low, high = map(float, view.for_metric("net_benefit").means.select(0, best))
    if not np.isnan(low):
        yield (
            f"Treating the patients whose risk by {format_method_label(view, best)} exceeds the "
            f"average, about {_format_risk(risk)}, had a net benefit of {100 * estimate:.1f} true "
            f"positives per 100 patients (95% CI {100 * low:.1f} to {100 * high:.1f}); at that "
            "threshold, treating all or none has 0."
        )


def _format_risk(risk: float) -> str:
    return f"{formatting.format_significant(100 * risk)}%"


def describe_event_counts(view: ResultsView) -> list[str]:
    """Return a sentence per distinct cohort, with its patients, events and observed risk."""
    sentences = []
    for scenario in (s for s in view.scenarios if not s.data_summary.is_simulated):
        summary = scenario.data_summary
        tables = summary.notes.get("tables", ())
        if not tables or not all(table.get("events") for table in tables):
            continue
        counts = [
            f"{formatting.format_count(table['events'], 'event')} in "
            f"{formatting.format_count(table['rows_used'], 'patient')}"
            for table in tables
        ]
        if len(tables) > 1:
            text = f"The training file had {counts[0]}, and the test file {counts[1]}."
        else:
            test_events = tables[0]["events"] * summary.n_test / tables[0]["rows_used"]
            text = f"The cohort had {counts[0]}; a test set had about {test_events:,.0f} events."
        if risk := summary.notes.get("observed_risk"):
            time = scenario.describe_time(summary.horizon)
            text += f" The observed risk by {time} was {_format_risk(risk)}."
        if tables[-1]["events"] < MIN_VALIDATION_EVENTS:
            text += (
                f" With under {MIN_VALIDATION_EVENTS} events to test on, estimates are imprecise."
            )
        sentences.append(text)
    return list(dict.fromkeys(sentences))[:MAX_TABLES_DESCRIBED]
