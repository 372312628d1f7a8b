"""Filling the outbox: what must be sent because of a change is written in the same commit as the change."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from askonce.db import Columns, Connection
from askonce.protocol.notifications import NoticeKind
from askonce.server.core.commit import Commit
from askonce.server.core.ids import new_id
from askonce.server.features.actions.rules.state import ActionRecord, Change
from askonce.server.features.notifications.rules.recipients import (
    Audience,
    notice_of,
    remind_at_ms,
    tell_at_ms,
    why_not_tell,
)
from askonce.server.features.notifications.store import destinations
from askonce.server.outbox import store as outbox
from askonce.server.outbox.addresses import parse_callback
from askonce.server.outbox.pacing import RETRY_FOR_MS

_KEPT_MS = 30 * 24 * 3600 * 1000
_ROW = Columns(
    id=str,
    lane=str,
    kind=str,
    due_at_ms=int,
    action_id=str,
    destination_id=str,
    event_id=str,
    callback_index=int,
)
_ADD = f"""
    INSERT INTO deliveries ({_ROW.names}, status, attempts, retry_until_ms, created_at_ms, updated_at_ms)
    SELECT *, 'pending', 0, due_at_ms + ?, ?, ? FROM batch
"""
_REMINDER = Columns(action_id=str, due_at_ms=int)
_REMIND = """
    INSERT INTO reminders SELECT * FROM batch WHERE true
    ON CONFLICT (action_id) DO UPDATE SET due_at_ms = excluded.due_at_ms
"""
_REMIND_IF_UNPLANNED = "INSERT INTO reminders SELECT * FROM batch WHERE true ON CONFLICT DO NOTHING"
_UNPLANNED = """
    SELECT id, created_at_ms, due_at_ms FROM actions
    WHERE environment = 'live' AND status = 'open'
        AND NOT EXISTS (SELECT 1 FROM reminders WHERE action_id = actions.id)
    ORDER BY id DESC
