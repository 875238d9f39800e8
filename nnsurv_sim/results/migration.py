"""Conversion of older stored formats on load. No other module knows an older format.

Format 1's stored fits need no conversion. Its plan lacks fields, and its directories have no index
of output files. docs/results.md states what a study in format 1 shows.
"""

import re
from pathlib import Path
from typing import Any

from nnsurv_sim.results.atomic_io import read_json_object

_OBJECTIVES = {"fs": "partial_likelihood", "laa": "intervals", "bj": "log_time"}
_COX_SUMMARIES = {
    "cox": "Cox regression on the covariates, or on the listed terms.",
    "cox_interactions": "Cox regression with every two-way product.",
    "cox_splines": "Cox regression with every two-way product and four-knot splines, untuned.",
}
_ARCHITECTURES = {"mlp": "Multilayer perceptron", "rbf": "Radial basis functions"}
_METRICS = {
    "harrell_c": (
        "Harrell's C",
        "discrimination",
        "The share of comparable pairs ranked correctly.",
    ),
    "uncensored_c": ("Uncensored C", "discrimination", "Harrell's C on the true event times."),
    "uno_c": (
        "Uno's C",
        "discrimination",
        "Concordance up to the horizon, weighted for censoring.",
    ),
    "antolini_c": ("Antolini's C", "discrimination", "Concordance of the predicted curves."),
    "brier": ("Brier score", "overall", "Mean squared error of survival, weighted for censoring."),
    "integrated_brier": ("Integrated Brier score", "overall", "Its mean up to the horizon."),
    "survival_error": ("Error of survival curves", "overall", "Distance from the true curves."),
    "calibration_slope": (
        "Calibration slope (former definition)",
        "other",
        "The Cox coefficient of the predicted log cumulative hazard, over the whole follow-up. It "
        "assumes proportional hazards; without them even the true model's is not 1.",
    ),
}
_RERUN_ADVICE = "Run the design again to get them."
_WITHHELD_REASONS = {
    "test_file": "Confidence intervals are withheld: an earlier release trained on bootstrap "
    "samples and omitted the sampling of the test patients, which made them wrong. "
    f"{_RERUN_ADVICE}",
    "n_train": "Confidence intervals are withheld: for a subsample of the training rows, an "
    f"earlier release made them several times too wide. {_RERUN_ADVICE}",
}
_FORMAT2_ESTIMATOR_OPTIONS = {
    "adjust_for_skewness": False,
    "adjust_break_even_verdicts": False,
    "allow_partial_separation": False,
}
_ESTIMATOR_OPTIONS = _FORMAT2_ESTIMATOR_OPTIONS | {
    "clip_differences": False,
    "adjust_for_group_count": False,
    "adjust_win_share_for_ties": False,
    "max_box_cox_power": 0,
}
"""The estimators that reproduce the numbers in format 1's tables."""

_TABLE_FILES = (
    *("c_index.csv", "summary.csv", "comparisons.csv", "replicates.csv", "timings.csv"),
    *("coefficients.csv", "break_even.csv", "manifest.json"),
)
_REPORT_FILES = ("report.html", "c_index.md", "c_index.tex")


def upgrade_plan(plan: dict[str, Any]) -> dict[str, Any]:
    """Return the parsed plan.json `plan` with every field of the current `Plan`.

    `format_version` is unchanged, as it names the format in which the fits were stored.
    """
    upgrades = {1: _upgrade_format1_plan, 2: _upgrade_format2_plan}
    return upgrades.get(plan["format_version"], dict)(plan)


def _upgrade_format2_plan(plan: dict[str, Any]) -> dict[str, Any]:
    scenarios = []
    for scenario, entry in zip(plan["scenarios"], plan["design"]["scenarios"], strict=True):
        data, summary = plan["design"]["data"] | entry["data"], scenario["facts"]
        test = data | {k: v for k, v in (data.get("test") or {}).items() if v is not None}
        if test.get("round_times") or (test.get("censoring") or {}).get("log_hazard"):
            summary = summary | {"notes": summary["notes"] | {"is_scored_on_true_times": True}}
        scenarios.append(scenario | {"facts": summary})
    return plan | {"scenarios": scenarios, "estimator_options": _FORMAT2_ESTIMATOR_OPTIONS}


