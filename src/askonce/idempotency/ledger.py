"""A store, its batching writer and its lease keeper: one set for each store in each process.

Leases are taken up and put down here, as the store replies, whether or not their caller is still waiting.
"""

import atexit
import logging
import os
import secrets
import threading
import time
from collections.abc import Awaitable, Sequence
from contextlib import ExitStack
from itertools import count

from msgspec.structs import replace

from askonce.db import BatchWriter
from askonce.idempotency.keeper import Keeper, Lease
from askonce.idempotency.leases import (
    Command,
    Outcome,
    Reply,
    Reserve,
    State,
    Update,
    decide,
    ending_of,
    is_settled,
    next_attempt,
)
from askonce.idempotency.stores import Store, open_store

log = logging.getLogger("askonce.idempotency")

_QUICK_FAILURE_SECONDS = 1
_MAX_HELD_IN_AN_OUTAGE = 10_000

Job = tuple[Lease, Command]
#: For a reservation the outcome is None if it was granted, and the number is then the attempt's.
Answer = tuple[Outcome | None, int, Reply]
_NO_REPLY = Reply(False, 0)


class Ledger:
    _quiet: bool  # The last batch was of one command.
    _short_cut_taken: bool

    def __init__(self, store: Store) -> None:
        self.store = store
        self.keeper = Keeper(store)
        #: Held while the writer is inside the store.
        self.working = threading.Lock()
        self._complained_at = -60.0
        self._start()

    def new_owner(self) -> str:
        return f"{self._process}{next(self._serial):x}"

    def ask(self, job: Job) -> Awaitable[Answer]:
        """`writer.submit`, unless nothing else is waiting and the store may have a short cut."""
        if self._quiet and not self._short_cut_taken and not self.writer.queued:
            return self._ask_at_once(job)
        return self.writer.submit(job)

    async def _ask_at_once(self, job: Job) -> Answer:
        lease, command = job
        self._short_cut_taken, now = True, time.monotonic()
        if isinstance(command, Reserve):  # The event loop may block before it reads the reply.
            lease.renewed(now)
            self.keeper.hold(lease)
        try:
            reply = await self.store.apply_at_once(command)
        finally:
            self._short_cut_taken = False
        if isinstance(command, Reserve):
            self.keeper.held.pop(lease.owner, None)
        if reply is not None and not _needs_takeover(answer := self._answer(job, reply, now)):
            return answer
        return await self.writer.submit(job)

    def close(self) -> None:
        """Finish what is queued and disconnect. Using the ledger again reconnects."""
        self.writer.close()
        self.keeper.close()
        self.store.close()
        self.keeper = Keeper(self.store)
        self._start()

    def _start(self) -> None:
        self.writer: BatchWriter[Job, Answer] = BatchWriter(
            self._apply, name="askonce-keys", max_batch=self.store.batch_size
        )
        self._process, self._serial = secrets.token_hex(10), count()
        self._quiet, self._short_cut_taken = True, False

    def _apply(self, jobs: Sequence[Job]) -> list[Answer]:
        now, self._quiet = time.monotonic(), len(jobs) == 1
        replies = self._send([command for _, command in jobs])
        answers = [self._answer(job, reply, now) for job, reply in zip(jobs, replies, strict=True)]
        if free := [index for index, answer in enumerate(answers) if _needs_takeover(answer)]:
            takeovers = [_takeover(jobs[index][1], answers[index][2]) for index in free]
            for index, command, reply in zip(free, takeovers, self._send(takeovers), strict=True):
                answer = self._reserved(jobs[index][0], command, reply, now)
                # Still free and still not ours: a handler's open transaction holds it.
                answers[index] = (Outcome.IN_PROGRESS, 0, answer[2]) if _needs_takeover(answer) else answer
        return answers

    def _answer(self, job: Job, reply: Reply | Exception, now: float) -> Answer:
        lease, command = job
        if isinstance(command, Reserve):
            return self._reserved(lease, command, reply, now)
        return self._ended(lease, reply)

    def _reserved(self, lease: Lease, command: Reserve, reply: Reply | Exception, now: float) -> Answer:
        if isinstance(reply, Exception):
            # The reservation may have landed. Nothing ran, so it must not turn into an unknown outcome.
            if len(self.keeper.held) < _MAX_HELD_IN_AN_OUTAGE:
                lease.leave_to_keeper(_release(command))
                self.keeper.hold(lease)
            return Outcome.STORE_UNAVAILABLE, 0, _NO_REPLY
        record = reply.record
        if not reply.applied and (record is None or record.owner != command.owner):
            return decide(record, command.fingerprint, reply.now_ms) if record else None, 0, reply
        lease.renewed(now)
        self.keeper.hold(lease)
        if lease.ending is not None:  # Its caller was cancelled meanwhile.
            self.keeper.deliver(lease, lease.ending)
        return None, command.attempt, reply

    def _ended(self, lease: Lease, reply: Reply | Exception) -> Answer:
        """The command was the lease's ending, or a look at whether the handler's own commit ended it."""
        assert lease.ending is not None
        if is_settled(lease.ending, reply):
            self.keeper.held.pop(lease.owner, None)
        else:
            self.keeper.deliver(lease, lease.ending)
        return ending_of(lease.ending, reply), 0, _NO_REPLY if isinstance(reply, Exception) else reply

    def _send(self, commands: Sequence[Command]) -> list[Reply | Exception]:
        """Owner tokens make every command safe to send twice, which mends a lost reply or connection."""
        started = time.monotonic()
        replies = self._send_once(commands)
        failed = [index for index, reply in enumerate(replies) if isinstance(reply, Exception)]
        if failed and time.monotonic() - started < _QUICK_FAILURE_SECONDS:
            for index, reply in zip(failed, self._send_once([commands[i] for i in failed]), strict=True):
                replies[index] = reply
        error = next((replies[i] for i in failed if isinstance(replies[i], Exception)), None)
        if error and started - self._complained_at > 5:
            self._complained_at = started
            log.error("The idempotency store failed: %s", error)
        return replies

    def _send_once(self, commands: Sequence[Command]) -> list[Reply | Exception]:
        try:
            with self.working:
                return list(self.store.apply(commands))
        except Exception as error:
            return [error] * len(commands)


