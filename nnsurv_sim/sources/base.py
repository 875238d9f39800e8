"""The interfaces of a data source: its settings, the prepared source and its replicates."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np

from nnsurv_sim.core.blocks import Blocks
from nnsurv_sim.core.data import Covariates, Floats, Ints, Outcomes, SurvivalData
from nnsurv_sim.core.prediction import Truth
from nnsurv_sim.core.settings import Settings
from nnsurv_sim.metrics.censoring import CensoringModel
from nnsurv_sim.readers.settings import DataFile
from nnsurv_sim.sources.streams import Streams

if TYPE_CHECKING:
    import pandas as pd

HORIZON_QUANTILE = 0.9
MAX_PATIENTS = 5_000_000

SamplingScheme = Literal["independent", "splits", "test_file", "test_file_subsamples"]
"""The dependence between replicates, which confidence intervals must account for."""
Resampling = Literal["splits", "cross_validation", "leave_one_group_out"]
"""How one table is divided, where the sampling scheme is `splits`."""


@dataclass(frozen=True)
class Replicate:
    """One training set and one test set, with their true models (None for real data)."""

    train: SurvivalData
    test: SurvivalData
    train_truth: Truth | None = None
    test_truth: Truth | None = None
    censoring_model: CensoringModel | None = None
    """That of the test set, in place of the source's."""


class DataSettings(Settings):
    """A design's `data` section. Each kind of source has a subclass in the registry."""

    has_truth: ClassVar[bool] = True

    @classmethod
    @abstractmethod
    def accepts_settings(cls, raw_settings: dict[str, Any]) -> bool:
        """Return whether the keys of `raw_settings` belong to this kind of source."""

    @abstractmethod
    def prepare_source(self, streams: Streams) -> "Source":
        """Do a scenario's one-time setup: read files, solve the censoring scale and horizon."""

    def list_files(self) -> list[DataFile]:
        return []

    def get_constants(self) -> tuple[dict[str, float], set[str]]:
        """Return the fixed constants, and the names of those that are drawn in each replicate."""
        return {}, set()

    def get_blocks(self) -> Blocks:
        """Return the blocks of constants and covariates that the design declares."""
        return {}

    def list_code_modules(self) -> list[str]:
        """Return the root modules whose transitive imports determine the generated data."""
        return [type(self).__module__]

    def get_extra_fingerprint(self) -> Any:
        """Return whatever determines the data other than the settings' own values."""
        return None

    def affects_patients(self, path: tuple[str, ...]) -> bool:
        """Return False if the key at `path` changes only missingness, rounding or the test set."""
        return True


class Source(ABC):
    """A prepared scenario. It can be pickled, and reads no file after construction."""

    streams: Streams
    n_train: int
    n_test: int
    horizon: float
    last_time: float = np.inf
    """Upper bound on the follow-up time in a test set."""
    n_available: int | None = None
    """The number of real rows that a training set is drawn from. None for generated data."""
    max_training_rows: int = MAX_PATIENTS
    censoring_model: CensoringModel | None = None
    """For real data, that of the table from which test sets are drawn."""
    missing_truth_reason: str = ""
    """Why replicates have no truth, if only generating them shows that."""
    has_uncensored_times: bool = True
    metadata: dict[str, Any]
    """Solved parameters and summaries of the input tables, for the manifest."""
    reference_levels: dict[str, str]
    """Each categorical covariate's reference level, which has no indicator column."""
    code_modules: list[str]
    """The result of `DataSettings.list_code_modules`."""
    resampling: Resampling = "splits"
    fold_count: int | None = None
    """If test sets partition a table: the number of replicates in one round."""
    held_out_groups: Mapping[str, int] = {}
    """Under leave_one_group_out: the name and row count of each replicate's test group."""
    subgroups: Mapping[tuple[str, str], Ints] = {}
    """By (column, level): the `row_id` of its rows in the table that test sets come from."""

    @property
    def sampling(self) -> SamplingScheme:
        return "independent"

    @abstractmethod
    def generate_replicate(self, replicate_number: int) -> Replicate:
        """Return a replicate, deterministically. Replicates are numbered from 1."""

    @property
    def messages(self) -> list[str]:
        """Messages to show before a run, such as the number of dropped rows."""
        return []

    def get_example_data(self) -> SurvivalData:
        """Return the first training set without NaN, for validating methods and their options."""
        train = self.generate_replicate(1).train
        return replace(train, covariates=train.covariates.fill_missing_values())

    def get_example_covariates(self) -> Covariates:
        return self.get_example_data().covariates

    @abstractmethod
    def get_typical_covariates(self) -> Covariates:
        """Return a sample that is large enough to show each covariate's range."""

    @abstractmethod
    def get_preview_outcomes(self) -> dict[str, Outcomes]:
        """Return outcomes for the report's curves: this population's under "", others by name."""

    def with_sizes(self, n_train: int, n_test: int, streams: Streams) -> Self:
        """Return a source of the same population with other sample sizes and random streams."""
        resized = copy.copy(self)
        resized.n_train, resized.streams = n_train, streams
        resized.n_test = n_test if self.sampling == "independent" else self.n_test
        return resized

    def build_table(
        self, replicate_number: int, split: Literal["train", "test"] = "train"
    ) -> "pd.DataFrame":
        """Return the outcomes, entry times, clusters and covariates that methods receive."""
        import pandas as pd

        data: SurvivalData = getattr(self.generate_replicate(replicate_number), split)
        table = pd.DataFrame(data.covariates.values, columns=list(data.covariates.names))
        if data.group is not None and self.sampling == "independent":
            table.insert(0, "cluster", data.group, allow_duplicates=True)
        if data.outcomes.entry_time is not None:
            table.insert(0, "entry", data.outcomes.entry_time, allow_duplicates=True)
        table.insert(0, "event", data.outcomes.cause.astype(int), allow_duplicates=True)
        table.insert(0, "time", data.time, allow_duplicates=True)
        return table


def compute_default_horizon(follow_up: Floats) -> float:
    return float(np.quantile(follow_up, HORIZON_QUANTILE))
