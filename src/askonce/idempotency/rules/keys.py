"""What an idempotency key means. Pure, and shared by the server and the layer."""

import re
from enum import Enum
from hashlib import sha256
from typing import Protocol

MAX_KEY_LENGTH = 255
DEFAULT_TTL_SECONDS = 24 * 3600
WRITE_METHODS = frozenset({"POST", "PUT", "PATCH", "DELETE"})

_QUOTED = re.compile(r'"((?:[^"\\]|\\["\\])*)"')
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")


class InvalidKeyError(ValueError):
    """The text cannot be an idempotency key."""


class KeyPolicy(Enum):
    """What a route does about keys."""

    REQUIRED = "required"
    OPTIONAL = "optional"
    IGNORED = "ignored"


class Verdict(Enum):
    NEW = "new"
    REPLAY = "replay"
    REUSED = "reused"


class Remembered(Protocol):
    """The part of a stored record that decides a verdict."""

    @property
    def fingerprint(self) -> str: ...

    @property
    def expires_at_ms(self) -> int: ...


def policy_for(method: str, declared: KeyPolicy | None, *, for_writes: KeyPolicy) -> KeyPolicy:
    """Policy follows the verb unless the route declares one, so a new write is protected by omission."""
    if declared is not None:
        return declared
    return for_writes if method in WRITE_METHODS else KeyPolicy.IGNORED


def parse_key(header: str | None) -> str | None:
    """The key in an `Idempotency-Key` header, bare or IETF-quoted. An empty key is no key."""
    key = (header or "").strip(" \t")
    if quoted := _QUOTED.fullmatch(key):
        key = re.sub(r"\\(.)", r"\1", quoted[1])
    if len(key) > MAX_KEY_LENGTH:
        raise InvalidKeyError(f"Idempotency-Key has {len(key)} characters; send at most {MAX_KEY_LENGTH}.")
    if _CONTROL.search(key):
        raise InvalidKeyError(
            "Idempotency-Key holds a control character; send printable text, such as a UUID."
        )
    return key or None


def digest(*parts: str) -> str:
    """A hash in which the parts cannot run together: ("a:b", "c") and ("a", "b:c") differ."""
    framed = "".join([f"{len(part)}:{part}" for part in parts])
    return sha256(framed.encode("utf-8", "surrogatepass")).hexdigest()


def judge(record: Remembered | None, fingerprint: str, now_ms: int) -> Verdict:
    """Whether a request is the key's first, the same one again, or a different one under a used key."""
    if record is None or record.expires_at_ms <= now_ms:
        return Verdict.NEW
    return Verdict.REPLAY if record.fingerprint == fingerprint else Verdict.REUSED
