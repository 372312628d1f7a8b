"""How much is waiting, for the metrics. Each count reads one index."""

from askonce.db import Connection

_COUNTED = {
    "actions_open": "actions WHERE environment = 'live' AND status = 'open'",
    "executions_running": "actions WHERE environment = 'live' AND execution_state = 'running'",
    "executions_unknown": "actions WHERE environment = 'live' AND execution_state = 'outcome_unknown'",
    "deliveries_pending": "deliveries WHERE status = 'pending'",
    "deliveries_failed": "deliveries WHERE status = 'failed'",
}


def sizes(db: Connection) -> dict[str, int]:
    [counts] = db.execute(
        "SELECT " + ", ".join(f"(SELECT count(*) FROM {rows})" for rows in _COUNTED.values())
    )
    return dict(zip(_COUNTED, counts, strict=True))
