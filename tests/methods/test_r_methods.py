"""Methods written in R."""

import pickle
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from nnsurv_sim import FitError, InputError, load_study, make_method, run_study
from nnsurv_sim.methods.adapters import r_file
from tests.methods.naive import make_nonlinear_sample

pytestmark = pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not installed")

COXPH = """
fit <- function(x, time, event, options) survival::coxph(survival::Surv(time, event) ~ ., x)
predict_risk <- function(model, x) as.matrix(x) %*% coef(model)
"""


def require_r_package(package):
    if subprocess.run(["Rscript", "-e", f"library({package})"], capture_output=True).returncode:
        pytest.skip(f"R's {package} is not installed")


@pytest.fixture
def make_r_method(tmp_path):
    def write_and_load(code, **options):
        (tmp_path / "méthode 1.R").write_text(code, "utf-8")
        return make_method("r", source=str(tmp_path / "méthode 1.R"), options=options)

    return write_and_load


def test_coxph_matches_built_in_cox_for_arbitrary_column_names(make_r_method):
    require_r_package("survival")
    X, time, event = make_nonlinear_sample(0)
    X = pd.DataFrame(X, columns=["âge", "a b", 'stop("x")', "d"])
    expected = make_method("cox").fit(X, time, event).predict_risk(X)
    assert_allclose(make_r_method(COXPH).fit(X, time, event).predict_risk(X), expected, atol=1e-6)


def test_options_are_passed_as_values_and_the_seed_follows_the_stream(make_r_method):
    code = """
    fit <- function(x, time, event, options) {
      stopifnot(identical(options$text, "\\"); q()"), options$flag, options$inner$k == c(1, 2))
      runif(1)
    }
    predict_risk <- function(model, x) rep(model, nrow(x))
    """
    method = make_r_method(code, text='"); q()', flag=True, inner={"k": [1, 2]})
    sample = make_nonlinear_sample(0, n=10)
    draws = [method.fit(*sample, seed).predict_risk(sample[0])[0] for seed in (1, 2, 1)]
    assert draws[0] == draws[2] != draws[1]


@pytest.mark.parametrize(
    ("body", "message"), [('stop("fit error")', "fit error"), ("q('no', 3)", "3")]
)
def test_an_error_or_an_exit_fails_only_that_fit(make_r_method, body, message):
    predict_code = "\npredict_risk <- function(model, x) x[[1]]"
    sample = make_nonlinear_sample(0, n=10)
    with pytest.raises(FitError, match=message):
        make_r_method(f"fit <- function(...) {body}{predict_code}").fit(*sample)
    risk = (
        make_r_method(f"fit <- function(...) 0{predict_code}").fit(*sample).predict_risk(sample[0])
    )
    assert_allclose(risk, sample[0][:, 0])


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("fit <- function(", "unexpected end"),
        ("library(nonesuch)", "nonesuch"),
        ("", "no function"),
    ],
)
def test_an_invalid_file_is_rejected_before_any_fit(make_r_method, code, message):
    with pytest.raises(InputError, match=message):
        make_r_method(code)


def test_a_file_with_a_byte_order_mark_and_crlf_loads(make_r_method):
    code = "\ufefffit <- function(...) 0\r\npredict_risk <- function(model, x) x[[1]]\r\n"
    X, time, event = make_nonlinear_sample(0, n=10)
    assert_allclose(make_r_method(code).fit(X, time, event).predict_risk(X), X[:, 0])


def test_the_bundled_example_is_independent_of_jobs_and_counts_r_cpu_time(tmp_path):
    require_r_package("mgcv")
    design = Path(__file__).parents[2] / "configs" / "r_method.yaml"
    study = load_study(design).override(replicates=3, methods=["cox_splines", "gam"])
    serial, parallel = (
        run_study(study, tmp_path / str(jobs), jobs, report=False) for jobs in (1, 2)
    )
    pd.testing.assert_frame_equal(serial.replicates, parallel.replicates, check_exact=True)
    means = serial.replicates.groupby("method")[["harrell_c", "ipa"]].mean()
    assert np.abs(means.diff().iloc[1]).max() < 0.03
    seconds = serial.timings.set_index("method").seconds_per_fit
    assert seconds["gam"] > seconds["cox_splines"]


