"""Fingerprint the code and libraries that a fit runs, and detect changes to them during a run.

A code digest covers some root modules and their transitive imports within the package. It hashes
syntax trees, so comments, docstrings and formatting have no effect. A registry imports its entries
by name only, so one method's code is not part of another's digest.
"""

import ast
import contextlib
import hashlib
import platform
from collections.abc import Iterable, Iterator
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from llvmlite.binding import get_host_cpu_name

from nnsurv_sim.results.plan import compute_digest
from nnsurv_sim.runner.scoring import ScoringOptions

PACKAGE = "nnsurv_sim"
_ROOT = Path(__file__).parents[2]
_NUMERICAL_LIBRARIES = ("numpy", "scipy", "numba", "llvmlite", "pandas")
_OTHER_LIBRARIES = ("nnsurv-sim", "lifelines", "scikit-survival", "scikit-learn", "lightgbm")


class _Module(NamedTuple):
    source: bytes
    digest: str
    imports: frozenset[str]


_module_cache: dict[str, _Module] = {}
"""Each module as first read: a process keeps running the code that it has imported."""


def compute_code_digest(roots: Iterable[str]) -> str:
    digests = sorted((name, _read_module(name).digest) for name in find_transitive_imports(roots))
    return hashlib.sha256(repr(digests).encode()).hexdigest()


def find_transitive_imports(roots: Iterable[str]) -> set[str]:
    """Raises ModuleNotFoundError for a root with no file, which would drop out of the key."""
    found, stack = set(), list(roots)
    for root in stack:
        if not _get_module_path(root).is_file():
            raise ModuleNotFoundError(
                f"cannot fingerprint {root!r}: {_get_module_path(root)} does not exist"
            )
    while stack:
        name = stack.pop()
        # A new registry entry changes no result, and a fit's key names the class that it uses.
        if name not in found and _get_module_path(name).is_file() and not _is_registry(name):
            found.add(name)
            stack += _read_module(name).imports
    return found


def find_edited_file() -> Path | None:
    """Return a file whose code differs from that in this process's fingerprints, if any."""
    for name, module in _module_cache.items():
        try:
            source = _get_module_path(name).read_bytes()
            if source != module.source and _parse_module(source).digest != module.digest:
                return _get_module_path(name)
        except (OSError, SyntaxError):
            return _get_module_path(name)
    return None


def _is_registry(name: str) -> bool:
    return name.endswith(".registry") and name != f"{PACKAGE}.core.registry"


def _get_module_path(name: str) -> Path:
    path = _ROOT.joinpath(*name.split("."))
    return path / "__init__.py" if path.is_dir() else path.with_suffix(".py")


def _read_module(name: str) -> _Module:
    if name not in _module_cache:
        _module_cache[name] = _parse_module(_get_module_path(name).read_bytes())
    return _module_cache[name]


def _parse_module(source: bytes) -> _Module:
    tokens: list[Any] = []
    imports: set[str] = set()
    _serialise_node(ast.parse(source), tokens, imports)
    package_imports = frozenset(name for name in imports if name.startswith(f"{PACKAGE}."))
    return _Module(source, hashlib.sha256(repr(tokens).encode()).hexdigest(), package_imports)


def _serialise_node(node: ast.AST, tokens: list[Any], imports: set[str]) -> None:
    tokens.append(type(node).__name__)
    if isinstance(node, ast.Import | ast.ImportFrom):
        imports.update(_list_imported_names(node))
    for field in node._fields:
        value = getattr(node, field, None)
        for item in value if isinstance(value, list) else (value,):
            if not isinstance(item, ast.AST):
                tokens.append(item)
            elif not (isinstance(item, ast.Expr) and isinstance(item.value, ast.Constant)):
                _serialise_node(item, tokens, imports)
        tokens.append(0)  # the end of a field


def _list_imported_names(node: ast.Import | ast.ImportFrom) -> Iterator[str]:
    """Yield each imported name that could be a module."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    else:
        yield str(node.module)
        yield from (f"{node.module}.{alias.name}" for alias in node.names)


@cache
def _get_installed_libraries() -> dict[str, tuple[metadata.Distribution, str | None]]:
    """Return each library with its METADATA file as first read. An upgrade removes that file."""
    found = {}
    for name in (*_NUMERICAL_LIBRARIES, *_OTHER_LIBRARIES):
        with contextlib.suppress(metadata.PackageNotFoundError):  # an optional extra
            library = metadata.distribution(name)
            found[name] = library, library.read_text("METADATA")
    return found


@cache
def get_versions() -> dict[str, str]:
    libraries = {name: library.version for name, (library, _) in _get_installed_libraries().items()}
    return {"python": platform.python_version()} | libraries


def find_changed_code() -> str | None:
    """Return a file or library that a new worker would load in another version than the keys'."""
    if file := find_edited_file():
        return str(file)
    upgraded = (
        name
        for name, (distribution, original_metadata) in _get_installed_libraries().items()
        if distribution.read_text("METADATA") != original_metadata
    )
    return next(upgraded, None)


@cache
def compute_code_fingerprint(*modules: str) -> str:
    """Fingerprint the scoring code, `modules`, and the numerical libraries' versions."""
    libraries = [get_versions().get(name) for name in _NUMERICAL_LIBRARIES]
    return compute_digest(compute_code_digest([ScoringOptions.__module__, *modules]), libraries)


def get_cpu_type() -> str:
    return f"{platform.machine()} {get_host_cpu_name()}"
