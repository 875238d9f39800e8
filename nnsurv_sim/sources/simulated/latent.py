"""Integration of the event-time distribution over latent covariates, given the observed ones.

S(t | x) = Σ_k w_k(x) S(t | x, u_k(x)), over the nodes k of a quadrature rule. The copula's normals
are generated in sequence, each given those before it (the Geweke–Hajivassiliou–Keane method):

    observed and continuous    its normal is known, and shifts the mean of the others
    observed and discrete      its normal is truncated to an interval, whose probability is a weight
    latent with few values     each value in turn is treated as observed, so the sum is exact
    any other latent           its normal is a coordinate of the rule
"""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple, cast

import numpy as np
from scipy.special import ndtr, ndtri

from nnsurv_sim.core.data import Floats, Ints
from nnsurv_sim.core.errors import SettingError
from nnsurv_sim.sources.parameters import Values
from nnsurv_sim.sources.simulated.covariates import RandomCovariate
from nnsurv_sim.sources.simulated.population import (
    TAIL_QUANTILE,
    Population,
    evaluate_members,
    select_random_members,
)
from nnsurv_sim.sources.simulated.variables import Member

TOLERANCE = 1e-4
"""A rule is accepted at once if no survival probability has a larger error."""
MAX_MEAN_ERROR = 3e-3
MAX_NODES, REFERENCE_NODE_COUNT = 1024, 4096
MAX_ENUMERATED_VALUES = 64
MAX_CORRELATED, MAX_DIMENSIONS = 2_000, 200
_GAUSS_HERMITE_ORDERS = (6, 10, 16, 24, 40, 80)
_MIN_NODE_WEIGHT = 1e-8
_MAX_NORMAL = 8.0


class NotIntegrableError(Exception):
    """The distribution of the latent covariates given the observed ones is unavailable."""


class _Rule(NamedTuple):
    """A quadrature rule for independent standard normals."""

    normals: Floats
    """Shape (dimension_count, node_count)."""
    weights: Floats


class _Step(NamedTuple):
    """A member that is evaluated at every node."""

    member: Member
    support: Floats | None
    """The values that are enumerated, of shape (column_count, value_count)."""
    is_observed: bool
    needs_coordinate: bool


