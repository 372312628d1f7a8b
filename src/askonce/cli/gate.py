"""`askonce gate`: run a command once, after a person approves it."""

import json
import os
import shlex
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NoReturn, cast

import click

from askonce.cli.common import Duration, reviewer_keys_option, tell, wants_json
from askonce.cli.question import question_fields, question_options, timeout_option
from askonce.cli.runnable import require_real_run, require_runnable
from askonce.cli.shown import Shown
from askonce.cli.stopping import stop_if_told
from askonce.cli.surroundings import Surroundings
from askonce.cli.waiting import OUR_EXIT_CODES, WaitingCommand, WaitingLine, finish, stop
from askonce.client.clients import Client
from askonce.client.errors import AskonceError, DoNotRun
from askonce.client.fields import GateFields, Json
from askonce.client.gate_steps import Approval, CutShort
from askonce.client.retry import Retry
from askonce.client.verdicts import decider, do_not_run
from askonce.protocol.responses import Action, GateStatus


class _Failed(Exception):
    """Leaves the gate's block so that it reports a failure. Its argument is the exit code."""


class _Interrupted(CutShort):
    """Leaves the gate's block so that it reports nothing. Its argument is the exit code."""


class _GateCommand(WaitingCommand):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["after_dashes"] = tuple(args[args.index("--") + 1 :]) if "--" in args else ()
        return super().parse_args(ctx, args)


@click.command(cls=_GateCommand)
@click.option("--key", required=True, metavar="KEY", help="Names the piece of work, which runs once.")
@timeout_option
@question_options
@click.option("--sequence", type=click.IntRange(0), help="With --dedupe-key: the higher is the later.")
@click.option(
    "--editable",
    metavar="NAME",
    multiple=True,
    help="A reviewer may change this subject, which fills {NAME}.",
)
@click.option(
    "--may-change",
    metavar="PATH",
    type=click.Path(),
    multiple=True,
    help="Files of the command's that may differ when it runs: a path or pattern. Or . for its folder.",
)
@click.option("--attempt", type=click.IntRange(1), default=1, help="Ask afresh after a failure or a no.")
@click.option("--ask-only", is_flag=True, help="Ask and exit. The same line without this runs the command.")
@click.option("--cancel-on-signal", is_flag=True, help="If stopped while waiting, withdraw the question.")
@click.option("--lease", type=Duration(), default="60s", help="Silent this long, a run is outcome unknown.")
@click.option("--allow-test", is_flag=True, help="Accept a test key, which can approve its own questions.")
@reviewer_keys_option
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...", type=click.UNPROCESSED)
@click.pass_obj
def gate(client: Client, /, title: str, key: str, command: tuple[str, ...], **given: Any) -> None:
    """Run a command once, after a person approves it.

    Run again with the same key, it asks nobody again and the command does not run twice. The command line is
    part of what is approved, and so is every file that it names, shows or pins. The question expires in
    7 days, unless --expires-in says otherwise.

    \b
    Exit codes:
      0    done, now or on an earlier run; with --ask-only, asked
      120  rejected
      121  closed with no person's answer, revoked, or lapsed
      122  superseded
      123  running elsewhere, outcome unknown, or failed earlier
      124  still waiting at --timeout
      125  could not ask, a file or the folder has changed since, or the approval is not proven
    Any other is the command's own; its 120 to 125 become 1.
    """
    _check_command(command)
    shown = Shown(client, given["timeout"])
    surroundings = Surroundings(key, command, given["may_change"])
    fields = _fields(command, shown, given)
    fields["metadata"] = {**(fields.get("metadata") or {}), **surroundings.metadata()}
    if client.reviewer_keys:
        fields["subject"] = _joined(fields["subject"] or {}, surroundings.to_sign())

    def on_wait(action: Action) -> None:
        if not line.has_begun:  # So that nobody waits for an approval that cannot be used.
            surroundings.require_as_asked(action)
        line(action)

    def before_claim(action: Action) -> None:
        surroundings.require_as_asked(action, read_again=True)
        shown.require_unchanged()
        stop_if_told()

    try:
        if given["ask_only"]:
            _tell_how_it_stands(client.request(title, key=key, **fields), surroundings)
        with ExitStack() as held:
            with _leaving(client, key, given), WaitingLine() as line:
                fields |= {"on_wait": on_wait, "on_question": line.question, "before_claim": before_claim}
                approval = held.enter_context(client.gate(title, key=key, **fields))
                approval.is_released = True  # If we are stopped before the command starts.
            _run(command, approval, shown)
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
    if os.name != "posix":
        raise click.UsageError("`askonce gate` needs Linux, macOS or WSL. The SDK's gate runs anywhere.")
    if command != click.get_current_context().meta["after_dashes"]:
        raise click.UsageError("Give one quoted title, then options, then --, then the command.")
    require_runnable(command[0])
    require_real_run()


