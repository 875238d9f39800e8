"""Convert every stop signal into a KeyboardInterrupt."""

import contextlib
import signal
import threading
from collections.abc import Iterator

# Job schedulers send TERM on a timeout or preemption, and USR1 or USR2 as an advance warning.
# A dropped ssh session sends HUP.
_STOP_SIGNALS = tuple(
    getattr(signal, name)
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGBREAK")
    if hasattr(signal, name)
)

_stop_requested = threading.Event()


@contextlib.contextmanager
def handle_stop_signals() -> Iterator[None]:
    def raise_interrupt(signal_number: int, frame: object) -> None:
        if not _stop_requested.is_set():  # a second signal must not interrupt the final write
            _stop_requested.set()
            raise KeyboardInterrupt

    previous_handlers = {
        signal_number: signal.signal(signal_number, raise_interrupt)
        for signal_number in _STOP_SIGNALS
        # nohup ignores HUP, so that the run survives a logout
        if not (
            signal_number.name == "SIGHUP" and signal.getsignal(signal_number) is signal.SIG_IGN
        )
    }
    try:
        yield
    except Exception:
        raise_if_stop_requested()  # libraries wrap the interrupt in their own exceptions
        raise
    finally:
        _stop_requested.clear()
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)


@contextlib.contextmanager
def block_stop_signals() -> Iterator[None]:
    """Block the stop signals here and in processes started meanwhile. No effect on Windows."""
    with contextlib.ExitStack() as stack:
        if hasattr(signal, "pthread_sigmask"):
            previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, previous_mask)
        yield


def ignore_stop_signals() -> None:
    """Ignore them where they cannot be blocked: a Windows console sends Ctrl-C to every process."""
    for signal_number in () if hasattr(signal, "pthread_sigmask") else _STOP_SIGNALS:
        signal.signal(signal_number, signal.SIG_IGN)


def raise_if_stop_requested() -> None:
    """Raise again after a stop signal, as Python discards one raised in a finaliser or callback."""
    if _stop_requested.is_set():
        raise KeyboardInterrupt