@dataclass(frozen=True)
class LatentIntegrator:
    steps: Sequence[_Step]
    known_members: Sequence[Member]
    """The observed continuous covariates that are correlated with the steps."""
    regression: Floats
    """Maps the normals of `known_members` to the conditional means of the random steps."""
    cholesky_factor: Floats
    """Of the random steps' conditional covariance."""
    input_names: Collection[str]
    rule: _Rule

    @property
    def latent_entries(self) -> list[str]:
        members = select_random_members(s.member for s in self.steps if not s.is_observed)
        return list(dict.fromkeys(member.key[1] for member in members))

    @property
    def _support_sizes(self) -> list[int]:
        return [step.support.shape[1] for step in self.steps if step.support is not None]

    @property
    def node_count(self) -> int:
        return len(self.rule.weights) * math.prod(self._support_sizes)

    def expand_nodes(self, values: Values, patient_count: int) -> tuple[Values, Floats]:
        """Return the variables at each node, and weights of shape (node_count, patient_count).

        A variable's array holds all patients at the first node, then all at the second, and so on.
        """
        node_count = self.node_count
        indices = np.indices([len(self.rule.weights), *self._support_sizes]).reshape(-1, node_count)
        rule_index, *value_indices = indices.repeat(patient_count, axis=1)
        coordinates = (row[rule_index] for row in self.rule.normals)
        weights = self.rule.weights[rule_index]
        expanded: dict[str, Any] = {
            name: np.tile(values[name], node_count) if np.ndim(values[name]) else values[name]
            for name in self.input_names
        }
        means = np.tile(self._compute_means(values, patient_count), node_count)
        row = 0
        for member, support, is_observed, needs_coordinate in self.steps:
            if not isinstance(settings := member.settings, RandomCovariate):
                evaluate_members([member], np.empty((0, len(weights))), expanded)
                continue
            mean, sd = means[row], self.cholesky_factor[row, row]
            innovation = next(coordinates) if needs_coordinate else np.zeros(1)
            if support is not None:
                expanded.update(zip(member.columns, support[:, value_indices.pop(0)], strict=True))
            if support is None and not is_observed:
                normal = np.clip(mean + sd * innovation, -TAIL_QUANTILE, TAIL_QUANTILE)
                evaluate_members([member], normal[None], expanded)
            else:
                bounds = settings.invert_transform([expanded[c] for c in member.columns], expanded)
                low, high = (ndtr((bound - mean) / sd) for bound in bounds)
                weights = weights * (high - low)
                if needs_coordinate:
                    innovation = ndtri(low + (high - low) * ndtr(innovation))
                    innovation = innovation.clip(-_MAX_NORMAL, _MAX_NORMAL)
            row += 1
            if (slopes := self.cholesky_factor[row:, row - 1]).any():
                means[row:] += slopes[:, None] * innovation
        # A counterfactual patient can have probability 0 at every node.
        weights = weights.reshape(node_count, patient_count) + 1e-300
        return expanded, weights / weights.sum(axis=0)

    def _compute_means(self, values: Values, patient_count: int) -> Floats:
        normals = np.empty((len(self.known_members), patient_count))
        for row, member in zip(normals, self.known_members, strict=True):
            settings = cast(RandomCovariate, member.settings)
            row[:] = settings.invert_transform([values[member.name]], values)[0]
        return self.regression @ np.nan_to_num(normals).clip(-_MAX_NORMAL, _MAX_NORMAL)

    def select_rule(
        self, compute_survival: Callable[["LatentIntegrator"], Floats]
    ) -> "LatentIntegrator":
        """Return the integrator with the smallest rule that agrees with a much larger one.

        `compute_survival` gives an integrator's survival probabilities for a fixed set of patients.
        """
        if not (dimension_count := sum(step.needs_coordinate for step in self.steps)):
            return self
        if dimension_count > MAX_DIMENSIONS:
            raise NotIntegrableError(f"the integral has over {MAX_DIMENSIONS} dimensions")
        candidates = []
        try:
            reference_rule = _make_uniform_rule(dimension_count, REFERENCE_NODE_COUNT, seed=0)
            reference = compute_survival(replace(self, rule=reference_rule))
            for rule in _iter_rules(dimension_count):
                candidate = replace(self, rule=rule)
                errors = np.abs(compute_survival(candidate) - reference)
                if errors.max() <= TOLERANCE:
                    return candidate
                candidates.append((float(errors.mean()), candidate))
        except SettingError as invalid:
            raise NotIntegrableError(f"in their tails, {invalid}") from None
        error, candidate = min(candidates, key=lambda pair: pair[0])
        if not error <= MAX_MEAN_ERROR:
            raise NotIntegrableError(f"{MAX_NODES:,} nodes leave a mean error of {error:.2g}")
        return candidate


