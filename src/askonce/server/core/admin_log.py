"""What admins and operators changed. Rows are only ever added, and never hold a secret."""

import msgspec

from askonce.db import Connection
from askonce.protocol import chain
from askonce.protocol.fields import JsonObject
from askonce.protocol.responses import Actor
from askonce.server.core import unsealed
from askonce.server.core.ids import new_id
from askonce.server.core.vault import Vault

#: The database was filled from a backup, and does not know what was done after that was made.
RESTORED = "database.restored"
#: The same, but its operator said that nothing was.
RELOCATED = "database.relocated"
#: These two alternate, so counting them says which came last, whatever the clocks were.
HELD, RESUMED = "database.held", "database.resumed"


def add(tx: Connection, vault: Vault, actor: Actor, kind: str, data: JsonObject, now_ms: int) -> None:
    entry_id = new_id("log", now_ms)
    unsealed.add(tx, vault, [chain.link(entry_id, now_ms, kind, actor, data, data.get("source_id"))])
    tx.execute(
        "INSERT INTO admin_log (id, created_at_ms, actor, type, data) VALUES (?, ?, ?, ?, ?)",
        *(entry_id, now_ms, msgspec.json.encode(actor).decode()),
        *(kind, msgspec.json.encode(data).decode()),
    )


def restored_at_ms(db: Connection) -> int:
    """When the latest restore was; 0 if there has been none."""
    sql = f"SELECT coalesce(max(created_at_ms), 0) FROM admin_log WHERE type = '{RESTORED}'"
    return int(db.execute(sql)[0][0])


def is_held(db: Connection) -> bool:
    """Whether this is a restored copy that no admin has resumed. It may be a trial, so it sends nothing."""
    [(count,)] = db.execute(f"SELECT count(*) FROM admin_log WHERE type IN ('{HELD}', '{RESUMED}')")
    return bool(count % 2)
