"""Storing the large fields of a JSON document once, however many documents of one record repeat them.

Each such field is a part, kept under its record's id and its SHA-256. The document holds that digest in its
place, between two control characters, which JSON never contains. Unpacking puts the same bytes back, so a
stored reply comes out exactly as it was sent, whatever has become of the code that made it.
"""

from collections.abc import Mapping, Sequence
from hashlib import sha256

import msgspec
from msgspec import Raw

from askonce.db import Columns, Connection
from askonce.server.core.usage import end_of_hour

#: A smaller document is stored as it is, which spares most writes a second table.
LARGE_DOCUMENT_BYTES = 8192
_LARGE_FIELD_BYTES = 200
_MARK = b"\x01"
_FOR_GOOD_MS = 2**62
#: An empty part that every reply keeps. Its expiry says how long any reply may need its owner's parts.
_LAST_REPLY = "reply"
# A document and its parts are read in two statements, and the purge must not come between them.
_GRACE_MS = 60_000

_ROW = Columns(owner_id=str, digest=str, expires_at_ms=int, body=bytes)
_KEEP = f"""
    INSERT INTO parts ({_ROW.names}) SELECT * FROM batch WHERE true
    ON CONFLICT (owner_id, digest) DO UPDATE SET expires_at_ms = excluded.expires_at_ms
    WHERE excluded.expires_at_ms > parts.expires_at_ms
"""
_LOAD = "SELECT digest, body FROM batch CROSS JOIN parts WHERE owner_id = ? AND digest = wanted"
_EXPIRIES = "SELECT digest, expires_at_ms FROM batch CROSS JOIN parts WHERE owner_id = ? AND digest = wanted"
_fields_of = msgspec.json.Decoder(dict[str, Raw]).decode


def pack(tx: Connection, owner_id: str, document: bytes) -> bytes:
    """`document` is an object as msgspec encodes it. Its parts last as long as their owner."""
    if len(document) < LARGE_DOCUMENT_BYTES:
        return document
    packed, bodies = _split(document)
    _keep(tx, owner_id, bodies, _FOR_GOOD_MS)
    return packed


def pack_reply(tx: Connection, owner_id: str, document: bytes, until_ms: int) -> tuple[bytes, int]:
    """Its parts last at least until then. Also gives the size of those that were not there yet."""
    packed, bodies = _split(document)
    # To the hour, or each repeat would write its parts again to move their expiry.
    return packed, _keep(tx, owner_id, bodies | {_LAST_REPLY: b""}, end_of_hour(until_ms))


def unpack(db: Connection, owner_id: str, packed: bytes) -> bytes:
    pieces = packed.split(_MARK)
    if digests := [digest.decode() for digest in pieces[1::2]]:
        bodies: dict[str, bytes] = dict(db.execute_wanted(_LOAD, digests, owner_id))
        pieces[1::2] = [bodies[digest] for digest in digests]
    return b"".join(pieces)


def disown(tx: Connection, owner_ids: Sequence[str], now_ms: int) -> None:
    """Leave the parts of deleted records to the purge, once no reply needs them."""
    sql = f"""
        UPDATE parts SET expires_at_ms = coalesce((
            SELECT expires_at_ms FROM parts AS mark
            WHERE mark.owner_id = parts.owner_id AND mark.digest = '{_LAST_REPLY}'
        ), ?) WHERE owner_id IN (SELECT wanted FROM batch)
    """
    tx.execute_wanted(sql, owner_ids, now_ms)


def purge(tx: Connection, now_ms: int, limit: int) -> int:
    expired = f"SELECT owner_id, digest FROM parts WHERE expires_at_ms <= ? LIMIT ? {tx.skip_locked}"
    sql = f"DELETE FROM parts WHERE (owner_id, digest) IN ({expired}) RETURNING 1"
    return len(tx.execute(sql, now_ms - _GRACE_MS, limit))


def _split(document: bytes) -> tuple[bytes, dict[str, bytes | Raw]]:
    fields = _fields_of(document)
    bodies: dict[str, bytes | Raw] = {}
    for name, value in fields.items():
        if len(value) >= _LARGE_FIELD_BYTES:
            digest = sha256(value).hexdigest()
            bodies[digest], fields[name] = value, Raw(_MARK + digest.encode() + _MARK)
    return msgspec.json.encode(fields), bodies


def _keep(tx: Connection, owner_id: str, bodies: Mapping[str, bytes | Raw], until_ms: int) -> int:
    kept_until: dict[str, int] = dict(tx.execute_wanted(_EXPIRIES, bodies, owner_id))
    lacking = (digest for digest in bodies if kept_until.get(digest, 0) < until_ms)
    tx.send_batch(_KEEP, _ROW, [(owner_id, digest, until_ms, bytes(bodies[digest])) for digest in lacking])
    return sum(len(body) for digest, body in bodies.items() if digest not in kept_until)
