"""Populations for the coverage checks, and pairs of methods of similar accuracy."""

from typing import NamedTuple

import numpy as np

from benchmarks.validation.studies import Design
from nnsurv_sim.core.data import Covariates, Outcomes, SurvivalData

POPULATION: Design = {
    "covariates": {"x": {"distribution": "normal", "count": 5}},
    "log_hazard": "0.6*x1 + 0.4*x2 + 0.4*x3",
    "censoring": {"distribution": "exponential", "scale": 2.5},
    "horizon": 1,
}
COX_METHODS = [
    {"method": "cox", "label": "first", "terms": ["x1", "x2", "x4"]},
    {"method": "cox", "label": "second", "terms": ["x1", "x3", "x5"]},
]
TUNED_METHODS = [{"method": "cox_splines"}, {"method": "rbf_fs"}]
COMPETING: Design = {"competing": {"death": {"log_hazard": "0.5*x4 - 0.3*x1 - 0.7"}}}


class ClusteredPopulation(NamedTuple):
    """Like POPULATION, but a cluster's rows share a frailty and a component of each covariate."""

    sizes: range
    shared_variance: float
    frailty_sd: float

    def draw(self, row_count: int, rng: np.random.Generator) -> SurvivalData:
        group = np.arange(row_count).repeat(
            rng.integers(self.sizes.start, self.sizes.stop, row_count)
        )[:row_count]
        shared, individual = rng.normal(size=(2, row_count, 5))
        X = (
            np.sqrt(self.shared_variance) * shared[group]
            + np.sqrt(1 - self.shared_variance) * individual
        )
        log_hazard = X @ [0.6, 0.4, 0.4, 0, 0] + rng.normal(0, self.frailty_sd, row_count)[group]
        time, censoring = rng.exponential(np.exp(-log_hazard)), rng.exponential(2.5, row_count)
        outcomes = Outcomes(time=np.minimum(time, censoring), cause=time < censoring)
        return SurvivalData(
            covariates=Covariates(values=X, names=("x1", "x2", "x3", "x4", "x5")),
            outcomes=outcomes,
            group=group,
        )


PATIENTS, CENTRES = (
    ClusteredPopulation(range(1, 8), 0.8, 1),
    ClusteredPopulation(range(80, 81), 0.1, 0.3),
)
