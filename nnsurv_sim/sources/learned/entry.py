"""The joint distribution of a pilot's covariates and entry times."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from nnsurv_sim.core.data import Covariates, Floats, SurvivalData
from nnsurv_sim.sources.learned.copula import Copula


class BaselineDistribution:
    """A copula of the covariates and any entry time, among patients who are event-free at entry."""

    def __init__(
        self, pilot: SurvivalData, rng: Generator, parent: "BaselineDistribution | None"
    ) -> None:
        covariates, entry_time = pilot.covariates, pilot.outcomes.entry_time
        self._names = covariates.names
        self._entry_index: int | None = parent._entry_index if parent else None
        if entry_time is not None and not parent:
            # If a covariate is the entry time, as age at entry can be, it stays equal to it.
            is_entry = np.isclose(covariates.values, entry_time[:, None]).all(axis=0)
            self._entry_index = int(np.append(is_entry, True).argmax())
        if entry_time is not None and self._entry_index == len(self._names):
            values = np.column_stack([covariates.values, entry_time])
            covariates = replace(covariates, values=values, names=(*self._names, ""))
        self._copula: Copula = Copula(covariates, rng, parent._copula if parent else None)

    def draw_patients(self, n: int, rng: Generator) -> tuple[Covariates, Floats | None]:
        """Return the covariates of `n` patients, and their entry times if the pilot has any."""
        drawn = self._copula.transform_normals(rng.standard_normal((self._copula.dimensions, n)))
        if self._entry_index is None:
            return drawn, None
        values = np.ascontiguousarray(drawn.values[:, : len(self._names)])
        entry_time = drawn.values[:, self._entry_index].copy()
        return replace(drawn, values=values, names=self._names), entry_time
