"""The stored form of each part of a prediction formula.

The kinds' names and the keys of their fields are the file format, so they never change. Classes and
attributes, on the right-hand sides, may. tests/model_file/format1/ has files that must still open.
"""

from functools import partial
from typing import Any

import numpy as np

from nnsurv_sim.core.blocks import expand_to_scalar
from nnsurv_sim.core.data import EVENT, Floats
from nnsurv_sim.core.expressions import parse_expression
from nnsurv_sim.core.nonparametric import StepFunction
from nnsurv_sim.kernels.splines import INPUT_CLIP
from nnsurv_sim.methods import terms
from nnsurv_sim.methods.linear.cox import Cox
from nnsurv_sim.methods.linear.fine_gray import FineGray
from nnsurv_sim.methods.linear.lasso import CoxLasso
from nnsurv_sim.methods.linear.risk_intervals import CumulativeHazardVariance
from nnsurv_sim.methods.mlp.architecture import Architecture, WeightLayout, get_layout
from nnsurv_sim.methods.mlp.growing_layer import LayerFit
from nnsurv_sim.methods.mlp.growth import GrowingNetwork
from nnsurv_sim.methods.mlp.model import Mlp
from nnsurv_sim.methods.objectives import buckley_james
from nnsurv_sim.methods.objectives.liestol import IntervalCurves
from nnsurv_sim.methods.proportional_hazards import BreslowBaseline, ProportionalHazards, Strata
from nnsurv_sim.methods.rbf.model import Rbf
from nnsurv_sim.methods.rbf.tuning import GaussianBasis
from nnsurv_sim.methods.splines.model import CoxSplines, Splines
from nnsurv_sim.methods.splines.ramps import Ramp
from nnsurv_sim.methods.splines.selection import SplineFactors
from nnsurv_sim.methods.tuning.inputs import DerivedInput, Inputs
from nnsurv_sim.methods.tuning.screening import KNOTS
from nnsurv_sim.methods.wrappers import imputation
from nnsurv_sim.methods.wrappers.cause_specific import CauseSpecific
from nnsurv_sim.methods.wrappers.grid_search import GridSearch
from nnsurv_sim.methods.wrappers.multiple_imputation import AveragedFits, MultipleImputation
from nnsurv_sim.methods.wrappers.wide_data import WideDataReduction
from nnsurv_sim.model_file.codec import Attribute, Kind, Node, Record, make_lazy
from nnsurv_sim.validation import FrameEncoder

Fields = dict[str, str | Attribute]


def _export_perceptron(layout: WeightLayout, vector: Floats) -> Record:
    """A layer's last column is its bias. The columns of `skip` are in the order of the inputs."""
    views = layout.split_vector(vector)
    return Record(
        input_count=len(layout.input_order),
        hidden_inputs=layout.hidden_inputs,
        activation=layout.activation,
        slope=layout._slope,
        layers=views.layers,
        output=views.output,
        skip=views.skip[:, layout.input_order.argsort()] if views.skip.size else None,
        biases=views.biases,
    )


def _restore_perceptron(node: Node) -> tuple[WeightLayout, Floats]:
    architecture = Architecture(
        input_count=node["input_count"],
        hidden_inputs=tuple(node["hidden_inputs"].tolist()),
        hidden=tuple(map(len, node["layers"])),
        output_count=len(node["output"]),
        bias_count=len(node["biases"]),
        skip=node["skip"] is not None,
        activation=node["activation"],
        slope=node["slope"],
    )
    layout = get_layout(architecture)
    views = layout.split_vector(vector := np.zeros(layout.size))
    for view, layer in zip(views.layers, node["layers"], strict=True):
        view[:] = layer
    views.output[:], views.biases[:] = node["output"], node["biases"]
    if architecture.skip:
        views.skip[:] = node["skip"][:, layout.input_order]
    return layout, vector


def _export_grown_layers(network: GrowingNetwork) -> Node:
    return {"grown_layers": [_export_perceptron(f.layout, f.weights) for f in network._grown_fits]}


def _restore_grown_layers(network: GrowingNetwork, node: Node) -> None:
    network._grown_fits = tuple(
        LayerFit(*_restore_perceptron(layer), np.nan, np.nan) for layer in node["grown_layers"]
    )


def _export_mlp(mlp: Mlp) -> Node:
    restarts = [_export_perceptron(mlp._layout, vector) for vector in mlp._weight_vectors]
    return {"restarts": restarts} | _export_grown_layers(mlp)


