"""The search's access to the product: design files, `generate`, `run_study` and `make_method`."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import numpy as np
import pandas as pd
import yaml
from click.testing import CliRunner

from benchmarks.validation.search.designs import Design, merge_settings
from benchmarks.validation.search.features import (
    EVALUATION_TIMES,
    SOURCE_FILE,
    SOURCE_ROW_COUNT,
    Settings,
)
from nnsurv_sim import FitError, InputError, load_study, make_method, run_study
from nnsurv_sim.cli import main

# Without a handler, every study would print its notes between the failures.
logging.getLogger("nnsurv_sim").addHandler(logging.NullHandler())

OUTCOME_COLUMNS = ["time", "event", "entry"]
"""The columns of `generate` that are passed to `fit` by name. The others are covariates."""


def format_design_file(settings: Settings) -> str:
    return yaml.safe_dump(settings, sort_keys=False, default_flow_style=None, width=100)


class Workspace:
    """One replicate of one design, in a temporary directory."""

    def __init__(self, design: Design, replicate: int, directory: Path) -> None:
        self.design, self.directory = design, directory
        self.seed = design.get_replicate_seed(replicate)
        self.source_data = self.data = design.build_data()
        for level in design.levels:
            if level.derive_data:
                patients = self.generate_patients("train", SOURCE_ROW_COUNT)
                table = self.write_table(patients, SOURCE_FILE)
                self.data = level.derive_data(self.data, table)

    def write_design(self, settings: Settings) -> Path:
        path = self.directory / "search.yaml"
        path.write_text(format_design_file({"seed": self.seed, "replicates": 1} | settings))
        return path

    def run_study(self, settings: Settings) -> Any:
        study = load_study(self.write_design(settings))
        output_directory = mkdtemp(dir=self.directory)
        return run_study(study, out=output_directory, jobs=1, report=False, progress=False)

    def run_simulation(self, settings: Settings) -> Any:
        """Run `settings` with the design's population merged into its `data`."""
        return self.run_study(settings | {"data": merge_settings([self.data, settings["data"]])})

    def generate_patients(self, split: str, row_count: int) -> pd.DataFrame:
        """Return the training or test set of replicate 1, with each category as one column."""
        data = self.data | {"n_train": row_count, "n_test": row_count}
        path, output = self.write_design({"data": data, "methods": ["cox"]}), "generated.csv"
        arguments = ["generate", str(path), "--replicate", "1", "--split", split]
        result = CliRunner().invoke(
            main, [*arguments, "-o", str(self.directory / output)], catch_exceptions=False
        )
        if result.exit_code:
            raise InputError(result.output.strip())
        patients = pd.read_csv(self.directory / output, float_precision="round_trip")
        for name, covariate in self.source_data["covariates"].items():
            if levels := covariate.get("levels"):
                indicators = [patients.pop(f"{name}_{level}") for level in levels[1:]]
                codes = sum(index * column for index, column in enumerate(indicators, 1))
                patients[name] = pd.Categorical.from_codes(codes.fillna(-1).astype(int), levels)
        return patients

    def write_table(self, patients: pd.DataFrame, file_name: str) -> Settings:
        """Write `patients` as CSV, and return the keys with which a design reads the file."""
        patients.to_csv(self.directory / file_name, index=False)
        table: Settings = {"file": file_name, "time": "time", "event": "event"}
        table["covariates"] = list(get_covariates(patients))
        if cause_count := len(self.source_data.get("competing", {})):
            table |= {"event_value": 1, "competing_value": list(range(2, 2 + cause_count))}
        return merge_settings([table, *(level.table for level in self.design.levels)])


@contextmanager
def open_workspace(design: Design, replicate: int) -> Iterator[Workspace]:
    with TemporaryDirectory() as directory:
        yield Workspace(design, replicate, Path(directory))


def get_covariates(patients: pd.DataFrame) -> pd.DataFrame:
    return patients.drop(columns=[*OUTCOME_COLUMNS, "cluster"], errors="ignore")


def predict_risks(
    method: Settings, train: pd.DataFrame, test: pd.DataFrame, seed: int, time_unit: float = 1
) -> np.ndarray:
    """Fit `method`, a design file's entry, and return the risks by EVALUATION_TIMES * `time_unit`.

    The shape is (test patient count, time count). A failed fit gives NaN.
    """
    options = dict(method)
    model = make_method(options.pop("method"), **options)
    outcomes = {name: train[name].to_numpy() for name in OUTCOME_COLUMNS if name in train}
    try:
        model.fit(get_covariates(train), **outcomes, rng=seed)
        return model.predict_incidence(
            get_covariates(test), np.multiply(EVALUATION_TIMES, time_unit)
        )
    except FitError:
        return np.full((len(test), len(EVALUATION_TIMES)), np.nan)
