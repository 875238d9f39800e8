import json
import pickle
import re
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nnsurv_sim import load_study
from nnsurv_sim.core.errors import InputError
from nnsurv_sim.design.loading import load_resolved_study


def prepare_sources(study):
    return [study.prepare_source(scenario) for scenario in study.scenarios]


def test_defaults(load_design, design_text):
    study = load_design(design_text)
    assert (study.name, study.seed, study.replicates) == ("study", 1, 1000)
    assert [scenario.name for scenario in study.scenarios] == ["study"]
    assert [metric.name for metric in study.metrics] == ["harrell_c"]
    assert study.references == ("cox", "true_model")
    assert study.to_resolved_dict()["data"]["baseline"] == {
        "distribution": "exponential",
        "scale": 1,
    }


@pytest.mark.parametrize(
    ("original", "variant"),
    [
        ("\n", "  \r\n"),
        ("data:", "\ufeff---\ndata:  # größe"),
        ("n_test: 50", "n_test:\t50\t# tabs between tokens"),
        (", p: 0.5}", ",\tp: 0.5}\t"),
        ("1000", "1.0e3"),
        ("1000", '"1000"'),
        ("0.001", "1e-3"),
        ("0.2", "20%"),
        ("p: 0.5", "p: 50%"),
        ("beta: 0.5", "beta: sqrt(1/4)"),
        ("methods:", "references: [cox, cox_splines, true_model]\nmethods:"),
        ("exponential", "Exponential"),
        ("cox", "COX"),
        ("{distribution: normal}", "Normal"),
        ("{distribution: normal}", "{<<: {distribution: normal, sd: 5}, sd: 1}"),
        ("x1 + beta*x2", ">\n    x1 +\n    beta * x2"),
    ],
)
def test_equivalent_spellings_give_the_same_study(load_design, design_text, original, variant):
    first, second = load_design(design_text), load_design(design_text.replace(original, variant))
    assert first == second
    assert first.scenarios[0].get_fingerprint() == second.scenarios[0].get_fingerprint()


def test_utf16_design_is_decoded(load_design, design_text):
    text = design_text + "description: \u4e09"  # its encoding contains a tab's byte
    assert load_design(text.encode("utf-16")) == load_design(text)


def test_quoted_tab_is_kept_as_separator(load_design, tmp_path):
    (tmp_path / "a.txt").write_text("time\tevent\tx")
    study = load_design(TABLE_DESIGN % "a.txt, separator: '\t'")
    assert study.scenarios[0].data.separator == "\t"


def test_string_fields_are_not_type_inferred(load_design, design_text):
    levels = "{distribution: categorical, levels: [no, 010, 1.10]}"
    text = design_text.replace("  constants", f"    g: {levels}\n  constants") + "name: 1e3"
    study = load_design(text)
    assert study.name == "1e3"
    assert list(prepare_sources(study)[0].build_table(1))[-2:] == ["g_010", "g_1.10"]


