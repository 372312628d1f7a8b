"""What the sign-in provider last said of each person, and when to ask it again."""

from typing import NamedTuple

from askonce.db import Connection

_DUE = "recheck_at_ms <= ? AND is_active = 1 AND oidc_issuer = ?"


class Recheck(NamedTuple):
    person_id: str
    subject: str
    sealed_token: bytes


def vouch(tx: Connection, person_id: str, until_ms: int, values: tuple[str, ...]) -> None:
    sql = "UPDATE people SET vouched_until_ms = ?, is_disowned = 0, claim_values = ? WHERE id = ?"
    tx.execute(sql, until_ms, "\n".join(values), person_id)


def lapse(tx: Connection, person_id: str, *, is_disowned: bool) -> None:
    sql = "UPDATE people SET vouched_until_ms = 0, is_disowned = ? WHERE id = ?"
    tx.execute(sql, int(is_disowned), person_id)


def forget(tx: Connection, person_id: str) -> None:
    sql = "UPDATE people SET vouched_until_ms = NULL, is_disowned = 0, claim_values = '' WHERE id = ?"
    tx.execute(sql, person_id)
    keep_token(tx, person_id, None, None)


def keep_token(tx: Connection, person_id: str, sealed: bytes | None, recheck_at_ms: int | None) -> None:
    sql = "UPDATE people SET sealed_refresh_token = ?, recheck_at_ms = ? WHERE id = ?"
    tx.execute(sql, sealed, recheck_at_ms, person_id)


def token_of(db: Connection, person_id: str) -> bytes | None:
    [(sealed,)] = db.execute("SELECT sealed_refresh_token FROM people WHERE id = ?", person_id)
    return bytes(sealed) if sealed else None


def claim_values(db: Connection) -> dict[str, list[str]]:
    """By person."""
    rows = db.execute("SELECT id, claim_values FROM people WHERE claim_values <> ''")
    return {person_id: values.splitlines() for person_id, values in rows}


def due(db: Connection, issuer: str, now_ms: int, limit: int) -> list[Recheck]:
    sql = f"SELECT id, oidc_subject, sealed_refresh_token FROM people WHERE {_DUE} ORDER BY recheck_at_ms"
    rows = db.execute(f"{sql} LIMIT ?", now_ms, issuer, limit)
    return [Recheck(person_id, subject, bytes(sealed)) for person_id, subject, sealed in rows]


def ending_by(db: Connection, at_ms: int) -> dict[str, int]:
    """For whom the provider's word ends by then, unmarked as yet, and when."""
    sql = "SELECT id, vouched_until_ms FROM people WHERE vouched_until_ms BETWEEN 1 AND ?"
    return dict(db.execute(sql, at_ms))


def unwatched(db: Connection, issuer: str) -> list[str]:
    """Those who were connected by a release that never asked again, or while single sign-on was off."""
    sql = "SELECT id FROM people WHERE oidc_issuer = ? AND vouched_until_ms IS NULL"
    return [person_id for (person_id,) in db.execute(sql, issuer)]


def watched(db: Connection) -> list[str]:
    return [person_id for (person_id,) in db.execute("SELECT id FROM people WHERE vouched_until_ms > 0")]


def set_deadline(tx: Connection, person_id: str, until_ms: int | None) -> None:
    tx.execute("UPDATE people SET vouched_until_ms = ? WHERE id = ?", until_ms, person_id)


def has_lapsed(db: Connection, person_id: str) -> bool:
    return bool(db.execute("SELECT 1 FROM people WHERE id = ? AND vouched_until_ms = 0", person_id))
