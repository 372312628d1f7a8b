"""The write path. Every change to the database is a `Write`, and this is the only place that runs one.

For each batch, in one transaction:

1. lock the idempotency keys and dedupe keys that the writes name, then their Actions;
2. only then read the clock, the callers and the key records;
3. run the writes in arrival order, each checked against its caller and its key;
4. write the Actions, events, deliveries and key records, in one statement each.

Callers are answered after the commit.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any, Generic, Self, TypeVar

import msgspec
from msgspec import Struct

from askonce.db import Connection, Database
from askonce.idempotency.rules import Verdict, judge
from askonce.protocol.errors import Code, Refusal
from askonce.server.core import credentials, idempotency_keys
from askonce.server.core.callers import Caller, Role, require_role
from askonce.server.core.commit import Commit
from askonce.server.core.idempotency_keys import KeyRecord
from askonce.server.core.vault import Vault
from askonce.server.features.actions.store import actions, events
from askonce.server.features.notifications import queueing as deliveries

T = TypeVar("T")

_encode = msgspec.json.Encoder().encode


class Reply(Struct, Generic[T], frozen=True):
    """A write's answer, already encoded, since a replay must give the very same one."""

    status: int
    data: bytes
    replayed: bool = False

    @classmethod
    def of(cls, value: T, status: int = 200) -> Self:
        return cls(status, _encode(value))

    def read(self, kind: type[T]) -> T:
        return msgspec.json.decode(self.data, type=kind)


class RequestKey(Struct, frozen=True):
    """An idempotency key hashed with its scope, and the fingerprint of the request that carried it."""

    id: str
    fingerprint: str
    ttl_seconds: int


class Write(Struct, frozen=True):
    run: Callable[[Commit, Any], Reply[Any]]
    caller: Caller
    roles: frozenset[Role]
    key: RequestKey | None = None
    action_ids: Sequence[str] = ()
    dedupe_name: str | None = None
    #: Set for a write that runs SQL of its own. It gets a transaction to itself, under this lock, and its
    #: stored reply is sealed, since it may hold a secret.
    alone_under: str | None = None


class WritePath:
    def __init__(self, database: Database, vault: Vault, wake: Callable[[Sequence[str]], None]) -> None:
        self._database = database
        self._vault = vault
        self._wake = wake
        self._topics: list[str] = []

    def apply(self, writes: Sequence[Write]) -> list[Reply[Any] | Exception]:
        results: list[Reply[Any] | Exception] = []
        for batch in _transactions(writes):
            results += self._database.transact_batch(batch, self._apply_in)
            # After a rollback this wakes waiters for nothing, which is harmless: they only read again.
            if self._topics:
                self._wake(self._topics)
                self._topics = []
        return results

    def _apply_in(self, tx: Connection, writes: Sequence[Write]) -> list[Reply[Any] | Exception]:
        key_ids = {write.key.id for write in writes if write.key}
        dedupe_names = {write.dedupe_name for write in writes if write.dedupe_name}
        tx.lock([*key_ids, *dedupe_names, *filter(None, [writes[0].alone_under])])
        named_ids = {action_id for write in writes for action_id in write.action_ids}
        locked = actions.lock_and_load(tx, named_ids, dedupe_names)
        now_ms = tx.send_for_now_ms()
        records = idempotency_keys.load(tx, key_ids)
        hashes = {write.caller.credential for write in writes if write.caller.credential}
        callers = credentials.callers(tx, hashes)  # The first to wait: all of the above is one round trip.

        commit, known = Commit(tx, self._vault, now_ms(), locked()), records()
        used: list[KeyRecord] = []

        results: list[Reply[Any] | Exception] = []
        for write in writes:
            try:
                credential = write.caller.credential
                caller = require_role(callers.get(credential) if credential else write.caller, write.roles)
                results.append(self._run_once(write, caller, commit, known, used))
            except Refusal as refusal:
                if write.alone_under:
                    raise  # To roll back what it has written.
                results.append(refusal.with_traceback(None))

        actions.save(tx, commit.changes)
        events.add(tx, commit.changes)
        idempotency_keys.save(tx, used)
        deliveries.enqueue(commit)
        if commit.topics:
            tx.notify(list(commit.topics))
            self._topics += commit.topics
        return results

    def _run_once(
        self, write: Write, caller: Caller, commit: Commit, known: dict[str, KeyRecord], used: list[KeyRecord]
    ) -> Reply[Any]:
        if (key := write.key) is None:
            return write.run(commit, caller)
        verdict = judge(known.get(key.id), key.fingerprint, commit.now_ms)
        if verdict is Verdict.REUSED:
            raise Refusal(
                Code.IDEMPOTENCY_KEY_REUSED,
                "This Idempotency-Key was first used for a different request. "
                "Send that request unchanged, or use a new key for a new request.",
            )
        if verdict is Verdict.REPLAY:
            first = known[key.id]
            return Reply(
                first.status, self._vault.unseal(first.data) if first.is_sealed else first.data, True
            )

        reply = write.run(commit, caller)
        is_sealed = write.alone_under is not None
        data = self._vault.seal(reply.data) if is_sealed else reply.data
        expires_at_ms = commit.now_ms + key.ttl_seconds * 1000
        known[key.id] = KeyRecord(key.id, key.fingerprint, expires_at_ms, reply.status, int(is_sealed), data)
        used.append(known[key.id])
        return reply


def _transactions(writes: Sequence[Write]) -> Iterator[list[Write]]:
    for is_alone, run in groupby(writes, key=lambda write: write.alone_under is not None):
        together = list(run)
        yield from ([write] for write in together) if is_alone else [together]
