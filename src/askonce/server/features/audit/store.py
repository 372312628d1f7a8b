"""The record of decisions and of admins' changes, read a page at a time."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import msgspec

from askonce.db import Connection
from askonce.protocol.admin import AuditEntry
from askonce.protocol.canonical import content_fingerprint
from askonce.protocol.fields import Environment, from_ms
from askonce.protocol.responses import Actor, Event
from askonce.server.core import directory
from askonce.server.core.ids import first_id_at
from askonce.server.core.lookups import Lookups
from askonce.server.features.actions.rules.approvals import marked_withdrawal
from askonce.server.features.actions.rules.state import ActionRecord
from askonce.server.features.actions.rules.voting import present_voting
from askonce.server.features.actions.store import actions, outlines
from askonce.server.features.actions.store.events import decode_event
from askonce.server.features.audit.rules import Step

_STEPS = """
    SELECT event FROM events AS e
    WHERE (action_id, is_repeat, sequence) > (?, 0, ?) AND is_repeat = 0
      AND created_at_ms >= ? AND created_at_ms < ?
      AND (SELECT environment = ? AND ? IN ('', source_id) FROM actions WHERE id = e.action_id)
    ORDER BY action_id, is_repeat, sequence LIMIT ?
"""


class Selection(NamedTuple):
    since_ms: int
    until_ms: int
    environment: Environment
    #: Empty for every Source.
    source_id: str


def changes_after(db: Connection, scope: Selection, last_id: str, limit: int) -> list[Step]:
    """Admins' changes, oldest first."""
    rows = db.execute(
        "SELECT id, created_at_ms, actor, type, data FROM admin_log"
        " WHERE id > ? AND id < ? AND data LIKE ? ORDER BY id LIMIT ?",
        max(last_id, first_id_at("log", scope.since_ms)),
        first_id_at("log", scope.until_ms),
        f'%"source_id":"{scope.source_id}"%' if scope.source_id else "%",
        limit,
    )
    names = {source.id: source.name for source in directory.sources(db)}
    return [_change(names, *row) for row in rows]


def former_names(db: Connection, names: Mapping[str, str]) -> dict[str, list[str]]:
    """`names` has the present name of each Source that is wanted."""
    former: dict[str, set[str]] = {}
    for (stored,) in db.execute(
        "SELECT data FROM admin_log WHERE type IN ('source.created', 'source.updated')"
    ):
        said = msgspec.json.decode(stored)
        source_id, name = said.get("source_id"), said.get("name")
        if name and name != names.get(source_id, name):
            former.setdefault(source_id, set()).add(name)
    return {source_id: sorted(its) for source_id, its in former.items()}


def steps_after(db: Connection, scope: Selection, last: Event | None, limit: int) -> list[Event]:
    """All that happened to Actions but identical repeats, in the order of the Actions."""
    cursor = (last.action_id, last.sequence) if last else ("", 0)
    return [decode_event(event) for (event,) in db.execute(_STEPS, *cursor, *scope, limit)]


def with_content(db: Connection, steps: Sequence[Event]) -> Iterator[Step]:
    """Each Action is read when its turn comes. Retention may have deleted one since its steps were read."""
    by_action = {action_id: list(own) for action_id, own in groupby(steps, lambda step: step.action_id)}
    lookups = Lookups(db)
    for action in outlines.whole(db, list(by_action)):
        for event in by_action[action.id]:
            entry = _entry(db, event, action, lookups.source(action.source_id).name)
            verdict = _verdict(event, action)
            lapsed = _why_lapsed(action, lookups) if verdict else ""
            yield Step(entry, verdict, _vote_state(event, action, lookups), lapsed)


def _change(
    source_names: dict[str, str], entry_id: str, at_ms: int, actor: str, kind: str, stored: str
) -> Step:
    data = msgspec.json.decode(stored)
    return Step(
        AuditEntry(
            id=entry_id,
            at=from_ms(at_ms),
            type=kind,
            actor=msgspec.json.decode(actor, type=Actor),
            data=data,
            source_id=data.get("source_id"),
            source_name=source_names.get(data.get("source_id")),
        )
    )


def _entry(db: Connection, step: Event, action: ActionRecord, source_name: str) -> AuditEntry:
    """It must be what `sealing.queue` linked, so nothing in it may follow from what happened later."""
    data, content = dict(step.data), actions.content_at(db, action, step.action_version)
    fingerprint = action.content_fingerprint
    if content and content is not action.content:
        fingerprint = content_fingerprint(content)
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
        content_fingerprint=data.pop("content_fingerprint", fingerprint),
        content=content,
        data=data,
        receipt=action.closing.receipt if action.closing and step.type == "action.resolved" else None,
    )


def _verdict(step: Event, action: ActionRecord) -> str:
    return action.verdict if step.type in ("action.resolved", "action.cancelled", "action.expired") else ""


def _why_lapsed(action: ActionRecord, lookups: Lookups) -> str:
    """A lapse has a step of its own only once a worker has met it."""
    withdrawal = marked_withdrawal(action, lookups)
    return withdrawal.reason or "" if withdrawal and withdrawal.cause == "lapsed" else ""


def _vote_state(step: Event, action: ActionRecord, lookups: Lookups) -> str:
    if step.type != "action.approval_recorded":
        return ""
    voting = present_voting(action, lookups)
    counted = [vote.id for vote in voting.votes] if voting else []
    return "counted" if action.child_id("avt", step.sequence) in counted else "voided"
