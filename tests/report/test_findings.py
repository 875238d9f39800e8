import numpy as np
import pytest

from nnsurv_sim.report.findings.summary import list_findings
from nnsurv_sim.report.formatting import format_significant
from nnsurv_sim.report.view import ResultsView
from tests.report.synthetic_results import make_synthetic_tables

# 100 replicates whose paired differences have SD 0.01: an interval is the estimate ± 0.00198.
MEANS = {"true_model": 0.75, "cox": 0.6, "cox_splines": 0.709, "mlp_fs": 0.71, "rbf_fs": 0.7}
SIZES = {"n_train": [100, 400, 1600]}


def get_findings(*studies):
    return list_findings(ResultsView(studies))


def get_findings_text(*studies):
    return " ".join(get_findings(*studies))


def test_one_scenario():
    assert get_findings(make_synthetic_tables(MEANS)) == [
        "mlp_fs had the highest mean C of the fitted methods, 0.710. The next, cox_splines, "
        "did not differ significantly from it (difference -0.001; 95% CI -0.003 to 0.001).",
        "The best network, mlp_fs, did not differ significantly from the best regression, "
        "cox_splines (difference 0.001; 95% CI -0.001 to 0.003). The best regression got 99% "
        "of the network's gain over cox.",
        "The best network, mlp_fs, was ahead of cox by 0.110 (95% CI 0.108 to 0.112).",
        "cox_splines was ahead of cox by 0.109 (95% CI 0.107 to 0.111).",
        "cox_splines is also the tuned regression with the same objective as that network.",
        "The best network, mlp_fs, did not differ significantly from cox_splines "
        "(difference 0.001; 95% CI -0.001 to 0.003).",
        "The best fitted method, mlp_fs, was behind the true model by 0.040 "
        "(95% CI 0.038 to 0.042).",
    ]


def test_network_is_compared_with_the_regression_on_the_same_objective():
    text = get_findings_text(
        make_synthetic_tables(
            {"cox": 0.6, "cox_splines": 0.65, "splines_laa": 0.63, "rbf_laa": 0.7}
        )
    )
    assert "rbf_laa was ahead of the best regression, cox_splines, by 0.050" in text
    assert "got 50% of the network's gain over cox" in text
    assert "ahead of the tuned regression with the same objective, splines_laa, by 0.070" in text


@pytest.mark.parametrize(
    ("study", "reason"),
    [
        (lambda: make_synthetic_tables({"cox_interactions": 0.6, "mlp_fs": 0.7}), "was fitted"),
        (
            lambda: make_synthetic_tables({"cox_lasso": 0.6, "mlp_fs": 0.7}),
            "can fit nonlinear effects and interactions",
        ),
        (lambda: make_synthetic_tables(MEANS, not_converged=np.s_[0, 2]), "had reliable fits"),
    ],
)
def test_without_a_tuned_regression_the_comparison_is_not_fair(study, reason):
    assert f"not fair to regression: no tuned regression {reason}" in get_findings_text(study())


def test_findings_exclude_unreliable_methods():
    first, *rest = get_findings(
        make_synthetic_tables(MEANS | {"cox_splines": 0.4}, not_converged=np.s_[0, 2, :11])
    )
    assert first.startswith("cox_splines did not converge in 11 of 100 fits")
    assert not [s for s in rest if "cox_splines" in s and ("ahead" in s or "behind" in s)]
    text = get_findings_text(make_synthetic_tables(MEANS, not_converged=np.s_[0, 2, :10]))
    assert "cox_splines‡ was ahead of cox" in text


def test_findings_follow_judge_by():
    assert get_findings(make_synthetic_tables(MEANS, judge_by="brier"))[0].startswith(
        "mlp_fs had the lowest mean brier"
    )
    slopes = make_synthetic_tables(
        MEANS, slopes=[1, 1.3, 0.95, 0.6, 0.7], judge_by="calibration_slope"
    )
    assert get_findings(slopes)[0].startswith("cox_splines came closest")


@pytest.mark.parametrize(
    ("slopes", "opening"),
    [
        ([1, 1, 0.8, 0.7, 0.7], "Discrimination and calibration rank the methods differently"),
        ([1, 0.8, 1, 0.7, 0.7], "Calibration distinguishes methods that discrimination does not"),
        ([1, 0.8, 0.8, 1, 0.7], None),
    ],
)
def test_discrimination_against_calibration(slopes, opening):
    sentences = [
        s
        for s in get_findings(make_synthetic_tables(MEANS, slopes=slopes))
        if "better calibrated" in s
    ]
    assert [s.partition(":")[0] for s in sentences] == [opening] * bool(opening)


