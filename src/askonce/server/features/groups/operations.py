"""Managing groups. A name may be given with or without `group:`, in any letter case."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from msgspec import UNSET
from msgspec.structs import replace

from askonce.db import Connection
from askonce.protocol.backlog import Departure
from askonce.protocol.errors import Code, Refusal, invalid
from askonce.protocol.groups import AddGroup, ChangeGroup, Group, LeavingQuery
from askonce.protocol.responses import Page
from askonce.protocol.text import reveal
from askonce.server.core import directory
from askonce.server.core.callers import ADMINS, AUDITORS, GROUP, Caller, Person, normal_name
from askonce.server.core.commit import Commit
from askonce.server.core.context import Context, allow
from askonce.server.core.replies import Reply
from askonce.server.features.accounts.operations.people import follow_up
from askonce.server.features.accounts.rules.claims import MOST_GROUPS, is_value
from askonce.server.features.accounts.rules.people import split_names
from askonce.server.features.accounts.store import people, vouching
from askonce.server.features.actions import foresight

_NAME = re.compile(r"[a-z0-9][a-z0-9._-]{0,59}")


@allow(AUDITORS)
async def list_all(context: Context[Caller]) -> Page[Group]:
    """List the groups, by name."""

    def read(db: Connection, caller: Caller) -> Page[Group]:
        everyone, followed = directory.people(db), directory.followed_groups(db)
        return Page([_view(group, everyone, followed.get(group)) for group in directory.groups(db)])

    return await context.read(read)


@allow(AUDITORS)
async def get(context: Context[Caller], name: str) -> Group:
    """Read who is in a group."""

    def read(db: Connection, caller: Caller) -> Group:
        group = _require(db, name)
        return _view(group, directory.people(db), directory.followed_groups(db).get(group))

    return await context.read(read)


@allow(ADMINS)
async def values_seen(context: Context[Caller]) -> list[tuple[str, int]]:
    """The values that the provider's groups claim has now, each with how many people hold it."""
    held = await context.read(lambda db, _: vouching.claim_values(db))
    return sorted(Counter(value for values in held.values() for value in values).items())


@allow(ADMINS)
async def add(context: Context[Caller], body: AddGroup) -> Reply[Group]:
    """Add a group, of the members that you name or of those that the sign-in provider does."""

    def run(commit: Commit, caller: Caller) -> Reply[Group]:
        if not _NAME.fullmatch((group := _in_full(body.name)).removeprefix(GROUP)):
            raise invalid("name", "must be up to 60 letters (a to z), digits, dots, hyphens or underscores.")
        if group in directory.groups(commit.db):
            raise Refusal(Code.ALREADY_EXISTS, f"There is already a {group}.", field="name")
        commit.db.execute("INSERT INTO reviewer_groups (name) VALUES (?)", group)
        joining = _find(body.members, "members", commit.people())
        if body.follows:
            if joining:
                raise invalid("members", "cannot be named for a group that follows the sign-in provider.")
            joining = _follow(commit, caller, group, body.follows)
        return Reply.of(_move(context, commit, caller, "group.created", group, joining, ()), 201)

    return await context.transact(run)


@allow(ADMINS)
async def change(context: Context[Caller], name: str, body: ChangeGroup) -> Reply[Group]:
    """Add and remove members, or have the sign-in provider name them.

    That holds at once, for open Actions and unspent approvals too.
    """

    def run(commit: Commit, caller: Caller) -> Reply[Group]:
        group, everyone = _require(commit.db, name), commit.people()
        joining, leaving = _find(body.add, "add", everyone), _find(body.remove, "remove", everyone)
        if joining & leaving:
            raise invalid("remove", "names someone who is also in `add`.")
        follows = directory.followed_groups(commit.db).get(group) if body.follows is UNSET else body.follows
        if follows and (joining or leaving):
            raise Refusal(
                Code.INVALID_STATE,
                f"{group} follows `{reveal(follows)}` at the sign-in provider, so change its members there. "
                "To edit it by hand, first have it stop following.",
            )
        if body.follows:
            joining = _follow(commit, caller, group, body.follows)
            leaving = {person.id for person in everyone} - joining
        elif body.follows is None:
            _save_follows(commit, caller, group, None)
        return Reply.of(_move(context, commit, caller, "group.updated", group, joining, leaving))

    return await context.transact(run)


