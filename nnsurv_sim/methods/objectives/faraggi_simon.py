"""Faraggi and Simon: the model's output f(x) replaces x'b in Cox's model, h0(t) exp f(x)."""

import numpy as np

from nnsurv_sim.core.data import Floats, Ints, Outcomes
from nnsurv_sim.core.risk_sets import build_risk_sets
from nnsurv_sim.kernels.objectives.partial_likelihood import make_partial_likelihood
from nnsurv_sim.kernels.objectives.truncated_partial_likelihood import (
    make_truncated_partial_likelihood,
)
from nnsurv_sim.methods.base import Lazy
from nnsurv_sim.methods.objectives.base import Objective
from nnsurv_sim.methods.proportional_hazards import ProportionalHazards, TiesOptions

_FLOAT_FIELDS = ("event", "tie_weights", "hazard", "inverse_denominator", "hessian_diagonal")


class FaraggiSimon(Objective):
    name = "partial_likelihood"
    supports_entry = True

    def __init__(
        self, outcomes: Outcomes, options: TiesOptions, dtype: type, stratum: Ints | None = None
    ) -> None:
        super().__init__(outcomes, dtype)
        risk_sets, self._efron = build_risk_sets(outcomes, stratum), options.ties == "efron"
        self.order, time, event, stratum_ends, entry_index = risk_sets
        self._stratum = None if stratum is None else stratum[self.order]
        if entry_index is not None:
            self.data = make_truncated_partial_likelihood(risk_sets, self._efron, dtype)
            return
        self.data = data = make_partial_likelihood(time, event, stratum_ends, self._efron)
        if dtype is not np.float64:
            self.data = data._replace(**{k: getattr(data, k).astype(dtype) for k in _FLOAT_FIELDS})

    def make_predictor(self, biases: Floats, fitted: Lazy[Floats]) -> ProportionalHazards:
        outcomes, log_hazard = self.outcomes.select_rows(self.order), Lazy(lambda: fitted.value[0])
        return ProportionalHazards(outcomes, log_hazard, self._stratum, self._efron)
