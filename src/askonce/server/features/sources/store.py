"""The scripts, pipelines and agents that ask, and the secrets that sign their webhooks."""

import os
from base64 import b64encode

import msgspec

from askonce.db import Connection
from askonce.protocol.admin import NewSecret, WebhookSecret
from askonce.protocol.fields import from_ms
from askonce.server.core import directory
from askonce.server.core.callers import Source
from askonce.server.core.ids import new_id
from askonce.server.core.vault import Vault

_SECRETS_IN_FORCE = """
    FROM webhook_secrets WHERE source_id = ? AND (expires_at_ms IS NULL OR expires_at_ms > ?)
    ORDER BY expires_at_ms IS NULL DESC, id DESC
"""


def save(tx: Connection, source: Source, now_ms: int) -> None:
    tx.execute(
        "INSERT INTO sources (id, name, folded_name, policy, created_at_ms) VALUES (?, ?, ?, ?, ?)"
        " ON CONFLICT (id) DO UPDATE"
        " SET name = excluded.name, folded_name = excluded.folded_name, policy = excluded.policy",
        *(source.id, source.name, source.name.casefold(), msgspec.json.encode(source.policy).decode()),
        now_ms,
    )


def find(db: Connection, id_or_name: str) -> Source | None:
    rows = db.execute("SELECT id FROM sources WHERE folded_name = ?", " ".join(id_or_name.split()).casefold())
    return directory.source(db, id_or_name.strip()) or (directory.source(db, rows[0][0]) if rows else None)


def add_webhook_secret(
    tx: Connection, vault: Vault, source_id: str, now_ms: int, *, overlap_ms: int = 0
) -> NewSecret:
    """Make a new secret. The older ones stop signing once the overlap has passed, or sooner."""
    tx.execute(
        "UPDATE webhook_secrets SET expires_at_ms = ?"
        " WHERE source_id = ? AND (expires_at_ms IS NULL OR expires_at_ms > ?)",
        *(now_ms + overlap_ms, source_id, now_ms + overlap_ms),
    )
    tx.execute("DELETE FROM webhook_secrets WHERE source_id = ? AND expires_at_ms <= ?", source_id, now_ms)
    added = NewSecret(new_id("whs", now_ms), "whsec_" + b64encode(os.urandom(32)).decode())
    tx.execute(
        "INSERT INTO webhook_secrets (id, source_id, sealed_secret, created_at_ms) VALUES (?, ?, ?, ?)",
        *(added.id, source_id, vault.seal(added.secret.encode()), now_ms),
    )
    return added


def webhook_secrets(db: Connection, vault: Vault, source_id: str, now_ms: int) -> list[str]:
    """The secrets to sign with, newest first."""
    rows = db.execute(f"SELECT sealed_secret {_SECRETS_IN_FORCE}", source_id, now_ms)
    return [vault.unseal(sealed).decode() for (sealed,) in rows]


def describe_webhook_secrets(db: Connection, source_id: str, now_ms: int) -> list[WebhookSecret]:
    rows = db.execute(f"SELECT id, created_at_ms, expires_at_ms {_SECRETS_IN_FORCE}", source_id, now_ms)
    return [
        WebhookSecret(id=secret_id, created_at=from_ms(created), expires_at=expires and from_ms(expires))
        for secret_id, created, expires in rows
    ]


def purge_webhook_secrets(tx: Connection, now_ms: int, limit: int) -> int:
    expired = f"SELECT id FROM webhook_secrets WHERE expires_at_ms <= ? LIMIT ? {tx.skip_locked}"
    return len(tx.execute(f"DELETE FROM webhook_secrets WHERE id IN ({expired}) RETURNING 1", now_ms, limit))
