"""Caveats: failed or non-converged fits, conflicting metrics, dependence on the learned truth."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from nnsurv_sim.core.data import Floats
from nnsurv_sim.report import formatting
from nnsurv_sim.report.findings.phrases import MAX_NAMED, describe_scenarios, format_method_label
from nnsurv_sim.report.view import ResultsView
from nnsurv_sim.results.separation import parse_separated_terms
from nnsurv_sim.results.statistics import MAX_FAILURE_FRACTION

TRUTH_FACTOR = "learn_from.truth"
_RANK_DIFFERENTLY = "Discrimination and calibration rank the methods differently"
_ONLY_CALIBRATION = "Calibration distinguishes methods that discrimination does not"


def describe_unreliable_methods(view: ResultsView) -> Iterator[str]:
    (methods,) = np.nonzero(view.is_unreliable.any(axis=0))
    if not len(methods):
        return
    clauses, all_scenarios = [], np.ones(len(view.scenarios), bool)
    for m in methods[:MAX_NAMED].tolist():
        rows = view.is_unreliable[:, m]
        failed, unconverged = (
            view.failed_counts[rows, m].sum(),
            view.unconverged_counts[rows, m].sum(),
        )
        fits = sum(s.replicates_done for s, row in zip(view.scenarios, rows, strict=True) if row)
        counts = [f"failed in {failed:,.0f}"] * bool(failed)
        counts += [f"did not converge in {unconverged:,.0f}"] * bool(unconverged or not failed)
        location = f" in {describe_scenarios(view, rows, all_scenarios)}" * (len(all_scenarios) > 1)
        clauses.append(
            f"{view.labels[m]} {' and '.join(counts)} "
            f"of {formatting.format_count(fits, 'fit')}{location}"
        )
    clauses += [f"{len(methods) - MAX_NAMED} more were also unreliable"] * (
        len(methods) > MAX_NAMED
    )
    yield (
        f"{'; '.join(clauses)}. No finding rests on a method where over "
        f"{MAX_FAILURE_FRACTION:.0%} of its fits failed or did not converge."
    )


def describe_unsuccessful_fits(view: ResultsView) -> Iterator[str]:
    if text := _format_fit_counts(view, view.failed_counts, "failed"):
        yield (
            f"† {text} Means exclude them, which can favour a "
            "method that fails on the hardest samples."
        )
    if text := _format_fit_counts(view, view.unconverged_counts, "did not converge"):
        yield f"‡ {text} They were scored nevertheless.{_describe_separation(view)}"


def _describe_separation(view: ResultsView) -> str:
    counts: Counter[str] = Counter()
    for fits in (study.replicates for study in view.studies):
        messages = fits.loc[fits["status"] == "not_converged", "message"]
        for message, count in messages.value_counts().items():
            counts.update(dict.fromkeys(parse_separated_terms(message), count))
    if not (terms := [term for term, _ in counts.most_common(MAX_NAMED) if term != "..."]):
        return ""
    return (
        f" There was no finite coefficient for {formatting.format_list(terms)}"
        f"{', among others' * (len(counts) > len(terms))} (separation), as happens when a "
        "category has too few events; merging it with another avoids that."
    )


def _format_fit_counts(view: ResultsView, counts: Floats, predicate: str) -> str:
    totals = counts.sum(axis=0)
    worst = [m for m in np.argsort(-totals, kind="stable") if totals[m]]
    if not worst:
        return ""
    breakdown = formatting.format_list(
        [f"{totals[m]:,.0f} of {view.labels[m]}" for m in worst[:MAX_NAMED]]
    )
    return (
        f"{formatting.format_count(totals.sum(), 'fit')} {predicate} "
        f"({'among them ' * (len(worst) > MAX_NAMED)}{breakdown})."
    )


def describe_calibration_disagreement(view: ResultsView) -> Iterator[str]:
    """Report where the best method by discrimination is significantly behind on calibration."""

    def find_view(aspect: str) -> ResultsView | None:
        columns = [k for k in (view.column, *view.metrics) if view.metrics[k].aspect == aspect]
        # It is a second test of the same methods, and so gets half of the error rate.
        return view.adjust_for(2).for_metric(columns[0]) if columns else None

    discrimination, calibration = find_view("discrimination"), find_view("calibration")
    if not (discrimination and calibration):
        return
    calibration_gains = calibration.compare_methods(
        calibration.best_methods, discrimination.best_methods
    )
    discrimination_gains = discrimination.compare_methods(
        calibration.best_methods, discrimination.best_methods
    )
    differs, prefix = (
        (calibration_gains.low > 0) & (discrimination_gains.high < 0),
        _RANK_DIFFERENTLY,
    )
    if not differs.any():
        differs, prefix = calibration_gains.low > 0, _ONLY_CALIBRATION
    if not differs.any():
        return
    s = int(np.where(differs, calibration_gains.estimate, -np.inf).argmax())
    first, second, means = (
        discrimination.best_methods[s],
        calibration.best_methods[s],
        calibration.mean[s],
    )
    location = ":"
    if differs.sum() > 1:
        scenario_text = describe_scenarios(view, differs, ~np.isnan(calibration_gains.estimate))
        location = f" in {scenario_text}. In {view.scenarios[s].title},"
    elif len(differs) > 1:
        location = f" in {view.scenarios[s].title}:"
    ideal, closer = calibration.metric.best, ""
    if not (isinstance(ideal, str) or view.is_one_fit):
        closer = f", and closer to {ideal:g} from fit to fit"
    yield (
        f"{prefix}{location} {format_method_label(discrimination, first)} "
        f"had the best {discrimination.measure}, but "
        f"{format_method_label(calibration, second)} was better calibrated "
        f"({view.mean_prefix}{calibration.title} "
        f"{formatting.format_number(means[second])} "
        f"against {formatting.format_number(means[first])}{closer})."
    )


def _describe_reversal_against_cox(
    view: ResultsView, scenario_groups: list[list[int]], truths: list[str]
) -> str:
    """Report a method that is ahead of Cox under one learned truth and behind it under another.

    That can happen even if the same method is best under every truth.
    """
    if not view.is_plain_cox.any():
        return ""
    cox = int(view.is_plain_cox.argmax())
    for m in np.flatnonzero(view.is_fitted).tolist():
        gains = view.compare_methods(m, cox)
        for rows in scenario_groups:
            ahead = [truths[s] for s in rows if gains.low[s] > 0]
            behind = [truths[s] for s in rows if gains.high[s] < 0]
            if ahead and behind:
                return (
                    "The answer depends on which truth was learned: "
                    f"{format_method_label(view, m)} was ahead "
                    f"of {format_method_label(view, cox)} under {ahead[0]}, "
                    f"and behind it under {behind[0]}."
                )
    return ""


def describe_oracles(view: ResultsView) -> Iterator[str]:
    """Report each true model that conditions on latent covariates."""
    reasons = (scenario.data_summary.notes.get("oracle_reason") for scenario in view.scenarios)
    for reason in dict.fromkeys(filter(None, reasons)):
        yield (
            "The true model is an oracle: it sees latent covariates, so no method can match it. "
            f"They could not be integrated out, because {reason}."
        )
    for label, method in view.methods.items():
        if method.family == "truth" and method.options.get("use_latent"):
            yield f"{label} is an oracle: it sees the latent covariates, which no method can."


def describe_truth_dependence(view: ResultsView) -> Iterator[str]:
    truths = [scenario.data_summary.notes.get("truth", "") for scenario in view.scenarios]
    if not any(truths):
        return
    if len(names := list(dict.fromkeys(filter(None, truths)))) == 1:
        yield (
            "The population was learned from a pilot by "
            f"{names[0]}, which favours methods like it. "
            f"Vary {TRUTH_FACTOR} to see whether the answer depends on that."
        )
        return
    scenario_groups: dict[str, list[int]] = {}
    for s, scenario in enumerate(view.scenarios):
        levels = {k: v for k, v in scenario.factors.items() if k != TRUTH_FACTOR}
        scenario_groups.setdefault(repr(levels), []).append(s)
    for rows in scenario_groups.values():
        is_significantly_worse = view.gains_over_best.high[rows] < 0
        if is_significantly_worse[:, view.best_methods[rows]].any():
            best_by_truth = [
                f"{format_method_label(view, view.best_methods[s])} under {truths[s]}" for s in rows
            ]
            size = f"with {view.scenarios[rows[0]].data_summary.n_train:,} patients"
            yield (
                f"The answer depends on which truth was learned: {size}, "
                f"the best was {formatting.format_list(best_by_truth)}."
            )
            return
    if text := _describe_reversal_against_cox(view, list(scenario_groups.values()), truths):
        yield text
        return
    yield (
        "The best method under one learned truth was not clearly "
        f"behind under another ({formatting.format_list(names)})."
    )
