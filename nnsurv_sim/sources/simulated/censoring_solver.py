"""Solves for the scales of entry and censoring that give target proportions, and for the horizon.

Plain Monte Carlo would need a million patients to estimate a proportion to within 0.002. Randomised
quasi-Monte Carlo needs far fewer: it uses randomly shifted copies of Richtmyer's point set, as Genz
does for normal integrals, and the variance between shifts estimates the error. The sample is
doubled until the standard error is a small fraction of TOLERANCE.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
from scipy.special import ndtri

from nnsurv_sim.core.data import Bools, Floats
from nnsurv_sim.core.errors import SettingError, attribute_to_key
from nnsurv_sim.sources.base import compute_default_horizon
from nnsurv_sim.sources.parameters import Values
from nnsurv_sim.sources.simulated.censoring import Censoring, Events
from nnsurv_sim.sources.simulated.entry import MIN_OBSERVED_PROPORTION, DelayedEntry
from nnsurv_sim.sources.simulated.hazards import Hazards
from nnsurv_sim.sources.simulated.population import Population
from nnsurv_sim.sources.simulated.settings import PopulationSettings
from nnsurv_sim.sources.truth import (
    CauseDistributions,
    compute_event_free_survival,
    compute_first_events,
)

TOLERANCE = 0.002
_MAX_STANDARD_ERROR = 0.00035
_ROOT_TOLERANCE = 1e-5  # on the censoring proportion
_SHIFT_COUNT = 16
_BLOCK_SIZE = 1024  # points per shift
_MAX_BLOCKS = 128  # at this size, even plain Monte Carlo is precise enough
_MAX_TOTAL_VALUES, _MAX_CHUNK_VALUES = 2**28, 2**21  # points × dimensions, for wide data
_MIN_CHUNK_SIZE = 16
_MIN_EVENT_TIME = 1e-250
_MESH_PATIENT_COUNT = 200  # the sample on which the quadrature mesh is tested
_FOLLOW_UP_QUANTILE = 0.99


@dataclass(frozen=True)
class SolvedCensoring:
    scale: float
    """The scale of the censoring distribution; inf if there is none."""
    censored_proportion: float
    horizon: float
    follow_up: float
    """The 99th percentile of follow-up time, or the design's `horizon` if that is later."""
    entry: DelayedEntry | None = None
    observed_proportion: float = 1.0
    """The proportion that is event-free at entry."""
    exit_horizon: float | None = None
    """With entry, the default horizon on the time scale; `horizon` runs from entry."""


@dataclass(frozen=True)
class _QuasiRandomSample:
    """Arrays of shape (point_count, shift_count), and each block's event-time distributions."""

    event_time: Floats
    cause: Floats
    hazard_ratio: Floats
    unit_censoring_time: Floats
    distributions: Sequence[CauseDistributions]
    entry_time: Floats | None
    """If given, `event_time` runs from entry, and is not positive for a truncated patient."""

    @property
    def is_observed(self) -> Bools:
        return self.event_time > 0

    def compute_censored_proportions(self, censoring: Censoring, scale: float) -> Floats:
        """Return each shift's mean censoring probability, which is less noisy than indicators."""
        uncensored = censoring.compute_survival(self.event_time, scale, self.hazard_ratio)
        if self.entry_time is None:
            return 1 - uncensored.mean(axis=0)
        is_observed = self.is_observed
        return np.where(is_observed, 1 - uncensored, 0).mean(axis=0) / is_observed.mean()

    def compute_control_variate(self, censoring: Censoring, scale: float) -> Floats:
        """Return each shift's sampling error in the proportion that reaches a fixed stop."""
        stop = np.array([censoring.get_last_time(scale)])
        if np.isinf(stop[0]) or self.entry_time is not None:
            return np.zeros(_SHIFT_COUNT)
        expected = np.reshape(
            [compute_event_free_survival(causes, stop) for causes in self.distributions],
            (-1, _SHIFT_COUNT),
        )
        uncensored_probability = censoring.compute_survival(stop, scale, self.hazard_ratio)
        return np.mean(uncensored_probability * ((self.event_time > stop) - expected), axis=0)


