"""The CPU time of a fit, including time that subprocesses spend on its behalf."""

import threading
import time


class _Adjustment(threading.local):
    seconds = 0.0


_ADJUSTMENT = _Adjustment()


def add_cpu_time(seconds: float) -> None:
    """Add `seconds` spent in another process. A negative value excludes time from the fit."""
    _ADJUSTMENT.seconds += seconds


def get_cpu_time() -> float:
    """Return this thread's CPU time in seconds, with the adjustments of `add_cpu_time`."""
    return time.thread_time() + _ADJUSTMENT.seconds
