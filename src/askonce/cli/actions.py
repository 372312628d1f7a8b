"""`askonce get`, `list`, `cancel` and `outcome`."""

from typing import Any, get_args

import click
import msgspec

from askonce.cli.common import ClientCommand, action_argument, choice, output, pin_option, tell
from askonce.cli.display import describe, history, table
from askonce.client.clients import Client
from askonce.client.errors import api_error
from askonce.protocol.errors import Code
from askonce.protocol.fields import Environment, ExecutionState, OutcomeStatus, Priority, Status
from askonce.protocol.responses import Action

_PAGE_SIZE = 100


@click.command(cls=ClientCommand)
@action_argument
@click.option("--events", "with_events", is_flag=True, help="Also show its history.")
@click.pass_obj
def get(client: Client, /, action_id: str, with_events: bool) -> None:
    """Show an Action."""
    action = client.get(action_id)
    if with_events:
        events = client.events(action)
        both = msgspec.structs.asdict(action) | {"events": events}
        output(both, lambda: f"{describe(action)}\n\n{history(events)}")
    else:
        output(action, lambda: describe(action))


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
@action_argument
@click.option("--reason", default="", help="Why, for the people who were asked.")
@pin_option
@click.pass_obj
def cancel(client: Client, /, action_id: str, reason: str, content_fingerprint: str | None) -> None:
    """Withdraw an open question."""
    action = client.cancel(action_id, reason=reason, content_fingerprint=content_fingerprint)
    output(action, lambda: f"Cancelled {action.id}.")


@click.command(cls=ClientCommand)
@action_argument
@click.argument("status", type=choice(*get_args(OutcomeStatus)))
@click.option("--note", default="", help="What happened.")
@click.option("--reason-code", metavar="CODE", help="A short name for the cause.")
@click.option("--rollback", is_flag=True, help="The work was rolled back.")
@pin_option
@click.pass_obj
def outcome(
    client: Client, /, action_id: str, status: OutcomeStatus, content_fingerprint: str | None, **details: Any
) -> None:
    """Record what came of an approval. The first outcome is final.

    With a person's token, this settles a run whose outcome is unknown.
    """
    action = client.get(action_id)
    if content_fingerprint not in (None, action.content_fingerprint):
        raise api_error(Code.ACTION_CHANGED, f"{action.id} does not have that content; nothing is recorded.")
    recorded = client.report_outcome(action, status, **details)
    output(recorded, lambda: f"Recorded {recorded.status} for {recorded.action_id}.")
