"""Invite and reset links that still work, and what an admin has made for others."""

from askonce.db import Connection

_IN_FORCE = "(c.expires_at_ms IS NULL OR c.expires_at_ms > ?)"


def expiries(db: Connection, person_id: str | None = None) -> dict[str, int]:
    """When each person's link ends, or only this one's."""
    sql = f"SELECT person_id, expires_at_ms FROM credentials AS c WHERE kind = 'invite' AND {_IN_FORCE}"
    if person_id:
        return dict(db.execute(f"{sql} AND person_id = ?", db.now_ms(), person_id))
    return dict(db.execute(sql, db.now_ms()))


def issued_by(db: Connection, admin_id: str) -> list[tuple[str, str]]:
    """The kind of each, and its holder's email address."""
    sql = f"""
        SELECT DISTINCT kind, email FROM credentials AS c JOIN people AS p ON p.id = person_id
        WHERE issuer_id = ? AND person_id <> issuer_id AND {_IN_FORCE} ORDER BY kind, email
    """
    return [(kind, email) for kind, email in db.execute(sql, admin_id, db.now_ms())]


def revoke_seen_by(tx: Connection, person_id: str) -> None:
    """The links that they made, for anyone."""
    tx.execute("DELETE FROM credentials WHERE kind = 'invite' AND issuer_id = ?", person_id)
