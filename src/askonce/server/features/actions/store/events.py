"""Each Action's history. Rows are only ever added."""

from collections.abc import Collection, Sequence

import msgspec

from askonce.db import Columns, Connection
from askonce.protocol.responses import Event
from askonce.server.features.actions.rules.state import Change

_ROW = Columns(action_id=str, is_repeat=int, sequence=int, type=str, created_at_ms=int, event=str)
_ADD = f"INSERT INTO events ({_ROW.names}) SELECT * FROM batch"
_encode = msgspec.json.Encoder().encode
decode_event = msgspec.json.Decoder(Event).decode


def add(tx: Connection, changes: Sequence[Change]) -> None:
    rows = [
        (
            event.action_id,
            int(change.is_repeat),
            event.sequence,
            event.type,
            change.after.updated_at_ms,
            _encode(event).decode(),
        )
        for change in changes
        if (event := change.event)
    ]
    tx.send_batch(_ADD, _ROW, rows)


def after(db: Connection, action_id: str, sequence: int, limit: int) -> list[Event]:
    """The next events, oldest first."""
    part = """
        SELECT sequence, event FROM events
        WHERE action_id = ? AND is_repeat = ? AND sequence > ? ORDER BY sequence LIMIT ?
    """
    rows = db.execute(
        f"SELECT * FROM ({part}) AS steps UNION ALL SELECT * FROM ({part}) AS repeats"
        " ORDER BY sequence LIMIT ?",
        *(action_id, 0, sequence, limit),
        *(action_id, 1, sequence, limit),
        limit,
    )
    return [decode_event(event) for _, event in rows]


def of_types(
    db: Connection, action_id: str, types: Collection[str], limit: int, *, after: int | None = None
) -> list[Event]:
    """The next ones or, without `after`, the latest. Oldest first."""
    sql = f"""
        SELECT event FROM events WHERE action_id = ? AND is_repeat = 0 AND sequence > ?
        AND type IN ({", ".join("?" * len(types))})
        ORDER BY sequence {"DESC" if after is None else ""} LIMIT ?
    """
    found = [decode_event(event) for (event,) in db.execute(sql, action_id, after or 0, *types, limit)]
    return sorted(found, key=lambda event: event.sequence)


def latest_without_repeats(db: Connection, action_id: str, limit: int) -> list[Event]:
    """Oldest first. A gap between two sequence numbers is that many identical repeats."""
    sql = "SELECT event FROM events WHERE action_id = ? AND is_repeat = 0 ORDER BY sequence DESC LIMIT ?"
    return [decode_event(event) for (event,) in reversed(db.execute(sql, action_id, limit))]