"""
_MOST_OVERDUE = 1000
_ACTION_ID = Columns(wanted=str)
_FORGET = "DELETE FROM reminders WHERE action_id IN (SELECT wanted FROM batch)"


class _Queued(NamedTuple):
    id: str
    lane: str
    kind: str
    due_at_ms: int
    action_id: str | None = None
    destination_id: str | None = None
    event_id: str | None = None
    callback_index: int | None = None


def enqueue(commit: Commit) -> None:
    """Queue the webhooks and notifications that `commit.changes` call for.

    This runs in every batch. It reads the destinations only if there is news, and writes only if there is a
    recipient.
    """
    queued: list[_Queued] = []
    news: list[tuple[NoticeKind, Change]] = []
    for change in commit.changes:
        if kind := notice_of(change):
            news.append((kind, change))
        elif change.after.callback_urls:
            queued += _webhooks(commit, change)
    if news and (audiences := destinations.audiences(commit.db)):
        for kind, change in news:
            queued += _notices(commit, kind, change.after, audiences, tell_at_ms(change))
        _plan_reminders(commit.db, [change for kind, change in news if kind != "outcome_unknown"])
    _add(commit, queued)


def enqueue_test(commit: Commit, destination_id: str) -> str:
    """A test has a lane of its own, so that it waits for no digest, and one attempt."""
    delivery_id = new_id("dlv", commit.now_ms)
    lane = outbox.TEST_LANE + destination_id
    _add(commit, [_Queued(delivery_id, lane, "test", commit.now_ms, None, destination_id)], retry_for_ms=0)
    return delivery_id


def enqueue_reminders(commit: Commit, limit: int) -> None:
    """Turn the reminders that are due into deliveries, for the Actions that are still open."""
    tx = commit.db
    sql = f"SELECT action_id FROM reminders WHERE due_at_ms <= ? ORDER BY due_at_ms LIMIT ? {tx.skip_locked}"
    due = tx.execute(sql, commit.now_ms, limit)
    tx.execute_batch(_FORGET, _ACTION_ID, due)
    _remind(commit, [action_id for (action_id,) in due], destinations.audiences(tx))


def catch_up(commit: Commit, destination_id: str) -> None:
    """See that a new destination is reminded of the Actions that are already open.

    While there is no destination no reminder is planned, which spares each create a row; so they are planned
    now. Where the time for one has passed, the new destination alone is reminded, at once.
    """
    tx, audiences = commit.db, destinations.audiences(commit.db)
    if len(audiences) == 1:
        tx.execute("DELETE FROM reminders")  # They have not followed the Actions' changes.
    planned = [
        (action_id, at_ms)
        for action_id, created_at_ms, expires_at_ms in tx.execute(_UNPLANNED)
        if (at_ms := remind_at_ms(expires_at_ms, created_at_ms))
    ]
    tx.execute_batch(_REMIND_IF_UNPLANNED, _REMINDER, [one for one in planned if one[1] > commit.now_ms])
    overdue = [action_id for action_id, at_ms in planned if at_ms <= commit.now_ms]
    _remind(
        commit, overdue[:_MOST_OVERDUE], [one for one in audiences if one.destination_id == destination_id]
    )


def next_reminder_at_ms(db: Connection) -> int | None:
    due_at_ms: int | None = db.execute("SELECT min(due_at_ms) FROM reminders")[0][0]
    return due_at_ms


def purge(tx: Connection, now_ms: int, limit: int) -> int:
    """Delete finished deliveries once they are 30 days old. Ids sort by age."""
    old = f"SELECT id FROM deliveries WHERE id < ? AND due_at_ms IS NULL LIMIT ? {tx.skip_locked}"
    cutoff = new_id("dlv", now_ms - _KEPT_MS)
    return len(tx.execute(f"DELETE FROM deliveries WHERE id IN ({old}) RETURNING 1", cutoff, limit))


def _webhooks(commit: Commit, change: Change) -> Iterator[_Queued]:
    action, before, event = change.after, change.before, change.event
    if not (event and before and before.status != action.status):
        return
    for index, url in enumerate(action.callback_urls):
        # By host, not by URL: many receivers hand out a new URL for every question.
        callback = parse_callback(url)
        receiver = f"{action.source_id} {action.environment} {callback.scheme} {callback.authority}"
        lane = outbox.WEBHOOK_LANE + commit.vault.sign("receiver", receiver.encode())[:16]
        yield _Queued(
            new_id("dlv", commit.now_ms), lane, event.type, commit.now_ms, action.id, None, event.id, index
        )


def _notices(
    commit: Commit, kind: NoticeKind, action: ActionRecord, audiences: Sequence[Audience], due_at_ms: int
) -> list[_Queued]:
    policy = commit.source(action.source_id).policy
    told = (one.destination_id for one in audiences if why_not_tell(kind, action, policy, one) is None)
    return [_Queued(new_id("dlv", commit.now_ms), lane, kind, due_at_ms, action.id, lane) for lane in told]


def _remind(commit: Commit, action_ids: Sequence[str], audiences: Sequence[Audience]) -> None:
    actions = outbox.whole_actions(commit.db, action_ids)
    _add(
        commit,
        [one for action in actions for one in _notices(commit, "reminder", action, audiences, commit.now_ms)],
    )


def _plan_reminders(tx: Connection, changes: Sequence[Change]) -> None:
    planned = {
        change.after.id: remind_at_ms(change.after.expires_at_ms, tell_at_ms(change)) for change in changes
    }
    tx.execute_batch(_REMIND, _REMINDER, [(id, at_ms) for id, at_ms in planned.items() if at_ms])
    tx.execute_batch(_FORGET, _ACTION_ID, [(id,) for id, at_ms in planned.items() if not at_ms])


def _add(commit: Commit, queued: Sequence[_Queued], retry_for_ms: int = RETRY_FOR_MS) -> None:
    if queued:
        commit.db.execute_batch(_ADD, _ROW, queued, retry_for_ms, commit.now_ms, commit.now_ms)
        commit.topics.add(outbox.TOPIC)
