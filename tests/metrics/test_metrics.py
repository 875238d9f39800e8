import math
import pkgutil
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lifelines.utils import concordance_index
from scipy.integrate import quad

from nnsurv_sim import make_method, metrics
from nnsurv_sim.core import prediction as prediction_module
from nnsurv_sim.core.data import Covariates, Outcomes, SurvivalData
from nnsurv_sim.core.errors import InputError
from nnsurv_sim.core.prediction import Prediction, raise_no_curves
from nnsurv_sim.metrics import brier_score, discrimination, harrell_c, uno_c
from nnsurv_sim.metrics.base import evaluate_metrics
from nnsurv_sim.metrics.evaluation_set import EvaluationSet
from nnsurv_sim.metrics.registry import METRICS, get_value_range

# Few distinct values, so that every kind of tie occurs.
patients = st.lists(
    st.tuples(st.integers(0, 6), st.booleans(), st.integers(-3, 3)), min_size=1, max_size=30
).map(lambda rows: [np.array(c, t) for c, t in zip(zip(*rows, strict=True), "d?d", strict=True)])


def compute_reference_c(time, event, risk_at, ipcw_weight=lambda i, j: 1):
    concordant = total = 0
    for i in np.flatnonzero(event):
        for j in range(len(time)):
            if time[j] > time[i] or (time[j] == time[i] and not event[j]):
                case_risk, control_risk = risk_at(i, time[i]), risk_at(j, time[i])
                concordant += ipcw_weight(i, j) * (
                    1 if case_risk > control_risk else 0.5 if case_risk == control_risk else 0
                )
                total += ipcw_weight(i, j)
    return concordant / total if total else math.nan


def compute_reference_censoring_survival(time, event, t, before):
    g = 1
    for s in set(time[~event]):
        if s < t or (s == t and not before):
            censored = np.sum((time == s) & ~event)
            g *= 1 - censored / (censored + np.sum(time > s))
    return g


def evaluate_metric(
    name, time, event, risk=None, survival=None, horizon=1.0, truth=None, **options
):
    time, event = np.asarray(time, float), np.asarray(event, bool)
    data = SurvivalData(
        covariates=Covariates(values=np.empty((len(time), 0)), names=()),
        outcomes=Outcomes(time=time, cause=event),
    )
    scores = np.zeros(len(time)) if risk is None else np.asarray(risk, float)
    prediction = Prediction(lambda: scores, survival or raise_no_curves)
    return evaluate_metrics(
        [METRICS[name](**options)], EvaluationSet(data, horizon, truth), prediction
    )


def compute_metric(name, *arguments, **options):
    return evaluate_metric(name, *arguments, **options)[0][name]


def approx(expected, tolerance=1e-12):
    return pytest.approx(expected, abs=tolerance, rel=0, nan_ok=True)


def draw_exponential_sample(n, censoring_effect=0.0):
    rng = np.random.default_rng(n)
    x = rng.normal(size=n)
    rate, censoring_rate = np.exp(x), 0.7 * np.exp(censoring_effect * x)
    event_time, censoring_time = rng.exponential(1 / rate), rng.exponential(1 / censoring_rate)
    truth = SimpleNamespace(
        get_outcomes=lambda until=np.inf: Outcomes(
            time=np.minimum(event_time, until), cause=event_time <= until
        ),
        prediction=Prediction(lambda: x, lambda times: np.exp(-np.outer(rate, times))),
        censoring_is_independent=not censoring_effect,
    )
    return np.minimum(event_time, censoring_time), event_time <= censoring_time, x, truth


def test_concordance_matches_manual_calculation():
    assert harrell_c([2, 5, 7, 9], [1, 1, 0, 1], [3, 1, 2, 0]) == 0.8
    assert uno_c([1, 2, 2, 4, 6], [1, 1, 0, 1, 0], [5, 1, 3, 4, 2], 5) == approx(0.675676, 1e-6)


@pytest.mark.parametrize("name", ["harrell_c", "uno_c", "antolini_c"])
@pytest.mark.parametrize("event", [[0, 0, 1], [0, 0, 0]])
def test_no_comparable_pair_gives_nan_with_reason(name, event):
    assert math.isnan(harrell_c([1, 2, 9], event, [1, 2, 3]))
    values, reasons = evaluate_metric(
        name, [1, 2, 9], event, survival=lambda t: np.ones((3, len(t)))
    )
    assert math.isnan(values[name])
    assert "comparable" in reasons[name]


@given(patients)
def test_harrell_and_uno_match_reference_implementation(sample):
    time, event, risk = sample
    assert harrell_c(time, event, risk) == approx(
        compute_reference_c(time, event, lambda i, t: risk[i])
    )

    def ipcw_weight(i, j):
        return (time[i] <= 4) / compute_reference_censoring_survival(
            time, event, time[i], before=True
        ) ** 2

    assert uno_c(time, event, risk, 4) == approx(
        compute_reference_c(time, event, lambda i, t: risk[i], ipcw_weight)
    )


