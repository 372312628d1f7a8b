"""Queueing notifications in the commit of the change that they tell of, and reminders when they are due."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from askonce.db import Columns, Connection
from askonce.protocol.notifications import NoticeKind
from askonce.server.core.callers import OPERATOR, Caller
from askonce.server.core.commit import Commit
from askonce.server.core.context import Context
from askonce.server.core.replies import Reply
from askonce.server.core.service import Service
from askonce.server.features.actions.rules.reviewers import is_among
from askonce.server.features.actions.rules.state import ActionRecord, Change
from askonce.server.features.actions.store import actions
from askonce.server.features.actions.store.outlines import outlines
from askonce.server.features.notifications.rules.recipients import (
    Audience,
    addressed_notice,
    is_newly_asked,
    notice_of,
    passing_notice,
    remind_at_ms,
    tell_at_ms,
    why_not_tell,
)
from askonce.server.features.notifications.sending import lane_for_tests
from askonce.server.features.notifications.store import destinations
from askonce.server.outbox import bundles
from askonce.server.outbox import store as outbox
from askonce.server.outbox.store import Queued

_REMINDER = Columns(action_id=str, due_at_ms=int)
_REMIND = """
    INSERT INTO reminders SELECT * FROM batch WHERE true
    ON CONFLICT (action_id) DO UPDATE SET due_at_ms = excluded.due_at_ms
"""
_REMIND_IF_UNPLANNED = "INSERT INTO reminders SELECT * FROM batch WHERE true ON CONFLICT DO NOTHING"
_UNPLANNED = """
    SELECT id, created_at_ms, CASE WHEN due_at_ms IS NOT NULL THEN state END FROM actions
    WHERE environment = 'live' AND status = 'open'
        AND NOT EXISTS (SELECT 1 FROM reminders WHERE action_id = actions.id)
    ORDER BY id DESC
"""
_MOST_OVERDUE = 1000
_REMINDERS_AT_ONCE = 50
_LOOK_AHEAD_SECONDS = 5.0
_FORGET = "DELETE FROM reminders WHERE action_id IN (SELECT wanted FROM batch)"


def enqueue(commit: Commit, changes: Sequence[Change]) -> None:
    """This runs in most batches, so it reads only if there is news."""
    news = [(kind, change) for change in changes if (kind := notice_of(change))]
    if news and (audiences := destinations.audiences(commit.db)):
        alike: defaultdict[tuple[NoticeKind, int], list[ActionRecord]] = defaultdict(list)
        for kind, change in sorted(news, key=lambda one: one[0] != "new"):  # A message keeps the first kind.
            alike[kind, tell_at_ms(change)].append(change.after)
        for (kind, due_at_ms), about in alike.items():
            tell(commit, kind, about, audiences, due_at_ms)
        _plan_reminders(commit.db, [change for kind, change in news if kind in ("new", "changed")])
    for change in changes:
        if addressed := addressed_notice(change, commit.now_ms):
            (kind, ids), everyone = addressed, commit.once(destinations.audiences)
            chosen = [
                one
                for one in everyone
                if (is_among(one.person, filter(None, ids)) if one.person else None in ids)
            ]
            tell(commit, kind, [change.after], chosen, commit.now_ms)
        elif passed := passing_notice(change):
            policy, everyone = (
                commit.source(change.after.source_id).policy,
                commit.once(destinations.audiences),
            )
            chosen = [one for one in everyone if is_newly_asked(passed, change, policy, one)]
            tell(commit, passed, [change.after], chosen, commit.now_ms)


def enqueue_test(commit: Commit, destination_id: str) -> str:
    """A test has a lane of its own, so that it waits for no digest, and one attempt."""
    test = Queued(lane_for_tests(destination_id), "test", commit.now_ms, recipient_id=destination_id)
    return outbox.add(commit, [test], retry_for_ms=0)[0]


async def enqueue_reminders(service: Service) -> float:
    """Turn the reminders that are due into deliveries, for the Actions that are still open."""

    def run(commit: Commit, caller: Caller) -> Reply[None]:
        tx = commit.db
        sql = "SELECT action_id FROM reminders WHERE due_at_ms <= ? ORDER BY due_at_ms LIMIT ?"
        due = [one for (one,) in tx.execute(f"{sql} {tx.skip_locked}", commit.now_ms, _REMINDERS_AT_ONCE)]
        tx.execute_wanted(_FORGET, due)
        _remind(commit, due, destinations.audiences(tx))
        return Reply.of(None)

    [(due_at_ms,)], now_ms = await service.read(
        lambda db: (db.execute("SELECT min(due_at_ms) FROM reminders"), db.now_ms())
    )
    if due_at_ms is None or due_at_ms > now_ms:
        return min(_LOOK_AHEAD_SECONDS, (due_at_ms - now_ms) / 1000) if due_at_ms else _LOOK_AHEAD_SECONDS
    await Context(service, OPERATOR).transact(run, lock="reminders")
    return 0


def remind_newcomer(commit: Commit, destination_id: str) -> None:
    """See that a new destination is reminded of the Actions that are already open.

    While there is no destination no reminder is planned, which spares each create a row; so they are planned
    now. Where the time for one has passed, the new destination alone is reminded, at once.
    """
    tx, audiences = commit.db, destinations.audiences(commit.db)
    if len(audiences) == 1:
        tx.execute("DELETE FROM reminders")  # They have not followed the Actions' changes.
    planned = [
        (action_id, at_ms)
        for action_id, created_at_ms, state in tx.execute(_UNPLANNED)
        if (at_ms := remind_at_ms(state and actions.decode_state(state).expires_at_ms, created_at_ms))
    ]
    tx.execute_batch(_REMIND_IF_UNPLANNED, _REMINDER, [one for one in planned if one[1] > commit.now_ms])
    overdue = [action_id for action_id, at_ms in planned if at_ms <= commit.now_ms]
    _remind(
        commit, overdue[:_MOST_OVERDUE], [one for one in audiences if one.destination_id == destination_id]
    )


def tell(
    commit: Commit,
    kind: NoticeKind,
    about: Iterable[ActionRecord],
    audiences: Sequence[Audience],
    due_at_ms: int,
) -> None:
    """Queue a notice of each Action for those of the audiences who are to hear of it."""
    asked = [(action, commit.source(action.source_id).policy) for action in about]
    told = {
        Queued(one.destination_id, kind, due_at_ms, recipient_id=one.destination_id): [
            action.id for action, policy in asked if why_not_tell(kind, action, policy, one) is None
        ]
        for one in audiences
    }
    bundles.add(commit, told)


def _remind(commit: Commit, action_ids: Sequence[str], audiences: Sequence[Audience]) -> None:
    tell(commit, "reminder", outlines(commit.db, action_ids), audiences, commit.now_ms)


def _plan_reminders(tx: Connection, changes: Sequence[Change]) -> None:
    planned = {
        change.after.id: remind_at_ms(change.after.expires_at_ms, tell_at_ms(change)) for change in changes
    }
    tx.execute_batch(_REMIND, _REMINDER, [(id, at_ms) for id, at_ms in planned.items() if at_ms])
    tx.execute_wanted(_FORGET, [id for id, at_ms in planned.items() if not at_ms])
