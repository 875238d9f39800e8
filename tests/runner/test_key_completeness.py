"""Editing any module that a fit runs changes its key. The modules are found by tracing the fit."""

import shutil
import sys
from pathlib import Path

import pytest

from nnsurv_sim import load_study
from nnsurv_sim.results.records import Status
from nnsurv_sim.runner import fingerprint
from nnsurv_sim.runner.planning import Planner
from nnsurv_sim.runner.scoring import Scorer
from tests.studies import ROOT

CAUSES_AND_MISSING_VALUES = {
    "competing": {"death": {"log_hazard": "0.3*x2*t"}},
    "missing_values": {"x2": 0.1},
}


def trace_modules(function):
    """Call `function`; return the package's modules whose functions or kernels it reached."""
    visited = {}

    def visit(code, namespace):
        if code in visited or not namespace.get("__name__", "").startswith("nnsurv_sim."):
            return
        visited[code] = namespace["__name__"]
        for name in code.co_names:  # a compiled kernel has no Python frame
            if kernel := getattr(namespace.get(name), "py_func", None):
                visit(kernel.__code__, kernel.__globals__)

    sys.setprofile(lambda frame, *_: visit(frame.f_code, frame.f_globals))
    try:
        function()
    finally:
        sys.setprofile(None)
    return set(visited.values())


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Yield a directory with a copy of the package, which the keys are computed from."""
    site = tmp_path / "site"
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "nnsurv_sim", site / "nnsurv_sim", ignore=ignored)
    monkeypatch.setattr(fingerprint, "_ROOT", site)
    monkeypatch.setattr(fingerprint, "_module_cache", {})
    fingerprint.compute_code_fingerprint.cache_clear()
    yield site
    fingerprint.compute_code_fingerprint.cache_clear()


@pytest.mark.parametrize(
    ("method", "data"),
    [
        ("true_model", CAUSES_AND_MISSING_VALUES),
        ("mlp_laa", CAUSES_AND_MISSING_VALUES),
        ("fine_gray", CAUSES_AND_MISSING_VALUES),
        ("rbf_bj", {}),
        ({"method": "cox_splines", "tune": {"penalty": ["auto", 1]}, "tune_by": "auc"}, {}),
    ],
    ids=["true_model", "mlp_laa", "fine_gray", "rbf_bj", "grid search"],
)
def test_editing_any_module_that_a_fit_runs_changes_its_key(harness, site, method, data):
    design = harness.write_design(data=data, methods=[method], metrics=["ipa", "ici"])
    study = load_study(design)
    planner = Planner(study)
    scenario = planner.build_scenario_spec(planner.build_plan(), 0)

    def fit():
        scorer = Scorer(scenario.source, 1, scenario.scoring)
        assert scorer.score_method(study.methods[0].spec, ())["status"] != Status.FAILED.value

    fit()  # compiles, which would be slow under the tracer
    modules = trace_modules(fit)
    assert {"nnsurv_sim.runner.scoring", "nnsurv_sim.kernels.metrics"} <= modules

    keys = {scenario.keys[0]}
    # A registry only maps a name to a class, and the key names that class.
    for module in sorted(name for name in modules if not name.endswith(".registry")):
        path = site / Path(sys.modules[module].__file__).relative_to(ROOT)
        path.write_text(path.read_text("utf-8") + "\nEDITED = True\n", "utf-8")
        fingerprint._module_cache.pop(module, None)
        fingerprint.compute_code_fingerprint.cache_clear()
        [key] = Planner(study).build_plan().scenarios[0].keys.values()
        assert key not in keys, module
        keys.add(key)
