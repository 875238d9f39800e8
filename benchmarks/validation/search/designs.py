"""A design as one level of each feature, and the sampler that covers every pair of levels."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, reduce
from itertools import combinations, islice
from string import Template
from typing import Self

import numpy as np
import yaml

from benchmarks.validation.search.features import (
    FEATURES,
    HORIZON,
    METRIC_GROUPS,
    PARAMETER_RANGES,
    Level,
    Settings,
)

Choice = tuple[str, str]
"""A feature and one of its levels."""
Pair = tuple[Choice, Choice]

DEFAULT_SEED, DEFAULT_DESIGN_COUNT = 1, 300
CHOICES = [(feature, level) for feature, levels in FEATURES.items() for level in levels]
DEFAULT_LEVELS = {feature: next(iter(levels)) for feature, levels in FEATURES.items()}


@dataclass(frozen=True)
class Design:
    seed: int
    """Determines the numeric parameters and the patients of every replicate."""
    choices: Mapping[str, str]
    """The level of every feature."""
    extra_levels: tuple[Level, ...] = ()

    @classmethod
    def parse(cls, text: str) -> Self:
        """Inverse of `str`: "seed=7 ties=coarse". Other features take their default levels."""
        choices = dict(word.partition("=")[::2] for word in text.split())
        seed = int(choices.pop("seed", 1))
        for feature, level in choices.items():
            if level not in FEATURES.get(feature, {}):
                raise ValueError(f"{feature}={level} is not a level in features.py")
        if not are_compatible((DEFAULT_LEVELS | choices).items()):
            raise ValueError(f"the levels of {text!r} exclude each other")
        return cls(seed, DEFAULT_LEVELS | choices)

    def __str__(self) -> str:
        return " ".join([f"seed={self.seed}", *map("=".join, self.non_default_choices)])

    @property
    def non_default_choices(self) -> list[Choice]:
        return [(f, level) for f, level in self.choices.items() if level != DEFAULT_LEVELS[f]]

    @property
    def levels(self) -> list[Level]:
        return [*(FEATURES[name][self.choices[name]] for name in FEATURES), *self.extra_levels]

    @property
    def traits(self) -> set[str]:
        return {trait for level in self.levels for trait in level.traits.split()}

    @property
    def has_censoring_within_steps(self) -> bool:
        """Rounding up then records a censored patient as having survived the whole step.

        The recorded data do not identify the true risk, so no estimate can be held to it.
        """
        return {"ties", "random_censoring"} <= self.traits

    @property
    def metrics(self) -> list[str]:
        return [*METRIC_GROUPS[self.choices["metrics"]], "harrell_c"]

    @property
    def method_options(self) -> Settings:
        return merge_settings(level.method_options for level in self.levels)

    @property
    def parameters(self) -> Settings:
        rng = np.random.default_rng(self.seed)
        drawn = {name: round(rng.uniform(*ends), 2) for name, ends in PARAMETER_RANGES.items()}
        return merge_settings([drawn, *(dict(level.parameters) for level in self.levels)])

    @property
    def observed_covariates(self) -> list[str]:
        covariates = self.build_data()["covariates"]
        return [name for name, keys in covariates.items() if not keys.get("latent")]

    def replace_levels(self, **choices: str) -> Self:
        return replace(self, choices={**self.choices, **choices})

    def get_replicate_seed(self, replicate: int) -> int:
        return 100 * self.seed + replicate

    def build_data(self) -> Settings:
        """Return the `data` of the simulated population, without sample sizes."""
        values = self.parameters
        predictor = " + ".join(level.term for level in self.levels if level.term)
        values["predictor"] = Template(predictor.replace("+ -", "- ")).substitute(values)
        fragments = (Template(level.data).substitute(values) for level in self.levels if level.data)
        return merge_settings(map(parse_fragment, fragments)) | {"horizon": HORIZON}


def merge_settings(mappings: Iterable[Settings]) -> Settings:
    """Merge nested mappings key by key; later values replace earlier ones."""

    def merge_two(first: Settings, second: Settings) -> Settings:
        return first | {
            key: merge_two(first.get(key, {}), value) if isinstance(value, dict) else value
            for key, value in second.items()
        }

    return reduce(merge_two, mappings, {})


@cache
def parse_fragment(text: str) -> Settings:
    return yaml.safe_load(text)


@cache
def list_conflicts(choice: Choice) -> frozenset[Choice]:
    return frozenset(c for c in CHOICES if is_excluded(choice, c) or is_excluded(c, choice))


def is_excluded(choice: Choice, other: Choice) -> bool:
    other_names = {"=".join(other), *FEATURES[other[0]][other[1]].traits.split()}
    return not other_names.isdisjoint(FEATURES[choice[0]][choice[1]].excludes.split())


def are_compatible(choices: Iterable[Choice]) -> bool:
    chosen = set(choices)
    return all(chosen.isdisjoint(list_conflicts(choice)) for choice in chosen)


def list_pairs(choices: Iterable[Choice]) -> list[Pair]:
    return [(a, b) for a, b in combinations(sorted(choices), 2) if a[0] != b[0]]


def list_feasible_pairs() -> list[Pair]:
    return [pair for pair in list_pairs(CHOICES) if are_compatible(pair)]


def sample_designs(seed: int) -> Iterator[Design]:
    """Yield a covering array of strength two, then weighted random designs without end.

    The array is built greedily: a design starts from an uncovered pair, and each other feature, in
    random order, takes a level that covers the most uncovered pairs.
    """
    rng = np.random.default_rng(seed)
    uncovered = set(list_feasible_pairs())
    while True:
        chosen = list(sorted(uncovered)[rng.integers(len(uncovered))]) if uncovered else []
        for feature in rng.permutation([f for f in FEATURES if f not in dict(chosen)]).tolist():
            chosen.append(choose_level(feature, chosen, uncovered, rng))
        uncovered.difference_update(list_pairs(chosen))
        yield Design(int(rng.integers(10**6)), DEFAULT_LEVELS | dict(chosen))


def choose_level(
    feature: str, chosen: list[Choice], uncovered: set[Pair], rng: np.random.Generator
) -> Choice:
    gains = {
        candidate: sum((min(candidate, c), max(candidate, c)) in uncovered for c in chosen)
        for candidate in ((feature, level) for level in FEATURES[feature])
        if list_conflicts(candidate).isdisjoint(chosen)
    }
    if not gains:
        raise ValueError(f"every level of {feature!r} is excluded by {chosen}")
    best = [candidate for candidate, gain in gains.items() if gain == max(gains.values())]
    weights = np.array([FEATURES[feature][level].weight for _, level in best])
    return best[rng.choice(len(best), p=weights / weights.sum())]


def list_designs(seed: int, count: int) -> list[Design]:
    return list(islice(sample_designs(seed), count))


def measure_pair_coverage(designs: Iterable[Design]) -> float:
    """Return the fraction of the feasible pairs of levels that occur in `designs`."""
    covered = {pair for design in designs for pair in list_pairs(design.choices.items())}
    return len(covered) / len(list_feasible_pairs())