def _needs_takeover(answer: Answer) -> bool:
    return answer[0] is None and not answer[1]


def _takeover(command: Command, reply: Reply) -> Reserve:
    assert isinstance(command, Reserve)
    if (record := reply.record) is None:
        return command
    return replace(
        command, attempt=next_attempt(record, command.fingerprint, reply.now_ms), replacing=record.version
    )


def _release(command: Reserve) -> Update:
    return Update(command.id, command.owner, State.RUNNING, State.RELEASED, 0, command.ttl_ms)


_ledgers: dict[object, Ledger] = {}


def ledger_for(store: str | Store) -> Ledger:
    """Everything that names one store shares its threads and connections."""
    name = (store, os.getcwd()) if isinstance(store, str) else store  # A SQLite path may be relative.
    if name not in _ledgers:
        _ledgers.setdefault(name, Ledger(open_store(store) if isinstance(store, str) else store))
    return _ledgers[name]


@atexit.register
def close_stores() -> None:
    """Stop the layer's threads and close its connections, as before dropping a test database."""
    for ledger in list(_ledgers.values()):
        ledger.close()


_forking = threading.Lock()
_paused = ExitStack()


def _pause() -> None:
    """A child forked while a thread is inside SQLite would inherit locks that nobody will ever release."""
    _paused.enter_context(_forking)
    for ledger in list(_ledgers.values()):
        _paused.enter_context(ledger.working)
        _paused.enter_context(ledger.keeper.working)


def _resume() -> None:
    _paused.pop_all().close()


def _forget_parents_leases() -> None:
    _resume()
    for ledger in _ledgers.values():
        ledger.keeper.reset()
        ledger._start()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_pause, after_in_parent=_resume, after_in_child=_forget_parents_leases)
