"""The sentences of `size`: each method's size, the caveats, the assumptions and the method."""

import math
from collections.abc import Iterator
from typing import Any

from nnsurv_sim.report import formatting
from nnsurv_sim.sizing.method_search import MIN_EVENTS
from nnsurv_sim.sizing.pilot_error import RESAMPLE_COUNT
from nnsurv_sim.sizing.search import EVENTS, FAILED_FITS, PILOT
from nnsurv_sim.sizing.tables import ALL, MethodNotes, SampleSizes, ScenarioNotes, SizeManifest
from nnsurv_sim.sizing.targets import TargetMetadata

TRUTH_FACTOR, MAX_LISTED_ITEMS = "learn_from.truth", 8
MATERIAL_RATIO = 1.1  # between the Monte Carlo intervals under two learned truths

Row = dict[str, Any]
"""A row of sample_size.csv, with None for a blank."""


def list_rows(result: SampleSizes) -> list[Row]:
    table = result.sample_size
    return table.astype(object).where(table.notna(), None).to_dict("records")  # type: ignore[return-value]


def format_limits(row: Row, manifest: SizeManifest, prefix: str = "ci") -> str:
    low, high = row[f"{prefix}_low"], row[f"{prefix}_high"]
    if low == high:
        return "-"
    low_text = f"under {manifest['smallest']:,}" if low is None else f"{low:,}"
    return f"{low_text} to " + (f"over {manifest['largest']:,}" if high is None else f"{high:,}")


def describe_sizes(result: SampleSizes) -> Iterator[str]:
    """Yield a paragraph per scenario and method: for its only target, or for all jointly."""
    groups: dict[tuple[str, str], list[Row]] = {}
    for row in list_rows(result):
        groups.setdefault((row["scenario"], row["method"]), []).append(row)
    for (scenario, _), rows in groups.items():
        setting = f"With {scenario}, " * bool(result.manifest["factors"])
        yield setting + " ".join(_MethodParagraph(rows, result.manifest).generate_sentences())


