"""`askonce gate`: run a command once, after a person approves it."""

import os
import shlex
import shutil
from contextlib import ExitStack
from typing import Any

import click

from askonce.cli.common import Duration, tell, wants_json
from askonce.cli.question import question_fields, question_options, timeout_option
from askonce.cli.waiting import OUR_EXIT_CODES, WaitingCommand, WaitingLine, finish, stop
from askonce.client.clients import Client
from askonce.client.errors import DoNotRun
from askonce.client.gate_steps import Approval
from askonce.client.verdicts import decider


class _Failed(Exception):
    """Leaves the gate's block so that it reports a failure. Its argument is the exit code."""


class _Interrupted(BaseException):
    """Leaves the gate's block so that it reports nothing. Its argument is the exit code."""


class _GateCommand(WaitingCommand):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["after_dashes"] = tuple(args[args.index("--") + 1 :]) if "--" in args else ()
        return super().parse_args(ctx, args)


@click.command(cls=_GateCommand)
@click.option("--key", required=True, metavar="KEY", help="Names the piece of work, which runs once.")
@timeout_option
@question_options
@click.option("--attempt", type=click.IntRange(1), default=1, help="Ask afresh after a failure or a no.")
@click.option("--lease", type=Duration(), default="60s", help="Silent this long, a run is outcome unknown.")
@click.option("--allow-test", is_flag=True, help="Accept a test key, which can approve its own questions.")
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...", type=click.UNPROCESSED)
@click.pass_obj
def gate(client: Client, /, title: str, key: str, command: tuple[str, ...], **given: Any) -> None:
    """Run a command once, after a person approves it.

    Run again with the same key, it asks nobody again and the command does not run twice. The command line is
    part of what is approved. The question expires in 7 days, unless --expires-in says otherwise.

    \b
    Exit codes:
      0    done, now or on an earlier run
      120  rejected
      121  closed with no person's answer
      122  superseded
      123  running elsewhere, outcome unknown, or failed earlier
      124  still open at --timeout
      125  could not ask, or did not understand the answer
    Any other is the command's own; its 120 to 125 become 1.
    """
    _check_command(command)
    fields = question_fields(given)
    subject = fields.get("subject") or {}
    if "command" in subject:
        raise click.UsageError("--subject cannot be named 'command': that is the command line.")
    fields["subject"] = {**subject, "command": shlex.join(command)}
    try:
        with ExitStack() as held:
            with WaitingLine() as line:
                approval = held.enter_context(
                    client.gate(
                        title,
                        key=key,
                        timeout=given["timeout"],
                        attempt=given["attempt"],
                        allow_test=given["allow_test"],
                        lease_seconds=round(given["lease"]),
                        on_wait=line,
                        **fields,
                    )
                )
            _run(command, approval)
    except DoNotRun as verdict:
        stop(verdict)
    except _Failed as failure:
        code = failure.args[0]
        finish("failed", _as_ours(code), f"The command failed with exit code {code}.", approval.action)
    except _Interrupted as interruption:
        message = (
            f"Interrupted, so the outcome is unknown. Record what happened at {approval.action.review_url}"
        )
        finish("interrupted", _as_ours(interruption.args[0]), message, approval.action)
    finish("done", 0, "Done.", approval.action)


def _check_command(command: tuple[str, ...]) -> None:
    """Found out before anybody is asked, so that no approval is spent on a typing mistake."""
    if os.name != "posix":
        raise click.UsageError("`askonce gate` needs Linux, macOS or WSL. The SDK's gate runs anywhere.")
    if command != click.get_current_context().meta["after_dashes"]:
        raise click.UsageError("Give one quoted title, then options, then --, then the command.")
    if not shutil.which(command[0]):
        hint = " For a shell command line, use: -- sh -c '...'" if " " in command[0] else ""
        raise click.UsageError(f"{command[0]!r} is not found, or is not executable.{hint}")


def _run(command: tuple[str, ...], approval: Approval) -> None:
    from askonce.cli.child import run_child  # It cannot be imported on Windows, where --help must work.

    tell(f"Approved by {decider(approval.action)}. Running: {approval.subject['command']}")
    # The key could ask and cancel in the Source's name, and a command may well print its environment.
    environment = {name: value for name, value in os.environ.items() if name != "ASKONCE_KEY"}
    environment |= {
        "ASKONCE_ACTION_ID": approval.action.id,
        "ASKONCE_DOWNSTREAM_KEY": approval.downstream_key,
    }
    try:
        exit_code, interrupted_by = run_child(command, environment, stdout_to_stderr=wants_json())
    except OSError as error:
        tell(f"{command[0]} could not be started: {error.strerror}. Does it begin with a working #! line?")
        exit_code, interrupted_by = 126, None
    if interrupted_by:
        raise _Interrupted(exit_code)
    if exit_code:
        approval.reason_code = f"exit_{exit_code}"
        raise _Failed(exit_code)


def _as_ours(exit_code: int) -> int:
    return 1 if exit_code in OUR_EXIT_CODES else exit_code