@pytest.mark.parametrize("n", [32, 33, 1024, 1025])
@pytest.mark.parametrize("decimals", [1, 9])
def test_harrell_matches_lifelines_as_the_tree_gains_levels(n, decimals):
    time, event, x, _ = draw_exponential_sample(n)
    time, x = time.round(decimals), x.round(decimals)
    assert harrell_c(time, event, x) == approx(concordance_index(time, -x, event))


def test_pair_counts_exceed_32_bits():
    time = np.arange(100_000.0)
    risk = -time
    risk[:2] = risk[1::-1].copy()
    assert harrell_c(time, np.ones(len(time)), risk) == approx(1 - 1 / math.comb(100_000, 2), 1e-15)


@given(patients)
def test_antolini_matches_reference_implementation_on_crossing_curves(sample):
    time, event, x = sample

    def predict_curves(times):
        return np.exp(-((times / 3) ** (2.0 ** x[:, None])))

    expected = compute_reference_c(time, event, lambda i, t: -predict_curves(np.array([t]))[i, 0])
    assert compute_metric("antolini_c", time, event, survival=predict_curves) == approx(expected)


@given(patients)
def test_time_blocks_preserve_comparable_pairs(sample):
    time, event, risk = sample
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(discrimination, "MAX_EXACT_PATIENTS", 0)
        patch.setattr(discrimination, "TIME_BLOCK_COUNT", 2)
        patch.setattr(prediction_module, "MAX_VALUES_IN_MEMORY", 1)
        c = compute_metric(
            "antolini_c", time, event, survival=lambda t: np.outer(4 - risk, 1 / (7 + t))
        )
    assert c == approx(harrell_c(time, event, risk))


def test_time_blocks_approximate_exact_antolini_c(monkeypatch):
    time, event, x, _ = draw_exponential_sample(3000)

    def predict_curves(times):
        return np.exp(-(times ** np.exp(-x[:, None] / 2)))

    exact = compute_metric("antolini_c", time, event, x, predict_curves)
    monkeypatch.setattr(discrimination, "MAX_EXACT_PATIENTS", 0)
    assert 0 < abs(compute_metric("antolini_c", time, event, x, predict_curves) - exact) < 5e-4


@pytest.mark.parametrize("name", ["uno_c", "auc", "brier", "integrated_brier", "ipa", "ici"])
def test_covariate_dependent_censoring_gives_uncensored_value(name):
    time, event, x, truth = draw_exponential_sample(500, censoring_effect=2)
    arguments = {"risk": x, "survival": truth.prediction.predict_survival, "horizon": 0.5}
    uncensored = compute_metric(name, truth.get_outcomes().time, np.ones(500), **arguments)
    assert compute_metric(name, time, event, truth=truth, **arguments) == approx(uncensored)


@given(patients, st.sampled_from([0.5, 2, 3]))
def test_auc_matches_reference_implementation(sample, t):
    time, event, risk = sample
    time[0], concordant, total = 7, 0, 0
    for i in np.flatnonzero(event & (time <= t)):
        ipcw_weight, controls = (
            1 / compute_reference_censoring_survival(time, event, time[i], before=True),
            risk[time > t],
        )
        concordant += ipcw_weight * np.sum((np.sign(risk[i] - controls) + 1) / 2)
        total += ipcw_weight * len(controls)
    assert metrics.auc(time, event, risk, t) == approx([concordant / total if total else math.nan])


@given(patients, st.data())
def test_wolbers_c_with_and_without_ipcw_matches_reference_implementation(sample, data):
    time, has_any_cause, risk = sample
    has_any_cause[0] = False
    is_competing = has_any_cause & data.draw(
        st.lists(st.booleans(), min_size=len(time), max_size=len(time))
    )
    cause, event = has_any_cause + 1 * is_competing, has_any_cause & ~is_competing
    g = [compute_reference_censoring_survival(time, has_any_cause, t, before=True) for t in time]
    pairs = [
        (i, j)
        for i in np.flatnonzero(event)
        for j in range(len(time))
        if is_competing[j] or time[j] > time[i] or (time[j] == time[i] and not has_any_cause[j])
    ]

    def compute_concordance(ipcw_weight):
        weights = [ipcw_weight(i, j) for i, j in pairs]
        concordant = [(np.sign(risk[i] - risk[j]) + 1) / 2 for i, j in pairs]
        return np.average(concordant, weights=weights) if sum(weights) else math.nan

    def compute_pair_weight(i, j):
        return (time[i] <= 4) / g[i] / (g[j] if is_competing[j] and time[j] <= time[i] else g[i])

    assert harrell_c(time, cause, risk) == approx(compute_concordance(lambda i, j: 1))
    assert uno_c(time, cause, risk, 4) == approx(compute_concordance(compute_pair_weight))


