"""What the server's secret key does: it seals stored secrets, and signs what must not be guessable."""

import os
from hashlib import blake2b

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from askonce.server.core.settings import SetupError

_NONCE_BYTES = 12


class Vault:
    def __init__(self, secret_key: str) -> None:
        self._cipher = AESGCM(blake2b(secret_key.encode(), digest_size=32, person=b"askonce seal").digest())
        signing_key = blake2b(secret_key.encode(), digest_size=32, person=b"askonce sign").digest()
        self._signer = blake2b(key=signing_key, digest_size=20)

    def seal(self, secret: bytes) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, secret, None)

    def unseal(self, sealed: bytes) -> bytes:
        try:
            return self._cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], None)
        except InvalidTag:
            raise SetupError(
                "The secret key is not the one that this database was set up with. Every server of one "
                "database needs the same ASKONCE_SECRET_KEY (by default, secret.key in the data folder)."
            ) from None

    def sign(self, purpose: str, message: bytes) -> str:
        """A keyed hash. One made for one purpose is useless for another."""
        signer = self._signer.copy()
        signer.update(purpose.encode() + b"\x00")
        signer.update(message)
        return signer.hexdigest()
