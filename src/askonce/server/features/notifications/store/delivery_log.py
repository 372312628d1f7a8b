"""The outbox as people read it."""

from askonce.db import Connection, Row
from askonce.protocol.fields import from_ms
from askonce.protocol.notifications import Delivery, DeliveryQuery

_SELECT = """
    SELECT
        id, kind, status, subject_id, (SELECT title FROM actions WHERE id = d.subject_id),
        recipient_id, (SELECT name FROM destinations WHERE id = d.recipient_id), lane,
        attempts, detail, created_at_ms, updated_at_ms, due_at_ms
    FROM deliveries AS d
"""


def get(db: Connection, delivery_id: str) -> Delivery | None:
    rows = db.execute(f"{_SELECT} WHERE id = ?", delivery_id)
    return _from_row(rows[0]) if rows else None


def newest(db: Connection, query: DeliveryQuery, limit: int) -> list[Delivery]:
    terms = {
        # As an expression, it keeps SQLite from preferring its index to a far narrower one.
        "status || '' = ?" if query.action_id else "status = ?": query.status,
        "subject_id = ?": query.action_id,
        "recipient_id = ?": query.destination_id,
        "id < ?": query.cursor,
    }
    given = {term: value for term, value in terms.items() if value}
    sql = f"{_SELECT} WHERE {' AND '.join(given) or 'true'} ORDER BY id DESC LIMIT ?"
    return [_from_row(row) for row in db.execute(sql, *given.values(), limit)]


def last_tried(db: Connection, destination_id: str) -> Delivery | None:
    """What shows whether a destination works."""
    tried = "status <> 'skipped' AND attempts > 0"
    rows = db.execute(
        f"{_SELECT} WHERE recipient_id = ? AND {tried} ORDER BY id DESC LIMIT 1", destination_id
    )
    return _from_row(rows[0]) if rows else None


def count_tests_after(db: Connection, destination_id: str, delivery_id: str) -> int:
    sql = "SELECT count(*) FROM deliveries WHERE recipient_id = ? AND id > ? AND kind = 'test'"
    return int(db.execute(sql, destination_id, delivery_id)[0][0])


def _from_row(row: Row) -> Delivery:
    id, kind, status, action_id, title, destination_id, name, lane, attempts, detail, *times_ms = row
    created_at_ms, updated_at_ms, due_at_ms = times_ms
    receiver = f"Webhook receiver {lane.partition('_')[2][:6]}"
    return Delivery(
        id=id,
        kind=kind,
        status=status,
        action_id=action_id,
        action_title=title,
        destination_id=destination_id,
        recipient=(name or "A removed destination") if destination_id else receiver,
        attempts=attempts,
        detail=detail,
        created_at=from_ms(created_at_ms),
        updated_at=from_ms(updated_at_ms),
        next_attempt_at=due_at_ms and from_ms(due_at_ms),
    )
