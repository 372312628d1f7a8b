"""Loading, saving and listing Watches, and their histories."""

import re
from collections.abc import Collection, Iterable, Sequence

import msgspec
from msgspec.structs import astuple, replace

from askonce.db import Columns, Connection, Later
from askonce.protocol.fields import Environment
from askonce.protocol.watches import HISTORY_LENGTH, RunResult, WatchStatus
from askonce.server.core import uptime
from askonce.server.features.watches.rules.state import Entry, WatchChange, WatchRecord, scoped_name

_ID_OR_NAME = Columns(wanted=str, name=str)
_SLOT = Columns(wanted=str, place=int)
_ROW = Columns(id=str, scoped_name=str, status=str, due_at_ms=int, archived_at_ms=int, state=str)
_RUN = Columns(
    watch_id=str, slot=int, number=int, result=str, at_ms=int, duration_ms=int, exit_status=int, output=str
)
_SAVE = f"""
    INSERT INTO watches ({_ROW.names}) SELECT * FROM batch WHERE true
    ON CONFLICT (id) DO UPDATE SET {", ".join(f"{name} = excluded.{name}" for name in list(_ROW.types)[2:])}
"""
# Apart, since SQLite rewrites the index of any column that is set, and a heartbeat would pay for that page.
_RENAME = "UPDATE watches SET scoped_name = ? WHERE id = ?"
# A run may end after a later one has taken its slot.
_SAVE_RUN = f"""
    INSERT INTO watch_runs ({_RUN.names}) SELECT * FROM batch WHERE true
    ON CONFLICT (watch_id, slot) DO UPDATE
    SET {", ".join(f"{name} = excluded.{name}" for name in list(_RUN.types)[2:])}
    WHERE excluded.number >= watch_runs.number
"""
_FILED_TOGETHER = 8
_IN_SCOPE = "scoped_name > ? AND scoped_name < ?"

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(WatchRecord).decode


def lock_and_load(
    tx: Connection, ids: Collection[str], names: Collection[str]
) -> Later[Iterable[WatchRecord]]:
    sql = f"""
        SELECT id, state FROM batch CROSS JOIN watches
        WHERE id = coalesce(wanted, (SELECT id FROM watches WHERE scoped_name = name))
        ORDER BY id {tx.for_update}
    """
    rows = tx.send_batch(sql, _ID_OR_NAME, [*((one, None) for one in ids), *((None, one) for one in names)])
    return lambda: map(_decode, dict(rows()).values())


def with_entry(change: WatchChange) -> WatchChange:
    """Entries with no output gather in the Watch's own row, so that most heartbeats write only that page."""
    if not (entry := change.entry):
        return change
    entries = (*change.after.unfiled, entry)
    if entry.output or len(entries) == _FILED_TOGETHER:
        return replace(change, after=replace(change.after, unfiled=()), filed=entries)
    return replace(change, after=replace(change.after, unfiled=entries))


def save(tx: Connection, changes: Sequence[WatchChange]) -> None:
    latest: dict[str, WatchRecord] = {}
    entries: dict[tuple[str, int], Entry] = {}
    for change in changes:
        latest[change.after.id] = watch = change.after
        for entry in change.filed:
            slot = (watch.id, entry.number % HISTORY_LENGTH)
            if entry.number >= entries.get(slot, entry).number:
                entries[slot] = entry
        if change.is_new:
            uptime.begin(tx, watch.created_at_ms)
        if change.is_renamed:
            tx.send(_RENAME, watch.held_name, watch.id)
    rows = [
        (one.id, one.held_name, one.status, one.due_at_ms, one.archived_at_ms, _encode(one).decode())
        for one in latest.values()
    ]
    tx.send_batch(_SAVE, _ROW, rows)
    tx.send_batch(_SAVE_RUN, _RUN, [(*slot, *astuple(entry)) for slot, entry in entries.items()])


def outlived(db: Connection, ids: Collection[str], cutoff_ms: int) -> list[str]:
    sql = "SELECT id FROM batch CROSS JOIN watches WHERE id = wanted AND archived_at_ms < ?"
    return [one for (one,) in db.execute_wanted(sql, ids, cutoff_ms)]


def get(db: Connection, watch_id: str) -> WatchRecord | None:
    rows = db.execute("SELECT state FROM watches WHERE id = ?", watch_id)
    return _decode(rows[0][0]) if rows else None


def unarchived(db: Connection) -> list[WatchRecord]:
    sql = "SELECT state FROM watches WHERE archived_at_ms IS NULL ORDER BY scoped_name"
    return [_decode(state) for (state,) in db.execute(sql)]


