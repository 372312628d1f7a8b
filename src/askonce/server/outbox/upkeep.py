"""What the outbox has the core do for it: purging, retention and metrics."""

from askonce.db import Connection
from askonce.server.core.hooks import Dependents, Gauge, Hooks
from askonce.server.core.ids import first_id_at
from askonce.server.outbox.bundles import SINGLES, STANDS_FOR

_KEPT_MS = 30 * 24 * 3600 * 1000
_PENDING = "due_at_ms IS NOT NULL"


def purge(tx: Connection, now_ms: int, limit: int) -> int:
    """Delete finished deliveries once they are 30 days old. Ids sort by age."""
    old = f"SELECT id FROM deliveries WHERE id < ? AND due_at_ms IS NULL LIMIT ? {tx.skip_locked}"
    cutoff = first_id_at("dlv", now_ms - _KEPT_MS)
    deleted = len(tx.execute(f"DELETE FROM deliveries WHERE id IN ({old}) RETURNING 1", cutoff, limit))
    # Bundles come last, or each step through a backlog would read all those that are still in use.
    return deleted if deleted == limit else deleted + _purge_bundles(tx, now_ms, limit - deleted)


def _purge_bundles(tx: Connection, now_ms: int, limit: int) -> int:
    unused = "NOT EXISTS (SELECT 1 FROM deliveries WHERE subject_id = bundles.id)"
    old = f"SELECT id, place FROM bundles WHERE id < ? AND {unused} LIMIT ? {tx.skip_locked}"
    cutoff = first_id_at("bnd", now_ms - _KEPT_MS)
    return len(tx.execute(f"DELETE FROM bundles WHERE (id, place) IN ({old}) RETURNING 1", cutoff, limit))


def _purge_idle_lanes(tx: Connection, now_ms: int, limit: int) -> int:
    idle = f"SELECT lane FROM paced_lanes WHERE busy_until_ms < ? LIMIT ? {tx.skip_locked}"
    return len(tx.execute(f"DELETE FROM paced_lanes WHERE lane IN ({idle}) RETURNING 1", now_ms, limit))


HOOKS = Hooks(
    purges=[purge, _purge_idle_lanes],
    dependents=[
        Dependents("deliveries", "subject_id", "id", keep_while=_PENDING),
        Dependents(
            "bundles",
            "member_id",
            "id, place",
            keep_while=f"EXISTS (SELECT 1 FROM deliveries WHERE {STANDS_FOR} AND {_PENDING})",
        ),
    ],
    gauges=[
        Gauge(
            "deliveries_pending",
            "Webhooks and notifications not yet delivered.",
            f"{SINGLES} WHERE status = 'pending'",
        ),
        Gauge(
            "deliveries_failed",
            "Webhooks and notifications that were given up on.",
            f"{SINGLES} WHERE status = 'failed'",
        ),
    ],
)
