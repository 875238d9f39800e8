"""The saved plan (plan.json): everything needed to find a study's fits and compute its tables."""

import hashlib
import json
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, Field

from nnsurv_sim.core.data import Bools, Ints
from nnsurv_sim.core.errors import InputError
from nnsurv_sim.results.atomic_io import FORMAT_VERSION, write_atomically
from nnsurv_sim.results.migration import upgrade_plan


def compute_digest(*parts: Any) -> str:
    """Return the first 24 hexadecimal digits of the SHA-256 of the JSON-serialisable `parts`."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]


class PlannedMethod(BaseModel):
    label: str
    name: str
    options: dict[str, Any]
    fingerprint: str
    """Digest of the method's options and code."""
    summary: str
    family: str
    """As in `Traits`, or "reference" for a method that is `reference_only`."""
    objective: str | None = None
    is_tuned: bool = False
    is_flexible: bool = False


class PlannedMetric(BaseModel):
    column: str
    name: str
    best: str | float
    title: str
    aspect: str
    definition: str
    is_a_distance: bool = False


class DataSummary(BaseModel):
    """Sample sizes, sampling scheme and descriptive statistics of one scenario's data."""

    n_train: int
    n_test: int
    horizon: float
    sampling: Literal["independent", "splits", "test_file", "test_file_subsamples"]
    time_unit: str | None = None
    """Such as "years". None unless the design or the input table states it."""
    resampling: str = "splits"
    fold_count: int | None = None
    """If test sets partition a table: the number of replicates in one round."""
    held_out_groups: dict[str, int] = {}
    """Under leave_one_group_out: the name and row count of each replicate's test group."""
    subgroups: list[tuple[str, str]] = []
    """The (column, level) of each subgroup, in the order of its index in stored columns."""
    n_available: int | None = None
    last_time: float | None = None
    withheld: str = ""
    """The reason why confidence intervals are withheld; empty if they are not."""
    notes: dict[str, Any]
    messages: list[str]
    kaplan_meier: dict[str, list[float]]
    other_curves: dict[str, dict[str, list[float]]] = {}
    """Curves like `kaplan_meier`, for comparison: of a test population, or of a pilot."""
    effect_grid: dict[str, list[float] | list[str]] = {}
    """By covariate: the values at which partial dependence is evaluated."""
    is_training_bootstrapped: bool = Field(default=False, exclude=True)
    """Whether training sets were bootstrap samples. Set by `migration`, and never stored."""

    @property
    def is_simulated(self) -> bool:
        return self.sampling == "independent"

    def count_replicates(self, requested_count: int) -> int:
        """Return `requested_count` in whole rounds of folds, or the count that the data fix."""
        if self.sampling == "test_file":
            return 1
        fold_count = self.fold_count or 1
        return len(self.held_out_groups) or -(-requested_count // fold_count) * fold_count


class PlannedScenario(BaseModel):
    name: str
    factors: dict[str, Any]
    fingerprint: str
    replicates: int
    facts: DataSummary
    horizons: dict[str, float]
    """By metric column, for the metrics that have a horizon."""
    keys: dict[str, str]
    """By method label: the key under which that method's fits are stored."""
    true_coefficients: dict[str, dict[str, float | str]]
    """By method label and term: the value or, if it is drawn per replicate, its stored column."""


class EstimatorOptions(BaseModel, frozen=True):
    """Variants of the summary estimators. Only `migration` departs from the defaults, so that an
    older study keeps its numbers."""

    clip_differences: bool = True
    """Clip the confidence limits of a difference to the width of the metric's range."""
    adjust_for_group_count: bool = True
    """Widen confidence intervals when the test rows come from few groups."""
    adjust_win_share_for_ties: bool = True
    """Use the sample variance for `win_share_mcse`, which ties make smaller than p (1 − p)."""
    adjust_for_skewness: bool = True
    """Widen the confidence intervals of a metric with an ideal value towards its longer tail."""
    adjust_break_even_verdicts: bool = True
    """Base break-even verdicts on intervals that hold simultaneously for all scenarios."""
    allow_partial_separation: bool = True
    """Do not count a fit as unsuccessful for a few infinite coefficients."""
    max_box_cox_power: float = 1
    """Between two sizes, break-even limits allow for a gain that is linear in any power of n of at
    most this magnitude. At 0, many replicates give a narrow interval round the interpolation error.
    """


class Plan(BaseModel):
    format_version: int = FORMAT_VERSION
    name: str
    description: str
    seed: int
    shards: int | None = None
    factors: list[str]
    references: list[str]
    judge_by: str
    methods: list[PlannedMethod]
    metrics: list[PlannedMetric]
    scoring: str
    """Fingerprint of the metrics and their options."""
    code: str
    """Fingerprint of the code that all methods share, and of its libraries' versions."""
    versions: dict[str, str]
    cpu: str
    design: dict[str, Any]
    scenarios: list[PlannedScenario]
    archive: dict[str, str] = {}
    """The text of the design and its plug-ins, by their paths in the results directory."""
    target_mcse: float | None = None
    """The target of `--mcse`, if its stopping rule set the replicate counts."""
    estimator_options: EstimatorOptions = Field(default=EstimatorOptions(), exclude=True)

    @property
    def labels(self) -> list[str]:
        return [method.label for method in self.methods]

    @property
    def replicate_counts(self) -> Ints:
        """The number of replicates of each scenario."""
        return np.array([scenario.replicates for scenario in self.scenarios])

    @property
    def max_replicates(self) -> int:
        """The largest of `replicate_counts`."""
        return max(scenario.replicates for scenario in self.scenarios)

    def with_replicate_counts(self, counts: Ints) -> Self:
        pairs = zip(self.scenarios, counts.tolist(), strict=True)
        scenarios = [scenario.model_copy(update={"replicates": n}) for scenario, n in pairs]
        return self.model_copy(update={"scenarios": scenarios})

    def get_requested_mask(self) -> Bools:
        """Return a mask with shape `self.shape` that is true for the fits in this plan."""
        return np.broadcast_to(
            np.arange(self.max_replicates) < self.replicate_counts[:, None, None], self.shape
        )

    @property
    def shape(self) -> tuple[int, int, int]:
        """The shape of every array of fits: (scenario_count, method_count, max_replicates)."""
        return len(self.scenarios), len(self.methods), self.max_replicates

    def get_messages(self) -> list[str]:
        """Return the distinct messages about the data, such as the count of dropped rows."""
        messages = (message for scenario in self.scenarios for message in scenario.facts.messages)
        return list(dict.fromkeys(messages))

    def get_scenario_title(self, scenario: int) -> str:
        """Return the name that messages use for the scenario with index `scenario`."""
        name = self.scenarios[scenario].name
        return f"{self.name} ({name})" if self.factors else name

    def compute_identity(self) -> str:
        """Return a digest that is equal for two plans that give the same tables."""
        return compute_digest(
            self.name, self.replicate_counts.tolist(), self.references, self._list_fit_keys()
        )[:12]

    def extends(self, other: "Plan") -> bool:
        """Return whether this plan's tables contain everything in the tables of `other`."""
        counts = {scenario.name: scenario.replicates for scenario in self.scenarios}
        return (
            all(counts.get(previous.name, 0) >= previous.replicates for previous in other.scenarios)
            and set(self.references) >= set(other.references)
            and set(self._list_fit_keys()) >= set(other._list_fit_keys())
        )

    def _list_fit_keys(self) -> list[tuple[str, str, str, str]]:
        return [
            (scenario.name, label, key, json.dumps(scenario.true_coefficients.get(label)))
            for scenario in self.scenarios
            for label, key in scenario.keys.items()
        ]

    def assign_shards(self, shards: int) -> Ints:
        """Return the one-based shard of each (scenario, replicate).

        Replicates are assigned round-robin in ascending order of n_train, so shards have about
        equal
        cost, also for any replicates, methods or levels that are added later.
        """
        order = np.argsort([scenario.facts.n_train for scenario in self.scenarios], kind="stable")
        offsets = (np.cumsum(self.replicate_counts[order]) - self.replicate_counts[order])[
            np.argsort(order)
        ]
        return (offsets[:, None] + np.arange(self.max_replicates)) % shards + 1

    def save(self, path: Path) -> None:
        write_atomically(path, self.model_dump_json().encode())

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            content = json.loads(path.read_bytes())
            if content["format_version"] <= FORMAT_VERSION:
                return cls.model_validate(upgrade_plan(content))
        except OSError as error:
            raise InputError(f"{path}: cannot read the saved plan: {error.strerror}") from None
        except (ValueError, KeyError, TypeError):
            raise CorruptPlanError(
                f"{path}: the saved plan is damaged; run the design again, which reuses its work"
            ) from None
        raise make_newer_format_error(path, content["format_version"])


class CorruptPlanError(InputError):
    """The plan cannot be parsed. `run` replaces such a plan; other commands fail."""


def make_newer_format_error(path: Path, version: int) -> InputError:
    return InputError(
        f"{path}: written in format {version}, but this release reads up to {FORMAT_VERSION}; "
        "upgrade nnsurv-sim"
    )
