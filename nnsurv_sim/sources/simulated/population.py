"""The joint distribution of the covariates, as a transform of independent standard normals."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from nnsurv_sim.core.data import Covariates, Floats, Ints
from nnsurv_sim.core.errors import SettingError, attribute_to_key
from nnsurv_sim.readers.loaded_tables import RealCovariates
from nnsurv_sim.sources.parameters import FINITE, Values, evaluate_parameter
from nnsurv_sim.sources.simulated.correlation import Copula, Correlation
from nnsurv_sim.sources.simulated.covariates import Categorical, DerivedCovariate, RandomCovariate
from nnsurv_sim.sources.simulated.variables import Member, Variables

TAIL_QUANTILE = 4.75
"""The standard normal quantile that is exceeded with probability 1e-6."""
_COLUMNS_PER_COPY = 64
TYPICAL_PATIENT_COUNT = 500
MAX_VALIDATION_VALUES = 1_000_000
"""The limit on dimensions × patients, for the typical patients and for each tail."""


def select_random_members(members: Iterable[Member]) -> list[Member]:
    return [member for member in members if isinstance(member.settings, RandomCovariate)]


def evaluate_members(members: Iterable[Member], normals: Floats, values: dict[str, Any]) -> None:
    """Add the columns of `members` to `values`. `normals` has a row for each random member."""
    row = 0
    for _, group in groupby(members, key=lambda member: id(member.settings)):
        block = list(group)  # members with the same settings are transformed in one call
        settings = block[0].settings
        try:
            if isinstance(settings, DerivedCovariate):
                derived = evaluate_parameter(settings.expression, values, FINITE, "expression")
                values[block[0].name] = np.broadcast_to(derived, normals.shape[1:])
            elif isinstance(settings, Categorical):
                for member in block:
                    columns = settings.transform_normal(normals[row], values)
                    values.update(zip(member.columns, columns, strict=True))
                    row += 1
            elif isinstance(settings, RandomCovariate):
                [matrix] = settings.transform_normal(normals[row : row + len(block)], values)
                values.update(zip([member.name for member in block], matrix, strict=True))
                row += len(block)
        except SettingError as error:
            raise error.prefix_key(*block[0].key) from None


@dataclass(frozen=True)
class Population:
    """A patient's normals are those of `members`, of `drawn_constants`, and of the plasmode row.

    Given independent normals for each patient, it is the marginal population of all replicates and
    clusters.
    """

    members: Sequence[Member]
    constants: dict[str, float]
    drawn_constants: Sequence[Member]
    copula: Copula | None
    plasmode: RealCovariates | None
    """The real rows of a plasmode design."""

    @classmethod
    def from_variables(
        cls, variables: Variables, correlation: Correlation | None, plasmode: RealCovariates | None
    ) -> "Population":
        with attribute_to_key("correlation"):
            copula = _build_copula(variables, correlation) if correlation else None
        return cls(
            variables.members,
            variables.fixed_constants,
            variables.drawn_constants,
            copula,
            plasmode,
        )

    @cached_property
    def random_members(self) -> list[Member]:
        return select_random_members(self.members)

    @cached_property
    def dimensions(self) -> int:
        """The number of normals per patient."""
        constant_count = len(select_random_members(self.drawn_constants))
        return len(self.random_members) + constant_count + (self.plasmode is not None)

    def fix_constants(self, normals: Floats) -> "Population":
        """Return one replicate's population. `normals` has a row for each random constant."""
        values: dict[str, Any] = dict(self.constants)
        evaluate_members(self.drawn_constants, normals, values)
        constants = {name: np.asarray(value).item() for name, value in values.items()}
        return replace(self, constants=constants, drawn_constants=())

    def compute_values(self, normals: Floats) -> Values:
        """Return the variables of expressions, for normals of shape (dimensions, patient_count)."""
        values: dict[str, Any] = dict(self.constants)
        if self.plasmode:
            row_count = len(self.plasmode.covariates)
            values |= self.plasmode.get_values(
                np.minimum(ndtr(normals[-1]) * row_count, row_count - 1).astype(int)
            )
        member_count = len(self.random_members)
        evaluate_members(self.drawn_constants, normals[member_count:], values)
        normals = normals[:member_count]
        evaluate_members(
            self.members, self.copula.correlate_normals(normals) if self.copula else normals, values
        )
        return values

    @cached_property
    def _observed_columns(self) -> tuple[tuple[str, ...], dict[str, tuple[str, ...]]]:
        names = list(self.plasmode.covariates.names) if self.plasmode else []
        factors = dict(self.plasmode.covariates.factors) if self.plasmode else {}
        for member in self.members:
            if member.settings.latent:
                continue
            columns = member.columns
            if isinstance(member.settings, Categorical):
                factors[member.name] = tuple(columns := columns[1:])
            names += columns
        return tuple(names), factors

    def select_observed(self, values: Values) -> Covariates:
        """Return the design matrix, which omits latent covariates and reference levels."""
        names, factors = self._observed_columns
        matrix = np.empty((len(values[names[0]]), len(names)))
        for start in range(0, len(names), _COLUMNS_PER_COPY):
            columns = slice(start, start + _COLUMNS_PER_COPY)
            matrix[:, columns] = np.array([values[name] for name in names[columns]]).T
        return Covariates(values=matrix, names=names, factors=factors)

    def with_observed(self, values: Values, patients: Ints | slice, observed: Covariates) -> Values:
        """Return the `values` of `patients` with their observed covariates set to `observed`.

        Latent random covariates keep their values; latent derived covariates are recomputed.
        """
        counterfactual = dict(zip(observed.names, observed.values.T, strict=True))
        counterfactual |= {
            name: x[patients] if np.ndim(x) else x
            for name, x in values.items()
            if name not in counterfactual
        }
        if self.plasmode:
            counterfactual |= self.plasmode.compute_reference_indicators(counterfactual)
        for member in self.members:
            settings = member.settings
            if isinstance(settings, Categorical) and not settings.latent:
                reference, *others = member.columns
                counterfactual[reference] = 1 - sum(counterfactual[name] for name in others)
            elif isinstance(settings, DerivedCovariate) and settings.latent:
                counterfactual[member.name] = settings.expression.evaluate(counterfactual)
        return counterfactual

    def select_dependencies(self, names: Iterable[str]) -> "Population":
        """Return the marginal population of the variables that `names` depend on."""
        required_names, selected_names = set(names), set()
        for member in reversed([*self.drawn_constants, *self.members]):
            if required_names.intersection(member.columns):
                selected_names.add(member.name)
                required_names.update(member.inputs)
        is_selected = np.array([m.name in selected_names for m in self.random_members], dtype=bool)
        return replace(
            self,
            members=[m for m in self.members if m.name in selected_names],
            drawn_constants=[m for m in self.drawn_constants if m.name in selected_names],
            copula=self.copula.select_covariates(is_selected) if self.copula else None,
        )

    def draw_validation_normals(self, rng: np.random.Generator) -> Floats:
        """Return normals for typical patients, every plasmode row and each variable's tails.

        An expression that fails for one patient in a million would otherwise abort a long run. In
        wide data, only the first variables get tails.
        """
        max_count = max(MAX_VALIDATION_VALUES // max(self.dimensions, 1), 1)
        typical = rng.standard_normal((self.dimensions, min(TYPICAL_PATIENT_COUNT, max_count)))
        if self.plasmode:
            row_count = len(self.plasmode.covariates)
            every_row = rng.standard_normal((self.dimensions, row_count))
            every_row[-1] = ndtri((np.arange(row_count) + 0.5) / row_count)
            typical = np.hstack([typical, every_row])
        tails = np.eye(self.dimensions, min(self.dimensions - bool(self.plasmode), max_count))
        if self.copula and (factor := self.copula.cholesky_factor) is not None:
            tails[: len(factor), : len(factor)] = factor.T[:, : tails.shape[1]]
        return np.hstack([typical, TAIL_QUANTILE * tails, -TAIL_QUANTILE * tails])


def _build_copula(variables: Variables, correlation: Correlation) -> Copula:
    members = select_random_members(variables.members)
    constants = {c for member in variables.drawn_constants for c in member.columns}
    constants.update(variables.fixed_constants)
    random_names: dict[str, list[str]] = {}
    for member in members:
        random_names.setdefault(member.key[1], []).append(member.name)
    dependent = dict.fromkeys(
        member.key[1]
        for member in members
        if member.level == "cluster" or not constants.issuperset(member.inputs)
    )
    copula = correlation.build_copula(random_names, dependent)
    is_per_cluster = np.array([member.level == "cluster" for member in members], dtype=bool)
    for index in np.flatnonzero(is_per_cluster & (copula.positions >= 0)):
        if copula.compute_correlations(np.array([index]), np.flatnonzero(~is_per_cluster)).any():
            raise SettingError(
                f"cannot correlate {members[index].name}, which is drawn per cluster, with a "
                "covariate that is drawn per patient; use it in that covariate's parameters"
            )
    return copula
