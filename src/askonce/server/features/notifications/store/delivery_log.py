"""The outbox as people read it."""

from askonce.db import Connection, Row
from askonce.protocol.fields import from_ms
from askonce.protocol.notifications import Delivery, DeliveryAttempt, DeliveryQuery
from askonce.server.core import admin_log
from askonce.server.outbox import bundles
from askonce.server.outbox.pacing import next_message_at_ms

_SELECT = """
    SELECT
        own_id, kind, status, own_subject_id,
        coalesce(
            (
                SELECT title FROM delivery_attempts WHERE delivery_id = d.id AND title IS NOT NULL
                ORDER BY number DESC LIMIT 1
            ),
            (SELECT title FROM actions WHERE id = d.own_subject_id)
        ),
        recipient_id, (SELECT name FROM destinations WHERE id = d.recipient_id), lane,
        attempts, detail, is_leased,
        created_at_ms, updated_at_ms, due_at_ms, (SELECT busy_until_ms FROM paced_lanes WHERE lane = d.lane)
"""
# Each of these names the rows to look in, which an index finds, and then the deliveries among them.
_WITH_ID = "id IN (?, ?) AND own_id = ?"
_BEFORE = "id < ? AND own_id < ?"
_ABOUT = "subject_id IN (SELECT ? UNION SELECT id FROM bundles WHERE member_id = ?) AND own_subject_id = ?"
_MOST_ATTEMPTS = 200
_RECEIVERS = {"hook": "Webhook receiver", "call": "Webhook receiver"}


def get(db: Connection, delivery_id: str) -> Delivery | None:
    return next(iter(_newest(db, 1, _WITH_ID, bundles.row_of(delivery_id), delivery_id, delivery_id)), None)


def attempts_of(db: Connection, delivery_id: str) -> list[DeliveryAttempt]:
    sql = f"""
        SELECT number, ended_at_ms, status, detail, text FROM delivery_attempts
        WHERE delivery_id = (SELECT id FROM {bundles.SINGLES} WHERE {_WITH_ID}) ORDER BY number DESC LIMIT ?
    """
    rows = db.execute(sql, bundles.row_of(delivery_id), delivery_id, delivery_id, _MOST_ATTEMPTS)
    return [
        DeliveryAttempt(number=number, ended_at=from_ms(at_ms), status=status, detail=detail, text=text)
        for number, at_ms, status, detail, text in rows
    ]


def newest(db: Connection, query: DeliveryQuery, limit: int) -> list[Delivery]:
    # As expressions, other columns keep SQLite from preferring their indexes to an Action's far narrower one.
    equals = "|| '' = ?" if query.action_id else "= ?"
    terms = {
        _ABOUT: query.action_id,
        f"status {equals}": query.status,
        f"recipient_id {equals}": query.destination_id,
        _BEFORE: query.cursor,
    }
    given = {term: value for term, value in terms.items() if value}
    values = [value for term, value in given.items() for _ in range(term.count("?"))]
    return _newest(db, limit, " AND ".join(given) or "true", *values)


def last_tried(db: Connection, destination_id: str) -> Delivery | None:
    """What shows whether a destination works."""
    has_result = "(status IN ('sent', 'failed') OR (status = 'pending' AND detail IS NOT NULL))"
    return next(iter(_newest(db, 1, f"recipient_id = ? AND {has_result}", destination_id)), None)


def count_tests_after(db: Connection, destination_id: str, delivery_id: str) -> int:
    sql = "SELECT count(*) FROM deliveries WHERE recipient_id = ? AND id > ? AND kind = 'test'"
    return int(db.execute(sql, destination_id, delivery_id)[0][0])


def _newest(db: Connection, limit: int, where: str, *values: object) -> list[Delivery]:
    # Indexes give the order of rows, which differs from that of own ids only within a bundle.
    near = f"SELECT * FROM {bundles.SINGLES} WHERE {where} ORDER BY id DESC LIMIT ?"
    sql = f"{_SELECT} FROM ({near}) AS d ORDER BY own_id DESC LIMIT ?"
    rows, now_ms = db.execute(sql, *values, limit + bundles.SIZE, limit), db.now_ms()
    is_held = admin_log.is_held(db)
    return [_from_row(row, now_ms, is_held) for row in rows]


def _from_row(row: Row, now_ms: int, is_held: bool) -> Delivery:
    id, kind, status, subject_id, title, destination_id, name, lane, attempts, detail, *rest = row
    is_leased, created_at_ms, updated_at_ms, due_at_ms, busy_until_ms = rest
    is_under_way = bool(is_leased and due_at_ms > now_ms)
    is_planned = due_at_ms is not None and not (is_under_way or is_held)
    channel, _, tag = lane.partition("_")
    receiver = f"{_RECEIVERS.get(channel, channel.capitalize())} {tag.rpartition('/')[2][:6]}"
    return Delivery(
        id=id,
        kind=kind,
        status=status,
        action_id=subject_id if title is not None else None,
        action_title=title,
        destination_id=destination_id,
        recipient=(name or "A removed destination") if destination_id else receiver,
        attempts=attempts,
        detail=detail,
        created_at=from_ms(created_at_ms),
        updated_at=from_ms(updated_at_ms),
        next_attempt_at=from_ms(max(due_at_ms, next_message_at_ms(busy_until_ms or 0)))
        if is_planned
        else None,
        is_under_way=is_under_way,
    )
