"""numba event listeners that announce compilation and exclude it from timings."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable
from functools import cache
from typing import Any

from numba.core import event

from nnsurv_sim.core.clock import add_cpu_time
from nnsurv_sim.kernels.compiler import KernelCompileListener

log = logging.getLogger(__name__)


class _OutermostSpanListener(event.Listener, threading.local):
    """Calls `callback` at the start (True) and end (False) of each outermost event span."""

    depth = 0

    def __init__(self, callback: Callable[[bool], None]) -> None:
        self._callback = callback

    def on_start(self, event: Any) -> None:
        if not self.depth:
            self._callback(True)
        self.depth += 1

    def on_end(self, event: Any) -> None:
        self.depth -= 1
        if not self.depth:
            self._callback(False)


class _BuiltinKernelListener(KernelCompileListener, _OutermostSpanListener):
    """Listens for built-in kernels only: a plug-in's compilation counts as its own run time."""


def watch_compilation(callback: Callable[[bool], None]) -> contextlib.AbstractContextManager[Any]:
    return event.install_listener("numba:compile", _BuiltinKernelListener(callback))


@cache
def announce_compilation() -> None:
    log.info("Compiling for this machine, which takes up to a minute, on first use only.")


def _exclude_from_cpu_time(is_starting: bool) -> None:
    add_cpu_time(time.thread_time() if is_starting else -time.thread_time())


# numba holds this lock both to compile a kernel and to load one from disk.
event.register("numba:compiler_lock", _OutermostSpanListener(_exclude_from_cpu_time))
event.register("numba:compile", _BuiltinKernelListener(lambda _: announce_compilation()))
