"""Clauses on a simulated population: its covariates, event times, entry and censoring."""

from nnsurv_sim.report.description.notation import (
    Data,
    format_distribution,
    format_percent,
    format_settings,
    format_truncated_list,
    format_value,
    get_distribution_name,
)

MAX_LISTED_VARIABLES = 50

_BASELINES = {
    "exponential": "an exponential baseline, H₀(t) = t / scale,",
    "weibull": "a Weibull baseline, H₀(t) = (t / scale)^shape,",
    "gompertz": "a Gompertz baseline, h₀(t) = exp(shape t) / scale,",
    "piecewise": "a piecewise constant baseline",
}
_CORRELATIONS = {
    "exchangeable": "correlation {rho:g} for every pair",
    "ar1": "correlation {rho:g} to the power |i − j| between the i-th and the j-th",
    "factor": "correlations from {factors} common factors with random loadings, which explained "
    "the proportion {rho:g} of each variance",
}


def _format_variable(name: str, entry: Data) -> str:
    if "expression" in entry:
        return f"{name} = {entry['expression']}"
    if count := entry.get("count"):
        name = f"{name}1" + f" to {name}{count}" * (count > 1)
    return f"{name} ~ {format_distribution(entry)}" + " per cluster" * bool(entry.get("per"))


def _list_covariates(data: Data, is_latent: bool) -> list[str]:
    covariates = data.get("covariates")
    return [
        _format_variable(name, entry)
        for name, entry in (covariates.items() if isinstance(covariates, dict) else ())
        if bool(entry.get("latent")) == is_latent and entry.get("count") != 0
    ]


def _is_plural(variables: list[str]) -> bool:
    return len(variables) > 1 or " to " in variables[0].partition(" ~ ")[0]


def _describe_clusters(data: Data) -> str:
    if not (clusters := data.get("clusters")):
        return ""
    test = "the same clusters" if clusters["test"] == "same" else "as many new clusters"
    return (
        f"training patients were recruited equally from {clusters['count']:,} clusters, and test "
        f"patients from {test}"
    )


def _describe_plasmode(data: Data) -> str:
    if not (table := data.get("covariates_from")):
        return ""
    columns = format_truncated_list(table["columns"], MAX_LISTED_VARIABLES)
    condition = f" with {table.get('where')}" * bool(table.get("where"))
    return f"the covariates {columns} came from real rows{condition}, drawn with replacement"


def _describe_observed_covariates(data: Data) -> str:
    if not (covariates := _list_covariates(data, is_latent=False)):
        return ""
    return (
        f"the {'other ' * bool(data.get('covariates_from'))}observed "
        f"{'covariates were' if _is_plural(covariates) else 'covariate was'} "
        f"{format_truncated_list(covariates, MAX_LISTED_VARIABLES)}"
    )


def _describe_latent_covariates(data: Data) -> str:
    if not (covariates := _list_covariates(data, is_latent=True)):
        return ""
    return (
        f"the methods did not observe the latent covariate{'s' * _is_plural(covariates)} "
        f"{format_truncated_list(covariates, MAX_LISTED_VARIABLES)}"
    )


def _describe_correlation(data: Data) -> str:
    if not (correlation := data.get("correlation")):
        is_simulated = isinstance(data.get("covariates"), dict) and data["covariates"]
        return "there was no dependence between covariates beyond these definitions" * bool(
            is_simulated
        )
    if correlation.get("matrix"):
        structure = f"the correlation {format_settings({'matrix': correlation['matrix']})}"
    elif correlation["structure"] == "block":
        within = _CORRELATIONS[correlation["within"] or "exchangeable"].format_map(correlation)
        structure = f"independent blocks of {correlation['size']:,} and, within a block, {within}"
    else:
        structure = _CORRELATIONS[correlation["structure"]].format_map(correlation)
    if names := correlation.get("covariates"):
        members = format_truncated_list(names, MAX_LISTED_VARIABLES)
    elif correlation.get("matrix"):
        members = "the random covariates"
    else:
        members = "the covariates that were drawn per patient with constant parameters"
    return f"a Gaussian copula joined {members}, with {structure}"


def _describe_fixed_constants(data: Data) -> str:
    constants = [
        _format_variable(name, value) if isinstance(value, dict) else format_settings({name: value})
        for name, value in (data.get("constants") or {}).items()
        if not _is_drawn(value)
    ]
    return f"we set {format_truncated_list(constants, MAX_LISTED_VARIABLES)}" if constants else ""


def _describe_drawn_constants(data: Data) -> str:
    constants = data.get("constants") or {}
    if not (drawn := [_format_variable(k, v) for k, v in constants.items() if _is_drawn(v)]):
        return ""
    return (
        f"in each replicate we drew {format_truncated_list(drawn, MAX_LISTED_VARIABLES)} once, for "
        "both its training and its test set"
    )


def _is_drawn(constant: object) -> bool:
    return isinstance(constant, dict) and "distribution" in constant