def test_sourced_files_and_rprofile_follow_the_directory_and_travel(tmp_path, monkeypatch):
    directory, (X, time, event) = tmp_path / "study", make_nonlinear_sample(0, n=10)
    (directory / "R").mkdir(parents=True)
    (directory / ".Rprofile").write_text("options(from_profile = 1)\n")
    (directory / "R" / "outer.R").write_text('source("inner.R")\n')
    (directory / "method.R").write_text(
        'source("R/outer.R", chdir = TRUE)\n'
        'fit <- function(...) getOption("from_profile")\n'
        'predict_risk <- function(model, x) { source("late.R"); model * sign * factor * x[[1]] }'
    )
    (directory / "late.R").write_text("factor <- 2")
    models = []
    for sign in (1, -1):
        (directory / "R" / "inner.R").write_text(f"sign <- {sign}")
        model = make_method("r", source=str(directory / "method.R"), directory=str(directory))
        models.append(model.fit(X, time, event))
    assert models[0].options.get_fingerprint() != models[1].options.get_fingerprint()
    assert_allclose(models[0].predict_risk(X), 2 * X[:, 0])
    pickled = pickle.dumps(models[1])
    shutil.rmtree(directory)
    monkeypatch.setattr(r_file, "_programs", {})
    assert_allclose(pickle.loads(pickled).predict_risk(X), -2 * X[:, 0])


def test_a_parsed_file_is_in_the_key(tmp_path):
    (tmp_path / "method.R").write_text(
        'fit <- function(...) eval(parse("helper.R"))\n'
        'predict_risk <- function(model, x) model * x[[1]] * eval(parse(text = "1"))'
    )
    fingerprints = []
    for sign in (1, -1):
        (tmp_path / "helper.R").write_text(f"{sign}\n")
        model = make_method("r", source=str(tmp_path / "method.R"), directory=str(tmp_path))
        fingerprints.append(model.options.get_fingerprint())
    assert fingerprints[0] != fingerprints[1]


def test_coefficients_diagnostics_entry_and_package_versions(tmp_path):
    require_r_package("survival")
    (tmp_path / "cox.R").write_text("""
    fit <- function(x, time, event, options, entry) {
      survival::coxph(survival::Surv(entry, time, event) ~ ., x)
    }
    predict_risk <- function(model, x) as.matrix(x) %*% coef(model)
    coefficients <- function(model) cbind(coef(model), sqrt(diag(vcov(model))))
    diagnostics <- function(model) c(events = model$nevent)
    """)
    sample = make_nonlinear_sample(0)
    model = make_method("r", source=str(tmp_path / "cox.R")).fit(*sample)
    expected = make_method("cox").fit(*sample).coefficients()
    assert_allclose(pd.DataFrame(model.coefficients())[[*expected]], pd.DataFrame(expected), 1e-5)
    assert model.diagnostics == {"events": sample[2].sum()}
    assert {"R", "survival", "Matrix"} <= model.options.get_fingerprint()["packages"].keys()


def test_non_convergence_is_detected_in_any_language(make_r_method, monkeypatch):
    monkeypatch.setenv("LANGUAGE", "de")
    code = """
    Sys.setenv(LANGUAGE = "de")
    fit <- function(x, time, event, options) {
      separated <- function() glm(I(x1 > 0) ~ x1, binomial, x)
      switch(options$kind,
        warning = coef(separated()),
        field = suppressWarnings(separated()),
        text = {
          for (k in 1:30) warning("note ", k)
          warning("Convergence for 2th lambda value not reached after maxit=10 iterations")
        },
        harmless = warning("NaNs produced")
      )
    }
    predict_risk <- function(model, x) x$x1
    """
    sample = make_nonlinear_sample(0, n=60)
    for kind in ("warning", "field", "text", "harmless"):
        assert make_r_method(code, kind=kind).fit(*sample).converged == (kind == "harmless")


def test_the_generator_kind_does_not_leak_between_fits_or_files(make_r_method, tmp_path):
    code = """
    fit <- function(x, time, event, options) if (options$change) RNGkind("L'Ecuyer-CMRG")
    predict_risk <- function(model, x) rnorm(nrow(x))
    """
    sample = make_nonlinear_sample(0, n=10)
    expected = make_r_method(code, change=False).fit(*sample).predict_risk(sample[0])
    (tmp_path / "other.R").write_text(f'RNGkind("Wichmann-Hill")\n{code}')
    other = make_method("r", source=str(tmp_path / "other.R"), options={"change": False})
    model = make_r_method(code, change=False)
    make_r_method(code, change=True).fit(*sample)
    assert other.fit(*sample).predict_risk(sample[0])[0] != expected[0]
    assert model.fit(*sample).predict_risk(sample[0]).tolist() == expected.tolist()


def test_no_file_exists_while_r_holds_the_training_rows(make_r_method):
    code = """
    fit <- function(...) length(list.files(dirname(tempdir()), recursive = TRUE))
    predict_risk <- function(model, x) rep(model, nrow(x))
    """
    sample = make_nonlinear_sample(0, n=10)
    assert not make_r_method(code).fit(*sample).predict_risk(sample[0]).any()