def _fields(command: tuple[str, ...], shown: Shown, given: dict[str, Any]) -> GateFields:
    if given["sequence"] is not None and not given["dedupe_key"]:
        raise click.UsageError("--sequence orders the gates that share a --dedupe-key; give that too.")
    fields = cast(GateFields, question_fields(given, shown))
    subject = fields.get("subject") or {}
    if "command" in subject:
        raise click.UsageError("--subject cannot be named 'command': that is the command line.")
    for name in given["editable"]:
        if name not in subject or _slot(name) not in command[1:]:
            raise click.UsageError(
                f"--editable {name} needs a --subject of that name, and {_slot(name)} as one of the "
                "command's arguments, for its value to fill."
            )
    fields["editable"] = given["editable"]
    fields["subject"] = {**subject, "command": shlex.join(command)}
    fields |= {
        "timeout": shown.timeout,
        "sequence": given["sequence"],
        "attempt": given["attempt"],
        "allow_test": given["allow_test"],
        "lease_seconds": round(given["lease"]),
    }
    return fields


def _joined(subject: Json, ours: Json) -> Json:
    if taken := subject.keys() & ours.keys():
        raise click.UsageError(f"With reviewers' keys, --subject cannot be named {min(taken)!r}.")
    return {**subject, **ours}


def _tell_how_it_stands(status: GateStatus, surroundings: Surroundings) -> NoReturn:
    if status.action and status.state in ("pending", "approved"):
        surroundings.require_as_asked(status.action)
        finish("asked", 0, status.message, status.action, text=status.action.id)
    raise do_not_run(status.state, status.message, status.action)


@contextmanager
def _leaving(client: Client, key: str, given: dict[str, Any]) -> Iterator[None]:
    """`--cancel-on-signal`. It is quick about it, since a runner kills a cancelled job within seconds."""
    try:
        yield
    except (KeyboardInterrupt, SystemExit):
        if given["cancel_on_signal"]:
            with suppress(AskonceError), Client(client.url, timeout=2, retry=Retry(attempts=2)) as hasty:
                if action := hasty.status(key, attempt=given["attempt"]).action:
                    left = hasty.cancel(action, abandon=True, reason="The job that asked was stopped.")
                    if left.state == "abandoned":
                        tell("The question is withdrawn. The next run asks again.")
        raise


def _run(command: tuple[str, ...], approval: Approval, shown: Shown) -> None:
    from askonce.cli.child import run_child  # It cannot be imported on Windows, where --help must work.

    values = {_slot(name): approval.subject[name] for name in approval.action.editable}
    command = (command[0], *(_as_argument(values.get(word, word)) for word in command[1:]))
    signers = ", ".join(approval.signed_by)
    by = f"Approved and signed by {signers}" if signers else f"Approved by {decider(approval.action)}"
    tell(f"{by}. Running: {shlex.join(command)}")
    # The key could ask and cancel in the Source's name, and a command may well print its environment.
    environment = {name: value for name, value in os.environ.items() if name != "ASKONCE_KEY"}
    environment |= {
        "ASKONCE_ACTION_ID": approval.action.id,
        "ASKONCE_DOWNSTREAM_KEY": approval.downstream_key,
    }
    approval.is_released = False
    try:
        ending = run_child(command, environment, stdout_to_stderr=wants_json(), stdin=shown.stdin)
        exit_code, interrupted_by = ending.exit_code, ending.interrupted_by
    except OSError as error:
        tell(f"{command[0]} could not be started: {error.strerror}.")
        exit_code, interrupted_by = 126, None
    if interrupted_by:
        raise _Interrupted(exit_code)
    if exit_code:
        approval.reason_code = f"exit_{exit_code}"
        raise _Failed(exit_code)


def _slot(name: str) -> str:
    """Only a whole argument is filled, so that a value never becomes part of a script."""
    return f"{{{name}}}"


def _as_argument(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _as_ours(exit_code: int) -> int:
    return 1 if exit_code in OUR_EXIT_CODES else exit_code
