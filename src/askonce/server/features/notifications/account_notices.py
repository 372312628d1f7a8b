"""Sending a person's account notices, such as that of a new passkey, to their own destinations."""

from askonce.server.core.commit import Commit
from askonce.server.features.notifications.store import destinations
from askonce.server.outbox import store as outbox
from askonce.server.outbox.store import Queued


def enqueue(commit: Commit, person_id: str, notice_id: str) -> None:
    """They have a lane of their own, so that no digest of questions buries one."""
    theirs = destinations.of_person(commit.db, person_id)
    outbox.add(
        commit,
        [Queued(f"acct_{one.id}", "account", commit.now_ms, None, one.id, notice_id) for one in theirs],
    )
