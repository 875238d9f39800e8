"""The disk cache, tested on a copy of the compiler module with a few tiny kernels."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from nnsurv_sim.core import errors
from nnsurv_sim.kernels import compiler

KERNEL_TEMPLATE = """
from nnsurv_sim.kernels.compiler import kernel
{header}
@kernel(vector_math=False)
{function}
"""
CALL_OUTER = """
from nnsurv_sim.kernels.outer import outer
print(outer(2), len(outer.stats.cache_hits))
"""
CAPTURING_KERNELS = """
import numpy as np
from nnsurv_sim.kernels.compiler import kernel

LARGE_TABLE = np.arange(200_000)  # numba embeds the address of an array over 1 MB, not its values

@kernel(vector_math=False)
def look_up(index): return LARGE_TABLE[index]

def make_multiplier(factor):
    return kernel(vector_math=False)(lambda x: factor * x)
"""


def write_kernel(path, function, header=""):
    path.write_text(KERNEL_TEMPLATE.format(header=header, function=function))


@pytest.fixture
def kernels_directory(tmp_path):
    package = tmp_path / "site" / "nnsurv_sim"
    for name, module in (("kernels", compiler), ("core", errors)):
        (package / name).mkdir(parents=True)
        shutil.copy(module.__file__, package / name)
    (package / "__init__.py").touch()
    directory = package / "kernels"
    write_kernel(directory / "inner.py", "def inner(x): return 10 * x")
    write_kernel(
        directory / "outer.py", "def outer(x): return inner(x) + 1", "from .inner import inner"
    )
    (directory / "__pycache__").touch()  # a file, so that even root cannot write bytecode there
    return directory


def run_script(kernels_directory, script=CALL_OUTER, **variables):
    """Return the integers that `script` prints: by default, a value and its cache hit count."""
    cache_variables = ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME")
    environment = {name: value for name, value in os.environ.items() if name not in cache_variables}
    environment |= {name: str(value) for name, value in variables.items()}
    environment["USERPROFILE"] = environment["HOME"]
    command = [sys.executable, "-W", "error", "-c", script]
    result = subprocess.run(
        command, cwd=kernels_directory.parents[1], env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return tuple(map(int, result.stdout.split()))


def test_damaged_files_and_edited_callees_are_recompiled(kernels_directory, tmp_path):
    assert run_script(kernels_directory, HOME=tmp_path) == (21, 0)
    inner, outer = sorted(tmp_path.glob(".cache/nnsurv-sim/*/*"))
    inner.write_bytes(inner.read_bytes()[:100])
    outer.write_bytes(outer.read_bytes().replace(b"\x48", b"\x49", 20))
    assert run_script(kernels_directory, HOME=tmp_path) == (21, 0)
    assert run_script(kernels_directory, HOME=tmp_path) == (21, 1)
    write_kernel(kernels_directory / "inner.py", "def inner(x): return 20 * x")
    assert run_script(kernels_directory, HOME=tmp_path) == (41, 0)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no user ids")
def test_cache_falls_back_to_a_private_temporary_directory(kernels_directory, tmp_path):
    without_home = {"HOME": os.devnull, "TMPDIR": tmp_path}
    assert run_script(kernels_directory, **without_home) == (21, 0)
    assert run_script(kernels_directory, **without_home) == (21, 1)
    # Code in a directory that other users can write to is never loaded, which leaves no cache.
    (tmp_path / f"nnsurv-sim-{os.getuid()}").chmod(0o777)
    assert run_script(kernels_directory, **without_home) == (21, 0)


def test_existing_read_only_cache_directory_is_skipped(tmp_path, monkeypatch):
    """As on compute nodes that mount the home directory read-only."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "first"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "second"))
    find_uncached = compiler.find_cache_directory.__wrapped__
    first = find_uncached()
    assert first.is_relative_to(tmp_path / "first")
    monkeypatch.setattr(os, "access", lambda path, mode: path != first)  # root ignores file modes
    assert find_uncached().is_relative_to(tmp_path / "second")


def test_failed_cache_write_does_not_fail_the_call(kernels_directory, tmp_path):
    remove_cache = "import shutil, nnsurv_sim.kernels.outer; shutil.rmtree({!r})"
    script = remove_cache.format(str(tmp_path / ".cache")) + CALL_OUTER
    assert run_script(kernels_directory, script, HOME=tmp_path) == (21, 0)


def test_cache_does_not_reuse_closures_or_addresses(kernels_directory, tmp_path):
    (kernels_directory / "capturing.py").write_text(CAPTURING_KERNELS)
    script = (
        "from nnsurv_sim.kernels.capturing import look_up, make_multiplier\n"
        "print(make_multiplier(2)(5), make_multiplier(3)(5), look_up(7))"
    )
    assert run_script(kernels_directory, script, HOME=tmp_path) == (10, 15, 7)
    assert not list(tmp_path.glob(".cache/nnsurv-sim/*/look_up*"))


def test_disabled_jit_is_an_input_error():
    result = subprocess.run(
        [sys.executable, "-m", "nnsurv_sim", "check", "configs/design1.yaml"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"NUMBA_DISABLE_JIT": "1"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 2
    assert "unset NUMBA_DISABLE_JIT" in result.stderr
    assert "Traceback" not in result.stderr


def test_only_the_compiler_module_uses_private_numba_names():
    # numba.core.event is numba's documented event API.
    private_name = re.compile(r"numba\.core(?! import event$)|\b_nrt\b", re.MULTILINE)
    paths = Path(compiler.__file__).parents[1].rglob("*.py")
    users = [path.name for path in paths if private_name.search(path.read_text("utf-8"))]
    assert users == ["compiler.py"]
