from pathlib import Path

import pytest
import yaml

from nnsurv_sim import load_study, run_study
from nnsurv_sim.report import description
from nnsurv_sim.report.view import ResultsView
from nnsurv_sim.runner.planning import Planner
from tests.report.synthetic_results import make_synthetic_tables
from tests.report.test_outputs import parse_page

CONFIGS = Path(__file__).parents[2] / "configs"


def run_bundled_study(design, label, out):
    study = load_study(CONFIGS / f"{design}.yaml").override(replicates=1, methods=[label])
    return run_study(study, out=out, jobs=1, report=False)


def test_a_factorial_matches_each_level_to_its_settings(tmp_path):
    text = description.describe_data_generation(
        run_bundled_study("factorial", "cox", tmp_path).plan
    )
    assert "censoring.proportion (0.2, 0.45 and 0.7) in a full factorial, giving 27" in text
    assert "200 to 800 patients for training and 1,000 for testing" in text
    assert "Where structure was interactions or non_linear, the observed covariates were" in text
    assert "Where structure was non_linear, event times followed the hazard" in text
    assert "20%, 45% or 70% of the population were censored, by scenario." in text


def test_real_data_are_described_by_their_rows_and_splits(tmp_path):
    tables = run_bundled_study("real_data", "cox", tmp_path)
    text = description.describe_data_generation(tables.plan)
    assert "stratified by event" in text
    assert "From gbsg2.csv we used 686 rows with 299 events." in text
    measures = description.describe_performance_measures(ResultsView([tables]))
    assert "Nadeau and Bengio" in measures
    assert f"the horizon was {tables.manifest['scenarios'][0]['horizon']:,.0f}." in measures


def test_empty_hidden_option_is_shown(tmp_path):
    tables = run_bundled_study("architecture", "no_hidden_layer", tmp_path)
    ((_, _, options),) = description.describe_methods(ResultsView([tables]))
    assert "hidden = []" in options


def test_plugin_options_omit_its_directory_and_code(tmp_path):
    ((_, _, options),) = description.describe_methods(
        ResultsView([run_bundled_study("own_method", "neighbours", tmp_path)])
    )
    assert options == (
        "source = own_method.py:NearestNeighbours, options = {neighbours = 30}, dataframe = false"
    )


SIMULATED = {"n_train": 60, "n_test": 60, "covariates": {"x": "normal"}, "log_hazard": "0.5*x"}
TABLE = {
    "file": str(CONFIGS.parent / "tests" / "data" / "heavy_ties.csv"),
    **{"time": "time", "event": "event", "covariates": ["age", "treated"]},
}
FRAILTY = {"distribution": "normal", "per": "cluster", "latent": True}


def load_design(directory, data, **keys):
    design = {"replicates": 2, "data": data, "methods": ["cox"]} | keys
    (directory / "study.yaml").write_text(yaml.safe_dump(design, sort_keys=False))
    return load_study(directory / "study.yaml")


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (
            SIMULATED
            | {
                "clusters": {"count": 6},
                "constants": {"beta": {"distribution": "normal", "sd": 0.2, "count": 3}},
                "covariates": {"x": {"distribution": "normal", "count": 3}, "u": FRAILTY},
                "correlation": {"structure": "block", "size": 3, "rho": 0.4},
                "log_hazard": "sum(beta*x) + u",
            },
            [
                "from 6 clusters, and test patients from as many new clusters",
                "covariates were x1 to x3 ~ normal(mean = 0, sd = 1).",
                "latent covariate u ~ normal(mean = 0, sd = 1) per cluster",
                "blocks of 3 and, within a block, correlation 0.4 for every pair",
                "In each replicate we drew beta1 to beta3 ~ normal(mean = 0, sd = 0.2) once",
                "given the replicate's constants, averaged over u given the observed covariates",
            ],
        ),
        (
            SIMULATED
            | {
                "entry": {"distribution": "uniform", "scale": 0.5},
                "censoring": {"distribution": "exponential", "scale": 3, "since": "origin"},
                "missing_values": {"x": {"proportion": 0.25, "log_odds": "x"}},
                "test": {"missing_values": None, "log_hazard": "0.9*x"},
            },
            [
                "entry times were uniform from 0, with maximum 0.5",
                "excluded the patients censored before entry, were exponential, with mean 3",
                "x in 25% of patients, with log odds x",
                "test population had no missing values and its log hazard ratio changed to 0.9*x",
                "being event-free at entry",
            ],
        ),
        (
            SIMULATED
            | {
                "subdistribution": {"p": 0.4},
                "competing": {"death": {"log_time": "x"}},
                "censoring": {"distribution": "events", "events": 30},
            },
            [
                "1 − (1 − p F₀(t))^exp(0.5*x), where p was 0.4",
                "never had that event, the competing cause death followed the accelerated",
                "after 30 events in the training set",
                "cumulative incidence of the event",
            ],
        ),
        (
            {
                "from_summary": {
                    **{"c_index": 0.7, "event_rate": 0.1, "mean_follow_up": 3},
                    **{"parameter_count": 5, "noise_count": 2},
                }
            },
            ["5 predictors (5 standard normal)", "2 had no effect", "Harrell's C of 0.7"],
        ),
        (
            TABLE | {"resampling": "cross_validation", "folds": 4, "subgroups": ["treated"]},
            ["one fold of 4-fold cross-validation", "within the subgroups of treated"],
        ),
        (
            TABLE | {"resampling": "leave_one_group_out", "group": "stage"},
            ["Each stage in turn was the test set", "stage that contributed no training data"],
        ),
    ],
)
def test_each_part_of_a_mechanism_is_described(tmp_path, data, expected):
    methods = ["cox"] if "file" in data else ["cox", "true_model"]
    plan = Planner(load_design(tmp_path, data, methods=methods)).build_plan()
    text = description.describe_data_generation(plan) + description.describe_estimands(plan)
    assert [phrase for phrase in expected if phrase not in text] == []


