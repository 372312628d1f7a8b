"""`askonce run`: a command under a Watch."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, cast

import click

from askonce.cli.child import run_child
from askonce.cli.common import choice, tell, warnings_shown
from askonce.cli.runnable import require_runnable
from askonce.cli.tee import Tee
from askonce.cli.watches import watch_options
from askonce.client.clients import Client
from askonce.client.errors import ConfigurationError
from askonce.client.watches import WatchFields
from askonce.protocol.watches import last_output

_CAPTURED = {"all": (1, 2), "stderr": (2,), "none": ()}
_CANNOT_START = 127
_START_SECONDS = 2


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--watch", "name", metavar="NAME", required=True, help="The Watch, which is made if need be.")
@watch_options("this machine's")
@click.option(
    "--capture",
    type=choice(*_CAPTURED),
    default="all",
    help="The output whose last 10 KB are sent. [default: all]",
)
@click.option("--url", metavar="URL", help="The server. [default: $ASKONCE_URL]")
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def run(name: str, capture: str, url: str | None, command: Sequence[str], **fields: Any) -> None:
    """Run COMMAND, and report its start, its end and its output to a Watch.

    Its output, signals and exit code pass through. It runs even if the server is away.
    """
    try:
        client = Client(url)
    except ConfigurationError as error:
        tell(f"Warning: This run of {name} is not reported. {error}")
        sys.exit(_execute(command, ())[0])
    with client, warnings_shown():
        watched = client.watch(name, **cast(WatchFields, fields))
        starting = _in_background(lambda: watched.start(holds_up_the_job=False))
        exit_code, output = _execute(command, _CAPTURED[capture])
        with suppress(KeyboardInterrupt):
            starting.join(_START_SECONDS)
            watched.end(exit_code, output)
    sys.exit(exit_code)


def _execute(command: Sequence[str], captured: Sequence[int]) -> tuple[int, str]:
    tee, problem = Tee(captured), ""
    copying = _in_background(tee.copy)
    try:
        require_runnable(command[0])
        exit_code = run_child(
            command, dict(os.environ), stdout_to_stderr=False, outputs=tee.outputs
        ).exit_code
    except (click.UsageError, OSError) as error:
        exit_code, problem = _CANNOT_START, str(error)
    tee.finish()
    copying.join()
    if tee.fault:  # The command cannot know, and may take a dump that is cut short for whole.
        exit_code, problem = (
            exit_code or 1,
            f"The command's output could not be written: {tee.fault.strerror}.",
        )
    if problem:
        with suppress(OSError):
            tell(f"Error: {problem}")
    return exit_code, "\n".join(filter(None, [last_output(tee.tail), problem]))


def _in_background(work: Callable[[], object]) -> threading.Thread:
    """The thread takes no signals, so that all of them reach `run_child`."""
    thread = threading.Thread(target=work, daemon=True)
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    thread.start()
    signal.pthread_sigmask(signal.SIG_SETMASK, before)
    return thread
