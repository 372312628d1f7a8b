"""Sending what the outbox holds.

Deliveries are sorted into lanes, one for each receiver. A round records the attempts that have ended and
leases new ones, in one commit, and only for lanes that have room. So a receiver that hangs fills its own
lane, and its backlog is never even read. `turns` does the same for a Source with many receivers.
"""

import asyncio
import logging
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from traceback import format_tb
from typing import TYPE_CHECKING

from askonce.db import Connection, UnavailableError
from askonce.server.core import admin_log
from askonce.server.core.callers import OPERATOR, Caller
from askonce.server.core.commit import Commit
from askonce.server.core.context import Context
from askonce.server.core.replies import Reply
from askonce.server.core.service import Service
from askonce.server.core.workers import keep_running
from askonce.server.outbox import bundles, store
from askonce.server.outbox.channels import Channel, Send
from askonce.server.outbox.lanes import LaneFinder
from askonce.server.outbox.pacing import SendResult, messages_allowed
from askonce.server.outbox.store import EndedAttempt, Parcel
from askonce.server.outbox.turns import share_out

if TYPE_CHECKING:
    from askonce.server.outbox.client import GuardedClient

# Longer than any attempt may take.
LEASE_SECONDS = 30
_DIGEST_SIZE = 5000
# A commit wakes the worker. This is for a wake-up that was lost.
_IDLE_SECONDS = 5.0
_BETWEEN_PAGES_SECONDS = 0.05
_REST_SECONDS = 0.05
_GRACE_SECONDS = 2.0

log = logging.getLogger(__name__)


async def run(service: Service, channels: Sequence[Channel]) -> None:
    """Runs until the server drains."""
    courier = Courier(service, channels)
    try:
        await keep_running(lambda _: courier.round(), service, store.TOPIC)
    finally:
        await courier.stop(_GRACE_SECONDS)


