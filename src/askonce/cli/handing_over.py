"""`askonce reassign` and `stand-in`."""

from datetime import UTC, datetime, timedelta
from typing import Any

import click

from askonce.cli.by_key import action_of, action_or_key, look_up
from askonce.cli.common import ClientCommand, Duration, one_line, output, tell
from askonce.cli.display import local_time
from askonce.client.clients import Client
from askonce.protocol.groups import Absence

_LONGEST = timedelta(days=366)


@click.command(cls=ClientCommand)
@action_or_key
@click.option("--to", metavar="WHO", required=True, multiple=True, help="An email address, or group:NAME.")
@click.option("--reason", default="", help="Why, for the people who get it.")
@click.pass_obj
def reassign(client: Client, /, to: tuple[str, ...], reason: str, **name: Any) -> None:
    """Pass an open question to other people, with a person's token."""
    action = client.reassign(action_of(look_up(client, **name)), to, reason=reason)
    names = ", ".join(one.email for one in action.reassigned_to)
    output(action, lambda: one_line(f"{action.id} is now with {names}."))


@click.command("stand-in", cls=ClientCommand)
@click.argument("email", required=False)
@click.option("--for", "seconds", type=Duration(), help="How long you are away, such as 14d.")
@click.option("--starts-in", type=Duration(), help="How long until you leave. [default: now]")
@click.option("--end", is_flag=True, help="You are back.")
@click.pass_obj
def stand_in(
    client: Client, /, email: str | None, seconds: float | None, starts_in: float | None, end: bool
) -> None:
    """Name who decides while you are away, with a person's token.

    With no arguments, list your absence and those in which you stand in.
    """
    is_naming = (email, seconds, starts_in) != (None, None, None)
    if is_naming and (end or not email or seconds is None):
        raise click.UsageError("Give an EMAIL and --for, or else --end.")
    if end:
        ended = client.end_stand_in()
        output(ended, lambda: one_line(f"{ended.stand_in.email} no longer stands in for you."))
    elif email and seconds is not None:
        if (starts_in or 0) + seconds > _LONGEST.total_seconds():
            raise click.UsageError("An absence must end within a year.")
        starts_at = datetime.now(UTC) + timedelta(seconds=starts_in or 0)
        ends_at = starts_at + timedelta(seconds=seconds)
        named = client.name_stand_in(email, starts_at=starts_at if starts_in else None, ends_at=ends_at)
        output(named, lambda: _line(named))
    else:
        found = client.absences()
        output(found, lambda: "\n".join(map(_line, found)))
        if not found:
            tell("Nobody is away.")


def _line(absence: Absence) -> str:
    return one_line(
        f"{absence.stand_in.email} stands in for {absence.person.email} "
        f"from {local_time(absence.starts_at)} until {local_time(absence.ends_at)}."
    )