@given(patients, st.sampled_from([0.5, 2, 3]))
def test_brier_matches_reference_implementation(sample, t):
    time, event, x = sample
    time[0], survival = 7, (x + 3) / 6
    total = 0
    for i, s in enumerate(survival):
        if time[i] > t:
            total += (1 - s) ** 2 / compute_reference_censoring_survival(
                time, event, t, before=False
            )
        elif event[i]:
            total += s**2 / compute_reference_censoring_survival(time, event, time[i], before=True)
    assert brier_score(time, event, survival, t) == approx([total / len(time)])


def test_brier_counts_survivors_at_end_of_follow_up_and_is_undefined_later():
    def predict_curves(times):
        return np.outer([0.2, 0.4, 0.7, 0.9], np.ones(len(times)))

    values, reasons = evaluate_metric(
        "brier", [1, 2, 5, 5], [1, 1, 0, 0], survival=predict_curves, times=[5, 6.5]
    )
    assert values["brier_5"] == approx((0.2**2 + 0.4**2 + 0.3**2 + 0.1**2) / 4)
    assert math.isnan(values["brier_6.5"])
    assert reasons == {"brier_6.5": "follow-up in the test set ends before time 6.5"}


def test_means_over_time_match_quadrature():
    time, _, _, truth = draw_exponential_sample(500)

    def predict_curves(times):
        return np.tile(np.exp(-times), (len(time), 1))

    brier = np.mean([
        quad(lambda t: (1 - np.exp(-t)) ** 2, 0, end)[0] + quad(lambda t: np.exp(-2 * t), end, 2)[0]
        for end in np.minimum(time, 2)
    ])  # fmt: skip
    squared = quad(
        lambda t: np.mean((truth.prediction.predict_survival(np.array([t])) - np.exp(-t)) ** 2),
        0,
        2,
    )[0]
    sample = {
        "time": time,
        "event": np.ones(500),
        "survival": predict_curves,
        "truth": truth,
        "horizon": 2,
    }
    assert compute_metric("integrated_brier", **sample) == approx(brier / 2, 3e-4)
    assert compute_metric("survival_error", **sample) == approx(math.sqrt(squared / 2), 1e-4)


def test_predictions_twice_too_extreme_have_half_the_slope():
    time, event, _, truth = draw_exponential_sample(2000)
    hazard = -np.log(truth.prediction.predict_survival([0.2]))
    calibrated, extreme = (
        metrics.calibration_slope(time, event, np.exp(-(hazard**k)), 0.2) for k in (1, 2)
    )
    assert calibrated == approx([1], 0.15)
    assert extreme == approx(calibrated / 2, 1e-6)


def test_net_benefit_matches_manual_calculation():
    survival, arguments = [0.1, 0.4, 0.7, 0.9], (2.5, [0.5, 0.3, 0.95, 0.2])
    actual = metrics.net_benefit([1, 3, 2, 4], [1, 1, 1, 0], survival, *arguments)
    assert actual[0] == approx([0, (1 - 0.3 / 0.7) / 4, 0, (2 - 0.2 / 0.8) / 4])


def test_risk_error_matches_manual_calculation():
    assert metrics.risk_error([[0.5, 1], [0.2, 0]], [[0.4, 1], [0.5, 0.2]]) == approx([0.2, 0.1])


@pytest.mark.parametrize(
    "name", ["brier_score", "ipa", "observed_expected", "calibration_slope", "ici"]
)
def test_metric_is_invariant_to_time_unit_and_row_order(name):
    time, event, _, truth = draw_exponential_sample(300)
    time, survival, metric = (
        np.ceil(time * 10),
        truth.prediction.predict_survival([0.5]),
        getattr(metrics, name),
    )
    transformed = metric(time[::-1] * 365, event[::-1], survival[::-1], 5 * 365)
    assert transformed == approx(metric(time, event, survival, 5)[0], 1e-7)


def test_times_that_differ_by_rounding_error_are_tied():
    assert harrell_c([0.3, 0.1 + 0.2, 1], [1, 1, 0], [1, 2, 0]) == 1


