import signal

import pytest

from nnsurv_sim.runner import workers
from nnsurv_sim.runner.signals import handle_stop_signals
from tests.studies import needs_posix


class InterruptedFinaliser:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)


def test_a_signal_that_arrives_in_a_finaliser_still_stops_the_run(harness, monkeypatch):
    run_batch, discarded = workers.run_batch, []

    def run_batch_and_finalise(batch):
        InterruptedFinaliser()
        return run_batch(batch)

    monkeypatch.setattr("sys.unraisablehook", lambda event: discarded.append(event.exc_type))
    monkeypatch.setattr(workers, "run_batch", run_batch_and_finalise)
    harness.run_study(harness.write_design(), status=130)
    assert discarded == [KeyboardInterrupt]
    assert 0 < harness.fit_count < 24


def test_an_interrupt_that_a_library_wraps_is_raised_again():
    def wrap_interrupt():
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt as interrupt:
            raise SystemError from interrupt

    with pytest.raises(KeyboardInterrupt), handle_stop_signals():
        wrap_interrupt()


@needs_posix
def test_a_hangup_stays_ignored_under_nohup():
    previous_handler = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with handle_stop_signals():
            assert signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
    finally:
        signal.signal(signal.SIGHUP, previous_handler)
