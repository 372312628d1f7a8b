"""Loading and saving whole Actions."""

from collections.abc import Collection, Iterable, Iterator, Sequence

import msgspec
from msgspec.structs import replace

from askonce.db import Columns, Connection, Later, Row
from askonce.protocol.content import Content
from askonce.server.core import parts
from askonce.server.core.search import searchable
from askonce.server.features.actions.rules.approvals import valid_until_ms
from askonce.server.features.actions.rules.reviewers import lists_of
from askonce.server.features.actions.rules.state import NO_CONTENT, ActionRecord, Change
from askonce.server.features.actions.store import events, pending

_AT_ONCE = 50
_LATEST_APPROVALS = 10_000
_ID_OR_NAME = Columns(wanted=str, name=str)
_ROW = Columns(
    id=str,
    source_id=str,
    environment=str,
    created_at_ms=int,
    dedupe_name=str,
    # The columns from here on change.
    status=str,
    priority=str,
    dedupe_slot=str,
    execution_state=str,
    occurrence_count=int,
    closed_at_ms=int,
    decided_after_ms=int,
    due_at_ms=int,
    is_restricted=int,
    verdict=str,
    line=str,
    title=str,
    search_text=str,
    state=str,
    content=str,
)
_SAVE = f"""
    INSERT INTO actions ({_ROW.names}) SELECT * FROM batch WHERE true
    ON CONFLICT (id) DO UPDATE SET
        {", ".join(f"{name} = excluded.{name}" for name in list(_ROW.types)[5:-1])},
        content = CASE excluded.content WHEN '' THEN actions.content ELSE excluded.content END
"""
_LISTED = Columns(action_id=str, list=str, name=str)
_LIST = "INSERT INTO action_people SELECT * FROM batch WHERE true ON CONFLICT DO NOTHING"
_UNLIST = "DELETE FROM action_people WHERE (action_id, list, name) IN (SELECT * FROM batch)"
_PAST = Columns(action_id=str, version=int, content_fingerprint=str, content=str)
_KEEP_PAST = f"INSERT INTO past_contents ({_PAST.names}) SELECT * FROM batch"

_encode = msgspec.json.Encoder().encode
decode_state = msgspec.json.Decoder(ActionRecord).decode
_decode_content = msgspec.json.Decoder(Content).decode


def from_row(db: Connection, state: str, content: str) -> ActionRecord:
    action = decode_state(state)
    return replace(action, content=_unpacked(db, action.id, content))


def get(db: Connection, action_id: str) -> ActionRecord | None:
    rows = db.execute("SELECT state, content FROM actions WHERE id = ?", action_id)
    return from_row(db, *rows[0]) if rows else None


def get_many(db: Connection, action_ids: Sequence[str]) -> Iterator[ActionRecord]:
    """A few at a time, since each may be large."""
    sql = "SELECT state, content FROM batch CROSS JOIN actions WHERE id = wanted"
    for start in range(0, len(action_ids), _AT_ONCE):
        yield from (
            from_row(db, *row) for row in db.execute_wanted(sql, action_ids[start : start + _AT_ONCE])
        )


def lock_and_load(
    tx: Connection, action_ids: Iterable[str], dedupe_names: Iterable[str]
) -> Later[Iterable[ActionRecord]]:
    """These Actions, and the open ones under these dedupe keys, whose locks the caller holds."""
    open_one = "SELECT id FROM actions WHERE dedupe_name = name AND dedupe_slot = 'open'"
    sql = f"""
        SELECT id, state, content FROM batch CROSS JOIN actions
        WHERE id = coalesce(wanted, ({open_one})) ORDER BY id {tx.for_update}
    """
    wanted = [*((one, None) for one in action_ids), *((None, name) for name in dedupe_names)]
    rows = tx.send_batch(sql, _ID_OR_NAME, wanted)
    # One Action may be asked for both ways.
    return lambda: {action_id: from_row(tx, *stored) for action_id, *stored in rows()}.values()


def save(tx: Connection, changes: Sequence[Change]) -> None:
    """Write each Action as its last change left it, with its events and every content that was replaced."""
    earliest: dict[str, ActionRecord | None] = {}
    latest: dict[str, ActionRecord] = {}
    replaced: list[Row] = []
    for change in changes:
        before, action = change.before, change.after
        earliest.setdefault(action.id, before)
        latest[action.id] = action
        if before and before.content_version != action.content_version:
            past = (before.id, before.content_version, before.content_fingerprint, _packed(tx, before))
            replaced.append(past)
    rows: list[Row] = []
    # Closed ones first: each frees its dedupe key for a successor in the same batch.
    for action in sorted(latest.values(), key=lambda action: action.status == "open"):
        stored = earliest[action.id]
        has_content = stored is not None and stored.content_version == action.content_version
        rows.append(_to_row(action, "" if has_content else _packed(tx, action)))
    was_listed, was_pending = _index_rows(filter(None, earliest.values()))
    listed, now_pending = _index_rows(latest.values())
    tx.send_batch(_SAVE, _ROW, rows)
    tx.send_batch(_KEEP_PAST, _PAST, replaced)
    tx.send_batch(_UNLIST, _LISTED, list(was_listed - listed))
    tx.send_batch(_LIST, _LISTED, list(listed - was_listed))
    pending.save(tx, was_pending, now_pending)
    events.add(tx, changes)


