"""Restart one study repeatedly, and SIGKILL each run after a seeded random delay.

It is a script so that it can fork: each run then starts with its libraries imported. It prints the
number of kills that interrupted fitting, the number that interrupted a rerun of the completed
study, and the total number of fits.
"""

import contextlib
import os
import random
import signal
import sys
import time
import traceback
from pathlib import Path
from unittest import mock

from nnsurv_sim.cli import main
from nnsurv_sim.results import store
from nnsurv_sim.runner import batch, execution, scheduler

FITTING_KILLS, RERUN_KILLS, FIRST_FIT_TIMEOUT = 20, 6, 60

design, output_directory, log_path = sys.argv[1:]
generate_rows, fsync = batch._generate_rows, os.fsync


def run_study(*arguments):
    command = ["run", design, "-j", "1", "--no-report", "--quiet", "--out", output_directory]
    with contextlib.suppress(SystemExit):
        main([*command, *arguments], standalone_mode=False)


def count_fits():
    return os.path.getsize(log_path)


def generate_logged_rows(*arguments):
    for row in generate_rows(*arguments):
        with open(log_path, "a") as log:
            log.write(".")
        time.sleep(0.004)
        yield row


def fsync_slowly(descriptor):
    time.sleep(0.02)
    fsync(descriptor)


def make_short_batch(scenario, fit_indices, time_budget):
    return batch.Batch(scenario, fit_indices, 0.02)


def interrupt_run(delay, *, after_first_fit):
    """Fork a run and kill it after `delay` seconds. Return False if it had already exited."""
    initial_count = count_fits()
    if not (pid := os.fork()):
        try:
            run_study()
        except BaseException:
            traceback.print_exc()
        os._exit(0)
    deadline = time.monotonic() + FIRST_FIT_TIMEOUT
    while after_first_fit and count_fits() == initial_count and time.monotonic() < deadline:
        if os.waitpid(pid, os.WNOHANG)[0]:
            return False
        time.sleep(0.005)
    time.sleep(delay)
    os.kill(pid, signal.SIGKILL)
    was_running = os.waitpid(pid, 0)[1] == signal.SIGKILL
    return was_running and (count_fits() > initial_count or not after_first_fit)


run_study("--replicates", "1", "--out", f"{output_directory}-warm-up")
Path(log_path).write_text("")

# Short batches, slow writes and frequent merges, so that kills hit every kind of step.
mock.patch.object(batch, "_generate_rows", generate_logged_rows).start()
mock.patch.object(os, "fsync", fsync_slowly).start()
mock.patch.object(scheduler, "Batch", make_short_batch).start()
mock.patch.object(execution, "_MIN_FLUSH_INTERVAL", 0.02).start()
mock.patch.object(store, "_MAX_OWN_FILES", 3).start()
rng = random.Random(3)
fitting_kills = sum(
    interrupt_run(rng.uniform(0, 0.5), after_first_fit=True) for _ in range(FITTING_KILLS)
)

# Complete the study, and then kill reruns while they plan and replace the tables.
run_study()
start_time = time.monotonic()
run_study()
duration = time.monotonic() - start_time
rerun_kills = sum(
    interrupt_run(rng.uniform(0, duration), after_first_fit=False) for _ in range(RERUN_KILLS)
)
print(fitting_kills, rerun_kills, count_fits())
