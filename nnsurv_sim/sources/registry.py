"""The registry of data sources. The first one that accepts a `data` section parses it."""

from typing import Any

from nnsurv_sim.core.settings import Registry, validate_settings
from nnsurv_sim.sources.base import DataSettings

SOURCES: Registry[DataSettings] = Registry(
    "nnsurv_sim.sources",
    generated="generated.settings:GeneratorSettings",
    learned="learned.settings:LearnedSettings",
    summary="summary:SummarySettings",
    table="splits:TableSettings",
    simulated="simulated.generator:SimulatedSettings",
)


def parse_data_settings(raw_settings: dict[str, Any], context: dict[str, Any]) -> DataSettings:
    return validate_settings(
        next(
            settings_class
            for settings_class in SOURCES.values()
            if settings_class.accepts_settings(raw_settings)
        ),
        raw_settings,
        context,
    )


def list_data_keys() -> list[str]:
    """Return the keys that any source accepts under `data`."""
    return list(
        dict.fromkeys(
            key for settings_class in SOURCES.values() for key in settings_class.model_fields
        )
    )
