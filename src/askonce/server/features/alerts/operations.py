"""Alertmanager's webhook."""

import asyncio

from msgspec.structs import replace

from askonce.protocol.alertmanager import AlertGroup, AlertQuery, AlertResult
from askonce.protocol.fields import to_ms
from askonce.protocol.requests import Resolve
from askonce.server.core.callers import SOURCES, SourceCaller
from askonce.server.core.commit import Commit
from askonce.server.core.context import Context, allow
from askonce.server.core.ids import new_id
from askonce.server.core.writes import Reply
from askonce.server.features.actions.rules import asking, deciding
from askonce.server.features.actions.rules.state import ActionRecord, dedupe_name
from askonce.server.features.alerts.rules import flapping, groups
from askonce.server.features.alerts.store import latest_closed
from askonce.server.features.notifications.rules.recipients import hold_back

_RECOVERED = Resolve(reason="The alerts have stopped firing.")


@allow(SOURCES)
async def receive(context: Context[SourceCaller], body: AlertGroup, query: AlertQuery) -> Reply[AlertResult]:
    """Take Alertmanager's stock webhook.

    A firing group opens one Action, or merges into it. Recovery closes it with no answer.
    """
    name = dedupe_name(context.caller.source.id, context.caller.environment, groups.dedupe_key(body))

    def recover(commit: Commit, caller: SourceCaller) -> Reply[AlertResult]:
        if (action := commit.open_action(name)) is None:
            return Reply.of(AlertResult("ignored"))
        commit.stage(deciding.resolve(action, _RECOVERED, caller, commit.now_ms))
        return Reply.of(AlertResult("closed", action.id))

    if body.status == "resolved":
        return await context.change(recover, dedupe_name=name)
    question = await asyncio.to_thread(groups.question, body)  # A huge group takes a good part of a second.

    def fire(commit: Commit, caller: SourceCaller) -> Reply[AlertResult]:
        existing, now_ms = commit.open_action(name), commit.now_ms
        metadata, held_until = flapping.hold_down(
            existing or _latest_closed(commit, name),
            question.metadata,
            query.hold_down_seconds * 1000,
            now_ms,
        )
        request = replace(question, metadata=metadata)
        if existing:
            change = asking.merge(existing, request, caller, commit.people, now_ms)
        else:
            change = asking.open_action(new_id("act", now_ms), request, caller, commit.people, now_ms)
        commit.stage(hold_back(change, to_ms(held_until)) if held_until and not change.is_repeat else change)
        if existing:
            return Reply.of(AlertResult("repeated" if change.is_repeat else "changed", existing.id))
        return Reply.of(AlertResult("opened", change.after.id), 201)

    return await context.change(fire, dedupe_name=name)


def _latest_closed(commit: Commit, name: str | None) -> ActionRecord | None:
    """One that was closed earlier in this batch is not in the database yet."""
    unsaved = (change.after for change in reversed(commit.changes) if change.after.dedupe_name == name)
    return next(unsaved, None) or latest_closed(commit.db, name)
