"""What approves without asking, and only so far: rules' limits, and grants."""

from collections.abc import Iterable

import msgspec

from askonce.db import Columns, Connection
from askonce.server.features.actions.rules.rulings import GrantRecord, grant_given_with
from askonce.server.features.actions.rules.state import ActionRecord

_USE = Columns(name=str, expires_at_ms=int, action_id=str)
_GRANT = Columns(id=str, source_id=str, expires_at_ms=int, state=str)
_decode = msgspec.json.Decoder(GrantRecord).decode


def keep(tx: Connection, resolved: Iterable[ActionRecord]) -> None:
    """The uses and the grants that came with these resolutions."""
    uses, grants = [], []
    for action in resolved:
        if action.routing and action.routing.use and action.is_ruled_on:
            uses.append((*action.routing.use, action.id))
        if grant := grant_given_with(action):
            grants.append(
                (grant.id, grant.source_id, grant.expires_at_ms, msgspec.json.encode(grant).decode())
            )
    tx.send_batch(f"INSERT INTO rule_uses ({_USE.names}) SELECT * FROM batch", _USE, uses)
    tx.send_batch(f"INSERT INTO grants ({_GRANT.names}) SELECT * FROM batch", _GRANT, grants)


def count_uses(db: Connection, name: str, now_ms: int) -> int:
    return int(
        db.execute("SELECT count(*) FROM rule_uses WHERE name = ? AND expires_at_ms > ?", name, now_ms)[0][0]
    )


def lock_and_count_uses(tx: Connection, name: str, now_ms: int) -> int:
    tx.lock([name])
    return count_uses(tx, name, now_ms)


def grants_in_force(db: Connection, source_id: str, now_ms: int, lock: str = "") -> list[GrantRecord]:
    sql = f"SELECT state FROM grants WHERE source_id = ? AND expires_at_ms > ? ORDER BY id {lock}"
    return [_decode(state) for (state,) in db.execute(sql, source_id, now_ms)]


def grant(db: Connection, grant_id: str) -> GrantRecord | None:
    return next(
        (_decode(state) for (state,) in db.execute("SELECT state FROM grants WHERE id = ?", grant_id)), None
    )


def end_grant(tx: Connection, grant_id: str) -> list[str]:
    """Returns the Actions that it approved and no worker has claimed. Whoever is using it finishes first."""
    tx.execute("DELETE FROM grants WHERE id = ?", grant_id)
    sql = """
        SELECT id FROM rule_uses CROSS JOIN actions
        WHERE name = ? AND id = action_id AND execution_state IS NULL ORDER BY id
    """
    return [action_id for (action_id,) in tx.execute(sql, grant_id)]


def end_all_grants(tx: Connection) -> None:
    tx.execute("DELETE FROM grants")


def purge_uses(tx: Connection, now_ms: int, limit: int) -> int:
    over = f"SELECT {_USE.names} FROM rule_uses WHERE expires_at_ms <= ? LIMIT ? {tx.skip_locked}"
    return len(
        tx.execute(f"DELETE FROM rule_uses WHERE ({_USE.names}) IN ({over}) RETURNING 1", now_ms, limit)
    )


def purge_grants(tx: Connection, now_ms: int, limit: int) -> int:
    over = f"SELECT id FROM grants WHERE expires_at_ms <= ? LIMIT ? {tx.skip_locked}"
    return len(tx.execute(f"DELETE FROM grants WHERE id IN ({over}) RETURNING 1", now_ms, limit))
