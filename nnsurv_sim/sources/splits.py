"""Replicates from real data: repeated splits or partitions of one table, or a fixed test file."""

from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from nnsurv_sim.core.data import Covariates, Floats, Ints, Outcomes
from nnsurv_sim.core.disclosure import MIN_PATIENT_COUNT, conceal_horizon
from nnsurv_sim.core.errors import SettingError
from nnsurv_sim.core.settings import Positive, Proportion
from nnsurv_sim.metrics.censoring import CensoringModel, find_follow_up_end
from nnsurv_sim.metrics.entry import measure_from_entry
from nnsurv_sim.readers.settings import MAX_ROWS, CohortFile, DataFile
from nnsurv_sim.sources.base import (
    DataSettings,
    Replicate,
    Resampling,
    SamplingScheme,
    Source,
    compute_default_horizon,
)
from nnsurv_sim.sources.partitions import CrossValidation, LeaveOneGroupOut
from nnsurv_sim.sources.streams import Streams
from nnsurv_sim.validation import sort_levels

TEST_FRACTION, FOLD_COUNT = 0.3, 10


class TableSettings(CohortFile, DataSettings):
    """The `data` section of a study on real patients."""

    has_truth: ClassVar[bool] = False

    resampling: Resampling = "splits"
    """How the table is divided. leave_one_group_out holds out each level of `group` in turn."""
    folds: int | None = Field(None, ge=2, le=1000)
    """The number of folds of cross_validation. Default: 10."""
    subgroups: tuple[str, ...] = Field((), max_length=20)
    """Columns by whose levels every metric is also reported."""
    test_fraction: Proportion | None = None
    """The fraction of rows in a test set. Default: 0.3, unless test_file is given."""
    test_file: DataFile | None = None
    """A fixed test set, in place of splits."""
    n_train: int | None = Field(None, ge=2, le=MAX_ROWS)
    """The size of a subsample of the training rows. Default: all of them."""
    horizon: Positive | None = None
    """The time horizon of the metrics. Default: the 90th percentile of follow-up, or an earlier
    time if most patients cannot be followed so long."""

    @classmethod
    def accepts_settings(cls, raw_settings: dict[str, Any]) -> bool:
        is_simulated = {"log_hazard", "log_time"} & raw_settings.keys()
        return "file" in raw_settings or bool(
            {"time", "event"} & raw_settings.keys() and not is_simulated
        )

    @model_validator(mode="before")
    @classmethod
    def _set_default_test_fraction(cls, raw_settings: Any) -> Any:
        if not isinstance(raw_settings, dict) or raw_settings.get("test_file") is not None:
            return raw_settings
        if str(raw_settings.get("resampling", "splits")).casefold() != "splits":
            return raw_settings
        return {"test_fraction": TEST_FRACTION, **raw_settings}

    @model_validator(mode="after")
    def _validate_test_set(self) -> Self:
        if self.folds and self.resampling != "cross_validation":
            raise SettingError("needs `resampling: cross_validation`", "folds")
        if self.resampling == "leave_one_group_out" and not self.group_column:
            raise SettingError("needs the column of centres under `group`", "resampling")
        if self.resampling != "splits":
            for key in ("test_file", "test_fraction"):
                if getattr(self, key) is not None:
                    raise SettingError(f"does not apply with {self.resampling}", key)
            return self
        if self.test_file and self.test_fraction is not None:
            raise SettingError("give test_fraction or test_file, not both", "test_fraction")
        if not self.test_file and not self.test_fraction:
            raise SettingError("should be above 0", "test_fraction")
        return self

    def list_files(self) -> list[DataFile]:
        return [self.file, *filter(None, [self.test_file])]

    def prepare_source(self, streams: Streams) -> "TableSource":
        return TableSource(self, streams)


