"""A user's Python file and the local modules that it imports, run from their stored text.

A module is local unless it is part of an installed package. Each program has its own instances of
its local modules, so two plug-ins may each have a `helper.py`, and an edit needs no new process.
"""

import ast
import contextlib
import hashlib
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from importlib import invalidate_caches
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import decode_source, resolve_name, source_from_cache
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from nnsurv_sim.core.errors import InputError

MAX_FILE_BYTES = 1_000_000
_NEVER_LOCAL = sys.stdlib_module_names | {"__main__", "nnsurv_sim"}
_LIBRARY_DIRECTORIES = {"site-packages", "dist-packages"}
_LOADER_PACKAGES = {"importlib", "_frozen_importlib", "_frozen_importlib_external"}
_LOADER_PACKAGES |= {"runpy", "pkgutil", "pathlib"}


def read_source_file(path: Path, *, is_utf8: bool = False) -> str:
    """Unless `is_utf8`, a byte order mark or a coding comment may name the encoding."""
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_FILE_BYTES:,} bytes")
    try:
        return path.read_text("utf-8") if is_utf8 else decode_source(path.read_bytes())
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {type(error).__name__}: {error}") from None


class PythonProgram:
    """Also the import system's finder and loader for the local modules, while it is active."""

    def __init__(
        self,
        file: str,
        code: str,
        paths: dict[str, str],
        texts: dict[str, str],
        read_paths: Iterable[str],
    ) -> None:
        """`paths` and `texts` describe the local modules by name. No path needs to exist."""
        self.file, self.code, self.paths, self.texts = file, code, dict(paths), dict(texts)
        digest = hashlib.sha256(f"{file}\n{code}".encode()).hexdigest()[:16]
        self.module = ModuleType(f"nnsurv_plugin_{digest}")
        self.module.__file__ = file
        self.read_paths = set(read_paths)
        """The other files in the key: settings, weights, and Python files that are run by path."""
        self._modules: dict[str, ModuleType] = {}
        self._added_search_path: list[str] = []
        self._discovery_directories: list[str] = []

    def execute(self) -> None:
        with self.activate():
            exec(compile(self.code, self.file, "exec", dont_inherit=True), vars(self.module))

    def discover(self, directory: str) -> None:
        """Execute the file, and read the local modules that it imports or names in an import.

        They are looked for on `sys.path`, then beside the file, and then in `directory`.
        """
        self._discovery_directories = [str(Path(self.file).parent), directory]
        invalidate_caches()
        self._add_named_modules()  # first, as the caller may have imported an older version
        with _record_reads() as read_paths:
            self.execute()
        with self.activate():
            self._add_named_modules()  # again, as the file may have extended sys.path
        self.read_paths |= {
            path
            for path in read_paths - {self.file, *self.paths.values()}
            if any(_is_user_file(Path(path), Path(root)) for root in self._discovery_directories)
        }
        self._discovery_directories = []

    def list_external_imports(self) -> set[str]:
        """Return the other modules that the code names in imports, or takes global values from."""
        names = set(self._list_named_modules())
        for module in (self.module, *self._modules.values()):
            for value in vars(module).values():
                if isinstance(value, ModuleType | type):
                    names.add(value.__module__ if isinstance(value, type) else value.__name__)
        return {
            name
            for name in names - {self.module.__name__}
            if not self._is_local(name.partition(".")[0])
        }

    @contextlib.contextmanager
    def activate(self) -> Iterator[None]:
        """Serve the local modules and the file's additions to `sys.path`, within the block."""
        _install_audit_hook()
        search_path = list(sys.path)
        sys.path[:0] = self._added_search_path
        hidden_modules = self._remove_local_modules()
        # dataclasses and pickle look a class's module up by name
        sys.modules.update(self._modules | {self.module.__name__: self.module})
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            self._remove_local_modules()
            sys.modules.update(hidden_modules)
            self._added_search_path = [p for p in dict.fromkeys(sys.path) if p not in search_path]
            sys.path[:] = search_path

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        is_new = not self._is_local(name) and self._is_imported_by_user(sys._getframe(1))
        if is_new and (file := self._find_local_file(name, path)):
            if not self._discovery_directories:
                raise ImportError(
                    f"{name} is imported by a computed name, so it was not saved with the study; "
                    f"add `helpers: {{{name}: {file.name}}}` beside `source`"
                )
            self._add_module(name, file)
        if not self._is_local(name):
            return None
        file = Path(self.paths.get(name, ""))
        spec = ModuleSpec(name, self, origin=self.paths.get(name))  # type: ignore[arg-type]
        spec.has_location = name in self.paths
        if file.name == "__init__.py":
            spec.submodule_search_locations = [str(file.parent)]
        elif name not in self.paths:
            spec.submodule_search_locations = self._list_namespace_directories(name)
        return spec

    def track_code_file(self, path: str, frame: FrameType | None) -> None:
        """Keep a Python file that is opened by path, as runpy and importlib.util do, in the key.

        `frame` opened it. After discovery, a file that is not in the key raises ImportError.
        """
        while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _LOADER_PACKAGES:
            if frame.f_code.co_name == "_find_and_load":  # an import by name; see `find_spec`
                return
            frame = frame.f_back
        known_paths = {self.file, *self.paths.values(), *self.read_paths}
        if frame is None or frame.f_code.co_filename not in known_paths:
            return
        if path.endswith(".pyc") and Path(path).parent.name == "__pycache__":
            path = source_from_cache(path)
        is_known = path in map(os.path.abspath, known_paths)
        if is_known or not os.path.isfile(path) or _is_installed(Path(path), ""):
            return
        if not self._discovery_directories:
            raise ImportError(
                f"{Path(path).name} is loaded by its path, so an edit would go unnoticed; import "
                f"it by name, or add `reads: [{path}]` beside `source`"
            )
        self.read_paths.add(path)

    def create_module(self, spec: ModuleSpec) -> None:
        """Use the default module type."""

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        code = compile(
            self.texts.get(name, ""), self.paths.get(name, ""), "exec", dont_inherit=True
        )
        exec(code, vars(module))
        self._modules[name] = sys.modules[name]

    def _is_local(self, name: str) -> bool:
        """A directory without __init__.py is local if one of its modules is."""
        return any(f"{local_name}.".startswith(f"{name}.") for local_name in self.paths)

    def _list_namespace_directories(self, name: str) -> list[str]:
        directories: list[str] = []
        for member, path in self.paths.items():
            if member.startswith(f"{name}."):
                depth = member.count(".") - name.count(".") + path.endswith("__init__.py")
                directories += map(str, Path(path).parents[depth - 1 : depth])
        return list(dict.fromkeys(directories))

    def _remove_local_modules(self) -> dict[str, ModuleType]:
        roots = {name.partition(".")[0] for name in self.paths}
        names = [n for n in sys.modules if n.partition(".")[0] in roots] if roots else []
        return {name: sys.modules.pop(name) for name in names}

    def _is_imported_by_user(self, frame: FrameType | None) -> bool:
        while frame and "importlib" in frame.f_globals.get("__name__", ""):
            frame = frame.f_back
        return frame is not None and frame.f_code.co_filename in (self.file, *self.paths.values())

    def _find_local_file(self, name: str, path: Sequence[str] | None = None) -> Path | None:
        """Return the source file that importing `name` would run, unless it is installed."""
        root, *submodules = name.split(".")
        if root in _NEVER_LOCAL:
            return None
        if submodules:
            locations = path or self._find_package_directories(root)
            parts = submodules[-1:] if path else submodules
            stems = [Path(location, *parts) for location in locations]
            files = [f for stem in stems for f in (stem / "__init__.py", stem.with_suffix(".py"))]
        else:
            spec = self._find_root_spec(root)
            files = [Path(spec.origin)] if spec and spec.has_location and spec.origin else []
        file = next((file.absolute() for file in files if file.is_file()), None)
        if file is None or _is_installed(file, name):
            return None
        if file.suffix != ".py":  # a compiled extension cannot travel, but is part of the key
            self.read_paths.add(str(file))
            return None
        return file

    def _find_root_spec(self, name: str) -> ModuleSpec | None:
        finders = (finder for finder in sys.meta_path if not isinstance(finder, PythonProgram))
        spec = next(filter(None, (finder.find_spec(name, None) for finder in finders)), None)
        return spec or PathFinder.find_spec(name, self._discovery_directories)

    def _find_package_directories(self, name: str) -> list[str]:
        spec = self._find_root_spec(name)
        return list(spec.submodule_search_locations or ()) if spec else []

    def _add_module(self, name: str, file: Path) -> None:
        self.paths[name], self.texts[name] = str(file), read_source_file(file)

    def _add_named_modules(self) -> None:
        """Include imports inside functions, which loading the file does not run."""
        examined: set[str] = set()
        while names := set(self._list_named_modules()) - examined:
            examined |= names
            for name in sorted(names - self.paths.keys()):
                if file := self._find_local_file(name):
                    self._add_module(name, file)

    def _list_named_modules(self) -> Iterator[str]:
        """Yield every name in an import that could be a module, and its parent packages."""
        sources = [(self.code, "")] + [
            (self.texts[name], name if path.endswith("__init__.py") else name.rpartition(".")[0])
            for name, path in self.paths.items()
        ]
        for code, package in sources:
            for name in _parse_imports(code, package):
                parts = name.split(".")
                yield from (".".join(parts[: count + 1]) for count in range(len(parts)))


