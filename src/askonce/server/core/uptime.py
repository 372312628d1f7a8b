"""Knowing when no server ran. Each server leaves a mark every few seconds, and a gap is an outage."""

from askonce.db import Connection
from askonce.server.core.callers import OPERATOR, Caller
from askonce.server.core.commit import Commit
from askonce.server.core.context import Context
from askonce.server.core.outages import Outage
from askonce.server.core.replies import Reply
from askonce.server.core.service import Service

_MARK_SECONDS = 4
_LONGEST_GAP_MS = 12_000


def begin(tx: Connection, now_ms: int) -> None:
    """Call it on saving something that waits for a report. Until then, an idle server writes nothing."""
    tx.send("INSERT INTO uptime VALUES (1, ?, 0, 0) ON CONFLICT DO NOTHING", _real(tx, now_ms))


def latest_outage(db: Connection, now_ms: int) -> Outage:
    """One that no server has noted yet ends now, so the timers need not wait for `keep_marking`."""
    for seen_at_ms, *noted in db.execute("SELECT seen_at_ms, away_from_ms, away_until_ms FROM uptime"):
        gap_ms = _real(db, now_ms) - seen_at_ms
        return Outage(now_ms - gap_ms, now_ms) if gap_ms > _LONGEST_GAP_MS else Outage(*noted)
    return Outage()


async def keep_marking(service: Service) -> float:
    def is_time(db: Connection) -> bool:
        """Not before `begin`, nor if another server has just done it."""
        sql = "SELECT 1 FROM uptime WHERE abs(? - seen_at_ms) > ?"
        return bool(db.execute(sql, _real(db, db.now_ms()), _MARK_SECONDS * 500))

    def mark(commit: Commit, caller: Caller) -> Reply[None]:
        outage, now_ms = latest_outage(commit.db, commit.now_ms), _real(commit.db, commit.now_ms)
        sql = "UPDATE uptime SET seen_at_ms = ?, away_from_ms = ?, away_until_ms = ?"
        commit.db.execute(sql, now_ms, outage.from_ms, outage.until_ms)
        return Reply.of(None)

    if await service.read(is_time):
        await Context(service, OPERATOR).transact(mark, lock="uptime")
    return _MARK_SECONDS


def _real(db: Connection, now_ms: int) -> int:
    """A test's jump in time is no outage."""
    return now_ms - db.clock_offset_ms