class TableSource(Source):
    """Splits by sampling unit (a group, or else a row), stratified by whether it has an event."""

    def __init__(self, settings: TableSettings, streams: Streams) -> None:
        from nnsurv_sim.readers.loading import read_cohorts

        self.streams, self._test_fraction = streams, settings.test_fraction
        tables = read_cohorts(settings, settings.test_file, settings.subgroups)
        self._tables = [table for table in tables if table]
        self.resampling, self.subgroups = settings.resampling, self._tables[-1].subgroups
        self._cohort = self._tables[0].data
        self._test = self._tables[1].data if settings.test_file else None
        row_count = len(self._cohort.time)
        self._row_units = self._cohort.get_sampling_units()
        self._unit_sizes = np.bincount(self._row_units)
        has_event = np.bincount(self._row_units, self._cohort.event) > 0
        self._strata = [np.flatnonzero(has_event), np.flatnonzero(~has_event)]
        self._partition = self._make_partition(settings)
        if partition := self._partition:
            self.fold_count, self.n_test = partition.fold_count, partition.mean_test_rows
            self.n_train = row_count - self.n_test
            min_training_rows = row_count - partition.max_test_rows
        elif self._test:
            self.n_train, self.n_test = row_count, len(self._test.time)
            min_training_rows = row_count
        else:
            if has_event.sum() < 2:
                key, unit = ("group", "groups") if settings.group else ("event", "rows")
                raise SettingError(f"a split needs at least two {unit} with an event", key)
            bounds = [self._bound_test_row_count(stratum) for stratum in self._strata]
            self.n_test = round(sum(low + high for low, high in bounds) / 2)
            self.n_train, min_training_rows = (
                row_count - self.n_test,
                row_count - sum(high for _, high in bounds),
            )
        if self.n_test < MIN_PATIENT_COUNT:
            raise SettingError(
                f"gives a test set of {self.n_test} rows, but results must describe at least "
                f"{MIN_PATIENT_COUNT} patients",
                "test_file" if self._test else "test_fraction",
            )
        if settings.n_train and settings.n_train > min_training_rows:
            raise SettingError(
                f"is {settings.n_train:,}, but only {min_training_rows:,} rows are available for "
                "training in every replicate",
                "n_train",
            )
        self.n_available, self.max_training_rows = self.n_train, min_training_rows
        self.n_train = settings.n_train or self.n_train
        outcomes = [measure_from_entry(table.data.outcomes) for table in self._tables]
        self.censoring_model = CensoringModel(self._tables[-1].data)
        self.horizon = settings.horizon or self.censoring_model.limit_horizon(
            _choose_horizon([sample.time for sample in outcomes])
        )
        self.last_time = find_follow_up_end(outcomes[-1])
        self.metadata = {"tables": [table.metadata for table in self._tables]}
        self.reference_levels = self._tables[0].first_levels
        self.code_modules = settings.list_code_modules()
        if settings.competing_causes:
            self.metadata["causes"] = settings.competing_causes

    def _make_partition(self, settings: TableSettings) -> CrossValidation | LeaveOneGroupOut | None:
        if settings.resampling == "splits":
            return None
        if settings.resampling == "cross_validation":
            return CrossValidation(self._cohort, settings.folds or FOLD_COUNT)
        codes = {name: code for code, name in enumerate(self._tables[0].group_names)}
        names = sort_levels(sorted(codes))
        partition = LeaveOneGroupOut(self._cohort, [(codes[name], name) for name in names])
        self.held_out_groups = dict(
            zip(partition.names.values(), partition.sizes.tolist(), strict=True)
        )
        return partition

    def get_typical_covariates(self) -> Covariates:
        return self._cohort.covariates

    def get_preview_outcomes(self) -> dict[str, Outcomes]:
        return {"": self._cohort.outcomes} | (
            {"test file": self._test.outcomes} if self._test else {}
        )

    @property
    def sampling(self) -> SamplingScheme:
        if self._test is None:
            return "splits"
        return "test_file" if self.n_train == self.n_available else "test_file_subsamples"

    @property
    def messages(self) -> list[str]:
        messages = [message for table in self._tables for message in table.messages]
        if self.sampling == "test_file":
            messages.append("each method is fitted once, to the whole training file")
        if self.held_out_groups:
            messages.append(f"each of {self.fold_count} groups is held out once, as one replicate")
            if row_count := len(self._cohort) - sum(self.held_out_groups.values()):
                messages.append(f"{row_count:,} rows are in groups too small to hold out")
        elif self.fold_count:
            messages.append(f"a replicate is one fold, in whole rounds of {self.fold_count}")
        return messages

    def generate_replicate(self, replicate_number: int) -> Replicate:
        rng = self.streams.make_training_rng(replicate_number)
        train, test = np.arange(len(self._row_units)), self._test
        if self._partition:
            is_tested = self._partition.select_test_rows(replicate_number, self.streams)
            train, test = np.flatnonzero(~is_tested), self._partition.make_test_set(is_tested)
        elif test is None:
            in_test = np.zeros(len(self._unit_sizes), dtype=bool)
            for stratum in self._strata:
                shuffled = rng.permutation(stratum)
                in_test[shuffled[: self._count_test_units(shuffled)]] = True
            train = np.flatnonzero(~in_test[self._row_units])
            test = self._cohort.select_rows(in_test[self._row_units])
        if self.n_train != self.n_available:
            train = self._subsample_rows(train, self.n_train, rng)
        return Replicate(self._cohort.select_rows(train), test)

    def _count_test_units(self, units: Ints) -> int:
        """Return how many leading `units` best match the test fraction; each split gets one."""
        if len(units) < 2:
            return 0
        cumulative_rows = np.cumsum(self._unit_sizes[units])
        return (
            int(
                np.argmin(
                    np.abs(cumulative_rows[:-1] - cumulative_rows[-1] * (self._test_fraction or 0))
                )
            )
            + 1
        )

    def _bound_test_row_count(self, stratum: Ints) -> tuple[int, int]:
        """Return the lower and upper bound on the number of test rows from `stratum`."""
        sizes = self._unit_sizes[stratum]
        if len(stratum) < 2 or np.ptp(sizes) == 0:
            return (row_count := int(sizes[: self._count_test_units(stratum)].sum())), row_count
        target, max_size = sizes.sum() * (self._test_fraction or 0), sizes.max()
        high = min(max(target + max_size / 2, max_size), sizes.sum() - sizes.min())
        return int(np.ceil(max(target - max_size / 2, sizes.min()))), int(high)

    def _subsample_rows(self, rows: Ints, size: int, rng: np.random.Generator) -> Ints:
        """Draw `size` of `rows` with the same proportion of events, sorted in file order."""
        event = self._cohort.event[rows]
        event_count = max(1, round(size * event.mean()))
        with_event, without_event = rng.permutation(rows[event]), rng.permutation(rows[~event])
        return np.sort(
            np.concatenate([with_event[:event_count], without_event[: size - event_count]])
        )


def _choose_horizon(follow_ups: list[Floats]) -> float:
    """Return the training file's default horizon; the test file's, if its follow-up ends first."""
    horizon = compute_default_horizon(follow_ups[0])
    follow_up = follow_ups[0] if horizon < follow_ups[-1].max() else follow_ups[-1]
    return conceal_horizon(compute_default_horizon(follow_up), follow_up)
