"""The data-generating process of one simulated population."""

import copy
import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.random import Generator

from nnsurv_sim.core.data import MAX_CELLS, Covariates, Floats, Ints, SurvivalData
from nnsurv_sim.core.errors import SettingError, attribute_to_key
from nnsurv_sim.core.expressions import Expression
from nnsurv_sim.core.prediction import MAX_VALUES_IN_MEMORY
from nnsurv_sim.sources.parameters import Values, find_variable_names
from nnsurv_sim.sources.sampling import MissingnessMechanism, Sample, solve_missingness
from nnsurv_sim.sources.simulated import sharing
from nnsurv_sim.sources.simulated.censoring import AtEvent, Events
from nnsurv_sim.sources.simulated.censoring_solver import solve_censoring
from nnsurv_sim.sources.simulated.covariates import Categorical
from nnsurv_sim.sources.simulated.hazards import Hazards
from nnsurv_sim.sources.simulated.latent import (
    LatentIntegrator,
    NotIntegrableError,
    build_latent_integrator,
)
from nnsurv_sim.sources.simulated.population import Population, select_random_members
from nnsurv_sim.sources.simulated.settings import PopulationSettings, SolvedMissingness
from nnsurv_sim.sources.truth import (
    CauseDistributions,
    Marginalisation,
    SampleTruth,
    censor_outcomes,
    compute_first_events,
)

_RULE_PATIENT_COUNT = 16  # the sample on which quadrature rules for latent covariates are compared
_RULE_TIMES = np.array([0.1, 0.4, 1.0])  # as fractions of the horizon
_MISSINGNESS_PATIENT_COUNT = 100_000
_MAX_CANDIDATES_PER_PATIENT = 5_000


class _Draws(NamedTuple):
    """The random inputs of some patients, who are on the last axis."""

    normals: Floats
    event_draws: Floats
    """Exp(1), with one row per cause."""
    censoring_draws: Floats
    cluster: Ints


