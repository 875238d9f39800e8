"""SurvivalEstimator in scikit-learn's and scikit-survival's tools."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import estimator_checks_generator
from sksurv import metrics as sksurv_metrics
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.util import Surv

from nnsurv_sim import InputError, load_study, make_method, run_study
from nnsurv_sim.estimators import SurvivalEstimator
from nnsurv_sim.methods.registry import METHODS
from tests.studies import extract_python_examples, harness  # noqa: F401

BUILT_IN = sorted(set(METHODS) - {"true_model", "lifelines", "sksurv", "python", "r"})


@pytest.fixture(scope="module")
def cohort():
    """The hazard is U-shaped in the first covariate."""
    rng = np.random.default_rng(4)
    X = rng.normal(size=(200, 3))
    death = rng.exponential(np.exp(1 - X[:, 0] ** 2 - 0.5 * X[:, 1]))
    censoring_time = rng.exponential(6, 200)
    return X, Surv.from_arrays(death < censoring_time, np.minimum(death, censoring_time))


@pytest.mark.parametrize("method", BUILT_IN)
def test_every_method_is_cloned_fitted_and_pickled(cohort, method):
    X, y = cohort
    fitted = clone(SurvivalEstimator(method)).fit(X, y)
    direct = make_method(method).fit(X, y["time"], y["event"])
    restored = pickle.loads(pickle.dumps(fitted))
    assert restored.predict(X) == pytest.approx(direct.predict_risk(X), rel=1e-9)
    curves = restored.predict_survival_function(X[:5], return_array=True)
    assert curves == pytest.approx(direct.predict_survival(X[:5], fitted.unique_times_))
    c = sksurv_metrics.concordance_index_censored(y["event"], y["time"], fitted.predict(X), 0)[0]
    assert fitted.score(X, y) == pytest.approx(c)
    assert c > 0.55


def test_cox_pipeline_matches_scikit_survival(cohort):
    X, y = cohort
    pipeline, reference_pipeline = (
        make_pipeline(StandardScaler(), final_step).fit(X, y)
        for final_step in (SurvivalEstimator("cox"), CoxPHSurvivalAnalysis())
    )
    times = np.quantile(y["time"], [0.2, 0.4, 0.6])
    for name in ("predict_survival_function", "predict_cumulative_hazard_function"):
        for a, b in zip(
            getattr(pipeline, name)(X[:3]), getattr(reference_pipeline, name)(X[:3]), strict=True
        ):
            assert a(times) == pytest.approx(b(times), rel=1e-5)
    assert cross_val_score(pipeline, X, y) == pytest.approx(
        cross_val_score(reference_pipeline, X, y)
    )
    for scorer, argument in (
        (sksurv_metrics.as_concordance_index_ipcw_scorer, times[-1]),
        (sksurv_metrics.as_cumulative_dynamic_auc_scorer, times),
        (sksurv_metrics.as_integrated_brier_score_scorer, times),
    ):
        a, b = (
            scorer(estimator, argument).fit(X, y).score(X, y)
            for estimator in (pipeline, reference_pipeline)
        )
        assert a == pytest.approx(b, rel=1e-5)


def test_a_grid_covers_methods_and_their_options(cohort):
    grid = [
        {"method": ["cox"], "options__penalty": np.array([0.0, 1e4])},
        {"method": ["rbf_laa"]},
        {"method": ["cox"], "options": [{"penalty": 1e4}]},
    ]
    search = GridSearchCV(SurvivalEstimator(), grid, cv=3, error_score="raise").fit(*cohort)
    unpenalised, ridge, network, ridge_again = search.cv_results_["mean_test_score"]
    assert network > unpenalised + 0.05
    assert unpenalised != ridge == ridge_again
    assert (search.best_params_, search.estimator.options) == ({"method": "rbf_laa"}, None)


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_text_columns_become_indicators(cohort, dtype):
    X, y = cohort
    stage = np.array(["a", "b", "c"])[np.digitize(X[:, 1], [-0.5, 0.5])]
    frame = pd.DataFrame({"age": X[:, 0], "stage": pd.Series(stage, dtype=dtype)})
    encoded = np.column_stack([X[:, 0], stage == "b", stage == "c"])
    cox, folds = SurvivalEstimator("cox"), KFold(3)
    expected = cross_val_score(cox, encoded, y, cv=folds)
    assert cross_val_score(cox, frame, y, cv=folds) == pytest.approx(expected)
    model = make_method("cox").fit(frame, y["time"], y["event"])
    assert model.predict_risk(frame[["stage", "age"]]) == pytest.approx(
        cox.fit(encoded, y).predict(encoded)
    )
    with pytest.raises(InputError, match="level 'A'"):
        model.predict_risk(frame.assign(stage="A"))


def test_missing_value_may_occur_only_in_test_fold(cohort):
    X, y = cohort
    with_missing = X.copy()
    with_missing[0, 2] = np.nan
    complete_scores, incomplete_scores = (
        cross_val_score(SurvivalEstimator("cox"), x, y) for x in (X, with_missing)
    )
    assert incomplete_scores == pytest.approx(complete_scores, abs=0.02)


def test_a_fit_that_does_not_converge_warns(cohort):
    _, y = cohort
    with pytest.warns(ConvergenceWarning, match="cox did not converge"):
        SurvivalEstimator("cox").fit(-y["time"].argsort().argsort()[:, None], y)


def test_unstructured_target_is_rejected_with_hint(cohort):
    X, y = cohort
    with pytest.raises(InputError, match=r"Surv\.from_arrays"):
        SurvivalEstimator().fit(X, y["time"])


class NumericTargetEstimator(SurvivalEstimator):
    """scikit-learn's checks pass a vector of numbers, which serves here as times."""

    def fit(self, X, y):
        return super().fit(X, self.convert_target(y))

    def score(self, X, y):
        return super().score(X, self.convert_target(y))

    @staticmethod
    def convert_target(y):
        if y is None:
            return None
        time = np.abs(np.asarray(y).real.astype(float))
        return np.rec.fromarrays([np.ones(len(time), bool), time])


def is_applicable(check):
    return check.func.__name__ != "check_array_api_input"  # the kernels take numpy's arrays alone


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("estimator", "check"),
    [
        pair
        for pair in estimator_checks_generator(NumericTargetEstimator())
        if is_applicable(pair[1])
    ],
    ids=lambda part: getattr(part, "func", type(part)).__name__,
)
def test_scikit_learn_estimator_checks(estimator, check):
    check(estimator)


def test_repr_of_models_studies_and_results(harness, cohort):  # noqa: F811
    X, y = cohort
    model, study = make_method("cox", penalty=2), load_study(harness.write_design())
    assert repr(model) == "<cox, penalty=2.0: not fitted>"
    assert "fitted to 3 columns" in repr(model.fit(X, y["time"], y["event"]))
    assert repr(SurvivalEstimator("rbf_laa")) == "SurvivalEstimator(method='rbf_laa')"
    assert "true_model, cox" in repr(study)
    assert "replicates (24)" in repr(run_study(study, jobs=1, report=False))


def test_the_examples_of_the_python_page_run(harness):  # noqa: F811
    harness.invoke_cli("init")
    names = {}
    for code in extract_python_examples("python.md"):
        exec(code, names)
    assert len(names["results"].replicates) == 10
    assert names["survival"].shape == (300, 2)
    assert len(names["scores"]) == 5
    assert 0.62 < names["scores"].mean() < 0.75
