"""What a Source asked in a span of time. An id starts with its time, so a span is a range of an index."""

from typing import get_args

from askonce.db import Connection
from askonce.protocol.fields import Environment, Status
from askonce.server.core.ids import first_id_at

# The index keeps each status apart, in the order of the ids.
_RANGES = [
    f"FROM actions WHERE source_id = ? AND environment = ? AND status = '{status}' AND id >= ? AND id < ?"
    for status in get_args(Status)
]
_COUNT = "SELECT " + " + ".join(f"(SELECT count(*) {one})" for one in _RANGES)
_LATEST_IDS = " UNION ALL ".join(
    f"SELECT id FROM (SELECT id {one} ORDER BY id DESC LIMIT ?) AS latest" for one in _RANGES
)
_LATEST = f"""
    SELECT occurrence_count - 1, decided_after_ms
    FROM actions WHERE id IN ({_LATEST_IDS} ORDER BY id DESC LIMIT ?)
"""


def asked_between(
    db: Connection, source_id: str, environment: Environment, start_ms: int, end_ms: int, limit: int
) -> tuple[int, list[tuple[int, int | None]]]:
    """How many Actions, and for each of the latest: its merges, and how long people took to decide it."""
    span = [source_id, environment, first_id_at("act", start_ms), first_id_at("act", end_ms)]
    latest = db.execute(_LATEST, *[*span, limit] * len(_RANGES), limit)
    return len(latest) if len(latest) < limit else db.execute(_COUNT, *span * len(_RANGES))[0][0], latest
