"""What happens to records with the mere passing of time."""

import asyncio
import logging
from typing import Any

from askonce.db import UnavailableError
from askonce.server.core.callers import OPERATOR
from askonce.server.core.commit import RecordType, Wanted
from askonce.server.core.context import Context
from askonce.server.core.replies import Reply
from askonce.server.core.service import Service

_STEP = 100
# The shortest deadline is a second, so each is seen before it is due.
_LOOK_AHEAD_SECONDS = 1.0

log = logging.getLogger(__name__)


async def catch_up(service: Service) -> float:
    """Bring records that are due up to date. Returns the seconds until more may be due."""
    timed = [one for hooks in service.hooks for one in hooks.record_types if one.catch_up]
    pauses = [await _catch_up(service, one) for one in timed]
    return min([_LOOK_AHEAD_SECONDS, *pauses])


async def _catch_up(service: Service, record_type: RecordType[Any, Any], stuck: int = 0) -> float:
    """Passes over the first `stuck`."""
    sql = f"SELECT id, due_at_ms FROM {record_type.table} WHERE due_at_ms IS NOT NULL ORDER BY due_at_ms"
    soonest, now_ms = await service.read(
        lambda db: (db.execute(f"{sql} LIMIT ? OFFSET ?", _STEP, stuck), db.now_ms())
    )
    due = [Wanted(record_type, record_id) for record_id, due_at_ms in soonest if due_at_ms <= now_ms]
    if not due:
        return (soonest[0][1] - now_ms) / 1000 if soonest else _LOOK_AHEAD_SECONDS
    # Loading a record for a write is what brings it up to date, so these writes have nothing to add.
    context = Context(service, OPERATOR)
    writes = (context.change(lambda *_: Reply.of(None), one) for one in due)
    results = await asyncio.gather(*writes, return_exceptions=True)
    if not (faults := [result for result in results if isinstance(result, BaseException)]):
        return 0
    if isinstance(faults[0], UnavailableError):
        raise faults[0]
    # A damaged row must not hold up everybody else's deadlines.
    log.error(
        "%d overdue %s could not be brought up to date", len(faults), record_type.table, exc_info=faults[0]
    )
    return await _catch_up(service, record_type, stuck + len(faults))
