-- Where notifications go: for one Source, for one person or, with neither, for every Source.
CREATE TABLE destinations (
    id $key PRIMARY KEY,
    name TEXT NOT NULL,
    service TEXT NOT NULL,
    source_id $key REFERENCES sources (id) ON DELETE CASCADE,
    person_id $key REFERENCES people (id) ON DELETE CASCADE,
    -- Added by the person, not by an admin, and so held to `personal_services`.
    is_self_added $int NOT NULL,
    sealed_url $blob NOT NULL,
    -- Each message moves this on. The further ahead of the clock it is, the fewer more may go.
    busy_until_ms $int NOT NULL,
    created_at_ms $int NOT NULL,
    CHECK (source_id IS NULL OR person_id IS NULL)
) $strict;

CREATE TABLE personal_services (entry $key PRIMARY KEY) $strict;

-- The outbox, and afterwards the log. A row holds no URL and no text: it is composed when it is sent.
CREATE TABLE deliveries (
    id $key PRIMARY KEY,
    -- The receiver. Each lane is served by itself.
    lane $key NOT NULL,
    kind TEXT NOT NULL,
    action_id $key,
    destination_id $key,
    -- For a webhook: the closing event, and which of the Action's callback URLs.
    event_id TEXT,
    callback_index $int,
    status $key NOT NULL CHECK (status IN ('pending', 'sent', 'skipped', 'failed')),
    attempts $int NOT NULL,
    detail TEXT,
    -- When to try next. During an attempt it is the end of the lease, and so identifies the attempt.
    due_at_ms $int,
    retry_until_ms $int NOT NULL,
    created_at_ms $int NOT NULL,
    updated_at_ms $int NOT NULL,
    CHECK ((status = 'pending') = (due_at_ms IS NOT NULL)),
    CHECK ((destination_id IS NULL) = (event_id IS NOT NULL))
) $strict;

CREATE INDEX deliveries_by_lane ON deliveries (lane, due_at_ms) WHERE due_at_ms IS NOT NULL;
CREATE INDEX deliveries_by_status ON deliveries (status, id);
CREATE INDEX deliveries_by_action ON deliveries (action_id);
CREATE INDEX deliveries_by_destination ON deliveries (destination_id, id) WHERE destination_id IS NOT NULL;

-- Who is reminded is settled when the time comes, so an Action that is answered first costs one row.
CREATE TABLE reminders (action_id $key PRIMARY KEY, due_at_ms $int NOT NULL) $strict;

CREATE INDEX reminders_by_due_time ON reminders (due_at_ms);
