"""Run designs in-process through the planner, scorer and store, without workers or figures."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import yaml

from nnsurv_sim import load_study
from nnsurv_sim.design.study import Study
from nnsurv_sim.results.fits import Fits
from nnsurv_sim.results.store import Store
from nnsurv_sim.runner.batch import Batch, run_batch
from nnsurv_sim.runner.planning import Planner

Design = dict[str, Any]


@contextmanager
def make_temporary_directory() -> Iterator[Path]:
    with TemporaryDirectory() as directory:
        yield Path(directory)


def build_study(design: Design, directory: Path) -> Study:
    path = directory / "validation.yaml"
    path.write_text(yaml.safe_dump(design, sort_keys=False))
    return load_study(path)


def run_fits(design: Design) -> Fits:
    with make_temporary_directory() as directory:
        planner, store = Planner(build_study(design, directory)), Store(directory)
        plan, records = planner.build_plan(), []
        for s, scenario in enumerate(plan.scenarios):
            spec = planner.build_scenario_spec(plan, s)
            without_effects = replace(spec, scoring=replace(spec.scoring, grid=None))
            fit_indices = np.arange(scenario.replicates * len(plan.methods))
            records.append(run_batch(Batch(without_effects, fit_indices, np.inf)))
        store.add(records)
        return Fits.load(plan, store)
