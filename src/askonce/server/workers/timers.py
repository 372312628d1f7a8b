"""Deadlines and leases that run out while nobody is writing to their Action."""

import asyncio

from askonce.server.operations.context import Context
from askonce.server.rules.callers import OPERATOR
from askonce.server.service import Service
from askonce.server.store import actions
from askonce.server.writes import Reply

_STEP = 100
# The shortest deadline is a second, so each is seen before it is due.
_LOOK_AHEAD_SECONDS = 1.0


async def catch_up(service: Service) -> float:
    soonest, now_ms = await service.read(lambda db: (actions.soonest_due(db, _STEP), db.now_ms()))
    due = [action_id for action_id, due_at_ms in soonest if due_at_ms <= now_ms]
    if not due:
        return min(_LOOK_AHEAD_SECONDS, (soonest[0][1] - now_ms) / 1000) if soonest else _LOOK_AHEAD_SECONDS
    # Loading an Action for a write is what brings it up to date, so these commands have nothing to add.
    context = Context(service, OPERATOR)
    await asyncio.gather(*(context.change(lambda *_: Reply.of(None), action_ids=[one]) for one in due))
    return 0
