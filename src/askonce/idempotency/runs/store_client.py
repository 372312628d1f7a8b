"""Sends runs' commands to one store, in batches, from a thread of its own.

Holds are taken up and put down here, as the store replies, whether or not their caller is still waiting.
"""

import asyncio
import logging
import os
import secrets
import time
from collections.abc import Sequence
from itertools import count

from msgspec.structs import replace

from askonce.db import BatchWriter, OverloadedError, UnsuitableError, threads
from askonce.idempotency.errors import SetupError, TransactionError
from askonce.idempotency.rules.records import (
    MENDED,
    KeyOutcome,
    Reserve,
    State,
    StoreCommand,
    StoreReply,
    decide,
    ending_of,
    is_mended,
    is_retry,
    is_settled,
)
from askonce.idempotency.runs.hold import Hold
from askonce.idempotency.runs.housekeeper import Housekeeper
from askonce.idempotency.stores import Store

log = logging.getLogger("askonce.idempotency")

_QUICK_FAILURE_SECONDS = 1
_MAX_HELD_IN_AN_OUTAGE = 10_000


class StoreClient:
    """An answer is an `KeyOutcome`, or None for a reservation or renewal that was granted."""

    def __init__(self, store: Store) -> None:
        self.store = store
        #: Why the store can never work as it is, if that is why it last failed.
        self.unsuitable: UnsuitableError | None = None
        self._complained_at = -60.0
        self._restarting = threads.new_lock()
        self.start()

    def start(self) -> None:
        """Begin with no thread and no hold: at first, after closing, and in a forked child."""
        self.writer: BatchWriter[Hold, KeyOutcome | None] = BatchWriter(
            self.apply, max_batch=self.store.batch_size
        )
        self.housekeeper = Housekeeper(self.store)
        #: Held while the writer is inside the store.
        self.working = threads.new_lock()
        self._process, self._serial = secrets.token_hex(8), count()
        self._pid = os.getpid()

    def notice_fork(self) -> None:
        """A server that forks from C, as uWSGI does, need not run Python's hooks."""
        if self._pid != os.getpid():
            with self._restarting:
                if self._pid != os.getpid():
                    self.start()

    def close(self) -> None:
        """Finish what is queued and disconnect. Using the client again reconnects."""
        self.notice_fork()
        self.writer.close()
        self.housekeeper.close()
        self.store.close()
        self.start()

    def check(self) -> None:
        """Refuse, at start-up, a store that can never work. One that is only away may come back."""
        try:
            self.store.check()
        except UnsuitableError as error:
            raise SetupError(str(error)) from None
        except Exception as error:
            log.error("The idempotency store failed: %s", error)

    def require_transactions(self) -> None:
        if not self.store.supports_transactions:
            raise TransactionError(
                "Transactional mode needs the application's own SQL database as the store."
            )

    def new_owner(self, variant: str) -> str:
        # The clock tells apart processes that were restored from one snapshot.
        return f"{self._process}{time.time_ns() & 0xFFFFFFFF:08x}{next(self._serial):x}.{variant}"

    def call(self, hold: Hold) -> KeyOutcome | None:
        """Send the hold's command, and wait for the answer."""
        try:
            return self.writer.call(hold)
        except OverloadedError as error:
            return self._overloaded(hold, error)

    def submit(self, hold: Hold) -> asyncio.Future[KeyOutcome | None]:
        try:
            return self.writer.submit(hold)
        except OverloadedError as error:
            answer: asyncio.Future[KeyOutcome | None] = asyncio.Future()
            answer.set_result(self._overloaded(hold, error))
            return answer

    def withdraw(self, hold: Hold) -> None:
        """Its caller has stopped waiting for a reservation that may yet be granted."""
        hold.end_unused()
        # Sent any earlier, the release could overtake the reservation. `_reserved` sends it once granted.
        if hold.attempt:
            self.housekeeper.deliver(hold)

    def apply(self, holds: Sequence[Hold]) -> list[KeyOutcome | None]:
        now = time.monotonic()
        commands = [hold.for_store(hold.command) for hold in holds]
        answers: list[KeyOutcome | None] = []
        free: dict[int, Reserve] = {}
        for hold, command, reply in zip(holds, commands, self._send(commands), strict=True):
            if not isinstance(command, Reserve):
                answers.append(self._ended(hold, reply) if hold.ending else _renewed(reply))
                continue
            answers.append(self._reserved(hold, command, reply, now))
            if answers[-1] is None and not hold.attempt:
                free[len(answers) - 1] = _takeover(hold)
        for (index, command), reply in zip(free.items(), self._send(list(free.values())), strict=True):
            answer = self._reserved(holds[index], command, reply, now)
            # Still free and still not ours: a handler's open transaction holds it.
            answers[index] = answer or (None if holds[index].attempt else KeyOutcome.IN_PROGRESS)
        return answers

    def _reserved(
        self, hold: Hold, command: Reserve, reply: StoreReply | Exception, now: float
    ) -> KeyOutcome | None:
        if isinstance(reply, Exception):
            if len(self.housekeeper.held) < _MAX_HELD_IN_AN_OUTAGE:
                hold.end_unused()
                hold.leave_to_housekeeper()
                self.housekeeper.keep(hold)
            return KeyOutcome.STORE_UNAVAILABLE
        hold.clock_offset_ms = reply.now_ms - round(time.monotonic() * 1000)
        record = reply.record
        if not reply.applied and (record is None or record.owner != command.owner):
            hold.found = record
            if record is None:
                return None
            if record.state is State.RUNNING and not record.result and record.owner in self.housekeeper.held:
                # Its lease may have lapsed while the store took no writes, but we know that it is alive.
                record = replace(record, lease_until_ms=reply.now_ms + 1)
            return decide(record, command, reply.now_ms)
        hold.renewed(now)
        self.housekeeper.keep(hold)
        hold.attempt = command.attempt
        if hold.ending is not None:  # It was withdrawn meanwhile.
            self.withdraw(hold)
        return None

    def _ended(self, hold: Hold, reply: StoreReply | Exception) -> KeyOutcome:
        """The command was the hold's ending, or a look at whether the handler's own commit ended it."""
        ending = hold.ending
        assert ending is not None
        hold.found = None if isinstance(reply, Exception) else reply.record
        if is_settled(ending, reply):
            self.housekeeper.held.pop(ending.owner, None)
        else:
            self.housekeeper.deliver(hold)
        return ending_of(ending, reply)

    def _overloaded(self, hold: Hold, error: Exception) -> KeyOutcome:
        return KeyOutcome.STORE_UNAVAILABLE if hold.ending is None else self._ended(hold, error)

    def _send(self, commands: Sequence[StoreCommand]) -> list[StoreReply | Exception]:
        """Owner tokens make every command safe to send twice, which mends a lost reply or connection."""
        if not commands:
            return []
        started = time.monotonic()
        replies = self._send_once(commands)
        failed = [index for index, reply in enumerate(replies) if isinstance(reply, Exception)]
        if failed and time.monotonic() - started < _QUICK_FAILURE_SECONDS:
            for index, reply in zip(failed, self._send_once([commands[i] for i in failed]), strict=True):
                replies[index] = reply
        error = next((replies[i] for i in failed if isinstance(replies[i], Exception)), None)
        self.unsuitable = error if isinstance(error, UnsuitableError) else None
        if error and started - self._complained_at > 5:
            self._complained_at = started
            log.error("The idempotency store failed: %s", error)
        return replies

    def _send_once(self, commands: Sequence[StoreCommand]) -> list[StoreReply | Exception]:
        try:
            with self.working:
                return list(self.store.apply(commands))
        except Exception as error:
            return [error] * len(commands)


def _renewed(reply: StoreReply | Exception) -> KeyOutcome | None:
    if isinstance(reply, Exception):
        return KeyOutcome.STORE_UNAVAILABLE
    return None if reply.applied else KeyOutcome.LEASE_LOST


def _takeover(hold: Hold) -> Reserve:
    asked, record, now_ms = hold.reservation, hold.found, hold.store_now_ms()
    if record is None:
        return asked
    asked.owner = MENDED * is_mended(record, asked, now_ms) + asked.owner.removeprefix(MENDED)
    if not is_retry(record, asked, now_ms):
        return replace(asked, replacing=record.version)
    if (failure := record.failure(now_ms)) is not None:
        hold.earlier_failure = failure.encode()
    return replace(asked, attempt=record.attempt + 1, replacing=record.version)
