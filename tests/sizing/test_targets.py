import pytest

from nnsurv_sim import InputError
from nnsurv_sim.report.size_sentences import describe_bound
from nnsurv_sim.sizing.riley import RileyInputs, compute_riley_size
from nnsurv_sim.sizing.targets import parse_target

LABELS = ["true_model", "cox", "net-2"]


@pytest.mark.parametrize(
    ("text", "margin", "description"),
    [
        ("calibration_slope >= 0.9", -0.2, "a calibration slope of at least 0.9"),
        ("risk_error<=5%", -0.65, "an error of risk of at most 0.05"),
        ("harrell_c ≥ cox - 0.02", 0.12, "a Harrell's C at most 0.02 below that of cox"),
        ("auc >= cox + 0.02", 0.08, "an AUC at least 0.02 above that of cox"),
        ("brier < cox", -0.1, "a Brier score below that of cox"),
        ("ipa > net-2", 0.2, "an index of prediction accuracy above that of net-2"),
        *(
            (text, 0.16, "an index of prediction accuracy of at least 90% of that of cox")
            for text in ("ipa >= 0.9 * cox", "ipa>=90%*cox", "ipa >= cox * 0.9")
        ),
        ("auc >= 0.5 * cox + 0.1", 0.3, "an AUC of at least 50% of that of cox, plus 0.1"),
        (
            "ci_width(auc) <= 0.05",
            -0.65,
            "a 95% confidence interval for the AUC that is at most 0.05 wide",
        ),
        ("ipa >= -0.1", 0.8, "an index of prediction accuracy of at least -0.1"),
    ],
)
def test_a_target_is_parsed_evaluated_and_described(text, margin, description):
    target = parse_target(text, [], LABELS)
    values = {k: {target.value_name: v} for k, v in {"mine": 0.7, "cox": 0.6, "net-2": 0.5}.items()}
    assert target.compute_margin("mine", values) == pytest.approx(margin)
    assert describe_bound(target.get_metadata()) == description


def test_a_tie_misses_a_strict_target():
    values = {"mine": {"ipa": 0.3}, "cox": {"ipa": 0.3}}
    assert parse_target("ipa > cox", [], LABELS).compute_margin("mine", values) < 0
    assert parse_target("ipa >= cox", [], LABELS).compute_margin("mine", values) == 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("harrell_c = 0.7", "should be a metric, >= or <="),
        ("0.9 <= calibration_slope", "should be a metric, >= or <="),
        ("harrell_c <= 0.7", "points the wrong way"),
        ("harrell_c >= 70", "between 0 and 1"),
        ("risk_error <= 5", "between 0 and 1; a percentage needs %"),
        ("brier <= cox + 2", "between 0 and 1"),
        ("ipa >= 0.9 * 0.2", "needs a positive number and a method"),
        ("ci_width(auc) >= 0.1", "points the wrong way"),
        ("ci_width(auc) <= 5", "a percentage needs %"),
        ("ci_width(auc) <= cox", "must be a positive number"),
        ("ci_width(risk_error) <= 0.01", "a validation study cannot estimate it"),
        ("ipa >= 20", "between -inf and 1"),
        ("harrell_c >= 0,7", "decimals take a point"),
        ("harrell_c >= truemodel - 0.02", "did you mean 'true_model'"),
        ("brier_5 <= 0.2", "must be in the design's `metrics`"),
    ],
)
def test_invalid_targets_are_rejected(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_target(text, [], LABELS)


def test_rileys_published_example():
    assert compute_riley_size(RileyInputs(25, 0.051, 0.065 * 2.07), 0.9) == 4286


def test_rileys_second_criterion_decides_where_r_squared_is_high():
    # The first criterion alone gives 124.
    assert compute_riley_size(RileyInputs(10, 0.5, 0.7), 0.9) == 164
