"""Break-even analysis: the training size at which a method overtakes a reference method."""

import numpy as np
import pandas as pd
from scipy.special import boxcox, inv_boxcox

from nnsurv_sim.core.columns import BREAK_EVEN
from nnsurv_sim.core.data import Floats
from nnsurv_sim.results.plan import EstimatorOptions, Plan
from nnsurv_sim.results.statistics import Scores

BreakEvenEstimate = tuple[str, float, float, float, float, float]
"""(verdict, break_even_n, ci_low, ci_high, smallest_n, largest_n), as in break_even.csv."""

_NO_SIZES = (np.nan, np.nan, np.nan)
_DEFAULT_OPTIONS = EstimatorOptions()


def make_break_even_table(plan: Plan, scores: Scores) -> pd.DataFrame:
    """Return a row per level of the other factors, fitted method and reference.

    The table is empty unless n_train varies. Sizes at which either method is unreliable are
    ignored. A verdict rests on intervals that hold simultaneously for all scenarios, so that of two
    equal methods, one is declared ahead anywhere in at most 5% of studies.
    """
    sizes = np.array([scenario.facts.n_train for scenario in plan.scenarios])
    if "n_train" not in plan.factors or len(set(sizes)) < 2:
        return pd.DataFrame()
    other_factors = [name for name in plan.factors if name != "n_train"]
    curves: dict[tuple, list[int]] = {}
    for s, scenario in enumerate(plan.scenarios):
        curves.setdefault(tuple(scenario.factors[name] for name in other_factors), []).append(s)
    fitted = [m for m, method in enumerate(plan.methods) if method.family != "truth"]
    references = [r for r in map(plan.labels.index, plan.references) if r in fitted]
    is_reliable = scores.is_reliable
    comparison_count = len(sizes) if plan.estimator_options.adjust_break_even_verdicts else 1
    gains = {
        r: np.where(
            is_reliable & is_reliable[:, [r]],
            [*scores.estimate_gains(r), *scores.estimate_gains(r, comparison_count)[1:]],
            np.nan,
        )
        for r in references
    }
    max_power, rows = plan.estimator_options.max_box_cox_power, []
    for levels, scenario_indices in curves.items():
        scenario_indices.sort(key=lambda s: sizes[s])
        for m, r in ((m, r) for m in fitted for r in references if m != r):
            estimate = estimate_break_even(
                np.column_stack([sizes[scenario_indices], *gains[r][:, scenario_indices, m]]),
                max_power,
            )
            rows.append((*levels, plan.labels[m], plan.labels[r], *estimate, scores.metric.column))
    headings = [f"vary.{name}" if name in BREAK_EVEN else name for name in other_factors]
    table = pd.DataFrame(rows, columns=[*headings, *BREAK_EVEN])
    return table.astype({"smallest_n": "Int64", "largest_n": "Int64"})


def estimate_break_even(
    points: Floats, max_power: float = _DEFAULT_OPTIONS.max_box_cox_power
) -> BreakEvenEstimate:
    """Return the verdict and the break-even size with its confidence limits.

    `points` has rows (size, gain, lower limit, upper limit) in ascending order of size. Two more
    columns may hold simultaneous limits, which then decide the verdict. For `max_power`,
    see `EstimatorOptions.max_box_cox_power`.
    """
    columns = points[~np.isnan(points).any(axis=1)].T
    (sizes, gain, low, high), (verdict_low, verdict_high) = columns[:4], columns[-2:]
    if len(sizes) < 2:
        return _estimate_without_intervals(*points[~np.isnan(points[:, 1]), :2].T)
    if verdict_low[-1] > 0:
        verdict = "always" if (gain > 0).all() else "overtakes"
    elif (verdict_low > 0).any():
        verdict = "falls_behind" if verdict_high[-1] < 0 else "caught_up"
        return verdict, *_NO_SIZES, sizes[0], sizes[-1]
    elif gain[-1] <= 0:
        return "never", *_NO_SIZES, sizes[0], sizes[-1]
    else:
        verdict = "unclear"
    # The upper limit of the gain reaches zero first, so it gives the lower limit of the size.
    ci_low, ci_high = (
        _find_last_crossing(sizes, high, -max_power),
        _find_last_crossing(sizes, low, max_power),
    )
    return verdict, _find_last_crossing(sizes, gain, 0), ci_low, ci_high, sizes[0], sizes[-1]


def _estimate_without_intervals(sizes: Floats, gain: Floats) -> BreakEvenEstimate:
    if len(sizes) < 2:
        return "unclear", *_NO_SIZES, np.nan, np.nan
    return "unclear", _find_last_crossing(sizes, gain, 0), np.nan, np.nan, sizes[0], sizes[-1]


def _find_last_crossing(sizes: Floats, values: Floats, power: float) -> float:
    """Return the size after which `values` stay above zero, or NaN if it is outside `sizes`.

    `values` are interpolated linearly in the Box–Cox transform of size; `power` 0 is the logarithm.
    """
    nonpositive = np.flatnonzero(values <= 0)
    if not len(nonpositive) or nonpositive[-1] == len(sizes) - 1:
        return np.nan
    bracket = slice(nonpositive[-1], nonpositive[-1] + 2)
    crossing = np.interp(0, values[bracket], boxcox(sizes[bracket], power))
    return round(float(inv_boxcox(crossing, power)), 1)
