"""Reading many Actions at a cost that does not depend on their size.

A small Action is read whole. Only a large one has a row in `outlines`, so most writes pay nothing for this.
"""

from collections.abc import Iterator, Sequence

import msgspec

from askonce.db import Columns, Connection
from askonce.server.core.commit import Commit
from askonce.server.core.parts import LARGE_DOCUMENT_BYTES
from askonce.server.core.vault import Vault
from askonce.server.features.actions.rules.outlines import outline_of
from askonce.server.features.actions.rules.state import ActionRecord, Change
from askonce.server.features.actions.store import actions

_AT_ONCE = 200
_ROW = Columns(action_id=str, outline=str)
_KEEP = """
    INSERT INTO outlines SELECT * FROM batch WHERE true
    ON CONFLICT (action_id) DO UPDATE SET outline = excluded.outline
"""
_DROP = "DELETE FROM outlines WHERE action_id IN (SELECT wanted FROM batch)"
_READ = """
    SELECT id, outline, CASE WHEN outline IS NULL THEN state END, CASE WHEN outline IS NULL THEN content END
    FROM batch CROSS JOIN actions LEFT JOIN outlines ON action_id = id WHERE id = wanted
"""
_encode = msgspec.json.Encoder().encode


def outlines(db: Connection, action_ids: Sequence[str]) -> Iterator[ActionRecord]:
    """In the order given. Of each, count only on what `outline_of` keeps."""
    return (action for action, _ in _read(db, action_ids))


def whole(db: Connection, action_ids: Sequence[str]) -> Iterator[ActionRecord]:
    """In the order given. A large one is read only when its turn comes."""
    for outline, is_large in _read(db, action_ids):
        if action := actions.get(db, outline.id) if is_large else outline:
            yield action


def keep_up(commit: Commit, changes: Sequence[Change]) -> None:
    latest: dict[str, ActionRecord | None] = {}
    for change in changes:
        if _is_large(change.after):
            latest[change.after.id] = change.after
        elif change.before and _is_large(change.before):
            latest[change.after.id] = None
    if latest:
        commit.db.send_batch(_KEEP, _ROW, [_row(action) for action in latest.values() if action])
        commit.db.send_wanted(_DROP, [one for one, action in latest.items() if action is None])


def fill_in(tx: Connection, vault: Vault) -> None:
    """The outlines that a migration has asked for."""
    for (action_id,) in tx.execute("SELECT action_id FROM outlines WHERE outline IS NULL"):
        if action := actions.get(tx, action_id):
            tx.execute_batch(_KEEP, _ROW, [_row(action)])


def _read(db: Connection, action_ids: Sequence[str]) -> Iterator[tuple[ActionRecord, bool]]:
    for start in range(0, len(action_ids), _AT_ONCE):
        some = action_ids[start : start + _AT_ONCE]
        rows = {row[0]: row[1:] for row in db.execute_wanted(_READ, some)}
        # Retention may have deleted one since its id was read.
        for outline, state, content in (rows[one] for one in some if one in rows):
            yield (
                (actions.decode_state(outline), True)
                if outline
                else (actions.from_row(db, state, content), False)
            )


def _is_large(action: ActionRecord) -> bool:
    return len(_encode(action)) >= LARGE_DOCUMENT_BYTES


def _row(action: ActionRecord) -> tuple[str, str]:
    return action.id, _encode(outline_of(action)).decode()
