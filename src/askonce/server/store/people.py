"""The people who decide."""

from askonce.db import Connection
from askonce.server.rules.callers import Person

_SELECT = "SELECT id, email, display_name, is_admin, is_active FROM people"


def from_row(person_id: str, email: str, display_name: str | None, is_admin: int, is_active: int) -> Person:
    return Person(person_id, email, display_name, bool(is_admin), bool(is_active))


def add(tx: Connection, person: Person, now_ms: int) -> None:
    tx.execute(
        "INSERT INTO people (id, email, display_name, is_admin, is_active, created_at_ms)"
        " VALUES (?, ?, ?, ?, ?, ?)",
        *(person.id, person.email, person.display_name, int(person.is_admin), int(person.is_active), now_ms),
    )


def by_email(db: Connection, email: str) -> Person | None:
    rows = db.execute(f"{_SELECT} WHERE email = ?", email)
    return from_row(*rows[0]) if rows else None


def every(db: Connection) -> list[Person]:
    return [from_row(*row) for row in db.execute(f"{_SELECT} ORDER BY email")]
