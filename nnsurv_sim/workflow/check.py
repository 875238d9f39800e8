"""`check`: validate a design, and preview it with a short pilot run that stores nothing."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from tqdm import tqdm

from nnsurv_sim.core.clock import get_cpu_time
from nnsurv_sim.core.columns import C_INDEX_METRIC
from nnsurv_sim.design.study import Study
from nnsurv_sim.report.formatting import align_columns, format_significant
from nnsurv_sim.results.plan import Plan
from nnsurv_sim.results.records import METRIC, Status
from nnsurv_sim.results.statistics import estimate_mean
from nnsurv_sim.runner.batch import Batch, ScenarioSpec, run_batch
from nnsurv_sim.runner.environment import count_allocated_cores
from nnsurv_sim.runner.planning import Planner
from nnsurv_sim.sizing.population import PopulationSummary, summarise_population

_MIN_REPLICATES, _MAX_REPLICATES = 5, 100
_SCENARIO_TIME_BUDGET, _TOTAL_TIME_BUDGET = 2.0, 15.0  # seconds, once _MIN_REPLICATES are done
_SCENARIO_TIMEOUT = 20.0  # seconds, after which a scenario stops short of _MIN_REPLICATES
_MIN_EVENTS, _MAX_PLAUSIBLE_C, _MIN_PLAUSIBLE_C = 20, 0.95, 0.52
_MARKS = {Status.FAILED: ("!", "failed"), Status.NOT_CONVERGED: ("?", "did not converge")}


@dataclass(frozen=True)
class PilotSummary:
    n_train: int
    replicates: int
    population: PopulationSummary
    events: float
    seconds: float
    """CPU time per replicate."""
    sd: float
    """The largest standard deviation of the judging metric among the methods."""
    failures: list[str]
    marks: str
    """The symbols in `_MARKS` of the statuses that occurred."""


class DesignCheck:
    """The constructor validates every scenario; only `run_pilot` fits anything."""

    def __init__(self, study: Study) -> None:
        self._planner = Planner(study)
        self.plan = self._planner.build_plan()

    def run_pilot(self, target_mcse: float) -> tuple[str, list[str]]:
        """Return the preview's text, and warnings about implausible scenarios and failed fits."""
        plan, count = self.plan, len(self.plan.scenarios)
        pilots = [
            _run_scenario_pilot(
                self._planner.build_scenario_spec(plan, s),
                plan.judge_by,
                min(_SCENARIO_TIME_BUDGET, _TOTAL_TIME_BUDGET / count),
            )
            for s in tqdm(range(count), unit=" scenarios", leave=False, disable=None, delay=2)
        ]
        warnings = [
            f"{plan.get_scenario_title(s)}: {warning}"
            for s, pilot in enumerate(pilots)
            for warning in _list_warnings(pilot)
        ]
        return _format_preview(plan, pilots, target_mcse), warnings


def _run_scenario_pilot(scenario: ScenarioSpec, judge_by: str, time_budget: float) -> PilotSummary:
    method_count = len(scenario.methods)
    # Skip partial dependence, as most replicates of a run do.
    scenario = replace(scenario, scoring=replace(scenario.scoring, grid=None))
    seconds: list[float] = []
    rows: list[dict[str, list]] = []
    # The first replicate also loads libraries, so it does not count towards the time.
    is_single_fit = scenario.source.sampling == "test_file"
    max_replicates = 2 if is_single_fit else _MAX_REPLICATES
    while _needs_more_replicates(seconds[1:], time_budget) and len(rows) < max_replicates:
        start_time = get_cpu_time()
        fit_indices = len(rows) * method_count + np.arange(method_count)
        rows.append(run_batch(Batch(scenario, fit_indices, math.inf)).columns)
        seconds.append(get_cpu_time() - start_time)
    population = summarise_population(scenario.source, time_budget / _SCENARIO_TIME_BUDGET)
    scores = np.array([row.get(METRIC + judge_by, [None] * method_count) for row in rows], float).T
    failures, marks = [], set()
    for m, method in enumerate(scenario.methods):
        for status, (mark, description) in _MARKS.items():
            if reasons := [row["message"][m] for row in rows if row["status"][m] == status]:
                counts = f"{len(reasons)} of {len(rows)} pilot fits"
                failures.append(f"{method.label} {description} in {counts}: {reasons[0]}")
                marks.add(mark)
    return PilotSummary(
        n_train=scenario.source.n_train,
        replicates=len(rows),
        population=population,
        events=population.event_fraction * scenario.source.n_train,
        seconds=float(np.mean(seconds[1:])),
        sd=math.nan if is_single_fit else float(np.fmax.reduce(estimate_mean(scores).sd)),
        failures=failures,
        marks="".join(sorted(marks)),
    )


