"""Queueing a look at an Action's message, in the commit that may have outdated it."""

from collections.abc import Iterable, Sequence
from itertools import count

from askonce.server.core.commit import Commit
from askonce.server.features.actions.rules.state import Change
from askonce.server.features.actions.rules.transitions import ASIDES
from askonce.server.features.notifications.rules.recipients import notice_of, tell_at_ms
from askonce.server.features.slack import store
from askonce.server.features.slack.rules.question import matter
from askonce.server.outbox import store as outbox
from askonce.server.outbox.store import Queued

#: The kinds of delivery. A change that is to be announced has the new `matter` as its note.
NEW, CHANGED = "new", "changed"

_MOST_BACKFILLED = 50
# An update passes the posts that wait in its channel, so that a flood leaves no dead buttons standing.
_HEAD_START_MS = 3600 * 1000
# About half of a channel's rate, which leaves the rest for new questions.
_BETWEEN_OLD_MESSAGES_MS = 3000


def lane_of(channel: str) -> str:
    return f"slack_{channel}"


def enqueue(commit: Commit, changes: Sequence[Change]) -> None:
    """For a Source with no channel this makes no query: the write has read the Source already."""
    asked, changed, replaced = {}, set(), []
    for change in changes:
        action, is_new = change.after, notice_of(change) == "new"
        if not (channel := (is_new or _may_show(change)) and commit.source(action.source_id).slack_channel):
            continue
        if is_new:
            asked[action.id] = action.source_id, tell_at_ms(change)
            continue
        changed.add(action.id)
        if change.before and notice_of(change) == "changed" and matter(action) != matter(change.before):
            replaced.append(Queued(lane_of(channel), CHANGED, commit.now_ms, action.id, note=matter(action)))
    outbox.add(commit, replaced)
    for action_id, (source_id, at_ms) in asked.items():
        _post(commit, [action_id], source_id, commit.source(source_id).slack_channel, at_ms)
    if changed := changed - asked.keys():
        _update(commit, store.postings_of(commit.db, changed))


def redraw(commit: Commit, source_id: str) -> None:
    """After a change of the Source's channel or policy."""
    _update(commit, store.open_postings(commit.db, source_id))


def follow_policies(commit: Commit) -> None:
    """A Source that has become private, or now needs more approvals, has messages that say otherwise."""
    for source_id, old in store.take_new_policies(commit.db).items():
        redraw(commit, source_id)
        if commit.source(source_id).policy.is_private and not old.is_private:
            closed = store.closed_postings(commit.db, source_id)
            times = count(commit.now_ms, _BETWEEN_OLD_MESSAGES_MS)
            outbox.add(commit, [Queued(lane_of(where), CHANGED, next(times), one) for one, where in closed])


def post_open_questions(commit: Commit, source_id: str, channel: str) -> None:
    _post(
        commit, store.newest_open(commit.db, source_id, _MOST_BACKFILLED), source_id, channel, commit.now_ms
    )


def _may_show(change: Change) -> bool:
    if (before := change.before) is None or change.is_repeat or before.environment != "live":
        return False
    if change.event is None:
        return change.after.voting != before.voting or change.after.routing != before.routing
    return change.event.type not in ASIDES


def _post(commit: Commit, action_ids: Sequence[str], source_id: str, channel: str, at_ms: int) -> None:
    store.plan_postings(commit.db, [(one, channel, source_id) for one in action_ids], commit.now_ms)
    outbox.add(commit, [Queued(lane_of(channel), NEW, at_ms, one) for one in action_ids])


def _update(commit: Commit, postings: Iterable[tuple[str, str]]) -> None:
    at_ms = commit.now_ms - _HEAD_START_MS
    outbox.add(commit, [Queued(lane_of(channel), CHANGED, at_ms, one) for one, channel in postings])
