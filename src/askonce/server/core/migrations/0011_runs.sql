-- `state` holds the Run, as JSON. The other columns are copies, for finding it.
CREATE TABLE runs (
    id $key PRIMARY KEY,
    source_id $key NOT NULL,
    environment $key NOT NULL,
    -- Its `external_id`, with its Source and environment.
    scoped_name $key NOT NULL UNIQUE,
    due_at_ms $int,
    state TEXT NOT NULL
) $strict;

CREATE INDEX runs_by_environment ON runs (environment, id);
CREATE INDEX runs_by_source ON runs (source_id, environment, id);
CREATE INDEX runs_by_due_time ON runs (due_at_ms) WHERE due_at_ms IS NOT NULL;

-- Apart from the Run's own row, so that its questions are asked and decided without locking it.
CREATE TABLE run_actions (
    run_id $key NOT NULL,
    action_id $key NOT NULL,
    is_open $int NOT NULL,
    is_restricted $int NOT NULL,
    PRIMARY KEY (run_id, action_id)
) $strict;

CREATE INDEX run_actions_by_action ON run_actions (action_id);
