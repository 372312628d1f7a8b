"""Adding deliveries to the outbox, taking them from it, and recording what came of them.

A lease only moves a delivery's due time on. So one whose server dies simply falls due again, and nothing is
marked as sent before it has been.
"""

import random
from bisect import bisect
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

from msgspec import Struct

from askonce.db import Columns, Connection
from askonce.server.core.commit import Commit
from askonce.server.core.ids import new_id
from askonce.server.outbox.pacing import (
    MESSAGE_INTERVAL_MS,
    RETRY_FOR_MS,
    SendResult,
    busy_with_one_to_spare_ms,
    retry_at_ms,
)

TOPIC = "outbox"

_FIRST_LOOK = 256
_ROW = Columns(
    id=str, lane=str, kind=str, due_at_ms=int, subject_id=str, recipient_id=str, note=str, places=int
)
_ADD = f"""
    INSERT INTO deliveries ({_ROW.names}, status, attempts, retry_until_ms, created_at_ms, updated_at_ms)
    SELECT *, 'pending', 0, due_at_ms + ?, ?, ? FROM batch
"""
_COUNT_MESSAGE = """
    INSERT INTO paced_lanes VALUES (?, ?) ON CONFLICT (lane) DO UPDATE SET busy_until_ms = CASE
        WHEN paced_lanes.busy_until_ms > ? THEN paced_lanes.busy_until_ms + ? ELSE excluded.busy_until_ms
    END
"""
_PENDING = """
    SELECT id, kind, subject_id, recipient_id, note, attempts + 1, resent_after, retry_until_ms, places
    FROM deliveries WHERE lane = ?
"""
_LEASE = """
    UPDATE deliveries SET due_at_ms = ?, attempts = attempts + 1, is_leased = 1
    WHERE id IN (SELECT wanted FROM batch)
"""
_ATTEMPT = Columns(wanted=str, number=int, new_status=str, new_detail=str, title=str, text=str)
# The join leaves out a delivery that has been deleted meanwhile.
_RECORD = """
    INSERT INTO delivery_attempts SELECT id, number, ?, new_status, new_detail, title, text
    FROM batch CROSS JOIN deliveries WHERE id = wanted ON CONFLICT DO NOTHING
"""
_SETTLED = Columns(wanted=str, leased_until_ms=int, new_status=str, new_detail=str, retry_at_ms=int)
# An attempt that outlived its lease may still report a success, but must not disturb its successor.
# What is no longer news stays sent if it once arrived. If it never did, it stays a failure, or a broken
# destination would look well.
_SETTLE = """
    UPDATE deliveries SET
        status = CASE
            WHEN new_status <> 'skipped' THEN new_status
            WHEN detail IS NOT NULL THEN 'failed'
            WHEN EXISTS (
                SELECT 1 FROM delivery_attempts AS a WHERE delivery_id = wanted AND a.status = 'sent'
            ) THEN 'sent'
            ELSE 'skipped'
        END,
        detail = CASE
            WHEN new_status <> 'skipped' OR detail IS NULL THEN new_detail
            ELSE detail || ' Not tried again. ' || new_detail
        END,
        due_at_ms = retry_at_ms,
        is_leased = 0,
        updated_at_ms = ?
    FROM batch WHERE id = wanted AND (due_at_ms = leased_until_ms OR new_status = 'sent')
"""
_REQUEUE = """
    UPDATE deliveries SET
        status = 'pending', detail = NULL, is_leased = 0, resent_after = attempts,
        due_at_ms = ?, updated_at_ms = ?, retry_until_ms = ?
    WHERE id = ? RETURNING lane
"""
# Not during an attempt, which may hold the lane's floor.
_SPARE_ONE = """
    UPDATE paced_lanes SET busy_until_ms = ? WHERE lane = ? AND busy_until_ms > ?
    AND NOT EXISTS (SELECT 1 FROM deliveries WHERE lane = ? AND due_at_ms > ? AND is_leased = 1)
"""


class Queued(NamedTuple):
    """It holds no URL and no text. Its channel composes it when it is sent."""

    lane: str
    kind: str
    due_at_ms: int
    #: The record that it tells of, which retention spares until it has gone.
    subject_id: str | None = None
    recipient_id: str | None = None
    note: str | None = None
    #: See `bundles`.
    places: int | None = None


