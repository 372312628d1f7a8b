"""What admins and operators changed. Rows are only ever added, and never hold a secret."""

import msgspec

from askonce.db import Connection
from askonce.protocol.fields import JsonObject
from askonce.protocol.responses import Actor
from askonce.server.ids import new_id


def add(tx: Connection, actor: Actor, kind: str, data: JsonObject, now_ms: int) -> None:
    tx.execute(
        "INSERT INTO admin_log (id, created_at_ms, actor, type, data) VALUES (?, ?, ?, ?, ?)",
        *(new_id("log", now_ms), now_ms, msgspec.json.encode(actor).decode()),
        *(kind, msgspec.json.encode(data).decode()),
    )
