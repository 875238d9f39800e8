import os
import subprocess
import sys
import time
from functools import partial

import pytest

from nnsurv_sim.runner.processes import distribute_calls, start_processes
from tests.studies import wait_until


def append_pid(path):
    with path.open("a") as file:
        file.write(f"{os.getpid()}\n")


def test_each_call_is_made_once_and_both_processes_take_part(tmp_path):
    paths = [tmp_path / str(k) for k in range(6)]
    with distribute_calls(2, "os") as submit_call:
        submit_call(partial(os.mkdir, tmp_path / "from_worker"))
        wait_until((tmp_path / "from_worker").exists)
        submit_call(partial(time.sleep, 1))
        for path in paths:
            submit_call(partial(append_pid, path))
    assert (tmp_path / "from_worker").exists()
    assert [path.read_text() for path in paths] == [f"{os.getpid()}\n"] * 6


def test_a_worker_exception_is_raised_in_the_parent(tmp_path):
    def run_calls():
        with distribute_calls(2, "os") as submit_call:
            submit_call(partial(os.rmdir, tmp_path / "absent"))
            submit_call(partial(os.mkdir, tmp_path / "next"))
            wait_until((tmp_path / "next").exists)

    with pytest.raises(FileNotFoundError, match="absent"):
        run_calls()


def test_a_worker_that_loky_restarts_for_its_memory_use_loses_no_task(recwarn):
    # loky compares the memory use with that after the first task, at most once a second.
    allocate = "import sys, time; sys.retained = b'x' * 320_000_000; time.sleep(1.1)"
    with start_processes(1, "os") as executor:
        futures = [
            executor.submit(*call) for call in [(os.getpid,), (exec, allocate), (os.getpid,)]
        ]
        first_pid, _, last_pid = (future.result() for future in futures)
    assert first_pid != last_pid
    assert not recwarn.list


@pytest.mark.parametrize("imports", ["joblib, loky", "loky, joblib"])
def test_workers_run_beside_joblib_which_registers_its_own_loky(imports):
    pytest.importorskip("joblib")
    script = f"""import {imports}
from nnsurv_sim.runner.processes import start_processes
with start_processes(1, "os") as executor:
    print(executor.submit(abs, -1).result(), joblib.Parallel(2)([joblib.delayed(abs)(-2)]))
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (process.stdout, process.stderr) == ("1 [2]\n", "")