class SimulatedProcess:
    """Draws covariates, then event and censoring times by inverse transform sampling.

    Until `bind_replicate`, constants and cluster effects are drawn anew for each patient.
    """

    def __init__(self, settings: PopulationSettings, rng: Generator, horizon: float | None) -> None:
        plasmode = None
        if settings.covariates_from:
            from nnsurv_sim.readers.loading import read_covariates

            with attribute_to_key("covariates_from"):
                plasmode = read_covariates(settings.covariates_from)
        variables = settings.declare_variables(plasmode.expression_names if plasmode else ())
        self.settings = settings = settings.expand_blocks(variables)
        self.population = Population.from_variables(variables, settings.correlation, plasmode)
        self._variables, self._hazards = variables, Hazards(settings)
        self._solved = solve_censoring(settings, self.population, self._hazards, rng)
        self.horizon = horizon or self._solved.horizon
        # With entry, `horizon` runs from entry, but the true risk score is on the time scale.
        self._risk_horizon = max(self.horizon, self._solved.exit_horizon or 0)
        has_random_stop = isinstance(settings.censoring, Events)
        self.last_time = settings.censoring.get_last_time(
            np.inf if has_random_stop else self._solved.scale
        )
        self._constants = variables.group_constants(variables.fixed_constants)
        self._cluster_normals: Floats | None = None
        self._first_cluster = 0
        self._integrator: LatentIntegrator | None = None
        self._oracle_reason = ""
        try:
            self._integrator = self._build_integrator(rng)
        except NotIntegrableError as error:
            self._oracle_reason = str(error)
        if settings.missing_values:
            self._resolve_missingness(settings.missing_values, rng)

    def _resolve_missingness(
        self, entries: Mapping[str, Expression | SolvedMissingness], rng: Generator
    ) -> None:
        """Set `settings.missing_values` to validated probabilities, one per covariate."""
        probabilities: dict[str, Expression] = {}
        for name, entry in entries.items():
            if isinstance(entry, SolvedMissingness):
                count = min(
                    _MISSINGNESS_PATIENT_COUNT, MAX_CELLS // 4 // self._variables.column_count
                )
                with attribute_to_key("missing_values", name, "log_odds"):
                    entry = solve_missingness(
                        entry.log_odds, entry.proportion, self.draw_sample(count, rng)
                    )
            probabilities |= dict.fromkeys(self._variables.blocks.get(name, [name]), entry)
        values = self.population.compute_values(self.population.draw_validation_normals(rng))
        observed = self.population.select_observed(values)
        rows = np.arange(len(observed))
        outcomes = {"time": self.horizon * (rows % 11 + 1) / 11, "event": rows % 2}
        MissingnessMechanism(probabilities).validate({**values, **outcomes}, observed)
        self.settings = self.settings.model_copy(update={"missing_values": probabilities})

    @property
    def has_shared_draws(self) -> bool:
        return bool(self.population.drawn_constants or self.settings.clusters)

    @property
    def reference_levels(self) -> dict[str, str]:
        plasmode, members = self.population.plasmode, self.population.members
        simulated = {
            m.name: m.settings.levels[0] for m in members if isinstance(m.settings, Categorical)
        }
        return (plasmode.first_levels if plasmode else {}) | simulated

    def get_metadata(self) -> dict[str, Any]:
        solved = self._solved
        metadata: dict[str, Any] = {"population_censoring": round(solved.censored_proportion, 4)}
        if np.isfinite(solved.scale) and not isinstance(self.settings.censoring, Events):
            metadata["censoring_scale"] = solved.scale
        if solved.entry:
            metadata["population_truncation"] = round(1 - solved.observed_proportion, 4)
            if np.isfinite(solved.entry.scale):
                metadata["entry_scale"] = solved.entry.scale
        if self.settings.competing:
            metadata["causes"] = list(self.settings.competing)
        if self._integrator:
            metadata["integrated_covariates"] = self._integrator.latent_entries
        if self._oracle_reason:
            metadata["oracle_reason"] = self._oracle_reason
        return metadata

    def require_same_columns(self, other: "SimulatedProcess", rng: Generator) -> None:
        sample, other_sample = (process.draw_sample(2, rng).data for process in (self, other))
        if differing := set(sample.covariates.names) ^ set(other_sample.covariates.names):
            cause = f"must have the training set's covariates, but only one has {min(differing)}"
            raise SettingError(cause, "covariates")
        if sample.covariates.names != other_sample.covariates.names:
            raise SettingError("must keep the training set's order of levels", "covariates")
        if sample.outcomes.n_causes != other_sample.outcomes.n_causes:
            raise SettingError("must have the training set's causes", "competing")

    def bind_replicate(self, rng: Generator, is_test: bool) -> Self:
        """Return the process with one replicate's constants and clusters, drawn from `rng`."""
        bound, seed = copy.copy(self), int(rng.integers(2**63))
        if constants := self.population.drawn_constants:
            members = select_random_members(constants)
            bound.population = self.population.fix_constants(
                sharing.draw_shared_normals(members, 1, seed, sharing.CONSTANTS)
            )
            bound._constants = self._variables.group_constants(bound.population.constants)
        if clusters := self.settings.clusters:
            is_new = is_test and clusters.test == "new"
            bound._first_cluster = clusters.count * is_new
            bound._cluster_normals = sharing.draw_shared_normals(
                [m for m in self.population.random_members if m.level == "cluster"],
                clusters.count,
                seed,
                sharing.NEW_CLUSTERS if is_new else sharing.TRAINING_CLUSTERS,
            )
        return bound

    def draw_sample(self, n: int, rng: Generator) -> Sample:
        censoring, population = self.settings.censoring, self.population
        draws, entry_time = self._draw_observed_patients(n, rng)
        values = population.compute_values(draws.normals)
        distributions = self._hazards.build_distributions(values, n)

        ratio = censoring.compute_hazard_ratio(values)
        start = 0.0 if entry_time is None else entry_time
        censoring_time = self._compute_censoring_times(draws, ratio, start)
        until = start + (censoring.end if isinstance(censoring, Events) else censoring_time)
        uncensored = compute_first_events(distributions, draws.event_draws, until, entry_time)
        if isinstance(censoring, Events):
            stop_time = censoring.find_stop_time(
                uncensored.time - start, self._solved.scale, self.settings.n_train
            )
            censoring_time = np.minimum(stop_time, censoring.end)
        outcomes = censor_outcomes(uncensored, censoring_time)
        if isinstance(censoring, AtEvent):
            is_recorded = draws.censoring_draws >= -np.log1p(-censoring.probability)
            outcomes = replace(outcomes, cause=outcomes.cause * is_recorded)
        if not np.isfinite(outcomes.time).all():
            raise SettingError("a patient never has the event; give an end_time", "censoring")
        covariates = population.select_observed(values)
        is_dependent = isinstance(censoring, AtEvent) or (
            censoring.runs_from_origin and entry_time is not None
        )
        truth = SampleTruth(
            covariates=covariates,
            build_distributions=partial(self._build_distributions, values),
            distributions=distributions,
            exponential_draws=draws.event_draws,
            horizon=self._risk_horizon,
            censoring_is_independent=not is_dependent
            and bool(ratio.ndim == 0 or np.ptp(ratio) == 0),
            entry_time=entry_time,
            constants=self._constants,
            marginalisation=self._bind_integrator(self._integrator, values),
        )
        group = None if self._cluster_normals is None else draws.cluster + self._first_cluster + 1
        data = SurvivalData(covariates=covariates, outcomes=outcomes, group=group)
        return Sample(data, truth, values)

    def _compute_censoring_times(
        self, draws: _Draws, hazard_ratio: Floats, entry_time: Floats | float
    ) -> Floats:
        """Return the time from entry to censoring."""
        censoring = self.settings.censoring
        unit_time = censoring.invert_unit_hazard(draws.censoring_draws / hazard_ratio)
        time = np.minimum(self._solved.scale * unit_time, censoring.end)
        return time - entry_time if censoring.runs_from_origin else time

    def _draw_candidates(self, n: int, rng: Generator, first_index: int = 0) -> _Draws:
        event_draws, censoring_draws = rng.standard_exponential((2, n))
        normals = rng.standard_normal((self.population.dimensions, n))
        competing_draws = rng.standard_exponential((len(self.settings.competing or ()), n))
        cluster = np.arange(first_index, first_index + n)
        if self._cluster_normals is not None:
            cluster %= self._cluster_normals.shape[1]
            rows = [j for j, m in enumerate(self.population.random_members) if m.level == "cluster"]
            normals[rows] = self._cluster_normals[:, cluster]
        return _Draws(normals, np.vstack([event_draws, competing_draws]), censoring_draws, cluster)

    def _draw_observed_patients(self, n: int, rng: Generator) -> tuple[_Draws, Floats | None]:
        """Return the first `n` candidates who are event-free at entry, and their entry times."""
        if (entry := self._solved.entry) is None:
            return self._draw_candidates(n, rng), None
        batch_size = min(
            math.ceil(1.1 * n / self._solved.observed_proportion) + 20,
            MAX_VALUES_IN_MEMORY // (self.population.dimensions + 3),
        )
        batches, missing_count = [], n
        for first_index in range(0, _MAX_CANDIDATES_PER_PATIENT * n, batch_size):
            draws = self._draw_candidates(batch_size, rng, first_index)
            values = self.population.compute_values(draws.normals)
            entry_time = entry.compute_times(values, rng.standard_exponential(batch_size))
            event_time = compute_first_events(
                self._hazards.build_distributions(values, batch_size), draws.event_draws, entry_time
            ).time
            is_observed = event_time > entry_time
            if self.settings.censoring.runs_from_origin:
                ratio = self.settings.censoring.compute_hazard_ratio(values)
                is_observed &= self._compute_censoring_times(draws, ratio, entry_time) > 0
            rows = np.flatnonzero(is_observed)[:missing_count]
            batches.append([array[..., rows] for array in (*draws, entry_time)])
            if not (missing_count := missing_count - len(rows)):
                *arrays, entry_time = (np.hstack(parts) for parts in zip(*batches, strict=True))
                return _Draws(*arrays), entry_time
        raise SettingError("almost no patient is event-free at entry", "entry")

    def _build_distributions(
        self, values: Values, covariates: Covariates, patients: Ints | slice
    ) -> CauseDistributions:
        counterfactual = self.population.with_observed(values, patients, covariates)
        return self._hazards.build_distributions(counterfactual, len(covariates))

    def _build_integrator(self, rng: Generator) -> LatentIntegrator | None:
        clusters, entry = self.settings.clusters, self.settings.entry
        censoring = self.settings.censoring
        truncation = (entry, censoring if entry and censoring.runs_from_origin else None)
        integrator = build_latent_integrator(
            self.population,
            self.settings.find_event_variables(),
            find_variable_names(truncation),
            are_clusters_known=clusters is not None and clusters.test == "same",
        )
        if integrator is None:
            return None
        sample = self.draw_sample(_RULE_PATIENT_COUNT, rng)

        def compute_survival(candidate: LatentIntegrator) -> Floats:
            marginalisation = self._bind_integrator(candidate, sample.values)
            prediction = replace(sample.truth, marginalisation=marginalisation).prediction
            return prediction.predict_survival(self._risk_horizon * _RULE_TIMES)

        return integrator.select_rule(compute_survival)

    def _bind_integrator(
        self, integrator: LatentIntegrator | None, values: Values
    ) -> Marginalisation | None:
        if integrator is None:
            return None

        def build_mixture(
            covariates: Covariates, patients: Ints
        ) -> tuple[CauseDistributions, Floats]:
            counterfactual = self.population.with_observed(values, patients, covariates)
            expanded, weights = integrator.expand_nodes(counterfactual, len(patients))
            return self._hazards.build_distributions(expanded, weights.size), weights

        variable_count = len(integrator.input_names) + 2 * len(integrator.steps)
        return Marginalisation(build_mixture, integrator.node_count, variable_count)
