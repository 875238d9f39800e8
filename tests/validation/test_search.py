"""The random search of benchmarks/validation/search: its machinery, and a quick run."""

import re
from itertools import combinations, product

import numpy as np
import pytest
from click.testing import CliRunner

from benchmarks.validation.search import consistency, features, null_verdicts, runner
from benchmarks.validation.search.__main__ import main as search_command
from benchmarks.validation.search.designs import (
    DEFAULT_DESIGN_COUNT,
    Design,
    are_compatible,
    list_designs,
)
from benchmarks.validation.search.sequential import Discrepancy, confirm_violations
from nnsurv_sim import load_study
from nnsurv_sim.cli import main


def make_property(compute_mean):
    """A property whose discrepancy is normal with SD 1 and margin 1, and runs no study."""

    def measure(workspace, subjects):
        value = np.random.default_rng(workspace.seed).normal(compute_mean(workspace.design))
        yield Discrepancy("cox", "bias", value, margin=1, noise=1)

    return consistency.CONSISTENCY._replace(list_subjects=lambda _: ["cox"], measure=measure)


def test_the_default_number_of_designs_covers_every_pair_of_levels():
    designs = list_designs(5, DEFAULT_DESIGN_COUNT)
    assert all(are_compatible(design.choices.items()) for design in designs)
    for first, second in combinations(features.FEATURES, 2):
        expected = {
            levels
            for levels in product(features.FEATURES[first], features.FEATURES[second])
            if are_compatible(zip((first, second), levels, strict=True))
        }
        assert {(d.choices[first], d.choices[second]) for d in designs} == expected


def test_designs_depend_on_the_seed_alone_and_can_be_replayed():
    designs = list_designs(1, 3)
    assert designs == list_designs(1, 3) != list_designs(2, 3)
    assert [Design.parse(str(design)) for design in designs] == designs


@pytest.mark.parametrize("text", ["ties=daily", "hazard=cure censoring=none"])
def test_an_invalid_replay_is_rejected(text):
    assert CliRunner().invoke(search_command, ["--replay", text]).exit_code == 2


def test_every_built_in_method_and_metric_is_searched():
    names = set(re.findall(r"^(\w+):", CliRunner().invoke(main, ["methods"]).output, re.MULTILINE))
    metrics = {metric for group in features.METRIC_GROUPS.values() for metric in group}
    searched = {*features.FEATURES["method"], *metrics, "harrell_c", "true_model"}
    assert names - {"lifelines", "sksurv", "python", "r"} == searched


@pytest.mark.parametrize(("mean", "min_count", "max_count"), [(1, 0, 2), (3, 18, 20)])
def test_a_confirmation_has_its_level_and_power(mean, min_count, max_count):
    checked = make_property(lambda _: mean)
    designs = [Design.parse(f"seed={seed}") for seed in range(20)]
    count = sum(bool(confirm_violations(checked, design, ["cox"], 0.05)) for design in designs)
    assert min_count <= count <= max_count


def test_a_discrepancy_that_is_never_defined_is_a_violation():
    assert confirm_violations(make_property(lambda _: np.nan), Design.parse(""), ["cox"], 0.05)


def test_a_failure_is_shrunk_and_printed_once_as_a_design_file(monkeypatch, tmp_path):
    def compute_mean(design):
        return 20 * (design.choices["ties"] == "coarse" and design.choices["competing"] == "one")

    monkeypatch.setitem(runner.PROPERTIES, "consistency", make_property(compute_mean))
    designs = [design.replace_levels(source="simulated") for design in list_designs(1, 40)]
    assert sum(map(bool, map(compute_mean, designs))) > 1
    printed = []
    search = runner.Search(designs, ["consistency"], printed.append)
    [check] = search.run()
    assert not check.passed
    [failure], [text] = search.failures, printed
    assert failure.design.non_default_choices == [("ties", "coarse"), ("competing", "one")]
    assert "round_times: 1" in text
    (tmp_path / "shrunk.yaml").write_text(text)
    load_study(tmp_path / "shrunk.yaml")


def test_an_exception_fails_the_search_without_ending_it(monkeypatch):
    monkeypatch.setitem(runner.PROPERTIES, "consistency", make_property(lambda _: 1 / 0))
    result = CliRunner().invoke(search_command, ["--designs", "2", "--property", "consistency"])
    assert result.exit_code == 1
    assert result.output.count("--replay") == 2


@pytest.mark.parametrize(("period", "exit_status"), [(20, 0), (4, 1)])
def test_null_verdicts_are_judged_as_a_rate(monkeypatch, period, exit_status):
    verdicts = iter(np.arange(60) % period == 0)
    monkeypatch.setattr(null_verdicts, "collect_verdicts", lambda _: [("better", next(verdicts))])
    result = CliRunner().invoke(search_command, ["--designs", "60", "--property", "null_verdicts"])
    assert result.exit_code == exit_status
    assert ("with_z1" in result.output) == bool(exit_status)


def test_a_design_with_many_features_has_every_property():
    design = (
        "seed=1 category=balanced correlation=copula hazard=weibull censoring=uniform missing=mar"
        " transformation=units method=rbf_laa"
    )
    result = CliRunner().invoke(search_command, ["--replay", design])
    assert result.exit_code == 0, result.output
