"""When somebody last waited for an Action. Each server notes its own waiters now and then."""

from collections.abc import Collection

from askonce.db import Connection
from askonce.server.features.actions.rules.state import ActionRecord

NOTE_EVERY_SECONDS = 15
# Several notes long, since a waiter is unseen between two polls and while a server restarts.
_GONE_AFTER_MS = 75_000
_NOTE = """
    INSERT INTO waiters SELECT wanted, CAST(? AS BIGINT) FROM batch WHERE true ORDER BY wanted
    ON CONFLICT (action_id) DO UPDATE SET seen_at_ms = excluded.seen_at_ms
"""


def note(tx: Connection, action_ids: Collection[str], now_ms: int) -> None:
    tx.execute_wanted(_NOTE, action_ids, now_ms)


def is_unattended(db: Connection, action: ActionRecord, now_ms: int) -> bool:
    """An open gate whose answer would reach nobody until its work is run again."""
    if action.closing or not action.content.gate or action.callback_urls:
        return False
    seen = db.execute("SELECT seen_at_ms FROM waiters WHERE action_id = ?", action.id)
    return max([action.created_at_ms, *(at_ms for (at_ms,) in seen)]) < now_ms - _GONE_AFTER_MS


def purge(tx: Connection, now_ms: int, limit: int) -> int:
    gone = f"SELECT action_id FROM waiters WHERE seen_at_ms < ? LIMIT ? {tx.skip_locked}"
    sql = f"DELETE FROM waiters WHERE action_id IN ({gone}) RETURNING 1"
    return len(tx.execute(sql, now_ms - _GONE_AFTER_MS, limit))
