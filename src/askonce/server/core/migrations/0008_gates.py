"""A verdict on every Action, and gates as records of their own.

0.1.0 knew a gate only as a field of an Action's content, so one key could have several Actions, and an
approval could outlive later work of its line. Here every Action that a gate ever asked through becomes an
attempt, and whatever could have run finished work again, or stale work at all, is withdrawn.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from askonce.db import Columns, Connection, Row
from askonce.protocol.approval import verdict_of
from askonce.protocol.canonical import work_fingerprint
from askonce.protocol.content import Content
from askonce.protocol.fields import from_ms
from askonce.protocol.interactions import Response

_ADD = """
    ALTER TABLE actions ADD COLUMN verdict $key NOT NULL DEFAULT 'pending';
    -- A gate's dedupe name, for as long as it may yet run or may be running.
    ALTER TABLE actions ADD COLUMN line $key;

    -- One attempt at the work that `name` stands for. Retention leaves these.
    CREATE TABLE gates (
        name $key NOT NULL,
        attempt $int NOT NULL,
        action_id $key NOT NULL,
        work_fingerprint TEXT NOT NULL,
        -- The dedupe name.
        line $key,
        sequence $int,
        -- Set once it has run, or never can.
        result TEXT,
        PRIMARY KEY (name, attempt, action_id)
    ) $strict;
    CREATE INDEX gates_by_line ON gates (line, sequence) WHERE line IS NOT NULL;

    CREATE TABLE waiters (action_id $key PRIMARY KEY, seen_at_ms $int NOT NULL) $strict;
