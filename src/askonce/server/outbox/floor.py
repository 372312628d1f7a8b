"""For a receiver that takes one attempt at a time from all servers together, with a pause after each.

Couriers pass over a lane whose floor is taken. Two may still lease from it at the same moment, so an
attempt takes the floor before it sends.
"""

from askonce.server.core.commit import Commit
from askonce.server.outbox.pacing import busy_with_one_to_spare_ms, next_message_at_ms
from askonce.server.outbox.store import TOPIC, busy_until_ms

_KEEP = """
    INSERT INTO paced_lanes VALUES (?, ?)
    ON CONFLICT (lane) DO UPDATE SET busy_until_ms = excluded.busy_until_ms
"""


def free_in_ms(commit: Commit, lane: str) -> int:
    """Call it under the lane's lock, like the others."""
    return max(0, next_message_at_ms(busy_until_ms(commit.db, lane)) - commit.now_ms)


def take(commit: Commit, lane: str, for_ms: int) -> None:
    """If its holder dies, the floor is free again after this time."""
    commit.db.execute(_KEEP, lane, busy_with_one_to_spare_ms(commit.now_ms + for_ms))


def give_up(commit: Commit, lane: str, pause_ms: int) -> None:
    take(commit, lane, pause_ms)
    commit.topics.add(TOPIC)
