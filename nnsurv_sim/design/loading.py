"""Validates a design as a whole and builds its `Study`."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import Field

from nnsurv_sim.core.columns import C_INDEX_METRIC
from nnsurv_sim.core.errors import SettingError, attribute_to_key
from nnsurv_sim.core.expressions import Expression
from nnsurv_sim.core.plugins import ArchiveSettings
from nnsurv_sim.core.settings import validate_settings
from nnsurv_sim.design.entries import (
    LabelledMethod,
    TrueCoefficients,
    find_metric_column,
    read_methods,
    read_metrics,
    require_curves,
    require_no_truth,
)
from nnsurv_sim.design.labels import check_study_name, find_labels
from nnsurv_sim.design.scenarios import Scenario, make_scenarios
from nnsurv_sim.design.study import ReplicationSettings, Study
from nnsurv_sim.design.yaml_reader import DesignFile, read_yaml
from nnsurv_sim.sources.registry import list_data_keys, parse_data_settings

DEFAULT_REFERENCES = ("cox", "cox_splines", "true_model")
MAX_METHODS = 200


class Design(ReplicationSettings):
    """The top-level keys of a design file. Fields typed `object` are validated separately."""

    name: str | None = None
    """The study's subdirectory in the output directory. Default: the design file's name."""
    description: str | None = ""
    """Free text for the report."""
    data: dict[str, object]
    """The data-generating mechanism, or a table of real patients."""
    vary: dict[str, object] | None = None
    """Factors. Every combination of their levels is a scenario."""
    methods: tuple[object, ...] = Field(min_length=1, max_length=MAX_METHODS)
    """The methods to fit."""
    metrics: tuple[object, ...] = Field((), max_length=50)
    """The performance metrics, in addition to Harrell's C."""
    judge_by: str = C_INDEX_METRIC
    """The primary metric, used for the table, findings, figures and break-even sizes."""
    references: tuple[str, ...] | None = None
    """The labels of the methods that all others are compared with."""
    true_coefficients: dict[str, Expression] = Field(default_factory=dict)
    """The true log hazard ratio of each term, to compare estimates with."""
    archive: ArchiveSettings | None = None
    """Written in the copy of a design among its results: where its files and their copies are."""

    @classmethod
    def _describe_unknown_key(cls, key: str) -> str:
        if key in list_data_keys():
            return "this key belongs under `data`; indent it like the other keys there"
        return super()._describe_unknown_key(key)


def load_study(path: str | os.PathLike[str], *, default_n_train: int | None = None) -> Study:
    """Read and validate a design file. Raises InputError, naming the line, the key and the cause.

    Checks that need data are made by `Study.prepare_source`. With `default_n_train`, the design may
    omit `n_train`, as one for `size_study` does.
    """
    document, file = read_yaml(Path(path))

    def build_scenarios(name: str, design: Design, context: dict[str, Any]) -> tuple[Scenario, ...]:
        data = {"n_train": default_n_train} | design.data if default_n_train else design.data
        return make_scenarios(name, data, design.vary or {}, design.replicates, context)

    return replace(_build_study(document, file, build_scenarios), document=document)


def load_resolved_study(resolved: dict[str, Any]) -> Study:
    """The inverse of `Study.to_resolved_dict`. It does not read the design file."""

    def build_scenarios(name: str, design: Design, context: dict[str, Any]) -> tuple[Scenario, ...]:
        with attribute_to_key("data"):
            return tuple(
                Scenario(
                    scenario["name"],
                    scenario["factors"],
                    parse_data_settings(design.data | scenario["data"], context),
                    scenario["identity"],
                )
                for scenario in resolved["scenarios"]
            )

    document = {key: value for key, value in resolved.items() if key in Design.model_fields}
    return _build_study(document, DesignFile(Path(resolved["path"])), build_scenarios)


def _build_study(
    document: Any,
    file: DesignFile,
    build_scenarios: Callable[[str, Design, dict[str, Any]], tuple[Scenario, ...]],
) -> Study:
    path = file.path.absolute()
    directory = path.parent
    context: dict[str, Any] = {"directory": directory}
    try:
        if not isinstance(document, dict):
            raise SettingError("is not a design: it should have the keys `data` and `methods`")
        _reject_indented_keys(document.get("data"))
        design = validate_settings(Design, document)
        if design.archive:
            directory = path.parent / design.archive.directory
            archive = design.archive.model_copy(update={"directory": str(directory)})
            context |= {"archive": archive, "archive_directory": path.parent}
            # On another machine, tables are looked for from the archived design.
            context |= {"directory": directory} if directory.is_dir() else {}
        with attribute_to_key("name"):
            name = check_study_name(path.stem if design.name is None else design.name)
        scenarios = build_scenarios(name, design, context)
        factors = scenarios[0].factors
        metrics = read_metrics(design.metrics, design.judge_by, factors, context)
        with attribute_to_key("judge_by"):
            primary_metric, judge_by = find_metric_column(metrics, design.judge_by)
        methods = read_methods(
            design.methods, factors, primary_metric.select_column(judge_by), context
        )
        study = Study(
            name=name,
            description=(design.description or "").strip(),
            seed=design.seed,
            replicates=design.replicates,
            path=path,
            scenarios=scenarios,
            methods=methods,
            metrics=metrics,
            judge_by=judge_by,
            references=_resolve_references(design.references, methods),
            coefficients=TrueCoefficients(design.true_coefficients, methods),
            file=file,
            directory=directory,
        )
        if not all(scenario.data.has_truth for scenario in scenarios):
            require_no_truth(methods, metrics, bool(design.true_coefficients))
        require_curves(methods, metrics)
    except SettingError as error:
        raise file.add_source_location(error) from None
    for scenario in scenarios:
        for method in methods:
            study.get_true_coefficients(scenario, method)
    return study


def _reject_indented_keys(data: Any) -> None:
    for key in data if isinstance(data, dict) else ():
        if key in Design.model_fields:
            cause = "this key does not belong under `data`; remove its indent"
            raise SettingError(cause, "data", key)


def _resolve_references(
    requested: tuple[str, ...] | None, methods: Sequence[LabelledMethod]
) -> tuple[str, ...]:
    labels = [method.label for method in methods]
    if requested in (None, DEFAULT_REFERENCES):
        oracles = [method.label for method in methods if method.reference_only and not requested]
        defaults = [label for label in DEFAULT_REFERENCES if label in labels]
        return tuple(dict.fromkeys([*defaults, *oracles]))
    with attribute_to_key("references"):
        return find_labels(requested or (), labels)
