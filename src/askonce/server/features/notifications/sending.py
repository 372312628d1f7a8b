"""From a parcel of notices to one message, judged against the Actions and the people as they are now."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from functools import cache, partial
from typing import NamedTuple, cast

from askonce.db import Connection
from askonce.extras import MissingExtraError
from askonce.protocol.notifications import NoticeKind
from askonce.server.core import directory
from askonce.server.core.service import Service
from askonce.server.features.actions.store import actions
from askonce.server.features.notifications.rules import messages
from askonce.server.features.notifications.rules.messages import Message, Notice
from askonce.server.features.notifications.rules.recipients import Audience, why_not_tell
from askonce.server.features.notifications.store import destinations
from askonce.server.outbox.channels import Channel, ClientOf, Send
from askonce.server.outbox.pacing import SENT, SendResult
from askonce.server.outbox.store import Leased, Parcel
from askonce.server.outbox.threads import on_own_thread

TIMEOUT_SECONDS = 25

_GONE = SendResult("skipped", "The destination or the Action has been removed.")
_DIGESTED = SendResult("sent", "In a digest.")


class _Letter(NamedTuple):
    url: str
    allowed: list[str] | None
    message: Message
    is_digest: bool


def lane_for_tests(destination_id: str) -> str:
    return f"test_{destination_id}"


def _prepare(service: Service, parcels: Sequence[Parcel], client_of: ClientOf) -> list[Send]:
    return [partial(_notify, service, parcel) for parcel in parcels]


# A destination's lane is its id.
CHANNELS = [Channel("dst", _prepare, is_paced=True), Channel("test", _prepare)]


async def _notify(service: Service, parcel: Parcel) -> list[SendResult]:
    letter, skipped = await service.read(lambda db: _write(db, service, parcel.deliveries))
    result = _GONE
    if letter:
        try:
            result = await asyncio.wait_for(on_own_thread(partial(_send, letter)), TIMEOUT_SECONDS)
        except TimeoutError:
            result = SendResult("failed", f"No answer within {TIMEOUT_SECONDS} seconds.")
        except MissingExtraError as error:
            result = SendResult("failed", str(error))
        if result == SENT and letter.is_digest:
            result = _DIGESTED
    return [skipped.get(due.id, result) for due in parcel.deliveries]


def _send(letter: _Letter) -> SendResult:
    from askonce.server.features.notifications import services  # Apprise takes half a second to import.

    return services.send(letter.url, letter.message, letter.allowed)


def _write(
    db: Connection, service: Service, parcel: list[Leased]
) -> tuple[_Letter | None, dict[str, SendResult]]:
    """The message, if there is still anything to say, and the deliveries that are left out of it."""
    destination_id, public_url = parcel[0].recipient_id or "", service.settings.public_url
    audience = next((one for one in destinations.audiences(db) if one.destination_id == destination_id), None)
    if audience is None or (address := destinations.address(db, destination_id)) is None:
        return None, {}
    notices, skipped = _still_news(db, audience, parcel)
    if parcel[0].kind == "test":
        message, skipped = messages.trial(address.name, public_url), {}
    elif notices:
        message = messages.compose(notices, public_url, db.now_ms())
    else:
        return None, skipped
    allowed = destinations.personal_services(db) if address.is_self_added else None
    return _Letter(
        service.vault.unseal(address.sealed_url).decode(), allowed, message, len(notices) > 1
    ), skipped


def _still_news(
    db: Connection, audience: Audience, parcel: list[Leased]
) -> tuple[list[Notice], dict[str, SendResult]]:
    """One notice for each Action, of the kind that came first."""
    by_action: defaultdict[str, list[Leased]] = defaultdict(list)
    for due in sorted(parcel, key=lambda due: due.id):
        by_action[due.subject_id or ""].append(due)
    source_of = cache(partial(directory.source, db))
    notices: dict[str, Notice] = {}
    skipped = dict.fromkeys((due.id for due in parcel), _GONE)
    for action in actions.get_many(db, list(by_action)):
        if (source := source_of(action.source_id)) is None:
            continue
        for due in by_action[action.id]:
            kind = cast(NoticeKind, due.kind)
            if reason := why_not_tell(kind, action, source.policy, audience):
                skipped[due.id] = SendResult("skipped", reason)
            else:
                del skipped[due.id]
                notices.setdefault(action.id, Notice.of(kind, action, source.name))
    return list(notices.values()), skipped