@cache
def _parse_imports(code: str, package: str) -> list[str]:
    """Return the absolute names in the import statements and literal `import_module` calls."""
    try:
        nodes = list(ast.walk(ast.parse(code)))
    except SyntaxError:  # reported with its line when the code runs
        return []
    names = []
    for node in nodes:
        match node:
            case ast.Import(names=aliases):
                names += [alias.name for alias in aliases]
            case ast.ImportFrom(module=module, names=aliases, level=level):
                prefix = "." * level + (f"{module}." if module else "")
                names += [prefix + alias.name for alias in aliases]
            case ast.Call(func=function, args=[ast.Constant(value=str(name)), *_]):
                is_import = ast.unparse(function).endswith(("import_module", "__import__"))
                names += [name] * is_import
    absolute_names = []
    for name in names:
        with contextlib.suppress(ImportError):  # a relative import outside a package
            absolute_names.append(resolve_name(name, package))
    return [name for name in absolute_names if name.partition(".")[0].isidentifier()]


def _is_installed(file: Path, module_name: str) -> bool:
    """Besides site-packages, `pip install --target` and environment modules leave .dist-info."""
    root = file.parents[module_name.count(".") + (file.stem == "__init__")]
    if _LIBRARY_DIRECTORIES & {*file.parts} or file.is_relative_to(sysconfig.get_path("stdlib")):
        return True
    prefix = file.relative_to(root).parts[0]
    return any(
        line.startswith((f"{prefix}/", f"{prefix},"))
        for record in root.glob("*.dist-info/RECORD")
        for line in record.read_text("utf-8").splitlines()
    )


