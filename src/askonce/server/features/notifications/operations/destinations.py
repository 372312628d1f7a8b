"""Managing where notifications go. Admins manage all destinations, and each person their own."""

import asyncio
from collections.abc import Callable
from importlib import import_module
from typing import cast

from msgspec.structs import replace

from askonce.db import Connection
from askonce.extras import MissingExtraError
from askonce.protocol.errors import Code, Refusal, invalid
from askonce.protocol.fields import from_ms
from askonce.protocol.notifications import (
    AddDestination,
    AddOwnDestination,
    Delivery,
    Destination,
    PersonalServices,
    SetPersonalServices,
)
from askonce.protocol.responses import Page
from askonce.server.core import directory, idempotency_keys
from askonce.server.core.callers import ADMINS, PEOPLE, Caller, Role, require_role
from askonce.server.core.commit import Commit
from askonce.server.core.context import Context, allow
from askonce.server.core.ids import new_id
from askonce.server.core.replies import Reply
from askonce.server.features.accounts.operations import people
from askonce.server.features.notifications import queueing, sending
from askonce.server.features.notifications.rules import messages
from askonce.server.features.notifications.store import delivery_log, destinations
from askonce.server.features.sources import operations as sources

_MOST_PER_PERSON = 10
_MOST_TESTS = 10
_TESTS_WINDOW_MS = 10 * 60_000

#: From the saved list of personal services to the new one.
_Edit = Callable[[list[str]], list[str]]


@allow(ADMINS)
async def list_all(context: Context[Caller]) -> Page[Destination]:
    """List every destination."""
    return Page(await _with_health(context, destinations.every))


@allow(PEOPLE)
async def list_own(context: Context[Caller]) -> Page[Destination]:
    """List your own destinations."""
    return Page(
        await _with_health(context, lambda db: destinations.of_person(db, context.caller.actor.id or ""))
    )


@allow(ADMINS)
async def add(context: Context[Caller], body: AddDestination) -> Reply[Destination]:
    """Add a destination for a Source, for a person, or for every Source."""
    return await _add(context, body)


@allow(PEOPLE)
async def add_own(context: Context[Caller], body: AddOwnDestination) -> Reply[Destination]:
    """Add a destination of your own, on a service that admins have allowed."""
    return await _add(context, AddDestination(body.url, body.name, user_id=context.caller.actor.id))


@allow(PEOPLE)
async def remove(context: Context[Caller], destination_id: str) -> Reply[Destination]:
    """Remove a destination. What is still queued for it is not sent."""

    def run(commit: Commit, caller: Caller) -> Reply[Destination]:
        removed = _require_managed(commit.db, caller, destination_id)
        destinations.remove(commit.db, destination_id)
        _log(commit, caller, "destination.removed", removed)
        return Reply.of(removed)

    return await context.transact(run)


@allow(PEOPLE)
async def send_test(context: Context[Caller], destination_id: str) -> Reply[Delivery]:
    """Queue a test message. Read the delivery to learn whether it arrived."""

    def run(commit: Commit, caller: Caller) -> Reply[Delivery]:
        _require_managed(commit.db, caller, destination_id)
        since = new_id("dlv", commit.now_ms - _TESTS_WINDOW_MS)
        if delivery_log.count_tests_after(commit.db, destination_id, since) >= _MOST_TESTS:
            raise Refusal(Code.RATE_LIMITED, f"That is {_MOST_TESTS} tests in ten minutes; wait a little.")
        queued = delivery_log.get(commit.db, queueing.enqueue_test(commit, destination_id))
        return Reply.of(cast(Delivery, queued), 202)

    return await context.transact(run)


@allow(PEOPLE)
async def get_personal_services(context: Context[Caller]) -> PersonalServices:
    """Read which services people may use for destinations of their own."""
    return await context.read(lambda db, _: PersonalServices(destinations.personal_services(db)))


@allow(ADMINS)
async def set_personal_services(
    context: Context[Caller], body: SetPersonalServices
) -> Reply[PersonalServices]:
    """Say which services people may use. One that is taken off the list stops working at once."""
    edit = await _edit_of(body)
    stopped = await stopped_by(context, body)

    def run(commit: Commit, caller: Caller) -> Reply[PersonalServices]:
        allowed = edit(destinations.personal_services(commit.db))
        destinations.set_personal_services(commit.db, allowed)
        commit.log(caller, "personal_services.set", {"allowed": allowed})
        return Reply.of(PersonalServices(allowed, stopped))

    return await context.transact(run)


@allow(ADMINS)
async def stopped_by(context: Context[Caller], body: SetPersonalServices) -> list[Destination]:
    """The destinations that work now, and would not with this list."""
    working = {one.id for one in await _with_health(context, destinations.every) if not one.problem}
    afterwards = await _with_health(context, destinations.every, await _edit_of(body))
    return [one for one in afterwards if one.problem and one.id in working]


async def _edit_of(body: SetPersonalServices) -> _Edit:
    await _load_apprise()
    from askonce.server.features.notifications.services import normal_entry

    wanted = set(map(normal_entry, body.allowed))
    if body.was is None:
        return lambda _: sorted(wanted)
    added, removed = wanted - set(body.was), set(body.was) - wanted
    return lambda saved: sorted((set(saved) - removed) | added)