"""
_INDEX = "CREATE INDEX actions_by_line ON actions (line) WHERE line IS NOT NULL"
_PAGE = 200
_JUDGED = Columns(wanted=str, new_verdict=str, new_state=str)
_GATE = Columns(name=str, attempt=int, action_id=str, work_fingerprint=str, line=str, result=str)
_REQUESTER = Columns(action_id=str, list=str, name=str)
_ADDRESS = re.compile(r'[^\s<>(),;:"]+@[^\s<>(),;:"]+')
_SYSTEM = {"type": "system", "id": None, "name": None}
_HAS_RUN = ("done", "outcome_unknown", "running", "failed")
_UNSPENT = ("approved", "answered", "pending")
_decode_content = msgspec.json.Decoder(Content).decode


class _Asked(Struct):
    """The gate that an Action asks for now."""

    action_id: str
    name: str
    attempt: int
    line: str | None
    state: str
    fingerprint: str


def migrate(tx: Connection) -> None:
    tx.execute_script(_ADD)
    gates: list[_Asked] = []
    for rows in _pages(tx):
        judged, requesters = [], set()
        for action_id, dedupe_name, stored_state, stored_content in rows:
            state, content = msgspec.json.decode(stored_state), _decode_content(stored_content)
            if closing := state.get("closing"):
                if state["status"] == "resolved" and closing["by"]["type"] == "user":
                    closing["verdict"] = verdict_of(
                        content, msgspec.convert(closing.get("response"), Response | None)
                    )
                judged.append((action_id, closing.get("verdict", "not_answered"), _encode(state)))
            if gate := content.gate:
                name, fingerprint = _name(state, gate.key), _fingerprint(state, content)
                gates.append(_Asked(action_id, name, gate.attempt, dedupe_name, _state(state), fingerprint))
            for given in content.requested_by if content.interaction else ():
                names = {*map(str.strip, given.splitlines()), *_ADDRESS.findall(given)}
                requesters |= {(action_id, "requesters", one) for one in names}
        sql = "UPDATE actions SET verdict = new_verdict, state = new_state FROM batch WHERE id = wanted"
        tx.execute_batch(sql, _JUDGED, judged)
        sql = "INSERT INTO action_people SELECT * FROM batch WHERE true ON CONFLICT DO NOTHING"
        tx.execute_batch(sql, _REQUESTER, sorted(requesters))
    _withdraw_the_stale(tx, gates)
    _form_lines(tx, gates)
    unfinished = (*_UNSPENT, "running", "outcome_unknown")
    _add(
        tx,
        [
            (
                one.name,
                one.attempt,
                one.action_id,
                one.fingerprint,
                one.line,
                None if one.state in unfinished else one.state,
            )
            for one in gates
        ],
    )
    _add_the_replaced(tx)
    tx.execute_script(_INDEX)


def _withdraw_the_stale(tx: Connection, gates: list[_Asked]) -> None:
    """Of the Actions for one key, at most one may still run, and only if none has or is."""
    by_name: defaultdict[str, list[_Asked]] = defaultdict(list)
    last_run: dict[str | None, str] = {}
    for one in gates:
        by_name[one.name].append(one)
        if one.line and one.state in _HAS_RUN:
            last_run[one.line] = one.action_id
    for rivals in by_name.values():
        spent = next((one for one in rivals if one.state in _HAS_RUN[:-1]), None)
        # Of two for the same attempt, the one that failed has used up that attempt; else the first stands.
        stands = spent or max(
            rivals, key=lambda one: (one.attempt, one.state == "failed", one.state in _UNSPENT)
        )
        for one in (one for one in rivals if one.state in _UNSPENT):
            if one is not stands:
                _supersede(tx, one, stands.action_id, "Another Action stands for the same work.")
            elif last_run.get(one.line, "") > one.action_id:
                _supersede(tx, one, last_run[one.line], "Later work of its line has run.")


def _supersede(tx: Connection, asked: _Asked, later_id: str, reason: str) -> None:
    action_id, now_ms = asked.action_id, tx.now_ms()
    state = _load(tx, action_id)
    if asked.state == "pending":
        kind, data, asked.state = "action.cancelled", {"reason": reason}, "not_answered"
        state |= {"status": "cancelled", "closing": {"at_ms": now_ms, "by": _SYSTEM, "reason": reason}}
        tx.execute(
            "UPDATE actions SET status = 'cancelled', verdict = 'not_answered', dedupe_slot = id,"
            " closed_at_ms = ?, due_at_ms = NULL WHERE id = ?",
            *(now_ms, action_id),
        )
    else:
        kind, asked.state = "action.approval_withdrawn", "superseded"
        data = {"cause": "superseded", "reason": reason, "superseded_by": later_id}
        state["withdrawal"] = {**data, "by": _SYSTEM, "created_at": from_ms(now_ms)}
    sequence = state["event_count"] + 1
    state["event_count"] = sequence
    event = {
        "id": f"evt_{action_id.removeprefix('act_')}_{sequence}",
        "action_id": action_id,
        "sequence": sequence,
        "type": kind,
        "action_version": state.get("version", 1),
        "actor": _SYSTEM,
        "data": data,
        "created_at": from_ms(now_ms),
    }
    tx.execute("UPDATE actions SET state = ? WHERE id = ?", _encode(state), action_id)
    tx.execute(
        "INSERT INTO events VALUES (?, 0, ?, ?, ?, ?)", action_id, sequence, kind, now_ms, _encode(event)
    )


def _form_lines(tx: Connection, gates: list[_Asked]) -> None:
    """What is running goes first in its line, since everything else must wait for it."""
    live = [one for one in gates if one.line and one.state in (*_UNSPENT, "running", "outcome_unknown")]
    places: defaultdict[str | None, int] = defaultdict(int)
    for one in sorted(live, key=lambda one: one.state in _UNSPENT):
        state = _load(tx, one.action_id) | {"place": places[one.line]}
        places[one.line] += 1
        tx.execute(
            "UPDATE actions SET line = ?, state = ? WHERE id = ?", one.line, _encode(state), one.action_id
        )


def _add_the_replaced(tx: Connection) -> None:
    """Gates whose question a later request replaced."""
    sql = """
        SELECT action_id, version, dedupe_name, state, past_contents.content
        FROM past_contents JOIN actions ON id = action_id
        WHERE (action_id, version) > (?, ?) ORDER BY action_id, version LIMIT ?
    """
    after: Row = ("", 0)
    while rows := tx.execute(sql, *after, _PAGE):
        replaced = {}
        for action_id, _, line, stored_state, stored_content in rows:
            if gate := (content := _decode_content(stored_content)).gate:
                state = msgspec.json.decode(stored_state)
                replaced[_name(state, gate.key), gate.attempt, action_id] = _fingerprint(state, content), line
        _add(tx, [(*which, *what, "superseded") for which, what in replaced.items()])
        after = rows[-1][:2]


def _add(tx: Connection, rows: list[Row]) -> None:
    sql = f"INSERT INTO gates ({_GATE.names}) SELECT * FROM batch WHERE true ON CONFLICT DO NOTHING"
    for start in range(0, len(rows), 10 * _PAGE):
        tx.execute_batch(sql, _GATE, rows[start : start + 10 * _PAGE])


def _state(state: dict[str, Any]) -> str:
    if outcome := state.get("outcome"):
        return "done" if outcome["status"] == "success" else "failed"
    if lease := state.get("lease"):
        return "outcome_unknown" if lease["lapsed"] else "running"
    return str(state["closing"].get("verdict", "not_answered")) if "closing" in state else "pending"


def _name(state: dict[str, Any], key: str) -> str:
    return f"{state['source_id']}/{state['environment']}/gate/{key.replace(chr(0xFEFF), '').strip()}"


def _fingerprint(state: dict[str, Any], content: Content) -> str:
    reviewer_ids = [reviewer["user_id"] for reviewer in state.get("reviewers", ())]
    return work_fingerprint(content, reviewer_ids, state.get("dedupe_key"))


def _load(tx: Connection, action_id: str) -> dict[str, Any]:
    [(state,)] = tx.execute("SELECT state FROM actions WHERE id = ?", action_id)
    return msgspec.json.decode(state, type=dict[str, Any])


def _encode(document: object) -> str:
    return msgspec.json.encode(document).decode()


def _pages(tx: Connection) -> Iterator[list[Row]]:
    sql = f"SELECT id, dedupe_name, state, content FROM actions WHERE id > ? ORDER BY id LIMIT {_PAGE}"
    after_id = ""
    while rows := tx.execute(sql, after_id):
        yield rows
        after_id = rows[-1][0]
