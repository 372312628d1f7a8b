"""Deleting what has expired, in steps so small that no request waits long behind one."""

from askonce.server.operations.context import Context
from askonce.server.rules.callers import OPERATOR, Caller
from askonce.server.service import Service
from askonce.server.store import credentials, idempotency_keys
from askonce.server.unit import Unit
from askonce.server.writes import Reply

_STEP = 200
_BETWEEN_STEPS_SECONDS = 0.02
_IDLE_SECONDS = 60.0
_PURGES = (idempotency_keys.purge, credentials.purge)


async def purge(service: Service) -> float:
    def run(unit: Unit, caller: Caller) -> Reply[int]:
        return Reply.of(max(delete(unit.db, unit.now_ms, _STEP) for delete in _PURGES))

    most_deleted = (await Context(service, OPERATOR).transact(run, lock="purge")).read(int)
    return _BETWEEN_STEPS_SECONDS if most_deleted == _STEP else _IDLE_SECONDS
