"""A data-generating process that is fitted to a pilot sample, and its comparison with the pilot."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import Generator

from nnsurv_sim.core.data import EVENT, Covariates, Floats, Ints, SurvivalData
from nnsurv_sim.core.disclosure import conceal_horizon, is_describable, is_pair_describable
from nnsurv_sim.core.nonparametric import estimate_incidence
from nnsurv_sim.methods.spec import MethodSpec
from nnsurv_sim.metrics.censoring import CensoringModel
from nnsurv_sim.metrics.discrimination import count_harrell_pairs
from nnsurv_sim.metrics.entry import measure_from_entry
from nnsurv_sim.metrics.evaluation_set import EvaluationSet, UndefinedMetricError
from nnsurv_sim.sources.base import compute_default_horizon
from nnsurv_sim.sources.learned.censoring import LearnedCensoring
from nnsurv_sim.sources.learned.copula import compute_normal_score_correlations
from nnsurv_sim.sources.learned.entry import BaselineDistribution
from nnsurv_sim.sources.learned.hazard import LearnedHazard, PiecewiseExponential
from nnsurv_sim.sources.sampling import Sample
from nnsurv_sim.sources.truth import (
    SampleTruth,
    censor_outcomes,
    compute_first_events,
)

COMPARISON_PATIENT_COUNT = 10_000

Summaries = Iterator[tuple[str, float]]


class LearnedProcess:
    """A copula for the covariates, a hazard per cause, and a Kaplan-Meier censoring distribution.

    Censoring depends on the covariates as in the pilot, and follow-up ends at its last time. With
    entry times, both run from each patient's entry.
    """

    def __init__(
        self,
        pilot: SurvivalData,
        *,
        truth: MethodSpec,
        reference_levels: dict[str, str],
        horizon: float | None,
        rng: Generator,
        parent: "LearnedProcess | None" = None,
    ) -> None:
        """Fit the method `truth` to each cause in `pilot`. Raises FitError if a fit fails.

        `reference_levels` has the omitted level of each categorical covariate. A `horizon` of None
        selects the default for the pilot's follow-up. `parent` is the process that a resampled
        `pilot` was drawn from; such a pilot gets no `metadata`.
        """
        self.reference_levels = reference_levels
        time, censoring = measure_from_entry(pilot.outcomes).time, CensoringModel(pilot)
        self.horizon = horizon or censoring.limit_horizon(
            conceal_horizon(compute_default_horizon(time), time)
        )
        self.last_time = float(time.max())
        # With entry, `horizon` runs from entry, but the true risk score is on the time scale.
        has_entry = pilot.outcomes.entry_time is not None
        self._risk_horizon = compute_default_horizon(pilot.time) if has_entry else self.horizon
        self._truth, self._is_missing = truth, np.isnan(pilot.covariates.values)
        self._baseline: BaselineDistribution = BaselineDistribution(
            pilot, rng, parent._baseline if parent else None
        )
        self._hazards = [
            LearnedHazard(truth, pilot, cause, rng)
            for cause in range(1, pilot.outcomes.n_causes + 1)
        ]
        self._censoring = LearnedCensoring(censoring)
        if parent:
            return
        hazard = self._hazards[0]
        with np.errstate(all="ignore"):
            generated = self.draw_sample(COMPARISON_PATIENT_COUNT, rng).data
            risks = hazard.held_out_predictor, hazard.predict_risk(generated.covariates)
            self.metadata: dict[str, Any] = {
                "truth": truth.name,
                "truth_slope": round(hazard.slope, 3),
                "truth_strength": round(hazard.strength, 3),
                "beside_pilot": compare_with_pilot(pilot, generated, risks, self.horizon),
            }

    @np.errstate(all="ignore")
    def learn_from_resample(self, rng: Generator) -> "LearnedProcess":
        """Return the process that is learned from a parametric bootstrap resample of the pilot.

        The resample has the pilot's size and pattern of missing values. Resampling the pilot's rows
        would mislead a tuned true model, which overfits repeated rows.
        """
        pilot = self.draw_sample(len(self._is_missing), rng).data
        if self._is_missing.any():
            values = np.where(self._is_missing, np.nan, pilot.covariates.values)
            covariates = replace(pilot.covariates, values=values, may_have_missing=True)
            pilot = replace(pilot, covariates=covariates)
        return LearnedProcess(
            pilot,
            truth=self._truth,
            reference_levels=self.reference_levels,
            horizon=self.horizon,
            rng=rng,
            parent=self,
        )

    def draw_sample(self, n: int, rng: Generator) -> Sample:
        covariates, entry_time = self._baseline.draw_patients(n, rng)
        distributions = self._build_distributions(covariates, slice(None))
        exponential_draws = rng.standard_exponential((len(distributions), n))
        if entry_time is not None:  # given no event before entry, H(T) − H(entry) is Exp(1)
            exponential_draws += [d.compute_cumulative_hazard(entry_time) for d in distributions]
        censoring_time = self._censoring.compute_times(rng.random(n), covariates, entry_time)
        uncensored = compute_first_events(distributions, exponential_draws, entry_time=entry_time)
        outcomes = censor_outcomes(uncensored, censoring_time)
        truth = SampleTruth(
            covariates=covariates,
            build_distributions=self._build_distributions,
            distributions=distributions,
            exponential_draws=exponential_draws,
            horizon=self._risk_horizon,
            censoring_is_independent=self._censoring.is_independent,
            entry_time=entry_time,
        )
        values = dict(zip(covariates.names, covariates.values.T, strict=True))
        for name, columns in covariates.factors.items():
            values[f"{name}_{self.reference_levels[name]}"] = 1 - sum(values[c] for c in columns)
        return Sample(SurvivalData(covariates=covariates, outcomes=outcomes), truth, values)

    def _build_distributions(
        self, covariates: Covariates, patients: Ints | slice
    ) -> list[PiecewiseExponential]:
        return [hazard.build_distribution(covariates) for hazard in self._hazards]


def compare_with_pilot(
    pilot: SurvivalData, generated: SurvivalData, risks: tuple[Floats, Floats], horizon: float
) -> list[tuple[str, float, float]]:
    """Return each summary's name, pilot value and generated value, to three significant digits.

    `risks` are the true model's risk scores for `pilot` and for `generated`.
    """
    censoring = CensoringModel(pilot)
    in_pilot, in_generated = (
        dict(_summarise_outcomes(data, risk, horizon, censoring))
        | dict(_summarise_covariates(data.covariates, pilot.covariates))
        for data, risk in zip((pilot, generated), risks, strict=True)
    )
    return [
        (name, float(f"{value:.3g}"), float(f"{in_generated[name]:.3g}"))
        for name, value in in_pilot.items()
        if name in in_generated
    ]


def _summarise_outcomes(
    data: SurvivalData, risk: Floats, horizon: float, censoring: CensoringModel
) -> Summaries:
    concordant, comparable = count_harrell_pairs(data.outcomes.select_cause(EVENT), risk)
    c_index = concordant / comparable if comparable else np.nan
    label = "C" if data.outcomes.n_causes == 1 else "Cause-specific C"
    yield f"{label} of the truth (cross-validated in the pilot)", c_index
    yield "Proportion with the event", float(data.event.mean())
    yield "Proportion censored", float(data.outcomes.censored.mean())
    if censoring.stratify(horizon):
        with suppress(UndefinedMetricError):  # no risk is defined at this horizon
            sample, _ = EvaluationSet(data, horizon, censoring=censoring).select_followable(horizon)
            name = f"Risk by time {horizon:.4g} in those who can be followed"
            yield name, sample.estimate_observed_risk(horizon)
    else:
        curve = estimate_incidence(measure_from_entry(data.outcomes))
        yield f"Risk by time {horizon:.4g}", float(curve.evaluate_at(horizon))


def _summarise_covariates(covariates: Covariates, pilot: Covariates) -> Summaries:
    """Yield each column's mean and SD, and the correlation of the pilot's most correlated pair.

    Whatever would describe a few of the pilot's patients is omitted.
    """
    columns = [j for j, x in enumerate(pilot.values.T) if is_describable(x)]
    names = [pilot.names[j] for j in columns]
    values, pilot_values = covariates.values[:, columns], pilot.values[:, columns]
    for name, x, pilot_x in zip(names, values.T, pilot_values.T, strict=True):
        yield f"Mean of {name}", np.nanmean(x)
        if len(np.unique(pilot_x[~np.isnan(pilot_x)])) > 2:
            yield f"SD of {name}", np.nanstd(x)
    if len(names) < 2:
        return
    firsts, seconds = np.triu_indices(len(names), 1)
    magnitudes = np.abs(compute_normal_score_correlations(pilot_values)[firsts, seconds])
    for index in np.argsort(-magnitudes, kind="stable"):
        j, k = firsts[index], seconds[index]
        if is_pair_describable(pilot_values[:, [j, k]]):
            correlation = compute_normal_score_correlations(values[:, [j, k]])[0, 1]
            yield f"Correlation of {names[j]} and {names[k]}", correlation
            return
