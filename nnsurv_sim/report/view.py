"""The results of one or more studies as (scenario, method) arrays, shared by the whole report."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from nnsurv_sim.core.columns import C_INDEX_METRIC, TRAINING_C
from nnsurv_sim.core.data import Bools, Floats, Ints
from nnsurv_sim.report.formatting import format_time, format_time_point, lowercase_title
from nnsurv_sim.results.plan import DataSummary
from nnsurv_sim.results.statistics import Interval, Scores
from nnsurv_sim.results.tables import Tables

MAX_DESCRIPTION_LENGTH = 110


@dataclass(frozen=True)
class ScenarioView:
    """One scenario of `study`, with the titles under which the report shows it."""

    study: Tables
    name: str
    factors: dict[str, Any]
    data_summary: DataSummary
    replicates_done: int
    title: str
    short_title: str
    """In a single study, the factor levels without the factors' names; otherwise `title`."""

    @property
    def long_title(self) -> str:
        """`title`, with a short description if the scenario has no factors to describe it."""
        if self.factors:
            return self.title
        description = " ".join(self.study.plan.description.split()).rstrip(".")
        if not description or len(description) > MAX_DESCRIPTION_LENGTH:
            censoring = self.study.c_index["censoring"].iloc[0]
            description = f"{self.data_summary.n_train:,} training patients"
            description += f", {censoring:.0%} censored" * bool(censoring >= 0)
        return f"{self.title}: {description}"

    def describe_time(self, time: float) -> str:
        """Return `time` as in "5 years" or, if the table states no unit, "time 5"."""
        text = format_time_point(format_time(time), self.data_summary.time_unit)
        return text + " after entry" * ("is_left_truncated" in self.data_summary.notes)

    def select_rows(self, table_name: str) -> pd.DataFrame:
        all_rows = getattr(self.study, table_name)
        return all_rows[all_rows["scenario"] == self.name]


def format_setting(levels: Mapping[str, Any], factors: Sequence[str]) -> str:
    """Return "factor=level, ..." for all `factors` except n_train."""
    named = ((name, levels.get(f"vary.{name}", levels.get(name))) for name in factors)
    return ", ".join(f"{name}={format_level(level)}" for name, level in named if name != "n_train")


def format_level(level: Any) -> str:
    return str(level).removesuffix(".0") if isinstance(level, float) else str(level)


