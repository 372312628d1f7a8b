"""The secret in a heartbeat URL. It ends in its Watch's id, so a heartbeat needs no index to find that."""

import re
import secrets
from hmac import compare_digest

from askonce.server.core.credentials import hash_of
from askonce.server.features.watches.rules.state import Token, WatchRecord

_SHAPE = re.compile(r"hb_[0-9a-f]{40}([0-9a-f]{30})")


def issue(watch_id: str, now_ms: int) -> tuple[str, Token]:
    """The secret, and what is stored of it."""
    secret = f"hb_{secrets.token_hex(20)}{watch_id.removeprefix('wat_')}"
    return secret, Token(hash_of(secret), secret[:9], now_ms)


def watch_id_in(secret: str) -> str | None:
    found = _SHAPE.fullmatch(secret)
    return f"wat_{found[1]}" if found else None


def opens(secret: str, watch: WatchRecord) -> bool:
    return watch.token is not None and compare_digest(watch.token.hash, hash_of(secret))
