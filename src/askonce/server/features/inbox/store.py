"""What the inbox's lists read besides Actions."""

from askonce.db import Connection
from askonce.protocol.fields import Environment

_OPEN = """
    SELECT id, (SELECT count(*) FROM (
        SELECT 1 FROM actions WHERE source_id = sources.id AND environment = ? AND status = 'open' LIMIT ?
    ) AS found) FROM sources
"""


def open_counts(db: Connection, environment: Environment, at_most: int) -> dict[str, int]:
    """For each Source that has any. Restricted Actions count too, so these are not for reviewers' eyes."""
    return {source_id: count for source_id, count in db.execute(_OPEN, environment, at_most) if count}