class ResultsView:
    """The results for one metric: `column`, or by default the studies' `judge_by`.

    Methods are matched across studies by label; where a study lacks one, its values are NaN.
    Unless stated otherwise, arrays have shape (scenario_count, method_count).
    """

    def __init__(
        self, studies: Sequence[Tables], column: str | None = None, comparison_count: int = 1
    ) -> None:
        self.studies, self.comparison_count = list(studies), comparison_count
        """The intervals of gains hold simultaneously for `comparison_count` comparisons."""
        self.is_joined = len(self.studies) > 1
        self.scenarios = [
            self._make_scenario_view(study, index)
            for study in studies
            for index in range(len(study.plan.scenarios))
        ]
        plans = [study.plan for study in studies]
        self.methods = {method.label: method for plan in plans for method in plan.methods}
        self.labels = list(self.methods)
        self.references = list(dict.fromkeys(label for plan in plans for label in plan.references))
        self.metrics = {metric.column: metric for plan in plans for metric in plan.metrics}
        units = {scenario.data_summary.time_unit for scenario in self.scenarios}
        self.time_unit = units.pop() if len(units) == 1 else None
        for name, metric in self.metrics.items():
            title, separator, time = metric.title.rpartition(" at time ")
            if separator:
                title += f" at {format_time_point(time, self.time_unit)}"
                self.metrics[name] = metric.model_copy(update={"title": title})
        if all("causes" in scenario.data_summary.notes for scenario in self.scenarios):
            self.metrics[C_INDEX_METRIC] = self.metrics[C_INDEX_METRIC].model_copy(
                update={"title": "Wolbers' C"}
            )
        primary_columns = {study.plan.judge_by for study in studies}
        self.column = column or (
            primary_columns.pop() if len(primary_columns) == 1 else C_INDEX_METRIC
        )
        self.metric = self.metrics[self.column]
        self.measure = "C" if self.column == C_INDEX_METRIC else self.column
        """The metric's name within a sentence."""
        self.title = lowercase_title(self.metric.title)
        self.is_one_fit = all(s.data_summary.sampling == "test_file" for s in self.scenarios)
        self.mean_prefix = "" if self.is_one_fit else "mean "
        """A method that was fitted once has a value, not a mean."""
        self.other_metrics = [column for column in self.metrics if column != self.column]
        factors = [] if self.is_joined else studies[0].plan.factors
        self.scenario_heading = ", ".join(factors) or "Scenario"
        """The column heading of the scenarios' short titles."""
        self.is_fitted = self.get_trait("family") != "truth"
        self.is_candidate = self.is_fitted & (self.get_trait("family") != "reference")
        """Whether a method can be the best one."""
        self.is_real = np.array([not s.data_summary.is_simulated for s in self.scenarios])
        self._by_metric: dict[str, ResultsView] = {}

    def for_metric(self, column: str) -> "ResultsView":
        if column != self.column and column not in self._by_metric:
            self._by_metric[column] = ResultsView(self.studies, column, self.comparison_count)
        return self._by_metric.get(column, self)

    def adjust_for(self, count: int) -> "ResultsView":
        """Return a view whose intervals of gains allow for `count` times as many comparisons."""
        if count <= 1:
            return self
        return ResultsView(self.studies, self.column, self.comparison_count * count)

    def get_trait(self, name: str) -> np.ndarray:
        """Return the field `name` of each `PlannedMethod`."""
        return np.array([getattr(method, name) for method in self.methods.values()])

    @cached_property
    def is_plain_cox(self) -> Bools:
        is_cox = (self.get_trait("family") == "regression") & (
            self.get_trait("objective") == "partial_likelihood"
        )
        return is_cox & ~self.get_trait("is_tuned") & ~self.get_trait("is_flexible")

    @cached_property
    def is_tuned_flexible_regression(self) -> Bools:
        """By method: a tuned regression that, like a network, fits nonlinear terms and
        interactions.
        """
        is_regression = self.get_trait("family") == "regression"
        return is_regression & self.get_trait("is_tuned") & self.get_trait("is_flexible")

    @cached_property
    def has_tuned_flexible_regression(self) -> Bools:
        """By scenario: whether some tuned flexible regression is eligible."""
        return np.count_nonzero(self.is_eligible & self.is_tuned_flexible_regression, axis=1) > 0

    @cached_property
    def marked_labels(self) -> dict[str, str]:
        """Each label, with † if any of its fits failed and ‡ if any did not converge."""
        failed, unconverged = self.failed_counts.sum(axis=0), self.unconverged_counts.sum(axis=0)
        return {
            label: label + "†" * bool(failed[m]) + "‡" * bool(unconverged[m])
            for m, label in enumerate(self.labels)
        }

    def get_summary_column(self, name: str) -> Floats:
        """Return the column `name` of summary.csv."""
        return self._pivot_column(self._summaries, name)

    @cached_property
    def _summaries(self) -> list[pd.DataFrame]:
        return [study.summary[study.summary["metric"] == self.column] for study in self.studies]

    @cached_property
    def means(self) -> Interval:
        return Interval(*map(self.get_summary_column, ("mean", "ci_low", "ci_high")))

    @property
    def mean(self) -> Floats:
        return self.means.estimate

    @cached_property
    def mcse(self) -> Floats:
        return self.get_summary_column("mcse")

    @cached_property
    def failed_counts(self) -> Floats:
        return np.nan_to_num(self.get_summary_column("n_failed"))

    @cached_property
    def unconverged_counts(self) -> Floats:
        return np.nan_to_num(self.get_summary_column("n_not_converged"))

    @cached_property
    def is_partial(self) -> Bools:
        """Whether the mean omits fits that failed, or for which the metric is undefined."""
        return (self.failed_counts + self.get_summary_column("n_blank") > 0) & ~np.isnan(self.mean)

    @cached_property
    def is_unreliable(self) -> Bools:
        return self._map_scores(lambda scores, _: scores.is_reliable) == 0

    @cached_property
    def is_eligible(self) -> Bools:
        """Whether the method is reliable and has a mean, so that a verdict may depend on it."""
        return ~self.is_unreliable & ~np.isnan(self.mean)

    @cached_property
    def seconds(self) -> Floats:
        return self._pivot_column([study.timings for study in self.studies], "seconds_per_fit")

    def get_scenario_column(self, column: str) -> Floats:
        """Return `column` of c_index.csv, with one value per scenario."""
        return np.concatenate([study.c_index[column].to_numpy(float) for study in self.studies])

    def reduce_replicates(self, reduce: Callable[[Floats], Floats]) -> Floats:
        """Apply `reduce`, which maps (scenario, method, replicate) to (..., scenario, method)."""
        return self._map_scores(lambda scores, _: reduce(scores.values))

    @cached_property
    def training_c(self) -> Floats:
        def compute_means(study: Tables) -> pd.DataFrame:
            groups = study.replicates.groupby(["scenario", "method"], as_index=False, sort=False)
            return groups[[TRAINING_C]].mean()

        return self._pivot_column([*map(compute_means, self.studies)], TRAINING_C)

    def estimate_gains(self, reference: int | Ints) -> Interval:
        """Return each method's paired gain over `reference`: one method index, or one per scenario.

        The estimator is that of comparisons.csv, which has rows only for the design's references.
        """
        reference_indices = np.broadcast_to(reference, len(self.scenarios))

        def compute_gains(scores: Scores, position: tuple[slice, Ints]) -> Floats:
            matches = reference_indices[position[0], None] == position[1]
            return np.where(
                matches.any(axis=1)[:, None],
                scores.estimate_gains(matches.argmax(axis=1), self.comparison_count),
                np.nan,
            )

        return Interval(*self._map_scores(compute_gains))

    def estimate_differences(self, reference: str) -> Interval:
        """Return each method minus the method labelled `reference`; NaN for `reference` itself.

        For a metric with an ideal value, it is the difference of their distances from that value.
        """
        r = self.labels.index(reference)
        gain, low, high = np.where(np.arange(len(self.labels)) == r, np.nan, self.estimate_gains(r))
        return (
            Interval(gain, low, high)
            if self.metric.best == "high"
            else Interval(-gain, -high, -low)
        )

    @cached_property
    def oriented_means(self) -> Floats:
        """The means, oriented so that higher is better."""
        return self._map_scores(lambda scores, _: scores.compute_oriented_means())

    def find_best_method(self, candidates: Bools) -> Ints:
        """Return, by scenario, the index of the best eligible method in the mask `candidates`.

        If no candidate is eligible, the index is that of the first candidate.
        """
        return np.where(
            candidates, np.where(self.is_eligible, self.oriented_means, -1e300), -np.inf
        ).argmax(axis=1)

    def compare_methods(self, methods: Ints | int, references: Ints | int) -> Interval:
        """Return one paired gain per scenario, which is NaN unless both methods are eligible."""
        scenario_indices = np.arange(len(self.scenarios))
        are_eligible = (
            self.is_eligible[scenario_indices, methods]
            & self.is_eligible[scenario_indices, references]
        )
        return Interval(
            *np.where(
                are_eligible,
                self.estimate_gains(references).select(scenario_indices, methods),
                np.nan,
            )
        )

    @cached_property
    def best_methods(self) -> Ints:
        return self.find_best_method(self.is_candidate)

    @cached_property
    def gains_over_best(self) -> Interval:
        return Interval(*np.where(self.is_eligible, self.estimate_gains(self.best_methods), np.nan))

    @cached_property
    def is_tied_with_best(self) -> Bools:
        """Whether a fitted method is the best, or not significantly worse than the best.

        It is false wherever there is no confidence interval.
        """
        return self.is_candidate & (self.gains_over_best.high >= 0)

    def list_warnings(self) -> list[str]:
        """Return a sentence per incomplete study, and per reason for withholding intervals."""
        unfinished = [
            f"{study.plan.name} is unfinished: {sum(study.replicates_done):,} of "
            f"{study.plan.replicate_counts.sum():,} replicates are done."
            for study in self.studies
            if not study.is_complete
        ]
        return [
            *unfinished,
            *dict.fromkeys(filter(None, (s.data_summary.withheld for s in self.scenarios))),
        ]

    def _make_scenario_view(self, study: Tables, index: int) -> ScenarioView:
        plan, scenario = study.plan, study.plan.scenarios[index]
        if self.is_joined or not scenario.factors:
            title = short_title = f"{plan.name}: " * bool(scenario.factors) + scenario.name
        else:
            title = scenario.name
            short_title = ", ".join(format_level(scenario.factors[name]) for name in plan.factors)
        return ScenarioView(
            study=study,
            name=scenario.name,
            factors=scenario.factors,
            data_summary=scenario.facts,
            replicates_done=study.replicates_done[index],
            title=title,
            short_title=short_title,
        )

    def _map_scores(self, compute: Callable[[Scores, tuple[slice, Ints]], Any]) -> Floats:
        """Apply `compute` to each study's scores, and assemble the results in one array.

        Its second argument is (scenario slice, method indices): the study's position in that array.
        """
        combined, start = None, 0
        for study in self.studies:
            rows = slice(start, start := start + len(study.plan.scenarios))
            method_indices = np.array([self.labels.index(m.label) for m in study.plan.methods])
            if self.column in study.scores:
                part = np.asarray(compute(study.scores[self.column], (rows, method_indices)))
                if combined is None:
                    combined = np.full(
                        (*part.shape[:-2], len(self.scenarios), len(self.labels)), np.nan
                    )
                combined[..., rows, method_indices] = part
        assert combined is not None
        return combined

    def _pivot_column(self, tables: list[pd.DataFrame], column: str) -> Floats:
        """Return `column` as a (scenario, method) array, from one long table per study."""
        parts = []
        for study, table in zip(self.studies, tables, strict=True):
            names = [scenario.name for scenario in study.plan.scenarios]
            values = np.full((len(names), len(self.labels)), np.nan)
            methods = pd.Index(self.labels).get_indexer(table["method"])
            values[pd.Index(names).get_indexer(table["scenario"]), methods] = table[
                column
            ].to_numpy(float)
            parts.append(values)
        return np.concatenate(parts)
