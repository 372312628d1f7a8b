"""The scripts, pipelines and agents that ask."""

import msgspec

from askonce.db import Connection
from askonce.protocol.sources import SourcePolicy
from askonce.server.rules.callers import Source

_decode_policy = msgspec.json.Decoder(SourcePolicy).decode


def from_row(source_id: str, name: str, policy: str) -> Source:
    return Source(source_id, name, _decode_policy(policy))


def add(tx: Connection, source: Source, sealed_webhook_secret: bytes, now_ms: int) -> None:
    tx.execute(
        "INSERT INTO sources (id, name, folded_name, policy, sealed_webhook_secret, created_at_ms)"
        " VALUES (?, ?, ?, ?, ?, ?)",
        *(source.id, source.name, source.name.casefold(), msgspec.json.encode(source.policy).decode()),
        *(sealed_webhook_secret, now_ms),
    )


def get(db: Connection, source_id: str) -> Source | None:
    rows = db.execute("SELECT id, name, policy FROM sources WHERE id = ?", source_id)
    return from_row(*rows[0]) if rows else None


def every(db: Connection) -> list[Source]:
    return [from_row(*row) for row in db.execute("SELECT id, name, policy FROM sources ORDER BY folded_name")]


def sealed_webhook_secret(db: Connection, source_id: str) -> bytes:
    return bytes(db.execute("SELECT sealed_webhook_secret FROM sources WHERE id = ?", source_id)[0][0])
