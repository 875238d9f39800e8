"""The aims of a study, and its estimands."""

from nnsurv_sim.report.description.cohorts import get_group_column
from nnsurv_sim.report.description.notation import (
    Data,
    format_alternatives,
    format_truncated_list,
    format_value,
)
from nnsurv_sim.report.description.variants import MAX_VARIANTS, describe_scenarios
from nnsurv_sim.report.formatting import format_count, format_list
from nnsurv_sim.report.view import ResultsView
from nnsurv_sim.results.plan import Plan


def describe_aims(view: ResultsView) -> str:
    data = "real" if view.is_real.all() else "simulated" + " and real" * bool(view.is_real.any())
    sentence = (
        f"We assessed how well {format_count(view.is_fitted.sum(), 'method')} predicted "
        f"survival in new patients, using {data} data in "
        f"{format_count(len(view.scenarios), 'scenario')}."
    )
    if view.references and len(view.labels) > 1:
        sentence += f" Methods were compared with {format_list(view.references)}."
    return f"{sentence} We describe the study in the ADEMP structure (Morris et al. 2019)."


def describe_estimands(plan: Plan) -> str:
    describers = [_describe_prediction_target, _describe_performance_estimand, _describe_subgroups]
    uses_truth = any(method.family == "truth" for method in plan.methods) or any(
        metric.name in ("risk_error", "survival_error", "python") for metric in plan.metrics
    )
    describers += [_describe_truth] * uses_truth
    return " ".join(describe_scenarios(plan, describers) + _describe_coefficients(plan))


def _describe_prediction_target(data: Data) -> str:
    notes = data["summary"].notes
    target = "cumulative incidence of the event" if "causes" in notes else "risk of the event"
    return (
        f"the target of prediction was a patient's {target} over time, given the observed "
        f"covariates{' and being event-free at entry' * ('is_left_truncated' in notes)}"
    )


def _describe_performance_estimand(data: Data) -> str:
    summary = data["summary"]
    if summary.sampling == "test_file":
        return "the estimands were each fitted model's metrics in the test table's population"
    if data.get("test_file"):
        population = "the test table's population"
    elif summary.resampling == "leave_one_group_out":
        population = f"a {get_group_column(data)} that contributed no training data"
    elif not summary.is_simulated:
        population = "the population that the table was sampled from"
    else:
        population = f"the {'test ' * bool(data.get('test'))}population"
    return (
        f"the estimands were each method's metrics in new patients from {population}, averaged "
        "over training sets of the given size, and the differences between methods"
    )


def _describe_subgroups(data: Data) -> str:
    if not (names := data.get("subgroups")):
        return ""
    return (
        f"metrics were also estimated within the subgroups of {format_truncated_list(names)}, "
        "from the same fitted models"
    )


def _describe_truth(data: Data) -> str:
    notes = data["summary"].notes
    if data.get("generator"):
        return "any true survival curves were those that the generating function returned"
    if not isinstance(covariates := data.get("covariates"), dict):
        return "the true model was that of the simulated population" * data["summary"].is_simulated
    text = f"the true model was that of the {'test ' * bool(data.get('test'))}population"
    if any(isinstance(value, dict) for value in (data.get("constants") or {}).values()):
        text += ", given the replicate's constants"
    if (data.get("clusters") or {}).get("test") == "same":
        text += ", with the clusters' effects known"
    if names := notes.get("integrated_covariates"):
        return f"{text}, averaged over {format_truncated_list(names)} given the observed covariates"
    if reason := notes.get("oracle_reason"):
        return (
            f"{text}, and an oracle for the latent covariates, which could not be "
            f"integrated out ({reason})"
        )
    is_latent = any(entry.get("latent") for entry in covariates.values())
    return text + ", conditional on any latent covariate that affected the event" * is_latent


def _describe_coefficients(plan: Plan) -> list[str]:
    values: dict[str, dict[str, None]] = {}
    for scenario in plan.scenarios:
        for terms in scenario.true_coefficients.values():
            for term, value in terms.items():
                text = "drawn per replicate" if isinstance(value, str) else format_value(value)
                values.setdefault(term, {})[text] = None
    if not values:
        return []
    terms_with_values = [
        f"{term} ({format_alternatives([*texts]) if len(texts) <= MAX_VARIANTS else 'by scenario'})"
        for term, texts in values.items()
    ]
    return [
        "Further estimands were the regression coefficients, with true values in parentheses, of "
        f"{format_truncated_list(terms_with_values)}."
    ]