def named(db: Connection, environment: Environment, source_id: str, name: str) -> list[WatchRecord]:
    sql = "SELECT state FROM watches WHERE scoped_name = ?"
    return [_decode(state) for (state,) in db.execute(sql, scoped_name(environment, source_id, name))]


def of_source(
    db: Connection, environment: Environment, source_id: str, after: str, limit: int
) -> list[WatchRecord]:
    """By name, from the one that follows `after`."""
    sql = f"SELECT state FROM watches WHERE {_IN_SCOPE} ORDER BY scoped_name LIMIT ?"
    bounds = scoped_name(environment, source_id, after), _past(scoped_name(environment, source_id, ""))
    return [_decode(state) for (state,) in db.execute(sql, *bounds, limit)]


def _seen(environment: Environment, hidden: Sequence[str]) -> tuple[str, list[str]]:
    """The condition for an environment's Watches, less those of the `hidden` Sources, and its values."""
    scope = _scope(environment)
    but = " AND substr(scoped_name, 1, length(?)) <> ?" * len(hidden)
    return _IN_SCOPE + but, [*scope, *(f"{scope[0]}{one}/" for one in hidden for _ in range(2))]


def counts(db: Connection, environment: Environment, hidden: Sequence[str]) -> dict[WatchStatus, int]:
    """Most are healthy, and those are counted without being read."""
    where, scope = _seen(environment, hidden)
    [(total,)] = db.execute(f"SELECT count(*) FROM watches WHERE {where}", *scope)
    sql = f"SELECT status, count(*) FROM watches WHERE status <> 'healthy' AND {where} GROUP BY status"
    others: dict[WatchStatus, int] = dict(db.execute(sql, *scope))
    return {"down": 0, "new": 0, "paused": 0, **others, "healthy": total - sum(others.values())}


def find(
    db: Connection,
    environment: Environment,
    hidden: Sequence[str],
    status: WatchStatus | None,
    search: str,
    skip: int,
    limit: int,
) -> list[WatchRecord]:
    """Those that are down first, then by Source and name."""
    where, scope = _seen(environment, hidden)
    words = [re.sub(r"[!%_]", r"!\g<0>", word) for word in search.casefold().split()[:8]]
    where += " AND scoped_name LIKE ? ESCAPE '!'" * len(words)
    values = [*scope, *(f"{scope[0]}%/%{word}%" for word in words)]
    ids: list[str] = []
    for condition in [f"status = '{status}'"] if status else ["status = 'down'", "status || '' <> 'down'"]:
        if condition.startswith("status =") and status != "healthy":
            condition += " AND status <> 'healthy'"  # Spelled out, to match the partial index.
        sql = f"SELECT id FROM watches WHERE {condition} AND {where} ORDER BY scoped_name LIMIT ?"
        ids += [one for (one,) in db.execute(sql, *values, skip + limit - len(ids))]
    sql = "SELECT id, state FROM batch CROSS JOIN watches WHERE id = wanted"
    states: dict[str, str] = dict(db.execute_wanted(sql, ids[skip:]))
    return [_decode(states[one]) for one in ids[skip:] if one in states]


def history(db: Connection, watch: WatchRecord) -> list[Entry]:
    """Newest first."""
    sql = f"SELECT {', '.join(Entry.__struct_fields__)} FROM watch_runs WHERE watch_id = ?"
    entries = {
        one.number: one for one in (*(Entry(*row) for row in db.execute(sql, watch.id)), *watch.unfiled)
    }
    return [entries[number] for number in reversed(_latest(watch, HISTORY_LENGTH)) if number in entries]


def latest_results(db: Connection, watches: Sequence[WatchRecord], count: int) -> dict[str, list[RunResult]]:
    """Oldest first."""
    wanted = [(watch.id, number % HISTORY_LENGTH) for watch in watches for number in _latest(watch, count)]
    sql = """
        SELECT watch_id, number, result FROM batch CROSS JOIN watch_runs
        WHERE watch_id = wanted AND slot = place
    """
    results = {(one, number): result for one, number, result in db.execute_batch(sql, _SLOT, wanted)}
    results |= {(watch.id, entry.number): entry.result for watch in watches for entry in watch.unfiled}
    return {
        watch.id: [result for number in _latest(watch, count) if (result := results.get((watch.id, number)))]
        for watch in watches
    }


def _latest(watch: WatchRecord, count: int) -> range:
    return range(max(watch.run_count - count, 0) + 1, watch.run_count + 1)


def _scope(environment: Environment) -> tuple[str, str]:
    return (prefix := f"watch/{environment}/"), _past(prefix)


def _past(prefix: str) -> str:
    """Sorts after every name that begins with this, which ends in a slash."""
    return prefix[:-1] + "0"
