"""Event times under time-varying effects, by adaptive quadrature and inversion of the hazard.

The hazard is integrated over log time, where a power of t is smooth and the unit of time does not
matter. On each panel of a mesh it is replaced by its Chebyshev interpolant. Each patient's panel is
split at that patient's discontinuities, and bisected until the interpolant converges.
"""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev, polynomial

from nnsurv_sim.core.data import Floats, Ints
from nnsurv_sim.core.errors import SettingError
from nnsurv_sim.core.expressions import Expression
from nnsurv_sim.kernels.polynomials import solve_increasing_polynomials
from nnsurv_sim.sources.parameters import (
    Constraint,
    Values,
    evaluate_parameter,
    find_variable_names,
)
from nnsurv_sim.sources.simulated.baselines import Baseline

TOLERANCE, HAZARD_OFFSET = 1e-6, 1.0
"""An interpolant's last two terms must be within TOLERANCE * (its integral + HAZARD_OFFSET)."""

# In log time. An event time after the last edge (t = 1e30) is treated as infinite.
_DEFAULT_EDGES = np.array(
    [-690, -170, -45, -26, -15, -9, -5.5, *np.arange(-3.5, 12), 14, 18, 30, 69.0]
)
_UNDERFLOW_HAZARD = 750.0  # a cumulative hazard at which survival is exactly 0 in floating point
_MERGE_TOLERANCE = TOLERANCE / 2
_MIN_LOG_RATE, _MAX_LOG_RATE = -700, 50
_CHUNK_SIZE = 4096
_MAX_INTERVALS = 500_000
_MAX_SHARED_DISCONTINUITIES, _SCAN_TIMES = 2_000, np.exp(np.arange(-12, 12, 2e-4))
_NOT_NAN = Constraint("a number", lambda x: ~np.isnan(x))

# The outer nodes are within 1e-10 of the endpoints, so any interior discontinuity is detected.
_DEGREE = 10
_POINTS = -np.cos(np.pi * np.arange(_DEGREE + 1) / _DEGREE) * (1 - 1e-10)
_NODES = (1 + _POINTS[:, None]) / 2
_TO_SERIES = np.linalg.inv(chebyshev.chebvander(_POINTS, _DEGREE))
_TO_INTEGRAL = chebyshev.chebint(_TO_SERIES, lbnd=-1) / 2
"""Maps the rates at the nodes to the Chebyshev series of their antiderivative on [0, 1]."""
_TOTAL_AND_TAIL = np.vstack([_TO_INTEGRAL.sum(axis=0), _TO_SERIES[-2:]])
_TO_POWERS = np.linalg.solve(
    polynomial.polyvander(chebyshev.chebpts2(_DEGREE + 2), _DEGREE + 1),
    chebyshev.chebvander(chebyshev.chebpts2(_DEGREE + 2), _DEGREE + 1) @ _TO_INTEGRAL,
)
"""`_TO_INTEGRAL` in the monomial basis, which is faster to evaluate."""


@dataclass(frozen=True, eq=False)
class Mesh:
    """The edges of the quadrature panels, in log time."""

    edges: Floats = field(default_factory=lambda: _DEFAULT_EDGES)

    def split_at(self, times: Floats) -> "Mesh":
        return Mesh(
            np.union1d(self.edges, np.log(times).clip(_DEFAULT_EDGES[0], _DEFAULT_EDGES[-1]))
        )

    def coarsen(self, shift: float) -> "Mesh":
        """Return a mesh with panels twice as wide, offset by `shift` panels."""
        indices = np.arange(len(self.edges))
        inner = np.interp(indices[::2] + shift, indices, self.edges)
        return Mesh(np.union1d(self.edges[[0, -1]], inner))


class _Intervals(NamedTuple):
    """Intervals of log time on each of which one patient's interpolant has converged."""

    patient_index: Ints
    low: Floats
    width: Floats
    rates: Floats
    """Shape (node_count, interval_count)."""
    hazard: Floats

    def select(self, selector: np.ndarray) -> "_Intervals":
        indices = np.flatnonzero(selector) if selector.dtype == bool else selector
        fields: list[np.ndarray] = [part.take(indices, axis=-1) for part in self]
        return _Intervals(*fields)


