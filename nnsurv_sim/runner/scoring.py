"""Fit one method to one replicate, and turn its scores into a row for the store."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from nnsurv_sim.core.clock import get_cpu_time
from nnsurv_sim.core.columns import TRAINING_SUFFIX
from nnsurv_sim.core.data import Floats
from nnsurv_sim.core.disclosure import MIN_PATIENT_COUNT
from nnsurv_sim.core.errors import FitError, InputError
from nnsurv_sim.core.expressions import Expression
from nnsurv_sim.core.prediction import NoCurvesError, Prediction
from nnsurv_sim.methods.spec import MethodSpec
from nnsurv_sim.metrics.base import FittedModel, Metric, evaluate_metrics
from nnsurv_sim.metrics.bootstrap import compute_bootstrap_scores, select_test_rows
from nnsurv_sim.metrics.evaluation_set import (
    EvaluationSet,
    PopulationEvaluationSet,
    UndefinedMetricError,
)
from nnsurv_sim.metrics.partial_dependence import (
    Grid,
    compute_partial_dependence,
    condition_on_median_entry,
)
from nnsurv_sim.results.records import (
    CONSTANT_RISK_MESSAGE,
    CURVE,
    DIAGNOSTIC,
    ESTIMATE,
    METRIC,
    NOTE,
    RESAMPLES,
    STANDARD_ERROR,
    Status,
    format_subgroup_column,
)
from nnsurv_sim.runner.predictors import Predictor, SamplePredictor, fit_predictor
from nnsurv_sim.sources.base import Source

Row = dict[str, Any]
"""One fit's values, by stored column."""

TERM_COUNT_COLUMN, R_SQUARED_COLUMN = DIAGNOSTIC + "terms", DIAGNOSTIC + "r_squared"
_MAX_MESSAGE_LENGTH = 500

# Only the first replicates get partial dependence, curves and a bootstrap, which bounds the cost.
REPLICATES_WITH_EFFECTS, REPLICATES_WITH_CURVES, REPLICATES_RESAMPLED = 20, 100, 10
RESAMPLE_COUNTS = {"splits": 30, "test_file_subsamples": 100, "test_file": 200}
EFFECT_BUDGET = 30_000  # predictions per fit for partial dependence
COMPETING_RISKS_BUDGET_FACTOR = 1 / 8  # a cumulative incidence is integrated over many steps
SINGLE_FIT_BUDGET_FACTOR = 8  # a study with one fit per method can afford more


@dataclass(frozen=True)
class ScoringOptions:
    """What to compute for each fit."""

    metrics: tuple[Metric, ...]
    """Evaluated on the test set."""
    training_metrics: tuple[Metric, ...] = ()
    """Evaluated on the training set, and stored with `TRAINING_SUFFIX`."""
    grid: Grid | None = None
    """The covariate values for partial dependence, or None to skip it."""
    in_population: bool = False
    """Evaluate against the true risks where a metric allows it, and skip the metrics' curves."""
    with_r_squared: bool = False
    """Store a Cox model's term count and its Cox–Snell R², adjusted for that count."""
    true_values: Mapping[str, Expression] = field(default_factory=dict)
    """By stored column, the true coefficients that use constants drawn in each replicate."""
    resample_count: int | None = None
    """The number of bootstrap resamples of every test set. None: as the source's sampling needs."""


