"""Each person has at most one absence. `core.directory` reads those that are under way with the people."""

from typing import NamedTuple

from askonce.db import Connection

_DUE = "is_handed_over = 0 AND from_ms <= ?"


class Span(NamedTuple):
    person_id: str
    stand_in_id: str
    from_ms: int
    until_ms: int


def save(tx: Connection, span: Span) -> None:
    end(tx, span.person_id)
    tx.execute("INSERT INTO absences VALUES (?, ?, ?, ?, 0)", *span)


def end(tx: Connection, person_id: str) -> None:
    tx.execute("DELETE FROM absences WHERE person_id = ?", person_id)


def not_over(db: Connection, now_ms: int) -> list[Span]:
    sql = f"SELECT {', '.join(Span._fields)} FROM absences WHERE until_ms > ? ORDER BY from_ms, person_id"
    return [Span(*row) for row in db.execute(sql, now_ms)]


def is_hand_over_due(db: Connection, now_ms: int) -> bool:
    return bool(db.execute(f"SELECT 1 FROM absences WHERE {_DUE} LIMIT 1", now_ms))


def take_hand_overs(tx: Connection, now_ms: int) -> list[Span]:
    """The absences that have begun since the last call."""
    sql = f"UPDATE absences SET is_handed_over = 1 WHERE {_DUE} RETURNING {', '.join(Span._fields)}"
    return [Span(*row) for row in tx.execute(sql, now_ms)]


def end_those_of_the_unable(tx: Connection) -> None:
    """So that reactivating someone brings no arrangement back."""
    unable = "SELECT id FROM people WHERE is_active = 0 OR is_auditor = 1"
    tx.execute(f"DELETE FROM absences WHERE person_id IN ({unable}) OR stand_in_id IN ({unable})")


def purge(tx: Connection, now_ms: int, limit: int) -> int:
    over = f"SELECT person_id FROM absences WHERE until_ms <= ? LIMIT ? {tx.skip_locked}"
    return len(tx.execute(f"DELETE FROM absences WHERE person_id IN ({over}) RETURNING 1", now_ms, limit))
