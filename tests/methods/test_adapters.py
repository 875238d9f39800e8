import pickle
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from nnsurv_sim import make_method
from nnsurv_sim.core import prediction
from nnsurv_sim.core.errors import FitError, InputError
from nnsurv_sim.core.prediction import NoCurvesError
from nnsurv_sim.methods.registry import METHODS
from nnsurv_sim.metrics import harrell_c

EXAMPLE = Path(__file__).parents[2] / "configs" / "own_method.py"
TIMES = np.array([0.9, 0, 0.2, 0.9, 1e3])

FITTERS = [
    ("AalenAdditiveFitter", {"coef_penalizer": 1}),
    ("CRCSplineFitter", {"n_baseline_knots": 2}),
    ("CoxPHFitter", {}),
    ("CoxPHFitter", {"strata": "arm"}),
    ("CoxPHFitter", {"baseline_estimation_method": "spline", "n_baseline_knots": 2}),
    ("CoxPHFitter", {"baseline_estimation_method": "piecewise", "breakpoints": [1]}),
    ("GeneralizedGammaRegressionFitter", {}),
    ("LogLogisticAFTFitter", {}),
    ("LogNormalAFTFitter", {}),
    ("PiecewiseExponentialRegressionFitter", {"breakpoints": [1]}),
    ("WeibullAFTFitter", {}),
]
FEW_TREES = {"n_estimators": 10}
ESTIMATORS = [
    ("ComponentwiseGradientBoostingSurvivalAnalysis", FEW_TREES, True),
    (
        "ComponentwiseGradientBoostingSurvivalAnalysis",
        {"loss": "ipcwls", "learning_rate": 1},
        False,
    ),
    ("CoxPHSurvivalAnalysis", {}, True),
    ("CoxnetSurvivalAnalysis", {"n_alphas": 5}, True),
    ("ExtraSurvivalTree", {"min_samples_leaf": 3, "max_features": None}, True),
    ("ExtraSurvivalTrees", FEW_TREES, True),
    ("FastKernelSurvivalSVM", {"kernel": "linear"}, False),
    ("FastSurvivalSVM", {}, False),
    ("FastSurvivalSVM", {"rank_ratio": 0.0}, False),
    ("GradientBoostingSurvivalAnalysis", FEW_TREES, True),
    ("GradientBoostingSurvivalAnalysis", {"loss": "squared"} | FEW_TREES, False),
    ("HingeLossSurvivalSVM", {"pairs": "nearest"}, False),
    ("IPCRidge", {}, False),
    ("MinlipSurvivalAnalysis", {}, False),
    ("NaiveSurvivalSVM", {}, False),
    ("RandomSurvivalForest", FEW_TREES, True),
    ("RandomSurvivalForest", {"low_memory": True} | FEW_TREES, False),
    ("SurvivalTree", {"min_samples_leaf": 8}, True),
]


@pytest.fixture
def sample():
    """Log hazard 2x, with a constant column and a column name that is not an identifier."""
    rng = np.random.default_rng(5)
    X = pd.DataFrame({"x (mg)": rng.normal(size=120), "T": 4.0, "arm": rng.integers(2, size=120)})
    time, censoring_time = rng.exponential(np.exp(-2 * X["x (mg)"])), rng.exponential(8, 120)
    return X, np.minimum(time, censoring_time), time <= censoring_time


def assert_predicts_well(model, sample, has_curves=True):
    X, time, event = sample
    assert harrell_c(time, event, model.predict_risk(X)) > 0.7
    if not has_curves:
        with pytest.raises(NoCurvesError):
            model.predict_survival(X, TIMES)
        return
    curves = model.predict_survival(X, TIMES)
    assert (curves[:, 1] == 1).all()
    assert (curves[:, 0] == curves[:, 3]).all()
    assert harrell_c(time, event, -curves[:, 0]) > 0.7
    assert curves[:, 0].mean() == pytest.approx(np.mean(time > 0.9), abs=0.12)


@pytest.mark.parametrize(("fitter", "options"), FITTERS)
def test_every_lifelines_fitter_ranks_in_the_correct_direction(sample, fitter, options):
    model = make_method("lifelines", fitter=fitter, options=options).fit(*sample)
    assert_predicts_well(model, sample)
    assert ("x (mg)" in model.coefficients()) == (fitter == "CoxPHFitter")


@pytest.mark.parametrize(("estimator", "options", "has_curves"), ESTIMATORS)
def test_every_sksurv_estimator_ranks_in_the_correct_direction(
    sample, estimator, options, has_curves
):
    pytest.importorskip("sksurv")
    model = make_method("sksurv", estimator=estimator, options=options).fit(*sample)
    assert_predicts_well(model, sample, has_curves)