def _is_user_file(path: Path, root: Path) -> bool:
    """Exclude libraries and their caches, which may lie under a design's directory."""
    if not path.is_relative_to(root) or not path.is_file():
        return False
    parents = path.relative_to(root).parts[:-1]
    environments = (Path(sys.prefix), Path(sys.base_prefix), Path(__file__).parents[1])
    return not (
        any(part[0] == "." or part in (*_LIBRARY_DIRECTORIES, "__pycache__") for part in parents)
        or any(path.is_relative_to(e) and not root.is_relative_to(e) for e in environments)
    )


_read_recorders: list[dict[str, bool]] = []
"""For each active recording: by path, whether the file has only been opened for reading."""


@contextlib.contextmanager
def _record_reads() -> Iterator[set[str]]:
    """Yield a set that, after the block, has the files that it read and did not write."""
    _install_audit_hook()
    read_paths: set[str] = set()
    _read_recorders.append({})
    try:
        yield read_paths
    finally:
        read_paths.update(path for path, is_read in _read_recorders.pop().items() if is_read)


@cache
def _install_audit_hook() -> None:
    def record_open(event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or isinstance(arguments[0], int):
            return
        path = os.fsdecode(arguments[0])
        is_read = not arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if _read_recorders:
            path = os.path.abspath(path)
            _read_recorders[-1][path] = is_read and _read_recorders[-1].get(path, True)
        if is_read and path.endswith((".py", ".pyc")):
            for finder in sys.meta_path or ():
                if isinstance(finder, PythonProgram):
                    finder.track_code_file(os.path.abspath(path), sys._getframe(1))

    sys.addaudithook(record_open)
