"""Each built-in method's Brier scores against Cox and Kaplan–Meier, where the Cox model is true."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from benchmarks.validation.checks import Check
from benchmarks.validation.studies import Design, build_study, make_temporary_directory
from nnsurv_sim.core.data import Outcomes, SurvivalData
from nnsurv_sim.core.errors import FitError
from nnsurv_sim.core.nonparametric import estimate_survival
from nnsurv_sim.core.prediction import Prediction
from nnsurv_sim.methods.model import fit_method
from nnsurv_sim.methods.registry import METHODS
from nnsurv_sim.metrics.base import evaluate_metrics
from nnsurv_sim.metrics.evaluation_set import EvaluationSet
from nnsurv_sim.metrics.registry import parse_metric

MAX_EXCESS = 0.01
EXCLUDED_METHODS = ("true_model", "lifelines", "sksurv", "python", "r")
BRIER_SCORES = [parse_metric("brier"), parse_metric("integrated_brier")]
# An exponential baseline satisfies Buckley and James's model as well as Cox's.
BASE_DATA = {
    "n_train": 400,
    "n_test": 2000,
    "covariates": {"x1": "normal", "x2": "normal", "x3": {"distribution": "bernoulli", "p": 0.5}},
    "log_hazard": "0.7*x1 + 0.5*x2 - 0.5*x3",
    "censoring": {"distribution": "uniform", "scale": 4},
}


class Case(NamedTuple):
    changes: Design
    time_shift: float = 0
    """Subtracted from all times, so that earlier events occur at time 0."""


CASES = {
    "cure fraction": Case(
        {
            "baseline": {"distribution": "piecewise", "cuts": [1], "hazards": [0.5, 0]},
            "censoring": {"distribution": "uniform", "scale": 8},
        }
    ),
    "heavy ties": Case({"round_times": 0.5, "censoring": {"distribution": "fixed", "scale": 2}}),
    "events at time 0": Case({}, time_shift=0.25),
    "strong effects": Case({"log_hazard": "3*x1 + 2*x2 - 2*x3"}),
    "no effects": Case({"log_hazard": 0}),
}


def run_checks(replicates: int = 8, methods: Sequence[str] = ()) -> Iterator[Check]:
    methods = methods or [name for name in METHODS if name not in (*EXCLUDED_METHODS, "cox")]
    for name, case in CASES.items():
        scores = _compute_brier_scores(case, ["cox", *methods], replicates)
        cox, kaplan_meier = scores["cox"], scores["kaplan_meier"]
        for method in methods:
            note = (
                f"at the horizon: {scores[method][0]:.3f}, "
                f"Cox {cox[0]:.3f}, KM {kaplan_meier[0]:.3f}"
            )
            excess = (scores[method] - cox).max()
            yield Check(f"{name}: {method}, Brier over Cox's", excess, high=MAX_EXCESS, note=note)


def _compute_brier_scores(case: Case, methods: list[str], replicates: int) -> dict[str, np.ndarray]:
    """Return each method's mean Brier and integrated Brier scores; NaN if any fit fails."""
    with make_temporary_directory() as directory:
        study = build_study({"data": BASE_DATA | case.changes, "methods": methods}, directory)
    source, scores = study.prepare_source(study.scenarios[0]), dict[str, list]()
    horizon = source.horizon - case.time_shift
    for number in range(1, replicates + 1):
        data = source.generate_replicate(number)
        train, test = (_shift_times(split, case.time_shift) for split in (data.train, data.test))
        predictions = {"kaplan_meier": _predict_kaplan_meier(train, len(test))}
        for method in study.methods:
            try:
                fit = fit_method(
                    method.spec, train, source.streams.make_fitting_rng(number), horizon
                )
                predictions[method.label] = fit.predict(test.covariates)
            except FitError:
                predictions[method.label] = Prediction(lambda: np.empty(0))
        evaluation_set = EvaluationSet(test, horizon)
        for label, prediction in predictions.items():
            values = evaluate_metrics(BRIER_SCORES, evaluation_set, prediction)[0]
            scores.setdefault(label, []).append(list(values.values()))
    return {label: np.mean(values, axis=0) for label, values in scores.items()}


def _shift_times(data: SurvivalData, time_shift: float) -> SurvivalData:
    return replace(
        data, outcomes=Outcomes(time=np.maximum(data.time - time_shift, 0), cause=data.event)
    )


def _predict_kaplan_meier(train: SurvivalData, patient_count: int) -> Prediction:
    curve = estimate_survival(train.outcomes)
    return Prediction(
        lambda: np.zeros(patient_count),
        lambda times: np.tile(curve.evaluate_at(times), (patient_count, 1)),
    )
