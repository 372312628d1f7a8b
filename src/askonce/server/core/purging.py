"""Deleting what has expired, in steps so small that no request waits long behind one."""

import asyncio
import logging
from collections.abc import Sequence
from functools import partial

from askonce.db import Connection
from askonce.server.core import credentials, idempotency_keys, retention
from askonce.server.core.callers import OPERATOR, Caller
from askonce.server.core.commit import Commit
from askonce.server.core.context import Context
from askonce.server.core.ids import new_id
from askonce.server.core.service import Service
from askonce.server.core.writes import Reply
from askonce.server.features.notifications import queueing as deliveries
from askonce.server.maintenance import catalog

_STEP = 200
_ACTIONS_STEP = 50
_KEYS_PAGE = 2000
_BETWEEN_STEPS_SECONDS = 0.02
_IDLE_SECONDS = 60.0
_BETWEEN_SWEEPS_SECONDS = 3600.0
_DAY_MS = 24 * 3600 * 1000
_PURGES = (idempotency_keys.purge, credentials.purge, deliveries.purge)

log = logging.getLogger(__name__)


async def purge(service: Service) -> float:
    def run(commit: Commit, caller: Caller) -> Reply[int]:
        return Reply.of(max(delete(commit.db, commit.now_ms, _STEP) for delete in _PURGES))

    most_deleted = (await Context(service, OPERATOR).transact(run, lock="purge")).read(int)
    return _BETWEEN_STEPS_SECONDS if most_deleted == _STEP else _IDLE_SECONDS


async def apply_retention(service: Service, days: int) -> float:
    """One sweep over the Actions that were made before the period. Ids sort by age."""
    cutoff_ms = await service.read(Connection.now_ms) - days * _DAY_MS
    older = partial(retention.ids_between, before_id=new_id("act", max(cutoff_ms, 0)), limit=_ACTIONS_STEP)
    replayed: set[str] | None = None
    after_id, deleted = "", 0
    while not service.signals.draining and (page := await service.read(partial(older, after_id=after_id))):
        after_id = page[-1]
        if due := await service.read(partial(retention.lapsed, action_ids=page, cutoff_ms=cutoff_ms)):
            if replayed is None:
                replayed = await _still_replayed(service, new_id("act", cutoff_ms + 1))
            deleted += await _delete(service, [one for one in due if one not in replayed], cutoff_ms)
    if deleted:
        log.info("Deleted %d Actions that were past the retention period of %d days", deleted, days)
    return _BETWEEN_SWEEPS_SECONDS


async def _still_replayed(service: Service, before_id: str) -> set[str]:
    replayed: set[str] = set()
    after_key: str | None = ""
    while after_key is not None:
        page = partial(retention.replayed_actions, after_key=after_key, limit=_KEYS_PAGE)
        found, after_key = await service.read(page)
        replayed.update(action_id for action_id in found if action_id < before_id)
    return replayed


async def _delete(service: Service, action_ids: Sequence[str], cutoff_ms: int) -> int:
    tables = await asyncio.to_thread(catalog.tables)

    def run(commit: Commit, caller: Caller) -> Reply[tuple[int, bool]]:
        # One may have been claimed since it was found.
        locked = retention.lapsed(commit.db, action_ids, cutoff_ms, lock=True)
        return Reply.of((len(locked), retention.delete(commit.db, tables, locked, _STEP)))

    while action_ids and not service.signals.draining:
        count, is_done = (await Context(service, OPERATOR).transact(run, lock="purge")).read(tuple[int, bool])
        await asyncio.sleep(_BETWEEN_STEPS_SECONDS)
        if is_done:
            return count
    return 0