_SampleFactory = Callable[[Censoring, DelayedEntry | None, float], Iterator[_QuasiRandomSample]]


def solve_censoring(
    settings: PopulationSettings, population: Population, hazards: Hazards, rng: np.random.Generator
) -> SolvedCensoring:
    """Solve the censoring scale, and fit the mesh of `hazards` to the resulting follow-up."""
    with attribute_to_key("censoring"):
        settings.censoring.get_target_proportion(settings.n_train)
    normals = population.draw_validation_normals(rng)
    values, patient_count = population.compute_values(normals), normals.shape[1]
    if hazards.uses_time:
        hazards.split_at_shared_discontinuities(values, patient_count)
    _validate_extreme_patients(
        settings, hazards.build_distributions(values, patient_count), values, patient_count
    )
    dependencies = population.select_dependencies(settings.find_outcome_variables())
    coordinate_count = dependencies.dimensions + 1 + len([*settings.iter_causes()])
    shifts = rng.random((coordinate_count + bool(settings.entry), 1, _SHIFT_COUNT))
    iter_samples = partial(_iter_doubling_samples, dependencies, hazards, shifts)
    solved = _solve_population(settings, iter_samples)
    mesh_count = min(_MESH_PATIENT_COUNT, patient_count)
    mesh_values = population.compute_values(normals[:, :mesh_count]) if hazards.uses_time else {}
    if mesh_values and hazards.fit_mesh(mesh_values, mesh_count, solved.follow_up):
        solved = _solve_population(settings, iter_samples)
    return solved


def _solve_to_precision(
    censoring: Censoring, target: float | None, samples: Iterator[_QuasiRandomSample]
) -> tuple[float, float, _QuasiRandomSample]:
    """Return the scale, the proportion that it censors, and the sample that was large enough."""
    for sample in samples:
        scale = (
            censoring.get_specified_scale()
            if target is None
            else _solve_scale(sample, censoring, target)
        )
        control_variate = sample.compute_control_variate(censoring, scale)
        if target and control_variate.any():
            scale = _solve_scale(sample, censoring, target + control_variate.mean())
        proportions = sample.compute_censored_proportions(censoring, scale) - control_variate
        # Type II censoring is exact in each sample, and a given scale needs no solving.
        is_exact = target is None or isinstance(censoring, Events)
        if is_exact or proportions.std(ddof=1) / np.sqrt(_SHIFT_COUNT) <= _MAX_STANDARD_ERROR:
            break
    return scale, float(proportions.mean()), sample


def _solve_entry(settings: PopulationSettings, iter_samples: _SampleFactory) -> DelayedEntry | None:
    """A patient is observed if the entry time, taken as a censoring time, censors the event."""
    if (entry := settings.entry) is None:
        return None
    scale, truncated = entry.get_specified_scale(), entry.get_target_proportion(settings.n_train)
    if truncated is not None:
        if not 0 < truncated <= 1 - MIN_OBSERVED_PROPORTION:
            cause = f"should be above 0 and at most {1 - MIN_OBSERVED_PROPORTION:g}"
            raise SettingError(cause, "entry", "proportion")
        samples = iter_samples(entry, None, np.inf)
        scale, observed, _ = _solve_to_precision(entry, 1 - truncated, samples)
        if observed > 1 - truncated + TOLERANCE / 2:
            cause = f"cannot be reached: at most {1 - observed:.1%} have an event before entry"
            raise SettingError(cause, "entry", "proportion")
    return DelayedEntry(entry, scale, settings.round_times)


