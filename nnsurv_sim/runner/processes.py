"""Worker processes that are single-threaded, ignore stop signals and exit with their parent."""

import contextlib
import multiprocessing.resource_tracker
import os
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import psutil
from loky import ProcessPoolExecutor

from nnsurv_sim.runner import cleanup
from nnsurv_sim.runner.environment import SINGLE_THREAD_ENVIRONMENT, freeze_imported_objects
from nnsurv_sim.runner.signals import block_stop_signals, ignore_stop_signals

Call = Callable[[], None]

# A worker starts as `python -m`, where a user's numpy.py would otherwise shadow the library.
_SAFE_PATH = "PYTHONSAFEPATH"
_PARENT_POLL_INTERVAL = 0.2  # seconds


def start_processes(
    process_count: int, module: str, temporary_directory: str = ""
) -> ProcessPoolExecutor:
    """Start worker processes that import `module` immediately.

    Ctrl-C and job schedulers signal every process of a job, but only the parent should react, so
    workers start with the stop signals blocked. They are killed, and so cannot delete their
    temporary files: these go to `temporary_directory`, which the caller removes.
    """
    # loky restarts a worker that has grown by 300 MB, as it does with large data. No task is lost.
    warnings.filterwarnings("ignore", "A worker (stopped|was restarted) while some", UserWarning)
    # Starting a resource tracker unblocks signals, so both trackers start before the workers.
    with block_stop_signals():
        executor = ProcessPoolExecutor(  # its semaphores start loky's tracker
            process_count,
            initializer=_initialise_worker,
            initargs=(os.getpid(), module, temporary_directory),
            env=SINGLE_THREAD_ENVIRONMENT | {_SAFE_PATH: "1"},
        )
        if sys.platform != "win32":
            multiprocessing.resource_tracker.ensure_running()
    with block_stop_signals():
        executor.submit(int)  # spawns the workers, so that their imports overlap the parent's work
    return executor


def _initialise_worker(parent_pid: int, module: str, temporary_directory: str) -> None:
    def exit_with_parent() -> None:
        _wait_for_exit(parent_pid)
        try:
            arguments = cleanup.__file__, str(os.getpid()), temporary_directory
            subprocess.call([sys.executable, "-P", *arguments])
        finally:
            os._exit(1)

    os.environ.pop(_SAFE_PATH, None)  # a plug-in's own subprocesses get the default sys.path
    ignore_stop_signals()
    threading.Thread(target=exit_with_parent, daemon=True).start()
    with freeze_imported_objects():
        import_module(module)
    if temporary_directory:  # after the import, as the kernel cache may be under the default one
        tempfile.tempdir = os.environ["TMPDIR"] = temporary_directory


def _wait_for_exit(pid: int) -> None:
    """Block until the process has exited.

    `Process.wait` would block until it is also reaped. That deadlocks a caller who kills the run
    and then reads its output to the end, because the workers hold those pipes open.
    """
    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_PARENT_POLL_INTERVAL)


@contextlib.contextmanager
def distribute_calls(core_count: int, module: str) -> Iterator[Callable[[Call], None]]:
    """Yield a function that submits independent calls, all of which have completed on exit.

    `core_count - 1` workers import `module` and run calls from the front of the queue. On exit,
    this process runs the remaining calls from the back.
    """
    if core_count < 2:
        yield lambda call: call()
        return
    executor = start_processes(core_count - 1, module)
    dispatcher, calls = ThreadPoolExecutor(core_count - 1), {}

    def submit_call(call: Call) -> None:
        # Calls queue in the thread pool, as the process pool prefetches and then cannot cancel.
        calls[dispatcher.submit(lambda: executor.submit(call).result())] = call

    try:
        yield submit_call
        for future, call in reversed(calls.items()):
            if future.cancel():
                call()
        for future in calls:
            if not future.cancelled():
                future.result()
    finally:
        dispatcher.shutdown(wait=False, cancel_futures=True)
        executor.shutdown(kill_workers=True)
