"""Findings that compare methods: the best method, each family against the references, and networks
against tuned flexible regressions.
"""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from nnsurv_sim.core.data import Bools, Ints
from nnsurv_sim.report import formatting
from nnsurv_sim.report.findings.phrases import (
    FAMILIES,
    MAX_NAMED,
    describe_difference,
    describe_group_best,
    describe_scenarios,
    format_method_label,
    format_sentence,
    summarise_differences,
)
from nnsurv_sim.report.view import ResultsView
from nnsurv_sim.results.statistics import Interval, estimate_mean

MAX_REFERENCES = 4


def describe_best_method(view: ResultsView, *, with_next: bool = True) -> Iterator[str]:
    scored = view.is_candidate & view.is_eligible
    if len(view.scenarios) == 1 and scored.any():
        best = view.best_methods[0]
        name, mean = (
            format_method_label(view, best),
            formatting.format_number(view.mean[0, best], formatting.choose_decimals(view.mcse[0])),
        )
        if view.is_real[0]:
            mean, limits = formatting.format_interval(view.means.select(0, best))
            mean += f" (95% CI {limits})" * bool(limits)
        rest = scored[0] & (np.arange(len(view.labels)) != best)
        if not rest.any():
            yield f"{name} had a {view.mean_prefix}{view.measure} of {mean}."
            return
        second, ideal = view.find_best_method(rest)[0], view.metric.best
        difference = describe_difference(view.gains_over_best.select(0, second), "it")
        if isinstance(ideal, str):
            text = (
                f"had the {ideal}est {view.mean_prefix}{view.measure} of the fitted methods, {mean}"
            )
        elif view.is_one_fit:
            text = f"came closest to a {view.measure} of {ideal:g}, with {mean}"
        else:
            text = (
                f"came closest, from fit to fit, to a {view.measure} "
                f"of {ideal:g}; its mean was {mean}"
            )
        next_text = f" The next, {format_method_label(view, second)}, {difference}."
        yield f"{name} {text}.{next_text * with_next}"
    elif (scored.sum(axis=1) > 1).any():
        yield _describe_best_overall(view, scored)
        yield from _describe_dominant_methods(view, scored)


def _describe_best_overall(view: ResultsView, scored: Bools) -> str:
    """Name the method with the least mean regret, as a count of wins would hide a large loss."""
    gains, scenario_counts = view.gains_over_best, scored.sum(axis=0)
    regret = np.where(
        scenario_counts == scenario_counts.max(), -estimate_mean(gains.estimate.T).mean, np.inf
    )
    m = int(np.nan_to_num(regret, nan=np.inf).argmin())
    fraction = formatting.format_fraction(
        (scored[:, m] & ~(gains.high[:, m] < 0)).sum(), scenario_counts[m], "scenario"
    )
    metric_phrase = f" by {view.measure}" * (view.measure != "C")
    text = (
        f"{format_method_label(view, m)} came closest, on average, to "
        f"each scenario's best fitted method{metric_phrase}. "
        f"It was that method, or not significantly worse, in {fraction}."
    )
    if (behind := gains.high[:, m] < 0).any():
        sizes = formatting.format_range(map(formatting.format_magnitude, gains.estimate[behind, m]))
        text += f" Elsewhere it trailed by {sizes}."
    return text


def _describe_dominant_methods(view: ResultsView, scored: Bools) -> Iterator[str]:
    """Report the scenarios in which one method was significantly ahead of all others."""
    others = scored & (np.arange(len(view.labels)) != view.best_methods[:, None])
    has_dominant = others.any(axis=1) & (~others | (view.gains_over_best.high < 0)).all(axis=1)
    lead = -np.where(others, view.gains_over_best.estimate, -np.inf).max(axis=1)
    sentences = []
    for m, _ in Counter(view.best_methods[has_dominant].tolist()).most_common(MAX_NAMED):
        is_dominant = has_dominant & (view.best_methods == m)
        sentences.append(
            f"{format_method_label(view, m)} was ahead of every other fitted method in "
            f"{describe_scenarios(view, is_dominant, np.ones_like(is_dominant))}, "
            "leading the next by "
            f"{formatting.format_range(map(formatting.format_magnitude, lead[is_dominant]))}."
        )
    if sentences:
        yield " ".join(sentences)


def compare_with_references(view: ResultsView) -> Iterator[list[str]]:
    """Yield, for each reference, a finding per family of methods. Plain Cox is always included."""
    family, methods = view.get_trait("family"), np.arange(len(view.labels))
    references = [r for r in map(view.labels.index, view.references) if view.is_fitted[r]]
    if view.is_plain_cox.any() and not view.is_plain_cox[references].any():
        references.insert(0, int(view.is_plain_cox.argmax()))
    for k, reference in enumerate(references[:MAX_REFERENCES]):
        sentences: list[str] = []
        for family_name, noun in FAMILIES.items():
            group = family == family_name
            # otherwise every pair is reported
            if (group & ~np.isin(methods, references[: k + 1])).any():
                group_noun = f"other {noun}" if group[reference] else noun
                sentences += _compare_group(
                    view, group_noun, group & (methods != reference), reference
                )
        if sentences:
            yield sentences