@allow(ADMINS)
async def remove(context: Context[Caller], name: str) -> Reply[Group]:
    """Remove a group. A list that names it stays closed: the name then stands for nobody."""

    def run(commit: Commit, caller: Caller) -> Reply[Group]:
        group = _require(commit.db, name)
        commit.db.execute("DELETE FROM reviewer_groups WHERE name = ?", group)
        everyone = {person.id for person in commit.people()}
        return Reply.of(_move(context, commit, caller, "group.removed", group, (), everyone))

    return await context.transact(run)


@allow(ADMINS)
async def foresee_departure(context: Context[Caller], name: str, query: LeavingQuery) -> Departure:
    """Say what this change of members, or removing the whole group, would strand. It changes nothing."""

    def read(db: Connection, caller: Caller) -> Departure:
        group, everyone = _require(db, name), directory.people(db)
        leaving = _find(split_names(query.remove), "remove", everyone) or {one.id for one in everyone}
        joining = _find(split_names(query.add), "add", everyone) | _holders(db, query.follows.strip())
        return Departure(foresight.warnings(db, [_moved(one, group, joining, leaving) for one in everyone]))

    return await context.read(read)


def _follow(commit: Commit, caller: Caller, group: str, typed: str) -> set[str]:
    """Gives those whom the provider last said to have the value."""
    if commit.settings.provider is None:
        raise invalid("follows", "needs single sign-on, which is not set up on this server.")
    if not is_value(value := typed.strip()):
        raise invalid("follows", "must be one line, with no invisible characters.")
    _save_follows(commit, caller, group, value)
    return _holders(commit.db, value)


def _holders(db: Connection, value: str) -> set[str]:
    return {person_id for person_id, values in vouching.claim_values(db).items() if value in values}


def _save_follows(commit: Commit, caller: Caller, group: str, value: str | None) -> None:
    if (old := directory.followed_groups(commit.db).get(group)) != value:
        commit.db.execute("UPDATE reviewer_groups SET follows = ? WHERE name = ?", value, group)
        commit.log(caller, "group.follows_changed", {"group": group, "from": old, "to": value})


def _move(
    context: Context[Caller],
    commit: Commit,
    caller: Caller,
    kind: str,
    group: str,
    joining: Collection[str],
    leaving: Collection[str],
) -> Group:
    everyone = [_moved(person, group, joining, leaving) for person in commit.people()]
    changed = [new for old, new in zip(commit.people(), everyone, strict=True) if old != new]
    for person in changed:
        if len(person.groups) > MOST_GROUPS:
            raise invalid("members", f"{person.email} is already in {MOST_GROUPS} groups.")
        people.save_groups(commit.db, person)
    if changed or kind != "group.updated":
        added = [person.email for person in changed if group in person.groups]
        removed = [person.email for person in changed if group not in person.groups]
        commit.log(caller, kind, {"group": group, "added": added, "removed": removed})
        follow_up(context, commit)
    return _view(group, everyone, directory.followed_groups(commit.db).get(group))


def _moved(person: Person, group: str, joining: Collection[str], leaving: Collection[str]) -> Person:
    if person.id in joining:
        return replace(person, groups=tuple(sorted({*person.groups, group})))
    if person.id in leaving:
        return replace(person, groups=tuple(one for one in person.groups if one != group))
    return person


def _find(names: Sequence[str], field: str, everyone: Sequence[Person]) -> set[str]:
    ids = {name: person.id for person in everyone for name in (person.id, person.email)}
    for name in map(normal_name, names):
        if name not in ids:
            advice = "a group holds only people" if name.startswith(GROUP) else "invite them first"
            raise invalid(field, f"{reveal(name)[:100]} is not a person here; {advice}.")
    return {ids[normal_name(name)] for name in names}


def _in_full(name: str) -> str:
    return GROUP + normal_name(name).removeprefix(GROUP)


def _require(db: Connection, name: str) -> str:
    if (group := _in_full(name)) in directory.groups(db):
        return group
    raise Refusal(Code.NOT_FOUND, f"There is no `{reveal(group)[:100]}`.")


def _view(group: str, everyone: Sequence[Person], follows: str | None) -> Group:
    members = [person for person in everyone if group in person.groups]
    return Group(
        name=group.removeprefix(GROUP),
        members=[person.as_reviewer for person in members],
        eligible_count=sum(person.can_decide for person in members),
        follows=follows,
    )
