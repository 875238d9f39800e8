import logging
import time

from nnsurv_sim.core.clock import get_cpu_time
from nnsurv_sim.kernels.compiler import kernel
from nnsurv_sim.runner.batch import open_progress_log, read_progress_log
from nnsurv_sim.runner.compile_events import announce_compilation


def make_kernel(module="nnsurv_sim.test_kernel"):
    def double(x):
        return 2 * x

    double.__module__ = module
    return kernel(vector_math=False)(double)


def test_compilation_is_announced_once_and_excluded_from_cpu_time(caplog):
    announce_compilation.cache_clear()
    double = make_kernel()
    with caplog.at_level(logging.INFO, "nnsurv_sim"):
        fit_time, thread_time = get_cpu_time(), time.thread_time()
        assert (double(1), double(0.5)) == (2, 1)
        fit_time, thread_time = get_cpu_time() - fit_time, time.thread_time() - thread_time
    assert caplog.text.count("Compiling") == 1
    assert fit_time < thread_time / 2


def test_only_builtin_compilation_is_excluded_from_the_fit_timeout(tmp_path):
    path = tmp_path / "progress"
    with open_progress_log(path) as log_row:
        log_row({"key": "first"})
        time.sleep(0.5)
        make_kernel("a_plug_in")(1)
        before = read_progress_log(path)
        compile_start_time = time.time()
        make_kernel()(1)
        after = read_progress_log(path)
    assert before.rows == after.rows == [{"key": "first"}]
    assert (before.has_compiled, after.has_compiled) == (False, True)
    assert before.current_fit_seconds >= 0.5
    assert after.current_fit_seconds < time.time() - compile_start_time
