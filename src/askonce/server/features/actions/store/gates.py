"""Gates' attempts, which are kept for good, and the lines that gates form."""

from collections.abc import Collection, Iterable, Sequence
from itertools import groupby

from askonce.db import Columns, Connection, Later
from askonce.server.features.actions.rules.gates import (
    GateAttempt,
    GateChange,
    GateRecord,
    ahead,
    endings,
    gate_name,
    line_to_wait_in,
)
from askonce.server.features.actions.rules.state import ActionRecord, Change
from askonce.server.features.actions.store.actions import decode_state

_ROW = Columns(name=str, attempt=int, action_id=str, work_fingerprint=str, line=str, sequence=int)
_ENDED = Columns(wanted=str, number=int, asked_by=str, ending=str)
_LOAD = """
    SELECT name, attempt, action_id, work_fingerprint, result, line, sequence FROM batch CROSS JOIN gates
    WHERE name = wanted ORDER BY name, attempt, action_id
"""
_END = """
    UPDATE gates SET result = ending FROM batch
    WHERE name = wanted AND attempt = number AND action_id = asked_by
"""


def load(db: Connection, ids: Collection[str], names: Collection[str]) -> Later[Iterable[GateRecord]]:
    """No row is locked: attempts are added under the lock of the name, and ended under their Action's."""
    rows = db.send_wanted(_LOAD, {*ids, *names})
    return lambda: [
        GateRecord(name, tuple(GateAttempt(*row[1:]) for row in its))
        for name, its in groupby(rows(), key=lambda row: row[0])
    ]


def save(tx: Connection, changes: Sequence[GateChange]) -> None:
    rows = []
    for change in changes:
        new = change.after.attempts[-1]
        rows.append(
            (change.after.id, new.number, new.action_id, new.work_fingerprint, new.line, new.sequence)
        )
    tx.send_batch(f"INSERT INTO gates ({_ROW.names}) SELECT * FROM batch", _ROW, rows)


def end(tx: Connection, changes: Iterable[Change]) -> None:
    ended = {}
    for change in changes:
        action = change.after
        for gate, state in endings(change):
            ended[gate_name(action.source_id, action.environment, gate.key), gate.attempt, action.id] = state
    tx.send_batch(_END, _ENDED, [(*which, state) for which, state in ended.items()])


def in_line(db: Connection, line: str) -> list[ActionRecord]:
    """The Actions that may yet run or may be running, without their content and not locked."""
    return [decode_state(state) for (state,) in db.execute("SELECT state FROM actions WHERE line = ?", line)]


def ahead_of(db: Connection, action: ActionRecord) -> list[ActionRecord]:
    """For a read. A write must also see what its batch has asked."""
    return ahead(action, in_line(db, line)) if (line := line_to_wait_in(action)) else []


def asked_above(db: Connection, line: str, sequence: int) -> str | None:
    """The Action of the highest sequence that the line has ever seen, if that is above this one."""
    sql = "SELECT action_id FROM gates WHERE line = ? AND sequence > ? ORDER BY sequence DESC LIMIT 1"
    return next((found for (found,) in db.execute(sql, line, sequence)), None)


def newest(db: Connection, line: str, but: str) -> str:
    """The last Action through which any gate but this one asked in the line, or "". Ids sort by age."""
    [(found,)] = db.execute("SELECT max(action_id) FROM gates WHERE line = ? AND name <> ?", line, but)
    return found or ""
