"""Finding and deleting Actions that are past the retention period, with every row that belongs to them."""

import re
from collections.abc import Sequence

from askonce.db import Columns, Connection
from askonce.server.features.actions.store import actions
from askonce.server.maintenance.catalog import Table

_WANTED = Columns(wanted=str)
_IS_SETTLED = """
    status <> 'open' AND coalesce(execution_state, 'finished') = 'finished' AND NOT EXISTS (
        SELECT 1 FROM deliveries WHERE deliveries.action_id = actions.id AND deliveries.due_at_ms IS NOT NULL
    )
"""
# A stored response names its Action in its first fields.
_RESPONSE_HEAD_BYTES = 200
_ACTION_ID = re.compile(rb"act_[0-9a-f]{30}")


def ids_between(db: Connection, after_id: str, before_id: str, limit: int) -> list[str]:
    sql = "SELECT id FROM actions WHERE id > ? AND id < ? ORDER BY id LIMIT ?"
    return [action_id for (action_id,) in db.execute(sql, after_id, before_id, limit)]


def lapsed(db: Connection, action_ids: Sequence[str], cutoff_ms: int, *, lock: bool = False) -> list[str]:
    """Those that are closed, settled, fully delivered, and unchanged since the cutoff."""
    sql = f"SELECT state FROM batch CROSS JOIN actions WHERE id = wanted AND {_IS_SETTLED} ORDER BY id"
    rows = db.execute_batch(f"{sql} {db.for_update * lock}", _WANTED, [(one,) for one in action_ids])
    records = (actions.decode_state(state) for (state,) in rows)
    return [action.id for action in records if action.updated_at_ms < cutoff_ms]


def replayed_actions(db: Connection, after_key: str, limit: int) -> tuple[set[str], str | None]:
    """The Actions that a page of live idempotency keys would replay, and the key to go on from.

    Reading every key once a sweep costs less than an index on them, which every create would pay for.
    """
    sql = f"SELECT id, expires_at_ms, substr(data, 1, {_RESPONSE_HEAD_BYTES}) FROM idempotency_keys"
    now_ms, rows = db.now_ms(), db.execute(f"{sql} WHERE id > ? ORDER BY id LIMIT ?", after_key, limit)
    heads = b" ".join(head for _, expires_at_ms, head in rows if expires_at_ms > now_ms)
    return {found.decode() for found in _ACTION_ID.findall(heads)}, rows[-1][0] if rows else None


def delete(tx: Connection, tables: Sequence[Table], action_ids: Sequence[str], limit: int) -> bool:
    """Delete up to `limit` rows from each table, and the Actions once nothing else is left. Say if it is."""
    wanted = [(one,) for one in action_ids]
    for table in reversed(tables):
        if "action_id" in table.columns.types:
            key = ", ".join(table.primary_key)
            some = f"SELECT {key} FROM batch CROSS JOIN {table.name} WHERE action_id = wanted LIMIT ?"
            sql = f"DELETE FROM {table.name} WHERE ({key}) IN ({some}) RETURNING 1"
            if len(tx.execute_batch(sql, _WANTED, wanted, limit)) == limit:
                return False
    tx.execute_batch("DELETE FROM actions WHERE id IN (SELECT wanted FROM batch)", _WANTED, wanted)
    return True
