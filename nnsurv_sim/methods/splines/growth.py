"""Growth of a spline model: finer curves and higher-order products, while the data support them.

A grown term is a product of up to MAX_ORDER ramps of different covariates. Each pass multiplies
every parent by every ramp, shortlists these products by score tests on binned inputs, and selects
from the shortlist one at a time by Bayes factor. The parents are 1, the inputs and their pairs, and
the terms selected so far, whole or less one ramp. So knots and orders grow only where they pay, as
in Friedman's MARS. The constants were chosen on drawn designs.
"""

from itertools import combinations
from math import log
from typing import NamedTuple

import numpy as np

from nnsurv_sim.core.data import Floats
from nnsurv_sim.kernels.empirical_bayes import Posterior
from nnsurv_sim.kernels.linalg import Array
from nnsurv_sim.methods.splines.ramps import Ramp, RampDictionary, Term, evaluate_terms
from nnsurv_sim.methods.splines.selection import TREND_VARIANCE_RATIO, Selection
from nnsurv_sim.methods.tuning.forward_selection import linearise_objective, select_forward
from nnsurv_sim.methods.tuning.marginal_likelihood import make_features_with_intercept
from nnsurv_sim.methods.tuning.screening import LinearStart, select_growth_inputs

# An input has about event_count^BIN_EXPONENT bins: a power of 2 within these limits.
BIN_EXPONENT, MIN_LEVELS, MAX_LEVELS = 0.45, 3, 7
# Minus the log prior odds of a term is a sum over its ramps, of ORDER_COST · log(input count) and
# LEVEL_COST · level. Once terms have been selected, a parent costs at most log(parent count).
ORDER_COST, LEVEL_COST = 0.8, 0.3
# Initial prior variance of a term scaled to SD 1. MacKay's update then adapts every column's
# variance, with a hyperprior of this many degrees of freedom at this fraction of its last value.
TERM_VARIANCE, PRIOR_WEIGHT, PRIOR_FRACTION = 0.015, 0.1, 0.1
MIN_TERM_SD = 0.1  # a rarer term is not scaled up further

# Bounds on cost. Pairs are parents in every PAIR_PERIOD-th pass. MAX_CELLS limits the terms, and
# the parents or candidates evaluated together, times the patients.
MAX_ORDER, MAX_PASSES, MAX_TERMS, MAX_TERMS_PER_PASS = 4, 12, 400, 40
MAX_PARENTS, MAX_PAIR_INPUTS, PAIR_PERIOD, SHORTLIST_SIZE = 300, 24, 4, 125
MAX_CELLS = 40_000_000


class GrownModel(NamedTuple):
    terms: list[Term]
    columns: Array
    """Those of `terms`, then those of the selection."""
    variances: Floats
    """Prior variances, one row per output: those of `columns`, then those of the inputs."""
    posterior: Posterior


def grow_terms(start: LinearStart, selection: Selection, source_columns: list[int]) -> GrownModel:
    """Add terms to `selection` until a pass finds none. Advances `start.irls`.

    `source_columns` gives each input's covariate. Inputs from one covariate form no product.
    """
    irls, objective = start.irls, start.irls.objective
    search = _TermSearch(start, source_columns)
    design = make_features_with_intercept(np.concatenate([selection.columns, start.features]))
    variances, posterior = selection.variances, selection.posterior
    output_ratios = np.array([[1.0]] + [[TREND_VARIANCE_RATIO]] * (len(variances) - 1))
    terms: list[Term] = []
    for pass_index in range(MAX_PASSES):
        irls.update_derivatives()
        gradient, hessian_diagonal = irls.gradient[0], irls.hessian_diagonal[0]
        root_weight, residual = linearise_objective(gradient, hessian_diagonal)
        root_weight[objective.patient_count :] = 0
        test_gradient = objective.get_score_test_gradient(gradient, hessian_diagonal)
        test_residual = linearise_objective(test_gradient, hessian_diagonal)[1]
        parents = search.list_parents(terms, include_pairs=pass_index % PAIR_PERIOD == 0)
        costs = search.shortlist_terms(parents, terms, root_weight, test_residual)
        if not costs:
            break
        shortlist = list(costs)
        candidates = evaluate_terms(shortlist, search.features)
        weighted = candidates * root_weight
        sds = _compute_weighted_sds(weighted, root_weight)
        weighted /= sds[:, None]
        selected = select_forward(
            weighted,
            design * root_weight,
            variances[0],
            residual,
            TERM_VARIANCE,
            min(min(MAX_TERMS, search.max_rows) - len(terms), MAX_TERMS_PER_PASS),
            np.array(list(costs.values())),
        )
        if not selected:
            break
        if terms:
            squares = posterior.weights[0, :-1] ** 2 + PRIOR_WEIGHT * PRIOR_FRACTION * variances[0]
            variances[0] = squares / (np.maximum(posterior.effective_df[0, :-1], 0) + PRIOR_WEIGHT)
        terms = [shortlist[k] for k in selected] + terms
        design = np.concatenate([candidates[selected], design])
        new_variances = output_ratios * TERM_VARIANCE / sds[selected] ** 2
        variances = np.concatenate([new_variances, variances], axis=1)
        posterior = irls.take_step(design, variances)
    columns = np.concatenate([design[: len(terms)], selection.columns])
    return GrownModel(terms, columns, variances, posterior)


