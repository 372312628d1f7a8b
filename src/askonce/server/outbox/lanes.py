"""Finding the lanes that have something pending, at a cost that no one owner can run up."""

from askonce.db import Connection, Row
from askonce.server.outbox.pacing import next_message_at_ms
from askonce.server.outbox.turns import owner_of

PAGE = 200
# Steps through the index from one lane to the next, so a backlog in one costs the others nothing.
_LANES = """
    WITH RECURSIVE lanes (name, number) AS (
        SELECT min(lane), 1 FROM deliveries WHERE due_at_ms IS NOT NULL AND lane > ?
        UNION ALL
        SELECT
            (SELECT min(lane) FROM deliveries WHERE due_at_ms IS NOT NULL AND lane > lanes.name), number + 1
        FROM lanes WHERE name IS NOT NULL AND number < ?
    )
    SELECT
        name,
        (SELECT min(due_at_ms) FROM deliveries WHERE due_at_ms IS NOT NULL AND lane = lanes.name),
        (SELECT busy_until_ms FROM paced_lanes WHERE lane = lanes.name)
    FROM lanes WHERE name IS NOT NULL ORDER BY number
"""


class LaneFinder:
    """Of an owner with very many lanes, each look reads two pages: the first, and the next in rotation."""

    def __init__(self) -> None:
        self._read_up_to: dict[str, str] = {}

    @property
    def has_seen_all(self) -> bool:
        return not self._read_up_to

    def look(self, db: Connection) -> list[tuple[int, str]]:
        """Each lane after the time when it can next be served; soonest first."""
        earlier, self._read_up_to = self._read_up_to, {}
        found = page = _page(db, "")
        while len(page) == PAGE:
            owner = owner_of(last := page[-1][0])
            rest = [row for row in _page(db, max(last, earlier.get(owner, ""))) if owner_of(row[0]) == owner]
            if len(rest) == PAGE:
                self._read_up_to[owner] = rest[-1][0]
            page = _page(db, f"{owner}/~")
            found = found + rest + page
        return sorted(
            (max(due_at_ms, next_message_at_ms(busy_until_ms or 0)), lane)
            for lane, due_at_ms, busy_until_ms in found
        )


def _page(db: Connection, after: str) -> list[Row]:
    return db.execute(_LANES, after, PAGE)
