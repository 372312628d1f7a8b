"""What the inbox's lists read. They never touch `content`."""

from typing import get_args

from msgspec import Struct

from askonce.db import Connection
from askonce.protocol.fields import Priority
from askonce.server.core.callers import Person, Source
from askonce.server.features.actions.rules.state import ActionRecord
from askonce.server.features.actions.store.actions import decode_state
from askonce.server.features.actions.store.listing import Filter

MOST_URGENT_FIRST: tuple[Priority, ...] = get_args(Priority)[::-1]


class ListEntry(Struct, frozen=True):
    title: str
    priority: Priority
    is_restricted: bool
    #: Without its content.
    action: ActionRecord


def keep_waiting_for(matching: Filter, person: Person, sources: list[Source]) -> None:
    """Keep what this person may approve and has not voted on: `rules.reviewers.obstacle`, in SQL."""
    barred = [
        source.id
        for source in sources
        if source.policy.reviewer_user_ids and person.id not in source.policy.reviewer_user_ids
    ]
    lenient = [source.id for source in sources if source.policy.requester_may_approve]
    if barred:
        matching.add(f"NOT {_from_any(barred)}", *barred)
    matching.add("(named_people = '' OR named_people LIKE ?)", f"%{person.id}%")
    matching.add("voters NOT LIKE ?", f"%{person.id}%")
    # `replace` compares exactly on both engines, where LIKE would take an address's `_` for a wildcard.
    matching.add(
        f"(replace(replace(requesters, ?, ''), ?, '') = requesters OR {_from_any(lenient)})",
        *(f"\n{person.email}\n", f"\n{person.id}\n", *lenient),
    )


def entries(db: Connection, matching: Filter, limit: int) -> list[ListEntry]:
    rows, _ = matching.page(db, "title, priority, is_restricted, state", limit)
    return [
        ListEntry(title, priority, bool(hidden), decode_state(state))
        for title, priority, hidden, state in rows
    ]


def _from_any(source_ids: list[str]) -> str:
    return f"source_id IN ({', '.join('?' * len(source_ids))})" if source_ids else "false"
