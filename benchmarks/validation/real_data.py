"""Confidence interval coverage on real data, over independent cohorts written to files."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.validation.checks import Check, check_coverage
from benchmarks.validation.populations import (
    COMPETING,
    COX_METHODS,
    POPULATION,
    TUNED_METHODS,
    ClusteredPopulation,
)
from benchmarks.validation.studies import Design, build_study, make_temporary_directory, run_fits
from nnsurv_sim.core.data import Floats, SurvivalData
from nnsurv_sim.design.study import Study
from nnsurv_sim.methods.model import fit_method
from nnsurv_sim.metrics.base import evaluate_metrics
from nnsurv_sim.metrics.evaluation_set import EvaluationSet
from nnsurv_sim.results.plan import DataSummary, PlannedMetric
from nnsurv_sim.results.statistics import estimate_mean
from nnsurv_sim.sources.base import Replicate, Source

REPRESENTATIVE_METRICS = ("harrell_c", "brier", "calibration_slope", "ici")
HORIZON_METRICS = (
    *REPRESENTATIVE_METRICS,
    "uno_c",
    "auc",
    "ipa",
    "observed_expected",
    "net_benefit",
)
LARGE_TEST_SET, TRUTH_REPLICATES = 5_000, 1_000
TEST_SET_WITH_CAUSES = 1_000  # cumulative incidence curves are expensive
POPULATION_SIZE = 500_000


class Layout(NamedTuple):
    rows: int
    test_rows: int | None = None
    n_train: int | None = None
    metrics: Sequence[str] = REPRESENTATIVE_METRICS
    methods: Sequence[Design] = COX_METHODS
    replicates: int = 20
    groups: ClusteredPopulation | None = None
    has_causes: bool = False

    @property
    def is_one_fit(self) -> bool:
        return bool(self.test_rows and not self.n_train)


LAYOUTS = {
    "splits": Layout(500),
    "splits with n_train": Layout(1000, n_train=50),
    "test_file": Layout(1000, test_rows=200, metrics=HORIZON_METRICS),
    "test_file with n_train": Layout(1000, test_rows=200, n_train=100),
}


def run_checks(cohort_count: int = 300, layouts: Mapping[str, Layout] = LAYOUTS) -> Iterator[Check]:
    for name, layout in layouts.items():
        with make_temporary_directory() as directory:
            fits = run_fits(_write_cohort_design(layout, cohort_count, directory))
        data_summary = fits.plan.scenarios[0].facts
        truths = (
            _estimate_fit_truth(layout)
            if layout.is_one_fit
            else _estimate_method_truth(layout, data_summary)
        )
        for metric in fits.plan.metrics:
            scores, truth = fits.get_scores(metric), truths[metric.column]
            means, differences = (
                scores.estimate_means()[0],
                scores.estimate_differences(0)[0].select(..., 1),
            )
            means_conservative, differences_conservative = _is_known_conservative(layout, metric)
            title, true_difference = f"{name}: {{}} {metric.column}", truth[1] - truth[0]
            yield check_coverage(
                title.format("mean of"), means, truth, is_conservative=means_conservative
            )
            yield check_coverage(
                title.format("difference in"),
                differences,
                true_difference,
                is_conservative=differences_conservative,
            )


def _is_known_conservative(layout: Layout, metric: PlannedMetric) -> tuple[bool, bool]:
    """Return whether the confidence intervals of (means, differences) are conservative.

    Splits train and test on one cohort, whose sampling error partly cancels in a difference or a
    calibration metric; Nadeau and Bengio's correction ignores that. A distance metric is folded at
    zero, where the bootstrap overestimates its variance. The jackknife for subsamples attributes
    all their variance to individual patients, which is far too much for a difference of tuned
    methods.
    """
    is_split = layout.test_rows is None
    cancels = is_split and metric.aspect == "calibration"
    is_unstable = bool(layout.n_train) and layout.methods == TUNED_METHODS
    return cancels or metric.is_a_distance, is_split or metric.is_a_distance or is_unstable


def _make_simulation_design(layout: Layout, n_train: int, n_test: int) -> Design:
    data = POPULATION | (COMPETING if layout.has_causes else {})
    data |= {"n_train": n_train, "n_test": n_test}
    return {"data": data, "methods": list(layout.methods), "metrics": list(layout.metrics)}


def _build_simulation_study(layout: Layout) -> Study:
    with make_temporary_directory() as directory:
        return build_study(
            _make_simulation_design(layout, layout.rows, layout.test_rows or 2), directory
        )


def _write_cohort_design(layout: Layout, cohort_count: int, directory: Path) -> Design:
    """Make a scenario per cohort. With a single fit, all share that fit's training file."""
    study = _build_simulation_study(layout)
    source, levels = study.prepare_source(study.scenarios[0]), {}
    for k in range(1, cohort_count + 1):
        files = {"file": directory / f"train{k}.csv"}
        _write_cohort(
            _draw_cohort(layout, source, 1 if layout.is_one_fit else k).train, files["file"]
        )
        if layout.test_rows:
            files["test_file"] = directory / f"test{k}.csv"
            _write_cohort(_draw_cohort(layout, source, k).test, files["test_file"])
        levels[f"cohort{k}"] = {key: str(path) for key, path in files.items()}
    columns = {
        "time": "time",
        "event": "event",
        "covariates": list(source.get_example_covariates().names),
    }
    data = levels["cohort1"] | columns | {"horizon": source.horizon, "n_train": layout.n_train}
    data |= {"event_value": 1, "competing_value": 2} if layout.has_causes else {}
    data |= {"group": "group"} if layout.groups else {}
    design = {"replicates": layout.replicates, "data": data, "vary": {"cohort": levels}}
    return design | {"methods": list(layout.methods), "metrics": list(layout.metrics)}


