import numpy as np
import pytest
from numpy.testing import assert_allclose

from nnsurv_sim import make_method


def test_survival_is_the_complement_of_total_incidence_and_predicts_once_per_cause(monkeypatch):
    rng = np.random.default_rng(0)
    X, time, cause = rng.normal(size=(120, 2)), rng.exponential(size=120), rng.integers(4, size=120)
    model, times = make_method("cox").fit(X, time, cause), [0.2, 1, time.max()]
    total_incidence = sum(model.predict_incidence(X, times, k) for k in (1, 2, 3))
    cox, predicted_fits = type(model.inner), []
    predict = cox.predict
    monkeypatch.setattr(
        cox, "predict", lambda fit, rows: predicted_fits.append(fit) or predict(fit, rows)
    )
    assert_allclose(model.predict_survival(X, times), 1 - total_incidence, atol=1e-12)
    assert predicted_fits == list(model.by_cause.values())


def has_ties(data):
    return len(np.unique(data.time)) < len(data.time)


@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_cause_specific_cox_matches_r(competing_reference, ties):
    """With ties, riskRegression's default overstates the risk; test_ties.py covers that case."""
    data, r = competing_reference, competing_reference.r["cause_specific"][ties]
    times = data.r["scores"]["times"]
    model = make_method("cox", ties=ties).fit(data.X, data.time, data.cause)
    assert_allclose([fit.coef for fit in model.by_cause.values()], r["coef"], atol=1e-7)
    incidences = [model.predict_incidence(data.X, times, cause) for cause in (1, 2)]
    assert_allclose(sum(incidences) + model.predict_survival(data.X, times), 1, rtol=1e-12)
    if ties == "breslow" or not has_ties(data):
        assert_allclose(incidences[0].T.ravel(), r["incidence"], atol=1e-6)


def test_fine_gray_matches_r(competing_reference):
    """With ties, cmprsk's baseline understates the risk; test_ties.py covers that case."""
    data, r = competing_reference, competing_reference.r["fine_gray"]
    model = make_method("fine_gray").fit(data.X, data.time, data.cause)
    assert_allclose([model.coef, model.se], [r["coef"], r["se"]], rtol=1e-6)
    if not has_ties(data):
        incidence = model.predict_incidence(data.X, data.r["scores"]["times"])
        assert_allclose(incidence.T.ravel(), r["incidence"], atol=1e-6)