def test_dates_entry_and_pooled_causes_are_described(tmp_path):
    rows = [
        f"2000-01-01,2000-02-{1 + k % 28:02},{2001 + k % 9}-03-{1 + k % 25:02},"
        f"{['cancer', 'heart', 'alive', 'stroke'][k % 4]},{40 + k * 7 % 31}"
        for k in range(80)
    ]
    (tmp_path / "t.csv").write_text("\n".join(["diagnosed,enrolled,last_seen,cause,age", *rows]))
    data = {
        **{"file": "t.csv", "event": "cause", "event_value": "cancer", "covariates": ["age"]},
        "time": {"start": "diagnosed", "end": "last_seen", "unit": "years"},
        "entry": {"start": "diagnosed", "end": "enrolled", "unit": "years"},
        **{"censored_value": "alive", "other_codes": "competing"},
    }
    text = description.describe_data_generation(Planner(load_design(tmp_path, data)).build_plan())
    assert "in years, was the time from the date diagnosed to last_seen" in text
    assert "truncation), which was the time from the date diagnosed to enrolled" in text
    assert "as cancer; a code of alive meant censoring; all other codes were pooled" in text


def test_each_strategy_for_missing_values_names_its_methods():
    tables = make_synthetic_tables({"cox": 0.7, "cox_lasso": 0.7, "mice": 0.7})
    tables.plan.design["data"]["missing_values"] = {"x": "0.2"}
    for method, strategy in zip(tables.plan.methods[1:], ("multiple", "passthrough"), strict=True):
        method.options["missing"] = strategy
    text = description.describe_fitting(ResultsView([tables]))
    assert "cox_lasso was instead trained on multiple imputations that used the outcome" in text
    assert "mice received the missing values" in text


def test_a_tuned_option_is_not_described_as_fixed(tmp_path):
    methods = [{"method": "cox", "tune": {"penalty": [0, 10]}, "folds": 2}]
    tables = run_study(load_design(tmp_path, SIMULATED, methods=methods), tmp_path, 1, report=False)
    ((_, text, options),) = description.describe_methods(ResultsView([tables]))
    assert "2-fold cross-validation of harrell_c chose penalty from [0, 10]" in text
    assert "no penalty" not in text
    assert "penalty" not in options


def test_replicate_count_gives_the_target_and_the_achieved_error(tmp_path):
    study = load_design(tmp_path, SIMULATED, replicates=200)
    tables = run_study(study, tmp_path, 1, report=False, mcse=0.05)
    text = description.describe_replicate_count(ResultsView([tables]), tables)
    assert "at most 0.05, or the design's maximum" in text
    assert "With 50 replicates" in text
    assert f"at most {tables.replicates['harrell_c'].sem():.2g} " in text


def test_software_lists_only_the_libraries_that_were_used():
    tables = make_synthetic_tables({"cox": 0.7, "boosting": 0.7})
    tables.plan.versions |= {"lightgbm": "4.1", "lifelines": "0.30", "scikit-learn": "1.6"}
    text = description.describe_software(ResultsView([tables]))
    assert "lightgbm 4.1" in text
    assert "lifelines" not in text
    assert "scikit-learn" not in text


def test_page_has_the_ademp_sections_and_the_references_that_it_cites():
    text = parse_page(make_synthetic_tables({"cox": 0.7, "mlp_bj": 0.7})).text
    text = text[text.index("adapt as a methods section") :]
    headings = ["Aims", "Data-generating", "Estimands", "All methods were fitted", "Performance"]
    assert sorted(headings, key=text.index) == headings
    assert "Buckley J, James I (1979)" in text
    assert "Faraggi" not in text