@pytest.mark.parametrize(
    ("means", "depends"),
    [
        ({"cox_splines": [0.72, 0.7], "rbf_laa": 0.71}, True),
        ({"cox": 0.7, "rbf_laa": [0.69, 0.71], "cox_splines": 0.75}, True),
        ({"cox_splines": [0.72, 0.71], "rbf_laa": 0.71}, False),
    ],
)
def test_dependence_on_the_learned_truth(means, depends):
    study = make_synthetic_tables(means, {"learn_from.truth": ["a", "b"]})
    for scenario in study.plan.scenarios:
        scenario.facts.notes["truth"] = scenario.factors["learn_from.truth"]
    assert ("The answer depends on which truth" in get_findings_text(study)) == depends


def test_break_even_findings_cover_every_family():
    means = {"cox": 0.7, "cox_splines": [0.69, 0.71, 0.72], "mlp_fs": 0.6, "forest": 0.8}
    text = get_findings_text(make_synthetic_tables(means, SIZES))
    assert "cox_splines was the first regression to overtake, at about 200" in text
    assert "forest was ahead at every size" in text
    assert "no network was clearly ahead at any size" in text


@pytest.mark.parametrize(
    ("gain", "verdict"),
    [
        (0.0019, "did not differ significantly from cox"),
        (0.0021, "was ahead of cox by 0.0021 (95% CI 0.0001 to 0.0041)"),
        (-0.0021, "was behind cox by 0.0021 (95% CI 0.0001 to 0.0041)"),
    ],
)
def test_a_difference_needs_an_interval_that_excludes_zero(gain, verdict):
    assert f"mlp_fs {verdict}" in get_findings_text(
        make_synthetic_tables({"cox": 0.7, "mlp_fs": 0.7 + gain})
    )


def test_methods_with_no_common_scenario_are_not_ranked():
    disjoint_studies = [
        make_synthetic_tables({"cox": 0.6}, name="a"),
        make_synthetic_tables({"cox_splines": 0.7}, name="b"),
    ]
    [sentence] = list_findings(ResultsView(disjoint_studies))
    assert sentence.startswith("No scenario has two methods to compare")


def test_best_overall_method_has_the_least_mean_regret():
    means = {"cox": [0.705, 0.705, 0.55], "mlp_fs": 0.7}
    first = get_findings(make_synthetic_tables(means, {"c": [1, 2, 3]}))[0]
    assert first.startswith("mlp_fs came closest")
    assert first.endswith("in 1 of 3 scenarios. Elsewhere it trailed by 0.005.")


def test_a_network_that_is_a_reference_is_not_called_second_to_the_best_network():
    study = make_synthetic_tables(
        {"mlp_fs": 0.75, "rbf_fs": 0.7, "rbf_bj": 0.6}, references=["mlp_fs"]
    )
    assert "The best other network, rbf_fs, was behind mlp_fs" in get_findings_text(study)


def test_many_scenarios_are_compared_only_within_themselves():
    cox = np.array([0.6, 0.7, 0.8, 0.9])
    means = {"cox": cox, "mlp_fs": np.add(cox, [0.05, 0.02, 0.001, -0.01]), "rbf_fs": cox - 0.03}
    sentences = get_findings(make_synthetic_tables(means, {"c": [1, 2, 3, 4]}))
    assert "mlp_fs came closest, on average" in sentences[0]
    assert sentences[0].endswith("in 3 of 4 scenarios. Elsewhere it trailed by 0.010.")
    assert sentences[3] == (
        "mlp_fs was ahead of every other fitted method in 2 of 4 scenarios (c=1, c=2), leading the "
        "next by 0.020 to 0.050. cox was ahead of every other fitted method in 1 of 4 scenarios "
        "(c=4), leading the next by 0.010."
    )
    assert sentences[2] == (
        "Against cox, each scenario's best network was ahead in 2 of 4 scenarios (c=1, c=2), by "
        "0.020 to 0.050. It was behind in 1 of 4 scenarios (c=4), by 0.010. It did not "
        "differ significantly in the other one, where the estimates differed by 0.001."
    )
    assert "not fair" in sentences[1]
    shifted = {label: mean - [0, 0.1, 0.3, 0.2] for label, mean in means.items()}
    assert get_findings(make_synthetic_tables(shifted, {"c": [1, 2, 3, 4]})) == sentences


def test_scenarios_are_named_by_the_factor_that_distinguishes_them():
    means = {"cox": 0.7, "mlp_fs": np.repeat([0.69, 0.72, 0.72], 4)}
    text = " ".join(
        get_findings(
            make_synthetic_tables(means, {"shape": ["line", "step", "wave"], "p": [1, 2, 3, 4]})
        )
    )
    assert "mlp_fs was ahead in 8 of 12 scenarios (those with shape step or wave), by 0.020" in text