def _concatenate_intervals(intervals: list[_Intervals]) -> _Intervals:
    if len(intervals) == 1:
        return intervals[0]
    return _Intervals(*(np.concatenate(parts, axis=-1) for parts in zip(*intervals, strict=True)))


class TimeVaryingEffects:
    """h(t | x) = h0(t | x) exp(log_hazard(x, t))."""

    def __init__(
        self,
        log_hazard: Expression,
        baseline: Baseline,
        values: Values,
        patient_count: int,
        mesh: Mesh,
    ) -> None:
        self._log_hazard, self._baseline, self._patient_count = log_hazard, baseline, patient_count
        self._values = {name: values[name] for name in log_hazard.names if name != "t"}
        self._effect, partial_results = log_hazard.evaluate_partially("t", values)
        self._inputs = partial_results | {
            name: values[name] for name in find_variable_names(baseline)
        }
        self._shared_baseline = None
        if not any(np.ndim(values[name]) for name in find_variable_names(baseline)):
            self._shared_baseline = baseline.compute_level_and_shape(values)
        self._edges, self._log_discontinuities = mesh.edges, self._find_patient_discontinuities()

    def get_linear_predictor(self) -> None:
        return None

    def invert_cumulative_hazard(
        self, cumulative_hazard: Floats, until: Floats | float = np.inf
    ) -> Floats:
        times, remaining_hazard = np.full(self._patient_count, np.inf), cumulative_hazard.copy()
        log_until = np.broadcast_to(np.log(until), self._patient_count)
        for at_risk in self._split_patients():
            # Integrate panel by panel until each patient reaches `cumulative_hazard`.
            final_intervals = []
            for low, high in pairwise(self._edges.tolist()):
                if not (at_risk := at_risk[log_until[at_risk] > low]).size:
                    break
                intervals, hazard = self._integrate_hazard(at_risk, low, high)
                has_event = hazard >= remaining_hazard[at_risk]
                if has_event.any():
                    final = intervals.select(has_event[intervals.patient_index])
                    final_intervals.append(
                        final._replace(patient_index=at_risk[final.patient_index])
                    )
                    at_risk, hazard = at_risk[~has_event], hazard[~has_event]
                remaining_hazard[at_risk] -= hazard
            if final_intervals:
                patients, log_time = _solve_log_times(
                    _concatenate_intervals(final_intervals), remaining_hazard
                )
                times[patients] = np.exp(log_time)
        return times

    def compute_survival(self, times: Floats) -> Floats:
        log_times = np.clip(np.log(times), _DEFAULT_EDGES[0], _DEFAULT_EDGES[-1])
        edges = np.union1d(
            log_times, self._edges[self._edges <= log_times.max(initial=_DEFAULT_EDGES[0])]
        )
        cumulative = np.zeros((len(times), self._patient_count))
        for patients in self._split_patients():
            accumulated = np.zeros(len(patients))
            for low, high in pairwise(edges.tolist()):
                (at_risk,) = np.nonzero(accumulated < _UNDERFLOW_HAZARD)
                accumulated[at_risk] += self._integrate_hazard(patients[at_risk], low, high)[1]
                cumulative[log_times == high, patients[0] : patients[-1] + 1] = accumulated
        return np.exp(-cumulative)

    def find_required_edges(self, until: float) -> Floats:
        """Return the edges, without those before `until` that improve neither accuracy nor cost."""
        patients, edges = np.arange(self._patient_count), self._edges.tolist()
        required_edges, (intervals, accumulated) = (
            edges[:1],
            self._integrate_hazard(patients, *edges[:2]),
        )
        for low, high in pairwise(edges[1:]):
            if high > np.log(until):
                return np.union1d(required_edges, self._edges[self._edges >= low])
            next_intervals, hazard = self._integrate_hazard(patients, low, high)
            merged, merged_hazard = self._integrate_hazard(patients, required_edges[-1], high)
            adds_no_intervals = len(merged.patient_index) <= max(
                len(intervals.patient_index), len(next_intervals.patient_index)
            )
            if adds_no_intervals and np.allclose(
                merged_hazard, accumulated + hazard, _MERGE_TOLERANCE, _MERGE_TOLERANCE
            ):
                intervals, accumulated = merged, merged_hazard
            else:
                required_edges.append(low)
                intervals, accumulated = next_intervals, hazard
        return np.append(required_edges, edges[-1])

    def find_shared_discontinuities(self) -> Floats:
        """Return the earliest discontinuities of the baseline and of comparisons in t alone."""
        masked_inputs = {name: np.nan for name, value in self._inputs.items() if np.ndim(value)}

        def compute_differences(times: Floats) -> list[Floats]:
            differences: list[Floats] = []
            self._effect.evaluate({**self._inputs, **masked_inputs, "t": times}, differences)
            return [np.broadcast_to(difference, len(times)) for difference in differences]

        discontinuities = [np.array(self._baseline.get_discontinuities())]
        for k, difference in enumerate(compute_differences(_SCAN_TIMES)):
            sign_changes = np.flatnonzero(difference[:-1] * difference[1:] < 0)[
                :_MAX_SHARED_DISCONTINUITIES
            ]
            low, high = _SCAN_TIMES[sign_changes], _SCAN_TIMES[sign_changes + 1]
            for _ in range(45):  # bisection, because the difference may be discontinuous
                middle = (low + high) / 2
                is_before = compute_differences(middle)[k] * difference[sign_changes] > 0
                low, high = np.where(is_before, middle, low), np.where(is_before, high, middle)
            discontinuities.append(high)
        return np.concatenate(discontinuities)

    def _split_patients(self) -> list[Ints]:
        return np.array_split(
            np.arange(self._patient_count), -(-self._patient_count // _CHUNK_SIZE)
        )

    def _find_patient_discontinuities(self) -> Floats:
        """Return log times of shape (discontinuity_count, patient_count).

        Quadrature alone could miss a short time window. A comparison changes value where the
        difference of its operands is zero. That root is exact if the difference is linear in t;
        otherwise it is only a redundant split point.
        """
        at_one: list[Floats] = []
        at_two: list[Floats] = []
        self._effect.evaluate({**self._inputs, "t": 1.0}, at_one)
        if not at_one:
            return np.empty((0, self._patient_count))
        self._effect.evaluate({**self._inputs, "t": 2.0}, at_two)
        roots = [1 - a / (b - a) for a, b in zip(at_one, at_two, strict=True) if np.any(a != b)]
        log_roots = np.log(
            np.reshape([time for time in roots if np.ndim(time)], (-1, self._patient_count))
        )
        return np.sort(np.nan_to_num(log_roots, nan=_DEFAULT_EDGES[0]), axis=0)

    def _integrate_hazard(
        self, patients: Ints, start: float, stop: float
    ) -> tuple[_Intervals, Floats]:
        """Return the intervals between two log times, and each patient's hazard integral."""
        patient_count = len(patients)
        patient_index, low, width = (
            np.arange(patient_count),
            np.full(patient_count, start),
            np.full(patient_count, stop - start),
        )
        # Shared by all patients, so that subexpressions in t alone are evaluated once.
        nodes = start + (stop - start) * _NODES
        if len(self._log_discontinuities):
            cuts = np.vstack(
                [low, np.clip(self._log_discontinuities[:, patients], start, stop), low + width]
            )
            interval, patient_index = np.nonzero(widths := cuts[1:] - cuts[:-1])
            low, width = cuts[interval, patient_index], widths[interval, patient_index]
            nodes = low + width * _NODES
        accepted: list[_Intervals] = []
        while True:
            rates = self._compute_log_time_rates(patients[patient_index], nodes)
            sums = np.einsum("kj,jn->kn", _TOTAL_AND_TAIL, rates) * width
            hazard, tail = sums[0], np.abs(sums[1:])
            converged = tail[0] + tail[1] <= TOLERANCE * (HAZARD_OFFSET + hazard)
            intervals = _Intervals(patient_index, low, width, rates, hazard)
            if converged.all() or (converged := converged | (hazard > 1e9) | (width < 1e-12)).all():
                intervals = _concatenate_intervals([*accepted, intervals])
                return intervals, np.asarray(
                    np.bincount(intervals.patient_index, intervals.hazard, patient_count), float
                )
            accepted.append(intervals.select(converged))
            patient_index, low, width = (
                patient_index[~converged],
                low[~converged],
                width[~converged] / 2,
            )
            patient_index, low = (
                np.concatenate([patient_index, patient_index]),
                np.concatenate([low, low + width]),
            )
            width = np.concatenate([width, width])
            if (
                sum(len(part.patient_index) for part in accepted) + patient_index.size
                > _MAX_INTERVALS
            ):
                raise SettingError(
                    f"changes too quickly to be integrated near t = {np.exp(low[0]):.3g}; if "
                    "that is after follow-up, keep the effect constant there: sin(min(t, 20))",
                    "log_hazard",
                )
            nodes = low + width * _NODES

    def _compute_log_time_rates(self, patients: Ints, log_time: Floats) -> Floats:
        values = _select_patient_values(patients, self._inputs) | {"t": np.exp(log_time)}
        level, baseline_shape = self._shared_baseline or self._baseline.compute_level_and_shape(
            values
        )
        effect = self._effect.evaluate(values)
        log_rate = effect + (
            level + baseline_shape.compute_log_derivative(values["t"], log_time) + log_time
        )
        if not _MIN_LOG_RATE <= log_rate.min() <= log_rate.max() <= _MAX_LOG_RATE:
            if np.isnan(effect.max()):  # raise the error that quotes the original expression
                values |= _select_patient_values(patients, self._values)
                evaluate_parameter(self._log_hazard, values, _NOT_NAN, "log_hazard")
            # Bounded so that sums stay finite. At e^50 the event is immediate in any case. Where
            # the baseline is 0, an infinite effect gives NaN, which fmax turns into no hazard.
            log_rate = np.minimum(np.fmax(log_rate, _MIN_LOG_RATE), _MAX_LOG_RATE)
        rate = np.exp(log_rate, out=log_rate)
        shape = (len(_NODES), len(patients))
        return rate if rate.shape == shape else np.broadcast_to(rate, shape)


def _solve_log_times(intervals: _Intervals, remaining_hazard: Floats) -> tuple[Ints, Floats]:
    """Return the patients, and the log time at which each accumulates `remaining_hazard`."""
    counts = np.bincount(intervals.patient_index)
    patients = np.flatnonzero(counts)
    order, ends = np.lexsort((intervals.low, intervals.patient_index)), counts[patients].cumsum()
    index, residual, hazard = (
        ends - counts[patients],
        remaining_hazard[patients],
        intervals.hazard[order],
    )
    while (is_later := (residual > hazard[index]) & (index < ends - 1)).any():
        residual[is_later] -= hazard[index[is_later]]
        index += is_later
    last = intervals.select(order[index])
    series = np.einsum("kj,jn->kn", _TO_POWERS, last.rates) * (last.width / last.hazard)
    fraction = np.minimum(residual / last.hazard, 1)
    solve_increasing_polynomials(
        point := _estimate_initial_roots(series, fraction), series, fraction
    )
    return patients, last.low + last.width * (point + 1) / 2


def _estimate_initial_roots(series: Floats, fraction: Floats) -> Floats:
    """Return starting values, exact for a power of t, whose rate is exponential in log time."""
    first_half = series[0].clip(1e-9, 1 - 1e-9)
    growth = np.log(1 / first_half - 1)
    return np.nan_to_num(np.log1p(fraction * np.expm1(2 * growth)) / growth - 1).clip(-1, 1)


def _select_patient_values(patients: Ints, values: Values) -> dict[str, Floats]:
    return {name: x[patients] if np.ndim(x) else x for name, x in values.items()}
