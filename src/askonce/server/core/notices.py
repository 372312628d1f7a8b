"""Telling a person about their own account, on their pages and at their destinations.

Nothing marks a notice as read but a cookie of the browser that read it. So whoever has got into an account
cannot hide that from its owner.
"""

from typing import Any, NamedTuple

from askonce.db import Connection
from askonce.server.core.commit import Commit
from askonce.server.core.context import Context
from askonce.server.core.ids import first_id_at, new_id

_DAY_MS = 24 * 3600 * 1000
_NEW_FOR_MS = 30 * _DAY_MS
_KEPT_MS = 365 * _DAY_MS
_SELECT = "SELECT id, text, created_at_ms FROM account_notices"


class Notice(NamedTuple):
    id: str
    text: str
    created_at_ms: int


def tell(context: Context[Any], commit: Commit, person_id: str, text: str) -> None:
    notice_id = new_id("ntc", commit.now_ms)
    commit.db.execute(
        "INSERT INTO account_notices VALUES (?, ?, ?, ?)", notice_id, person_id, text, commit.now_ms
    )
    for feature in context.service.hooks:
        if feature.after_notice:
            feature.after_notice(commit, person_id, notice_id)


def get(db: Connection, notice_id: str) -> Notice | None:
    return next((Notice(*row) for row in db.execute(f"{_SELECT} WHERE id = ?", notice_id)), None)


def latest(db: Connection, person_id: str, after_id: str = "") -> list[Notice]:
    """Newest first."""
    rows = db.execute(f"{_SELECT} WHERE person_id = ? AND id > ? ORDER BY id DESC", person_id, after_id)
    return [Notice(*row) for row in rows]


def unseen(db: Connection, person_id: str, seen_id: str) -> list[Notice]:
    seen_id = seen_id if seen_id.isascii() and seen_id.isprintable() else ""
    if not (found := latest(db, person_id, seen_id)):
        return []
    oldest_id = first_id_at("ntc", db.now_ms() - _NEW_FOR_MS)
    return [one for one in found if one.id > oldest_id]


def purge(tx: Connection, now_ms: int, limit: int) -> int:
    old = f"SELECT id FROM account_notices WHERE id < ? LIMIT ? {tx.skip_locked}"
    sql = f"DELETE FROM account_notices WHERE id IN ({old}) RETURNING 1"
    return len(tx.execute(sql, first_id_at("ntc", now_ms - _KEPT_MS), limit))
