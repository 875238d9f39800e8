"""The keys that describe one simulated population."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, SerializeAsAny, model_validator

from nnsurv_sim.core.data import MAX_CAUSES, MAX_CELLS, MAX_COLUMNS
from nnsurv_sim.core.errors import InputError, SettingError, attribute_to_key, quote_value
from nnsurv_sim.core.expressions import Expression, parse_expression
from nnsurv_sim.core.settings import (
    Positive,
    Proportion,
    Settings,
    parse_percent,
    validate_settings,
)
from nnsurv_sim.readers.settings import CovariatesFrom
from nnsurv_sim.sources.parameters import Key, find_variable_names
from nnsurv_sim.sources.sampling import OUTCOME_NAMES, ProbabilityExpression, SamplingSettings
from nnsurv_sim.sources.simulated.censoring import AnyCensoring
from nnsurv_sim.sources.simulated.correlation import Correlation
from nnsurv_sim.sources.simulated.covariates import AnyCovariate, Covariate, parse_covariate
from nnsurv_sim.sources.simulated.entry import AnyEntry
from nnsurv_sim.sources.simulated.event_times import EventModel
from nnsurv_sim.sources.simulated.variables import Variables

MAX_CLUSTERS = 100_000


def _parse_constant(raw_value: Any) -> Any:
    if isinstance(raw_value, dict):
        return parse_covariate(raw_value)
    if isinstance(raw_value, list | tuple):
        if not 0 < len(raw_value) <= MAX_COLUMNS:
            raise InputError(f"should list from 1 to {MAX_COLUMNS:,} numbers")
        return tuple(map(_evaluate_arithmetic, raw_value))
    return _evaluate_arithmetic(raw_value)


def _evaluate_arithmetic(raw_value: Any) -> float:
    """Evaluate a number, which may be written as arithmetic, such as log(1.5)."""
    value = parse_percent(raw_value)
    if not isinstance(value, str | int | float) or parse_expression(str(value)).names:
        raise InputError(
            f"should be a number, or arithmetic on numbers, not {quote_value(raw_value)}"
        )
    if not abs(number := float(parse_expression(str(value)).evaluate({}))) < float("inf"):
        raise InputError(f"should be a finite number, not {quote_value(raw_value)}")
    return number


Constant = Annotated[
    SerializeAsAny[float | tuple[float, ...] | Covariate], BeforeValidator(_parse_constant)
]


class Clusters(Settings):
    count: int = Field(ge=2, le=MAX_CLUSTERS)
    """The number of clusters in each set. They recruit equal numbers of patients."""
    test: Literal["new", "same"] = "new"
    """Whether test patients come from new clusters, or from those of the training set."""


class Subdistribution(Settings):
    p: ProbabilityExpression
    """The probability of ever having the event of interest, where log_hazard is 0."""


class SolvedMissingness(Settings):
    proportion: Proportion = Field(gt=0)
    """The population's proportion of missing values, for which an intercept is solved."""
    log_odds: Expression
    """The log odds of a missing value, up to that intercept."""


def _parse_missingness(raw_value: Any) -> Any:
    return (
        validate_settings(SolvedMissingness, raw_value)
        if isinstance(raw_value, dict)
        else raw_value
    )


Missingness = Annotated[
    SolvedMissingness | ProbabilityExpression, BeforeValidator(_parse_missingness)
]