def compare_with_true_model(view: ResultsView) -> Iterator[str]:
    if not view.is_fitted.all():
        truth = int(view.is_fitted.argmin())
        yield from _compare_group(view, "fitted method", view.is_candidate, truth)


def _compare_group(view: ResultsView, noun: str, group: Bools, reference: int) -> Iterator[str]:
    """Compare each scenario's best method in the mask `group` with the method `reference`."""
    best_indices, name = view.find_best_method(group), format_method_label(view, reference)
    gains = view.compare_methods(best_indices, reference)
    if not group.any() or np.isnan(gains.estimate).all():
        return
    subject = describe_group_best(view, noun, group, best_indices)
    if len(view.scenarios) > 1:
        yield f"Against {name}, {subject} {summarise_differences(view, gains)}."
    else:
        yield format_sentence(f"{subject} {describe_difference(gains.select(0), name)}")


def compare_networks_with_regressions(view: ResultsView) -> Iterator[str]:
    family = view.get_trait("family")
    networks, regressions = family == "network", family == "regression"
    if not networks.any():
        return
    if not view.has_tuned_flexible_regression.any():
        yield _describe_unfair_comparison(view, regressions)
        return
    network, regression = (
        view.find_best_method(networks),
        view.find_best_method(regressions),
    )
    gains = Interval(
        *np.where(
            view.has_tuned_flexible_regression,
            view.compare_methods(network, regression),
            np.nan,
        )
    )
    if np.isnan(gains.estimate).all():
        return
    subject = describe_group_best(view, "network", networks, network)
    if len(view.scenarios) == 1:
        other = f"the best regression, {format_method_label(view, regression[0])},"
        text = format_sentence(f"{subject} {describe_difference(gains.select(0), other)}")
    else:
        text = f"Against the best regression, {subject} {summarise_differences(view, gains)}."
    yield " ".join([text, *_describe_gain_fraction(view, network, regression)])
    yield from _compare_on_same_objective(view, network, regression)


def _describe_unfair_comparison(view: ResultsView, regressions: Bools) -> str:
    prefix = "This comparison is not fair to regression:"
    if view.is_tuned_flexible_regression.any():
        return f"{prefix} no tuned regression had reliable fits."
    is_any_tuned = (regressions & view.get_trait("is_tuned")).any()
    return (
        f"{prefix} no tuned regression "
        f"{'can fit nonlinear effects and interactions' if is_any_tuned else 'was fitted'}. "
        "A network's gain may show only that effects are not linear, or that tuning helps; add "
        "cox_splines and splines_laa, at their default settings, to find out."
    )


def _describe_gain_fraction(view: ResultsView, network: Ints, regression: Ints) -> Iterator[str]:
    """Report the fraction of the best network's gain over plain Cox that regression also achieves.

    Only scenarios with a significant gain count, as the ratio is otherwise noise.
    """
    if not view.is_plain_cox.any():
        return
    cox = int(view.is_plain_cox.argmax())
    network_gains, regression_gains = (
        view.compare_methods(network, cox),
        view.compare_methods(regression, cox),
    )
    if (
        is_significant := view.has_tuned_flexible_regression
        & (network_gains.low > 0)
        & ~np.isnan(regression_gains.estimate)
    ).any():
        fraction = (
            regression_gains.estimate[is_significant].sum()
            / network_gains.estimate[is_significant].sum()
        )
        amount = "all" if fraction >= 0.995 else f"{fraction:.0%}" if fraction >= 0.005 else "none"
        scope = (
            f", over the {formatting.format_count(is_significant.sum(), 'scenario')} "
            "in which that gain was significant" * (len(is_significant) > 1)
        )
        yield (
            f"The best regression got {amount} of the network's "
            f"gain over {format_method_label(view, cox)}{scope}."
        )


def _compare_on_same_objective(view: ResultsView, network: Ints, regression: Ints) -> Iterator[str]:
    objective = view.get_trait("objective")
    has_same_objective = view.is_tuned_flexible_regression & (
        objective == objective[network][:, None]
    )
    counterpart = view.find_best_method(has_same_objective)
    gains = np.where(
        has_same_objective.any(axis=1), view.compare_methods(network, counterpart), np.nan
    )
    if np.isnan(gains[0]).all():
        return
    if len(view.scenarios) > 1:
        text = summarise_differences(view, Interval(*gains))
        yield f"Against the tuned regression with the same objective, the best network {text}."
    elif counterpart[0] == regression[0]:
        yield (
            f"{format_method_label(view, counterpart[0])} is also the tuned regression "
            "with the same objective as that network."
        )
    else:
        counterpart_label = format_method_label(view, counterpart[0])
        other = f"the tuned regression with the same objective, {counterpart_label},"
        label = format_method_label(view, network[0])
        yield f"{label} {describe_difference(Interval(*gains[:, 0]), other)}."