def test_calibration_slope_excludes_risks_of_0_and_1_and_can_be_undefined():
    time, event, _, truth = draw_exponential_sample(200)

    def compute_slope(survival, rows=slice(None)):
        selected_curves = survival[rows, None]
        return compute_metric(
            "calibration_slope", time[rows], event[rows], survival=lambda times: selected_curves
        )

    survival = np.r_[0, 1, truth.prediction.predict_survival([1])[2:, 0]]
    assert compute_slope(survival) == approx(compute_slope(survival, slice(2, None)), 0.005)
    assert math.isnan(compute_slope(np.full(200, 0.5)))
    assert math.isnan(compute_slope(np.exp(-np.exp(-time.argsort().argsort() / 50))))  # separation


def test_uncensored_c_ranks_patients_who_never_have_the_event_last():
    truth = SimpleNamespace(
        get_outcomes=lambda: Outcomes(time=np.array([1, 2, np.inf, np.inf]), cause=np.arange(4) < 2)
    )
    risk = np.array([3.0, 1, 2, 0])
    assert compute_metric("uncensored_c", [1, 1, 1, 1], [1, 0, 0, 0], risk, truth=truth) == 0.8


def test_a_method_without_curves_keeps_its_rank_metrics():
    time, event, x, truth = draw_exponential_sample(50)
    built_in = set(METRICS) - {"python"}
    defined_names = {
        name for name in built_in if not evaluate_metric(name, time, event, x, truth=truth)[1]
    }
    assert defined_names == {"harrell_c", "uncensored_c", "uno_c", "auc"}
    assert evaluate_metric("brier", time, event)[1] == {
        "brier": "the method gives no survival curves"
    }


@pytest.mark.parametrize("name", sorted(set(METRICS) - {"python"}))
@pytest.mark.parametrize("sign", [1, -1])
def test_value_is_within_declared_range(name, sign):
    time, event, x, truth = draw_exponential_sample(200)
    prediction = {
        "risk": sign * x,
        "survival": lambda t: np.exp(-np.outer(np.exp(3 * sign * x), t)),
    }
    [actual] = evaluate_metric(name, time, event, truth=truth, **prediction)[0].values()
    low, high = get_value_range(name)
    assert low <= actual <= high
    assert math.isfinite(low) or math.isfinite(high) or name.endswith("calibration_slope")


def test_no_submodule_shadows_an_exported_function():
    submodules = {module.name for module in pkgutil.iter_modules(metrics.__path__)}
    assert submodules.isdisjoint(metrics.__all__)


def test_columns_name_their_horizons():
    def list_columns(name, **options):
        return [(column.name, column.time) for column in METRICS[name](**options).list_columns()]

    assert list_columns("brier", times=[5, 0.00001, 5]) == [
        ("brier_0.00001", 0.00001),
        ("brier_5", 5),
    ]
    assert list_columns("uno_c", horizon=2) == [("uno_c_2", 2)]
    assert list_columns("calibration_slope", horizon=2) == [("calibration_slope_2", 2)]
    assert list_columns("uno_c") == [("uno_c", None)]
    assert list_columns("net_benefit", thresholds=[0.2], times=[3]) == [("net_benefit_0.2_3", 3)]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: harrell_c([1, 2], [1, 2], [1, 2]), "event_value"),
        (lambda: harrell_c([1, 2], [1, 1], [1, np.nan]), "risk has 1 missing"),
        (lambda: harrell_c([1, 2], [1, 1], [1, 2, 3]), "each of 2 times"),
        (lambda: uno_c([1, 2], [1, 1], [1, 2], np.nan), "horizon"),
        (lambda: brier_score([1, 2, 3], [1, 1, 1], np.ones((2, 3)), [1, 2]), "row per patient"),
        (lambda: brier_score([1, 2], [1, 1], [80, 20], 1), "probabilities"),
        (lambda: metrics.net_benefit([1, 2], [1, 1], [0.8, 0.2], 1, 1.5), "thresholds"),
        (lambda: metrics.net_benefit([1, 2], [1, 1], [0.8, 0.2], 1, 0), "thresholds"),
        (lambda: metrics.auc([1, 2], [1, 1], [1, 2, 3], 1), "row per patient"),
        (lambda: metrics.risk_error([0.5, 0.5], [0.5]), "row per patient"),
        (lambda: metrics.risk_error(0.5, 0.5), "row per patient"),
    ],
)
def test_invalid_arguments_raise_input_error_with_cause(call, cause):
    with pytest.raises(InputError, match=cause):
        call()


@pytest.mark.parametrize("method", ["splines_laa", "mlp_laa", "rbf_bj"])
def test_events_at_time_0_do_not_reduce_antolini_c(method):
    time, event, x, _ = draw_exponential_sample(400)
    time = np.maximum(time - 0.15, 0)

    def compute_antolini_c(name):
        model = make_method(name).fit(x, time, event)
        return compute_metric(
            "antolini_c", time, event, survival=lambda t: model.predict_survival(x, t)
        )

    assert compute_antolini_c(method) == approx(compute_antolini_c("cox"), 0.015)
