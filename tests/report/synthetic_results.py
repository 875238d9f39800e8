"""Result tables with known values, computed by `make_tables` from synthetic fits."""

import itertools

import numpy as np

from nnsurv_sim.core.columns import TRAINING_C
from nnsurv_sim.methods.registry import METHODS
from nnsurv_sim.methods.spec import read_method
from nnsurv_sim.results.fits import Fits
from nnsurv_sim.results.plan import Plan
from nnsurv_sim.results.records import METRIC, Status
from nnsurv_sim.results.summary import make_tables


def make_synthetic_tables(
    means, vary=None, *, name="trial", replicates=100, noise=0.01, real=False, **overrides
):
    """`means` gives each label's exact mean C: a number, or one per scenario.

    Every paired difference has the standard deviation `noise`, on top of variation that all
    methods share. `failed` and `missing` index (scenario, method, replicate).
    """
    vary, labels = vary or {}, list(means)
    settings = [
        dict(zip(vary, levels, strict=True)) for levels in itertools.product(*vary.values())
    ]
    shape = (len(settings), len(labels), replicates)
    c = np.column_stack([np.broadcast_to(mean, len(settings)) for mean in means.values()])
    noises = np.broadcast_to(_draw_orthogonal_noise(len(labels), replicates, noise), shape)
    c = c[:, :, None] + noises
    status = np.full(shape, Status.OK, np.int8)
    for kind in (Status.FAILED, Status.MISSING):
        if (index := overrides.get(kind.name.lower())) is not None:
            status[index], c[index] = kind, np.nan
    if (index := overrides.get("not_converged")) is not None:
        status[index] = Status.NOT_CONVERGED
    columns = {
        METRIC + "harrell_c": c,
        METRIC + TRAINING_C: c + np.linspace(0, 0.04, len(labels))[:, None],
        METRIC + "brier": 0.5 - c / 2,
        METRIC + "calibration_slope": np.reshape(overrides.get("slopes", 1), (-1, 1)) + noises,
        "censoring": np.where(status == Status.MISSING, np.nan, 0.2),
        "seconds": c / 100,
        "message": np.where(status == Status.FAILED, "no <events>", "").astype(object),
    }
    return make_tables(
        Fits(_make_plan(name, labels, vary, settings, shape, real, overrides), status, columns)
    )


def _draw_orthogonal_noise(methods, replicates, noise):
    if replicates <= methods + 1:
        return noise * np.random.default_rng(0).normal(size=(methods, replicates))
    draws = np.random.default_rng(0).normal(size=(replicates, methods + 1))
    unit = np.linalg.qr(draws - draws.mean(axis=0))[0].T * np.sqrt(replicates - 1)
    return 0.02 * unit[0] + noise / np.sqrt(2) * unit[1:]


def _get_traits(name):
    if name not in METHODS or name == "python":
        return {"family": "external" if name == "python" else "network"}
    return vars(read_method(name, {}, {}).traits)


def _describe_metric(title, aspect):
    return {"title": title, "aspect": aspect, "definition": ""}


def _make_plan(name, labels, vary, settings, shape, real, overrides):
    time = np.linspace(0, 3, 20)
    scenarios = [
        {
            "name": ", ".join(f"{factor}={level}" for factor, level in levels.items()) or name,
            "factors": levels,
            "facts": {
                "n_train": levels.get("n_train", 200),
                "n_test": 100,
                "horizon": 2,
                "sampling": "splits" if real else "independent",
                "n_available": levels.get("n_train", 200) if real else None,
                "notes": {},
                "messages": [],
                "kaplan_meier": {
                    "time": time.tolist(),
                    "survival": np.exp(-time).tolist(),
                    "censoring": np.exp(-time / 4).tolist(),
                },
            },
            "fingerprint": "",
            "replicates": shape[2],
            "horizons": {"brier": 2},
            "keys": {},
            "true_coefficients": {},
        }
        for levels in settings
    ]
    built_in = [label for label in labels if label in METHODS or label[:4] in ("mlp_", "rbf_")]
    method_names = {label: label if label in built_in else "python" for label in labels}
    default_references = [
        label for label in ("cox", "cox_splines", "true_model") if label in labels
    ]
    data = {"covariates": {"x": {"distribution": "normal"}}}
    return Plan(
        name=name,
        description=overrides.get("description", ""),
        seed=1,
        judge_by=overrides.get("judge_by", "harrell_c"),
        factors=list(vary),
        references=overrides.get("references", default_references),
        methods=[
            {
                "label": k,
                "name": v,
                "options": {},
                "fingerprint": "",
                "summary": "",
                **_get_traits(v),
            }
            for k, v in method_names.items()
        ],
        metrics=[
            {
                "column": "harrell_c",
                "name": "harrell_c",
                "best": "high",
                **_describe_metric("Harrell's C", "discrimination"),
            },
            {
                "column": "brier",
                "name": "brier",
                "best": "low",
                **_describe_metric("Brier score", "overall"),
            },
            *[
                {
                    "column": "calibration_slope",
                    "name": "calibration_slope",
                    "best": 1.0,
                    **_describe_metric("Calibration slope", "calibration"),
                }
            ]
            * ("slopes" in overrides),
        ],
        scoring="",
        code="",
        versions={"numpy": np.__version__},
        cpu="a processor",
        design={"data": data, "vary": vary, "scenarios": [{"data": {}}] * len(settings)},
        scenarios=scenarios,
    )


def make_learning_curve_tables(methods, vary, label="my_method_{}", **options):
    """Return tables for `methods` learning curves with different asymptotes and slopes."""
    built_in = ["cox", "mlp_fs", "true_model", "cox_splines", "cox_interactions", "mlp_laa"]
    built_in += ["mlp_bj", "rbf_fs", "rbf_laa", "rbf_bj"]
    labels = [*built_in, *map(label.format, range(methods))][:methods]
    settings = [
        dict(zip(vary, levels, strict=True)) for levels in itertools.product(*vary.values())
    ]
    sizes = np.array([levels.get("n_train", 200) for levels in settings])
    rng = np.random.default_rng(1)
    shared = rng.normal(0.7, 0.005, len(sizes))
    means = {k: shared + rng.normal(0.03, 0.015) - rng.uniform(2, 9) / sizes for k in labels}
    return make_synthetic_tables(means | {"cox": shared}, vary, **options)
