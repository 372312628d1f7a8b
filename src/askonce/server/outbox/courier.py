"""Sending what the outbox holds.

Deliveries are sorted into lanes, one for each receiver. A round records the attempts that have ended and
leases new ones, in one commit, and only for lanes that have room. So a receiver that hangs fills its own
lane, and its backlog is never even read.
"""

import asyncio
import logging
import os
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from traceback import format_tb
from typing import TYPE_CHECKING

from askonce.db import Connection, UnavailableError
from askonce.server.core.callers import OPERATOR, Caller
from askonce.server.core.commit import Commit
from askonce.server.core.context import Context
from askonce.server.core.service import Service
from askonce.server.core.workers import keep_running
from askonce.server.core.writes import Reply
from askonce.server.features.actions.rules.state import ActionRecord
from askonce.server.features.notifications import queueing as deliveries
from askonce.server.features.notifications.sending import notify
from askonce.server.features.notifications.store import destinations
from askonce.server.features.sources import store as sources
from askonce.server.features.webhooks.rules import webhook_body
from askonce.server.outbox import store
from askonce.server.outbox.addresses import guard_of
from askonce.server.outbox.pacing import SendResult, messages_allowed
from askonce.server.outbox.store import TEST_LANE, WEBHOOK_LANE, EndedAttempt, Parcel

if TYPE_CHECKING:
    from askonce.server.outbox.client import Receiver

# Longer than any attempt may take.
LEASE_SECONDS = 30
_PER_RECEIVER = 16
# Past this many attempts in all, each receiver gets only one at a time, which leaves room for many more.
_CROWDED = 256
_MOST_ATTEMPTS = 512
_LANES_PER_ROUND = 32
_DIGEST_SIZE = 5000
_REMINDERS_PER_ROUND = 50
# A commit wakes the worker. This is for a wake-up that was lost.
_IDLE_SECONDS = 5.0
_GRACE_SECONDS = 2.0

log = logging.getLogger(__name__)


async def run(service: Service) -> None:
    """Runs until the server drains."""
    courier = Courier(service)
    try:
        await keep_running(lambda _: courier.round(), service, store.TOPIC)
    finally:
        await courier.stop(_GRACE_SECONDS)