def _solve_population(
    settings: PopulationSettings, iter_samples: _SampleFactory
) -> SolvedCensoring:
    censoring, entry = settings.censoring, _solve_entry(settings, iter_samples)
    target = censoring.get_target_proportion(settings.n_train)
    until = censoring.get_last_time(censoring.get_specified_scale() if target is None else np.inf)
    scale, censored, sample = _solve_to_precision(
        censoring, target, iter_samples(censoring, entry, until)
    )
    if target is not None and censored > target + TOLERANCE / 2:
        raise _make_unreachable_error(censoring, target, censored)
    censoring_time = np.minimum(scale * sample.unit_censoring_time, censoring.end)
    is_observed = sample.is_observed
    follow_up = np.minimum(sample.event_time, censoring_time)[is_observed]
    if entry and censoring.runs_from_origin:
        censored = float(np.mean(sample.event_time[is_observed] > follow_up))
    if np.isinf(follow_up).any():
        raise SettingError(
            f"{np.isinf(follow_up).mean():.2%} of the patients never have the event and nothing "
            "censors them; give an end_time, or more censoring",
            "censoring",
        )
    observed_causes = sample.cause[(sample.event_time <= censoring_time) & is_observed]
    for cause, (key, _) in enumerate(settings.iter_causes(), 1):
        if settings.competing and cause not in observed_causes:
            message = f"this cause occurs in none of {follow_up.size:,} patients' follow-up"
            raise SettingError(
                message, *key or ["log_hazard" if settings.log_hazard else "log_time"]
            )
    entry_time = 0.0 if sample.entry_time is None else sample.entry_time[is_observed]
    exit_time = entry_time + np.maximum(follow_up, settings.fixed_horizon or 0)
    end = float(np.quantile(exit_time if entry else follow_up, _FOLLOW_UP_QUANTILE))
    horizon = compute_default_horizon(follow_up)
    if settings.horizon == "median":
        horizon = float(np.median(follow_up))
    solved = SolvedCensoring(scale, censored, horizon, max(end, settings.fixed_horizon or 0))
    if entry is None:
        return solved
    return replace(
        solved,
        entry=entry,
        observed_proportion=float(is_observed.mean()),
        exit_horizon=compute_default_horizon(entry_time + follow_up),
    )


def _validate_extreme_patients(
    settings: PopulationSettings,
    distributions: CauseDistributions,
    values: Values,
    patient_count: int,
) -> None:
    settings.censoring.compute_hazard_ratio(values)
    if settings.entry:
        DelayedEntry(settings.entry, 1.0, None).compute_times(values, np.ones(patient_count))
    for (key, model), distribution in zip(settings.iter_causes(), distributions, strict=True):
        with attribute_to_key(*key):
            if not np.all(
                distribution.invert_cumulative_hazard(np.ones(patient_count), _MIN_EVENT_TIME)
                > _MIN_EVENT_TIME
            ):
                raise SettingError(
                    "the hazard overflows: some patients would have the event at time 0"
                    + "; log(t) can do that, and log(1 + t) cannot" * model.uses_time,
                    "log_hazard" if model.log_hazard else "log_time",
                )


