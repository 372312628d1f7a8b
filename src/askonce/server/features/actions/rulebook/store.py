"""Every version of a Source's rules, and the latest ones compiled."""

import msgspec

from askonce.db import Connection
from askonce.idempotency.rules import digest
from askonce.protocol.fields import from_ms
from askonce.protocol.responses import Actor
from askonce.protocol.rules import RulesVersion
from askonce.server.core.callers import Source
from askonce.server.features.actions.rulebook.parsing import Rulebook

#: By Source: the digest of a text, and that text compiled.
_compiled: dict[str, tuple[str, Rulebook]] = {}


def rulebook_of(db: Connection, source: Source) -> Rulebook:
    known = _compiled.get(source.id)
    if known is None or known[0] != source.rules_digest:
        known = _compiled[source.id] = (
            source.rules_digest,
            Rulebook(text_of(db, source.id, source.rules_version) or ""),
        )
    return known[1]


def text_of(db: Connection, source_id: str, version: int) -> str | None:
    rows = db.execute("SELECT text FROM rulebooks WHERE source_id = ? AND version = ?", source_id, version)
    return rows[0][0] if rows else None if version else ""


def versions(db: Connection, source_id: str) -> list[RulesVersion]:
    sql = "SELECT version, set_by, created_at_ms FROM rulebooks WHERE source_id = ?"
    return [
        RulesVersion(version=version, set_by=msgspec.json.decode(by, type=Actor), created_at=from_ms(at_ms))
        for version, by, at_ms in db.execute(f"{sql} ORDER BY version DESC LIMIT 100", source_id)
    ]


def add(tx: Connection, source: Source, text: str, rulebook: Rulebook, by: Actor, now_ms: int) -> int:
    """Returns the new version."""
    version, its_digest = source.rules_version + 1, digest(text) if rulebook.rules else ""
    tx.execute(
        "INSERT INTO rulebooks (source_id, version, set_by, created_at_ms, text) VALUES (?, ?, ?, ?, ?)",
        *(source.id, version, msgspec.json.encode(by).decode(), now_ms, text),
    )
    tx.execute(
        "UPDATE sources SET rules_version = ?, rules_digest = ? WHERE id = ?", version, its_digest, source.id
    )
    _compiled[source.id] = its_digest, rulebook  # So that the writer does not compile it again.
    return version
