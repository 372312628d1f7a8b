"""Where notifications go. A URL is stored sealed, and is unsealed only to send."""

from collections.abc import Iterable
from typing import NamedTuple

from askonce.db import Connection
from askonce.protocol.fields import from_ms
from askonce.protocol.notifications import Destination
from askonce.server.core import directory
from askonce.server.features.notifications.rules.recipients import Audience

_SELECT = """
    SELECT d.id, d.name, service, source_id, person_id, coalesce(sources.name, people.email), d.created_at_ms
    FROM destinations AS d
    LEFT JOIN sources ON sources.id = source_id LEFT JOIN people ON people.id = person_id
"""


class SealedAddress(NamedTuple):
    name: str
    sealed_url: bytes
    is_self_added: int


def add(tx: Connection, added: Destination, sealed_url: bytes, is_self_added: bool, now_ms: int) -> None:
    tx.execute(
        "INSERT INTO destinations (id, name, service, source_id, person_id, is_self_added, sealed_url,"
        " created_at_ms) VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        *(added.id, added.name, added.service, added.source_id, added.user_id),
        *(int(is_self_added), sealed_url, now_ms),
    )


def remove(tx: Connection, destination_id: str) -> None:
    tx.execute("DELETE FROM destinations WHERE id = ?", destination_id)


def get(db: Connection, destination_id: str) -> Destination | None:
    return next(iter(_select(db, "WHERE d.id = ?", destination_id)), None)


def every(db: Connection) -> list[Destination]:
    return _select(db, "")


def of_person(db: Connection, person_id: str) -> list[Destination]:
    return _select(db, "WHERE person_id = ?", person_id)


def audiences(db: Connection) -> list[Audience]:
    rows = db.execute("SELECT id, source_id, person_id FROM destinations")
    by_id = {person.id: person for person in directory.people(db)} if any(row[2] for row in rows) else {}
    return [Audience(id, source_id, person_id and by_id[person_id]) for id, source_id, person_id in rows]


def address(db: Connection, destination_id: str) -> SealedAddress | None:
    rows = db.execute("SELECT name, sealed_url, is_self_added FROM destinations WHERE id = ?", destination_id)
    return SealedAddress(*rows[0]) if rows else None


def personal_services(db: Connection) -> list[str]:
    return [entry for (entry,) in db.execute("SELECT entry FROM personal_services ORDER BY entry")]


def set_personal_services(tx: Connection, entries: Iterable[str]) -> None:
    tx.execute("DELETE FROM personal_services")
    tx.execute_wanted("INSERT INTO personal_services SELECT wanted FROM batch", entries)


def _select(db: Connection, where: str, *values: object) -> list[Destination]:
    return [
        Destination(
            id=id,
            name=name,
            service=service,
            source_id=source_id,
            user_id=person_id,
            audience=audience,
            created_at=from_ms(created_at_ms),
        )
        for id, name, service, source_id, person_id, audience, created_at_ms in db.execute(
            f"{_SELECT} {where} ORDER BY d.id", *values
        )
    ]
