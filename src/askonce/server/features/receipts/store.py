"""The keys that sign receipts. The newest signs; older ones stay published so that old receipts verify."""

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from askonce.db import Connection
from askonce.protocol.receipts import PublicKey, Receipt, ReceiptHeader, base64url
from askonce.server.core.ids import new_id
from askonce.server.core.vault import Vault


class SigningKey:
    def __init__(self, key_id: str, private_key: bytes) -> None:
        self.id = key_id
        self._key = Ed25519PrivateKey.from_private_bytes(private_key)

    def sign(self, claims: Receipt) -> str:
        header = ReceiptHeader(
            alg="EdDSA", typ="actionbox-decision-receipt", kid=self.id, v=claims.receipt_version
        )
        signed = f"{base64url(msgspec.json.encode(header))}.{base64url(msgspec.json.encode(claims))}"
        return f"{signed}.{base64url(self._key.sign(signed.encode()))}"

    def sign_message(self, message: bytes) -> str:
        """For the audit chain, whose messages begin as no receipt does."""
        return self._key.sign(message).hex()


def add(tx: Connection, vault: Vault, now_ms: int) -> None:
    key = Ed25519PrivateKey.generate()
    # It must sort last, even if the clock has gone back.
    now_ms = max(now_ms, tx.execute("SELECT coalesce(max(created_at_ms), 0) FROM receipt_keys")[0][0] + 1)
    tx.execute(
        "INSERT INTO receipt_keys (id, public_key, sealed_private_key, created_at_ms) VALUES (?, ?, ?, ?)",
        *(new_id("rk", now_ms), base64url(key.public_key().public_bytes_raw())),
        *(vault.seal(key.private_bytes_raw()), now_ms),
    )


def newest(db: Connection, vault: Vault) -> SigningKey:
    [(key_id, sealed)] = db.execute(
        "SELECT id, sealed_private_key FROM receipt_keys ORDER BY id DESC LIMIT 1"
    )
    return SigningKey(key_id, vault.unseal(sealed))


def published(db: Connection) -> list[PublicKey]:
    """Newest first."""
    rows = db.execute("SELECT id, public_key FROM receipt_keys ORDER BY id DESC")
    return [PublicKey(kid=key_id, x=public_key) for key_id, public_key in rows]


def remove(tx: Connection, key_id: str) -> None:
    tx.execute("DELETE FROM receipt_keys WHERE id = ?", key_id)


def prepare(tx: Connection, vault: Vault) -> None:
    if not published(tx):
        add(tx, vault, tx.now_ms())
    newest(tx, vault)  # Fails if the secret key is another database's.
