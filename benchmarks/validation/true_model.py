"""The true model on every metric, under each kind of hazard with each kind of censoring."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from benchmarks.validation.checks import Check
from benchmarks.validation.studies import Design, build_study, make_temporary_directory
from nnsurv_sim.core.data import SurvivalData
from nnsurv_sim.core.prediction import Prediction
from nnsurv_sim.methods.model import fit_method
from nnsurv_sim.metrics.base import Metric, convert_to_loss, evaluate_metrics
from nnsurv_sim.metrics.evaluation_set import EvaluationSet
from nnsurv_sim.metrics.registry import METRICS, parse_metric

EFFECTS = "0.8*x1 + 0.7*x2 - 0.4*x1*x2"
COVARIATES = {"x1": "normal", "x2": {"distribution": "bernoulli", "p": 0.5}}
HAZARDS: dict[str, Design] = {
    "exponential": {"log_hazard": EFFECTS},
    "strong effects": {"log_hazard": "4*x1 + 2*x2"},
    "Weibull, crossing": {
        "log_hazard": "0.8*x1",
        "baseline": {"distribution": "weibull", "shape": "0.75 + 1.25*x2", "scale": 1.5},
    },
    "Gompertz": {"log_hazard": EFFECTS, "baseline": {"distribution": "gompertz", "shape": 0.5}},
    "piecewise, with a cure": {
        "log_hazard": EFFECTS,
        "baseline": {"distribution": "piecewise", "cuts": [0.4, 1, 2], "hazards": [0.5, 1, 3, 0]},
    },
    "effects that change": {"log_hazard": "1.5*x1*exp(-2*t) + x2*t - 0.5"},
    "log-normal times": {"log_time": EFFECTS},
    "log-logistic times": {
        "log_time": EFFECTS,
        "error": {"distribution": "logistic", "scale": 0.6},
    },
    "Gumbel errors": {"log_time": EFFECTS, "error": {"distribution": "gumbel", "scale": 0.8}},
    "competing risks": {
        "log_hazard": EFFECTS,
        "competing": {
            "death": {
                "log_hazard": "x2 - 0.4*x1 - 1",
                "baseline": {"distribution": "weibull", "shape": 2},
            },
            "other": {"log_time": "1.5 + 0.3*x1"},
        },
    },
}
CENSORINGS: dict[str, Design] = {
    "none before the end": {"censoring": {"distribution": "none", "end_time": 50}},
    "exponential": {"censoring": {"distribution": "exponential", "scale": 1.5}},
    "uniform": {"censoring": {"distribution": "uniform", "scale": 2}},
    "Weibull, with an end": {
        "censoring": {"distribution": "weibull", "shape": 2, "scale": 1.5, "end_time": 0.8}
    },
    "fixed": {"censoring": {"distribution": "fixed", "scale": 1}},
    "events": {"censoring": {"distribution": "events", "proportion": 0.14, "end_time": 50}},
    "by covariates": {
        "censoring": {"distribution": "exponential", "scale": 1.5, "log_hazard": "1.5*x1"}
    },
    "rounded": {"censoring": {"distribution": "exponential", "scale": 1.5}, "round_times": 0.2},
}
HORIZON = 0.8
# Metrics of whole curves cost about 100 times more per patient, so they get a smaller sample.
PATIENTS, PATIENTS_FOR_CURVES = 250_000, 4_000
CURVE_METRICS = ("antolini_c", "integrated_brier", "survival_error")
IPCW_METRICS = ("uno_c", "auc", "brier", "integrated_brier", "ipa", "net_benefit")
# These rank over the whole follow-up. Where curves cross, no one ranking is the true one.
TIME_INDEPENDENT_METRICS = ("harrell_c", "uncensored_c")
CROSSING = ("Weibull, crossing", "effects that change", "competing risks")
LIMITS = {
    "calibration_slope": (0.97, 1.03),
    "observed_expected": (0.98, 1.02),
    "ici": (-np.inf, 0.01),
    "distance from the truth": (0, 0),
    "change by censoring": (-np.inf, 0.01),
    "Cox's advantage": (-np.inf, 0.002),
}


def run_checks(
    hazards: Mapping[str, Design] = HAZARDS, censorings: Mapping[str, Design] = CENSORINGS
) -> Iterator[Check]:
    """Yield, for each hazard and statistic, the worst value over the censoring mechanisms."""
    for name, hazard in hazards.items():
        unranked = TIME_INDEPENDENT_METRICS if name in CROSSING else ()
        by_censoring = {
            kind: _compute_statistics(hazard | censoring, unranked)
            for kind, censoring in censorings.items()
        }
        for statistic, (low, high) in LIMITS.items():
            values = np.array([statistics[statistic] for statistics in by_censoring.values()])
            worst = np.maximum(low - values, values - high).argmax()  # argmax selects NaN first
            yield Check(f"{name}: {statistic}", values[worst], low, high, list(by_censoring)[worst])


def _compute_statistics(outcomes: Design, unranked: Sequence[str]) -> dict[str, float]:
    metrics = [parse_metric(name) for name in METRICS if name != "python"]
    metrics = [metric for metric in metrics if metric.allows_causes or "competing" not in outcomes]
    true, cox, uncensored = (
        large | small
        for large, small in zip(
            _score_models(outcomes, PATIENTS, [m for m in metrics if m.name not in CURVE_METRICS]),
            _score_models(
                outcomes, PATIENTS_FOR_CURVES, [m for m in metrics if m.name in CURVE_METRICS]
            ),
            strict=True,
        )
    )
    ranked = [m for m in metrics if m.category != "calibration" and m.name not in unranked]
    cox_advantages = [convert_to_loss(true[m.name] - cox[m.name], m.best) for m in ranked]
    return true | {
        "distance from the truth": true["risk_error"] + true["survival_error"],
        "change by censoring": np.max([abs(true[k] - uncensored[k]) for k in IPCW_METRICS]),
        "Cox's advantage": np.max(cox_advantages),
    }


def _score_models(
    outcomes: Design, patient_count: int, metrics: Sequence[Metric]
) -> list[dict[str, float]]:
    """Score the true model, the Cox model, and the true model on the uncensored outcomes."""
    data = {"n_train": 200, "n_test": patient_count, "horizon": HORIZON, "covariates": COVARIATES}
    with make_temporary_directory() as directory:
        study = build_study({"data": data | outcomes, "methods": ["cox"]}, directory)
    replicate = study.prepare_source(study.scenarios[0]).generate_replicate(1)
    truth, covariates = replicate.test_truth, replicate.test.covariates
    assert truth
    cox = fit_method(study.methods[0].spec, replicate.train, 0, HORIZON).predict(covariates)
    observed = EvaluationSet(replicate.test, HORIZON, truth)
    uncensored = EvaluationSet(
        SurvivalData(covariates=covariates, outcomes=truth.get_outcomes(HORIZON)), HORIZON, truth
    )

    def score_prediction(test: EvaluationSet, prediction: Prediction) -> dict[str, float]:
        values = evaluate_metrics(metrics, test, prediction)[0].values()
        return dict(zip((metric.name for metric in metrics), values, strict=True))

    true = truth.prediction
    return [
        score_prediction(observed, true),
        score_prediction(observed, cox),
        score_prediction(uncensored, true),
    ]
