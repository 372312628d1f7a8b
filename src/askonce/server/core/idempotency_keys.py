"""The first response to each keyed request."""

import zlib
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from askonce.db import Columns, Connection, Later
from askonce.server.core import parts
from askonce.server.core.callers import Caller, SourceCaller
from askonce.server.core.commit import Commit
from askonce.server.core.replies import Reply
from askonce.server.core.vault import Vault

_ROW_BYTES = 250  # The other columns, and the indexes.
_ROW = Columns(
    id=str,
    fingerprint=str,
    expires_at_ms=int,
    status=int,
    subject_id=str,
    is_sealed=int,
    is_packed=int,
    data=bytes,
)
_LOAD = f"SELECT {_ROW.names} FROM batch CROSS JOIN idempotency_keys WHERE id = wanted"
# A row that is already there has expired and not been purged yet.
_SAVE = f"""
    INSERT INTO idempotency_keys ({_ROW.names}) SELECT * FROM batch WHERE true
    ON CONFLICT (id) DO UPDATE SET {", ".join(f"{name} = excluded.{name}" for name in list(_ROW.types)[1:])}
"""


class RequestKey(Struct, frozen=True):
    """An idempotency key hashed with its scope, and the fingerprint of the request that carried it."""

    id: str
    fingerprint: str
    ttl_seconds: int


class KeyRecord(NamedTuple):
    id: str
    fingerprint: str
    expires_at_ms: int
    status: int
    subject_id: str | None
    is_sealed: int
    is_packed: int
    data: bytes


def record(commit: Commit, key: RequestKey, reply: Reply[Any], *, is_secret: bool) -> KeyRecord:
    expires_at_ms = commit.now_ms + key.ttl_seconds * 1000
    data = commit.vault.seal(reply.data) if is_secret else reply.data
    return KeyRecord(
        key.id, key.fingerprint, expires_at_ms, reply.status, reply.subject_id, int(is_secret), 0, data
    )


def replay(db: Connection, vault: Vault, first: KeyRecord) -> Reply[Any]:
    data = first.data
    if first.is_sealed:
        data = vault.unseal(data)
    elif first.is_packed:
        data = parts.unpack(db, first.subject_id or "", zlib.decompress(data))
    return Reply(first.status, data, first.subject_id, replayed=True)


def load(db: Connection, ids: Collection[str]) -> Later[dict[str, KeyRecord]]:
    rows = db.send_wanted(_LOAD, ids)
    return lambda: {row[0]: KeyRecord(*row) for row in rows()}


def save(commit: Commit, used: Sequence[tuple[KeyRecord, Caller]]) -> None:
    """After the records that they tell of, so that a reply adds only the parts that are its own."""
    rows = []
    for one, caller in used:
        row, added = one, 0
        if len(one.data) >= parts.LARGE_DOCUMENT_BYTES and one.subject_id and not one.is_sealed:
            packed, added = parts.pack_reply(commit.db, one.subject_id, one.data, one.expires_at_ms)
            row = one._replace(is_packed=1, data=zlib.compress(packed))
        if isinstance(caller, SourceCaller):
            commit.meter.add_until(caller.key_scope, _ROW_BYTES + len(row.data) + added, row.expires_at_ms)
        rows.append(row)
    commit.db.send_batch(_SAVE, _ROW, rows)


def purge(tx: Connection, now_ms: int, limit: int) -> int:
    expired = f"SELECT id FROM idempotency_keys WHERE expires_at_ms <= ? LIMIT ? {tx.skip_locked}"
    return len(tx.execute(f"DELETE FROM idempotency_keys WHERE id IN ({expired}) RETURNING 1", now_ms, limit))


def subjects_after(db: Connection, after_key: str, limit: int) -> tuple[set[str], str | None]:
    """The records that a page of live keys would replay, and the key to go on from.

    Reading every key once a sweep costs less than an index on them, which every write would pay for.
    """
    sql = "SELECT id, expires_at_ms, subject_id FROM idempotency_keys WHERE id > ? ORDER BY id LIMIT ?"
    now_ms, rows = db.now_ms(), db.execute(sql, after_key, limit)
    live = {subject_id for _, expires_at_ms, subject_id in rows if subject_id and expires_at_ms > now_ms}
    return live, rows[-1][0] if rows else None
