"""Alertmanager's webhook."""

import asyncio

from msgspec.structs import replace

from askonce.protocol.alertmanager import AlertGroup, AlertQuery, AlertResult
from askonce.protocol.fields import to_ms
from askonce.protocol.requests import Resolve
from askonce.server.ids import new_id
from askonce.server.operations.context import Context, allow
from askonce.server.rules import alerts, asking, deciding, flapping
from askonce.server.rules.callers import SOURCES, SourceCaller
from askonce.server.rules.state import ActionRecord, dedupe_name
from askonce.server.rules.telling import hold_back
from askonce.server.store.alerts import latest_closed
from askonce.server.unit import Unit
from askonce.server.writes import Reply

_RECOVERED = Resolve(reason="The alerts have stopped firing.")


@allow(SOURCES)
async def receive(context: Context[SourceCaller], body: AlertGroup, query: AlertQuery) -> Reply[AlertResult]:
    """Take Alertmanager's stock webhook.

    A firing group opens one Action, or merges into it. Recovery closes it with no answer.
    """
    name = dedupe_name(context.caller.source.id, context.caller.environment, alerts.dedupe_key(body))

    def recover(unit: Unit, caller: SourceCaller) -> Reply[AlertResult]:
        if (action := unit.open_action(name)) is None:
            return Reply.of(AlertResult("ignored"))
        unit.stage(deciding.resolve(action, _RECOVERED, caller, unit.now_ms))
        return Reply.of(AlertResult("closed", action.id))

    if body.status == "resolved":
        return await context.change(recover, dedupe_name=name)
    question = await asyncio.to_thread(alerts.question, body)  # A huge group takes a good part of a second.

    def fire(unit: Unit, caller: SourceCaller) -> Reply[AlertResult]:
        existing, now_ms = unit.open_action(name), unit.now_ms
        metadata, held_until = flapping.hold_down(
            existing or _latest_closed(unit, name), question.metadata, query.hold_down_seconds * 1000, now_ms
        )
        request = replace(question, metadata=metadata)
        if existing:
            change = asking.merge(existing, request, caller, unit.people, now_ms)
        else:
            change = asking.open_action(new_id("act", now_ms), request, caller, unit.people, now_ms)
        unit.stage(hold_back(change, to_ms(held_until)) if held_until and not change.is_repeat else change)
        if existing:
            return Reply.of(AlertResult("repeated" if change.is_repeat else "changed", existing.id))
        return Reply.of(AlertResult("opened", change.action.id), 201)

    return await context.change(fire, dedupe_name=name)


def _latest_closed(unit: Unit, name: str | None) -> ActionRecord | None:
    """One that was closed earlier in this batch is not in the database yet."""
    unsaved = (change.action for change in reversed(unit.changes) if change.action.dedupe_name == name)
    return next(unsaved, None) or latest_closed(unit.db, name)
