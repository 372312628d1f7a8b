"""`askonce run`: a command under a Watch."""

import errno
import os
import shutil
import signal
import sys
import threading
from collections.abc import Sequence
from typing import Any, NoReturn, cast

import click

from askonce.cli.child import run_child
from askonce.cli.common import choice, tell, warnings_shown
from askonce.cli.runnable import require_runnable
from askonce.cli.tee import Tee
from askonce.cli.watches import watch_options
from askonce.client.clients import Client
from askonce.client.threads import in_background
from askonce.client.watches import WatchFields
from askonce.protocol.watches import last_output

_CAPTURED = {"all": (1, 2), "stderr": (2,), "none": ()}
#: A shell's loop and systemd tell death by one of these from an exit code. None of them dumps core.
_ENDS_US_TOO = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_CANNOT_START = 127
_START_SECONDS = 2


class _ForgivingCommand(click.Command):
    """A bad value for a Watch's setting stops no job. It is left out, and an incident says so."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, list(args))
        except click.BadParameter as error:
            ctx.resilient_parsing, ctx.params = True, {}
            rest = super().parse_args(ctx, args)
            if not (ctx.params["name"] and ctx.params["command"]):
                raise
            ctx.params |= {"capture": ctx.params["capture"] or "none", "refusal": error.format_message()}
            return rest


@click.command(cls=_ForgivingCommand, context_settings={"allow_interspersed_args": False})
@click.option("--watch", "name", metavar="NAME", required=True, help="The Watch, which is made if need be.")
@watch_options("this machine's")
@click.option(
    "--capture",
    type=choice(*_CAPTURED),
    help="The output whose last 10 KB are sent. [default: stderr, or all if both go to one place]",
)
@click.option("--url", metavar="URL", help="The server. [default: $ASKONCE_URL]")
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def run(
    name: str, capture: str | None, url: str | None, command: Sequence[str], refusal: str = "", **fields: Any
) -> None:
    """Run COMMAND, and report its start, its end and its output to a Watch.

    Its output, signals and exit code pass through. It runs even if the server is away.
    """
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:  # Or a socket would take a closed one's place.
        os.set_inheritable(spare, True)
    os.close(spare)
    try:
        client = Client(url)
    except Exception as error:  # Whatever ails us, such as a bad proxy setting, the job must run.
        _say(f"Warning: This run of {name} is not reported. {error}")
        _end_as(_execute(command, ())[0])
    with client, warnings_shown():
        watched = client.watch(name, **cast(WatchFields, fields))
        has_ended = threading.Event()
        starting = in_background(lambda: watched.keep_starting(has_ended), "watch")
        status, output = _execute(command, _CAPTURED[capture or _default_capture()])
        try:
            has_ended.set()
            starting.join(_START_SECONDS)
            watched.end(_exit_code(status), output, refusal)
        except (Exception, KeyboardInterrupt) as error:
            _say(f"Warning: This run of {name} may not have been reported. {error}")
    _end_as(status)


def _default_capture() -> str:
    """Output that goes to a file or a pipe of its own may be the job's product, such as a dump."""
    return "all" if os.path.sameopenfile(1, 2) else "stderr"


def _execute(command: Sequence[str], captured: Sequence[int]) -> tuple[int, str]:
    """The exit code, or minus the signal that killed the command; and the end of its output."""
    tee, problem = Tee(captured), ""
    copying = in_background(tee.copy, "tee")
    try:
        status = _run(command, tee)
    except OSError as error:
        status, problem = _CANNOT_START, _why_not(command[0], error)
    tee.finish()
    copying.join()
    if tee.fault:  # The command cannot know, and may take a dump that is cut short for whole.
        status, problem = status or 1, f"The command's output could not be written: {tee.fault.strerror}."
    if problem:
        _say(f"Error: {problem}")
    return status, "\n".join(filter(None, [last_output(tee.tail), problem]))


def _run(command: Sequence[str], tee: Tee) -> int:
    try:
        return run_child(command, dict(os.environ), stdout_to_stderr=False, outputs=tee.outputs).own_status
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    # A script with no #! line is the shell's, as it was for cron before we were put in front of it.
    return _run(["/bin/sh", "--", shutil.which(command[0]) or command[0], *command[1:]], tee)


def _why_not(program: str, error: OSError) -> str:
    try:
        require_runnable(program)
    except click.UsageError as cause:
        return str(cause)
    return str(error)


def _say(message: str) -> None:
    try:
        if sys.stderr:
            tell(message)
    except OSError:  # Nobody is reading. Python would try again as it exits, and give 120 as the exit code.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def _exit_code(status: int) -> int:
    return 128 - status if status < 0 else status


def _end_as(status: int) -> NoReturn:
    if -status in _ENDS_US_TOO:
        signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    sys.exit(_exit_code(status))
