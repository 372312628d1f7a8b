-- `state` and `content` hold the Action, as JSON. The other columns are copies, for finding it. The large
-- ones come last, so that SQLite reads the rest without following overflow pages.
CREATE TABLE actions (
    id $key PRIMARY KEY,
    source_id $key NOT NULL,
    environment $key NOT NULL CHECK (environment IN ('live', 'test')),
    status $key NOT NULL CHECK (status IN ('open', 'resolved', 'cancelled', 'expired')),
    priority $key NOT NULL,
    -- The dedupe key with its scope, and 'open' or else the Action's id: unique together, so one is open.
    dedupe_name $key,
    dedupe_slot $key NOT NULL,
    execution_state $key,
    occurrence_count $int NOT NULL,
    created_at_ms $int NOT NULL,
    closed_at_ms $int,
    -- How long people took, if they decided it.
    decided_after_ms $int,
    due_at_ms $int,
    is_restricted $int NOT NULL,
    -- The ids of the reviewers and the assignee, with spaces between.
    named_people TEXT NOT NULL,
    -- Who has voted, with spaces between; and a question's `requested_by`, each name between line breaks.
    voters TEXT NOT NULL,
    requesters TEXT NOT NULL,
    title TEXT NOT NULL,
    search_text $key NOT NULL,
    state TEXT NOT NULL,
    content TEXT NOT NULL,
    CHECK ((status = 'open') = (closed_at_ms IS NULL)),
    CHECK ((status = 'open') = (dedupe_slot = 'open')),
    CHECK (execution_state IS NULL OR status = 'resolved')
) $strict;

CREATE UNIQUE INDEX actions_by_dedupe_name ON actions (dedupe_name, dedupe_slot) WHERE dedupe_name IS NOT NULL;
-- After `id` comes what lists filter on, so that even a search that finds nothing reads only the index.
CREATE INDEX actions_by_status
    ON actions (environment, status, id, priority, is_restricted, named_people, search_text);
CREATE INDEX actions_by_source
    ON actions (source_id, environment, status, id, priority, is_restricted, named_people, search_text);
CREATE INDEX actions_by_priority ON actions (environment, priority, status, id) WHERE priority <> 'normal';
CREATE INDEX actions_by_execution ON actions (environment, execution_state, id) WHERE execution_state IS NOT NULL;
CREATE INDEX actions_by_due_time ON actions (due_at_ms) WHERE due_at_ms IS NOT NULL;

-- Content that has been replaced, under the version at which it arrived.
CREATE TABLE past_contents (
    action_id $key NOT NULL,
    version $int NOT NULL,
    content_fingerprint TEXT NOT NULL,
    content TEXT NOT NULL,
    PRIMARY KEY (action_id, version)
) $strict;

-- Identical repeats sort apart, so that the rest of a long history can be read without them.
CREATE TABLE events (
    action_id $key NOT NULL,
    is_repeat $int NOT NULL,
    sequence $int NOT NULL,
    type TEXT NOT NULL,
    created_at_ms $int NOT NULL,
    event TEXT NOT NULL,
    PRIMARY KEY (action_id, is_repeat, sequence)
) $strict;

CREATE TABLE idempotency_keys (
    id $key PRIMARY KEY,
    fingerprint TEXT NOT NULL,
    expires_at_ms $int NOT NULL,
    status $int NOT NULL,
    is_sealed $int NOT NULL,
    data $blob NOT NULL
) $strict;

CREATE INDEX idempotency_keys_by_expiry ON idempotency_keys (expires_at_ms);

CREATE TABLE receipt_keys (
    id $key PRIMARY KEY,
    public_key TEXT NOT NULL,
    sealed_private_key $blob NOT NULL,
    created_at_ms $int NOT NULL
) $strict;

-- Claims ask when the latest restore was.
CREATE INDEX admin_log_restores ON admin_log (created_at_ms) WHERE type = 'database.restored';
