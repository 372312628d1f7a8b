"""Naming a stand-in, for oneself or as an admin, and ending that."""

from askonce.db import Connection
from askonce.protocol.admin import DAY_SECONDS
from askonce.protocol.errors import Code, Refusal, invalid
from askonce.protocol.fields import from_ms, to_ms
from askonce.protocol.groups import Absence, NameStandIn
from askonce.protocol.responses import Page
from askonce.protocol.text import reveal
from askonce.server.core.callers import ADMINS, PEOPLE, REVIEWERS, Caller, PersonCaller, normal_name
from askonce.server.core.commit import Commit
from askonce.server.core.context import Context, allow
from askonce.server.core.lookups import Lookups
from askonce.server.core.replies import Reply
from askonce.server.features.absences import store
from askonce.server.features.absences.store import Span
from askonce.server.features.accounts.operations import people

_LONGEST_DAYS = 366


@allow(PEOPLE)
async def list_visible(context: Context[Caller]) -> Page[Absence]:
    """List your absence and those in which you stand in, now or later; for an admin or an auditor, all."""

    def read(db: Connection, caller: Caller) -> Page[Absence]:
        sees_all, lookups = not isinstance(caller, PersonCaller) or caller.person.sees_everything, Lookups(db)
        return Page(
            [
                _view(span, lookups)
                for span in store.not_over(db, lookups.now_ms)
                if sees_all or caller.actor.id in (span.person_id, span.stand_in_id)
            ]
        )

    return await context.read(read)


@allow(REVIEWERS)
async def name_own(context: Context[PersonCaller], body: NameStandIn) -> Reply[Absence]:
    """Name who may see and decide in your place for a span of time. It replaces an earlier one."""
    return await context.transact(lambda commit, caller: _name(commit, caller, caller.person.id, body))


@allow(ADMINS)
async def name_for(context: Context[Caller], user_id: str, body: NameStandIn) -> Reply[Absence]:
    """Name a stand-in for someone else."""
    return await context.transact(lambda commit, caller: _name(commit, caller, user_id, body))


@allow(REVIEWERS)
async def end_own(context: Context[PersonCaller]) -> Reply[Absence]:
    """End your absence now. What your stand-in has decided stands."""
    return await context.transact(lambda commit, caller: _end(commit, caller, caller.person.id))


@allow(ADMINS)
async def end_for(context: Context[Caller], user_id: str) -> Reply[Absence]:
    """End someone else's absence now."""
    return await context.transact(lambda commit, caller: _end(commit, caller, user_id))


def _name(commit: Commit, caller: Caller, user_id: str, body: NameStandIn) -> Reply[Absence]:
    person, name = people.require_active(commit.db, user_id).person, normal_name(body.stand_in)
    if person.is_auditor:
        raise Refusal(Code.INVALID_STATE, f"{person.email} is an auditor, and decides nothing.")
    stand_in = next((one for one in commit.people() if name in (one.id, one.email)), None)
    if not (stand_in and stand_in.can_decide):
        raise invalid("stand_in", f"{reveal(name)} is not an active reviewer here.")
    if stand_in.id == person.id:
        raise invalid("stand_in", "must be someone else.")
    start_ms = max(commit.now_ms, to_ms(body.starts_at) if body.starts_at else 0)
    if (end_ms := to_ms(body.ends_at)) <= start_ms:
        raise invalid("ends_at", "must be in the future, and after the start.")
    if end_ms > commit.now_ms + _LONGEST_DAYS * DAY_SECONDS * 1000:
        raise invalid("ends_at", "must be within a year.")
    store.save(commit.db, span := Span(person.id, stand_in.id, start_ms, end_ms))
    facts = {"stand_in": stand_in.email, "starts_at": from_ms(start_ms), "ends_at": from_ms(end_ms)}
    people.log(commit, caller, "user.stand_in_named", person, **facts)
    return Reply.of(_view(span, commit))


def _end(commit: Commit, caller: Caller, user_id: str) -> Reply[Absence]:
    person = people.require(commit.db, user_id).person
    span = next((one for one in store.not_over(commit.db, commit.now_ms) if one.person_id == person.id), None)
    if span is None:
        raise Refusal(Code.NOT_FOUND, f"{person.email} has no stand-in.")
    store.end(commit.db, person.id)
    ended = _view(span, commit)
    people.log(commit, caller, "user.stand_in_ended", person, stand_in=ended.stand_in.email)
    return Reply.of(ended)


def _view(span: Span, lookups: Lookups) -> Absence:
    person, stand_in = lookups.person(span.person_id), lookups.person(span.stand_in_id)
    assert person  # People are never deleted.
    assert stand_in
    return Absence(
        person=person.as_reviewer,
        stand_in=stand_in.as_reviewer,
        starts_at=from_ms(span.from_ms),
        ends_at=from_ms(span.until_ms),
    )
