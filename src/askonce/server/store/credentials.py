"""Keys, tokens, sessions and one-time links. Each is long and random, so a plain hash protects it."""

import secrets
from collections.abc import Collection
from typing import Literal

from askonce.db import Columns, Connection
from askonce.idempotency.rules import digest
from askonce.server.ids import new_id
from askonce.server.rules.callers import Caller, as_person, as_source
from askonce.server.store import people, sources

Kind = Literal["live", "test", "token", "session", "invite"]

PREFIXES: dict[Kind, str] = {
    "live": "ask_live_",
    "test": "ask_test_",
    "token": "ask_usr_",
    "session": "ask_ses_",
    "invite": "ask_inv_",
}

_HASH = Columns(wanted=str)
_CALLERS = """
    SELECT c.hash, c.kind, c.expires_at_ms, s.id, s.name, s.policy,
           p.id, p.email, p.display_name, p.is_admin, p.is_active
    FROM batch CROSS JOIN credentials AS c
    LEFT JOIN sources AS s ON s.id = c.source_id
    LEFT JOIN people AS p ON p.id = c.person_id
    WHERE c.hash = wanted
      AND (c.kind IN ('live', 'test') OR c.kind IN ('token', 'session') AND p.is_active = 1)
"""


def hash_of(secret: str) -> str:
    return digest(secret)


def issue(
    tx: Connection,
    kind: Kind,
    owner_id: str,
    now_ms: int,
    *,
    label: str = "",
    expires_at_ms: int | None = None,
) -> str:
    """Make a credential and return its secret, which is not stored."""
    secret = PREFIXES[kind] + secrets.token_hex(24)
    owner = (owner_id, None) if kind in ("live", "test") else (None, owner_id)
    tx.execute(
        "INSERT INTO credentials (hash, id, kind, source_id, person_id, label, created_at_ms, expires_at_ms)"
        " VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        *(hash_of(secret), new_id("key", now_ms), kind, *owner, label, now_ms, expires_at_ms),
    )
    return secret


def callers(db: Connection, hashes: Collection[str], now_ms: int | None = None) -> dict[str, Caller]:
    """Whom each hash stands for, leaving out those that no longer work."""
    found: dict[str, Caller] = {}
    for hashed, kind, expires_at_ms, *owner in db.execute_batch(_CALLERS, _HASH, [(one,) for one in hashes]):
        if expires_at_ms is not None and expires_at_ms <= (now_ms or db.now_ms()):
            continue
        if kind in ("live", "test"):
            found[hashed] = as_source(sources.from_row(*owner[:3]), kind, hashed)
        else:
            found[hashed] = as_person(people.from_row(*owner[3:]), hashed)
    return found


def purge(tx: Connection, now_ms: int, limit: int) -> int:
    expired = f"SELECT hash FROM credentials WHERE expires_at_ms <= ? LIMIT ? {tx.skip_locked}"
    return len(tx.execute(f"DELETE FROM credentials WHERE hash IN ({expired}) RETURNING 1", now_ms, limit))
