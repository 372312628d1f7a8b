"""The first response to each keyed request."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from askonce.db import Columns, Connection, Later

_ID = Columns(wanted=str)
_ROW = Columns(id=str, fingerprint=str, expires_at_ms=int, status=int, is_sealed=int, data=bytes)
_LOAD = f"SELECT {_ROW.names} FROM batch CROSS JOIN idempotency_keys WHERE id = wanted"
# A row that is already there has expired and not been purged yet.
_SAVE = f"""
    INSERT INTO idempotency_keys ({_ROW.names}) SELECT * FROM batch WHERE true
    ON CONFLICT (id) DO UPDATE SET {", ".join(f"{name} = excluded.{name}" for name in list(_ROW.types)[1:])}
"""


class KeyRecord(NamedTuple):
    id: str
    fingerprint: str
    expires_at_ms: int
    status: int
    is_sealed: int
    data: bytes


def load(db: Connection, ids: Collection[str]) -> Later[dict[str, KeyRecord]]:
    rows = db.send_batch(_LOAD, _ID, [(id,) for id in ids])
    return lambda: {row[0]: KeyRecord(*row) for row in rows()}


def save(tx: Connection, records: Sequence[KeyRecord]) -> None:
    tx.send_batch(_SAVE, _ROW, records)


def purge(tx: Connection, now_ms: int, limit: int) -> int:
    expired = f"SELECT id FROM idempotency_keys WHERE expires_at_ms <= ? LIMIT ? {tx.skip_locked}"
    return len(tx.execute(f"DELETE FROM idempotency_keys WHERE id IN ({expired}) RETURNING 1", now_ms, limit))
