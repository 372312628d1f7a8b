"""For lists: outlines of large Actions, an index by closing time, and search by gate key, without accents."""

from askonce.db import Columns, Connection
from askonce.server.core.search import searchable

_ADD = """
    -- A large Action without its large fields. A null one is filled in when the database is opened.
    CREATE TABLE outlines (
        action_id $key PRIMARY KEY REFERENCES actions (id) ON DELETE CASCADE,
        outline TEXT
    ) $strict;
    CREATE INDEX outlines_to_fill ON outlines (action_id) WHERE outline IS NULL;
    INSERT INTO outlines (action_id) SELECT id FROM actions WHERE length(state) + length(content) >= 8192;
"""
# After the order comes what the history filters on, so that a search that finds nothing reads only the index.
_INDEX = """
    CREATE INDEX actions_by_closing
    ON actions (environment, closed_at_ms, id, source_id, status, verdict, priority, search_text)
    WHERE closed_at_ms IS NOT NULL
"""
_NEXT = "SELECT id, search_text FROM actions WHERE id > ? ORDER BY id LIMIT 2000"
_FOLDED = Columns(wanted=str, folded=str)


def migrate(tx: Connection) -> None:
    tx.execute_script(_ADD)
    gates = tx.execute("SELECT action_id, name FROM gates")
    keys = {action_id: name.split("/", 3)[3] + "\n" for action_id, name in gates}
    after_id = ""
    while rows := tx.execute(_NEXT, after_id):
        changed = [
            (action_id, folded)
            for action_id, text in rows
            if (folded := searchable(keys.get(action_id, "") + text)) != text
        ]
        tx.execute_batch(
            "UPDATE actions SET search_text = folded FROM batch WHERE id = wanted", _FOLDED, changed
        )
        after_id = rows[-1][0]
    tx.execute_script(_INDEX)
