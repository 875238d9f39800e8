"""The notation for a plan's stored settings: values, distributions and users' files."""

from collections.abc import Collection, Sequence
from pathlib import PureWindowsPath
from typing import Any

from nnsurv_sim.report.formatting import format_list, truncate_text

MAX_VALUE_LENGTH = 400

Data = dict[str, Any]
"""Settings as JSON values. A plan from an earlier release lacks the keys that were added since."""

_DISTRIBUTION_NAMES = {
    "bernoulli": "Bernoulli",
    "gompertz": "Gompertz",
    "gumbel": "minimum Gumbel",
    "lognormal": "log-normal",
    "poisson": "Poisson",
    "student_t": "Student's t",
    "weibull": "Weibull",
}


def get_distribution_name(entry: Data) -> str:
    name = str(entry["distribution"])
    return _DISTRIBUTION_NAMES.get(name, name)


def format_distribution(entry: Data) -> str:
    parameters = format_settings(entry, ("distribution", "latent", "count", "per"))
    return get_distribution_name(entry) + f"({parameters})" * bool(parameters)


def format_settings(entry: Data, excluded_keys: Collection[str] = ()) -> str:
    return ", ".join(
        f"{key} = {truncate_text(format_value(value), MAX_VALUE_LENGTH)}"
        for key, value in entry.items()
        if key not in excluded_keys and value not in (None, {})
    )


def format_value(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{{format_settings(value)}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(format_value, value))}]"
    if isinstance(value, float):
        return f"{value:.10g}"
    return str(value).lower() if isinstance(value, bool) else str(value)


def format_percent(proportion: float) -> str:
    return f"{100 * proportion:.4g}%"


def format_source(options: Data) -> str:
    """Return a user's file and its member without the directory, as reports are shared."""
    return PureWindowsPath(options["source"]).name  # accepts either slash


def format_truncated_list(items: Sequence[Any], max_count: int = 12) -> str:
    shown = [format_value(item) for item in items[:max_count]]
    return format_list(shown + [f"{len(items) - max_count:,} more"] * (len(items) > max_count))


def format_alternatives(items: Sequence[str]) -> str:
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} or {items[-1]}"
