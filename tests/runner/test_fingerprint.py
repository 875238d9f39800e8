"""A fit's key follows the code that it runs. The tests edit a copy of the package."""

import ast
import os
import re
import shutil
import subprocess

import pytest

from nnsurv_sim import load_study
from nnsurv_sim.runner import fingerprint
from nnsurv_sim.runner.planning import Planner
from tests.studies import PROGRAM, ROOT

METHODS = {"true_model", "cox", "cox_splines", "mlp_fs", "rbf_fs"}


@pytest.fixture
def package_copy(harness):
    ignored = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(
        ROOT / "nnsurv_sim", harness.directory / "site" / "nnsurv_sim", ignore=ignored
    )


@pytest.fixture
def compute_keys(harness, package_copy, monkeypatch):
    """Yield a function that returns each method's key, from the copy's current files."""
    study = load_study(harness.write_design(methods=sorted(METHODS)))

    def clear_caches():
        fingerprint._module_cache.clear()
        fingerprint.compute_code_fingerprint.cache_clear()

    def compute_keys():
        clear_caches()
        return Planner(study).build_plan().scenarios[0].keys

    monkeypatch.setattr(fingerprint, "_ROOT", package_copy.parent)
    yield compute_keys
    clear_caches()


def append_code(path, code):
    path.write_text(path.read_text("utf-8") + code, "utf-8")


def test_comments_docstrings_and_layout_change_no_key(package_copy, compute_keys):
    before = compute_keys()
    for path in package_copy.rglob("*.py"):
        tree = ast.parse(path.read_bytes())
        for node in ast.walk(tree):
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
                body = node.body[ast.get_docstring(node) is not None :]
                node.body = [ast.Expr(ast.Constant("Other words.")), *body]
        path.write_text(f"# A comment.\n{ast.unparse(tree)}\n", "utf-8")
    assert compute_keys() == before


def test_an_edit_changes_the_keys_of_just_the_methods_that_run_it(package_copy, compute_keys):
    affected_methods = {
        "methods/mlp/model.py": {"mlp_fs"},
        "kernels/mlp.py": {"mlp_fs", "rbf_fs"},  # an RBF network grows by the same units
        "methods/rbf/options.py": {"rbf_fs"},
        "methods/tuning/marginal_likelihood.py": {"cox_splines", "mlp_fs", "rbf_fs"},
        "sources/simulated/censoring.py": METHODS,
        "kernels/metrics.py": METHODS,
        "metrics/calibration.py": set(),
        "report/text_tables.py": set(),
    }
    before = compute_keys()
    for file, methods in affected_methods.items():
        append_code(package_copy / file, "\nEDITED = True\n")
        after = compute_keys()
        assert {name for name in METHODS if after[name] != before[name]} == methods, file
        before = after


def test_every_import_is_one_that_the_fingerprint_follows():
    for path in (ROOT / "nnsurv_sim").rglob("*.py"):
        assert not re.search(r"^\s*from \.", path.read_text("utf-8"), re.MULTILINE), path


def test_an_edited_mlp_is_fitted_again_and_cox_is_not(harness, package_copy):
    """The kernels are not edited, so none is recompiled."""
    design = harness.write_design(methods=["cox", "mlp_fs"], replicates=3)
    harness.run_study(design)
    before = harness.read_table("c_index")
    append_code(package_copy / "core" / "errors.py", "# A comment.\n")
    append_code(
        package_copy / "methods" / "mlp" / "model.py",
        "\nMlpFs.compute_risk = lambda _, scores: 0 * scores[:, 0]\n",
    )
    stderr = subprocess.run(
        [*PROGRAM, "run", design, "-j", "1", "--no-report"],
        env=os.environ | {"PYTHONPATH": str(package_copy.parent)},
        capture_output=True,
        text=True,
        check=True,
    ).stderr
    assert "reusing 3 stored fits, computing 3 fits (as the options or code of mlp_fs" in stderr
    after = harness.read_table("c_index")
    assert after["cox"][0] == before["cox"][0]
    assert after["mlp_fs"][0] == 0.5 != before["mlp_fs"][0]


# Its first fit changes a file and crashes its worker, so that the next worker loads the new code.
FILE_EDITOR = """
import os
from pathlib import Path

class FileEditor:
    def __init__(self, file, line):
        self.file, self.line = Path(file), line

    def fit(self, X, time, event):
        # Edit a link: a plug-in may not open a Python file that is not in its key.
        if not (link := self.file.with_suffix(".link")).exists():
            os.link(self.file, link)
            link.write_text(link.read_text("utf-8") + self.line, "utf-8")
            os._exit(9)

    def predict_risk(self, X):
        return X[:, 0]
"""
CONSTANT_C = "HarrellC.compute_scores = lambda *_: [0.125]\n"


@pytest.mark.parametrize(
    ("file", "line", "changed_name"),
    [
        ("nnsurv_sim/metrics/discrimination.py", CONSTANT_C, "discrimination.py"),
        ("scipy-1.dist-info/METADATA", "Version: 2\n", "scipy"),
        ("nnsurv_sim/metrics/discrimination.py", "# A comment.\n", None),
    ],
    ids=["an edit", "an upgrade", "a comment"],
)
def test_code_that_changes_during_a_run_stores_nothing_under_the_old_key(
    harness, package_copy, file, line, changed_name
):
    (package_copy.parent / "scipy-1.dist-info").mkdir()
    harness.write_file("site/scipy-1.dist-info/METADATA", "Name: scipy\nVersion: 1\n")
    harness.write_file("file_editor.py", FILE_EDITOR)
    method = {"method": "python", "label": "file_editor", "source": "file_editor.py:FileEditor"}
    options = {"file": str(package_copy.parent / file), "line": line}
    design = harness.write_design(methods=[method | {"options": options}], replicates=2)
    with harness.start_run(
        design, "-j", 1, env=os.environ | {"PYTHONPATH": str(package_copy.parent)}
    ) as run:
        stderr = run.communicate()[1]
    assert (run.returncode, bool(harness.list_work_files())) == (
        (1, False) if changed_name else (0, True)
    ), stderr
    assert (f"{changed_name} has changed since this program started" in stderr) == bool(
        changed_name
    )


def test_a_root_module_that_has_moved_is_an_error(package_copy, compute_keys):
    (package_copy / "runner" / "scoring.py").rename(package_copy / "runner" / "moved.py")
    with pytest.raises(ModuleNotFoundError, match=r"runner\.scoring"):
        compute_keys()
