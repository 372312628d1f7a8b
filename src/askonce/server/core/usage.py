"""What each Source has open and stored, and the caps on both.

An account is a Source in one environment. Its totals are the sum of a row for each process, so servers never
wait for one another, and may together pass a cap by what each has in its batch. Each record has a footprint,
which is given back when it is deleted. Bytes are those of the data, with an allowance for rows and indexes.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import NamedTuple

from askonce.db import Columns, Connection, Later, Row
from askonce.protocol.admin import Usage
from askonce.protocol.errors import Code, Refusal
from askonce.server.core.callers import Caller, SourceCaller

_HOUR_MS = 3600 * 1000
#: The row into which the purge gathers all the others. Only a holder of the purge's lock writes it.
_GATHERED = ""
_TOTAL = Columns(account=str, writer=str, open_actions=int, stored_bytes=int)
_FOOTPRINT = Columns(owner_id=str, account=str, stored_bytes=int, expires_at_ms=int)
_TOTALS = "SELECT account, open_actions, stored_bytes FROM batch CROSS JOIN usage WHERE account = wanted"
_ADD_TOTALS = f"""
    INSERT INTO usage ({_TOTAL.names}) SELECT * FROM batch WHERE true
    ON CONFLICT (account, writer) DO UPDATE SET
        open_actions = usage.open_actions + excluded.open_actions,
        stored_bytes = usage.stored_bytes + excluded.stored_bytes
"""
_ADD_FOOTPRINTS = f"""
    INSERT INTO footprints ({_FOOTPRINT.names}) SELECT * FROM batch WHERE true
    ON CONFLICT (owner_id) DO UPDATE SET stored_bytes = footprints.stored_bytes + excluded.stored_bytes
"""
_GIVEN_BACK = "RETURNING account, 0, -stored_bytes"


class Charge(NamedTuple):
    """What a change adds. The bytes count until `give_back` is told of `owner_id`, as retention does."""

    #: The `key_scope` of the Source's caller.
    account: str
    owner_id: str
    stored_bytes: int
    open_actions: int = 0


class Meter:
    """One commit's charges."""

    def __init__(self, writer: str, before: dict[str, Usage], is_disk_low: Callable[[], bool]) -> None:
        #: Whose write is running.
        self.caller: Caller | None = None
        #: Names this process's own rows.
        self.writer = writer
        self._before = before
        self._look_at_disk = is_disk_low
        self._opened: defaultdict[str, int] = defaultdict(int)
        self._stored: defaultdict[str, int] = defaultdict(int)
        self._footprints: defaultdict[tuple[str, str, int | None], int] = defaultdict(int)

    def add(self, charge: Charge) -> None:
        account, owner_id, stored_bytes, open_actions = charge
        self._opened[account] += open_actions
        self._stored[account] += stored_bytes
        self._footprints[owner_id, account, None] += stored_bytes

    def add_until(self, account: str, stored_bytes: int, until_ms: int) -> None:
        """For what expires by itself. All that expires within one hour has one footprint."""
        hour_ms = end_of_hour(until_ms)
        self._stored[account] += stored_bytes
        self._footprints[f"~{self.writer}/{account}/{hour_ms}", account, hour_ms] += stored_bytes

    def require_room(self, *, opens_action: bool = False, more_bytes: int = 0) -> None:
        """Call it before a write stores something new. Only a Source's own request is ever refused."""
        if not isinstance(caller := self.caller, SourceCaller):
            return
        account, policy = caller.key_scope, caller.source.policy
        before = self._before[account]
        if opens_action and before.open_actions + self._opened[account] >= policy.max_open_actions:
            raise Refusal(
                Code.RATE_LIMITED,
                f"This Source has reached its cap of {policy.max_open_actions:,} open Actions. Cancel some, "
                "or ask an admin to raise its `max_open_actions`.",
                cause="max_open_actions",
                limit=policy.max_open_actions,
            )
        if before.stored_bytes + self._stored[account] + more_bytes >= policy.max_stored_bytes:
            raise Refusal(
                Code.RATE_LIMITED,
                f"This Source has reached its cap of {policy.max_stored_bytes:,} stored bytes. Ask an admin "
                "to raise its `max_stored_bytes`, or to set a retention period.",
                cause="max_stored_bytes",
                limit=policy.max_stored_bytes,
            )
        if self._is_disk_low:
            raise Refusal(
                Code.UNAVAILABLE,
                "The server's disk is nearly full, so it takes nothing new until an admin makes room.",
                cause="disk_full",
            )

    def save(self, tx: Connection) -> None:
        footprints = [
            (owner, account, size, until) for (owner, account, until), size in self._footprints.items()
        ]
        tx.send_batch(_ADD_FOOTPRINTS, _FOOTPRINT, footprints)
        totals = [(one, self.writer, self._opened[one], size) for one, size in self._stored.items()]
        tx.send_batch(_ADD_TOTALS, _TOTAL, totals)

    @cached_property
    def _is_disk_low(self) -> bool:
        return self._look_at_disk()


def account_of(source_id: str, environment: str) -> str:
    return f"{source_id}/{environment}"


def end_of_hour(ms: int) -> int:
    return -(-ms // _HOUR_MS) * _HOUR_MS


def load(db: Connection, accounts: Collection[str]) -> Later[dict[str, Usage]]:
    rows = db.send_wanted(_TOTALS, accounts)
    return lambda: dict.fromkeys(accounts, Usage()) | _summed(rows())


def give_back(tx: Connection, owner_ids: Sequence[str]) -> None:
    """For retention or a purge, which has deleted these records."""
    sql = f"DELETE FROM footprints WHERE owner_id IN (SELECT wanted FROM batch) {_GIVEN_BACK}"
    _gather(tx, tx.execute_wanted(sql, owner_ids))


def purge(tx: Connection, now_ms: int, limit: int) -> int:
    expired = f"SELECT owner_id FROM footprints WHERE expires_at_ms <= ? LIMIT ? {tx.skip_locked}"
    given_back = tx.execute(
        f"DELETE FROM footprints WHERE owner_id IN ({expired}) {_GIVEN_BACK}", now_ms, limit
    )
    apart = f"SELECT account, writer FROM usage WHERE writer <> '{_GATHERED}' LIMIT ? {tx.skip_locked}"
    counts = "account, open_actions, stored_bytes"
    sql = f"DELETE FROM usage WHERE (account, writer) IN ({apart}) RETURNING {counts}"
    _gather(tx, given_back + tx.execute(sql, limit))
    return len(given_back)


def _gather(tx: Connection, rows: Sequence[Row]) -> None:
    totals = [
        (account, _GATHERED, one.open_actions, one.stored_bytes) for account, one in _summed(rows).items()
    ]
    tx.send_batch(_ADD_TOTALS, _TOTAL, totals)


def _summed(rows: Sequence[Row]) -> dict[str, Usage]:
    sums: dict[str, Usage] = {}
    for account, open_actions, stored_bytes in rows:
        so_far = sums.get(account, Usage())
        sums[account] = Usage(so_far.open_actions + open_actions, so_far.stored_bytes + stored_bytes)
    return sums
