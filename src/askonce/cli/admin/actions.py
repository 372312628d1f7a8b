"""The admin commands for open Actions."""

from collections.abc import Callable
from typing import Any

import click

from askonce.cli.admin.running import build, json_option, operate, show, table
from askonce.protocol.backlog import Backlog, Cancellation, CancelMany, Selection
from askonce.protocol.requests import Reassign
from askonce.protocol.responses import Action
from askonce.protocol.text import defuse
from askonce.server.features.accounts.rules.people import split_names
from askonce.server.features.actions.operations import actions
from askonce.server.features.inbox.backlog import operations as backlog

_OPTIONS = (
    click.option("--source", "source_id", metavar="SOURCE", help="Only this Source's."),
    click.option("--search", metavar="WORDS", help="Words of a title or key, or an Action's id."),
    click.option("--stranded", is_flag=True, help="Only those that nobody can approve."),
    click.option("--asked-before", metavar="TIME", help="A time such as 2027-01-31T09:00:00Z."),
    click.option(
        "--test", "environment", flag_value="test", default="live", help="Test Actions, not live ones."
    ),
)


def _filters(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@click.command()
@_filters
@json_option
def list_open(as_json: bool, **filters: Any) -> None:
    """Count open Actions, and list the newest."""
    found = operate(backlog.count_open, build(Selection, **filters))
    show(as_json, found, _described(found))


@click.command()
@_filters
@click.option("--reason", help="What their Sources and reviewers are told.")
@click.option("--yes", is_flag=True, help="Do not ask first.")
@json_option
def cancel_actions(yes: bool, as_json: bool, **given: Any) -> None:
    """Cancel the open Actions that pass the filters."""
    body = build(CancelMany, **given)
    if not yes and (found := operate(backlog.count_open, body)).count:
        click.echo(defuse(_described(found)), err=True)
        click.confirm("Cancel them all? This cannot be undone.", abort=True, err=True)
        body.asked_before = found.asked_before
    done = operate(backlog.cancel_many, body).read(Cancellation)
    show(as_json, done, f"Cancelled {done.count:,}.")


@click.command()
@click.argument("action_id")
@click.argument("to", nargs=-1, required=True, metavar="EMAIL_OR_GROUP...")
@click.option("--reason", help="For the Action's history.")
@json_option
def reassign(action_id: str, to: tuple[str, ...], reason: str | None, as_json: bool) -> None:
    """Pass an open Action to other people, within its Source's policy or its rule."""
    body = build(Reassign, to=split_names(",".join(to)), reason=reason)
    action = operate(actions.reassign, action_id, body).read(Action)
    show(as_json, action, f"It is now for {', '.join(body.to)}.")


def _described(found: Backlog) -> str:
    rows = [(one.id, one.title[:60], one.stranded) for one in found.first]
    listed = table([("ID", "TITLE", "STRANDED"), *rows]) + "\n" if rows else ""
    return f"{listed}{found.count:,} in all."
