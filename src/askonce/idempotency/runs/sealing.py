"""Results are stored sealed, under a key that only a retry can derive.

The key is a hash of the request, the scope, the idempotency key and the application's secret, if it has one.
A record holds none of those, and none of its own hashes leads to this one.
"""

from collections.abc import Sequence
from hashlib import sha256
from typing import Protocol, Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

# No plain result starts so, whether ours or 0.1.0's: MessagePack never uses this byte.
_SEALED = b"\xc1\xc1"
_NONCE_END = len(_SEALED) + 12


class Hasher(Protocol):
    """`hashlib.sha256`, part-way through its input."""

    def update(self, data: bytes, /) -> None: ...
    def copy(self) -> Self: ...
    def digest(self) -> bytes: ...
    def hexdigest(self) -> str: ...


def parse_secrets(secret: str | bytes | Sequence[str | bytes] | None) -> list[bytes]:
    """The first seals, and any opens. The last is none at all, so that a secret can be added at any time."""
    given = [secret] if isinstance(secret, str | bytes) else list(secret or ())
    if not all(isinstance(each, str | bytes) and each for each in given):
        raise ValueError("secret is text that is not empty, or a list of such texts with the newest first.")
    return [*[each.encode() if isinstance(each, str) else each for each in given], b""]


class Seal:
    """Seals and opens the results of one request.

    It is no Struct, whose fields would show in error reports that list local variables.
    """

    __slots__ = ("_identity", "_request", "_secrets")

    def __init__(self, request: Hasher, identity: str, secrets: Sequence[bytes]) -> None:
        """`request` is fed no more, so any thread may copy it.

        `identity` is the full hash of the scope and the key, of which a record's id is only the first half.
        """
        self._request, self._identity, self._secrets = request, identity, secrets

    def close(self, result: bytes | None) -> bytes | None:
        """One that is sealed already stays as it is."""
        if not result or result.startswith(_SEALED):
            return result
        key = self._key(self._secrets[0])
        # The nonce is a keyed hash of the result, so two results never share one, whichever process seals
        # them. A counter is copied with its process, and asking the system gives up the GIL.
        hasher = sha256(b"nonce\0" + key)
        hasher.update(result)
        nonce = hasher.digest()[:12]
        return b"".join((_SEALED, nonce, AESGCM(key).encrypt(nonce, result, None)))

    def open(self, stored: bytes) -> bytes | None:
        """None if no secret fits."""
        if not stored.startswith(_SEALED):
            return stored
        nonce, encrypted = stored[len(_SEALED) : _NONCE_END], stored[_NONCE_END:]
        for secret in self._secrets:
            try:
                return AESGCM(self._key(secret)).decrypt(nonce, encrypted, None)
            except InvalidTag:
                continue
        return None

    def _key(self, secret: bytes) -> bytes:
        hasher = self._request.copy()
        hasher.update(b"\0seal\0%b%b" % (self._identity.encode(), secret))
        return hasher.digest()
