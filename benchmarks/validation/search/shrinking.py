"""Shrinks a failing design, and prints it as a design file."""

from collections.abc import Callable, Sequence

from benchmarks.validation.search.designs import (
    DEFAULT_LEVELS,
    Design,
    are_compatible,
    merge_settings,
)
from benchmarks.validation.search.features import SOURCE_FILE, SOURCE_ROW_COUNT, Settings
from benchmarks.validation.search.workspace import format_design_file, open_workspace


def shrink_design(design: Design, still_fails: Callable[[Design], bool]) -> Design:
    """Reset features to their defaults, in ever smaller groups, while `still_fails` holds.

    This is delta debugging (Zeller and Hildebrandt 2002). No single feature of the result can be
    reset.
    """
    group_size = len(design.non_default_choices)
    while group_size:
        group_size, previous = max(group_size // 2, 1), design
        features = [feature for feature, _ in design.non_default_choices]
        for start in range(0, len(features), group_size):
            candidate = reset_features(design, features[start : start + group_size])
            if are_compatible(candidate.choices.items()) and still_fails(candidate):
                design = candidate
        if group_size == 1 and design == previous:
            break
    return design


def reset_features(design: Design, features: Sequence[str]) -> Design:
    return design.replace_levels(**{feature: DEFAULT_LEVELS[feature] for feature in features})


def format_design(design: Design, settings: Settings) -> str:
    """Return the design file of replicate 1, after that of SOURCE_FILE if it reads one."""
    header = {"seed": design.get_replicate_seed(1), "replicates": 20}
    data, text = design.build_data(), ""
    if any(level.derive_data for level in design.levels):
        source = {"data": data | {"n_train": SOURCE_ROW_COUNT}, "methods": ["cox"]}
        text = f"# nnsurv-sim generate THIS_FILE --replicate 1 -o {SOURCE_FILE}\n"
        text += f"{format_design_file(header | source)}---\n"
        with open_workspace(design, 1) as workspace:
            data = workspace.data
    return text + format_design_file(
        header | settings | {"data": merge_settings([settings["data"], data])}
    )
