"""Reading the Sources and the people, on whom every feature depends. Their own features write them."""

import msgspec

from askonce.db import Connection
from askonce.protocol.sources import SourcePolicy
from askonce.server.core.callers import Person, Source

_SOURCES = "SELECT id, name, policy, rules_version, rules_digest FROM sources"
_PEOPLE = "SELECT id, email, display_name, is_admin, is_active, other_names FROM people"
_decode_policy = msgspec.json.Decoder(SourcePolicy).decode


def source(db: Connection, source_id: str) -> Source | None:
    rows = db.execute(f"{_SOURCES} WHERE id = ?", source_id)
    return source_from_row(*rows[0]) if rows else None


def sources(db: Connection) -> list[Source]:
    return [source_from_row(*row) for row in db.execute(f"{_SOURCES} ORDER BY folded_name")]


def person(db: Connection, person_id: str) -> Person | None:
    rows = db.execute(f"{_PEOPLE} WHERE id = ?", person_id)
    return person_from_row(*rows[0]) if rows else None


def people(db: Connection) -> list[Person]:
    return [person_from_row(*row) for row in db.execute(f"{_PEOPLE} ORDER BY email")]


def source_from_row(source_id: str, name: str, policy: str, rules_version: int, rules_digest: str) -> Source:
    return Source(source_id, name, _decode_policy(policy), rules_version, rules_digest)


def person_from_row(
    person_id: str, email: str, name: str | None, is_admin: int, is_active: int, other_names: str = ""
) -> Person:
    return Person(person_id, email, name, bool(is_admin), bool(is_active), tuple(other_names.splitlines()))
