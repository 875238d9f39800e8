"""The distribution of residuals that are known only to lie in intervals (lower, upper].

Turnbull's self-consistency algorithm, on a histogram: each event is spread over the bins of its
interval in proportion to the current estimate, and the next estimate is Kaplan–Meier's of these
fractional events. It starts from a logistic density and stops early, so the estimate stays smooth
where the intervals do not identify it.
"""

import numpy as np

from nnsurv_sim.core.data import Floats
from nnsurv_sim.core.nonparametric import StepFunction

BIN_COUNT, ITERATION_COUNT, STEPS_PER_BIN = 160, 15, 8
MIN_MASS = 1e-10
PADDING = 1.0  # beyond the finite bounds, in SDs of log time


class IntervalResiduals:
    def __init__(self, lower: Floats, upper: Floats) -> None:
        """`upper` is infinite for a censored patient, and `lower` may be minus infinity."""
        self._lower, self._upper = lower, upper
        bounds = np.concatenate([lower, upper])
        finite = bounds[np.isfinite(bounds)]
        self._edges = np.linspace(finite.min() - PADDING, finite.max() + PADDING, BIN_COUNT + 1)
        self._centres = (self._edges[:-1] + self._edges[1:]) / 2
        positions = (bounds - self._edges[0]) / (self._edges[1] - self._edges[0])
        start, stop = np.split(positions.clip(0, BIN_COUNT).round().astype(int), 2)
        self._start = np.minimum(start, BIN_COUNT - 1)
        self._stop = np.maximum(stop, self._start + 1)
        self._masses = self._estimate_masses(finite.mean(), max(finite.std(), PADDING / 2))

    def _estimate_masses(self, centre: float, scale: float) -> Floats:
        size, is_event = BIN_COUNT + 1, np.isfinite(self._upper)
        codes, counts = np.unique((self._start * size + self._stop)[is_event], return_counts=True)
        start, stop = np.divmod(codes, size)
        # A censored patient was last at risk in the bin before the start of their interval.
        censored_counts = np.bincount(self._start[~is_event], minlength=size)[1:]
        last_bin = max(self._start.max(), stop.max() - 1)
        masses = np.cosh((self._centres - centre) / scale) ** -2 + MIN_MASS
        for _ in range(ITERATION_COUNT):
            cumulative = np.append(0, masses.cumsum())
            weights = counts / (cumulative[stop] - cumulative[start])
            changes = np.bincount(start, weights, size) - np.bincount(stop, weights, size)
            event_counts = np.maximum(masses * changes.cumsum()[:-1], 0)
            at_risk = (event_counts + censored_counts)[::-1].cumsum()[::-1]
            hazards = event_counts / (at_risk + MIN_MASS)
            hazards[last_bin] = 1  # as the largest residual counts as an event
            masses = hazards * np.append(1, (1 - hazards[:-1]).cumprod()) + MIN_MASS
        return masses / masses.sum()

    def compute_moments(self) -> tuple[Floats, Floats]:
        """Return the mean and variance of each patient's residual, given its interval."""
        moments = self._masses * self._centres ** np.arange(3)[:, None]
        cumulative = np.column_stack([np.zeros(3), moments.cumsum(axis=1)])
        total, first, second = cumulative[:, self._stop] - cumulative[:, self._start]
        mean = first / total
        return mean.clip(self._lower, self._upper), np.maximum(second / total - mean**2, 0)

    def compute_survival(self) -> StepFunction:
        """Return P(residual > r), with each bin's mass spread evenly over STEPS_PER_BIN steps."""
        edges = np.linspace(self._edges[0], self._edges[-1], BIN_COUNT * STEPS_PER_BIN + 1)
        survival = np.interp(edges, self._edges, 1 - np.append(0, self._masses.cumsum()))
        return StepFunction((edges[:-1] + edges[1:]) / 2, survival.clip(0, 1))
