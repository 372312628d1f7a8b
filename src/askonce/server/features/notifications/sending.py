"""From a parcel of notices to one message, judged against the Actions and the people as they are now."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Sequence
from functools import cache, partial
from itertools import chain
from typing import NamedTuple, cast

from msgspec.structs import replace

from askonce.db import Connection
from askonce.extras import MissingExtraError
from askonce.protocol.notifications import NoticeKind
from askonce.server.core import directory
from askonce.server.core import notices as account_notices
from askonce.server.core.service import Service
from askonce.server.features.actions.store.outlines import outlines
from askonce.server.features.notifications.rules import messages
from askonce.server.features.notifications.rules.messages import Message, Notice
from askonce.server.features.notifications.rules.recipients import why_not_tell
from askonce.server.features.notifications.store import destinations
from askonce.server.outbox.channels import Channel, ClientOf, Send
from askonce.server.outbox.pacing import SENT, SendResult
from askonce.server.outbox.store import Leased, Parcel
from askonce.server.outbox.threads import on_own_thread

TIMEOUT_SECONDS = 25

_GONE = SendResult("skipped", "The destination or the Action has been removed.")


class _News(NamedTuple):
    """What is left to say of a parcel."""

    #: One for each Action, by its id, of the kind that came first.
    notices: dict[str, Notice]
    #: By the delivery's id.
    skipped: dict[str, SendResult]


class _Letter(NamedTuple):
    url: str
    allowed: list[str] | None
    message: Message


def lane_for_tests(destination_id: str) -> str:
    return f"test_{destination_id}"


def _prepare(service: Service, parcels: Sequence[Parcel], client_of: ClientOf) -> list[Send]:
    judging = service.read(lambda db: _still_news(db, parcels))
    return [partial(_notify, service, parcel, judging) for parcel in parcels]


# A destination's lane is its id.
CHANNELS = [
    Channel("dst", _prepare, is_paced=True),
    Channel("test", _prepare, ignores_hold=True),
    Channel("acct", _prepare, is_paced=True),
]


async def send(url: str, message: Message, allowed: list[str] | None) -> SendResult:
    def blocking() -> SendResult:
        from askonce.server.features.notifications import services  # Apprise takes half a second to import.

        return services.send(url, message, allowed)

    try:
        return await asyncio.wait_for(on_own_thread(blocking), TIMEOUT_SECONDS)
    except TimeoutError:
        return SendResult("failed", f"No answer within {TIMEOUT_SECONDS} seconds.")
    except MissingExtraError as error:
        return SendResult("failed", str(error))


async def _notify(service: Service, parcel: Parcel, judging: Awaitable[dict[str, _News]]) -> list[SendResult]:
    notices, skipped = (await judging)[parcel.lane]
    letter = await service.read(lambda db: _write(db, service, parcel.deliveries, list(notices.values())))
    if letter is None:
        return [skipped.get(due.id, _GONE) for due in parcel.deliveries]
    result, message = await send(letter.url, letter.message, letter.allowed), letter.message
    if result == SENT and len(notices) > 1:
        result = SendResult("sent", "In a digest.")
    unnamed = replace(result, text=message.said_of(None))
    named: dict[str | None, SendResult] = {
        one: replace(result, title=notices[one].title, text=message.said_of(one))
        for one in message.line_of or notices
    }
    return [skipped.get(due.id) or named.get(due.subject_id, unnamed) for due in parcel.deliveries]


def _write(db: Connection, service: Service, parcel: list[Leased], notices: list[Notice]) -> _Letter | None:
    """The message, if there is still anything to say."""
    destination_id, public_url = parcel[0].recipient_id or "", service.settings.public_url
    if (address := destinations.address(db, destination_id)) is None:
        return None
    if parcel[0].kind == "test":
        message = messages.trial(address.name, public_url)
    elif parcel[0].kind == "account" and (theirs := destinations.get(db, destination_id)):
        told = filter(None, (account_notices.get(db, due.note or "") for due in parcel))
        message = messages.about_account(
            theirs.audience or "", [one.text for one in sorted(told)], public_url
        )
    elif notices:
        message = messages.compose(notices, public_url, db.now_ms())
    else:
        return None
    allowed = destinations.personal_services(db) if address.is_self_added else None
    return _Letter(service.vault.unseal(address.sealed_url).decode(), allowed, message)


def _still_news(db: Connection, parcels: Sequence[Parcel]) -> dict[str, _News]:
    """By lane. Each Action is read once, however many destinations wait to hear of it."""
    audiences = {one.destination_id: one for one in destinations.audiences(db)}
    news = {parcel.lane: _News({}, {}) for parcel in parcels}
    waiting: defaultdict[str, list[tuple[str, Leased]]] = defaultdict(list)
    for parcel in parcels:
        for due in sorted(parcel.deliveries, key=lambda due: due.id):
            if parcel.lane in audiences:
                waiting[due.subject_id or ""].append((parcel.lane, due))
    source_of = cache(partial(directory.source, db))
    for action in outlines(db, list(waiting)):
        if (source := source_of(action.source_id)) is None:
            continue
        for lane, due in waiting.pop(action.id):
            kind = cast(NoticeKind, due.kind)
            if reason := why_not_tell(kind, action, source.policy, audiences[lane]):
                news[lane].skipped[due.id] = SendResult("skipped", reason)
            else:
                news[lane].notices.setdefault(action.id, Notice.of(kind, action, source.name))
    for lane, due in chain.from_iterable(waiting.values()):
        news[lane].skipped[due.id] = _GONE
    return news
