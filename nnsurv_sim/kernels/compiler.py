"""The `kernel` decorator: numba with explicit floating-point rules and a verified disk cache.

This is the only module that uses numba's private names, so numba's version is bounded above. Each
is here for a measured reason (CPU time; `cox` and `mlp_fs` on 200 patients):

- The cache classes. numba's own cache misses an edit in a callee's file, and runs damaged files.
- `rtsys.initialize`, in place of loading the whole compiler: 0.4 s less in each process.
- `_nrt`, which turns off reference counting: fits are 3% faster.
- `no_cfunc_wrapper`: compilation is about 5% faster.
"""

import hashlib
import logging
import os
import pickle
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import llvmlite
import numba
import numpy as np
from numba.core import event
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps
from numba.extending import overload

from nnsurv_sim.core.errors import InputError

if cast(Any, numba.config).DISABLE_JIT:
    raise InputError(
        "NUMBA_DISABLE_JIT is set, but the kernels use SIMD instructions that exist only in "
        "compiled code; unset NUMBA_DISABLE_JIT"
    )

log = logging.getLogger(__name__)

F = TypeVar("F", bound=Callable[..., Any])

# The fast-math flags that vectorise sums. NaN and infinity keep their meaning, so divergence shows.
VECTOR_MATH = frozenset({"reassoc", "contract", "nsz", "arcp"})


def kernel(
    *, vector_math: bool, inline: bool = False, expand: bool = False, allocates: bool = True
) -> Callable[[F], F]:
    """Return a decorator that compiles a function on its first call.

    `vector_math` enables `VECTOR_MATH`. It is required, because numba would otherwise take the
    flags of whichever caller compiles first. `inline` makes LLVM inline the compiled function.
    `expand` makes numba inline its source instead, so that large callees are not optimised once
    more. With `allocates=False` a kernel skips reference counting, and must neither allocate nor
    return arrays.
    """

    def compile_kernel(function: F) -> F:
        dispatcher = cast(Any, numba.njit)(  # its stubs lack the private options
            function,
            fastmath=set(VECTOR_MATH) if vector_math else False,
            error_model="numpy",
            inline="always" if expand else "never",
            forceinline=inline,
            no_cfunc_wrapper=True,
            _nrt=allocates,
        )
        # The cache directory's name hashes only this package, so other kernels are not cached.
        is_cacheable = function.__module__.startswith(f"{__package__}.")
        if is_cacheable and (directory := find_cache_directory()):
            dispatcher._cache = _VerifiedCache(function, directory)
        return cast(F, dispatcher)

    return compile_kernel


def overload_kernel(function: Callable[..., Any], *, allocates: bool) -> Callable[[F], F]:
    """Return a decorator for the function that selects `function`'s code from argument types."""
    return overload(function, strict=False, jit_options={"fastmath": False, "_nrt": allocates})


class KernelCompileListener(event.Listener):
    """Receives `numba:compile` events for this project's kernels, and not for a plug-in's."""

    def notify(self, event: Any) -> None:
        if event.data["dispatcher"].py_func.__module__.startswith("nnsurv_sim."):
            super().notify(event)


@cache
def find_cache_directory() -> Path | None:
    """Return the first writable directory for compiled code, or None if there is none.

    A compiled kernel contains its callees, so the directory's name hashes every kernel's source.
    """
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py"))]
    versions = (sys.version, numba.__version__, llvmlite.__version__, np.__version__)
    digest = hashlib.sha256(repr((sources, versions)).encode()).hexdigest()[:16]
    for root, must_be_private in _iterate_cache_roots():
        directory = root / digest
        try:
            root.mkdir(0o700 if must_be_private else 0o777, parents=True, exist_ok=True)
            # Cached code is executed, so other users must not be able to replace it.
            if must_be_private and not _is_private(root):
                raise PermissionError(f"other users can write to {root}")
            directory.mkdir(exist_ok=True)
            if not os.access(directory, os.W_OK):
                raise PermissionError(f"{directory} is read-only")
            return directory
        except OSError as error:
            log.debug("Cannot cache compiled kernels in %s: %s", root, error)
    return None


def _iterate_cache_roots() -> Iterator[tuple[Path, bool]]:
    """Yield each candidate directory, and whether its parent is shared with other users."""
    if configured := os.environ.get("NUMBA_CACHE_DIR"):
        yield Path(configured, "nnsurv-sim").absolute(), False
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    if user_cache.is_absolute():  # without a home directory, "~" is not expanded
        yield user_cache / "nnsurv-sim", False
    if sys.platform != "win32":  # Windows has no user ids
        yield Path(tempfile.gettempdir(), f"nnsurv-sim-{os.getuid()}"), True


def _is_private(directory: Path) -> bool:
    status = directory.lstat()
    return status.st_uid == os.getuid() and not status.st_mode & 0o022


class _VerifiedCache(NullCache):
    """Stores one file per kernel, signature and CPU type, which starts with its own checksum.

    numba's own cache numbers its files through an index, on which concurrent writers collide. Here
    each write is an atomic rename, and a damaged file is compiled again.
    """

    def __init__(self, function: Callable[..., Any], directory: Path) -> None:
        self._function, self._directory = function, directory

    def _get_path(self, signature: Any, codegen: Any) -> Path:
        function = self._function
        closure = [cell.cell_contents for cell in function.__closure__ or ()]
        key = (function.__module__, function.__code__.co_firstlineno, closure, signature)
        digest = hashlib.sha256(repr((key, codegen.magic_tuple())).encode()).hexdigest()[:16]
        return self._directory / f"{function.__name__}-{digest}.nbc"

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)  # loaded code needs only numba's allocator
        path = self._get_path(sig, target_context.codegen())
        try:
            contents = path.read_bytes()
        except OSError as error:
            log.debug("Kernel cache miss: %s", error)
            return None
        checksum, code = contents[:32], contents[32:]
        if hashlib.sha256(code).digest() != checksum:
            log.debug("Kernel cache file %s has a wrong checksum", path)
            return None
        return CompileResult._rebuild(target_context, *pickle.loads(code))

    def save_overload(self, sig: Any, cres: Any) -> None:
        if cres.library.has_dynamic_globals:  # addresses that are valid in this process only
            return
        code = dumps(cres._reduce())
        temporary_path = self._directory / f"{uuid.uuid4().hex}.tmp"
        try:
            try:
                temporary_path.write_bytes(hashlib.sha256(code).digest() + code)
                temporary_path.replace(self._get_path(sig, cres.codegen))
            finally:
                temporary_path.unlink(missing_ok=True)
        except OSError as error:  # such as a full disk; the next process compiles again
            log.debug("Cannot cache the compiled kernel %s: %s", self._function.__name__, error)
