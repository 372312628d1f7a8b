"""Taking deliveries from the outbox, and recording what came of them.

A lease only moves a delivery's due time on. So one whose server dies simply falls due again, and nothing is
marked as sent before it has been.
"""

import random
from collections.abc import Collection, Iterator, Sequence

from msgspec import Struct

from askonce.db import Columns, Connection
from askonce.protocol.notifications import DeliveryKind
from askonce.server.features.actions.rules.state import ActionRecord
from askonce.server.features.actions.store import actions
from askonce.server.outbox.pacing import SendResult, next_message_at_ms, retry_at_ms

TOPIC = "outbox"
#: How the lanes of webhooks and of tests begin. Any other lane is a destination's id.
WEBHOOK_LANE = "hook_"
TEST_LANE = "test_"

_ACTIONS_AT_ONCE = 50
_ID = Columns(wanted=str)
# Steps through the index from one lane to the next, so a backlog in one costs the others nothing.
_LANES = """
    WITH RECURSIVE lanes (name) AS (
        SELECT min(lane) FROM deliveries WHERE due_at_ms IS NOT NULL
        UNION ALL
        SELECT (SELECT min(lane) FROM deliveries WHERE due_at_ms IS NOT NULL AND lane > lanes.name)
        FROM lanes WHERE name IS NOT NULL
    )
    SELECT
        name,
        (SELECT min(due_at_ms) FROM deliveries WHERE due_at_ms IS NOT NULL AND lane = lanes.name),
        (SELECT busy_until_ms FROM destinations WHERE id = lanes.name)
    FROM lanes WHERE name IS NOT NULL
"""
_PENDING = """
    SELECT id, kind, action_id, destination_id, event_id, callback_index, attempts + 1, retry_until_ms
    FROM deliveries WHERE lane = ?
"""
_LEASE = "UPDATE deliveries SET due_at_ms = ?, attempts = attempts + 1 WHERE id IN (SELECT wanted FROM batch)"
_SETTLED = Columns(wanted=str, leased_until_ms=int, new_status=str, new_detail=str, retry_at_ms=int)
# An attempt that outlived its lease may still report a success, but must not disturb its successor.
# One that never arrived stays a failure when it is no longer news, or a broken destination would look well.
_SETTLE = """
    UPDATE deliveries SET
        status = CASE WHEN new_status = 'skipped' AND detail IS NOT NULL THEN 'failed' ELSE new_status END,
        detail = CASE WHEN new_status = 'skipped' THEN coalesce(detail, new_detail) ELSE new_detail END,
        due_at_ms = retry_at_ms,
        updated_at_ms = ?
    FROM batch WHERE id = wanted AND (due_at_ms = leased_until_ms OR new_status = 'sent')
"""


class Leased(Struct, array_like=True):
    id: str
    kind: DeliveryKind
    action_id: str | None
    destination_id: str | None
    event_id: str | None
    callback_index: int | None
    #: Counting the one about to be made.
    attempts: int
    retry_until_ms: int


class Parcel(Struct, array_like=True):
    """The leased deliveries that go in one request or message."""

    lane: str
    leased_until_ms: int
    deliveries: list[Leased]


#: A result for each of the parcel's deliveries, in order.
EndedAttempt = tuple[Parcel, Sequence[SendResult]]


def lanes(db: Connection) -> list[tuple[int, str]]:
    """Each lane that has anything pending, after the time when it can next be served; soonest first."""
    return sorted(
        (max(due_at_ms, next_message_at_ms(busy_until_ms or 0)), lane)
        for lane, due_at_ms, busy_until_ms in db.execute(_LANES)
    )


def lock_due(tx: Connection, lane: str, now_ms: int, limit: int) -> list[Leased]:
    sql = f"{_PENDING} AND due_at_ms <= ? ORDER BY due_at_ms LIMIT ? {tx.skip_locked}"
    return [Leased(*row) for row in tx.execute(sql, lane, now_ms, limit)]


def lock_waiting(tx: Connection, lane: str, now_ms: int, action_ids: Collection[str | None]) -> list[Leased]:
    """What is held back, or is to be retried, about these Actions."""
    sql = f"{_PENDING} AND due_at_ms > ? AND (attempts = 0 OR detail IS NOT NULL) {tx.skip_locked}"
    return [due for row in tx.execute(sql, lane, now_ms) if (due := Leased(*row)).action_id in action_ids]


def lease(tx: Connection, due: Sequence[Leased], until_ms: int) -> None:
    tx.execute_batch(_LEASE, _ID, [(one.id,) for one in due], until_ms)


def settle(tx: Connection, attempts: Sequence[EndedAttempt], now_ms: int) -> None:
    rows = []
    for parcel, results in attempts:
        # One delay for the whole parcel, so that a digest is retried as one.
        tries, chance = max(due.attempts for due in parcel.deliveries), random.random()
        for due, result in zip(parcel.deliveries, results, strict=True):
            again_ms = retry_at_ms(result, tries, due.retry_until_ms, now_ms, chance)
            status = "pending" if again_ms else result.status
            rows.append((due.id, parcel.leased_until_ms, status, result.detail, again_ms))
    tx.execute_batch(_SETTLE, _SETTLED, rows, now_ms)


def whole_actions(db: Connection, action_ids: Sequence[str]) -> Iterator[ActionRecord]:
    """A few at a time, since each may be large."""
    sql = "SELECT state, content FROM batch CROSS JOIN actions WHERE id = wanted"
    for start in range(0, len(action_ids), _ACTIONS_AT_ONCE):
        part = [(action_id,) for action_id in action_ids[start : start + _ACTIONS_AT_ONCE]]
        yield from (actions.from_row(*row) for row in db.execute_batch(sql, _ID, part))
