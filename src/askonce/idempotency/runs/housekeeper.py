"""The thread that looks after keys between their first write and their last.

It renews leases, so they hold while the application's event loop is blocked; sends again the endings that
the store did not take; and purges expired records.
"""

import logging
import math
import time
from contextlib import suppress
from queue import Empty

from askonce.db import threads
from askonce.idempotency.rules.records import Update, is_settled
from askonce.idempotency.runs.hold import Hold
from askonce.idempotency.stores import Store

log = logging.getLogger("askonce.idempotency")

_RESEND_EVERY_SECONDS = 0.25
_PURGE_EVERY_SECONDS = 60
_PURGE_PAUSE_SECONDS = 0.02  # Between the pages of a backlog, to let requests through.
_BATCH = 128


class Housekeeper:
    def __init__(self, store: Store) -> None:
        self._store = store
        #: By owner.
        self.held: dict[str, Hold] = {}
        #: Held while the thread may be inside the store.
        self.working = threads.new_lock()
        self._starting = threads.new_lock()
        self._wakes = threads.new_queue()
        self._thread: threads.Thread | None = None
        self._shortest_lease_ms = math.inf
        self._used = self._closed = False

    def keep(self, hold: Hold) -> None:
        reservation = hold.reservation
        self.held[reservation.owner] = hold
        self._used = True
        if reservation.lease_ms < self._shortest_lease_ms:
            with self._starting:
                self._shortest_lease_ms = min(self._shortest_lease_ms, reservation.lease_ms)
                self._thread = self._thread or threads.Thread(self._run)
            self.wake()

    def deliver(self, hold: Hold) -> None:
        """Keep sending its ending until the store takes it. For a kept hold, a finalizer may call this."""
        hold.leave_to_housekeeper()
        self.keep(hold)
        self.wake()

    def wake(self) -> None:
        if self._wakes.empty():
            self._wakes.put(None)

    def close(self) -> None:
        """Try once more to deliver the endings. Running keys are left to lapse, never released."""
        self._closed = True
        self.wake()
        if self._thread:
            self._thread.join()

    def _run(self) -> None:
        purge_at = 0.0
        while True:
            closing = self._closed
            with self.working:
                unsettled = self._tend()
                if self._used and time.monotonic() >= purge_at:
                    self._used = self._purge()
                    purge_at = 0.0 if self._used else time.monotonic() + _PURGE_EVERY_SECONDS
            if closing:
                return
            tick = self._shortest_lease_ms / 8000
            pause = _PURGE_PAUSE_SECONDS if not purge_at else _RESEND_EVERY_SECONDS if unsettled else tick
            with suppress(Empty):
                self._wakes.get(timeout=min(tick, pause))

    def _tend(self) -> bool:
        """Send what is due. True if something is left to send again."""
        now = time.monotonic()
        due: list[tuple[Hold, Update]] = []
        for hold in self.held.copy().values():
            if hold.ending is None and hold.renew_at <= now:
                due.append((hold, hold.renewal()))
            elif hold.ending is not None and hold.resend_until is not None:
                if now < hold.resend_until:
                    due.append((hold, hold.ending))
                else:
                    log.error("Gave up storing the result of key %s.", hold.ending.id)
                    self.held.pop(hold.ending.owner, None)
        due.sort(key=lambda entry: entry[0].ending is not None)  # Renewals have a deadline.
        unsettled = False
        for start in range(0, len(due), _BATCH):
            batch = due[start : start + _BATCH]
            try:
                replies = self._store.apply([hold.for_store(update) for hold, update in batch])
            except Exception as error:
                log.debug("The store took no renewal: %s", error)
                return True
            for (hold, update), reply in zip(batch, replies, strict=True):
                if isinstance(reply, Exception) or not is_settled(update, reply):
                    unsettled = True
                elif update is hold.ending or (hold.ending is None and not reply.applied):
                    self.held.pop(update.owner, None)
                elif hold.ending is not None:
                    # This renewal may have overtaken an ending that left the record running, and undone it.
                    if reply.applied:
                        self.deliver(hold)
                elif update.rerun == hold.reservation.rerun:
                    hold.renewed(now)
        return unsettled

    def _purge(self) -> bool:
        with suppress(Exception):  # Requests report a failing store; purging can wait.
            return self._store.purge()
        return False
