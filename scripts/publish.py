"""Write the small tables of the bundled studies to results/published/.

A study is published only if every fit of its current design is stored under the current code's
keys, so a trial, incomplete or outdated run never replaces a published table.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from nnsurv_sim import load_study
from nnsurv_sim.report.writer import write_report
from nnsurv_sim.results.directory import StudyDirectory
from nnsurv_sim.results.fits import Fits
from nnsurv_sim.results.summary import join_c_index_tables, make_tables
from nnsurv_sim.results.tables import Tables, write_csv
from nnsurv_sim.runner.planning import Planner

SMALL_TABLES = ("c_index", "summary", "comparisons", "coefficients", "break_even", "timings")
PROVENANCE = ("name", "description", "seed", "replicates", "code", "versions", "cpu")
NINE_FIGURE, MAP_FIGURE = "differences_true_model.png", "network_map.png"
NINE_DESIGNS = [f"design{number}" for number in range(1, 10)]


def load_complete_tables(design: Path, results: Path) -> Tables | None:
    study = load_study(design)
    directory = StudyDirectory(results / study.name)
    fits = Fits.load(Planner(study, directory.load_plan_if_valid()).build_plan(), directory.store)
    return make_tables(fits) if fits.is_complete else None


def copy_figure(studies: list[Tables], name: str, target: Path) -> None:
    with tempfile.TemporaryDirectory() as directory:
        write_report(studies, Path(directory))
        shutil.copy(Path(directory, "figures", name), target)


def publish_studies(configs: Path, results: Path) -> list[str]:
    published = {}
    for design in sorted(configs.glob("*.yaml")):
        if not (results / design.stem).is_dir():
            continue
        if (tables := load_complete_tables(design, results)) is None:
            print(f"{design.stem}: skipped: no complete run of the current design and code")
            continue
        target = results / "published" / design.stem
        target.mkdir(parents=True, exist_ok=True)
        for name in SMALL_TABLES:
            (target / f"{name}.csv").unlink(missing_ok=True)
            if len(table := getattr(tables, name)):
                write_csv(table, target / f"{name}.csv")
        provenance = {name: tables.manifest[name] for name in PROVENANCE}
        (target / "provenance.json").write_text(json.dumps(provenance, indent=1) + "\n")
        published[design.stem] = tables
        print(f"{design.stem}: published")
    if published.keys() >= set(NINE_DESIGNS):
        nine = [published[name] for name in NINE_DESIGNS]
        write_csv(join_c_index_tables(nine), results / "published" / "c_index.csv")
        copy_figure(nine, NINE_FIGURE, results / "published")
    if tables := published.get("where_networks_win"):
        copy_figure([tables], MAP_FIGURE, results / "published")
    return list(published)


if __name__ == "__main__":
    if not publish_studies(Path("configs"), Path("results")):
        sys.exit("Nothing to publish: run `make all-designs` or `make side-studies` first.")