class Scorer:
    """Scores methods on one replicate (numbered from 1), whose data they share."""

    def __init__(self, source: Source, replicate: int, options: ScoringOptions) -> None:
        self._source, self._replicate, self._options = source, replicate, options
        self._data = data = source.generate_replicate(replicate)
        in_population = options.in_population and data.test_truth is not None
        test_class = PopulationEvaluationSet if in_population else EvaluationSet
        censoring_model = None if in_population else data.censoring_model or source.censoring_model
        self._test = test_class(data.test, source.horizon, data.test_truth, censoring_model)
        self._train = EvaluationSet(data.train, source.horizon, data.train_truth)
        self._rng = source.streams.make_fitting_rng(replicate)
        self._initial_rng_state = self._rng.bit_generator.state
        outcomes = data.train.outcomes
        self._training_summary = {  # Python scalars, as numpy's are slow to pickle
            "censoring": 1 - int(np.count_nonzero(outcomes.cause)) / len(outcomes),
            "events": int(np.count_nonzero(outcomes.event)),
        }

    def score_method(self, spec: MethodSpec, terms: Sequence[str]) -> Row:
        """Return the fit's row, with the coefficients of `terms`. An exception fails only it."""
        try:
            return self._fit_and_score(spec, terms) | self._training_summary
        except MemoryError:  # depends on the machine, so it is not stored as the method's failure
            raise
        except (Exception, SystemExit) as error:
            return make_failure_row(error) | self._training_summary

    def _fit_and_score(self, spec: MethodSpec, terms: Sequence[str]) -> Row:
        options, rng, start_time = self._options, self._get_fitting_rng(spec), get_cpu_time()
        predictor = fit_predictor(spec, self._data.train, rng, self._source.horizon)
        test_predictor = predictor.bind_sample(self._test)
        prediction = _require_finite_risk(test_predictor.prediction)
        row: Row = {"seconds": get_cpu_time() - start_time}

        test = self._test
        if options.in_population and getattr(spec.options, "use_latent", False):
            # An oracle's predictions are not independent of the outcomes given the observed data.
            truth = test.require_truth().conditional
            test = PopulationEvaluationSet(test.data, test.horizon, truth)
        fit = FittedModel(getattr(predictor, "method", None), test_predictor.predict)
        metrics = [metric.bind_fit(fit) for metric in options.metrics]
        scores, undefined_reasons = evaluate_metrics(metrics, test, prediction)
        scores |= self._score_training_set(predictor)
        row |= self._compute_resamples(metrics, self._test, prediction)
        row |= self._score_subgroups(metrics, prediction)
        curves, curve_errors = self._compute_curves(test_predictor)
        row |= {CURVE + name: values for name, values in curves.items()}

        converged, fit_message = predictor.get_convergence()
        messages = [fit_message, *_describe_undefined_values(undefined_reasons | curve_errors)]
        risk = prediction.risk
        if fit.method and len(risk) > 1 and risk[0] == risk[-1] and not np.ptp(risk):
            messages.insert(0, CONSTANT_RISK_MESSAGE)
        row["status"] = (Status.OK if converged else Status.NOT_CONVERGED).value
        row["message"] = _sanitise_message("; ".join(filter(None, messages)))
        row |= {METRIC + name: value for name, value in scores.items()}
        if options.with_r_squared:
            row |= _estimate_r_squared(predictor, len(self._train))
        for column, expression in options.true_values.items() if terms else ():
            row[column] = float(expression.evaluate(self._train.require_truth().constants))
        return row | _collect_estimates(predictor, terms)

    def _get_fitting_rng(self, spec: MethodSpec) -> np.random.Generator:
        """Return the replicate's fitting stream in its initial state.

        Restoring the state is faster than seeding, but would not undo external code's `spawn`.
        """
        if spec.traits.family == "external":
            return self._source.streams.make_fitting_rng(self._replicate)
        self._rng.bit_generator.state = self._initial_rng_state
        return self._rng

    def _score_training_set(self, predictor: Predictor) -> dict[str, float]:
        if not (metrics := self._options.training_metrics):
            return {}
        prediction = _require_finite_risk(predictor.bind_sample(self._train).prediction)
        scores, _ = evaluate_metrics(metrics, self._train, prediction)
        return {column + TRAINING_SUFFIX: value for column, value in scores.items()}

    def _score_subgroups(self, metrics: Sequence[Metric], prediction: Prediction) -> Row:
        """Return each metric and its resamples in each subgroup that has enough test patients."""
        row: Row = {}
        for index, row_ids in enumerate(self._source.subgroups.values()):
            rows = np.flatnonzero(np.isin(self._test.data.row_id, row_ids))
            if len(rows) >= MIN_PATIENT_COUNT:
                subset = select_test_rows(self._test, prediction, rows)
                scores, _ = evaluate_metrics(metrics, *subset)
                values: Row = {METRIC + name: value for name, value in scores.items()}
                values |= self._compute_resamples(metrics, *subset)
                row |= {format_subgroup_column(name, index): v for name, v in values.items()}
        return row

    def _compute_resamples(
        self, metrics: Sequence[Metric], test: EvaluationSet, prediction: Prediction
    ) -> Row:
        """Bootstrap the test set: on request, or where replicates share patients or a pilot."""
        source, replicate, count = self._source, self._replicate, self._options.resample_count
        if count is None and source.held_out_groups:  # each group's interval needs its own
            count = RESAMPLE_COUNTS["test_file"]
        elif count is None and replicate <= REPLICATES_RESAMPLED:
            is_learned = "pilot_size" in source.metadata and not self._options.in_population
            count = RESAMPLE_COUNTS.get("splits" if is_learned else source.sampling)
        if not count:
            return {}
        # A fixed test file gets the same resamples in every replicate, so they can be averaged.
        is_test_set_fixed = source.sampling not in ("independent", "splits")
        rng = source.streams.make_bootstrap_rng(1 if is_test_set_fixed else replicate)
        scores = compute_bootstrap_scores(metrics, test, prediction, count, rng)
        return {RESAMPLES + column: values for column, values in scores.items()}

    def _compute_curves(
        self, predictor: SamplePredictor
    ) -> tuple[dict[str, Floats], dict[str, str]]:
        """Return the figures' curves, and the error of each that failed (the fit does not)."""
        options = self._options
        computations: list[tuple[str, Callable[[], dict[str, Floats]]]] = []
        if self._replicate <= REPLICATES_WITH_CURVES and not options.in_population:
            for metric in reversed(options.metrics):  # the first metric's curve takes precedence
                compute = partial(metric.compute_curves, self._test, predictor.prediction)
                computations.append((f"{metric.name} curve", compute))
        if self._replicate <= REPLICATES_WITH_EFFECTS and options.grid:
            compute = partial(self._compute_partial_dependence, predictor, options.grid)
            computations.append(("partial dependence", compute))
        curves: dict[str, Floats] = {}
        errors = {}
        for name, compute_curves in computations:
            try:
                curves |= compute_curves()
            except (NoCurvesError, UndefinedMetricError):
                continue  # not an error: the curve does not exist for this method or test set
            except MemoryError:
                raise
            except Exception as error:
                errors[name] = _describe_error(error)
        return curves, errors

    def _compute_partial_dependence(
        self, predictor: SamplePredictor, grid: Grid
    ) -> dict[str, Floats]:
        budget = float(EFFECT_BUDGET)
        budget *= COMPETING_RISKS_BUDGET_FACTOR if self._test.outcomes.n_causes > 1 else 1
        budget *= SINGLE_FIT_BUDGET_FACTOR if self._source.sampling == "test_file" else 1
        predict = condition_on_median_entry(predictor.predict, self._test.recorded_outcomes)
        return compute_partial_dependence(
            predict, predictor.covariates, grid, self._source.horizon, int(budget)
        )