def _needs_more_replicates(durations: list[float], time_budget: float) -> bool:
    replicate_count = len(durations) + 1
    if replicate_count < _MIN_REPLICATES:
        return sum(durations) < _SCENARIO_TIMEOUT
    return replicate_count < _MAX_REPLICATES and sum(durations) < time_budget


def _list_warnings(pilot: PilotSummary) -> list[str]:
    warnings, true_c = [], pilot.population.true_c
    if pilot.events < _MIN_EVENTS:
        warnings.append(f"a training set has only about {pilot.events:.1f} events")
    if true_c > _MAX_PLAUSIBLE_C:
        warnings.append(
            f"a true C of {true_c:.3f} is far above real data; check the effects' scale"
        )
    if true_c < _MIN_PLAUSIBLE_C:
        warnings.append(f"a true C of {true_c:.3f} is close to 0.5, so there is little to predict")
    return warnings + pilot.failures


def _format_preview(plan: Plan, pilots: list[PilotSummary], target_mcse: float) -> str:
    def format_value(value: float, format_spec: str) -> str:
        return "-" if math.isnan(value) else format(value, format_spec)

    table = pd.DataFrame(
        {
            "scenario": scenario.name,
            "n_train": pilot.n_train,
            "censoring": f"{pilot.population.censored_fraction:.1%}",
            "events": f"{pilot.events:.0f}",
            "rate": f"{pilot.population.event_rate:.3g}",
            "follow-up": format_significant(pilot.population.mean_follow_up, 3),
            "true C": format_value(pilot.population.true_c, ".3f"),
            "CPU time": _format_duration(pilot.seconds * scenario.replicates),
            "MCSE": format_value(pilot.sd / math.sqrt(scenario.replicates), ".4f") + pilot.marks,
            "needed": format_value(np.ceil((pilot.sd / target_mcse) ** 2), ",.0f"),
            "pilot": pilot.replicates,
        }
        for scenario, pilot in zip(plan.scenarios, pilots, strict=True)
    )
    cores = count_allocated_cores()
    total_seconds = float(plan.replicate_counts @ [pilot.seconds for pilot in pilots])
    metric_name = "C" if plan.judge_by == C_INDEX_METRIC else plan.judge_by
    lines = [
        f"{plan.name} is valid. Methods: {len(plan.methods)}; replicates: {plan.max_replicates:,}.",
        table.to_string(index=False),
        "rate: events per unit of person-time. follow-up: its mean.",
        f"MCSE: of the mean test {metric_name}, for the method that varies most in the pilot.",
        f"needed: replicates for an MCSE of {target_mcse:g} (--mcse sets another).",
        *(
            f"{mark}: some of the pilot's fits {description}; the warnings name the methods."
            for mark, description in _MARKS.values()
            if any(mark in pilot.marks for pilot in pilots)
        ),
        f"Expected run time: {_format_duration(total_seconds / cores)} "
        f"on {cores} core{'s' * (cores > 1)}.",
    ]
    if (
        min_replicates := min(pilot.replicates for pilot in pilots)
    ) < 20 and plan.max_replicates > 1:
        relative_error = 1 / math.sqrt(2 * (min_replicates - 1))
        lines.insert(
            -1,
            f"From a pilot of {min_replicates}, "
            f"an MCSE is itself uncertain by {relative_error:.0%}.",
        )
    if plan.max_replicates > 1 and any(s.facts.sampling != "independent" for s in plan.scenarios):
        lines.insert(
            -1, "Here MCSE is the noise of splitting one data set, not sampling precision."
        )
    return "\n".join([*lines, *_format_pilot_comparisons(plan)])


def _format_pilot_comparisons(plan: Plan) -> list[str]:
    """Return a table for each distinct learned population, comparing it with its pilot data."""
    learned = {str(s.facts.notes.get("beside_pilot")): s.facts.notes for s in plan.scenarios}
    lines = []
    for notes in (notes for notes in learned.values() if "beside_pilot" in notes):
        rows = [
            (name, f"{pilot:g}", f"{learned_value:g}")
            for name, pilot, learned_value in notes["beside_pilot"]
        ]
        header = f"Learned by {notes['truth']}", "pilot", "learned"
        lines += ["", *align_columns(list(map(list, zip(header, *rows, strict=True))))]
    return lines


def _format_duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds:.1f} s"
