"""Deleting what has expired, and records past the retention period, in steps that hold no request up."""

import asyncio
import logging
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

from askonce.db import Connection
from askonce.protocol.chain import NONE, RETIRED, Link
from askonce.server.core import credentials, idempotency_keys, parts, unsealed, usage
from askonce.server.core.callers import OPERATOR, Caller
from askonce.server.core.commit import Commit, RecordType
from askonce.server.core.context import Context
from askonce.server.core.hooks import Dependents, Hooks
from askonce.server.core.ids import first_id_at
from askonce.server.core.replies import Reply
from askonce.server.core.service import Service

_STEP = 200
_RECORDS_STEP = 50
_KEYS_PAGE = 2000
_BETWEEN_STEPS_SECONDS = 0.02
_IDLE_SECONDS = 60.0
_BETWEEN_SWEEPS_SECONDS = 3600.0
_DAY_MS = 24 * 3600 * 1000
_OWN = Hooks(purges=[idempotency_keys.purge, parts.purge, credentials.purge])

log = logging.getLogger(__name__)


async def purge(service: Service) -> float:
    purges = [one for hooks in (_OWN, *service.hooks) for one in hooks.purges]
    purges.append(usage.purge)  # Last, since it locks rows that other servers' writes wait for.

    def run(commit: Commit, caller: Caller) -> Reply[int]:
        return Reply.of(max(delete(commit.db, commit.now_ms, _STEP) for delete in purges))

    most_deleted = (await Context(service, OPERATOR).transact(run, lock="purge")).read(int)
    return _BETWEEN_STEPS_SECONDS if most_deleted == _STEP else _IDLE_SECONDS


async def apply_retention(service: Service, days: int) -> float:
    cutoff_ms = await service.read(Connection.now_ms) - days * _DAY_MS
    for record_type in (one for hooks in service.hooks for one in hooks.record_types if one.outlived):
        if deleted := await _Sweep(service, record_type, cutoff_ms).run():
            log.info(
                "Deleted %d %s that were past the retention period of %d days",
                deleted,
                record_type.table,
                days,
            )
    return _BETWEEN_SWEEPS_SECONDS


class _Sweep:
    """Once over the records of one type that were made before the cutoff. Ids sort by age."""

    def __init__(self, service: Service, record_type: RecordType[Any, Any], cutoff_ms: int) -> None:
        self._service = service
        self._type = record_type
        self._cutoff_ms = cutoff_ms
        self._before_id = first_id_at(record_type.id_prefix, cutoff_ms)
        self._dependents = [one for hooks in service.hooks for one in hooks.dependents]

    async def run(self) -> int:
        service, replayed = self._service, None
        after_id, deleted = "", 0
        while not service.signals.draining and (page := await service.read(partial(self._page, after_id))):
            after_id = page[-1]
            if outlived := await service.read(partial(self._outlived, page)):
                if replayed is None:
                    replayed = await self._still_replayed()
                deleted += await self._delete([one for one in outlived if one not in replayed])
        return deleted

    def _page(self, after_id: str, db: Connection) -> list[str]:
        sql = f"SELECT id FROM {self._type.table} WHERE id > ? AND id < ? ORDER BY id LIMIT ?"
        return [record_id for (record_id,) in db.execute(sql, after_id, self._before_id, _RECORDS_STEP)]

    def _outlived(self, ids: Collection[str], db: Connection) -> list[str]:
        found = set(self._type.outlived(db, ids, self._cutoff_ms) if self._type.outlived else ())
        for table, column, _, keep_while in self._dependents:
            if keep_while:
                sql = (
                    f"SELECT wanted FROM batch CROSS JOIN {table} WHERE {column} = wanted AND ({keep_while})"
                )
                found -= {kept for (kept,) in db.execute_wanted(sql, found)}
        return sorted(found)

    async def _still_replayed(self) -> set[str]:
        replayed: set[str] = set()
        after_key: str | None = ""
        while after_key is not None:
            page = partial(idempotency_keys.subjects_after, after_key=after_key, limit=_KEYS_PAGE)
            found, after_key = await self._service.read(page)
            replayed.update(one for one in found if one < self._before_id)
        return replayed

    async def _delete(self, ids: Sequence[str]) -> int:
        these = f"FROM {self._type.table} WHERE id IN (SELECT wanted FROM batch)"

        def run(commit: Commit, caller: Caller) -> Reply[tuple[int, bool]]:
            tx = commit.db
            tx.execute_wanted(f"SELECT id {these} ORDER BY id {tx.for_update}", ids)
            outlived = self._outlived(ids, tx)  # One may have changed since it was found.
            unsealed.add(
                tx, commit.vault, [Link(one, commit.now_ms, NONE, NONE, RETIRED) for one in outlived]
            )
            if not all(_delete_some(tx, one, outlived) < _STEP for one in reversed(self._dependents)):
                return Reply.of((0, False))
            tx.execute_wanted(f"DELETE {these}", outlived)
            parts.disown(tx, outlived, commit.now_ms)
            usage.give_back(tx, outlived)
            return Reply.of((len(outlived), True))

        while ids and not self._service.signals.draining:
            reply = await Context(self._service, OPERATOR).transact(run, lock="purge")
            await asyncio.sleep(_BETWEEN_STEPS_SECONDS)
            count, is_done = reply.read(tuple[int, bool])
            if is_done:
                return count
        return 0


def _delete_some(tx: Connection, dependents: Dependents, ids: Sequence[str]) -> int:
    table, column, key, _ = dependents
    some = f"SELECT {key} FROM batch CROSS JOIN {table} WHERE {column} = wanted LIMIT ?"
    sql = f"DELETE FROM {table} WHERE ({key}) IN ({some}) RETURNING 1"
    return len(tx.execute_wanted(sql, ids, _STEP))
