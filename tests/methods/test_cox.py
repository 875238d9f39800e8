import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lifelines import CoxPHFitter
from numpy.testing import assert_allclose
from scipy.stats import chi2

from nnsurv_sim import make_method
from nnsurv_sim.core.data import Covariates
from nnsurv_sim.core.errors import FitError, InputError

TIME = np.arange(1.0, 9)
EVENT = np.array([1, 1, 0, 1, 1, 0, 1, 1])
X = np.array([0.5, -1, 0.3, 1.2, 0, -0.4, 0.8, -0.9])


def make_tied_sample(seed, n=150):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {"a": rng.normal(size=n), "b": rng.normal(50, 10, n), "site": rng.integers(3, size=n)}
    )
    time = np.ceil(8 * rng.exponential(np.exp(-0.7 * table.a) * (1 + table.site)))
    return table, time, rng.random(n) < 0.75


def fit_lifelines(table, time, event, **options):
    return CoxPHFitter().fit(
        table.assign(time=time, event=event),
        "time",
        "event",
        fit_options={"precision": 1e-12, "r_precision": 1e-15},
        **options,
    )


@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_matches_r(reference, ties):
    model = make_method("cox", ties=ties).fit(reference.X, reference.time, reference.event)
    r = reference.r["cox"][ties]
    assert model.converged
    assert_allclose(model.coef, r["coef"], rtol=1e-8)
    assert_allclose(model.se, r["se"], rtol=1e-6)
    assert_allclose(
        [model.null_log_likelihood, model.log_likelihood],
        [r["loglik_null"], r["loglik"]],
        rtol=1e-12,
    )
    for name, key in [("wald", "wald"), ("score", "score"), ("likelihood_ratio", "lr")]:
        assert_allclose(model.tests[name].statistic, r[key], rtol=0, atol=1e-6)
        assert_allclose(model.tests[name].p_value, chi2.sf(r[key], r["df"]), rtol=1e-5)
    baseline = reference.r["baseline_cumhaz"]
    expected = np.array(baseline[f"{ties}_fit"])
    assert_allclose(model.baseline_cumulative_hazard(baseline["times"]), expected, rtol=1e-7)
    assert_allclose(
        model.predict_survival(reference.X, baseline["times"]),
        np.exp(-np.outer(np.exp(reference.X @ r["coef"]), expected)),
        atol=1e-8,
    )


@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_ridge_matches_r(reference, ties):
    ridge = reference.r["ridge"]
    model = make_method("cox", ties=ties, penalty=ridge["theta"])
    model.fit(reference.X, reference.time, reference.event)
    assert_allclose(model.coef, ridge["scaled"][ties]["coef"], rtol=1e-6)
    assert_allclose(model.log_likelihood, ridge["scaled"][ties]["loglik"], rtol=0, atol=1e-6)


@pytest.mark.parametrize("strata", [[], ["site"]])
def test_matches_lifelines(strata):
    table, time, event = make_tied_sample(1)
    model = make_method("cox", strata=strata).fit(table, time, event)
    reference_model = fit_lifelines(table, time, event, strata=strata or None)
    assert_allclose(model.coef, reference_model.params_, atol=1e-6)
    assert_allclose(model.se, reference_model.standard_errors_, atol=1e-6)
    assert_allclose(model.log_likelihood, reference_model.log_likelihood_, atol=1e-6)


@pytest.mark.parametrize("strata", [[], ["site"]])
def test_curves_match_lifelines_without_ties(strata):
    """Its baseline follows Breslow's rule for ties, although its coefficients follow Efron's."""
    table, time, event = make_tied_sample(1)
    time += np.arange(len(time)) / 1000
    model = make_method("cox", strata=strata).fit(table, time, event)
    reference_model = fit_lifelines(table, time, event, strata=strata or None)
    one_site = table[table.site == 1]
    times = np.unique(time[table.site == 1])[:10]
    expected = reference_model.predict_survival_function(one_site, times).T.loc[one_site.index]
    assert_allclose(model.predict_survival(one_site, times), expected, atol=1e-6)


def test_strata_rank_by_restricted_mean():
    table, time, event = make_tied_sample(2)
    model = make_method("cox", strata=["site"]).fit(table, time, event)
    grid = np.linspace(0, np.quantile(time, 0.9), 20_000)
    area = np.trapezoid(model.predict_survival(table, grid), grid)
    assert_allclose(model.predict_risk(table), -area, rtol=2e-3)
    with pytest.raises(FitError, match="stratum"):
        model.predict_risk(table.assign(site=7))


def test_small_table_with_a_constant_and_a_repeated_column():
    model = make_method("cox").fit(np.c_[X, np.full(8, 4.0), 2 * X], TIME, EVENT)
    assert_allclose(model.coef, [0.5332938, 0, 0], atol=1e-7)
    assert_allclose([model.se[0], model.log_likelihood], [0.6225332, -7.3277814], atol=1e-7)
    assert model.converged
    assert model.message == "dropped as redundant: x2, x3"
    assert model.tests["wald"].df == 1
    assert list(model.coefficients()) == ["x1"]


def test_separation_is_flagged_with_finite_scores():
    x = np.array([1.0, 1, 1, 0, 0, 0])
    model = make_method("cox").fit(x, np.arange(1.0, 7), np.ones(6))
    risk = model.predict_risk(x)
    assert not model.converged
    assert "separation" in model.message
    assert np.isfinite(risk).all()
    assert risk[0] > risk[-1]


