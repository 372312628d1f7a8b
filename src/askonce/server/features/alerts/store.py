"""What came before, in an alert group."""

from askonce.db import Connection
from askonce.server.features.actions.rules.state import ActionRecord
from askonce.server.features.actions.store.actions import decode_state


def latest_closed(db: Connection, dedupe_name: str | None) -> ActionRecord | None:
    """Without its content. A closed Action's slot is its id, and ids sort by age and before 'open'."""
    rows = db.execute(
        "SELECT state FROM actions WHERE dedupe_name = ? AND dedupe_slot < 'open'"
        " ORDER BY dedupe_slot DESC LIMIT 1",
        dedupe_name,
    )
    return decode_state(rows[0][0]) if rows else None
