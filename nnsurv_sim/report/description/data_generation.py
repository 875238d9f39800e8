"""The data-generating mechanisms: the factors, the sample sizes and each source of data."""

from nnsurv_sim.report.description import cohorts, simulated
from nnsurv_sim.report.description.notation import (
    Data,
    format_percent,
    format_settings,
    format_source,
    format_truncated_list,
    format_value,
)
from nnsurv_sim.report.description.variants import MAX_VARIANTS, describe_scenarios
from nnsurv_sim.report.formatting import format_count, format_list, format_range
from nnsurv_sim.results.plan import Plan

_TEST_KEY_NOUNS = {
    "correlation": "correlation of covariates",
    "log_hazard": "log hazard ratio",
    "baseline": "baseline hazard",
    "log_time": "location of log time",
    "error": "error of log time",
    "competing": "competing causes",
    "subdistribution": "subdistribution model",
    "entry": "delayed entry",
    "missing_values": "missing values",
    "round_times": "rounding of times",
}


def describe_data_generation(plan: Plan) -> str:
    """Return the paragraphs of the section, separated by line breaks."""
    tables = (table for s in plan.scenarios for table in s.facts.notes.get("tables", ()))
    rows_used = list(dict.fromkeys(map(cohorts.describe_rows_used, tables)))[:MAX_VARIANTS]
    population = (_describe_generator, _describe_published_summary, *simulated.COVARIATE_DESCRIBERS)
    observation = (_describe_missingness, _describe_rounding, _describe_test_population)
    paragraphs = (
        _describe_factors(plan) + describe_scenarios(plan, cohorts.SAMPLING_DESCRIBERS),
        rows_used + describe_scenarios(plan, (*cohorts.COHORT_DESCRIBERS, *population)),
        describe_scenarios(plan, simulated.EVENT_DESCRIBERS),
        describe_scenarios(plan, simulated.FOLLOW_UP_DESCRIBERS)
        + _describe_population_proportions(plan)
        + describe_scenarios(plan, observation),
    )
    return "\n".join(" ".join(" ".join(each).split()) for each in paragraphs if each)


def _describe_factors(plan: Plan) -> list[str]:
    planned, sentences = plan.scenarios, []
    if vary := plan.design["vary"]:
        factors = [f"{name} ({format_truncated_list(levels)})" for name, levels in vary.items()]
        crossed = " in a full factorial" * (len(factors) > 1)
        sentences.append(
            f"We varied {format_list(factors)}{crossed}, "
            f"giving {format_count(len(planned), 'scenario')}."
        )
    replicates = format_range(f"{s.replicates:,}" for s in planned)
    n_train = format_range(f"{s.facts.n_train:,}" for s in planned)
    n_test = format_range(f"{s.facts.n_test:,}" for s in planned)
    is_approximate = any(
        s.facts.sampling == "splits" and (s.facts.resampling != "splits" or "groups" in table)
        for s in planned
        for table in s.facts.notes.get("tables", ())
    )
    return [
        *sentences,
        f"{'Each scenario' if vary else 'The study'} had "
        f"{replicates} replicate{'s' * (replicates != '1')} (seed {plan.seed}), "
        f"with {'about ' * is_approximate}{n_train} patients for training and "
        f"{n_test} for testing.",
    ]


def _describe_population_proportions(plan: Plan) -> list[str]:
    sentences = []
    for key, template in (
        ("population_truncation", "Left truncation excluded {}% of the population."),
        ("population_censoring", "In all, {}% of the training patients were censored on average."),
    ):
        proportions = [s.facts.notes[key] for s in plan.scenarios if key in s.facts.notes]
        if any(proportions):
            sentences.append(template.format(format_range(f"{100 * p:.0f}" for p in proportions)))
    return sentences


def _describe_generator(data: Data) -> str:
    if not (generator := data.get("generator")):
        return ""
    options = format_settings(generator["options"])
    return (
        "each replicate's training and test sets came from one seeded call of our own function, "
        f"{format_source(generator)}{f', with {options}' * bool(options)}"
    )


def _describe_published_summary(data: Data) -> str:
    if not (summary := data.get("from_summary")):
        return ""
    total, binary_count = summary["parameter_count"], summary["binary_count"]
    kinds = [f"{total - binary_count:,} standard normal"] * (binary_count < total)
    kinds += [f"{binary_count:,} binary with prevalence {summary['prevalence']:g}"] * bool(
        binary_count
    )
    dependence = (
        f"with correlation {summary['correlation']:g} in a Gaussian copula"
        if summary["correlation"]
        else "all independent"
    )
    effects = f"{summary['noise_count']:,} had no effect and the rest" * bool(
        summary["noise_count"]
    )
    return (
        f"the population had {format_count(total, 'predictor')} ({format_list(kinds)}), "
        f"{dependence}; {effects or 'all'} had the same log hazard ratio per standard deviation; "
        "that effect, a constant baseline hazard and uniform censoring were solved to give a true "
        f"Harrell's C of {summary['c_index']:g}, {summary['event_rate']:g} events per unit of "
        f"person-time and a mean follow-up of {summary['mean_follow_up']:g}"
    )


def _describe_missingness(data: Data) -> str:
    parts = [
        f"{name} in {format_percent(rule['proportion'])} of patients, with log odds "
        f"{rule['log_odds']} plus a solved intercept"
        if isinstance(rule, dict)
        else f"{name} with probability {format_value(rule)}"
        for name, rule in (data.get("missing_values") or {}).items()
    ]
    return f"values were then set to missing: {'; '.join(parts)}" * bool(parts)


def _describe_rounding(data: Data) -> str:
    step = data.get("round_times")
    return f"times were rounded up to multiples of {step:g}" if step else ""


def _describe_test_population(data: Data) -> str:
    if not data["summary"].is_simulated or data.get("generator"):
        return ""
    if not (overrides := data.get("test")):
        return "test patients were a new sample from the same population, observed in the same way"
    changes = [
        f"no {_TEST_KEY_NOUNS.get(key, key)}"
        if value in (None, {}, "none") and key not in ("baseline", "error")
        else f"its {_TEST_KEY_NOUNS.get(key, key)} changed to {_format_override(value)}"
        for key, value in overrides.items()
    ]
    is_solved = any(
        (data.get(key) or {}).get("proportion") is not None for key in ("censoring", "entry")
    )
    return (
        f"the test population had {format_list(changes)}, and otherwise the same settings"
        + ", with any proportion censored or truncated solved again for it" * is_solved
    )


def _format_override(value: object) -> str:
    """Format a value under `test`, where None restores a key's default."""
    if isinstance(value, dict):
        return f"({', '.join(f'{key} = {_format_override(each)}' for key, each in value.items())})"
    return "its default" if value is None else format_value(value)
