"""The admin commands for groups and stand-ins."""

from datetime import UTC, date, datetime, timedelta

import click

from askonce.cli.admin.running import build, json_option, operate, show, table, warn
from askonce.protocol.groups import Absence, AddGroup, ChangeGroup, Group, LeavingQuery, NameStandIn
from askonce.server.features.absences import operations as absences
from askonce.server.features.accounts.rules.people import split_names
from askonce.server.features.groups import operations as groups

_follows_option = click.option(
    "--follows",
    metavar="VALUE",
    help="Its members are whoever has this in the sign-in provider's groups claim.",
)


@click.command("add-group")
@click.argument("name")
@click.argument("members", nargs=-1, metavar="[EMAIL]...")
@_follows_option
@json_option
def add_group(name: str, members: tuple[str, ...], follows: str | None, as_json: bool) -> None:
    """Add a group, which is then named as group:NAME."""
    body = build(AddGroup, name=name, members=_names(members), follows=follows)
    group = operate(groups.add, body).read(Group)
    show(as_json, group, _groups([group]))


@click.command()
@json_option
def list_groups(as_json: bool) -> None:
    """List the groups and their members."""
    found = operate(groups.list_all).data
    show(as_json, found, _groups(found))


@click.command("update-group")
@click.argument("name")
@click.option("--add", metavar="EMAIL", multiple=True, help="A new member. Repeat it for several.")
@click.option("--remove", metavar="EMAIL", multiple=True, help="A member who leaves. Repeat it for several.")
@_follows_option
@click.option("--stop-following", is_flag=True, help="Keep its members, and edit them by hand from now on.")
@json_option
def update_group(
    name: str,
    add: tuple[str, ...],
    remove: tuple[str, ...],
    follows: str | None,
    stop_following: bool,
    as_json: bool,
) -> None:
    """Add and remove members. It first names the Actions that this would strand."""
    body = build(ChangeGroup, add=_names(add), remove=_names(remove), follows=follows)
    if stop_following:
        if follows:
            raise click.UsageError("Give --follows or --stop-following, not both.")
        body.follows = None
    if body.remove or follows:
        query = LeavingQuery(",".join(body.remove), ",".join(body.add), follows or "")
        warn(operate(groups.foresee_departure, name, query).warnings)
    group = operate(groups.change, name, body).read(Group)
    show(as_json, group, _groups([group]))


@click.command("remove-group")
@click.argument("name")
@json_option
def remove_group(name: str, as_json: bool) -> None:
    """Remove a group. It first names the Actions that this would strand."""
    warn(operate(groups.foresee_departure, name, LeavingQuery()).warnings)
    group = operate(groups.remove, name).read(Group)
    show(as_json, group, f"Removed group:{group.name}.")


@click.command()
@click.argument("email")
@click.argument("stand_in")
@click.option(
    "--from", "start", metavar="TIME", help="A date or time, in UTC unless it says.  [default: now]"
)
@click.option("--until", "end", metavar="TIME", required=True, help="The same. A date includes that day.")
@json_option
def set_stand_in(email: str, stand_in: str, start: str | None, end: str, as_json: bool) -> None:
    """Let STAND_IN decide in EMAIL's place for a while."""
    span = {"starts_at": _moment("--from", start) if start else None, "ends_at": _moment("--until", end, 1)}
    absence = operate(absences.name_for, email, build(NameStandIn, stand_in=stand_in, **span)).read(Absence)
    show(as_json, absence, _absences([absence]))


@click.command()
@json_option
def list_stand_ins(as_json: bool) -> None:
    """List who stands in for whom, now or later."""
    found = operate(absences.list_visible).data
    show(as_json, found, _absences(found))


@click.command()
@click.argument("email")
@json_option
def end_stand_in(email: str, as_json: bool) -> None:
    """End a person's absence now."""
    absence = operate(absences.end_for, email).read(Absence)
    show(as_json, absence, f"{absence.stand_in.email} no longer stands in for {absence.person.email}.")


def _names(given: tuple[str, ...]) -> list[str]:
    return split_names(",".join(given))


def _moment(option: str, text: str, days_after_a_date: int = 0) -> str:
    try:
        moment = datetime.fromisoformat(text := text.strip())
        moment += timedelta(days_after_a_date * (len(text) <= len(str(date.max))))
    except (ValueError, OverflowError):
        raise click.BadParameter(
            "give one such as 2027-01-31 or 2027-01-31T09:00Z.", param_hint=option
        ) from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).isoformat()


def _groups(found: list[Group]) -> str:
    rows = [
        (
            f"group:{one.name}",
            f"{one.eligible_count} of {len(one.members)}",
            ", ".join(member.email for member in one.members) or None,
            one.follows,
        )
        for one in found
    ]
    return table([("GROUP", "MAY DECIDE", "MEMBERS", "FOLLOWS"), *rows])


def _absences(found: list[Absence]) -> str:
    rows = [(one.person.email, one.stand_in.email, one.starts_at, one.ends_at) for one in found]
    return table([("AWAY", "STAND-IN", "FROM", "UNTIL"), *rows])