class Courier:
    """One process's attempts. With `only`, it serves that lane alone."""

    def __init__(self, service: Service, only: str | None = None) -> None:
        self._service = service
        self._only = only
        # SKIP LOCKED keeps servers apart, so they need no lock in common.
        self._lock = f"outbox {os.urandom(8).hex()}"
        self._tasks: set[asyncio.Task[None]] = set()
        self._running: Counter[str] = Counter()
        self._ended: list[EndedAttempt] = []
        self._receivers: dict[str, Receiver] = {}

    async def round(self) -> float:
        """Returns the seconds until there may be more to do."""
        lanes, remind_at_ms, now_ms = await self._service.read(
            lambda db: (store.lanes(db), deliveries.next_reminder_at_ms(db), db.now_ms())
        )
        for lane in (
            self._receivers.keys() - self._running.keys() - {lane for at, lane in lanes if at <= now_ms}
        ):
            await self._receivers.pop(lane).close()
        wanted = self._share_out([lane for at_ms, lane in lanes if at_ms <= now_ms])
        reminds = remind_at_ms is not None and remind_at_ms <= now_ms
        if not (wanted or reminds or self._ended):
            later = [at_ms for at_ms in (remind_at_ms, *(at for at, _ in lanes)) if at_ms and at_ms > now_ms]
            return min([_IDLE_SECONDS, *((at_ms - now_ms) / 1000 for at_ms in later)])
        parcels = await self._commit(wanted, reminds)
        await self._start(parcels)
        # Coming away with nothing means that another server holds those rows; it needs a moment.
        return 0 if parcels else 0.02

    async def stop(self, grace_seconds: float) -> None:
        """Let attempts end, and hand back those that don't, so that they need not wait out their leases."""
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=grace_seconds)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for receiver in self._receivers.values():
            await receiver.close()
        if self._ended:
            with suppress(UnavailableError):
                await self._commit({}, reminds=False)

    def _share_out(self, due_lanes: Sequence[str]) -> dict[str, int]:
        """How many attempts to begin in each lane."""
        wanted: dict[str, int] = {}
        total = len(self._tasks)
        for lane in due_lanes:
            if total >= _MOST_ATTEMPTS or len(wanted) == _LANES_PER_ROUND:
                break
            width = _PER_RECEIVER if lane.startswith(WEBHOOK_LANE) and total < _CROWDED else 1
            if (room := width - self._running[lane]) > 0 and self._only in (None, lane):
                wanted[lane] = room
                total += room
        return wanted

    async def _commit(self, wanted: dict[str, int], reminds: bool) -> list[Parcel]:
        ended = self._ended.copy()

        def run(commit: Commit, caller: Caller) -> Reply[list[Parcel]]:
            store.settle(commit.db, ended, commit.now_ms)
            for lane in sorted(_lanes_written_to(ended)):
                destinations.count_message(commit.db, lane, commit.now_ms)
            if reminds:
                deliveries.enqueue_reminders(commit, _REMINDERS_PER_ROUND)
            return Reply.of([one for lane, room in wanted.items() for one in _lease(commit, lane, room)])

        reply = await Context(self._service, OPERATOR).transact(run, lock=self._lock)
        del self._ended[: len(ended)]
        return reply.read(list[Parcel])

    async def _start(self, parcels: Sequence[Parcel]) -> None:
        webhooks = [parcel for parcel in parcels if parcel.lane.startswith(WEBHOOK_LANE)]
        for parcel in parcels:
            if not parcel.lane.startswith(WEBHOOK_LANE):
                self._begin(parcel, partial(notify, self._service, parcel))
        if not webhooks:
            return

        def load(db: Connection) -> tuple[dict[str, ActionRecord], dict[str, list[str]]]:
            action_ids = {parcel.deliveries[0].action_id or "" for parcel in webhooks}
            closed = {action.id: action for action in store.whole_actions(db, list(action_ids))}
            vault, now_ms = self._service.vault, db.now_ms()
            source_ids = {action.source_id for action in closed.values()}
            return closed, {one: sources.webhook_secrets(db, vault, one, now_ms) for one in source_ids}

        closed, secrets = await self._service.read(load)
        for parcel in webhooks:
            action = closed.get(parcel.deliveries[0].action_id or "")
            self._begin(
                parcel, partial(self._post, parcel, action, secrets[action.source_id] if action else [])
            )

    async def _post(
        self, parcel: Parcel, action: ActionRecord | None, secrets: list[str]
    ) -> list[SendResult]:
        from askonce.server.outbox.client import Receiver  # Most servers never need the HTTP client.

        [due] = parcel.deliveries
        if not (action and action.closing and due.event_id and secrets):
            return [SendResult("skipped", "The Action or its Source has been removed.")]
        if parcel.lane not in self._receivers:
            self._receivers[parcel.lane] = Receiver(guard_of(self._service.settings))
        url = action.callback_urls[due.callback_index or 0]
        body = webhook_body(due.event_id, action, action.closing)
        return [await self._receivers[parcel.lane].post(url, due.event_id, body, secrets, due.attempts)]

    def _begin(self, parcel: Parcel, send: Callable[[], Awaitable[list[SendResult]]]) -> None:
        self._running[parcel.lane] += 1
        task = asyncio.create_task(self._attempt(parcel, send))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _attempt(self, parcel: Parcel, send: Callable[[], Awaitable[list[SendResult]]]) -> None:
        first = parcel.deliveries[0]
        results = [SendResult("failed", "The server stopped during the attempt.")] * len(parcel.deliveries)
        try:
            results = await send()
        except Exception as error:
            # Without its message, which could quote the URL.
            log.error("%s while sending:\n%s", type(error).__name__, "".join(format_tb(error.__traceback__)))
            results = [SendResult("failed", f"The server failed ({type(error).__name__}).")] * len(results)
        finally:
            self._running[parcel.lane] -= 1
            if not self._running[parcel.lane]:
                del self._running[parcel.lane]
            self._ended.append((parcel, results))
            self._service.signals.publish([store.TOPIC])
        if failure := next((result for result in results if result.status == "failed"), None):
            log.warning("Delivery %s, attempt %d: %s", first.id, first.attempts, failure.detail)


def _lease(commit: Commit, lane: str, room: int) -> list[Parcel]:
    until_ms = commit.now_ms + LEASE_SECONDS * 1000
    if lane.startswith((WEBHOOK_LANE, TEST_LANE)):
        due = store.lock_due(commit.db, lane, commit.now_ms, room)
        store.lease(commit.db, due, until_ms)
        return [Parcel(lane, until_ms, [one]) for one in due]
    allowed = messages_allowed(destinations.busy_until_ms(commit.db, lane), commit.now_ms)
    if not (allowed and (due := store.lock_due(commit.db, lane, commit.now_ms, _DIGEST_SIZE))):
        return []
    # If each Action can have a message of its own, take the first. Otherwise they all go in a digest.
    if len({one.action_id for one in due}) <= allowed:
        due = [one for one in due if one.action_id == due[0].action_id]
    # A message tells of the Action as it is now, so it covers all that is waiting about it.
    due += store.lock_waiting(commit.db, lane, commit.now_ms, {one.action_id for one in due})
    store.lease(commit.db, due, until_ms)
    return [Parcel(lane, until_ms, due)]


def _lanes_written_to(ended: Sequence[EndedAttempt]) -> set[str]:
    """The destinations that were sent a message which counts against their rate.

    A failed one counts, since a part of it may have arrived. A full digest does not, or a backlog could grow
    without end.
    """
    return {
        parcel.lane
        for parcel, results in ended
        if not parcel.lane.startswith((WEBHOOK_LANE, TEST_LANE))
        and len(results) < _DIGEST_SIZE
        and any(result.status != "skipped" for result in results)
    }