def _estimate_r_squared(predictor: Predictor, patient_count: int) -> Row:
    """Cox–Snell R² = 1 − exp(−(LR − P) / n), for a likelihood ratio statistic LR and P terms."""
    statistic, term_count = predictor.get_likelihood_ratio()
    r_squared = 1 - math.exp(-max(statistic - term_count, 0) / patient_count)
    return {TERM_COUNT_COLUMN: float(term_count), R_SQUARED_COLUMN: r_squared}


def _collect_estimates(predictor: Predictor, terms: Sequence[str]) -> Row:
    """Return the diagnostics, and each term's estimate and standard error."""
    row: Row = {}
    for name, value in predictor.get_diagnostics().items():
        if isinstance(value, str):
            row[NOTE + name] = _sanitise_message(value)
        else:
            row[DIAGNOSTIC + name] = float(value)
    coefficients = predictor.get_coefficients() if terms else {}
    for term in terms:  # NaN for a term that the fit dropped as collinear
        estimate, standard_error = map(float, coefficients.get(term, (math.nan, math.nan)))
        row |= {ESTIMATE + term: estimate, STANDARD_ERROR + term: standard_error}
    return row


def make_failure_row(error: BaseException) -> Row:
    return {"status": Status.FAILED.value, "message": _sanitise_message(_describe_error(error))}


def _describe_error(error: BaseException) -> str:
    is_expected = isinstance(error, FitError | InputError)
    return str(error) if is_expected else f"{type(error).__name__}: {error}"


def _require_finite_risk(prediction: Prediction) -> Prediction:
    if not np.isfinite(prediction.risk).all():
        raise FitError("the method gave risk scores that are missing or infinite")
    return prediction


def _describe_undefined_values(reasons: Mapping[str, str]) -> list[str]:
    """Return one message per distinct reason, naming the values that it applies to."""
    names_by_reason = defaultdict(list)
    for name, reason in reasons.items():
        names_by_reason[reason].append(name)
    return [f"no {', '.join(names)}: {reason}" for reason, names in names_by_reason.items()]


def _sanitise_message(message: str) -> str:
    """Truncate `message`, and reduce it to one line of printable characters."""
    message = message[:_MAX_MESSAGE_LENGTH]
    if not message.isprintable():
        message = "".join(character if character.isprintable() else " " for character in message)
    return " ".join(message.split())
