-- `state` holds the Watch, as JSON. The other columns are copies, for finding it.
CREATE TABLE watches (
    id $key PRIMARY KEY,
    -- Its environment, its Source and its name in lower case. An archived Watch has given it up.
    scoped_name $key UNIQUE,
    status $key NOT NULL,
    due_at_ms $int,
    archived_at_ms $int,
    state TEXT NOT NULL
) $strict;

CREATE INDEX watches_by_due_time ON watches (due_at_ms) WHERE due_at_ms IS NOT NULL;
CREATE INDEX watches_by_status ON watches (status, scoped_name) WHERE status <> 'healthy';

-- A Watch's recent runs. Each takes the slot of the oldest, so nothing has to be purged.
CREATE TABLE watch_runs (
    watch_id $key NOT NULL,
    slot $int NOT NULL,
    number $int NOT NULL,
    result TEXT NOT NULL,
    at_ms $int NOT NULL,
    duration_ms $int,
    exit_status $int,
    output TEXT NOT NULL,
    PRIMARY KEY (watch_id, slot)
) $strict;

-- One row, from the first Watch, or Run that can stall, on: when a server last ran, and the latest time during which none did.
CREATE TABLE uptime (
    id $int PRIMARY KEY CHECK (id = 1),
    seen_at_ms $int NOT NULL,
    away_from_ms $int NOT NULL,
    away_until_ms $int NOT NULL
) $strict;
