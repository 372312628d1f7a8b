"""What the inbox's lists read. They never touch `content`."""

from typing import get_args

from msgspec import Struct

from askonce.db import Connection
from askonce.protocol.fields import Priority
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


def entries(db: Connection, matching: Filter, limit: int) -> list[ListEntry]:
    rows, _ = matching.page(db, "title, priority, is_restricted, state", limit)
    return [
        ListEntry(title, priority, bool(hidden), decode_state(state))
        for title, priority, hidden, state in rows
    ]