def _restore_mlp(mlp: Mlp, node: Node) -> None:
    layouts, vectors = zip(*map(_restore_perceptron, node["restarts"]), strict=True)
    mlp._layout, mlp._weight_vectors = layouts[0], np.array(vectors)
    _restore_grown_layers(mlp, node)


def _export_log_time_curves(curves: buckley_james.LogTimeCurves) -> Node:
    function: Any = curves._survival_function.value
    if function.func is buckley_james.compute_aft_survival:
        return dict(zip(_AFT_KEYS, function.args, strict=True))
    return dict(zip(_COX_KEYS, function.args, strict=True))


def _restore_log_time_curves(curves: buckley_james.LogTimeCurves, node: Node) -> None:
    curves._survival_function = make_lazy(
        partial(buckley_james.compute_aft_survival, *(node[key] for key in _AFT_KEYS))
        if "residual_survival" in node
        else partial(buckley_james.compute_cox_survival, *(node[key] for key in _COX_KEYS))
    )


def _restore_term(term: terms.Term, node: Node) -> None:
    term._formula = expand_to_scalar(parse_expression(node["formula"]), term._blocks)


def _restore_cause_specific(method: CauseSpecific, node: Node) -> None:
    method.inner = method.by_cause[EVENT]


_AFT_KEYS, _COX_KEYS = ("log_time_scale", "residual_survival", "event_times"), ("baseline", "slope")
_NAMES = Attribute("names", tuple)
_STATUS: Fields = {
    "converged": "converged",
    "message": "message",
    "diagnostics": Attribute("diagnostics", dict),
}
_SCORING: Fields = _STATUS | {"values_per_patient": "values_per_patient"}
_REGRESSION: Fields = _SCORING | {
    "term_names": Attribute("terms", tuple),
    "terms": "_terms",
    "strata": "_strata",
    "coefficients": "coef",
}
_PRODUCTS: Fields = {
    "names": _NAMES,
    "main_effects": "main_effects",
    "left_columns": "_left",
    "right_columns": "_right",
}
_FLEXIBLE: Fields = _SCORING | {
    "factor_columns": Attribute("_factor_columns", dict),
    "inputs": "inputs",
    "curves": "objective",
    "biases": "biases",
}
_NETWORK: Fields = _FLEXIBLE | {"growth_inputs": Attribute("_growth_inputs", is_optional=True)}
_SPLINES: Fields = _FLEXIBLE | {
    "term_names": Attribute("terms", tuple),
    "column_names": Attribute("column_names", tuple),
    "factors": "_factors",
    "factor_pairs": "_pairs",
    "grown_terms": "_grown_terms",
    "weights": "weights",
}
_IMPUTING: Fields = _STATUS | {
    "model": "inner",
    "imputer": "_imputer",
    "stratum_imputer": "_stratum_imputer",
    "indicator_columns": Attribute("_indicator_columns", dict),
    "has_imputed_training_rows": "_has_imputed_training_rows",
}