def _upgrade_format1_plan(plan: dict[str, Any]) -> dict[str, Any]:
    designs = [
        plan["design"]["data"] | scenario["data"] for scenario in plan["design"]["scenarios"]
    ]
    return plan | {
        "judge_by": "harrell_c",
        "estimator_options": _ESTIMATOR_OPTIONS,
        "methods": [
            method | _infer_method_traits(method["name"], method["options"])
            for method in plan["methods"]
        ],
        "metrics": [
            metric | _describe_metric(metric["name"], metric["column"])
            for metric in plan["metrics"]
        ],
        "scenarios": [
            scenario
            | {
                "replicates": plan["replicates"],
                "facts": _upgrade_data_summary(scenario["facts"], data),
            }
            for scenario, data in zip(plan["scenarios"], designs, strict=True)
        ],
    }


def _infer_method_traits(name: str, options: dict[str, Any]) -> dict[str, Any]:
    architecture, _, objective = name.partition("_")
    if name in _COX_SUMMARIES:
        is_flexible = name != "cox" or bool(options.get("terms"))
        fields = {"summary": _COX_SUMMARIES[name], "objective": "partial_likelihood"}
        return {"family": "regression", "is_flexible": is_flexible, **fields}
    if architecture in _ARCHITECTURES:
        traits = {"is_flexible": True, "is_tuned": options.get("penalty") == "auto"}
        summary = f"{_ARCHITECTURES[architecture]}, on the objective `{objective}`."
        return {
            "family": "network",
            "objective": _OBJECTIVES[objective],
            "summary": summary,
            **traits,
        }
    if name == "true_model":
        return {"family": "truth", "summary": "The generator's own risk and curves."}
    return {"family": "external", "summary": f"A method from outside ({name})."}


def _describe_metric(name: str, column: str) -> dict[str, str]:
    title, aspect, definition = _METRICS[name]
    time = column.removeprefix(name).lstrip("_")
    return {
        "title": title + f" at time {time}" * bool(time),
        "aspect": aspect,
        "definition": definition,
    }


def _upgrade_data_summary(summary: dict[str, Any], data: dict[str, Any]) -> dict[str, Any]:
    """Derive the sampling scheme from `data`, the scenario's data settings."""
    if "file" not in data:
        return summary | {"sampling": "independent"}
    return summary | {
        "sampling": "splits",
        "n_available": summary["n_train"],
        "withheld": next((text for key, text in _WITHHELD_REASONS.items() if data.get(key)), ""),
        "is_training_bootstrapped": bool(data.get("test_file")),
    }


def list_unindexed_study_files(directory: Path) -> list[str]:
    """Return the outputs in a study's `directory` if it is in format 1, and otherwise none.

    Without this, they would count as the user's files, and `report` and `run` would refuse to
    replace them.
    """
    metadata = (read_json_object(directory / name) for name in ("plan.json", "manifest.json"))
    if not any(content.get("format_version") == 1 for content in metadata):
        return []
    return _select_existing(directory, [*_TABLE_FILES, *_list_report_files(directory)])


def list_unindexed_joined_files(directory: Path) -> list[str]:
    """Return the outputs that format 1 wrote in `directory` for several studies together."""
    studies = read_json_object(directory / "studies.json").values()
    if not any(isinstance(study, dict) and "replicates_done" in study for study in studies):
        return []
    names = ["c_index.csv", "studies.json", *_list_report_files(directory)]
    return _select_existing(directory, names)


def _list_report_files(directory: Path) -> list[str]:
    """Return the report's files. Only the page records which files in figures/ belong to it."""
    path = directory / "report.html"
    page = path.read_text("utf-8", "replace") if path.is_file() else ""
    if " · nnsurv-sim</title>" not in page:
        return []
    figures = re.findall(r'class="file">(figures/\w+)\.pdf<', page)
    return [*_REPORT_FILES, *(stem + suffix for stem in figures for suffix in (".png", ".pdf"))]


def _select_existing(directory: Path, names: list[str]) -> list[str]:
    return [name for name in names if (directory / name).is_file()]