class _MethodParagraph:
    """The rows of one scenario and method. The last is for all of its targets."""

    def __init__(self, rows: list[Row], manifest: SizeManifest) -> None:
        self.row, self.manifest = rows[-1], manifest
        self.target_rows = [row for row in rows if row["target"] != ALL]
        self.scenario: ScenarioNotes = manifest["scenarios"][self.row["scenario"]]
        self.notes: MethodNotes = self.scenario["methods"][self.row["method"]]
        self.patients = "validation patients" if manifest["is_validation"] else "training patients"

    def generate_sentences(self) -> Iterator[str]:
        row, notes = self.row, self.notes
        yield from self._describe_verdict()
        if notes["added_target"]:
            yield (
                f"The target {notes['added_target']} was added, because a method that shrinks can "
                "be well calibrated while it predicts almost nothing."
            )
        for target, size in notes["lost_at"].items():
            yield f"{target} holds at a smaller size, but is missed with {size:,} patients."
        yield from self._describe_limit()
        yield from self._describe_performance()
        if row["riley_n"] and row["limited_by"] != PILOT and (inputs := notes["riley_inputs"]):
            yield (
                f"Riley's formula (pmsampsize) gives {row['riley_n']:,}, for "
                f"{formatting.format_count(inputs.term_count, 'parameter')}, a Cox–Snell R² of "
                f"{inputs.r_squared:g} and a shrinkage of {self.manifest['shrinkage']:g}."
            )
        yield from self._describe_failures()

    def _describe_goal(self) -> str:
        rows, assurance = self.target_rows, self.manifest["assurance"]
        if self.row["n"] is None:
            rows = [row for row in rows if row["verdict"] == self.row["verdict"]] or rows
        goal = formatting.format_list([self._describe_target(row["target"]) for row in rows])
        samples = self.patients.replace("patients", "samples")
        criterion = f"in {100 * assurance:g}% of {samples}" if assurance else "on average"
        return f"reach, {criterion}, {goal}"

    def _describe_target(self, text: str) -> str:
        target = self.manifest["targets"][text]
        unit = self.scenario["metadata"].get("tables", [{}])[0].get("time_unit")
        horizon = formatting.format_time(self.scenario["horizon"])
        time = f" at {formatting.format_time_point(horizon, unit)}"
        time += " after entry" * self.scenario["has_entry"]
        return describe_bound(target, time * target["at_horizon"])

    def _describe_verdict(self) -> Iterator[str]:
        row, manifest, goal = self.row, self.manifest, self._describe_goal()
        subject, verdict = row["method"], row["verdict"]
        if manifest["is_validation"] and subject == "true_model":
            subject = "a validation of true_model"
        elif manifest["is_validation"]:
            subject = f"a validation of {subject}, fitted to {self.scenario['n_train']:,} patients,"
        subject = (
            subject if manifest["factors"] else subject.replace("a validation", "A validation")
        )
        size_limit = f"up to {manifest['largest']:,} {self.patients}, the largest size tried"
        if verdict == "failed":
            yield f"{subject} has no size, because no fit gave a value."
        elif row["limited_by"] == PILOT:
            yield (
                f"{subject} cannot be sized: the pilot, of {self._describe_pilot()}, is too small "
                f"to bound the number of {self.patients} needed to {goal}."
            )
        elif verdict == "unreachable" and all(each["n"] for each in self.target_rows):
            yield f"No size lets {subject} {goal}, with {size_limit}."
        elif verdict == "unreachable":
            yield f"{subject} cannot {goal}, with {size_limit}."
        elif verdict == "unclear":
            yield f"{subject} may or may not {goal}, with {size_limit}."
        elif verdict == "already":
            size = f"{row['n']:,} {self.patients}"
            yield f"{subject} can already {goal}, with {size}, the smallest size tried."
            if row["ci_high"]:
                yield f"The 95% confidence interval reaches {row['ci_high']:,}."
        else:
            limits = f" (95% confidence interval {format_limits(row, manifest)})"
            size = f"{row['n']:,} {self.patients}" + limits * (row["ci_low"] != row["ci_high"])
            yield f"{subject} needs {size}, with about {row['events']:,} events, to {goal}."
        if verdict == "unclear" and row["ci_low"]:
            yield f"It needs at least {row['ci_low']:,}."
        if verdict == "unconfirmed":
            yield "Fresh replicates did not confirm this, so it is approximate."

    def _describe_pilot(self) -> str:
        metadata = self.scenario["metadata"]
        return (
            f"{metadata['pilot_size']:,} patients with {metadata['tables'][0]['events']:,} events"
        )

    def _describe_limit(self) -> Iterator[str]:
        row, limit = self.row, self.row["limited_by"]
        if limit == EVENTS and row["n"]:
            yield (
                f"Too few events limit the size: no answer rests on fewer than {MIN_EVENTS}, "
                "and the target holds with that many."
            )
        elif limit == EVENTS:
            yield f"That size has too few events: no answer rests on fewer than {MIN_EVENTS}."
        elif limit == FAILED_FITS and row["n"]:
            yield (
                "Failed fits limit the size, not the target: with fewer patients, too many fits "
                "fail or do not converge."
            )
        elif limit == FAILED_FITS and row["verdict"] != "failed":
            yield "Too many fits fail or do not converge."
        elif row["n"] and limit and len(self.target_rows) > 1:
            yield f"The size is limited by {limit}."
        if row["n"] and "pilot_size" in self.scenario["metadata"] and row["verdict"] != "already":
            yield (
                f"The interval includes the sampling error of the pilot, of "
                f"{self._describe_pilot()}. The population learned from it needs "
                f"{row['checked_n']:,} patients; the answer corrects that for the bias of learning."
            )

    def _describe_performance(self) -> Iterator[str]:
        row, phrases = self.row, []
        if self.manifest["is_validation"]:
            return
        for name, title in (("c", "a Harrell's C"), ("ipa", "an IPA")):
            if (value := row[f"expected_{name}"]) is not None:
                attainable = row[f"attainable_{name}"]
                comparison = "" if attainable is None else f" (true model {attainable:#.3g})"
                phrases.append(f"{title} of {value:#.3g}{comparison}")
        if row["expected_slope"] is not None:
            phrases.append(
                f"a calibration slope of {row['expected_slope']:.2f} ({row['slope_low']:.2f} to "
                f"{row['slope_high']:.2f} in 95% of training samples)"
            )
        if phrases:
            place = "There" if row["checked_n"] != row["n"] else "At that size"
            yield f"{place}, expect {formatting.format_list(phrases)}."
        if row["expected_ipa"] is not None and row["expected_ipa"] <= 0:
            yield "Such a model is no better than giving every patient the same risk."

    def _describe_failures(self) -> Iterator[str]:
        row, reason = self.row, self.notes["failure_reason"].rstrip(".")
        if count := row["n_failed"] + row["n_not_converged"]:
            yield (
                f"Near {'that' if row['n'] else 'the last'} size, {count:,} of "
                f"{row['replicates']:,} fits failed or did not converge"
                + (f", most often with: {reason}." if reason else ".")
            )
        elif reason and row["limited_by"] == FAILED_FITS:
            yield f"The most frequent reason: {reason}."