def _iter_doubling_samples(
    population: Population,
    hazards: Hazards,
    shifts: Floats,
    censoring: Censoring,
    entry: DelayedEntry | None,
    until: float,
) -> Iterator[_QuasiRandomSample]:
    """Yield nested samples, each twice the size of the previous one.

    A point's coordinates give, in order: the Exp(1) draw of the event, the covariates' normals, the
    Exp(1) draw of censoring, those of any competing causes, and that of entry. An event more than
    `until` after entry may be returned as inf.
    """
    generators = _compute_richtmyer_generators(len(shifts))[:, None, None]
    censoring_index = population.dimensions + 1
    max_size, chunk_size = (
        2 ** int(np.log2(max(limit // shifts.size, _MIN_CHUNK_SIZE)))
        for limit in (_MAX_TOTAL_VALUES, _MAX_CHUNK_VALUES)
    )
    max_size, chunk_size = min(max_size, _MAX_BLOCKS * _BLOCK_SIZE), min(chunk_size, _BLOCK_SIZE)
    chunks, distributions = [], []
    for size in range(chunk_size, max_size + 1, chunk_size):
        points = generators * (np.arange(size - chunk_size, size)[:, None] + _BLOCK_SIZE) + shifts
        # The tent transform makes the integrand periodic, which speeds up convergence.
        uniform = np.abs(2 * (points - np.floor(points)) - 1).reshape(len(shifts), -1)
        uniform = np.clip(uniform, 1e-15, 1 - 1e-15, out=uniform)
        values = population.compute_values(ndtri(uniform[1:censoring_index]))
        distributions.append(hazards.build_distributions(values, uniform.shape[1]))
        exponential_draws = -np.log(np.delete(uniform, np.s_[1 : censoring_index + 1], axis=0))
        start = entry.compute_times(values, exponential_draws[-1]) if entry else 0.0
        uncensored = compute_first_events(distributions[-1], exponential_draws, start + until)
        ratio = censoring.compute_hazard_ratio(values)
        unit_time = censoring.invert_unit_hazard(-np.log(uniform[censoring_index]) / ratio)
        time = np.maximum(uncensored.time - start, 0)
        if entry and censoring.runs_from_origin:
            scale = censoring.get_specified_scale()
            unit_time = (np.minimum(scale * unit_time, censoring.end) - start) / scale
            time[unit_time <= 0] = 0
        chunks.append(np.broadcast_arrays(time, uncensored.cause, ratio, unit_time, start))
        if size.bit_count() == 1 and size >= min(_BLOCK_SIZE, max_size):
            time, cause, ratio, unit_time, starts = np.hstack(chunks).reshape(5, -1, _SHIFT_COUNT)
            if (observed := np.mean(time > 0)) < MIN_OBSERVED_PROPORTION / 2:
                raise SettingError(
                    f"only {observed:.2%} of the patients are event-free at entry; "
                    f"at least {MIN_OBSERVED_PROPORTION:.0%} should be",
                    "entry",
                )
            yield _QuasiRandomSample(
                time, cause, ratio, unit_time, tuple(distributions), starts if entry else None
            )


@cache
def _compute_richtmyer_generators(count: int) -> Floats:
    """Return the fractional parts of the square roots of the first `count` primes."""
    is_prime = np.arange(20 * count) > 1  # enough for any count below 10 million
    for factor in range(2, int(len(is_prime) ** 0.5) + 1):
        is_prime[factor * factor :: factor] = False
    return np.sqrt(np.flatnonzero(is_prime)[:count]) % 1


def _solve_scale(sample: _QuasiRandomSample, censoring: Censoring, target: float) -> float:
    """Return the scale that censors the proportion `target`; inf if it is reached without one."""
    if sample.compute_censored_proportions(censoring, np.inf).mean() >= target:
        return np.inf

    def compute_excess(log_scale: float) -> float:
        return sample.compute_censored_proportions(censoring, np.exp(log_scale)).mean() - target

    # A patient is censored if the scale is below this ratio, so its quantile is a good start.
    times = np.where(sample.event_time > censoring.end, np.inf, sample.event_time)
    ratios = (times / sample.unit_censoring_time)[sample.is_observed]
    start = np.clip(np.log(np.quantile(ratios, max(1 - target, 0), method="lower")), -600, 600)
    for radius in (0.1, 10, 1000):
        low, high = max(start - radius, -700), min(start + radius, 700)
        if compute_excess(low) > 0 >= compute_excess(high):
            return float(np.exp(_find_root(compute_excess, low, high)))
    raise SettingError(f"no scale censors {target:g} of these patients", "censoring")


def _find_root(function: Callable[[float], float], low: float, high: float) -> float:
    """Find a root between `low` and `high`, by the Illinois variant of false position.

    The last iterate determines every censoring time. Another solver, such as scipy's, stops
    elsewhere within the tolerance, which changes the results of existing designs.
    """
    previous, current = low, high
    previous_value, current_value = function(low), function(high)
    for _ in range(200):
        root = current - current_value * (current - previous) / (current_value - previous_value)
        value = function(root)
        if (value > 0) != (current_value > 0):
            previous, previous_value = current, current_value
        else:
            previous_value /= 2
        if abs(value) <= _ROOT_TOLERANCE or abs(root - previous) <= 1e-12:
            break
        current, current_value = root, value
    return root


def _make_unreachable_error(
    censoring: Censoring, target: float, min_proportion: float
) -> SettingError:
    cause = (
        f"are still at risk at end_time {censoring.end_time:g}"
        if censoring.end_time
        else "never have the event"
    )
    return SettingError(
        f"a proportion of {target:g} cannot be reached, because {min_proportion:.1%} of the "
        f"patients {cause}; the reachable range is {min_proportion:.3f} to 1",
        "censoring",
        "proportion",
    )