def _compute_weighted_sds(weighted: Array, root_weight: Array) -> Array:
    weight_sum = root_weight @ root_weight
    means = weighted @ root_weight / weight_sum
    return np.sqrt(
        np.maximum(np.vecdot(weighted, weighted) / weight_sum - means**2, MIN_TERM_SD**2)
    )


class _TermSearch:
    def __init__(self, start: LinearStart, source_columns: list[int]) -> None:
        objective, self._inputs = start.irls.objective, select_growth_inputs(start)
        self.features = start.features.astype(np.float32)
        self.max_rows = MAX_CELLS // objective.patient_count
        level_count = round(BIN_EXPONENT * np.log2(objective.event_count))
        self._dictionary = RampDictionary(
            self.features,
            self._inputs,
            objective.patient_count,
            min(max(level_count, MIN_LEVELS), MAX_LEVELS),
        )
        self._ramp_cost = ORDER_COST * log(len(source_columns) + 1)
        sources = np.array(source_columns)
        self._shares_source = sources[:, None] == sources[self._inputs]
        self._linear: list[Term] = [(Ramp(j),) for j in self._inputs.tolist()]
        self._pairs: list[Term] = [
            (Ramp(j), Ramp(k))
            for j, k in combinations(select_growth_inputs(start, MAX_PAIR_INPUTS).tolist(), 2)
            if source_columns[j] != source_columns[k]
        ]

    def list_parents(self, terms: list[Term], include_pairs: bool) -> list[Term]:
        """`terms` are those selected so far, the newest first."""
        parts = (part for term in terms for part in (term, *combinations(term, len(term) - 1)))
        parents = [
            part for part in dict.fromkeys([(), *self._linear, *parts]) if len(part) < MAX_ORDER
        ]
        return list(dict.fromkeys(parents[:MAX_PARENTS] + self._pairs * include_pairs))

    def shortlist_terms(
        self, parents: list[Term], terms: list[Term], root_weight: Array, residual: Array
    ) -> dict[Term, float]:
        """Return the most promising new terms, each with minus its log prior odds.

        The first pass returns none unless a score test alone outweighs those odds.
        """
        statistics = np.concatenate(
            [
                self._dictionary.score_products(
                    evaluate_terms(parents[first : first + self.max_rows], self.features),
                    root_weight,
                    residual,
                )
                for first in range(0, len(parents), self.max_rows)
            ],
            axis=2,
        )
        ramp_costs = self._ramp_cost + LEVEL_COST * self._dictionary.levels
        parent_costs = np.array(
            [
                sum(self._ramp_cost + LEVEL_COST * ramp.level for ramp in parent)
                for parent in parents
            ]
        )
        if terms:
            parent_costs = np.minimum(parent_costs, log(len(parents)))
        gains = statistics / 2 - ramp_costs[:, None]
        best_ramps, gains = gains.argmax(axis=1), gains.max(axis=1) - parent_costs
        for k, parent in enumerate(parents):
            for ramp in parent:
                gains[self._shares_source[ramp.input_index], k] = -np.inf
        if not terms and gains.max() < 0:
            return {}

        order = (-gains).argsort(axis=None, kind="stable")[: min(SHORTLIST_SIZE, self.max_rows)]
        costs: dict[Term, float] = {}
        for j, k in zip(
            *np.unravel_index(order[gains.flat[order] > -np.inf], gains.shape), strict=True
        ):
            # Alone, a falling ramp equals the rising one up to a constant.
            for ramp in self._dictionary.list_ramps(j, best_ramps[j, k])[: 1 + bool(parents[k])]:
                cost = parent_costs[k] + ramp_costs[best_ramps[j, k]]
                costs.setdefault(tuple(sorted((*parents[k], ramp))), cost)
        for term in terms:
            costs.pop(term, None)
        return costs
