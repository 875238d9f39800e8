"""The `nnsurv-sim` command line. Each command imports heavy libraries only when it runs."""

import atexit
import contextlib
import errno
import gc
import io
import logging
import os
import sys
from collections.abc import Iterator
from typing import Any

import click

from nnsurv_sim.cli import design_commands, model_commands, study_commands
from nnsurv_sim.core.errors import InputError
from nnsurv_sim.runner.environment import SINGLE_THREAD_ENVIRONMENT
from nnsurv_sim.runner.signals import handle_stop_signals

_RESUME_HINT = "Any finished fits are kept; run the same command again to go on."


class _CommandGroup(click.Group):
    """Convert input errors, interrupts and system errors to one message and an exit status."""

    def invoke(self, ctx: click.Context) -> Any:
        os.environ.update(SINGLE_THREAD_ENVIRONMENT)
        for stream in (sys.stdout, sys.stderr):  # Windows pipes cannot encode λ and β by default
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors="backslashreplace")
        atexit.register(gc.freeze)  # skips the garbage collection at exit, about 0.25 s
        try:
            with _log_to_stderr(), handle_stop_signals():
                return super().invoke(ctx)
        except InputError as error:
            message, exit_status = f"Error: {error}", 2
        except KeyboardInterrupt:
            message, exit_status = f"Stopped. {self._get_resume_hint(ctx)}", 130
        except MemoryError:
            message, exit_status = f"Error: out of memory. {self._get_resume_hint(ctx)}", 1
        except OSError as error:
            if error.errno == errno.EPIPE:  # as in `generate | head`; click exits silently
                raise
            cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
            message, exit_status = f"Error: {cause}. {self._get_resume_hint(ctx)}", 1
        with contextlib.suppress(OSError):  # after SIGHUP the terminal may be gone
            click.echo(message.strip(), err=True)
        sys.exit(exit_status)

    @staticmethod
    def _get_resume_hint(ctx: click.Context) -> str:
        return _RESUME_HINT if ctx.invoked_subcommand in ("run", "report", "size") else ""


@contextlib.contextmanager
def _log_to_stderr() -> Iterator[None]:
    logger, handler = logging.getLogger("nnsurv_sim"), logging.StreamHandler(sys.stderr)
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(logging.NOTSET)


@click.group(cls=_CommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="nnsurv-sim")
def main() -> None:
    """Monte Carlo studies of survival prediction: Cox regression against neural networks.

    Start with `nnsurv-sim init`, then `nnsurv-sim run configs/design3.yaml`.

    Exit status: 0 done; 1 incomplete, or a method failed throughout a scenario; 2 bad input;
    130 interrupted.
    """


for command in (*study_commands.COMMANDS, *design_commands.COMMANDS, *model_commands.COMMANDS):
    main.add_command(command)