class PopulationSettings(EventModel, SamplingSettings):
    covariates_from: CovariatesFrom | None = None
    """Real rows, drawn with replacement (plasmode simulation). They precede `covariates`."""
    covariates: dict[str, AnyCovariate] = Field(default_factory=dict)
    """The covariates, each with a distribution or an expression of earlier ones."""
    correlation: Correlation | None = None
    """A Gaussian copula."""
    constants: dict[str, Constant] = Field(default_factory=dict)
    """Named numbers, lists of numbers, or distributions that are drawn once per replicate."""
    clusters: Clusters | None = None
    """Groups of patients, who share the covariates that are drawn `per: cluster`."""
    competing: Annotated[dict[str, EventModel], Field(max_length=MAX_CAUSES - 1)] | None = None
    """The event-time model of each competing risk, by name."""
    subdistribution: Subdistribution | None = None
    """Makes log_hazard a log subdistribution hazard ratio, in Fine and Gray's mixture."""
    horizon: Positive | Literal["median"] | None = None  # type: ignore[assignment]
    """The time horizon of the metrics, or the median follow-up. Default: its 90th percentile."""
    missing_values: dict[str, Missingness] | None = None  # type: ignore[assignment]
    """For each covariate, the probability of a missing value, or its proportion and log odds."""
    censoring: AnyCensoring = Field("none", validate_default=True)  # type: ignore[assignment]
    """A distribution, and the proportion that it censors or its scale."""
    entry: AnyEntry = None
    """The time of delayed entry (left truncation): the keys of `censoring`, or an `expression`."""

    @model_validator(mode="after")
    def _validate_declared_names(self) -> Self:
        for name, covariate in self.covariates.items():
            if getattr(covariate, "per", None) and not self.clusters:
                raise SettingError("needs `clusters` under `data`", "covariates", name, "per")
        if self.subdistribution and not (self.competing and self.log_hazard):
            raise SettingError("needs log_hazard and a competing cause", "subdistribution")
        if self.clusters and self.clusters.count > self.n_train:
            cause = f"cannot exceed n_train ({self.n_train:,})"
            raise SettingError(cause, "clusters", "count")
        if self.covariates_from is None:  # a table's columns are known only once it is read
            self.expand_blocks(self.declare_variables(()))
        return self

    @property
    def fixed_horizon(self) -> float | None:
        return None if isinstance(self.horizon, str) else self.horizon

    def iter_causes(self) -> Iterator[tuple[Key, EventModel]]:
        """Yield the key and model of the event of interest, then of each competing risk."""
        yield (), self
        yield from ((("competing", name), model) for name, model in (self.competing or {}).items())

    def find_event_variables(self) -> set[str]:
        """Return the variables that event times depend on directly."""
        fields = EventModel.model_fields
        return find_variable_names(self.subdistribution) | find_variable_names(
            tuple(getattr(model, name) for _, model in self.iter_causes() for name in fields)
        )

    def find_outcome_variables(self) -> set[str]:
        """Return the variables that event, censoring and entry times depend on directly."""
        return self.find_event_variables() | find_variable_names((self.censoring, self.entry))

    def declare_variables(self, plasmode_columns: Iterable[str]) -> Variables:
        """Return the constants and covariates. Rejects invalid names and excessive sizes."""
        reserved_names = ["t", *OUTCOME_NAMES]
        reserved_names += ["entry"] * bool(self.entry) + ["cluster"] * bool(self.clusters)
        variables = Variables(self.constants, self.covariates, plasmode_columns, reserved_names)
        if not variables.observed_count:
            raise SettingError("needs at least one covariate that is not latent", "covariates")
        patient_count = self.n_train + self.n_test
        if patient_count * variables.column_count > MAX_CELLS:
            raise SettingError(
                f"{patient_count:,} patients times {variables.column_count:,} columns exceeds the "
                f"limit of {MAX_CELLS:,} values in a replicate",
                "n_train" if self.n_train >= self.n_test else "n_test",
            )
        return variables

    def expand_blocks(self, variables: Variables) -> Self:
        """Return a copy with no blocks in the expressions of outcomes and missing values."""

        def resolve_fields(settings: Settings, names: Iterable[str]) -> dict[str, Any]:
            extra_names = {"log_hazard": ("t",), "missing_values": OUTCOME_NAMES}
            fields = {}
            for name in names:
                with attribute_to_key(name):
                    fields[name] = variables.resolve_setting(
                        getattr(settings, name), extra_names.get(name, ())
                    )
            return fields

        fields = resolve_fields(self, EventModel.model_fields)
        competing = {}
        for name, model in (self.competing or {}).items():
            with attribute_to_key("competing", name):
                competing[name] = model.model_copy(
                    update=resolve_fields(model, EventModel.model_fields)
                )
        fields |= resolve_fields(self, ("subdistribution", "censoring", "entry", "missing_values"))
        return self.model_copy(update=fields | {"competing": competing or None})