ALIAS_BOMB = "a: &a [x, x]\n" + "".join(
    f"{b}: &{b} [{', '.join([f'*{a}'] * 9)}]\n" for a, b in zip("abcdefgh", "bcdefghi", strict=True)
)
INVALID_EDITS = [
    ("n_test", "n_tset", "line 3: data.n_tset: unknown key 'n_tset'; did you mean 'n_test'?"),
    ("n_test", "n_train", "line 3: data.n_train: this key is given twice, first on line 2"),
    ("  n_train: 1000\n", "", "line 1: data.n_train: this key is required"),
    ("1000", "", "line 2: data.n_train: should be a whole number, not empty"),
    ("0.2", "20", "line 9: data.censoring.proportion: should be a proportion"),
    ("0.2", "0,2", "inside { } a comma ends a value"),
    ("bernoulli", "bernouli", "line 5: data.covariates.x1.distribution: unknown distribution"),
    ("beta*x2", "beta*x22", "line 8: data.log_hazard: in 'x1 + beta*x22': unknown covariate"),
    ("beta*x2", "log(x2)", "line 8: data.log_hazard: 'x1 + log(x2)' gives NaN"),
    (
        "0.2}",
        "0.2, end_time: 0.1}",
        "line 9: data.censoring.proportion: a proportion of 0.2 cannot",
    ),
    ("cox", "coxx", "line 12: methods[2]: unknown method 'coxx'; did you mean 'cox'?"),
    ("penalty", "penalti", "methods[2].penalti: unknown key 'penalti'; did you mean 'penalty'?"),
    ("penalty: 0.001", "terms: [x3]", "line 12: methods[2].terms: unknown covariate 'x3'"),
    ("penalty: 0.001", "terms: [rcs(x2, 4)]", "quote an expression that has commas"),
    ("beta: 0.5", "beta: x1", "constants.beta: should be a number, or arithmetic on numbers"),
    ("- true_model", "- cox", "two methods have the label 'cox'"),
    ("- true_model", "- cox: {ties: efron}", "as in {method: cox, OPTION: VALUE}"),
    ("penalty: 0.001", "label: censoring", "already a column"),
    ("penalty: 0.001", "label: true_model_mcse", "already a column"),
    ("penalty: 0.001", "label: NA", "as missing"),
    ("penalty: 0.001", "label: =1+1", "formula"),
    ("data:", "name: a/b\ndata:", "line 1: name: 'a/b' should be a valid directory name"),
    ("data:", "name: published\ndata:", "reserved in the output directory"),
    ("data:", "references: [coxx]\ndata:", "unknown label 'coxx'; did you mean 'cox'?"),
    ("data:", "metrics: [uno]\ndata:", "unknown metric 'uno'; did you mean 'uno_c'?"),
    ("data:", "metrics: [uno_c, uno_c]\ndata:", "uno_c is listed twice"),
    ("data:", "true_coefficients: {x1: bet}\ndata:", "did you mean 'beta'?"),
    ("data:", "true_coefficients: {x1*x2: 0}\ndata:", "unknown term 'x1*x2'"),
    ("bernoulli", "binomial", "did you mean 'bernoulli'?"),
    ("data:", "metrics: [rmse]\ndata:", "unknown metric 'rmse'; choose from"),
    ("  censoring", "censoring", "line 9: censoring: this key belongs under `data`"),
    ("methods", "  methods", "line 10: data.methods: this key does not belong under `data`"),
    ("  n_test", "\u00a0 n_test", "line 3: contains a no-break space"),
    ("n_test: ", "n_test:\u00a0", "line 3: contains a no-break space"),
    ("p: 0.5", "p:\u00a00.5", "line 5: contains a no-break space"),
    ("data:", "seed: -1\ndata:", "seed: should be greater than or equal to 0"),
    ("  n_test", "\tn_test", "indent with spaces"),
    ("0.5}", "0.5", "not valid YAML"),
    ("1000", "!!python/object/apply:os.getcwd []", "tags such as"),
    ("methods:", "---\nmethods:", "two YAML documents"),
    ("1000", "&a [*a]", "no &a is complete before *a"),
    ("data:", ALIAS_BOMB + "data:", "200,000 values, aliases included"),
    ("1000", "[" * 30 + "]" * 30, "nested more than 20 deep"),
    ("1000", "[" * 100_000, "nest"),
    ("data:", "#" * 1_000_000 + "\ndata:", "at most 1,000,000 bytes"),
    ("data:", "replicates: 1e9\ndata:", "exceeds the limit of 20,000,000"),
    ("1000", "1e12", "less than or equal to 5,000,000"),
    (
        "n_test: 50\n  covariates:",
        "n_test: 1e6\n  covariates:\n    z: {distribution: normal, count: 100}",
        "exceeds the limit of 100,000,000 values",
    ),
]


@pytest.mark.parametrize(
    ("old", "new", "message"), INVALID_EDITS, ids=[edit[2] for edit in INVALID_EDITS]
)
def test_error_names_file_key_and_cause(load_design, design_text, old, new, message):
    with pytest.raises(InputError, match=rf"study\.yaml.*{re.escape(message)}"):
        prepare_sources(load_design(design_text.replace(old, new, 1)))


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "is not a design"), (b"time,event\n1,0", "is not a design"), (b"a: \xe4", "UTF-8")],
)
def test_non_design_file_is_rejected(load_design, content, message):
    with pytest.raises(InputError, match=message):
        load_design(content)


def test_missing_file_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r"absent\.yaml: cannot read"):
        load_study(tmp_path / "absent.yaml")


INVALID_TOKENS = [
    "",
    "0",
    "-1",
    "1e999",
    "nan",
    "x2",
    "t",
    "[]",
    "{}",
    "[1, [2]]",
    "{a: b}",
    "null",
    "'",
    "none",
]


