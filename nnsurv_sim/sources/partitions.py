"""Resampling that tests every row once per round: cross-validation and leave-one-group-out."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnsurv_sim.core.data import Bools, SurvivalData
from nnsurv_sim.core.disclosure import MIN_PATIENT_COUNT
from nnsurv_sim.core.errors import SettingError
from nnsurv_sim.methods.folds import assign_folds
from nnsurv_sim.sources.streams import Streams

MIN_GROUPS, MAX_GROUPS = 3, 500
"""A prediction interval needs the minimum. More than the maximum suggests patients, not centres."""


class CrossValidation:
    """Replicates 1 to `fold_count` are the folds of one stratified partition, and so on."""

    def __init__(self, cohort: SurvivalData, fold_count: int) -> None:
        self._cohort, self.fold_count = cohort, fold_count
        unit_sizes = np.bincount(units := cohort.get_sampling_units())
        event_unit_count = len(np.unique(units[cohort.event]))
        max_fold_count = min(event_unit_count, len(cohort) // MIN_PATIENT_COUNT)
        if fold_count > max_fold_count:
            raise SettingError(
                f"is {fold_count}, but can be at most {max_fold_count}, as each fold needs an "
                f"event and {MIN_PATIENT_COUNT} patients",
                "folds",
            )
        self.mean_test_rows = round(len(cohort) / fold_count)
        self.max_test_rows = int(np.sort(unit_sizes)[-len(unit_sizes) // fold_count :].sum())

    def select_test_rows(self, replicate_number: int, streams: Streams) -> Bools:
        round_index, fold = divmod(replicate_number - 1, self.fold_count)
        rng = streams.make_test_rng(round_index + 1)
        return assign_folds(self._cohort, self.fold_count, rng) == fold

    def make_test_set(self, rows: Bools) -> SurvivalData:
        return self._cohort.select_rows(rows)


class LeaveOneGroupOut:
    """Replicate k tests on the k-th group. Groups too small to report are only trained on."""

    def __init__(self, cohort: SurvivalData, sorted_groups: Sequence[tuple[int, str]]) -> None:
        """`sorted_groups` holds each group's code in `cohort.group`, and its name."""
        assert cohort.group is not None
        self._cohort, sizes = cohort, np.bincount(cohort.group)
        self.names = {k: name for k, name in sorted_groups if sizes[k] >= MIN_PATIENT_COUNT}
        self.fold_count = len(self.names)
        if not MIN_GROUPS <= self.fold_count <= MAX_GROUPS:
            raise SettingError(
                f"has {self.fold_count:,} groups of at least {MIN_PATIENT_COUNT} rows, but "
                f"leave_one_group_out needs {MIN_GROUPS} to {MAX_GROUPS}; use "
                "`resampling: cross_validation`",
                "group",
            )
        self.sizes = sizes[list(self.names)]
        self.mean_test_rows, self.max_test_rows = round(self.sizes.mean()), int(self.sizes.max())

    def select_test_rows(self, replicate_number: int, streams: Streams) -> Bools:
        group = list(self.names)[(replicate_number - 1) % self.fold_count]
        return np.asarray(self._cohort.group == group)

    def make_test_set(self, rows: Bools) -> SurvivalData:
        """Give each patient a new group: within one centre, the bootstrap resamples patients."""
        return replace(self._cohort.select_rows(rows), group=len(rows) + np.flatnonzero(rows))