@pytest.mark.parametrize("strata", [[], ["arm"]])
def test_lifelines_cox_equals_built_in_cox(sample, strata):
    X, time, event = sample
    external = make_method("lifelines", fitter="coxphfitter", options={"strata": strata}).fit(
        *sample
    )
    built_in = make_method("cox", strata=strata).fit(*sample)
    c = [harrell_c(time, event, model.predict_risk(X)) for model in (external, built_in)]
    assert c[0] == pytest.approx(c[1], abs=1e-4)
    assert external.coefficients()["x (mg)"] == pytest.approx(
        built_in.coefficients()["x (mg)"], abs=1e-3
    )
    times = np.r_[TIMES, time[:5], time.min() / 2]
    assert external.predict_survival(X, times) == pytest.approx(
        built_in.predict_survival(X, times), abs=1e-3
    )


@pytest.mark.parametrize(("fitter", "options"), [FITTERS[1], FITTERS[4]])
def test_lifelines_splines_are_invariant_to_a_large_offset_and_the_time_unit(
    sample, fitter, options
):
    X, time, event = sample
    model = make_method("lifelines", fitter=fitter, options=options)
    expected = model.fit(X, time, event).predict_survival(X, TIMES)
    actual = model.fit(X + 2000, time * 365, event).predict_survival(X + 2000, TIMES * 365)
    np.testing.assert_allclose(actual, expected, atol=0.01)


def test_lifelines_flags_separation_but_not_small_units(sample):
    X, time, event = sample
    cox = make_method("lifelines", fitter="CoxPHFitter")
    assert cox.fit(X / 1000, time, event).converged
    assert not cox.fit([1, 1, 1, 0, 0, 0], np.arange(1, 7), np.ones(6)).converged


def test_a_forest_follows_the_fitting_stream_and_ranks_by_restricted_mean(sample, monkeypatch):
    pytest.importorskip("sksurv")
    X, time, _ = sample
    forest = make_method("sksurv", estimator="RandomSurvivalForest", options=FEW_TREES)
    other, risk = (forest.fit(*sample, rng=seed).predict_risk(X) for seed in (1, 2))
    assert (risk != other).any()
    monkeypatch.setattr(prediction, "MAX_VALUES_IN_MEMORY", 5000)
    assert (forest.fit(*sample, rng=2).predict_risk(X) == risk).all()
    grid = np.linspace(0, np.quantile(time, 0.9), 5000)
    assert -risk == pytest.approx(np.trapezoid(forest.predict_survival(X, grid), grid), abs=0.005)


def test_units_do_not_change_an_svm(sample):
    pytest.importorskip("sksurv")
    X, time, event = sample
    svm = make_method("sksurv", estimator="FastSurvivalSVM", options={"rank_ratio": 0.5})
    risk = svm.fit(X, time, event).predict_risk(X)
    other = X * [1000, 1, 0.01] + 7
    assert svm.fit(other, 365 * time, event).predict_risk(other) == pytest.approx(risk, rel=1e-6)


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("lifelines", {"fitter": "WeibulAFTFitter"}, "did you mean 'WeibullAFTFitter'"),
        ("lifelines", {"fitter": "KaplanMeierFitter"}, "unknown lifelines regression fitter"),
        ("lifelines", {"fitter": "CoxPHFitter", "options": {"penaliser": 1}}, "'penalizer'"),
        ("lifelines", {"fitter": "PiecewiseExponentialRegressionFitter"}, "breakpoints"),
        ("sksurv", {"estimator": "RandomForest"}, "did you mean 'RandomSurvivalForest'"),
        ("sksurv", {"estimator": "SurvivalTree", "options": {"max_depth": -1}}, "max_depth"),
    ],
)
def test_invalid_names_and_options_are_rejected_before_any_fit(method, options, message):
    pytest.importorskip(method)
    with pytest.raises(InputError, match=message):
        make_method(method, **options)


def test_libraries_are_imported_lazily():
    code = "import sys, nnsurv_sim.methods; print({'lifelines', 'sksurv'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.fixture
def make_plugin(tmp_path):
    def write_and_load(fit="pass", risk="return X[:, 0]", extra_code="", **options):
        path = tmp_path / "mine.py"
        path.write_text(
            "import os, random, sys\nimport numpy as np\nclass Mine:\n"
            f"    def fit(self, X, time, event, rng=None): {fit}\n"
            f"    def predict_risk(self, X): {risk}\n{extra_code}"
        )
        return make_method("python", source=f"{path}:Mine", **options)

    return write_and_load


def test_the_bundled_example_predicts_well(sample):
    model = make_method("python", source=f"{EXAMPLE}:NearestNeighbours", options={"neighbours": 9})
    assert_predicts_well(model.fit(*sample), sample)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ({"extra_code": "def broken(:"}, r"SyntaxError.*line 6"),
        ({"extra_code": "import no_such_library"}, r"no_such_library.*mine.py, line 6"),
        ({"extra_code": "sys.exit(0)"}, "SystemExit"),
        ({"extra_code": "Mina = Mine; del Mine"}, "did you mean 'Mina'"),
        ({"extra_code": "del Mine.predict_risk"}, "no method predict_risk"),
        ({"extra_code": "    def fit(self, X, y): pass"}, r"fit must take \(X, time, event"),
        ({"options": {"depth": 2}}, "takes no arguments"),
    ],
)
def test_a_plugin_that_cannot_be_loaded_is_rejected(make_plugin, code, message):
    with pytest.raises(InputError, match=message):
        make_plugin(**code)