@settings(max_examples=250)
@given(st.data())
def test_mutated_design_loads_or_raises_input_error(load_design, design_text, data):
    design_text += "vary: {constants.beta: [0], s: {a: {n_test: 9}}}\ntrue_coefficients: {x2: beta}"
    tokens = list(re.finditer(r"[\w.*]+|\{[^{}]*\}|\[.*?\]", design_text))
    token = data.draw(st.sampled_from(tokens))
    replacement = data.draw(st.sampled_from(INVALID_TOKENS))
    try:
        sources = prepare_sources(
            load_design(design_text[: token.start()] + replacement + design_text[token.end() :])
        )
    except InputError as error:
        assert "study.yaml" in str(error)  # noqa: PT017
    else:
        assert all(source.build_table(1).time.between(0, 1e300).all() for source in sources)


def test_true_coefficients_follow_constants_and_methods(load_design, design_text):
    study = load_design(
        design_text
        + """\
  - {method: cox_interactions, true_coefficients: {x1 * x2: 0}}
true_coefficients: {x1: 1, x2: beta}
vary: {constants.beta: [0, 2]}
"""
    )
    scenario = study.scenarios[1]
    assert study.get_true_coefficients(scenario, study.methods[1]) == {"x1": 1, "x2": 2}
    assert study.get_true_coefficients(scenario, study.methods[2]) == {"x1*x2": 0}
    assert len(prepare_sources(study.override(methods=["true_model"]))) == 2


def test_override(load_design, design_text):
    study = load_design(design_text).override(replicates=5, seed=0, methods=["Cox"])
    assert (study.replicates, study.seed, study.references) == (5, 0, ("cox",))
    assert [method.label for method in study.methods] == ["cox"]
    with pytest.raises(InputError, match="--methods: unknown label 'cx'; did you mean 'cox'"):
        study.override(methods=["cx"])


def test_method_fingerprint_depends_on_options_not_label(load_design, design_text):
    edits = ["penalty: 0.001", "penalty: 1e-3, label: other", "penalty: 0.002"]
    fingerprints = [
        load_design(design_text.replace(edits[0], edit)).methods[1].spec.get_fingerprint()
        for edit in edits
    ]
    assert fingerprints[0] == fingerprints[1] != fingerprints[2]


TABLE_DESIGN = "data: {file: %s, time: time, event: event, covariates: x}\nmethods: cox\n"


def test_file_is_fingerprinted_by_content(load_design, tmp_path):
    fingerprints = []
    for name, last in (("a.csv", 1), ("b.csv", 1), ("a.csv", 2)):
        (tmp_path / name).write_text(f"time,event,x\n1,1,0\n2,1,{last}")
        study = load_design(TABLE_DESIGN % name)
        fingerprints.append(study.scenarios[0].get_fingerprint())
    assert fingerprints[0] == fingerprints[1] != fingerprints[2]
    assert study.list_files() == [tmp_path / "a.csv"]
    (tmp_path / "a.csv").write_text("time,event,x\n1,1,0\n2,1,3")
    with pytest.raises(InputError, match="changed since the design was loaded"):
        prepare_sources(study)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("cox", "true_model"),
        ("cox", "cox\nmetrics: uncensored_c"),
        ("cox", "cox\ntrue_coefficients: {x: 1}"),
    ],
)
def test_real_patients_have_no_truth(load_design, old, new):
    with pytest.raises(InputError, match="unknown for real patients"):
        load_design((TABLE_DESIGN % "lifelines:lung.csv").replace(old, new))


def test_study_round_trips_through_pickle_and_json_without_its_file(load_design, design_text):
    study = load_design(design_text + "vary: {n_train: [10, 20], log_hazard: [x1, -x2]}")
    study.path.unlink()
    restored = load_resolved_study(json.loads(json.dumps(study.to_resolved_dict())))
    assert restored == study == pickle.loads(pickle.dumps(study))
    assert (
        prepare_sources(restored)[3].build_table(1).equals(prepare_sources(study)[3].build_table(1))
    )


def test_simulated_design_avoids_slow_imports(load_design, design_text):
    script = (
        "import sys, nnsurv_sim; study = nnsurv_sim.load_study(sys.argv[1]);"
        "study.prepare_source(study.scenarios[0]); print(*sys.modules)"
    )
    command = [sys.executable, "-c", script, load_design(design_text).path]
    modules = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert not {"scipy.stats", "scipy.optimize", "lifelines", "pandas"} & {*modules}


def test_test_population_strings_are_not_type_inferred(load_design, design_text):
    levels = "{distribution: categorical, levels: [no, 010]}"
    test = f"  test: {{covariates: {{g: {levels}}}, censoring: {{distribution: none}}}}"
    source = prepare_sources(
        load_design(design_text.replace("  constants", f"    g: {levels}\n{test}\n  constants"))
    )[0]
    assert source.build_table(1, "test").event.all()
    assert "g_010" in source.build_table(1, "test")