def _draw_cohort(layout: Layout, source: Source, number: int) -> Replicate:
    if not layout.groups:
        return source.generate_replicate(number)
    return Replicate(
        layout.groups.draw(source.n_train, source.streams.make_training_rng(number)),
        layout.groups.draw(source.n_test, source.streams.make_test_rng(number)),
    )


def _write_cohort(data: SurvivalData, path: Path) -> None:
    table = pd.DataFrame(data.covariates.values, columns=list(data.covariates.names))
    table = table.assign(time=data.time, event=data.outcomes.cause.astype(int))
    if data.group is not None:
        table["group"] = [f"{path.stem}-{group}" for group in data.group]
    table.to_csv(path, index=False)


def _estimate_method_truth(layout: Layout, data_summary: DataSummary) -> dict[str, Floats]:
    """Return, by metric, each method's population mean at the study's training size."""
    if layout.groups:
        return _estimate_clustered_method_truth(layout, layout.groups, data_summary)
    n_test = TEST_SET_WITH_CAUSES if layout.has_causes else LARGE_TEST_SET
    design = _make_simulation_design(layout, data_summary.n_train, n_test)
    fits = run_fits(design | {"seed": 2, "replicates": TRUTH_REPLICATES})
    return {m.column: estimate_mean(fits.get_scores(m).values[0]).mean for m in fits.plan.metrics}


def _estimate_clustered_method_truth(
    layout: Layout, groups: ClusteredPopulation, data_summary: DataSummary
) -> dict[str, Floats]:
    """Simulate directly, as designs have no clusters. `n_train` samples rows, as in a study."""
    study, rng, values = _build_simulation_study(layout), np.random.default_rng(2), []
    for _ in range(TRUTH_REPLICATES):
        cohort = groups.draw(data_summary.n_available or 0, rng)
        train = cohort.select_rows(rng.permutation(len(cohort))[: data_summary.n_train])
        values.append(_score_methods(study, Replicate(train, groups.draw(LARGE_TEST_SET, rng))))
    return {column: np.mean([each[column] for each in values], axis=0) for column in values[0]}


def _estimate_fit_truth(layout: Layout) -> dict[str, Floats]:
    """Return, by metric, the population value of each model fitted to the training file."""
    study = _build_simulation_study(layout)
    source = study.prepare_source(study.scenarios[0])
    population = source.with_sizes(layout.rows, POPULATION_SIZE, source.streams)
    return _score_methods(study, _draw_cohort(layout, population, 1))


def _score_methods(study: Study, replicate: Replicate) -> dict[str, Floats]:
    horizon = POPULATION["horizon"]
    test, scores = EvaluationSet(replicate.test, horizon), []
    for method in study.methods:
        fit = fit_method(method.spec, replicate.train, 0, horizon)
        scores.append(evaluate_metrics(study.metrics, test, fit.predict(test.covariates))[0])
    return {column: np.array([each[column] for each in scores]) for column in scores[0]}
