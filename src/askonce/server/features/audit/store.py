"""The record of decisions and of admins' changes, read a page at a time."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from askonce.db import Columns, Connection
from askonce.protocol.admin import AuditEntry
from askonce.protocol.fields import Environment, from_ms
from askonce.protocol.responses import Actor, Event
from askonce.server.core.ids import first_id_at
from askonce.server.features.actions.rules.state import ActionRecord
from askonce.server.features.actions.store import actions
from askonce.server.features.actions.store.events import decode_event

_ID = Columns(wanted=str)
_ACTIONS = """
    SELECT a.state, a.content, s.name FROM batch CROSS JOIN actions AS a
    JOIN sources AS s ON s.id = a.source_id WHERE a.id = wanted
"""
_STEPS = """
    SELECT event FROM events AS e
    WHERE (action_id, is_repeat, sequence) > (?, 0, ?) AND is_repeat = 0
      AND type NOT IN ('action.created', 'action.updated') AND created_at_ms >= ? AND created_at_ms < ?
      AND (SELECT environment = ? AND ? IN ('', source_id) FROM actions WHERE id = e.action_id)
    ORDER BY action_id, is_repeat, sequence LIMIT ?
"""


class Selection(NamedTuple):
    since_ms: int
    until_ms: int
    environment: Environment
    #: Empty for every Source.
    source_id: str


def changes_after(db: Connection, scope: Selection, last_id: str, limit: int) -> list[AuditEntry]:
    """Admins' changes, oldest first."""
    rows = db.execute(
        "SELECT id, created_at_ms, actor, type, data FROM admin_log"
        " WHERE id > ? AND id < ? AND data LIKE ? ORDER BY id LIMIT ?",
        max(last_id, first_id_at("log", scope.since_ms)),
        first_id_at("log", scope.until_ms),
        f'%"source_id":"{scope.source_id}"%' if scope.source_id else "%",
        limit,
    )
    return [
        AuditEntry(
            id=entry_id,
            at=from_ms(at_ms),
            type=kind,
            actor=msgspec.json.decode(actor, type=Actor),
            data=msgspec.json.decode(data),
        )
        for entry_id, at_ms, actor, kind, data in rows
    ]


def steps_after(db: Connection, scope: Selection, last: Event | None, limit: int) -> list[Event]:
    """What happened to Actions once they had been asked, in the order of the Actions."""
    cursor = (last.action_id, last.sequence) if last else ("", 0)
    return [decode_event(event) for (event,) in db.execute(_STEPS, *cursor, *scope, limit)]


def with_content(db: Connection, steps: Sequence[Event]) -> list[AuditEntry]:
    found: dict[str, tuple[ActionRecord, str]] = {}
    for *row, source_name in db.execute_batch(_ACTIONS, _ID, list({(step.action_id,) for step in steps})):
        action = actions.from_row(db, *row)
        found[action.id] = action, source_name
    # Retention may have deleted an Action since its steps were read.
    return [_entry(db, step, *found[step.action_id]) for step in steps if step.action_id in found]


def _entry(db: Connection, step: Event, action: ActionRecord, source_name: str) -> AuditEntry:
    data = dict(step.data)
    return AuditEntry(
        id=step.id,
        at=step.created_at,
        type=step.type,
        actor=step.actor,
        source_id=action.source_id,
        source_name=source_name,
        environment=action.environment,
        action_id=action.id,
        action_version=step.action_version,
        # Only a vote can be about earlier content, and it names its own fingerprint.
        content_fingerprint=data.pop("content_fingerprint", action.content_fingerprint),
        content=actions.content_at(db, action, step.action_version),
        data=data,
        receipt=action.closing.receipt if action.closing and step.type == "action.resolved" else None,
    )
