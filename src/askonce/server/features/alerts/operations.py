"""Alertmanager's webhook."""

import asyncio

from msgspec.structs import replace

from askonce.protocol.alertmanager import AlertGroup, AlertQuery, AlertResult
from askonce.protocol.fields import to_ms
from askonce.protocol.requests import Resolve
from askonce.server.core.callers import SOURCES, SourceCaller
from askonce.server.core.commit import Commit, Wanted
from askonce.server.core.context import Context, allow
from askonce.server.core.replies import Reply
from askonce.server.features.actions.records import ACTIONS, open_or_merge, stage
from askonce.server.features.actions.rules import deciding
from askonce.server.features.actions.rules.state import ActionRecord, dedupe_name
from askonce.server.features.alerts.rules import flapping, groups, starts
from askonce.server.features.alerts.store import latest_closed
from askonce.server.features.notifications.rules.recipients import hold_back

_RECOVERED = Resolve(reason="The alerts have stopped firing.")


@allow(SOURCES)
async def receive(context: Context[SourceCaller], body: AlertGroup, query: AlertQuery) -> Reply[AlertResult]:
    """Take Alertmanager's stock webhook.

    A firing group opens one Action, or merges into it. Recovery closes it with no answer.
    """
    name = dedupe_name(context.caller.source.id, context.caller.environment, groups.dedupe_key(body))
    assert name is not None

    def recover(commit: Commit, caller: SourceCaller) -> Reply[AlertResult]:
        if (action := commit.holder(ACTIONS, name)) is None or starts.is_overtaken(body, action):
            return Reply.of(AlertResult("ignored"))
        stage(commit, deciding.resolve(action, _RECOVERED, caller, commit.now_ms))
        return Reply.of(AlertResult("closed", action.id), about=action.id)

    if groups.has_recovered(body):
        return await context.change(recover, Wanted(ACTIONS, name=name))
    question = await asyncio.to_thread(groups.question, body)  # A huge group takes a good part of a second.

    def fire(commit: Commit, caller: SourceCaller) -> Reply[AlertResult]:
        existing, now_ms = commit.holder(ACTIONS, name), commit.now_ms
        asked = starts.following(existing, question) if existing else question
        metadata, held_until = flapping.hold_down(
            existing or _latest_closed(commit, name),
            asked.metadata,
            query.hold_down_seconds * 1000,
            now_ms,
        )
        change = open_or_merge(commit, replace(asked, metadata=metadata), caller)
        stage(commit, hold_back(change, to_ms(held_until)) if held_until and not change.is_repeat else change)
        if existing:
            return Reply.of(
                AlertResult("repeated" if change.is_repeat else "changed", existing.id), about=existing.id
            )
        return Reply.of(AlertResult("opened", change.after.id), 201, about=change.after.id)

    return await context.change(fire, Wanted(ACTIONS, name=name))


def _latest_closed(commit: Commit, name: str) -> ActionRecord | None:
    """One that was closed earlier in this batch is not in the database yet."""
    unsaved = (
        change.after for change in reversed(commit.changes(ACTIONS)) if change.after.dedupe_name == name
    )
    return next(unsaved, None) or latest_closed(commit.db, name)
