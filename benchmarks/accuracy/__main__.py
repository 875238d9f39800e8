"""Usage: python -m benchmarks.accuracy [PARTS]. Fits are stored in results/accuracy/."""

from pathlib import Path

import click

from benchmarks.accuracy import cohorts, drawn, large, nine, shapes, survhub

PARTS = ("nine", "drawn", "shapes", "large", "cohorts", "survhub")


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--replicates", default=1000, help="Replicates of each of the nine designs.")
@click.option("--designs", default=480, help="Number of drawn designs.")
@click.option(
    "--cohorts",
    "clone",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A clone of slds-lmu/paper_2023_survival_benchmark.",
)
@click.option(
    "--survhub",
    "survhub_clone",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A clone of taltstidl/survhub. Its cohorts need the package SurvSet.",
)
@click.option("-j", "--jobs", type=int)
def main(parts, replicates, designs, clone, survhub_clone, jobs):
    parts = parts or PARTS
    if "nine" in parts:
        nine.print_report(replicates, jobs)
    if "drawn" in parts:
        drawn.print_report(designs)
    if "shapes" in parts:
        shapes.print_report(jobs)
    if "large" in parts:
        large.print_report(jobs)
    if "survhub" in parts and survhub_clone:
        survhub.print_report(survhub_clone, jobs)
    elif "survhub" in parts:
        print("SurvHub's cohorts are skipped: name a clone of its repository with --survhub.")
    if "cohorts" in parts and clone:
        cohorts.print_report(clone, jobs)
    elif "cohorts" in parts:
        print("The real cohorts are skipped: name a clone of their repository with --cohorts.")


if __name__ == "__main__":
    main()