class Courier:
    """One process's attempts. With `only`, it serves that lane alone."""

    def __init__(self, service: Service, channels: Sequence[Channel], only: str | None = None) -> None:
        self._service = service
        self._channels = {channel.name: channel for channel in channels}
        self._only = only
        # SKIP LOCKED keeps servers apart, so they need no lock in common.
        self._lock = f"outbox {os.urandom(8).hex()}"
        self._finder = LaneFinder()
        self._tasks: set[asyncio.Task[None]] = set()
        self._running: Counter[str] = Counter()
        self._ended: list[EndedAttempt] = []
        self._clients: dict[str, GuardedClient] = {}

    async def round(self) -> float:
        """Returns the seconds until there may be more to do."""
        lanes, now_ms = await self._service.read(lambda db: (self._lanes(db), db.now_ms()))
        due_lanes = [lane for at_ms, lane in lanes if at_ms <= now_ms]
        for lane in self._clients.keys() - self._running.keys() - set(due_lanes):
            await self._clients.pop(lane).close()
        wanted = share_out(due_lanes, self._running, lambda lane: self._channel_of(lane).at_once)
        if not (wanted or self._ended):
            if lanes and not (due_lanes or self._running):
                # In a flood every commit adds to lanes that must wait, and each would cost another look.
                await asyncio.sleep(_REST_SECONDS)
            idle = _IDLE_SECONDS if self._finder.has_seen_all else _BETWEEN_PAGES_SECONDS
            return min([idle, *((at_ms - now_ms) / 1000 for at_ms, _ in lanes if at_ms > now_ms)])
        parcels = await self._commit(wanted)
        if any(row.places for parcel in parcels for row in parcel.deliveries):
            parcels = await self._service.read(partial(bundles.unpack, parcels=parcels))
        for channel in self._channels.values():
            if own := [parcel for parcel in parcels if self._channel_of(parcel.lane) is channel]:
                for parcel, send in zip(own, channel.prepare(self._service, own, self._client), strict=True):
                    self._begin(parcel, send)
        # Coming away with nothing means that another server holds those rows; it needs a moment.
        return 0 if parcels else 0.02

    async def stop(self, grace_seconds: float) -> None:
        """Let attempts end, and hand back those that don't, so that they need not wait out their leases."""
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=grace_seconds)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for client in self._clients.values():
            await client.close()
        if self._ended:
            with suppress(UnavailableError):
                await self._commit({})

    def _lanes(self, db: Connection) -> list[tuple[int, str]]:
        """Those that this courier may serve. One of an unknown channel waits for a server that knows it."""
        found = [
            (at_ms, lane)
            for at_ms, lane in self._finder.look(db)
            if self._only in (None, lane) and lane.partition("_")[0] in self._channels
        ]
        if found and admin_log.is_held(db):
            return [(at_ms, lane) for at_ms, lane in found if self._channel_of(lane).ignores_hold]
        return found

    async def _commit(self, wanted: dict[str, int]) -> list[Parcel]:
        ended = self._ended.copy()

        def run(commit: Commit, caller: Caller) -> Reply[list[Parcel]]:
            store.settle(commit.db, [bundles.repack(commit.db, one) for one in ended], commit.now_ms)
            for lane in sorted({parcel.lane for parcel, results in ended if _counts(results)}):
                if self._channel_of(lane).is_paced:
                    store.count_message(commit.db, lane, commit.now_ms)
            leased = (_lease(commit, self._channel_of(lane), lane, room) for lane, room in wanted.items())
            return Reply.of([parcel for parcels in leased for parcel in parcels])

        reply = await Context(self._service, OPERATOR).transact(run, lock=self._lock)
        del self._ended[: len(ended)]
        return reply.read(list[Parcel])

    def _channel_of(self, lane: str) -> Channel:
        return self._channels[lane.partition("_")[0]]

    def _client(self, lane: str) -> "GuardedClient":
        from askonce.server.outbox.client import GuardedClient  # Most servers never need it.

        if lane not in self._clients:
            self._clients[lane] = GuardedClient(self._service.settings.callback_allow)
        return self._clients[lane]

    def _begin(self, parcel: Parcel, send: Send) -> None:
        self._running[parcel.lane] += 1
        task = asyncio.create_task(self._attempt(parcel, send))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _attempt(self, parcel: Parcel, send: Send) -> None:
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
            whither = first.recipient_id or parcel.lane
            log.warning(
                "Delivery %s to %s, attempt %d: %s", first.id, whither, first.attempts, failure.detail
            )


def _lease(commit: Commit, channel: Channel, lane: str, room: int) -> list[Parcel]:
    until_ms = commit.now_ms + LEASE_SECONDS * 1000
    if not channel.is_paced:
        due = store.lock_due(commit.db, lane, commit.now_ms, room)
        store.lease(commit.db, due, until_ms)
        return [Parcel(lane, until_ms, [one]) for one in due]
    allowed = messages_allowed(store.busy_until_ms(commit.db, lane), commit.now_ms)
    if not (allowed and (due := store.lock_due(commit.db, lane, commit.now_ms, _DIGEST_SIZE))):
        return []
    # If each subject can have a message of its own, take the first. Otherwise they all go in a digest.
    if len({one.subject_id for one in due}) <= allowed and not any(one.places for one in due):
        due = [one for one in due if one.subject_id == due[0].subject_id]
    # A message tells of its subject as it is now, so it covers what waits about it.
    due += bundles.lock_covered(commit.db, lane, commit.now_ms, due)
    store.lease(commit.db, due, until_ms)
    return [Parcel(lane, until_ms, due)]


def _counts(results: Sequence[SendResult]) -> bool:
    """Whether a message counts against its lane's rate.

    A failed one does, since a part of it may have arrived. A full digest does not, or a backlog could grow
    without end.
    """
    is_full = len(results) > _DIGEST_SIZE - bundles.SIZE
    return not is_full and any(result.status != "skipped" for result in results)
