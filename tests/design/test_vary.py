import re

import pytest

from nnsurv_sim.core.errors import InputError


def test_factorial_follows_declaration_order(load_design, design_text):
    study = load_design(
        design_text + "vary: {n_train: [100, 2e2], censoring.proportion: [20%, 0.7]}"
    )
    assert [scenario.name for scenario in study.scenarios] == [
        "n_train=100, censoring.proportion=0.2",
        "n_train=100, censoring.proportion=0.7",
        "n_train=200, censoring.proportion=0.2",
        "n_train=200, censoring.proportion=0.7",
    ]
    last = study.scenarios[-1]
    assert last.factors == {"n_train": 200, "censoring.proportion": 0.7}
    assert (last.data.n_train, last.data.censoring.proportion) == (200, 0.7)


def test_dotted_key_is_applied_after_named_level(load_design, design_text):
    study = load_design(
        design_text
        + """\
vary:
  censoring.scale: [3]
  model:
    as_given: {censoring: uniform}
    aft: {censoring: {distribution: fixed}, log_hazard: null, log_time: x1}
"""
    )
    ph, aft = (scenario.data for scenario in study.scenarios)
    assert (ph.censoring.distribution, ph.censoring.proportion) == ("uniform", None)
    assert (aft.censoring.scale, aft.log_hazard, aft.error.distribution) == (3, None, "normal")


@pytest.mark.parametrize(
    ("factor", "names"),
    [
        ("constants.beta: [0, -0.5]", ["constants.beta=0", "constants.beta=-0.5"]),
        ("covariates.x2.sd: [1, 1/2]", ["covariates.x2.sd=1", "covariates.x2.sd=0.5"]),
        (
            "covariates.x1.latent: [no, yes]",
            ["covariates.x1.latent=false", "covariates.x1.latent=true"],
        ),
        ("log_hazard: [x1, -x2]", ["log_hazard=x1", "log_hazard=(-x2)"]),
        ("horizon: [2, null]", ["data.horizon=2", "data.horizon=default"]),
        ("censoring: [None]", ["data.censoring={distribution: none}"]),
        ("data.n_test: 9", ["n_test=9"]),
    ],
)
def test_any_setting_can_vary(load_design, design_text, factor, names):
    study = load_design(f"{design_text}vary: {{{factor}}}")
    assert [scenario.name for scenario in study.scenarios] == names
    assert len({repr(scenario.data) for scenario in study.scenarios}) == len(names)


def test_scenario_data_depend_only_on_its_levels(load_design, design_text):
    def build_table(vary, index):
        study = load_design(design_text + vary)
        return study.prepare_source(study.scenarios[index]).build_table(1)

    first = build_table("vary: {n_train: [10], constants.beta: [0, 1]}", 1)
    assert first.equals(
        build_table("name: new\nvary: {constants.beta: [1.0], n_train: [5, 1e1]}", 1)
    )
    assert not first.x2.equals(build_table("vary: {n_train: [10], constants.beta: [0, 1]}", 0).x2)


OVERSIZED_FACTORS = ", ".join(
    f"{key}: {list(range(2, 200))}" for key in ("n_train", "n_test", "horizon")
)


@pytest.mark.parametrize(
    ("vary", "message"),
    [
        ("n_trian: [1]", "vary.n_trian: unknown setting 'n_trian'; did you mean 'n_train'?"),
        ("beta: [1]", "did you mean 'constants.beta'?"),
        ("constants.betta: [1]", "unknown constant 'betta'; did you mean 'beta'?"),
        ("censoring.proportoin: [0.1]", "did you mean 'proportion'?"),
        ("covariates.x3.sd: [1]", "unknown covariate 'x3'"),
        ("n_train.size: [1]", "n_train has no keys of its own"),
        ("n_train: []", "needs at least one level"),
        ("censoring.proportion: [0.2, 20]", "vary.censoring.proportion[2]: should be a proportion"),
        ("censoring.proportion: [0.2, 20%]", "proportion[2]: this level is listed twice"),
        ("s: {a: {log_hazard: x9}}", "vary.s.a.log_hazard: in 'x9'"),
        ("s: {a: x1}", "a named level maps keys"),
        ("s: {None: {}}", "as missing"),
        ("method: {a: {}}", "already a column"),
        ("harrell_c: {a: {}}", "already a column"),
        ("s: {a: {n_test: 5}}, n_test: [9]", "sets n_test, and so does s"),
        (OVERSIZED_FACTORS, "gives 7,762,392 scenarios; the limit is 10,000"),
    ],
    ids=lambda value: value[:30],
)
def test_invalid_factor_is_rejected(load_design, design_text, vary, message):
    with pytest.raises(InputError, match=rf"line 13: .*{re.escape(message)}"):
        load_design(f"{design_text}vary: {{{vary}}}")


def test_scenario_error_names_the_scenario(load_design, design_text):
    study = load_design(design_text + "vary: {constants.beta: [1, 1000]}")
    with pytest.raises(InputError, match=r"line 8: .*overflows \[scenario constants\.beta=1000\]"):
        study.prepare_source(study.scenarios[1])


def test_level_can_switch_model_type(load_design, design_text):
    design_text = design_text.replace("  log_hazard:", "  baseline: exponential\n  log_hazard:")
    hazard, time = load_design(
        design_text + "vary: {model: {ph: {}, aft: {log_time: -x1}}}"
    ).scenarios
    assert (str(hazard.data.log_hazard), hazard.data.log_time) == ("x1 + beta*x2", None)
    assert (time.data.log_hazard, str(time.data.log_time)) == (None, "-x1")


def test_nested_factor_error_suggests_dotted_key(load_design, design_text):
    with pytest.raises(InputError, match=re.escape("as in censoring.proportion: [...]")):
        load_design(design_text + "vary: {censoring: {proportion: [0.1, 0.5]}}")


@pytest.mark.parametrize(
    "vary",
    [
        "missing_values.x2: [0, 0.2, 0.5]",
        "round_times: [null, 0.5]",
        "test.constants.beta: [0.5, 2]",
        "seen: {all: {}, some: {missing_values: {x2: 0.3}, round_times: 1}}",
    ],
)
def test_missingness_rounding_and_test_factors_share_patients(load_design, design_text, vary):
    base_study = load_design(design_text)
    complete = base_study.prepare_source(base_study.scenarios[0]).build_table(1)
    study = load_design(f"{design_text}vary:\n  {vary}")
    for scenario in study.scenarios:
        table = study.prepare_source(scenario).build_table(1).fillna(complete)
        assert table[["event", "x1", "x2"]].equals(complete[["event", "x1", "x2"]])
    assert len({scenario.get_fingerprint() for scenario in study.scenarios}) == len(study.scenarios)
