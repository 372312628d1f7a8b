"""A store, its batching writer and its lease keeper: one set for each store in each process.

Leases are taken up and put down on the writer's thread, as the store replies. A caller that is cancelled
while it waits therefore leaves nothing half done.
"""

import atexit
import logging
import os
import secrets
import time
from collections.abc import Sequence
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
    def __init__(self, store: Store) -> None:
        self.store = store
        self.keeper = Keeper(store)
        self._complained_at = -60.0
        self._start()

    def new_owner(self) -> str:
        return f"{self._process}{next(self._serial):x}"

    def close(self) -> None:
        """Finish what is queued and disconnect. Using the ledger again reconnects."""
        self.writer.close()
        self.keeper.close()
        self.store.close()
        self.keeper = Keeper(self.store)
        self._start()

    def _start(self) -> None:
        self.writer: BatchWriter[Job, Answer] = BatchWriter(self._apply, name="askonce-keys")
        self._process, self._serial = secrets.token_hex(10), count()

    def _apply(self, jobs: Sequence[Job]) -> list[Answer]:
        now = time.monotonic()
        answers: list[Answer] = []
        takeovers: dict[int, Reserve] = {}
        for (lease, command), reply in zip(jobs, self._send([job[1] for job in jobs]), strict=True):
            if isinstance(command, Reserve):
                answer = self._reserved(lease, command, reply, now)
                if answer[0] is None and not answer[1]:
                    takeovers[len(answers)] = _takeover(command, answer[2])
            else:
                answer = self._ended(lease, command, reply)
            answers.append(answer)
        if takeovers:
            replies = self._send(list(takeovers.values()))
            for (index, command), reply in zip(takeovers.items(), replies, strict=True):
                answer = self._reserved(jobs[index][0], command, reply, now)
                # Still free and still not ours: a handler's open transaction holds it.
                answers[index] = answer if answer[0] or answer[1] else (Outcome.IN_PROGRESS, 0, answer[2])
        return answers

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

    def _ended(self, lease: Lease, command: Command, reply: Reply | Exception) -> Answer:
        if isinstance(command, Update):
            outcome, settled = ending_of(command, reply), is_settled(command, reply)
        else:  # A look at whether the handler's transaction committed.
            assert lease.ending is not None
            settled = is_settled(lease.ending, reply)
            outcome = ending_of(lease.ending, reply)
        if settled:
            self.keeper.held.pop(lease.owner, None)
        else:
            assert lease.ending is not None
            self.keeper.deliver(lease, lease.ending)
        return outcome, 0, _NO_REPLY if isinstance(reply, Exception) else reply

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
            return list(self.store.apply(commands))
        except Exception as error:
            return [error] * len(commands)


def _takeover(command: Reserve, reply: Reply) -> Reserve:
    if (record := reply.record) is None:
        return command
    return replace(
        command, attempt=next_attempt(record, command.fingerprint, reply.now_ms), replacing=record.version
    )


def _release(command: Reserve) -> Update:
    return Update(command.id, command.owner, State.RUNNING, State.RELEASED, 0, command.ttl_ms)


_ledgers: dict[object, Ledger] = {}


def ledger_for(store: str | Store) -> Ledger:
    """Everything that names one store shares its threads and connections. Each `memory://` is a new store."""
    if isinstance(store, str) and store.strip().startswith("memory:"):
        store = open_store(store)
    name = (store, os.getcwd()) if isinstance(store, str) else store  # A SQLite path may be relative.
    if name not in _ledgers:
        _ledgers.setdefault(name, Ledger(open_store(store) if isinstance(store, str) else store))
    return _ledgers[name]


@atexit.register
def close_stores() -> None:
    """Stop the layer's threads and close its connections, as before dropping a test database."""
    for ledger in list(_ledgers.values()):
        ledger.close()


def _forget_parents_leases() -> None:
    for ledger in _ledgers.values():
        ledger.keeper.reset()
        ledger._start()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parents_leases)