def content_at(db: Connection, action: ActionRecord, version: int) -> Content | None:
    """What someone reading this version saw."""
    if version >= action.content_version:
        return action.content if version <= action.version else None
    sql = (
        "SELECT content FROM past_contents WHERE action_id = ? AND version <= ? ORDER BY version DESC LIMIT 1"
    )
    rows = db.execute(sql, action.id, version)
    return _unpacked(db, action.id, rows[0][0]) if rows else None


def closed_among(db: Connection, action_ids: Collection[str]) -> list[str]:
    sql = "SELECT id FROM batch CROSS JOIN actions WHERE id = wanted AND closed_at_ms IS NOT NULL"
    return [action_id for (action_id,) in db.execute_wanted(sql, action_ids)]


def voted_on(db: Connection, source_id: str | None) -> list[str]:
    """The open Actions that have votes, of one Source or of all."""
    sql = """
        SELECT id FROM actions
        WHERE environment IN ('live', 'test') AND status = 'open' AND source_id = coalesce(?, source_id)
        AND EXISTS (SELECT 1 FROM action_people WHERE action_id = actions.id AND list = 'voters') ORDER BY id
    """
    return [action_id for (action_id,) in db.execute(sql, source_id)]


def unclaimed(db: Connection, source_id: str | None) -> list[str]:
    """Of the live Actions that were last approved or answered, those that no worker has claimed."""
    sql = """
        SELECT id FROM (
            SELECT id, execution_state, closed_at_ms FROM actions
            WHERE environment = 'live' AND closed_at_ms IS NOT NULL AND verdict IN ('approved', 'answered')
              AND ? IN ('', source_id)
            ORDER BY closed_at_ms DESC LIMIT ?
        ) AS latest WHERE execution_state IS NULL ORDER BY closed_at_ms DESC
    """
    return [action_id for (action_id,) in db.execute(sql, source_id or "", _LATEST_APPROVALS)]


def outlived(db: Connection, action_ids: Collection[str], cutoff_ms: int) -> list[str]:
    """Those that are closed and unchanged since the cutoff, and cannot run or be running."""
    sql = """
        SELECT state FROM batch CROSS JOIN actions
        WHERE id = wanted AND status <> 'open' AND coalesce(execution_state, 'finished') = 'finished'
    """
    settled = (decode_state(state) for (state,) in db.execute_wanted(sql, action_ids))
    old, now_ms = [action for action in settled if action.updated_at_ms < cutoff_ms], db.now_ms()
    # How long an approval is good is in its content, which is read only for these.
    unspent = get_many(db, [action.id for action in old if action.is_unspent])
    still_good = {action.id for action in unspent if (valid_until_ms(action) or 0) > now_ms}
    return [action.id for action in old if action.id not in still_good]


def decided_after_ms(action: ActionRecord) -> int | None:
    """How long people took, if they decided it."""
    if (closing := action.closing) and closing.verdict != "not_answered" and not action.is_ruled_on:
        return closing.at_ms - action.created_at_ms
    return None


def _packed(tx: Connection, action: ActionRecord) -> str:
    return parts.pack(tx, action.id, _encode(action.content)).decode()


def _unpacked(db: Connection, action_id: str, packed: str) -> Content:
    return _decode_content(parts.unpack(db, action_id, packed.encode()))


def _index_rows(actions: Iterable[ActionRecord]) -> tuple[set[Row], set[Row]]:
    """Their rows of `action_people` and of `pending`."""
    listed: set[Row] = set()
    addressed: set[Row] = set()
    for action in actions:
        if any((lists := lists_of(action)).values()):
            listed |= {(action.id, which, name) for which, names in lists.items() for name in names}
        addressed |= pending.rows_of(action, lists)
    return listed, addressed


def _to_row(action: ActionRecord, packed_content: str) -> Row:
    content, closing = action.content, action.closing
    return (
        action.id,
        action.source_id,
        action.environment,
        action.created_at_ms,
        action.dedupe_name,
        action.status,
        content.priority,
        "open" if action.status == "open" else action.id,
        action.execution_state,
        action.occurrence_count,
        closing and closing.at_ms,
        decided_after_ms(action),
        action.due_at_ms,
        int(content.visibility == "restricted"),
        action.verdict,
        action.line,
        content.title,
        searchable(f"{content.gate.key if content.gate else ''}\n{action.dedupe_key or ''}\n{content.title}"),
        _encode(replace(action, content=NO_CONTENT)).decode(),
        packed_content,
    )
