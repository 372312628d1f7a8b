"""Loading and saving whole Actions."""

from collections.abc import Collection, Iterable, Sequence

import msgspec
from msgspec.structs import replace

from askonce.db import Columns, Connection, Later, Row
from askonce.protocol.content import Content
from askonce.server.features.actions.rules.reviewers import named_people
from askonce.server.features.actions.rules.state import NO_CONTENT, ActionRecord, Change

_MAX_SEARCH_BYTES = 1000  # With the most `named_people`, this still fits a PostgreSQL index entry.

_NAME = Columns(name=str)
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
    named_people=str,
    voters=str,
    requesters=str,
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
_PAST = Columns(action_id=str, version=int, content_fingerprint=str, content=str)

_encode = msgspec.json.Encoder().encode
decode_state = msgspec.json.Decoder(ActionRecord).decode
_decode_content = msgspec.json.Decoder(Content).decode


def from_row(state: str, content: str) -> ActionRecord:
    return replace(decode_state(state), content=_decode_content(content))


def get(db: Connection, action_id: str) -> ActionRecord | None:
    rows = db.execute("SELECT state, content FROM actions WHERE id = ?", action_id)
    return from_row(*rows[0]) if rows else None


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
    return lambda: {action_id: from_row(*stored) for action_id, *stored in rows()}.values()


def save(tx: Connection, changes: Sequence[Change]) -> None:
    """Write each Action as its last change left it, and keep every content that was replaced."""
    latest = {change.after.id: change.after for change in changes}
    rewritten = [change for change in changes if _brings_content(change)]
    with_content = {change.after.id for change in rewritten}
    # Closed ones first: each frees its dedupe key for a successor in the same batch.
    ordered = sorted(latest.values(), key=lambda action: action.status == "open")
    tx.send_batch(_SAVE, _ROW, [_to_row(action, action.id in with_content) for action in ordered])
    _keep_past_contents(tx, (change.before for change in rewritten if change.before))


def content_at(db: Connection, action: ActionRecord, version: int) -> Content | None:
    """What someone reading this version saw."""
    if version >= action.content_version:
        return action.content if version <= action.version else None
    sql = (
        "SELECT content FROM past_contents WHERE action_id = ? AND version <= ? ORDER BY version DESC LIMIT 1"
    )
    rows = db.execute(sql, action.id, version)
    return _decode_content(rows[0][0]) if rows else None


def soonest_due(db: Connection, limit: int, skip: int) -> list[tuple[str, int]]:
    """The Actions whose deadline or lease ends first, each with that time."""
    sql = "SELECT id, due_at_ms FROM actions WHERE due_at_ms IS NOT NULL ORDER BY due_at_ms LIMIT ? OFFSET ?"
    return [(action_id, due_at_ms) for action_id, due_at_ms in db.execute(sql, limit, skip)]


def closed_among(db: Connection, action_ids: Collection[str]) -> list[str]:
    sql = "SELECT id FROM batch CROSS JOIN actions WHERE id = name AND closed_at_ms IS NOT NULL"
    return [action_id for (action_id,) in db.execute_batch(sql, _NAME, [(name,) for name in action_ids])]


def searchable(text: str) -> str:
    return text.casefold().encode()[:_MAX_SEARCH_BYTES].decode(errors="ignore")


def _brings_content(change: Change) -> bool:
    return change.before is None or change.before.content_version != change.after.content_version


def _keep_past_contents(tx: Connection, actions: Iterable[ActionRecord]) -> None:
    rows = [
        (action.id, action.content_version, action.content_fingerprint, _encode(action.content).decode())
        for action in actions
    ]
    tx.send_batch(f"INSERT INTO past_contents ({_PAST.names}) SELECT * FROM batch", _PAST, rows)


def _to_row(action: ActionRecord, with_content: bool) -> Row:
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
        closing.at_ms - action.created_at_ms if closing and closing.by.type == "user" else None,
        action.due_at_ms,
        int(content.visibility == "restricted"),
        " ".join(sorted(named_people(action))),
        " ".join(vote.reviewer_user_id for vote in action.voting.votes) if action.voting else "",
        "\n".join(["", *content.requested_by, ""]) if content.interaction and content.requested_by else "",
        content.title,
        searchable(f"{action.dedupe_key or ''}\n{content.title}"),
        _encode(replace(action, content=NO_CONTENT)).decode(),
        _encode(content).decode() if with_content else "",
    )
