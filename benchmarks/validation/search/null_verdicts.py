"""Null verdicts: of two equal methods, one is declared better in at most 5% of studies.

Each design gets two exchangeable covariates with the same effect, and the same method is fitted
with one or with the other. A design contributes at most one verdict to each rate, so a
rate's count is binomial or less dispersed.
"""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks.validation.search.designs import Design
from benchmarks.validation.search.features import Level, Settings
from benchmarks.validation.search.identity import list_table_metrics, write_tables
from benchmarks.validation.search.workspace import open_workspace

NOMINAL_RATE = 0.05
TRAIN_COUNT, TEST_COUNT, REPLICATE_COUNT = 150, 150, 4
LEARNING_CURVE_SIZES = [60, 75, 90, 110, 130, 150]
DECISIVE_BREAK_EVEN_VERDICTS = {"overtakes", "always", "caught_up", "falls_behind"}
EXCHANGEABLE_COVARIATES = Level(
    "covariates: {z1: {distribution: normal}, z2: {distribution: normal}}", term="0.4*(z1 + z2)"
)
METHODS_WITH_TERMS = {"cox", "cox_lasso", "fine_gray"}
RIDGE_COX = {"method": "cox", "penalty": "auto"}
"""Stands for the tuned methods, which a design file cannot restrict to some covariates."""


def add_exchangeable_covariates(design: Design) -> Design:
    return replace(design, extra_levels=(EXCHANGEABLE_COVARIATES,))


def build_settings(design: Design) -> Settings:
    """Fitted models are never equal, so the level `test_file` stands for a simulated study."""
    is_simulated = design.choices["table"] == "test_file"
    name = design.choices["method"]
    method = {"method": name} if name in METHODS_WITH_TERMS else RIDGE_COX
    methods = [
        method | {"label": f"with_{z}", "terms": ["x1", "x2", z]} | design.method_options
        for z in ("z1", "z2")
    ]
    metrics = design.metrics if is_simulated else list_table_metrics(design)
    if design.choices["sizes"] == "six" and not is_simulated:
        metrics = metrics[:1]  # the one that break-even uses, as every size is bootstrapped
    settings = {
        "replicates": REPLICATE_COUNT,
        "data": {"n_train": TRAIN_COUNT, "n_test": TEST_COUNT},
        "methods": methods,
        "metrics": metrics,
        "judge_by": metrics[0],
        "references": ["with_z1"],
    }
    if design.choices["sizes"] == "six":
        settings |= {"vary": {"n_train": LEARNING_CURVE_SIZES}}
    return settings


def collect_verdicts(design: Design) -> Iterator[tuple[str, bool]]:
    """Yield each rate that the design counts towards, and whether a winner was declared."""
    settings, layout = build_settings(design), design.choices["table"]
    with open_workspace(add_exchangeable_covariates(design), 1) as workspace:
        if layout == "test_file":
            data, path = workspace.data | settings["data"], design.choices["source"]
        else:
            data = write_tables(workspace, TRAIN_COUNT, TEST_COUNT)
            path = "splits" if layout == "export" else layout
        results = workspace.run_study(settings | {"data": data})
    comparisons = results.comparisons.drop_duplicates("metric", keep="last")
    for row in comparisons.itertuples():
        yield f"better, by {row.metric}", row.better != "unclear"
    yield f"better, on {path} data", comparisons["better"].iloc[0] != "unclear"
    if "vary" in settings:
        yield (
            "break-even verdict",
            results.break_even["verdict"].iloc[0] in DECISIVE_BREAK_EVEN_VERDICTS,
        )
