"""Reading Actions. Nothing here changes one."""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import TypeVar, cast

import msgspec

from askonce.db import Connection
from askonce.protocol.conversation import ContextRequest
from askonce.protocol.errors import Code, Refusal, invalid
from askonce.protocol.requests import ActionQuery, AskedQuery, InboxQuery, PageQuery, WaitQuery
from askonce.protocol.responses import Action, Event, Page
from askonce.server.core import idempotency_keys
from askonce.server.core.callers import PEOPLE, SOURCES, Caller
from askonce.server.core.context import Context, allow
from askonce.server.core.lookups import Lookups
from askonce.server.core.service import Service
from askonce.server.features.actions.rules.reviewers import require_visible
from askonce.server.features.actions.rules.views import Gist, action_view
from askonce.server.features.actions.store import actions, events, outlines
from askonce.server.features.actions.store.listing import Filter

T = TypeVar("T")

_SLOW_POLL_SECONDS = 10.0
# ActionBox's clients read at most 1 MiB of a response.
_PAGE_BYTES = 1_000_000


@allow(SOURCES | PEOPLE)
async def get(context: Context[Caller], action_id: str, query: WaitQuery) -> Action:
    """Read an Action, or wait for it.

    With `wait_seconds`, the answer is held until the Action closes, its content is no longer
    `content_fingerprint`, a reviewer asks the Source something, or the time is up.
    """
    service = context.service
    answer_by = time.monotonic() + query.wait_seconds
    has_new_question = question_watcher(query.questions_seen)

    def read(db: Connection, caller: Caller) -> Action | None:
        action = require_visible(caller, actions.get(db, action_id), lookups := Lookups(db))
        is_as_asked = query.content_fingerprint in (None, action.content_fingerprint)
        is_pending = is_as_asked and not (action.closing or has_new_question(action.conversation.pending))
        if is_pending and time.monotonic() < answer_by and not service.signals.draining:
            return None
        return action_view(action, caller, service.settings.public_url, lookups)

    with service.signals.subscribe(action_id) as subscription:
        while (action := await context.read(read)) is None:
            await subscription.wait(answer_by - time.monotonic())
    return action


def question_watcher(seen: int | None) -> Callable[[Sequence[ContextRequest]], bool]:
    """Unless the waiter says what it has seen, those of the first look count as seen.

    Some clients poll with no pause, and would spin for as long as a question is unanswered.
    """

    def has_new(pending: Sequence[ContextRequest]) -> bool:
        nonlocal seen
        latest = pending[-1].number if pending else 0
        seen = latest if seen is None else seen
        return latest > seen

    return has_new


@allow(SOURCES)
async def list_own(context: Context[Caller], query: ActionQuery) -> Page[Action]:
    """List this Source's Actions, newest first."""
    return await _list(context, InboxQuery(**msgspec.structs.asdict(query)))


@allow(PEOPLE)
async def list_visible(context: Context[Caller], query: InboxQuery) -> Page[Action]:
    """List the Actions that you may see, newest first."""
    return await _list(context, query)


@allow(SOURCES | PEOPLE)
async def list_events(context: Context[Caller], action_id: str, query: PageQuery) -> Page[Event]:
    """List an Action's events, oldest first."""
    return await page_of_events(context, action_id, query, events.after)


async def page_of_events(
    context: Context[Caller],
    action_id: str,
    query: PageQuery,
    find: Callable[[Connection, str, int, int], list[Event]],
) -> Page[Event]:
    """`find` is like `events.after`."""
    cursor = query.cursor or "0"
    if not (cursor.isascii() and cursor.isdigit() and len(cursor) < 16):
        raise invalid("cursor", "must be the `next_cursor` of the page before.")

    def read(db: Connection, caller: Caller) -> Page[Event]:
        require_visible(caller, actions.get(db, action_id), Lookups(db))
        found = find(db, action_id, int(cursor), query.limit + 1)
        return _page(found[: query.limit], len(found) > query.limit, lambda event: str(event.sequence))

    return await context.read(read)


@allow(SOURCES)
async def get_as_asked(context: Context[Caller], query: AskedQuery) -> Action:
    """Read the Action as it was first returned under an idempotency key, without asking anything."""
    key_id = context.key_id(query.idempotency_key) or ""

    def read(db: Connection, caller: Caller) -> Action:
        first = idempotency_keys.load(db, [key_id])().get(key_id)
        if first and first.subject_id and first.expires_at_ms > db.now_ms():
            reply = idempotency_keys.replay(db, context.service.vault, first)
            with suppress(msgspec.DecodeError):  # The key was used for something else, such as an outcome.
                reply.read(Gist)
                return cast(Action, msgspec.Raw(reply.data))  # As it was sent, by whichever version.
        raise Refusal(
            Code.NOT_FOUND, "No Action was asked under this idempotency key, or the key has expired."
        )

    return await context.read(read)


async def wake_the_forgotten(service: Service) -> float:
    """The slow poll behind the signals, for a database or a pooler that loses them without a sign."""
    if awaited := service.signals.topics():
        service.signals.publish(await service.read(lambda db: actions.closed_among(db, awaited)))
    return _SLOW_POLL_SECONDS


async def _list(context: Context[Caller], query: InboxQuery) -> Page[Action]:
    public_url = context.service.settings.public_url

    def read(db: Connection, caller: Caller) -> Page[Action]:
        matching = Filter(lookups := Lookups(db), caller, query.environment, query.source_id)
        matching.narrow(db, query)
        ids = matching.ids(db, query.limit + 1)
        found = outlines.whole(db, ids[: query.limit])
        views = (action_view(action, caller, public_url, lookups) for action in found)
        return _page(views, len(ids) > query.limit, lambda action: action.id)

    return await context.read(read)


def _page(found: Iterable[T], has_more: bool, cursor_of: Callable[[T], str]) -> Page[T]:
    """As many as fit, and at least one."""
    taken: list[T] = []
    size = 0
    for one in found:
        size += len(msgspec.json.encode(one))
        if taken and size > _PAGE_BYTES:
            return Page(taken, cursor_of(taken[-1]))
        taken.append(one)
    return Page(taken, cursor_of(taken[-1]) if has_more and taken else None)
