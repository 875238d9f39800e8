import json
import pickle
import py_compile
import shutil
import subprocess
import sys

import numpy as np
import pytest

from nnsurv_sim import FitError, make_method
from nnsurv_sim.core import plugins

PLUGIN_SOURCE = """
class Weights:
    def __init__(self, values):
        self.values = values

class MeanDifference:
    def fit(self, X, time, event):
        self.weights = Weights(X[event].mean(axis=0) - X.mean(axis=0))

    def predict_risk(self, X):
        return X @ self.weights.values
"""
PREDICT_SCRIPT = """
import pickle, sys
model, X = pickle.load(sys.stdin.buffer)
print(model.predict_risk(X).tolist())
"""


def test_pickled_plugin_model_predicts_in_a_new_process_without_its_file(tmp_path):
    path = tmp_path / "plugin.py"
    path.write_text(PLUGIN_SOURCE)
    rng = np.random.default_rng(0)
    X, time, event = rng.normal(size=(20, 2)), rng.exponential(size=20), rng.random(20) < 0.5
    model = make_method("python", source=f"{path}:MeanDifference").fit(X, time, event)
    path.unlink()
    command = [sys.executable, "-c", PREDICT_SCRIPT]
    output = subprocess.check_output(command, input=pickle.dumps((model, X)))
    np.testing.assert_allclose(json.loads(output), X @ (X[event].mean(axis=0) - X.mean(axis=0)))


METHOD_SOURCE = """
{top}
class Method:
    def fit(self, X, time, event):
        pass

    def predict_risk(self, X):
        {inner}
        return SCALE * X[:, 0]
"""
SAMPLE = np.ones((3, 1)), np.arange(1.0, 4), np.ones(3, bool)
EXTEND_PATH = "import sys, os; sys.path.insert(0, os.path.dirname(__file__) + '/../lib')\n"


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def load_method(directory, top="", inner="pass", **options):
    write_files(directory, {"main/method.py": METHOD_SOURCE.format(top=top, inner=inner)})
    return make_method("python", source=f"{directory}/main/method.py:Method", **options)


@pytest.mark.parametrize(
    ("top", "inner", "helper"),
    [
        ("from helper import SCALE", "pass", "main/helper.py"),
        ("", "from helper import SCALE", "main/helper.py"),
        ("from package import SCALE", "pass", "main/package/values.py"),
        ("", "from outer.inner.values import SCALE", "main/outer/inner/values.py"),
        (EXTEND_PATH, "from helper import SCALE", "lib/helper.py"),
        ("SCALE = __import__('hel' + 'per').SCALE", "pass", "main/helper.py"),
    ],
)
def test_a_local_module_is_in_the_key_and_travels(tmp_path, monkeypatch, top, inner, helper):
    models = []
    for scale in (2, 3):
        package = {"main/package/__init__.py": "from .values import SCALE"}
        write_files(tmp_path, package | {helper: f"SCALE = {scale}"})
        models.append(load_method(tmp_path, top, inner).fit(*SAMPLE))
    assert models[0].options.get_fingerprint() != models[1].options.get_fingerprint()
    pickled = pickle.dumps(models)
    shutil.rmtree(tmp_path)
    monkeypatch.setattr(plugins, "_programs", {})
    assert [model.predict_risk(SAMPLE[0])[0] for model in pickle.loads(pickled)] == [2, 3]
    assert not {"helper", "package", "outer"} & sys.modules.keys()


def test_a_module_imported_by_a_computed_name_in_a_fit_must_be_listed(tmp_path):
    write_files(tmp_path, {"lib/helper.py": "SCALE = 2"})
    code = EXTEND_PATH, "SCALE = __import__('hel' + 'per').SCALE"
    with pytest.raises(FitError, match=r"add `helpers: \{helper: "):
        load_method(tmp_path, *code).fit(*SAMPLE).predict_risk(SAMPLE[0])
    model = load_method(tmp_path, *code, helpers={"helper": str(tmp_path / "lib/helper.py")})
    assert model.fit(*SAMPLE).predict_risk(SAMPLE[0])[0] == 2


LOAD_BY_PATH = """
import importlib.util, os, runpy
PATH = os.path.dirname(__file__) + "/../lib/helper.py"
def load_module():
    spec = importlib.util.spec_from_file_location("helper", PATH)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module
"""


@pytest.mark.parametrize(
    "statement",
    [
        "SCALE = load_module().SCALE",
        "SCALE = runpy.run_path(PATH)['SCALE']",
        "exec(open(PATH).read(), names := {}); SCALE = names['SCALE']",
    ],
)
def test_a_file_that_is_run_by_its_path_is_in_the_key(tmp_path, statement):
    helper, keys_on_loading, keys_in_fit = tmp_path / "lib/helper.py", set(), set()
    for scale in (2, 30):
        write_files(tmp_path, {"lib/helper.py": f"SCALE = {scale}"})
        py_compile.compile(str(helper))  # so that importlib need not open the source
        on_loading = load_method(tmp_path, LOAD_BY_PATH + statement)
        keys_on_loading.add(repr(on_loading.options.get_fingerprint()))
        with pytest.raises(FitError, match=r"helper.py is loaded by its path.*`reads: "):
            load_method(tmp_path, LOAD_BY_PATH, statement).fit(*SAMPLE).predict_risk(SAMPLE[0])
        in_fit = load_method(tmp_path, LOAD_BY_PATH, statement, reads=[str(helper)])
        assert in_fit.fit(*SAMPLE).predict_risk(SAMPLE[0])[0] == scale
        keys_in_fit.add(repr(in_fit.options.get_fingerprint()))
    assert len(keys_on_loading) == len(keys_in_fit) == 2


def test_a_data_file_read_on_loading_is_in_the_key_but_not_stored(tmp_path):
    top = "import pathlib; SCALE = int(pathlib.Path(__file__).with_name('scale.txt').read_text())"
    models = []
    for scale in (123456789, 3):
        write_files(tmp_path, {"main/scale.txt": str(scale)})
        models.append(load_method(tmp_path, top).fit(*SAMPLE))
    assert models[0].options.get_fingerprint() != models[1].options.get_fingerprint()
    assert [model.predict_risk(SAMPLE[0])[0] for model in models] == [123456789, 3]
    assert "123456789" not in models[0].options.model_dump_json()


def test_the_versions_of_imported_packages_and_their_requirements_are_in_the_key(tmp_path):
    fingerprints = []
    for version in ("1.0", "2.0"):
        files = {
            "lib/outer_package.py": "SCALE = 1",
            "lib/outer_package-1.dist-info/RECORD": "outer_package.py,,",
            "lib/outer_package-1.dist-info/METADATA": (
                "Name: outer_package\nVersion: 1\nRequires-Dist: inner-package>=1"
            ),
            "lib/inner_package-1.dist-info/METADATA": f"Name: inner-package\nVersion: {version}",
        }
        write_files(tmp_path, files)
        options = load_method(tmp_path, EXTEND_PATH, "from outer_package import SCALE").options
        assert options.packages == {"inner-package": version, "outer-package": "1"}
        fingerprints.append(options.get_fingerprint())
    assert fingerprints[0] != fingerprints[1]
