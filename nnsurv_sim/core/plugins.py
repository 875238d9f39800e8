"""Loading a user's Python or R file, and isolating the side effects of external code.

The text of the file and of its helpers is stored in the settings, so workers on other machines do
not need the files, and later edits do not reach a study that has been loaded.
"""

import contextlib
import hashlib
import os
import random
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field, ValidationInfo, model_validator

from nnsurv_sim.core.errors import (
    SettingError,
    attribute_to_key,
    describe_unknown_name,
    quote_value,
)
from nnsurv_sim.core.package_versions import find_package_versions
from nnsurv_sim.core.python_program import PythonProgram, read_source_file
from nnsurv_sim.core.settings import Settings

MAX_MESSAGE_LENGTH = 300
ARCHIVED_DESIGN, ARCHIVED_PLUGINS = "design.yaml", "plugins"
"""The file and the directory, beside the tables, from which a study can be repeated."""


class ArchiveSettings(Settings):
    """Where an archived design's files were, and where their copies are."""

    directory: str
    """The original design's directory, from which its paths start."""
    copies: dict[str, str] = Field(default_factory=dict)
    """By a file of code: the path of its copy, from the archived design."""
    helpers: dict[str, dict[str, str]] = Field(default_factory=dict)
    """By a plug-in's file: its `helpers`."""

    def get_relative_path(self, path: str) -> str:
        with contextlib.suppress(ValueError):  # another drive on Windows
            path = os.path.relpath(path, self.directory)
        return Path(path).as_posix()


