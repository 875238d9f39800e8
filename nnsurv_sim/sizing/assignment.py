"""Decide which methods to size, and each one's targets."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache

from nnsurv_sim.core.errors import InputError, SettingError
from nnsurv_sim.design.entries import LabelledMethod, require_curves
from nnsurv_sim.design.labels import find_labels
from nnsurv_sim.design.study import Study
from nnsurv_sim.methods.spec import read_method
from nnsurv_sim.sizing.search import SearchOptions
from nnsurv_sim.sizing.targets import (
    DEFAULT_RANKING_TARGET,
    DEFAULT_TARGET,
    Target,
    may_shrink,
    parse_target,
)

TRUTH_LABEL = "true_model"


@dataclass(frozen=True)
class TargetAssignment:
    targets_by_label: dict[str, list[Target]]
    added_targets: dict[str, str]
    """By label: the target that was added to a shrinking method's calibration targets."""
    methods: tuple[LabelledMethod, ...]
    """The methods to size, their targets' references, and the true model."""
    is_validation: bool
    has_truth: bool

    @property
    def targets(self) -> list[Target]:
        return list({t.text: t for each in self.targets_by_label.values() for t in each}.values())

    @property
    def truth_label(self) -> str | None:
        return TRUTH_LABEL if self.has_truth and not self.is_validation else None


def assign_targets(
    study: Study, texts: Sequence[str], labels: Iterable[str] | None, options: SearchOptions
) -> TargetAssignment:
    """Give each of `labels` the targets in `texts`, except those in which it is the reference."""
    methods = {method.label: method for method in study.methods}
    methods.setdefault(TRUTH_LABEL, LabelledMethod(TRUTH_LABEL, read_method(TRUTH_LABEL, {}, {})))
    has_truth = _has_true_model(study)

    @cache
    def read_target(text: str) -> Target:
        target = parse_target(text, study.metrics, list(methods))
        if target.reference == TRUTH_LABEL and not has_truth:
            raise InputError(
                f"--target: {target.text} needs the true model, which the generator does not "
                "return; give another target that is not on calibration alone, such as 'ipa >= 0.1'"
            )
        has_control = options.assurance and has_truth
        return target.add_control_variate(TRUTH_LABEL) if has_control else target

    requested = list({target.text: target for target in map(read_target, texts)}.values())
    is_validation = any(target.is_width for target in requested)
    if is_validation and not all(target.is_width for target in requested):
        raise InputError(
            "--target: ci_width sizes a validation sample, and the other targets a training "
            "sample; give them in separate commands"
        )
    selected = _select_labels(study, labels, is_validation=is_validation)
    targets_by_label, added_targets = {}, {}
    for label in (label for label in methods if label in selected):
        spec, targets = methods[label].spec, [t for t in requested if t.reference != label]
        is_calibration_only = {t.metric.category for t in targets} == {"calibration"}
        if not requested:
            has_curves = spec.traits.has_curves
            targets = [read_target(DEFAULT_TARGET if has_curves else DEFAULT_RANKING_TARGET)]
        elif is_calibration_only and may_shrink(spec) and not is_validation:
            targets.append(read_target(DEFAULT_TARGET))
            added_targets[label] = DEFAULT_TARGET
        if targets:
            targets_by_label[label] = targets
    if not targets_by_label:
        cause = "the design has no fitted method"
        if selected:
            cause = f"the only selected method, {selected[0]!r}, is the target's reference method"
        raise InputError(f"--target: no method to size: {cause}")

    required_labels = {TRUTH_LABEL} if has_truth and not is_validation else set()
    for label, targets in targets_by_label.items():
        for target in targets:
            required_labels.update(scored_labels := [label, *target.auxiliary_labels])
            try:
                require_curves([methods[each] for each in scored_labels], [target.metric])
            except SettingError as error:
                raise InputError(f"--target: {error.cause}") from None
    required = tuple(method for label, method in methods.items() if label in required_labels)
    return TargetAssignment(targets_by_label, added_targets, required, is_validation, has_truth)


def _has_true_model(study: Study) -> bool:
    """Only a user's generator can lack one, and it must run to show that."""
    data_only = replace(study, methods=(), metrics=())
    generated = (each for each in study.scenarios if hasattr(each.data, "generator"))
    return not any(data_only.prepare_source(each).missing_truth_reason for each in generated)


def _select_labels(study: Study, labels: Iterable[str] | None, *, is_validation: bool) -> list[str]:
    """Return `labels`, or by default all methods but those that are `reference_only`.

    Only a validation sample is sized for the true model.
    """
    available = [m.label for m in study.methods if is_validation or m.spec.traits.family != "truth"]
    # Without `n_train` there is no model to fit, so the true model stands for the one to validate.
    lacks_training_size = is_validation and not _declares_training_size(study)
    if labels is None:
        oracles = {m.label for m in study.methods if m.reference_only and not is_validation}
        candidates = [label for label in available if label not in oracles] or available
        return [TRUTH_LABEL] if lacks_training_size else candidates
    try:
        selected = list(
            find_labels(labels, [*dict.fromkeys(available + [TRUTH_LABEL] * is_validation)])
        )
    except InputError as error:
        raise InputError(f"{study.file.path}: --methods: {error}") from None
    if lacks_training_size and selected != [TRUTH_LABEL]:
        raise InputError(
            f"{study.file.path}: to size the validation of a fitted method, give the size of its "
            "training sample as `n_train` under `data`"
        )
    return selected


def _declares_training_size(study: Study) -> bool:
    is_varied = any(c.path == ("n_train",) for each in study.scenarios for c in each.changes)
    return is_varied or ("data", "n_train") in study.file.lines
