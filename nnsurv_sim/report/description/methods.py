"""Each method in words, and what all methods did about causes and missing values."""

from collections.abc import Iterator

from nnsurv_sim.core.plugins import UserFile
from nnsurv_sim.report.description.notation import (
    Data,
    format_settings,
    format_source,
    format_truncated_list,
    format_value,
)
from nnsurv_sim.report.description.variants import list_scenario_data
from nnsurv_sim.report.formatting import format_list
from nnsurv_sim.report.view import ResultsView
from nnsurv_sim.results.plan import PlannedMethod

_COX = "Cox regression (Cox 1972)"
_MODELS = {
    "true_model": "The data-generating model itself, which was not fitted",
    "cox": _COX + " on {terms}",
    "cox_interactions": f"{_COX} on all covariates and their two-way products",
    "cox_splines": f"{_COX} on cubic splines of the covariates and their two-way products",
    "cox_lasso": "Cox regression on {terms}, with a lasso penalty (Tibshirani 1997)",
    "fine_gray": "Proportional subdistribution hazards regression (Fine and Gray 1999) on {terms}",
    "forest": "A forest of extremely randomised trees (Geurts et al. 2006) that split on "
    "martingale residuals",
    "boosting": "Gradient-boosted trees (Friedman 2001) in Cox's partial likelihood",
}
_MODEL_CLASSES = {
    "splines": "A regression on natural cubic splines of the covariates and their two-way products",
    "mlp": "A multilayer perceptron",
    "rbf": "A network of Gaussian radial basis functions (Moody and Darken 1989)",
}
_LOSSES = {
    "partial_likelihood": "in place of the linear predictor in Cox's partial likelihood (Faraggi "
    "and Simon 1995)",
    "intervals": "for the logistic hazard in each interval of time (Liestøl et al. 1994)",
    "log_time": "fitted to log time by least squares, with censored times imputed iteratively "
    "(Buckley and James 1979)",
}
_TIES = {"efron": "Efron's rule (Efron 1977)", "breslow": "Breslow's rule (Breslow 1974)"}
_MISSING_STRATEGIES = {
    "indicator": "also received missingness indicators",
    "drop": "was trained on complete cases only",
    "multiple": "was instead trained on multiple imputations that used the outcome (White and "
    "Royston 2009), with coefficients pooled by Rubin's rules (Rubin 1987) or predictions averaged",
    "passthrough": "received the missing values of training and test sets, and handled them itself",
}
_DEFAULT_WRAPPER_OPTIONS = {"missing": "impute", "competing": "cause_specific", "use_latent": False}


def describe_methods(view: ResultsView) -> Iterator[tuple[str, str, str]]:
    """Yield each distinct (label, description, formatted options)."""
    entries = (method for study in view.studies for method in study.plan.methods)
    yield from dict.fromkeys(
        (entry.label, " ".join(_describe_method(entry)), _format_options(entry))
        for entry in entries
    )


def _get_fixed_options(method: PlannedMethod) -> Data:
    """Return the options that no grid varies; the plan stores the grid's first values as well."""
    options = dict(method.options)
    for path in options.get("tune") or ():
        key, _, nested_key = path.partition(".")
        if nested_key and isinstance(options.get(key), dict):
            options[key] = {k: v for k, v in options[key].items() if k != nested_key}
        else:
            options[key] = None
    return options


def _describe_method(method: PlannedMethod) -> Iterator[str]:
    options = _get_fixed_options(method)
    yield f"{_describe_model(method, options)}."
    if method.family != "external":
        yield from _describe_estimation(method, options)
    if grid := options.get("tune"):
        candidates = [f"{key} from {format_value(values)}" for key, values in grid.items()]
        yield (
            f"In each training set, {options['folds']}-fold cross-validation of "
            f"{options['tune_by']['metric']} chose {format_list(candidates)}."
        )
    if options.get("use_latent"):
        yield "It was an oracle that saw the latent covariates."
    if options.get("ignore_entry"):
        yield "It ignored entry times, as if every patient had been at risk from time 0."
    if method.family == "reference":
        yield "It served only as a reference, and could not be the best method."


