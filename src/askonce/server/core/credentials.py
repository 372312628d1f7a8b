"""Keys, tokens, sessions and one-time links. Each is long and random, so a plain hash protects it."""

import secrets
from collections.abc import Collection
from typing import Literal, NamedTuple

from askonce.db import Columns, Connection
from askonce.idempotency.rules import digest
from askonce.protocol.admin import Credential, OwnedCredential
from askonce.protocol.fields import from_ms
from askonce.server.core import directory
from askonce.server.core.callers import Caller, as_person, as_source
from askonce.server.core.ids import new_id

Kind = Literal["live", "test", "token", "session", "invite", "setup"]

PREFIXES: dict[Kind, str] = {
    "live": "ask_live_",
    "test": "ask_test_",
    "token": "ask_usr_",
    "session": "ask_ses_",
    "invite": "ask_inv_",
    "setup": "ask_set_",
}

_HASH = Columns(wanted=str)
_CALLERS = f"""
    SELECT c.secret_hash, c.kind, c.expires_at_ms, s.id, s.name, s.policy, s.rules_version, s.rules_digest,
           EXISTS (SELECT 1 FROM absences WHERE stand_in_id = p.id), {directory.PERSON_COLUMNS}
    FROM batch CROSS JOIN credentials AS c
    LEFT JOIN sources AS s ON s.id = c.source_id
    LEFT JOIN people AS p ON p.id = c.person_id
    WHERE c.secret_hash = wanted
      AND (c.kind IN ('live', 'test') OR c.kind IN ('token', 'session') AND p.is_active = 1)
"""
_IN_FORCE = "(expires_at_ms IS NULL OR expires_at_ms > ?)"


class Holder(NamedTuple):
    person_id: str | None


def hash_of(secret: str) -> str:
    return digest(secret)


def issue(
    tx: Connection,
    kind: Kind,
    owner_id: str | None,
    now_ms: int,
    *,
    label: str = "",
    expires_at_ms: int | None = None,
    issuer_id: str | None = None,
) -> str:
    """Make a credential and return its secret, which is not stored."""
    secret = PREFIXES[kind] + secrets.token_hex(24)
    owner = (owner_id, None) if kind in ("live", "test") else (None, owner_id)
    tx.execute(
        "INSERT INTO credentials (secret_hash, id, kind, source_id, person_id, issuer_id, label, last_four,"
        " created_at_ms, expires_at_ms) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        *(hash_of(secret), new_id("key", now_ms), kind, *owner, issuer_id, label, secret[-4:]),
        *(now_ms, expires_at_ms),
    )
    return secret


def id_of(db: Connection, secret: str) -> str:
    return str(db.execute("SELECT id FROM credentials WHERE secret_hash = ?", hash_of(secret))[0][0])


def callers(db: Connection, hashes: Collection[str]) -> dict[str, Caller]:
    """Whom each hash stands for, leaving out those that no longer work."""
    found: dict[str, Caller] = {}
    for hashed, kind, expires_at_ms, *owner in db.execute_batch(_CALLERS, _HASH, [(one,) for one in hashes]):
        if expires_at_ms is not None and expires_at_ms <= db.now_ms():
            continue
        if kind in ("live", "test"):
            found[hashed] = as_source(directory.source_from_row(*owner[:5]), kind, hashed)
        else:
            is_stand_in, person = owner[5], directory.person_from_row(*owner[6:])
            found[hashed] = as_person((is_stand_in and directory.person(db, person.id)) or person, hashed)
    return found


def holder_of_link(db: Connection, kind: Kind, secret: str, now_ms: int) -> Holder | None:
    sql = f"SELECT person_id FROM credentials WHERE secret_hash = ? AND kind = ? AND {_IN_FORCE}"
    rows = db.execute(sql, hash_of(secret), kind, now_ms)
    return Holder(*rows[0]) if rows else None


def held_by(db: Connection, owner_id: str, now_ms: int) -> list[Credential]:
    """A Source's keys or a person's tokens that still work, newest first."""
    rows = db.execute(
        "SELECT id, kind, label, last_four, created_at_ms, expires_at_ms FROM credentials"
        f" WHERE (source_id = ? OR person_id = ? AND kind = 'token') AND {_IN_FORCE} ORDER BY kind, id DESC",
        *(owner_id, owner_id, now_ms),
    )
    return [
        Credential(
            id=credential_id,
            kind=kind,
            label=label,
            last_four=last_four,
            created_at=from_ms(created_at_ms),
            expires_at=expires_at_ms and from_ms(expires_at_ms),
        )
        for credential_id, kind, label, last_four, created_at_ms, expires_at_ms in rows
    ]


def all_working(db: Connection, now_ms: int) -> list[OwnedCredential]:
    """Every key, token and personal link that works, by owner."""
    rows = db.execute(
        "SELECT coalesce(s.id, p.id), coalesce(s.name, p.email) AS owner, c.id, kind, label, last_four"
        " FROM credentials AS c LEFT JOIN sources AS s ON s.id = source_id"
        " LEFT JOIN people AS p ON p.id = person_id"
        f" WHERE (s.id IS NOT NULL OR p.is_active = 1) AND kind <> 'session' AND {_IN_FORCE}"
        " ORDER BY s.id IS NULL, owner, kind, c.id",
        now_ms,
    )
    return [OwnedCredential(*row) for row in rows]


def retire_keys(tx: Connection, source_id: str, kind: Kind, now_ms: int, overlap_ms: int) -> None:
    """Make a Source's keys stop working within the overlap. None gets longer to live than it had."""
    at_ms = now_ms + overlap_ms
    sql = f"UPDATE credentials SET expires_at_ms = ? WHERE source_id = ? AND kind = ? AND {_IN_FORCE}"
    tx.execute(sql, at_ms, source_id, kind, at_ms)
    # Deleted, so that no clock that goes back can revive them.
    tx.execute("DELETE FROM credentials WHERE source_id = ? AND expires_at_ms <= ?", source_id, now_ms)


def revoke(tx: Connection, credential_id: str) -> None:
    tx.execute("DELETE FROM credentials WHERE id = ?", credential_id)


def revoke_hash(tx: Connection, hashed: str) -> None:
    tx.execute("DELETE FROM credentials WHERE secret_hash = ?", hashed)


def revoke_all(tx: Connection, person_id: str, *kinds: Kind, but_hash: str | None = None) -> None:
    sql = "DELETE FROM credentials WHERE person_id = ? AND kind = ? AND secret_hash <> ?"
    for kind in kinds:
        tx.execute(sql, person_id, kind, but_hash or "")


def revoke_issued_by(tx: Connection, person_id: str) -> None:
    tx.execute("DELETE FROM credentials WHERE issuer_id = ?", person_id)


def revoke_setup_links(tx: Connection) -> None:
    tx.execute("DELETE FROM credentials WHERE person_id IS NULL AND kind = 'setup'")


def revoke_sessions(tx: Connection) -> None:
    tx.execute("DELETE FROM credentials WHERE kind = 'session'")


def purge(tx: Connection, now_ms: int, limit: int) -> int:
    expired = f"SELECT secret_hash FROM credentials WHERE expires_at_ms <= ? LIMIT ? {tx.skip_locked}"
    return len(
        tx.execute(f"DELETE FROM credentials WHERE secret_hash IN ({expired}) RETURNING 1", now_ms, limit)
    )
