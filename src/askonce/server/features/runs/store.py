"""Loading, saving and listing Runs, and which Actions belong to them."""

from collections.abc import Collection, Iterable, Sequence

import msgspec

from askonce.db import Columns, Connection, Later
from askonce.protocol.fields import Environment
from askonce.server.core import uptime
from askonce.server.features.actions.rules.state import ActionRecord
from askonce.server.features.runs.rules import RunChange, RunRecord, Tally

_ID_OR_NAME = Columns(wanted=str, name=str)
_ROW = Columns(id=str, source_id=str, environment=str, scoped_name=str, due_at_ms=int, state=str)
_SAVE = f"""
    INSERT INTO runs ({_ROW.names}) SELECT * FROM batch WHERE true
    ON CONFLICT (id) DO UPDATE SET due_at_ms = excluded.due_at_ms, state = excluded.state
"""
_MEMBER = Columns(run_id=str, action_id=str, is_open=int, is_restricted=int)

_AFTER_EVERY_ACTION_ID = "b"
_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(RunRecord).decode


def lock_and_load(tx: Connection, ids: Collection[str], names: Collection[str]) -> Later[Iterable[RunRecord]]:
    sql = f"""
        SELECT id, state FROM batch CROSS JOIN runs
        WHERE id = coalesce(wanted, (SELECT id FROM runs WHERE scoped_name = name))
        ORDER BY id {tx.for_update}
    """
    rows = tx.send_batch(sql, _ID_OR_NAME, [*((one, None) for one in ids), *((None, one) for one in names)])
    return lambda: map(_decode, dict(rows()).values())


def save(tx: Connection, changes: Sequence[RunChange]) -> None:
    latest = {change.after.id: change.after for change in changes}.values()
    rows = [
        (run.id, run.source_id, run.environment, run.held_name, run.due_at_ms, _encode(run).decode())
        for run in latest
    ]
    tx.send_batch(_SAVE, _ROW, rows)
    for change in changes:
        if change.after.stall_after_seconds and not (change.before and change.before.stall_after_seconds):
            uptime.begin(tx, change.after.updated_at_ms)


def outlived(db: Connection, ids: Collection[str], cutoff_ms: int) -> list[str]:
    """Many Runs are never completed, so silence is enough, unless a stall is still to be noticed."""
    sql = "SELECT state FROM batch CROSS JOIN runs WHERE id = wanted"
    runs = (_decode(state) for (state,) in db.execute_wanted(sql, ids))
    return [run.id for run in runs if run.updated_at_ms < cutoff_ms and not run.due_at_ms]


def get(db: Connection, run_id: str) -> RunRecord | None:
    rows = db.execute("SELECT state FROM runs WHERE id = ?", run_id)
    return _decode(rows[0][0]) if rows else None


def owner(db: Connection, run_id: str) -> tuple[str, ...] | None:
    """Its Source and environment."""
    return next(iter(db.execute("SELECT source_id, environment FROM runs WHERE id = ?", run_id)), None)


def ids_by_name(db: Connection, names: Collection[str]) -> dict[str, str]:
    sql = "SELECT scoped_name, id FROM batch CROSS JOIN runs WHERE scoped_name = wanted"
    return dict(db.execute_wanted(sql, names))


def newest(
    db: Connection,
    environment: Environment,
    source_id: str | None,
    before: str | None,
    limit: int,
    hidden: Sequence[str] = (),
) -> list[RunRecord]:
    given = {"environment = ?": environment, "source_id = ?": source_id, "id < ?": before}
    terms = {condition: value for condition, value in given.items() if value}
    where = " AND ".join([*terms, *["source_id <> ?"] * len(hidden)])
    sql = f"SELECT state FROM runs WHERE {where} ORDER BY id DESC LIMIT ?"
    return [_decode(state) for (state,) in db.execute(sql, *terms.values(), *hidden, limit)]


def file_actions(tx: Connection, members: Collection[tuple[str, ActionRecord]]) -> None:
    """Put each Action in that Run. One that several Runs have asked is in them all."""
    rows = [
        (run_id, action.id, int(action.status == "open"), int(action.content.visibility == "restricted"))
        for run_id, action in members
    ]
    tx.send_batch(
        "INSERT INTO run_actions SELECT * FROM batch WHERE true ON CONFLICT DO NOTHING", _MEMBER, rows
    )
    sql = """
        UPDATE run_actions SET is_open = batch.is_open, is_restricted = batch.is_restricted
        FROM batch WHERE run_actions.action_id = batch.action_id
        AND (run_actions.is_open <> batch.is_open OR run_actions.is_restricted <> batch.is_restricted)
    """
    tx.send_batch(sql, _MEMBER, rows)


def tallies(db: Connection, run_ids: Collection[str], *, with_restricted: bool = True) -> dict[str, Tally]:
    sql = """
        SELECT run_id, count(*), sum(is_open) FROM batch CROSS JOIN run_actions
        WHERE run_id = wanted AND is_restricted <= ? GROUP BY run_id
    """
    rows = db.execute_wanted(sql, run_ids, int(with_restricted))
    return dict.fromkeys(run_ids, Tally()) | {
        run_id: Tally(total, int(waiting)) for run_id, total, waiting in rows
    }


def action_ids(
    db: Connection, run_id: str, before: str | None, limit: int, *, only_open: bool = False
) -> list[str]:
    """Newest first."""
    sql = """
        SELECT action_id FROM run_actions WHERE run_id = ? AND action_id < ? AND is_open >= ?
        ORDER BY action_id DESC LIMIT ?
    """
    return [
        action_id
        for (action_id,) in db.execute(sql, run_id, before or _AFTER_EVERY_ACTION_ID, int(only_open), limit)
    ]


def run_of(db: Connection, action_id: str) -> str | None:
    """The newest, if there are several."""
    [(run_id,)] = db.execute("SELECT max(run_id) FROM run_actions WHERE action_id = ?", action_id)
    return str(run_id) if run_id else None
