"""The write path. Every change to the database is a `Write`, and this is the only place that runs one.

For each batch, in one transaction:

1. lock the idempotency keys and the names that the writes want, then their records;
2. only then read the clock, the callers and the key records;
3. run the writes in order, each checked against its caller and its key;
4. save the changes, let features react to them, and save the key records and what all this has used.

Callers are answered after the commit. A batch is bounded in what it loads and in what it answers, and leaves
the writes past either bound for a later one.
"""

import secrets
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any

from msgspec import Struct

from askonce.db import Connection, Database
from askonce.idempotency.rules import Verdict, judge
from askonce.protocol.errors import Code, Refusal
from askonce.server.core import credentials, idempotency_keys, schema, usage
from askonce.server.core.callers import Caller, Role, SourceCaller, require_role
from askonce.server.core.commit import Commit, RecordType, Wanted
from askonce.server.core.hooks import Hooks
from askonce.server.core.idempotency_keys import KeyRecord, RequestKey
from askonce.server.core.replies import Reply
from askonce.server.core.reserve import Reserve
from askonce.server.core.settings import Settings
from askonce.server.core.vault import Vault

ACCOUNTS_LOCK = "accounts"
_MOST_LOADED_BYTES = 1024 * 1024
_MOST_REPLY_BYTES = 256 * 1024
_IdsAndNames = tuple[set[str], set[str]]


class Write(Struct, frozen=True):
    run: Callable[[Commit, Any], Reply[Any]]
    caller: Caller
    roles: frozenset[Role]
    key: RequestKey | None = None
    wanted: Sequence[Wanted] = ()
    #: Set for a write that runs SQL of its own. It gets a transaction to itself, under this lock, and its
    #: stored reply is sealed, since it may hold a secret.
    alone_under: str | None = None

    @property
    def owner(self) -> str:
        """Whose line it waits in. Callers with no credential have two: heartbeats, and signing in.

        A line for each heartbeat URL would let anybody pass for any number of owners.
        """
        is_heartbeat = self.caller.role is Role.NOBODY and not self.alone_under
        return "heartbeats" if is_heartbeat else self.caller.key_scope

    @property
    def may_use_reserve(self) -> bool:
        """Admins' changes and signing in may, but not the server's own workers."""
        return self.alone_under == ACCOUNTS_LOCK or (
            self.caller.role is Role.ADMIN and self.caller.credential is not None
        )


class WritePath:
    def __init__(
        self,
        database: Database,
        settings: Settings,
        vault: Vault,
        reserve: Reserve,
        hooks: Sequence[Hooks],
        wake: Callable[[Sequence[str]], None],
    ) -> None:
        self._database = database
        self._settings = settings
        self._vault = vault
        self._reserve = reserve
        self._record_types = [record_type for one in hooks for record_type in one.record_types]
        self._guards = [guard for one in hooks for guard in one.guards]
        self._reactions = [reaction for one in hooks for reaction in one.reactions]
        self._schema_version = len(schema.migrations())
        self._wake = wake
        self._name = secrets.token_hex(8)
        self._topics: list[str] = []

    def apply(self, writes: Sequence[Write]) -> list[Reply[Any] | Exception]:
        results: list[Reply[Any] | Exception] = []
        for batch in _transactions(writes):
            if any(write.may_use_reserve for write in batch):
                self._reserve.make_room()
            results += (done := self._database.transact_batch(batch, self._apply_in))
            # After a rollback this wakes waiters for nothing, which is harmless: they only read again.
            if self._topics:
                self._wake(self._topics)
                self._topics = []
            if len(done) < len(batch):
                break
        return results

    def _apply_in(self, tx: Connection, writes: Sequence[Write]) -> list[Reply[Any] | Exception]:
        tx.allowance = _MOST_LOADED_BYTES if len(writes) > 1 else None
        try:
            commit, callers, known = self._begin(tx, writes)
        finally:
            tx.allowance = None
        used: list[tuple[KeyRecord, Caller]] = []
        results: list[Reply[Any] | Exception] = []
        room = _MOST_REPLY_BYTES
        for write in writes:
            if room < 0:
                break
            try:
                credential = write.caller.credential
                caller = require_role(callers.get(credential) if credential else write.caller, write.roles)
                commit.meter.caller = caller
                results.append(reply := _run_once(write, caller, commit, known, used))
                room -= len(reply.data)
            except Refusal as refusal:
                if write.alone_under:
                    raise  # To roll back what it has written.
                results.append(refusal.with_traceback(None))
        commit.meter.caller = None
        while saved := commit.save():  # A reaction may stage changes, to which others react in turn.
            for record_type, react in self._reactions:
                if record_type in saved:
                    react(commit, saved[record_type])
        idempotency_keys.save(commit, used)
        commit.meter.save(tx)
        if commit.topics:
            tx.notify(list(commit.topics))
            self._topics += commit.topics
        return results

    def _begin(
        self, tx: Connection, writes: Sequence[Write]
    ) -> tuple[Commit, dict[str, Caller], dict[str, KeyRecord]]:
        """Everything here is one round trip."""
        key_ids = {write.key.id for write in writes if write.key}
        wanted = self._wanted(writes)
        all_names = [name for _, names in wanted.values() for name in names]
        tx.lock([*key_ids, *all_names, *filter(None, [writes[0].alone_under])])
        require_known_schema = schema.send_check(tx, self._schema_version)
        try:
            # A later feature's records go first, since they may lead on to an earlier one's.
            found = {one: one.lock_and_load(tx, *wanted[one]) for one in reversed(wanted)}
            now_ms = tx.send_for_now_ms()
            key_records = idempotency_keys.load(tx, key_ids)
            used = usage.load(
                tx, {one.caller.key_scope for one in writes if isinstance(one.caller, SourceCaller)}
            )
            hashes = {write.caller.credential for write in writes if write.caller.credential}
            callers = credentials.callers(tx, hashes, now_ms)
            meter = usage.Meter(self._name, used(), self._reserve.is_disk_low)
            commit = Commit(tx, self._settings, self._vault, now_ms(), meter, self._guards)
        finally:
            require_known_schema()  # If a newer schema has made the rest fail, this is the better error.
        if not writes[0].alone_under:  # Such a write may change a Source or a person, and then look it up.
            commit.know(callers.values())
        for record_type, (ids, names) in wanted.items():
            commit.take(record_type, ids, names, found[record_type]())
        return commit, callers, key_records()

    def _wanted(self, writes: Sequence[Write]) -> dict[RecordType[Any, Any], _IdsAndNames]:
        wanted: dict[RecordType[Any, Any], _IdsAndNames] = defaultdict(lambda: (set(), set()))
        for write in writes:
            for one in write.wanted:
                ids, names = wanted[one.record_type]
                if one.id:
                    ids.add(one.id)
                if one.name:
                    names.add(one.name)
        return {one: wanted[one] for one in self._record_types if one in wanted}


def _run_once(
    write: Write,
    caller: Caller,
    commit: Commit,
    known: dict[str, KeyRecord],
    used: list[tuple[KeyRecord, Caller]],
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
        return idempotency_keys.replay(commit.db, commit.vault, known[key.id])
    reply = write.run(commit, caller)
    known[key.id] = idempotency_keys.record(commit, key, reply, is_secret=write.alone_under is not None)
    used.append((known[key.id], caller))
    return reply


def _transactions(writes: Sequence[Write]) -> Iterator[list[Write]]:
    for is_alone, run in groupby(writes, key=lambda write: write.alone_under is not None):
        together = list(run)
        yield from ([write] for write in together) if is_alone else [together]