def _require_managed(db: Connection, caller: Caller, destination_id: str) -> Destination:
    found = destinations.get(db, destination_id)
    if found is None or not (caller.role is Role.ADMIN or found.user_id == caller.actor.id):
        raise Refusal(Code.NOT_FOUND, "There is no such destination.")
    return found


def as_seen_by(caller: Caller, delivery: Delivery) -> Delivery:
    """The Action may have been restricted since, so only an admin is told which one it was."""
    return delivery if caller.role is Role.ADMIN else replace(delivery, action_id=None, action_title=None)


async def _add(context: Context[Caller], body: AddDestination) -> Reply[Destination]:
    await _load_apprise()
    from askonce.server.features.notifications.services import check

    is_self_added = context.caller.role is not Role.ADMIN
    allowed = (await get_personal_services(context)).allowed if is_self_added else None
    url, service = await asyncio.to_thread(check, body.url.strip(), allowed)
    name = body.name.strip() or service
    if body.test_first and not await _is_repeat(context):
        result = await sending.send(url, messages.trial(name, context.service.settings.public_url), allowed)
        if result.status != "sent":
            raise Refusal(Code.INVALID_STATE, f"The test failed, so nothing was added. {result.detail}")

    def run(commit: Commit, caller: Caller) -> Reply[Destination]:
        if not is_self_added:
            require_role(caller, ADMINS)
        source = sources.require(commit.db, body.source_id) if body.source_id else None
        person = people.require(commit.db, body.user_id).person if body.user_id else None
        added = Destination(
            id=new_id("dst", commit.now_ms),
            name=name,
            service=service,
            source_id=source.id if source else None,
            user_id=person.id if person else None,
            audience=source.name if source else person.email if person else None,
            created_at=from_ms(commit.now_ms),
        )
        _require_room(commit, added, url)
        destinations.add(commit.db, added, commit.vault.seal(url.encode()), is_self_added, commit.now_ms)
        queueing.remind_newcomer(commit, added.id)
        _log(commit, caller, "destination.added", added)
        return Reply.of(added, 201)

    return await context.transact(run)


async def _is_repeat(context: Context[Caller]) -> bool:
    """Then the write only replays its answer, and must not be preceded by a second test."""
    key = context.key
    return key is not None and bool(await context.read(lambda db, _: idempotency_keys.load(db, {key.id})()))


async def _load_apprise() -> None:
    """It takes a second, which the event loop cannot spare."""
    try:
        await asyncio.to_thread(import_module, "askonce.server.features.notifications.services")
    except MissingExtraError as error:
        raise Refusal(Code.INVALID_STATE, str(error)) from None


def _require_room(commit: Commit, added: Destination, url: str) -> None:
    """A destination for every Source hears all that one for a single Source does, so they are siblings."""
    siblings = [
        one
        for one in destinations.every(commit.db)
        if one.user_id == added.user_id and len({one.source_id, added.source_id} - {None}) < 2
    ]
    for sibling in siblings:
        address = destinations.address(commit.db, sibling.id)
        if address and commit.vault.unseal(address.sealed_url).decode() == url:
            raise Refusal(
                Code.ALREADY_EXISTS, f"This URL is already added, as “{sibling.name}”.", field="url"
            )
    if added.user_id and len(siblings) >= _MOST_PER_PERSON:
        raise invalid("url", f"a person has at most {_MOST_PER_PERSON} destinations; remove one first.")


async def _with_health(
    context: Context[Caller], select: Callable[[Connection], list[Destination]], edit: _Edit = list
) -> list[Destination]:
    """Each with its last delivery, and whatever is known to stop it."""

    def read(db: Connection, caller: Caller) -> list[tuple[Destination, str, list[str] | None]]:
        allowed = edit(destinations.personal_services(db))
        inactive = {person.id for person in directory.people(db) if not person.is_active}
        found = []
        for one in select(db):
            latest = delivery_log.last_tried(db, one.id)
            one.last_delivery = as_seen_by(caller, latest) if latest else None
            one.problem = "Its person is deactivated." if one.user_id in inactive else None
            if address := destinations.address(db, one.id):
                url = context.service.vault.unseal(address.sealed_url).decode()
                found.append((one, url, allowed if address.is_self_added else None))
        return found

    found = await context.read(read)
    for one, url, allowed in found:
        one.problem = one.problem or await asyncio.to_thread(_why_unusable, url, allowed)
    return [one for one, _, _ in found]


def _why_unusable(url: str, allowed: list[str] | None) -> str | None:
    try:
        from askonce.server.features.notifications.services import why_unusable
    except MissingExtraError as error:
        return str(error)
    return why_unusable(url, allowed)


def _log(commit: Commit, caller: Caller, kind: str, destination: Destination) -> None:
    facts = {name: getattr(destination, name) for name in ("name", "service", "source_id", "user_id")}
    commit.log(caller, kind, {"destination_id": destination.id, **facts})
