"""Delayed entry (left truncation): a patient is observed only if event-free at the entry time."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, SerializeAsAny

from nnsurv_sim.core.data import Floats
from nnsurv_sim.core.errors import SettingError
from nnsurv_sim.core.expressions import Expression
from nnsurv_sim.core.settings import Settings
from nnsurv_sim.sources.parameters import (
    NON_NEGATIVE,
    Values,
    evaluate_parameter,
    parse_distribution,
)
from nnsurv_sim.sources.simulated.censoring import CENSORING, Censoring, NoCensoring
from nnsurv_sim.sources.truth import round_up_to_step

MIN_OBSERVED_PROPORTION = 0.01


class EntryExpression(Censoring):
    distribution: Literal["expression"] = "expression"
    expression: Expression
    """The entry time, as a function of covariates."""


def _parse_entry(raw_value: Any) -> Settings | None:
    if raw_value is None:
        return None
    if isinstance(raw_value, dict) and "expression" in raw_value:
        return EntryExpression.model_validate(raw_value)
    registry = {k: v for k, v in CENSORING.items() if k not in ("events", "at_event")}
    entry = parse_distribution(raw_value, registry)
    if getattr(entry, "since", None):
        raise SettingError("has no meaning for entry; it is a key of `censoring`", "since")
    return None if isinstance(entry, NoCensoring) else entry


AnyEntry = Annotated[SerializeAsAny[Censoring] | None, BeforeValidator(_parse_entry)]


@dataclass(frozen=True)
class DelayedEntry:
    settings: Censoring
    scale: float
    time_step: float | None
    """With rounded times, patients enter at the next step, so each is at risk for whole steps."""

    def compute_times(self, values: Values, exponential_draws: Floats) -> Floats:
        settings = self.settings
        if isinstance(settings, EntryExpression):
            time = evaluate_parameter(
                settings.expression, values, NON_NEGATIVE, "entry", "expression"
            )
        else:
            try:
                ratio = settings.compute_hazard_ratio(values)
            except SettingError as error:
                raise SettingError(error.cause, "entry", "log_hazard") from None
            time = self.scale * settings.invert_unit_hazard(exponential_draws / ratio)
        time = np.broadcast_to(np.minimum(time, settings.end), exponential_draws.shape)
        return round_up_to_step(time, self.time_step) if self.time_step else time.copy()
