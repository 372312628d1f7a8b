"""Attachments, their chunks, and which Actions show them."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from askonce.db import Columns, Connection
from askonce.protocol.fields import Environment
from askonce.server.core import usage
from askonce.server.core.ids import new_id
from askonce.server.features.attachments.rules.paging import Chunk, chunks_of

#: How long an upload waits to be shown, and how often one that is shown is looked at again.
_GRACE_MS = 24 * 3600 * 1000
#: A megabyte: as much as one read or one step of the purge handles.
CHUNKS_AT_ONCE = 16

_FIELDS = "id, size, received, line_breaks, is_verified"
_CHUNK = Columns(attachment_id=str, number=int, line_breaks_before=int, body=bytes)
_SHOWN = Columns(action_id=str, digest=str, wanted=str)


class Attachment(Struct, frozen=True):
    id: str
    size: int
    received: int = 0
    line_breaks: int = 0
    is_verified: int = 0


def name_of(source_id: str, environment: Environment, digest: str, size: int) -> str:
    """Nothing is shared between Sources, so none can learn what another has uploaded."""
    return f"{source_id}/{environment}/{digest}/{size}"


def lock(tx: Connection, name: str) -> Attachment | None:
    """The purge passes it over until this transaction has ended."""
    rows = tx.execute(f"SELECT {_FIELDS} FROM attachments WHERE name = ? {tx.for_update}", name)
    return Attachment(*rows[0]) if rows else None


def add(
    tx: Connection, source_id: str, environment: Environment, name: str, size: int, now_ms: int
) -> Attachment:
    added = Attachment(new_id("att", now_ms), size)
    sql = f"""
        INSERT INTO attachments ({_FIELDS}, source_id, environment, name, check_at_ms)
        VALUES (?, ?, 0, 0, 0, ?, ?, ?, ?)
    """
    tx.execute(sql, added.id, size, source_id, environment, name, now_ms + _GRACE_MS)
    return added


def append(tx: Connection, attachment: Attachment, data: bytes, now_ms: int) -> Attachment:
    """With no data, this only renews the grace."""
    chunks = chunks_of(data, attachment.received, attachment.line_breaks)
    rows = [(attachment.id, *chunk) for chunk in chunks]
    tx.send_batch(f"INSERT INTO attachment_chunks ({_CHUNK.names}) SELECT * FROM batch", _CHUNK, rows)
    received, line_breaks = attachment.received + len(data), attachment.line_breaks + data.count(b"\n")
    sql = "UPDATE attachments SET received = ?, line_breaks = ?, check_at_ms = ? WHERE id = ?"
    tx.execute(sql, received, line_breaks, now_ms + _GRACE_MS, attachment.id)
    return replace(attachment, received=received, line_breaks=line_breaks)


def mark_verified(tx: Connection, attachment_id: str) -> None:
    tx.execute("UPDATE attachments SET is_verified = 1 WHERE id = ?", attachment_id)


def give_up(tx: Connection, attachment_id: str) -> None:
    """Free its name at once. Deleting its chunks here would hold other writers up."""
    tx.execute("UPDATE attachments SET name = NULL, check_at_ms = 0 WHERE id = ?", attachment_id)


def chunks(db: Connection, attachment_id: str, first: int, last: int) -> list[Chunk]:
    sql = """
        SELECT number, line_breaks_before, body FROM attachment_chunks
        WHERE attachment_id = ? AND number BETWEEN ? AND ? ORDER BY number
    """
    return [Chunk(*row) for row in db.execute(sql, attachment_id, first, last)]


def note_shown(tx: Connection, shown: Sequence[tuple[str, str, str]]) -> None:
    """Each is an Action's id, and the digest and name of an attachment."""
    sql = """
        INSERT INTO shown_attachments (action_id, digest, attachment_id)
        SELECT action_id, digest, id FROM batch CROSS JOIN attachments WHERE name = wanted
        ON CONFLICT DO NOTHING
    """
    tx.send_batch(sql, _SHOWN, shown)


def shown_by(db: Connection, action_id: str, digest: str) -> Attachment | None:
    sql = f"""
        SELECT {_FIELDS} FROM shown_attachments JOIN attachments ON id = attachment_id
        WHERE action_id = ? AND digest = ?
    """
    rows = db.execute(sql, action_id, digest)
    return Attachment(*rows[0]) if rows else None


def purge(tx: Connection, now_ms: int, limit: int) -> int:
    """Delete a little of what no Action shows. A full step of chunks counts as the limit: there is more."""
    sql = f"SELECT id FROM attachments WHERE check_at_ms <= ? ORDER BY check_at_ms LIMIT ? {tx.skip_locked}"
    due = [attachment_id for (attachment_id,) in tx.execute(sql, now_ms, limit)]
    room = CHUNKS_AT_ONCE
    for attachment_id in due:
        # Asked only now that the row is locked, so that an Action which has just committed is seen.
        if tx.execute("SELECT 1 FROM shown_attachments WHERE attachment_id = ? LIMIT 1", attachment_id):
            sql = "UPDATE attachments SET check_at_ms = ? WHERE id = ?"
            tx.execute(sql, now_ms + _GRACE_MS, attachment_id)
            continue
        give_up(tx, attachment_id)
        some = "SELECT attachment_id, number FROM attachment_chunks WHERE attachment_id = ? LIMIT ?"
        sql = f"DELETE FROM attachment_chunks WHERE (attachment_id, number) IN ({some}) RETURNING 1"
        if not (room := room - len(tx.execute(sql, attachment_id, room))):
            return limit
        tx.execute("DELETE FROM attachments WHERE id = ?", attachment_id)
        usage.give_back(tx, [attachment_id])
    return len(due)