def test_invalid_outcomes_are_rejected():
    with pytest.raises(InputError, match=r"1, 2.*event_value"):
        make_method("cox").fit(X, TIME, EVENT + 1)
    with pytest.raises(FitError, match="no events"):
        make_method("cox").fit(X, TIME, 0 * EVENT)
    with pytest.raises(InputError, match="infinite"):
        make_method("cox").fit(np.r_[X[:-1], np.inf], TIME, EVENT)


def test_columns_are_matched_by_name():
    table, time, event = make_tied_sample(3)
    model = make_method("cox").fit(table, time, event)
    assert_allclose(model.predict_risk(table[["site", "b", "a"]]), table @ model.coef)


def test_terms_expand_categories_and_splines():
    table, time, event = make_tied_sample(4)
    table = table.assign(site_1=table.site == 1, site_2=table.site == 2).drop(columns="site")
    data = Covariates(
        values=table.to_numpy(float), names=tuple(table), factors={"site": ("site_1", "site_2")}
    )
    model = make_method("cox", terms=["site", "rcs(b, 4)", "site * a", "a^2"]).fit(
        data, time, event
    )
    assert model.terms == ("site_1", "site_2", "b", "b'", "b''", "site_1*a", "site_2*a", "a^2")

    # Any basis of the natural cubic splines on these knots gives the same likelihood.
    knots = np.quantile(table.b, [0.05, 0.35, 0.65, 0.95])
    d = [
        (np.maximum(table.b - k, 0) ** 3 - np.maximum(table.b - knots[3], 0) ** 3) / (knots[3] - k)
        for k in knots[:3]
    ]
    expanded = table.assign(n1=d[0] - d[2], n2=d[1] - d[2], a=table.a**2)
    expanded = expanded.assign(p1=table.a * table.site_1, p2=table.a * table.site_2)
    assert_allclose(model.log_likelihood, fit_lifelines(expanded, time, event).log_likelihood_)


def test_interaction_and_spline_models_equal_their_listed_terms():
    table, time, event = make_tied_sample(5)
    products = ["a", "b", "site", "a*b", "a*site", "b*site"]
    for name, terms in [
        ("cox_interactions", products),
        ("cox_splines", [*products, "rcs(a, 4)", "rcs(b, 4)"]),
    ]:
        built_in = make_method(name, penalty=0).fit(table, time, event)
        listed = make_method("cox", terms=terms).fit(table, time, event)
        assert built_in.terms == listed.terms
        assert_allclose(built_in.predict_risk(table), listed.predict_risk(table), atol=1e-9)


def test_too_many_products_are_rejected_before_any_fit():
    wide = Covariates(values=np.zeros((5, 120)), names=tuple(f"x{j}" for j in range(120)))
    with pytest.raises(InputError, match="7,260 terms"):
        make_method("cox_splines", penalty=0).options.check_covariates(wide)


def test_misspelt_term_suggests_the_closest_name():
    table, time, event = make_tied_sample(6)
    with pytest.raises(InputError, match="did you mean 'site'"):
        make_method("cox", terms=["a*sit"]).fit(table, time, event)


@given(st.integers(0, 10_000), st.sampled_from(["efron", "breslow"]))
def test_fit_is_invariant_to_row_order_and_units(seed, ties):
    table, time, event = make_tied_sample(seed, n=40)
    permutation = np.random.default_rng(seed).permutation(40)
    original = make_method("cox", ties=ties).fit(table, time, event)
    transformed = make_method("cox", ties=ties)
    transformed.fit(
        1e4 * table.iloc[permutation] + 1e6, 365 * time[permutation], event[permutation]
    )
    assert_allclose(1e4 * transformed.coef, original.coef, atol=1e-9)


def test_separated_term_is_not_reported_as_redundant():
    x = np.c_[[1.0, 1, 1, 0, 0, 0], np.ones(6)]
    message = make_method("cox").fit(x, np.arange(1.0, 7), np.ones(6)).message
    assert "separation" in message
    assert message.endswith("dropped as redundant: x2")


@pytest.mark.parametrize("ties", ["efron", "breslow"])
@pytest.mark.parametrize("reference", ["no_ties", "heavy_ties"], indirect=True)
def test_risk_intervals_match_r(reference, ties):
    """Events are pooled in fives, which matters only at the last time, among the last events."""
    model = make_method("cox", ties=ties).fit(reference.X, reference.time, reference.event)
    r, times = reference.r["risk_intervals"][ties], reference.r["baseline_cumhaz"]["times"]
    limits = model.predict_risk_interval(reference.X[:3], times)
    errors = np.abs(limits.swapaxes(1, 2) - np.reshape([r["low"], r["high"]], (2, -1, 3)))
    np.testing.assert_array_less(errors.max(axis=(0, 2)), [5e-4] * 4 + [1e-2])


def test_risk_intervals_need_cox_and_five_events():
    few_events = EVENT * (TIME < 6)
    assert np.isnan(make_method("cox").fit(X, TIME, few_events).predict_risk_interval(X, 3)).all()
    with pytest.raises(InputError, match="without competing risks"):
        make_method("cox").fit(X, TIME, np.r_[EVENT[:-1], 2]).predict_risk_interval(X, 3)
