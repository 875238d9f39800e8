"""The workload of `run` and `submit`: the fits of a study's plan that its store lacks."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from nnsurv_sim.core.errors import InputError
from nnsurv_sim.design.loading import load_resolved_study
from nnsurv_sim.design.study import Study
from nnsurv_sim.report.formatting import format_count, format_range
from nnsurv_sim.results.atomic_io import FORMAT_VERSION
from nnsurv_sim.results.directory import StudyDirectory, require_distinct_names
from nnsurv_sim.results.fits import Fits
from nnsurv_sim.results.plan import Plan
from nnsurv_sim.results.records import METRIC
from nnsurv_sim.results.stopping_rule import compute_max_mcse, compute_required_replicates
from nnsurv_sim.runner.planning import Planner
from nnsurv_sim.runner.requests import FitRepository
from nnsurv_sim.runner.scheduler import Job

log = logging.getLogger(__name__)


class PendingWork:
    """A `Workload` for one plan. The constructor validates its data, and writes nothing.

    `shard` (from 1) restricts it to one of the plan's shards. With `target_mcse`, the plan's
    replicate
    counts are maxima, and each round adds those that the stopping rule requires. A plan that
    `is_submitted` was activated by `submit`, and may since have been superseded.
    """

    def __init__(
        self,
        directory: StudyDirectory,
        planner: Planner,
        plan: Plan,
        *,
        previous_plan: Plan | None = None,
        shard: int | None = None,
        retry_failed: bool = False,
        target_mcse: float | None = None,
        is_submitted: bool = False,
    ) -> None:
        self.directory, self.plan = directory, plan
        self._planner, self._full_plan, self._previous_plan = planner, plan, previous_plan
        self._shard, self._target_mcse, self._is_submitted = shard, target_mcse, is_submitted
        self._repository = FitRepository(directory.store, retry_failed=retry_failed)
        self._is_first_round = True
        self._plan_round()

    def _plan_round(self) -> None:
        """Set `plan`, `jobs`, and the masks with axes (scenario, method, replicate)."""
        if self._target_mcse:
            fits = Fits.load(self._full_plan, self.directory.store)
            counts = compute_required_replicates(fits, self._target_mcse)
            self.plan = self._full_plan.with_replicate_counts(counts)
            self.plan.target_mcse = self._target_mcse
        plan, requested = self.plan, self.plan.get_requested_mask()
        if self._shard and plan.shards:
            requested = requested & (plan.assign_shards(plan.shards) == self._shard)[:, None, :]
        requests = [self._planner.build_request(plan, s, mask) for s, mask in enumerate(requested)]
        self._requested = requested
        self.missing, self.jobs = self._repository.find_missing(requests)

    def generate_rounds(self) -> Iterator[list[Job]]:
        yield self.jobs
        while self._target_mcse and self.jobs:
            self._is_first_round = False
            self._plan_round()
            yield self.jobs

    def begin_round(self) -> None:
        if not self._is_submitted:
            self.directory.activate_plan(self.plan)
        if self._is_first_round:
            self._log_summary()

    def log_precision(self) -> None:
        """Under `--mcse`, log the replicate counts, and warn if the target was not reached."""
        if not self._target_mcse:
            return
        plan, target = self.plan, self._target_mcse
        values = Fits.load(plan, self.directory.store)[METRIC + plan.judge_by]
        counts = format_range(f"{count:,}" for count in plan.replicate_counts)
        log.info("%s: replicates used: %s.", plan.name, counts)
        if too_large := [mcse for mcse in map(compute_max_mcse, values) if mcse > target]:
            message = (
                "%s: in %s the MCSE of %s is still up to %.2g; raise `replicates` to reach %g."
            )
            scenarios = format_count(len(too_large), "scenario")
            log.warning(message, plan.name, scenarios, plan.judge_by, max(too_large), target)

    def _log_summary(self) -> None:
        """Log how many fits are reused, and how many are computed and why."""
        name, missing_count = self.plan.name, int(self.missing.sum())
        reused_count = int(self._requested.sum()) - missing_count
        for message in self.plan.get_messages():
            log.warning("%s: %s", name, message)
        parts = [f"reusing {format_count(reused_count, 'stored fit')}"] if reused_count else []
        if missing_count:
            counts = self._count_reasons()
            reasons = [
                f"{n:,} {reason}" if len(counts) > 1 else reason for reason, n in counts.items()
            ]
            explanation = f" ({'; '.join(reasons)})" if reasons else ""
            parts.append(f"computing {format_count(missing_count, 'fit')}{explanation}")
        log.info("%s: %s.", name, ", ".join(parts) or "nothing to do")

    def _count_reasons(self) -> Counter[str]:
        """Count the missing fits by the change from the previous plan that explains them."""
        plan, old_plan, counts = self.plan, self._previous_plan, Counter[str]()
        if old_plan is None:
            return counts
        old_scenarios = {scenario.name: scenario for scenario in old_plan.scenarios}
        old_methods = {method.label: method.fingerprint for method in old_plan.methods}
        columns, old_columns = ([(m.column, m.best) for m in p.metrics] for p in (plan, old_plan))
        for s, m in np.argwhere(self.missing.any(axis=2)).tolist():
            scenario, method, missing = plan.scenarios[s], plan.methods[m], self.missing[s, m]
            label, old_scenario = method.label, old_scenarios.get(scenario.name)
            if old_scenario and scenario.keys[label] in old_scenario.keys.values():
                counts["not done before"] += int(missing[: old_scenario.replicates].sum())
                counts["for more replicates"] += int(missing[old_scenario.replicates :].sum())
                continue
            is_data_changed = old_scenario and old_scenario.fingerprint != scenario.fingerprint
            is_method_changed = old_methods.get(label) != method.fingerprint
            reasons = {
                "as the seed changed": plan.seed != old_plan.seed,
                "as the metrics changed": columns != old_columns,
                "as nnsurv-sim or its libraries changed": plan.code != old_plan.code,
                "as a metric's options or code changed": plan.scoring != old_plan.scoring,
                "for new scenarios": old_scenario is None,
                "as the data settings or files changed": is_data_changed,
                f"for the new method {label}": label not in old_methods,
                f"as the options or code of {label} changed": is_method_changed,
                "as true_coefficients names other terms": True,
            }
            counts[next(reason for reason, applies in reasons.items() if applies)] += int(
                missing.sum()
            )
        return +counts


def find_pending_work(
    studies: Sequence[Study],
    output_directory: Path,
    shard: int | None = None,
    shard_count: int | None = None,
    *,
    retry_failed: bool = False,
    mcse: float | None = None,
) -> list[PendingWork]:
    require_distinct_names([study.name for study in studies])
    if mcse is not None and shard_count:
        raise InputError(
            "--mcse decides from all of a scenario's fits, so it cannot work with shards; take the "
            "replicates from `nnsurv-sim check --mcse` instead"
        )
    if mcse is not None and not mcse > 0:
        raise InputError(f"--mcse must be above 0, not {mcse}")
    workloads = []
    for study in studies:
        directory = StudyDirectory(output_directory / study.name)
        previous_plan = directory.load_plan_if_valid()
        planner = Planner(study, previous_plan)
        workloads.append(
            PendingWork(
                directory,
                planner,
                planner.build_plan(shard_count),
                previous_plan=previous_plan,
                shard=shard,
                retry_failed=retry_failed,
                target_mcse=mcse,
            )
        )
    return workloads


def load_pending_work(path: Path, shard: int | None, shard_count: int | None) -> PendingWork:
    """Load a plan that `submit` saved. Later edits to its design file have no effect."""
    saved_plan = Plan.load(path)
    advice = "since this study was submitted, so old and new numbers would mix; submit it again"
    version_error = InputError(f"{path}: nnsurv-sim or its libraries have changed {advice}")
    if saved_plan.format_version != FORMAT_VERSION:
        raise version_error
    planner = Planner(load_resolved_study(saved_plan.design), saved_plan)
    if (plan := planner.build_plan(shard_count)).code != saved_plan.code:
        raise version_error
    if plan.compute_identity() != saved_plan.compute_identity():
        raise InputError(
            f"{path}: a data file, or a method's code or library, has changed {advice}"
        )
    directory = StudyDirectory.from_submission_plan(path)
    return PendingWork(directory, planner, plan, shard=shard, is_submitted=True)
