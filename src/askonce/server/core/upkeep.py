"""What is noted of keys and tokens behind the requests: their last use, and the nearing of their expiry."""

import logging
import time

from askonce.db import Connection
from askonce.protocol.admin import DAY_SECONDS, OwnedCredential
from askonce.server.core import credentials, notices
from askonce.server.core.callers import OPERATOR, Caller
from askonce.server.core.commit import Commit
from askonce.server.core.context import Context
from askonce.server.core.replies import Reply
from askonce.server.core.service import Service

_PAUSE_SECONDS = 60.0
_LOOK_SECONDS = 10.0
_WARNING_MS = 14 * DAY_SECONDS * 1000
_KEYS_AND_TOKENS = "kind IN ('live', 'test', 'token')"
_RUN_OUT = f"{_KEYS_AND_TOKENS} AND state <> 'expired' AND expires_at_ms <= ?"
# One that is made for a few days is not warned of from its start, but in the last quarter of its life.
_RUNNING_OUT = f"""
    {_KEYS_AND_TOKENS} AND state = 'current' AND is_replaced = 0 AND expires_at_ms - {_WARNING_MS} <= ?
    AND expires_at_ms - (expires_at_ms - created_at_ms) / 4 <= ?
"""

log = logging.getLogger(__name__)


async def keep_noting_uses(service: Service) -> float:
    """It pauses first, so that a server that is stopping still notes its last minute."""
    with service.signals.subscribe("") as subscription:
        await subscription.wait(_PAUSE_SECONDS)
    uses = service.uses.copy()

    def run(commit: Commit, caller: Caller) -> Reply[None]:
        sql = "UPDATE credentials SET used_at_ms = ? WHERE secret_hash = ? AND coalesce(used_at_ms, 0) < ?"
        for hashed, at in uses.items():
            at_ms = commit.now_ms - round((time.monotonic() - at) * 1000)
            commit.db.send(sql, at_ms, hashed, at_ms)
        return Reply.of(None)

    if uses:
        await Context(service, OPERATOR).transact(run, lock="credentials")
        service.uses = {hashed: at for hashed, at in service.uses.items() if uses.get(hashed) != at}
    return 0


async def mark_expiries(service: Service) -> float:
    """A request checks the time by itself. The mark is what keeps a clock that goes back from undoing it."""
    context = Context(service, OPERATOR)

    def seconds_to_next(db: Connection) -> float:
        now_ms = db.now_ms()
        if db.execute(f"SELECT 1 FROM credentials WHERE {_RUNNING_OUT} LIMIT 1", now_ms, now_ms):
            return 0
        until_ms = now_ms + round(_LOOK_SECONDS * 1000)
        [(next_ms,)] = db.execute(f"SELECT min(expires_at_ms) FROM credentials WHERE {_RUN_OUT}", until_ms)
        return float((next_ms or until_ms) - now_ms) / 1000

    def run(commit: Commit, caller: Caller) -> Reply[list[OwnedCredential]]:
        tx, now_ms = commit.db, commit.now_ms
        tx.execute(f"UPDATE credentials SET state = 'expired' WHERE {_RUN_OUT}", now_ms)
        sql = f"UPDATE credentials SET state = 'expiring' WHERE {_RUNNING_OUT} RETURNING id"
        marked = {credential_id for (credential_id,) in tx.execute(sql, now_ms, now_ms)}
        found = [one for one in credentials.expiring(tx, now_ms) if one.id in marked]
        for one in found:
            _warn(context, commit, one)
        return Reply.of(found)

    if (pause := await service.read(seconds_to_next)) > 0:
        return pause
    reply = await context.transact(run, lock="credentials")
    for one in reply.read(list[OwnedCredential]):
        log.warning("%s", one.warning)
    return 0


def _warn(context: Context[Caller], commit: Commit, one: OwnedCredential) -> None:
    if one.kind == "token":
        notices.tell(context, commit, one.owner_id, f"{one.warning} Make a new one under Account, Tokens.")
        return
    for person in commit.people():
        if person.is_admin and person.is_active and not person.is_disowned:
            notices.tell(context, commit, person.id, f"{one.warning} Rotate it under Admin, Sources.")
