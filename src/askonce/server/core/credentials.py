"""Keys, tokens, sessions and one-time links. Each is long and random, so a plain hash protects it."""

import secrets
from collections.abc import Collection
from typing import Literal, NamedTuple

from msgspec.structs import replace

from askonce.db import Connection, Later
from askonce.idempotency.rules import digest
from askonce.protocol.admin import DAY_SECONDS, Credential, OwnedCredential
from askonce.protocol.errors import Code, Refusal
from askonce.protocol.fields import from_ms, from_ms_if_set
from askonce.protocol.responses import How
from askonce.server.core import directory, sign_ins
from askonce.server.core.callers import SYSTEM, Caller, PersonCaller, Role, Stopped, as_person, as_source
from askonce.server.core.ids import new_id
from askonce.server.core.settings import Settings

Kind = Literal["live", "test", "token", "session", "invite", "setup"]

PREFIXES: dict[Kind, str] = {
    "live": "ask_live_",
    "test": "ask_test_",
    "token": "ask_usr_",
    "session": "ask_ses_",
    "invite": "ask_inv_",
    "setup": "ask_set_",
}

_CALLERS = f"""
    SELECT c.secret_hash, c.kind, c.expires_at_ms, c.state, p.vouched_until_ms, c.id, c.label, c.issuer_id,
           EXISTS (SELECT 1 FROM people WHERE id = c.issuer_id AND is_disowned = 1),
           s.id, s.name, s.policy, s.rules_version, s.rules_digest, s.slack_channel,
           EXISTS (SELECT 1 FROM absences WHERE stand_in_id = p.id), {directory.PERSON_COLUMNS}
    FROM batch CROSS JOIN credentials AS c
    LEFT JOIN sources AS s ON s.id = c.source_id
    LEFT JOIN people AS p ON p.id = c.person_id
    WHERE c.secret_hash = wanted
      AND (c.kind IN ('live', 'test') OR c.kind IN ('token', 'session') AND p.is_active = 1)
"""
_IN_FORCE = "state <> 'expired' AND (expires_at_ms IS NULL OR expires_at_ms > ?)"
# For so long, the holder of an expired key or token is told that it has expired.
_EXPIRED_KEPT_MS = 90 * DAY_SECONDS * 1000
_UNVOUCHED = (
    "Your sign-in provider no longer vouches for you, or has not for too long. Sign in to askonce with "
    "single sign-on, in a browser, and this will work again. If you cannot, ask an admin."
)
_UNCONNECTED = (
    "This server allows only single sign-on, and your account is not connected to it. Open your invite link "
    "in a browser, and this will work. If you have none, ask an admin."
)
_ISSUER_DISOWNED = (
    "The sign-in provider no longer vouches for the admin who made this token. Make one of your own under "
    "Account, Tokens."
)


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


def callers(db: Connection, hashes: Collection[str], clock: Later[int] | None = None) -> dict[str, Caller]:
    """Whom each hash stands for. One that no longer works is left out, or is `Stopped`.

    Whoever has sent for the time already passes that as `clock`, which saves a round trip.
    """
    found: dict[str, Caller] = {}
    rows = db.execute_wanted(_CALLERS, hashes)
    now_ms = (clock or db.now_ms)() if any(row[2] or row[4] for row in rows) else 0
    for hashed, kind, expires_at_ms, state, vouched_until_ms, token_id, label, issuer_id, *rest in rows:
        is_issuer_disowned, *owner = rest
        if state == "expired" or _has_passed(expires_at_ms, now_ms):
            if kind != "session":
                found[hashed] = Stopped(Role.NOBODY, SYSTEM, None, "expired", _expired(kind, expires_at_ms))
        elif _has_passed(vouched_until_ms, now_ms):
            if kind != "session":
                found[hashed] = _not_vouched_for(_UNVOUCHED)
        elif is_issuer_disowned:  # They have seen it.
            found[hashed] = _not_vouched_for(_ISSUER_DISOWNED)
        elif kind in ("live", "test"):
            found[hashed] = as_source(directory.source_from_row(*owner[:6]), kind, hashed)
        else:
            is_stand_in, person = owner[6], directory.person_from_row(*owner[7:])
            if kind == "session":
                how = How("page", signed_in_with=sign_ins.proof(label) or None)
            else:
                how = How("token", token_id=token_id, token_label=label or None, issued_by=issuer_id)
            found[hashed] = as_person(
                (is_stand_in and directory.person(db, person.id)) or person, hashed, how
            )
    return found


def admit(db: Connection, settings: Settings, hashed: str) -> Caller | None:
    """As a request arrives. `callers` checks the same again later, but for what only a restart changes."""
    caller = callers(db, [hashed]).get(hashed)
    if isinstance(caller, PersonCaller) and _must_connect(db, settings, caller.person.id):
        return _not_vouched_for(_UNCONNECTED)
    return caller


