"""What waits while `admin_log.is_held`: after a restore, until an admin resumes."""

from askonce.db import Connection
from askonce.server.core.commit import Commit
from askonce.server.outbox.bundles import SINGLES
from askonce.server.outbox.pacing import RETRY_FOR_MS
from askonce.server.outbox.store import TOPIC


def waiting(db: Connection) -> int:
    return int(db.execute(f"SELECT count(*) FROM {SINGLES} WHERE status = 'pending'")[0][0])


def end(commit: Commit) -> None:
    """What has waited gets its full day of retries."""
    until_ms = commit.now_ms + RETRY_FOR_MS
    commit.db.execute(
        "UPDATE deliveries SET retry_until_ms = ? WHERE status = 'pending'"
        " AND retry_until_ms < ? AND retry_until_ms > created_at_ms",
        *(until_ms, until_ms),
    )
    commit.topics.add(TOPIC)