def _iter_rules(dimension_count: int) -> Iterator[_Rule]:
    """Yield Gauss–Hermite rules, for smooth integrands, and then equally weighted ones."""
    for order in _GAUSS_HERMITE_ORDERS:
        if order**dimension_count <= MAX_NODES:
            nodes, weights = np.polynomial.hermite_e.hermegauss(order)
            indices = np.array(list(product(range(order), repeat=dimension_count))).T
            weights = (weights / weights.sum())[indices].prod(axis=0)
            is_kept = weights > _MIN_NODE_WEIGHT
            yield _Rule(nodes[indices[:, is_kept]], weights[is_kept])
    for node_count in (MAX_NODES // 16, MAX_NODES // 4, MAX_NODES):
        yield _make_uniform_rule(dimension_count, node_count, seed=1)


def _make_uniform_rule(dimension_count: int, node_count: int, seed: int) -> _Rule:
    """Return the midpoint rule in one dimension, and scrambled Sobol' points in more."""
    if dimension_count == 1:
        points = (np.arange(node_count)[:, None] + 0.5) / node_count
    else:
        from scipy.stats import qmc  # a slow import

        points = qmc.Sobol(dimension_count, seed=seed).random(node_count)
    return _Rule(ndtri(points.T), np.full(node_count, 1 / node_count))


def build_latent_integrator(
    population: Population,
    event_variables: Collection[str],
    truncation_variables: Collection[str],
    are_clusters_known: bool,
) -> LatentIntegrator | None:
    """Return an integrator with a one-node rule; None if no latent draw affects the event times.

    With `are_clusters_known`, latent covariates drawn per cluster count as observed. Raises
    NotIntegrableError if an observed covariate is computed from one that must be integrated out,
    or if one of `truncation_variables` is: being observed then changes its distribution.
    """
    sources = _find_latent_sources(population.members, are_clusters_known)
    relevant = {name for variable in event_variables for name in sources.get(variable, ())}
    if not relevant:
        return None
    random_members = population.random_members
    connected = _find_connected_indices(population, relevant)
    connected_names = {random_members[j].name for j in connected}
    for variable in sorted(truncation_variables):
        if shared := sources.get(variable, set()) & connected_names:
            raise NotIntegrableError(
                f"left truncation depends on the latent {min(shared)}, and the test patients are "
                "truncated unless `test: {entry: null}` is set"
            )
    observed = [member for member in population.members if member.columns[0] not in sources]
    for member in observed:
        parents = {name for variable in member.inputs for name in sources.get(variable, ())}
        if shared := parents if member.name in connected_names else parents & connected_names:
            raise NotIntegrableError(
                f"the observed covariate {member.name} is computed from the latent {min(shared)}"
            )

    required_names, hidden = set(event_variables), []
    for member in reversed(population.members):
        if member.columns[0] in sources and required_names.intersection(member.columns):
            hidden.append(member)
            required_names.update(member.inputs)
    hidden.reverse()
    evidence = [member for member in observed if member.name in connected_names]
    discrete = [m for m in evidence if cast(RandomCovariate, m.settings).is_discrete]
    known = [m for m in evidence if not cast(RandomCovariate, m.settings).is_discrete]
    for member in discrete:
        required_names.update(member.columns, member.inputs)

    index_by_name = {member.name: j for j, member in enumerate(random_members)}
    ordered = np.array(
        [index_by_name[m.name] for m in select_random_members([*known, *discrete, *hidden])]
    )
    copula, k = population.copula, len(known)
    correlation = copula.compute_correlations(ordered, ordered) if copula else np.eye(len(ordered))
    regression = np.linalg.solve(correlation[:k, :k], correlation[:k, k:]).T.astype(float)
    covariance = correlation[k:, k:] - regression @ correlation[:k, k:]
    factor = np.linalg.cholesky(covariance).astype(float)
    return LatentIntegrator(
        steps=_plan_steps(discrete, hidden, factor),
        known_members=known,
        regression=regression,
        cholesky_factor=factor,
        input_names=sorted(required_names - sources.keys() - {"t"}),
        rule=_Rule(np.empty((0, 1)), np.ones(1)),
    )


def _find_latent_sources(
    members: Sequence[Member], are_clusters_known: bool
) -> dict[str, set[str]]:
    """Map each column that the observed covariates do not determine to the latent draws in it."""
    sources: dict[str, set[str]] = {}
    for member in members:
        if member.settings.latent and not (are_clusters_known and member.level == "cluster"):
            names = {name for variable in member.inputs for name in sources.get(variable, ())}
            if isinstance(member.settings, RandomCovariate):
                names.add(member.name)
            sources.update(dict.fromkeys(member.columns if names else (), names))
    return sources


def _find_connected_indices(population: Population, names: set[str]) -> Ints:
    """Return the random members that a chain of correlations links to `names`, those included."""
    is_connected = np.array([member.name in names for member in population.random_members])
    queue = np.flatnonzero(is_connected).tolist()
    while queue and np.count_nonzero(is_connected) <= MAX_CORRELATED and population.copula:
        others = np.flatnonzero(~is_connected)
        correlations = population.copula.compute_correlations(np.array([queue.pop()]), others)
        queue += (found := others[correlations[0] != 0]).tolist()
        is_connected[found] = True
    if np.count_nonzero(is_connected) > MAX_CORRELATED:
        raise NotIntegrableError(f"they involve over {MAX_CORRELATED:,} correlated covariates")
    return np.flatnonzero(is_connected)


def _plan_steps(discrete: list[Member], hidden: list[Member], factor: Floats) -> list[_Step]:
    steps, value_count = [], 1
    affects_later_steps = (bool(column.any()) for column in np.tril(factor, -1).T)
    for index, member in enumerate([*discrete, *hidden]):
        is_observed, support, needs_coordinate = index < len(discrete), None, False
        if isinstance(member.settings, RandomCovariate):
            values = None if is_observed else member.settings.enumerate_support()
            if values is not None and value_count * values.shape[1] <= MAX_ENUMERATED_VALUES:
                support, value_count = values, value_count * values.shape[1]
            needs_coordinate = next(affects_later_steps) or (not is_observed and support is None)
        steps.append(_Step(member, support, is_observed, needs_coordinate))
    return steps