def _describe_blocks(data: Data) -> str:
    if not isinstance(data.get("covariates"), dict):
        return ""
    names = [
        name
        for name, entry in (*data["covariates"].items(), *(data.get("constants") or {}).items())
        if isinstance(entry, list) or (isinstance(entry, dict) and entry.get("count"))
    ]
    if not names:
        return ""
    verb = "denote vectors" if len(names) > 1 else "denotes a vector"
    return f"in formulas, {format_truncated_list(names)} {verb}, with arithmetic by element"


def _format_event_model(model: Data) -> str:
    if model.get("log_time") is not None:
        return (
            f"the accelerated failure time model log T = {model['log_time']} + ε, with "
            f"ε ~ {format_distribution(model['error'])}"
        )
    if model.get("log_hazard") is None:
        return ""
    return f"the hazard h₀(t) exp({model['log_hazard']}), on {_format_baseline(model['baseline'])}"


def _format_baseline(baseline: Data) -> str:
    kind = _BASELINES.get(baseline["distribution"], f"a {get_distribution_name(baseline)} baseline")
    return f"{kind} with {format_settings(baseline, ('distribution',))}"


def _describe_event_times(data: Data) -> str:
    if mixture := data.get("subdistribution"):
        return (
            "the event of interest had proportional subdistribution hazards (Fine and Gray 1999), "
            f"with the cumulative incidence 1 − (1 − p F₀(t))^exp({data['log_hazard']}), where p "
            f"was {format_value(mixture['p'])} and F₀ the distribution function of "
            f"{_format_baseline(data['baseline'])}"
        )
    model = _format_event_model(data)
    return f"event times followed {model}" * bool(model)


def _describe_competing_causes(data: Data) -> str:
    if not (causes := data.get("competing")):
        return ""
    models = "; ".join(
        f"the competing cause {name} followed {_format_event_model(model)}"
        for name, model in causes.items()
    )
    if data.get("subdistribution"):
        return f"among the patients who never had that event, {models}"
    return f"{models}; each patient had the earliest of one independent time per cause"


def _format_time_distribution(entry: Data, outcome: str) -> str:
    """Format the keys that entry and censoring share. `outcome` is what `proportion` counts."""
    name, scale, proportion = entry["distribution"], entry.get("scale"), entry.get("proportion")
    text, parameter = {
        "exponential": ("exponential", "mean"),
        "uniform": ("uniform from 0", "maximum"),
        "weibull": (f"Weibull of shape {format_value(entry.get('shape'))}", "scale"),
        "fixed": ("the same for all patients", "value"),
    }[name]
    if proportion is not None:
        text += (
            f", with the {parameter} solved so that {format_percent(proportion)} of the "
            f"population were {outcome}"
        )
    elif scale is not None:
        text += f", with {parameter} {scale:g}"
    if entry.get("log_hazard") is not None:
        text += f", and their hazard was multiplied by exp({entry['log_hazard']})"
    return text


def _describe_entry(data: Data) -> str:
    if "file" in data or not (entry := data.get("entry")):
        return ""
    times = entry.get("expression") or _format_time_distribution(entry, "truncated")
    latest = f", up to {entry['end_time']:g} at the latest" if entry.get("end_time") else ""
    return (
        "patients were sampled only if event-free at entry (left truncation); entry times were "
        f"{times}{latest}"
    )


def _describe_censoring(data: Data) -> str:
    if not (censoring := data.get("censoring")):
        return ""
    name, end_time = censoring["distribution"], censoring.get("end_time")
    amount = censoring.get("events") or censoring.get("scale")
    if name == "none" or (name == "fixed" and not amount and censoring["proportion"] is None):
        return "" if end_time else "there was no censoring"
    if name == "at_event":
        return (
            "censoring was informative: an event was recorded as a censoring at its own time with "
            f"probability {censoring['probability']:g}"
        )
    if name == "events":
        stop = (
            f"after {amount:,.0f} events in the training set, and pro rata in the test set"
            if amount
            else f"at the event that left {format_percent(censoring['proportion'])} censored"
        )
        return f"follow-up stopped {stop} (type II censoring)"
    origin = ", counted from entry," * bool(data.get("entry"))
    if origin and censoring.get("since") == "origin":
        origin = ", which counted from time 0 and excluded the patients censored before entry,"
    return f"censoring times{origin} were {_format_time_distribution(censoring, 'censored')}"


def _describe_administrative_censoring(data: Data) -> str:
    censoring = data.get("censoring") or {}
    if not (end_time := censoring.get("end_time")):
        return ""
    origin = " after entry" * bool(data.get("entry") and censoring.get("since") != "origin")
    included = ", which that proportion includes" * (censoring.get("proportion") is not None)
    return f"follow-up ended administratively at time {end_time:g}{origin}{included}"


COVARIATE_DESCRIBERS = (
    _describe_clusters,
    _describe_plasmode,
    _describe_observed_covariates,
    _describe_latent_covariates,
    _describe_correlation,
    _describe_blocks,
)
EVENT_DESCRIBERS = (
    _describe_event_times,
    _describe_competing_causes,
    _describe_drawn_constants,
    _describe_fixed_constants,
)
FOLLOW_UP_DESCRIBERS = (_describe_entry, _describe_censoring, _describe_administrative_censoring)
