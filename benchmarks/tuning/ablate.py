"""Usage: python -m benchmarks.tuning.ablate -m METHOD ABLATION..."""

import click
import yaml

from benchmarks.tuning.evaluation import pass_evaluator, report_gain


@click.command(context_settings={"show_default": True})
@pass_evaluator
@click.argument("ablations", nargs=-1, required=True)
def main(evaluator, ablations):
    """Compare each of ABLATIONS with the defaults. A negative gain means that the step helps.

    An ablation disables one tuning step. It is a YAML mapping of method options and constants
    (keys with a dot), such as 'derive_inputs: false' or 'package.module.NAME: .inf, restarts: 1'.
    """
    baseline = evaluator.score({})
    for ablation in ablations:
        settings = yaml.safe_load(f"{{{ablation}}}")
        constants = {key: value for key, value in settings.items() if "." in key}
        options = {key: value for key, value in settings.items() if key not in constants}
        report_gain(ablation, evaluator.score(constants, options), baseline)


if __name__ == "__main__":
    main()
