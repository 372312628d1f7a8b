"""What an admin can ask about open Actions, and do to them."""

import asyncio
from functools import partial
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from askonce.db import Connection
from askonce.protocol.backlog import Backlog, Cancellation, CancelMany, Selected, Selection
from askonce.protocol.errors import invalid
from askonce.protocol.fields import from_ms, to_ms
from askonce.protocol.requests import ActionQuery, Cancel
from askonce.server.core.callers import ADMINS, Caller
from askonce.server.core.commit import Commit, Wanted
from askonce.server.core.context import Context, allow
from askonce.server.core.ids import first_id_at
from askonce.server.core.lookups import Lookups
from askonce.server.core.replies import Reply
from askonce.server.features.actions.records import ACTIONS, stage
from askonce.server.features.actions.rules import deciding
from askonce.server.features.actions.rules.state import ActionRecord
from askonce.server.features.actions.store import outlines, stranded
from askonce.server.features.actions.store.listing import Filter
from askonce.server.features.inbox.lists import as_listed
from askonce.server.features.sources import operations as sources

_SHOWN = 50
_AT_ONCE = 200


class Survey(NamedTuple):
    total: int
    asked_before_ms: int
    #: Outlines, each with why it is stranded, if it is.
    first: list[tuple[ActionRecord, str | None]]


@allow(ADMINS)
async def survey(context: Context[Caller], selection: Selection) -> Survey:
    def read(db: Connection, caller: Caller) -> Survey:
        before_ms = _cutoff_ms(db, selection)
        ids = _select(db, caller, selection, before_ms)
        first = as_listed(db, ids[:_SHOWN])
        reasons = {action.id: why for action, why in stranded.among(db, first)}
        return Survey(len(ids), before_ms, [(action, reasons.get(action.id)) for action in first])

    return await context.read(read)


@allow(ADMINS)
async def count_open(context: Context[Caller], query: Selection) -> Backlog:
    """Count open Actions and list the newest: those that are stranded, or that a cancellation would take."""
    found = await survey(context, query)
    first = [
        Selected(id=action.id, source_id=action.source_id, title=action.content.title, stranded=why)
        for action, why in found.first
    ]
    return Backlog(count=found.total, asked_before=from_ms(found.asked_before_ms), first=first)


@allow(ADMINS)
async def cancel_many(context: Context[Caller], body: CancelMany) -> Reply[Cancellation]:
    """Cancel the open Actions that pass the filters, as their Sources could one by one.

    It works in batches. If it is cut short, a retry under the same key finishes it, and spares whatever has
    been asked since the first try.
    """
    if not (body.source_id or body.search.strip() or body.stranded or body.asked_before):
        raise invalid("source_id", "is required, unless another filter says which Actions to cancel.")

    def read(db: Connection, caller: Caller) -> tuple[int, list[str]]:
        before_ms = _cutoff_ms(db, body)
        return before_ms, _select(db, caller, body, before_ms)

    before_ms, ids = await context.read(read)

    def begin(commit: Commit, caller: Caller) -> Reply[Cancellation]:
        begun = Cancellation(count=len(ids), asked_before=from_ms(before_ms))
        asked = replace(body, source_id=_source_id(commit.db, body))
        commit.log(caller, "actions.cancelled", msgspec.to_builtins(asked) | msgspec.to_builtins(begun))
        return Reply.of(begun)

    def cancel(action_id: str, commit: Commit, caller: Caller) -> Reply[None]:
        if (action := commit.get(ACTIONS, action_id)) and action.status == "open":
            stage(commit, *deciding.cancel(action, Cancel(reason=body.reason), caller, commit.now_ms))
        return Reply.of(None)

    reply = await context.transact(begin, lock="cancellations")
    end_id = first_id_at("act", to_ms(reply.read(Cancellation).asked_before))
    ids, change = [one for one in ids if one < end_id], replace(context, key=None).change
    for start in range(0, len(ids), _AT_ONCE):
        some = ids[start : start + _AT_ONCE]
        await asyncio.gather(*(change(partial(cancel, one), Wanted(ACTIONS, one)) for one in some))
    return reply


def _cutoff_ms(db: Connection, selection: Selection) -> int:
    now_ms = db.now_ms() + 1
    return min(now_ms, to_ms(selection.asked_before)) if selection.asked_before else now_ms


def _source_id(db: Connection, selection: Selection) -> str | None:
    return sources.require(db, selection.source_id).id if selection.source_id else None


def _select(db: Connection, caller: Caller, selection: Selection, before_ms: int) -> list[str]:
    matching = Filter(Lookups(db), caller, selection.environment, _source_id(db, selection))
    matching.narrow(
        db, ActionQuery(status="open", search=selection.search, cursor=first_id_at("act", before_ms))
    )
    ids = matching.ids(db)
    if selection.stranded:
        return [action.id for action, _ in stranded.among(db, outlines.outlines(db, ids))]
    return ids
