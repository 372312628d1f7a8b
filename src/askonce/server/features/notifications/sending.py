"""From a parcel of notices to one message, judged against the Actions and the people as they are now."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from functools import cache, partial
from typing import NamedTuple, cast

from msgspec.structs import replace

from askonce.db import Connection
from askonce.extras import MissingExtraError
from askonce.protocol.notifications import NoticeKind
from askonce.server.core import directory
from askonce.server.core import notices as account_notices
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


class _Letter(NamedTuple):
    url: str
    allowed: list[str] | None
    message: Message
    #: By the Action's id.
    notices: dict[str, Notice]


def lane_for_tests(destination_id: str) -> str:
    return f"test_{destination_id}"


def _prepare(service: Service, parcels: Sequence[Parcel], client_of: ClientOf) -> list[Send]:
    return [partial(_notify, service, parcel) for parcel in parcels]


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


async def _notify(service: Service, parcel: Parcel) -> list[SendResult]:
    letter, skipped = await service.read(lambda db: _write(db, service, parcel.deliveries))
    if letter is None:
        return [skipped.get(due.id, _GONE) for due in parcel.deliveries]
    result = await send(letter.url, letter.message, letter.allowed)
    if result == SENT and len(letter.notices) > 1:
        result = SendResult("sent", "In a digest.")
    return [skipped.get(due.id) or _for_the_log(result, letter, due) for due in parcel.deliveries]


def _for_the_log(result: SendResult, letter: _Letter, due: Leased) -> SendResult:
    notice = letter.notices.get(due.subject_id or "")
    title = notice.title if notice else None
    return replace(result, title=title, text=letter.message.said_of(due.subject_id))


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
    elif parcel[0].kind == "account" and audience.person:
        told = filter(None, (account_notices.get(db, due.note or "") for due in parcel))
        texts = [one.text for one in sorted(told)]
        message, skipped = messages.about_account(audience.person.email, texts, public_url), {}
    elif notices:
        message = messages.compose(list(notices.values()), public_url, db.now_ms())
    else:
        return None, skipped
    allowed = destinations.personal_services(db) if address.is_self_added else None
    url = service.vault.unseal(address.sealed_url).decode()
    return _Letter(url, allowed, message, notices), skipped


def _still_news(
    db: Connection, audience: Audience, parcel: list[Leased]
) -> tuple[dict[str, Notice], dict[str, SendResult]]:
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
    return notices, skipped