@pytest.mark.parametrize(
    ("source", "message"), [("absent.py:A", "no file"), ("a.py", "and a class")]
)
def test_an_invalid_source_is_rejected(source, message):
    with pytest.raises(InputError, match=message):
        make_method("python", source=source)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ({"fit": "1 / 0"}, r"ZeroDivisionError: division by zero \(mine.py, line 4\)"),
        ({"fit": "sys.exit(3)"}, "SystemExit: 3"),
        ({"risk": "return X[:, 0] * np.nan"}, "missing or infinite"),
        ({"risk": "return X"}, r"shape \(120, 3\), not \(120,\)"),
        ({"risk": "pass"}, "shape"),
        ({"risk": "return ['high'] * len(X)"}, "could not convert"),
        ({"extra_code": "    def predict_survival(self, X, t): return np.ones((5, 120))"}, "shape"),
        (
            {"extra_code": "    def predict_survival(self, X, t): return X[:, :1] * t"},
            "outside 0 to 1",
        ),
    ],
)
def test_a_plugin_error_or_invalid_prediction_is_a_failed_fit(make_plugin, sample, code, message):
    def fit_and_predict(model):
        model.fit(*sample).predict_risk(sample[0])
        model.predict_survival(sample[0], TIMES)

    with pytest.raises(FitError, match=message):
        fit_and_predict(make_plugin(**code))


def test_a_plugin_cannot_change_inputs_stdout_or_process_state(make_plugin, sample, capfd):
    X, time, event = sample[0].to_numpy(), *sample[1:]

    def serialise_state():
        generators = np.random.get_state(), random.getstate()
        return pickle.dumps([X, time, event, generators, Path.cwd(), np.geterr()])

    before = serialise_state()
    model = make_plugin(
        fit="X[:] = time[:] = event[:] = 0; print('a'); os.write(1, b'b'); os.chdir('..')",
        risk="X[:] = 1; np.seterr('raise'); return np.random.rand(len(X)) + random.random()",
    )
    first, other, repeated = (model.fit(X, time, event, seed).predict_risk(X) for seed in (1, 2, 1))
    assert (first == repeated).all()
    assert (first != other).all()
    assert serialise_state() == before
    printed = capfd.readouterr()
    assert (printed.out, set(printed.err)) == ("", set("ab\n"))


def test_a_plugin_can_use_names_rank_by_curves_and_describe_its_fit(make_plugin, sample):
    model = make_plugin(
        fit="self.converged, self.diagnostics = False, {'depth': 2}",
        extra_code="    predict_risk = None\n"
        "    def predict_survival(self, X, t): return np.exp(-np.outer(7 ** X['x (mg)'], t))\n"
        "    def coefficients(self): return {'arm': (1, 0.5)}",
        dataframe=True,
    ).fit(*sample)
    assert_predicts_well(model, sample)
    assert (model.converged, model.diagnostics) == (False, {"depth": 2})
    assert model.coefficients() == {"arm": (1, 0.5)}


@pytest.fixture
def exponential_plugin(make_plugin):
    """Ranks by its curves, S(t | x) = exp(−t exp x₁), and stores no training data."""
    return make_plugin(
        extra_code="    predict_risk = None\n"
        "    def predict_survival(self, X, t): return np.exp(-np.outer(np.exp(X[:, 0]), t))"
    )


def test_an_adapter_adds_no_censored_time_to_a_pickle(exponential_plugin, sample):
    _, time, event = sample
    serialised = pickle.dumps(exponential_plugin.fit(*sample))
    assert np.count_nonzero(~event) > 10
    assert not any(value.tobytes() in serialised for value in np.asarray(time[~event]))


def test_the_restricted_mean_of_smooth_curves_is_accurate_with_few_events(exponential_plugin):
    x, time = np.linspace(-1, 1, 100), np.linspace(0.01, 3, 100)
    risk = exponential_plugin.fit(x, time, time < 0.1).predict_risk(x)
    hazard = np.exp(x)
    assert risk == pytest.approx(np.expm1(-hazard * np.quantile(time, 0.9)) / hazard, rel=1e-3)


def test_a_plugin_is_serialised_as_source_and_fingerprinted_by_content(tmp_path, sample):
    def load_options(name, content):
        (tmp_path / name).write_bytes(content)
        raw_options = {"source": f"{name}:NearestNeighbours"}
        options = METHODS["python"].Options.model_validate(
            raw_options, context={"directory": tmp_path}
        )
        (tmp_path / name).unlink()
        return options

    text = EXAMPLE.read_bytes()
    options = load_options("a.py", text)
    with_bom_and_crlf = load_options("b.py", b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"))
    assert with_bom_and_crlf.get_fingerprint() == options.get_fingerprint()
    assert (
        load_options("a.py", text.replace(b"30", b"31")).get_fingerprint()
        != options.get_fingerprint()
    )
    restored = make_method("python", **pickle.loads(pickle.dumps(options)).model_dump(mode="json"))
    assert restored.fit(*sample).predict_risk(sample[0]).shape == (120,)