def test_primary_findings_do_not_depend_on_the_references():
    assert (
        get_findings(make_synthetic_tables(MEANS, references=[]))[:4]
        == get_findings(make_synthetic_tables(MEANS))[:4]
    )


def test_plugin_method_has_a_finding():
    assert "mine was ahead of cox by 0.050" in " ".join(
        get_findings(make_synthetic_tables(MEANS | {"mine": 0.65}))
    )


def test_overlapping_splits_widen_the_interval():
    means = {"cox": 0.7, "mlp_fs": 0.71}
    assert "was ahead" in get_findings_text(make_synthetic_tables(means))
    assert "95% CI -0.004 to 0.024" in get_findings_text(make_synthetic_tables(means, real=True))


def test_intervals_are_those_of_the_comparisons_table():
    study = make_synthetic_tables(MEANS, SIZES, real=True, failed=np.s_[1, 3, :30])
    rows = study.comparisons.query("metric == 'harrell_c' and reference == 'cox'")
    differences = np.delete(ResultsView([study]).estimate_differences("cox"), 1, axis=2)
    assert (
        pytest.approx(differences.reshape(3, -1))
        == rows[["difference", "ci_low", "ci_high"]].to_numpy().T
    )


def test_one_replicate_shows_no_difference():
    text = " ".join(get_findings(make_synthetic_tables(MEANS, replicates=1)))
    assert "there is no confidence interval" in text
    assert "ahead" not in text
    assert "behind" not in text


def test_failures_are_counted():
    assert "† 7 fits failed (7 of mlp_fs)" in get_findings_text(
        make_synthetic_tables(MEANS, failed=np.s_[0, 3, :7])
    )
    assert get_findings(make_synthetic_tables(MEANS, failed=np.s_[:]))[0].startswith(
        "No fit could be scored"
    )


def test_break_even_lies_where_the_difference_is_zero_on_a_log_scale():
    study = make_synthetic_tables(
        {"true_model": 0.8, "cox": 0.7, "mlp_fs": [0.69, 0.71, 0.72]}, SIZES
    )
    (row,) = study.break_even.to_dict("records")
    assert (row["method"], row["reference"], row["verdict"]) == ("mlp_fs", "cox", "overtakes")
    assert row["break_even_n"] == pytest.approx(200)
    limits = f"{format_significant(row['ci_low'])} to {format_significant(row['ci_high'])}"
    assert f"to overtake, at about 200 (95% CI {limits})" in get_findings_text(study)


@pytest.mark.parametrize(
    ("gains", "verdict", "size"),
    [
        ([0.01, 0.02, 0.03], "always", np.nan),
        ([-0.03, -0.02, -0.01], "never", np.nan),
        ([0.01, -0.01, 0.01], "overtakes", 800),
        ([0.02, 0.01, -0.01], "falls_behind", np.nan),
        ([0.02, 0.01, 0.001], "caught_up", np.nan),
        ([-0.01, -0.001, 0.001], "unclear", 800),
        ([0.001, 0.001, 0.001], "unclear", np.nan),
    ],
)
def test_break_even_verdicts(gains, verdict, size):
    means = {"cox": 0.7, "mlp_fs": 0.7 + np.array(gains[::-1])}
    study = make_synthetic_tables(means, {"n_train": SIZES["n_train"][::-1]})
    assert study.break_even["verdict"].item() == verdict
    assert study.break_even["break_even_n"].item() == pytest.approx(size, nan_ok=True)
    assert ("no network was clearly" in get_findings_text(study)) == (
        verdict in ("never", "unclear")
    )


def test_break_even_is_found_for_each_level_of_the_other_factors():
    gains = np.array([[-0.01, -0.03, 0.01, -0.01], [0.01, 0.01, 0.02, -0.01]]).ravel()
    study = make_synthetic_tables(
        {"cox": 0.7, "mlp_fs": 0.7 + gains}, {"n_train": [100, 1600], "s": [*"abcd"]}
    )
    assert list(study.break_even["s"]) == [*"abcd"]
    assert list(study.break_even["break_even_n"][:2]) == pytest.approx([400, 800])
    (sentence,) = (s for s in get_findings(study) if s.startswith("Break-even"))
    first, last = (format_significant(size) for size in study.break_even["ci_high"][:2])
    assert sentence.endswith(
        f"in 2 of 4 settings some network was clearly ahead from about {first} to {last} patients; "
        "in 1 of 4 settings some network was ahead at every size; "
        "in 1 of 4 settings no network was clearly ahead at any size."
    )


def test_no_break_even_unless_the_size_varies():
    assert make_synthetic_tables(MEANS, {"s": [1, 2]}).break_even.empty
    assert make_synthetic_tables({"cox": 0.7, "true_model": 0.8}, SIZES).break_even.empty