class UserFile(Settings):
    """Settings that name a file of code. Validation fills in the fields with `repr=False`."""

    source: str
    helpers: dict[str, str] = Field(default_factory=dict)
    """Local files that it imports or sources by a computed name, as name: path."""
    reads: tuple[str, ...] = ()
    """Data files that its functions read. A change in one recomputes its results."""
    directory: str = ""
    """Where R runs, and where local modules are looked for. Default: the design's directory."""
    code: str = Field("", repr=False)
    """The file's text."""
    helper_code: dict[str, str] = Field(default_factory=dict, repr=False)
    """The text of each of `helpers`, which validation completes."""
    read_digests: dict[str, str] = Field(default_factory=dict, repr=False)
    """By path: the SHA-256 of each of `reads`, and of each data file that loading read."""
    packages: dict[str, str] = Field(default_factory=dict, repr=False)
    """The versions of the packages that the code uses, and of their dependencies."""

    @classmethod
    def _split_source(cls, source: str) -> tuple[str, str]:
        """Split `source` into the path and a suffix that selects a member of the file."""
        return source, ""

    def _discover_dependencies(self) -> Self:
        """Load the file, and return `_with_dependencies` of what it uses."""
        raise NotImplementedError

    def find_package_versions(self) -> dict[str, str]:
        """Return `packages` as they are installed on this machine."""
        raise NotImplementedError

    @model_validator(mode="after")
    def _read_files(self, info: ValidationInfo) -> Self:
        """Read the files once per design. A saved plan already has their text."""
        context = info.context or {}
        cache = context.setdefault("user_files", {})
        settings = {name: getattr(self, name) for name in UserFile.model_fields}
        if (key := repr(settings)) not in cache:
            loaded = self if self.code else self._read_code(context)
            cache[key] = {name: getattr(loaded, name) for name in settings} | {
                "read_digests": {path: _compute_file_digest(path) for path in loaded.read_digests},
                "packages": loaded.find_package_versions(),
            }
        return self.model_copy(update=cache[key])

    def _read_code(self, context: dict[str, Any]) -> Self:
        """An archived file keeps its original path, and only its text comes from its copy."""
        archive = context.get("archive") or ArchiveSettings(
            directory=str(context.get("directory", "."))
        )

        def resolve_path(path: str) -> str:
            return str(Path(archive.directory, Path(path.strip()).expanduser()).absolute())

        def read_text(path: str) -> str:
            if copy := archive.copies.get(archive.get_relative_path(path)):
                return read_source_file(context["archive_directory"] / copy, is_utf8=True)
            return read_source_file(Path(path))

        file, member_suffix = self._split_source(self.source)
        archived_helpers = archive.helpers.get(archive.get_relative_path(resolve_path(file)), {})
        helpers = {k: resolve_path(path) for k, path in (archived_helpers | self.helpers).items()}
        if (
            self.directory
            and not archive.copies
            and not os.path.isdir(resolve_path(self.directory))
        ):
            raise SettingError(f"there is no directory {resolve_path(self.directory)}", "directory")
        reads = tuple(map(resolve_path, self.reads))
        for path in reads:
            if not os.path.isfile(path):
                raise SettingError(f"there is no file {path}", "reads")
        with attribute_to_key("source"):
            code = read_text(resolve_path(file))
        with attribute_to_key("helpers"):
            helper_code = {name: read_text(path) for name, path in helpers.items()}
        located = self.model_copy(
            update={
                "source": resolve_path(file) + member_suffix,
                "directory": resolve_path(self.directory),
                "code": code,
                "helpers": helpers,
                "helper_code": helper_code,
                "reads": reads,
            }
        )
        return located._discover_dependencies()

    def _with_dependencies(
        self, helpers: dict[str, str], helper_code: dict[str, str], read_paths: set[str]
    ) -> Self:
        digests = {path: _compute_file_digest(path) for path in sorted({*self.reads, *read_paths})}
        return self.model_copy(
            update={
                "helpers": dict(sorted(helpers.items())),
                "helper_code": dict(sorted(helper_code.items())),
                "read_digests": digests,
            }
        )

    @property
    def file(self) -> str:
        return self._split_source(self.source)[0]

    @property
    def member_name(self) -> str:
        return self._split_source(self.source)[1].removeprefix(":")

    def get_fingerprint(self) -> dict[str, Any]:
        """Return the settings that determine results: the files' content, not their paths."""
        return self.model_dump(mode="json", exclude={"helpers", "reads", "directory"}) | {
            "source": self.member_name,
            "read_digests": list(self.read_digests.values()),
        }

    def list_changed_dependencies(self) -> list[str]:
        """Return the packages, and the data files present, that differ on this machine."""
        packages = dict(self.find_package_versions().items() ^ self.packages.items())
        digests = self.read_digests.items()
        files = [path for path, old in digests if _compute_file_digest(path) not in ("", old)]
        return sorted(packages) + files

    def list_files(self) -> list[Path]:
        return [Path(path) for path in (self.file, *self.helpers.values(), *self.read_digests)]

    def _get_program_key(self) -> tuple[Any, ...]:
        """Return a value that is equal for two files that can share one loaded program."""
        return self.file, self.code, *self.helper_code.items(), *self.read_digests.items()


def find_user_files(value: Any) -> Iterator[UserFile]:
    """Yield each UserFile in `value`: settings or a collection, nested to any depth."""
    if isinstance(value, UserFile):
        yield value
    elif isinstance(value, Settings | dict | list | tuple):
        for item in value if isinstance(value, list | tuple) else dict(value).values():
            yield from find_user_files(item)


def _compute_file_digest(path: str) -> str:
    """A file that has been removed since the plan was saved gives "", and so another key."""
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
    return ""


_programs: dict[tuple[Any, ...], PythonProgram] = {}
"""Each program that this process has executed."""


