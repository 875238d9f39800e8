"""`fit`: fit one method of a design to its whole table; write the model file and its page."""

import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from nnsurv_sim.core.data import SurvivalData
from nnsurv_sim.core.disclosure import MIN_PATIENT_COUNT
from nnsurv_sim.core.errors import FitError, InputError
from nnsurv_sim.design.entries import LabelledMethod
from nnsurv_sim.design.labels import find_labels
from nnsurv_sim.design.scenarios import Scenario
from nnsurv_sim.design.study import Study
from nnsurv_sim.methods.clusters import ClusterCoding
from nnsurv_sim.methods.linear.cox import LinearInTerms
from nnsurv_sim.methods.model import Model
from nnsurv_sim.methods.spec import MethodSpec
from nnsurv_sim.methods.wrappers.multiple_imputation import MAX_MULTIPLE_IMPUTATION_COLUMNS
from nnsurv_sim.model_file.storage import require_storable, save_model
from nnsurv_sim.readers.loading import read_cohorts
from nnsurv_sim.report.model_page import ModelReport, render_model_page
from nnsurv_sim.results.atomic_io import write_atomically
from nnsurv_sim.runner.internal_validation import InternalValidation
from nnsurv_sim.sources.splits import TableSettings
from nnsurv_sim.validation import FrameEncoder
from nnsurv_sim.workflow.predict import check_output_path

log = logging.getLogger(__name__)
T = TypeVar("T")


def fit_design(
    study: Study, scenario: Scenario, label: str | None, model_path: Path, refit_count: int
) -> None:
    """Write `model_path`, and its page with .html appended. `refit_count` 0 skips all refits."""
    if not isinstance(settings := scenario.data, TableSettings):
        raise InputError(f"{study.path}: fit needs a table of patients, named by `data.file`")
    entry, page_path = _select_method(study, label), Path(f"{model_path}.html")
    require_storable(entry.name)
    for path in (model_path, page_path):
        check_output_path(path, [study.path, *study.list_files()])
    horizon = replace(study, methods=(entry,)).prepare_source(scenario).horizon
    cohort = read_cohorts(settings, settings.test_file)[0]
    data, rng = cohort.data, study.make_streams(scenario).make_fitting_rng(1)
    for message in cohort.messages:
        log.info("%s", message)
    _check_cohort(entry.spec, data)
    spec = _prefer_multiple_imputation(entry.spec, data)
    try:
        encoder = FrameEncoder.from_levels(cohort.encoding.covariates, cohort.encoding.levels)
        model = Model.from_data(spec, data, rng, horizon, encoder)
    except FitError as error:
        raise InputError(f"{entry.label} cannot be fitted: {error}") from None
    model.table_settings = {
        "encoding": cohort.encoding.model_dump(mode="json"),
        "time_unit": cohort.time_unit,
        "entry_column": settings.entry if isinstance(settings.entry, str) else None,
    }
    save_model(model, model_path)
    page_path.unlink(missing_ok=True)  # it describes an earlier model
    log.info("The model is in %s. Protect it as patient data. Validating it.", model_path)

    method, validation = model.get_method(), InternalValidation(spec, data, horizon, rng)
    warnings = [f"The fit reports: {method.message}."] * bool(method.message)

    def attempt_analysis(name: str, compute: Callable[[], T]) -> T | None:
        try:
            return compute() if refit_count else None
        except (FitError, InputError) as error:
            warnings.append(f"{name} is not reported, because {error}.")
            return None

    report = ModelReport(
        title=study.name,
        label=entry.label,
        spec=spec,
        method=method,
        cohort=cohort,
        horizon=horizon,
        last_time=model.get_training_summary().last_time,
        cross_validation=attempt_analysis("Cross-validation", validation.cross_validate),
        stability=attempt_analysis(
            "Stability", lambda: validation.measure_stability(method, refit_count)
        ),
        effects=list(validation.generate_effect_curves(method)) if spec.traits.is_flexible else [],
        warnings=warnings,
    )
    for warning in warnings:
        log.warning("Warning: %s", warning)
    write_atomically(page_path, render_model_page(report).encode())
    log.info("Its description is in %s.", page_path)


def _select_method(study: Study, label: str | None) -> LabelledMethod:
    by_label = {method.label: method for method in study.methods}
    if label is None and len(by_label) > 1:
        raise InputError(f"choose one of {', '.join(by_label)} with --method")
    try:
        return by_label[find_labels([label], [*by_label])[0]] if label else study.methods[0]
    except InputError as error:
        raise InputError(f"--method: {error}") from None


def _check_cohort(spec: MethodSpec, data: SurvivalData) -> None:
    if np.count_nonzero(data.event) < MIN_PATIENT_COUNT:
        raise InputError(f"fit needs at least {MIN_PATIENT_COUNT} events")
    if ClusterCoding.from_options(spec.all_options, data):
        raise InputError(
            "a saved model cannot use `cluster`; list the column under `covariates` instead of "
            "`group`, and name it in `strata` or `terms`"
        )


def _prefer_multiple_imputation(spec: MethodSpec, data: SurvivalData) -> MethodSpec:
    """Single imputation biases a regression's coefficients and understates their errors."""
    if (
        spec.wrapper_settings.missing == "impute"
        and isinstance(spec.factory.make_method(spec.options), LinearInTerms)
        and len(data.covariates.names) <= MAX_MULTIPLE_IMPUTATION_COLUMNS
        and np.isnan(data.covariates.values).any()
    ):
        settings = spec.wrapper_settings.model_copy(update={"missing": "multiple"})
        return replace(spec, wrapper_settings=settings)
    return spec