def _describe_model(method: PlannedMethod, options: Data) -> str:
    if "source" in options:
        language = "R" if method.name == "r" else "Python"
        return f"Our own method in {language}, {format_source(options)}"
    if "fitter" in options or "estimator" in options:
        library = "lifelines" if "fitter" in options else "scikit-survival"
        return f"{options.get('fitter') or options.get('estimator') or 'A model'} from {library}"
    if method.name in _MODELS:
        terms = "all covariates" if "terms" not in options.get("tune", ()) else "tuned terms"
        if options.get("terms"):
            terms = format_truncated_list(options["terms"])
        text = _MODELS[method.name].format(terms=terms)
        if options.get("mix", 1) != 1:
            text += " mixed with a ridge penalty (the elastic net; Zou and Hastie 2005)"
        return text
    model_class = method.name.partition("_")[0]
    if model_class not in _MODEL_CLASSES or method.objective not in _LOSSES:
        return method.summary.removesuffix(".")
    text = _MODEL_CLASSES[model_class]
    if options.get("hidden") == []:
        text = "A perceptron with no hidden layer"
    elif options.get("skip"):
        text += " with linear skip connections"
    return f"{text}, {_LOSSES[method.objective]}"


def _describe_estimation(method: PlannedMethod, options: Data) -> Iterator[str]:
    if strata := options.get("strata"):
        yield f"The baseline hazard was stratified by {format_list(strata)}."
    if method.name != "fine_gray" and (rule := _TIES.get(options.get("ties", ""))):
        yield f"Ties followed {rule}."
    penalty = options.get("penalty")
    if penalty == "auto" and method.name == "cox_lasso":
        yield "The penalty was chosen by the cross-validated partial likelihood."
    elif penalty == "auto":
        yield "Ridge penalties were chosen by the marginal likelihood (MacKay 1992)."
        if options.get("derive_inputs") and options.get("hidden") != []:
            yield "Logarithms of skewed covariates, and threshold effects, could enter as inputs."
    elif penalty is not None:
        yield f"The penalty was fixed at {penalty:g}." if penalty else "There was no penalty."
    if method.name in ("forest", "boosting") and (
        tuned := [key for key, value in options.items() if value == "auto"]
    ):
        criterion = "The out-of-bag error" if method.name == "forest" else "Cross-validation"
        yield f"{criterion} chose {format_list(tuned)}."


def _format_options(method: PlannedMethod) -> str:
    """Format a method's options, omitting a plug-in's code and directory."""
    options = _get_fixed_options(method)
    if "source" in options:
        options["source"] = format_source(options)
    excluded_keys = {k for k, value in _DEFAULT_WRAPPER_OPTIONS.items() if options.get(k) == value}
    excluded_keys |= UserFile.model_fields.keys() - {"source"} | {"tune", "tune_by", "folds"}
    return format_settings(options, excluded_keys)


def has_missing_values(view: ResultsView) -> bool:
    """Return whether the design hides covariate values, or any fit met missing ones."""
    return any(
        {"rows_imputed", "rows_dropped"} & {*study.replicates}
        or any(map(_declares_missing_values, list_scenario_data(study.plan)))
        for study in view.studies
    )


def _declares_missing_values(data: Data) -> bool:
    tables = data["summary"].notes.get("tables", ()) if "file" in data else ()
    return any(table.get("gaps") for table in tables) or any(
        population.get("missing_values") for population in (data, data.get("test") or {})
    )


def _list_labels(view: ResultsView, option: str, value: str) -> list[str]:
    return [label for label, method in view.methods.items() if method.options.get(option) == value]


def _format_subject(labels: list[str]) -> str:
    return f"{'Each of' if len(labels) > 1 else 'The method'} {format_list(labels)}"


def describe_fitting(view: ResultsView) -> str:
    sentences = ["All methods were fitted to the same training sets, and tuned on those alone."]
    if any("causes" in scenario.data_summary.notes for scenario in view.scenarios):
        sentences.append(
            "Risks are cumulative incidences, from one fit per cause unless a method models them "
            "itself."
        )
        if labels := _list_labels(view, "competing", "passthrough"):
            sentences.append(f"{_format_subject(labels)} received all causes in one fit.")
    if any("columns_selected" in study.replicates for study in view.studies):
        sentences.append(
            "Where the covariates were too many for a flexible method, its inputs were the score "
            "of a ridge Cox model and the covariates that forward selection added to it."
        )
    if has_missing_values(view):
        sentences.append(
            "Missing covariate values were imputed, unless stated otherwise, by regressions on the "
            "other covariates, learned on each training set without its outcomes. Every method was "
            "scored on all test patients."
        )
        sentences += [
            f"{_format_subject(labels)} {predicate}."
            for strategy, predicate in _MISSING_STRATEGIES.items()
            if (labels := _list_labels(view, "missing", strategy))
        ]
        sentences += ["The true model saw the complete values."] * (not view.is_fitted.all())
    return " ".join(sentences)
