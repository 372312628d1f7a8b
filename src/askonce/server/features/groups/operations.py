"""Managing groups. A name may be given with or without `group:`, in any letter case."""

import re
from collections.abc import Collection, Sequence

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
from askonce.server.features.accounts.rules.people import split_names
from askonce.server.features.accounts.store import people
from askonce.server.features.actions import foresight

_NAME = re.compile(r"[a-z0-9][a-z0-9._-]{0,59}")
# Each of a person's groups is a value in the query behind their lists.
_MOST_FOR_ONE = 100


@allow(AUDITORS)
async def list_all(context: Context[Caller]) -> Page[Group]:
    """List the groups, by name."""

    def read(db: Connection, caller: Caller) -> Page[Group]:
        everyone = directory.people(db)
        return Page([_view(group, everyone) for group in directory.groups(db)])

    return await context.read(read)


@allow(AUDITORS)
async def get(context: Context[Caller], name: str) -> Group:
    """Read who is in a group."""
    return await context.read(lambda db, _: _view(_require(db, name), directory.people(db)))


@allow(ADMINS)
async def add(context: Context[Caller], body: AddGroup) -> Reply[Group]:
    """Add a group."""

    def run(commit: Commit, caller: Caller) -> Reply[Group]:
        if not _NAME.fullmatch((group := _in_full(body.name)).removeprefix(GROUP)):
            raise invalid("name", "must be up to 60 letters (a to z), digits, dots, hyphens or underscores.")
        if group in directory.groups(commit.db):
            raise Refusal(Code.ALREADY_EXISTS, f"There is already a {group}.", field="name")
        commit.db.execute("INSERT INTO reviewer_groups (name) VALUES (?)", group)
        joining = _find(body.members, "members", commit.people())
        return Reply.of(_move(context, commit, caller, "group.created", group, joining, ()), 201)

    return await context.transact(run)


@allow(ADMINS)
async def change(context: Context[Caller], name: str, body: ChangeGroup) -> Reply[Group]:
    """Add and remove members. That holds at once, for open Actions and unspent approvals too."""

    def run(commit: Commit, caller: Caller) -> Reply[Group]:
        group, everyone = _require(commit.db, name), commit.people()
        joining, leaving = _find(body.add, "add", everyone), _find(body.remove, "remove", everyone)
        if joining & leaving:
            raise invalid("remove", "names someone who is also in `add`.")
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
    """Say what removing these members, or the whole group, would strand. It changes nothing."""

    def read(db: Connection, caller: Caller) -> Departure:
        group, everyone = _require(db, name), directory.people(db)
        leaving = _find(split_names(query.remove), "remove", everyone) or {one.id for one in everyone}
        joining = _find(split_names(query.add), "add", everyone)
        return Departure(foresight.warnings(db, [_moved(one, group, joining, leaving) for one in everyone]))

    return await context.read(read)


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
        if len(person.groups) > _MOST_FOR_ONE:
            raise invalid("members", f"{person.email} is already in {_MOST_FOR_ONE} groups.")
        people.save_groups(commit.db, person)
    if changed or kind != "group.updated":
        added = [person.email for person in changed if group in person.groups]
        removed = [person.email for person in changed if group not in person.groups]
        commit.log(caller, kind, {"group": group, "added": added, "removed": removed})
        follow_up(context, commit)
    return _view(group, everyone)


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


def _view(group: str, everyone: Sequence[Person]) -> Group:
    members = [person for person in everyone if group in person.groups]
    return Group(
        name=group.removeprefix(GROUP),
        members=[person.as_reviewer for person in members],
        eligible_count=sum(person.can_decide for person in members),
    )
