"""Saving and loading models."""

import io
import json
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nnsurv_sim import InputError, load_model, make_method, save_model
from nnsurv_sim.methods.registry import METHODS
from nnsurv_sim.model_file.kinds import KINDS
from nnsurv_sim.model_file.storage import STORABLE_METHODS
from tests.model_file.example_models import EXAMPLES, fit_example, make_cohort, predict_example

STORED = Path(__file__).parent / "format1"


def read_members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_loaded_model_predicts_exactly_as_the_fitted_one(name, tmp_path):
    save_model(fitted := fit_example(name), tmp_path / "a")
    loaded = load_model(tmp_path / "a")
    assert_array_equal(predict_example(name, loaded), predict_example(name, fitted))
    assert loaded.coefficients() == fitted.coefficients()
    save_model(loaded, tmp_path / "b")
    assert read_members(tmp_path / "a") == read_members(tmp_path / "b")


def test_a_new_process_predicts_exactly(tmp_path):
    save_model(fitted := fit_example("deep"), tmp_path / "a")
    script = (
        "import sys, nnsurv_sim; from tests.model_file.example_models import predict_example;"
        "print(predict_example('deep', nnsurv_sim.load_model(sys.argv[1])).tolist())"
    )
    command = [sys.executable, "-c", script, tmp_path / "a"]
    output = subprocess.check_output(command, cwd=Path(__file__).parents[2])
    assert_array_equal(json.loads(output), predict_example("deep", fitted))


def test_files_of_format_1_cover_every_kind_and_still_open():
    documents = ""
    for name, expected in json.loads((STORED / "expected.json").read_text()).items():
        model = load_model(STORED / f"{name}.model")
        assert_allclose(predict_example(name, model, 4), expected, 1e-9, 1e-12, err_msg=name)
        documents += read_members(STORED / f"{name}.model")["model.json"].decode()
    assert [kind for kind in KINDS if f'"kind": "{kind}"' not in documents] == []
    assert documents.count('"grown_layers": [{') == 2  # an MLP and an RBF network


def test_every_built_in_regression_and_network_is_storable():
    others = {"true_model", "forest", "boosting", "lifelines", "sksurv", "python", "r"}
    assert set(METHODS) - others == set(STORABLE_METHODS)


@pytest.mark.parametrize("name", ["cox", "multiple", "causes", "mlp_laa", "splines_bj"])
def test_a_file_holds_no_covariate_or_censoring_time_of_a_patient(name, tmp_path):
    save_model(fit_example(name), tmp_path / "a")
    cohort, content = (
        make_cohort(**EXAMPLES[name][2]),
        b"".join(read_members(tmp_path / "a").values()),
    )
    for value in np.r_[cohort["X"].age.dropna(), cohort["time"][cohort["event"] == 0]].tolist():
        assert np.float64(value).tobytes() not in content
        assert repr(value).encode() not in content


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [("forest", {}, "cannot hold"), ("rbf_fs", {"centers": "all"}, "patients' rows")],
)
def test_a_model_that_is_not_plain_data_is_refused(name, options, message, tmp_path):
    model = make_method(name, **options).fit(**make_cohort(40))
    with pytest.raises(InputError, match=message):
        save_model(model, tmp_path / "a")


def test_an_outlier_does_not_become_a_centre():
    cohort = make_cohort()
    cohort["X"].loc[0, ["age", "marker"]] = 130, 60
    model = make_method("rbf_fs", penalty=1, width=1).fit(**cohort)
    ages = model.centers[:, 0] * model.inputs.sd[0] + model.inputs.mean[0]
    assert 70 < ages.max() < 100


def test_other_files_are_refused(tmp_path):
    members, path = read_members(STORED / "cox.model"), tmp_path / "a"
    document = json.loads(members["model.json"])
    np.save(objects := io.BytesIO(), np.array([{}]))
    array_name = next(name for name in members if name.endswith(".npy"))
    for changes, message in [
        ({"model.json": json.dumps(document | {"format_version": 2})}, "upgrade"),
        ({"model.json": json.dumps(document | {"method": "python"})}, "cannot hold"),
        ({"model.json": json.dumps(document | {"model": {"kind": "model"}})}, "damaged"),
        ({array_name: objects.getvalue()}, "damaged"),
    ]:
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in (members | changes).items():
                archive.writestr(name, content)
        with pytest.raises(InputError, match=message):
            load_model(path)
    for content in (pickle.dumps({}), (STORED / "cox.model").read_bytes()[:-50]):
        path.write_bytes(content)
        with pytest.raises(InputError, match="not a model file"):
            load_model(path)
