"""Penalised splines and two-way interactions, with each of the three objectives.

    f(x) = Σ_j b_j x_j + Σ_j s_j(x_j) + Σ_{j<k} c_jk x_j x_k

Each term has its own penalty. The s_j are natural cubic splines. A factor of a product may also be
an input's first nonlinear spline component. growth.py then adds finer and higher-order terms.
"""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from nnsurv_sim.core.data import Covariates, Floats, SurvivalData
from nnsurv_sim.kernels.empirical_bayes import Posterior
from nnsurv_sim.kernels.linalg import multiply_matrices
from nnsurv_sim.methods.base import Method, Seed
from nnsurv_sim.methods.flexible import FlexibleModel, OutputFit, fit_output_weights
from nnsurv_sim.methods.linear.cox import Cox, RidgeOptions
from nnsurv_sim.methods.objectives.base import Objective
from nnsurv_sim.methods.objectives.buckley_james import BuckleyJames
from nnsurv_sim.methods.objectives.faraggi_simon import FaraggiSimon
from nnsurv_sim.methods.objectives.liestol import Liestol, LiestolOptions
from nnsurv_sim.methods.options import PenaltyOptions, PenaltyOptionsT
from nnsurv_sim.methods.proportional_hazards import Strata
from nnsurv_sim.methods.splines.growth import GrownModel, grow_terms
from nnsurv_sim.methods.splines.ramps import evaluate_terms, format_grown_term
from nnsurv_sim.methods.splines.selection import (
    MAX_SELECTED_COLUMNS,
    SELECTION_PASSES,
    SplineFactors,
    format_term_name,
    select_terms,
)
from nnsurv_sim.methods.terms import MainEffects, ProductsAndSplines, Terms
from nnsurv_sim.methods.tuning.screening import MIN_GROWTH_EVENTS, LinearStart

MAX_REPORTED_TERMS = 30


class Splines(FlexibleModel[PenaltyOptionsT]):
    family = "regression"

    terms: tuple[str, ...]
    """The retained terms: those with a column of more than 0.5 effective degrees of freedom."""
    column_names: tuple[str, ...]
    """The term of each column of `weights`."""
    weights: Floats
    """Shape (output_count, column_count)."""

    def _train_weights(
        self, objective: Objective, features: Floats, start: LinearStart | None, seed: Seed
    ) -> None:
        assert start is not None
        self._factors = SplineFactors(start.score_tests)
        source_columns = self.inputs.get_source_columns()
        selection = select_terms(start, self._factors, source_columns)
        model = GrownModel([], selection.columns, selection.variances, selection.posterior)
        if objective.event_count >= MIN_GROWTH_EVENTS:
            model = grow_terms(start, selection, source_columns)
        self._pairs, (self._grown_terms, columns, variances, posterior) = selection.pairs, model
        start.irls.absorb_intercepts(posterior)
        tuned_fit = OutputFit(posterior.weights[:, :-1], start.irls.biases, SELECTION_PASSES, True)
        design = np.concatenate([columns, features])
        fit = fit_output_weights(objective, design, 1 / variances, tuned_fit, True)
        self.weights, self.biases, self.converged = fit.weights, fit.biases, fit.converged
        self.values_per_patient += 2 * (MAX_SELECTED_COLUMNS + 2 * len(model.terms) + len(features))
        self.diagnostics.update(
            iterations=fit.iterations, effective_parameters=start.irls.effective_parameters
        )
        self._name_terms(posterior)

    def _name_terms(self, posterior: Posterior) -> None:
        input_names = self.inputs.get_names(self._input_column_names)
        self.column_names = (
            *(format_grown_term(term, input_names) for term in self._grown_terms),
            *(format_term_name(pair, input_names) for pair in self._pairs),
            *input_names,
        )
        first_pair = len(self._grown_terms)
        first_linear = first_pair + len(self._pairs)
        order = [
            *range(first_linear, len(self.column_names)),
            *range(first_pair, first_linear),
            *reversed(range(first_pair)),
        ]
        retained = (
            self.column_names[column] + "*t" * (output > 0)
            for output, effective_df in enumerate(posterior.effective_df.tolist())
            for column in order
            if effective_df[column] > 0.5
        )
        self.terms = tuple(dict.fromkeys(retained))
        reported = [
            *self.terms[:MAX_REPORTED_TERMS],
            *["..."] * (len(self.terms) > MAX_REPORTED_TERMS),
        ]
        self.diagnostics.update(terms_kept=len(self.terms), terms=" + ".join(reported))

    def _compute_outputs(self, features: Floats) -> Floats:
        columns = self._factors.compute_columns(features, self._pairs)
        grown = evaluate_terms(self._grown_terms, features)
        return multiply_matrices(self.weights, np.concatenate([grown, columns, features]))


class TunedPenaltyOptions(PenaltyOptions):
    penalty: Literal["auto"] = Field("auto", repr=False)


class CoxSplinesOptions(RidgeOptions, PenaltyOptions):
    penalty: Annotated[float, Field(ge=0)] | Literal["auto"] = "auto"
    """auto: per term, by marginal likelihood. A number: ridge on products and 4-knot splines."""

    def make_terms(self, train: Covariates, strata: list[int]) -> Terms:
        return (MainEffects if self.penalty == "auto" else ProductsAndSplines)(train, strata)


class CoxSplines(Splines[CoxSplinesOptions]):
    """Cox regression with penalised splines and products."""

    Options = CoxSplinesOptions
    objective_class = FaraggiSimon

    @classmethod
    def make_method(cls, options: CoxSplinesOptions) -> Method:
        return cls(options) if options.penalty == "auto" else Cox(options)

    def fit(self, train: SurvivalData, seed: Seed) -> None:
        columns = self.options.get_strata_columns(train.covariates)
        self._strata = Strata(columns, train.covariates) if columns else None
        self._main_effects = MainEffects(train.covariates, columns)
        super().fit(train, seed)

    def _get_covariate_names(self, covariates: Covariates) -> tuple[str, ...]:
        return self._main_effects.names or ("1",)

    def _make_objective(self, train: SurvivalData) -> FaraggiSimon:
        stratum = self._strata.assign_strata(train.covariates) if self._strata else None
        return FaraggiSimon(train.outcomes, self.options, np.float64, stratum)

    def _get_covariate_matrix(self, covariates: Covariates) -> Floats:
        return (
            self._main_effects.build_matrix(covariates)
            if self._main_effects.names
            else np.ones((len(covariates), 1))
        )

    def compute_scores(self, covariates: Covariates) -> Floats:
        log_hazard = super().compute_scores(covariates)
        return (
            np.column_stack([log_hazard, self._strata.assign_strata(covariates)])
            if self._strata
            else log_hazard
        )


class SplinesLaa(Splines[TunedPenaltyOptions]):
    """Penalised splines and products with a logistic hazard per interval; effects may change."""

    class Options(TunedPenaltyOptions, LiestolOptions):
        pass

    objective_class = Liestol


class SplinesBj(Splines[TunedPenaltyOptions]):
    """Penalised splines and products for log time, with censored times imputed (Buckley-James)."""

    Options = TunedPenaltyOptions
    objective_class = BuckleyJames