class PythonFile(UserFile):
    """`source` is FILE.py:name."""

    kind: ClassVar[str] = "class"
    example: ClassVar[str] = "my_methods.py:MyMethod"

    @classmethod
    def _split_source(cls, source: str) -> tuple[str, str]:
        file, _, name = source.rpartition(":")
        if not file or not name.strip().isidentifier():
            expected = f"should be a file and a {cls.kind}, like {cls.example}"
            raise SettingError(f"{expected}, not {quote_value(source)}", "source")
        return file, f":{name.strip()}"

    def _discover_dependencies(self) -> Self:
        program = PythonProgram(self.file, self.code, self.helpers, self.helper_code, self.reads)
        with report_load_errors(
            "source", lambda error: _describe_error(error, self.file, *program.paths.values())
        ):
            program.discover(self.directory)
        loaded = self._with_dependencies(program.paths, program.texts, program.read_paths)
        _programs.setdefault(loaded._get_program_key(), program)
        return loaded

    def find_package_versions(self) -> dict[str, str]:
        with report_load_errors("source", self.describe_error), self._get_program().activate():
            return find_package_versions(self._get_program().list_external_imports())

    def _get_program(self) -> PythonProgram:
        """Return the program, which is executed once per process."""
        if (key := self._get_program_key()) not in _programs:
            program = PythonProgram(
                self.file, self.code, self.helpers, self.helper_code, self.read_digests
            )
            with isolate_side_effects():
                program.execute()
            _programs[key] = program
        return _programs[key]

    @contextlib.contextmanager
    def isolate_call(self, seed: int = 0) -> Iterator[list[warnings.WarningMessage]]:
        """Like `isolate_side_effects`, and serve the file's local imports."""
        with isolate_side_effects(seed) as caught_warnings, self._get_program().activate():
            yield caught_warnings

    def load_member(self) -> Any:
        return getattr(self._get_program().module, self.member_name)

    def validate_member(self) -> None:
        module = self._get_program().module
        if not callable(getattr(module, self.member_name, None)):
            names = [name for name, member in vars(module).items() if callable(member)]
            cause = describe_unknown_name(self.kind, self.member_name, names)
            raise SettingError(f"{Path(self.file).name}: {cause}", "source")

    def describe_error(self, error: BaseException) -> str:
        return _describe_error(error, self.file, *self.helpers.values())


def _describe_error(error: BaseException, *files: str) -> str:
    """Describe `error`, with the innermost line of the user's `files` in its traceback."""
    locations = [
        f" ({Path(frame.f_code.co_filename).name}, line {line})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_code.co_filename in files
    ]
    return describe_exception(error) + "".join(locations[-1:])


@contextlib.contextmanager
def report_load_errors(
    key: str, format_error: Callable[[BaseException], str] | None = None
) -> Iterator[None]:
    """Isolate the block's side effects, and re-raise any exception as a SettingError at `key`."""
    with isolate_side_effects():
        try:
            yield
        except (Exception, SystemExit) as error:
            raise SettingError((format_error or describe_exception)(error), key) from error


def describe_exception(error: BaseException) -> str:
    return f"{type(error).__name__}: {get_first_line(str(error))}".removesuffix(": ")


def get_first_line(text: str) -> str:
    return text.strip().partition("\n")[0][:MAX_MESSAGE_LENGTH]


# The state below is process-wide, and a Dask worker may run several threads.
_PROCESS_STATE_LOCK = threading.RLock()


@contextlib.contextmanager
def isolate_side_effects(seed: int = 0) -> Iterator[list[warnings.WarningMessage]]:
    """Seed the global generators, redirect stdout to stderr, and yield the recorded warnings.

    Stdout is reserved for result tables. On exit the generators, working directory, warning filters
    and numpy's floating-point error handling are restored.
    """
    with (
        _PROCESS_STATE_LOCK,
        _seed_global_generators(seed),
        _redirect_stdout_to_stderr(),
        contextlib.chdir(os.curdir),
        np.errstate(all="ignore"),
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always")
        yield caught


@contextlib.contextmanager
def _seed_global_generators(seed: int) -> Iterator[None]:
    numpy_state, python_state = np.random.get_state(), random.getstate()
    np.random.seed(seed)
    random.seed(seed)
    try:
        yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)


@contextlib.contextmanager
def _redirect_stdout_to_stderr() -> Iterator[None]:
    """Redirect the file descriptor too, for compiled libraries and child processes."""
    sys.stdout.flush()
    original_descriptor = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(original_descriptor, 1)
        os.close(original_descriptor)
