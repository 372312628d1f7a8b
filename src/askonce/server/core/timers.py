"""What happens to Actions with the mere passing of time."""

import asyncio
import logging

from askonce.db import UnavailableError
from askonce.server.core.callers import OPERATOR
from askonce.server.core.context import Context
from askonce.server.core.service import Service
from askonce.server.core.writes import Reply
from askonce.server.features.actions.store import actions

_STEP = 100
# The shortest deadline is a second, so each is seen before it is due.
_LOOK_AHEAD_SECONDS = 1.0
_SLOW_POLL_SECONDS = 10.0

log = logging.getLogger(__name__)


async def catch_up(service: Service, stuck: int = 0) -> float:
    """Let the deadlines and leases that have run out take effect, passing over the first `stuck`."""
    soonest, now_ms = await service.read(lambda db: (actions.soonest_due(db, _STEP, stuck), db.now_ms()))
    due = [action_id for action_id, due_at_ms in soonest if due_at_ms <= now_ms]
    if not due:
        return min(_LOOK_AHEAD_SECONDS, (soonest[0][1] - now_ms) / 1000) if soonest else _LOOK_AHEAD_SECONDS
    # Loading an Action for a write is what brings it up to date, so these commands have nothing to add.
    context = Context(service, OPERATOR)
    commands = (context.change(lambda *_: Reply.of(None), action_ids=[action_id]) for action_id in due)
    results = await asyncio.gather(*commands, return_exceptions=True)
    if not (faults := [result for result in results if isinstance(result, BaseException)]):
        return 0
    if isinstance(faults[0], UnavailableError):
        raise faults[0]
    # A damaged row must not hold up everybody else's deadlines.
    log.error("%d overdue Actions could not be brought up to date", len(faults), exc_info=faults[0])
    return await catch_up(service, stuck + len(faults))


async def wake_the_forgotten(service: Service) -> float:
    """The slow poll behind the signals, for a database or a pooler that loses them without a sign."""
    if watched := service.signals.topics():
        service.signals.publish(await service.read(lambda db: actions.closed_among(db, watched)))
    return _SLOW_POLL_SECONDS