def acting_as(db: Connection, settings: Settings, person_id: str, how: How | None = None) -> PersonCaller:
    """A person who has proved themselves in another way, held to all that their token would be."""
    person = directory.person(db, person_id)
    if not (person and person.is_active):
        raise Refusal(Code.UNAUTHORIZED, "Your account is deactivated. An admin can reactivate it.")
    [(vouched_until_ms,)] = db.execute("SELECT vouched_until_ms FROM people WHERE id = ?", person_id)
    if _has_passed(vouched_until_ms, db.now_ms()):
        raise _not_vouched_for(_UNVOUCHED).refusal
    if _must_connect(db, settings, person_id):
        raise _not_vouched_for(_UNCONNECTED).refusal
    return as_person(person, None, how)


def _must_connect(db: Connection, settings: Settings, person_id: str) -> bool:
    connected = "SELECT 1 FROM people WHERE id = ? AND oidc_issuer = ?"
    return settings.is_single_sign_on_only and not db.execute(connected, person_id, settings.issuer)


def _not_vouched_for(message: str) -> Stopped:
    return Stopped(Role.NOBODY, SYSTEM, None, "not_vouched_for", message)


def _has_passed(deadline_ms: int | None, now_ms: int) -> bool:
    return deadline_ms is not None and deadline_ms <= now_ms


def _expired(kind: Kind, at_ms: int) -> str:
    when = f"{from_ms(at_ms):%Y-%m-%d %H:%M} UTC"
    if kind == "token":
        return f"This token expired at {when}. Make a new one under Account, Tokens."
    return f"This key expired at {when}. Use the one that replaced it, or ask an admin to rotate it."


def holder_of(db: Connection, kind: Kind, secret: str, now_ms: int) -> Holder | None:
    sql = f"SELECT person_id FROM credentials WHERE secret_hash = ? AND kind = ? AND {_IN_FORCE}"
    rows = db.execute(sql, hash_of(secret), kind, now_ms)
    return Holder(*rows[0]) if rows else None


def held_by(db: Connection, owner_id: str, now_ms: int) -> list[Credential]:
    """A Source's keys or a person's tokens that still work, newest first."""
    rows = db.execute(
        "SELECT id, kind, label, last_four, created_at_ms, expires_at_ms, used_at_ms,"
        " CASE WHEN is_replaced = 1 THEN 'replaced' ELSE state END FROM credentials"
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
            last_used_at=from_ms_if_set(used_at_ms),
            state=state,
        )
        for credential_id, kind, label, last_four, created_at_ms, expires_at_ms, used_at_ms, state in rows
    ]


def all_working(db: Connection, now_ms: int) -> list[OwnedCredential]:
    """Every key, token and personal link that works, by owner."""
    return _owned(db, "kind <> 'session'", now_ms)


def expiring(db: Connection, now_ms: int) -> list[OwnedCredential]:
    """The keys and tokens that expire soon, but for keys that have been replaced."""
    return _owned(db, "state = 'expiring' AND is_replaced = 0", now_ms)


def _owned(db: Connection, condition: str, now_ms: int) -> list[OwnedCredential]:
    rows = db.execute(
        "SELECT coalesce(s.id, p.id), coalesce(s.name, p.email) AS owner, c.id, kind, label, last_four,"
        " expires_at_ms FROM credentials AS c LEFT JOIN sources AS s ON s.id = source_id"
        " LEFT JOIN people AS p ON p.id = person_id"
        f" WHERE (s.id IS NOT NULL OR p.is_active = 1) AND {condition} AND {_IN_FORCE}"
        " ORDER BY s.id IS NULL, owner, kind, c.id",
        now_ms,
    )
    return [replace(OwnedCredential(*row[:6]), expires_at=from_ms_if_set(row[6])) for row in rows]


def key_lifetime_ms(db: Connection, source_id: str, kind: Kind) -> int | None:
    """For how long a Source's present key was made, even if it has expired."""
    sql = "SELECT expires_at_ms - created_at_ms FROM credentials WHERE source_id = ? AND kind = ?"
    rows = db.execute(f"{sql} AND is_replaced = 0", source_id, kind)
    return rows[0][0] if rows else None


def retire_keys(tx: Connection, source_id: str, kind: Kind, now_ms: int, overlap_ms: int) -> None:
    """Make a Source's keys stop working within the overlap. None gets longer to live than it had."""
    these, at_ms = "source_id = ? AND kind = ?", now_ms + overlap_ms
    if not overlap_ms:  # Deleted, so that no clock that goes back can revive them.
        tx.execute(f"DELETE FROM credentials WHERE {these}", source_id, kind)
    tx.execute(f"UPDATE credentials SET is_replaced = 1 WHERE {these}", source_id, kind)
    sql = f"UPDATE credentials SET expires_at_ms = ? WHERE {these} AND {_IN_FORCE}"
    tx.execute(sql, at_ms, source_id, kind, at_ms)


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
    expired = f"""
        SELECT secret_hash FROM credentials
        WHERE expires_at_ms <= ? AND (kind IN ('session', 'invite', 'setup') OR expires_at_ms <= ?)
        LIMIT ? {tx.skip_locked}
    """
    sql = f"DELETE FROM credentials WHERE secret_hash IN ({expired}) RETURNING 1"
    return len(tx.execute(sql, now_ms, now_ms - _EXPIRED_KEPT_MS, limit))
