"""The censoring distribution of a learned population."""

import numpy as np

from nnsurv_sim.core.data import Covariates, Floats, Outcomes
from nnsurv_sim.core.disclosure import MIN_PATIENT_COUNT
from nnsurv_sim.core.nonparametric import estimate_censoring_survival
from nnsurv_sim.metrics.censoring import CensoringModel
from nnsurv_sim.metrics.entry import measure_from_entry

CENSORING_KNOT_COUNT = 200


class LearnedCensoring:
    """One distribution per stratum of the pilot's censoring model, over the whole follow-up."""

    def __init__(self, model: CensoringModel) -> None:
        outcomes, self._strata = measure_from_entry(model.table.outcomes), model.stratify(np.inf)
        self.is_independent = self._strata is None
        stratum = self._strata.stratum if self._strata else np.zeros(len(outcomes))
        self._distributions = [
            CensoringDistribution(outcomes.select_rows(stratum == k)) for k in np.unique(stratum)
        ]

    def compute_times(
        self, probabilities: Floats, covariates: Covariates, entry_time: Floats | None
    ) -> Floats:
        """Return each patient's quantile of the time from entry to censoring."""
        if self._strata is None:
            return self._distributions[0].compute_quantiles(probabilities)
        stratum, times = self._strata.assign_strata(covariates, entry_time), probabilities.copy()
        for k, distribution in enumerate(self._distributions):
            times[stratum == k] = distribution.compute_quantiles(probabilities[stratum == k])
        return times


class CensoringDistribution:
    """The reverse Kaplan–Meier distribution, interpolated between quantiles of the pilot's times.

    A pilot with tied events is recorded in steps, so its common censoring times are kept exactly.
    """

    def __init__(self, pilot: Outcomes) -> None:
        """The times of `pilot` are measured from entry."""
        survival = estimate_censoring_survival(pilot)
        knots = np.unique([0, *np.quantile(pilot.time, np.linspace(0, 1, CENSORING_KNOT_COUNT))])
        times, counts = np.unique(pilot.time[pilot.censored], return_counts=True)
        event_times = pilot.time[~pilot.censored]
        has_ties = len(np.unique(event_times)) < len(event_times)
        atoms = times[(counts >= MIN_PATIENT_COUNT) & (times > 0) & has_ties]
        knots = np.union1d(knots, atoms)
        self._times = np.sort(np.r_[knots, atoms])
        self._cdf = np.sort(1 - np.r_[survival.evaluate_at(knots), survival.evaluate_before(atoms)])

    def compute_quantiles(self, probabilities: Floats) -> Floats:
        return np.interp(probabilities, self._cdf, self._times, left=self._times[:2][-1])
