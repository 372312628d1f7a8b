"""`askonce reply` and `control-result`, and a person's `comment`, `on-it`, `snooze` and `press`."""

from typing import Any, get_args

import click

from askonce.cli.common import ClientCommand, Duration, action_argument, choice, one_line, output
from askonce.cli.display import describe, local_time
from askonce.cli.shown import read_bytes
from askonce.client.clients import Client
from askonce.client.errors import api_error
from askonce.protocol.conversation import ControlResultStatus, UnavailableCode
from askonce.protocol.errors import Code


@click.command(cls=ClientCommand)
@action_argument
@click.argument("text")
@click.option("--question", "number", type=click.IntRange(1), help="Its number. [default: the oldest]")
@click.option("--unavailable", type=choice(*get_args(UnavailableCode)), help="TEXT says why you cannot.")
@click.pass_obj
def reply(
    client: Client, /, action_id: str, text: str, number: int | None, unavailable: UnavailableCode | None
) -> None:
    """Answer a reviewer's question. TEXT may be - for standard input.

    The Action's version, its votes and whoever waits for it are undisturbed.
    """
    question = None
    if number:
        question = next(
            (one for one in client.get(action_id).pending_questions if one.number == number), None
        )
        if question is None:
            raise api_error(Code.INVALID_STATE, f"Question {number} is not waiting for an answer.")
    action = client.reply(question or action_id, _given(text), unavailable=unavailable)
    output(action, lambda: f"Sent: {action.review_url}")


@click.command("control-result", cls=ClientCommand)
@click.argument("control_request_id", metavar="PRESS")
@click.argument("status", type=choice(*get_args(ControlResultStatus)))
@click.option("--message", help="For whoever pressed it.")
@click.option("--reason-code", metavar="CODE", help="A short name for the cause.")
@click.pass_obj
def control_result(
    client: Client, /, control_request_id: str, status: ControlResultStatus, **said: Any
) -> None:
    """Say what came of a pressed control. PRESS is the webhook's `control_request_id`."""
    pressed = client.report_control(control_request_id, status, **said)
    output(pressed, lambda: one_line(f"{pressed.control_label}: {pressed.status}."))


@click.command(cls=ClientCommand)
@action_argument
@click.argument("text")
@click.option("--ask-source", is_flag=True, help="Put it to the Source, as a question.")
@click.pass_obj
def comment(client: Client, /, action_id: str, text: str, ask_source: bool) -> None:
    """Comment on an Action, with a person's token. TEXT may be - for standard input."""
    action = (client.ask_source if ask_source else client.comment)(action_id, _given(text))
    output(action, lambda: f"Sent: {action.review_url}")


@click.command("on-it", cls=ClientCommand)
@action_argument
@click.option("--off", is_flag=True, help="Take it back.")
@click.pass_obj
def on_it(client: Client, /, action_id: str, off: bool) -> None:
    """Tell the other reviewers "I'm on it"."""
    action = client.on_it(action_id, not off)
    output(action, lambda: f"You are {'off' if off else 'on'} {action.id}.")


@click.command(cls=ClientCommand)
@action_argument
@click.argument("duration", type=Duration(), required=False)
@click.option("--end", is_flag=True, help="Put it back now.")
@click.pass_obj
def snooze(client: Client, /, action_id: str, duration: float | None, end: bool) -> None:
    """Take an Action off your own list and notifications, for a DURATION such as 4h."""
    if end == (duration is not None):
        raise click.UsageError("Give a DURATION, or else --end.")
    until = (action := client.snooze(action_id, duration)).snoozed_until
    output(action, lambda: f"Snoozed until {local_time(until)}." if until else "It is back on your list.")


@click.command(cls=ClientCommand)
@action_argument
@click.argument("key")
@click.option("--yes", is_flag=True, help="Do not show the Action and ask first.")
@click.pass_obj
def press(client: Client, /, action_id: str, key: str, yes: bool) -> None:
    """Press an Action's control, with a person's token. `askonce get` shows the result."""
    action = client.get(action_id)
    labels = {one.key: one.label for one in action.controls if one.kind == "callback"}
    if key not in labels:
        raise click.UsageError(one_line(f"The controls of {action.id} are: {', '.join(labels) or 'none'}."))
    if not yes:
        click.echo(describe(action, client) + "\n", err=True)
        click.confirm(one_line(f"Press {labels[key]}?"), abort=True, err=True)
    pressed = client.press(action, key)
    output(pressed, lambda: one_line(f"Pressed {pressed.control_label}: {action.review_url}"))


def _given(text: str) -> str:
    if text != "-":
        return text
    try:
        return read_bytes(text).decode("utf-8-sig").rstrip()
    except UnicodeDecodeError:
        raise click.UsageError("Standard input is not UTF-8 text.") from None