def describe_bound(target: TargetMetadata, time: str = "") -> str:
    """Return a phrase such as "a calibration slope at time 5 of at least 0.9"."""
    measure = formatting.lowercase_title(target["title"]) + time
    bound, is_lower_bound, reference = target["bound"], target["sign"] > 0, target["reference"]
    lower_phrase, upper_phrase = (
        ("more than", "less than") if target["is_strict"] else ("at least", "at most")
    )
    if target["is_width"]:
        article = "" if "'s " in measure else "the "
        width = f"{upper_phrase} {bound:g} wide"
        return f"a 95% confidence interval for {article}{measure} that is {width}"
    measure = f"{'an' if measure[0].lower() in 'aeiou' else 'a'} {measure}"
    relation = lower_phrase if is_lower_bound else upper_phrase
    if not reference:
        return f"{measure} of {relation} {bound:g}"
    other = "that of " + ("the true model" if reference == "true_model" else reference)
    if target["factor"] != 1:
        offset = f", {'plus' if bound > 0 else 'minus'} {abs(bound):g}" * bool(bound)
        return f"{measure} of {relation} {100 * target['factor']:g}% of {other}{offset}"
    if bound:
        side = "above" if bound > 0 else "below"
        phrase = lower_phrase if is_lower_bound == (bound > 0) else upper_phrase
        return f"{measure} {phrase} {abs(bound):g} {side} {other}"
    if target["is_strict"]:
        return f"{measure} {'above' if is_lower_bound else 'below'} {other}"
    return f"{measure} no {'lower' if is_lower_bound else 'higher'} than {other}"


def describe_caveats(result: SampleSizes) -> Iterator[str]:
    table, manifest = result.sample_size, result.manifest
    found = table[table["verdict"] == "found"].astype({"mc_low": float, "mc_high": float})
    wide = found["mc_high"] / found["mc_low"] > (1 + 1.3 * manifest["precision"]) ** 2
    if wide.any():
        yield (
            f"{formatting.format_count(wide.sum(), 'size')} missed the "
            f"precision of {manifest['precision']:.0%}: the "
            "learning curve is nearly flat there, and the search stopped at its limit of work."
        )
    yield from _describe_truth_dependence(result)
    counts = [
        m["resample_count"] for s in manifest["scenarios"].values() for m in s["methods"].values()
    ]
    if 0 < (count := min(counts)) < RESAMPLE_COUNT:
        yield (
            f"The true model could not be fitted to {RESAMPLE_COUNT - count} of the pilot's "
            f"{RESAMPLE_COUNT} resamples, which the interval leaves out."
        )


