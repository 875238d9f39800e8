"""The software that a study used, which is less than the plan records as installed."""

from collections.abc import Iterator
from typing import Any

from nnsurv_sim.report.description.notation import Data, format_source, format_truncated_list
from nnsurv_sim.report.description.variants import list_scenario_data
from nnsurv_sim.report.formatting import format_list
from nnsurv_sim.report.view import ResultsView
from nnsurv_sim.results.plan import Plan

MAX_LISTED_PACKAGES = 30

_METHODS_BY_OPTIONAL_LIBRARY = {
    "lifelines": {"lifelines"},
    "scikit-survival": {"sksurv"},
    "scikit-learn": {"sksurv", "forest"},
    "lightgbm": {"boosting"},
}


def describe_software(view: ResultsView) -> str:
    plans = [study.plan for study in view.studies]
    libraries = dict.fromkeys(library for plan in plans for library in _list_libraries(plan))
    processors = dict.fromkeys(plan.cpu for plan in plans)
    sentences = [f"We used {format_list([*libraries])}, on {format_list([*processors])}."]
    for file in _find_user_files([plan.design for plan in plans]):
        if packages := [f"{name} {version}" for name, version in file["packages"].items()]:
            names = format_truncated_list(packages, MAX_LISTED_PACKAGES)
            sentences.append(f"Our code in {format_source(file)} loaded {names}.")
    return " ".join(dict.fromkeys(sentences))


def _list_libraries(plan: Plan) -> list[str]:
    methods = {method.name for method in plan.methods}
    methods |= {data["summary"].notes.get("truth", "") for data in list_scenario_data(plan)}
    return [
        f"{'Python' if name == 'python' else name} {version}"
        for name, version in plan.versions.items()
        if methods & _METHODS_BY_OPTIONAL_LIBRARY.get(name, methods)
    ]


def _find_user_files(value: Any) -> Iterator[Data]:
    """Yield the stored settings of each plug-in and generator in the JSON `value`."""
    if isinstance(value, dict) and {"source", "code", "packages"} <= value.keys():
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _find_user_files(item)
