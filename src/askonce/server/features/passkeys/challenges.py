"""Challenges for signing in and for making a passkey. Each works once, in one browser, on any server.

A challenge carries its own expiry under the secret key's signature, so showing a page stores nothing. It is
stored once it has been answered. It is longer than a decision's, and so can never be taken for one.
"""

import secrets
from hmac import compare_digest

from askonce.db import Connection
from askonce.protocol.errors import Code, Refusal
from askonce.server.core.vault import Vault
from askonce.server.features.passkeys.ceremonies import decode, encode

_LIFETIME_MS = 3600 * 1000
_TIME_BYTES, _NONCE_BYTES = 8, 16


def new(vault: Vault, browser: str, now_ms: int) -> bytes:
    body = (now_ms + _LIFETIME_MS).to_bytes(_TIME_BYTES) + secrets.token_bytes(_NONCE_BYTES)
    return _signed(vault, browser, body)


def require_open(db: Connection, vault: Vault, browser: str, text: str) -> bytes:
    """The challenge that a form has sent back, if this browser was given it and may still answer it."""
    try:
        challenge = decode(text)
    except ValueError:
        challenge = b""
    is_ours = compare_digest(challenge, _signed(vault, browser, challenge[: _TIME_BYTES + _NONCE_BYTES]))
    if (
        not is_ours
        or _expires_at_ms(challenge) <= db.now_ms()
        or db.execute("SELECT 1 FROM spent_challenges WHERE challenge = ?", encode(challenge))
    ):
        raise Refusal(Code.FORBIDDEN, "This page was open too long, or was already used. Try again.")
    return challenge


def spend(tx: Connection, challenge: bytes) -> None:
    tx.execute("INSERT INTO spent_challenges VALUES (?, ?)", encode(challenge), _expires_at_ms(challenge))


def purge(tx: Connection, now_ms: int, limit: int) -> int:
    """Well after they expire, so that a clock which goes back revives none."""
    old = f"SELECT challenge FROM spent_challenges WHERE expires_at_ms < ? LIMIT ? {tx.skip_locked}"
    sql = f"DELETE FROM spent_challenges WHERE challenge IN ({old}) RETURNING 1"
    return len(tx.execute(sql, now_ms - 24 * _LIFETIME_MS, limit))


def _signed(vault: Vault, browser: str, body: bytes) -> bytes:
    return body + bytes.fromhex(vault.sign("challenge", f"{body.hex()} {browser}".encode()))


def _expires_at_ms(challenge: bytes) -> int:
    return int.from_bytes(challenge[:_TIME_BYTES])
