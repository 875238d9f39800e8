"""Script that kills an orphaned worker and deletes its files: cleanup.py PID TEMPORARY_DIRECTORY.

It cannot be a thread of the worker, where the fit would keep starting processes and writing files.
"""

import contextlib
import shutil
import sys

import psutil

_EXIT_TIMEOUT = 5  # seconds


def kill_process_tree(
    process: psutil.Process, excluded: list[psutil.Process]
) -> list[psutil.Process]:
    """Kill `process` and its descendants (such as R), except `excluded`; return those killed.

    Each process is suspended before its children are listed, so that none is missed.
    """
    killed = []
    with contextlib.suppress(psutil.Error):  # it has already exited
        process.suspend()
        for child in process.children():
            killed += [] if child in excluded else kill_process_tree(child, excluded)
        process.kill()
        killed.append(process)
    return killed


if __name__ == "__main__":
    worker_pid, temporary_directory = sys.argv[1:]
    own_process = psutil.Process()
    # In a Windows virtual environment, this process's parent is a launcher, not the worker.
    killed = kill_process_tree(
        psutil.Process(int(worker_pid)), excluded=[own_process, *own_process.parents()]
    )
    if sys.platform == "win32":  # a file that is open cannot be removed
        psutil.wait_procs(killed, _EXIT_TIMEOUT)
    shutil.rmtree(temporary_directory, ignore_errors=True)  # may hold patient data
