"""The thread that looks after keys between their first write and their last.

It renews leases, so they hold while the application's event loop is blocked; sends again the endings that
the store did not take; and purges expired records.
"""

import logging
import math
import threading
import time
from contextlib import suppress

from msgspec import Struct

from askonce.idempotency.leases import ABANDONED_KEEP_MS, State, Update, is_settled
from askonce.idempotency.stores import Store

log = logging.getLogger("askonce.idempotency")

_RESEND_EVERY_SECONDS = 0.25
_RESEND_FOR_SECONDS = 3600
_PURGE_EVERY_SECONDS = 60
_PURGE_PAUSE_SECONDS = 0.02  # Between the pages of a backlog, to let requests through.
_BATCH = 128


class Lease(Struct, gc=False):
    """This process's hold on one key."""

    id: str
    owner: str
    lease_ms: int
    rerun: bool
    renew_at: float = math.inf  # On `time.monotonic`.
    #: Set once the run is over; from then on the lease is not renewed.
    ending: Update | None = None
    #: Set once delivering the ending has become the keeper's job.
    resend_until: float | None = None

    def renewal(self) -> Update:
        running = State.RUNNING
        return Update(
            self.id, self.owner, running, running, self.lease_ms, ABANDONED_KEEP_MS, self.rerun, False
        )

    def renewed(self, now: float) -> None:
        # With a tick of an eighth of the lease, several renewals can fail before it lapses.
        self.renew_at = now + self.lease_ms / 4000

    def leave_to_keeper(self, ending: Update) -> None:
        """Takes no lock, so a finalizer may call it."""
        self.ending, self.resend_until = ending, time.monotonic() + _RESEND_FOR_SECONDS


class Keeper:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._closed = False
        #: Held while the thread may be inside the store.
        self.working = threading.Lock()
        self.reset()

    def reset(self) -> None:
        """Start empty, with no thread: at first, and in a forked child."""
        self.held: dict[str, Lease] = {}
        self._shortest_lease_ms = math.inf
        self._used = False
        self._lock = threading.Lock()
        self._wake = threading.Event()
        self._thread: threading.Thread | None = None

    def hold(self, lease: Lease) -> None:
        self.held[lease.owner] = lease
        self._used = True
        if lease.lease_ms < self._shortest_lease_ms:
            with self._lock:
                self._shortest_lease_ms = min(self._shortest_lease_ms, lease.lease_ms)
                if self._thread is None:
                    self._thread = threading.Thread(target=self._run, name="askonce-leases", daemon=True)
                    self._thread.start()
            self.wake()

    def deliver(self, lease: Lease, ending: Update) -> None:
        """Keep sending the ending until the store takes it."""
        lease.leave_to_keeper(ending)
        self.hold(lease)
        self.wake()

    def wake(self) -> None:
        self._wake.set()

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
            self._wake.clear()
            with self.working:
                unsettled = self._tend()
                if self._used and time.monotonic() >= purge_at:
                    self._used = self._purge()
                    purge_at = 0.0 if self._used else time.monotonic() + _PURGE_EVERY_SECONDS
            if closing:
                return
            tick = self._shortest_lease_ms / 8000
            if not self._closed:
                pause = _PURGE_PAUSE_SECONDS if not purge_at else _RESEND_EVERY_SECONDS if unsettled else tick
                self._wake.wait(min(tick, pause))

    def _tend(self) -> bool:
        """Send what is due. True if something is left to send again."""
        now = time.monotonic()
        due: list[tuple[Lease, Update]] = []
        for lease in self.held.copy().values():
            if lease.ending is None and lease.renew_at <= now:
                due.append((lease, lease.renewal()))
            elif lease.ending is not None and lease.resend_until is not None:
                if now < lease.resend_until:
                    due.append((lease, lease.ending))
                else:
                    log.error("Gave up storing the result of key %s.", lease.id)
                    self.held.pop(lease.owner, None)
        due.sort(key=lambda entry: entry[0].ending is not None)  # Renewals have a deadline.
        unsettled = False
        for start in range(0, len(due), _BATCH):
            batch = due[start : start + _BATCH]
            try:
                replies = self._store.apply([update for _, update in batch])
            except Exception as error:
                log.debug("The store took no renewal: %s", error)
                return True
            for (lease, update), reply in zip(batch, replies, strict=True):
                if isinstance(reply, Exception) or not is_settled(update, reply):
                    unsettled = True
                elif update is lease.ending or not reply.applied:
                    self.held.pop(lease.owner, None)
                elif update.rerun == lease.rerun:
                    lease.renewed(now)
        return unsettled

    def _purge(self) -> bool:
        with suppress(Exception):  # Requests report a failing store; purging can wait.
            return self._store.purge()
        return False
