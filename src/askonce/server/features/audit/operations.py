"""The audit export, for admins and auditors, who may see every Action. Each page checks the caller again."""

from collections.abc import AsyncIterator, Callable
from datetime import UTC, date, datetime
from functools import partial

from starlette.responses import StreamingResponse

from askonce.db import Connection
from askonce.protocol.admin import DAY_SECONDS, AuditQuery
from askonce.protocol.errors import invalid
from askonce.protocol.fields import to_ms
from askonce.protocol.responses import Event
from askonce.server.core import directory
from askonce.server.core.callers import AUDITORS, Caller
from askonce.server.core.context import Context, allow
from askonce.server.features.audit import proof, rules, sealing, store
from askonce.server.features.sources import operations as sources

_PAGE = 200
# Each entry may hold half a megabyte of content, so this is what bounds the memory.
_CHUNK_BYTES = 1024 * 1024
_MEDIA_TYPES = {"jsonl": "application/jsonl", "csv": "text/csv"}


@allow(AUDITORS)
async def export(context: Context[Caller], query: AuditQuery) -> StreamingResponse:
    """Download admins' changes, then every step of every Action with its content.

    `since` is included and `until` is not, except that a bare date as `until` includes that day.
    """
    headers = {
        "content-disposition": f'attachment; filename="askonce-audit.{query.format}"',
        "cache-control": "no-store",
        "x-content-type-options": "nosniff",
    }
    return StreamingResponse(await chunks(context, query), 200, headers, _MEDIA_TYPES[query.format])


@allow(AUDITORS)
async def chunks(context: Context[Caller], query: AuditQuery) -> AsyncIterator[bytes]:
    """Refuses a bad query at once, before the first byte."""

    def read_scope(db: Connection, caller: Caller) -> store.Selection:
        since_ms = _to_ms("since", query.since) if query.since else 0
        until_ms = db.now_ms() + 1
        if query.until:
            asked_ms = _to_ms("until", query.until) + _is_date(query.until) * DAY_SECONDS * 1000
            if asked_ms <= since_ms:
                raise invalid("until", "must be later than `since`.")
            until_ms = min(until_ms, asked_ms)
        source_id = sources.require(db, query.source_id).id if query.source_id else ""
        return store.Selection(since_ms, until_ms, query.environment, source_id)

    return _pages(context, await context.read(read_scope), query.format == "csv")


async def _pages(context: Context[Caller], scope: store.Selection, as_csv: bool) -> AsyncIterator[bytes]:
    """A failure breaks the download off, so a client never takes a part for the whole."""

    def writer(db: Connection) -> Callable[[rules.Step], bytes]:
        if as_csv:
            return partial(rules.csv_row, {person.id: person.email for person in directory.people(db)})
        return rules.json_line

    def changes(last_id: str, db: Connection, caller: Caller) -> tuple[bytes, str | None]:
        found = store.changes_after(db, scope, last_id, _PAGE)
        return b"".join(map(writer(db), found)), found[-1].entry.id if len(found) == _PAGE else None

    def steps(last: Event | None, db: Connection, caller: Caller) -> tuple[bytes, Event | None]:
        found = store.steps_after(db, scope, last, _PAGE)
        chunk, write = bytearray(), writer(db)
        for step in store.with_content(db, found):
            chunk += write(step)
            if len(chunk) >= _CHUNK_BYTES:
                return bytes(chunk), next(event for event in found if event.id == step.entry.id)
        return bytes(chunk), found[-1] if len(found) == _PAGE else None

    # All that is sealed by now is in what the export goes on to read.
    complete_to = (await sealing.seal_all(context.service)).number
    if as_csv:
        yield rules.csv_header()
    last_id: str | None = ""
    while last_id is not None:
        chunk, last_id = await context.read(partial(changes, last_id))
        yield chunk
    last = None
    while True:
        chunk, last = await context.read(partial(steps, last))
        yield chunk
        if last is None:
            break
    if not as_csv:
        async for chunk in proof.lines(context, scope, complete_to):
            yield chunk


def _to_ms(field: str, text: str) -> int:
    try:
        moment = datetime.fromisoformat(text.strip())
        return to_ms(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
    except ValueError:
        raise invalid(field, "must be a date or time such as 2027-01-31 or 2027-01-31T09:00Z.") from None


def _is_date(text: str) -> bool:
    try:
        return bool(date.fromisoformat(text.strip()))
    except ValueError:
        return False
