"""`askonce get`, `list`, `cancel`, `revoke` and `outcome`."""

from typing import Any, get_args

import click
import msgspec

from askonce.cli.by_key import action_of, action_or_key, look_up
from askonce.cli.common import ClientCommand, choice, one_line, output, pin_option, tell
from askonce.cli.display import describe, history, state, table
from askonce.client.clients import Client
from askonce.client.errors import api_error
from askonce.client.verdicts import require_one_asker
from askonce.protocol.errors import Code
from askonce.protocol.fields import Environment, ExecutionState, OutcomeStatus, Priority, Status
from askonce.protocol.responses import Action

_PAGE_SIZE = 100
_STATUS = choice(*get_args(OutcomeStatus))


@click.command(cls=ClientCommand)
@action_or_key
@click.option("--events", "with_events", is_flag=True, help="Also show its history.")
@click.pass_obj
def get(client: Client, /, with_events: bool, **name: Any) -> None:
    """Show an Action, or how a gate stands."""
    named = look_up(client, **name)
    found = client.get(named) if isinstance(named, str) else named
    action = found if isinstance(found, Action) else found.action
    events = client.events(action) if action and with_events else []

    def text() -> str:
        parts = [describe(action, client)] if action else []
        parts += [history(events)] if events else []
        return "\n\n".join(parts if isinstance(found, Action) else [*parts, one_line(found.message)])

    output(msgspec.structs.asdict(found) | {"events": events} if with_events else found, text)


@click.command("list", cls=ClientCommand)
@click.option("--status", type=choice(*get_args(Status)))
@click.option("--priority", type=choice(*get_args(Priority)))
@click.option("--execution", type=choice(*get_args(ExecutionState)))
@click.option("--dedupe-key", metavar="KEY")
@click.option("--search", metavar="TEXT", help="Part of a title or dedupe key.")
@click.option("--environment", type=choice(*get_args(Environment)), help="With a person's token only.")
@click.option("--limit", type=click.IntRange(1), default=50, show_default=True)
@click.pass_obj
def list_actions(client: Client, /, limit: int, **filters: Any) -> None:
    """List a Source's Actions, or a person's inbox."""
    actions: list[Action] = []
    cursor = None
    while len(actions) < limit:
        page = client.list(limit=min(_PAGE_SIZE, limit - len(actions)), cursor=cursor, **filters)
        actions += page.data
        if not (cursor := page.next_cursor):
            break
    output(actions, lambda: table(actions) if actions else "")
    if cursor or not actions:
        tell("There are more: raise --limit." if cursor else "No Actions.")


@click.command(cls=ClientCommand)
@action_or_key
@click.option("--reason", default="", help="Why, for the people who were asked.")
@pin_option
@click.pass_obj
def cancel(client: Client, /, reason: str, content_fingerprint: str | None, **name: Any) -> None:
    """Withdraw an open question."""
    named = action_of(look_up(client, **name))
    action = client.cancel(named, reason=reason, content_fingerprint=content_fingerprint)
    output(action, lambda: f"Cancelled {action.id}.")


@click.command(cls=ClientCommand)
@action_or_key
@click.option("--reason", default="", help="Why, for the history and for whoever tries to run it.")
@pin_option
@click.pass_obj
def revoke(client: Client, /, reason: str, content_fingerprint: str | None, **name: Any) -> None:
    """Take back an approval that nobody has acted on."""
    named = action_of(look_up(client, **name))
    action = client.revoke(named, reason=reason, content_fingerprint=content_fingerprint)
    output(action, lambda: f"{action.id} is {state(action)}, and cannot be run.")


@click.command(cls=ClientCommand)
@action_or_key
@click.argument("status", type=_STATUS, required=False, metavar=f"{{{'|'.join(get_args(OutcomeStatus))}}}")
@click.option("--note", default="", help="What happened.")
@click.option("--reason-code", metavar="CODE", help="A short name for the cause.")
@click.option("--rollback", is_flag=True, help="The work was rolled back.")
@pin_option
@click.pass_obj
def outcome(
    client: Client, /, status: OutcomeStatus | None, content_fingerprint: str | None, **name: Any
) -> None:
    """Record what came of an approval. The first outcome is final.

    With a person's token, this settles a run whose outcome is unknown.
    """
    details = {field: name.pop(field) for field in ("note", "reason_code", "rollback")}
    if status is None and name["key"] is not None and name["action_id"]:  # The only argument is the status.
        status, name["action_id"] = _STATUS(name["action_id"]), None
    if status is None:
        raise click.UsageError(f"Say what came of it: {' or '.join(get_args(OutcomeStatus))}.")
    named = action_of(look_up(client, **name))
    action = client.get(named) if isinstance(named, str) else named
    # A key, or a worker's claim, has said what was run.
    if isinstance(named, str) and content_fingerprint is None and not action.execution:
        require_one_asker(action)
    if content_fingerprint not in (None, action.content_fingerprint):
        raise api_error(Code.ACTION_CHANGED, f"{action.id} does not have that content; nothing is recorded.")
    recorded = client.report_outcome(action, status, **details)
    output(recorded, lambda: f"Recorded {recorded.status} for {recorded.action_id}.")