def _describe_truth_dependence(result: SampleSizes) -> Iterator[str]:
    table = result.sample_size
    if TRUTH_FACTOR not in table:
        return
    other_factors = [
        name for name in result.manifest["factors"] if name != TRUTH_FACTOR and name in table
    ]
    clauses = []
    for (method, *_), rows in table.groupby(["method", *other_factors], sort=False):
        rows = rows[rows["target"] == rows["target"].iloc[-1]]
        sizes = rows["n"].astype(float).fillna(math.inf)
        low, high = (rows[end].astype(float).fillna(sizes) for end in ("mc_low", "mc_high"))
        if low.max() > MATERIAL_RATIO * high.min():
            size_phrases = [
                f"{'unbounded' if math.isinf(n) else f'{n:,.0f}'} under {truth}"
                for n, truth in zip(sizes, rows[TRUTH_FACTOR], strict=True)
            ]
            clauses.append(f"for {method} it is {formatting.format_list(size_phrases)}")
    if clauses:
        named = "; ".join(clauses[:MAX_LISTED_ITEMS])
        yield f"The answer depends on which truth was learned: {named}. Plan for the largest."


def describe_populations(manifest: SizeManifest) -> Iterator[str]:
    """Yield a paragraph per scenario, with what its size assumes."""
    for name, notes in manifest["scenarios"].items():
        population, metadata = notes["population"], notes["metadata"]
        subject = f"With {name}, the population" if manifest["factors"] else "The population"
        figures = [
            formatting.format_count(notes["column_count"], "predictor parameter"),
            *[f"a true C of {population.true_c:.3f}"] * math.isfinite(population.true_c),
            f"{population.event_rate:.3g} events per unit of person-time",
            f"a mean follow-up of {population.mean_follow_up:.3g}",
        ]
        origin = "Its covariates, hazards and censoring are those of the design file."
        if "from_summary" in metadata:
            origin = _describe_summary_model(metadata["from_summary"])
        elif "pilot_size" in metadata:
            origin = (
                f"It was learned from a pilot of {metadata['pilot_size']:,} patients, with "
                f"{metadata['truth']} as the true model, a Gaussian copula for the covariates, and "
                "independent censoring. Effects that this model missed in the pilot are absent."
            )
        yield (
            f"{subject} has {formatting.format_list(figures)}, so that "
            f"{100 * population.event_fraction:.3g}% of patients have the event. {origin}"
        )


def _describe_summary_model(summary: dict[str, Any]) -> str:
    correlation, binary_count = summary["correlation"], summary["binary_count"]
    clauses = [
        f"have a correlation of {correlation:g}" if correlation else "are independent",
        f"are normal (but {binary_count} binary, with a prevalence of {summary['prevalence']:g})"
        if binary_count
        else "are normal",
        "have equal linear effects on the log hazard"
        + f", except {summary['noise_count']} with no effect" * bool(summary["noise_count"]),
    ]
    return (
        f"It was matched to published figures. The predictors {formatting.format_list(clauses)}. "
        "The baseline hazard is constant, and censoring is uniform."
    )


def describe_search(manifest: SizeManifest) -> str:
    steps = (
        "training samples of several sizes were drawn, each method was tuned and fitted to each, "
        "and its performance was measured in new patients"
    )
    if manifest["is_validation"]:
        steps = (
            "validation samples of several sizes were drawn, and each was bootstrapped for the "
            "width of its confidence intervals"
        )
    has_pilot = any("pilot_size" in notes["metadata"] for notes in manifest["scenarios"].values())
    pilot = (
        f" The pilot's sampling error and bias were estimated from {RESAMPLE_COUNT} parametric "
        "bootstrap resamples, from each of which a population was learned and sized."
    )
    return (
        f"Sizes were found by simulation with nnsurv-sim (study {manifest['name']}, seed "
        f"{manifest['seed']}): {steps}. A curve was fitted near the target, its Monte Carlo error "
        f"came from the bootstrap, and the size was checked on fresh samples.{pilot * has_pilot}"
    )