KINDS = {
    # Regressions
    "cox": Kind(
        Cox,
        _REGRESSION
        | {
            "curves": "_hazards",
            "standard_errors": "se",
            "covariance": Attribute("covariance", is_optional=True),
            "hazard_variances": Attribute("_variances", make_lazy, is_optional=True),
        },
    ),
    "lasso": Kind(CoxLasso, _REGRESSION | {"curves": "_hazards"}),
    "fine_gray": Kind(
        FineGray,
        _REGRESSION
        | {
            "baseline": "_baseline",
            "cause_count": "_n_causes",
            "covariance": Attribute("_covariance", make_lazy),
        },
    ),
    "main_effects": Kind(terms.MainEffects, {"names": _NAMES, "columns": "_included_columns"}),
    "products": Kind(terms.AllProducts, _PRODUCTS),
    "products_and_splines": Kind(
        terms.ProductsAndSplines, _PRODUCTS | {"knots": Attribute("knots", dict)}
    ),
    "formulas": Kind(terms.FormulaTerms, {"names": _NAMES, "formulas": "_terms"}),
    "formula": Kind(
        terms.Term,
        {"knots": Attribute("_knots", dict), "blocks": Attribute("_blocks", dict)},
        lambda term: {"formula": term._formula.text},
        _restore_term,
    ),
    "strata": Kind(Strata, {"columns": "columns", "levels": "_levels"}),
    "hazard_variance": Kind(
        CumulativeHazardVariance,
        {
            "coefficients": "_coef",
            "centre": "_centre",
            "cumulative_hazard": "_hazard",
            "variance": "_variance",
            "knot_hazards": "_knot_hazards",
            "knot_mean_sums": "_knot_mean_sums",
        },
    ),
    # Splines and networks
    "inputs": Kind(
        Inputs, {"columns": "columns", "mean": "mean", "sd": "sd", "derived": "derived"}
    ),
    "derived_input": Kind(
        DerivedInput,
        {"function": "kind", "column": "column", "location": "location", "scale": "scale"},
    ),
    "splines": Kind(Splines, _SPLINES),
    "stratified_splines": Kind(
        CoxSplines, _SPLINES | {"strata": "_strata", "main_effects": "_main_effects"}
    ),
    "spline_factors": Kind(
        SplineFactors,
        {"coefficients": "_coefficients"},
        lambda _: {"knots": KNOTS, "input_clip": INPUT_CLIP},
    ),
    "ramp": Kind(Ramp, {"input": "input_index", "level": "level", "start": "start", "end": "end"}),
    "mlp": Kind(Mlp, _NETWORK, _export_mlp, _restore_mlp),
    "rbf": Kind(
        Rbf,
        _NETWORK
        | {
            "hidden_inputs": "_hidden_inputs",
            "gaussians": "_basis",
            "weights": "weights",
            "skip_weights": "skip_weights",
        },
        _export_grown_layers,
        _restore_grown_layers,
    ),
    "gaussians": Kind(
        GaussianBasis, {"centers": "centers", "inverse_squared_widths": "inverse_squared_width"}
    ),
    # Survival curves
    "step_function": Kind(StepFunction, {"times": "times", "values": "values"}),
    "baseline": Kind(
        BreslowBaseline, {"log_cumulative_hazard": "_log_hazard", "centre": "_centre"}
    ),
    "proportional_hazards": Kind(
        ProportionalHazards,
        {"baselines": Attribute("_baselines", make_lazy), "restriction_grid": "_restriction_grid"},
    ),
    "interval_hazards": Kind(
        IntervalCurves,
        {
            "cuts": "cuts",
            "basis": "basis",
            "biases": "_biases",
            "interval_position": "_interval_position",
            "durations": "_durations",
            "mean_fractions": "_mean_fractions",
        },
    ),
    "log_time": Kind(
        buckley_james.LogTimeCurves,
        {"mean": "log_time_mean", "sd": "log_time_sd", "bias": "_bias"},
        _export_log_time_curves,
        _restore_log_time_curves,
    ),
    "log_time_scale": Kind(
        buckley_james.LogTimeScaler,
        {"mean": "mean", "sd": "sd", "min_time": "_floor", "time_step": "time_step"},
    ),
    # Wrappers
    "grid_search": Kind(GridSearch, _STATUS | {"model": "inner"}),
    "cause_specific": Kind(
        CauseSpecific,
        _STATUS
        | {
            "models": Attribute("by_cause", dict),
            "horizon": "_horizon",
            "grid_times": "_grid_times",
            "shared_times": "_shared_times",
            "efron_ties": Attribute("_efron_ties", dict),
            "uses_product_limit": "_uses_product_limit",
            "is_truncated": "_is_truncated",
        },
        restore_extras=_restore_cause_specific,
    ),
    "wide_reduction": Kind(
        WideDataReduction,
        _STATUS
        | {"model": "inner", "coefficients": "_coef", "offset": "_offset", "columns": "_columns"},
    ),
    "average": Kind(AveragedFits, _STATUS | {"models": "fits"}),
    "imputation": Kind(imputation.ImputingWrapper, _IMPUTING),
    "multiple_imputation": Kind(MultipleImputation, _IMPUTING | {"cox_models": "_cox_fits"}),
    "imputer": Kind(
        imputation.Imputer,
        {"mean": "_mean", "sd": "_sd", "limits": "_limits", "regressions": "_regressions"},
    ),
    "chained_regressions": Kind(
        imputation.ChainedRegressions,
        {"blocks": "_blocks", "coefficients": "_coefficients", "intercepts": "_intercepts"},
    ),
    "sparse_regressions": Kind(
        imputation.SparseRegressions, {"predictors": "_predictors", "coefficients": "_coefficients"}
    ),
    "stratum_imputer": Kind(
        imputation.StratumImputer, {"columns": "_columns", "levels": "_levels"}
    ),
    # The covariates of a DataFrame
    "frame_columns": Kind(FrameEncoder, {"names": "names", "levels": Attribute("levels", dict)}),
}
