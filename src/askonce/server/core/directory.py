"""Reading the Sources and the people, on whom every feature depends. Their own features write them."""

from collections import defaultdict

import msgspec
from msgspec.structs import replace

from askonce.db import Connection, Row
from askonce.protocol.sources import SourcePolicy
from askonce.server.core.callers import Person, Source

#: What `person_from_row` takes, of `people AS p`.
PERSON_COLUMNS = (
    "p.id, p.email, p.display_name, p.is_admin, p.is_active, p.other_names, p.is_auditor, p.group_names,"
    " p.is_disowned"
)
_SOURCES = "SELECT id, name, policy, rules_version, rules_digest, slack_channel FROM sources"
_PEOPLE = f"""
    SELECT stand_in_id, from_ms, until_ms, {PERSON_COLUMNS}
    FROM people AS p LEFT JOIN absences ON person_id = p.id
"""
_decode_policy = msgspec.json.Decoder(SourcePolicy).decode


def source(db: Connection, source_id: str) -> Source | None:
    rows = db.execute(f"{_SOURCES} WHERE id = ?", source_id)
    return source_from_row(*rows[0]) if rows else None


def sources(db: Connection) -> list[Source]:
    return [source_from_row(*row) for row in db.execute(f"{_SOURCES} ORDER BY folded_name")]


def person(db: Connection, person_id: str) -> Person | None:
    away = "SELECT person_id FROM absences WHERE stand_in_id = ?"
    rows = db.execute(f"{_PEOPLE} WHERE p.id IN (SELECT ? UNION {away}) ORDER BY email", person_id, person_id)
    return next((one for one in _with_stand_ins(db, rows) if one.id == person_id), None)


def people(db: Connection) -> list[Person]:
    return _with_stand_ins(db, db.execute(f"{_PEOPLE} ORDER BY email"))


def groups(db: Connection) -> list[str]:
    return [name for (name,) in db.execute("SELECT name FROM reviewer_groups ORDER BY name")]


def followed_groups(db: Connection) -> dict[str, str]:
    """The groups that follow the sign-in provider, each with its value of the groups claim."""
    return dict(db.execute("SELECT name, follows FROM reviewer_groups WHERE follows IS NOT NULL"))


def source_from_row(
    source_id: str, name: str, policy: str, rules_version: int, rules_digest: str, slack_channel: str
) -> Source:
    return Source(source_id, name, _decode_policy(policy), rules_version, rules_digest, slack_channel)


def person_from_row(
    person_id: str,
    email: str,
    name: str | None,
    is_admin: int,
    is_active: int,
    other_names: str,
    is_auditor: int,
    groups: str,
    is_disowned: int,
) -> Person:
    """Without those whom they stand in for."""
    return Person(
        person_id,
        email,
        name,
        bool(is_admin),
        bool(is_active),
        tuple(other_names.splitlines()),
        bool(is_auditor),
        tuple(groups.splitlines()),
        bool(is_disowned),
    )


def _with_stand_ins(db: Connection, rows: list[Row]) -> list[Person]:
    found = [person_from_row(*row[3:]) for row in rows]
    if not any(row[0] for row in rows):
        return found
    now_ms, away = db.now_ms(), defaultdict(list)
    for one, (stand_in_id, from_ms, until_ms, *_) in zip(found, rows, strict=True):
        if stand_in_id and from_ms <= now_ms < until_ms and not one.is_disowned:
            away[stand_in_id].append(one)
    return [replace(one, stands_in_for=tuple(away[one.id])) if one.id in away else one for one in found]