class Leased(Struct, array_like=True):
    id: str
    kind: str
    subject_id: str | None
    recipient_id: str | None
    note: str | None
    #: Counting the one about to be made.
    attempts: int
    resent_after: int
    retry_until_ms: int
    places: int | None


class Parcel(Struct, array_like=True):
    """The leased deliveries that go in one request or message."""

    lane: str
    leased_until_ms: int
    deliveries: list[Leased]


#: A result for each of the parcel's deliveries, in order.
EndedAttempt = tuple[Parcel, Sequence[SendResult]]


def add(commit: Commit, queued: Sequence[Queued], retry_for_ms: int = RETRY_FOR_MS) -> list[str]:
    """Returns the deliveries' ids."""
    if rows := [(new_id("dlv", commit.now_ms), *one) for one in queued]:
        commit.db.send_batch(_ADD, _ROW, rows, retry_for_ms, commit.now_ms, commit.now_ms)
        commit.topics.add(TOPIC)
    return [row[0] for row in rows]


def lock(tx: Connection, ids: Iterable[str]) -> None:
    sql = "SELECT 1 FROM batch CROSS JOIN deliveries WHERE id = wanted ORDER BY id"
    tx.send_wanted(f"{sql} {tx.for_update}", ids)


def requeue(commit: Commit, delivery_id: str, retry_for_ms: int) -> None:
    """It goes now, even in a paced lane whose failed attempts have used up its rate."""
    now_ms, busy_ms = commit.now_ms, busy_with_one_to_spare_ms(commit.now_ms)
    [(lane,)] = commit.db.execute(_REQUEUE, now_ms, now_ms, now_ms + retry_for_ms, delivery_id)
    commit.db.execute(_SPARE_ONE, busy_ms, lane, busy_ms, lane, now_ms)
    commit.topics.add(TOPIC)


def lock_due(tx: Connection, lane: str, now_ms: int, limit: int) -> list[Leased]:
    """The first rows that are due, which stand for `limit` deliveries at most."""
    sql = f"{_PENDING} AND due_at_ms <= ? ORDER BY due_at_ms LIMIT ? {tx.skip_locked}"
    for count in (min(limit, _FIRST_LOOK), limit):  # Where rows are shared, a few are enough.
        due = [Leased(*row) for row in tx.execute(sql, lane, now_ms, count)]
        totals = list(accumulate((one.places or 1).bit_count() for one in due))
        if len(due) < count or totals[-1] >= limit:
            break
    return due[: bisect(totals, limit)]


def lock_waiting(tx: Connection, lane: str, now_ms: int) -> list[Leased]:
    """What is held back, or is to be retried."""
    sql = f"{_PENDING} AND due_at_ms > ? AND is_leased = 0 {tx.skip_locked}"
    return [Leased(*row) for row in tx.execute(sql, lane, now_ms)]


def lease(tx: Connection, due: Sequence[Leased], until_ms: int) -> None:
    tx.execute_wanted(_LEASE, [one.id for one in due], until_ms)


def settle(tx: Connection, attempts: Sequence[EndedAttempt], now_ms: int) -> None:
    rows, ended = [], []
    for parcel, results in attempts:
        # One delay for the whole parcel, so that a digest is retried as one.
        tries, chance = max(due.attempts - due.resent_after for due in parcel.deliveries), random.random()
        for due, result in zip(parcel.deliveries, results, strict=True):
            again_ms = retry_at_ms(result, tries, due.retry_until_ms, now_ms, chance)
            status = "pending" if again_ms else result.status
            rows.append((due.id, parcel.leased_until_ms, status, result.detail, again_ms))
            ended.append((due.id, due.attempts, result.status, result.detail, result.title, result.text))
    tx.send_batch(_SETTLE, _SETTLED, rows, now_ms)
    tx.execute_batch(_RECORD, _ATTEMPT, ended, now_ms)


def busy_until_ms(db: Connection, lane: str) -> int:
    rows = db.execute("SELECT busy_until_ms FROM paced_lanes WHERE lane = ?", lane)
    return int(rows[0][0]) if rows else 0


def count_message(tx: Connection, lane: str, now_ms: int) -> None:
    tx.execute(_COUNT_MESSAGE, lane, now_ms + MESSAGE_INTERVAL_MS, now_ms, MESSAGE_INTERVAL_MS)
